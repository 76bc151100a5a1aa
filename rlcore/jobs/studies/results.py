"""Turns the results of a study's trials into its ranking, its verdict, its files and its MLflow run."""

import math
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from rlcore.config.run_config import flatten_keys
from rlcore.evaluation import statistics
from rlcore.evaluation.reports.metrics import metric_names
from rlcore.evaluation.reports.robustness import MEASURES, rate_text
from rlcore.jobs.studies import plots
from rlcore.jobs.studies.own_metrics import against_earlier_code, between_variants
from rlcore.jobs.studies.plan import Study, Trial
from rlcore.runs.code_snapshot import listed
from rlcore.runs.folder import RunFolder
from rlcore.runs.labels import Labels
from rlcore.support.files import write_atomically, write_csv, write_json
from rlcore.support.page import Section, cell_text, write_page
from rlcore.support.written import remove_written
from rlcore.support.yaml_file import dump_yaml
from rlcore.tracking.results import publish
from rlcore.training.checks.check import resolve

FEWEST_SEEDS = 4  # with three a side, even a clean sweep happens by chance one time in ten


TITLES = {"compare": "comparison", "sweep": "sweep", "tune": "tuning"}


class Addition(NamedTuple):
    """What one kind of study, such as tuning, adds to the results that all studies have."""

    measure: str = "mean"
    """The key in each run's held-out result by which the variants are ranked."""
    verdict: Sequence[str] = ()
    sections: Sequence[Section] = ()
    facts: Mapping[str, Any] = MappingProxyType({})
    """Further entries for results.json."""


def info_columns(result: Mapping[str, Any]) -> dict[str, Any]:
    """Return the means of the user's own metrics, named `info/NAME/mean`, from a trial's result."""
    return {name: value for name, value in result.items() if name.startswith("info/") and name.endswith("/mean")}


def open_parent_run(experiment: str, key: str, name: str, tags: Mapping[str, str]) -> dict[str, str | None]:
    """Create or reopen the MLflow run under which the trials of the study with id `key` nest, and return its id and
    URL.
    """
    return publish(experiment, key, name, status="RUNNING", tags=tags)


def conclude(
    study: Study, key: str, trials: Sequence[Trial], outcomes: Sequence[Any], addition: Addition | None = None
) -> dict[str, Any]:
    """Rank a study's variants, write its result files and report, and log them to MLflow.

    `key` is the study's id. `outcomes` has, for each trial, its result or its error message. Returns the content of
    results.json, together with the id and URL of the MLflow run.
    """
    addition = addition or Addition()
    has_flag = not study.differing_tasks() and any(isinstance(x, dict) and x.get("reports_success") for x in outcomes)
    runs = [
        {"variant": trial.variant, "seed": trial.config["seed"], "folder": trial.folder.name}
        | ({"error": outcome} if isinstance(outcome, str) else _figures(outcome, has_flag))
        for trial, outcome in zip(trials, outcomes, strict=True)
    ]
    scores = {
        name: np.array([run[addition.measure] for run in runs if run["variant"] == name and "mean" in run])
        for name in study.variants
    }
    scores = {name: values for name, values in scores.items() if len(values)}
    ranking = sorted((_rank_entry(*pair) for pair in scores.items()), key=lambda entry: -entry["iqm"])
    subject, *rivals = study.variants
    duels = [
        duel(subject, rival, scores) for rival in rivals if study.kind != "sweep" and {subject, rival} <= scores.keys()
    ]
    # A variant whose runs failed is not shown to be good by those that did not.
    complete = [entry for entry in ranking if entry["seeds"] == len(study.seeds)]
    remove_written(study.out / "best.yaml")
    verdict = _crown(study, complete, scores) if study.kind == "sweep" else [entry["sentence"] for entry in duels]
    if study.kind == "tune":
        rerun = [_on_fresh_seeds(study, scores, addition.measure), *verdict] if scores else []
        verdict = [*addition.verdict, *rerun, *_keep_better(study, complete)]
    finished = {name: [run for run in runs if run["variant"] == name and "mean" in run] for name in scores}
    for found in (against_earlier_code(study, trials, finished), between_variants(study, finished)):
        verdict += found.verdict
        addition = addition._replace(
            sections=[*addition.sections, *found.sections], facts={**addition.facts, **found.facts}
        )
    verdict += _other_returns(study, runs)
    if failed := [run for run in runs if "error" in run]:
        verdict.append(f"{len(failed)} of {len(runs)} runs failed. The same command again finishes what is missing.")

    results: dict[str, Any] = {"verdict": verdict, "ranking": ranking, "comparisons": duels, "runs": runs}
    results |= {"measure": addition.measure, **addition.facts}
    write_json(study.out / "results.json", results)
    write_csv(study.out / "results.csv", runs)
    _write_report(study, trials, results, scores, addition)
    metrics = {
        f"{name}/{entry['variant']}": entry[name] for entry in ranking for name in ("iqm", "iqm_low", "iqm_high")
    }
    metrics |= {f"probability_of_improvement/{entry['rival']}": entry["probability"] for entry in duels}
    return results | publish(
        study.base.name,
        key,
        study.out.name,
        status="FAILED" if failed else "FINISHED",
        metrics=metrics,
        parameters=flatten_keys(study.base.data()),
        tags={"rlcore.verdict": " ".join(verdict)},
        folder=study.out,
        artifacts=("results.json", "results.csv", "report.html", "best.yaml", "trials.csv", "plots"),
        view=(study.out.resolve().name, _columns(study, runs), True),
    )


def _other_returns(study: Study, runs: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return a sentence that says so, if the study's figure is not the return that some runs measured themselves."""
    own = {x["folder"]: RunFolder(study.out / x["folder"]).read_summary().get("target_return") for x in runs}
    if not (count := sum("mean" in run and own[run["folder"]] not in (None, run["mean"]) for run in runs)):
        return []
    subject = "1 run has another return in its" if count == 1 else f"{count} runs have another return in their"
    return [
        f"{subject} own report, from episodes that are not the study's. The figures here are "
        "those of each run's held-out.json, all from the same episodes."
    ]


def _figures(result: Mapping[str, Any], has_flag: bool) -> dict[str, Any]:
    """Return the columns of results.csv for one trial's result.

    `has_flag` says that the environment reported `is_success` to some run. A run that never received it then has a
    success rate of 0, instead of one judged by its returns.
    """
    figures = {name: x for name, x in result.items() if name not in ("test", "reports_success")}
    if has_flag and result.get("reports_success") is False:
        low, high = statistics.rate_interval(0, result["episodes"])
        figures |= {"success_rate": 0.0, "success_rate_low": low, "success_rate_high": high}
    return figures


def _columns(study: Study, runs: list[dict[str, Any]]) -> list[tuple[str, str]]:
    """Return the columns for the study's table in MLflow: results, and the settings in which the variants differ."""
    settings = [flatten_keys(config.data()) for config in study.variants.values()]
    varied = [key for key, value in settings[0].items() if any(other.get(key, value) != value for other in settings)]
    own = metric_names((name for run in runs for name in run), ("/mean",))
    metrics = [*(f"held_out/{name}" for name in ("mean", "worst_decile", *own[:4])), "train_steps"]
    return [*(("metrics", x) for x in metrics), *(("params", x) for x in varied[:8]), ("tags", "rlcore.code")]


def _rank_entry(variant: str, scores: np.ndarray) -> dict[str, Any]:
    low, high = statistics.interval(statistics.interquartile_mean, scores)
    middle = float(statistics.interquartile_mean(scores))
    return {"variant": variant, "seeds": len(scores), "iqm": middle, "iqm_low": low, "iqm_high": high}


def duel(subject: str, rival: str, scores: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Compare two variants' scores over seeds, and return the probability of improvement and a sentence with the
    verdict.

    `scores` has an array of shape (seeds,) for each variant. The probability is that a run of `subject` beats a run of
    `rival`, and comes with a 95% interval. The verdict rests on a two-sided Mann-Whitney test at the 5% level.
    """
    ours, theirs = scores[subject], scores[rival]
    chance = float(statistics.probability_of_improvement(ours, theirs))
    low, high = statistics.interval(statistics.probability_of_improvement, ours, theirs)
    figures = " against ".join(cell_text(float(statistics.interquartile_mean(x))) for x in (ours, theirs))
    if min(len(ours), len(theirs)) < FEWEST_SEEDS:
        answer = f"Too few seeds to tell whether {subject} beats {rival}; it takes at least {FEWEST_SEEDS} each"
    elif not statistics.differ(ours, theirs):
        answer = f"No: {subject} did not clearly beat {rival}, nor lose to it, on these seeds"
    else:
        answer = f"Yes: {subject} beat {rival}" if chance > 0.5 else f"No: {subject} did worse than {rival}"
    sentence = f"{answer} (interquartile mean {figures}, probability of improvement {chance:.0%})."
    return {
        "rival": rival,
        "probability": chance,
        "probability_low": low,
        "probability_high": high,
        "sentence": sentence,
    }


def _on_fresh_seeds(study: Study, scores: Mapping[str, np.ndarray], measure: str) -> str:
    figures = " and ".join(f"{cell_text(statistics.interquartile_mean(x))} for {name}" for name, x in scores.items())
    return f"On {len(study.seeds)} fresh seeds, the {MEASURES[measure]} is {figures}."


def _write_best(study: Study, variant: str) -> None:
    config = resolve(study.variants[variant])[0]  # or the defaults that are derived would be written out underived
    write_atomically(study.out / "best.yaml", dump_yaml(config.data() | {"import_from": study.base.folder}))


def _keep_better(study: Study, complete: Sequence[Mapping[str, Any]]) -> list[str]:
    """Write best.yaml and return the verdict. The tuned config wins only if it did better on the fresh seeds."""
    tuned, defaults = next(iter(study.variants)), next(reversed(study.variants))
    iqm = {entry["variant"]: entry["iqm"] for entry in complete}
    if not iqm:
        return ["There is no best.yaml, since no config finished all of its fresh runs."]
    best = tuned if iqm.get(tuned, -math.inf) > iqm.get(defaults, -math.inf) else defaults
    _write_best(study, best)
    if best != defaults:
        return [f"best.yaml holds the config of {best}."]
    lost = f", since {tuned} did no better on the fresh seeds" * (tuned != defaults)
    return [f"best.yaml holds the config of the {defaults}{lost}."]


def _crown(study: Study, ranking: Sequence[Mapping[str, Any]], scores: Mapping[str, np.ndarray]) -> list[str]:
    """Write a sweep's best config to best.yaml and return the verdict, unless the variants differ in their task."""
    if tasks := study.differing_tasks():
        return [
            f"Each variant was tested under its own {listed(tasks)}, so a higher return may only mean an easier task, "
            "and none is named the best. To test their policies in one environment, use `rlcore evaluate --policy`."
        ]
    if not ranking:
        return []
    best = ranking[0]["variant"]
    _write_best(study, best)
    score = cell_text(ranking[0]["iqm"])
    verdict = [f"The best is {best}, with an interquartile mean of {score}. best.yaml holds its config."]
    if len(ranking) > 1 and not statistics.differ(scores[best], scores[ranking[1]["variant"]]):
        verdict.append(f"Its lead over {ranking[1]['variant']} could be chance.")
    return verdict


def ranking_table(results: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the table of a study's variants, with the best first, from the content of results.json."""
    return [
        {
            "variant": x["variant"],
            "seeds": x["seeds"],
            f"{MEASURES[results['measure']]} (interquartile mean)": x["iqm"],
            "95% interval": _interval_text(x["iqm_low"], x["iqm_high"], cell_text),
        }
        for x in results["ranking"]
    ]


def _interval_text(low: float | None, high: float | None, text: Callable[[Any], str]) -> str:
    return "-" if low is None or math.isnan(low) else f"{text(low)} to {text(high)}"


def _write_report(
    study: Study,
    trials: Sequence[Trial],
    results: Mapping[str, Any],
    scores: Mapping[str, np.ndarray],
    addition: Addition,
) -> None:
    ranking, runs, labels = results["ranking"], results["runs"], Labels.read(study.out)
    sections = [Section("", text) for text in labels.lines()]
    if ranking:
        note = (
            f"Each run's {MEASURES[addition.measure]} on the same {len(trials[0].held_out)} held-out episodes "
            "from the target. The interquartile mean is the mean of the middle half of the seeds. Its 95% bootstrap "
            f"interval is the bar, which is too narrow with fewer than {FEWEST_SEEDS} seeds."
        )
        table = ranking_table(results)
        histories = {
            entry["variant"]: [
                RunFolder(study.out / run["folder"]).journal.history()
                for run in runs
                if run["variant"] == entry["variant"] and "mean" in run
            ]
            for entry in ranking[:8]
        }
        sections += [
            Section("Held-out return", note, table, plots.ranking(ranking[:30], scores, MEASURES[addition.measure])),
            Section(
                "Learning curves",
                "The median and the range over seeds. Each point rests on a few other episodes of the target, so a "
                "curve need not end at the return above.",
                image=plots.curves_by_variant(histories),
            ),
        ]
    if duels := results["comparisons"]:
        table = [
            {
                "against": x["rival"],
                "probability": f"{x['probability']:.0%}",
                "95% interval": _interval_text(x["probability_low"], x["probability_high"], "{:.0%}".format),
            }
            for x in duels
        ]
        sections.append(
            Section("Probability of improvement", f"That a run of {trials[0].variant} beats one of the other.", table)
        )
    columns = {"folder": "folder", "variant": "variant", "train_steps": "training steps", **MEASURES, "error": "error"}
    columns = {name: label for name, label in columns.items() if any(name in run for run in runs)}
    table = [
        {label: run.get(name) for name, label in columns.items()}
        | ({"success rate": rate_text(run["success_rate"])} if "success_rate" in run else {})
        for run in runs
    ]
    title = f"{study.base.name}: {TITLES[study.kind]}"
    write_page(
        study.out, title, results["verdict"], None, [*sections, *addition.sections, Section("Runs", table=table)]
    )
