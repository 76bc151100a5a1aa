"""The `env:` section of a config, and the making of one Gymnasium environment from it."""

import logging
import sys
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import cache
from typing import Annotated, Any, Literal, Self

import gymnasium
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit
from pydantic import Field, PrivateAttr, field_validator

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.masks import with_masks_in_info
from rlcore.errors import InputError, describe
from rlcore.support.own_modules import require_own
from rlcore.support.plugins import import_object, install_hint
from rlcore.support.secrets import with_variables
from rlcore.support.settings import Fixed, Operational, Settings

MAX_EPISODE_STEPS = 1_000_000

legacy_mujoco = ContextVar("legacy_mujoco", default=False)
"""The setting `env.legacy_mujoco` of the environment that is being made.

It is a context variable because a user's own factory function may be called between `make_env` and a `Robot`.
"""


class WrapperConfig(Settings):
    """One entry of `env.wrappers`: a Gymnasium wrapper and its arguments."""

    id: str
    """The wrapper as `module:Class`, such as `gymnasium.wrappers:ClipAction`."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """The keyword arguments that the wrapper gets after the environment."""


class EnvConfig(Settings):
    """The `env:` section, which says which environment to train in and how to step it."""

    id: Annotated[str, Fixed]
    """The environment, as a Gymnasium id, `module:callable` or `module:Robot`. The config's folder is importable."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """The keyword arguments for `gymnasium.make` or for the callable."""
    wrappers: tuple[WrapperConfig, ...] = ()
    """Gymnasium wrappers, applied in order. Each is `module:Class` or `{id: ..., kwargs: ...}`."""
    backend: str = "auto"
    """What steps the environments: `gymnasium`, `mujoco`, `warp`, `torch`, `vector` or `module:Class`. With `auto`,
    rlcore chooses.
    """
    threads: Annotated[int | None, Operational] = Field(None, ge=1, le=1024)
    """The threads of the `mujoco` backend. The default is all cores, or in a study each run's share. Results do not
    depend on it.
    """
    device: Annotated[str | None, Operational] = None
    """The device of the `torch` and `warp` backends. The default is the learner's device."""
    dt: float | None = Field(None, gt=0)
    """The seconds in one step, if the environment does not tell. Pushes and delays in seconds need it."""
    delay_padding: Literal["first", "zero"] = "first"
    """What a continuous actuator gets until a delayed action arrives: the episode's first action, or zero."""
    max_episode_steps: int | None = Field(None, ge=1, le=MAX_EPISODE_STEPS)
    """A time limit in steps that replaces the environment's own. Without any limit, an episode of over a million steps
    fails the run.
    """
    workers: Annotated[int, Operational] = Field(0, ge=0, le=256)
    """The number of processes that share the environments. They speed up slow simulators, and isolate crashes."""
    timeout: Annotated[float, Operational] = Field(60, gt=0, le=86_400)
    """The seconds after which one step or reset counts as hung."""
    compiled: bool = True
    """Set this to false to use Gymnasium's own code even where rlcore has a faster reimplementation."""
    mask_method: str | None = "action_masks"
    """The environment's method that gives the allowed choices, if it has one and `info` has no `action_mask`."""
    critic_only: Annotated[tuple[str, ...] | None, Fixed] = ()
    """Further parts of a Dict observation that only the critic sees, besides the key `critic`. With null, the actor
    sees every part, even that key.
    """
    success: Literal["last", "any"] | None = None
    """Whether `info["is_success"]` must hold on the last step or on any step. Null acts as `last`, and rlcore warns if
    the choice matters.
    """
    unchecked_wrappers: Annotated[bool, Fixed] = False
    """This is set for runs of format 1, whose wrappers may keep running statistics and may miss spaces that a parameter
    widens.
    """
    legacy_mujoco: Annotated[bool, Fixed] = False
    """This is set for runs of formats 1 and 2. `joint.*` then matches root joints, and a `Robot` gets the fields and
    actions that it got in those releases.
    """

    _copies: Mapping[str, str] = PrivateAttr({})
    _constants: Mapping[str, ParameterConfig] = PrivateAttr({})
    _default_device: str | None = PrivateAttr(None)

    @property
    def constants(self) -> Mapping[str, ParameterConfig]:
        """The config's parameters that have a single `value`. Every batch of this environment applies them."""
        return self._constants

    def with_constants(self, constants: Mapping[str, ParameterConfig]) -> Self:
        """Return a copy whose `constants` are these parameters."""
        config = self.model_copy()
        config._constants = dict(constants)
        return config

    def is_composed(self) -> bool:
        """Return whether `id` names a `ComposedRobot`, without importing MuJoCo."""
        factory = factory_of(self.id)
        return hasattr(factory, "as_env") and hasattr(factory, "actor_sees")

    def device_in_use(self) -> str:
        """Return `device` if it is set, and otherwise the learner's device, or the CPU if this machine lacks that."""
        return self.device or _if_present(self._default_device or "cpu")

    def with_default_device(self, device: str | None) -> Self:
        """Return a copy that uses the learner's `device` unless it has its own.

        The learner's device is not stored with this section, so that the environment follows when it is changed.
        """
        config = self.model_copy()
        config._default_device = device
        return config

    def reading(self, copies: Mapping[str, str]) -> Self:
        """Return a copy whose environments read other files than their arguments name.

        `copies` maps a path in the arguments to the file that replaces it. The stored settings do not change.
        """
        config = self.model_copy()
        config._copies = copies
        return config

    def arguments(self, given: Any) -> Any:
        """Return a copy of the environment's or a wrapper's `kwargs` that is ready to be passed on.

        Environment variables are filled in, and paths are replaced as `reading` says. Since lists and dicts are copied,
        no two environments share one.
        """
        if self._copies and type(given) is dict:
            return {key: self.arguments(value) for key, value in given.items()}
        if self._copies and type(given) in (list, tuple):
            return type(given)(map(self.arguments, given))
        return with_variables(self._copies.get(given, given) if isinstance(given, str) else given)

    @field_validator("wrappers", mode="before")
    @classmethod
    def _ids_alone(cls, wrappers: Any) -> Any:
        return [{"id": x} if isinstance(x, str) else x for x in wrappers] if isinstance(wrappers, list) else wrappers


@cache
def _if_present(device: str) -> str:
    if device == "cpu":
        return device
    from rlcore.support.torch_steps import find_device

    try:
        find_device(device)
    except InputError:
        logging.getLogger("rlcore").warning("This machine has no device '%s', so the simulator uses the CPU.", device)
        return "cpu"
    return device


def make_env(config: EnvConfig, prepare: Callable[[gymnasium.Env], None] = lambda env: None) -> gymnasium.Env:
    """Make one Gymnasium environment with its time limit and its wrappers. Any failure raises `InputError`.

    `prepare` is called with the environment before the config's wrappers are put around it.
    """
    kwargs, limit = config.arguments(config.kwargs), config.max_episode_steps
    earlier = legacy_mujoco.set(config.legacy_mujoco)
    try:
        if factory := factory_of(config.id):
            env = _single(getattr(factory, "as_env", factory)(**kwargs), config.id)
            for layer in layers(env):
                if limit and isinstance(layer, TimeLimit):
                    layer._max_episode_steps = limit
            if limit and time_limit(env) is None:
                env = TimeLimit(env, limit)
        else:
            defaults: dict[str, Any] = {"disable_env_checker": True, "max_episode_steps": limit}
            env = gymnasium.make(config.id, **defaults | kwargs)
            if ":" in config.id:
                require_own(sys.modules[config.id.partition(":")[0]])
        prepare(env)
        for wrapper in config.wrappers:
            env = import_object(wrapper.id)(env, **config.arguments(wrapper.kwargs))
    except InputError:
        raise
    except gymnasium.error.DependencyNotInstalled as error:
        extra = next((name for name in ("mujoco", "box2d") if name in str(error).lower()), None)
        cure = f"It needs the '{extra}' extra. {install_hint(extra)}" if extra else error
        raise InputError(f"env.id: cannot make {config.id}. {cure}") from error
    except Exception as error:
        raise InputError(f"env: cannot make {config.id} ({describe(error)}). Check env.id and env.kwargs.") from error
    finally:
        legacy_mujoco.reset(earlier)
    for layer in () if config.unchecked_wrappers else blank_normalisers(env):
        layer.update_running_mean = False  # blank statistics then stay blank, and change no value
    return with_masks_in_info(env, config.mask_method)


def blank_normalisers(env: gymnasium.Env) -> list[NormalizeObservation | NormalizeReward]:
    """Return the `NormalizeObservation` and `NormalizeReward` wrappers of `env` that hold no statistics yet."""
    return [
        layer
        for layer in layers(env)
        if (isinstance(layer, NormalizeObservation) and layer.obs_rms.count < 1)
        or (isinstance(layer, NormalizeReward) and layer.return_rms.count < 1)
    ]


def _single(made: Any, name: str) -> gymnasium.Env:
    """Return the one environment that a factory made. From Gymnasium's own vectorisers, take the one they repeat."""
    if isinstance(made, SyncVectorEnv | AsyncVectorEnv):
        made.close()
        return made.env_fns[0]()
    if not isinstance(made, gymnasium.Env):
        cure = " Set env.backend: vector." * isinstance(made, VectorEnv)
        cure += " Give the class itself." * (hasattr(made, "as_env") or hasattr(made, "capturable"))
        raise InputError(f"env.id: {name} must give a gymnasium.Env, but gave {type(made).__name__}.{cure}")
    return made


def factory_of(name: str) -> Any:
    """Return the callable or class that `module:name` refers to, or None if `name` is a Gymnasium id.

    Gymnasium's ids may have a colon too, as in `module:Name-v0`.
    """
    if ":" not in name or not name.partition(":")[2].replace(".", "_").isidentifier():
        return None
    try:
        return import_object(name)
    except InputError:
        if name.partition(":")[2] in {spec.name for spec in gymnasium.registry.values()}:
            return None
        raise


def layers(env: gymnasium.Env) -> list[gymnasium.Env]:
    """Return the unwrapped environment, followed by its wrappers from the inside out."""
    return [*layers(env.env), env] if isinstance(env, gymnasium.Wrapper) else [env]


def time_limit(env: gymnasium.Env) -> int | None:
    """Return the shortest limit among the environment's `TimeLimit` wrappers in steps, or None if it has none."""
    return min((layer._max_episode_steps for layer in layers(env) if isinstance(layer, TimeLimit)), default=None)
