"""Logs of a real machine: the `logs:` section, and reading the files."""
