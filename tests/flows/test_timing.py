"""What --cron, --every and --timezone mean, and which are refused."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule

from rlcore import InputError
from rlcore_flows.deployments import make_schedule
from rlcore_flows.scheduling.timing import next_times


@pytest.mark.parametrize(
    ("cron", "cause"),
    [
        ("0 0 2 * * *", "it has 6. Seconds"),
        ("0 0 2 * * * 2030", "it has 7. Seconds and years"),
        ("0 2 * *", "it has 4"),
        ("", "it has 0"),
        ("@reboot", "none of @hourly"),
        ("0 2 30 2 *", "never comes"),
        ("0 2 31 apr,jun,9,11 *", "never comes"),
        ("0 2 30-31 FEB 1", "never comes"),
        ("0 2 1 * 1#2", "never comes"),
        ("0 24 * * *", "'24' for the hour, which goes from 0 to 23"),
        ("0 2 0 * *", "'0' for the day of the month"),
        ("H 2 * * *", "'h' for the minute"),
        ("R(0-30) 2 * * *", "Give fixed values"),
        ("0 22-0 * * *", "ranges that go upwards"),
        ("*/90 * * * *", "step cannot pass 60"),
        ("0 */36 * * *", "step cannot pass 24"),
        ("0 2 * * */14", "step cannot pass 7"),
        ("0 1,9-9 * * *", "other hours to Prefect than to cron"),
        ("0 2 * jan-1 *", "other days"),
        ("* * * 12-12 *", "other days"),
        ("0 2 */2 * mon", "other days"),  # cron wants both to hold, and Prefect either
        ("59/15 2 * * *", "other minutes"),
        ("0 23/2 * * *", "other hours"),
    ],
)
def test_a_cron_line_that_would_not_do_what_it_says_is_refused(cron, cause):
    with pytest.raises(InputError, match=f"--cron: .*{re.escape(cause)}"):
        make_schedule(cron, None, "UTC")


@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("30 2 * * *", ["2027-03-27 02:30+01:00", "2027-03-28 03:30+02:00", "2027-03-29 02:30+02:00"]),
        ("@monthly", ["2027-04-01 00:00+02:00", "2027-05-01 00:00+02:00", "2027-06-01 00:00+02:00"]),
        ("0 2 29 2 *", ["2028-02-29 02:00+01:00", "2032-02-29 02:00+01:00", "2036-02-29 02:00+01:00"]),
        ("0 2 31 2-5 *", ["2027-03-31 02:00+02:00", "2027-05-31 02:00+02:00", "2028-03-31 02:00+02:00"]),
        ("*/60 0,22-23 * * FRI", ["2027-03-26 22:00+01:00", "2027-03-26 23:00+01:00", "2027-04-02 00:00+02:00"]),
        ("0 9 * * 0-7", ["2027-03-27 09:00+01:00", "2027-03-28 09:00+02:00", "2027-03-29 09:00+02:00"]),
    ],
)
def test_the_next_times_of_a_cron_line(cron, expected):
    schedule = make_schedule(cron, None, "Europe/Berlin")
    times = next_times(
        CronSchedule(cron=schedule.cron, timezone=schedule.timezone), datetime(2027, 3, 26, 12, tzinfo=UTC)
    )
    assert [time.isoformat(" ", "minutes") for time in times] == expected


@pytest.mark.parametrize(
    "cron",
    [
        *("@hourly", "@daily", "@midnight", "@weekly", "@yearly", "@annually", "* * * * *", "*/7 9-17/2 * * mon-fri"),
        *("5/15 * 1,15 * *", "0 2 L * *", "0 2 * * 1#2", "0 2 13 * fri", "0 2 * */3 7", "0 2 */2 * *"),
    ],
)
def test_a_line_that_both_read_alike_is_stored_as_it_was_typed(cron):
    assert make_schedule(cron, None, "UTC").cron == cron


def test_a_period_of_days_keeps_its_hour_when_the_clocks_change():
    anchor = datetime(2027, 3, 26, 12, tzinfo=UTC)
    rule = IntervalSchedule(interval=timedelta(days=1), anchor_date=anchor, timezone="Europe/Berlin")
    times = next_times(rule, anchor + timedelta(seconds=1))
    assert [f"{time:%d %H:%M%z}" for time in times] == ["27 13:00+0100", "28 13:00+0200", "29 13:00+0200"]


def test_a_period_beyond_the_calendar_is_refused():
    with pytest.raises(InputError, match="ten years"):
        make_schedule(None, "999999w", "UTC")


def test_periods():
    periods = [make_schedule(None, text, "UTC").interval.total_seconds() for text in ("90", "30m", "2 Hours", "1.5d")]
    assert periods == [90, 1800, 7200, 129_600]
    with pytest.raises(InputError, match="not a period"):
        make_schedule(None, "500ms", "UTC")
