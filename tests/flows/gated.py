"""Environments that let a test decide when a run goes on."""

import os
import time
from pathlib import Path

from toys import Slider


class Gated(Slider):
    """Stands still while the file `hold` exists and some run has done an iteration that has not finished."""

    def reset(self, **options):
        while Path("hold").exists() and any(
            not (history.parent / "report.html").exists() and history.stat().st_size
            for history in Path("runs").glob("*/history.jsonl")
        ):
            time.sleep(0.1)
        return super().reset(**options)


class Stuck(Slider):
    """Hangs in the Prefect task run that the variable STUCK_IN names, and makes the file `stuck` to say so."""

    def step(self, action):
        if name := os.environ.get("STUCK_IN"):
            from prefect.runtime import task_run

            if task_run.name == name:
                Path("stuck").touch()
                time.sleep(600)
        return super().step(action)
