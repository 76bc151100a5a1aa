"""The reports of runs, fits and reward nets, as a colleague sees them on a laptop."""

import math
import shutil
from pathlib import Path
from unittest import mock

import mlflow
import pytest
import rigs
from browsing import shoot
from helpers import SLIDER, cli, config_file, summary
from playwright.sync_api import expect

import rlcore
from rlcore.runs.folder import RunFolder
from rlcore.support.yaml_file import dump_yaml
from rlcore.tracking.store import tracking_uri
from rlcore.training.reports import plots

pytestmark = pytest.mark.browser

GREEN, RED, BLUE = "rgb(42, 138, 87)", "rgb(192, 57, 43)", "rgb(31, 111, 178)"
LEARNS = {"learner.learning_rate": 0.01, "iterations": 8, "evaluation.every": 3, "evaluation.episodes": 40}
TWO = {"mass": {"range": [0.5, 2]}, "drag": {"range": [0.1, 1]}}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages") / "run"
    rlcore.run(SLIDER | {"parameters": TWO}, folder, LEARNS | {"evaluation.keep": "last"}, track=False)
    return folder


def visit(page, folder, name, colour):
    """Open a report, which must have this colour and fit the screen, and return its verdict's paragraphs."""
    page.goto(Path(folder, "report.html").resolve().as_uri())
    shoot(page, name, full_page=True)
    expect(page.locator(".verdict")).to_have_css("border-left-color", colour)
    assert page.evaluate(
        "[...document.querySelectorAll('html, table, pre')].every(x => x.scrollWidth <= x.clientWidth)"
    )
    return page.locator(".verdict p")


def test_a_run_leads_with_its_gate_and_shows_its_failures_until_it_trains_on(page, trained):
    shutil.copytree(trained, "run")
    run_id = rlcore.resume("run")["mlflow_run_id"]
    rlcore.evaluate("run", points=5, point_episodes=8, episodes=60)
    found = rlcore.evaluate("run", out="elsewhere", search=True, episodes=300, bound=-6, require_success=0.95)
    lines = visit(page, "run", "run-failed-gate", RED)
    expect(lines.first).to_contain_text(f"Gate failed: It fails in {found['failure_rate']['failures']} of")
    expect(lines.filter(has_text="Where it breaks")).to_contain_text("worst case")
    expect(page.get_by_alt_text("Where it fails")).to_be_visible()
    copy = mlflow.MlflowClient(tracking_uri()).download_artifacts(run_id, "report.html", ".")
    assert Path(copy).read_text() == Path("run/report.html").read_text()

    (table,) = page.locator("table", has=page.locator("th", has_text="worst tenth")).all()
    figure = f"{summary('run')['target_return']:.4g}"
    expect(table.locator("td").first).to_contain_text(figure)
    expect(lines.filter(has_text="Result")).to_contain_text(f"returns {figure} on the target")

    rlcore.resume("run", {"iterations": 9})
    expect(visit(page, "run", "run-withdrawn-gate", BLUE).first).to_contain_text("Gate withdrawn")
    expect(page.get_by_alt_text("Where it fails")).to_have_count(0)


def test_the_learning_curve_ends_on_the_runs_policy(trained):
    result, history = summary(trained), RunFolder(trained).journal.history()
    (axes,) = plots.learning_curve.__wrapped__(history, result, None, "", ()).axes
    curves = {line.get_label(): line.get_xydata().tolist() for line in axes.lines}
    assert axes.get_xlabel() == "training steps"
    assert curves["interim evaluations on the target"][-1][0] < result["train_steps"]
    assert curves["the run's policy"] == [[result["train_steps"], result["target_return"]]]


@pytest.mark.parametrize("kind", ["spdr", "currot", "doraemon", "adr", "auto"])
def test_a_run_without_a_bound_of_the_users_claims_nothing(page, kind):
    with mock.patch("rlcore.curricula.bounded.choose_bound", return_value=-100):  # which any policy meets
        done = cli("train", config_file(LEARNS, curriculum=kind, parameters=TWO), "--out", "run", "--no-prefect")
    assert done.exit_code == 0, done.output
    result = visit(page, "run", f"run-{kind}", BLUE).first
    expect(result).to_contain_text("A random policy returns")
    tags = mlflow.MlflowClient(tracking_uri()).get_run(summary("run")["mlflow_run_id"]).data.tags
    assert summary("run")["target_return"] > -100
    assert "meets" not in done.output + result.inner_text() + tags["rlcore.verdict"]


def test_a_run_that_crashed_says_so_with_the_cause(page):
    def crash(_, record):
        if record:
            raise OSError("the <licence> server is away")

    with pytest.raises(OSError, match="licence"):
        rlcore.run(SLIDER, "run", watch=crash, track=False)
    rlcore.resume("run", track=False)
    lines = visit(page, "run", "run-crashed", GREEN)
    expect(lines.filter(has_text="Crashes")).to_contain_text("the <licence> server is away")


def test_a_fit_that_misses_its_log_says_that_first(page):
    Path("rig.xml").write_text(rigs.XML)
    ranges = {name: rigs.XML_RANGES[name] for name in ("body.rod.mass", "joint.hinge.armature")}
    columns = ["shoulder_pitch_encoder_deg", "velocity"]
    Path("rig.yaml").write_text(dump_yaml(rigs.config("rig.xml", ranges, state=columns)))
    log = rigs.noisy(rigs.swing(seconds=3, damping=0.4, start=2.5))
    log[columns[0]] = log.pop("position") * 180 / math.pi
    done = cli("fit", "rig.yaml", rigs.save("log.csv", log), "--out", "fitted", "--no-prefect")
    assert done.stdout.startswith("This fit misses its log."), done.output
    client = mlflow.MlflowClient(tracking_uri())
    newest = client.search_runs([client.get_experiment_by_name("rig fits").experiment_id])[0]
    assert newest.data.tags["mlflow.note.content"].startswith("**Result:** This fit misses its log.")
    expect(visit(page, "fitted", "fit-missed", RED).first).to_contain_text("This fit misses its log.")
    for title in ("body.rod.mass (kg)", "velocity (rad/s)", "shoulder_pitch_encoder_deg (converted to rad)"):
        expect(page.get_by_role("cell", name=title, exact=True)).to_be_visible()


def test_a_fit_that_predicts_a_held_out_log_is_green(page):
    logs = [rigs.save(f"log{seed}.csv", rigs.noisy(rigs.swing(seed, seconds=3), seed)) for seed in range(3)]
    rlcore.fit(rigs.config(), logs[:2], "fitted", holdout=logs[2], track=False)
    expect(visit(page, "fitted", "fit-good", GREEN).first).not_to_contain_text("misses")


def test_a_reward_net_that_is_wrong_somewhere_fails(page):
    Path("net.pt").write_text("")
    reward = {"path": "net.pt", "type": "toys:slider_reward", "options": {"kind": "light only"}}
    cli("rewards", "validate", config_file(reward=reward, parameters=TWO), "--out", "checked", "--no-prefect")
    expect(visit(page, "checked/1-net", "reward-net", RED).first).to_contain_text("Failed")
