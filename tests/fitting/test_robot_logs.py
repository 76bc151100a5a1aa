"""A log as a robot writes it gives the clean log's fit or, if it is ambiguous, a message that names the cause."""

from pathlib import Path

import mujoco
import numpy as np
import pytest
from rigs import TRUTH, config, fitted, noisy, swing, values

from rlcore import InputError
from rlcore.fitting.model_names import model_order, scalar_first
from rlcore.fitting.sensor_faults import failed_reads, stale_reads

LOG = noisy(swing(seconds=3))
ROWS = np.arange(300)


def assert_is_clean(fit, truth=TRUTH):
    assert values(fit) == pytest.approx(truth, rel=0.02, abs=0.004) and not fit.result["warnings"]


@pytest.mark.parametrize("code", [0, -3, 255, 65535, np.random.default_rng(0).uniform(500, 900, 300)])
@pytest.mark.parametrize("rows", [slice(100, 101), slice(100, 125), slice(0, 5), slice(295, 300), slice(0, 80, 3)])
def test_failed_reads_are_found_wherever_they_lie(code, rows):
    failed = np.isin(ROWS, ROWS[rows])
    assert (failed_reads(np.where(failed, code, LOG["position"] + 2)) == failed).all()


def test_impacts_rests_flags_and_an_encoders_counts_are_measurements():
    struck = np.r_[np.linspace(1, 0, 50), np.zeros(100), 5 * 0.97 ** np.arange(150)]
    for column in (struck, struck + LOG["velocity"] / 100, ROWS // 7 % 2 * 1.0, np.round(LOG["position"] * 20) / 20):
        assert set(np.flatnonzero(failed_reads(column) | stale_reads(column))) <= {150}  # the very peak of the blow


def test_failed_reads_that_would_unwrap_to_a_likely_angle():
    position = np.where(ROWS % 100 < 92, LOG["position"], 999)  # 159 turns, within 0.03 rad
    assert_is_clean(fitted(config(), LOG | {"position": position}))


def test_a_sensor_that_is_slower_than_the_logger():
    log = noisy(swing(seconds=5))
    assert_is_clean(fitted(config(), log | {name: log[name][::4].repeat(4) for name in ("position", "velocity")}))


@pytest.mark.parametrize("time", [ROWS // 3 * 0.03, ROWS // 8 * 0.08 + ROWS % 8 * 1e-4, ROWS // 50 * 0.5])
def test_rows_that_were_stamped_in_packets_are_refused(time):
    with pytest.raises(InputError, match=r"repeat the timestamp.*logs\.rate"):
        fitted(config(), LOG | {"time": time})


def test_a_stated_rate_replaces_the_timestamps():
    assert_is_clean(fitted(config(rate=100), LOG | {"time": ROWS // 3 * 0.03}))


def test_uneven_rows_with_true_times_and_rows_that_are_written_twice():
    log = noisy(swing(seconds=3, rate=200))
    kept = np.flatnonzero(np.isin(np.arange(600) % 10, (0, 1)))
    assert_is_clean(fitted(config(), {name: column[kept] for name, column in log.items()}))
    assert_is_clean(fitted(config(), {name: column.repeat(2) for name, column in LOG.items()}))


def test_commands_that_are_logged_when_they_change():
    torque = np.where((ROWS % 100 < 3) | (ROWS % 10 == 0), LOG["torque"], np.nan)
    torque[ROWS % 100 > 20] = np.nan
    with pytest.raises(InputError, match=r"'torque' is empty on .*logs\.actions_on_change"):
        fitted(config(), LOG | {"torque": torque})
    on_change = np.where(ROWS % 10 == 0, LOG["torque"], np.nan)
    assert_is_clean(fitted(config(actions_on_change=True), LOG | {"torque": on_change}))


@pytest.mark.parametrize("time", ["time", None])
def test_no_segment_crosses_from_one_episode_to_the_next(time):
    episodes = [swing(x, seconds=0.4, start=x / 2 - 2) | {"episode_index": np.full(40, x)} for x in range(8)]
    fit = fitted(config(time=time), {name: np.concatenate([x[name] for x in episodes]) for name in episodes[0]})
    assert values(fit) == pytest.approx(TRUTH, rel=1e-3) and fit.result["fitted_logs"]["rmse"]["position"] < 1e-4


def test_a_header_whose_unit_is_the_simulators_own_is_refused():
    log = {"time": LOG["time"], "position (deg)": LOG["position"], "velocity (deg/s)": LOG["velocity"]}
    with pytest.raises(InputError, match="without converting 'position', 'velocity'"):
        fitted(config(), log | {"torque": LOG["torque"]})


LEGS = """
<mujoco><option timestep="0.01"/><default><geom size=".05" pos="0 0 -.3" mass="1" contype="0"/></default>
<worldbody>
  <body><joint name="left_hip" axis="0 1 0" damping="0.1"/><geom/></body>
  <body><joint name="right_hip" axis="0 1 0" damping="0.3"/><geom/></body>
</worldbody>
<actuator><general joint="right_hip" {0}/><general joint="left_hip" {0}/></actuator></mujoco>
"""
DAMPINGS = {"joint.left_hip.damping": 0.1, "joint.right_hip.damping": 0.3}
IN_ORDER = ["q1", "q2", "v1", "v2", "u1", "u2"]


def legs_fitted(titles=IN_ORDER, listed=IN_ORDER, motor=""):
    """`titles` name the columns in the model's order, and `listed` has them in the config's."""
    Path("legs.xml").write_text(LEGS.format(motor))
    model, rows = mujoco.MjModel.from_xml_path("legs.xml"), []
    data = mujoco.MjData(model)
    for data.ctrl in np.random.default_rng(0).uniform(-1, 1, (40, 2)).repeat(10, 0):
        rows.append([data.time, *data.qpos, *data.qvel, *data.ctrl])
        mujoco.mj_step(model, data)
    settings = config("legs.xml", dict.fromkeys(DAMPINGS, (0.01, 0.6)), state=listed[:4], actions=listed[4:])
    return fitted(settings, dict(zip(["time", *titles], np.array(rows).T, strict=True)))


def test_columns_that_bear_the_joints_names_go_to_those_joints():
    titles = ["LeftHipPos", "RightHipPos", "hip_left_vel", "hip_right_vel", "right_hip.tau", "left_hip.tau"]
    fit = legs_fitted(titles, [titles[place] for place in (1, 3, 0, 2, 5, 4)])
    assert values(fit) == pytest.approx(DAMPINGS, rel=1e-3)


@pytest.mark.parametrize("state", [["q1", "q2", "v2", "v1"], ["v1", "v2", "q1", "q2"]])
def test_velocities_in_the_wrong_places_are_refused(state):
    with pytest.raises(InputError, match=r"is the rate at which .* order of logs\.state"):
        legs_fitted(listed=[*state, "u1", "u2"])


def test_names_that_do_not_settle_the_order():
    with pytest.raises(InputError, match=r"'knee.q' bears the name of knee, but stands in the place of hip"):
        model_order(["knee.q", None], [("hip",), ("knee",)], "logs.state")
    joints = [("joint1",), ("joint2",), ("joint3",)]
    for titles in (["joint_0", "joint_1", "joint_2"], ["q3", "q2", "q1"]):
        assert model_order(titles, joints, "logs.state") == [0, 1, 2]
    assert scalar_first(["z", "qx", "qy", "qz", "qw"], [1]) == [0, 4, 1, 2, 3]


@pytest.mark.parametrize(
    "motor", ['delay="0.075" nsample="20"', 'delay="0.405" nsample="80"', 'dyntype="filter" dynprm="0.2"']
)
def test_earlier_actions_fill_the_models_own_delays_and_filters(motor):
    assert values(legs_fitted(motor=motor)) == pytest.approx(DAMPINGS, rel=0.02)


def test_a_memory_that_never_fades_is_refused():
    with pytest.raises(InputError, match="an actuator's integrator"):
        legs_fitted(motor='dyntype="integrator"')
