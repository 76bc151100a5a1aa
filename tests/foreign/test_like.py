"""`rlcore init --like`, on the files of another trainer's runner."""

import json
from pathlib import Path

import mujoco
import numpy as np
import onnx
import pytest
import yaml
from helpers import cli
from walkers import QUADRUPED, benchmark

import rlcore
from rlcore.envs.make import factory_of
from rlcore.envs.terms.runner import Runner, RunnerLoop, RunnerTerm

players = benchmark("players")
MODEL = mujoco.MjModel.from_xml_path(str(QUADRUPED))
MOTORS, ISAAC = players.sdk_motors(MODEL), [3, 0, 9, 6, 4, 1, 10, 7, 5, 2, 11, 8]
JOINTS = [MODEL.joint(joint).name for joint in MODEL.actuator_trnid[MOTORS[ISAAC], 0]]
DEFAULT = MODEL.key_qpos[0, 7:][MOTORS[ISAAC]].tolist()
SIZES = {"base_ang_vel": 3, "projected_gravity": 3, "velocity_commands": 3, "gait_phase": 2}
SIZES |= {"joint_pos_rel": 12, "joint_vel_rel": 12, "last_action": 12}


def write_network(path, width, size=0.02, metadata=None):
    weights = np.random.default_rng(0).normal(0, size, (width, 12)).astype(np.float32)
    ports = [onnx.helper.make_tensor_value_info(*x) for x in (("obs", 1, [1, width]), ("actions", 1, [1, 12]))]
    node = onnx.helper.make_node("MatMul", ["obs", "w"], ["actions"])
    graph = onnx.helper.make_graph([node], "policy", ports[:1], ports[1:], [onnx.numpy_helper.from_array(weights, "w")])
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)], ir_version=9)
    onnx.helper.set_model_props(model, metadata or {})
    Path(path).parent.mkdir(exist_ok=True)
    onnx.save(model, path)


def write_deployment(size=0.02, **changes):
    terms = {x: {"params": {}, "clip": [-2, 2], "scale": [0.5] * n, "history_length": 3} for x, n in SIZES.items()}
    terms["gait_phase"]["params"] = {"period": 0.6}
    ranges = {"lin_vel_x": [-0.5, 1], "lin_vel_y": [-0.3, 0.3], "ang_vel_z": [-1, 1]}
    deploy = {"joint_ids_map": ISAAC, "step_dt": 0.02, "stiffness": list(range(40, 52)), "damping": [0.7] * 12}
    deploy |= {"default_joint_pos": DEFAULT, "commands": {"base_velocity": {"ranges": ranges}}, "observations": terms}
    deploy |= {"actions": {"JointPositionAction": {"scale": [0.25] * 12, "offset": DEFAULT, "clip": None}}}
    Path("params").mkdir(exist_ok=True)
    Path("params/deploy.yaml").write_text(yaml.safe_dump(deploy | changes, sort_keys=False))
    write_network("exported/policy.onnx", 3 * sum(SIZES.values()), size)


def init(name, *options, like="params/deploy.yaml", code=0):
    result = cli("init", QUADRUPED, "--like", like, "--out", f"{name}.yaml", *options)
    assert (result.exit_code, Path(f"{name}_task.py").exists()) == (code, not code), result.output
    return " ".join(result.output.split())


def readings(rng):
    sizes = {"gyro": 3, "gravity": 3, "command": 3, "joint_position": 12, "joint_velocity": 12}
    return {name: rng.normal(size=size).astype(np.float32) for name, size in sizes.items()}


def test_the_policy_is_wired_as_unitrees_runner_wires_it():
    write_deployment()
    assert "rlcore evaluate wired.yaml --policy exported/policy.onnx" in init("wired")
    policy, rng = rlcore.load_policy("exported/policy.onnx", "wired.yaml"), np.random.default_rng(0)
    runner = players.unitree_player(Path(), MOTORS)()
    for step in range(8):
        sensed = readings(rng)
        sensed["command"] *= 0.01 if step == 4 else 1
        assert policy.act({name: x[None] for name, x in sensed.items()})[0] == pytest.approx(runner(sensed), abs=1e-5)
    model = factory_of("wired_task:Task").as_env().unwrapped.model
    assert model.actuator_gainprm[MOTORS, 0].tolist() == list(range(40, 52))


def test_the_audit_shows_a_policy_that_only_stands():
    write_deployment(size=0)
    init("standing")
    options = ["--points", 2, "--point-episodes", 1, "--episodes", 2, "--no-prefect", "--out", "audit"]
    config = yaml.safe_load(Path("standing.yaml").read_text())
    config["env"]["max_episode_steps"] = 30
    config["parameters"] = {"action_delay": config["parameters"]["action_delay"]}
    Path("standing.yaml").write_text(yaml.safe_dump(config))
    result = cli("evaluate", "standing.yaml", "--policy", "exported/policy.onnx", *options)
    assert "It ignores the command 'turn on the spot'" in " ".join(result.output.split()), result.output
    assert "up to 80 ms of latency, the most tried" in Path("audit/report.html").read_text()
    forward = json.loads(Path("audit/evaluation.json").read_text())["joystick"][0]
    assert (forward["command"], forward["velocity"]) == ([1, 0, 0], pytest.approx([0, 0, 0], abs=0.1))


def test_mjlabs_metadata_wires_a_policy_once_the_rate_is_stated():
    lists = {"joint_names": JOINTS, "joint_stiffness": [40] * 12, "joint_damping": [1] * 12, "action_scale": [0.3] * 12}
    lists |= {"default_joint_pos": DEFAULT, "observation_names": ["base_ang_vel", "joint_pos", "actions", "command"]}
    write_network("mjlab.onnx", 30, metadata={key: ",".join(map(str, cells)) for key, cells in lists.items()})
    assert "--rate 50" in init("from_mjlab", like="mjlab.onnx", code=2)
    init("from_mjlab", "--rate", 50, like="mjlab.onnx")
    sensed, order = readings(np.random.default_rng(0)), MOTORS[ISAAC]
    seen = np.hstack([sensed["gyro"], sensed["joint_position"][order] - DEFAULT, np.zeros(12), sensed["command"]])
    expected = DEFAULT + 0.3 * seen @ onnx.numpy_helper.to_array(onnx.load("mjlab.onnx").graph.initializer[0])
    targets = rlcore.load_policy("mjlab.onnx", "from_mjlab.yaml").act({name: x[None] for name, x in sensed.items()})
    assert targets[0, order] == pytest.approx(expected, abs=1e-5)


def test_python_tags_in_the_file_are_read_and_never_run():
    write_deployment()
    tags = "ids: !!python/object/apply:builtins.slice [null, null, null]\nx: !!python/object/apply:os.mkdir [made]\n"
    Path("params/deploy.yaml").write_text(Path("params/deploy.yaml").read_text() + tags)
    init("tagged")
    assert not Path("made").exists()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"joint_ids_map": list(range(29))}, "each of the model's 12 driven joints once"),
        ({"joint_ids_map": list(range(12))}, "outside its range"),
        ({"observations": {"height_scan": {}}}, "the term 'height_scan'"),
        ({"observations": {"base_ang_vel": {"scale": [1, 2]}}}, "the scale of base_ang_vel must be 3"),
        ({"stiffness": [1]}, "1 stiffnesses and 12 dampings"),
        ({"step_dt": 20}, "no control period in seconds"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_with_the_cause(changes, cause):
    write_deployment(**changes)
    assert cause in init("refused", code=2)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [[2, 2, 2], [4, 4, 4], [0], [7]]),
        ({"frame_by_frame": True}, [[2, 2, 2], [0], [4, 4, 4], [7]]),
        ({"scale_first": True}, [[2, 2, 2], [2, 2, 2], [0], [7]]),
    ],
)
def test_the_runners_switches_change_the_layout_and_the_order_of_clip_and_scale(settings, expected):
    terms = [RunnerTerm("base_ang_vel", 2, (-2, 2), 2), RunnerTerm("last_action", history=2)]
    loop = RunnerLoop(Runner(["j"], [0], terms, 1, 0, **settings), ["j"], 0.02, 1)
    loop.inputs({"gyro": np.ones((1, 3))}, np.array([True]))
    loop.targets(np.array([[7.0]]))
    assert loop.inputs({"gyro": np.full((1, 3), 3.0)}, np.array([False]))[0].tolist() == np.hstack(expected).tolist()
