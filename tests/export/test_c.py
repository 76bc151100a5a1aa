"""The exported C compiles without a warning, and gives the policy's actions."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from compiled import CORTEX_M4, STRICT, build, largest_difference
from helpers import cli, train

from rlcore.jobs.export import export_run

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

SHORT = {"iterations": 1, "evaluation.maps": False, "evaluation.episodes": 2}
PENDULUM = {"env": "Pendulum-v1", "parameters": {"m": {"range": [0.5, 1.5]}}}
CARTPOLE = {"env": "CartPole-v1", "parameters": {"length": {"range": [0.3, 0.7]}}}
BLACKJACK = {"env": "Blackjack-v1", "parameters": {"action_noise": {"range": [0, 0.5]}}}
CASES = {
    "plain": PENDULUM,
    "history and parameters": PENDULUM | {"observation": {"history": 3, "parameters": "both"}},
    "relu": PENDULUM | {"learner": {"activation": "relu", "hidden": [7, 5]}, "observation": {"history": 1}},
    "discrete": CARTPOLE | {"observation": {"history": 2}},
    "tuple of choices": BLACKJACK | {"observation": {"history": 1}},
    "gru": PENDULUM | {"learner": {"memory": "gru", "memory_size": 9}},
    "lstm": CARTPOLE | {"learner": {"memory": "lstm"}, "observation": {"history": 0}},
    "reinforce": CARTPOLE | {"learner": {"kind": "reinforce"}},
    "sac": PENDULUM | {"learner": {"kind": "sac", "random_steps": 360}, "observation": {"history": 2}},
    "their sac": PENDULUM | {"learner": {"kind": "sb3", "kwargs": {"learning_starts": 390}}},
    "their ppo": PENDULUM | {"learner": {"kind": "sb3", "algorithm": "ppo", "kwargs": {"n_steps": 64}}},
}


def exported(case):
    train(SHORT, curriculum="target", **CASES[case])
    return export_run("run", "c", Path("c")).figures


@pytest.mark.parametrize("case", CASES)
def test_it_matches_the_policy_over_whole_episodes(case):
    exported(case)
    assert largest_difference("run", "c") <= 1e-5
    assert re.findall(r"#include (.*)", Path("c/policy.c").read_text()) == ['"policy.h"', "<math.h>"]
    if shutil.which("arm-none-eabi-gcc"):
        subprocess.run(["arm-none-eabi-gcc", *STRICT, *CORTEX_M4, "-c", "c/policy.c"], check=True)


def test_the_self_test_notices_a_wrong_weight_and_the_sizes_are_the_compilers():
    sizes = exported("history and parameters")
    subprocess.run(["cc", *STRICT, "-Os", "-DPOLICY_NO_SELF_TEST", "-fstack-usage", "-c", "c/policy.c"], check=True)
    flash = int(subprocess.run(["size", "policy.o"], capture_output=True, text=True, check=True).stdout.split()[6])
    assert 0 < flash - sizes["constants"] < 2500
    stack = max(int(line.split()[1]) for line in Path("policy.su").read_text().splitlines())
    assert stack == pytest.approx(sizes["stack"], abs=200)

    source = Path("c/policy.c")
    source.write_text(re.sub(r"(biases_1\[1\] = \{\s+)\S+", r"\g<1>0.3f", source.read_text()))
    assert build("c").policy_self_test() > 0


def test_the_command_prints_the_sizes_and_overwrites_nothing():
    train({"evaluation.maps": False})
    result = cli("export", "run", "--format", "c", "--out", "firmware")
    assert result.exit_code == 0 and re.search(r"Flash +[\d,]+ bytes.*\n +RAM +[\d,]+ bytes", result.output)
    again = cli("export", "run", "--format", "c", "--out", "firmware")
    assert again.exit_code == 2 and "already exists" in again.output
