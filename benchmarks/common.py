"""What the benchmarks share."""

import tempfile
import time

import numpy as np

import rlcore


def run(preset: str, seed: int, changes: dict | None = None) -> dict:
    """A run's summary, with its CPU seconds and its last metrics."""
    records, started = [], time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        config = rlcore.load_config(preset, {"evaluation.maps": False} | (changes or {}), seed=seed)
        summary = rlcore.run(config, folder, track=False, watch=lambda _, record: records.append(record))
    latest = {name: value for record in records[1:] for name, value in record["metrics"].items()}
    return summary | latest | {"seconds": time.process_time() - started}


def column(runs: list[dict], key: str) -> np.ndarray:
    return np.array([result[key] for result in runs])


def markdown(rows: list[dict]) -> str:
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
