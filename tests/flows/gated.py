"""An environment that lets a test decide when a run goes on."""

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
