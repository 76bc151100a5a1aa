"""The mirror of runs and results in MLflow. Only this package imports MLflow."""
