"""What orchestration costs: whole commands by the wall clock, and growth with ten times the work."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from common import markdown

from rlcore.runs.folder import RunFolder
from rlcore.support.home import switch_off_telemetry

RLCORE = Path(sys.executable).with_name("rlcore")


def resident_mb(process: psutil.Process) -> float:
    """Sampled, because the peak that the kernel reports for a child includes this process's own."""
    total = 0
    with suppress(psutil.Error):
        for each in (process, *process.children(recursive=True)):
            total += each.memory_info().rss
    return total / 1e6


def timed(folder: str, *command) -> tuple[float, float]:
    """Wall seconds, and the peak memory in MB of all the command's processes."""
    switch_off_telemetry()
    homes = {"RLCORE_HOME": f"{folder}/home", "PREFECT_HOME": f"{folder}/prefect"}
    homes["PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS"] = "120"  # a cold start passes the default
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    started, peak = time.perf_counter(), 0.0
    process = psutil.Popen(list(map(str, command)), cwd=folder, env=os.environ | homes, **quiet)
    while process.poll() is None:
        peak = max(peak, resident_mb(process))
        time.sleep(0.1)
    assert process.returncode == 0, command
    return time.perf_counter() - started, peak


def measure_overhead() -> str:
    rounds = []
    with tempfile.TemporaryDirectory() as folder:
        timed(folder, RLCORE, "train", "point-mass", "--set", "iterations=1")
        for number in range(2):
            whole = timed(folder, RLCORE, "train", "point-mass")[0]
            plain = timed(folder, RLCORE, "train", "point-mass", "--no-prefect", "--out", number)[0]
            loop = sum(record["seconds"] for record in RunFolder(Path(folder, str(number))).journal.history())
            rounds.append((whole, plain, loop))
    whole, plain, loop = map(statistics.mean, zip(*rounds, strict=True))
    return (
        f"A warm `rlcore train point-mass` takes {whole:.1f} s, and {plain:.1f} s with `--no-prefect`. "
        f"Its training loop takes {loop:.1f} s, so the command takes {whole / loop:.1f} times as long."
    )


def measure_growth() -> str:
    small = "--set", "max_steps=null", "--set", "steps_per_iteration=3072", "--set", "attempts=1"
    train = RLCORE, "train", "point-mass", "--no-prefect", *small, "--set", "iterations=30"
    study = RLCORE, "compare", "point-mass", "--curricula", "spdr,uniform", "--set", "max_steps=100000"
    cases = {
        "30 iterations, 100 fresh episodes each": (*train, "--set", "curriculum.episodes=100"),
        "300 iterations": (*train, "--set", "curriculum.episodes=100", "--set", "iterations=300"),
        "3,000 iterations": (*train, "--set", "curriculum.episodes=100", "--set", "iterations=3000"),
        "1,000 fresh episodes": (*train, "--set", "curriculum.episodes=1000"),
        "10,000 fresh episodes": (*train, "--set", "curriculum.episodes=10000"),
        "A comparison with 2 runs, one worker": (*study, "--seeds", 1, "--workers", 1),
        "20 runs, one worker": (*study, "--seeds", 10, "--workers", 1),
        "20 runs, two workers": (*study, "--seeds", 10, "--workers", 2),
    }
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        timed(folder, RLCORE, "train", "point-mass", "--set", "iterations=1")
        for number, (name, command) in enumerate(cases.items()):
            seconds, memory = timed(folder, *command, "--out", number)
            kept = [
                sum(x.stat().st_size for x in path.iterdir()) for path in Path(folder, str(number)).rglob("checkpoints")
            ]
            rows.append(
                {
                    "": name,
                    "Seconds": f"{seconds:.0f}",
                    "Peak MB": f"{memory:.0f}",
                    "Checkpoints of a run, kB": f"{max(kept) / 1e3:.0f}",
                }
            )
    return markdown(rows)
