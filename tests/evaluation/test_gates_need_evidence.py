"""What was not measured, or could not be, never counts as a success."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, config_file, train

import rlcore
from rlcore.evaluation.request import Request
from rlcore.jobs.promotion import promote_run

GAUGE = {"parameters": {"gain": {"range": [1, 2]}}}
GATE = {"points": 0, "require_success": 0.9, "track": False}


def constant(action):
    return lambda seen: np.full((len(seen), 1), action)


def gate(env, policy=None, out="gate", **options):
    return rlcore.evaluate(GAUGE | {"env": env} | options.pop("more", {}), policy or constant(0), out, **GATE | options)


def passed(folder):
    return json.loads(Path(folder, "evaluation.json").read_text())["passed"]


def test_the_curriculums_bound_is_no_evidence_of_success():
    paced = {"curriculum": {"kind": "spdr", "performance_bound": 0}}
    with pytest.raises(rlcore.InputError, match="only paces training"):
        gate("gauges:docking_gauge", more=paced)
    assert gate({"id": "gauges:docking_gauge", "success": "last"}, more=paced)["failure_rate"]["value"] == 1
    assert gate("gauges:docking_gauge", constant(1), more=paced)["passed"]


def test_a_policy_that_never_succeeds_fails_beside_one_that_does():
    results = gate("gauges:docking_gauge", [constant(0), constant(1)], bound=0)
    assert [each["failure_rate"]["value"] for each in results["policies"]] == [1, 0]


def test_a_run_that_succeeded_in_training_must_do_so_at_its_gate():
    given = {"parameters": {"gain": {"range": [1, 1.1], "bounds": [1, 2]}}, "curriculum": "uniform", "iterations": 1}
    train(env="gauges:flagging_gauge", **given)
    assert rlcore.evaluate("run", bound=0, **GATE)["failure_rate"]["value"] == 1


@pytest.mark.parametrize(
    ("condition", "share"),
    [
        ("lost/max > 9", 1),
        ("lost/last > 9", 1),
        ("blinking/mean > 9", 1),
        ("blinking/last > 9", 0),
        ("unplugged/max > 9", 1),
        ("at_the_end/max > 9", 0),
        ("sometimes/max > 9", 0.5),
    ],
)
def test_a_metric_that_was_not_measured_fails_its_episode(condition, share):
    results = gate("gauges:unreliable_gauge", fail_if=condition, episodes=200)
    rate = results["failure_rate"]
    assert rate["value"] == pytest.approx(share, abs=0.1 * (share == 0.5))
    assert (results["passed"], sum(rate.get("unmeasured", {}).values())) == (not share, rate["failures"])
    assert ("count as failures" in Path("gate/report.html").read_text()) == bool(share)


def test_a_batched_simulators_nan_fails_too():
    results = gate({"id": "batched_gauges:TensorGauges", "kwargs": {"blinks": True}}, fail_if="height/max > 99")
    assert results["failure_rate"]["value"] == 1


@pytest.mark.parametrize("name", ["pose", "name", "never"])
def test_a_metric_that_cannot_be_recorded_is_refused_even_if_it_is_listed(name):
    with pytest.raises(rlcore.InputError, match=f"no episode recorded info/{name}/max"):
        gate("gauges:odd_gauge", fail_if=f"{name}/max > 0", more={"metrics": [name]})


@pytest.mark.parametrize(
    ("config", "policy"),
    [("config.yaml", "gauges:broken_policy"), ("config.yaml", "missing.onnx"), ("missing.yaml", "gauges:idle_policy")],
)
def test_a_gate_that_ends_in_an_error_withdraws_the_earlier_pass(config, policy):
    config_file(env="gauges:Gauge", **GAUGE)
    options = "--points", 0, "--bound", 0, "--require-success", 0.9, "--out", "gate", "--no-prefect"
    assert cli("evaluate", "config.yaml", *["--policy", "gauges:idle_policy"] * 2, *options).exit_code == 0
    assert cli("evaluate", config, "--policy", policy, *options).exit_code
    for file in Path("gate").rglob("evaluation.json"):
        assert '"passed": true' not in file.read_text()
        assert "no longer counts" in file.with_name("report.html").read_text()
    assert cli("evaluate", "config.yaml", "--policy", "gauges:idle_policy", *options).exit_code == 0
    assert [*map(passed, (file.parent for file in Path("gate").rglob("evaluation.json")))] == [True]


def test_a_pass_does_not_outlive_the_policy_that_earned_it():
    train(env="gauges:Gauge", curriculum="target", iterations=1, **GAUGE)
    results = rlcore.evaluate("run", bound=0, **GATE)
    assert passed("run/evaluation/target")
    rlcore.resume("run", iterations=2, track=False)
    assert not passed("run/evaluation/target")
    with pytest.raises(rlcore.RunError, match="trained on"):
        promote_run("run", "gauge@champion", Request(), results)
