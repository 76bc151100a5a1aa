"""Notebooks, scripts and the wrapper."""

import copy
import json
import pickle
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import gymnasium
import nbformat
import numpy as np
import pytest
import toys
from gymnasium.utils.env_checker import check_env
from helpers import ROOT, SLIDER, TESTS, bits, cli, contents, train
from nbclient import NotebookClient

import rlcore
from rlcore.runs.folder import RunFolder
from rlcore.support import live

REST = {key: value for key, value in SLIDER.items() if key != "env"}


@pytest.fixture
def no_report():
    with mock.patch("rlcore.training.loop.write_report"):
        yield


def test_an_environment_from_a_cell_is_asked_for_again_and_nothing_of_it_is_stored(no_report):
    class Local(toys.Slider):
        secret = "not for the folder"

    train(out="named")
    stopped = rlcore.run(env=Local, track=False, callback=lambda metrics: metrics["iteration"] < 1, **REST)
    assert (stopped["status"], stopped["iterations"], stopped.folder.parent.name) == ("interrupted", 2, "runs")
    assert not any(b"not for the folder" in content for content in contents(stopped.folder).values())
    live.forget(RunFolder(stopped.folder).read_config().env.id)  # as in a new process
    assert "'Local' was defined in a notebook or script" in cli("resume", stopped.folder, "--no-prefect").output
    assert stopped.policy.act([[0, 0]]).shape == (1, 1)
    result = rlcore.resume(stopped.folder, env=Local, track=False)
    assert bits(result.folder) == bits("named")


def test_keywords_are_merged_into_the_config_and_the_result_is_still_the_summary(no_report, capsys):
    result = rlcore.run(SLIDER, "run", env=toys.Slider, learner={"epochs": 1}, iterations=2, track=False, progress=True)
    config = RunFolder("run").read_config()
    assert (config.env.id, config.learner.epochs, config.learner.envs) == ("toys:Slider", 1, 4)
    assert "100%" in capsys.readouterr().err
    assert json.loads(json.dumps(result)) == pickle.loads(pickle.dumps(result)) == RunFolder("run").read_summary()
    assert result.metrics["train_steps"].tolist()[-1] == result["train_steps"]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({"max_step": 5}, "Did you mean 'max_steps'"), ({"env": toys.Slider()}, "give its class or a function")],
)
def test_mistakes_leave_no_folder(keywords, message):
    with pytest.raises(rlcore.InputError, match=message):
        rlcore.run(SLIDER, **keywords)
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_the_example_notebook_runs():
    notebook = NotebookClient(nbformat.read(ROOT / "examples/notebook.ipynb", 4), timeout=600).execute()
    trained, metrics, figure, actions, resumed = (x.outputs for x in notebook.cells if x.get("outputs"))
    assert "100%" in "".join(output.get("text", "") for output in trained)
    assert "The policy returns" in trained[-1].data["text/html"]
    assert "train/return" in metrics[0].data["text/html"]
    assert figure[0].data["image/png"]
    assert actions[0].data["text/plain"].startswith("array([[-")
    assert float(resumed[-1].data["text/plain"]) > -12  # standing still gives -25


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "parameters", "curriculum"),
    [
        (
            "Pendulum-v1",
            {"m": {"range": [0.5, 2]}, "max_torque": {"range": [1, 4]}, "action_delay": {"range": [0, 2]}},
            "auto",
        ),
        (
            "CartPole-v1",
            {"length": {"range": [0.3, 0.7]}, "sensor_noise": {"range": [0, 0.01]}},
            {"kind": "adr", "performance_bound": 9},
        ),
        ("Hopper-v5", {"body.*.mass": {"range": [0.5, 2], "relative": True, "each": True}}, None),
    ],
)
def test_the_wrapper_passes_gymnasiums_checker(name, parameters, curriculum):
    env = rlcore.Randomized(gymnasium.make(name), parameters, curriculum)
    check_env(env, skip_render_check=True)
    assert env.reset(seed=1)[1]["parameters"] != env.reset()[1]["parameters"]


def test_the_wrapper_steps_as_the_environment_with_those_values():
    env = rlcore.Randomized(gymnasium.make("Pendulum-v1"), {"m": {"range": [0.5, 2], "relative": True}}, "auto")
    plain, options = gymnasium.make("Pendulum-v1"), {"x_init": 0.1}
    for seed in range(3):
        observation, info = env.reset(seed=seed, options=options)
        plain.unwrapped.m = info["parameters"]["m"]
        assert np.array_equal(observation, plain.reset(seed=seed, options=options)[0])
        ours, theirs = env.step(np.float32([2])), plain.step(np.float32([2]))
        assert (ours[0].tolist(), *ours[1:]) == (theirs[0].tolist(), *theirs[1:])


def test_a_curriculum_that_moves_refuses_to_be_used_in_another_process():
    curriculum = rlcore.Randomized(toys.Slider(), {"mass": {"range": [0.5, 2]}}, "auto").curriculum
    script = (
        "import pickle, sys, numpy, rlcore, toys\n"
        "env = rlcore.Randomized(toys.Slider(), pickle.load(sys.stdin.buffer))\n"
        "env.reset()\n"
        "while not any(env.step(numpy.float32([0]))[2:4]): pass"
    )
    child = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps(curriculum), capture_output=True, cwd=TESTS
    )
    assert (child.returncode, b"made in another process" in child.stderr) == (1, True), child.stderr


def test_wrappers_share_a_curriculum_that_moves_only_when_told():
    first = rlcore.Randomized(toys.Slider(), {"mass": {"range": [0.5, 2]}}, {"kind": "spdr", "performance_bound": -999})
    second, before = rlcore.Randomized(toys.Slider(), first.curriculum), first.curriculum.ranges()
    assert first.curriculum.update(0).outcome == "held"
    for seed in range(40):
        second.reset(seed=seed)
        while not any(second.step(np.float32([0]))[2:4]):
            pass
    assert first.curriculum.ranges() == before
    assert first.curriculum.update(0.1).outcome == "moved"
    assert np.ptp(second.curriculum.ranges()["mass"]) > np.ptp(before["mass"])


@pytest.mark.slow
def test_the_example_trains_stable_baselines3_under_spdr():
    path = ROOT / "examples/own_loop/sb3_under_spdr.py"
    ended = runpy.run_path(str(path))
    assert len(path.read_text().splitlines()) < 25
    assert ended["update"].performance > 100
    assert np.ptp(ended["curriculum"].ranges()["length"]) > 0.8


def test_slips_with_an_environment_are_named_and_a_path_is_a_path():
    one, short = gymnasium.make("Pendulum-v1"), {"parameters": {"m": {"range": [0.5, 1.5]}}, "max_steps": 2000}
    with pytest.raises(rlcore.InputError, match="same environment every time"):
        rlcore.run(env=lambda: one, track=False, **short)
    first = rlcore.run(env="Pendulum-v1", track=False, **short)
    assert rlcore.run(env="Pendulum-v1", warm_start=first.folder, track=False, **short)["status"] == "finished"
    assert rlcore.resume(first.folder, env={"timeout": 50}, track=False)["target_return"] == first["target_return"]
    inner = rlcore.Randomized(one, short["parameters"])
    assert rlcore.Randomized(inner, {"action_delay": {"range": [0, 2]}}).reset()[1]["parameters"].keys() == {
        "m",
        "action_delay",
    }
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.deepcopy(inner)


@pytest.mark.parametrize(("answer", "iterations"), [(0, 3), (np.False_, 1)])
def test_only_false_stops_a_run(answer, iterations):
    assert rlcore.run(SLIDER, "run", track=False, callback=lambda _: answer)["iterations"] == iterations


def test_tags_must_be_a_dict():
    with pytest.raises(rlcore.InputError, match="tags: expected a dict"):
        rlcore.run(SLIDER, "run", track=False, tags=["draft"])


@pytest.mark.filterwarnings("ignore:.*precision lowered")
def test_the_wrapper_needs_a_rescaling_above_it_to_reach_a_stronger_motor():
    stronger, rescaled = {"max_torque": {"range": [3, 4]}}, gymnasium.wrappers.RescaleAction
    with pytest.raises(rlcore.InputError, match="kept the old bounds"):
        rlcore.Randomized(rescaled(gymnasium.make("Pendulum-v1"), -1.0, 1.0), stronger)
    env = rescaled(rlcore.Randomized(gymnasium.make("Pendulum-v1"), stronger), -1.0, 1.0)
    limit = env.reset(seed=0)[1]["parameters"]["max_torque"]
    env.step(np.ones(1, np.float32))
    assert env.unwrapped.last_u == pytest.approx(limit)
