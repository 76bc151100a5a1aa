"""Prefect flows, the life cycle of the local servers, and the command line."""

from rlcore.support.home import switch_off_telemetry

switch_off_telemetry()  # before any of these modules imports Prefect
