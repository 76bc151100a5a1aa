"""A robot's policy in every format: the wiring that comes with it, and players that share nothing with the exporter."""

import itertools
import json
import shutil
from pathlib import Path

import mujoco
import numpy as np
import onnxruntime
import pytest
import yaml
from helpers import ROOT, cli, train
from walkers import BRIEF_RUN, QUADRUPED, Walker, benchmark

import rlcore
from rlcore.policies.export import robot as robot_exporter

course, players = benchmark("course"), benchmark("players")
MODEL = mujoco.MjModel.from_xml_path(str(QUADRUPED))
JOINTS = [MODEL.joint(joint).name for joint in MODEL.actuator_trnid[:, 0]]
needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


def export(kind, *options, code=0):
    result = cli("export", "run", "--format", kind, "--out", kind, *options)
    assert (result.exit_code, Path(kind).exists()) == (code, not code), result.output
    return " ".join(result.output.split())


def assert_drives_plain_mujoco_as_the_policy_drives_its_task(control):
    policy, env, data, targets = rlcore.load_policy("run"), Walker.as_env(), mujoco.MjData(MODEL), []
    env.reset(seed=0)
    data.qpos[:], robot = env.unwrapped.data.qpos, env.unwrapped.robot
    for step in range(30):
        command, axes = np.array([0.5, -0.3, 0.4]) * (step // 10 != 1), np.zeros(9)
        mujoco.mju_quat2Mat(axes, data.qpos[3:7])
        sensors = {"gyro": data.qvel[3:6], "gravity": -axes[6:], "command": command}
        data.ctrl[:] = control(sensors | {"joint_position": data.qpos[7:], "joint_velocity": data.qvel[6:]})
        mujoco.mj_step(MODEL, data, 4)
        robot.steer(command / robot.command.limits)
        targets.append(policy.act({name: x for name, x in robot.observe().items() if name != "critic"})[0])
        env.step(targets[-1])
        assert data.ctrl == pytest.approx(targets[-1], abs=1e-3)
    assert np.ptp(targets, axis=0).max() > 0.02


@needs_compiler
@pytest.mark.parametrize(
    "changes",
    [{}, {"observation.history": 2}, pytest.param({"learner.memory": "lstm"}, marks=pytest.mark.slow)],
    ids=str,
)
def test_every_format_drives_plain_mujoco_as_the_policy_drives_its_task(changes):
    train(changes, **BRIEF_RUN)
    assert "It drove the robot in plain MuJoCo" in export("robot")
    assert_drives_plain_mujoco_as_the_policy_drives_its_task(course.onnx_controller("robot", np.zeros(12))())
    export("c")
    assert_drives_plain_mujoco_as_the_policy_drives_its_task(players.c_player(Path("c"))())
    if "learner.memory" in changes:
        assert "cannot carry a recurrent memory" in export("unitree", code=2)
    else:
        export("unitree")
        player = players.unitree_player(Path("unitree"), players.sdk_motors(MODEL))
        assert_drives_plain_mujoco_as_the_policy_drives_its_task(player())


def test_the_wiring_says_what_the_model_does_in_the_json_the_metadata_and_the_header():
    train({"parameters": {"friction": {"range": [0.5, 1]}}}, **BRIEF_RUN)
    export("robot"), export("c")
    wiring, session = json.loads(Path("robot.json").read_text()), onnxruntime.InferenceSession("robot")
    assert wiring.items() <= json.loads(session.get_modelmeta().custom_metadata_map["rlcore.wiring"]).items()
    assert wiring == json.loads(Path("c/policy.json").read_text())
    assert (wiring["control_seconds"], wiring["parameters"]["friction"]["range"]) == (0.02, [0.5, 1])
    assert wiring["run"]["id"] == json.loads(Path("run/run.json").read_text())["id"]
    inputs = {x["name"]: (x["size"], x["unit"], x["frame"]) for x in wiring["inputs"]}
    assert (inputs["gyro"], inputs["joint_position"]) == ((3, "rad/s", "base"), (12, "rad", "joints"))
    knee = {"joint": "front_left_knee", "unit": "rad", "default": MODEL.key_qpos[0, 9], "kp": 35, "kv": 0.6}
    assert knee.items() <= wiring["actions"][2].items()
    header = Path("c/policy.h").read_text()
    assert all(x in header for x in ("2: front_left_knee, unit rad", "kp 35, kv 0.6", "friction: trained for 0.5 to 1"))

    recording, control = wiring["recording"], course.onnx_controller("robot", np.zeros(12))()
    steps = [{name: x[step] for name, x in recording["inputs"].items()} for step in range(len(recording["outputs"]))]
    assert np.abs(np.subtract([*map(control, steps)], recording["outputs"])).max() < recording["tolerance"]
    control = course.onnx_controller("robot", np.zeros(12))()
    swapped = [control(step | {"joint_position": step["joint_position"][::-1]}) for step in steps]
    assert np.abs(np.subtract(swapped, recording["outputs"])).max() > recording["tolerance"]


def test_the_bare_onnx_policy_takes_the_clock_and_repeats_its_recording():
    train(**BRIEF_RUN)
    export("onnx")
    wiring = json.loads(Path("onnx.json").read_text())
    assert wiring["clock"] is None
    seen = np.hstack([wiring["recording"]["inputs"][x["name"]] for x in wiring["inputs"]], dtype=np.float32)
    (actions,) = onnxruntime.InferenceSession("onnx").run(None, {"observations": seen})
    assert actions == pytest.approx(np.array(wiring["recording"]["outputs"]), abs=1e-4)


def test_unitrees_files_have_fixed_shapes_and_the_sdks_order():
    train({"observation.history": 1}, **BRIEF_RUN)
    export("unitree")
    session = onnxruntime.InferenceSession("unitree/exported/policy.onnx")
    ports = [(x.name, x.shape) for x in (*session.get_inputs(), *session.get_outputs())]
    assert ports == [("obs", [1, 2 * (3 * 3 + 2 + 3 * 12)]), ("actions", [1, 12])]
    motors = yaml.safe_load(Path("unitree/params/deploy.yaml").read_text())["joint_ids_map"]
    legs = [JOINTS[motors.index(motor)].rpartition("_")[0] for motor in (2, 5, 8, 11)]
    assert legs == ["front_right", "front_left", "rear_right", "rear_left"]
    shutil.rmtree("unitree")
    assert "must name each of these joints once" in export("unitree", "--sdk-order", "a,b", code=2)
    export("unitree", "--sdk-order", ",".join(JOINTS[1:] + JOINTS[:1]))
    assert yaml.safe_load(Path("unitree/params/deploy.yaml").read_text())["joint_ids_map"] == [11, *range(11)]


def test_a_term_that_unitrees_runner_lacks_is_named():
    train(**BRIEF_RUN | {"env": {"id": "walkers:Variant", "kwargs": {"sees": ["joint_torque"]}}})
    assert "the term 'joint_torque'" in export("unitree", code=2)


@pytest.mark.parametrize(("sound_steps", "cause"), [(2, "In step 3 the export differs"), (8, "In plain MuJoCo")])
def test_a_file_that_goes_wrong_is_not_written(monkeypatch, sound_steps, cause):
    def export_with_fault(*arguments):
        def start():
            control, steps = sound.start(), itertools.count()
            return lambda readings: control(readings) - 0.6 * (next(steps) >= sound_steps)

        return (sound := sound_export(*arguments))._replace(start=start)

    train(**BRIEF_RUN)
    sound_export = robot_exporter.export
    monkeypatch.setattr(robot_exporter, "export", export_with_fault)
    assert cause in export("robot", code=1)


def test_a_policy_without_named_sensors_is_refused():
    train()
    assert "needs named sensors" in export("robot", code=2)


def test_a_policy_that_sees_the_parameters_is_refused():
    train({"observation.parameters": "both", "parameters": {"friction": {"range": [0.5, 1]}}}, **BRIEF_RUN)
    assert "no robot can measure" in export("robot", code=2)


def test_a_task_that_was_edited_since_training_is_not_taken_for_the_runs():
    shutil.copytree(ROOT / "examples" / "quadruped", ".", dirs_exist_ok=True)
    Path("edited_task.py").write_text(source := Path("quadruped_task.py").read_text())
    train(**BRIEF_RUN | {"env": {"id": "edited_task:Task", "max_episode_steps": 20}})
    Path("edited_task.py").write_text(source.replace("substeps = 4", "substeps = 8"))
    assert "edited_task.py changed since this run trained" in export("robot", code=2)
    assert "50 Hz" in cli("export", "run", "--format", "robot", "--saved-code").output
