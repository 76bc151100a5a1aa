"""An option or parameter that cannot take effect is refused, not dropped."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import TESTS, cli, config_file, summary, train


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("schedule pendulum --every 1h --seeds 5", "--seeds has no effect with --flow train"),
        ("schedule pendulum --every 1h --flow validate --curricula a,b", "--curricula has no effect with --flow val"),
        ("schedule pendulum --every 1h --flow compare --net net.pt", "--net has no effect with --flow compare"),
        ("schedule pendulum --every 1h --flow validate --tag a", "--tag has no effect with --flow validate"),
        ("schedule --list --every 1h", "--every has no effect with --list"),
        ("schedule --remove nightly --flow compare", "--flow has no effect"),
        ("schedule --cancel nightly --set seed=1", "--set has no effect"),
        ("compare pendulum --workers 2 --dask tcp://127.0.0.1:1", "--workers has no effect with --dask"),
        ("sweep pendulum --grid iterations=1,2 --workers 2 --dask tcp://127.0.0.1:1", "--workers has no effect"),
        ("evaluate run --at m=1 --points 5", "--points has no effect with --at"),
        ("evaluate run --at m=1 --point-episodes 5", "--point-episodes has no effect with --at"),
        ("evaluate run --points 0 --beyond 1", "--beyond has no effect with --points 0"),
    ],
)
def test_a_flag_without_effect_is_refused(line, cause):
    result = cli(*line.split())
    assert (result.exit_code, cause in result.output) == (2, True), result.output
    assert not Path("runs").exists()


FLOW_CALLS = """
from rlcore_flows.servers.choice import prefect_server

with prefect_server(0) as server:
    from rlcore import InputError
    from rlcore_flows.training import train

    server.wait()
    retried = train.with_options(retries=1)  # the first try finds the folder taken
    for flow, parameters in [
        (train, {"seed": 0}),
        (retried, {"config": "config.yaml", "seed": 8}),
        (retried, {"config": "config.yaml", "seed": 7, "overrides": ["learner.epochs=3"]}),
        (retried, {"config": "config.yaml", "seed": 7}),
        (train, {"seed": 7, "overrides": ["iterations=2"]}),
    ]:
        try:
            print("iterations:", flow(out="run", **parameters)["iterations"])
        except InputError as error:
            print(error)
"""


@pytest.mark.slow
def test_the_train_flow_continues_a_run_only_with_its_own_seed_and_config():
    config_file({"iterations": 1})
    train({"iterations": 1, "seed": 7})
    environment = os.environ | {"PYTHONPATH": str(TESTS)}
    result = subprocess.run([sys.executable, "-c", FLOW_CALLS], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    resumed, other_seed, other_config, *accepted = result.stdout.splitlines()
    assert "begun with seed 7, and cannot go on with 0" in resumed
    assert "begun with seed 7, and cannot go on with 8" in other_seed
    assert "begun with another learner.epochs" in other_config
    assert accepted == ["iterations: 1", "iterations: 2"]
    assert summary("run")["status"] == "finished"
