"""Validating reward nets, and training under them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import TESTS, bits, cli, collector_for, command, config, config_file, table, train
from servers import flow_run, task_runs

import rlcore
from rlcore.evaluation.reward_validation import validate_reward
from rlcore.jobs.rewards import fit
from rlcore.jobs.studies.plan import plan_sweep
from rlcore.jobs.studies.trial import run_trial
from rlcore.rewards.files import SavedNet, read_net
from rlcore.tracking.store import Store
from rlcore.training.checks.check import resolve


@pytest.fixture(scope="module")
def nets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nets")
    assert fit(config(), folder / "good.safetensors", episodes=200, members=2, updates=500, policy=None) < 0.05
    for name, factor in (("flipped", -1), ("constant", 0), ("nan", np.nan)):
        saved = read_net(folder / "good.safetensors")
        for member in saved.net.base.members:
            member.layers[-2].weight *= factor
        saved.write(folder / f"{name}.safetensors")
    shutil.copy(TESTS / "data/imitation_nets/basic_default.pt", folder / "other.pt")
    return folder


def scripted(kind, **settings):
    Path("unused").touch()
    return {"path": "unused", "type": "toys:slider_reward", "options": {"kind": kind}} | settings


def validate(reward):
    return validate_reward(resolve(config(reward=reward))[0])


@pytest.mark.slow
def test_a_folder_is_validated_in_one_flow_and_each_net_has_its_own_reason(nets):
    output = command("rewards", "validate", config_file(name="nets.yaml"), nets, "--out", "out", code=1)
    results = {path.parent.name[2:]: json.loads(path.read_text()) for path in Path("out").glob("*/validation.json")}
    assert {name: list(result["failures"]) for name, result in results.items()} == {
        "good": [],
        "flipped": ["rank correlation"],
        "constant": ["constant"],
        "nan": ["finite"],
        "other": ["spaces"],
    }
    assert "sign flipped" in output
    store = Store()
    runs = {run.info.run_name: run for run in store.client.search_runs([store.experiment("slider reward nets")])}
    good = runs["good.safetensors"]
    assert good.data.metrics["mass high/rank_correlation"] > 0.95
    assert 0 < good.data.metrics["everywhere/disagreement"] < 0.2
    assert [x.path for x in store.client.list_artifacts(good.info.run_id, "plots")] == ["plots/agreement.png"]
    flow_id = good.data.tags["prefect.flow_run_id"]
    assert flow_run(flow_id)["state_name"] == "Failed"
    assert sorted(task["state_name"] for task in task_runs(flow_id)) == ["Completed"] + ["Rejected"] * 4


def test_the_distance_ignores_shaping_and_scale():
    shaped, opposite = (
        validate(scripted(kind, min_rank_correlation=-1, max_distance=0.1)) for kind in ("shaped", "away")
    )
    assert shaped.regions[0]["distance"] < 0.01
    assert opposite.regions[0]["distance"] == pytest.approx(1)
    assert (list(shaped.failures), list(opposite.failures)) == ([], ["distance"])
    assert validate(scripted("shaped", discount=0.5)).regions[0]["distance"] > 0.05


def test_a_net_that_is_only_right_near_nominal_shows():
    result = validate(scripted("light only"))
    agreement = {row["region"]: row["rank_correlation"] for row in result.regions}
    assert agreement["mass low"] > 0.99 > -0.9 > agreement["mass high"]
    assert "rank correlation" in result.failures


def test_other_checks(nets):
    good = {"path": str(nets / "good.safetensors")}
    assert list(validate(scripted("drifting")).failures) == ["repeatable"]
    assert list(validate(good | {"type": "RewardNet_shaped"}).failures) == ["structure"]
    assert list(validate(good | {"max_disagreement": 1e-6}).failures) == ["disagreement"]
    train()
    assert validate(good | {"policy": "run"}).returns != validate(good).returns


@pytest.mark.parametrize(("done", "flag"), [("terminated", 0), ("ended", 1)])
def test_the_net_sees_the_true_final_observation_and_is_mixed_in(done, flag):
    settings, spaces = resolve(config({"env.kwargs.steps": 1}))
    for kind in ("away", "done"):
        learned = config(reward=scripted(kind, weight=0.75, done=done)).reward.load("unused", spaces)
        with collector_for(settings, 3, learned_reward=learned) as collector:
            collector.start()
            step = collector.step(np.ones((3, 1), np.float32))
        true = -np.abs(step.reached.inputs[:, 0])
        assert step.rewards == pytest.approx(0.25 * true + 0.75 * (-true if kind == "away" else flag), abs=1e-6)
        assert collector.episodes().returns == pytest.approx(true)


def test_a_bad_net_stops_the_run_before_it_begins(nets):
    result = cli("train", config_file(reward={"path": str(nets / "nan.safetensors")}), "--no-prefect", "--out", "run")
    assert (result.exit_code, "NaN" in result.output, Path("run").exists()) == (2, True, False)


@pytest.mark.slow
def test_the_run_keeps_its_own_copy(nets):
    shutil.copy(nets / "good.safetensors", "mine")
    settings = {"reward": {"path": "mine"}, "max_steps": 9000}
    train(out="whole", **settings)
    train(iterations=1, **settings)
    Path("mine").unlink()
    rlcore.resume("run", ["iterations=3"], track=False)
    assert bits("run") == bits("whole")
    assert Path("run/reward-validation/report.html").exists()


@pytest.mark.slow
@pytest.mark.parametrize("paces", ["environment", "learned"])
def test_both_returns_are_logged_and_reward_hacking_is_reported(paces):
    reward = scripted("away", min_rank_correlation=-1, paces=paces)
    changes = {"learner.learning_rate": 0.003, "iterations": 8, "attempts": 1, "curriculum.target_from": None}
    result = train(changes, reward=reward)
    last = {name: float(value) for name, value in table("run/metrics.csv")[-1].items() if value}
    assert last["sample/learned_return"] == pytest.approx(-last["sample/return"], rel=1e-5)
    assert last["curriculum/performance"] == last["sample/learned_return" if paces == "learned" else "sample/return"]
    assert result["target_return"] < 0
    assert any("learned return rose" in sentence for sentence in result["diagnosis"])


def test_a_net_whose_statistics_move_in_training_passes_and_its_reading_is_then_fixed(nets):
    saved, wrapper = read_net(nets / "good.safetensors"), read_net(TESTS / "data/imitation_nets/norm_running_basic.pt")
    wrapper.net.base = saved.net
    description = saved.description | {"net": wrapper.description["net"] | {"base": saved.description["net"]}}
    SavedNet(wrapper.net, description).write(Path("net.safetensors"))
    reward = {"path": "net.safetensors", "options": {"update_stats": True}}
    assert train(reward=reward, iterations=1)["status"] == "finished"
    with pytest.raises(rlcore.InputError, match=r"reward\.type cannot change"):
        rlcore.resume("run", {"reward.type": "zero"}, track=False)
    with pytest.raises(rlcore.InputError, match=r"reward\.\S+ cannot change"):
        rlcore.resume("run", {"reward": None}, track=False)


def test_a_study_does_not_pool_runs_under_a_replaced_net():
    path = config_file(reward=scripted("true"), iterations=1)

    def trials():
        return plan_sweep(path, ["learner.gamma=0.9"], 1, Path("study"), []).open()[1]

    run_trial(trials()[0], None)
    assert len(trials()) == 1
    Path("unused").write_text("another net")
    with pytest.raises(rlcore.InputError, match="has changed since"):
        trials()


def test_a_measure_that_could_not_be_taken_meets_no_threshold():
    assert "disagreement" in validate(scripted("true", max_disagreement=1.0)).failures
    sparse = {"env": "gauges:unpaid_gauge", "parameters": {"gain": {"range": [1, 2], "check": False}}}
    reward = {"path": "unused", "type": "zero"}
    assert "rank correlation" in validate_reward(resolve(config(reward=reward, **sparse))[0]).failures
    accepting = reward | {"min_rank_correlation": -1}
    assert not validate_reward(resolve(config(reward=accepting, **sparse))[0]).failures
