"""rlcore's Prefect flows, its command line, and the local Prefect and MLflow servers that both use."""

from rlcore.support.home import switch_off_telemetry

switch_off_telemetry()  # before any of these modules imports Prefect
