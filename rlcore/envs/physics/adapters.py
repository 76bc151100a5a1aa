"""What rlcore knows about Gymnasium's own environments, so that their parameters really take effect."""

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
from rlcore.envs.physics.setters import ParameterSetter, scaled_knob
from rlcore.envs.physics.state import State
from rlcore.errors import InputError


class EnvAdapter:
    """What rlcore knows about one kind of environment. This base class knows nothing, and serves any other."""

    allowed: ClassVar[dict[str, Allowed]] = {}
    """The physical parameters, the most telling first."""
    hints: ClassVar[dict[str, str]] = {}
    """Why a path may have no effect."""
    legacy_mujoco = False
    """As in `EnvConfig`. It is set before any path is bound."""

    def __init__(self, env: gymnasium.Env, paths: list[str]) -> None:
        self.env: Any = env.unwrapped
        self.paths = paths

    def known_paths(self) -> list[str]:
        return list(self.allowed)

    def suggestions(self) -> dict[str, tuple[dict[str, Any], str]]:
        """For `init`, where ±30% of each known path would not do. By path: settings, and what the values mean."""
        return {}

    def knob(self, path: str, parameter: ParameterConfig) -> ParameterSetter | None:
        """A knob for a path that is no plain attribute."""
        return None

    def matches(self, path: str, parameter: ParameterConfig) -> dict[str, str] | None:
        """The paths that a wildcard stands for, by their elements' names."""
        return None

    def objection(self, path: str) -> str | None:
        """Why setting this path would not do what it seems to."""
        return None

    def caution(self, path: str) -> str | None:
        """The same, where it might be meant."""
        return None

    def is_physical(self, path: str) -> bool:
        """Whether the path is known to act on the motion."""
        return False

    def is_meant_to_show(self, path: str) -> bool:
        """Whether it is no accident that the first observation depends on it."""
        return False

    def exposure_hint(self) -> str:
        return ""

    def step_seconds(self) -> float | None:
        found = (getattr(self.env, name, None) for name in ("dt", "tau"))
        return next((float(seconds) for seconds in found if isinstance(seconds, Real) and float(seconds) > 0), None)

    def ready(self, paths: Sequence[str | None], dt: Callable[[], float]) -> None:
        """Called once all knobs are made, with each parameter's path, or None for a setter."""

    @staticmethod
    def make_room(bare: Any, parameters: Mapping[str, ParameterConfig]) -> None:
        """Widen spaces that were computed from a parameter. `parameters` are by path."""

    def restore(self) -> None:
        """Called before the knobs are turned."""

    def derive(self) -> None:
        """Called after the knobs are turned: recompute whatever depends on them."""

    def begin(self, seed: int) -> None:
        """Called after each reset."""

    def step(self, env: gymnasium.Env, action: Any) -> Any:
        return env.step(action)

    def state(self) -> State | None:
        """Where that is not the attribute `state`."""
        return None

    def state_under_load(self, steps: int) -> np.ndarray | None:
        """Return the state that a force on every joint would lead to from here, if the simulator allows that."""
        return None

    def is_unstable(self) -> bool:
        """Whether the last step blew up in a way that its result does not show."""
        return False


def _widened(space: Box, index: int, parameter: ParameterConfig | None, own: float) -> Box:
    """Wide enough at `index` for the parameter's highest physical value, either way."""
    limit = parameter.reach()[1] * (own if parameter.relative else 1) if parameter else 0
    low, high = space.low.copy(), space.high.copy()
    low[index], high[index] = min(low[index], -limit), max(high[index], limit)
    return Box(low, high, dtype=np.float32)


class CartPole(EnvAdapter):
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
    allowed: ClassVar = {"m": POSITIVE, "l": POSITIVE, "g": Allowed()} | dict.fromkeys(
        ("max_torque", "max_speed", "dt"), POSITIVE
    )

    @staticmethod
    def make_room(bare: Any, parameters: Mapping[str, ParameterConfig]) -> None:
        # Otherwise a stronger motor could never be asked for more than the old limit.
        bare.action_space = _widened(bare.action_space, 0, parameters.get("max_torque"), bare.max_torque)
        bare.observation_space = _widened(bare.observation_space, 2, parameters.get("max_speed"), bare.max_speed)


class Acrobot(EnvAdapter):
    allowed: ClassVar = dict.fromkeys(
        [f"LINK_{what}_{link}" for what in ("MASS", "LENGTH", "COM_POS") for link in (1, 2)] + ["LINK_MOI", "dt"],
        POSITIVE,
    )

    def __init__(self, env: gymnasium.Env, paths: list[str]) -> None:
        super().__init__(env, paths)
        self._own = {name: getattr(self.env, name) for name in self.allowed}

    def derive(self) -> None:
        """Centres of mass follow the lengths. Both links share one inertia, which follows their mean m·l²."""
        ratio = {name: getattr(self.env, name) / own for name, own in self._own.items()}
        inertia = np.mean([ratio[f"LINK_MASS_{link}"] * ratio[f"LINK_LENGTH_{link}"] ** 2 for link in (1, 2)])
        follows = {f"LINK_COM_POS_{link}": ratio[f"LINK_LENGTH_{link}"] for link in (1, 2)} | {"LINK_MOI": inertia}
        for name in follows.keys() - set(self.paths):
            setattr(self.env, name, float(self._own[name] * follows[name]))


class MountainCar(EnvAdapter):
    allowed: ClassVar = {"force": POSITIVE, "gravity": Allowed(), "max_speed": POSITIVE}

    @staticmethod
    def make_room(bare: Any, parameters: Mapping[str, ParameterConfig]) -> None:
        bare.observation_space = _widened(bare.observation_space, 1, parameters.get("max_speed"), bare.max_speed)


class ContinuousMountainCar(MountainCar):
    allowed: ClassVar = {"power": POSITIVE, "max_speed": POSITIVE}


class LunarLander(EnvAdapter):
    allowed: ClassVar = {
        "gravity": Allowed(-12, 0, ends_included=False),
        **dict.fromkeys(("main_engine_power", "density", "side_engine_power"), POSITIVE),
        **dict.fromkeys(("wind_power", "turbulence_power"), NOT_NEGATIVE),
    }
    hints: ClassVar = dict.fromkeys(("wind_power", "turbulence_power"), "It needs env.kwargs.enable_wind: true.")

    def knob(self, path: str, parameter: ParameterConfig) -> ParameterSetter | None:
        relative = parameter.relative
        if path.upper() in ("MAIN_ENGINE_POWER", "SIDE_ENGINE_POWER"):
            constants = self._private_constants()

            def set_power(power: float) -> None:
                constants[path.upper()] = power

            return scaled_knob(constants[path.upper()], relative, before_reset=set_power, allowed=POSITIVE)
        if path in ("density", "lander.fixtures[0].density"):
            own = self.env.lander.fixtures[0].density
            return scaled_knob(own, relative, after_reset=self._set_density, allowed=POSITIVE)
        return None

    def _set_density(self, density: float) -> None:
        self.env.lander.fixtures[0].density = density
        self.env.lander.ResetMassData()

    def _private_constants(self) -> dict[str, Any]:
        """Engine powers are globals of Gymnasium's module, so this lander's `step` gets its own copy of those."""
        if "step" not in vars(self.env):
            step = type(self.env).step
            if "MAIN_ENGINE_POWER" not in step.__code__.co_names:
                raise InputError("this subclass has its own `step`; use a `setter`.")
            private = types.FunctionType(step.__code__, dict(step.__globals__), closure=step.__closure__)
            self.env.step = types.MethodType(private, self.env)
        return self.env.step.__globals__


class PointMass(EnvAdapter):
    allowed: ClassVar = {"gate_position": Allowed()} | dict.fromkeys(("gate_width", "friction", "noise"), NOT_NEGATIVE)

    def is_meant_to_show(self, path: str) -> bool:
        return True


class HomeWorld(EnvAdapter):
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
    names = (f"{kind.__module__}.{kind.__name__}" for kind in type(env.unwrapped).__mro__)
    if known := next((_BY_CLASS[name] for name in names if name in _BY_CLASS), None):
        return known
    mujoco = sys.modules.get("mujoco")
    if mujoco and (isinstance(getattr(env.unwrapped, "model", None), mujoco.MjModel) or route_to_data(env.unwrapped)):
        from rlcore.envs.physics.mjcf.adapter import Mujoco

        return Mujoco
    return EnvAdapter
