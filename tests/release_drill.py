"""Resume every stored run with its release's code and with ours, and compare the bits: `make test-release`."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from helpers import ROOT, TESTS, bits

RELEASES = {"format_1": "ec1baf7", "format_2": "8606f3f"}
RESUME = """import rlcore, sys
for run in sys.argv[1:]:
    rlcore.resume(run, {"iterations": 5}, track=False, **{"saved_code": True} if run.endswith("robot") else {})
"""


def resumed_by(source, stored, folder):
    runs = sorted(shutil.copytree(TESTS / "data" / stored / "runs", folder).iterdir())
    environment = os.environ | {"PYTHONPATH": str(source)}
    subprocess.run([sys.executable, "-P", "-c", RESUME, *runs], env=environment, check=True)
    return {run.name: bits(run) for run in runs}


def differing_runs(stored, release):
    with tempfile.TemporaryDirectory() as scratch:
        archive = subprocess.check_output(["git", "archive", release, "rlcore"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
        theirs = resumed_by(scratch, stored, Path(scratch, "theirs"))
        ours = resumed_by(ROOT, stored, Path(scratch, "ours"))
    different = [name for name in theirs if ours[name] != theirs[name]]
    print(f"{len(theirs) - len(different)} of {len(theirs)} stored runs resume with the bits of {release}.")
    return [f"{stored}/{name}" for name in different]


if __name__ == "__main__":
    different = [name for stored, release in RELEASES.items() for name in differing_runs(stored, release)]
    sys.exit(f"These differ: {', '.join(different)}" if different else 0)
