"""rlcore trains reinforcement learning policies that still work when the physics differ from the simulator's.

It randomizes the simulator's parameters during training, under a curriculum such as self-paced domain randomization.

```python
import rlcore

result = rlcore.run("pendulum", "runs/pendulum")  # train a preset into a run folder
report = rlcore.evaluate("runs/pendulum")  # test it across the parameters' ranges
policy = rlcore.load_policy("runs/pendulum")  # use it
```
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rlcore.errors import InputError, RunError
from rlcore.support import opened_files

if TYPE_CHECKING:
    from rlcore.config.run_config import load_config
    from rlcore.jobs.fits import fit
    from rlcore.jobs.policies import evaluate
    from rlcore.jobs.randomized import Randomized
    from rlcore.jobs.scripting import resume, run
    from rlcore.runs.loading import load_policy
    from rlcore.training.checks.contract import check_backend
    from rlcore.training.stages import Stages

__all__ = [
    "InputError",
    "Randomized",
    "RunError",
    "Stages",
    "check_backend",
    "evaluate",
    "fit",
    "load_config",
    "load_policy",
    "resume",
    "run",
]

# Imported on first use, so that `rlcore --help` and `load_policy` do not pay for the rest.
_HOMES = {
    "Randomized": "jobs.randomized",
    "Stages": "training.stages",
    "check_backend": "training.checks.contract",
    "evaluate": "jobs.policies",
    "fit": "jobs.fits",
    "load_config": "config.run_config",
    "load_policy": "runs.loading",
    "resume": "jobs.scripting",
    "run": "jobs.scripting",
}
_SUBPACKAGES = {"curricula", "envs", "learners", "rewards"}

opened_files.watch()  # from the start, since the user's modules may be imported next


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"rlcore.{_HOMES[name]}"), name)
    if name in _SUBPACKAGES:
        return import_module(f"rlcore.{name}")
    raise AttributeError(f"module 'rlcore' has no attribute {name!r}")
