"""The kinds of output folder, and the JSON file by which each is known."""

from pathlib import Path
from typing import Any, NamedTuple

from rlcore.support.files import read_object


class Kind(NamedTuple):
    manifest: str
    marks: tuple[set[str], ...]
    """The manifest has all the keys of one of these, which tells it from somebody else's file of that name."""
    files: tuple[str, ...]
    """What else the work writes at the folder's top, whenever it is done."""


KINDS = {
    "run": Kind(
        "run.json",
        ({"format", "config"},),
        ("metrics.csv", "optimizer.csv", "attempts.csv", "report.html", "policy.safetensors", "critic.safetensors"),
    ),
    "study": Kind(
        "study.json", ({"format", "kind"},), ("results.json", "results.csv", "report.html", "best.yaml", "trials.csv")
    ),
    "fit": Kind("fit.json", ({"format", "written"},), ("samples.csv", "config.yaml", "report.html")),
    "evaluation": Kind(
        "evaluation.json",
        ({"rows", "holds", "bound"}, {"policies", "differences"}),
        ("evaluation.csv", "episodes.csv", "trajectories.csv", "failures.csv"),
    ),
    "validation": Kind("validation.json", ({"net", "failures", "passed"},), ("report.html",)),
    "refit": Kind("refit.json", ({"format", "watched", "history"},), ()),
}


def read_manifest(folder: Path, kind: str) -> dict[str, Any]:
    """Return the manifest, or an empty one if the folder is not of that kind."""
    content = read_object(folder / KINDS[kind].manifest)
    return content if any(mark <= content.keys() for mark in KINDS[kind].marks) else {}


def kind_of(folder: Path) -> str | None:
    return next((kind for kind in KINDS if read_manifest(folder, kind)), None)


def evaluation_parts(folder: Path) -> list[Path]:
    """Return the subfolders of the policies that an evaluation compared."""
    names = [str(each.get("subfolder")) for each in read_manifest(folder, "evaluation").get("policies", ())]
    return [folder / name for name in names if Path(name).name == name != ".."]


def run_around(evaluation: Path) -> Path | None:
    """Return the run in whose `evaluation/` folder this lies. Such an evaluation is part of the run."""
    place = evaluation.resolve()
    owners = (x.parent for x in (place, *place.parents) if x.name == "evaluation")
    return next((owner for owner in owners if read_manifest(owner, "run")), None)
