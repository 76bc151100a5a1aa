"""`init`, `check` and whole runs on robots, and with many parameters."""

import ast
import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, bits, cli, config, evaluate, table, train, train_until

import rlcore
from rlcore import InputError, load_config
from rlcore.jobs.starter.task_file import starter_task
from rlcore.runs.folder import RunFolder
from rlcore.training.checks.check import check, resolve

SERVO = """<mujoco><worldbody><body name="arm"><joint name="j" damping="1"/><geom size=".05" pos=".1 0 0"/></body>
</worldbody><actuator><position joint="j" kp="20" ctrlrange="-2 2"/></actuator></mujoco>"""
MULTIPLE = {"range": [0.8, 1.2], "relative": True}


def servo(**options):
    Path("servo.xml").write_text(SERVO)
    return {"id": "robots:Plain", "kwargs": {"xml": str(Path("servo.xml").resolve())} | options, "max_episode_steps": 9}


def test_every_problem_is_reported_at_once():
    parameters = {"mas": [1, 2], "mass": [0, 2], "paint": [1, 5], "action_delay": [0, 500], "drag": [0.1, 0.5]}
    with pytest.raises(InputError) as caught:
        check(config(parameters={name: {"range": ends} for name, ends in parameters.items()}))
    named = [line.split(":")[0] for line in str(caught.value).splitlines()]
    assert named == [f"parameters.{name}" for name in ("mas", "mass", "action_delay", "paint")]
    with pytest.raises(InputError, match=r"(?s)curriculum.kl_step.*learner.epochs.*seed"):
        config({"curriculum.kl_step": -1, "learner.epochs": 0, "seed": -1})


@pytest.mark.parametrize(
    ("place", "path", "message"),
    [
        ("short", "m.body_mass[1]", "leave the inertia"),
        ("model", "model.actuator_gainprm[0][0]", "move a servo's set point"),
        ("model", "model.actuator_biasprm[0][1]", "move a servo's set point"),
    ],
)
def test_raw_paths_that_mislead_are_refused(place, path, message):
    with pytest.raises(InputError, match=message):
        check(config(env=servo(place=place), parameters={path: MULTIPLE}))


def test_a_gear_on_a_servo_gets_a_warning(caplog):
    check(config(env=servo(), parameters={"actuator.*.gear": MULTIPLE}))
    assert "divides the set point of the servo 'j'" in caplog.text


@pytest.mark.parametrize("shown", [True, False])
def test_masses_in_the_observation_get_a_warning(shown, caplog):
    env = {"id": "Humanoid-v5", "kwargs": {"include_cinert_in_observation": shown}, "max_episode_steps": 3}
    check(config(env=env, parameters={"body.*.mass": MULTIPLE}))
    assert ("include_cinert_in_observation: false" in caplog.text) == shown


def test_each_makes_a_parameter_of_every_match():
    parameters = {
        "body.*.mass": MULTIPLE | {"each": True},
        "body.foot.mass": {"range": [4, 6]},
        "damping": MULTIPLE | {"path": "joint.*.damping", "each": True},
        "sensor_bias": {"range": [-1, 1], "each": True, "channels": "9:"},
    }
    resolved = resolve(config(env="Hopper-v5", parameters=parameters))[0]
    assert list(resolved.parameters) == [
        *(f"body.{name}.mass" for name in ("torso", "thigh", "leg", "foot")),
        *(f"damping.{name}_joint" for name in ("thigh", "leg", "foot")),
        *("sensor_bias.9", "sensor_bias.10"),
    ]
    with resolved.simulator() as simulator:
        with simulator.collector(64, simulator.context_space.draw_target, np.random.default_rng(0)) as collector:
            collector.start()
            masses = collector.batch.inner.sim.expanded("body_mass")[:, 1:]
        assert np.abs(np.corrcoef(masses.T) - np.eye(4)).max() < 0.4
    assert load_config(json.loads(json.dumps(resolved.data()))).parameters == resolved.parameters


@pytest.mark.parametrize(
    ("name", "count", "message"), [("pay", 2, "needs a wildcard"), ("weights", 1001, "1,001, over the limit of 1,000")]
)
def test_each_is_refused_without_matches_or_with_too_many(name, count, message):
    with pytest.raises(InputError, match=message):
        check(
            config(
                env={"id": "toys:Weighted", "kwargs": {"count": count}}, parameters={name: MULTIPLE | {"each": True}}
            )
        )


def many(count, **parameter):
    return {
        "env": {"id": "toys:Weighted", "kwargs": {"count": count}},
        "parameters": {"weights": MULTIPLE | {"each": True} | parameter},
    }


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["auto", "spdr", "doraemon", "adr", "currot"])
def test_every_curriculum_trains_and_resumes_with_many_parameters(kind):
    if kind == "auto":  # without wider bounds, it would give up on returns below random play's
        sections = many(60, bounds=[0.7, 1.3]) | {"curriculum": "auto"}
    else:
        small_buffer = {"buffer": 2} if kind == "adr" else {}
        sections = many(60) | {"curriculum": {"kind": kind, "performance_bound": -1e3} | small_buffer}
    train(out="whole", iterations=2, **sections)
    train_until(1, iterations=2, **sections)
    rlcore.resume("run", track=False)
    assert bits("run") == bits("whole")
    assert len(table("run/metrics.csv")[0]) < 60
    assert table("run/optimizer.csv")[-1]["outcome"] == "moved"
    if kind == "auto":
        run = RunFolder("run")
        curriculum = run.curriculum(run.read_config())
        weights = curriculum.space.values(curriculum.draw(4000, np.random.default_rng(0)))
        rewards = weights[:, 7] - 10 * (weights[:, 42] - 1) ** 2 + weights.mean(1)
        # On the target, the mean is 2 - 10 * 0.4**2 / 12. A pool of 40 arbitrary draws would move it by about 0.01.
        assert rewards.mean() < 2 - 10 * 0.4**2 / 12 - 0.03


@pytest.mark.slow
def test_a_thousand_parameters_train_and_the_map_finds_those_that_matter():
    train(curriculum="auto", iterations=2, report=True, **many(1000))
    curves = {name for row in evaluate("--points", 3)["rows"] if row["kind"] == "curve" for name in row["at"]}
    assert len(curves) == 12 and {"weights[7]", "weights[42]"} < curves
    assert Path("run/report.html").stat().st_size < 2_000_000


@pytest.mark.slow
def test_init_takes_wrappers_and_chooses_by_actuator_type():
    limit = "{id: 'gymnasium.wrappers:TimeLimit', kwargs: {max_episode_steps: 7}}"
    options = (
        "--kwarg",
        f"xml={servo()['kwargs']['xml']}",
        "--wrapper",
        "gymnasium.wrappers:ClipAction",
        "--wrapper",
        limit,
    )
    assert cli("init", "robots:Plain", *options, "--out", "a.yaml").exit_code == 0
    written = load_config("a.yaml")
    assert [wrapper.kwargs for wrapper in written.env.wrappers] == [{}, {"max_episode_steps": 7}]
    assert list(written.parameters) == ["body.*.mass", "actuator.*.kp", "actuator.*.strength"]
    assert "gear" not in Path("a.yaml").read_text() and "actuator_gain" not in Path("a.yaml").read_text()


@pytest.mark.slow
def test_init_writes_a_task_that_an_arm_learns():
    Path("it's my arm.xml").write_text(SERVO)
    assert cli("init", "it's my arm.xml").exit_code == 0
    changes = {"max_steps": 150_000, "evaluation.maps": False}
    assert rlcore.run(load_config("it-s-my-arm.yaml", changes), "run", track=False)["target_success_rate"] > 0.9


@pytest.mark.parametrize("name", ["quadruped", "arm"])
def test_the_examples_tasks_are_what_init_writes(name):
    example = ROOT / "examples" / name
    written = starter_task(example / f"{name}.xml", f"{name}.xml")
    assert ast.dump(ast.parse(written)) == ast.dump(ast.parse((example / f"{name}_task.py").read_text()))


@pytest.mark.parametrize(
    ("xml", "message"),
    [(None, "no file"), ("<mujoco><oops/></mujoco>", "oops"), ("<mujoco/>", "no actuators"), ("", "Cannot read")],
)
def test_init_names_what_is_wrong_with_a_model_and_leaves_nothing(xml, message):
    if xml is not None:
        Path("robot.xml").write_text(xml)
    result = cli("init", "robot.xml")
    assert (result.exit_code, message in result.output) == (2, True)
    assert {path.name for path in Path().iterdir()} <= {"robot.xml"}


@pytest.mark.parametrize(
    ("pose", "size", "axis"),
    [('pos="0 0 .05" euler="90 0 0"', ".2 .05 .15", "0 0 1"), ('pos="0 0 .4"', ".2 .15 .05", "0 1 0")],
    ids=["y is up", "dropped"],
)
def test_a_robot_that_rests_on_the_floor_has_not_fallen(pose, size, axis):
    Path("cart.xml").write_text(
        f"""<mujoco><worldbody><body {pose}><freejoint/><geom type="box" size="{size}"/>
        <body><joint name="wheel" axis="{axis}"/><geom size=".02"/></body></body></worldbody>
        <actuator><motor joint="wheel" ctrlrange="-1 1"/></actuator></mujoco>"""
    )
    Path("cart.py").write_text(starter_task(Path("cart.xml"), str(Path("cart.xml").resolve())))
    env = runpy.run_path("cart.py")["Task"].as_env()
    env.reset(seed=0)
    steps = [env.step(np.zeros(1)) for _ in range(100)]
    assert not any(step[2] for step in steps)
    assert env.unwrapped.robot.base.down[0] == pytest.approx([0, 0, -1], abs=0.01)
