"""Reads the timing of a schedule, and runs its flow at those times, also through outages of the Prefect server."""
