import re
from pathlib import Path

import pytest
from helpers import PROBE, config, table, train

from rlcore.curricula import Ending, Update
from rlcore.curricula.base import Reason
from rlcore.curricula.fixed import Target


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"curriculum.performance_bound": 1000}, "bound of 1000 was never reached.*Lower curriculum.performance_bound"),
        ({"curriculum.kl_step": 0.001, "curriculum.performance_bound": 12}, "Raise curriculum.kl_step"),
        (
            {"curriculum.performance_bound": "auto", "parameters": {"sensor_noise": {"range": [0, 1]}}},
            "did not beat random",
        ),
    ],
)
def test_a_stall_is_explained_in_the_summary_and_the_report(changes, words):
    pay = {"start": {"mean": 3, "std": 0.1}, "target": {"mean": 1, "std": 0.1}}
    result = train(changes, env="toys:Steady", parameters={"pay": pay}, iterations=2, report=True)
    assert re.search(words, result["diagnosis"][0])
    assert re.search(words, Path("run/report.html").read_text())


def test_auto_logs_its_choice():
    result = train({"curriculum.performance_bound": "auto", "learner.learning_rate": 0.01, "iterations": 8})
    bounds = [row["curriculum/bound"] for row in table("run/metrics.csv")]
    assert (bounds[0], float(bounds[-1])) == ("", result["performance_bound"])


@pytest.mark.parametrize(
    ("kind", "reason", "left", "words"),
    [
        ("spdr", Reason.LIMITED_BY_FLOOR, 5, r"short of the target \(KL 5\).*Lower curriculum.std_floor"),
        ("spdr", Reason.TOO_FEW_SAMPLES, 5, "raise curriculum.episodes"),
        ("spdr", Reason.LIMITED_BY_BOUND, 5, "cannot keep a mean return of 1 "),
        ("spdr", Reason.ALREADY_THERE, 0, "as far as the target, where the last mean return in training was 2"),
        ("doraemon", Reason.ALREADY_THERE, 0, "as far as a uniform distribution .* the last success rate"),
        ("doraemon", Reason.NOTHING_NEARER, 5, "short of a uniform .*Lower curriculum.success_rate"),
        ("adr", Reason.LIMITED_BY_STEP, 5, "Raise curriculum.step or max_steps"),
        ("adr", Reason.NO_FULL_BUFFER, 5, "Lower curriculum.buffer"),
    ],
)
def test_each_curriculum_advises_its_own_options(kind, reason, left, words):
    settings = config(curriculum=kind, parameters={"mass": {"range": [1, 2], "nominal": 1}})
    history = [Update("held", str(reason), objective_output=left, performance=2, bound=1)] * 4
    (sentence,) = settings.new_curriculum().diagnose(history, Ending(False, "max_steps"))
    assert re.search(words, sentence)
    assert set(re.findall(r"curriculum\.(\w+)", sentence)) <= type(settings.curriculum).model_fields.keys()


class Talkative(Target):
    def update(self, particles, outlook):
        return Update("held", "no reason", metrics={"mood": outlook.progress})

    def diagnose(self, history, ending):
        return [f"Moods were {[update.metrics['mood'] for update in history]}."]


def test_a_plug_ins_own_metrics_are_logged_and_come_back_for_its_diagnosis():
    result = train(curriculum=f"{__name__}:Talkative", iterations=2)
    assert [row["curriculum/mood"] for row in table("run/metrics.csv")] == ["0.5", "1.0"]
    assert result["diagnosis"] == ["Moods were [0.5, 1.0]."]


def test_a_budget_that_ends_before_the_first_update_is_named():
    learner = {"kind": "zero-order", "episodes_per_update": 200}
    result = train(**PROBE, env="toys:Steady", learner=learner, max_steps=400)
    assert "may never have made an update" in " ".join(result["diagnosis"])


def test_episodes_from_the_target_are_not_counted_behind_an_update():
    train(curriculum={"performance_bound": -15, "target_share": 0.5, "episodes": 40}, iterations=1)
    (row,) = table("run/metrics.csv")
    assert 10 < float(row["curriculum/particles"]) < 30


class Scored(Target):
    def update(self, particles, outlook):
        return Update("held", "fixed", metrics={"performance": 7})


def test_a_plug_ins_metric_may_have_one_of_our_names():
    train(curriculum=f"{__name__}:Scored", iterations=1)
    assert float(table("run/metrics.csv")[0]["curriculum/performance"]) == 7


@pytest.mark.parametrize(("rate", "has_learned"), [(0.01, True), (1e-12, False)])
def test_the_verdict_says_when_training_brought_nothing(rate, has_learned):
    result = train({"learner.learning_rate": rate, "evaluation.episodes": 24}, curriculum="target", iterations=6)
    assert ("no clear gain. The untrained policy returns" not in result["verdict"]) == has_learned
    assert ("target_untrained_return" not in result) == has_learned
