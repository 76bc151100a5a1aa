"""What a fit admits: its intervals, what the logs cannot determine, and its warnings."""

import math

import numpy as np
import pytest
import rigs
from rigs import RANGES, TRUTH, config, fitted, noisy, swing

from rlcore import InputError
from rlcore.fitting.fit_warnings import reasons_to_distrust


def column(fit, name):
    return fit.samples[:, list(fit.config.parameters).index(name)]


def warned(fit, text):
    return any(text in warning for warning in fit.result["warnings"])


@pytest.mark.slow
@pytest.mark.parametrize("memory", [0, 0.95])
def test_intervals_have_the_width_of_the_real_errors(memory):
    scores = []
    for seed in range(15):
        entries = fitted(config(), noisy(swing(seed, seconds=4), seed, memory=memory)).result["parameters"]
        scores += [(x["value"] - TRUTH[name]) / (np.ptp(x["interval"]) / 4.4) for name, x in entries.items()]
    assert 0.6 < np.sqrt(np.mean(np.square(scores))) < 1.5


def test_a_pair_that_acts_as_a_ratio_is_named_and_stays_wide_along_it():
    ranges = {name: RANGES[name] for name in ("inertia", "moment")}
    fit = fitted(config({"id": "rigs:Undamped"}, ranges), noisy(swing(torque=0, start=2, damping=0, seconds=4)))
    (ratio,) = fit.result["combinations"]
    assert ratio["expression"] == "moment / inertia" and ratio["value"] == pytest.approx(1.95, rel=0.005)
    assert warned(fit, "only the ratio moment / inertia")
    assert not any(entry["identified"] for entry in fit.result["parameters"].values())
    assert fit.result["parameters"]["moment"]["interval"] == [0.1, 0.8]
    assert np.quantile(column(fit, "moment"), [0.1, 0.5, 0.9]) == pytest.approx([0.17, 0.45, 0.73], abs=0.04)
    assert column(fit, "moment") / column(fit, "inertia") == pytest.approx(1.95, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("names", "expression", "inertia"),
    [
        (("mass", "arm"), "mass * arm^2", lambda x: x["mass"] * x["arm"] ** 2 + 0.05),
        (("mass", "rotor"), "mass + 4 * rotor", lambda x: x["mass"] / 4 + x["rotor"]),
        (("mass", "arm", "rotor"), None, lambda x: x["mass"] * x["arm"] ** 2 + x["rotor"]),
    ],
)
def test_products_sums_and_curved_valleys(names, expression, inertia):
    ranges = {"mass": [0.2, 0.8], "arm": [0.3, 0.9], "rotor": [0.01, 0.15]}
    log = noisy(swing(seconds=3, moment=0.3, damping=0.1))
    fit = fitted(config("rigs:Assembled", {name: ranges[name] for name in names}), log)
    assert [(x["expression"], x["parameters"]) for x in fit.result["combinations"]] == [(expression, list(names))]
    assert np.quantile(inertia({name: column(fit, name) for name in names}), [0.05, 0.95]) == pytest.approx(
        0.2, rel=0.04
    )
    assert np.ptp(column(fit, "mass")) > 0.4


def test_what_has_no_effect_or_cannot_be_fitted_keeps_its_range():
    idle = {"colour": {"range": [1, 100], "space": "log"}, "action_noise": [0, 0.2]}
    fit = fitted(config(ranges=RANGES | idle), noisy(swing(seconds=3)))
    entries = fit.result["parameters"]
    assert [name for name, entry in entries.items() if entry["identified"]] == list(RANGES)
    assert (entries["colour"]["interval"], entries["action_noise"]["interval"]) == ([1, 100], [0, 0.2])
    assert np.median(column(fit, "colour")) == pytest.approx(10, rel=0.15)
    assert warned(fit, "do not determine colour") and warned(fit, "keep their ranges: action_noise")


@pytest.mark.slow
def test_logs_that_disagree_widen_the_samples_and_logs_that_agree_narrow_them():
    first = noisy(swing(seconds=4))
    agreeing, disagreeing = (fitted(config(), first, noisy(swing(1, seconds=4, moment=x), 1)) for x in (0.39, 0.43))
    low, high = disagreeing.result["parameters"]["moment"]["interval"]
    assert low < 0.39 < 0.43 < high < low + 0.25 and warned(disagreeing, "disagree about moment")
    assert disagreeing.result["parameters"]["moment"]["by_log"] == pytest.approx(
        {"log1.csv": 0.39, "log2.csv": 0.43}, abs=0.01
    )
    assert np.ptp(agreeing.result["parameters"]["moment"]["interval"]) < 0.02 and not agreeing.result["warnings"]


def test_a_value_on_its_bound_is_named():
    fit = fitted(config(ranges=RANGES | {"damping": [0.08, 0.3]}), noisy(swing(seconds=3)))
    assert warned(fit, "damping ends on its lower bound, 0.08") and column(fit, "damping").min() >= 0.08


def test_a_held_out_log_that_the_nominal_model_predicts_better_is_named():
    nominal = {name: getattr(rigs.Pendulum(), name) for name in TRUTH}
    logs = [noisy(swing(1, seconds=2)), noisy(swing(2, seconds=2, **nominal))]
    fit = fitted(config(), noisy(swing(seconds=3)), holdout=logs)
    assert warned(fit, "held2.csv worse than the nominal model") and not warned(fit, "held1.csv")
    stored_without_the_key = {key: x for key, x in fit.result.items() if key != "unsound"}
    assert reasons_to_distrust(stored_without_the_key) == fit.result["unsound"] == fit.result["warnings"]


def test_a_model_that_cannot_explain_the_log_is_named():
    log = noisy(swing(seconds=3))
    assert warned(fitted(config(), log | {"position": log["position"] + math.pi}), "little better than standing still")


def test_an_action_with_the_wrong_sign_is_refused_or_if_the_sign_was_stated_unsound():
    log = noisy(swing(seconds=2))
    with pytest.raises(InputError, match="'torque' negated"):
        fitted(config(), log | {"torque": -log["torque"]})
    assert "'torque' negated" in fitted(config(units={"torque": -1}), log).result["unsound"][0]


def assert_covers(fit, truth=TRUTH):
    for name, value in truth.items():
        low, high = fit.result["parameters"][name]["interval"]
        assert low <= value <= high, name


def test_noise_in_the_logged_actions_is_corrected_for():
    log = noisy(swing(seconds=6, torque=0.5))
    fit = fitted(config(), log | {"torque": np.random.default_rng(0).normal(log["torque"], 0.3)})
    assert_covers(fit)
    assert rigs.values(fit)["inertia"] == pytest.approx(0.2, rel=0.12) and warned(fit, "actions are noisy")


def test_rough_commands_are_not_taken_for_noise():
    env = rigs.Pendulum()
    vars(env).update(TRUTH | {"state": np.array([1.0, 0.0])})
    commands = np.random.default_rng(0).uniform(-4, 4, (300, 1))
    fit = fitted(
        config(), noisy(rigs.recorded(env, commands, lambda: env.state, [*rigs.LOGS["state"], "torque"], 0.01))
    )
    assert rigs.values(fit)["inertia"] == pytest.approx(0.2, rel=0.02) and not fit.result["warnings"]


def test_a_delay_that_the_model_lacks_widens_the_intervals_and_a_long_one_is_unsound():
    short, long = (fitted(config(), noisy(swing(seconds=3, delay=delay))) for delay in (0.03, 0.08))
    assert_covers(short)
    assert warned(short, "Fit `action_delay` too") and not short.result["unsound"]
    assert "later than the logs" in long.result["unsound"][0]


def test_a_value_beyond_its_range_is_unsound_and_widens_the_others():
    fit = fitted(config(ranges=RANGES | {"inertia": [0.05, 0.15]}), noisy(swing(seconds=3)))
    assert_covers(fit, {"moment": 0.39})
    assert not fit.result["parameters"]["inertia"]["identified"]
    assert fit.result["unsound"] == [
        "inertia ends on its upper bound, 0.15, and the logs put it beyond. Widen its range."
    ]


def test_a_fit_in_a_corner_of_the_ranges_still_has_spread():
    ranges = {"inertia": [0.25, 0.5], "moment": [0.1, 0.3], "damping": [0.2, 0.3]}
    fit = fitted(config(ranges=ranges), noisy(swing(seconds=3), velocity=0.3))
    assert warned(fit, "bound") and (np.ptp(fit.samples, axis=0) > 1e-3).all()
