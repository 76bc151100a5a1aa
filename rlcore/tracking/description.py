"""Writes the description at the top of a run's page in MLflow, which rlcore shares with its users.

rlcore remembers the lines that it wrote, and replaces only those. Any line that a user has added or edited stays, above
rlcore's own.
"""

import re
import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING

from rlcore.runs.overview import markdown_text
from rlcore.support.secrets import masked
from rlcore.tracking.store import PARENT_TAG, Store, page_of

if TYPE_CHECKING:
    from mlflow.entities import Run

TAG = "mlflow.note.content"
LINES_TAG = "mlflow.note.rlcore"
"""The tag with a checksum of each line that rlcore wrote. MLflow's UI hides tags with this prefix."""
LONGEST = 8000


def usual_links(run: "Run", artifacts: Mapping[str, str]) -> dict[str, str]:
    """Return the links that a run's description ends with, by title. `artifacts` maps further titles to artifacts.

    Links within MLflow are relative, so they hold wherever its UI is served.
    """
    experiment, tags = run.info.experiment_id, run.data.tags
    links = {title: page_of(experiment, f"{run.info.run_id}/artifacts/{path}") for title, path in artifacts.items()}
    if parent := tags.get(PARENT_TAG):
        links["Its study"] = page_of(experiment, parent)
    if flow := tags.get("prefect.url"):
        links[f"Prefect flow run {tags.get('prefect.flow_run_name', '')}".strip()] = flow
    return links


def describe_run(store: Store, run: "Run", note: str | None, markdown: str) -> None:
    """Make the user's `note`, which is plain text, and then `markdown` rlcore's part of the run's description.

    If the whole is too long for MLflow, rlcore's part is shortened, beginning with the note.
    """
    shown, note = run.data.tags.get(TAG, ""), masked({TAG: note or ""})[TAG]
    if LINES_TAG in run.data.tags:
        users = _without(shown, run.data.tags[LINES_TAG].split())
    else:  # rlcore 0.1 wrote only the note
        users = _without(shown, [_checksum(line) for line in note.splitlines() if line.strip()])
    room = LONGEST - len(users) - len("\n\n") * 2
    parts = _within(markdown_text(note), room - len(markdown)), _within(markdown, room)
    own = "\n\n".join(filter(None, parts))
    text = "\n\n".join(filter(None, (users, own)))
    if text != shown or LINES_TAG not in run.data.tags:
        checksums = " ".join(_checksum(line) for line in own.splitlines() if line.strip())
        store.log_verbatim(run.info.run_id, {TAG: text, LINES_TAG: checksums})


def _within(text: str, room: int) -> str:
    return text if len(text) <= room else f"{text[: room - 1]}…" if room > 1 else ""


def _checksum(line: str) -> str:
    """Return a checksum of `line` that stays the same when `rlcore ui` moves a link to another port."""
    return f"{zlib.crc32(re.sub(r'//127.0.0.1:[0-9]+', '', line.strip()).encode()):08x}"


def _without(text: str, checksums: list[str]) -> str:
    """Return `text` without the last line that has each of `checksums`, and without the blank lines before those."""
    kept, removing = [], False
    for line in reversed(text.splitlines()):
        if line.strip() and (removing := _checksum(line) in checksums):
            checksums.remove(_checksum(line))
        if not removing:
            kept.append(line)
    return "\n".join(reversed(kept)).strip("\n")
