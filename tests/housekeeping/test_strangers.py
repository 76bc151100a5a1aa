"""No command replaces or removes a file that rlcore did not write, or that was changed since."""

import json
import os
import random
import shutil
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pytest
import rigs
from helpers import SLIDER, TESTS, cli
from inline_studies import carry_out, tuned

import rlcore
from rlcore.jobs import refit
from rlcore.jobs.rewards import validate_and_track
from rlcore.jobs.studies.plan import plan_comparison, plan_sweep
from rlcore.jobs.studies.tuning import plan_tuning
from rlcore.support.files import append, write_atomically
from rlcore.support.written import RECORD, Note, begin_record, is_written, remove_written

TASK = SLIDER | {"curriculum": "target", "iterations": 1, "steps_per_iteration": 200}
RIG = rigs.config({"id": "rigs:Pendulum", "max_episode_steps": 20}) | {"iterations": 1, "steps_per_iteration": 256}
QUICK = {"episodes": 4, "track": False}
STATE = {"run.json", "study.json", "refit.json", "summary.json", "labels.json", "config.yaml"}
STATE |= {"history.jsonl", "optuna.log"}
"""rlcore reads these back. If it must replace an edited one, it keeps a copy beside it."""
LIKELY_NAMES = (
    *("notes.md", "episodes.csv", "evaluation.csv", "failures.csv", "trajectories.csv", "worst-1.mp4", "policy.onnx"),
    *("agreement.png", "learning-curve.png", "fitted-log-9.png", "report.html", "best.yaml", "results.csv", "git.diff"),
    *("labels.json", "evaluation.json", "held-out.json", "samples.csv", "0-learner.safetensors", "mine.safetensors"),
)


def idle(seen):
    return 0 * seen[:, :1]


def command(*words):
    if (result := cli(*words)).exit_code:
        raise rlcore.InputError(result.output) if result.exit_code == 2 else result.exception


def one_refit(out, again):
    steps = refit.Steps(
        lambda *given: rlcore.fit(*given, track=False),
        lambda *_: {"mean": 0.0, "worst_tenth": 0.0},
        lambda *given: rlcore.run(*given, track=False),
    )
    refit.refit(rlcore.load_config(RIG), Path("logs"), out, steps, bound=-1.0 - again)


def validate(out, _):
    reward = {"path": "logs/log.csv", "type": "toys:slider_reward", "episodes": 30}
    validate_and_track(rlcore.load_config(TASK | {"reward": reward}), out, {})


def train(out, again):
    if again:
        rlcore.resume(out, iterations=3, note="again", track=False)
    else:
        rlcore.run(TASK, out, note="first", track=False)


WORK = {
    "run": [
        train,
        lambda out, again: rlcore.evaluate(out, points=2 + again, point_episodes=2, **QUICK),
        lambda out, _: rlcore.evaluate(out, at="mass=1", **QUICK),
        lambda out, _: command("report", out),
        lambda out, again: command("export", out, *["--format", "c"] * again),
    ],
    "evaluation": [
        lambda out, again: rlcore.evaluate(TASK, idle, out, search=not again, episodes=200, points=0, track=False)
    ],
    "policies": [lambda out, again: rlcore.evaluate(TASK, [idle] * (2 - again), out, points=0, **QUICK)],
    "fit": [lambda out, _: rlcore.fit(RIG, "logs", out, track=False, note="rig")],
    "refit": [one_refit],
    "validation": [validate],
    "compare": [lambda out, again: carry_out(plan_comparison(TASK, ["target", "uniform"], 1 + again, out, {}))],
    "sweep": [lambda out, _: carry_out(plan_sweep(TASK, ["learner.epochs=1,2"], 1, out, {}))],
    "tune": [lambda out, again: tuned(plan_tuning(TASK, 1 + again, 1, "mean", False, out, {}))],
}
"""For each kind of output folder, the commands that write there. `again` is for a folder that holds their work."""


@pytest.fixture(autouse=True)
def log(in_an_empty_folder):
    Path("logs").mkdir()
    rigs.save("logs/log.csv", rigs.noisy(rigs.swing(seconds=2)))
    # Drawing takes most of the time, and a picture's content makes no difference here.
    with mock.patch("matplotlib.figure.Figure.savefig", lambda _, file, **__: file.write(b"picture")):
        yield


def visible(top):
    return sorted(path for path in top.rglob("*") if RECORD not in path.parts)


def plant(out, rng, collides):
    """Put strangers' files and folders into and around `out`. With `collides`, some get in rlcore's way."""
    existing = visible(out)
    folders = [out.parent, out, *(path for path in existing if path.is_dir())]
    before = {*visible(out.parent)}
    for number, folder in enumerate(folders):
        (folder / f"empty-{number}").mkdir()
        (own := folder / f"mine-{number}" / "plots").mkdir(parents=True)
        for place in (own, own.parent, *[folder] * collides):
            for path in (place / name for name in rng.sample(LIKELY_NAMES, 2)):
                if not path.exists():
                    path.write_text(f"mine,{rng.random()}\n")
        (folder / f"link-{number}").symlink_to(Path("logs").resolve())
    files = [path for path in existing if path.is_file()]
    for path in rng.sample(files, min(len(files), 3)):  # the user's copies of rlcore's files and folders
        shutil.copy2(path, path.with_name(f"copy-of-{path.name}"))
    for path in (x for x in folders[2:] if x.name in ("plots", "checkpoints", "at")):
        shutil.copytree(path, path.with_name(f"{path.name}-backup"), symlinks=True)
    edited = rng.sample(files, min(len(files), 2)) if collides else []
    for path in edited:
        path.write_bytes(path.read_bytes() + (b"\n" if path.suffix in (".json", ".jsonl", ".log") else b"# mine\n"))
    strangers = {*visible(out.parent)} - before | {*edited}
    return {path: path.read_bytes() if path.is_file() else None for path in strangers}


def assert_unchanged(strangers):
    for path, content in strangers.items():
        copies = path.parent.glob(f"{path.stem}.kept-*{path.suffix}") if path.name in STATE else ()
        assert os.path.lexists(path) or path.name in STATE, path
        assert content is None or content in [x.read_bytes() for x in (path, *copies) if x.exists()], path


def remove(out):
    command("runs", out, "--remove", "--yes")


@pytest.mark.parametrize("kind", WORK)
@pytest.mark.slow
def test_every_command_leaves_strangers_alone(kind):
    first = Path("first/out").resolve()
    for work in WORK[kind]:
        work(first, False)
    for seed, (holds_work, collides) in enumerate([(True, False), (True, True), (True, True), (False, True)]):
        out = Path(f"case{seed}/out").resolve()
        shutil.copytree(first, out) if holds_work else out.mkdir(parents=True)
        strangers = plant(out, random.Random(f"{kind} {seed}"), collides)
        for work in WORK[kind]:
            with suppress(*[rlcore.InputError] * collides):  # strangers that are in nobody's way stop nothing
                work(out, holds_work)
            assert_unchanged(strangers)
        remove(out)
        assert_unchanged(strangers)
        if not collides and kind not in ("refit", "validation"):  # `rlcore runs` does not list those
            assert {path for path in visible(out) if not path.is_dir()} <= strangers.keys()


@pytest.mark.parametrize("kind", sorted(WORK.keys() - {"refit", "validation"}))
def test_removal_leaves_nothing_but_a_folder_that_the_user_made(kind):
    made, given = Path("made").resolve(), Path("given").resolve()
    given.mkdir()
    for out in (made, given):
        WORK[kind][0](out, False)
        remove(out)
    assert (made.exists(), [*given.iterdir()]) == (False, [])


STORED = ["format_1/runs/spdr", "format_1/sweep", *(f"format_2/{x}" for x in ("runs/auto", "tune", "fit", "gate"))]


def stored(name):
    """A checkout gives its files any times, so they get one and the same."""
    out = shutil.copytree(TESTS / "data" / name, Path("around/out").resolve())
    for path in out.rglob("*"):
        os.utime(path, (1e9, 1e9))
    return out


@pytest.mark.parametrize("name", STORED)
def test_a_releases_folder_is_removed_whole(name):
    remove(out := stored(name))
    assert [path.name for path in visible(out)] == ["policy.onnx"] * (name == "format_2/runs/auto")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", STORED)
def test_a_releases_folder_keeps_its_strangers(name, seed):
    strangers = plant(out := stored(name), random.Random(seed), collides=True)
    if "runs" in name:
        with suppress(rlcore.InputError):
            rlcore.resume(out, iterations=3, track=False)
        assert_unchanged(strangers)
    remove(out)
    assert_unchanged(strangers)


def test_a_releases_file_that_may_have_been_edited_is_never_lost():
    page = (out := stored("format_2/runs/auto")) / "report.html"
    page.write_text(edited := page.read_text().replace("<h1>", "<h1>Mine: "))
    copy = shutil.copytree(out, "copy")
    remove(copy)
    rlcore.resume(out, iterations=3, track=False)
    assert Path(copy, "report.html").read_text() == (out / "report.kept-1.html").read_text() == edited
    assert "Mine" not in page.read_text()


def test_an_edited_config_stays_as_it_is_or_is_kept_beside_the_new_one():
    train(Path("run"), False)
    config = Path("run/config.yaml")
    config.write_text(edited := config.read_text().replace("iterations: 1", "iterations: 2  # one was too few"))
    assert (rlcore.resume("run", track=False)["iterations"], config.read_text()) == (2, edited)
    assert rlcore.resume("run", iterations=3, track=False)["iterations"] == 3
    assert Path("run/config.kept-1.yaml").read_text() == edited


def test_an_edited_table_is_refused_before_any_training():
    train(Path("run"), False)
    Path("run/metrics.csv").write_text("mine")
    with pytest.raises(rlcore.InputError, match=r"metrics\.csv has been changed since rlcore wrote it"):
        rlcore.resume("run", iterations=2, track=False)
    assert json.loads(Path("run/summary.json").read_text())["iterations"] == 1


def test_a_crash_in_the_middle_of_a_write_leaves_the_file_rlcores_own():
    begin_record(Path("out"))
    write_atomically(path := Path("out/log.txt"), "one\n")
    with mock.patch("rlcore.support.files.replace_file", side_effect=OSError), pytest.raises(OSError):
        write_atomically(path, "other\n")
    assert is_written(path)
    write_atomically(path, "one\n")
    append(path, "two\n")
    path.write_text("one\ntw")
    assert is_written(path)
    path.write_text("One\ntw")
    assert Note.of(path) and not is_written(path)
    path.write_text("one\n")
    Path("out/.log.txt.rlcore-partial").write_text("half")
    remove_written(Path("out"))
    assert not Path("out").exists()
