import ast
import gc
import importlib
import py_compile
import shutil
import sys
from pathlib import Path

import gymnasium
import pytest
import toys
from helpers import PROBE, cli, command, config, config_file, evaluate, train

import rlcore
from rlcore.runs.code_snapshot import changed_packages, snapshot_code
from rlcore.runs.folder import RunFolder
from rlcore.runs.live_source import live_source
from rlcore.runs.source_names import read_source
from rlcore.support.own_modules import forget_modules

TASK = """
import json, os, sys
from pathlib import Path
import numpy as np
from toys import Steady
HERE = Path(__file__).parent
{head}

class Task(Steady):
    def step(self, action):
        seen, reward, *rest = super().step(action)
        return seen, reward * ({factor}), *rest
"""
OWN = PROBE | {"env": {"id": "own_task:Task"}}


@pytest.fixture(autouse=True)
def new_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setitem(sys.modules, "toys", toys)  # an edit has it imported anew, and other tests hold its classes
    yield
    forget_modules(["own_task", "own_rewards"])


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def recorded():
    return {name for name in snapshot_code(config(**OWN)).hashes if name != "toys.py"}


@pytest.mark.parametrize(
    ("head", "found"),
    [
        ("MODEL = HERE / 'assets' / 'robots' / 'arm.xml'", {"assets/robots/arm.xml", "assets/robots/hand.stl"}),
        ("MODEL = os.path.join(HERE, 'assets', 'robots', 'hand.stl')", {"assets/robots/hand.stl"}),
        ("GAINS = json.load(open('data.json'))", {"data.json"}),
        ("OUT = HERE / 'data.json'\ndef note(): OUT.write_text('1')", set()),
        ("def note():\n    with open(HERE / 'data.json', 'w') as file: pass", set()),
        ("if __name__ == '__main__':\n    print('data.json')", set()),
        ("sys.path.append(str(HERE / 'assets'))\nimport own_rewards", {"own_rewards.py"}),
    ],
)
def test_the_files_that_a_module_reads_are_found_and_those_that_it_writes_are_not(head, found):
    model = '<mujoco><asset><mesh file="hand.stl"/></asset></mujoco>'
    write({"assets/robots/arm.xml": model, "assets/robots/hand.stl": "", "assets/own_rewards.py": "", "data.json": "1"})
    write({"own_task.py": TASK.format(head=head, factor=1)})
    assert recorded() == {"own_task.py", *found}


def test_own_files_adds_and_removes_and_what_is_too_large_keeps_its_hash(monkeypatch):
    monkeypatch.setattr("rlcore.runs.copies.MAX_COPIED_BYTES", 50_000)
    write(
        {"own_task.py": TASK.format(head="A = 'data.json'", factor=1), "data.json": "1", "land/big.csv": "0" * 60_000}
    )
    train(**OWN, own_files=["land", "!data.json"])
    version = RunFolder("run").code.newest()
    assert (set(version.files), version.not_copied) == ({"own_task.py", "toys.py", "land/big.csv"}, ["land/big.csv"])
    Path("land/big.csv").unlink()
    assert "too large" in " ".join(cli("evaluate", "run", "--saved-code", "--no-prefect").output.split())


def test_saved_code_is_refused_where_it_would_open_an_edited_file():
    write({"own_task.py": TASK.format(head="GAIN = json.load(open('data.json'))", factor="GAIN"), "data.json": "1"})
    train(**OWN, own_files="data.json")
    write({"own_task.py": TASK.format(head="", factor=100)})
    assert evaluate("--saved-code", "--points", 0, folder="run/evaluation/target")["rows"][0]["mean"] < 11
    assert evaluate("--points", 0, folder="run/evaluation/changed-code/target")["rows"][0]["mean"] > 499
    write({"data.json": "100"})
    with pytest.raises(rlcore.InputError, match=r"opens \S+data\.json, which is missing or differs"):
        rlcore.resume("run", iterations=2, saved_code=True, track=False)


def test_a_registered_environment_is_handed_over_with_advice():
    register = "import gymnasium\ngymnasium.register('OwnTask-v0', 'own_task:Task')"
    write({"lab/own_task.py": TASK.format(head=register, factor=1)})
    path = shutil.move(config_file(**OWN | {"env": {"id": "own_task:OwnTask-v0"}}), "lab")
    command("train", path, "--out", "run", "--no-prefect")
    shutil.rmtree("lab")
    assert "--saved-code" in command("evaluate", "run", "--no-prefect", code=2)


SCRIPT = """
from toys import Steady
WEIGHT, ROUNDS, steps = {weight}, {rounds}, 0

def shaped(reward):
    return reward * WEIGHT {extra}

class Task(Steady):
    def step(self, action):
        global steps
        steps += 1
        seen, reward, *rest = super().step(action)
        return seen, shaped(reward), *rest
"""


@pytest.mark.parametrize(("edit", "matters"), [({"weight": 2}, True), ({"extra": "- 1"}, True), ({"rounds": 9}, False)])
def test_an_environment_of_a_script_is_known_by_its_source(edit, matters):
    def defined(name, **changes):
        write({name: SCRIPT.format(**{"weight": 1, "rounds": 1, "extra": ""} | changes)})
        return defined_by(name)["Task"]

    rlcore.run(PROBE, "run", env=defined("first.py"), track=False)
    again = {"env": defined("second.py", **edit), "iterations": 2, "require_same_code": True, "track": False}
    if matters:
        with pytest.raises(rlcore.InputError, match="the environment's source changed"):
            rlcore.resume("run", **again)
        with pytest.raises(rlcore.InputError, match="Give it again"):
            rlcore.resume("run", iterations=2, track=False)
    else:
        assert rlcore.resume("run", **again)["iterations"] == 2


def test_the_verdict_names_a_parameter_that_training_never_varied():
    assert (
        "never left the nominal value of mass"
        in train({"curriculum.performance_bound": 1000, "parameters.mass.range": [0.1, 10]})["verdict"]
    )
    assert "never left" not in train(out="wide", curriculum="target")["verdict"]


def test_a_run_that_is_stopped_while_it_is_made_leaves_no_half_of_a_folder(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("rlcore.runs.code.git_state", interrupt)
    with pytest.raises(KeyboardInterrupt):
        train()
    assert not Path("run").exists()


def defined_by(path):
    scope = {"__name__": "__main__"}
    exec(compile(Path(path).read_text(), Path(path).resolve(), "exec"), scope)
    return scope


@pytest.mark.parametrize(
    "script",
    [
        "OPTIONS = {'g': ?}\nenv = lambda: dict(**OPTIONS)",
        "class Maker:\n    def __init__(self, g): self.g = g\n    def __call__(self): return self.g\nenv = Maker(?)",
        "import functools\n@functools.cache\ndef helper(): return ?\ndef env(): return helper()",
        "import functools\ndef make(*a): pass\nenv = functools.partial(make, 1, ?, 2)",
        "class env:\n    g = ?\n    def __init__(self, g=None): self.g = g or self.g",
        "class env:\n    _G = ?",
        "def env(*, g=?): pass",
        "import types\nCFG = types.SimpleNamespace(g=[?])\nenv = lambda: CFG.g",
        "import numpy as np\ng = np.float32(?)\nenv = lambda: g",
        "import numpy as np\nG = np.zeros(2000)\nG[500] = ?\nenv = lambda: G",
        "import numpy as np\nG = {'g': np.zeros(2000)}\nG['g'][500] = 1 + ?e-12\nenv = lambda: G",
    ],
)
def test_a_scripts_constants_are_found_wherever_they_lie(script):
    write({f"script{value}.py": script.replace("?", value) for value in "12"})
    assert live_source(defined_by("script1.py")["env"]) != live_source(defined_by("script2.py")["env"])


def test_counters_and_edits_to_a_running_script_are_no_change():
    text = "class Task:\n    made = 0\n    def step(self): pass\nlog = []\ndef env(): Task.made += 1; log.append(1)"
    write({"script.py": text})
    before = live_source(env := defined_by("script.py")["env"])
    env()
    write({"script.py": f"# one\n# two\n{text}"})
    assert live_source(env) == before


def test_reading_source_survives_another_parse_in_a_collection():
    def parse(*_):
        ast.parse("1")

    write({"long.py": "x = 'a.json'\n" * 20_000})
    gc.callbacks.append(parse)
    try:
        assert read_source(Path("long.py").resolve(), "").files == ["a.json"]
    finally:
        gc.callbacks.remove(parse)


@pytest.mark.parametrize(
    ("bytecode", "edited"), [(False, {"head": "G = 1", "factor": "100"}), (True, {"head": "G = 100", "factor": "G"})]
)
def test_an_edit_between_the_import_and_the_run_is_what_trains(bytecode, edited, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", not bytecode)
    sys.path.insert(0, str(Path.cwd()))
    write({"own_task.py": TASK.format(head="G = 1", factor="G")})
    importlib.import_module("own_task")
    write({"own_task.py": TASK.format(**edited)})
    assert train(**OWN)["target_return"] > 499


def test_a_script_that_holds_an_edited_module_is_refused():
    sys.path.insert(0, str(Path.cwd()))
    write(
        {"own_task.py": TASK.format(head="", factor=1), "script.py": "import own_task\nenv = lambda: own_task.Task()"}
    )
    env = defined_by("script.py")["env"]
    rlcore.run(env=env, out="first", track=False, **PROBE)
    write({"own_task.py": TASK.format(head="", factor=100)})
    for _ in range(2):
        with pytest.raises(rlcore.InputError, match=r"own_task\.py changed after it was imported"):
            rlcore.run(env=env, out="second", track=False, **PROBE)


def test_a_scripts_class_is_recorded_when_it_is_registered(monkeypatch):
    hashes = []
    for factor in (1, 2):
        write({f"script{factor}.py": TASK.format(head="", factor=factor).replace("__file__", "'.'")})
        spec = gymnasium.envs.registration.EnvSpec("Mine-v0", defined_by(f"script{factor}.py")["Task"])
        monkeypatch.setitem(gymnasium.registry, "Mine-v0", spec)
        hashes.append(snapshot_code(config(**PROBE, env="Mine-v0")).hashes)
    assert hashes[0] != hashes[1]


def test_saved_code_does_not_read_an_edited_table():
    head = "def make(table):\n    global G\n    G = np.loadtxt(table).item()\n    return Task()"
    write({"own_task.py": TASK.format(head=head, factor="G"), "gains.csv": "1"})
    train(**PROBE, env={"id": "own_task:make", "kwargs": {"table": "gains.csv"}}, own_files=["gains.csv"])
    write({"own_task.py": TASK.format(head="G = np.loadtxt('gains.csv').item()", factor="G")})
    train(out="opens", **OWN, own_files=["gains.csv"])
    write({"gains.csv": "100"})
    assert evaluate("--saved-code", "--points", 0, folder="run/evaluation/target")["rows"][0]["mean"] < 11
    with pytest.raises(rlcore.InputError, match=r"opens \S+gains\.csv, which is missing or differs"):
        rlcore.evaluate("opens", saved_code=True, track=False)


def test_a_package_is_known_by_the_module_that_is_imported():
    then = {"scikit-learn": "0", "stable_baselines3": "0", "pandas": "0"}
    changed = changed_packages(then, ["sklearn", "stable_baselines3", "json", "absent"])
    assert [text.split()[0] for text in changed] == ["scikit-learn", "stable-baselines3"]


def test_old_bytecode_that_no_import_renews_is_no_edit(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    sys.path.insert(0, str(Path.cwd()))
    write({"own_task.py": ""})
    py_compile.compile("own_task.py")
    write({"own_task.py": TASK.format(head="G = 1", factor="G")})
    importlib.import_module("own_task").G = 100
    assert train(**OWN)["target_return"] > 499
