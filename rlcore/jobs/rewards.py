"""What `rlcore rewards` does: validate reward nets and track the results, fit a net, or convert a net's file."""

import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlcore.config.run_config import Overrides, RunConfig, flatten_keys, load_config, parse_overrides
from rlcore.errors import InputError
from rlcore.evaluation.reports.withdrawal import withdraw_pass
from rlcore.evaluation.reward_validation import validate_reward, write_validation
from rlcore.evaluation.transitions import record_transitions
from rlcore.rewards.files import read_net
from rlcore.rewards.fit import fit_ensemble
from rlcore.rewards.nets import Inputs
from rlcore.runs.output import open_output, require_room
from rlcore.support.files import require_new
from rlcore.support.seeds import stage_rng
from rlcore.support.threads import limited_threads
from rlcore.tracking.results import publish
from rlcore.training.checks.check import resolve

SUFFIXES = (".pt", ".pth", ".safetensors")


def configs_to_validate(config: str, nets: Sequence[str], overrides: Overrides) -> list[RunConfig]:
    """Return one config for each reward net to validate, with `reward.path` set to that net's file.

    Each entry of `nets` is a file, or a folder that is searched for them. If `nets` is empty, the config's own net is
    validated.
    """
    files: list[Path] = []
    for path in (Path(net).expanduser().resolve() for net in nets):
        found = sorted(x for x in path.rglob("*") if x.suffix.lower() in SUFFIXES) if path.is_dir() else [path]
        if not (found and path.exists()):
            raise InputError(f"{path} is neither a file nor a folder with {', '.join(SUFFIXES)} files.")
        files += found
    changes = parse_overrides(overrides)
    configs = [load_config(config, changes | {"reward.path": str(file)}) for file in files]
    configs = configs or [load_config(config, changes)]
    if configs[0].reward is None:
        raise InputError("Name the reward nets to validate, or give the config a `reward:` section.")
    return configs


def validation_folders(configs: Sequence[RunConfig], out: Path) -> list[Path]:
    """Return a numbered folder under `out` for the results of each config's reward net."""
    stems = [Path(config.reward.path).stem for config in configs if config.reward]
    return [out / f"{number}-{stem}" for number, stem in enumerate(stems, 1)]


def validate_and_track(config: RunConfig, folder: Path, tags: Mapping[str, str]) -> dict[str, Any]:
    """Validate the config's reward net, write the results into `folder`, and record them in MLflow.

    Any earlier pass in `folder` is withdrawn first, so that an error cannot leave it standing. The result has the keys
    `net`, `passed`, `verdict` and `folder`, and those that identify the MLflow run.
    """
    assert config.reward
    withdraw_pass(folder)
    require_room(folder, "validation")
    with limited_threads(config.threads):
        result = validate_reward(resolve(config)[0])
    open_output(folder, "validation")
    write_validation(result, folder)
    tracked = publish(
        f"{config.name} reward nets",
        uuid.uuid4().hex,
        Path(result.net).name,
        status="FAILED" if result.failures else "FINISHED",
        parameters=flatten_keys({key: config.data()[key] for key in ("env", "parameters", "reward")}),
        metrics=result.metrics(),
        tags={**tags, "rlcore.verdict": " ".join(result.verdict())},
        folder=folder,
        artifacts=("validation.json", "report.html", "plots"),
    )
    return {
        "net": result.net,
        "passed": not result.failures,
        "verdict": result.verdict(),
        "folder": str(folder),
    } | tracked


def fit(config: RunConfig, out: Path, *, episodes: int, members: int, updates: int, policy: Path | None) -> float:
    """Fit an ensemble of reward nets to the environment's own reward, and write it to the file `out`.

    The data are `episodes` episodes of random play, half of which the run in `policy` plays if one is given. Return the
    RMS error of the predicted reward per step, on new episodes.
    """
    require_new(out)
    config, rng = resolve(config)[0], stage_rng(config.seed, "fit")
    with limited_threads(config.threads):
        sets = [record_transitions(config, count, rng, policy) for count in (episodes, max(episodes // 10, 1))]
        spaces = sets[0].observation_space, sets[0].action_space
        seen, unseen = (Inputs.encode(spaces, x.states, x.actions, x.next_states, x.terminated) for x in sets)
        saved = fit_ensemble(spaces, seen, sets[0].rewards, members, updates, rng)
    saved.write(out)
    return float(((saved.net(unseen).numpy() - sets[1].rewards) ** 2).mean() ** 0.5)


def convert(source: Path, out: Path) -> None:
    """Read the reward net in `source` without running code from it, and write it to `out` as safetensors."""
    read_net(source).write(out)
