"""A run's verdict, plots and report."""
