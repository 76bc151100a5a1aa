"""A run that was handed over has nothing imported or called for it, until the user says so."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from helpers import PROBE, SLIDER, cli, train

import rlcore
from rlcore.runs import trust
from rlcore.support.own_modules import forget_modules
from rlcore.support.yaml_file import dump_yaml, read_yaml

MODULE = "from pathlib import Path\nfrom toys import Steady as Base\nPath('ran').touch()\nclass Task(Base): pass"
COMMANDS = [("evaluate", "--no-prefect", "--points", 0), ("report",), ("export",), ("resume", "--no-prefect")]


@pytest.fixture(autouse=True)
def new_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    forget_modules(["own_task"])


def edit(run, **sections):
    path = Path(run, "config.yaml")
    path.write_text(dump_yaml(read_yaml(path).data | sections))


def train_own_module():
    Path("lab").mkdir()
    Path("lab/own_task.py").write_text(MODULE)
    Path("lab/own.yaml").write_text(dump_yaml(SLIDER | PROBE | {"env": "own_task:Task"}))
    rlcore.run("lab/own.yaml", "run", track=False)
    as_a_new_process()


def as_a_new_process():
    forget_modules(["own_task"])
    sys.path[:] = [entry for entry in sys.path if Path(entry).name != "lab"]
    trust._trusted.clear()
    Path("ran").unlink(missing_ok=True)


def hand_over(monkeypatch):
    shutil.copytree("run", "theirs")
    shutil.rmtree("run")
    monkeypatch.setenv("RLCORE_HOME", str(Path("other-home").resolve()))


def test_a_senders_module_is_imported_only_once_the_run_is_trusted(monkeypatch):
    train_own_module()
    hand_over(monkeypatch)
    for name, *options in COMMANDS:
        result = cli(name, "theirs", *options)
        assert (result.exit_code, "rlcore trust" in result.output, Path("ran").exists()) == (2, True, False)
    assert "own_task:Task" in cli("trust", "theirs").output
    as_a_new_process()
    assert rlcore.evaluate("theirs", points=0, track=False)["rows"]
    edit("theirs", env={"id": "os:getcwd"})
    with pytest.raises(rlcore.InputError, match="names os:getcwd"):
        rlcore.evaluate("theirs", track=False)


def test_a_users_own_run_and_its_copy_need_nothing(monkeypatch):
    train_own_module()
    shutil.copytree("run", "copy")
    monkeypatch.setenv("RLCORE_HOME", str(Path("other-home").resolve()))
    assert rlcore.evaluate("copy", points=0, track=False)["rows"]
    as_a_new_process()
    assert rlcore.evaluate(Path("run").rename("moved"), points=0, track=False)["rows"]


def test_a_config_cannot_call_what_is_installed_or_read_a_variable():
    train(**PROBE, env="toys:Steady")
    shutil.copytree("run", "theirs")
    Path("theirs/own_task.py").write_text(MODULE)
    for sections in [
        {"env": {"id": "os:mkdir", "kwargs": {"path": "ran"}}},
        {"env": {"id": "toys:np.save", "kwargs": {"file": "ran", "arr": 1}}},
        {"env": {"id": "toys:Path"}},
        {"env": {"id": "rlcore.support.files:dated_folder", "kwargs": {"name": "a", "root": "ran"}}},
        {"env": {"id": "toys:Steady", "kwargs": {"address": "https://host/${env:HOME}"}}},
        {"env": {"id": "toys:Steady", "wrappers": ["builtins:print"]}},
        {"env": {"id": "own_task:Task"}, "import_from": str(Path("theirs").resolve())},
        {"env": "toys:Steady", "learner": {"kind": "own_task:Task"}},
    ]:
        edit("theirs", **sections)
        with pytest.raises(rlcore.InputError, match="was not made here"):
            rlcore.evaluate("theirs", track=False)
    assert not Path("ran").exists()


def test_a_config_cannot_have_this_machines_files_copied(monkeypatch):
    train(**PROBE, env="toys:Steady")
    hand_over(monkeypatch)
    trust._trusted.clear()
    Path("diary.txt").write_text("mine")
    edit("theirs", own_files=[str(Path("diary.txt").resolve())])
    rlcore.resume("theirs", iterations=2, track=False)
    assert not [*Path("theirs").rglob("diary.txt")]


def test_resuming_with_saved_code_does_not_make_a_run_ones_own(monkeypatch):
    train_own_module()
    hand_over(monkeypatch)
    rlcore.resume("theirs", iterations=2, saved_code=True, track=False)
    assert json.loads(Path("theirs/run.json").read_text())["inode"] == Path("theirs").stat().st_ino
    with pytest.raises(rlcore.InputError, match="was not made here"):
        rlcore.evaluate("theirs", track=False)


def test_loading_a_policy_makes_no_folder_importable():
    train(**PROBE, env="toys:Steady")
    edit("run", import_from=str(Path("run").resolve()))
    rlcore.load_policy("run")
    assert str(Path("run").resolve()) not in sys.path
