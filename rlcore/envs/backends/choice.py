"""Choose and make the backend that steps a config's environment. A new built-in backend is added here."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs import classic, point_mass
from rlcore.envs.backends.compiled_batch import CompiledBatch, Dynamics
from rlcore.envs.backends.gym_batch import GymBatch
from rlcore.envs.backends.vector_batch import VectorBatch
from rlcore.envs.backends.workers import WorkerBatch
from rlcore.envs.batch import Batch
from rlcore.envs.compiled_task import CompiledTask, dynamics_of
from rlcore.envs.make import EnvConfig, factory_of
from rlcore.envs.physics.randomized import RandomizedEnv
from rlcore.envs.physics.setters import ParameterSetter, bind_all
from rlcore.errors import InputError, describe, suggest
from rlcore.support.plugins import find_kind
from rlcore.support.settings import canonical

Parameters = Mapping[str, ParameterConfig]

BUILT_IN = ("auto", "gymnasium", "mujoco", "warp", "torch", "vector")
# Each compiled reimplementation, and the keyword arguments that it understands besides its constants.
_COMPILED = {
    "CartPole-v1": (classic.CARTPOLE, set()),
    "Pendulum-v1": (classic.PENDULUM, set()),
    "rlcore/PointMassGate-v0": (point_mass.DYNAMICS, {"observe_context"}),
}


def backend_name(config: EnvConfig) -> str:
    """Return the name in `env.backend`, in its canonical spelling. An unknown name raises `InputError`.

    `auto` becomes `vector` or `torch` for an environment that only exists in that form. Otherwise it stays `auto`,
    since the choice also depends on the parameters.
    """
    if ":" in config.backend:
        return config.backend
    if (name := canonical(config.backend)) not in BUILT_IN:
        raise InputError(f"env.backend: unknown backend '{config.backend}'. {suggest(name, BUILT_IN)}")
    if name == "auto":
        factory, spec = factory_of(config.id), gymnasium.registry.get(config.id)
        if (isinstance(factory, type) and issubclass(factory, VectorEnv)) or (spec and not spec.entry_point):
            return "vector"
        if hasattr(factory, "capturable"):  # a TensorSimulator, told without importing torch
            return "torch"
    return name


def has_single_env(config: EnvConfig) -> bool:
    """Return whether the task also exists as one Gymnasium environment that `make_env` can make."""
    return backend_name(config) in ("auto", "gymnasium", "mujoco", "warp")


def make_backend(config: EnvConfig, parameters: Parameters, size: int, *, on_host: bool = False) -> Batch:
    """Return a batch of `size` environments without any effects. `parameters` must be the environment's own.

    With `auto`, the first of these that can run the config is used: compiled dynamics, `mujoco.batch`, and Gymnasium
    environments that are stepped in turn. `on_host` keeps a task on the host while its physics run on Warp.
    """
    name = backend_name(config)
    if ":" in name:
        return _plug_in(config.with_derived(device=config.device_in_use()), parameters, size)
    if name == "vector":
        return VectorBatch(config, parameters, size)
    if name == "torch":
        return _tensor_batch(config, parameters, size)
    if name == "auto" and (dynamics := compiled_dynamics(config, parameters)):
        return CompiledBatch(dynamics, RandomizedEnv(config, parameters), parameters, size)
    if "render_mode" not in config.kwargs and (name in ("mujoco", "warp") or (name == "auto" and config.compiled)):
        if isinstance(batch := _batched_mujoco(config, parameters, size), Batch):
            return _on_warp(config, batch) if name == "warp" and not on_host else batch
        if name != "auto":
            raise InputError(f"env.backend: {name} {batch}. Leave it at `auto`.")
    return (WorkerBatch if config.workers else GymBatch)(config, parameters, size)


def compiled_dynamics(config: EnvConfig, parameters: Parameters) -> Dynamics | None:
    """Return the compiled dynamics of the environment, or None unless they support everything in the config."""
    if not config.compiled or config.wrappers or config.workers:
        return None
    task = factory_of(config.id)
    if CompiledTask in getattr(task, "__mro__", ()):
        dynamics, options = dynamics_of(task), set[str]()
    elif config.id in _COMPILED:
        dynamics, options = _COMPILED[config.id]
    else:
        return None
    covered = all(
        not (p.setter or p.labels) and (p.path or name) in dynamics.constants for name, p in parameters.items()
    )
    return dynamics if covered and config.kwargs.keys() <= {*options, *dynamics.constants} else None


def _tensor_batch(config: EnvConfig, parameters: Parameters, size: int) -> Batch:
    from rlcore.envs.tensors.batch import TensorBatch
    from rlcore.envs.tensors.reimplementations import REIMPLEMENTATIONS
    from rlcore.envs.tensors.simulator import TensorSimulator
    from rlcore.support.torch_steps import find_device

    if config.wrappers or config.workers:
        raise InputError("env.backend: torch takes no wrappers or workers.")
    device, factory = find_device(config.device_in_use(), "env.device"), factory_of(config.id)
    if config.id in REIMPLEMENTATIONS:
        original = RandomizedEnv(config, parameters)
        if (dynamics := compiled_dynamics(config.with_derived(compiled=True), parameters)) is None:
            known = ", ".join(_COMPILED[config.id][0].constants)
            raise InputError(f"env.backend: the torch reimplementation of {config.id} only has {known}.")
        return TensorBatch(config, REIMPLEMENTATIONS[config.id](size, device, original, dynamics.constants), parameters)
    if not (isinstance(factory, type) and issubclass(factory, TensorSimulator)):
        known = ", ".join(REIMPLEMENTATIONS)
        raise InputError(f"env.backend: torch needs a subclass of rlcore.envs.TensorSimulator, or {known}.")
    try:
        simulator = factory(size, device, **config.arguments(config.kwargs))
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"env: cannot make {config.id} ({describe(error)}). Check env.id and env.kwargs.") from error
    return TensorBatch(config, simulator, parameters)


def _batched_mujoco(config: EnvConfig, parameters: Parameters, size: int) -> Batch | str:
    """Return a batch on `mujoco.batch`, or else a phrase that says why that backend cannot run the config."""
    is_robot, unknown = hasattr(factory_of(config.id), "as_env"), "needs a Robot, or one of the v5 tasks that it knows"
    if not (is_robot or config.id.endswith("-v5")):
        return unknown
    if config.wrappers or config.workers:
        return "takes no wrappers or workers"
    if not (find_spec("mujoco") and find_spec("mujoco.batch")):
        return "needs MuJoCo 3.17 or later"
    from rlcore.envs.backends.mujoco_batch import MujocoBatch
    from rlcore.envs.robots.reimplementations import REIMPLEMENTATIONS

    spec = gymnasium.registry.get(config.id)
    if not (
        is_robot
        or (config.id in REIMPLEMENTATIONS and spec and str(spec.entry_point).startswith("gymnasium.envs.mujoco."))
    ):
        return unknown
    original = RandomizedEnv(config, parameters)
    for name, binding in zip(parameters, getattr(original.adapter, "bindings", ()), strict=True):
        if binding is None:
            return f"only sets paths of the model, and '{name}' is none"
    if not is_robot and getattr(original.adapter, "drives", None):
        return "gives only a Robot its actuators' friction, backlash and torque drop"
    bare = original.adapter.env
    return MujocoBatch(config, original, bare.robot if is_robot else REIMPLEMENTATIONS[config.id](bare), size)


def _on_warp(config: EnvConfig, host: Any) -> Batch:
    """Return a batch whose whole step stays on Warp's device, if the task allows that, and otherwise `host`."""
    if config.legacy_mujoco or not config.is_composed():
        return host
    from rlcore.envs.backends.warp_batch import WarpBatch, why_on_host
    from rlcore.support.torch_steps import find_device

    return host if why_on_host(host) else WarpBatch(config, host, find_device(config.device_in_use(), "env.device"))


def _plug_in(config: EnvConfig, parameters: Parameters, size: int) -> Batch:
    """Make the user's own `Batch` subclass, and check that it declares what rlcore needs."""
    if config.wrappers or config.workers:
        raise InputError(f"env.backend: {config.backend} is a backend of your own, which takes no wrappers or workers.")
    try:
        batch: Batch = find_kind(config.backend, {}, Batch)(config.with_variables(), dict(parameters), size)
    except TypeError as error:
        raise InputError(f"env.backend: cannot make {config.backend}(config, parameters, size): {error}") from error
    wanted = ("size", "observation_space", "action_space", "nominal", "max_episode_steps")
    if missing := [name for name in wanted if not hasattr(batch, name)]:
        raise InputError(f"env.backend: {config.backend} must set {', '.join(missing)}.")
    if config.max_episode_steps not in (None, batch.max_episode_steps):
        raise InputError(
            f"env.max_episode_steps: {config.backend} must read it from its config, and end episodes then."
        )
    known, limits = batch.nominal, batch.allowed

    def describe(name: str, parameter: ParameterConfig) -> ParameterSetter:
        if name not in known:
            raise InputError(f"the backend gives no nominal value for it. {suggest(name, known)}")
        if parameter.relative and known[name] != 1:
            raise InputError("a backend of your own gets the values as they are written. Remove `relative`.")
        return ParameterSetter(known[name], allowed=limits[name]) if name in limits else ParameterSetter(known[name])

    by_name = {name: parameter.model_copy(update={"path": None}) for name, parameter in parameters.items()}
    batch.nominal = {name: setter.nominal for name, setter in bind_all(by_name, describe).items()}
    return batch
