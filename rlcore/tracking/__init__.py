"""Logs: the run folder's tables, and their mirror in MLflow. Only this package imports MLflow."""
