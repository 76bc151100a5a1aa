"""Prefect's and MLflow's servers: the user's own, or local ones that start and stop by themselves."""
