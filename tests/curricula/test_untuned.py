"""What SPDR, DORAEMON, ADR and CURROT do when they are given no settings."""

import json

import numpy as np
import pytest
from helpers import bits, config, config_file, summary, table, train, train_until
from test_curricula import curriculum, update

import rlcore
from rlcore.curricula import Outlook, Particles
from rlcore.curricula.base import Reason
from rlcore.runs.migrate.configs import upgraded

KINDS = ["spdr", "doraemon", "adr", "currot"]
CORNER = {"target": {"range": [8.9, 9]}, "bounds": [1, 9], "nominal": 2}
PAYS = {"env": "toys:Steady", "steps_per_iteration": 400, "iterations": 8, "evaluation": {"episodes": 8, "maps": False}}


def at(progress):
    return Outlook(progress, 0.0)


def draws(paced):
    return paced.draw(20_000, np.random.default_rng(1))[:, 0]


@pytest.mark.parametrize(
    ("parameter", "settings", "mean", "std"),
    [
        (CORNER, {}, 5, 2),
        (CORNER | {"space": "log"}, {}, np.log(3), np.log(9) / 4),
        (CORNER | {"start": {"mean": 3, "std": 0.5}}, {}, 3, 0.5),
        ({"target": {"mean": 1, "std": 0.25}, "nominal": 1.2}, {}, 1, 0.25),
        (CORNER, {"start": "nominal"}, 2, 0.08),
        (CORNER, {"performance_bound": 5}, 2, 0.08),
        (CORNER, {"performance_bound": 5, "start": "wide"}, 5, 2),
        (CORNER, {"optimize_mean": False}, 2, 0.08),
    ],
)
def test_where_spdr_starts(parameter, settings, mean, std):
    drawn = draws(curriculum(parameter, kind="spdr", **settings))
    assert (drawn.mean(), drawn.std()) == pytest.approx((mean, std), rel=0.02)


def test_a_wide_start_keeps_the_starts_correlations():
    given = config(
        parameters={"mass": CORNER, "gain": CORNER}, correlations={"start": [["mass", "gain", 0.5]]}, curriculum="spdr"
    )
    assert given.new_curriculum().moments()[1] == pytest.approx(np.array([[4, 2], [2, 4]]))


def test_the_bound_follows_the_best_level_after_the_first_fifth():
    paced, bounds = curriculum(CORNER, kind="spdr"), []
    for progress, level in [(0.1, 500), (0.2, 100), (0.3, 50), (0.4, 200)]:
        bounds.append(update(paced, lambda _, level=level: level, outlook=Outlook(progress, -100)).bound)
        assert paced.retry_threshold() is None
    assert bounds == [None, pytest.approx(60), pytest.approx(60), pytest.approx(140)]


def test_no_bound_is_chosen_while_the_policy_is_no_better_than_chance():
    noise = np.random.default_rng(0).normal(0, 10, 200)
    assert update(curriculum(CORNER, kind="spdr"), lambda _: noise, outlook=at(0.5)).reason == Reason.NO_BOUND_YET


def test_spdr_narrows_to_its_floor_and_then_takes_the_true_target():
    paced, stds = curriculum(CORNER, kind="spdr"), []
    while (last := update(paced, lambda _: 1, outlook=at(0.3))).reason != Reason.FINISHING:
        assert last.step_kl <= 0.3 + 1e-9
        stds.append(paced.moments()[1][0, 0] ** 0.5)
        assert len(stds) < 30
    assert min(stds) == pytest.approx(0.025 * 8, rel=0.02)
    assert (draws(paced).min(), draws(paced).max()) == pytest.approx((8.9, 9), abs=1e-3)


def test_a_floor_that_holds_one_parameter_is_no_arrival_for_the_others():
    narrow = {"target": {"mean": 2, "std": 0.01}, "bounds": [1, 9], "nominal": 2}
    given = config(
        parameters={"wide": {"range": [1, 9], "nominal": 2}, "narrow": narrow}, curriculum={"start": "nominal"}
    )
    paced = given.new_curriculum()
    for _ in range(30):
        update(paced, lambda _: 1, outlook=at(0.3))
    assert paced.on_target
    assert (paced.distribution.mean[0], paced.distribution.chol[0, 0]) == pytest.approx((5, 8 / 12**0.5), abs=0.6)


@pytest.mark.parametrize("settings", [{"start": "nominal"}, {"performance_bound": 0}])
def test_a_start_that_is_already_narrower_than_the_floor_arrives(settings):
    paced = curriculum({"target": {"mean": 2, "std": 0.01}, "bounds": [1, 9], "nominal": 2}, **settings)
    for _ in range(8):
        update(paced, lambda _: 1, outlook=at(0.3))
    assert draws(paced).std() == pytest.approx(0.01, rel=0.02)


@pytest.mark.parametrize(("score", "is_reached"), [(1, True), (0, False)])
def test_leaving_the_floor_counts_as_arrival_only_if_the_policy_copes(score, is_reached):
    paced = curriculum(CORNER, kind="spdr")
    history = [update(paced, lambda _: score if paced.on_target else 1, outlook=at(0.3)) for _ in range(25)]
    assert paced.on_target
    assert (paced.shortfall(history) is None) == is_reached


@pytest.mark.parametrize("first", [{"kind": "spdr"}, {"kind": "spdr", "performance_bound": 3}])
@pytest.mark.parametrize(
    "change",
    [{"performance_bound": 20}, {"performance_bound": "auto"}, {"target_from": None}, {"kl_step": 1}, {"kind": "adr"}],
)
def test_defaults_that_a_run_wrote_out_follow_a_change(first, change):
    changed = rlcore.load_config(config_file(curriculum=first), {f"curriculum.{k}": x for k, x in change.items()})
    expected = config(curriculum=first | change).curriculum
    assert changed.curriculum.model_dump(exclude={"start"}) == expected.model_dump(exclude={"start"})


def test_long_episodes_count_on_a_backend_that_cannot_carry_them():
    task = {"env": {"id": "CartPole-v1", "backend": "vector"}, "parameters": {"force_mag": {"range": [5, 15]}}}
    train({"learner.rollout_steps": 8}, curriculum="spdr", iterations=1, steps_per_iteration=8, **task)
    assert table("run/optimizer.csv")[0]["particles"] == "4"  # no pole falls within two steps


@pytest.mark.parametrize("settings", [{"std_floor": {"mass": 0.2}}, {"target_from": None}, {"below_bound": "ease"}])
def test_settings_that_keep_spdr_on_its_gaussian(settings):
    paced = curriculum(CORNER, kind="spdr", **settings)
    for _ in range(25):
        update(paced, lambda _: 1, outlook=at(0.3))
    assert paced.moments()[0] == pytest.approx([8.95], abs=0.01)
    assert draws(paced).max() > 9.01


@pytest.mark.parametrize("kind", KINDS)
def test_the_end_of_a_run_is_on_the_target_unless_the_bound_is_given(kind):
    untuned, held = curriculum(CORNER, kind=kind), curriculum(CORNER, kind=kind, performance_bound=5)
    for paced in (untuned, held):
        update(paced, lambda mass: -mass, outlook=at(0.7))
        assert draws(paced).min() < 8
        update(paced, lambda mass: -mass, outlook=at(1.0))
    assert draws(held).min() < 8 < 8.9 <= draws(untuned).min()
    mean, cov = untuned.moments()
    assert np.ravel(untuned.band(mean, np.sqrt(cov.diagonal()))) == pytest.approx([8.9, 9])
    update(untuned, lambda _: 1, outlook=at(0.4))  # the run was made longer
    assert draws(untuned).min() < 8


def test_ended_episodes_are_kept_until_there_are_enough():
    paced, updates = curriculum(CORNER, kind="spdr"), []
    for count, level in [(30, 10), (0, 0), (10, 50), (10, 20)]:
        updates.append(update(paced, lambda _, level=level: level, count, at(0.1)))
        state, paced = json.dumps(paced.save(), allow_nan=False), curriculum(CORNER, kind="spdr")
        paced.load(json.loads(state))
    assert [x.reason for x in updates[:3]] == [Reason.GATHERING] * 3
    assert updates[3].performance == pytest.approx((300 + 500 + 200) / 50)


def test_episodes_from_the_target_share_never_count_as_spdrs_own():
    paced = curriculum(CORNER, kind="spdr", target_share=0.5, particles="ended", episodes=20)
    contexts = paced.draw(200, np.random.default_rng(0))
    theirs = contexts[contexts.view(np.int64)[:, 0] & 1 == 1]
    assert paced.update(Particles(theirs, *np.ones((2, len(theirs)))), at(0.3)).reason == Reason.GATHERING


@pytest.mark.parametrize(
    ("section", "particles"),
    [
        ({"kind": "spdr"}, "ended"),
        ({"kind": "spdr", "episodes": 20}, "fresh"),
        ({"kind": "spdr", "retry_below": 0}, "fresh"),
        ({"kind": "doraemon", "performance_bound": 0}, "fresh"),
        ({"kind": "adr", "performance_bound": 0}, "training"),
        ({"kind": "currot", "performance_bound": 0, "particles": "ended"}, "ended"),
    ],
)
def test_the_default_particles_suit_the_settings_given(section, particles):
    assert config(curriculum=section).curriculum.particles == particles


@pytest.mark.parametrize(
    ("section", "stored"),
    [
        ("spdr", {"start": "nominal", "particles": "fresh", "kl_step": 0.2, "std_floor": {}}),
        ({"kl_step": 0.5}, {"start": "nominal", "kl_step": 0.5}),
        ("doraemon", {"concentration": 100, "particles": "fresh"}),
        ("adr", {"start": "nominal", "particles": "training"}),
        ("currot", {"particles": "training"}),
    ],
)
def test_a_stored_study_keeps_the_defaults_of_its_release(section, stored):
    old = rlcore.load_config(upgraded({"env": "toys:Slider", "curriculum": section}, 2))
    assert old.curriculum.model_dump().items() >= (stored | {"auto_bound": "fixed", "target_from": None}).items()
    assert (old.learner.horizon_seconds, old.learner.adaptive_kl) == (None, None)


def test_spdr_takes_no_step_beyond_those_of_training_and_resumes_exactly():
    task = PAYS | {"parameters": {"pay": CORNER}, "curriculum": "spdr", "steps_per_iteration": 200, "iterations": 12}
    assert train(out="whole", **task)["train_steps"] == 12 * 200
    train_until(5, **task)
    rlcore.resume("run", track=False)
    assert bits("run") == bits("whole")
    rows = table("run/optimizer.csv")
    assert {Reason.GATHERING, Reason.LIMITED_BY_KL_STEP, Reason.FINISHING} <= {row["reason"] for row in rows}
    assert summary("run")["verdict"].startswith("The policy returns")  # the target pays more than any other context


@pytest.mark.parametrize("kind", KINDS)
def test_the_verdict_opens_with_a_target_that_was_not_reached(kind):
    poor = {"pay": {"target": {"range": [1, 1.1]}, "bounds": [1, 9], "nominal": 2}}
    assert train(parameters=poor, curriculum=kind, **PAYS)["verdict"].startswith("The curriculum did not reach")


def test_the_verdict_says_so_first_under_a_given_bound_too():
    verdict = train(curriculum={"performance_bound": 1e6, "episodes": 12}, attempts=1)["verdict"]
    assert verdict.startswith("The curriculum did not reach the target: it stopped at a KL of ")
