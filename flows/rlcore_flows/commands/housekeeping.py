"""The command `rlcore runs`, which lists output folders, catches MLflow up with them, and removes them."""

import sys
import time
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rlcore.errors import InputError
from rlcore_flows.commands import terminal
from rlcore_flows.commands.shared import refuse_given

if TYPE_CHECKING:
    from rlcore.jobs.housekeeping.inventory import Entry


class Status(StrEnum):
    """The states that `rlcore runs --status` can select."""

    FINISHED = "finished"
    FAILED = "failed"
    INTERRUPTED = "interrupted"
    RUNNING = "running"


def runs(
    context: typer.Context,
    folders: Annotated[
        list[Path] | None, typer.Argument(metavar="[FOLDER]...", help="Folders to search. Default: the working folder.")
    ] = None,
    status: Annotated[
        Status | None, typer.Option(case_sensitive=False, help="List only entries in this state.")
    ] = None,
    tags: Annotated[
        list[str] | None,
        typer.Option("--tag", metavar="KEY[=VALUE]", help="List only entries with this tag. May be repeated."),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="List only entries whose folder, name or note contains this text."),
    ] = None,
    older_than: Annotated[
        float | None,
        typer.Option(min=0, metavar="DAYS", help="List only entries that began more than this many days ago."),
    ] = None,
    catch_up: Annotated[
        bool, typer.Option("--catch-up", help="Bring MLflow in step with the listed runs, without training them.")
    ] = False,
    remove: Annotated[
        bool, typer.Option("--remove", help="Delete the listed entries, from disk and from MLflow.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Remove without asking for confirmation.")] = False,
) -> None:
    """List or remove runs, studies, fits and evaluations.

    The options narrow the list. With --remove, only the files that rlcore wrote are deleted, and yours are kept.
    """
    from rlcore.jobs.housekeeping.inventory import find_entries

    if not remove:
        refuse_given(context, ("yes",), "without --remove")
    else:
        refuse_given(context, ("catch_up",), "with --remove")
    found = {entry.path.resolve(): entry for folder in folders or [Path()] for entry in find_entries(folder)}
    entries = [entry for entry in found.values() if entry.matches(status, tags or (), name, older_than)]
    if not entries:
        terminal.out.print(f"None of the {len(found)} matches." if found else "There are no runs here.")
        return
    terminal.show_table([*map(_row, entries)])
    if remove:
        _remove(entries, yes)
    elif catch_up:
        _catch_up([run for entry in entries for run in entry.runs()])


def _row(entry: "Entry") -> dict[str, str]:
    cells = {
        "folder": str(entry.path),
        "kind": entry.kind,
        "began": time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.began)),
        "status": entry.status,
        "result": entry.result,
        "tags": ", ".join(entry.labels.tag_texts()),
        "note": entry.labels.note or "",
    }
    return {title: "".join(x if x.isprintable() else " " for x in text) for title, text in cells.items()}


def _catch_up(folders: Sequence[Path]) -> None:
    from rlcore.jobs.runs import catch_up_run

    left_out = 0
    for folder in folders:
        try:
            catch_up_run(folder)
        except InputError as error:
            left_out += 1
            terminal.err.print(f"Warning: {folder} is left out. {error}", style="yellow")
    terminal.out.print(f"MLflow is in step with {len(folders) - left_out} of {len(folders)} runs.")
    if left_out:
        raise typer.Exit(1)


def _remove(entries: Sequence["Entry"], is_confirmed: bool) -> None:
    if busy := [entry for entry in entries if entry.status == Status.RUNNING]:
        raise InputError(f"{busy[0].path} is running. Stop it, or leave it out with --status. Nothing was removed.")
    if not is_confirmed:
        terminal.out.print(f"Remove these {len(entries)}, and their MLflow runs? [y/N] ", end="")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            terminal.out.print("Nothing was removed. --yes leaves the question out.")
            raise typer.Exit(1)
    from rlcore.jobs.housekeeping.removal import remove

    for entry in sorted(entries, key=lambda entry: -len(entry.path.resolve().parts)):  # one may lie in another
        left, kept = remove(entry)
        remarks = [f" The folder stays, with your {', '.join(left)}."] * bool(left)
        remarks += [f" MLflow keeps {what}." for what in kept]
        terminal.out.print(f"Removed {entry.path}.{''.join(remarks)}")
