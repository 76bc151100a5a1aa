"""Stores named NumPy arrays and a JSON description in one checksummed safetensors file. Reading one runs no code."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from rlcore.errors import InputError
from rlcore.support.files import write_atomically

Arrays = dict[str, np.ndarray]


class DamagedFileError(InputError):
    """Raised when one of rlcore's stored files is truncated, altered or in another format."""


def write_tensors(
    path: Path, arrays: Mapping[str, np.ndarray], description: Any = None, *, durable: bool = True
) -> None:
    """Write arrays and a JSON-serialisable `description` to a file in an output folder, atomically."""
    write_atomically(path, tensor_bytes(arrays, description), durable=durable)


def tensor_bytes(arrays: Mapping[str, np.ndarray], description: Any = None) -> bytes:
    """Return the content of the file that `write_tensors` would write. Equal arguments give equal bytes."""
    packed = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(description)
    # One metadata entry, because safetensors writes several in a random order.
    return safetensors.numpy.save(packed, {"rlcore": f"{_checksum(packed, text)} {text}"})


def read_tensors(path: Path) -> tuple[Arrays, Any]:
    """Return the arrays and the description in a file from `write_tensors`, or raise DamagedFileError."""
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            checksum, _, text = (file.metadata() or {}).get("rlcore", "").partition(" ")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError, TypeError) as error:
        raise DamagedFileError(f"{path} is damaged ({error}).") from error
    if checksum != _checksum(arrays, text):
        raise DamagedFileError(f"{path} is damaged or was not written by rlcore (its checksum differs).")
    return arrays, json.loads(text)


def _checksum(arrays: Arrays, text: str) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def with_prefix(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """Return the arrays with `prefix.` put before each name."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def under_prefix(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """Return the arrays whose names begin with `prefix.`, with that prefix removed."""
    start = f"{prefix}."
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}


def copy_into(targets: Mapping[str, np.ndarray], arrays: Mapping[str, np.ndarray]) -> None:
    """Overwrite each array in `targets` in place with the one of the same name and shape in `arrays`."""
    for name, target in targets.items():
        if arrays[name].shape != target.shape:
            raise ValueError(f"{name} has shape {arrays[name].shape}, expected {target.shape}")
        target[...] = arrays[name]
