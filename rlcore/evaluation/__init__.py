"""Judging environments, policies and runs, and showing the result."""
