"""Which files in a folder rlcore wrote. Users keep figures, notes and even other runs among them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from rlcore.fitting.fit import checksum
from rlcore.housekeeping.inventory import MARKS, read_object
from rlcore.reports.plots.canvas import is_our_picture
from rlcore.runs.folder import OWN_NAMES
from rlcore.studies.earlier_code import FOLDER, RESULTS
from rlcore.studies.pruning import JOURNAL

_OF_ANY = r"report\.html|labels\.json|\.lock"
_OF_A_RUN = re.compile(
    "|".join(map(re.escape, (*OWN_NAMES, "held-out.json", "policy.onnx", "c/policy.c", "c/policy.h")))
    + r"|(checkpoints|best)/\d+\.safetensors|best/choice\.json|(attempts|inputs/code)/.+"
    + r"|(evaluation|reward-validation)/(.+/)?"
    + r"((evaluation|validation)\.json|(evaluation|episodes|trajectories|failures)\.csv|report\.html|worst-\d+\.mp4)"
    + f"|{_OF_ANY}"
)
_OF_A_STUDY = re.compile(
    f"({FOLDER}/[^/]+/)?({'|'.join(map(re.escape, RESULTS))}|\\.?{re.escape(JOURNAL)}(-\\d+|\\.lock)?)|{_OF_ANY}"
)
_INPUTS = {"reward": "reward-net", "target": "target.csv", "failures": "failures.csv"} | {
    "warm_start": "warm-start.safetensors"
}
# Version 0.1.0 did not mark its pictures.
_FIRST_PLOTS = re.compile(
    r"(learning-curves?|curriculum-path|constraints|robustness|pairs|held-out-return|agreement)\.png"
)


def written_files(folder: Path, kind: str) -> list[Path]:
    """Less those of a study's runs. The manifest is last, so that a removal that is cut short can be repeated."""
    manifest = folder / {"run": "run.json", "fit": "fit.json"}.get(kind, "study.json")
    facts = read_object(manifest)

    def is_ours(path: Path) -> bool:
        name = path.relative_to(folder).as_posix()
        if path.parent.name == "plots" and path.suffix == ".png":
            return bool(_FIRST_PLOTS.fullmatch(path.name)) or is_our_picture(path)
        if kind == "fit":
            return bool(re.fullmatch(_OF_ANY, name)) or (
                name in facts["written"] and checksum(path) == facts["written"][name]
            )
        if kind == "run":
            inputs = [f"inputs/{file}" for key, file in _INPUTS.items() if facts["config"].get(key)]
            return name in inputs or bool(_OF_A_RUN.fullmatch(name))
        return bool(_OF_A_STUDY.fullmatch(name))

    files = (place / name for place, names in own_folders(folder) for name in names)
    return [*(path for path in files if path != manifest and is_ours(path)), manifest]


def own_folders(top: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each with its files' names, parents first. A run, a study or a fit below `top` is left out."""
    for name, folders, files in os.walk(top):
        place = Path(name)
        is_a_copy = place.is_relative_to(top / "inputs" / "code")
        folders[:] = [x for x in folders if is_a_copy or not any((place / x / mark).exists() for mark in MARKS)]
        yield place, files
