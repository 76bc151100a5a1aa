"""Keeps what gates and failure searches found about a run's policy, in the run's folder `findings`.

An evaluation's own folder may lie anywhere, and the next evaluation may replace it. The run therefore keeps a copy of
each finding, in a file of its own, so that evaluations that run at the same time need no lock.
"""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from rlcore.runs.folder import RunFolder
from rlcore.support.files import read_object, write_json

FOLDER = "findings"
SUBJECT = {
    "iterations": "The run has trained on since.",
    "policy_iteration": "The run has chosen another iteration's policy since.",
    "code": "The run's code has changed since.",
    "changed_settings": "The run's settings have changed since.",
}
"""The keys of evaluation.json that say what was evaluated, each with what a change of it means."""


@dataclass(frozen=True)
class Finding:
    """The outcome of one gate or one failure search."""

    kind: Literal["gate", "search"]
    question: str
    """What was asked, such as the required success rate and the definition of failure. Asking it again replaces this
    finding.
    """
    passed: bool
    """Whether the gate was passed, or the search confirmed no failure."""
    sentences: list[str]
    subject: dict[str, Any]
    """The `subject_of` the run when it was evaluated."""
    place: str
    """The evaluation's folder, which is relative to the run folder if it lies inside it."""
    time: float
    """When the evaluation ended, in seconds since 1970."""
    changed_code: list[str] = field(default_factory=list)
    """The user's files that differed from those that the run was trained with."""
    withdrawn: str | None = None
    """A sentence that says why this finding no longer counts, or None if it does."""
    sections: list[dict[str, Any]] = field(default_factory=list)
    """What the run's report shows of a search, as `Section.data` returns it."""

    @property
    def name(self) -> str:
        """The name of the finding's file."""
        asked = json.dumps([self.question, bool(self.changed_code)])
        return f"{self.kind}-{hashlib.sha256(asked.encode()).hexdigest()[:12]}.json"

    def keep_in(self, folder: RunFolder) -> None:
        """Store this finding in a run, in place of an earlier answer to the same question."""
        write_json(folder.path / FOLDER / self.name, asdict(self), is_state=True)


def read_findings(folder: RunFolder) -> list[Finding]:
    """Return all the findings that a run has kept, newest first, whether or not they are about its current policy."""
    findings = []
    for path in (folder.path / FOLDER).glob("*.json"):
        with suppress(TypeError):  # not one of rlcore's files
            if (finding := Finding(**read_object(path))).name == path.name:
                findings.append(finding)
    return sorted(findings, key=lambda finding: -finding.time)


def subject_of(folder: RunFolder, iterations: int) -> dict[str, Any]:
    """Return what identifies an evaluation of a run that has trained for `iterations`.

    That is the number of iterations, the policy selected, and any changed settings or code.
    """
    return {
        "iterations": iterations,
        "policy_iteration": folder.journal.chosen_iteration(),
        "changed_settings": folder.differences(folder.read_config(trusted=False)),
        "code": folder.code.changed_to(),
    }


def why_outdated(then: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    """Return a sentence on why results about the subject `then` are not about `now`, or None if they are."""
    return next((reason for key, reason in SUBJECT.items() if then.get(key) != now[key]), None)
