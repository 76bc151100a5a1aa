"""The record of the crashes that a run went on from."""

import json
from pathlib import Path

import pytest
from helpers import bits, summary, train, train_until

import rlcore
from rlcore.runs.crashes import KILLED, Crash, read_crashes, record_crash
from rlcore.runs.folder import RunFolder
from rlcore.support.files import write_json


@pytest.fixture(autouse=True)
def without_reports(monkeypatch):
    monkeypatch.setattr("rlcore.training.loop.write_report", lambda _: None)


def test_a_failure_counts_once_the_run_is_resumed_and_changes_no_bit(monkeypatch):
    monkeypatch.setenv("PLANT_TOKEN", "made-up-token-1")

    def crash(summary, _):
        if summary["iterations"] == 2:
            raise OSError("made-up-token-1 was refused")

    train(out="unbroken")
    with pytest.raises(OSError, match="refused"):
        train(watch=crash)
    assert not read_crashes(RunFolder("run"))
    for _ in range(2):
        rlcore.resume("run", track=False)
        assert read_crashes(RunFolder("run")) == [Crash("training", 2, "OSError: *** was refused")]
    assert bits("run") == bits("unbroken")
    assert summary("run") == summary("unbroken")


@pytest.mark.parametrize(("status", "crashes"), [("interrupted", []), ("running", [Crash("training", 1, KILLED)])])
def test_a_kill_is_a_crash_and_ctrl_c_is_none(status, crashes):
    train_until(1)
    write_json(Path("run/summary.json"), summary("run") | {"status": status})
    rlcore.resume("run", track=False)
    assert read_crashes(RunFolder("run")) == crashes


def test_a_trial_that_crashed_before_it_had_a_run_keeps_the_record():
    record_crash(RunFolder("run"), "train-run", "The process died.")
    train()
    assert read_crashes(RunFolder("run")) == [Crash("train-run", 0, "The process died.")]


@pytest.mark.parametrize("content", ["{", "[]", json.dumps({"crashes": [{"task": "x"}]}), '{"crashes": 3}'])
def test_a_damaged_record_has_no_crashes(content):
    Path("crashes.json").write_text(content)
    assert read_crashes(RunFolder(".")) == []
