"""When a fit says that it misses its logs, and the units that it gives."""

from pathlib import Path

import pytest
import rigs
from rigs import RANGES, config, fitted, noisy, swing

from rlcore.config.log_units import converted_unit
from rlcore.fitting.units import titled
from rlcore.support.canvas import wrapped_label

NO_DAMPING = config("rigs:Undamped", {name: RANGES[name] for name in ("inertia", "moment")})


@pytest.mark.parametrize("rate", [100, 20])
def test_a_model_that_lacks_an_effect_says_first_that_it_misses(rate):
    result = fitted(NO_DAMPING, noisy(swing(seconds=3, rate=rate, damping=0.25))).result
    assert result["summary"].startswith("This fit misses its log. In log1.csv, 'velocity' is off by ")
    assert f"{result['fitted_logs']['rmse']['velocity']:.3g} rad/s after 0.25 s" in result["summary"]


def test_a_missed_held_out_log_is_named():
    logs = [noisy(swing(seed, seconds=2, damping=damping)) for seed, damping in enumerate((0, 0.3))]
    summary = fitted(NO_DAMPING, logs[0], holdout=logs[1:]).result["summary"]
    assert summary.startswith("This fit misses 1 of its 2 logs. In held1.csv")


@pytest.mark.parametrize(
    ("state", "noise"), [(["position", "velocity"], {"velocity": 0.5}), (["position"], {"position": 0.02})]
)
def test_the_right_model_does_not_miss_a_noisy_log(state, noise):
    result = fitted(config(state=state), noisy(swing(seconds=3), **noise)).result
    scores = result["fitted_logs"]
    assert scores["rmse"]["position"] > 0.15 * scores["rms_motion"]["position"]
    assert not result["missed"]


def test_a_mujoco_model_gives_the_units():
    Path("rig.xml").write_text(rigs.XML)
    ranges = rigs.XML_RANGES | {"actuator.motor.gear": {"range": [0.9, 1.1], "relative": True}}
    result = fitted(config("rig.xml", ranges), swing(seconds=1.5)).result
    assert result["units"] == {"position": "rad", "velocity": "rad/s"}
    assert [x["unit"] for x in result["parameters"].values()] == ["kg", "kg·m²", "N·m·s/rad", "times nominal"]


def test_units_are_those_after_the_conversion():
    named = ["deg", "mm", "rpm", "mm_per_s", "turns/min", "mNm", "mN", "ticks"]
    assert list(map(converted_unit, named)) == ["rad", "m", "rad/s", "m/s", "rad/s", "N·m", "N", None]
    assert [titled(name, "rad") for name in ("hip", "hip_deg")] == ["hip (rad)", "hip_deg (converted to rad)"]


def test_a_long_label_breaks_between_its_words():
    assert wrapped_label("joint.left_hip.damping (N·m·s/rad)", 16) == "joint.left_hip.\ndamping\n(N·m·s/rad)"
