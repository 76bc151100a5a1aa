"""Finds the user's Prefect and MLflow servers, or starts local ones that stop when no command is using them."""
