"""Prefect tasks. Each names one rlcore call and its retry policy."""

from rlcore.support.home import switch_off_telemetry

switch_off_telemetry()  # before any of these modules imports Prefect
