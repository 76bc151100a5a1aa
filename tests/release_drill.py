"""Resume every stored run with the release's code and with ours, and compare the bits: `make test-release`."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from helpers import ROOT, TESTS, bits

RELEASE = "ec1baf7"
RESUME = "import rlcore, sys\nfor run in sys.argv[1:]: rlcore.resume(run, {'iterations': 5}, track=False)"


def resumed_by(source, folder):
    runs = sorted(shutil.copytree(TESTS / "data/format_1/runs", folder).iterdir())
    environment = os.environ | {"PYTHONPATH": str(source)}
    subprocess.run([sys.executable, "-P", "-c", RESUME, *runs], env=environment, check=True)
    return {run.name: bits(run) for run in runs}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        archive = subprocess.check_output(["git", "archive", RELEASE, "rlcore"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", scratch], input=archive, check=True)
        theirs, ours = resumed_by(scratch, Path(scratch, "theirs")), resumed_by(ROOT, Path(scratch, "ours"))
    different = [name for name in theirs if ours[name] != theirs[name]]
    print(f"{len(theirs) - len(different)} of {len(theirs)} stored runs resume with the bits of {RELEASE}.")
    sys.exit(f"These differ: {', '.join(different)}" if different else 0)
