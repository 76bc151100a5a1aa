"""Policies from anywhere, as actors on a config's raw observations."""
