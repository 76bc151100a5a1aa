"""What one command or task does to a run or a reward net: its files first, and then MLflow."""
