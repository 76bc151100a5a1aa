"""The command `rlcore ui`, which serves the web interfaces of MLflow and Prefect."""

import time
import webbrowser
from contextlib import ExitStack, suppress
from typing import Annotated

import typer

from rlcore.errors import RunError
from rlcore.support.home import MLFLOW_PORT
from rlcore_flows.commands.shared import given_flags
from rlcore_flows.commands.terminal import err, out, show_pairs
from rlcore_flows.servers.choice import PREFECT_PORT, mlflow_ui, prefect_server

Port = Annotated[
    int, typer.Option(min=0, max=65535, metavar="N", help="The port to listen on. If it is taken, a free one is used.")
]


def ui(
    context: typer.Context,
    mlflow_port: Port = MLFLOW_PORT,
    prefect_port: Port = PREFECT_PORT,
    browser: Annotated[bool, typer.Option(help="Open both UIs in a browser, when run from a terminal.")] = True,
) -> None:
    """Serve MLflow's and Prefect's web UIs.

    Both listen on 127.0.0.1 until Ctrl-C. Other commands can train meanwhile.
    """
    err.print("Starting MLflow and Prefect...")
    with ExitStack() as servers:
        prefect = servers.enter_context(prefect_server(prefect_port))
        from rlcore.tracking.store import Store, is_served, tracking_uri

        mlflow = None if is_served(tracking_uri()) else servers.enter_context(mlflow_ui(mlflow_port))
        from prefect import get_client

        from rlcore_flows.abandoned import close_abandoned_runs

        store = Store()
        store.close_abandoned_runs()
        prefect.wait()
        with get_client(sync_client=True) as client:
            close_abandoned_runs(client)
        if mlflow:
            mlflow.wait()
        links = {"MLflow": store.latest_url(), "Prefect": prefect.ui_url}
        for name, local in {"mlflow_port": mlflow, "prefect_port": prefect.local}.items():
            if not local and (flags := given_flags(context, [name])):
                err.print(f"Warning: {flags[0]} has no effect, since your own server is used.", style="yellow")
        show_pairs(links)
        if browser and out.is_terminal:
            for link in links.values():
                webbrowser.open(link)
        if mlflow or prefect.local:
            out.print("Press Ctrl-C to stop.")
            with suppress(KeyboardInterrupt):
                while not mlflow or mlflow.alive():
                    time.sleep(1)
                    if prefect.local:
                        prefect.wait()  # a work pool's schedules may depend on it
                    if prefect.ui_url != links["Prefect"]:
                        links["Prefect"] = prefect.ui_url
                        out.print(f"Prefect has moved to {prefect.ui_url}")
                raise RunError("MLflow's UI has stopped. mlflow.log in RLCORE_HOME says why.")
