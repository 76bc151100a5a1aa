"""Describes a finished hyperparameter search for the study's report: its trials, history and importances."""

import warnings
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from rlcore.evaluation.reports.robustness import MEASURES
from rlcore.jobs.studies import plots
from rlcore.jobs.studies.pruning import OBJECTIVES
from rlcore.jobs.studies.results import Addition, info_columns
from rlcore.jobs.studies.tuning import Search
from rlcore.support.files import write_csv
from rlcore.support.page import Section

STATES = {TrialState.COMPLETE: "finished", TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}
FEWEST_FOR_IMPORTANCES = 4


def _row(search: Search, trial: FrozenTrial) -> dict[str, Any]:
    result = trial.user_attrs.get("result", {})
    return {
        "trial": trial.number,
        "state": STATES.get(trial.state, "unfinished"),
        "score": trial.value if trial.state == TrialState.COMPLETE else None,
        **{key: trial.params.get(key) for key in search.tuning.space},
        "training steps": result.get("train_steps"),
        **info_columns(result),
        "error": trial.user_attrs.get("error"),
    }


def _importances(search: Search) -> dict[str, float]:
    """Return each setting's importance for the trials' ranks, or an empty dict if there are too few trials or settings.

    A pruned trial ranks below all that finished. Leaving pruned trials out would hide the settings that matter most.
    """
    space, trials = search.tuning.space, search.journal.trials
    judged = [
        x for x in trials if x.state in (TrialState.COMPLETE, TrialState.PRUNED) and x.params.keys() == space.keys()
    ]
    if len(judged) < FEWEST_FOR_IMPORTANCES or len(space) < 2:
        return {}
    judged.sort(key=lambda x: (x.state == TrialState.COMPLETE, x.last_step or 0, x.value or 0))
    ranked = optuna.create_study(direction="maximize")
    ranked.add_trials(
        optuna.trial.create_trial(params=x.params, distributions=space, value=rank) for rank, x in enumerate(judged)
    )
    with warnings.catch_warnings(action="ignore"):
        evaluator = optuna.importance.MeanDecreaseImpurityImportanceEvaluator(seed=0)
        return optuna.importance.get_param_importances(ranked, evaluator=evaluator)


def describe_search(search: Search) -> Addition:
    """Write trials.csv, and return the sentences, report sections and facts that the search adds to the study's
    results.
    """
    tuning, winner = search.tuning, search.winner()
    rows, importances = [_row(search, trial) for trial in search.journal.trials], _importances(search)
    columns = write_csv(tuning.out / "trials.csv", rows)
    counts = {state: sum(row["state"] == state for row in rows) for state in STATES.values()}
    settings, measure = tuning.settings(winner), MEASURES[OBJECTIVES[tuning.objective][0]]
    changes = ", ".join(f"{key}={x:.3g}" if isinstance(x, float) else f"{key}={x}" for key, x in settings.items())
    best = f"Trial {winner.number} did best, with {changes}." if winner.number else "None beat the config as it stands."
    if winner.number != search.journal.best_trial.number:
        best += f" Trial {search.journal.best_trial.number} scored higher, but within chance and with a worse curve."
    count_text = f"Of {len(rows)} trials, " + ", ".join(f"{count} {state}" for state, count in counts.items() if count)
    note = (
        f"Each trial's {measure} on one seed, and on other episodes than the fresh runs'. Trial 0 is the config "
        "as it stands. The best of these scores is partly luck, which is why it was run again."
    )
    sections = [Section("History", note, image=plots.tuning_history(rows, measure))]
    if importances:
        note = "Each setting's share in a random forest that predicts the trials' ranks. It is rough under 30 trials."
        sections.append(Section("Importances", note, image=plots.importances(importances)))
    shown = [name for name in columns if any(row.get(name) is not None for row in rows)]
    short = {key: key.partition(".")[2] or key for key in tuning.space}  # so that the table fits the page
    titles = {"score": measure} | (short if len({*short.values(), *columns}) == len(short) + len(columns) else {})
    table = [{titles.get(name, name): row.get(name) for name in shown} for row in rows]
    sections.append(Section("Trials", table=table))
    facts = {"winner": winner.number, "settings": settings, "importances": importances, "trials": rows}
    return Addition(OBJECTIVES[tuning.objective][0], [f"{count_text}. {best}"], sections, facts)
