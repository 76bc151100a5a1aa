"""`load_policy`, the one function that opens a policy of any kind. It imports neither Prefect nor MLflow."""

from pathlib import Path

from rlcore.config.run_config import ConfigSource, RunConfig, load_config
from rlcore.errors import InputError
from rlcore.policies.actors import Actor, as_actor
from rlcore.policies.foreign.environment import Environment
from rlcore.policies.foreign.function import CallableActor
from rlcore.policies.foreign.normalisation import NormalisedActor, Statistics
from rlcore.policies.foreign.onnx_file import OnnxActor, is_own_export
from rlcore.policies.foreign.reference import PolicyReference
from rlcore.policies.policy import Policy
from rlcore.policies.trained import TrainedActor
from rlcore.runs.folder import RunFolder
from rlcore.runs.hand_over import code_of
from rlcore.runs.policy_sources import PolicySource, import_policy_function, parse_reference, policy_name
from rlcore.support.own_modules import make_importable


def load_policy(
    source: PolicySource, config: ConfigSource | None = None, *, seed: int | None = None, trusted: bool = False
) -> Policy:
    """Load a policy from a run folder, an ONNX file or a Stable-Baselines3 zip.

    ```python
    policy = rlcore.load_policy("runs/pendulum")
    policy = rlcore.load_policy("sac.zip,statistics=vecnormalize.pkl")
    policy = rlcore.load_policy("actor.onnx,action_scale=bounds", "pendulum")
    actions = policy.act([[1, 0, 0]])
    ```

    A run gives the policy that it selected when it finished, or else its newest checkpoint. Options after commas state
    what a file leaves open, as for `rlcore evaluate --policy`. Where a needed option is missing, InputError names it.

    `config` is a preset's name, a file or a mapping. If it is given, the policy is checked against that config's
    environment and acts in its spaces. If not, the policy acts in the spaces that its own file records. An ONNX file
    from another trainer records none, so it needs a config. So does a function or `module:function`, which `source`
    may also be.

    `seed` fixes the actions that are sampled with `greedy=False`.

    No code in the file or folder is ever run, so a run's custom learner or network must already be importable. With
    `trusted`, it is also looked for beside the config that the run was started from, as the commands do for a run
    that you trained yourself.
    """
    loaded = None if config is None else _expanded(load_config(config))
    environment = None if loaded is None else Environment.of(loaded.env, loaded.parameters, loaded.evaluation.greedy)
    if isinstance(source, str | Path):
        reference = parse_reference(source)
        if reference.path.is_dir():
            actor = _read_run(reference, environment, trusted)
            if loaded:
                make_importable(loaded.folder)  # reading the run may have put its own modules first
            place = environment or Environment.recorded(actor.observer.spaces, actor.parameters)
            return Policy(actor, place.spaces, place.parameters, seed)
        foreign, environment = _read_foreign(reference, loaded, environment)
        if reference.statistics:
            foreign = NormalisedActor(foreign, Statistics.read(reference.statistics, environment.spaces.observation))
        return Policy(foreign, environment.spaces, environment.parameters, seed)
    if environment is None:
        raise _needs_config(policy_name(source))
    return Policy(_adapt(source, environment), environment.spaces, environment.parameters, seed)


def actor_under(config: RunConfig, run: RunFolder | None, policy: PolicySource | None, trusted: bool = True) -> Actor:
    """Return the actor of `policy` for the simulator of `config`, or else that of the `run` whose config it is.

    A run's own actor is its learner's bare one, since the collector already builds its inputs.
    """
    if policy is not None:
        return load_policy(policy, config).actor
    assert run, "an evaluation needs a run or a policy"
    actor = load_policy(run.path, trusted=trusted).actor
    assert isinstance(actor, TrainedActor)
    return actor.inner


def _expanded(config: RunConfig) -> RunConfig:
    make_importable(config.folder)
    return config.with_each_expanded()


def _needs_config(name: str) -> InputError:
    return InputError(f"{name} is no file that records its spaces. Give load_policy the environment's config too.")


def _read_run(reference: PolicyReference, environment: Environment | None, trusted: bool) -> TrainedActor:
    """Return a run's actor. It computes on the CPU, wherever it was trained."""
    reference.require_among("wrappers")
    folder = RunFolder(reference.path)
    with code_of(folder, False if trusted else None):
        config = folder.read_config(trusted=trusted)
        config = config.model_copy(update={"learner": config.learner.model_copy(update=config.learner.on_cpu())})
        if (checkpoint := folder.journal.policy()) is None:
            raise InputError(f"{folder.path} has no checkpoint yet. Train it with `rlcore resume`.")
        learner = folder.learner(config, checkpoint)
    actor = TrainedActor(as_actor(learner.policy()), folder.observer(config), config.parameters, learner.export_network)
    if environment is None:
        return actor
    environment.require_wrappers_of(config.env, reference)
    return actor.in_environment(environment, f"The policy in {folder.path}")


def _read_foreign(
    reference: PolicyReference, config: RunConfig | None, environment: Environment | None
) -> tuple[Actor, Environment]:
    """Return the actor of a file or of `module:function`, and the environment that it acts in."""
    path = reference.path
    if path.is_file() and path.suffix.lower() == ".zip":
        from rlcore.policies.foreign.sb3_file import read_sb3

        return read_sb3(reference, environment)
    if path.is_file() and path.suffix.lower() == ".onnx":
        if environment and environment.robot_with_runner and not is_own_export(path):
            from rlcore.policies.foreign.runner_actor import RunnerActor

            return RunnerActor(reference, environment, environment.robot_with_runner), environment
        actor = OnnxActor(reference, environment)
        return actor, actor.environment
    if ":" in reference.name and not path.exists():
        if config is None or environment is None:
            raise _needs_config(reference.name)
        reference.require_among("statistics", "action_scale", "masks")
        function = import_policy_function(reference.name, config.folder)
        environment.require_statistics(reference)
        return CallableActor(function, getattr(function, "reset", None), reference, environment), environment
    problem = "is not" if path.exists() else "does not exist. A policy is"
    raise InputError(
        f"The policy {reference.name} {problem} an .onnx file, a .zip of Stable-Baselines3, a run folder or "
        "module:callable."
    )


def _adapt(source: object, environment: Environment) -> Actor:
    """Return the actor of a policy that is already in memory: a function, or a `Policy` that was loaded earlier."""
    if not isinstance(source, Policy):
        if not callable(source):
            raise InputError(f"A policy is a path, a loaded policy or a function, not {type(source).__name__}.")
        environment.require_statistics(reference := PolicyReference(policy_name(source), {}))
        return CallableActor(source, getattr(source, "reset", None), reference, environment)
    if not isinstance(source.actor, TrainedActor):
        raise InputError(
            "This policy was not loaded from a run. Give its file in its place, so that the file can be checked "
            "against this environment's wrappers and bounds."
        )
    if type(source) is not Policy or "act" in vars(source):  # the user has replaced `act`
        return CallableActor(source.act, source.reset, PolicyReference("The policy", {}), environment)
    actor = source.actor.in_environment(environment, "The policy")
    if not environment.has_action_bounds_of(trained := actor.observer.spaces.action):
        raise InputError(
            f"The policy was trained with actions in {trained}, but the environment's are in "
            f"{environment.spaces.action}. Give its run folder in its place, which records any wrapper that rescaled "
            "them."
        )
    return actor
