"""`Trace`, what a controller saw and commanded at each of its steps, and how it is read from a log file."""

import re
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlcore.config.logs import LogsConfig
from rlcore.errors import InputError
from rlcore.fitting.logs.clock import spacing
from rlcore.fitting.logs.columns import matching_titles
from rlcore.fitting.logs.files import titles_in
from rlcore.fitting.logs.log import read_log
from rlcore.policies.wiring import TARGET, Wiring

FEWEST_STEPS = 20


class Trace(NamedTuple):
    """A controller's steps. Every array has one row for each."""

    time: np.ndarray
    """In seconds from the log's first row."""
    signals: np.ndarray
    """The policy's flattened observation, followed by its outputs. The columns of an inner clock are not used."""
    follows: np.ndarray
    """Whether the row before holds the step before, which it does not after a gap or in a new episode."""

    @classmethod
    def of(cls, time: np.ndarray, signals: np.ndarray, episode: np.ndarray | None = None) -> "Trace":
        """Return the trace of a log's rows, without those that are incomplete or only repeat a held output."""
        episode = np.zeros(len(time)) if episode is None else episode
        kept = np.flatnonzero(np.isfinite(signals).all(1))
        time, signals, episode = time[kept], signals[kept], episode[kept]
        follows = (np.diff(time, prepend=-np.inf) < 1.6 * spacing(time)) & (np.diff(episode, prepend=-1) == 0)
        return cls(time, signals, follows)

    def stretches(self) -> list[np.ndarray]:
        """Return the rows of each run of steps without a gap."""
        return [np.arange(*ends) for ends in pairwise([*np.flatnonzero(~self.follows), len(self.time)])]


def signal_names(wiring: Wiring) -> dict[str, tuple[np.ndarray, list[str]]]:
    """Return the columns in `Trace.signals`, and the entries' names, of each input and of the outputs."""
    outputs = [action.joint or str(number) for number, action in enumerate(wiring.actions)]
    named = {x.name: (x.columns, x.entries) for x in wiring.inputs}
    return named | {TARGET: (wiring.width + np.arange(len(outputs)), outputs)}


def read_trace(path: Path, wiring: Wiring) -> Trace:
    """Read the steps in a log, whose columns are `time` and those that `_titles_of` accepts."""
    titles, signals = titles_in(path, "time"), signal_names(wiring)
    chosen = [x for name, (_, entries) in signals.items() for x in _titles_of(name, entries, titles, path)]
    time = next((x for x in titles if re.fullmatch(r"(?i)time(stamp)?([ _(\[]+[mun]?s(ec)?[)\]]?)?", x)), "time")
    log = read_log(path, LogsConfig(time=time, state=tuple(chosen)), wiring.control_seconds)
    columns = np.concatenate([columns for columns, _ in signals.values()])
    if log.states.shape[1] != len(columns):
        sizes = ", ".join(f"{name} {len(entries)}" for name, (_, entries) in signals.items())
        raise InputError(f"{path} has {log.states.shape[1]} numbers in a row, but the policy has these: {sizes}.")
    values = np.zeros((len(log.time), wiring.width + len(wiring.actions)))
    values[:, columns] = log.states
    rows = _control_rows(values[:, wiring.width :])
    trace = Trace.of(log.time[rows], values[rows], log.episode[rows])
    if max(map(len, trace.stretches()), default=0) < FEWEST_STEPS + wiring.history_steps:
        raise InputError(f"{path} needs at least {FEWEST_STEPS + wiring.history_steps} complete steps in a row.")
    return trace


def _titles_of(name: str, entries: list[str], titles: list[str], path: Path) -> list[str]:
    """Return a signal's titles: one for all its entries, or one for each, as in `gyro_x`, `gyro.0` or `gyro[0]`."""
    nested = (re.fullmatch(rf"(.*/){re.escape(name)}(\[\d+\]|/\w+)?", title) for title in titles)
    if len(prefixes := {found[1] for found in nested if found}) == 1:  # such as a bag's topic
        name = prefixes.pop() + name
    if len(matching_titles(name, titles)) == 1:
        return [name]
    for labels in (entries, range(len(entries))):
        for form in ("{}_{}", "{}.{}", "{}[{}]", "{}/{}", "{}{}"):
            if all(matching_titles(form.format(name, label), titles) for label in labels):
                return [form.format(name, label) for label in labels]
    raise InputError(
        f"{path} lacks some of the {len(entries)} entries of {name}. Name their columns {name}_{entries[0]} to "
        f"{name}_{entries[-1]}, or number them from {name}_0."
    )


def _control_rows(outputs: np.ndarray) -> np.ndarray:
    """Return the rows at which the controller acted. In a log that is faster than it, outputs repeat in between."""
    filled = np.flatnonzero(np.isfinite(outputs).all(1))
    changes = filled[np.diff(outputs[filled], axis=0, prepend=np.nan).any(1)]
    is_held = len(changes) > FEWEST_STEPS and np.median(np.diff(changes)) > 1
    return changes if is_held else filled
