"""Mirrors run folders and other results into MLflow. No other package imports MLflow."""
