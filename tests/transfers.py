"""Counting what would cross between a GPU and the host."""

from collections import Counter

from torch.overrides import TorchFunctionMode


class Transfers(TorchFunctionMode):
    """Counts the calls that would copy between a GPU and the host, or make the host wait."""

    NAMES = (
        "cpu",
        "numpy",
        "item",
        "tolist",
        "tensor",
        "as_tensor",
        "nonzero",
        "__bool__",
        "__int__",
        "__float__",
        "__array__",
    )

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.counts.update([function.__name__] if function.__name__ in self.NAMES else [])
        return function(*args, **(kwargs or {}))
