"""The sections of a run's report about the code that the run was trained with."""

from collections.abc import Iterator, Mapping
from typing import Any

from rlcore.evaluation.reports.metrics import changes_since_edit, difference_rows
from rlcore.runs.code_snapshot import listed
from rlcore.runs.folder import RunFolder
from rlcore.support.page import Section


def change_section(summary: Mapping[str, Any]) -> Iterator[Section]:
    """Yield a report section that compares the final policy with the one from before the user's code last changed.

    Nothing is yielded if the run's `summary` has no such comparison.
    """
    if changes := changes_since_edit(summary, "target_change/"):
        note = (
            "The run's policy minus the one that it had when the code last changed. Both played the same episodes "
            "under the new code, and the 95% intervals are paired. The difference includes what more training "
            "would have done anyway: a study that is run again after the edit leaves that out."
        )
        yield Section("Since the code changed", note, difference_rows(changes))


def code_section(folder: RunFolder) -> Iterator[Section]:
    """Yield a report section that lists each recorded version of the user's code that the run trained with."""
    table, before = [], None
    for version in folder.code.versions():
        files = version.changes_from(before) if before else version.files
        commit = version.commit and version.commit[:12] + " with uncommitted changes" * version.uncommitted
        table.append(
            {
                "from iteration": version.iteration,
                "fingerprint": version.fingerprint,
                "git commit": commit,
                "your files": ("changed: " * bool(before) + listed(files)) if files else "none",
                "not copied": listed(version.not_copied) if version.not_copied else "none",
            }
        )
        before = version
    if table:
        yield Section("Code", "inputs/code/ has the copies, the git diff and the packages' versions.", table)
