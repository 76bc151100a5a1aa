"""The terms of which a `ComposedRobot`'s task is made: observations, rewards, endings and commands.

A term is a function that takes the robot and returns an array with one row for each simulation. Its name is the
function's name. docs/terms.md lists the terms of this package.
"""

from rlcore.envs.terms import endings, observations, rewards
from rlcore.envs.terms.commands import Command, Joystick, ObjectGoal
from rlcore.envs.terms.composed import ComposedRobot
from rlcore.envs.terms.gait import Gait
from rlcore.envs.terms.runner import Runner, RunnerTerm

__all__ = [
    "Command",
    "ComposedRobot",
    "Gait",
    "Joystick",
    "ObjectGoal",
    "Runner",
    "RunnerTerm",
    "endings",
    "observations",
    "rewards",
]
