import subprocess
import sys
from pathlib import Path

import pytest

from rlcore import InputError
from rlcore.support.folder_lock import is_locked, locked
from rlcore.support.written import begin_record, is_written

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


def test_a_second_writer_is_refused_until_the_first_has_left():
    begin_record(folder := Path("out"))
    with locked(folder):
        assert is_locked(folder)
        with pytest.raises(InputError, match="Another process is working on out"), locked(folder):
            pass
        assert is_locked(folder)
    assert not is_locked(folder)
    assert is_written(folder / ".lock")


def test_asking_leaves_no_file():
    assert not is_locked(Path())
    assert not [*Path().iterdir()]
