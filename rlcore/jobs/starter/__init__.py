"""Generates the files that `rlcore init` writes: a starter config and, for a robot's MJCF model, a starter task."""
