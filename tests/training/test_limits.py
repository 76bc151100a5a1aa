"""Ten times the work leaves no more behind, and what lies past a limit is refused before any is done."""

import gc
import tracemalloc
from pathlib import Path

import pytest
from helpers import cli, config_file, train

OVERCOMMIT = Path("/proc/sys/vm/overcommit_memory")


@pytest.mark.slow
def test_checkpoints_and_memory_do_not_grow_with_the_work():
    stored, held = {}, {}

    def watch(summary, _):
        if (done := summary["iterations"]) in (3, 30):
            stored[done] = [path.stat().st_size for path in Path("run").rglob("*.safetensors")]
            gc.collect()
            held[done] = tracemalloc.get_traced_memory()[0]
            tracemalloc.start()

    try:
        train({"iterations": 30, "attempts": 1, "evaluation.maps": False}, watch=watch)
    finally:
        tracemalloc.stop()
    assert max(stored[30]) == pytest.approx(max(stored[3]), rel=0.01)
    assert len(stored[30]) <= 2 + 5  # the newest two, and the three leaders of each of the last three iterations
    assert held[30] < 27 * 20_000  # an iteration's record, and none of its episodes or weights


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["iterations=100001"], "iterations: should be less than or equal to 100000"),
        (["curriculum.episodes=1e6"], "episodes: should be less than or equal to 100000"),
        (["learner.epochs=1000", "learner.rollout_steps=1e6"], "limit of 50,000,000"),
    ],
)
def test_past_a_limit_nothing_is_started(settings, message):
    result = cli("train", config_file(), "--no-prefect", *(f"--set={x}" for x in settings))
    assert (result.exit_code, message in result.output, Path("runs").exists()) == (2, True, False), result.output


@pytest.mark.skipif(not OVERCOMMIT.exists() or OVERCOMMIT.read_text() == "1\n", reason="any size would be granted")
def test_a_learner_that_cannot_fit_in_memory_is_refused():
    vast = "learner.memory=1e7", "learner.history=8", "learner.max_tokens=10000"  # three terabytes
    result = cli("check", "home-world", *(f"--set={x}" for x in vast))
    assert (result.exit_code, "too large for this machine" in result.output) == (2, True), result.output
