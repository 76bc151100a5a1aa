"""rlcore's Prefect tasks. Each wraps one call of the library, so that Prefect shows it and retries it after a crash."""

from rlcore.support.home import switch_off_telemetry

switch_off_telemetry()  # before any of these modules imports Prefect
