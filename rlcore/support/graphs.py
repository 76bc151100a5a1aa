"""Running a function as a CUDA graph. This pays where its many small kernels take longer to launch than to run."""

from collections.abc import Callable

import torch

WARM_UP = 3  # calls, in which libraries and optimisers make what they need


def has_graphs(device: torch.device) -> bool:
    """Return whether `device` supports CUDA graphs."""
    return device.type == "cuda"


def capture(function: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """Run `function` once as a CUDA graph, and return a function that repeats those kernels on the same memory."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.device(device), torch.cuda.graph(graph):
        function()
    graph.replay()
    return graph.replay


class Graphed:
    """Wraps `function(*tensors)` so that, after a few warm-up calls, it is replayed as a CUDA graph.

    The function must change its state in place, branch on no tensor's value, and return nothing. It is called directly
    if `allowed` is False, if the device is no GPU, or if the tensors' shapes differ from the first call's.
    """

    def __init__(self, function: Callable[..., None], device: torch.device, allowed: bool) -> None:
        self._function, self._device = function, device
        self._is_on, self._calls = allowed and has_graphs(device), 0
        self._replay: Callable[[], None] | None = None
        self._held: list[torch.Tensor] = []

    def __call__(self, *tensors: torch.Tensor) -> None:
        self._calls += 1
        if self._calls == 1:
            self._held = [tensor.clone() for tensor in tensors] if self._is_on else []
        fits = self._is_on and all(a.shape == b.shape for a, b in zip(tensors, self._held, strict=True))
        if not fits or self._calls <= WARM_UP:
            return self._function(*tensors)
        for held, tensor in zip(self._held, tensors, strict=True):
            held.copy_(tensor)
        if self._replay:
            return self._replay()
        self._replay = capture(lambda: self._function(*self._held), self._device)
        return None
