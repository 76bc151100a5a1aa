"""Train, edit the reward, evaluate, resume, compare, hand over and tidy, with the real commands."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import command, contents, summary, table
from servers import mlflow_run

import rlcore
from rlcore.tracking.store import Store

pytestmark = pytest.mark.slow
MODEL = """<mujoco><option timestep="0.02"/><worldbody><body name="rod"><joint name="hinge" axis="0 0 1" damping="1"/>
<geom type="capsule" fromto="0 0 0 .3 0 0" size=".02" mass="1"/></body></worldbody>
<actuator><motor joint="hinge" ctrlrange="-2 2"/></actuator></mujoco>"""
TASK = """
from pathlib import Path

import gymnasium
import mujoco
import numpy as np
from wrist_rewards import reward

Path("wrist-was-imported").touch()


class Wrist(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), float), gymnasium.spaces.Box(-2, 2)

    def __init__(self):
        self.model = mujoco.MjModel.from_xml_path(str(Path(__file__).parent / "models" / "wrist.xml"))
        self.data = mujoco.MjData(self.model)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos[0] = self.np_random.uniform(-1, 1)
        return np.r_[self.data.qpos, self.data.qvel], {}

    def step(self, action):
        self.data.ctrl[:] = action
        mujoco.mj_step(self.model, self.data, 2)
        info = {"error": abs(self.data.qpos[0]), "torque": abs(self.data.actuator_force[0])}
        return np.r_[self.data.qpos, self.data.qvel], reward(**info), False, False, info
"""
CONFIG = """
env: {id: "wrist:Wrist", max_episode_steps: 20}
parameters: {body.rod.mass: {range: [0.5, 2]}}
evaluation: {episodes: 200, interim_episodes: 8, maps: false}
learner: {rollout_steps: 500, hidden: [16], learning_rate: 0.01}
steps_per_iteration: 3000
max_steps: 12000
"""
COMPARE = "compare", "lab/wrist.yaml", "--curricula", "auto,target", "--seeds", 3, "--out", "runs/study"


def penalise(weight):
    Path("lab/wrist_rewards.py").write_text(f"def reward(error, torque):\n    return -error - {weight} * torque\n")


def make_lab():
    Path("lab/models").mkdir(parents=True)
    for name, text in {"models/wrist.xml": MODEL, "wrist.py": TASK, "wrist.yaml": CONFIG}.items():
        Path("lab", name).write_text(text)
    penalise(0)
    for words in (["init"], ["add", "."], ["-c", "user.name=lab", "-c", "user.email=", "commit", "-m", "Begin"]):
        subprocess.run(["git", "-C", "lab", *words], check=True, capture_output=True)


def alone(*arguments, **options):
    return command(*arguments, "--no-prefect", **options)


def interval_of_torque(report):
    found = re.search(r"the mean torque is lower \(\S+, 95% interval (\S+) to (\S+?)\)", Path(report).read_text())
    return float(found[1]), float(found[2])


def test_each_change_of_code_is_named_where_it_matters(tmp_path, shared_server):
    make_lab()
    alone("train", "lab/wrist.yaml", "--note", "no penalty", "--tag", "robot=wrist")
    (run,) = Path("runs").iterdir()
    assert re.fullmatch(r"wrist-20\d{6}-\d{6}", run.name)
    first = json.loads((run / "inputs/code/1/code.json").read_text())
    assert set(first["files"]) == {"wrist.py", "wrist_rewards.py", "models/wrist.xml"}
    assert (len(first["commit"]), first["uncommitted"], "mujoco" in first["packages"]) == (40, False, True)
    alone("evaluate", run, "--points", 3, "--episodes", 8)
    command(*COMPARE)
    before = json.loads(Path("runs/study/results.json").read_text())

    penalise(2)
    own = {path: data for path, data in contents(run).items() if ".written" not in path.parts}
    assert "wrist_rewards.py changed" in alone("evaluate", run, "--points", 0)
    assert own.items() <= contents(run).items()
    assert (run / "evaluation/changed-code/target/episodes.csv").exists()
    assert "wrist_rewards.py" in alone("resume", run, "--set", "max_steps=24000", "--require-same-code", code=2)
    assert own.items() <= contents(run).items()

    assert "wrist_rewards.py changed" in alone("resume", run, "--set", "max_steps=24000")
    assert "wrist_rewards.py changed before iteration 4" in (run / "report.html").read_text()
    assert "2 * torque" in (run / "inputs/code/2/git.diff").read_text()
    low, high = interval_of_torque(run / "report.html")
    assert low < high < 0
    for row in table(run / "metrics.csv")[4:8]:  # no episode has rewards of both kinds
        cost = float(row["info/error/mean"]) + 2 * float(row["info/torque/mean"])
        assert float(row["train/return"]) == pytest.approx(-20 * cost)
    tracked = mlflow_run(run).data
    assert "wrist_rewards.py" in tracked.tags["rlcore.code_changes"]
    assert (tracked.tags["robot"], tracked.tags["mlflow.note.content"].splitlines()[0]) == ("wrist", "no penalty")
    assert tracked.metrics["info/torque/max"] > tracked.metrics["info/torque/mean"] > 0

    said = command(*COMPARE)
    assert "wrist_rewards.py changed" in said
    assert "6 of 6 runs to do" in said
    (shelf,) = Path("runs/study/earlier-code").iterdir()
    assert json.loads((shelf / "results.json").read_text()) == before
    assert interval_of_torque("runs/study/report.html")[1] < 0

    theirs = {"cwd": tmp_path / "colleague", "env": {"RLCORE_HOME": str(tmp_path / "their-home")}}
    shutil.copytree(run, "colleague/copy")
    shutil.rmtree("lab")
    Path("wrist-was-imported").unlink()
    assert rlcore.load_policy("colleague/copy").act([[0.5, 0]]).shape == (1, 1)
    assert "--saved-code" in alone("evaluate", "copy", code=2, **theirs)
    assert not [*tmp_path.rglob("wrist-was-imported")]
    assert "changed" not in alone("evaluate", "copy", "--saved-code", "--points", 0, **theirs)
    command("resume", "copy", "--saved-code", "--require-same-code", "--set", "max_steps=27000", **theirs)
    command("export", "copy", "--saved-code", "--out", "policy.onnx", **theirs)
    assert Path("colleague/policy.onnx").exists()
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(os.environ, *next(iter(theirs["env"].items())))
        history = Store().client.get_metric_history(mlflow_run("colleague/copy").info.run_id, "train_steps")
    assert len(history) == summary("colleague/copy")["iterations"] == summary(run)["iterations"] + 1

    run_id = summary(run)["mlflow_run_id"]
    assert [run.name in line for line in command("runs", "runs").splitlines()[1:]] == [True, False]
    assert "Nothing was removed" in command("runs", "runs", "--remove", code=1, stdin=subprocess.DEVNULL)
    command("runs", "runs", "--tag", "robot=wrist", "--remove", "--yes")
    assert [*Path("runs").iterdir()] == [Path("runs/study")]
    assert Store().client.get_run(run_id).info.lifecycle_stage == "deleted"
    assert mlflow_run("runs/study/auto-seed0").info.lifecycle_stage == "active"
