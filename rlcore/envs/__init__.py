"""Batches of environments whose physical parameters can be set for each episode.

This package exports the base classes with which you bring your own simulator: `Robot`, `CompiledTask`,
`TensorSimulator`, `SelfResetting` and `Batch`. Importing it also registers rlcore's own Gymnasium environments.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

from rlcore.support.plugins import import_extra

gymnasium.register("rlcore/PointMassGate-v0", "rlcore.envs.point_mass:PointMassEnv", max_episode_steps=100)
gymnasium.register("rlcore/HomeWorld-v0", "rlcore.envs.home_world:HomeWorld", max_episode_steps=20)
gymnasium.register("rlcore/TextWorld-v0", "rlcore.envs.text_world.env:TextWorld", max_episode_steps=10)

if TYPE_CHECKING:
    from rlcore.envs.allowed import Allowed
    from rlcore.envs.batch import Batch, RawObservation, StepResult
    from rlcore.envs.compiled_task import CompiledTask
    from rlcore.envs.robots.robot import Robot
    from rlcore.envs.tensors.simulator import SelfResetting, TensorSimulator, TensorStep

__all__ = [
    "Allowed",
    "Batch",
    "CompiledTask",
    "RawObservation",
    "Robot",
    "SelfResetting",
    "StepResult",
    "TensorSimulator",
    "TensorStep",
]
_HOMES = {"CompiledTask": "compiled_task"} | dict.fromkeys(
    ("SelfResetting", "TensorSimulator", "TensorStep"), "tensors.simulator"
)


def __getattr__(name: str) -> Any:
    """Import an exported class on first use, since `Robot` needs the mujoco extra and the tensor classes need torch."""
    if name == "Robot":
        return import_extra("rlcore.envs.robots.robot", "mujoco").Robot
    if name in __all__:
        return getattr(import_module(f"rlcore.envs.{_HOMES.get(name, 'batch')}"), name)
    raise AttributeError(f"module 'rlcore.envs' has no attribute {name!r}")
