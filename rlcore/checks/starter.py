"""A first config for an environment: the parameters that can be shown to work, with comments."""

import json
import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from gymnasium.spaces import Box, Text

from rlcore.checks.check import resolve
from rlcore.checks.probing import GLANCE, Prober
from rlcore.config import load_config
from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.make import EnvConfig, time_limit
from rlcore.envs.physics.knobs import Allowed
from rlcore.envs.physics.randomized import RandomizedEnv
from rlcore.errors import InputError, RunError
from rlcore.rollout.simulator import Simulator

ACTIVE = 3
MOST_TRIED = 60


@dataclass(frozen=True)
class Candidate:
    path: str
    nominal: float
    low: float
    high: float
    relative: bool = False

    def settings(self) -> dict[str, Any]:
        return {"range": [self.low, self.high]} | dict.fromkeys(self.flags(), True)

    def flags(self) -> list[str]:
        return ["relative"] * self.relative + ["integer"] * (self.path == "action_delay")

    def line(self) -> str:
        name = self.path if self.path.replace(".", "_").isidentifier() else json.dumps(self.path)
        meaning = "a multiple of the model's own values" if self.relative else f"nominal {self.nominal:g}"
        flags = "".join(f", {flag}: true" for flag in self.flags())
        return f"{name}: {{range: [{self.low:g}, {self.high:g}]{flags}}} # {meaning}"


def starter_config(env: EnvConfig, import_from: str | None = None) -> str:
    member = RandomizedEnv(env, {})
    with closing(member.env):
        candidates = list(_candidates(member))[:MOST_TRIED]
        action, text = member.env.action_space, isinstance(member.env.observation_space, Text)
    effects = [Candidate("action_delay", 0, 0, 2), Candidate("action_noise", 0, 0, 0.1)]
    effects += [Candidate("actuator_gain", 1, 0.7, 1.3)] * isinstance(action, Box)
    effects += [Candidate("sensor_noise", 0, 0, 0.02)]
    section = env.model_dump(mode="json", exclude=env.at_defaults())
    if time_limit(member.env) is None:  # a trained policy might otherwise never end an episode
        section["max_episode_steps"] = 1000
    with _simulator(section, effects[0]) as simulator:
        prober = Prober(simulator)
        repeatable = prober.repeats()
    own = [candidate for candidate in candidates if _works(section, candidate, prober.anew)]
    general = [candidate for candidate in effects if _works(section, candidate, prober.anew)]
    if not own + general:
        raise InputError(f"Nothing that was tried changes the trajectories of {env.id}. Write a `setter` for it.")
    active = own[:ACTIVE] or general[:1]

    def listed(found: list[Candidate]) -> list[str]:
        return [f"  {'' if candidate in active else '# '}{candidate.line()}" for candidate in found]

    lines = [
        "# Try it with `rlcore check FILE`, then run it with `rlcore train FILE`.",
        *([f"import_from: {json.dumps(import_from)} # where the environment's module lies"] if import_from else []),
        "env:",
        *(f"  {key}: {json.dumps(value, ensure_ascii=False)}" for key, value in section.items()),
        "",
        "# The policy is trained to work everywhere within these ranges.",
        "# They are guesses: set them to what your real system may have.",
        *["# The environment does not repeat itself from a seed, so some of these may do nothing."] * (not repeatable),
        "parameters:",
        *listed(own),
        "  # Any environment has these: steps of delay, and noise or gain between it and the policy.",
        *listed(general),
        "",
        *(["learner: dqn", ""] if text else []),
        "# observation: {history: 4} # lets the policy infer the physics from its last steps",
        "max_steps: 640000 # the budget",
    ]
    return "\n".join(lines) + "\n"


def _candidates(member: RandomizedEnv) -> Iterator[Candidate]:
    for path in member.adapter.known_paths() or _constants(member):
        for relative in (True,) if "*" in path else (False, True):
            try:
                knob = member.knob(path, ParameterConfig(relative=relative))
            except InputError:
                continue
            if knob.nominal and math.isfinite(knob.nominal):
                low, high = sorted(float(f"{knob.nominal * factor:.3g}") for factor in (0.7, 1.3))
                yield Candidate(path, knob.nominal, *_within(knob.allowed, low, high, knob.nominal), relative)
            break


def _within(allowed: Allowed, low: float, high: float, nominal: float) -> tuple[float, float]:
    return (
        low if low > allowed.low else (allowed.low + nominal) / 2,
        high if high < allowed.high else (allowed.high + nominal) / 2,
    )


def _constants(member: RandomizedEnv) -> list[str]:
    """Numeric attributes that neither steps nor resets change. Whole numbers are often counts, so they come last."""
    env, before = member.env, member.attributes()
    steady = set(before)
    env.action_space.seed(0)
    for step in range(40):
        if step % 20 == 0 or any(env.step(env.action_space.sample())[2:4]):
            env.reset(seed=step + 1)
        now = member.attributes()
        steady = {path for path in steady if now.get(path) == before[path]}
    ordered = sorted(before, key=lambda path: (isinstance(before[path], int), path in ("dt", "tau")))
    return [path for path in ordered if path in steady]


def _simulator(env: dict[str, Any], candidate: Candidate) -> Simulator:
    config = {"env": env, "parameters": {candidate.path: candidate.settings()}, "curriculum": "nominal"}
    return resolve(load_config(config))[0].simulator()


def _works(env: dict[str, Any], candidate: Candidate, anew: bool) -> bool:
    """Whether both ends of the range change a trajectory, and without an error."""
    try:
        with _simulator(env, candidate) as simulator:
            prober = Prober(simulator, anew=anew)
            ends = [end for end in simulator.context_space.extent() if end != prober.base]
            return all(prober.differs(end, 2 * GLANCE) for end in ends)
    except (InputError, RunError):
        return False
