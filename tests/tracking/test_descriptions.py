"""What a run's page in MLflow says, and where its links lead."""

import json
import uuid
from pathlib import Path

from helpers import summary, wait_for
from servers import mlflow_run
from tracked import interrupt, resume, start

import rlcore
from rlcore.runs.crashes import record_crash
from rlcore.runs.folder import RunFolder
from rlcore.support.written import is_written
from rlcore.tracking.links import Links
from rlcore.tracking.results import live_links, publish
from rlcore.tracking.store import Store

NOTE = "mlflow.note.content"


def description():
    return mlflow_run("run").data.tags[NOTE]


def gate(bound):
    rlcore.evaluate("run", points=0, episodes=40, require_success=0.05, bound=bound)


def listed_by(url):
    """The ids of the runs in the saved view that `url` opens."""
    client, experiment = Store().client, url.split("/experiments/")[1].split("/")[0]
    view = client.get_experiment(experiment).tags[f"mlflow.sharedViewState.{url.split('viewStateShareKey=')[1]}"]
    return {run.info.run_id for run in client.search_runs([experiment], json.loads(view)["searchFilter"])}


def test_the_mark_of_a_gate_follows_it_and_keeps_the_users_name():
    def marks():
        run = mlflow_run("run")
        return run.info.run_name, run.data.tags.get("rlcore.gate"), run.data.tags[NOTE].partition(":**")[0]

    Store().client.update_run(start()["mlflow_run_id"], name="mine")
    assert marks() == ("mine", None, "**Result")
    gate(1e6)
    assert marks() == ("[gate failed] mine", "failed", "**Gate failed")
    gate(-1e6)
    assert marks() == ("mine", "passed", "**Gate passed")
    gate(1e6)
    interrupt({"iterations": 3}, after=2)
    assert marks() == ("mine", "withdrawn", "**Gate withdrawn")


def test_a_crash_shows_with_its_cause_while_the_run_goes_on(monkeypatch):
    def watch(_, record):
        if record:
            record_crash(RunFolder("run"), "train-policy", "the <licence> server is away")
            wait_for(lambda: "the &lt;licence&gt; server is away" in description())

    monkeypatch.setattr("rlcore.tracking.mirror.SYNC_SECONDS", 0.05)
    start(watch=watch)
    tags = mlflow_run("run").data.tags
    assert (tags["rlcore.crashes"], tags["rlcore.last_crash"]) == ("1", "the <licence> server is away")


def test_the_description_is_renewed_around_what_users_wrote_in_it():
    first, client = start(note="a *first* note"), Store().client
    note, result, *rest = description().split("\n\n")
    assert (note, f"{first['target_return']:.4g}" in result) == (r"a \*first\* note", True)
    code = "```\nx\n\n\ny\n```"
    client.set_tag(
        first["mlflow_run_id"], NOTE, "\n\n".join([code, note, result, f"{rest[0]} On the old rig.", "Last."])
    )
    second = resume({"iterations": 2}, note="a second note")
    assert description().startswith(f"{code}\n\n{rest[0]} On the old rig.\n\nLast.\n\na second note\n\n**Result:**")
    assert result not in description()
    assert f"{second['target_return']:.4g}" in description()

    client.set_tag(first["mlflow_run_id"], NOTE, long := "x" * 7900)
    resume()
    assert description().startswith(f"{long}\n\n**Result:**")
    assert len(description()) <= 8000


def test_studies_and_evaluations_of_the_same_name_link_to_their_own_runs():
    store, own = Store(), {}
    for _ in range(2):
        study = publish("twins", uuid.uuid4().hex, "rivals", view=("rivals", [("metrics", "held_out/mean")], True))
        tags = {"mlflow.parentRunId": study["mlflow_run_id"]}
        own[study["mlflow_url"]] = {store.open_run("twins", uuid.uuid4().hex, "seed 0", tags).info.run_id}
    assert len(own) == 2
    assert {url: listed_by(url) for url in own} == own

    start(track=False)
    first, second = (rlcore.evaluate("run", ["run", "run"], out=f"{x}/test", points=0, episodes=2) for x in "ab")
    for folder, results in (("a/test", first), ("b/test", second)):
        runs = store.runs_anywhere(f"tags.`rlcore.evaluation` = '{Path(folder).resolve()}'")
        assert listed_by(results["mlflow_url"]) == {run.info.run_id for run in runs}
        assert results["mlflow_run_id"] in live_links(Path(folder), "evaluation")["MLflow"]


def test_only_links_to_this_homes_runs_are_moved(monkeypatch):
    ours, theirs = (f"http://127.0.0.1:4200/flow-runs/flow-run/{uuid.uuid4()}" for _ in range(2))
    run_id = start(tags={"prefect.url": ours})["mlflow_run_id"]
    start(out="other", tags={"prefect.url": theirs})
    Store().client.set_tag(run_id, NOTE, f"Mine.\n\n{description()}")
    monkeypatch.setattr("rlcore.tracking.links.mlflow_ui_url", lambda: "http://127.0.0.1:5123")
    monkeypatch.setattr(Store, "runs_anywhere", lambda *_: [mlflow_run("run"), mlflow_run("other")])
    links = Links(Store(), "http://127.0.0.1:4321", ours.endswith)
    links.mend_all()

    moved = ours.replace(":4200/", ":4321/")
    assert summary("run")["mlflow_url"].startswith("http://127.0.0.1:5123/#/experiments/")
    assert is_written(Path("run/summary.json"))
    assert ":5123/" in Path(Store().client.download_artifacts(run_id, "summary.json")).read_text()
    assert (mlflow_run("run").data.tags["prefect.url"], mlflow_run("other").data.tags["prefect.url"]) == (moved, theirs)
    foreign = f"http://127.0.0.1:5000/#/experiments/1/runs/{uuid.uuid4().hex}"
    assert links.moved(foreign) == foreign
    resume()
    assert (description().count("/flow-runs/flow-run/"), moved in description()) == (1, True)
