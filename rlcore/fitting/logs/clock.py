"""Interprets a log's time column, which may hold dates, times of day, Unix time or plain seconds."""

import re
import warnings
from collections.abc import Callable, Sequence

import numpy as np

from rlcore.errors import InputError

_CLOCK = re.compile(r"(?:(\d+):)?(\d\d?):(\d\d(?:\.\d+)?)")
_UNIX_TIMES = 1e9, 4.1e9  # the years 2001 to 2100
_SPREADSHEET_DAYS = 36_526, 73_051  # the same years, as a spreadsheet's day numbers
_SHORTEST_SPACING = 50e-6  # seconds; robots do not log faster than 20 kHz


def spacing(time: np.ndarray) -> float:
    """Return the median positive interval between the rows of `time`, with shape (rows,), or 0 if there is none."""
    steps = np.diff(time)
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else 0.0


def seconds_of_dates(cells: Sequence[str], where: Callable[[int], str]) -> np.ndarray:
    """Convert dates or times of day to seconds from an arbitrary origin, with shape (rows,) and NaN for empty cells.

    `where` describes a row's location for error messages. Raises `InputError` for an unreadable date, or if the choice
    between day-first and month-first would change the intervals.
    """
    import pandas as pd

    texts = [re.sub(r"(?<=:\d\d),", ".", cell) for cell in cells]
    clocks = [_CLOCK.fullmatch(text) for text in texts]
    if all(clock or not text for clock, text in zip(clocks, texts, strict=True)):
        return np.array([3600 * int(x[1] or 0) + 60 * int(x[2]) + float(x[3]) if x else np.nan for x in clocks])

    def read(form: str, day_first: bool = False) -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):
            moments = pd.to_datetime(texts, format=form, dayfirst=day_first, utc=True, errors="coerce")
        return np.asarray((moments - moments.min()) / pd.Timedelta(seconds=1))

    filled, has_clock = np.array([(bool(text), ":" in text) for text in texts]).T
    if not (np.isnan(iso := read("ISO8601")) & filled).any():
        return iso
    month_first, day_first = read("mixed"), read("mixed", True)
    if (unread := (np.isnan(month_first) | ~has_clock) & filled).any():
        row = int(unread.argmax())
        raise InputError(f"{where(row)}: '{cells[row]}' is neither seconds nor a time such as 2024-05-31 14:30:05.25.")
    rising = [x for x in (month_first, day_first) if not (np.diff(x) < 0).any()] or [month_first]
    if (differing := np.abs(rising[0] - rising[-1]) > 1e-6).any():
        row = int(differing.argmax())
        raise InputError(f"{where(row)}: '{cells[row]}' may begin with the day or the month. Write it as 2024-05-31.")
    return rising[0]


def unit_of_bare_numbers(time: np.ndarray, step_seconds: float, column: str) -> str:
    """Return the unit of a numeric time column, with shape (rows,), for which no unit is given.

    It is `s`, unless the numbers can only be Unix time in `ms`, `us` or `ns`. Raises an `InputError` that names
    `column` if they look like spreadsheet dates, or like ticks far longer than the simulator's `step_seconds`.
    """
    apart = spacing(time)
    for unit, seconds in (("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9)):
        # Time since boot in the next finer unit would give the same numbers.
        may_be_uptime = unit != "ns" and apart * seconds / 1000 >= _SHORTEST_SPACING
        if _UNIX_TIMES[0] < time[0] * seconds < _UNIX_TIMES[1] and not may_be_uptime:
            return unit
    if _SPREADSHEET_DAYS[0] < time[0] < _SPREADSHEET_DAYS[1] and apart < max(_SHORTEST_SPACING, step_seconds / 1000):
        raise InputError(
            f"{column}: numbers such as {time[0]:.12g} look like a spreadsheet's dates, which count days. "
            "Give their unit in logs.units: days or s."
        )
    if apart >= 20 * step_seconds and not (time % 1).any():
        raise InputError(
            f"{column}: its whole numbers rise by {apart:g} from row to row, and a step of the simulator takes "
            f"{step_seconds:g} s, so they may not be seconds. Give their unit in logs.units: s, ms, us, ns or a factor."
        )
    return "s"
