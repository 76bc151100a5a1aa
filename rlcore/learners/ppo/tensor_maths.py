"""Torch versions of PPO's NumPy maths, for rollouts that stay on a device.

No function branches on a tensor's value, so none makes the host wait for the device. Tests compare the results with
those of `policies.normalise`, `learners.sampling` and `ppo.maths`.
"""

import math

import torch
from torch import Tensor

from rlcore.learners.sampling import HALF_LOG_TWO_PI
from rlcore.policies.normalise import CLIP, ROUNDING


def update_moments(moments: Tensor, batch: Tensor) -> None:
    """Add `batch`, of shape (n, size), in place to `moments`: each column's count, mean and variance, as (3, size)."""
    count, mean, variance = moments
    batch_variance, batch_mean = torch.var_mean(batch.double(), dim=0, correction=0)
    gap, share = batch_mean - mean, len(batch) / (count + len(batch))
    variance.copy_((1 - share) * (variance + share * gap**2) + share * batch_variance)
    mean += share * gap
    count += len(batch)


def _has_varied(moments: Tensor, epsilon: float) -> Tensor:
    return moments[2] > (-1.0 if epsilon else (ROUNDING * moments[1]) ** 2)


def normalise(moments: Tensor, batch: Tensor, epsilon: float) -> Tensor:
    """Return `batch`, of shape (n, size), standardised by `moments` and clipped. A constant column becomes zero."""
    count, mean, variance = moments
    scale = torch.where(_has_varied(moments, epsilon), (variance + epsilon).rsqrt(), 0.0)
    limit = torch.where(count > 0, CLIP, math.inf)
    return ((batch - mean) * scale).float().clamp(-limit, limit)


def normalise_rewards(moments: Tensor, rewards: Tensor, epsilon: float) -> Tensor:
    """Return `rewards`, divided by the return's standard deviation and clipped. `moments` has shape (3, 1)."""
    _, mean, variance = moments
    steady = torch.where(mean != 0, mean.abs(), 1.0)
    return (rewards / torch.where(_has_varied(moments, epsilon), (variance + epsilon).sqrt(), steady)).clamp(
        -CLIP, CLIP
    )


def history_differences(batch: Tensor, columns: Tensor) -> Tensor:
    """Return `batch`, of shape (n, inputs), with each earlier observation replaced by the change that followed it.

    `columns` has shape (frames, features), and gives the columns of each observation, with the newest first.
    """
    if len(columns) == 1:
        return batch
    frames = batch[:, columns]
    steps = (frames[:, :-1] - frames[:, 1:]) * (frames[:, 1:] != 0).any(2, keepdim=True)
    return batch.index_copy(1, columns[1:].flatten(), steps.flatten(1))


def choose(outputs: Tensor, log_std: Tensor, choices: list[int], noise: Tensor) -> tuple[Tensor, Tensor]:
    """Return unscaled actions, with shape (n, action size), and their log-probabilities, as `sampling.choose` does."""
    if not choices:
        return outputs + log_std.exp() * noise, -(0.5 * noise**2 + log_std + HALF_LOG_TWO_PI).sum(1)
    picks = [part.argmax(1, keepdim=True) for part in (outputs + noise).split(choices, dim=1)]
    parts = zip(outputs.split(choices, dim=1), picks, strict=True)
    return torch.cat(picks, 1).float(), torch.cat([x.log_softmax(1).gather(1, pick) for x, pick in parts], 1).sum(1)


def advantages(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    gamma: float,
    gae_lambda: float,
) -> Tensor:
    """Return generalised advantage estimates, as `maths.advantages` does. All tensors have shape (time, envs)."""
    estimates = rewards + gamma * next_values * ~terminated - values
    carried = ~(terminated | truncated) * torch.full_like(estimates, gamma * gae_lambda)
    for time in range(len(estimates) - 2, -1, -1):
        estimates[time].addcmul_(carried[time], estimates[time + 1])
    return estimates


def running_returns(rewards: Tensor, ended: Tensor, gamma: float, carried: Tensor) -> Tensor:
    """Return `maths.running_returns` for tensors of shape (time, envs), and update `carried` in place."""
    returns, decays = rewards.double().clone(), ~ended * carried.new_full((), gamma)
    returns[0].add_(gamma * carried)
    for time in range(1, len(rewards)):
        returns[time].add_(decays[time - 1] * returns[time - 1])
    carried.copy_(returns[-1]).masked_fill_(ended[-1], 0)
    return returns
