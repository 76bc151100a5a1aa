"""The `env:` section, and making one Gymnasium environment from it."""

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
"""That setting of the environment that is being made. A user's own function may lie between it and a `Robot`."""


class WrapperConfig(Settings):
    id: str
    """`module:Class`, such as `gymnasium.wrappers:ClipAction`."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Passed after the environment."""


class EnvConfig(Settings):
    id: Annotated[str, Fixed]
    """A Gymnasium id, `module:callable` or `module:Robot`. The config's folder is importable."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Passed to `gymnasium.make` or to the callable."""
    wrappers: tuple[WrapperConfig, ...] = ()
    """Applied in order; each is `module:Class` or `{id: ..., kwargs: ...}`."""
    backend: str = "auto"
    """What steps them: `gymnasium`, `mujoco`, `warp`, `torch`, `vector` or `module:Class`. `auto` chooses."""
    threads: Annotated[int | None, Operational] = Field(None, ge=1, le=1024)
    """Of the `mujoco` backend. Default: all cores, or in a study each run's share. Results do not depend on it."""
    device: Annotated[str | None, Operational] = None
    """Of the `torch` and `warp` backends. By default it is the learner's."""
    dt: float | None = Field(None, gt=0)
    """Seconds in one step, for delays in seconds and for pushes, if the environment does not tell."""
    delay_padding: Literal["first", "zero"] = "first"
    """What a continuous actuator gets until a delayed action arrives: the episode's first action, or zero."""
    max_episode_steps: int | None = Field(None, ge=1, le=MAX_EPISODE_STEPS)
    """Replaces the environment's time limit. Without any, an episode of over a million steps fails the run."""
    workers: Annotated[int, Operational] = Field(0, ge=0, le=256)
    """Processes that share the environments. They pay for slow simulators, and isolate crashes."""
    timeout: Annotated[float, Operational] = Field(60, gt=0, le=86_400)
    """Seconds after which one step or reset counts as hung."""
    compiled: bool = True
    """Set to false to use Gymnasium's code even where `auto` has a compiled or batched twin."""
    mask_method: str | None = "action_masks"
    """The environment's method that gives the allowed choices, if it has one and `info` has no `action_mask`."""
    critic_only: Annotated[tuple[str, ...] | None, Fixed] = ()
    """These parts of a Dict observation are shown only to the critic, as a top-level key `critic` always is.
    With null, the observation is not split, and the actor sees even a key named `critic`."""
    success: Literal["last", "any"] | None = None
    """Whether `info["is_success"]` must hold on the last step or on any. Null is `last`, and says if it matters."""
    unchecked_wrappers: Annotated[bool, Fixed] = False
    """For runs of format 1: wrappers may keep running statistics, and miss spaces that a parameter widens."""
    legacy_mujoco: Annotated[bool, Fixed] = False
    """For runs of formats 1 and 2: `joint.*` reaches root joints, and a `Robot` reads and gets what it did then."""

    _copies: Mapping[str, str] = PrivateAttr({})
    _constants: Mapping[str, ParameterConfig] = PrivateAttr({})
    _default_device: str | None = PrivateAttr(None)

    @property
    def constants(self) -> Mapping[str, ParameterConfig]:
        """The config's parameters that have one `value`. Every batch of this environment is given them."""
        return self._constants

    def with_constants(self, constants: Mapping[str, ParameterConfig]) -> Self:
        config = self.model_copy()
        config._constants = dict(constants)
        return config

    def device_in_use(self) -> str:
        """Return `device`, or else the learner's. A run that is tested on a machine without that uses the CPU."""
        return self.device or _if_present(self._default_device or "cpu")

    def with_default_device(self, device: str | None) -> Self:
        """The learner's device is not stored here, so that the environment follows when that changes."""
        config = self.model_copy()
        config._default_device = device
        return config

    def reading(self, copies: Mapping[str, str]) -> Self:
        """With other files in place of those that its arguments name. The settings themselves stay."""
        config = self.model_copy()
        config._copies = copies
        return config

    def arguments(self, given: Any) -> Any:
        """Its `kwargs` or a wrapper's, as a copy, so that a list among them is not shared between environments."""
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
    """`prepare` gets the environment before the config's wrappers do."""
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
        layer.update_running_mean = False  # which leaves every value as it is; see checks/wrappers.py
    return with_masks_in_info(env, config.mask_method)


def blank_normalisers(env: gymnasium.Env) -> list[NormalizeObservation | NormalizeReward]:
    """Gymnasium's normalising wrappers, unless they were given statistics."""
    return [
        layer
        for layer in layers(env)
        if (isinstance(layer, NormalizeObservation) and layer.obs_rms.count < 1)
        or (isinstance(layer, NormalizeReward) and layer.return_rms.count < 1)
    ]


def _single(made: Any, name: str) -> gymnasium.Env:
    """Gymnasium's own vectorisers only repeat an environment, which rlcore does itself."""
    if isinstance(made, SyncVectorEnv | AsyncVectorEnv):
        made.close()
        return made.env_fns[0]()
    if not isinstance(made, gymnasium.Env):
        cure = " Set env.backend: vector." * isinstance(made, VectorEnv)
        cure += " Give the class itself." * (hasattr(made, "as_env") or hasattr(made, "capturable"))
        raise InputError(f"env.id: {name} must give a gymnasium.Env, but gave {type(made).__name__}.{cure}")
    return made


def factory_of(name: str) -> Any:
    """None for Gymnasium's ids, which may have a colon too: `module:Name-v0`."""
    if ":" not in name or not name.partition(":")[2].replace(".", "_").isidentifier():
        return None
    try:
        return import_object(name)
    except InputError:
        if name.partition(":")[2] in {spec.name for spec in gymnasium.registry.values()}:
            return None
        raise


def layers(env: gymnasium.Env) -> list[gymnasium.Env]:
    """The bare environment, then its wrappers from the inside out."""
    return [*layers(env.env), env] if isinstance(env, gymnasium.Wrapper) else [env]


def time_limit(env: gymnasium.Env) -> int | None:
    return min((layer._max_episode_steps for layer in layers(env) if isinstance(layer, TimeLimit)), default=None)
