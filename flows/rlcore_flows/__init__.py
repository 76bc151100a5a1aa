"""Prefect flows, the life cycle of the local servers, and the command line."""
