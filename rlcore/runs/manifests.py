"""The kinds of output folder, such as runs, studies and fits, and the JSON file that identifies each kind."""

from pathlib import Path
from typing import Any, NamedTuple

from rlcore.support.files import read_object


class Kind(NamedTuple):
    """Describes one kind of output folder."""

    manifest: str
    """The name of the JSON file that identifies a folder of this kind."""
    marks: tuple[set[str], ...]
    """Sets of keys. A file counts as the manifest only if it has all the keys of one set, and is otherwise the user's.
    """
    files: tuple[str, ...]
    """The other files that this kind of work writes at the top of its folder."""


KINDS = {
    "run": Kind(
        "run.json",
        ({"format", "config"},),
        (
            *("metrics.csv", "optimizer.csv", "attempts.csv", "crashes.json"),
            *("report.html", "policy.safetensors", "critic.safetensors"),
        ),
    ),
    "study": Kind(
        "study.json", ({"format", "kind"},), ("results.json", "results.csv", "report.html", "best.yaml", "trials.csv")
    ),
    "fit": Kind("fit.json", ({"format", "written"},), ("samples.csv", "config.yaml", "rig.yaml", "report.html")),
    "evaluation": Kind(
        "evaluation.json",
        ({"rows", "holds", "bound"}, {"policies", "differences"}),
        ("evaluation.csv", "episodes.csv", "trajectories.csv", "failures.csv"),
    ),
    "validation": Kind("validation.json", ({"net", "failures", "passed"},), ("report.html",)),
    "diagnosis": Kind("diagnosis.json", ({"log", "faults", "sound"},), ("report.html",)),
    "refit": Kind("refit.json", ({"format", "watched", "history"},), ()),
}


def read_manifest(folder: Path, kind: str) -> dict[str, Any]:
    """Return the content of the folder's manifest, or an empty dict if the folder is not of that `kind`."""
    content = read_object(folder / KINDS[kind].manifest)
    return content if any(mark <= content.keys() for mark in KINDS[kind].marks) else {}


def kind_of(folder: Path) -> str | None:
    """Return the key in `KINDS` of the output that `folder` holds, or None if it holds none."""
    return next((kind for kind in KINDS if read_manifest(folder, kind)), None)


def evaluation_parts(folder: Path) -> list[Path]:
    """Return the subfolder of each policy in an evaluation of several policies, or else an empty list."""
    names = [str(each.get("subfolder")) for each in read_manifest(folder, "evaluation").get("policies", ())]
    return [folder / name for name in names if Path(name).name == name != ".."]


def run_around(evaluation: Path) -> Path | None:
    """Return the run folder whose `evaluation/` subfolder is or contains this path, or None if there is no such run."""
    place = evaluation.resolve()
    owners = (x.parent for x in (place, *place.parents) if x.name == "evaluation")
    return next((owner for owner in owners if read_manifest(owner, "run")), None)
