"""summary.json holds a result exactly as long as that is true of the run."""

import html
import json
import os
from pathlib import Path

import pytest
from helpers import summary, table, train

import rlcore
from rlcore.runs.journal import Journal

RESULT = ("target_return", "target_episodes", "verdict", "bound_reached")


@pytest.fixture
def finished():
    return train({"iterations": 1})


def stop(changes=None, *, after=0, error=KeyboardInterrupt):
    """Also gives the summary that a kill at that moment would have left."""
    killed = {}

    def watch(now, _):
        if now["iterations"] >= after:
            killed.update(summary("run"))
            raise error

    with pytest.raises(error):
        rlcore.resume("run", changes or {}, track=False, watch=watch)
    return summary("run"), killed


def edit_config(old, new):
    path = Path("run/config.yaml")
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, (0, Path("run/summary.json").stat().st_mtime + 1))


def as_the_release_wrote_it():
    Path("run/summary.json").write_text(json.dumps({k: x for k, x in summary("run").items() if k != "result_key"}))


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
@pytest.mark.parametrize("of_the_release", [False, True])
def test_a_finished_run_stays_finished(finished, error, of_the_release):
    if of_the_release:
        as_the_release_wrote_it()
    assert stop(error=error) == (finished, finished)


def test_the_result_stays_until_an_iteration_is_added(finished):
    stopped, killed = stop({"iterations": 3, "learner.learning_rate": 0.1, "threads": 2})
    assert (stopped["status"], killed["status"]) == ("interrupted", "running")
    assert [stopped[key] for key in RESULT] == [killed[key] for key in RESULT] == [finished[key] for key in RESULT]
    for left in stop(after=2):
        assert [left.get(key) for key in RESULT] == [None] * 4


@pytest.mark.parametrize("changes", [{"evaluation.episodes": 3}, {"evaluation.greedy": False}, {"env.kwargs.steps": 5}])
def test_the_result_goes_with_a_setting_that_it_depends_on(finished, changes):
    stopped, killed = stop(changes)
    assert (stopped["status"], stopped["target_return"], killed["target_return"]) == ("interrupted", None, None)


@pytest.mark.parametrize("of_the_release", [False, True])
def test_also_if_that_was_edited_in_the_file(finished, of_the_release):
    if of_the_release:
        as_the_release_wrote_it()
    edit_config("greedy: true", "greedy: false")
    assert stop()[0]["target_return"] is None


def test_a_new_bound_judges_the_same_return(finished):
    for bound, reached in ((finished["target_return"] + 1, False), (finished["target_return"] - 1, True)):
        stopped, _ = stop({"curriculum.performance_bound": bound})
        assert (stopped["target_return"], stopped["bound_reached"]) == (finished["target_return"], reached)


def test_the_result_goes_with_its_checkpoint():
    train({"iterations": 2})
    Path("run/checkpoints/000002.safetensors").unlink()
    assert stop()[0]["target_return"] is None


def test_an_interrupt_straight_after_a_commit_counts_that_iteration(finished, monkeypatch):
    def commit(*arguments, original=Journal.commit):
        original(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(Journal, "commit", commit)
    stopped, _ = stop({"iterations": 3}, after=3)
    assert (stopped["iterations"], stopped["target_return"], len(table("run/metrics.csv"))) == (2, None, 2)


def test_a_report_does_not_outlive_its_result():
    verdict = train({"iterations": 1}, report=True)["verdict"]
    report = Path("run/report.html")
    stop({"iterations": 3}, after=1)
    assert verdict in html.unescape(report.read_text())
    stop(after=2)
    assert verdict not in html.unescape(report.read_text()) and "trained on" in report.read_text()
