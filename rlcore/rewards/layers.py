"""The layers that a reward net may contain. A file describes its layers as data, and no others are ever built."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn


class RunningNorm(nn.Module):
    """A layer that standardises its input as (x - mean) / √(var + eps), over a last axis of length `size`.

    The mean and the variance are those of all batches passed to `update` so far. Calling the layer does not change
    them.
    """

    running_mean: torch.Tensor
    running_var: torch.Tensor
    count: torch.Tensor

    def __init__(self, size: int, eps: float = 1e-5) -> None:
        super().__init__()
        self.eps = eps
        self.register_buffer("running_mean", torch.zeros(size))
        self.register_buffer("running_var", torch.ones(size))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (x - self.running_mean) / (self.running_var + self.eps).sqrt()

    def update(self, batch: torch.Tensor) -> None:
        """Add a batch with shape (samples, size) to the running mean and variance."""
        share, gap = self._share(len(batch)), batch.mean(0) - self.running_mean
        self.running_mean += share * gap
        self.running_var += share * (batch.var(0, correction=0) + (1 - share) * gap**2 - self.running_var)
        self.count += len(batch)

    def _share(self, samples: int) -> torch.Tensor:
        """Return the weight of a new batch of `samples` samples in the running statistics."""
        return samples / (self.count + samples)


class EMANorm(RunningNorm):
    """A `RunningNorm` whose statistics are exponential moving averages.

    Batch k, counted from 0, enters them with the weight 1 / Σ_{j≤k} decay^j.
    """

    inv_learning_rate: torch.Tensor
    num_batches: torch.Tensor

    def __init__(self, size: int, eps: float = 1e-5, decay: float = 0.99) -> None:
        super().__init__(size, eps)
        self.decay = decay
        self.register_buffer("inv_learning_rate", torch.zeros(()))
        self.register_buffer("num_batches", torch.zeros((), dtype=torch.int64))

    def _share(self, samples: int) -> torch.Tensor:
        self.inv_learning_rate += self.decay**self.num_batches
        self.num_batches += 1
        return 1 / self.inv_learning_rate


class SqueezeLayer(nn.Module):
    """A layer that turns outputs with shape (batch, 1) into shape (batch,)."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.squeeze(1)


_PLAIN_ACTIVATIONS = "ReLU ReLU6 Tanh Sigmoid SELU SiLU Mish Softsign Hardswish Hardsigmoid LogSigmoid Tanhshrink"

TORCH_LAYERS: dict[str, tuple[str, ...]] = {
    **{f"activation.{name}": () for name in _PLAIN_ACTIVATIONS.split()},
    "activation.LeakyReLU": ("negative_slope",),
    "activation.ELU": ("alpha",),
    "activation.CELU": ("alpha",),
    "activation.GELU": ("approximate",),
    "activation.PReLU": ("num_parameters",),
    "activation.RReLU": ("lower", "upper"),
    "activation.Softplus": ("beta", "threshold"),
    "activation.Hardtanh": ("min_val", "max_val"),
    "activation.Hardshrink": ("lambd",),
    "activation.Softshrink": ("lambd",),
    "linear.Identity": (),
    "linear.Linear": ("in_features", "out_features"),
    "conv.Conv2d": (
        *("in_channels", "out_channels", "kernel_size", "stride"),
        *("padding", "dilation", "groups", "padding_mode"),
    ),
    "dropout.Dropout": ("p",),
    "flatten.Flatten": ("start_dim", "end_dim"),
    "pooling.AdaptiveAvgPool2d": ("output_size",),
    "batchnorm.BatchNorm1d": ("num_features", "eps", "affine"),
    "normalization.LayerNorm": ("normalized_shape", "eps", "elementwise_affine"),
}
"""Maps each allowed torch layer, by its path under `torch.nn.modules`, to the constructor arguments that are stored."""

_CLASSES = {name.partition(".")[2]: getattr(nn, name.partition(".")[2]) for name in TORCH_LAYERS} | {
    "RunningNorm": RunningNorm,
    "EMANorm": EMANorm,
    "SqueezeLayer": SqueezeLayer,
}


def build_layer(description: Mapping[str, Any]) -> Any:
    """Build one layer from a description of the form `{"layer": class name, **constructor arguments}`."""
    arguments = dict(description)
    if arguments.keys() & {"device", "dtype"}:
        raise ValueError("a layer may not choose its device or dtype")
    return _CLASSES[arguments.pop("layer")](**arguments)


def build_layers(descriptions: Sequence[Mapping[str, Any]]) -> nn.Sequential:
    """Build a `Sequential` from one description per layer, each as `build_layer` takes it."""
    return nn.Sequential(*map(build_layer, descriptions))
