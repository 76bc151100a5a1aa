"""A run in a few lines: what was trained, whether it holds and where it breaks.

The run's report, its description in MLflow and its artifact in Prefect all show this one overview.
"""

import html
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal
from urllib.parse import quote

from rlcore.config.run_config import RunConfig
from rlcore.redaction import redact
from rlcore.runs.code_snapshot import listed
from rlcore.runs.crashes import Crash, read_crashes
from rlcore.runs.findings import Finding, read_findings, subject_of, why_outdated
from rlcore.runs.folder import RunFolder
from rlcore.runs.identity import result_key
from rlcore.runs.manifests import read_manifest
from rlcore.support.page import cell_text

MOST_CRASHES, MOST_RANGES, LONGEST_CAUSE = 3, 6, 300
_JUDGEMENT = re.compile(r", which (meets|does not reach) the performance bound of \S*\d")


@dataclass(frozen=True)
class Gate:
    """The latest gate that the run's policy was put to, which is an evaluation with `require_success`."""

    outcome: Literal["passed", "failed", "withdrawn"]
    """A gate is withdrawn if it may no longer hold, as when the run has trained on since."""
    text: str
    """Sentences on what was required and what was found."""

    @property
    def passed(self) -> bool:
        """Whether the policy passed, and that still counts."""
        return self.outcome == "passed"


@dataclass(frozen=True)
class Overview:
    """What a colleague needs to know of a run. All of its text is plain, and not yet escaped."""

    trained: str
    """What was trained, how, and for how long."""
    verdict: str
    """The policy's return on the target or, if the run has none, why not."""
    target_return: float | None
    """The policy's mean return on the target, from summary.json, or None if the run has none that is current."""
    good: bool | None
    """True if the policy has met what the user asked of it and nothing speaks against it, False if it has missed that
    or the run has failed, and otherwise None.
    """
    diagnosis: Sequence[str]
    gate: Gate | None
    other_gates: Sequence[str]
    """A text for each earlier gate that the same policy failed, and for the latest gate under other code."""
    holds: str
    """How the return varies along each parameter, or an empty string if that has not been measured for this policy."""
    searches: Sequence[Finding]
    """The searches that found failures of this policy, newest first, or else the latest one that found none."""
    why_no_search: str
    """Why `searches` is empty, or an empty string if it is not, or if there is nothing to search yet."""
    crashes: Sequence[Crash]

    def lines(self) -> list[tuple[str, str]]:
        """Return the overview as pairs of a label and a text, beginning with the gate if there is one."""
        lines = [(f"Gate {self.gate.outcome}", self.gate.text)] if self.gate else []
        lines += [("Result", self.verdict), *(("Another gate", text) for text in self.other_gates)]
        for search in self.searches:
            unsaid = [sentence for sentence in search.sentences if not (self.gate and sentence in self.gate.text)]
            lines.append(("No failure found" if search.passed else "Where it breaks", " ".join(unsaid)))
        lines += [("Search", self.why_no_search), ("Along each parameter", self.holds)]
        lines += [("Diagnosis", " ".join(self.diagnosis)), ("Crashes", _crash_text(self.crashes))]
        return [(label, text) for label, text in (*lines, ("Trained", self.trained)) if text]

    def markdown(self, links: Mapping[str, str]) -> str:
        """Return the overview as Markdown without secrets. It ends with `links`, which maps titles to addresses."""
        paragraphs = [f"**{label}:** {markdown_text(text)}" for label, text in self.lines()]
        return "\n\n".join(filter(None, [*paragraphs, markdown_links(links)]))


def markdown_links(links: Mapping[str, str]) -> str:
    """Return links, which are given as addresses by their titles, as one line of Markdown without secrets."""
    return " · ".join(f"[{markdown_text(title)}]({quote(redact(x), safe=':/?#&=%@+,;')})" for title, x in links.items())


def markdown_text(text: str) -> str:
    """Return text on one line and without secrets, escaped so that Markdown shows it as it is within a paragraph."""
    return re.sub(r"([\\`*_\[\]|~])", r"\\\1", html.escape(" ".join(redact(text).split()), quote=False))


def overview(folder: RunFolder) -> Overview:
    """Return the overview of a run, which need not be finished. This reads only the files in its folder."""
    config, summary = folder.read_config(trusted=False), folder.read_summary()
    iterations = max((int(path.stem) for path in folder.journal.checkpoints()), default=0)
    now = subject_of(folder, iterations)
    findings = [replace(x, withdrawn=x.withdrawn or why_outdated(x.subject, now)) for x in read_findings(folder)]
    gate, other_gates = _gates([x for x in findings if x.kind == "gate"])
    searches, why_no_search = _searches([x for x in findings if x.kind == "search"])
    maps = read_manifest(folder.path / "evaluation", "evaluation")

    has_result = summary.get("target_return") is not None
    is_current = has_result and summary.get("result_key") in (None, result_key(folder, config))
    given = getattr(config.curriculum, "performance_bound", summary.get("performance_bound"))
    reached = summary.get("bound_reached") if is_current and given == summary.get("performance_bound") else None
    verdict = summary["verdict"] if is_current else _why_no_result(summary, iterations)
    if reached is None:  # a stored summary may judge by a bound that the user never set, or has changed since
        verdict = _JUDGEMENT.sub("", verdict)
    if is_current and summary.get("error"):
        verdict += f" The run then failed: {summary['error']}"

    has_doubts = bool(other_gates) or not all(search.passed for search in searches)
    return Overview(
        trained=_trained(config, iterations, summary),
        verdict=verdict,
        target_return=summary["target_return"] if is_current else None,
        good=summary.get("status") != "failed" and _is_good(reached, gate, has_doubts),
        diagnosis=summary.get("diagnosis", ()) if is_current else (),
        gate=gate,
        other_gates=other_gates,
        holds=_holds(maps, reached is not None) if "rows" in maps and not why_outdated(maps, now) else "",
        searches=searches,
        why_no_search=why_no_search if config.parameters and (is_current or findings) else "",
        crashes=read_crashes(folder),
    )


def _is_good(reached: bool | None, gate: Gate | None, has_doubts: bool) -> bool | None:
    """Return `Overview.good`, given whether the policy `reached` the user's bound."""
    if gate and gate.outcome == "failed":
        return False
    if reached is False:
        return None if gate and gate.passed else False
    return True if (gate.passed if gate else reached) and not has_doubts else None


def _why_no_result(summary: Mapping[str, Any], iterations: int) -> str:
    if summary.get("target_return") is not None:
        return "The run has changed since its return was measured. `rlcore resume` measures it again."
    state = {"failed": "failed", "interrupted": "was interrupted"}.get(summary.get("status", ""), "is not finished")
    done = f"This run {state}: it has done {_count(iterations, 'iteration')}, and has no return on the target yet."
    return f"{done} {summary.get('error') or ''}".strip()


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _span(low: float, high: float) -> str:
    """Return a range in words. An end that is zero but for rounding is written as 0."""
    return " to ".join(f"{end if abs(end) > 1e-11 * (high - low) else 0:.3g}" for end in (low, high))


def _trained(config: RunConfig, iterations: int, summary: Mapping[str, Any]) -> str:
    text = f"{config.learner.kind} on {config.env.id}, with the curriculum {config.curriculum.kind}"
    text += f" and seed {config.seed}"
    if iterations and summary.get("iterations") == iterations:
        text += f", for {_count(summary['train_steps'], 'step')} in {_count(iterations, 'iteration')}"
    space = config.context_space()
    ranges = [
        f"{name} ({', '.join(map(str, parameter.labels)) if parameter.labels else _span(low, high)})"
        for name, parameter, low, high in zip(space.names, space.parameters, *space.target_band(), strict=True)
    ]
    return f"{text}. " + (f"The target varies {listed(ranges)}." if ranges else "No parameter varies.")


def _gates(gates: Sequence[Finding]) -> tuple[Gate | None, list[str]]:
    """Return the standing gate and `Overview.other_gates`, from a run's gates, newest first."""
    own = [gate for gate in gates if not gate.changed_code]
    others = [f"The same policy failed an earlier one. {' '.join(x.sentences)}" for x in own[1:] if _has_failed(x)]
    if gates and (latest := gates[0]).changed_code and not latest.withdrawn:
        others.append(
            f"With {listed(latest.changed_code)} changed, which is not the run's own code, the policy "
            f"{'passed' if latest.passed else 'failed'} one. {' '.join(latest.sentences)}"
        )
    if not own:
        return None, others
    if (gate := own[0]).withdrawn:
        text = f"The last gate was {'passed' if gate.passed else 'failed'}, but that no longer counts. {gate.withdrawn}"
        return Gate("withdrawn", text), others
    return Gate("passed" if gate.passed else "failed", " ".join(gate.sentences)), others


def _has_failed(finding: Finding) -> bool:
    return not finding.passed and not finding.withdrawn


def _searches(searches: Sequence[Finding]) -> tuple[list[Finding], str]:
    """Return `Overview.searches` and `Overview.why_no_search`, from a run's searches, newest first."""
    current = [search for search in searches if not search.withdrawn and not search.changed_code]
    if current:
        return [search for search in current if not search.passed] or current[:1], ""
    if not searches:
        return [], "No search for failures has been made."
    latest = searches[0]
    why = latest.withdrawn or f"It was made with {listed(latest.changed_code)} changed, and is in {latest.place}."
    return [], f"The last search for failures says nothing of this run as it stands. {why}"


def _holds(maps: Mapping[str, Any], has_users_bound: bool) -> str:
    """Return `Overview.holds` from the content of evaluation.json. Only a bound that the user set is judged by."""

    def shown(name: str, value: float) -> str:
        labels = maps.get("labels", {}).get(name)
        return labels[round(value)] if labels else f"{float(f'{value:.3g}'):g}"

    curves: dict[str, list[tuple[float, float]]] = {}
    for row in maps["rows"]:
        if row["kind"] == "curve" and row.get("mean") is not None:
            ((name, value),) = row["at"].items()
            curves.setdefault(name, []).append((value, row["mean"]))
    weakest = sorted(curves, key=lambda name: min(mean for _, mean in curves[name]))[:MOST_RANGES]
    bound = maps["bound"]
    if not weakest:
        return ""
    if bound is None or not has_users_bound:
        flat = {x["parameters"][0] for x in maps.get("dependence", ()) if _is_flat_curve(x)}
        lowest = {name: min(curves[name], key=lambda point: point[1]) for name in weakest if name not in flat}
        places = [f"{name}={shown(name, value)} ({cell_text(mean)})" for name, (value, mean) in lowest.items()]
        lead = "Among the values tested, which may lie beyond the target, the mean return is lowest at"
        sentences = [f"{lead} {listed(places)}."] if places else []
        sentences += [f"The return shows no effect of {listed(sorted(flat))} beyond chance."] if flat else []
        return " ".join(sentences)

    def stretches() -> Iterator[str]:
        for name in weakest:
            tested = f"{shown(name, curves[name][0][0])} to {shown(name, curves[name][-1][0])}"
            if not (held := maps["holds"].get(name)):
                yield f"for no {name} from {tested}"
            elif (stretch := " to ".join(shown(name, end) for end in held)) == tested:
                yield f"for every {name} from {tested}"
            else:
                yield f"for {name} from {stretch} (of {tested})"

    return f"The mean return is at least {bound:.4g} {listed(stretches())}."


def _is_flat_curve(test: Mapping[str, Any]) -> bool:
    """Return whether an entry of evaluation.json's `dependence` found no effect on the return along a curve."""
    is_of_a_curve = len(test["parameters"]) == 1 and test["measure"] == "mean"
    return is_of_a_curve and test["noise"] is not None and not test["depends_on"]


def _crash_text(crashes: Sequence[Crash]) -> str:
    """Return a sentence for each of the latest crashes, or an empty string if there were none."""
    sentences = [
        f"{'Training' if crash.task == 'training' else f'The task {crash.task}'} crashed after "
        f"{_count(crash.iteration, 'iteration')}, and was {'resumed' if crash.task == 'training' else 'retried'}: "
        f"{crash.cause[:LONGEST_CAUSE].rstrip('.')}{'…' if len(crash.cause) > LONGEST_CAUSE else '.'}"
        for crash in crashes[-MOST_CRASHES:]
    ]
    count = f"There were {len(crashes)}, and these are the last {MOST_CRASHES}. " * (len(crashes) > MOST_CRASHES)
    return count + " ".join(sentences)
