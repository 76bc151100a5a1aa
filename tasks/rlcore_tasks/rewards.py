"""The Prefect task that validates one reward network."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from prefect.states import Completed

from rlcore.config.run_config import RunConfig
from rlcore.jobs.rewards import validate_and_track
from rlcore_tasks.retries import rlcore_task


@rlcore_task("validate-reward-net", "validate-reward-net {folder.name}")
def validate_reward_net(config: RunConfig, folder: Path, tags: Mapping[str, str]) -> Any:
    """Validate the config's reward network, write the report into `folder`, and return the result.

    If the network fails, the result is wrapped in a completed state named `Rejected`, which is not retried.
    """
    result = validate_and_track(config, folder, tags)
    return result if result["passed"] else Completed(name="Rejected", message=result["verdict"][0], data=result)
