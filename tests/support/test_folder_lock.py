import subprocess
import sys
from pathlib import Path

from rlcore.support.folder_lock import is_locked

FORKS_AND_DIES = """
import os, pathlib, sys
from rlcore.support.folder_lock import locked
with locked(pathlib.Path()):
    if os.fork() == 0:
        print("forked", flush=True)
        sys.stdin.read()
    os._exit(0)
"""


def test_a_forked_child_does_not_keep_a_dead_parents_lock():
    with subprocess.Popen(
        [sys.executable, "-c", FORKS_AND_DIES], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        assert (parent.stdout.readline(), parent.wait()) == (b"forked\n", 0)
        assert not is_locked(Path())
