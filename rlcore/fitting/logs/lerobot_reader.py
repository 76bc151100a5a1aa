"""Reads a log from the folder of a LeRobot dataset, in the layout of version 2 or 3."""

import json
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from pyarrow import parquet

from rlcore.config.logs import LogsConfig
from rlcore.errors import InputError
from rlcore.fitting.logs.columns import Columns, columns_of_arrays, require_small
from rlcore.fitting.logs.parquet_reader import array_of


def read_lerobot(path: Path, config: LogsConfig) -> Columns:
    """Return the columns that `config` names. An entry of a feature has a title such as `action/elbow_flex.pos`."""
    features = json.loads((path / "meta" / "info.json").read_bytes())["features"]
    if not (files := sorted(path.glob("data/**/*.parquet"))):
        raise InputError(f"{path} has no Parquet files under data/.")
    require_small(path, 8 * sum(parquet.read_metadata(file).num_rows for file in files) * len(config.columns))
    sources: dict[str, tuple[str, int | slice]] = {"time": ("timestamp", slice(None))}
    for name, feature in features.items():
        if feature["dtype"] not in ("video", "image", "string"):
            sources[name] = name, slice(None)
            sources |= {f"{name}/{entry}": (name, place) for place, entry in enumerate(_entries(feature))}

    @cache
    def whole(name: str) -> np.ndarray:
        parts = [array_of(parquet.read_table(file, columns=[name]).column(0), file, name) for file in files]
        return np.concatenate([part.reshape(len(part), -1) for part in parts])

    return columns_of_arrays(path, list(sources), lambda title: whole(sources[title][0])[:, sources[title][1]], config)


def _entries(feature: dict[str, Any]) -> list[str]:
    names = feature.get("names") or []
    names = next(iter(names.values())) if isinstance(names, dict) else names
    return names if isinstance(names, list) and list(feature["shape"]) == [len(names)] else []
