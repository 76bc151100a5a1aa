"""What a run's overview says of gates, searches, crashes and bounds, and that it never shows stale results."""

import json
import shutil
from pathlib import Path
from unittest import mock

import pytest
from helpers import TESTS, summary, train

import rlcore
from rlcore.errors import InputError
from rlcore.runs.crashes import record_crash
from rlcore.runs.folder import RunFolder
from rlcore.runs.overview import overview
from rlcore.support.written import remove_written
from rlcore.training.reports.findings import keep_earlier_findings

PAID = {"env": "toys:Steady", "parameters": {"pay": {"range": [1, 2]}}, "iterations": 1, "steps_per_iteration": 40}
"""An episode returns five times its pay, whatever the policy does."""
LOW, HIGH = 4, 7.5


@pytest.fixture(autouse=True)
def no_reports():
    """The browser's tests look at the reports, which take longer to draw than these runs take to train."""
    with (
        mock.patch("rlcore.training.loop.write_report"),
        mock.patch("rlcore.jobs.runs.write_report"),
        mock.patch("rlcore.jobs.runs.write_evaluation_report"),
        mock.patch("rlcore.jobs.runs.search_sections", return_value=[]),
    ):
        yield


def told():
    return overview(RunFolder("run"))


def gate(bound, **options):
    return rlcore.evaluate("run", track=False, bound=bound, **{"require_success": 0.9, "points": 0} | options)


@pytest.mark.parametrize(
    "options", [{}, {"points": 2, "point_episodes": 2}, {"search": True, "episodes": 200}, {"out": "elsewhere"}]
)
def test_a_failed_gate_of_any_kind_leads_and_outlasts_its_folder(options):
    train(**PAID, curriculum={"kind": "spdr", "performance_bound": LOW})
    assert (told().good, told().gate) == (True, None)
    results = gate(HIGH, **options)
    remove_written(Path(results["folder"]))
    rlcore.evaluate("run", track=False, points=0)
    label, text = told().lines()[0]
    assert (label, told().good) == ("Gate failed", False)
    assert "{failures} of {episodes}".format(**results["failure_rate"]) in text


def test_a_laxer_gate_does_not_hide_a_failed_one():
    train(**PAID, curriculum="target")
    gate(LOW)
    assert (told().gate.outcome, told().good) == ("passed", True)
    gate(HIGH)
    gate(LOW)
    assert (told().gate.outcome, told().good) == ("passed", None)
    assert "returns less than 7.5" in told().other_gates[0]


@pytest.mark.parametrize("out", [None, "elsewhere"])
def test_a_gate_that_breaks_off_withdraws_the_pass(out):
    train(**PAID, curriculum="target")
    gate(LOW, out=out)
    with pytest.raises(InputError):
        gate(LOW, out=out, fail_if="nothing/max > 1")
    assert (told().gate.outcome, told().gate.passed, told().good) == ("withdrawn", False, None)


def test_training_on_outdates_gates_and_searches():
    train(**PAID, curriculum="target")
    gate(HIGH, search=True, episodes=200, out="elsewhere")
    assert "when pay is below 1." in dict(told().lines())["Where it breaks"]
    rlcore.evaluate("run", track=False, search=True, episodes=200, bound=LOW)
    assert [search.passed for search in told().searches] == [False]
    rlcore.resume("run", {"iterations": 2}, track=False)
    lines = dict(told().lines())
    assert "trained on" in lines["Gate withdrawn"] and "trained on" in lines["Search"]
    assert "Where it breaks" not in lines and not told().searches


def test_a_gate_under_other_code_is_not_the_runs():
    Path("paid_rig.py").write_text("from toys import Steady\n")
    train(**PAID | {"env": "paid_rig:Steady"}, curriculum="target")
    Path("paid_rig.py").write_text("from toys import Steady\nEDITED = True\n")
    gate(LOW)
    assert (told().gate, told().good) == (None, None)
    assert "paid_rig.py changed" in told().other_gates[0]


def test_a_gate_from_before_runs_kept_findings_is_found():
    train(**PAID, curriculum="target")
    gate(HIGH)
    remove_written(Path("run/findings"))
    keep_earlier_findings(RunFolder("run"))
    assert told().gate.outcome == "failed"


@pytest.mark.parametrize(
    ("curriculum", "words"),
    [
        ("target", "the mean return is lowest at pay=1 (5)."),
        ({"kind": "spdr", "performance_bound": 7}, "The mean return is at least 7 for pay from 1.5 to 2 (of 1 to 2)."),
    ],
)
def test_the_curves_are_judged_only_by_a_bound_of_the_users(curriculum, words):
    train(**PAID, curriculum=curriculum)
    rlcore.evaluate("run", track=False, points=3, point_episodes=12, beyond=0)
    assert told().holds.endswith(words)


def test_a_return_is_not_shown_once_the_task_is_edited():
    result = train(**PAID, curriculum={"kind": "spdr", "performance_bound": LOW})
    assert told().target_return == result["target_return"]
    folder = RunFolder("run")
    folder.write_config(folder.read_config({"env.max_episode_steps": 3}))
    assert (told().target_return, told().good) == (None, None)
    assert "rlcore resume" in told().verdict


@pytest.mark.parametrize("kind", ["spdr", "currot", "doraemon", "adr"])
def test_a_bound_that_the_curriculum_chose_is_no_success(kind):
    with mock.patch("rlcore.curricula.bounded.following_bound", return_value=LOW):
        result = train(**PAID, curriculum={"kind": kind, "particles": "fresh", "target_from": None})
    assert result["target_return"] > result["performance_bound"] == LOW
    assert (result["bound_reached"], told().good) == (None, None)
    assert "meets" not in result["verdict"] and "chose its own bound" in result["verdict"]
    assert f"A random policy returns {RunFolder('run').manifest['random_return']:.4g}" in told().verdict

    results = rlcore.evaluate("run", track=False, points=0)
    assert "success_rate" not in results["rows"][0] and "chose itself" in results["failure_rate"]["criterion"]

    stored = summary("run") | {"bound_reached": True}
    stored["verdict"] = "The policy returns 15 on the target, which meets the performance bound of 5.5. And so on."
    Path("run/summary.json").write_text(json.dumps(stored))
    assert (told().verdict, told().good) == ("The policy returns 15 on the target. And so on.", None)


def test_a_random_policys_return_is_left_out_if_it_is_on_another_scale():
    assert "random" not in train(**PAID, curriculum={"kind": "spdr", "discount": 0.5})["verdict"]


@pytest.mark.parametrize("run", ["format_1/runs/spdr", "format_2/runs/auto"])
def test_a_stored_run_keeps_its_return(run):
    shutil.copytree(TESTS / "data" / run, "run")
    assert told().target_return == summary("run")["target_return"] is not None


def test_markdown_keeps_text_as_text_and_secrets_out():
    train(**PAID, curriculum="target")
    record_crash(RunFolder("run"), "train", "<b>[x](y)</b> *a*\n# at https://me:hunter2@host/")
    text = told().markdown({"A [link]": "http://127.0.0.1:1/#/a b?c=(d)"})
    assert r"train crashed after 1 iteration, and was retried: &lt;b&gt;\[x\](y)&lt;/b&gt; \*a\* # at" in text
    assert "hunter2" not in text
    assert text.endswith(r"[A \[link\]](http://127.0.0.1:1/#/a%20b?c=%28d%29)")
