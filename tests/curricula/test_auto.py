"""The default curriculum, CURROT and SPDR's share on the target, against learners whose returns are scripted."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import SLIDER, bits, config, table, train, train_until

import rlcore
from rlcore.curricula import Ending, Outlook, Particles
from rlcore.curricula.base import Reason
from rlcore.curricula.currot import matched

NARROW = {"target": {"range": [8.9, 9.1]}, "bounds": [0, 10], "nominal": 1}


def follow(parameter, returns, iterations=50, **settings):
    """Each iteration's draws and update. The state goes through JSON in between, as in a run."""
    run, rng, state, steps = (
        config(parameters={"mass": parameter}, curriculum=settings),
        np.random.default_rng(0),
        None,
        [],
    )
    for iteration in range(1, iterations + 1):
        curriculum = run.new_curriculum()
        curriculum.load(state or curriculum.save())
        contexts, progress = curriculum.draw(200, rng), iteration / iterations
        update = curriculum.update(
            Particles(contexts, returns(contexts[:, 0], progress), np.zeros(200)), Outlook(progress, 0)
        )
        state = json.loads(json.dumps(curriculum.save()))
        steps.append((contexts[:, 0], update))
    return steps, curriculum


class Climber:
    """Solves masses up to its skill, which only grows by practice just beyond it."""

    skill = 2.0

    def __call__(self, masses, _):
        self.skill += 0.5 * (np.sum(abs(masses - self.skill - 0.3) < 0.3) >= 15)
        return np.where(masses <= self.skill, 100.0, 10.0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "arrives"),
    [
        ({"kind": "auto"}, True),
        ({"kind": "currot", "performance_bound": 40}, True),
        ({"kind": "auto", "easing_share": 0}, False),
        ({"kind": "currot", "performance_bound": 40, "max_distance": 0.001}, False),
        ({"kind": "target"}, False),
    ],
)
def test_easing_carries_a_learner_to_a_target_that_it_cannot_learn_directly(settings, arrives):
    steps, _ = follow(NARROW, learner := Climber(), **settings)
    assert (learner.skill > 9.1) == arrives
    assert not arrives or np.abs(steps[-1][0] - 9).max() <= 0.1


@pytest.mark.parametrize(
    ("returns", "reason"),
    [
        (lambda masses, _: 100 - masses, Reason.SOLVED),
        (lambda masses, progress: np.where(masses < 5, 100, 150 * progress), Reason.LEARNING),
    ],
)
def test_a_target_that_is_solved_or_being_learned_is_not_eased(returns, reason):
    steps, _ = follow(NARROW, returns)
    assert {update.reason for _, update in steps[15:22]} == {reason}
    assert np.mean([abs(draws - 9) <= 0.1 for draws, _ in steps[15:24]]) == pytest.approx(
        0.8, abs=0.03
    )  # the rest scout
    assert np.all([abs(draws - 9) <= 0.1 for draws, _ in steps[26:]])


def test_an_unsolvable_target_keeps_its_share_gets_the_end_of_the_run_and_is_reported():
    steps, curriculum = follow(NARROW, lambda masses, _: np.where(masses < 5, 100.0, 10.0))
    assert np.mean([abs(draws - 9) <= 0.1 for draws, _ in steps[12:24]]) == pytest.approx(0.3, abs=0.03)
    assert np.mean([abs(draws - 5) < 1.5 for draws, _ in steps[12:24]]) == pytest.approx(0.5 + 0.2 * 0.3, abs=0.05)
    assert np.all([abs(draws - 9) <= 0.1 for draws, _ in steps[40:]])
    assert (
        "100% of the target still returned under 70" in curriculum.diagnose([x for _, x in steps], Ending(None, ""))[0]
    )


@pytest.mark.parametrize("share", [0, 0.5])
def test_the_worst_tenth_gets_its_extra_share(share):
    steps, _ = follow({"range": [0, 10]}, lambda masses, _: -masses, 10, worst_share=share)
    assert {update.reason for _, update in steps} == {Reason.NO_ROOM}
    assert np.mean([draws > 9 for draws, _ in steps[1:]]) == pytest.approx(share + 0.1 * (1 - share), abs=0.05)


def test_transport_pairs_points_in_order_on_a_line():
    points, goals = np.random.default_rng(0).random((2, 30, 1))
    assert goals[matched(points, goals)[1], 0].argsort().tolist() == points[:, 0].argsort().tolist()


def test_currot_keeps_to_its_distance_and_its_bound():
    start = NARROW | {"start": {"range": [1, 1.1]}}
    steps, _ = follow(start, lambda masses, _: 100 - 10 * masses, 20, kind="currot", performance_bound=50, size=20)
    assert [draws.max() for draws, _ in steps[:4]] == pytest.approx([1.1, 1.6, 2.1, 2.6], abs=0.05)
    assert steps[-1][0].mean() == pytest.approx(5.1, abs=0.4)
    assert len(set(steps[0][0])) == 20


def test_spdrs_share_on_the_target_trains_the_learner_but_does_not_move_it():
    wide = NARROW | {"start": {"mean": 1, "std": 0.5}}
    steps, _ = follow(
        wide, lambda masses, _: np.where(masses < 8, 10.0, -999.0), 3, performance_bound=5, target_share=0.4
    )
    assert np.mean([draws > 8 for draws, _ in steps]) == pytest.approx(0.4, abs=0.05)
    assert [(update.outcome, update.performance) for _, update in steps] == [("moved", 10)] * 3


@pytest.mark.parametrize(
    ("section", "changes", "kind"),
    [
        (None, {}, "auto"),
        ({"worst_share": 0.1}, {}, "auto"),
        ({"performance_bound": 3}, {}, "spdr"),
        (None, {"curriculum.kl_step": 1}, "spdr"),
    ],
)
def test_spdrs_settings_without_a_kind_still_mean_spdr(section, changes, kind):
    assert config(changes, curriculum=section).curriculum.kind == kind
    assert rlcore.load_config(config(curriculum=section), changes).curriculum.kind == kind


@pytest.mark.slow
@pytest.mark.parametrize("curriculum", ["auto", {"kind": "currot", "performance_bound": -12}])
def test_they_resume_exactly_and_the_report_says_where_and_why(curriculum):
    settings = {
        "curriculum": curriculum,
        "parameters": {"mass": {"range": [1.9, 2], "bounds": [0.5, 2]}},
        "max_steps": 9000,
    }
    train(out="whole", iterations=5, **settings)
    train_until(3, iterations=5, **settings)
    rlcore.resume("run", track=False)
    assert bits("run") == bits("whole")
    assert table("run/optimizer.csv")[-1]["reason"] in Path("run/report.html").read_text()


@pytest.mark.slow
def test_max_steps_alone_is_a_budget_that_can_be_raised():
    given = {key: SLIDER[key] for key in ("env", "parameters", "evaluation")} | {"max_steps": 6200}
    assert 6200 - 64 < rlcore.run(given, "run", track=False)["train_steps"] <= 6200
    assert 9000 - 64 < rlcore.resume("run", {"max_steps": 9000}, track=False)["train_steps"] <= 9000
    written = rlcore.load_config("run/config.yaml")
    assert (written.curriculum.kind, written.observation.parameters) == ("auto", "critic")
    assert rlcore.load_config(given | {"max_steps": 10**7}).iterations * 16_000 >= 10**7


@pytest.mark.slow
def test_untuned_it_passes_a_narrow_gate():
    parameters = {
        "gate_position": {"target": {"range": [-2.01, -1.99]}, "bounds": [-4, 4]},
        "gate_width": {"target": {"range": [0.5, 0.55]}, "bounds": [0.5, 8]},
    }
    task = {"env": "rlcore/PointMassGate-v0", "parameters": parameters, "max_steps": 600_000}
    assert rlcore.run(task, "run", track=False)["target_worst_tenth"] > 80


def test_without_room_the_extra_episodes_go_to_the_edge_of_what_can_be_solved():
    steps, _ = follow({"range": [0, 10]}, lambda masses, _: np.where(masses < 8, 100 - 5 * masses, 0), 10, kind="auto")
    early, late = steps[1][0], np.concatenate([masses for masses, _ in steps[-4:]])
    assert np.mean(early > 8) > 0.4
    assert np.mean(late > 8.2) == pytest.approx(0.6 * 0.18, abs=0.04) and np.mean(abs(late - 7.5) < 0.7) > 0.4
