"""The verdict, plots and HTML report of a training run."""
