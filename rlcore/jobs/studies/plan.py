"""Plans a comparison or a sweep: which configs and seeds it trains, and the held-out episodes that test them all."""

import filecmp
import itertools
import math
import re
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from rlcore.config.run_config import MAX_ITERATIONS, Overrides, RunConfig, flatten_keys, load_config, parse_overrides
from rlcore.errors import InputError
from rlcore.evaluation.episodes import comparable_bound
from rlcore.evaluation.target import target_draws
from rlcore.jobs.studies.earlier_code import keep_current, warn_of
from rlcore.jobs.studies.pruning import JOURNAL, Pruning
from rlcore.runs.code_snapshot import listed, snapshot_code
from rlcore.runs.folder import RunFolder
from rlcore.runs.hashes import Hashes
from rlcore.runs.manifests import read_manifest
from rlcore.runs.migrate import FORMAT
from rlcore.runs.migrate.configs import as_in_study, is_of_earlier_format
from rlcore.runs.output import open_output
from rlcore.support.files import write_json
from rlcore.support.seeds import stage_rng
from rlcore.support.settings import Operational, canonical
from rlcore.support.tensor_file import Arrays, read_tensors
from rlcore.support.written import require_replaceable
from rlcore.support.yaml_file import parse_yaml
from rlcore.training.checks.check import check, resolve

MAX_RUNS = 2000


@dataclass(frozen=True)
class Trial:
    """One training run of a study, as plain data that can be sent to another machine."""

    variant: str
    """The name of the config that this run trains, such as `uniform` or `learner.epochs=5`."""
    folder: Path
    config: dict[str, Any]
    config_folder: str
    """The folder from which the user's modules are imported."""
    held_out: np.ndarray
    """The parameter values on which every trial is tested, with shape (episodes, parameters), in physical units."""
    evaluation: dict[str, Any]
    """The `evaluation:` settings for that test. They are the study's, whatever the trial's own config says."""
    bound: float | None
    """The return from which a held-out episode counts as a success, if the environment reports no `is_success`."""
    pruning: Pruning | None = None
    """What lets a tuning study stop this trial early, or None to train it to the end."""
    code: Hashes = field(default_factory=dict)
    """The hashes that the user's files had when the trial was planned."""


def held_out_test(base: RunConfig, stage: str = "held out") -> tuple[np.ndarray, dict[str, Any], float | None]:
    """Return the `held_out`, `evaluation` and `bound` fields for the trials of a study of the resolved config `base`.

    The values are those on which a run of `base` measures its own return. Without an `evaluation.seed`, each run has
    other ones, so the study draws its own, which depend on the name `stage`.
    """
    space, settings = base.context_space(), base.evaluation
    if settings.seed is None:
        values = space.values(space.draw_target(settings.episodes, stage_rng(0, stage)))
    else:
        values = target_draws(space, settings.episodes, settings.seed)
    given = settings.model_dump(exclude={"keep", *["seed"] * (settings.seed is None)})
    return values, given, comparable_bound(base, base.new_curriculum())


def in_order_of(config: RunConfig, base: RunConfig) -> RunConfig:
    """Return `base` with its parameters in the order of `config`, whose warm start may have changed that order.

    The order decides which values are drawn. A study without an `evaluation.seed` keeps the order of `base`.
    """
    if base.evaluation.seed is None:
        return base
    return base.with_parameters({name: base.parameters[name] for name in config.parameters})


@dataclass(frozen=True)
class Study:
    """The plan of a study: each of `variants` is trained with each of `seeds`, in subfolders of `out`.

    `base` is the config that the variants were derived from, and defines the held-out test. Nothing is written until
    `open` is called.
    """

    kind: Literal["compare", "sweep", "tune"]
    base: RunConfig
    variants: dict[str, RunConfig]
    seeds: range
    out: Path

    def differing_tasks(self) -> list[str]:
        """Return the keys of the `env` settings and constant parameters in which the variants differ.

        Each variant is tested in its own environment, so returns cannot be compared if there are any such keys.
        """

        def task(config: RunConfig) -> dict[str, Any]:
            data = config.data()
            constants = {name: data["parameters"][name] for name in config.env.constants}
            return flatten_keys({"env": data["env"], "parameters": constants})

        first, *others = map(task, self.variants.values())
        keys = {key for other in others for key in first | other if first.get(key) != other.get(key)}
        return sorted(key for key in keys if not self.base.has_role(key, Operational))

    def open(self) -> tuple[str, list[Trial]]:
        """Check every variant, create or reopen the study's folder, and return the study's id and its trials.

        Runs that the folder already holds are kept. Raises InputError if one of them has other settings or inputs than
        planned.
        """
        snapshot_code(self.base)  # imports edited modules again
        base = resolve(as_in_study(self.base, self.out))[0]
        trials, changed = [], []
        if read_manifest(self.out, "study"):
            identify(self.out, self.kind)  # before anything is moved
        is_continued = is_of_earlier_format(self.out)
        checks = {
            name: check(as_in_study(x, self.out), continues_a_study=is_continued) for name, x in self.variants.items()
        }
        base = in_order_of(next(iter(checks.values())).config, base)
        held_out, *_ = test = held_out_test(base)
        for number, (name, found) in enumerate(checks.items(), 1):
            # The default number of episodes goes with the budget, which may differ between the variants.
            evaluation = found.config.evaluation.with_defaults(episodes=base.evaluation.episodes)
            checked = found.config.with_derived(evaluation=evaluation)
            columns = [[*base.parameters].index(name) for name in checked.parameters]  # a warm start has its own order
            stem = f"variant{number}" if self.kind == "sweep" else re.sub(r"[^\w-]+", "-", name)
            code = snapshot_code(checked)
            for seed in self.seeds:
                config = checked.model_copy(update={"seed": seed})
                place = self.out / f"{stem}-seed{seed}"
                changed += keep_current(RunFolder(place), code, base.folder)
                if (folder := RunFolder(place)).exists:
                    _require_as_planned(folder, config)
                    _require_same_inputs(folder, config, found.warm_start)
                trials.append(
                    Trial(
                        name, folder.path, config.data(), base.folder, held_out[:, columns], *test[1:], code=code.hashes
                    )
                )
        warn_of(changed, self.out)
        return str(identify(self.out, self.kind)["id"]), trials


def require_same_code(then: Hashes, config: RunConfig) -> None:
    """Raise InputError if the user's files have changed since the hashes `then` were taken.

    Nothing is compared if the user's modules are installed as a package here, as they may be on a cluster's worker.
    """
    if then and (now := snapshot_code(config)).hashes and (changed := now.changes_since(then)):
        raise InputError(
            f"{listed(changed)} changed while the study was running. Run the same command again. If the environment "
            f"itself writes a file, leave that out with own_files: ['!{changed[0]}']."
        )


def identify(out: Path, kind: str, **facts: Any) -> dict[str, Any]:
    """Return the content of study.json in `out`, first creating the file with these `facts` if there is none.

    A copied study gets a new id here. Raises InputError if the folder holds a study of another `kind`.
    """
    here = str(out.resolve())
    open_output(out, "study")
    if not (out / "study.json").exists():
        require_replaceable(out / JOURNAL)
        begun = {"format": FORMAT, "id": uuid.uuid4().hex, "kind": kind, "created": time.time(), "folder": here}
        write_json(out / "study.json", begun | facts, is_state=True)
    found = read_manifest(out, "study")
    if found["kind"] != kind:
        raise InputError(f"{out} holds the results of `rlcore {found['kind']}`. Choose another --out.")
    if found.get("folder", here) != here:  # a moved study keeps its MLflow run, and a copy gets its own
        found |= {"folder": here, "id": uuid.uuid4().hex if is_copied_study(out) else found["id"]}
        write_json(out / "study.json", found, is_state=True)
    return found


def is_copied_study(out: Path) -> bool:
    """Return whether the study in `out` is a copy that still has the id of its original."""
    own = read_manifest(out, "study")
    original = Path(own.get("folder", out))
    return original.resolve() != out.resolve() and read_manifest(original, "study").get("id") == own["id"]


def _require_as_planned(folder: RunFolder, config: RunConfig) -> None:
    if differences := folder.differences(config):
        raise InputError(f"{folder.path} was run with another {next(iter(differences))}. Choose another --out.")
    if list(folder.first_config.parameters) != list(config.parameters):
        raise InputError(f"{folder.path} was run with the parameters in another order. Put them back as they were.")
    if changed := folder.differences(folder.read_config()).keys() - set(config.keys_with(Operational)):
        raise InputError(f"{folder.path} was resumed with another {min(changed)}. Move it away, and it is run anew.")


def _require_same_inputs(folder: RunFolder, config: RunConfig, warm_start: Arrays | None) -> None:
    """Raise InputError if the warm start or the reward net has changed since this run copied it.

    Comparing configs does not show that, since the path stays the same.
    """
    kept = read_tensors(folder.warm_start)[0] if warm_start else {}
    if warm_start and not all(np.array_equal(kept[x], warm_start[x]) for x in kept.keys() & warm_start.keys()):
        raise InputError(f"{config.warm_start} has changed since {folder.path} began from it. Choose another --out.")
    if config.reward and not filecmp.cmp(str(config.reward.path), folder.reward_net, False):
        raise InputError(f"{config.reward.path} has changed since {folder.path} was run. Choose another --out.")


def plan_comparison(config: str, curricula: Sequence[str], seeds: int, out: Path, overrides: Overrides) -> Study:
    """Return a study that trains `config` under each of `curricula`, with `seeds` runs each and equal step budgets.

    An override that begins with a curriculum's name, as in `adr.step=0.1`, applies to that curriculum alone.
    """
    kinds = [kind.strip() if ":" in kind else canonical(kind) for kind in curricula]
    if len(set(kinds)) != len(kinds) or len(kinds) < 2:
        raise InputError("--curricula needs at least two different ones, as in auto,uniform.")
    own: dict[str, dict[str, Any]] = {kind: {"curriculum.kind": kind} for kind in kinds}
    common: dict[str, Any] = {}
    for key, value in parse_overrides(overrides).items():
        kind, _, setting = key.partition(".")
        if kind in own and key != "target.samples":  # `target` is a curriculum and a section
            own[kind][f"curriculum.{setting}"] = value
        else:
            common[key] = value
    base = load_config(config, common)
    budget = equal_budget(base)
    seed_range = _seeds(base, seeds, len(kinds))
    return Study("compare", base, {kind: load_config(base, budget | own[kind]) for kind in kinds}, seed_range, out)


def equal_budget(base: RunConfig) -> dict[str, int]:
    """Return the overrides that limit a run of `base` by its environment steps instead of by its iterations.

    Curricula differ in the steps that they spend on sampling and retries, so equal iterations would not be equal
    budgets.
    """
    if base.max_steps:
        return {"max_steps": base.max_steps, "iterations": MAX_ITERATIONS}
    length = resolve(base)[0].steps_per_iteration  # which would otherwise be derived from the new max_steps
    return {"max_steps": base.iterations * length, "iterations": MAX_ITERATIONS, "steps_per_iteration": length}


def plan_sweep(config: str, grid: Sequence[str], seeds: int, out: Path, overrides: Overrides) -> Study:
    """Return a study that trains `config` with every combination of the values in `grid`, with `seeds` runs each.

    Each entry of `grid` has the form `key=value,value,...`.
    """
    axes = {}
    for entry in grid:
        key, _, text = (part.strip() for part in entry.partition("="))
        if not text or key in axes or key in ("seed", "name"):
            raise InputError(f"--grid {entry}: expected key=value,value,..., once for each key but seed and name.")
        axes[key] = parse_yaml(f"[{text}]", f"--grid {key}").data
    if not axes:
        raise InputError("A sweep needs a --grid, as in --grid learner.learning_rate=1e-3,3e-4.")
    base = load_config(config, overrides)
    seed_range = _seeds(base, seeds, math.prod(map(len, axes.values())))
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    variants = {
        ", ".join(f"{key}={value}" for key, value in point.items()): load_config(base, point) for point in points
    }
    if any(list(variant.parameters) != list(base.parameters) for variant in variants.values()):
        raise InputError("--grid: every variant must have the config's own parameters, or they could not be ranked.")
    return Study("sweep", base, variants, seed_range, out)


def _seeds(base: RunConfig, count: int, variants: int) -> range:
    if not 1 <= count * variants <= MAX_RUNS:
        raise InputError(f"That makes {count * variants:,} runs; it must be from 1 to the limit of {MAX_RUNS:,}.")
    return range(base.seed, base.seed + count)
