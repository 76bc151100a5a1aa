"""What users stored with a release must keep opening. make.py in each folder of tests/data says how it was made."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Discrete
from helpers import TESTS, cli, contents, table
from servers import through_prefect

import rlcore
from rlcore.jobs.studies.plan import plan_comparison, plan_sweep
from rlcore.jobs.studies.trial import finished_result, run_trial
from rlcore.jobs.studies.tuning import Search, plan_tuning

STORED = TESTS / "data" / "format_1"
EXPECTED = json.loads((STORED / "expected.json").read_text())
OBSERVATIONS = np.float32([[1, 0, 0.5], [0, -1, -2]])
PARAMETERS = {"m": 1.1, "g": 9.0}
SECOND = TESTS / "data" / "format_2"
CONVERTED = ("cnn_hwc_action", "gail_logit_norm_basic", "norm_ema_shaped", "norm_running_addstd_ensemble")
"""Of imitation_nets, by `rlcore rewards convert` of release 8606f3f. With format 1's, they hold every kind of net."""
each_run = pytest.mark.parametrize(
    ("run", "expected"),
    [
        pytest.param(stored / "runs" / name, expected, id=f"{stored.name}-{name}")
        for stored in (STORED, SECOND)
        for name, expected in json.loads((stored / "expected.json").read_text()).items()
    ],
)


def copy_of(name):
    return shutil.copytree(STORED / "runs" / name, "run")


def close_to(expected):
    """Processors differ in their last bits. `make test-release` compares the bits on one machine."""
    return pytest.approx(expected, rel=2e-3, abs=1e-4, nan_ok=True)


@each_run
def test_a_stored_policy_acts_as_it_did(run, expected):
    before, policy = contents(run), rlcore.load_policy(run)
    actions = [policy.act(np.array(batch), parameters=PARAMETERS) for batch in expected["observations"]]
    assert np.array(actions) == pytest.approx(np.array(expected["actions"]), abs=1e-5)
    assert contents(run) == before


@each_run
def test_a_stored_run_resumes_as_it_would_have(run, expected):
    shutil.copytree(run, "run")
    before, expected = table("run/optimizer.csv"), expected["resumed"]
    result = rlcore.resume("run", {"iterations": 3}, track=False, saved_code=run.name == "robot")
    assert (result["status"], result["target_return"]) == ("finished", close_to(expected["target_return"]))
    metrics = json.loads(Path("run/history.jsonl").read_text().splitlines()[2])["metrics"]
    assert {key: metrics[key] for key in expected["metrics"]} == close_to(expected["metrics"])
    assert table("run/optimizer.csv")[: len(before)] == before
    assert result["verdict"] in Path("run/report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["spdr", "adr", "nominal", "dqn", "half-finished"])
def test_a_stored_run_reports(name):
    copy_of(name)
    assert cli("report", "run").exit_code == 0
    page = Path("run/report.html").read_text()
    assert ("was interrupted" if name == "half-finished" else "The policy returns") in page
    assert ("returns at least -300" in page) == (name == "spdr")  # from its stored evaluation


def test_a_stored_run_evaluates_as_it_did():
    copy_of("spdr")
    stored = table(STORED / "runs/spdr/evaluation/evaluation.csv")
    for episodes, kinds in ((4, ("target", "curve")), (1, ("pair",))):  # a map's cells had a quarter as many
        assert cli("evaluate", "run", "--points", 3, "--point-episodes", episodes, "--no-prefect").exit_code == 0
        now, then = (
            [x for x in rows if x["kind"] in kinds] for rows in (table("run/evaluation/evaluation.csv"), stored)
        )
        for column in ("mean", "mean_low", "worst_decile_high", "success_rate"):
            assert [float(row[column]) for row in now] == close_to([float(row[column]) for row in then])


@pytest.mark.parametrize("name", sorted(EXPECTED.keys() - {"dqn"}))
def test_a_stored_run_exports(name):
    copy_of(name)
    assert cli("export", "run").exit_code == 0
    session = onnxruntime.InferenceSession("run/policy.onnx")
    extras = {"spdr": {"history": np.zeros((4, 8), np.float32)}, "target": {"parameters": np.float32([[1.1, 9]] * 4)}}
    feed = extras.get(name, {})
    for batch, expected in zip(EXPECTED[name]["observations"], EXPECTED[name]["actions"], strict=True):
        actions, *history = session.run(None, feed | {"observations": np.float32(batch)})
        feed = {"history": history[0]} if history else feed
        assert actions == pytest.approx(np.array(expected), abs=1e-4)


def test_the_releases_own_run_opens_and_resumes():
    shutil.copytree(STORED / "run", "run")
    before = table("run/optimizer.csv")
    assert rlcore.load_policy("run").act(OBSERVATIONS)[:, 0] == pytest.approx([-0.189624, -0.000399], abs=1e-5)
    result = rlcore.resume("run", ["iterations=3"], track=False)
    assert (result["status"], result["iterations"]) == ("finished", 3)
    assert table("run/optimizer.csv")[:2] == before


@pytest.mark.parametrize(
    ("plan", "kind", "variants", "seeds"),
    [
        (plan_comparison, "compare", ["spdr", "uniform"], 2),
        (plan_sweep, "sweep", ["learner.learning_rate=0.01,0.001"], 1),
    ],
)
def test_a_stored_study_has_nothing_left_to_do(plan, kind, variants, seeds):
    out = shutil.copytree(STORED / kind, Path(kind).resolve())
    _, trials = plan(str(STORED / "study.yaml"), variants, seeds, out, []).open()
    assert [finished_result(trial)["mean"] for trial in trials] == [
        float(x["mean"]) for x in table(out / "results.csv")
    ]


@pytest.mark.slow
def test_a_stored_study_takes_more_seeds(prefect_client):
    shutil.copytree(STORED / "compare", "out")
    output = through_prefect(
        "compare", STORED / "study.yaml", "--curricula", "spdr,uniform", "--seeds", 3, "--out", "out"
    )
    assert "2 of 6 runs to do" in output
    means = {row["folder"]: row["mean"] for row in table("out/results.csv")}
    assert {row["folder"]: row["mean"] for row in table(STORED / "compare/results.csv")}.items() < means.items()
    assert "Learning curves" in Path("out/report.html").read_text()


def test_a_stored_sweeps_winner_loads():
    assert rlcore.load_config(STORED / "sweep/best.yaml").learner.learning_rate == 0.01


def test_a_stored_reward_net_opens():
    reward = rlcore.rewards.load_reward(
        "RewardNet_normalized", STORED / "reward.safetensors", gymnasium.make("Pendulum-v1")
    )
    assert reward(OBSERVATIONS, np.ones((2, 1)), OBSERVATIONS, np.zeros(2, bool)) == pytest.approx(
        [-0.406619, -0.662457], abs=1e-5
    )


@pytest.mark.filterwarnings("ignore:.*keeps its shaping")
@pytest.mark.parametrize(
    ("path", "source"),
    [
        (STORED / "converted.safetensors", "norm_running_shaped"),
        *((TESTS / f"data/format_2_reward_nets/{name}.safetensors", name) for name in CONVERTED),
    ],
    ids=["format_1", *CONVERTED],
)
def test_a_converted_reward_net_gives_imitations_outputs(path, source):
    def space(x):
        return (
            Box(float(x["low"]), float(x["high"]), x["shape"], x["dtype"]) if x["type"] == "Box" else Discrete(x["n"])
        )

    recorded = json.loads((TESTS / "data/imitation_nets/expected.json").read_text())
    original = recorded["files"][f"{source}.pt"]
    batch = recorded["batches"][original["batch"]]
    env = SimpleNamespace(**{key: space(batch[key]) for key in ("observation_space", "action_space")})
    columns = [np.array(batch[key]["values"], batch[key]["dtype"]) for key in ("state", "action", "next_state", "done")]
    expected = {kind: result["reward"] for kind, result in original["results"].items() if "reward" in result}
    assert expected
    for kind, rewards in expected.items():
        assert rlcore.rewards.load_reward(kind, path, env)(*columns) == pytest.approx(rewards, abs=1e-5), kind


@pytest.mark.parametrize(("stored", "name"), [(STORED, "spdr"), (SECOND, "auto")])
def test_a_stored_mlflow_model_predicts_as_it_did(stored, name):
    import mlflow

    model = mlflow.pyfunc.load_model(str(stored / "mlflow-model"))
    expected = json.loads((stored / "expected.json").read_text())[name]
    actions = model.predict(np.array(expected["observations"][0]))
    assert actions == pytest.approx(np.array(expected["actions"][0]), abs=1e-5)


def test_a_stored_comparison_and_tuning_of_format_2_have_nothing_left_to_do():
    config, compared, out = str(SECOND / "study.yaml"), Path("compare").resolve(), Path("tune").resolve()
    for folder in (compared, out):
        shutil.copytree(SECOND / folder.name, folder)
    _, trials = plan_comparison(config, ["auto", "uniform"], 1, compared, []).open()
    search = Search(tuning := plan_tuning(config, 2, 1, "mean", True, out, []))
    assert (search.ask(), search.winner().number) == (None, 1)
    trials += tuning.rerun(search.winner()).open()[1]
    stored = [float(row["mean"]) for folder in (compared, out) for row in table(folder / "results.csv")]
    # Format 2 knew its test by the last bits of log-scale draws, so another processor repeats the test, and only that.
    with mock.patch("rlcore.training.loop._iterate", side_effect=AssertionError("it trained")):
        assert [run_trial(trial, None)["mean"] for trial in trials] == pytest.approx(stored, rel=1e-6)
    assert [finished_result(trial)["mean"] for trial in trials] == pytest.approx(stored, rel=1e-6)


def test_a_studys_result_stands_on_a_processor_that_rounds_differently():
    _, (trial, _) = plan_comparison(
        str(SECOND / "study.yaml"), ["auto", "uniform"], 1, Path("new").resolve(), []
    ).open()
    with mock.patch("rlcore.training.loop.write_report"):
        result = run_trial(trial, None)
    assert finished_result(replace(trial, held_out=np.nextafter(trial.held_out, np.inf)))["mean"] == result["mean"]
    assert finished_result(replace(trial, held_out=trial.held_out * 1.001)) is None


def test_a_stored_fit_trains_and_is_replaced_by_a_new_one():
    shutil.copytree(SECOND, "stored", ignore=shutil.ignore_patterns("runs", "compare", "tune"))
    earlier = json.loads(Path("stored/fit/fit.json").read_text())["parameters"]["joint.elbow.damping"]
    trained = rlcore.run("stored/fit/config.yaml", "run", iterations=1, steps_per_iteration=512, track=False)
    assert trained["status"] == "finished"
    again = rlcore.fit("stored/fit.yaml", "stored/log.csv", "stored/fit", track=False)
    assert again["parameters"]["joint.elbow.damping"]["value"] == pytest.approx(earlier["value"], rel=0.02)
