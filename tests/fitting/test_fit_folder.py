"""What a fit writes, training on it, and keeping a policy in step with a folder of logs."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import rigs
from rigs import RANGES, config, noisy, save, swing

import rlcore
from rlcore.jobs import refit
from rlcore.runs.folder import RunFolder
from rlcore.runs.manifests import read_manifest

QUICK = {"iterations": 1, "steps_per_iteration": 512, "evaluation": {"episodes": 4, "maps": False}}
ENV = {"id": "rigs:Pendulum", "max_episode_steps": 50}


@pytest.fixture
def no_run_report(monkeypatch):
    """Drawing a run's report takes longer than these runs."""
    monkeypatch.setattr("rlcore.training.loop.write_report", lambda folder: None)


def test_the_folder_trains_on_its_samples_from_anywhere(monkeypatch, no_run_report):
    Path("project").mkdir()
    Path("project/my_rig.py").write_text("from rigs import Pendulum")
    settings = config(ENV | {"id": "my_rig:Pendulum"}, RANGES | {"action_delay": [0, 3], "action_noise": [0, 0.1]})
    Path("project/rig.yaml").write_text(json.dumps(settings | QUICK))
    log = save("<b>&.csv", noisy(swing(seconds=3)))
    result = rlcore.fit("project/rig.yaml", log, "project/fitted", track=False)
    assert result == json.loads(Path("project/fitted/fit.json").read_text())
    assert "&lt;b&gt;&amp;.csv" in Path("project/fitted/report.html").read_text()

    moved = Path(shutil.move("project", "moved")).resolve()
    monkeypatch.chdir(moved / "fitted" / "plots")
    assert rlcore.run(moved / "fitted/config.yaml", "run", track=False)["status"] == "finished"
    trained = RunFolder("run").read_config()
    space = trained.context_space()
    drawn = space.values(space.draw_target(2000, np.random.default_rng(0)))
    for name, column in zip(RANGES, drawn.T, strict=False):
        interval = result["parameters"][name]["interval"]
        assert np.quantile(column, [0.025, 0.975]) == pytest.approx(interval, abs=0.15 * np.ptp(interval))
        assert list(trained.parameters[name].bounds) == RANGES[name]
    assert trained.parameters["action_delay"].unit == "fractional_steps"
    assert "logs" not in Path("run/config.yaml").read_text()


def test_an_mjcf_file_gets_a_task_that_a_policy_learns(no_run_report):
    """The goal is uniform within 0.6 rad of rest, and each of 100 steps pays exp(-5 |error| / 1.2)."""
    at_rest = 100 * (1 - np.exp(-2.5)) / 2.5  # 36.7, and no policy that ignores the goal does better on average
    budget = {"max_steps": 20_000, "evaluation": {"episodes": 40, "interim_episodes": 1, "keep": "last", "maps": False}}
    Path("rig.xml").write_text(rigs.XML)
    rlcore.fit(config("rig.xml", rigs.XML_RANGES) | budget, save("log.csv", swing(seconds=2)), "fitted", track=False)
    result = rlcore.run("fitted/config.yaml", "run", track=False)
    assert result["target_return"] > 1.75 * at_rest
    assert result["target_worst_tenth"] > at_rest  # at rest, the furthest tenth of the goals would pay 9


def test_a_fit_replaces_an_earlier_one_but_nothing_that_somebody_wrote():
    Path("logs").mkdir()
    logs = [save(f"logs/{seed}.csv", noisy(swing(seed, seconds=1.5))) for seed in range(2)]
    first = rlcore.fit(config(), "logs", "fitted", holdout=logs[1], track=False)
    assert [(log["name"], log["held_out"]) for log in first["logs"]] == [("0.csv", False), ("1.csv", True)]
    assert rlcore.fit(config(), logs[0], "fitted", track=False)["parameters"] == first["parameters"]
    assert sorted(path.name for path in Path("fitted/plots").iterdir()) == ["fitted-log-1.png", "samples.png"]
    for folder, message in (("fitted", "changed since rlcore wrote it"), ("logs", "not written by rlcore")):
        Path(folder, "config.yaml").write_text("mine")
        with pytest.raises(rlcore.InputError, match=message):
            rlcore.fit(config(), logs[0], folder, track=False)
        assert Path(folder, "config.yaml").read_text() == "mine"


def pendulum_log(path, seed, **truth):
    env = gymnasium.make("Pendulum-v1").unwrapped
    env.reset(seed=seed)
    vars(env).update(truth)
    actions = np.random.default_rng(seed).uniform(-2, 2, (40, 1)).repeat(3, 0)
    save(path, noisy(rigs.recorded(env, actions, lambda: env.state, ["position", "velocity", "torque"], env.dt), seed))


@pytest.mark.slow
def test_a_refit_trains_keeps_and_retrains_as_the_logs_require():
    ranges, done = {"m": [0.3, 2], "l": [0.4, 1.5]}, []
    settings = rlcore.load_config(config("Pendulum-v1", ranges) | {"max_steps": 150_000, "evaluation": {"maps": False}})

    def train(config, folder):
        done.append("train")
        rlcore.run(config, folder, track=False)

    def fit(config, files, folder):
        done.append("fit")
        rlcore.fit(config, files, folder, track=False)

    def one_round(train=train, **options):
        done.clear()
        return refit.refit(
            settings, Path("logs"), Path("out"), refit.Steps(fit, refit.score, train), latest=1, **options
        )

    Path("logs").mkdir()
    assert one_round()["outcome"] == "no logs"
    pendulum_log("logs/1.csv", 1, m=0.5, l=0.6)
    first = one_round()
    assert (first["outcome"], done) == ("trained", ["fit", "train"])
    assert (one_round()["outcome"], done) == ("unchanged", [])
    pendulum_log("logs/2.csv", 2, m=0.5, l=0.6)
    second = one_round()
    assert (second["outcome"], second["policy"], done) == ("kept", first["policy"], ["fit"])

    pendulum_log("logs/3.csv", 3, m=1.2, l=1.1)
    with pytest.raises(ZeroDivisionError):
        one_round(lambda *_: 1 / 0)
    third = one_round()
    assert (third["outcome"], done) == ("retrained", ["train"])
    assert RunFolder(third["policy"]).first_config.warm_start == str(Path(first["policy"]).resolve())
    assert third["scores"]["retrained"]["mean"] > third["scores"]["current"]["mean"] + 100
    assert (one_round(bound=-1e4)["outcome"], done) == ("kept", [])
    assert [x["outcome"] for x in json.loads(Path("out/refit.json").read_text())["history"]] == [
        "trained",
        "kept",
        "retrained",
        "kept",
    ]


def test_a_refit_judges_a_policy_on_like_terms_and_follows_one_folder():
    task = config("Pendulum-v1", {"m": [0.3, 2]}) | QUICK
    rlcore.run(task | {"curriculum": {"discount": 0.9}}, "first", track=False)
    steps = refit.Steps(
        lambda *given: rlcore.fit(*given, track=False),
        lambda *_: {"mean": -200.0, "worst_tenth": -400.0},
        lambda *_: None,
    )
    for folder in ("logs", "others"):
        Path(folder).mkdir()
        pendulum_log(f"{folder}/1.csv", 1, m=0.5)

    def one_round(logs="logs", **changes):
        return refit.refit(rlcore.load_config(task, changes), Path(logs), Path("out"), steps, policy=Path("first"))

    # Random play returns about -1,200 without the discount, and -60 with it.
    assert one_round()["scores"]["needed"]["mean"] == pytest.approx(-200 - 0.05 * 1000, abs=10)
    shorter = one_round(**{"env.max_episode_steps": 50})
    assert (shorter["scores"]["needed"], shorter["outcome"]) == (None, "no better")
    with pytest.raises(rlcore.InputError, match="follows the logs in"):
        one_round("others")


def test_under_a_bound_a_refit_takes_the_better_mean():
    task = config("Pendulum-v1", {"m": [0.3, 2]}) | QUICK
    rlcore.run(task, "first", track=False)
    Path("logs").mkdir()
    pendulum_log("logs/1.csv", 1, m=0.5)

    def score(policy, _):
        return {"mean": -300, "worst_tenth": -400} if policy.name == "first" else {"mean": -200, "worst_tenth": -900}

    steps = refit.Steps(lambda *given: rlcore.fit(*given, track=False), score, lambda *_: None)
    state = refit.refit(rlcore.load_config(task), Path("logs"), Path("out"), steps, policy=Path("first"), bound=-250)
    assert state["outcome"] == "retrained"


def test_a_refit_keeps_the_policy_if_the_fit_cannot_be_trusted():
    task = config("Pendulum-v1", {"m": [0.8, 1.2]}) | QUICK
    rlcore.run(task, "first", track=False)
    Path("logs").mkdir()
    pendulum_log("logs/1.csv", 1, m=0.2)  # far outside the range, so the fit is pressed against its end
    steps = refit.Steps(lambda *given: rlcore.fit(*given, track=False), lambda *_: 1 / 0, lambda *_: 1 / 0)
    state = refit.refit(rlcore.load_config(task), Path("logs"), Path("out"), steps, policy=Path("first"))
    assert (state["outcome"], state["policy"]) == ("unsound fit", "first")
    assert state["unsound"] and set(state["unsound"]) <= set(read_manifest(Path(state["fit"]), "fit")["warnings"])
