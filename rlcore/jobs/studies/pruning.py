"""Opens the Optuna journal that a tuning study's trials share, and stops trials early that are behind the others."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlcore.runs.folder import RunFolder

if TYPE_CHECKING:
    import optuna

JOURNAL = "optuna.log"
STAGES = 4
"""A trial has this many equal parts. After the first and the second, the better half of the trials go on."""
OBJECTIVES = {"mean": ("mean", "target/return"), "worst-tenth": ("worst_decile", "target/worst_tenth")}
"""For each `--objective`, its key in a trial's held-out result and the name of its metric during training."""


class Pruned(BaseException):
    """Raised inside a trial to stop it early. It is no `Exception`, so the run counts as interrupted, not failed."""


def open_journal(out: Path) -> "optuna.Study":
    """Return the Optuna study that is stored in the folder `out`, and create it if there is none."""
    import optuna

    from rlcore.jobs.studies.journal_file import JournalFile

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.create_study(
        storage=optuna.storages.JournalStorage(JournalFile(out / JOURNAL)),
        pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=2),
        study_name="rlcore",
        direction="maximize",
        load_if_exists=True,
    )


def live_trial(study: "optuna.Study", number: int) -> "optuna.Trial":
    """Return the Optuna trial with this number in a form that can suggest and report values.

    In a journal with only one study, a trial's id equals its number.
    """
    import optuna

    return optuna.Trial(study, number)


@dataclass(frozen=True)
class Pruning:
    """Lets trial `number` of the tuning study in `out` report its `metric` to Optuna, and stop if it is behind."""

    out: Path
    number: int
    metric: str

    def watcher(self, folder: RunFolder) -> Any:
        """Return a `watch(summary, record)` callback for the run in `folder`, which raises `Pruned` when Optuna says
        so.
        """
        study = open_journal(self.out)
        reported = max(study.trials[self.number].intermediate_values, default=0)

        def watch(summary: dict[str, Any], record: dict[str, Any] | None) -> None:
            nonlocal reported
            stage = int(summary["progress"] * STAGES)
            if not (record and reported < stage < STAGES and self.metric in record["metrics"]):
                return
            trial, reported = live_trial(study, self.number), stage
            scores = [x["metrics"][self.metric] for x in folder.journal.history() if self.metric in x["metrics"]]
            trial.report(max(scores[-2:]), stage)  # one evaluation may catch a dip
            if trial.should_prune():
                raise Pruned

        return watch
