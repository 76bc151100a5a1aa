"""Environments that let a test decide when a run goes on."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from toys import Slider

# No file is opened here, since the run would count it as part of its simulator. Links hold the text instead.


def _iterations():
    """The most iterations that an unfinished run under runs/ has done."""
    checkpoints = Path("runs").glob("**/checkpoints/[0-9]*.safetensors")
    return max((int(x.stem) for x in checkpoints if not (x.parent.parent / "report.html").exists()), default=0)


def _text(link):
    with suppress(FileNotFoundError):
        return os.readlink(link)  # noqa: PTH115 - it is no path
    return None


def _knows_of_a_pause():
    flow = (context := sys.modules.get("prefect.context")) and context.FlowRunContext.get()
    return bool(flow and flow.flow_run_suspension_request.is_requested())


class Gated(Slider):
    """Stands still while some unfinished run has done as many iterations as the link `hold` says.

    If there is a link `crash` after an iteration, this removes it and raises its text.
    """

    def reset(self, **options):
        while (limit := _text("hold")) and (done := _iterations()) >= int(limit):
            Path(f"held-after-{done}").touch()
            if _knows_of_a_pause():
                Path("knows-of-the-pause").touch()
            time.sleep(0.1)
        if (cause := _text("crash")) and _iterations():
            Path("crash").unlink()
            raise OSError(cause)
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
