"""A tuning study's journal, which its trials share from wherever they run, and stopping the hopeless ones early."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlcore.runs.folder import RunFolder

if TYPE_CHECKING:
    import optuna

JOURNAL = "optuna.log"
STAGES = 4  # of a run. It is judged after the first and after the second, and each time the better half goes on.
OBJECTIVES = {"mean": ("mean", "target/return"), "worst-tenth": ("worst_decile", "target/worst_tenth")}
"""Each one's name among a trial's results, and among its interim metrics."""


class Pruned(BaseException):
    """Ends a run as an interruption does, and not as a failure."""


def open_journal(out: Path) -> "optuna.Study":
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
    """In a journal with one study, a trial's id is its number."""
    import optuna

    return optuna.Trial(study, number)


@dataclass(frozen=True)
class Pruning:
    out: Path
    number: int
    metric: str

    def watcher(self, folder: RunFolder) -> Any:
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
