"""Finding the images in an observation space, and the columns of the flattened inputs that hold their pixels."""

from typing import NamedTuple

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Text, flatdim

from rlcore.envs.spaces import NO_BOUND, leaves
from rlcore.policies.observer import Spaces

SMALLEST_SIDE = 8
_SETTLED = 1e18  # a sample count so large that no run's observations can move the statistics


class Image(NamedTuple):
    """The position of one image in the flattened inputs."""

    columns: np.ndarray
    """Each pixel's column, with shape (channels, height, width). Earlier frames of a history are further channels."""
    brightest: float | None
    """The largest magnitude that a pixel can have, or None if the space is unbounded."""


def _sides(leaf: Space) -> tuple[int, int] | None:
    """Return the axes of an image's height and width, or None if `leaf` is no image."""
    if not isinstance(leaf, Box) or len(leaf.shape) < (2 if leaf.dtype == np.uint8 else 3):
        return None
    has_channels_last = len(leaf.shape) > 2 and leaf.shape[-1] <= min(leaf.shape[-3:-1])
    if has_channels_last and leaf.shape[-1] == leaf.shape[-2] < leaf.shape[-3]:  # a deep stack of square frames
        has_channels_last = False
    axes = (-3, -2) if has_channels_last else (-2, -1)
    return axes if min(leaf.shape[axis] for axis in axes) >= SMALLEST_SIDE else None


def has_images(space: Space) -> bool:
    """Return whether any part of an observation space is an image.

    An image is a `Box` with at least three axes, or two if it is uint8, whose height and width are at least 8.
    """
    return any(_sides(leaf) for leaf, _ in leaves(space))


def images(spaces: Spaces) -> list[Image]:
    """Return the position of each image of the observation space in the flattened inputs."""
    found, start, frames = [], 0, spaces.observation_columns()
    for leaf, _ in leaves(spaces.observation):
        end = start + (0 if isinstance(leaf, Text) else flatdim(leaf))
        if axes := _sides(leaf):
            columns = np.moveaxis(frames[:, start:end].reshape(-1, *leaf.shape), axes, (-2, -1))
            brightest = np.abs([leaf.low, leaf.high], dtype=float).max()
            found.append(Image(columns.reshape(-1, *columns.shape[-2:]), brightest if brightest < NO_BOUND else None))
        start = end
    return found


def fix_pixel_scales(moments: np.ndarray, spaces: Spaces) -> None:
    """Set `moments`, of shape (3, inputs), in place so that normalising divides pixels by their bound for good.

    A convolution shares its filters between pixels, so all pixels need the same scale rather than running ones.
    """
    for columns, brightest in images(spaces):
        if brightest:
            moments[:, columns.ravel()] = [[_SETTLED], [0], [brightest**2]]
