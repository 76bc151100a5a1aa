"""A whole rollout in one compiled call, where both the networks and the dynamics are compiled."""

from typing import Any, NamedTuple

import numpy as np

from rlcore.learners import sampling
from rlcore.learners.ppo import mlp
from rlcore.learners.ppo.compiled_path import CompiledPath, Layout, gather
from rlcore.policies.normalise import Scaler, scaled
from rlcore.rollout.compiled_loop import CompiledLoop, LoopState, advance, can_advance
from rlcore.support.jit import kernel


class Steps(NamedTuple):
    """(time, rows, ...)"""

    inputs: np.ndarray
    chosen: np.ndarray
    log_probabilities: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


@kernel
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    """Numba's own assignment of arrays is slow to compile and to run."""
    flat, place = source.ravel(), target.ravel()
    for index in range(len(flat)):
        place[index] = flat[index]


@kernel
def _play(
    field: LoopState,
    step: Any,
    reset: Any,
    parameters: np.ndarray,
    layout: Layout,
    scaler: Scaler,
    learn: bool,
    noise: np.ndarray,
    time: int,
    steps: Steps,
    actions: np.ndarray,
    reached: np.ndarray,
) -> int:
    """From `time` until the rollout or the queue of episodes runs out; gives the time reached."""
    log_std, weights = parameters[: layout.policy_start], parameters[layout.policy_start : layout.critic_start]
    sizes, every_row = layout.policy_sizes, np.arange(len(field.inputs))
    while time < len(noise) and can_advance(field):
        seen = scaled(scaler, field.inputs, learn)
        outputs = mlp.predict(weights, sizes, layout.relu, gather(seen, every_row, sizes[0]))
        chosen, log_probabilities = sampling.choose(outputs, log_std, layout.choices, noise[time])
        _copy(seen, steps.inputs[time])
        _copy(chosen, steps.chosen[time])
        _copy(log_probabilities, steps.log_probabilities[time])
        ends = steps.terminated[time], steps.truncated[time]
        advance(field, step, reset, chosen, actions[time], steps.rewards[time], ends[0], ends[1], reached[time])
        time += 1
    return time


def play(
    loop: CompiledLoop, path: CompiledPath, scaler: Scaler, learn: bool, noise: np.ndarray
) -> tuple[Steps, np.ndarray]:
    """A step for each entry of `noise`, and the inputs that each of them reached."""
    shape, layout = noise.shape[:2], path.layout
    inputs, reached = np.empty((2, *shape, layout.critic_sizes[0]), np.float32)
    chosen = np.empty((*shape, layout.policy_start + len(layout.choices)), np.float32)
    steps = Steps(inputs, chosen, np.empty(shape, np.float32), np.empty(shape), *np.empty((2, *shape), bool))
    actions, time = np.empty(chosen.shape), 0
    while time < len(noise):
        taken: list[np.ndarray] = []
        with loop.lent(taken) as field:
            policy = path.parameters, layout, scaler, learn, noise
            start, time = time, _play(field, loop.step, loop.reset, *policy, time, steps, actions, reached)
            taken.extend(actions[start:time])
    return steps, reached
