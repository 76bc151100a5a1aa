"""What the benchmarks share."""

import re
import tempfile
import time
from pathlib import Path

import numpy as np

import rlcore
from rlcore.runs.folder import RunFolder


def run(preset: str, seed: int, changes: dict | None = None, then=lambda folder: {}) -> dict:
    """A run's summary, its CPU seconds, its latest metrics, and whatever `then(folder)` measures."""
    records, started = [], time.process_time()
    with tempfile.TemporaryDirectory() as folder:
        config = rlcore.load_config(preset, {"evaluation.maps": False} | (changes or {}), seed=seed)
        summary = rlcore.run(config, folder, track=False, watch=lambda _, record: records.append(record))
        latest = {name: value for record in records[1:] for name, value in record["metrics"].items()}
        facts = {"seconds": time.process_time() - started, "random_return": RunFolder(folder).manifest["random_return"]}
        return summary | latest | facts | then(RunFolder(folder))


def column(runs: list[dict], key: str) -> np.ndarray:
    return np.array([result[key] for result in runs])


def markdown(rows: list[dict]) -> str:
    lines = [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def around_figures(page: Path, name: str) -> list[str]:
    """The page before, between and after its markers of that name."""
    return re.split(rf"(?s)(?<=<!-- {name} -->\n)(.*?)(?=<!-- end -->)", page.read_text(), maxsplit=1)


def write_figures(page: Path, name: str, text: str) -> None:
    before, _, after = around_figures(page, name)
    page.write_text(f"{before}{text}\n{after}")
