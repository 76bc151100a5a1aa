"""Tracked runs that are as small as they can be."""

from contextlib import nullcontext
from unittest import mock

import pytest
from helpers import config

import rlcore

TINY = {
    "curriculum": "uniform",
    "learner": {"kind": "ppo", "envs": 2, "rollout_steps": 40, "epochs": 1, "hidden": [4], "learning_rate": 0.01},
    "evaluation": {"episodes": 4, "interim_episodes": 1, "maps": False},
    "steps_per_iteration": 80,
    "iterations": 1,
}


def without_report():
    """Drawing it takes longer than these runs."""
    return mock.patch("rlcore.training.loop.write_report")


def start(changes=None, out="run", **options):
    with without_report():
        return rlcore.run(config(changes, **TINY), out, **options)


def resume(changes=None, out="run", *, report=False, **options):
    with nullcontext() if report else without_report():
        return rlcore.resume(out, changes or {}, **options)


def interrupt(changes=None, out="run", *, after=0):
    """Resume, and press Ctrl-C once the run has this many iterations."""

    def watch(summary, _):
        if summary["iterations"] >= after:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        resume(changes, out, watch=watch)
