"""Named arrays and a JSON description in one checksummed safetensors file. Reading runs no code."""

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
    """A file is cut short, altered or not of this format."""


def write_tensors(
    path: Path, arrays: Mapping[str, np.ndarray], description: Any = None, *, durable: bool = True
) -> None:
    write_atomically(path, tensor_bytes(arrays, description), durable=durable)


def tensor_bytes(arrays: Mapping[str, np.ndarray], description: Any = None) -> bytes:
    packed = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(description)
    # One metadata entry, because safetensors writes several in a random order.
    return safetensors.numpy.save(packed, {"rlcore": f"{_checksum(packed, text)} {text}"})


def read_tensors(path: Path) -> tuple[Arrays, Any]:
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
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def under_prefix(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    start = f"{prefix}."
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}


def copy_into(targets: Mapping[str, np.ndarray], arrays: Mapping[str, np.ndarray]) -> None:
    """Overwrite each of `targets` in place with the saved array of its name."""
    for name, target in targets.items():
        if arrays[name].shape != target.shape:
            raise ValueError(f"{name} has shape {arrays[name].shape}, expected {target.shape}")
        target[...] = arrays[name]
