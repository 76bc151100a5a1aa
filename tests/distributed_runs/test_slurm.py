"""The manual's batch script and its dask-jobqueue example, on a real one-node Slurm."""

import os
import re
import shutil
from pathlib import Path

import pytest
from clusters import ask_slurm, slurm
from helpers import ROOT, TESTS, bits, command, config_file, summary, train, wait_for

from rlcore.runs.crashes import read_crashes
from rlcore.runs.folder import RunFolder

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("slurmctld") or os.getuid(), reason="needs root and Slurm: make test-slurm"),
]
LONG = {"iterations": 12, "env.kwargs.pause": 5e-4, "evaluation.maps": False}


def test_a_run_is_requeued_on_the_signal_and_after_preemption_and_ends_with_the_same_bits(shared_server):
    train(LONG, "whole", processes=2)
    config_file(LONG, "robot.yaml")
    script = re.search(r"(?s)```bash\n(#!/bin/bash.*?)```", (ROOT / "docs/clusters.md").read_text())[1]
    Path("train.sh").write_text(re.sub(r"(cpus-per-task=|--processes )8", r"\g<1>2", script))
    run = RunFolder("runs/robot")

    def trains_on():
        done = run.read_summary().get("iterations", 0)
        wait_for(lambda: run.read_summary().get("iterations", 0) > done)

    def restarts():
        return int(re.search(r"Restarts=(\d+)", ask_slurm(env, "scontrol", "show", "job", job))[1])

    with slurm() as env:
        job = ask_slurm(env | {"PYTHONPATH": str(TESTS)}, "sbatch", "--parsable", "train.sh")
        for count, words in enumerate([("scancel", "--batch", "--signal=USR1"), ("scontrol", "requeue")], 1):
            trains_on()
            ask_slurm(env, *words, job)
            wait_for(lambda count=count: restarts() == count and not run.is_busy(), 60)
            assert summary(run.path)["status"] == "interrupted"
        wait_for(lambda: "COMPLETED" in ask_slurm(env, "scontrol", "show", "job", job))
    assert Path(f"slurm-{job}.out").read_text().count("Requeuing job") == 1
    assert bits(run.path) == bits("whole")
    assert read_crashes(run) == []


def test_a_study_runs_on_the_jobs_of_dask_jobqueue(shared_server, monkeypatch):
    from dask_jobqueue import SLURMCluster

    shutil.copy(TESTS / "toys.py", "mine.py")
    train(out="local", curriculum="uniform")
    path = config_file({"env.id": "mine:Slider"}, curriculum="uniform")
    with slurm() as env:
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        loopback = {"scheduler_options": {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}}
        loopback |= {"worker_extra_args": ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]}
        with SLURMCluster(cores=1, processes=1, memory="2GB", walltime="00:10:00", **loopback) as cluster:
            cluster.adapt(minimum_jobs=1, maximum_jobs=1)
            cluster.wait_for_workers(1, timeout=120)
            words = "sweep", path, "--grid", "learner.epochs=2", "--seeds", 1, "--out", "out"
            command(*words, "--dask", cluster.scheduler_address)
    assert bits("out/variant1-seed0") == bits("local")
