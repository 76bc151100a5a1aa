"""`rlcore export --format robot`, played in plain MuJoCo."""

import json
import shutil
from pathlib import Path

import mujoco
import numpy as np
import onnxruntime
import pytest
from helpers import ROOT, cli, train
from walkers import QUADRUPED, Walker

import rlcore

RUN = {"parameters": {}, "curriculum": "auto", "learner": {"envs": 4}, "steps_per_iteration": 256, "iterations": 1}


@pytest.mark.parametrize("changes", [{}, {"observation.history": 2}, {"learner.memory": "lstm"}], ids=str)
def test_the_file_drives_plain_mujoco_as_the_policy_drives_its_task(changes):
    train(changes | {"learner.learning_rate": 0.01}, env="walkers:Walker", **RUN)
    assert cli("export", "run", "--format", "robot", "--out", "robot.onnx").exit_code == 0
    session, policy, env = onnxruntime.InferenceSession("robot.onnx"), rlcore.load_policy("run"), Walker.as_env()
    env.reset(seed=0)
    data = mujoco.MjData(model := mujoco.MjModel.from_xml_path(str(QUADRUPED)))
    data.qpos[:] = env.unwrapped.data.qpos
    state, robot, targets = np.zeros((1, session.get_inputs()[-1].shape[1]), np.float32), env.unwrapped.robot, []
    for step in range(30):
        command, axes = np.array([0.5, -0.3, 0.4]) * (step // 10 != 1), np.zeros(9)
        mujoco.mju_quat2Mat(axes, data.qpos[3:7])
        sensors = {"gyro": data.qvel[3:6], "gravity": -axes[6:], "command": command}
        sensors |= {"joint_position": data.qpos[7:], "joint_velocity": data.qvel[6:]}
        feed = {name: np.float32([x]) for name, x in sensors.items()} | {"state": state}
        (data.ctrl[:],), state = session.run(["joint_target", "next_state"], feed)
        mujoco.mj_step(model, data, 4)
        robot.steer(command / robot.command.limits)
        targets.append(policy.act({name: x for name, x in robot.observe().items() if name != "critic"})[0])
        env.step(targets[-1])
        assert data.ctrl == pytest.approx(targets[-1], abs=1e-3)
    assert np.ptp(targets, axis=0).max() > 0.02
    facts = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    assert facts["rlcore.control_seconds"] == 0.02
    assert facts["rlcore.servos"][2] == {"joint": "front_left_knee", "kp": 35, "kv": 0.6}


def refusal(*options):
    result = cli("export", "run", "--format", "robot", *options)
    assert result.exit_code == 2 and not Path("run/robot.onnx").exists()
    return " ".join(result.output.split())


def test_a_policy_without_named_sensors_is_refused():
    train()
    assert "needs named sensors" in refusal()


def test_a_policy_that_sees_the_parameters_is_refused():
    changes = {"observation.parameters": "both", "parameters": {"friction": {"range": [0.5, 1]}}}
    train(changes, env="walkers:Walker", **RUN)
    assert "no robot can measure" in refusal()


def test_a_task_that_was_edited_since_training_is_not_taken_for_the_runs():
    shutil.copytree(ROOT / "examples" / "quadruped", ".", dirs_exist_ok=True)
    Path("edited_task.py").write_text(source := Path("quadruped_task.py").read_text())
    train(env={"id": "edited_task:Task", "max_episode_steps": 20}, **RUN)
    Path("edited_task.py").write_text(source.replace("substeps = 4", "substeps = 8"))
    assert "edited_task.py changed since this run trained" in refusal()
    assert "50 Hz" in cli("export", "run", "--format", "robot", "--saved-code").output
