"""The commands for learned reward networks: `rlcore rewards validate`, `fit` and `convert`."""

import json
from pathlib import Path
from typing import Annotated

import typer

import rlcore
from rlcore.support.files import dated_folder
from rlcore_flows.commands import terminal
from rlcore_flows.commands.shared import Config, NoPrefect, Out, Overrides, flows

Policy = Annotated[Path | None, typer.Option(metavar="RUN", help="A run whose policy plays half of the episodes.")]


def validate(
    config: Config,
    nets: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NET]...", help="Networks, or folders of them. Default: the config's reward.path."),
    ] = None,
    reward_type: Annotated[
        str | None, typer.Option("--type", metavar="TYPE", help="The reward.type, such as RewardNet_shaped.")
    ] = None,
    policy: Policy = None,
    out: Out = None,
    overrides: Overrides = None,
    no_prefect: NoPrefect = False,
) -> None:
    """Test reward networks on rollouts.

    The rollouts are played in the config's environment, and the exit code is 1 if any network fails. The thresholds are
    settings, as in --set reward.min_rank_correlation=0.8.
    """
    shorthands = {"reward.type": reward_type, "reward.policy": policy and str(policy.resolve())}
    overrides = [*(overrides or ()), *(f"{key}={json.dumps(value)}" for key, value in shorthands.items() if value)]
    with flows("rewards", enabled=not no_prefect) as call_flow:
        from rlcore.jobs.rewards import configs_to_validate, validate_and_track, validation_folders

        configs = configs_to_validate(config, nets or (), overrides)
        out = out or dated_folder(f"{configs[0].name}-rewards")
        folders = validation_folders(configs, out)
        if call_flow:
            results = call_flow("validate_rewards", config=config, nets=nets, out=str(out), overrides=overrides)
        else:
            results = [validate_and_track(each, folder, {}) for each, folder in zip(configs, folders, strict=True)]
    for result in results:
        terminal.out.print(result["net"], style="bold")
        for sentence in result["verdict"]:
            terminal.out.print(f"  {sentence}", style="green" if result["passed"] else "red")
        terminal.show_pairs({"Report": Path(result["folder"], "report.html")})
    terminal.show_pairs({"MLflow": results[-1]["mlflow_url"]})
    raise typer.Exit(int(not all(result["passed"] for result in results)))


def fit(
    config: Config,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write.")] = Path("reward.safetensors"),
    episodes: Annotated[int, typer.Option(min=2, max=10_000, metavar="N", help="Episodes to learn from.")] = 400,
    members: Annotated[int, typer.Option(min=2, max=100, metavar="N", help="Networks in the ensemble.")] = 3,
    updates: Annotated[int, typer.Option(min=1, metavar="N", help="Gradient steps for each network.")] = 3000,
    policy: Policy = None,
    overrides: Overrides = None,
) -> None:
    """Train a reward network to try things with.

    The network is an ensemble that learns to predict the environment's own reward.
    """
    from rlcore.jobs import rewards

    loaded = rlcore.load_config(config, overrides or ())
    error = rewards.fit(loaded, out, episodes=episodes, members=members, updates=updates, policy=policy)
    terminal.out.print(f"Wrote {out}. Its RMS error on new episodes is {error:.3g}.")


def convert(
    net: Annotated[Path, typer.Argument(metavar="NET", help="A reward network saved by the imitation library.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The file to write. Default: NET with the suffix .safetensors.")
    ] = None,
) -> None:
    """Convert a reward network to rlcore's format.

    The result is a safetensors file with a JSON description of the architecture.
    """
    from rlcore.jobs import rewards

    out = out or net.with_suffix(".safetensors")
    rewards.convert(net, out)
    terminal.out.print(f"Wrote {out}.")
