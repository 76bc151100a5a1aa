"""The layers that a reward net may have. Files describe them as data; only these are ever built."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn


class RunningNorm(nn.Module):
    """(x - mean) / √(var + eps), with population moments pooled over every batch of `update`."""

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
        share, gap = self._share(len(batch)), batch.mean(0) - self.running_mean
        self.running_mean += share * gap
        self.running_var += share * (batch.var(0, correction=0) + (1 - share) * gap**2 - self.running_var)
        self.count += len(batch)

    def _share(self, rows: int) -> torch.Tensor:
        """The new batch's weight."""
        return rows / (self.count + rows)


class EMANorm(RunningNorm):
    """The same with older batches fading: batch k, from 0, has weight 1 / Σ_{j≤k} decay^j."""

    inv_learning_rate: torch.Tensor
    num_batches: torch.Tensor

    def __init__(self, size: int, eps: float = 1e-5, decay: float = 0.99) -> None:
        super().__init__(size, eps)
        self.decay = decay
        self.register_buffer("inv_learning_rate", torch.zeros(()))
        self.register_buffer("num_batches", torch.zeros((), dtype=torch.int64))

    def _share(self, rows: int) -> torch.Tensor:
        self.inv_learning_rate += self.decay**self.num_batches
        self.num_batches += 1
        return 1 / self.inv_learning_rate


class SqueezeLayer(nn.Module):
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
"""By their place under `torch.nn.modules`, with the constructor arguments that are kept."""

_CLASSES = {name.partition(".")[2]: getattr(nn, name.partition(".")[2]) for name in TORCH_LAYERS} | {
    "RunningNorm": RunningNorm,
    "EMANorm": EMANorm,
    "SqueezeLayer": SqueezeLayer,
}


def build_layer(description: Mapping[str, Any]) -> Any:
    arguments = dict(description)
    if arguments.keys() & {"device", "dtype"}:
        raise ValueError("a layer may not choose its device or dtype")
    return _CLASSES[arguments.pop("layer")](**arguments)


def build_layers(descriptions: Sequence[Mapping[str, Any]]) -> nn.Sequential:
    return nn.Sequential(*map(build_layer, descriptions))
