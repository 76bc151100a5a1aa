"""A fit finds the parameters that made a log, through every backend and every flaw of real logs."""

import math
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import rigs
from rigs import RANGES, TRUTH, config, fitted, noisy, recorded, swing, values

from rlcore import InputError, RunError
from rlcore.config.logs import LogsConfig
from rlcore.fitting.cleaning import cleaned
from rlcore.fitting.logs.log import read_log
from rlcore.fitting.state_layout import StateLayout


def assert_finds(fit, truth=TRUTH, share=0.03):
    for name, value in truth.items():
        entry = fit.result["parameters"][name]
        assert entry["value"] == pytest.approx(value, abs=share * np.ptp(entry["range"])), name
        assert entry["identified"], name


def test_a_log_without_noise_gives_the_exact_values():
    assert values(fitted(config(), swing(seconds=3))) == pytest.approx(TRUTH, rel=1e-4)


def test_the_held_out_error_is_that_of_one_horizon_from_the_logged_state():
    held_out = noisy(swing(1, seconds=3), 1)
    fit, env = fitted(config(), noisy(swing(seconds=3)), holdout=[held_out]), rigs.Pendulum()
    states = np.column_stack([held_out["position"], held_out["velocity"]])
    for key, settings in (("nominal_rmse", {}), ("rmse", values(fit))):
        vars(env).update(settings)
        errors = []
        for row in range(len(states) - 25):
            env.state = states[row]
            for torque in held_out["torque"][row : row + 25]:
                env.step([torque])
            errors.append(env.state - states[row + 25])
        expected = np.sqrt(np.mean(np.square(errors), 0))
        assert list(fit.result["holdout"][key].values()) == pytest.approx(expected, rel=1e-4)
    assert not fit.result["warnings"]


def with_outliers(log):
    rng = np.random.default_rng(0)
    spikes = (rng.random((2, len(log["time"]))) < 0.03) * rng.normal(0, [[1], [5]], (2, len(log["time"])))
    return log | {"position": log["position"] + spikes[0], "velocity": log["velocity"] + spikes[1]}


def with_gaps(log):
    kept = (np.arange(len(log["time"])) % 150) < 110
    return {name: column[kept] for name, column in log.items()}


def with_empty_cells(log):
    return log | {"velocity": np.where(np.arange(len(log["time"])) % 3, np.nan, log["velocity"])}


def spinning():
    log = swing(start=3.0, torque=4.5, seed=3)
    assert np.ptp(log["position"]) > 2 * math.tau
    return noisy(log)


def wrapped(log, low=-math.pi):
    return log | {"position": (log["position"] - low) % math.tau + low}


def in_degrees(log, *columns):
    return log | {name: np.degrees(log[name]) for name in columns}


FLAWED = {
    "jitter": lambda: noisy(swing(jitter=0.3)),
    "faster": lambda: noisy(swing(rate=333, seconds=4)),
    "slower": lambda: noisy(swing(rate=30, seconds=8)),
    "epoch": lambda: (log := noisy(swing())) | {"time": log["time"] + 1.7e9},
    "outliers": lambda: with_outliers(noisy(swing())),
    "gaps": lambda: with_gaps(noisy(swing())),
    "empty cells": lambda: with_empty_cells(noisy(swing())),
    "many turns": spinning,
    "wrapped": lambda: wrapped(spinning()),
    "wrapped from 0, with outliers": lambda: wrapped(with_outliers(noisy(swing())), 0),
}


@pytest.mark.slow
@pytest.mark.parametrize("flaw", FLAWED)
def test_flawed_logs(flaw):
    fit = fitted(config(), FLAWED[flaw]())
    assert_finds(fit)
    assert not fit.result["warnings"] and "degrees" not in str(fit.result["notes"])


def test_a_simulator_that_wraps_its_angle():
    assert_finds(fitted(config({"id": "rigs:Pendulum", "kwargs": {"wraps": True}}), spinning()))


@pytest.mark.parametrize("columns", [("position", "velocity"), ("position",), ("velocity",)])
@pytest.mark.parametrize("wraps", [False, True])
def test_degrees_that_nobody_has_named_are_refused(columns, wraps):
    log = wrapped(noisy(swing(seconds=3)), 0) if wraps else noisy(swing(seconds=3))
    with pytest.raises(InputError, match=rf"'{columns[0]}'[^']* in degrees.*logs\.units"):
        fitted(config(), in_degrees(log, *columns))


def test_degrees_that_are_named_give_the_result_of_radians():
    log = wrapped(noisy(swing(seconds=2)), 0)
    fit = fitted(config(units={"position": "deg", "velocity": "deg/s"}), in_degrees(log, "position", "velocity"))
    assert values(fit) == pytest.approx(values(fitted(config(), log)), rel=1e-4)


def test_stated_units_are_obeyed_and_a_velocity_in_the_wrong_one_is_refused():
    log = noisy(swing(seconds=3))
    log |= {"time": log["time"] * 1000, "velocity": log["velocity"] * 60 / math.tau, "torque": log["torque"] * -2}
    units = {"time": "ms", "velocity": "rpm", "torque": -0.5}
    assert_finds(fitted(config(units=units), log))
    with pytest.raises(InputError, match=r"'velocity' is 9\.5.* rpm"):
        fitted(config(units=units | {"velocity": 1}), log)
    with pytest.raises(InputError, match=r"10 s apart.*logs\.units"):
        fitted(config(state="position", units={"time": "s"}), log)


@pytest.mark.parametrize("state", [["position"], ["position", None]])
def test_velocities_may_be_missing(state):
    fit = fitted(config(state=state), noisy(swing()), holdout=[noisy(swing(1, seconds=2))])
    assert_finds(fit)
    assert list(fit.result["holdout"]["rmse"]) == ["position"] and fit.result["holdout"]["rmse"]["position"] < 0.03


@pytest.mark.slow
@pytest.mark.parametrize(
    ("delay", "seconds", "expected"),
    [
        ({"range": [0, 0.12], "unit": "seconds"}, 0.034, 0.034),
        ({"range": [0, 12]}, 0.095, 9.5),
        ({"range": [0, 6], "integer": True}, 0.04, 4),
        ({"values": [0, 2, 5]}, 0.02, 2),
    ],
)
def test_delay_and_gain(delay, seconds, expected):
    ranges = {"moment": RANGES["moment"], "actuator_gain": [0.5, 1.5], "action_delay": delay}
    fit = fitted(config(ranges=ranges), noisy(swing(delay=seconds, gain=0.8, inertia=0.15, damping=0.1)))
    assert_finds(fit, {"moment": 0.39, "actuator_gain": 0.8, "action_delay": expected})
    assert (fit.config.parameters["action_delay"].unit == "fractional_steps") == (expected == 9.5)


def test_a_function_sets_the_state_and_earlier_actions_fill_a_lagging_motor():
    env = rigs.Secretive()
    env.reset(seed=1)
    vars(env.rig).update(TRUTH)
    actions = np.random.default_rng(0).uniform(-2, 2, (80, 1)).repeat(5, 0)
    log = recorded(env, actions, lambda: env.rig.state, ["position", "velocity", "torque"], 0.01)
    ranges = {f"rig.{name}": ends for name, ends in RANGES.items()}
    with pytest.raises(InputError, match=r"logs\.dt"):
        fitted(config("rigs:Secretive", ranges), log)
    with pytest.raises(InputError, match=r"logs\.set_state"):
        fitted(config("rigs:Secretive", ranges, dt=0.01), log)
    fit = fitted(config("rigs:Secretive", ranges, dt=0.01, set_state="rigs:place"), log)
    assert_finds(fit, {f"rig.{name}": value for name, value in TRUTH.items()}, 0.005)


@pytest.mark.parametrize(
    "how", [{}, {"compiled": False}, {"backend": "vector"}, pytest.param({"workers": 1}, marks=pytest.mark.slow)]
)
def test_discrete_actions_and_states_that_would_end_an_episode(how):
    env = gymnasium.make("CartPole-v1").unwrapped
    env.reset(seed=0)
    env.length, env.force_mag, env.polemass_length = 0.7, 6.0, 0.07
    with warnings.catch_warnings(action="ignore"):
        log = recorded(env, np.random.default_rng(0).integers(2, size=150), lambda: env.state, "xvtwa", 0.02)
    assert np.abs(log["t"]).max() > 1
    ranges = {"length": [0.2, 1], "force_mag": [2, 20]}
    fit = fitted(config({"id": "CartPole-v1", **how}, ranges, state=list("xvtw"), actions="a"), log)
    assert values(fit) == pytest.approx({"length": 0.7, "force_mag": 6}, rel=2e-3)


def test_an_mjcf_file_alone():
    Path("rig.xml").write_text(rigs.XML)
    assert_finds(fitted(config("rig.xml", rigs.XML_RANGES), noisy(swing(seconds=4))), rigs.XML_TRUTH)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["mujoco", "gymnasium"])
def test_a_mujoco_environment_from_its_positions(backend):
    import mujoco

    env = gymnasium.make("InvertedPendulum-v5").unwrapped
    env.reset(seed=0)
    env.model.dof_damping[:], env.model.actuator_gear[0, 0] = (3.0, 0.4), 80
    mujoco.mj_setConst(env.model, mujoco.MjData(env.model))
    actions = 0.3 * np.sin(np.arange(100) / 2)[:, None].astype(np.float32)
    log = recorded(env, actions, lambda: env.data.qpos, "xta", env.dt)
    ranges = {"joint.hinge.damping": [0.1, 2], "actuator.slide.gear": [50, 150], "joint.slider.damping": [0.5, 5]}
    fit = fitted(config({"id": "InvertedPendulum-v5", "backend": backend}, ranges, state=["x", "t"], actions="a"), log)
    assert_finds(fit, {"joint.hinge.damping": 0.4, "actuator.slide.gear": 80, "joint.slider.damping": 3})


def test_values_at_which_the_simulator_breaks_are_passed_over():
    assert_finds(fitted(config(ranges=RANGES | {"inertia": [1e-12, 0.5]}), noisy(swing(seconds=3))))


def test_an_environment_that_raises_is_blamed_with_its_values(monkeypatch):
    monkeypatch.setattr(rigs.Pendulum, "acceleration", lambda *_: {}["torque"])
    with pytest.raises(RunError, match=r"KeyError.* replayed at inertia=0\.15"):
        fitted(config(), swing(seconds=2))


@pytest.mark.parametrize("speed", [40, 110, 250])
def test_a_fast_rotor_that_is_logged_in_one_turn(speed):
    env = rigs.Pendulum()
    vars(env).update(TRUTH | {"damping": 0.005, "state": np.array([0.0, speed])})
    actions = np.random.default_rng(0).uniform(-4, 4, (20, 1)).repeat(10, 0)
    log = wrapped(recorded(env, actions, lambda: env.state, ["position", "velocity", "torque"], env.dt))
    fit = fitted(config(ranges={name: RANGES[name] for name in TRUTH}), log)
    assert fit.result["fitted_logs"]["rmse"]["position"] < 1e-3


def test_the_ends_of_episodes_do_not_wipe_a_lagging_motor(monkeypatch):
    env, step = rigs.Secretive(), rigs.Secretive.step
    env.reset(seed=1)
    vars(env.rig).update(TRUTH)
    actions = np.random.default_rng(0).uniform(-2, 2, (50, 1)).repeat(5, 0)
    log = recorded(env, actions, lambda: env.rig.state, ["position", "velocity", "torque"], 0.01)
    monkeypatch.setattr(rigs.Secretive, "step", lambda *given: (step(*given)[0], 0.0, True, False, {}))
    ranges = {f"rig.{name}": ends for name, ends in RANGES.items()}
    fit = fitted(config("rigs:Secretive", ranges, dt=0.01, set_state="rigs:place"), log)
    assert_finds(fit, {f"rig.{name}": value for name, value in TRUTH.items()}, 0.005)


@pytest.mark.parametrize(("state", "taken"), [(["x", "t"], "entries 0, 2"), (["x", "v"], "the first 2")])
def test_fewer_columns_than_entries_go_to_the_right_ones(state, taken):
    env = gymnasium.make("CartPole-v1").unwrapped
    env.reset(seed=0)
    env.force_mag = 6.0
    with warnings.catch_warnings(action="ignore"):
        log = recorded(env, np.random.default_rng(0).integers(2, size=40).repeat(4), lambda: env.state, "xvtwa", 0.02)
    fit = fitted(config("CartPole-v1", {"force_mag": [2, 20]}, state=state, actions="a"), log)
    assert taken in fit.result["notes"][0] and values(fit)["force_mag"] == pytest.approx(6, rel=0.03)


def test_a_quaternion_that_flips_its_sign():
    import mujoco

    Path("box.xml").write_text(
        '<mujoco><option timestep="0.01" gravity="0 0 0"/><worldbody><body name="box"><freejoint/><site name="s"/>'
        '<geom type="box" size=".1 .2 .3" mass="1"/></body></worldbody>'
        '<actuator><motor site="s" gear="1 0 0 0 0 .1"/></actuator></mujoco>'
    )
    model = mujoco.MjModel.from_xml_path("box.xml")
    data, rows, actions = mujoco.MjData(model), [], np.sin(np.arange(200) / 9)
    data.qvel[3:] = 1, 2, 6
    for data.ctrl in actions:
        rows.append(np.r_[data.qpos[:3], data.qpos[3:] * np.sign(data.qpos[3]), data.qvel])
        mujoco.mj_step(model, data)
    np.savez("box.npz", time=np.arange(200) / 100, state=rows, push=actions)
    fit = fitted(config("box.xml", {"body.box.mass": [0.4, 3]}, state="state", actions="push"), "box.npz")
    assert max(fit.result["fitted_logs"]["rmse"].values()) < 1e-3


class Oven(gymnasium.Env):
    dt, loss, power = 0.1, 0.3, 20.0
    action_space, observation_space = gymnasium.spaces.Box(0, 1), gymnasium.spaces.Box(-np.inf, np.inf, dtype=float)

    def reset(self, *, seed=None, options=None):
        self.state = np.array([20.0])
        return self.state, {}

    def step(self, action):
        self.state = self.state + self.dt * (self.power * float(action[0]) - self.loss * (self.state - 20))
        return self.state, 0.0, False, False, {}


@pytest.mark.parametrize("flaw", ["spike", "gap"])
def test_a_jump_in_what_is_no_angle_is_no_wrap(flaw):
    oven, duties = Oven(), np.tile([0.54, 0.66], 8).repeat(30)[:, None]
    oven.loss, oven.power, oven.state = 0.5, 25.0, np.array([50.0])
    log = recorded(oven, duties, lambda: oven.state, ["heat", "duty"], oven.dt)
    if flaw == "spike":
        log["heat"][200] += 5
    else:
        log = {name: np.delete(column, slice(211, 238)) for name, column in log.items()}
    ranges = {"loss": {"range": [0.05, 2], "bounds": [0.01, 10]}, "power": [2, 50]}
    fit = fitted(config(f"{__name__}:Oven", ranges, state=["heat"], actions=["duty"], horizon=1), log)
    assert_finds(fit, {"loss": 0.5, "power": 25})
    assert fit.result["parameters"]["loss"]["range"] == [0.05, 2]


@pytest.mark.parametrize("low", [-math.pi, 0])
def test_a_wheel_that_the_simulator_shows_no_angle_for_is_unwrapped(low):
    turned = np.linspace(0, 30, 300)
    states = ((turned - low) % (2 * math.pi) + low)[:, None]
    log = read_log(Path(rigs.save("log.csv", {"time": turned, "wheel": states})), LogsConfig(state="wheel"), 0.1)
    state_layout = StateLayout(np.zeros(1, bool), {}, np.zeros(1, bool))
    assert np.diff(cleaned(log, state_layout, np.zeros(1), 0.25).states[:, 0]) == pytest.approx(np.diff(turned))
