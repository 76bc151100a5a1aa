"""Reads the logs of a real machine into `Log` records. `files.READERS` lists the supported file formats."""
