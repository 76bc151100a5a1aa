"""The Prefect flow that validates learned reward networks."""

from typing import Any

from rlcore.jobs.rewards import configs_to_validate, validation_folders
from rlcore_flows.artifacts import show_validations
from rlcore_flows.bookkeeping import PartlyFailed, prefect_tags, rlcore_flow
from rlcore_flows.going_on import own_folder
from rlcore_tasks.retries import unwrap
from rlcore_tasks.rewards import validate_reward_net


@rlcore_flow("validate-rewards")
def validate_rewards(
    config: str,
    nets: list[str] | None = None,
    out: str | None = None,
    overrides: list[str] | None = None,
    root: str = "runs",
) -> list[dict[str, Any]]:
    """Test reward networks on rollouts in a config's environment, and return one result for each network.

    The flow run fails if any network fails its validation.

    Args:
        config: A preset's name or a YAML file.
        nets: The networks' files, or folders of them. The default is the config's own `reward.path`.
        out: The folder for the reports. The default is a new folder under `root`.
        overrides: Changes to the config, such as `reward.min_rank_correlation=0.8`.
        root: The folder in which new output folders are made.
    """
    configs = configs_to_validate(config, nets or (), overrides or ())
    folders = validation_folders(configs, top := own_folder(out, root))
    results = [
        unwrap(validate_reward_net(each, folder, prefect_tags())) for each, folder in zip(configs, folders, strict=True)
    ]
    show_validations(results, top)
    if rejected := sum(not result["passed"] for result in results):
        raise PartlyFailed(f"{rejected} of {len(results)} reward nets failed validation.", results)
    return results
