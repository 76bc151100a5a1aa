"""The actor that plays another trainer's ONNX file through the `Runner` of a task."""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict

from rlcore.envs.terms import ComposedRobot
from rlcore.envs.terms.runner import READS, RunnerLoop
from rlcore.errors import InputError
from rlcore.policies.actors import Actor, raw_view
from rlcore.policies.foreign.environment import Environment
from rlcore.policies.foreign.onnx_file import OnnxActor
from rlcore.policies.foreign.reference import PolicyReference
from rlcore.policies.observer import PolicyInput, Spaces


class RunnerActor(Actor):
    """Takes the task's named sensors, after their noise and latency, and gives joint targets."""

    def __init__(self, reference: PolicyReference, environment: Environment, robot: ComposedRobot) -> None:
        assert robot.runner
        reference.require_among("action")
        self._runner, self._seconds, self._space = robot.runner, robot.dt, environment.spaces.action
        self._joints = [robot.anatomy.joint_name(joint) for joint in robot.anatomy.joints]
        inputs, outputs = (Box(-np.inf, np.inf, (size,)) for size in (self._runner.width, len(self._joints)))
        seen = environment.spaces.observation
        for term in self._runner.terms:
            if (source := READS[term.name]) and not (isinstance(seen, Dict) and source in seen.spaces):
                raise InputError(f"env: the runner's term {term.name} needs observations.{source} in `actor_sees`.")
        self._inputs, bare = inputs, Spaces(inputs, outputs, 0, 0)
        unscaled = replace(reference, options=reference.options | {"action_scale": "1"})
        self._network = OnnxActor(unscaled, replace(environment, spaces=bare, declared=bare))

    def initial_state(self, envs: int) -> Any:
        return RunnerLoop(self._runner, self._joints, self._seconds, envs), self._network.initial_state(envs)

    def act(self, view: PolicyInput, state: Any, rng: np.random.Generator | None) -> tuple[np.ndarray, Any]:
        loop, memory = state
        inputs = loop.inputs(view.observations, view.first)
        outputs, memory = self._network.act(raw_view(self._inputs, inputs, view.first), memory, rng)
        assert isinstance(self._space, Box)
        return loop.targets(outputs).clip(self._space.low, self._space.high).astype(np.float32), (loop, memory)
