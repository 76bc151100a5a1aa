"""Makes PPO's policy obey a task's mirror symmetry, by tying its weights in pairs.

Each hidden unit gets a partner that responds to the mirror image of its inputs. The network then answers mirrored
inputs with mirrored actions (van der Pol et al., 2020), and one step teaches both sides. It stays a plain MLP, so
acting and exporting cost no more than before.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from rlcore.envs.mirror import Mirror, Reflection, joined
from rlcore.support.tensor_file import Arrays


def input_reflection(mirror: Mirror, history: int) -> Reflection:
    """Return the reflection of the policy's inputs: an observation, and `history` earlier observations and actions."""
    return joined([mirror.observation, *[mirror.observation, mirror.action] * history])


def weight_reflections(inputs: Reflection, hidden: Sequence[int], actions: Reflection) -> dict[str, Reflection]:
    """Return the reflection under which each of a symmetric policy's flattened arrays is unchanged, by its name."""
    units = [Reflection(np.arange(width)[::-1], np.ones(width)) for width in hidden]
    reflections = {"policy.log_std": actions._replace(signs=np.abs(actions.signs))}
    for layer, (below, above) in enumerate(pairwise([inputs, *units, actions])):
        order = np.add.outer(above.order * len(below.order), below.order).ravel()
        reflections[f"policy.net.{2 * layer}.weight"] = Reflection(order, np.outer(above.signs, below.signs).ravel())
        reflections[f"policy.net.{2 * layer}.bias"] = above
    return reflections


def made_symmetric(arrays: Arrays, reflections: dict[str, Reflection]) -> Arrays:
    """Return `arrays` with one weight of each pair copied to the other. Averaging them would shrink the weights."""
    result = dict(arrays)
    for name, reflection in reflections.items():
        own, place = arrays[name].ravel(), np.sign(np.arange(arrays[name].size) - reflection.order)
        flat = np.choose(place + 1, [own, (own + reflection(own)) / 2, reflection(own)])
        result[name] = flat.reshape(arrays[name].shape).astype(np.float32)
    return result


def is_symmetric(arrays: Arrays, reflections: dict[str, Reflection]) -> bool:
    """Return whether the policy in `arrays` has tied weights, to within rounding."""
    return all(np.allclose(x(arrays[name].ravel()), arrays[name].ravel(), atol=1e-3) for name, x in reflections.items())


def pool_with_mirror_image(moments: np.ndarray, inputs: Reflection) -> None:
    """Change the `moments` of the policy's inputs in place, to those of their data and its mirror image."""
    _, mean, variance = moments[:, : len(inputs.order)]
    variance[:] = (variance + variance[inputs.order]) / 2 + np.square((mean - inputs(mean)) / 2)
    mean[:] = (mean + inputs(mean)) / 2
