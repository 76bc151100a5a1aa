"""Adapters that make parameters take effect in well-known environments, such as Gymnasium's classic control tasks.

Setting an attribute is often not enough. CartPole, for example, caches its total mass, which its adapter recomputes.
"""

import sys
import types
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.allowed import NOT_NEGATIVE, POSITIVE, Allowed
from rlcore.envs.physics.finding import route_to_data
from rlcore.envs.physics.setters import ParameterSetter, scaled_setter
from rlcore.envs.physics.state import State
from rlcore.errors import InputError


class EnvAdapter:
    """The hooks through which `RandomizedEnv` sets parameters in one kind of environment.

    This base class treats every parameter as a plain attribute, and serves unknown environments. `paths` lists the
    attributes that are randomized. For each episode the order is: `restore`, the parameters' setters, `derive`, the
    environment's reset, and `begin`.
    """

    allowed: ClassVar[dict[str, Allowed]] = {}
    """Maps the environment's known physical parameters, most important first, to their possible values."""
    hints: ClassVar[dict[str, str]] = {}
    """Maps a path to advice that is shown if setting it has no effect."""
    legacy_mujoco = False
    """The value of `EnvConfig.legacy_mujoco`. It is set before any parameter is bound."""

    def __init__(self, env: gymnasium.Env, paths: list[str]) -> None:
        self.env: Any = env.unwrapped
        self.paths = paths

    def known_paths(self) -> list[str]:
        """Return the parameter paths that this environment is known to have."""
        return list(self.allowed)

    def suggestions(self) -> dict[str, tuple[dict[str, Any], str]]:
        """Return the parameters that `rlcore init` should propose, as (config entry, comment) pairs by path.

        If there are none, `init` proposes each known path with a range of ±30%.
        """
        return {}

    def setter_for(self, path: str, parameter: ParameterConfig) -> ParameterSetter | None:
        """Return a setter for a path that needs more than assigning an attribute, or None for a plain attribute."""
        return None

    def matches(self, path: str, parameter: ParameterConfig) -> dict[str, str] | None:
        """Return the paths that a wildcard `path` expands to, by element name, or None for an unknown kind of path."""
        return None

    def objection(self, path: str) -> str | None:
        """Return why setting `path` would not do what the user expects, or None. The parameter is then refused."""
        return None

    def warning(self, path: str) -> str | None:
        """Return a warning about a side effect of setting `path`, or None. The parameter is still accepted."""
        return None

    def is_physical(self, path: str) -> bool:
        """Return whether `path` is known to affect the dynamics, and not just the observations."""
        return False

    def is_meant_to_show(self, path: str) -> bool:
        """Return whether an episode's first observation is expected to reveal the parameter at `path`."""
        return False

    def exposure_hint(self) -> str:
        """Return advice on hiding parameters that the observations reveal, or an empty string."""
        return ""

    def step_seconds(self) -> float | None:
        """Return the duration of one step in seconds, or None if the environment does not say."""
        found = (getattr(self.env, name, None) for name in ("dt", "tau"))
        return next((float(seconds) for seconds in found if isinstance(seconds, Real) and float(seconds) > 0), None)

    def ready(self, paths: Sequence[str | None], dt: Callable[[], float]) -> None:
        """Finish setting up, once every parameter has its setter.

        `paths` holds each parameter's path, or None for one with a user's `setter`. `dt()` returns the duration of a
        step in seconds.
        """

    @staticmethod
    def widen_spaces(bare: Any, parameters: Mapping[str, ParameterConfig]) -> None:
        """Widen the spaces of the unwrapped environment `bare` whose bounds depend on a randomized parameter.

        `parameters` maps paths to their config entries.
        """

    def restore(self) -> None:
        """Undo the previous episode's changes, before new parameter values are set."""

    def derive(self) -> None:
        """Recompute the quantities that depend on the parameters, after their values have been set."""

    def begin(self, seed: int) -> None:
        """Prepare for an episode with this `seed`, after the environment's reset."""

    def step(self, env: gymnasium.Env, action: Any) -> Any:
        """Step the wrapped environment `env`. Subclasses may add disturbances, such as pushes."""
        return env.step(action)

    def state(self) -> State | None:
        """Return functions that read and write the simulation's state, or None to use the attribute `state`."""
        return None

    def state_under_load(self, steps: int) -> np.ndarray | None:
        """Return the state after `steps` physics steps with a small force on every joint, or None if unsupported.

        The environment itself is not changed.
        """
        return None

    def is_unstable(self) -> bool:
        """Return whether the simulation diverged in the last step in a way that its observations do not show."""
        return False


def _widened(space: Box, index: int, parameter: ParameterConfig | None, own: float) -> Box:
    """Return `space` with the bounds at `index` widened to ± the parameter's highest physical value."""
    limit = parameter.reach()[1] * (own if parameter.relative else 1) if parameter else 0
    low, high = space.low.copy(), space.high.copy()
    low[index], high[index] = min(low[index], -limit), max(high[index], limit)
    return Box(low, high, dtype=np.float32)


class CartPole(EnvAdapter):
    """The adapter for Gymnasium's CartPole, which recomputes its cached total mass and pole mass-length."""

    allowed: ClassVar = dict.fromkeys(("length", "masspole", "masscart", "force_mag"), POSITIVE) | {
        "gravity": Allowed(),
        "tau": POSITIVE,
    }

    def derive(self) -> None:
        if "total_mass" not in self.paths:
            self.env.total_mass = self.env.masspole + self.env.masscart
        if "polemass_length" not in self.paths:
            self.env.polemass_length = self.env.masspole * self.env.length


class Pendulum(EnvAdapter):
    """The adapter for Gymnasium's Pendulum, whose spaces must cover the largest `max_torque` and `max_speed`."""

    allowed: ClassVar = {"m": POSITIVE, "l": POSITIVE, "g": Allowed()} | dict.fromkeys(
        ("max_torque", "max_speed", "dt"), POSITIVE
    )

    @staticmethod
    def widen_spaces(bare: Any, parameters: Mapping[str, ParameterConfig]) -> None:
        # Otherwise a stronger motor could never be asked for more than the old limit.
        bare.action_space = _widened(bare.action_space, 0, parameters.get("max_torque"), bare.max_torque)
        bare.observation_space = _widened(bare.observation_space, 2, parameters.get("max_speed"), bare.max_speed)


class Acrobot(EnvAdapter):
    """The adapter for Gymnasium's Acrobot, which keeps centres of mass and inertia consistent with the links."""

    allowed: ClassVar = dict.fromkeys(
        [f"LINK_{what}_{link}" for what in ("MASS", "LENGTH", "COM_POS") for link in (1, 2)] + ["LINK_MOI", "dt"],
        POSITIVE,
    )

    def __init__(self, env: gymnasium.Env, paths: list[str]) -> None:
        super().__init__(env, paths)
        self._own = {name: getattr(self.env, name) for name in self.allowed}

    def derive(self) -> None:
        """Scale each centre of mass with its link's length, and the links' shared inertia with their mean m·l²."""
        ratio = {name: getattr(self.env, name) / own for name, own in self._own.items()}
        inertia = np.mean([ratio[f"LINK_MASS_{link}"] * ratio[f"LINK_LENGTH_{link}"] ** 2 for link in (1, 2)])
        follows = {f"LINK_COM_POS_{link}": ratio[f"LINK_LENGTH_{link}"] for link in (1, 2)} | {"LINK_MOI": inertia}
        for name in follows.keys() - set(self.paths):
            setattr(self.env, name, float(self._own[name] * follows[name]))


class MountainCar(EnvAdapter):
    """The adapter for Gymnasium's MountainCar, whose observation space must cover the largest `max_speed`."""

    allowed: ClassVar = {"force": POSITIVE, "gravity": Allowed(), "max_speed": POSITIVE}

    @staticmethod
    def widen_spaces(bare: Any, parameters: Mapping[str, ParameterConfig]) -> None:
        bare.observation_space = _widened(bare.observation_space, 1, parameters.get("max_speed"), bare.max_speed)


class ContinuousMountainCar(MountainCar):
    """The adapter for Gymnasium's MountainCarContinuous."""

    allowed: ClassVar = {"power": POSITIVE, "max_speed": POSITIVE}


class LunarLander(EnvAdapter):
    """The adapter for Gymnasium's LunarLander, which adds its engine powers and its density as parameters."""

    allowed: ClassVar = {
        "gravity": Allowed(-12, 0, ends_included=False),
        **dict.fromkeys(("main_engine_power", "density", "side_engine_power"), POSITIVE),
        **dict.fromkeys(("wind_power", "turbulence_power"), NOT_NEGATIVE),
    }
    hints: ClassVar = dict.fromkeys(("wind_power", "turbulence_power"), "It needs env.kwargs.enable_wind: true.")

    def setter_for(self, path: str, parameter: ParameterConfig) -> ParameterSetter | None:
        relative = parameter.relative
        if path.upper() in ("MAIN_ENGINE_POWER", "SIDE_ENGINE_POWER"):
            constants = self._private_constants()

            def set_power(power: float) -> None:
                constants[path.upper()] = power

            return scaled_setter(constants[path.upper()], relative, before_reset=set_power, allowed=POSITIVE)
        if path in ("density", "lander.fixtures[0].density"):
            own = self.env.lander.fixtures[0].density
            return scaled_setter(own, relative, after_reset=self._set_density, allowed=POSITIVE)
        return None

    def _set_density(self, density: float) -> None:
        self.env.lander.fixtures[0].density = density
        self.env.lander.ResetMassData()

    def _private_constants(self) -> dict[str, Any]:
        """Give this lander's `step` its own copy of its module's globals, and return that copy.

        The engine powers are globals, which all landers in the process would otherwise share.
        """
        if "step" not in vars(self.env):
            step = type(self.env).step
            if "MAIN_ENGINE_POWER" not in step.__code__.co_names:
                raise InputError("this subclass has its own `step`; use a `setter`.")
            private = types.FunctionType(step.__code__, dict(step.__globals__), closure=step.__closure__)
            self.env.step = types.MethodType(private, self.env)
        return self.env.step.__globals__


class PointMass(EnvAdapter):
    """The adapter for rlcore's point-mass task."""

    allowed: ClassVar = {"gate_position": Allowed()} | dict.fromkeys(("gate_width", "friction", "noise"), NOT_NEGATIVE)

    def is_meant_to_show(self, path: str) -> bool:
        return True


class HomeWorld(EnvAdapter):
    """The adapter for rlcore's text game HomeWorld."""

    allowed: ClassVar = {"mislead": Allowed(0, 1), "vagueness": Allowed(0, 1), "needs": Allowed(1, 4)}


_BY_CLASS: dict[str, type[EnvAdapter]] = {
    "gymnasium.envs.classic_control.cartpole.CartPoleEnv": CartPole,
    "gymnasium.envs.classic_control.cartpole.CartPoleVectorEnv": CartPole,
    "gymnasium.envs.classic_control.pendulum.PendulumEnv": Pendulum,
    "gymnasium.envs.classic_control.acrobot.AcrobotEnv": Acrobot,
    "gymnasium.envs.classic_control.mountain_car.MountainCarEnv": MountainCar,
    "gymnasium.envs.classic_control.continuous_mountain_car.Continuous_MountainCarEnv": ContinuousMountainCar,
    "gymnasium.envs.box2d.lunar_lander.LunarLander": LunarLander,
    "rlcore.envs.point_mass.PointMassEnv": PointMass,
    "rlcore.envs.home_world.HomeWorld": HomeWorld,
}


def adapter_for(env: Any) -> type[EnvAdapter]:
    """Return the adapter class for `env`, chosen by its unwrapped class or by the MuJoCo model that it holds."""
    names = (f"{kind.__module__}.{kind.__name__}" for kind in type(env.unwrapped).__mro__)
    if known := next((_BY_CLASS[name] for name in names if name in _BY_CLASS), None):
        return known
    mujoco = sys.modules.get("mujoco")
    if mujoco and (isinstance(getattr(env.unwrapped, "model", None), mujoco.MjModel) or route_to_data(env.unwrapped)):
        from rlcore.envs.physics.mjcf.adapter import Mujoco

        return Mujoco
    return EnvAdapter
