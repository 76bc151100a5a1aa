"""PPO's whole update in one compiled call, which computes the loss's gradient by hand and then applies Adam.

`torch_path` defines what is computed, and tests check that this module gives the same results.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from rlcore.envs.mirror import Reflection
from rlcore.learners.ppo import mlp, muon
from rlcore.learners.ppo.config import ADAM_BETAS, ADAM_EPSILON, SATURATION, STATISTICS, Samples, UpdateSettings
from rlcore.learners.ppo.ranks import minibatch_parts
from rlcore.learners.sampling import HALF_LOG_TWO_PI, log_sum_exp
from rlcore.support.jit import kernel
from rlcore.support.team import ALONE, Team
from rlcore.support.tensor_file import Arrays, copy_into

f32 = np.float32
_POLICY_LOSS, _VALUE_LOSS, _ENTROPY, _APPROX_KL, _CLIP_FRACTION, _GRADIENT_NORM = range(len(STATISTICS))
_STATISTICS = len(STATISTICS)
POLICY, CRITIC = range(2)


class Layout(NamedTuple):
    """Describes the flat parameter vector: the log standard deviations, the policy's MLP, the critic's MLP, and the
    matrix that turns the policy's last hidden layer into estimates of the input columns `estimated`.

    The two `sizes` are layer widths, from input to output. `choices` has the number of choices of each part of a
    discrete action, and is empty for continuous actions. `by_muon` has the start and the shape of each matrix that Muon
    moves in place of Adam, with shape (matrices, 3).
    """

    policy_start: int
    critic_start: int
    critic_end: int
    policy_sizes: np.ndarray
    critic_sizes: np.ndarray
    relu: bool
    choices: np.ndarray
    by_muon: np.ndarray
    estimated: np.ndarray


@kernel
def _surrogate(log_ratio: float, advantage: float, clip: float, statistics: np.ndarray) -> float:
    """Add one sample to `statistics`, and return the clipped loss's derivative by the sample's log-probability."""
    ratio = math.exp(log_ratio)
    plain, clipped = ratio * advantage, min(max(ratio, 1 - clip), 1 + clip) * advantage
    statistics[_POLICY_LOSS] -= min(plain, clipped)
    statistics[_APPROX_KL] += ratio - 1 - log_ratio
    statistics[_CLIP_FRACTION] += abs(ratio - 1) > clip
    return 0.0 if clipped < plain else -plain


@kernel
def _gaussian_errors(
    means: np.ndarray,
    log_std: np.ndarray,
    samples: Samples,
    picked: np.ndarray,
    settings: UpdateSettings,
    by_log_std: np.ndarray,
    statistics: np.ndarray,
) -> np.ndarray:
    rows, size = means.shape
    errors, inverse_std = np.empty_like(means), np.exp(-log_std)
    constant = log_std.sum() + size * HALF_LOG_TWO_PI
    by_log_std[:] = -settings.entropy_weight
    statistics[_ENTROPY] = rows * (constant + size / 2)
    for row, sample in enumerate(picked):
        log_ratio = -constant - samples.log_probabilities[sample]
        for part in range(size):
            errors[row, part] = (samples.actions[sample, part] - means[row, part]) * inverse_std[part]
            log_ratio -= 0.5 * errors[row, part] ** 2
        slope = _surrogate(log_ratio, samples.advantages[sample], settings.clip, statistics) / rows
        for part in range(size):
            by_log_std[part] += slope * (errors[row, part] ** 2 - 1)
            errors[row, part] *= slope * inverse_std[part]
            if settings.saturation_weight and abs(means[row, part]) > SATURATION:
                excess = means[row, part] - math.copysign(SATURATION, means[row, part])
                errors[row, part] += 2 * settings.saturation_weight * excess / rows
    return errors


@kernel
def _categorical_errors(
    logits: np.ndarray,
    choices: np.ndarray,
    samples: Samples,
    picked: np.ndarray,
    settings: UpdateSettings,
    statistics: np.ndarray,
) -> np.ndarray:
    rows, width = logits.shape
    errors, starts = np.empty_like(logits), np.cumsum(choices) - choices
    log_p, p, entropies = np.empty(width), np.empty(width), np.empty(len(choices))
    for row, sample in enumerate(picked):
        log_ratio = -np.float64(samples.log_probabilities[sample])
        for part, start in enumerate(starts):
            normaliser = log_sum_exp(logits[row, start : start + choices[part]])
            entropies[part] = 0.0
            for index in range(start, start + choices[part]):
                log_p[index] = logits[row, index] - normaliser
                p[index] = math.exp(log_p[index])
                entropies[part] -= p[index] * log_p[index]
            log_ratio += log_p[start + int(samples.actions[sample, part])]
            statistics[_ENTROPY] += entropies[part]
        slope = _surrogate(log_ratio, samples.advantages[sample], settings.clip, statistics)
        for part, start in enumerate(starts):
            for index in range(start, start + choices[part]):
                taken = index - start == samples.actions[sample, part]
                by_entropy = settings.entropy_weight * p[index] * (log_p[index] + entropies[part])
                errors[row, index] = (slope * (taken - p[index]) + by_entropy) / rows
    return errors


@kernel
def gather(inputs: np.ndarray, picked: np.ndarray, width: int) -> np.ndarray:
    """Return the first `width` columns of the rows `picked` of `inputs`, as a contiguous float32 array."""
    result = np.empty((len(picked), width), f32)
    for row, sample in enumerate(picked):
        for column in range(width):
            result[row, column] = inputs[sample, column]
    return result


@kernel
def _estimate_errors(
    head: np.ndarray,
    hidden: np.ndarray,
    inputs: np.ndarray,
    picked: np.ndarray,
    columns: np.ndarray,
    by_head: np.ndarray,
) -> np.ndarray:
    """Return the derivative of the estimates' mean squared error by `hidden`, and write that by `head`."""
    misses = np.dot(hidden, head.T)
    for row, sample in enumerate(picked):
        for index, column in enumerate(columns):
            misses[row, index] = 2 * (misses[row, index] - inputs[sample, column]) / misses.size
    np.dot(misses.T, hidden, by_head)
    return np.dot(misses, head)


@kernel
def add_gradient(
    parameters: np.ndarray,
    layout: Layout,
    samples: Samples,
    picked: np.ndarray,
    settings: UpdateSettings,
    side: int,
    gradient: np.ndarray,
    statistics: np.ndarray,
) -> None:
    """Write the loss's gradient on the samples `picked` into the part of `gradient` that belongs to one network.

    `side` is `POLICY` or `CRITIC`. That network's statistics, summed over the samples, are added to `statistics`.
    """
    policy_start, critic_start, critic_end, policy_sizes, critic_sizes, relu, choices, _, estimated = layout
    rows, sizes = len(picked), policy_sizes if side == POLICY else critic_sizes
    start, end = (policy_start, critic_start) if side == POLICY else (critic_start, critic_end)
    layers, scratch = mlp.workspace(sizes, rows), mlp.workspace(sizes, rows)
    weights, x = parameters[start:end], gather(samples.inputs, picked, sizes[0])
    errors = mlp.forward(weights, sizes, relu, x, layers)
    if side == CRITIC:
        for row, sample in enumerate(picked):
            miss = errors[row, 0] - samples.value_targets[sample]
            statistics[_VALUE_LOSS] += miss * miss
            errors[row, 0] = 2 * settings.value_weight * miss / rows
    elif len(choices):
        errors = _categorical_errors(errors, choices, samples, picked, settings, statistics)
    else:
        log_std, by_log_std = parameters[:policy_start], gradient[:policy_start]
        errors = _gaussian_errors(errors, log_std, samples, picked, settings, by_log_std, statistics)
    by_hidden = np.zeros((0, 0), f32)
    if side == POLICY and len(estimated):
        hidden, shape = layers[-2, : rows * sizes[-2]].reshape(rows, -1), (len(estimated), sizes[-2])
        head, by_head = parameters[critic_end:].reshape(shape), gradient[critic_end:].reshape(shape)
        by_hidden = _estimate_errors(head, hidden, samples.inputs, picked, estimated, by_head)
    mlp.backward(weights, sizes, relu, x, layers, errors, by_hidden, scratch, gradient[start:end])


@kernel
def _adam(state: np.ndarray, gradient: np.ndarray, scale: np.float32, rate: float, step: int) -> None:
    parameters, mean, square = state[0], state[1], state[2]
    step_size = f32(rate / (1 - ADAM_BETAS[0] ** step))
    correction = f32(1 / math.sqrt(1 - ADAM_BETAS[1] ** step))
    for index in range(len(gradient)):
        g = gradient[index] * scale
        mean[index] += f32(1 - ADAM_BETAS[0]) * (g - mean[index])
        square[index] += f32(1 - ADAM_BETAS[1]) * (g * g - square[index])
        parameters[index] -= step_size * mean[index] / (np.sqrt(square[index]) * correction + f32(ADAM_EPSILON))


@kernel
def _share(gradient: np.ndarray, partners: np.ndarray, signs: np.ndarray) -> None:
    """Give the two weights of each tied pair the mean of their gradients."""
    for index, partner in enumerate(partners):
        if index <= partner:
            gradient[index] = (gradient[index] + signs[index] * gradient[partner]) / 2
            gradient[partner] = signs[index] * gradient[index]


@kernel
def _descend(
    state: np.ndarray,
    step: int,
    layout: Layout,
    gradient: np.ndarray,
    means: np.ndarray,
    settings: UpdateSettings,
    ties: tuple[np.ndarray, np.ndarray],
    totals: np.ndarray,
) -> None:
    """Take the step number `step`, and add a minibatch's mean statistics and its gradient's norm to `totals`."""
    _share(gradient, *ties)
    norm = math.sqrt(np.dot(gradient, gradient))
    totals[:_GRADIENT_NORM] += means[:_GRADIENT_NORM]
    totals[_GRADIENT_NORM] += norm
    before = state[0].copy() if len(layout.by_muon) else state[0]
    _adam(state, gradient, f32(min(settings.max_gradient_norm / (norm + 1e-6), 1.0)), settings.learning_rate, step)
    for start, rows, columns in layout.by_muon:  # Adam's mean gradient is Muon's momentum
        direction = muon.direction(state[1, start : start + rows * columns].reshape(rows, columns))
        for index, entry in enumerate(direction.ravel()):
            state[0, start + index] = before[start + index] - f32(settings.learning_rate) * entry


@kernel
def _update(
    state: np.ndarray,
    step: int,
    layout: Layout,
    samples: Samples,
    orders: np.ndarray,
    settings: UpdateSettings,
    ties: tuple[np.ndarray, np.ndarray],
) -> tuple[np.ndarray, int]:
    totals, sums, taken = np.zeros(_STATISTICS), np.zeros(_STATISTICS), 0
    gradient = np.empty(state.shape[1], f32)
    for order in orders:
        for start in range(0, len(order), settings.minibatch):
            picked = order[start : start + settings.minibatch]
            sums[:] = 0
            for side in range(CRITIC + 1):
                add_gradient(state[0], layout, samples, picked, settings, side, gradient, sums)
            if taken and sums[_APPROX_KL] / len(picked) > settings.target_kl:
                return totals, taken
            taken += 1
            _descend(state, step + taken, layout, gradient, sums / len(picked), settings, ties, totals)
    return totals, taken


class CompiledPath:
    """PPO's two MLPs and their optimiser as Numba kernels. This is the default on a CPU, and it needs no torch."""

    ties: Reflection | None = None
    """The reflection of the policy's flattened parameters under which updates keep them unchanged, if there is one."""

    def __init__(
        self, weights: Arrays, relu: bool, choices: np.ndarray, by_muon: Collection[str], estimated: np.ndarray
    ) -> None:
        """`weights` must have the names, shapes and order of the parameters of `torch_path.ActorCritic`.

        `by_muon` names those that Muon moves, and `estimated` is as in `Layout`.
        """
        ends = np.cumsum([array.size for array in weights.values()])
        self._state = np.zeros((3, ends[-1]), f32)  # the parameters and Adam's two moments
        self._step = np.zeros((), f32)
        self._named: Arrays = {}
        for index, ((name, array), end) in enumerate(zip(weights.items(), ends, strict=True)):
            views = self._state[:, end - array.size : end].reshape(3, *array.shape)
            self._named[name] = views[0]
            self._named[f"optimiser.{index}.exp_avg"], self._named[f"optimiser.{index}.exp_avg_sq"] = views[1:]
            self._named[f"optimiser.{index}.step"] = self._step
            views[0] = array

        def sizes(net: str) -> np.ndarray:
            layers = [array for name, array in weights.items() if name.startswith(net) and array.ndim == 2]
            return np.array([layers[0].shape[1], *(len(layer) for layer in layers)])

        policy_start = weights["policy.log_std"].size
        critic_start = sum(array.size for name, array in weights.items() if name.startswith("policy"))
        spans = [
            (end - x.size, *x.shape) for (name, x), end in zip(weights.items(), ends, strict=True) if name in by_muon
        ]
        matrices = np.array(spans, np.int64).reshape(-1, 3)
        starts = policy_start, critic_start, int(ends[-1]) - len(estimated) * int(sizes("policy")[-2])
        self.layout = Layout(*starts, sizes("policy"), sizes("critic"), relu, choices, matrices, estimated)
        self.parameters = self._state[0]
        self.log_std, self._policy, self._critic, _ = np.split(self.parameters, starts)

    def policy_outputs(self, inputs: np.ndarray) -> np.ndarray:
        """Return the action means or logits, with shape (n, outputs), for normalised inputs of shape (n, inputs)."""
        return mlp.predict(self._policy, self.layout.policy_sizes, self.layout.relu, inputs)

    def values(self, inputs: np.ndarray) -> np.ndarray:
        """Return the critic's values, with shape (n,), for normalised inputs of shape (n, critic inputs)."""
        return mlp.predict(self._critic, self.layout.critic_sizes, self.layout.relu, inputs)[:, 0]

    def update(
        self, samples: Samples, orders: np.ndarray, settings: UpdateSettings, team: Team = ALONE
    ) -> tuple[np.ndarray, int]:
        """Train for one epoch on each row of `orders`, which has shape (epochs, samples).

        Return the `STATISTICS` summed over the gradient steps, and the number of those steps.
        """
        ties = (self.ties.order, self.ties.signs) if self.ties else (np.zeros(0, np.int64), np.zeros(0))
        if team.size > 1:
            totals, taken = self._update_together(samples, orders, settings, ties, team)
        else:
            totals, taken = _update(self._state, int(self._step), self.layout, samples, orders, settings, ties)
        self._step += taken
        return totals, taken

    def _update_together(
        self,
        samples: Samples,
        orders: np.ndarray,
        settings: UpdateSettings,
        ties: tuple[np.ndarray, np.ndarray],
        team: Team,
    ) -> tuple[np.ndarray, int]:
        """Do what `_update` does, with each minibatch's gradient and statistics averaged over the ranks."""
        totals, taken = np.zeros(_STATISTICS), 0
        message = np.empty(len(self.parameters) + _STATISTICS, f32)  # one array, since each message costs a wait
        gradient, means = np.split(message, [-_STATISTICS])
        for picked, share in minibatch_parts(orders, settings.minibatch, team):
            sums = np.zeros(_STATISTICS)
            for side in (POLICY, CRITIC):
                add_gradient(self.parameters, self.layout, samples, picked, settings, side, gradient, sums)
            means[:] = sums / len(picked)
            message *= share
            team.sum(message)
            if taken and means[_APPROX_KL] > settings.target_kl:
                break
            taken += 1
            step = int(self._step) + taken
            _descend(self._state, step, self.layout, gradient, means.astype(float), settings, ties, totals)
        return totals, taken

    def shrink_policy(self, factor: float) -> None:
        """Multiply the weight matrices of the policy's layers by `factor`."""
        for name, array in self._named.items():
            if name.startswith("policy.") and array.ndim > 1:
                array *= factor

    def save(self) -> Arrays:
        """Return copies of the weights and of Adam's state, under the names that `TorchPath` uses."""
        return {name: array.copy() for name, array in self._named.items()}

    def load(self, arrays: Arrays) -> None:
        """Restore the weights and Adam's state from arrays that either path has saved."""
        # Torch has no optimiser state before its first step, nor ever for an empty parameter.
        optional = {name for name in self._named if name.startswith("optimiser.") and name not in arrays}
        copy_into({name: array for name, array in self._named.items() if name not in optional}, arrays)
