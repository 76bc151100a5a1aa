"""An option or parameter that cannot take effect is refused, not dropped."""

from functools import partial
from pathlib import Path

import pytest
from helpers import cli, config_file, summary, train

from rlcore import InputError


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


def test_the_train_flow_continues_a_run_only_with_its_own_seed_and_config(prefect_client):
    from rlcore_flows import training

    config_file({"iterations": 1})
    train({"iterations": 1, "seed": 7})
    flow = partial(training.train, out="run")
    retried = partial(training.train.with_options(retries=1), "config.yaml", "run")  # the first try finds it taken
    with pytest.raises(InputError, match="begun with seed 7, and cannot go on with 0"):
        flow(seed=0)
    with pytest.raises(InputError, match="begun with seed 7, and cannot go on with 8"):
        retried(seed=8)
    with pytest.raises(InputError, match=r"begun with another learner\.epochs"):
        retried(seed=7, overrides=["learner.epochs=3"])
    assert retried(seed=7)["iterations"] == 1
    assert flow(seed=7, overrides=["iterations=2"])["iterations"] == 2
    assert summary("run")["status"] == "finished"
