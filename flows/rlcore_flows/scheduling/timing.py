"""Turns `--cron`, `--every` and `--timezone` into Prefect schedules.

A cron line is refused if it never fires, or if Prefect would fire it at other times than Debian's cron does.
"""

import asyncio
import re
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from prefect import schedules
from prefect.server.schemas.schedules import CronSchedule, IntervalSchedule
from tzlocal import get_localzone_name

from rlcore.errors import InputError

SHORTEST_SECONDS = 5
LONGEST_DAYS = 3660
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FIELDS = {
    "minute": range(60),
    "hour": range(24),
    "day of the month": range(1, 32),
    "month": range(1, 13),
    "day of the week": range(7),
}
# A whole line may fire too often to be followed for years, so its minutes, hours and days are compared apart.
_PARTS = {
    "minutes": ("{0} * * * *", timedelta(hours=1)),
    "hours": ("0 {1} * * *", timedelta(days=1)),
    "days": ("0 0 {2} {3} {4}", timedelta(days=9 * 366)),  # leap days may be eight years apart
}
_MOST_COMPARED = 800


def known_timezone(name: str | None) -> str:
    """Return the time zone `name`, or this machine's if it is None. Raise InputError if Prefect does not know it."""
    name = name or get_localzone_name() or "UTC"
    try:
        ZoneInfo(name)
        CronSchedule(cron="@daily", timezone=name)  # Prefect knows fewer names than the system
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"--timezone: '{name}' is unknown. Use a name such as Europe/Berlin or UTC.") from None
    return name


def interval_schedule(every: str, timezone: str) -> schedules.Schedule:
    """Return a schedule that fires once in each period `every`, such as `30m`, `6h`, `1.5d`, or `90` for seconds."""
    parts = re.fullmatch(
        r"(\d{1,8}(?:\.\d+)?) ?([smhdw]?|(?:sec|second|min|minute|hr|hour|day|week)s?)", every.strip().lower()
    )
    if not parts or (seconds := float(parts[1]) * _UNITS[parts[2][:1] or "s"]) < SHORTEST_SECONDS:
        raise InputError(f"--every: '{every}' is not a period of at least {SHORTEST_SECONDS}s, such as 30m, 6h or 1d.")
    if seconds > LONGEST_DAYS * _UNITS["d"]:
        raise InputError(f"--every: '{every}' is longer than the limit of ten years.")
    return schedules.Interval(timedelta(seconds=seconds), timezone=timezone)


def cron_schedule(cron: str, timezone: str) -> schedules.Schedule:
    """Return the schedule for a cron line of five fields, or for an alias such as `@daily`."""
    texts = _ALIASES.get(cron.strip().lower(), cron).lower().split()
    if fault := _fault_of_form(texts) or _fault_of_meaning(texts):
        raise InputError(f"--cron: '{cron}' {fault}.")
    return schedules.Cron(cron, timezone=timezone)


def next_times(rule: Any, start: datetime) -> list[datetime]:
    """Return the first three times from `start` on at which a cron or interval `rule` fires, in the rule's time zone.

    The times are computed by the code of Prefect's own scheduler.
    """
    kind = CronSchedule if hasattr(rule, "cron") else IntervalSchedule
    times = asyncio.run(kind.model_validate(rule.model_dump()).get_dates(3, start))
    return [datetime.fromtimestamp(time.timestamp(), ZoneInfo(rule.timezone)) for time in times]


def _fault_of_form(texts: list[str]) -> str | None:
    """Return why these fields are not a line that both cron and Prefect can read, if they are not."""
    if len(texts) == 1 and texts[0].startswith("@"):
        return "is none of @hourly, @daily, @weekly, @monthly and @yearly"
    if len(texts) != len(_FIELDS):
        advice = ". Seconds and years cannot be given; for short periods use --every" if len(texts) > 5 else ""
        return f"is not five fields ({', '.join(_FIELDS)}) such as '0 2 * * *': it has {len(texts)}{advice}"
    for (name, values), text in zip(_FIELDS.items(), texts, strict=True):
        alone = " ".join(text if other == name else "*" for other in _FIELDS)
        try:
            CronSim(alone, datetime.now(UTC))
            schedules.Cron(alone)
        except (CronSimError, ValueError):
            return (
                f"has '{text}' for the {name}, which goes from {values[0]} to {values[-1]}. "
                "Give fixed values, and ranges that go upwards, as in 0,22-23"
            )
        # Both would read */90 as "every hour", which is not what its writer means.
        if any(int(step) > len(values) for step in re.findall(r"/(\d+)", text)):
            return (
                f"has '{text}' for the {name}, but a step cannot pass {len(values)}, since counting starts again "
                "there. Use --every for such a period"
            )
    return None


def _fault_of_meaning(texts: list[str]) -> str | None:
    """Return how Prefect's times differ from those of Debian's cron, as cronsim gives them, if they do.

    The comparison is in UTC, because the two move a time that daylight saving skips by different amounts.
    """
    start = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    for part, (template, span) in _PARTS.items():
        line, end = template.format(*texts), start + span
        try:
            by_prefect = asyncio.run(CronSchedule(cron=line, timezone="UTC").get_dates(_MOST_COMPARED, start, end))
            by_cron = takewhile(end.__ge__, CronSim(line, start - timedelta(seconds=1)))
        except (CronSimError, ValueError):
            return "names a date that never comes, as 30 February would, so Prefect would never run it"
        if [time.timestamp() for time in by_prefect] != [time.timestamp() for time in islice(by_cron, _MOST_COMPARED)]:
            return (
                f"means other {part} to Prefect than to cron. List the values, as in 9 for 9-9 or 1,3,5 for a step, "
                "or use --every"
            )
    return None
