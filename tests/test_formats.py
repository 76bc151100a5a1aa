"""What users have stored must keep opening. Never regenerate tests/data/format_1."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from helpers import ROOT, TESTS, table
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import rlcore
from rlcore.tensor_file import DamagedFileError, read_tensors, write_tensors

STORED = TESTS / "data" / "format_1"
OBSERVATIONS = np.float32([[1, 0, 0.5], [0, -1, -2]])


def test_a_run_of_format_1_opens_and_resumes():
    shutil.copytree(STORED / "run", "run")
    before = table("run/optimizer.csv")
    assert rlcore.load_policy("run").act(OBSERVATIONS)[:, 0] == pytest.approx([-0.189624, -0.000399], abs=1e-5)
    result = rlcore.resume("run", ["iterations=3"], track=False)
    assert (result["status"], result["iterations"]) == ("finished", 3)
    assert table("run/optimizer.csv")[:2] == before


def test_a_reward_net_of_format_1_opens():
    reward = rlcore.rewards.load_reward(
        "RewardNet_normalized", STORED / "reward.safetensors", gymnasium.make("Pendulum-v1")
    )
    assert reward(OBSERVATIONS, np.ones((2, 1)), OBSERVATIONS, np.zeros(2, bool)) == pytest.approx(
        [-0.406619, -0.662457], abs=1e-5
    )


ANY_ARRAY = arrays.arrays(
    st.sampled_from(["f4", "f8", "i2", "i8", "u1", "?"]), arrays.array_shapes(min_dims=0, min_side=0)
)


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(
    st.dictionaries(st.text("ab.é ", min_size=1), ANY_ARRAY, max_size=3),
    st.text() | st.floats(allow_nan=False),
    st.data(),
)
def test_checkpoints_round_trip_and_any_changed_byte_is_noticed(saved, description, data):
    path = Path("file")
    write_tensors(path, {name: array.T for name, array in saved.items()}, description, durable=False)

    def fingerprint(named, described):
        return {name: (x.dtype, x.shape, x.tobytes()) for name, x in named.items()}, described

    expected = fingerprint({name: array.T for name, array in saved.items()}, description)
    assert fingerprint(*read_tensors(path)) == expected
    content = bytearray(path.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    path.write_bytes(content)
    try:
        assert fingerprint(*read_tensors(path)) == expected  # the header's padding carries nothing
    except DamagedFileError as error:
        assert "damaged" in str(error)


def test_compiled_code_is_cached_when_the_package_cannot_be_written(tmp_path):
    shutil.copytree(ROOT / "rlcore", "rlcore", ignore=shutil.ignore_patterns("__pycache__"))
    Path("rlcore/learners/__pycache__").touch()  # a file in the folder's place stops even root
    script = (
        "from rlcore.learners.normalise import new_moments, normalise; normalise(new_moments(1), new_moments(1));"
        "print(normalise.stats.cache_path, len(normalise.stats.cache_hits))"
    )
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache"), "HOME": str(tmp_path / "cache")}
    runs = [
        subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).split() for _ in range(2)
    ]
    assert [(path.startswith(str(tmp_path / "cache")), hits) for path, hits in runs] == [(True, "0"), (True, "1")]
