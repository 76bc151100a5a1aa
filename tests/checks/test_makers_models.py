"""`rlcore init` on models as their makers publish them: URDFs, torque motors, and bases that are to be fixed."""

import runpy
from pathlib import Path

import mujoco
import numpy as np
import pytest
from helpers import cli

from rlcore.envs.robots.robot import edited_spec
from rlcore.jobs.starter.edits import choose_edits
from rlcore.jobs.starter.task_file import starter_task

LINK = """<link name="{}"><inertial><origin xyz="0.1 0 0"/><mass value="1"/>
<inertia ixx="0.01" iyy="0.01" izz="0.01" ixy="0" ixz="0" iyz="0"/></inertial>
<collision><origin xyz="0.1 0 0"/><geometry><box size="0.35 0.03 0.1"/></geometry></collision></link>"""
JOINT = """<joint name="to_{1}" type="revolute"><parent link="{0}"/><child link="{1}"/><origin xyz="0.2 {2} 0"/>
<axis xyz="0 0 1"/><limit lower="-1.5" upper="1.5" effort="10" velocity="3"/></joint>"""
MOTORS = """
<mujoco><compiler angle="radian"/>
  <worldbody><body name="trunk" pos="0 0 1"><freejoint/><geom size=".1"/>
    <body><joint name="knee" axis="0 1 0" range="-1 2"/><geom size=".05" pos=".1 0 0"/></body></body></worldbody>
  <actuator><motor name="motor" joint="knee" gear="-3" ctrlrange="-1 2"/></actuator>
  <keyframe><key qpos="0 0 .5 0 0 0 1 .3" ctrl="0"/></keyframe>
</mujoco>"""


def urdf(*joints):
    links = "".join(LINK.format(name) for name in dict.fromkeys(name for joint in joints for name in joint[:2]))
    Path("robot.urdf").write_text(f'<robot name="r">{links}{"".join(JOINT.format(*x) for x in joints)}</robot>')
    return Path("robot.urdf").resolve()


def env_for(path, fixed_base=False):
    edits = choose_edits(path, fixed_base, None, None)
    Path("task.py").write_text(starter_task(path, str(path), edits=edits))
    env = runpy.run_path("task.py")["Task"].as_env()
    env.reset(seed=0)
    return env


def test_init_gives_a_urdfs_arm_servos_and_a_config_that_passes_its_check():
    result = cli("init", urdf(("base", "upper", 0), ("upper", "fore", 0)))
    assert (result.exit_code, "position servos with kp" in result.output) == (0, True)
    assert cli("check", "robot.yaml").exit_code == 0


def test_an_arm_reaches_its_set_points_although_its_first_link_overlaps_its_base():
    env = env_for(urdf(("base", "upper", 0), ("upper", "fore", 0)))
    for _ in range(60):
        env.step(np.array([0.5, -0.4]))
    assert env.unwrapped.data.qpos == pytest.approx([0.5, -0.4], abs=0.01)


@pytest.mark.parametrize("fixed", [False, True])
def test_a_urdf_with_limbs_rests_on_a_floor_unless_its_base_is_fixed(fixed):
    env = env_for(urdf(("trunk", "left", 0.2), ("trunk", "right", -0.2)), fixed)
    assert not any(env.step(np.zeros(2))[2] for _ in range(30))
    assert env.unwrapped.data.qpos == pytest.approx([0, 0] if fixed else [0, 0, 0.05, 1, 0, 0, 0, 0, 0], abs=0.1)
    assert env.unwrapped.model.body_mass.sum() == 3


@pytest.mark.parametrize(("target", "speed", "torque"), [(0.4, 0, 2), (0.3, 2, -1), (2, 0, 3), (-1, 0, -6)])
def test_a_servo_is_a_pd_loop_within_the_motors_torque_limits(target, speed, torque):
    Path("robot.xml").write_text(MOTORS)
    model = edited_spec(Path("robot.xml"), False, (20, 0.5)).compile()
    mujoco.mj_resetDataKeyframe(model, data := mujoco.MjData(model), 0)
    assert (*data.qpos, *data.ctrl, *model.actuator_ctrlrange[0]) == pytest.approx((0.3, 0.3, -1, 2))
    data.ctrl[:], data.qvel[:] = target, speed
    mujoco.mj_forward(model, data)
    assert data.qfrc_actuator[0] == pytest.approx(torque)
    assert (*data.body("trunk").xpos, *data.body("trunk").xquat) == pytest.approx((0, 0, 0.5, 0, 0, 0, 1))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["robot.xml", "--kv", 1], "give --kp too"),
        (["robot.xml", "--kp", -1], "kp must be above 0"),
        (["robot.xml", "--kp", "nan"], "kp must be above 0"),
        (["Pendulum-v1", "--fixed-base"], "must be an MJCF or URDF"),
    ],
)
def test_options_that_cannot_apply_are_refused_and_leave_nothing(arguments, words):
    Path("robot.xml").write_text(MOTORS)
    result = cli("init", *arguments)
    assert (result.exit_code, words in " ".join(result.output.split())) == (2, True)
    assert [path.name for path in Path().iterdir()] == ["robot.xml"]
