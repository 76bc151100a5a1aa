"""What `rlcore export` does: load a run's policy, hand it to the exporter of a format, and write the files."""

import copy
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from rlcore.config.run_config import RunConfig
from rlcore.envs.make import factory_of
from rlcore.envs.spaces import space_to_json
from rlcore.errors import InputError
from rlcore.evaluation.assessment import read_assessment, tested_range
from rlcore.policies.actors import Actor
from rlcore.policies.export import FORMATS
from rlcore.policies.export.subject import Export, Subject
from rlcore.policies.observer import PolicyInput, Spaces
from rlcore.policies.wiring import Wiring
from rlcore.runs.code_snapshot import listed
from rlcore.runs.folder import RunFolder
from rlcore.runs.hand_over import change_of_code
from rlcore.runs.loading import load_policy
from rlcore.support.files import require_new
from rlcore.support.seeds import stage_rng


def export_run(run: str | Path, kind: str, out: Path | None = None, sdk_order: str | None = None) -> Export:
    """Export the policy of the run folder `run` in the format `kind`, which is a key of `FORMATS`.

    The files go to `out`, or by default into the run folder. If one of them exists already, nothing is written.
    """
    folder, default = RunFolder(run), FORMATS[kind].default_out
    if sdk_order is not None and kind != "unitree":
        raise InputError("--sdk-order is for --format unitree.")
    out = out or Path(run) / default
    export = prepare_export(folder, kind, out, sdk_order)
    for path in export.files:
        require_new(path)
    for path, content in export.files.items():
        folder.write_export(path, content, is_default=out.resolve() == folder.path / default)
    return export


def prepare_export(folder: RunFolder, kind: str, out: Path, sdk_order: str | None = None) -> Export:
    """Return the files of an export without writing them. Those for a robot have driven it in plain MuJoCo."""
    config, actor = folder.read_config(), load_policy(folder.path, trusted=True).actor
    if actor.spec is None:
        raise InputError(f"The {config.learner.kind} learner cannot be exported. Use rlcore.load_policy.")
    spaces, ranges = folder.observer(config).spaces, config.context_space().extent()
    metadata = _metadata(folder, config, spaces)
    play, wiring = partial(_play, config, actor), partial(_wiring, folder, config, actor, spaces, metadata)
    subject = Subject(actor, actor.spec, spaces, ranges, metadata, play, wiring, sdk_order)
    export: Export = import_module(FORMATS[kind].module).export(subject, out)
    if not (export.wiring and export.start):
        return export
    from rlcore.jobs.export.trial import bench_for, require_as_good

    with bench_for(config, spaces) as bench:
        returns = require_as_good(bench, actor, export.wiring, export.start)
    driven = "It drove the robot in plain MuJoCo to a return of {plain_return:.4g}, and the run to {own_return:.4g}."
    return export._replace(
        remark=f"{export.remark} {driven.format(**returns)}".strip(), figures=export.figures | returns
    )


def _wiring(
    folder: RunFolder, config: RunConfig, actor: Actor, spaces: Spaces, metadata: dict[str, Any]
) -> Wiring | None:
    if not hasattr(factory_of(config.env.id), "as_env"):
        return None
    if changed := change_of_code(folder, config).files:
        raise InputError(
            f"The rate and the joints are read from the task, but {listed(changed)} changed since this run trained. "
            "Add --saved-code."
        )
    if config.env.wrappers:
        raise InputError("The task has wrappers, which may change its rate, its inputs and its actions.")
    from rlcore.jobs.export.trial import bench_for, recording_of
    from rlcore.jobs.export.wiring import surveyed, wiring_of

    with bench_for(config, spaces) as bench:
        wiring = wiring_of(bench.robot, bench.model, spaces, actor.spec.parameter_names if actor.spec else [])
        recording = recording_of(bench, actor, wiring)
    meanings, iterations = metadata["rlcore.parameter_meanings"], folder.journal.latest()[1].iterations
    origin = {"name": folder.path.name, "id": folder.manifest["id"], "env": config.env.id, "iterations": iterations}
    origin |= {key: folder.read_summary().get(key) for key in ("mlflow_run_id", "target_return")}
    parameters = {name: x | meanings[name] for name, x in metadata["rlcore.parameter_ranges"].items()}
    facts = {"recording": recording, "run": origin, "parameters": parameters}
    return surveyed(wiring, config, actor).model_copy(update=facts)


def _play(config: RunConfig, actor: Actor, steps: int) -> list[tuple[PolicyInput, np.ndarray]]:
    """Return the view and the greedy action at up to `steps` first steps of one episode on the target."""
    played: list[tuple[PolicyInput, np.ndarray]] = []
    with config.simulator() as simulator:
        space, rng = simulator.context_space, stage_rng(0, "self-test")
        values = space.values(space.draw_target(1, rng))
        with simulator.collector(1, None, rng, script=(values, np.zeros(1, np.int64))) as collector:
            collector.start(1)
            state = actor.initial_state(1)
            while collector.running.any() and len(played) < steps:
                action, state = actor.act(collector.view, state, None)
                played.append(copy.deepcopy((collector.view, action)))
                collector.step(action)
    return played


def _metadata(folder: RunFolder, config: RunConfig, spaces: Spaces) -> dict[str, Any]:
    """Return the run's spaces and parameters, and where its last full evaluation showed the policy to work."""
    space = config.context_space()
    _, position = folder.journal.latest()
    assessment = read_assessment(folder, position.iterations) or {"rows": [], "bound": None, "holds": {}}
    ranges = {}
    for name, low, high in zip(space.names, *space.extent(), strict=True):
        ranges[name] = {
            "range": [low, high],
            "tested": tested_range(assessment, name),
            "holds": assessment["holds"].get(name),
        }
    return {
        "rlcore.env": config.env.id,
        "rlcore.parameter_ranges": ranges,
        "rlcore.parameter_meanings": {name: p.meaning(name) for name, p in config.parameters.items()},
        "rlcore.bound": assessment["bound"],
        "rlcore.target_return": folder.read_summary().get("target_return"),
        "rlcore.observation_space": space_to_json(spaces.observation),
        "rlcore.action_space": space_to_json(spaces.action),
    }
