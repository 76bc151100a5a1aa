from pathlib import Path

import gymnasium
import numpy as np
import pytest
from helpers import cli, collector_for, config, evaluate, table, train

ANSWERS = {"mean": 2.5, "max": 4, "last": 3}
XML = """<mujoco><worldbody><body name="rod"><joint name="hinge"/><geom size=".1"/></body></worldbody>
<actuator><motor joint="hinge" ctrlrange="-1 1"/></actuator></mujoco>"""
GAIN = {"gain": {"range": [1, 2]}}
# Rollouts of 49 steps per environment end within episodes.
SHORT = {"curriculum": "target", "iterations": 2, "steps_per_iteration": 196}
BACKENDS = {
    "gymnasium": {"env": {"id": "gauges:Gauge"}},
    "workers": {"env": {"id": "gauges:Gauge", "workers": 2}},
    "compiled": {"env": {"id": "batched_gauges:CompiledGauge"}},
    "compiled, one by one": {"env": {"id": "batched_gauges:CompiledGauge", "compiled": False}},
    "torch": {"env": {"id": "batched_gauges:TensorGauges"}},
    **{
        mode: {"env": {"id": "gauges:Gauges", "kwargs": {"mode": mode}}}
        for mode in ("NextStep", "SameStep", "Disabled")
    },
    **{
        f"robot on {backend}": {
            "env": {"id": "batched_gauges:RobotGauge", "kwargs": {"xml": "rod.xml"}, "backend": backend},
            "parameters": {"body.rod.mass": {"range": [1, 2]}},
        }
        for backend in ("mujoco", "gymnasium")
    },
}


@pytest.mark.parametrize("delay", [{}, {"observation_delay": {"range": [0, 2]}}], ids=["plain", "delayed"])
@pytest.mark.parametrize(
    "backend", [pytest.param(name, marks=[pytest.mark.slow] * (name == "workers")) for name in BACKENDS]
)
def test_every_backend_gives_each_episodes_mean_maximum_and_last(backend, delay):
    Path("rod.xml").write_text(XML)
    sections = {"parameters": GAIN} | BACKENDS[backend]
    if "robot" in backend:
        sections["env"] = sections["env"] | {"kwargs": {"xml": str(Path("rod.xml").resolve())}}
    train(**SHORT | sections | {"parameters": sections["parameters"] | delay})

    def gain(total):
        return 1 if "robot" in backend else float(total) / 4

    evaluate("--points", 0, "--episodes", 12, folder="run/evaluation/target")
    iterations, episodes = table("run/metrics.csv"), table("run/evaluation/target/episodes.csv")
    assert len(episodes) == 12
    for statistic, answer in ANSWERS.items():
        name = f"info/height/{statistic}"
        for row in iterations:
            assert float(row[name]) == pytest.approx(answer * gain(row["train/return"]), rel=1e-5)
        assert float(row[f"target/{name}"]) == pytest.approx(answer * gain(row["target/return"]), rel=1e-5)
        for episode in episodes:
            assert float(episode[name]) == pytest.approx(answer * float(episode.get("value/gain", 1)), rel=1e-5)


def recorded(**sections):
    train(**SHORT, env={"id": "gauges:odd_gauge"}, parameters=GAIN, **sections)
    return {key[5:]: float(x) for key, x in table("run/metrics.csv")[-1].items() if key.startswith("info/")}


def test_whatever_is_a_number_counts():
    found = recorded()
    figures = {name: [found[f"{name}/{x}"] for x in ANSWERS] for name in {key.rpartition("/")[0] for key in found}}
    del figures["height"]
    assert figures == {
        "force.left": [2.5, 4, 4],
        "force.success": [1, 1, 1],
        "gap": [pytest.approx(2.5e29), pytest.approx(1e30), 0],
        "q[0]": [1, 1, 1],
        "touching": [0.25, 1, 1],
        "7": [1, 1, 1],
        "lost": [2, 3, 3],
        "Öl, total": [2, 2, 2],
        "at_the_end": [5, 5, 5],
    }


@pytest.mark.parametrize(
    ("wanted", "names"),
    [(["force", "info/h*/max", "q[0]/mean"], {"force.left", "force.success", "height", "q[0]"}), ([], set())],
)
def test_the_config_narrows_them(wanted, names):
    assert {key.rpartition("/")[0] for key in recorded(metrics=wanted)} == names


@pytest.mark.parametrize(
    "task",
    ["InvertedPendulum", "InvertedDoublePendulum", "Reacher", "Swimmer", "Hopper", "Walker2d", "HalfCheetah", "Ant"],
)
def test_the_batched_tasks_report_what_gymnasiums_do(task):
    given = config(env={"id": f"{task}-v5", "backend": "mujoco"}, parameters={"gravity": {"range": [-10, -9]}})
    with collector_for(given, values=[-9.81]) as collector, gymnasium.make(f"{task}-v5") as env:
        collector.batch.reset(np.ones(1, bool), np.array([[-9.81]]), np.array([3]))
        env.reset(seed=3)
        for _ in range(3):
            action = np.full(env.action_space.shape, 0.1, np.float32)
            ours, theirs = collector.batch.step(action[None]).info, env.step(action)[4]
            numbers = {key: float(value) for key, value in theirs.items() if np.ndim(value) == 0}
            assert {key: value[0] for key, value in ours.items()} == pytest.approx(numbers, abs=1e-6)


def test_a_metric_defines_failure_for_the_search():
    train(**SHORT, env={"id": "gauges:Gauge"}, parameters=GAIN)
    found = evaluate("--search", "--episodes", 300, "--fail-if", "info/height/max > 7", folder="run/evaluation/search")
    episodes = table("run/evaluation/search/episodes.csv")
    assert [row["failed"] for row in episodes] == [str(int(float(row["value/gain"]) > 1.75)) for row in episodes]
    assert found["worst_case"]["parameters"]["gain"] > 1.95
    assert found["margin"]["parameters"]["gain"] == pytest.approx(1.75, abs=0.05)
    mistyped = cli("evaluate", "run", "--no-prefect", "--fail-if", "info/hieght/max > 7")
    assert (mistyped.exit_code, "height" in mistyped.output) == (2, True)
    least = cli("evaluate", "run", "--no-prefect", "--fail-if", "height/min < 1")
    assert (least.exit_code, "no minimum is recorded" in least.output) == (2, True)


def test_a_condition_does_not_excuse_an_episode_without_success():
    train(**SHORT, env={"id": "gauges:flagging_gauge"}, parameters=GAIN)
    options = "--points", 0, "--episodes", 60, "--fail-if", "height/max > 7"
    rate = evaluate(*options, folder="run/evaluation/target")["failure_rate"]
    episodes = table("run/evaluation/target/episodes.csv")
    expected = [not 1.25 < float(row["value/gain"]) <= 1.75 for row in episodes]
    assert [row["failed"] == "1" for row in episodes] == expected
    assert rate["failures"] == sum(expected)
    assert rate["criterion"] == "has info/height/max above 7 or reports no success"


def test_nor_one_under_the_curriculums_bound():
    train(**SHORT | {"curriculum": {"performance_bound": 5}}, env={"id": "gauges:Gauge"}, parameters=GAIN)
    found = evaluate("--at", "gain=1.2", "--at", "gain=1.5", "--fail-if", "height/max > 7", folder="run/evaluation/at")
    assert [row["success_rate"] for row in found["rows"]] == [0, 1]


def test_silence_is_no_success_where_only_success_is_reported():
    train(**SHORT, env={"id": "gauges:flagging_gauge", "success": "last"}, parameters=GAIN)
    (row,) = evaluate("--at", "gain=1.1", "--bound", 0, folder="run/evaluation/at")["rows"]
    assert row["success_rate"] == 0


def test_a_condition_on_a_group_names_its_members():
    train(**SHORT, env={"id": "gauges:odd_gauge"}, parameters=GAIN)
    group = cli("evaluate", "run", "--no-prefect", "--points", 0, "--fail-if", "force/max > 0")
    assert (group.exit_code, "info/force.left" in group.output) == (2, True)


def test_the_search_finds_an_event_that_never_happens_on_the_target():
    sections = SHORT | {
        "env": {"id": "gauges:crashing_gauge"},
        "parameters": {"gain": {"range": [1, 2], "bounds": [1, 3]}},
    }
    search = "--search", "--episodes", 300, "--fail-if", "crash/max > 0"
    train(**sections)
    found = evaluate(*search, folder="run/evaluation/search")
    assert (found["failure_rate"]["value"], found["worst_case"]["parameters"]["gain"] > 2.5) == (0, True)


def test_the_best_median_and_worst_episodes_are_kept_and_a_delay_is_tested_at_whole_steps():
    train(**SHORT, env={"id": "gauges:Gauge"}, parameters=GAIN | {"observation_delay": {"range": [0, 4]}})
    evaluate("--episodes", 9, "--points", 9)
    returns = sorted(float(row["return"]) for row in table("run/evaluation/episodes.csv"))
    totals = {}
    for row in table("run/evaluation/trajectories.csv"):
        totals[row["rank"]] = totals.get(row["rank"], 0) + float(row["reward"])
    assert totals == pytest.approx({"best": returns[-1], "median": returns[4], "worst": returns[0]})
    tested = {
        float(row["value/observation_delay"])
        for row in table("run/evaluation/evaluation.csv")
        if row["value/observation_delay"]
    }
    assert tested == {0, 1, 2, 3, 4, 5}
