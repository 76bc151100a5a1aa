"""Resume every stored run with its release's code and with ours, and compare the bits: `make test-release`."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import safetensors
from helpers import ROOT, TESTS, bits

from rlcore.runs.folder import RunFolder

RELEASES = {"format_1": "ec1baf7", "format_2": "8606f3f"}
RESUME = """import rlcore, sys
for run in sys.argv[1:]:
    rlcore.resume(run, {"iterations": 5}, track=False, **{"saved_code": True} if run.endswith("robot") else {})
"""


def resumed_by(source, stored, folder):
    runs = sorted(shutil.copytree(TESTS / "data" / stored / "runs", folder).iterdir())
    environment = os.environ | {"PYTHONPATH": str(source)}
    subprocess.run([sys.executable, "-P", "-c", RESUME, *runs], env=environment, check=True)
    return {run.name: {"checkpoint": checkpoint_of(run), "records": bits(run)[1:]} for run in runs}


def checkpoint_of(run):
    with safetensors.safe_open(RunFolder(run).journal.checkpoints()[-1], "numpy") as file:
        arrays = {name: file.get_tensor(name).tobytes() for name in file.keys()}  # noqa: SIM118
        return {"arrays": arrays, "state": json.loads(file.metadata()["rlcore"].partition(" ")[2])}


def differences(theirs, ours, place):
    """Yields the places at which ours lacks a value of the release's. A checkpoint may have gained keys since."""
    if isinstance(theirs, dict) and isinstance(ours, dict):
        for key, value in theirs.items():
            yield from differences(value, ours.get(key, KeyError), f"{place}/{key}")
    elif repr(theirs) != repr(ours):
        yield place


def differing_runs(stored, release):
    with tempfile.TemporaryDirectory() as scratch:
        archive = subprocess.check_output(["git", "archive", release, "rlcore"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
        theirs = resumed_by(scratch, stored, Path(scratch, "theirs"))
        ours = resumed_by(ROOT, stored, Path(scratch, "ours"))
    different = [name for name in theirs if any(differences(theirs[name], ours[name], name))]
    print(f"{len(theirs) - len(different)} of {len(theirs)} stored runs resume with the bits of {release}.")
    return [place for name in different for place in differences(theirs[name], ours[name], f"{stored}/{name}")]


if __name__ == "__main__":
    different = [name for stored, release in RELEASES.items() for name in differing_runs(stored, release)]
    sys.exit(f"These differ: {', '.join(different)}" if different else 0)
