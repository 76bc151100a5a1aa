"""Tasks made of terms, on the example quadruped and arm."""

import sys
from importlib import import_module
from unittest import mock

import numpy as np
from helpers import ROOT

from rlcore.envs.terms import ComposedRobot, Gait, Joystick, ObjectGoal, endings, observations, rewards

QUADRUPED = ROOT / "examples" / "quadruped" / "quadruped.xml"
SENSORS = (observations.gyro, observations.gravity, observations.joint_position, observations.joint_velocity)
LEADS = {"front_left_shin": 0.5, "front_right_shin": 0, "rear_left_shin": 0, "rear_right_shin": 0.5}
BRIEF_RUN = {"env": "walkers:Walker", "parameters": {}, "curriculum": "auto", "iterations": 1}
BRIEF_RUN |= {"learner": {"envs": 4, "learning_rate": 0.01}, "steps_per_iteration": 256}


def benchmark(name):
    """A module of benchmarks/, whose players and planted faults share no code with rlcore's own."""
    with mock.patch.object(sys, "path", [str(ROOT / "benchmarks"), *sys.path]):
        return import_module(name)


class Walker(ComposedRobot):
    xml, substeps, max_episode_steps, servo_reach = QUADRUPED, 4, 40, 0.6
    command, gait = Joystick(1, 0.6, 1), Gait(LEADS, 2.2, 0.07)
    actor_sees = (*SENSORS, observations.command, observations.clock)
    critic_sees = (observations.base_velocity, observations.foot_height)
    reward_weights = {rewards.speed_tracking: 2, rewards.stepping: 1, rewards.alive: 5, rewards.power: -0.5}
    ends_when = (endings.tipped_over, endings.collapsed)


def front_feet(robot):
    return robot.feet.height[:, :2]


def left_foot(robot):
    return robot.feet.height[:, :1]


def left_speed(robot):
    return robot.base.velocity[:, 1]


def knee_height(robot):
    return robot.xp.tanh(robot.sim.body("front_left_shin").xpos[:, 2])


def knee_height_in_numpy(robot):
    return np.tanh(robot.sim.body("front_left_shin").xpos[:, 2])


def shipped(module):
    own = {name: x for name, x in vars(module).items() if getattr(x, "__module__", "") == module.__name__}
    return {name: x for name, x in own.items() if name[0] != "_" and x is not observations.measured_in}


class EveryTerm(Walker):
    max_episode_steps = 6
    critic_sees = tuple(x for name, x in shipped(observations).items() if "object" not in name)
    reward_weights = {x: 0.01 for name, x in shipped(rewards).items() if "object" not in name} | {knee_height: 1}
    ends_when = tuple(shipped(endings).values())


class Variant(Walker):
    def __init__(self, sees=(), pays=(), xml=QUADRUPED, **options):
        super().__init__(**options)
        terms, self.xml = vars(observations) | globals(), xml
        self.actor_sees = (*self.actor_sees, *(terms[name] for name in sees))
        self.reward_weights = self.reward_weights | {terms[name]: 3 for name in pays}


class Pusher(ComposedRobot):
    xml, substeps, max_episode_steps = ROOT / "examples" / "arm" / "arm.xml", 4, 40
    command = ObjectGoal("cube", "finger", spread=0.07, tolerance=0.02)
    actor_sees = (observations.joint_position, observations.hand_to_object, observations.object_to_goal)
    reward_weights = {rewards.object_at_goal: 1, rewards.hand_behind_object: 1}


def standing(steps=60, kind=Variant, **options):
    """An environment whose robot has held its first pose for `steps` steps under a zero command, and that robot."""
    env = kind.as_env(**options).unwrapped
    env.reset(seed=0)
    env.robot.steer(np.zeros(3))
    for _ in range(steps):
        env.step(env.robot.joints.home)
    return env, env.robot
