"""One run over several processes, on the real torch.distributed."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import TESTS, bits, config, config_file, finish, launch, summary, table, train, train_until, wait_for
from same_data import update_on_ranks
from servers import assert_mirrored, free_port, mlflow_run, task_runs

import rlcore
from rlcore.errors import LostProcess, NonFiniteError, RunError
from rlcore.runs.folder import RunFolder
from rlcore.support.tensor_file import read_tensors
from rlcore.training.opening import create, reopen

LONG = {"iterations": 8, "env.kwargs.pause": 2e-4, "evaluation.maps": False}


def followers(process=None):
    children = psutil.Process(process and process.pid).children(recursive=True)
    return [x for x in children if x.status() != "zombie" and "rlcore.training.ranks.follower" in x.cmdline()]


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"learner": "reinforce"}, "reinforce trains in one process"),
        ({"processes": 5}, "learner.envs: 5 processes.*at least 5"),
        ({"learner.minibatch": 3}, "learner.minibatch.*at least 4"),
    ],
)
def test_work_that_cannot_be_divided_is_refused(changes, complaint):
    with pytest.raises(rlcore.InputError, match=complaint):
        train({"processes": 2} | changes)
    assert not Path("run").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("processes", "compiled"), [(2, True), (3, False)])
def test_ranks_make_the_update_that_one_process_makes_on_all_their_data(processes, compiled):
    learner = {"envs": 7, "minibatch": 56, "epochs": 3, "compiled": compiled, "target_kl": 0.5}
    create(config({"processes": processes}, learner=learner), "run")
    job = reopen("run")
    try:
        together, *others = job.ranks.everywhere(update_on_ranks, job, processes)
    finally:
        job.ranks.close()
    alone = update_on_ranks(job, processes)
    assert all(np.array_equal(together[name], other[name]) for other in others for name in together)
    assert np.abs(alone["critic.0.bias"]).max() > 1e-3
    for name, expected in alone.items():
        assert together[name] == pytest.approx(expected, rel=1e-3, abs=2e-6), name


@pytest.mark.slow
@pytest.mark.parametrize(
    "sections",
    [{}, {"curriculum": "auto", "learner": {"envs": 5, "memory": "gru", "memory_size": 4, "memory_steps": 8}}],
    ids=["spdr", "auto with a memory"],
)
def test_a_run_resumes_exactly_and_goes_on_with_another_number_of_processes(sections):
    sections |= {"processes": 2, "steps_per_iteration": 430}
    whole = train(out="whole", **sections)
    train_until(1, **sections)
    rlcore.resume("run", track=False)
    assert bits("run") == bits("whole")
    assert not followers()

    alone = train(out="alone", **sections | {"processes": 1})
    assert whole["train_steps"] == alone["train_steps"]
    for ours, theirs in zip(table("whole/metrics.csv"), table("alone/metrics.csv"), strict=True):
        assert ours["train/episodes"] == theirs["train/episodes"]
    contexts = read_tensors(RunFolder("whole").journal.checkpoints()[-1])[0]["episodes_under_way.contexts"]
    assert len(np.unique(contexts)) >= len(contexts) - 1

    # The ranks' evaluation is the one that a single process makes of the same policy.
    assert rlcore.evaluate("whole", points=0, track=False)["rows"][0]["mean"] == whole["target_return"]
    assert rlcore.resume("run", track=False, processes=1, iterations=4)["iterations"] == 4
    assert (
        rlcore.resume("alone", track=False, processes=3, iterations=4)["train_steps"] == summary("run")["train_steps"]
    )


@pytest.mark.slow
def test_ranks_pool_their_statistics_on_a_tensor_simulator():
    task = {"env": {"id": "Pendulum-v1", "backend": "torch"}, "parameters": {"m": {"range": [0.5, 1.5]}}}
    learner = {"envs": 4, "rollout_steps": 200, "compiled": False}
    train({"evaluation.maps": False}, processes=2, curriculum="uniform", learner=learner, iterations=1, **task)
    arrays = read_tensors(RunFolder("run").journal.checkpoints()[-1])[0]
    assert arrays["policy.input_moments"][0, 0] == arrays["critic.return_moments"][0, 0] == 400


@pytest.mark.slow
def test_the_ranks_together_stop_at_max_steps():
    assert 1000 - 64 < train(processes=2, max_steps=1000)["train_steps"] <= 1000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "error", "words"),
    [
        ("raise", RunError, "licence server"),
        ("reward", NonFiniteError, "non-finite reward"),
        ("hang", LostProcess, "within `rank_timeout` \\(5 seconds\\)"),
        ("die", LostProcess, "has died"),
    ],
)
def test_a_fault_on_another_rank_stops_the_run_with_its_cause(fault, error, words):
    env = {"id": "same_data:FaultyFollower", "kwargs": {"fault": fault}}
    Path("trigger").touch()
    with pytest.raises(error, match=words):
        train(env=env, processes=2, rank_timeout=5)
    assert not followers()
    Path("trigger").unlink()
    assert rlcore.resume("run", track=False, rank_timeout=600)["status"] == "finished"


@pytest.mark.slow
def test_a_rank_that_is_killed_is_retried_in_one_flow_run_and_one_mlflow_run(shared_server):
    train(LONG, "whole", processes=2)
    process = launch("train", config_file(LONG), "--processes", 2, "--out", "run")
    wait_for(lambda: RunFolder("run").journal.checkpoints())
    (follower,) = followers(process)
    listening = [x.laddr.ip for x in follower.net_connections() if x.status == "LISTEN"]
    follower.kill()
    assert "is retried from its checkpoint" in finish(process)
    assert set(listening) <= {"127.0.0.1", "::1"}
    assert bits("run") == bits("whole")
    assert_mirrored("run")
    tasks = task_runs(mlflow_run("run").data.tags["prefect.flow_run_id"])
    assert sum(task["name"].startswith("train-subroutine") for task in tasks) == 8


@pytest.mark.slow
def test_under_torchrun_it_is_the_same_run_and_goes_on_after_a_restart():
    train(LONG, "whole", processes=2)
    tools = Path(sys.executable).parent
    launcher = tools / "torchrun", "--nproc-per-node", 2, "--max-restarts", 1, "--no-python"
    meeting = "--master-addr", "127.0.0.1", "--master-port", free_port()
    words = *launcher, *meeting, tools / "rlcore", "train", config_file(LONG), "--out", "run", "--no-prefect"
    environment = os.environ | {"PYTHONPATH": str(TESTS), "GLOO_SOCKET_IFNAME": "lo"}
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(list(map(str, words)), env=environment, **output) as process:
        try:
            wait_for(lambda: RunFolder("run").journal.checkpoints() or process.poll() is not None)
            next(x for x in psutil.Process(process.pid).children() if x.environ()["RANK"] == "1").kill()
            printed = process.communicate(timeout=300)[0]
        finally:
            process.terminate()
    assert process.returncode == 0, printed
    assert printed.count("Training in") == 2
    assert bits("run") == bits("whole")
    assert RunFolder("run").read_config().processes == 1
