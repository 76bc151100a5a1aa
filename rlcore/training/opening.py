"""Creating a run folder from a config, and opening one for training. Nothing in this module trains."""

import math
from pathlib import Path

from rlcore.config.run_config import ConfigSource, Overrides, RunConfig, load_config, parse_overrides
from rlcore.curricula.bounded import BoundedConfig
from rlcore.errors import InputError
from rlcore.evaluation.reward_validation import write_validation
from rlcore.rollout.simulator import Simulator
from rlcore.runs.code_snapshot import listed, snapshot_code, snapshot_running_code
from rlcore.runs.copies import InputFile
from rlcore.runs.folder import RunFolder
from rlcore.runs.hand_over import change_of_code
from rlcore.runs.own_files import unmatched_patterns
from rlcore.runs.trust import trust
from rlcore.support.secrets import refuse_secrets
from rlcore.support.tensor_file import tensor_bytes
from rlcore.support.threads import limited_threads
from rlcore.training.checks.check import check, resolve
from rlcore.training.checks.evidence import require_obeyed_by_run
from rlcore.training.checks.wrappers import check_wrappers
from rlcore.training.failures import with_failures
from rlcore.training.job import Job
from rlcore.training.ranks.leader import Ranks, count_ranks, require_divisible


def create(source: ConfigSource, out: str | Path, *, continues_a_study: bool = False) -> RunFolder:
    """Check a config and its environment, and create its run folder at `out`, without training."""
    folder, config = RunFolder(out), load_config(source)
    folder.refuse_if_taken()
    if (config.max_steps or math.inf) < least_steps(config):
        raise InputError(f"max_steps: at least {least_steps(config)} are needed for one iteration.")
    refuse_secrets(config.given(), lambda _: "config")
    snapshot_code(config)  # makes Python import the user's edited modules again
    for pattern in unmatched_patterns(config):
        raise InputError(f"own_files: nothing in {config.folder} matches '{pattern}'.")
    with limited_threads(config.threads):
        checked = check(config, continues_a_study=continues_a_study)
    if config.failures:
        with_failures(checked.config.context_space().draw_target, checked.config, config.failures.samples)
    sources = {
        folder.reward_net: config.reward and config.reward.path,
        folder.target_samples: config.target and config.target.samples,
        folder.failure_samples: config.failures and config.failures.samples,
    }
    inputs = {copy: InputFile.read(Path(source)) for copy, source in sources.items() if isinstance(source, str)}
    inputs |= {folder.warm_start: InputFile(tensor_bytes(checked.warm_start))} if checked.warm_start else {}
    code = snapshot_running_code(config)  # by now the environment has been played, and has opened its files
    folder.create(checked.config, checked.spaces, inputs, checked.random_return, code)
    trust(folder.path, folder.manifest)
    if checked.reward_validation:
        write_validation(checked.reward_validation, folder.path / "reward-validation")
    return folder


def reopen(out: str | Path, overrides: Overrides = (), require_same_code: bool = False) -> Job:
    """Verify the run folder `out`, and return the job for its next iteration, without writing to the folder.

    This raises `InputError` if the run cannot continue with `overrides` or, with `require_same_code`, if its code has
    changed.
    """
    folder, changes = RunFolder(out), parse_overrides(overrides)
    config = folder.read_config(changes)
    change_of_code(folder, config)  # comes first, because it makes Python import edited modules again
    _require_same_task(folder, config)
    change = folder.code.change(snapshot_running_code(config))
    # A new version of rlcore is no change of code, because it keeps the meaning of stored runs.
    changed = [*change.files, *(package for package in change.packages if not package.startswith("rlcore "))]
    if require_same_code and (changed or not folder.code.newest()):
        cause = f"{listed(changed)} changed since this run last trained" if changed else "this run has no record of its"
        copy = ", or use the run's own copy with --saved-code" * bool(change.files)
        cure = f". Undo that{copy}." if changed else " code."
        raise InputError(f"--require-same-code: {cause}{cure}")
    checkpoint, position = folder.journal.latest()
    if config.iterations < position.iterations:
        raise InputError(f"iterations: the run has already done {position.iterations}. Set at least that.")
    if (config.max_steps or math.inf) < position.train_steps:
        raise InputError(f"max_steps: the run has already taken {position.train_steps}. Set at least that.")
    folder.journal.history(position.iterations)
    folder.learner(config, checkpoint)
    if changed or any(key.startswith("env.") for key in folder.changed_settings(config)):
        require_obeyed_by_run(folder, config)
    require_divisible(config)
    ranks = Ranks(count) if (count := count_ranks(config)) > 1 else None
    job = Job(folder, config, config.simulator(), position, checkpoint, ranks=ranks)
    if "iterations" in changes and config.iterations > job.iteration and job.steps_left < least_steps(config):
        raise InputError(f"max_steps: the run has used up its {config.max_steps:,}. Raise that too, or set it to null.")
    if (
        "max_steps" in changes
        and config.iterations == job.iteration
        and (config.max_steps or math.inf) > (folder.read_config().max_steps or math.inf)
    ):
        raise InputError(f"iterations: the run has done all {job.iteration}. Raise that too.")
    job.curriculum().draw(1, job.rng("check"))
    job.learned_reward()  # also imports torch, if a reward net needs it, before threads are limited
    return job


def require_own_seed(folder: RunFolder, seed: int | None) -> None:
    """Raise InputError if a `seed` is given that is not the run's."""
    if seed is not None and seed != (own := folder.first_config.seed):
        raise InputError(
            f"seed: {folder.path} was begun with seed {own}, and cannot go on with {seed}. "
            "Leave `seed` out, or start a new run."
        )


def require_own_config(folder: RunFolder, config: RunConfig) -> None:
    """Raise InputError unless the run was begun from `config`. Call this when a command is started a second time."""
    require_own_seed(folder, config.seed)
    if differences := folder.differences(resolve(config)[0]):
        raise InputError(
            f"{folder.path} was begun with another {', '.join(differences)} than the config now has. "
            "Continue it as it was with `rlcore resume`, or start a new run."
        )


def least_steps(config: RunConfig) -> int:
    """Return the fewest environment steps with which an iteration can begin: one step of the widest batch."""
    return max(config.learner.envs, Simulator.width)


def _require_same_task(folder: RunFolder, config: RunConfig) -> None:
    changed = folder.changed_settings(config)
    # Always, since the environment's code may have changed as well as its settings.
    if difference := resolve(config)[1].difference(folder.observer(config).spaces):
        raise InputError(f"env: it no longer fits this run, since {difference}. Undo the change, or start a new run.")
    if any(key.startswith("env.") for key in changed):
        check_wrappers(config)
    rescaled = sorted(changed.keys() & {"curriculum.discount", "reward.paces"})
    if rescaled and isinstance(config.curriculum, BoundedConfig) and config.curriculum.performance_bound == "auto":
        raise InputError(
            f"{rescaled[0]} changes the return that the automatic performance bound was made for. "
            "Set curriculum.performance_bound to a number too."
        )
