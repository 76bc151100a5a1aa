"""The report.html of an evaluation or a comparison that has its own folder, and its findings as sentences."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rlcore.config.run_config import RunConfig
from rlcore.evaluation.assessment import Assessment
from rlcore.evaluation.reports.joystick import joystick_sentences
from rlcore.evaluation.reports.metrics import difference_rows, difference_sentence, metric_names
from rlcore.evaluation.reports.robustness import measures_table, parameter_title, robustness_sections, value_text
from rlcore.runs.code_snapshot import listed
from rlcore.support.page import Section, cell_text, write_page

MOST_NAMED = 8
SCOPE = "This is about the simulator within the ranges tested. It says nothing of a real robot beyond them."


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def _where(results: Mapping[str, Any], values: Mapping[str, float]) -> str:
    """Return parameter values as text, such as "m=1.3, l=0.9", naming at most `MOST_NAMED` of them."""
    named = [f"{name}={value_text(results, name, value, 3)}" for name, value in values.items()]
    return ", ".join(named[:MOST_NAMED]) + f" and {len(named) - MOST_NAMED} more" * (len(named) > MOST_NAMED)


def _at(place: str) -> str:
    """Return the beginning of a sentence about a place that `named_rows` has named."""
    return f"{'On' if place.startswith(('the target', 'other episodes')) else 'At'} {place}"


def _moved(results: Mapping[str, Any]) -> dict[str, float]:
    """Return the nearest failure's parameter values that differ from the nominal ones, the largest difference first."""
    margin, ranges = results["margin"], results["search"]["ranges"]
    shares = {
        name: abs(value - margin["nominal"][name]) / (ranges[name][1] - ranges[name][0])
        for name, value in margin["parameters"].items()
    }
    return {
        name: margin["parameters"][name] for name in sorted(shares, key=lambda x: -shares[x]) if shares[name] > 0.02
    }


def caveats(results: Mapping[str, Any]) -> list[str]:
    """Return sentences on what sets these results apart from those of the policy's own run, if anything does."""
    sentences = []
    if changed := results.get("changed_code"):
        sentences.append(
            f"{listed(changed)} changed since this policy was trained. These results are under the new code."
        )
    own, row = results.get("return_in_its_run"), results["rows"][0]
    if own is not None and row["kind"] == "target" and not math.isclose(own, row["mean"], rel_tol=1e-6):
        sentences.append(
            f"These results are on the target and the episodes of this evaluation. On those of its own run, the policy "
            f"returns {cell_text(own)}."
        )
    return sentences


def findings(results: Mapping[str, Any]) -> list[str]:
    """Return sentences on the failure rate, the gate's verdict and what a search found, from the content of
    evaluation.json.
    """
    sentences = []
    if rate := results.get("failure_rate"):
        sentences.append(
            f"It fails in {rate['failures']:,} of {rate['episodes']:,} episodes on the target, meaning that it "
            f"{rate['criterion']}. "
            f"With 95% confidence, its failure rate there is at most {_percent(rate['upper'])}."
        )
        sentences += [
            f"{metric} was missing or not a number in {count:,} of the episodes, which count as failures."
            for metric, count in rate.get("unmeasured", {}).items()
        ]
    if "passed" in results:
        shows = "shows" if results["passed"] else "does not show"
        sentences.append(f"That {shows} the required success rate of {results['require_success'] * 100:g}%.")
    sentences += joystick_sentences(results)
    if not (worst := results.get("worst_case")):
        return sentences
    for number, rule in enumerate((results["explanation"] or {}).get("rules", ())):
        verb = "also fails" if number else "fails" if 2 * rule["failures"] >= rule["episodes"] else "fails most often"
        sentences.append(f"It {verb} {rule['when']}: in {rule['failures']} of {rule['episodes']} new episodes there.")
    if (explanation := results["explanation"]) and not explanation["rules"] and explanation["extent"]["conditions"]:
        sentences.append(f"The failures that were found come {explanation['extent']['when']}, but not always.")
    if not worst["failures"]:
        sentences.append(f"The search confirmed no failure in {results['search']['episodes']:,} episodes.")
    ranking = results["search"].get("ranked_by")  # which a search of format 2 does not have
    subject = f"the confirmed worst case by {ranking}" if ranking else "the case that the search took for the worst"
    sentences.append(
        f"Within the parameters' bounds, {subject} is "
        f"{_where(results, worst['parameters'])}. On new seeds its mean return is {cell_text(worst['return'])}, and it "
        f"fails in {worst['failures']} of {worst['episodes']}."
    )
    if any(row["at"] and row.get("mean", math.inf) < worst["return"] for row in results["rows"]):
        sentences.append("Some points of the curves or maps are lower, but lie beyond those bounds or are unconfirmed.")
    if margin := results["margin"]:
        moved = _where(results, _moved(results))
        nearest = f"The failure nearest to the nominal values has {moved}"
        nearest += f", at a distance of {margin['distance']:.2f}, where each parameter's range counts as 1."
        sentences.append(nearest if moved else "It fails at the nominal values.")
    return sentences


def search_sections(assessment: Assessment, retrain: str | None) -> Iterator[Section]:
    """Yield the report's sections on a failure search. `retrain` is the command that trains on its failures, if any."""
    from rlcore.evaluation.reports.failure_plots import failure_map

    results, history = assessment.results, assessment.searched
    assert history
    note = (
        f"All {results['search']['episodes']:,} episodes. The search crowds them where it suspects failure, so their "
        "density is no rate. Each dot is one episode, which luck can make worse than the worst case's mean."
    )
    pairs = [
        {"pair": " and ".join(pair["parameters"]), "share of the variance that needs both": round(pair["together"], 2)}
        for pair in (results["explanation"] or {}).get("pairs", ())
    ]
    yield Section("Where it fails", note, pairs, failure_map(results, history.values, history.returns, history.failed))
    episode = results["worst_episode"]
    cases = {"worst case": results["worst_case"], "nearest failure": results["margin"]}
    cases["place of the worst episode"] = episode["confirmed"]
    cases = {title: case for title, case in cases.items() if case}
    measured = [
        {"case": title, "episodes": x["episodes"], "failures": x["failures"], "mean return": x["return"]}
        for title, x in cases.items()
    ]
    note = (
        "Each was measured on new seeds. The worst case has the lowest "
        f"{results['search']['ranked_by']} of all that were, among those that fail at least half the time if any does. "
        "The worst tenth of the target's episodes can be lower, since it picks out bad luck as well as bad parameters."
    )
    yield Section("Cases", note, measured)
    values = {title: case["parameters"] for title, case in cases.items()}
    values |= {"nominal": results["margin"]["nominal"]} if results["margin"] else {}
    table = [
        {"parameter": parameter_title(results, name)}
        | {"range searched": " to ".join(value_text(results, name, end, 4) for end in ends)}
        | {title: value_text(results, name, at[name], 4) for title, at in values.items()}
        for name, ends in results["search"]["ranges"].items()
    ]
    yield Section("Their parameters", table=table, folded=len(table) > 20)
    note = (
        f"This single episode returned {cell_text(episode['return'])}. On new seeds, the mean return at its place is "
        f"{cell_text(episode['confirmed']['return'])}. This plays it again:"
    )
    yield Section("The worst episode", note, text=episode["replay"])
    if retrain:
        yield Section("Training on the failures", "This goes on from the run, with them added:", text=retrain)


def write_evaluation_report(
    assessment: Assessment, config: RunConfig, folder: Path, title: str, retrain: str | None = None
) -> Path:
    """Write the report.html of one policy's evaluation into `folder`, and return its path.

    `retrain` is the command that trains on the failures of a search, if there is one to show.
    """
    results, space = assessment.results, config.context_space()
    target = dict(zip(space.names, zip(*space.target_band(), strict=True), strict=True))
    first, *maps = robustness_sections(results, target, "target's range", folder)
    searched = search_sections(assessment, retrain) if assessment.searched else ()
    row = measures_table(results)[0]
    opening = f"{_at(row['at'])}, the mean return is {row['mean return']}, from {row['episodes']:,} episodes."
    gate = [f"It {'passed' if results['passed'] else 'did not pass'} the gate."] if "passed" in results else []
    verdict = [*gate, opening, *caveats(results), *findings(results), SCOPE]
    return write_page(folder, title, verdict, results.get("passed"), [first, *searched, *maps])


def differences_table(results: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return a comparison's table of paired differences in mean return, worst tenth and failure rate."""

    def shown(key: str, x: Mapping[str, float] | None) -> str:
        if x is None:
            return "-"
        numbers = (f"{x[end]:+.1%}" if key == "failure_rate" else f"{x[end]:+.4g}" for end in ("value", "low", "high"))
        return "{} ({} to {})".format(*numbers)

    titles = {"mean": "mean return", "worst_decile": "worst tenth", "failure_rate": "failure rate"}
    return [
        {"policy": row["policy"], "minus": row["against"], "at": row["where"]}
        | {title: shown(key, row.get(key)) for key, title in titles.items()}
        for row in results["differences"]
    ]


def metric_differences_table(results: Mapping[str, Any], suffixes: tuple[str, ...] = ("",)) -> list[dict[str, str]]:
    """Return a table of paired differences in those of the user's metrics that end in one of `suffixes`."""
    return [
        entry
        for row in results["differences"]
        for entry in difference_rows(
            {name: row[name] for name in metric_names(row, suffixes)},
            policy=row["policy"],
            minus=row["against"],
            at=row["where"],
        )
    ]


def policies_table(results: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return a comparison's table of each policy's own measures."""
    return [{"policy": each["policy"]} | row for each in results["policies"] for row in measures_table(each)]


def write_comparison_report(results: Mapping[str, Any], folder: Path, title: str) -> Path:
    """Write the report.html that compares several policies into `folder`, and return its path."""
    verdict = []
    for row in results["differences"]:
        low, high = row["mean"]["low"], row["mean"]["high"]
        relation = "higher than" if low > 0 else "lower than" if high < 0 else "not clearly different from"
        verdict.append(
            f"{_at(row['where'])}, the mean return of {row['policy']} is {relation} that of {row['against']}."
        )
        verdict += difference_sentence("There", row)
    verdict += [f"{each['policy']}: {sentence}" for each in results["policies"] for sentence in caveats(each)]
    own = metric_differences_table(results)
    sections = [
        Section("Differences", "On the same episodes, with paired 95% intervals.", differences_table(results)),
        *([Section("Differences in your metrics", table=own)] if own else []),
        Section("Each policy", table=policies_table(results)),
        *(
            Section(each["policy"], " ".join([*findings(each), f"Its own report is in {each['subfolder']}/."]))
            for each in results["policies"]
        ),
    ]
    return write_page(folder, title, [*verdict, SCOPE], results.get("passed"), sections)
