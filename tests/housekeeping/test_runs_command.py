import json
import shutil
from functools import partialmethod
from pathlib import Path

import pytest
from helpers import TESTS, cli, config, config_file, contents, train
from servers import mlflow_run, through_prefect, tracking_in_mlflow_itself

import rlcore
from rlcore.jobs.housekeeping import removal
from rlcore.jobs.housekeeping.inventory import find_entries
from rlcore.runs.folder import RunFolder
from rlcore.tracking.store import Store

SMALL = {"iterations": 1, "curriculum": "target"}


def listed(*filters):
    result = cli("runs", *filters)
    assert result.exit_code == 0, result.output
    return [line.split()[0] for line in result.output.splitlines() if " 20" in line]


def remove(*arguments):
    result = cli("runs", *arguments, "--remove", "--yes")
    assert result.exit_code == 0, result.output
    return " ".join(result.output.split())


def stage(run_id):
    return Store().client.get_run(run_id).info.lifecycle_stage


def test_filters_and_a_damaged_label():
    rlcore.run(config(**SMALL), "a", track=False, note="Stiff knees", tags={"robot": "rig"})
    rlcore.run(config(), "b", track=False, tags={"robot": "arm"}, callback=lambda _: False)
    assert listed() == listed("--tag", "robot") == ["a", "b"]
    assert listed("--name", "stiff") == listed("--tag", "robot=rig") == listed("--status", "finished") == ["a"]
    assert (listed("--status", "interrupted"), listed("--older-than", 1)) == (["b"], [])
    with RunFolder("b").writing():
        assert cli("runs", "--remove", "--yes").exit_code == 2
    Path("a/labels.json").write_text("[]")
    assert listed() == ["a", "b"]


def test_removal_leaves_what_rlcore_did_not_write():
    run_id = rlcore.run(config(**SMALL), "run", tags={"junk": ""})["mlflow_run_id"]
    assert cli("evaluate", "run", "--no-prefect", "--points", 2, "--episodes", 4).exit_code == 0
    train(out="run/evaluation/retrained", **SMALL)
    for name in ("plots/figure.png", "evaluation/notes.md", "inputs/target.csv", "notes.md"):
        Path("run", name).write_text("mine")
    mine = {path: data for path, data in contents("run").items() if data == b"mine" or "retrained" in path.parts}
    assert "The folder stays" in remove("--tag", "junk")
    assert (contents("run"), stage(run_id)) == (mine, "deleted")
    experiment = Store().client.get_run(run_id).info.experiment_id
    assert not Store().client.search_logged_models([experiment], f"source_run_id = '{run_id}'")


@pytest.mark.parametrize("original", ["stays", "moves and trains on"])
def test_removing_a_copy_leaves_the_originals_mlflow_run(original):
    run_id = rlcore.run(config(**SMALL), "run")["mlflow_run_id"]
    copy = shutil.copytree("run", "copy")
    if original != "stays":
        assert rlcore.resume(shutil.move("run", "longer"), iterations=2)["mlflow_run_id"] == run_id
        copy = shutil.move("copy", "run")
    remove(copy)
    assert (Path(copy).exists(), stage(run_id)) == (False, "active")


def test_evaluations_are_entries_unless_they_are_part_of_one():
    train(**SMALL)
    quick = {"points": 2, "point_episodes": 2, "episodes": 4}
    rlcore.evaluate("run", track=False, **quick)
    rlcore.evaluate("run", out="run/again", track=False, **quick)
    run_id = rlcore.evaluate("run", ["run", "run"], "pair", **quick)["mlflow_run_id"]
    Path("mine").mkdir()
    for name in ("mine/evaluation.json", "pair/1-run/notes.md"):
        Path(name).write_text('{"policies": [1], "rows": []}')
    assert listed() == ["run", "run/again", "pair"]

    again = contents("run/again")
    removal.remove(find_entries(Path("run"))[0])
    assert contents("run/again") == again
    remove()
    assert sorted(map(str, Path().glob("*/**/*.*"))) == ["mine/evaluation.json", "pair/1-run/notes.md"]
    assert stage(run_id) == "deleted"


def test_the_releases_folders_are_listed_and_its_model_is_not():
    shutil.copytree(TESTS / "data/format_1", "stored")
    entries = find_entries(Path("stored"))
    assert {entry.kind for entry in entries} > {"run"}
    assert not any("mlflow-model" in entry.path.parts for entry in entries)
    remove("stored")
    assert [*Path("stored").rglob("run.json")] == [Path("stored/mlflow-model/run/run.json")]


@pytest.mark.slow
def test_a_study_goes_without_its_neighbours_and_a_copy_without_its_original(prefect_client):
    train(out="study/ppo-seed0", **SMALL)
    neighbour = contents("study/ppo-seed0")
    tune = "tune", config_file(**SMALL), "--trials", 2, "--seeds", 1, "--tag", "junk"
    through_prefect(*tune, "--out", "study")
    Path("study/best").symlink_to("defaults-seed1")
    assert listed() == ["study/ppo-seed0", "study"]
    child = mlflow_run("study/defaults-seed1")
    ids = child.info.run_id, child.data.tags["mlflow.parentRunId"]

    shutil.copytree("study", "copy", symlinks=True)
    through_prefect(*tune, "--out", "copy")
    assert len({json.loads(Path(name, "study.json").read_text())["id"] for name in ("study", "copy")}) == 2
    remove("copy")
    assert [*map(stage, ids)] == ["active"] * 2

    remove("--tag", "junk")
    assert (contents("study"), [*map(stage, ids)]) == (neighbour, ["deleted"] * 2)


def test_the_users_files_stay_although_they_have_our_names():
    own = {"run/policy.onnx": "mine", "run/labels.json": '{"cat": 0}', "paper/report.html": "mine"}
    for name, text in own.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    train(**SMALL)
    assert cli("evaluate", "run", "--points", 0, "--out", "paper", "--no-prefect").exit_code == 0
    assert "not written by rlcore" in " ".join(cli("resume", "run", "--note", "x", "--no-prefect").output.split())
    remove("run", "paper")
    assert {str(x): x.read_text() for x in Path().glob("[rp]*/*")} == own


def test_the_users_files_stay_out_of_mlflow():
    run_id = rlcore.run(config(**SMALL), "run")["mlflow_run_id"]
    for name in ("plots/private.png", "evaluation/real-robot/episodes.csv"):
        Path("run", name).parent.mkdir(parents=True, exist_ok=True)
        Path("run", name).write_text("mine")
    rlcore.evaluate("run", points=2, point_episodes=2, episodes=4)
    Path("uploaded").mkdir()
    assert b"mine" not in contents(Store().client.download_artifacts(run_id, "", "uploaded")).values()
    assert Path("uploaded/evaluation/episodes.csv").exists()


@pytest.mark.parametrize("address", ["location", "models", "runs"])
def test_a_version_registered_by_any_address_keeps_its_files(address):
    run_id, client = rlcore.run(config(**SMALL), "run")["mlflow_run_id"], Store().client
    model = client.get_logged_model(client.get_run(run_id).outputs.model_outputs[0].model_id)
    sources = {"location": model.artifact_location, "models": model.model_uri, "runs": f"runs:/{run_id}/model"}
    client.create_registered_model(f"kept by {address}")
    with tracking_in_mlflow_itself():
        client.create_model_version(f"kept by {address}", sources[address])
    assert "what a registered model came from" in remove("run")
    assert (stage(run_id), client.get_logged_model(model.model_id).status) == ("active", "READY")


def test_removal_looks_past_the_first_page_of_experiments(monkeypatch):
    run_id, client = rlcore.run(config(name="oldest", **SMALL), "run")["mlflow_run_id"], Store().client
    for number in range(3):
        client.create_experiment(f"newer {number}")
    monkeypatch.setattr(
        type(client), "search_experiments", partialmethod(type(client).search_experiments, max_results=2)
    )
    remove("run")
    assert stage(run_id) == "deleted"
