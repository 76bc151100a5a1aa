"""How release 8606f3f made the stored artefacts beside this file. They are never made again.

With that release's packages importable: `python make.py DESTINATION`. To keep the data small, only the folders in
`WITH_REPORTS` keep their reports and plots.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import rlcore
from rlcore.envs.make import make_env
from rlcore.runs.folder import RunFolder

WORKSHOP = Path("/tmp/rlcore-format-2")  # run folders record where they were made
WITH_REPORTS = ("runs/auto", "gate")

ARM_XML = """<mujoco>
  <option timestep="0.01"/>
  <worldbody>
    <geom type="plane" size="1 1 0.1"/>
    <body name="base" pos="0 0 0.12">
      <freejoint name="root"/>
      <geom type="box" size="0.1 0.1 0.05"/>
      <body name="arm" pos="0 0 0.1">
        <joint name="elbow" axis="0 1 0" damping="0.2"/>
        <geom type="capsule" size="0.02" fromto="0 0 0 0.2 0 0"/>
      </body>
    </body>
  </worldbody>
  <actuator><motor joint="elbow" ctrlrange="-1 1"/></actuator>
</mujoco>
"""
ARM_TASK = """import numpy as np

from rlcore.envs import Robot


class Task(Robot):
    xml, substeps, max_episode_steps = "arm.xml", 2, 10

    def reward(self, actions):
        return self.sim.qpos[:, 2] - self.sim.qpos[:, 7] ** 2 - (actions**2).sum(1)

    def observe(self):
        return np.hstack([self.sim.qpos, self.sim.qvel])
"""

PPO = {"kind": "ppo", "envs": 4, "rollout_steps": 100, "epochs": 2, "hidden": [8], "learning_rate": 0.01}
SMALL = {"iterations": 2, "steps_per_iteration": 200, "evaluation": {"episodes": 8, "interim_episodes": 2}}
PENDULUM = SMALL | {
    "env": {"id": "Pendulum-v1", "max_episode_steps": 12},
    "parameters": {"m": {"range": [0.5, 2]}, "g": {"range": [3, 20], "space": "log"}},
    "learner": PPO,
}
CARTPOLE = SMALL | {
    "env": {"id": "CartPole-v1", "max_episode_steps": 20},
    "parameters": {"length": {"range": [0.25, 1]}, "action_delay": {"range": [0, 2]}},
}
DQN = {"kind": "dqn", "envs": 2, "learn_start": 40, "minibatch": 8, "memory": 60, "validation_size": 4, "history": 2}
DQN |= {"vocabulary": 40, "max_tokens": 14, "embedding": 4, "width": 4, "best_episodes": 2}
EFFECTS = {"action_delay": {"range": [0, 2]}, "sensor_noise": {"range": [0, 0.1]}}

RUNS = {
    "auto": PENDULUM | {"observation": {"history": 2}},
    "spdr": PENDULUM | {"curriculum": {"kind": "spdr", "episodes": 24}},
    "doraemon": PENDULUM | {"curriculum": {"kind": "doraemon", "episodes": 24}},
    "adr": PENDULUM | {"curriculum": {"kind": "adr", "episodes": 24, "buffer": 2}},
    "currot": PENDULUM | {"curriculum": "currot"},
    "effects": PENDULUM | {"parameters": PENDULUM["parameters"] | EFFECTS, "observation": {"history": 2}},
    "memory": PENDULUM | {"learner": PPO | {"memory": "gru", "memory_size": 4}},
    "samples": PENDULUM | {"parameters": {"m": {"bounds": [0.5, 2]}, "g": {"bounds": [3, 20]}}, "target": "target.csv"},
    "reinforce": CARTPOLE | {"learner": {"kind": "reinforce", "hidden": [8], "episodes_per_update": 4}},
    "zero-order": CARTPOLE | {"learner": {"kind": "zero-order", "hidden": [8], "embedding": 4, "delta": 0.1}},
    "dqn": SMALL | {"env": "rlcore/HomeWorld-v0", "parameters": {"mislead": {"range": [0, 1]}}, "learner": DQN},
    "robot": SMALL
    | {
        "env": "stored_arm:Task",
        "parameters": {"joint.*.armature": {"range": [0.01, 0.5]}, "action_delay": {"range": [0, 2]}},
        "learner": PPO,
    },
}
STUDIES = {
    "compare": ["--curricula", "auto,uniform", "--seeds", 1],
    "tune": ["--trials", 2, "--seeds", 1, "--workers", 1],
}
FIT = {
    "env": "arm_on_a_stand.xml",
    "parameters": {"joint.elbow.damping": {"range": [0.05, 1]}},
    "logs": {"time": "t", "state": ["angle"], "actions": ["u"]},
}


def command(*words):
    subprocess.run([sys.executable, "-m", "rlcore_flows", *map(str, words)], check=True)


def behaviour(folder):
    """Three steps of greedy actions, and what training on to three iterations gives."""
    policy, steps = rlcore.load_policy(folder), []
    config = RunFolder(folder).read_config()
    for step in range(3):
        env = make_env(config.env)
        steps.append([np.asarray(env.reset(seed=4 * step + row)[0]).tolist() for row in range(4)])
    actions = [policy.act(np.array(batch)).tolist() for batch in steps]
    shutil.copytree(folder, "resumed")
    summary = rlcore.resume("resumed", {"iterations": 3}, track=False)
    metrics = json.loads(Path("resumed/history.jsonl").read_text().splitlines()[-1])["metrics"]
    shutil.rmtree("resumed")
    resumed = {"target_return": summary["target_return"], "metrics": metrics}
    return {"observations": steps, "actions": actions, "resumed": resumed}


def make():
    Path("arm.xml").write_text(ARM_XML)
    Path("stored_arm.py").write_text(ARM_TASK)
    Path("study.yaml").write_text(json.dumps(PENDULUM))
    Path("target.csv").write_text("m,g\n" + "".join(f"{0.6 + row / 30:.3f},{5 + row % 7}\n" for row in range(30)))
    for name, config in RUNS.items():
        rlcore.run(config, f"runs/{name}", track=name == "auto")
    command("evaluate", "runs/auto", "--points", 3, "--point-episodes", 4, "--no-prefect")
    command("export", "runs/auto")
    gate = "--points", 0, "--bound", -500, "--require-success", 0.7
    command("evaluate", "study.yaml", "--policy", "runs/spdr", *gate, "--out", "gate", "--no-prefect")
    Path("expected.json").write_text(json.dumps({name: behaviour(f"runs/{name}") for name in RUNS}) + "\n")
    shutil.copytree(next(Path("home/artifacts").rglob("models/*/artifacts")), "mlflow-model")
    for kind, options in STUDIES.items():
        command(kind, "study.yaml", *options, "--out", kind)
    make_fit()


def make_fit():
    import mujoco

    Path("arm_on_a_stand.xml").write_text(ARM_XML.replace('<freejoint name="root"/>', ""))
    model = mujoco.MjModel.from_xml_path("arm_on_a_stand.xml")
    data, rows, rng = mujoco.MjData(model), ["t,u,angle"], np.random.default_rng(0)
    for step in range(200):
        data.ctrl[0] = round(np.sin(step / 9), 3)
        rows.append(f"{step / 100},{data.ctrl[0]},{data.qpos[0] + rng.normal(0, 0.002):.4f}")
        mujoco.mj_step(model, data)
    Path("log.csv").write_text("\n".join(rows) + "\n")
    Path("fit.yaml").write_text(json.dumps(FIT))
    command("fit", "fit.yaml", "log.csv", "--out", "fit", "--no-prefect")


def left_out(folder, names):
    keeps_reports = any(Path(folder).is_relative_to(WORKSHOP / name) for name in WITH_REPORTS)
    return {"home", ".lock", "attempts", "__pycache__", *(() if keeps_reports else ("report.html", "plots"))} & {*names}


if __name__ == "__main__":
    destination = Path(sys.argv[1]).resolve()
    WORKSHOP.mkdir()
    os.chdir(WORKSHOP)
    os.environ["RLCORE_HOME"] = str(WORKSHOP / "home")
    make()
    shutil.copytree(WORKSHOP, destination, ignore=left_out, dirs_exist_ok=True)
    shutil.rmtree(WORKSHOP)
