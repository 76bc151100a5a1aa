import inspect
import json
from pathlib import Path

import numpy as np
import pytest
from helpers import config, train

from rlcore.curricula import Curriculum, Outlook, Particles, Update
from rlcore.curricula.auto_bound import chance_gain, fixed_bound
from rlcore.runs.folder import RunFolder

NARROWING = {"start": {"mean": 1, "std": 0.5}, "target": {"mean": 2, "std": 0.01}, "bounds": [0.5, 3], "nominal": 1}
OUTLOOK = Outlook(0.0, 0.0)


def curriculum(parameter=NARROWING, **settings):
    return config(parameters={"mass": parameter}, curriculum=settings).new_curriculum()


def update(paced, score, count=200, outlook=OUTLOOK):
    contexts = paced.draw(count, np.random.default_rng(0))
    return paced.update(Particles(contexts, score(contexts[:, 0]) + np.zeros(count), np.full(count, np.nan)), outlook)


@pytest.mark.parametrize(
    ("kind", "mean", "std"), [("nominal", 1, 0), ("target", 2, 0.01), ("uniform", 1.75, 2.5 / np.sqrt(12))]
)
def test_baselines(kind, mean, std):
    fixed = curriculum(kind=kind)
    assert update(fixed, lambda _: 1).outcome == "held"
    draws = fixed.draw(50_000, np.random.default_rng(0))
    assert (draws.mean(), draws.std()) == pytest.approx((mean, std), rel=0.01)
    assert (fixed.moments()[0][0], fixed.moments()[1][0, 0]) == pytest.approx((mean, std**2))


@pytest.mark.parametrize(
    ("settings", "threshold"),
    [
        ({"performance_bound": 10}, 3),
        ({"performance_bound": -300}, -510),
        ({"performance_bound": 10, "retry_below": 8}, 8),
        ({"performance_bound": "Auto"}, None),
    ],
)
def test_the_gate_is_never_stricter_than_the_bound(settings, threshold):
    assert curriculum(**settings).retry_threshold() == pytest.approx(threshold)


@pytest.mark.parametrize(
    ("mode", "outcomes"),
    [("hold", "held moved held"), ("ease_first", "eased moved held"), ("ease", "eased moved eased")],
)
def test_below_the_bound(mode, outcomes):
    paced, seen = curriculum(performance_bound=10, below_bound=mode), []
    for level in (0, 20, 0):
        seen.append(update(paced, lambda mass, level=level: level - mass).outcome)
        state, paced = paced.save(), curriculum(performance_bound=10, below_bound=mode)
        paced.load(state)
    assert seen == outcomes.split()


@pytest.mark.parametrize(("threshold", "std"), [(0, 0.3), (1000, 0.01)])
def test_the_floor_lifts_near_the_target(threshold, std):
    paced = curriculum(performance_bound=0, kl_step=1, std_floor={"mass": 0.3}, kl_threshold=threshold)
    for _ in range(25):
        update(paced, lambda _: 1)
    assert paced.distribution.chol[0, 0] == pytest.approx(std, rel=0.02)
    assert paced.distribution.mean[0] == pytest.approx(2, abs=0.02)


def test_steps_on_few_effective_samples_are_shortened_or_refused():
    free, short, refused = (
        update(curriculum(performance_bound=0, kl_step=3, min_effective_samples=least, episodes=500), lambda _: 1, 100)
        for least in (0, 60, 100)
    )
    assert free.effective_samples < 60 <= short.effective_samples
    assert 0 < short.step_kl < free.step_kl
    assert (refused.outcome, refused.step_kl) == ("held", 0)


def test_auto_waits_for_a_level_well_above_random_play():
    assert fixed_bound([-1200, -900, -600, -400, -300, -250], -1200, 0.1, 50) is None
    assert fixed_bound([-1190] * 6, -1200, 0.1, 50) is None
    assert fixed_bound([-900, *[-200] * 6], -1200, 0.1, 50) == pytest.approx(-350)
    assert fixed_bound([-900, -700, -500], -1200, 0.5, 50) == pytest.approx(-1200 + 0.85 * 500)


def test_auto_does_not_mistake_luck_for_learning():
    rng, fooled = np.random.default_rng(0), 0
    for _ in range(300):
        random_return, episodes = rng.normal(20, 10, 20).mean(), rng.normal(20, 10, (3, 100))
        fooled += fixed_bound(list(episodes.mean(1)), random_return, 0.5, chance_gain(episodes[-1])) is not None
    assert fooled <= 3


def test_a_fixed_automatic_bound_holds_and_then_moves():
    paced = curriculum(auto_bound="fixed")
    assert [update(paced, lambda _: 100).outcome for _ in range(6)] == ["held"] * 5 + ["moved"]
    restored = curriculum(auto_bound="fixed")
    restored.load(paced.save())
    assert restored.return_bound() == pytest.approx(85)


@pytest.mark.parametrize("kind", ["auto", "spdr", "doraemon", "adr", "currot"])
def test_a_hundred_thousand_episodes_move_it_and_leave_a_small_state(kind):
    wide = {"target": {"range": [2, 3]}, "bounds": [0.5, 3], "nominal": 1}
    paced = curriculum(wide, kind=kind, **{} if kind == "auto" else {"performance_bound": 5})
    assert {update(paced, lambda mass: 12 - 2 * mass, 100_000).outcome for _ in range(3)} - {"held"}
    assert len(json.dumps(paced.save())) < 500_000


def test_an_update_takes_its_figures_only_by_name():
    assert Update("moved", "why", objective_output=0.5).objective_output == 0.5
    with pytest.raises(TypeError, match="positional"):
        Update("moved", "why", 0.5)


def test_the_example_in_the_base_class_trains_and_moves():
    example = inspect.getdoc(Curriculum).split("```")[1].removeprefix("python")
    Path("widening.py").write_text(f"from rlcore.curricula import Curriculum, SampledConfig, Update\n{example}")
    task = {"env": "toys:Steady", "parameters": {"pay": {"range": [30, 40]}}, "steps_per_iteration": 40}
    train(curriculum={"kind": "widening:Widening", "episodes": 4}, iterations=2, **task)
    folder = RunFolder("run")
    assert folder.curriculum(folder.read_config()).scale == pytest.approx(0.4)  # five steps of 30 or more beat 100
