"""A run notices an edit to any file that it reads, and takes nothing else for one."""

import importlib
import json
import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest
import toys
from helpers import PROBE, config_file, contents, evaluate, train

import rlcore
from rlcore.jobs.studies.plan import plan_sweep
from rlcore.jobs.studies.trial import run_trial
from rlcore.runs.folder import RunFolder
from rlcore.support import opened_files
from rlcore.support.own_modules import forget_modules

TASK = """
import functools, importlib, os
from pathlib import Path
from toys import Steady
HERE = Path(__file__).parent

def read(stem="gain"):
    return float((HERE / "data" / (stem + "s")).read_text())
{head}

class Task(Steady):
    def step(self, action):
        seen, reward, *rest = super().step(action)
        return seen, reward * ({factor}), *rest
"""
OWN = PROBE | {"env": {"id": "own_task:Task"}}


@pytest.fixture(autouse=True)
def project(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(Path.cwd())])
    monkeypatch.setitem(sys.modules, "toys", toys)
    Path("data").mkdir()
    Path("data/gains").write_text("1")
    with mock.patch("rlcore.training.loop.write_report"):
        yield
    forget_modules(["own_task", "own_gain"])


def write_task(head="", factor="read()"):
    Path("own_task.py").write_text(TASK.format(head=head, factor=factor))


def as_a_new_process():
    forget_modules(["own_task", "own_gain"])
    opened_files._openings.clear()


def resume(iterations, run="run"):
    as_a_new_process()
    return rlcore.resume(run, iterations=iterations, require_same_code=True, track=False)


@pytest.mark.parametrize(
    ("head", "factor", "changes"),
    [
        ("GAIN = read()", "GAIN", {}),
        ("", "read()", {}),
        ("", "read()", {"env.workers": 1}),
        ("", "read() if os.path.exists('run/checkpoints') else 1", {}),
    ],
    ids=["on import", "in step", "in a worker", "late in training"],
)
def test_an_edit_to_a_file_whose_name_is_computed_is_noticed(head, factor, changes):
    write_task(head, factor)
    train(changes, **OWN)
    assert not [path for path in contents("run") if path.name == "gains"]
    Path("data/gains").write_text("100")
    with pytest.raises(rlcore.InputError, match="data/gains changed"):
        resume(2)
    Path("data/gains").write_text("1")
    assert resume(2)["iterations"] == 2


def test_an_edit_to_a_module_whose_name_is_computed_is_noticed():
    write_task(factor="importlib.import_module('own_' + 'gain').GAIN")
    Path("own_gain.py").write_text("GAIN = 1")
    train(**OWN)
    Path("own_gain.py").write_text("GAIN = 100")
    with pytest.raises(rlcore.InputError, match=r"own_gain\.py changed"):
        resume(2)


def test_an_edit_to_a_file_that_is_read_in_c_is_noticed():
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(pyarrow.table({"gain": [1]}), "data/left.parquet")
    write_task("import pyarrow.parquet as pq\nside = 'left'\nT = pq.read_table(f'{HERE}/data/{side}.parquet')", "1")
    train(**OWN)
    parquet.write_table(pyarrow.table({"gain": [2]}), "data/left.parquet")
    with pytest.raises(rlcore.InputError, match=r"left\.parquet changed"):
        resume(2)


def test_a_file_from_the_working_folder_is_compared_with_the_one_that_will_be_read(monkeypatch):
    write_task(factor="float(Path('data', 'gain' + 's').read_text())")
    train(**OWN)
    Path("elsewhere/data").mkdir(parents=True)
    Path("elsewhere/data/gains").write_text("100")
    monkeypatch.chdir("elsewhere")
    with pytest.raises(rlcore.InputError, match="data/gains changed"):
        resume(2, "../run")


def test_a_file_that_the_environment_writes_is_no_input():
    Path("count.csv").write_text("0")
    write_task("def count(p=HERE / 'count.csv'): return p.write_text(str(int(p.read_text()) + 1))", "bool(count())")
    train(**OWN)
    assert resume(2)["iterations"] == 2
    assert RunFolder("run").code.story() == []


def test_a_record_of_format_2_gains_the_files_that_it_lacked():
    write_task()
    train(**OWN)
    path = Path("run/inputs/code/1/code.json")
    record = json.loads(path.read_text())
    del record["files"]["data/gains"]
    kept = "number", "iteration", "files", "root", "arguments", "commit", "uncommitted", "packages"
    path.write_text(json.dumps({key: record[key] for key in kept} | {"not_copied": []}))
    before = RunFolder("run").code.newest().fingerprint
    Path("data/gains").touch()
    resume(2)
    assert [version.fingerprint for version in RunFolder("run").code.versions()] == [before]
    Path("data/gains").write_text("100")
    with pytest.raises(rlcore.InputError, match="data/gains changed"):
        resume(3)


def test_the_same_code_means_the_same_packages_too():
    write_task()
    train(**OWN)
    path = Path("run/inputs/code/1/code.json")
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"packages": {"rlcore": "0.1.0", "numpy": "1.0"}}))
    with pytest.raises(rlcore.InputError, match=r"code: numpy \(1\.0 then, \S+ now\) changed"):
        resume(2)


def test_saved_code_takes_an_original_that_matches_and_leaves_it_out_of_the_run():
    write_task()
    train(**OWN)
    write_task(factor="100")
    assert evaluate("--saved-code", "--points", 0, folder="run/evaluation/target")["rows"][0]["mean"] < 11
    assert not [path for path in contents("run") if path.name == "gains"]
    Path("data/gains").write_text("100")
    with pytest.raises(rlcore.InputError, match="only a hash of data/gains"):
        rlcore.evaluate("run", saved_code=True, track=False)


def test_a_study_sets_its_runs_aside_for_an_edited_file_and_brings_them_back():
    def finished():
        as_a_new_process()
        trials = plan_sweep(path, ["attempts=1"], 1, Path("study"), ()).open()[1]
        was_there = (trials[0].folder / "held-out.json").exists()
        return was_there, run_trial(trials[0], None)["mean"] > 499

    write_task()
    path = config_file(**OWN)
    assert finished() == (False, False)
    Path("data/gains").write_text("100")
    assert finished() == (False, True)
    Path("data/gains").write_text("1")
    assert finished() == (True, False)


@pytest.mark.parametrize("head", ["GAIN = read()\ngain = lambda: GAIN", "gain = functools.cache(read)"])
def test_a_second_run_in_one_process_reads_the_edited_file(head):
    write_task(head, "gain()")
    train(**OWN)
    Path("data/gains").write_text("100")
    assert train(out="second", **OWN)["target_return"] > 499


def test_an_edit_reaches_the_modules_that_import_it_and_no_others():
    write_task("from own_gain import GAIN", "GAIN")
    Path("own_gain.py").write_text("GAIN = 1")
    train(**OWN)
    Path("own_gain.py").write_text("GAIN = 100")
    assert train(out="second", **OWN)["target_return"] > 499
    assert sys.modules["toys"] is toys


@pytest.mark.parametrize("reloads", [False, True])
def test_a_class_from_before_an_edit_is_refused(reloads):
    write_task(factor="1")
    old = importlib.import_module("own_task").Task
    write_task(factor="100")
    if reloads:
        importlib.reload(sys.modules["own_task"])
    else:
        assert rlcore.run(env=old, out="first", track=False, **PROBE)["target_return"] > 499
    with pytest.raises(rlcore.InputError, match=r"own_task\.py changed after it was imported"):
        rlcore.run(env=old, out="second", track=False, **PROBE)
    new = importlib.import_module("own_task")
    assert rlcore.run(env=lambda: new.Task(), out="third", track=False, **PROBE)["target_return"] > 499


@pytest.mark.parametrize("name", ["target.csv", "failures.csv", "warm-start.safetensors"])
def test_an_edit_to_the_runs_own_copy_is_refused(name):
    Path("fleet.csv").write_text("mass\n0.8\n1.1\n1.6\n")
    small = {"parameters": {"mass": {"bounds": [0.5, 2]}}, "target": "fleet.csv", "curriculum": "target"}
    train(out="first", iterations=1, **small)
    train(iterations=1, failures="fleet.csv", warm_start="first", **small)
    shutil.copyfile("first/policy.safetensors" if "warm" in name else config_file(**small), f"run/inputs/{name}")
    for use in (lambda: resume(2), lambda: rlcore.evaluate("run", track=False)):
        with pytest.raises(rlcore.InputError, match=f"{name} has changed since the run began"):
            use()


def test_what_a_launcher_has_your_module_read_is_no_input():
    Path("own_reader.py").write_text("def read():\n    return open('data/gains').close()")
    exec(compile("import own_reader; own_reader.read()", "<launcher>", "exec"), {"__name__": "launched"})

    assert [x.path for x in opened_files.opened_by(str(Path("own_reader.py").resolve())) if "gains" in x.path] == []
