"""Runs the command line as `python -m rlcore_flows`."""

from rlcore_flows.cli import main

if __name__ == "__main__":
    main()
