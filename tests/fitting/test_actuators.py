"""Fits of servos: the choice of a model, whole-log errors, values that a log gives, limbs and `rlcore excite`."""

import json
from pathlib import Path

import benches
import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import ROOT, cli
from rigs import fitted, save, values
from walkers import QUADRUPED, benchmark

import rlcore
from rlcore.fitting.limbs import SHARED, packed
from rlcore.fitting.logs.log import read_log

RICHER = {"actuator.*.bias": {"range": [-0.5, 0.5]}, "actuator.*.backlash": {"range": [0, 0.05]}}


def test_the_fit_keeps_only_the_effect_that_the_machine_has_and_tests_itself():
    fit = fitted(benches.config(RICHER), benches.columns(benches.waves(), bias=0.15))
    assert values(fit) == pytest.approx(benches.true_values() | {"actuator.*.bias": 0.15}, rel=0.05)
    tried = [(x["effects"], x["kept"]) for x in fit.result["models"]]
    assert tried == [([], False), (["torque bias"], True), (["torque bias", "backlash"], False)]
    whole = fit.result["holdout"]["whole_log"]
    assert whole["mae"] < whole["rmse"] < 1e-3 < 0.01 < whole["nominal_rmse"]
    assert (fit.result["horizon"], fit.result["unsound"]) == (0.3, [])


def test_a_parameter_that_is_called_optional_is_left_out_if_the_logs_do_not_need_it():
    log, spring = benches.columns(benches.waves(3)), {"joint.*.stiffness": {"range": [0, 1]}}
    fit = fitted(benches.config(spring, optional=["joint.*.stiffness"]), log)
    assert [x["effects"] for x in fit.result["models"]] == [[], ["joint.*.stiffness"]]
    assert values(fit).keys() == benches.true_values().keys()


def test_the_whole_logs_error_is_that_of_one_replay_from_its_first_row(monkeypatch):
    held_out = benches.columns(targets := benches.waves(2, seed=1), noise=0)
    fit = fitted(benches.config(), benches.columns(benches.waves(3)), holdout=[held_out])
    logged = benches.played(targets, noise=0)[1]
    monkeypatch.setattr(benches, "TRUTH", {"armature": 0.01, "damping": 0.1, "frictionloss": 0})
    nominal = np.sqrt(np.square(benches.played(targets, late=0, noise=0)[1] - logged).mean())
    assert fit.result["holdout"]["whole_log"]["nominal_rmse"] == pytest.approx(nominal, rel=0.02)


@pytest.mark.slow
def test_a_log_gives_its_own_gain_and_switches_its_motors_off():
    powered = np.arange(600) % 300 < 200
    logs = [
        benches.columns(benches.waves(3, kp), kp=kp, powered=powered) | {"kp": np.full(600, kp), "on": powered}
        for kp in (4, 12)
    ]
    gain = {"gain": {"path": "actuator.*.kp", "range": [2, 16]}}
    fit = fitted(benches.config(gain, values={"gain": "kp"}, enabled="on"), *logs)
    assert {x: values(fit)[x] for x in benches.true_values()} == pytest.approx(benches.true_values(), rel=0.05)
    assert not fit.result["parameters"]["gain"]["fitted"] and np.ptp(fit.samples[:, -1]) > 13


@pytest.mark.slow
def test_a_fit_that_predicts_worse_than_the_nominal_model_is_not_handed_on(monkeypatch):
    save("a.csv", benches.columns(benches.waves(3)))
    monkeypatch.setattr(benches, "TRUTH", {"armature": 0.01, "damping": 0.1, "frictionloss": 0})
    save("b.csv", benches.columns(benches.waves(1, seed=1), late=0))
    result = rlcore.fit(benches.config(), "a.csv", "fit", holdout="b.csv", track=False)
    assert "no config is written" in result["summary"] and not list(Path("fit").glob("*.yaml"))


def test_packed_cases_hold_every_limb_of_the_given_ones():
    of_entries, of_columns = np.array([0, 1, 0, 1]), np.array([0, 0, 1, 1, SHARED])
    given, starts = np.vstack([np.zeros(5), np.eye(5)]), np.random.default_rng(0).random((1, 3, 4)).repeat(6, 0)
    starts[1, :, 1] += 1

    def simulate(values, starts):
        own = [values[:, of_columns == limb] @ [1, 10] + 100 * values[:, -1] for limb in of_entries]
        return starts + np.transpose(own)[:, None]

    values, fewer, sources = packed(of_entries, of_columns, given, starts)
    assert len(values) == 5
    assert np.take_along_axis(simulate(values, fewer), sources[:, None], 0) == pytest.approx(simulate(given, starts))


@pytest.mark.parametrize(
    ("options", "cause"),
    [([], "add --fixed-base"), (["--fixed-base"], "with --kp and --kv"), (["--kv", 1], "--kp too")],
)
def test_init_asks_for_what_it_cannot_know(options, cause):
    Path("free.xml").write_text(
        """<mujoco><worldbody><body><freejoint/><geom size=".1"/><body><joint name="j"/><geom size=".1"/></body></body>
        </worldbody><actuator><motor joint="j"/></actuator></mujoco>"""
    )
    save("log.csv", {"time": np.arange(9), "j.pos": np.zeros(9), "j.target": np.zeros(9)})
    result = cli("init", "free.xml", "--logs", "log.csv", *options)
    assert (result.exit_code, cause in " ".join(result.output.split())) == (2, True), result.output


def test_init_leaves_columns_that_name_no_joint_to_the_user():
    benches.played(benches.waves(0.1))
    save("log.csv", {"time": np.arange(9), "q0": np.zeros(9), "q1": np.zeros(9)})
    assert "also holds q0, q1" in cli("init", "bench.xml", "--logs", "log.csv").output
    assert yaml.safe_load(Path("bench.yaml").read_text())["logs"]["state"] == ["FILL IN"] * 2


def test_a_designed_motion_keeps_the_joints_within_their_limits():
    benches.played(benches.waves(0.1))
    Path("bench.yaml").write_text(json.dumps(benches.config()))
    assert cli("excite", "bench.yaml", "--seconds", 4, "--size", 1).exit_code == 0
    motion = pd.read_csv("motion.csv")
    assert (list(motion), motion.time.iloc[-1]) == (["time", "left.target", "right.target"], 4)
    positions = benches.played(targets := motion.to_numpy()[:, 1:])[1]
    assert 0.5 < np.abs(positions).max() < 1.9 and np.abs(targets[[0, -1]]).max() < 1e-6
    assert np.abs(np.diff(targets, axis=0)).max() < 0.2
    assert cli("excite", "bench.yaml").exit_code == 2  # which would replace the file
    assert cli("excite", "bench.yaml", "--seconds", 2, "--size", 0.1, "--out", "small.csv").exit_code == 0
    assert 0.05 < np.abs(pd.read_csv("small.csv").to_numpy()[:, 1:]).max() <= 0.1 * 1.8


@pytest.mark.slow
def test_a_designed_motion_narrows_the_intervals_more_than_a_random_one():
    assert np.mean([np.log(benchmark("excitation").width_ratio(seed)) for seed in range(3)]) < 0


@pytest.mark.slow
def test_a_hanging_quadruped_goes_from_its_log_to_a_walkers_config():
    benchmark("hidden_faults").write_hanging_log(Path("log.csv"), seconds=6)
    assert cli("init", QUADRUPED, "--logs", "log.csv", "--fixed-base", "--out", "hung.yaml").exit_code == 0
    result = rlcore.fit("hung.yaml", "log.csv", "fit", track=False)
    assert result["holdout"]["whole_log"]["rmse"] < result["holdout"]["whole_log"]["nominal_rmse"] / 10
    assert {"friction", "gyro_noise", "action_delay", "controller_delay"} < rlcore.load_config(
        "fit/config.yaml"
    ).parameters.keys()
    assert "The config works" in cli("check", "fit/config.yaml").output
    assert cli("excite", "fit/config.yaml", "--seconds", 2).exit_code == 0


def test_the_servo_example_reads_its_benchs_files():
    rows = [{"timestamp": 0.005 * i, "position": 0.1, "goal_position": 0.2, "torque_enable": i < 5} for i in range(9)]
    Path("a.json").write_text(json.dumps({"mass": 0.4, "length": 0.1, "kp": 200, "entries": rows}))

    log = read_log(Path("a.json"), rlcore.load_config(ROOT / "examples/servo/servo.yaml").logs, 0.005)
    assert (log.values[0].tolist(), log.powered.sum()) == ([2, 0.4, 0.1], 5)
