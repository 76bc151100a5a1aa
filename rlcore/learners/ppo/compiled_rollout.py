"""Collect a PPO rollout inside one kernel, which is possible when both the networks and the dynamics are compiled."""

from typing import Any, NamedTuple

import numpy as np

from rlcore.learners import sampling
from rlcore.learners.ppo import mlp
from rlcore.learners.ppo.compiled_path import CompiledPath, Layout, gather
from rlcore.policies.normalise import Scaler, scaled
from rlcore.rollout.compiled_loop import CompiledLoop, LoopState, advance, can_advance
from rlcore.support.jit import kernel


class Steps(NamedTuple):
    """The steps of a PPO rollout. The first two axes of each array are (time, envs)."""

    inputs: np.ndarray
    """The critic's normalised inputs, as (time, envs, critic inputs). The policy reads the leading columns."""
    chosen: np.ndarray
    """The sampled actions before they are scaled to the environment's units, as (time, envs, actions)."""
    log_probabilities: np.ndarray
    """The log-probability of each sampled action, as (time, envs)."""
    rewards: np.ndarray
    """The environment's rewards, as (time, envs)."""
    terminated: np.ndarray
    """Whether the step reached a terminal state, as (time, envs)."""
    truncated: np.ndarray
    """Whether the step reached the time limit, as (time, envs)."""


@kernel
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    """Copy one contiguous array into another. Numba's own array assignment is slow to compile and to run."""
    flat, place = source.ravel(), target.ravel()
    for index in range(len(flat)):
        place[index] = flat[index]


@kernel
def _play(
    state: LoopState,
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
    """Play from step `time` until the rollout is complete or the loop cannot advance, and return the step reached."""
    log_std, weights = parameters[: layout.policy_start], parameters[layout.policy_start : layout.critic_start]
    sizes, every_env = layout.policy_sizes, np.arange(len(state.inputs))
    while time < len(noise) and can_advance(state):
        seen = scaled(scaler, state.inputs, learn)
        outputs = mlp.predict(weights, sizes, layout.relu, gather(seen, every_env, sizes[0]))
        chosen, log_probabilities = sampling.choose(outputs, log_std, layout.choices, noise[time])
        _copy(seen, steps.inputs[time])
        _copy(chosen, steps.chosen[time])
        _copy(log_probabilities, steps.log_probabilities[time])
        ends = steps.terminated[time], steps.truncated[time]
        advance(state, step, reset, chosen, actions[time], steps.rewards[time], ends[0], ends[1], reached[time])
        time += 1
    return time


def play(
    loop: CompiledLoop, path: CompiledPath, scaler: Scaler, learn: bool, noise: np.ndarray
) -> tuple[Steps, np.ndarray]:
    """Play one step of every environment for each entry of `noise`, the exploration noise of shape (time, envs, ...).

    Return the steps, and the unnormalised inputs that each step led to before any reset, with shape (time, envs, critic
    inputs). With `learn`, the running statistics of `scaler` are updated at every step.
    """
    shape, layout = noise.shape[:2], path.layout
    inputs, reached = np.empty((2, *shape, layout.critic_sizes[0]), np.float32)
    chosen = np.empty((*shape, layout.policy_start + len(layout.choices)), np.float32)
    steps = Steps(inputs, chosen, np.empty(shape, np.float32), np.empty(shape), *np.empty((2, *shape), bool))
    actions, time = np.empty(chosen.shape), 0
    while time < len(noise):
        taken: list[np.ndarray] = []
        with loop.lent(taken) as state:
            policy = path.parameters, layout, scaler, learn, noise
            start, time = time, _play(state, loop.step, loop.reset, *policy, time, steps, actions, reached)
            taken.extend(actions[start:time])
    return steps, reached
