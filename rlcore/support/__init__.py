"""Utilities that contain no reinforcement learning: files, child processes, seeds, settings and HTML reports."""
