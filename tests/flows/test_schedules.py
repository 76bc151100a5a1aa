"""Schedules and work pools on the real local server."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import SLIDER, TESTS

from rlcore.support.yaml_file import dump_yaml

pytestmark = pytest.mark.slow

SERVED = """
import os, subprocess, sys
from pathlib import Path
from rlcore_flows.servers.choice import prefect_server

with prefect_server(0) as server:
    from prefect import get_client
    from prefect.client.schemas.actions import WorkPoolCreate
    from prefect.settings import get_current_settings
    from prefect.workers.process import ProcessWorker
    from rlcore_flows import deployments
    from rlcore_flows.training import train

    server.wait()
    client = get_client(sync_client=True)
"""
MANY = """
    flow_id = client.create_flow(train)
    for number in range(205):
        client.create_deployment(flow_id, f"many-{number:03}", tags=["rlcore"])
    assert [row["name"] for row in deployments.list_deployments()] == [f"many-{number:03}" for number in range(205)]
    deployments.remove("many-204")
"""
POOL = """
    template = ProcessWorker.get_default_base_job_template()
    client.create_work_pool(WorkPoolCreate(name="lab", type="process", base_job_template=template))
    given = {"config": str(Path("configs/slider.yaml").resolve()), "overrides": ["target=fleet.csv"]}
    given["out"] = str(Path("run").resolve())
    yearly = deployments.make_schedule("0 0 1 6 *", None, "UTC")
    stored_id, _ = deployments.apply(deployments.make_deployment(train, "pooled", yearly, given, "lab"))
    client.create_flow_run_from_deployment(stored_id)
    worker = [Path(sys.executable).with_name("prefect"), "worker", "start", "--pool", "lab", "--run-once"]
    variables = {"PREFECT_API_URL": get_current_settings().api.url, "PREFECT_HOME": str(Path("prefect").resolve())}
    subprocess.run(worker, cwd="configs", env=os.environ | variables, check=True)
"""


def served(script):
    environment = os.environ | {"PYTHONPATH": str(TESTS), "RLCORE_HOME": str(Path("home").resolve())}
    result = subprocess.run([sys.executable, "-c", SERVED + script], capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def test_schedules_beyond_prefects_first_page_are_listed_and_removed():
    served(MANY)


def test_a_relative_path_means_the_same_file_under_a_work_pool():
    Path("configs").mkdir()
    Path("configs/slider.yaml").write_text(dump_yaml(SLIDER | {"iterations": 1, "parameters": {"mass": {}}}))
    Path("fleet.csv").write_text("mass\n0.8\n1.1\n1.6\n")
    output = served(POOL)
    assert Path("run/run.json").exists(), output
    assert json.loads(Path("run/run.json").read_text())["config"]["target"]["samples"] == str(
        Path("fleet.csv").resolve()
    )
