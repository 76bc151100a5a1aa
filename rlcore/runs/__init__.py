"""Run folders on disk: their checkpoints and history, the record of the user's code, and opening older formats.

docs/run-folder.md describes the files.
"""
