"""Muon (Jordan et al., 2024), which moves a weight matrix equally far along all directions of its mean gradient.

Adam's steps are nearly of low rank, so a few directions use up an update's KL. Muon's teach more for the same KL.
"""

import math
from typing import Any

import numpy as np

from rlcore.support.jit import kernel

f32 = np.float32
NEWTON_SCHULZ, ROUNDS = (3.4445, -4.775, 2.0315), 5  # these bring all but the least singular values near to 1
SIZE = 0.2  # the root mean square of a step's entries, which is about that of Adam's (Liu et al., 2025)


@kernel
def direction(momentum: np.ndarray) -> np.ndarray:
    """Return the step, before the learning rate, for a float32 matrix whose gradient has the mean `momentum`."""
    is_tall = momentum.shape[0] > momentum.shape[1]
    x = np.ascontiguousarray(momentum.T) if is_tall else momentum.copy()
    x /= f32(math.sqrt(np.dot(x.ravel(), x.ravel())) + 1e-12)
    for _ in range(ROUNDS):
        gram = np.dot(x, x.T)
        factor = f32(NEWTON_SCHULZ[1]) * gram + f32(NEWTON_SCHULZ[2]) * np.dot(gram, gram)
        for index in range(len(factor)):
            factor[index, index] += f32(NEWTON_SCHULZ[0])
        x = np.dot(factor, x)
    x *= f32(SIZE * math.sqrt(x.shape[1]))
    return np.ascontiguousarray(x.T) if is_tall else x


def direction_of_tensor(momentum: Any) -> Any:
    """Return `direction` for a torch tensor."""
    if momentum.shape[0] > momentum.shape[1]:
        return direction_of_tensor(momentum.T).T
    x = momentum / (momentum.norm() + 1e-12)
    for _ in range(ROUNDS):
        gram = x @ x.T
        x = NEWTON_SCHULZ[0] * x + (NEWTON_SCHULZ[1] * gram + NEWTON_SCHULZ[2] * gram @ gram) @ x
    return SIZE * math.sqrt(x.shape[1]) * x
