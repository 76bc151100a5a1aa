"""A scheduled run's pages in Prefect, and its Pause and Resume buttons."""

import os
import signal
from pathlib import Path

import buttons
import pytest
from browsing import shoot
from helpers import bits, launch, summary, train, wait_for
from playwright.sync_api import expect
from servers import through_prefect

from rlcore.runs.folder import RunFolder

pytestmark = pytest.mark.browser
MARKUP = "<img src=x> *starred* [a](b) | piped"


@pytest.fixture
def flow_id(prefect_client):
    buttons.hold()
    gate = "--require-success", 0.9, "--bound", -3
    with Path("serve.log").open("w") as log:
        server = launch("schedule", buttons.gated_config(), *buttons.NEVER, "--name", "watched", *gate, stdout=log)
    try:
        wait_for(lambda: "This command runs them" in Path("serve.log").read_text() or server.poll() is not None)
        yield buttons.start("train/watched")
    finally:
        os.killpg(server.pid, signal.SIGINT)
        server.wait(120)
        through_prefect("schedule", "--remove", "watched")


def press(page, button):
    page.reload()
    page.get_by_role("button", name="Open menu").first.click()
    page.get_by_role("menuitem", name=button).click()
    page.get_by_role("dialog").get_by_role("button", name=button).click()
    expect(page.get_by_text(f"Flow run {button.lower()}d")).to_be_visible()


def test_a_run_is_paused_and_resumed_and_its_page_tells_the_result(flow_id, shared_server, page):
    address = f"{shared_server.removesuffix('/api')}/v2/runs/flow-run/{flow_id}"

    def open_artifact(key):
        page.goto(address)
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_role("heading", name=key, exact=True).click()

    train(out="library")
    buttons.wait_until_held()
    page.goto(address)
    press(page, "Pause")
    buttons.wait_until_it_knows_of_the_pause()
    buttons.release()
    (folder,) = Path("runs").iterdir()
    wait_for(lambda: not RunFolder(folder).is_busy())
    assert (summary(folder)["status"], summary(folder)["iterations"]) == ("interrupted", 1)
    first = (folder / "history.jsonl").read_text()
    buttons.crash_once(MARKUP)
    press(page, "Resume")
    buttons.wait_until(flow_id, "Failed")  # by its gate
    assert (list(Path("runs").iterdir()), bits(folder)) == ([folder], bits("library"))
    assert (folder / "history.jsonl").read_text().startswith(first)

    page.reload()
    page.get_by_role("tab", name="Artifacts").click()
    expect(page.get_by_text("Gate failed").first).to_be_visible()
    page.get_by_role("heading", name="run", exact=True).scroll_into_view_if_needed()
    shoot(page, "prefect-flow-run")
    open_artifact("run")
    expect(page.get_by_role("link", name="Open in MLflow")).to_have_attribute("href", summary(folder)["mlflow_url"])
    for text in (summary(folder)["verdict"], "ppo on gated:Gated", MARKUP):
        expect(page.get_by_text(text).first).to_be_visible()
    shoot(page, "prefect-overview")
    open_artifact("optimizer-log")
    expect(page.get_by_role("columnheader", name="KL to target")).to_be_visible()
    expect(page.get_by_role("row")).to_have_count(1 + 3)
    shoot(page, "prefect-optimizer")
    open_artifact("evaluation")
    expect(page.get_by_role("table").first).to_be_visible()
    shoot(page, "prefect-evaluation")
