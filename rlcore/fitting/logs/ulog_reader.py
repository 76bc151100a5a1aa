"""Reads a log from PX4's ULog."""

import io
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from pyulog import ULog

from rlcore.config.logs import LogsConfig
from rlcore.fitting.logs.columns import Columns, require_small
from rlcore.fitting.logs.signals import Signal, columns_of_signals, wanted_signals

MAX_FILE_SHARE = 8  # pyulog holds every topic in memory, and a file may be this many times the limit of a table


def read_ulog(path: Path, config: LogsConfig) -> Columns:
    """Return the columns that `config` names, whose titles are `TOPIC/FIELD`, `TOPIC.1/FIELD` or `parameters/NAME`."""
    require_small(path, path.stat().st_size // MAX_FILE_SHARE)
    with redirect_stdout(io.StringIO()):
        log = ULog(str(path))
    signals = {f"parameters/{name}": Signal(None, np.array([x])) for name, x in log.initial_parameters.items()}
    for topic in log.data_list:
        name, sampled = topic.name + f".{topic.multi_id}" * bool(topic.multi_id), topic.data.get("timestamp_sample")
        seconds = (sampled if sampled is not None and sampled.all() else topic.data["timestamp"]) / 1e6
        for field, values in topic.data.items():
            if not field.startswith(("timestamp", "_padding")):
                signals[f"{name}/{field}"] = Signal(seconds, values)
    wanted = {title: _without_nan(signals[title]) for title in wanted_signals(path, list(signals), config)}
    return columns_of_signals(path, wanted, config, ())


def _without_nan(signal: Signal) -> Signal:
    known = ~np.isnan(values := signal.values.astype(float))
    return signal if signal.seconds is None else Signal(signal.seconds[known], values[known])
