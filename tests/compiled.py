"""Exported C, built with the system's compiler and called through ctypes."""

import ctypes
import re
import subprocess
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box, flatdim

import rlcore
from rlcore.envs.spaces import leaves
from rlcore.runs.folder import RunFolder

STRICT = ["-std=c99", "-O2", "-Wall", "-Wextra", "-Werror", "-pedantic", "-Wdouble-promotion", "-Wshadow"]
CORTEX_M4 = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]


def build(folder):
    library = Path(folder, "policy.so").resolve()
    subprocess.run(["cc", *STRICT, "-shared", "-fPIC", Path(folder, "policy.c"), "-o", library, "-lm"], check=True)
    return ctypes.CDLL(str(library))


def largest_difference(run, folder, episodes=3):
    """Between the C code and the loaded policy, over whole episodes that the policy plays.

    The C code remembers the action that was really taken. Unanswered by the simulator, its own rounding could grow.
    """
    library, policy, config = build(folder), rlcore.load_policy(run), RunFolder(run).read_config()
    assert library.policy_self_test() == 0
    state = np.ones(sum(map(int, re.findall(r"float \w+\[(\d+)\]", Path(folder, "policy.h").read_text()))), np.float32)
    largest, rng, is_told = 0.0, np.random.default_rng(0), config.observation.parameters == "both"
    with config.simulator() as simulator:
        for seed, values in enumerate(
            simulator.context_space.values(simulator.context_space.draw_target(episodes, rng))
        ):
            with simulator.collector(1, None, rng, script=(values[None], np.array([seed]))) as collector:
                collector.start(1)
                policy.reset()
                library.policy_reset(state.ctypes)
                while collector.running.any():
                    seen = collector.seen.observations
                    parts = [np.ravel(part) for _, part in leaves(policy.observation_space, seen)]
                    flat = np.concatenate([*parts, values if is_told else []]).astype(np.float32)
                    expected = policy.act(seen, parameters=dict(zip(config.parameters, values, strict=True)))
                    action = np.zeros(expected.size, np.float32)
                    library.policy_act(state.ctypes, flat.ctypes, action.ctypes)
                    largest = max(largest, np.abs(action - expected.ravel()).max())
                    if config.observation.history and isinstance(policy.action_space, Box):
                        state[flatdim(policy.observation_space) :][: action.size] = expected.ravel()
                    collector.step(expected)
    return largest
