"""Fitting the simulator to logs. docs/fitting.md has the method."""
