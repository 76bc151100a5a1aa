"""Evaluations as flows, and the registry alias that only a better, passing policy takes."""

import json
import os
import signal
from pathlib import Path

import planted
import pytest
from buttons import artifacts
from helpers import cli, config, config_file, launch, summary, wait_for
from servers import flow_run, task_runs, through_prefect, tracking_in_mlflow_itself

import rlcore
from rlcore.tracking.store import Store

NO_MAPS = {"evaluation.maps": False}
PENDULUM = {"env": "Pendulum-v1", "parameters": {"m": {"range": [0.8, 1.2]}}, "curriculum": "target", "learner": "ppo"}


def holder(name):
    return Store().client.get_model_version_by_alias(name, "champion").run_id


def test_any_policy_is_evaluated_by_the_flow_and_tracked(prefect_client):
    Path("gated.yaml").write_text(json.dumps(planted.config(share=0.05)))
    options = "--search", "--episodes", 400, "--bound", 0, "--require-success", 0.97, "--out", "out"
    assert "does not show" in through_prefect("evaluate", "gated.yaml", "--policy", "planted:idle", *options, code=1)
    client, results = Store().client, json.loads(Path("out/evaluation.json").read_text())
    (run,) = client.search_runs([client.get_experiment_by_name("gated evaluations").experiment_id])
    assert run.data.metrics["failure_rate/upper"] == results["failure_rate"]["upper"]
    assert {"failures.csv", "report.html"} <= {x.path for x in client.list_artifacts(run.info.run_id)}
    flow_id = run.data.tags["prefect.flow_run_id"]
    assert flow_run(flow_id)["state_name"] == "Failed"
    assert [task["name"] for task in task_runs(flow_id)] == ["evaluate-policy planted:idle"]
    page = artifacts(flow_id)["evaluation"]
    assert page.startswith(f"**Gate failed:** planted:idle: It fails in {results['failure_rate']['failures']} of ")
    assert "The worst case" in page and run.info.run_id in page


@pytest.mark.slow
def test_an_alias_moves_only_to_a_policy_that_passes_and_is_no_worse():
    import mlflow

    for name, steps in {"poor": 100, "good": 40_000}.items():
        rlcore.run(config(NO_MAPS | {"steps_per_iteration": steps}, **PENDULUM), name)
    assert summary("poor")["target_return"] < summary("good")["target_return"]

    def promote(run, bound=-1e6):
        gate = "--require-success", 0.9, "--bound", bound, "--promote", "slider@champion"
        return cli("evaluate", run, "--points", 0, *gate, "--no-prefect")

    assert "as version 1" in promote("poor").output
    failing = promote("good", bound=1e6)
    assert failing.exit_code == 1 and holder("slider") == summary("poor")["mlflow_run_id"]
    assert "as version 2" in promote("good").output and "already names" in promote("good").output
    assert "stays on version 2" in promote("poor").output and holder("slider") == summary("good")["mlflow_run_id"]
    with tracking_in_mlflow_itself():
        model = mlflow.pyfunc.load_model("models:/slider@champion")
    assert model.predict([[1.0, 0, 0.1]]) == rlcore.load_policy("good").act([[1.0, 0, 0.1]])


@pytest.mark.slow
def test_a_scheduled_run_takes_the_alias(prefect_client):
    gate = "--require-success", 0.9, "--bound", -1e6, "--promote", "nightly@champion"
    with Path("serve.log").open("w") as log:
        server = launch(
            "schedule", config_file(NO_MAPS, **PENDULUM), "--every", "10s", "--name", "gated", *gate, stdout=log
        )
    try:
        wait_for(lambda: "as version 1" in Path("serve.log").read_text())
    finally:
        os.killpg(server.pid, signal.SIGINT)
        server.wait(120)
        through_prefect("schedule", "--remove", "gated")
    assert holder("nightly") in {
        summary(run)["mlflow_run_id"] for run in Path("runs").glob("*") if (run / "evaluation").exists()
    }
