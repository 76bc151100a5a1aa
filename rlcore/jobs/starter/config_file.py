"""Generates a commented starter config for an environment, listing only parameters that demonstrably have an effect."""

import json
import math
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Text

from rlcore.config.run_config import RunConfig, load_config
from rlcore.contexts.parameters import ParameterConfig
from rlcore.envs.allowed import Allowed
from rlcore.envs.backends.choice import has_single_env
from rlcore.envs.backends.vector_env import make_vector
from rlcore.envs.build import make_batch, own_parameters
from rlcore.envs.make import EnvConfig, factory_of
from rlcore.envs.physics.adapters import adapter_for
from rlcore.envs.physics.randomized import RandomizedEnv
from rlcore.envs.physics.setters import numeric_paths
from rlcore.errors import InputError, RunError
from rlcore.rollout.simulator import Simulator
from rlcore.training.checks.check import resolve
from rlcore.training.checks.probing import GLANCE, Prober
from rlcore.training.checks.read_outs import STEPS, leaves_a_trace

ACTIVE = 3
"""The number of the environment's own parameters that are switched on. The others are written as comments."""
MOST_TRIED = 60


def yaml_key(path: str) -> str:
    """Return a parameter's path as a key in YAML, which is quoted unless it is plain."""
    return path if path.replace(".", "_").isidentifier() else json.dumps(path, ensure_ascii=False)


def header_lines(env: dict[str, Any], import_from: str | None) -> list[str]:
    """Return the first lines of a starter config, up to the end of its `env:` section."""
    return [
        "# Try it with `rlcore check FILE`, then run it with `rlcore train FILE`.",
        *([f"import_from: {json.dumps(import_from)} # where the environment's module lies"] if import_from else []),
        "env:",
        *(f"  {key}: {json.dumps(value, ensure_ascii=False)}" for key, value in env.items()),
    ]


class Candidate(NamedTuple):
    """A parameter that a starter config may list: its path, its config entry, and a comment on what it means."""

    path: str
    settings: dict[str, Any]
    meaning: str

    def line(self) -> str:
        """Return the parameter as one line of YAML, with its comment."""
        low, high = self.settings["range"]
        flags = "".join(f", {flag}: true" for flag in self.settings if flag != "range")
        return f"{yaml_key(self.path)}: {{range: [{low:g}, {high:g}]{flags}}} # {self.meaning}"


_EFFECTS = [
    Candidate("action_delay", {"range": [0, 2], "integer": True}, "nominal 0"),
    Candidate("action_noise", {"range": [0, 0.1]}, "nominal 0"),
    Candidate("actuator_gain", {"range": [0.7, 1.3]}, "nominal 1"),
    Candidate("observation_delay", {"range": [0, 2], "integer": True}, "nominal 0"),
    Candidate("sensor_noise", {"range": [0, 0.02]}, "nominal 0"),
    Candidate("sensor_bias", {"range": [-0.02, 0.02], "each": True}, "nominal 0"),
]


def starter_config(env: EnvConfig, import_from: str | None = None) -> str:
    """Return the YAML text of a starter config for `env`.

    Candidate parameters are tried in short episodes, and only those that change the trajectory are listed.
    `import_from` is the folder of the environment's module, if the config must name it.
    """
    if env.is_composed():
        from rlcore.jobs.starter.robot_config import robot_config

        if written := robot_config(env, import_from):
            return written
    with closing(make_batch(env, {}, 1)) as batch:
        text, limit = isinstance(batch.observation_space, Text), batch.max_episode_steps
    candidates, has_servos = _own_candidates(env)
    # On a position servo, `actuator_gain` would scale the set point and not the torque.
    effects = [effect for effect in _EFFECTS if not (has_servos and effect.path == "actuator_gain")]
    section = env.model_dump(mode="json", exclude=env.at_defaults())
    if limit is None:  # a trained policy might otherwise never end an episode
        section["max_episode_steps"] = 1000
    with _simulator(section, effects[0]) as simulator:
        prober = Prober(simulator)
        repeatable = prober.repeats()
    working = _working(section, candidates, prober.anew)
    if len(working) > ACTIVE:  # list first what changes observations, since reward weights are not physics
        working.sort(key=lambda pair: not pair[1])
    own = [candidate for candidate, _ in working]
    effects = [x for x in effects if x.path not in (y.path for y in own)]
    general = [candidate for candidate, _ in _working(section, effects, prober.anew)]
    if not own + general:
        raise InputError(f"Nothing that was tried changes the trajectories of {env.id}. Write a `setter` for it.")
    active, is_robot = own[:ACTIVE] or general[:1], hasattr(factory_of(env.id), "as_env")
    if is_robot:
        active += [x for x in own + general if x.path.endswith((".added_mass", ".push", "action_delay"))]

    def listed(found: list[Candidate]) -> list[str]:
        return [f"  {'' if candidate in active else '# '}{candidate.line()}" for candidate in found]

    lines = [
        *header_lines(section, import_from),
        "",
        "# The policy is trained to work everywhere within these ranges.",
        "# They are guesses: set them to what your real system may have.",
        *["# The environment does not repeat itself from a seed, so some of these may do nothing."] * (not repeatable),
        *["# A * stands for every name. With `each: true`, every match is drawn on its own."]
        * any("*" in x.path for x in own),
        "parameters:",
        *listed(own),
        "  # Any environment has these: steps of delay, and noise, bias or gain between it and the policy.",
        *listed(general),
        "",
        *(["learner: dqn", ""] if text else []),
        ("observation: {history: 2}" if is_robot else "# observation: {history: 4}")
        + " # lets the policy infer the physics from its last steps",
        f"max_steps: {4_000_000 if is_robot else 640_000} # the budget",
    ]
    return "\n".join(lines) + "\n"


def _own_candidates(env: EnvConfig) -> tuple[list[Candidate], bool]:
    """Return the environment's own candidate parameters, and whether its actions drive position servos."""
    if not has_single_env(env):
        with closing(make_vector(env, 2)) as vector:
            vector.reset(seed=0)
            known, numbers = adapter_for(vector).allowed, numeric_paths(vector.unwrapped)
        paths = list(known) or [path for path, value in numbers.items() if isinstance(value, float)]
        return [_around(x, numbers[x], known.get(x, Allowed())) for x in paths[:MOST_TRIED] if numbers[x]], False
    member = RandomizedEnv(env, {})
    with closing(member.env):
        if suggested := member.adapter.suggestions():
            return [Candidate(path, *rest) for path, rest in suggested.items()], "actuator.*.kp" in suggested
        return list(_candidates(member))[:MOST_TRIED], False


def _candidates(member: RandomizedEnv) -> Iterator[Candidate]:
    for path in member.adapter.known_paths() or _constants(member):
        for relative in (False, True):
            try:
                setter = member.setter_for(path, ParameterConfig(relative=relative))
            except InputError:
                continue
            if setter.nominal and math.isfinite(setter.nominal):
                yield _around(path, setter.nominal, setter.allowed, relative)
            break


def _around(path: str, nominal: float, allowed: Allowed, relative: bool = False) -> Candidate:
    """Return a candidate whose range is the nominal value ± 30%, narrowed to what is physically allowed."""
    low, high = sorted(float(f"{nominal * factor:.3g}") for factor in (0.7, 1.3))
    settings = {"range": list(_within(allowed, low, high, nominal))} | dict.fromkeys(["relative"] * relative, True)
    return Candidate(path, settings, "a multiple of the model's own values" if relative else f"nominal {nominal:g}")


def _within(allowed: Allowed, low: float, high: float, nominal: float) -> tuple[float, float]:
    return (
        low if low > allowed.low else (allowed.low + nominal) / 2,
        high if high < allowed.high else (allowed.high + nominal) / 2,
    )


def _constants(member: RandomizedEnv) -> list[str]:
    """Return the paths of the numeric attributes that neither steps nor resets change.

    Integers are often counts, so they come last.
    """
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


def _config(env: dict[str, Any], candidate: Candidate) -> RunConfig:
    config = {"env": env, "parameters": {candidate.path: candidate.settings}, "curriculum": "nominal"}
    return resolve(load_config(config))[0]


def _simulator(env: dict[str, Any], candidate: Candidate) -> Simulator:
    return _config(env, candidate).simulator()


def _is_read_out(env: dict[str, Any], candidate: Candidate, prober: Prober, ends: list[np.ndarray]) -> bool:
    """Return whether the candidate changes only the observations, and not the motion.

    That happens when the environment has cached the quantities that it derives from the attribute.
    """
    config = _config(env, candidate)
    own = own_parameters(config.env, config.parameters)
    if not (own and has_single_env(config.env)) or prober.reads_text:
        return False
    member = RandomizedEnv(config.env, own)
    with closing(member.env):
        if any(member.adapter.is_physical(parameter.path or name) for name, parameter in own.items()):
            return False
    # `leaves_a_trace` can only judge an effect that shows within its few steps.
    shows_early = any(prober.differs(end, STEPS // 3) for end in ends)
    return shows_early and not any(leaves_a_trace(config, own, prober.base, end) for end in ends)


def _working(env: dict[str, Any], candidates: list[Candidate], anew: bool) -> list[tuple[Candidate, bool]]:
    """Return the candidates that change a trajectory, without an error, at both ends of their range.

    Each is paired with whether it changes the observations.
    """
    found = []
    for candidate in candidates:
        with suppress(InputError, RunError), _simulator(env, candidate) as simulator:
            prober = Prober(simulator, anew=anew)
            ends = [end for end in simulator.context_space.extent() if (end != prober.base).any()]
            changes = [prober.changed_parts(end, 2 * GLANCE) for end in ends]
            if all(changes) and not (changes[0] == {"observations"} and _is_read_out(env, candidate, prober, ends)):
                found.append((candidate, any("observations" in parts for parts in changes)))
    return found
