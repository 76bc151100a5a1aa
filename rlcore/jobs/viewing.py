"""Watching a policy in MuJoCo's viewer, with the keyboard as its joystick."""

import itertools
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from rlcore.config.run_config import Overrides, parse_overrides
from rlcore.envs.backends.gym_batch import GymBatch
from rlcore.envs.batch import Batch, BatchWrapper
from rlcore.envs.physics.mjcf.adapter import Mujoco
from rlcore.envs.robots.robot import Robot
from rlcore.envs.robots.window import Window
from rlcore.envs.spaces import ActionMap
from rlcore.envs.terms import Command, ComposedRobot
from rlcore.errors import InputError
from rlcore.evaluation.request import Request
from rlcore.evaluation.robustness import Evaluator
from rlcore.jobs.policies import EvaluationSetup
from rlcore.runs.folder import RunFolder
from rlcore.training.checks.check import resolve

NOTCH = 0.25  # how far one key press moves the stick
# GLFW's codes for Up, Down, Home, End, Left and Right. The viewer has its own uses for the letters.
PUSHES = {265: (1, 0, 0), 264: (-1, 0, 0), 268: (0, 1, 0), 269: (0, -1, 0), 263: (0, 0, 1), 262: (0, 0, -1)}
ENTER = 257
KEYS = "Up and Down set the speed, Left and Right the turn, and Home and End the sideways speed. Enter stops."


class Joystick:
    """A stick with the axes forward, left and turn left, each within ±1, that key presses move by a notch."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        self.stick, self._tell = np.zeros(3), tell

    def press(self, key: int) -> None:
        """Move the stick for the key with this GLFW code."""
        if key == ENTER or key in PUSHES:
            self.stick = np.zeros(3) if key == ENTER else np.clip(self.stick + NOTCH * np.array(PUSHES[key]), -1, 1)
            self._tell("Forward {:+.0%}, left {:+.0%}, turn left {:+.0%}".format(*self.stick))


def view(
    source: str | Path,
    at: Mapping[str, float | str],
    overrides: Overrides,
    tell: Callable[[str], None],
    policy: str | None = None,
) -> None:
    """Play episodes in a window until the user closes it, and `tell` the keys, the commands and the returns.

    `source` is a run, whose policy acts, or a config, whose actions stay at the middle of their range unless
    `policy` names one. The parameters have the values in `at`, and otherwise their nominal ones.
    """
    evaluator = _evaluator(source, overrides, policy)
    values, joystick, window = evaluator.exact_values(at)[None], Joystick(tell), None
    with evaluator, ExitStack() as cleanup:
        for seed in itertools.count():
            script, rng = (values, np.array([seed])), np.random.default_rng(seed)
            with evaluator.simulator.collector(1, None, rng, script=script) as collector:
                adapter, seconds = _mujoco_of(collector.batch), collector.batch.step_seconds() or 0.0
                steered = adapter.robot if adapter.robot and _is_steerable(adapter.robot) else None
                if window is None:
                    window = cleanup.enter_context(closing(Window(adapter.model, joystick.press if steered else None)))
                    tell(KEYS if steered else "This task has no `steer` method, so the keyboard does not command it.")
                collector.start(1)
                for _ in collector.play(evaluator.actor, None):
                    if not window.is_open:
                        return
                    if steered:
                        steered.steer(joystick.stick)
                    window.show(adapter.data, seconds)
                tell(f"The episode returned {collector.episodes().returns[0]:.4g}.")


def _is_steerable(robot: Robot) -> bool:
    if isinstance(robot, ComposedRobot) and type(robot).steer is ComposedRobot.steer:
        return type(robot.command).steer is not Command.steer
    return type(robot).steer is not Robot.steer


def _evaluator(source: str | Path, overrides: Overrides, policy: str | None) -> Evaluator:
    one_simulation = {"env.backend": "gymnasium", "env.workers": 0}
    config = EvaluationSetup.of(source, parse_overrides(overrides) | one_simulation, Request()).config
    if policy:
        return Evaluator(config, policy=policy)
    if (run := RunFolder(source)).exists:
        return Evaluator(config, run=run)
    actions = ActionMap(resolve(config)[1].action)
    return Evaluator(
        config, policy=lambda _: actions(np.zeros((1, actions.size), float if actions.continuous else int))
    )


def _mujoco_of(batch: Batch) -> Mujoco:
    while isinstance(batch, BatchWrapper):
        batch = batch.inner
    if isinstance(batch, GymBatch) and isinstance(adapter := batch.envs[0].adapter, Mujoco):
        return adapter
    raise InputError("`view` shows MuJoCo models, and this environment has none. Try `rlcore evaluate RUN --video 1`.")
