"""What `rlcore init` derives from a robot's shape: its feet, gait, scales, ranges and task."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, cli
from walkers import QUADRUPED

import rlcore
from rlcore.envs.terms.symmetry import find_mirror
from rlcore.jobs.starter.edits import choose_edits
from rlcore.jobs.starter.task_file import starter_task


def walker(hips, size=1.0, timestep=0.005, knee="0.3 2.6", motor='<position kp="60" kv="1" joint="{}"/>'):
    """A robot without a keyframe, a floor or telling names, whose straight legs hang from `hips`."""
    legs = "".join(
        f"""<body name="a{n}" pos="{x * size} {y * size} 0"><joint name="j{n}" range="-2 2"/>
        <geom fromto="0 0 0 0 0 {-0.2 * size}"/><body name="b{n}" pos="0 0 {-0.2 * size}">
        <joint name="k{n}" range="{knee}"/><geom fromto="0 0 0 0 0 {-0.2 * size}"/></body></body>"""
        for n, (x, y) in enumerate(hips)
    )
    motors = "".join(motor.format(f"{joint}{n}") for n in range(len(hips)) for joint in "jk")
    Path("robot.xml").write_text(
        f"""<mujoco><compiler angle="radian"/><option timestep="{timestep}" integrator="implicitfast"/>
        <default><joint axis="0 1 0" armature="0.02"/><geom type="capsule" size="{0.02 * size}"/></default>
        <worldbody><body><freejoint/><geom type="box" size="{0.2 * size} {0.1 * size} {0.03 * size}"/>{legs}</body>
        </worldbody><actuator>{motors}</actuator></mujoco>"""
    )
    return task_for(Path("robot.xml").resolve())


def task_for(path):
    Path("task.py").write_text(starter_task(path, str(path), edits=choose_edits(path, False, None, None)))
    return runpy.run_path("task.py")["Task"]


FOUR = [(0.2, 0.13), (-0.2, -0.13), (0.2, -0.13), (-0.2, 0.13)]


@pytest.mark.parametrize(
    ("hips", "together"),
    [
        ([(0, 0.13), (0, -0.13)], {0}),
        (FOUR, {0, 1}),
        ([(x, y) for x in (0.3, 0, -0.3) for y in (0.13, -0.13)], {0, 3, 4}),
    ],
    ids=["walk", "trot", "tripod"],
)
def test_the_feet_are_found_and_neighbours_alternate(hips, together):
    assert walker(hips).gait.feet == {f"b{n}": 0.5 * (n in together) for n in range(len(hips))}


def test_legs_whose_limits_forbid_zero_are_bent_into_a_pose_in_which_the_robot_stands():
    env = walker(FOUR).as_env().unwrapped
    robot = env.robot
    assert robot.anatomy.length == pytest.approx(0.7 * 0.42, abs=0.01)
    env.reset(seed=0)
    assert not any(env.step(robot.joints.home)[2] for _ in range(100))
    assert robot.feet.touching.all() and robot.base.height == pytest.approx(robot.anatomy.length, abs=0.02)


def test_a_narrow_stance_is_widened_at_the_same_height():
    robot = task_for(QUADRUPED).as_env().unwrapped.robot
    assert robot.home[2] == 0.31 and robot.anatomy.length == pytest.approx(0.3, abs=0.003)
    assert abs(robot.feet.home) == pytest.approx(np.tile([0.19, 0.5 * 0.3], (4, 1)), abs=0.003)  # its own has 0.13


def test_a_robot_four_times_as_large_steps_half_as_often_and_twice_as_fast():
    small, large = walker(FOUR, 0.25), walker(FOUR, 1)
    assert large.gait.hertz / small.gait.hertz == pytest.approx(0.5, rel=0.1)
    assert large.gait.lift / small.gait.lift == pytest.approx(4, rel=0.1)
    assert large.command.limits[0] / small.command.limits[0] == pytest.approx(2, rel=0.1)


def test_a_walker_on_torque_motors_gets_servos_and_a_longer_timestep():
    task = walker(FOUR, timestep=0.001, motor='<motor ctrlrange="-30 30" joint="{}"/>')
    env = task.as_env().unwrapped
    assert task.servo_gains and (env.model.opt.timestep, env.dt) == (0.005, 0.02)


def test_a_cart_has_no_feet():
    wheel = '<body pos="{} {} 0"><joint name="w{}" axis="0 1 0"/><geom size=".05"/></body>'
    Path("cart.xml").write_text(
        f"""<mujoco><worldbody><body pos="0 0 .05"><freejoint/><geom type="box" size=".2 .1 .01"/>
        {"".join(wheel.format(*hip, n) for n, hip in enumerate(FOUR))}</body></worldbody>
        <actuator><motor joint="w0" ctrlrange="-1 1"/></actuator></mujoco>"""
    )
    assert task_for(Path("cart.xml").resolve()).gait is None
    with pytest.raises(rlcore.InputError, match="position servos cannot keep turning"):
        choose_edits(Path("cart.xml"), False, 20, 1)


@pytest.mark.parametrize("name", ["quadruped", "arm"])
def test_the_examples_configs_are_what_init_writes(name):
    example = ROOT / "examples" / name
    assert cli("init", example / f"{name}.xml", "--out", f"fresh_{name}.yaml").exit_code == 0
    assert Path(f"fresh_{name}.yaml").read_text().replace("fresh_", "") == (example / f"{name}.yaml").read_text()


@pytest.mark.slow
def test_every_parameter_that_a_walkers_config_offers_passes_the_check():
    assert cli("init", QUADRUPED, "--out", "all.yaml").exit_code == 0
    Path("all.yaml").write_text(re.sub(r"(?m)^  # (\S+: \{range)", r"  \1", Path("all.yaml").read_text()))
    result = cli("check", "all.yaml")
    assert (result.exit_code, "terrain.step_height" in result.output) == (0, True), result.output
    assert find_mirror(rlcore.load_config("all.yaml").env)


@pytest.mark.slow
def test_the_example_quadruped_begins_to_follow_its_joystick():
    changes = {"max_steps": 1_500_000, "curriculum.target_from": 1, "evaluation": {"episodes": 16, "maps": False}}
    config = rlcore.load_config(ROOT / "examples/quadruped/quadruped.yaml", changes | {"evaluation.every": 100})
    errors = []
    rlcore.run(config, "run", track=False, watch=lambda _, x: errors.append(x and x["metrics"]["info/error.turn/mean"]))
    assert np.mean(errors[-2:]) < 0.4  # standing still misses by 0.4 rad/s, and the untrained policy by twice that
