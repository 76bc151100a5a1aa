"""Reading --cron, --every and --timezone, refusing what Prefect would take in another sense or never run."""

import asyncio
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from prefect import schedules
from prefect.server.schemas.schedules import CronSchedule, IntervalSchedule
from tzlocal import get_localzone_name

from rlcore.errors import InputError

SHORTEST_SECONDS = 5
LONGEST_DAYS = 3660
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


@dataclass(frozen=True)
class _Field:
    name: str
    lowest: int
    highest: int
    words: tuple[str, ...] = ()

    def number(self, text: str) -> int | None:
        if text in self.words:
            return self.lowest + self.words.index(text)
        return int(text) if text.isdecimal() else None


_FIELDS = (
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _Field("day of the month", 1, 31),
    _Field("month", 1, 12, ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")),
    _Field("day of the week", 0, 6, ("sun", "mon", "tue", "wed", "thu", "fri", "sat")),
)


def known_timezone(name: str | None) -> str:
    name = name or get_localzone_name() or "UTC"
    try:
        ZoneInfo(name)
        CronSchedule(cron="@daily", timezone=name)  # Prefect knows fewer names than the system
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"--timezone: '{name}' is unknown. Use a name such as Europe/Berlin or UTC.") from None
    return name


def interval_schedule(every: str, timezone: str) -> schedules.Schedule:
    parts = re.fullmatch(
        r"(\d{1,8}(?:\.\d+)?) ?([smhdw]?|(?:sec|second|min|minute|hr|hour|day|week)s?)", every.strip().lower()
    )
    if not parts or (seconds := float(parts[1]) * _UNITS[parts[2][:1] or "s"]) < SHORTEST_SECONDS:
        raise InputError(f"--every: '{every}' is not a period of at least {SHORTEST_SECONDS}s, such as 30m, 6h or 1d.")
    if seconds > LONGEST_DAYS * _UNITS["d"]:
        raise InputError(f"--every: '{every}' is longer than the limit of ten years.")
    return schedules.Interval(timedelta(seconds=seconds), timezone=timezone)


def cron_schedule(cron: str, timezone: str) -> schedules.Schedule:
    if fault := _fault_of_form(cron) or _fault_of_dates(cron, timezone):
        raise InputError(f"--cron: '{cron}' {fault}.")
    return schedules.Cron(cron, timezone=timezone)


def next_times(rule: Any, start: datetime) -> list[datetime]:
    """The three from `start` on, in the time zone of a cron or interval rule, by the scheduler's own code."""
    kind = CronSchedule if hasattr(rule, "cron") else IntervalSchedule
    times = asyncio.run(kind.model_validate(rule.model_dump()).get_dates(3, start))
    return [datetime.fromtimestamp(time.timestamp(), ZoneInfo(rule.timezone)) for time in times]


def _fault_of_form(cron: str) -> str | None:
    texts = cron.lower().split()
    if len(texts) == 1 and texts[0].startswith("@"):
        return None if _is_readable(cron) else "is none of @hourly, @daily, @weekly, @monthly and @yearly"
    if len(texts) != len(_FIELDS):
        advice = ". Seconds and years cannot be given; for short periods use --every" if len(texts) > 5 else ""
        names = ", ".join(field.name for field in _FIELDS)
        return f"is not five fields ({names}) such as '0 2 * * *': it has {len(texts)}{advice}"
    for index, (field, text) in enumerate(zip(_FIELDS, texts, strict=True)):
        if not _is_readable(" ".join(text if other == index else "*" for other in range(len(_FIELDS)))):
            return f"has '{text}' for the {field.name}, which goes from {field.lowest} to {field.highest}"
        for term in text.split(","):
            if misreading := _misreading(term, field):
                return f"has '{term}' for the {field.name}, {misreading}"
    return None if _is_readable(cron) else "is not five fields such as '0 2 * * *'"


def _is_readable(cron: str) -> bool:
    try:
        schedules.Cron(cron)
    except ValueError:
        return False
    return True


def _misreading(term: str, field: _Field) -> str | None:
    span, _, step = term.partition("/")
    first, _, last = span.partition("-")
    if re.match(r"r(\(|$)", span):
        return "which Prefect would draw at random each time that it plans runs. Give a fixed value"
    if step.isdecimal() and int(step) > (count := field.highest - field.lowest + 1):
        return f"but a step cannot pass {count}, since counting starts again there. Use --every for such a period"
    # To Prefect a range that ends where it begins goes once round the clock. 59/15 is short for 59-59/15.
    end = field.number(last) if last else field.highest if step else None
    if end is not None and field.number(first) == end:
        return f"which Prefect would spread over every {field.name}. Write {first} alone"
    return None


def _fault_of_dates(cron: str, timezone: str) -> str | None:
    try:
        next_times(CronSchedule(cron=cron, timezone=timezone), datetime.now(UTC))
    except ValueError:
        return "names a date that never comes, as 30 February would, so Prefect would never run it"
    return None
