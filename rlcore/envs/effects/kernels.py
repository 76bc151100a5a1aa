"""The arithmetic of the effects, as compiled kernels that `EffectsBatch` and the compiled loop both call.

Each effect is a pass of its own over all environments. Within one pass, the compiler would fuse a product and a sum
into one instruction, which rounds differently and would change the results of stored runs.
"""

from typing import NamedTuple

import numpy as np

from rlcore.envs import noise
from rlcore.envs.effects.kinds import MAX_DELAY
from rlcore.support.jit import kernel

DEPTH = MAX_DELAY + 2
"""The number of steps that a delay remembers: the present, the longest delay, and one more to interpolate with."""
DELAY, GAIN, NOISE = range(3)
"""The order of the effects on an action in `Signal.active` and `Signal.levels`."""
BIAS = GAIN
"""An observation has a bias where an action has a gain."""
_OWN_STREAM = 1 << 62  # keeps this noise apart from that of a compiled environment, which has the same seed


class Signal(NamedTuple):
    """The state of the effects on one flattened signal, which is the action or one array of the observation."""

    active: tuple[bool, ...]
    """Whether the config has a delay, a gain or bias, and noise."""
    levels: np.ndarray
    """The strength of those three effects in each episode, with shape (envs, 3, channels). Delays are in steps."""
    past: np.ndarray
    """A ring buffer of the signal before any effect, with shape (envs, DEPTH, channels). Only a delay needs it."""


class Actuators(NamedTuple):
    """The effects on the actions, and what they must know of the action space."""

    signal: Signal
    """The state of the delay, the gain and the noise."""
    bounds: np.ndarray
    """The rows of `ActionMap.bounds`: scale, centre, low and high, or for discrete actions the first choice alone."""
    choices: np.ndarray
    """The number of choices of each discrete action, with shape (actions,). It is empty for continuous actions."""
    pads_with_zero: bool
    """Whether a delayed actuator gets zero, in place of the episode's first action, until that action arrives."""
    clips: bool
    """Whether continuous actions are clipped to their space after the effects."""


class Clock(NamedTuple):
    """The progress of each environment's episode, which all effects share."""

    elapsed: np.ndarray
    """The steps taken in the episode, with shape (envs,)."""
    streams: np.ndarray
    """The state of the random stream from which the episode's noise is drawn, as (envs,) uint64."""


@kernel
def restart(clock: Clock, envs: np.ndarray, seeds: np.ndarray) -> None:
    """Set the effects' step counter to zero, and seed their noise anew, for each environment whose index is in `envs`.

    `seeds` has an episode seed for every environment of the batch, and only those of `envs` are read.
    """
    for env in envs:
        clock.elapsed[env], clock.streams[env] = 0, np.uint64(seeds[env]) + np.uint64(_OWN_STREAM)


@kernel
def _delayed(signal: Signal, now: np.ndarray, elapsed: np.ndarray, pads_with_zero: bool | np.bool_) -> np.ndarray:
    """Remember `now`, and return the delayed signal as float64. A fractional delay interpolates between two steps."""
    if not signal.active[DELAY]:
        return now.astype(np.float64)
    past, levels, result = signal.past, signal.levels, np.empty(now.shape)
    for env in range(len(now)):
        for channel in range(now.shape[1]):
            past[env, elapsed[env] % DEPTH, channel] = now[env, channel]
            whole = int(levels[env, DELAY, channel])
            due, share = elapsed[env] - whole, levels[env, DELAY, channel] - whole
            # The difference below is taken in the signal's own precision.
            newer = now.dtype.type(past[env, max(due, 0) % DEPTH, channel] * (due >= 0 or not pads_with_zero))
            older = now.dtype.type(past[env, max(due - 1, 0) % DEPTH, channel] * (due >= 1 or not pads_with_zero))
            result[env, channel] = newer + share * (older - newer) if share else newer
    return result


@kernel
def _add_noise(values: np.ndarray, levels: np.ndarray, scale: np.ndarray, clock: Clock, drawing: np.ndarray) -> None:
    """Add Gaussian noise with the deviation `levels[:, NOISE] * scale`, in the environments where `drawing` is True."""
    draws = noise.normals(clock.streams, drawing, values.shape[1])
    for env in range(len(values)):
        for channel in range(values.shape[1]):
            draws[env, channel] *= levels[env, NOISE, channel] * scale[channel]
    for env in range(len(values)):
        for channel in range(values.shape[1]):
            values[env, channel] += draws[env, channel]


@kernel
def actuate(actuators: Actuators, actions: np.ndarray, clock: Clock, running: np.ndarray) -> np.ndarray:
    """Return the actions that reach the actuators after the delay, the gain, the noise and clipping, in that order.

    `actions` is (envs, actions) float32 or float64 in the environment's units, and the result is float64 of that
    shape. Noise is only drawn where `running`, of shape (envs,), is True.
    """
    signal, bounds, choices = actuators.signal, actuators.bounds, actuators.choices
    applied, levels = _delayed(signal, actions, clock.elapsed, actuators.pads_with_zero), signal.levels
    envs, channels = applied.shape
    if signal.active[GAIN]:
        for env in range(envs):
            for channel in range(channels):
                applied[env, channel] *= levels[env, GAIN, channel]
    if signal.active[NOISE] and len(choices):
        slips = noise.uniforms(clock.streams, running, channels)
        picks = noise.uniforms(clock.streams, running, channels)
        for env in range(envs):
            for channel in range(channels):
                if slips[env, channel] < levels[env, NOISE, channel]:
                    applied[env, channel] = np.floor(picks[env, channel] * choices[channel]) + bounds[0, channel]
    elif signal.active[NOISE]:
        _add_noise(applied, levels, bounds[0], clock, running)
    if actuators.clips:
        for env in range(envs):
            for channel in range(channels):
                low, high = bounds[2, channel], bounds[3, channel]
                applied[env, channel] = np.minimum(np.maximum(applied[env, channel], low), high)
    return applied


@kernel
def sense(sensor: Signal, clean: np.ndarray, clock: Clock, fresh: np.ndarray) -> np.ndarray:
    """Return what a sensor reads after its delay, its bias and its noise, in that order.

    `clean` is (envs, channels) float32 or float64, and the result is float64 of that shape. Only the readings of the
    environments where `fresh`, of shape (envs,), is True have their noise and may be used.
    """
    reading, levels = _delayed(sensor, clean, clock.elapsed, np.bool_(False)), sensor.levels
    if sensor.active[BIAS]:
        for env in range(len(reading)):
            for channel in range(reading.shape[1]):
                reading[env, channel] += levels[env, BIAS, channel]
    if sensor.active[NOISE]:
        _add_noise(reading, levels, np.ones(reading.shape[1]), clock, fresh)
    return reading
