import csv
import json
import logging
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings
from typer.testing import CliRunner

import rlcore
from rlcore.runs.folder import RunFolder
from rlcore.support.yaml_file import dump_yaml
from rlcore.training.checks.check import resolve

TESTS = Path(__file__).parent
ROOT = TESTS.parent

SLIDER = {
    "env": {"id": "toys:Slider"},
    "parameters": {"mass": {"range": [0.5, 2.0]}},
    "curriculum": {"kind": "spdr", "performance_bound": -15, "episodes": 24},
    "learner": {"kind": "ppo", "envs": 4, "rollout_steps": 200, "epochs": 2, "hidden": [16]},
    "evaluation": {"episodes": 8, "interim_episodes": 4},
    "iterations": 3,
    "steps_per_iteration": 400,
    "name": "slider",
}

PROBE = {"parameters": {"pay": {"range": [1, 2]}}, "curriculum": "target", "iterations": 1, "steps_per_iteration": 40}
SEEDED = settings(
    derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck), phases=[Phase.generate]
)


def config(changes=None, base=SLIDER, **sections):
    return rlcore.load_config(base | sections, changes or {})


def config_file(changes=None, name="config.yaml", **sections):
    Path(name).write_text(dump_yaml(config(changes, **sections).data()))
    return str(Path(name).resolve())


def train(changes=None, out="run", *, watch=None, report=False, **sections):
    """Drawing the report takes longer than these runs, so it is left out unless asked for."""
    with nullcontext() if report else mock.patch("rlcore.training.loop.write_report"):
        return rlcore.run(config(changes, **sections), out, track=False, watch=watch)


def train_until(done, **sections):
    """As if Ctrl-C came after so many iterations."""

    def interrupt(summary, _):
        if summary["iterations"] == done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(watch=interrupt, **sections)


@contextmanager
def collector_for(given, rows=1, values=None, seed=0, **options):
    """A collector at fixed `values`, which may have a row for each episode, or else under the target."""
    with resolve(given)[0].simulator() as simulator:
        draw = simulator.context_space.draw_target if values is None else lambda *_: np.array(values, float, ndmin=2)
        with simulator.collector(rows, draw, np.random.default_rng(seed), **options) as collector:
            yield collector


def table(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def bits(folder):
    """Everything about a run that must not depend on how it was executed."""
    optimizer = [row | {"seconds": None} for row in table(Path(folder, "optimizer.csv"))]
    checkpoint = RunFolder(folder).journal.checkpoints()[-1].read_bytes()
    return checkpoint, Path(folder, "metrics.csv").read_text(), optimizer, summary(folder)["target_return"]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def cli(*arguments):
    """A command in this process. One that uses Prefect needs the `prefect_client` fixture."""
    from rlcore_flows.cli import app

    log, signals = logging.getLogger("rlcore"), (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    handlers = [signal.getsignal(number) for number in signals]
    try:
        return CliRunner().invoke(app, list(map(str, arguments)))
    finally:
        log.handlers, log.propagate = [], True
        for number, handler in zip(signals, handlers, strict=True):
            signal.signal(number, handler)


def launch(*arguments, env=None, **options):
    """A command as a real process, in a group of its own as in a terminal."""
    environment = os.environ | {"PYTHONPATH": str(TESTS)} | (env or {})
    command = [Path(sys.executable).with_name("rlcore"), *map(str, arguments)]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, env=environment, start_new_session=True, **output | options)


def finish(process, code=0):
    try:
        output, _ = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == code, output
    assert "Traceback" not in output
    return output


def command(*arguments, code=0, **options):
    return finish(launch(*arguments, **options), code)


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


def evaluate(*arguments, folder="run/evaluation"):
    result = cli("evaluate", "run", "--no-prefect", *arguments)
    assert result.exit_code == 0, result.output
    return json.loads(Path(folder, "evaluation.json").read_text())
