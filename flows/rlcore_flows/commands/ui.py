"""The command `rlcore ui`, which serves the web interfaces of MLflow and Prefect."""

import time
import webbrowser
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer

from rlcore.errors import InputError, RunError
from rlcore.support.home import MLFLOW_PORT, mlflow_ui_url
from rlcore_flows.commands.shared import given_flags
from rlcore_flows.commands.terminal import err, out, show_pairs
from rlcore_flows.servers.choice import mlflow_ui, prefect_server
from rlcore_flows.servers.former_ports import former_ports, forwarding, kept_port, last_address

NAMES = {"mlflow": "MLflow", "prefect": "Prefect"}

Port = Annotated[
    int | None,
    typer.Option(
        min=0,
        max=65535,
        metavar="N",
        help="The port to listen on. Default: the same as last time. If it is taken, a free one is used.",
    ),
]


def ui(
    context: typer.Context,
    folder: Annotated[
        Path | None, typer.Argument(metavar="[FOLDER]", help="A run, study, fit or evaluation whose pages to open.")
    ] = None,
    mlflow_port: Port = None,
    prefect_port: Port = None,
    browser: Annotated[bool, typer.Option(help="Open both UIs in a browser, when run from a terminal.")] = True,
    forward: Annotated[bool, typer.Option(help="Forward links from the ports that the UIs had before.")] = True,
) -> None:
    """Serve MLflow's and Prefect's web UIs.

    Both listen on 127.0.0.1 until Ctrl-C. Other commands can train meanwhile. If a UI has moved to another port, the
    links that rlcore has stored are rewritten.
    """
    from rlcore.runs.manifests import kind_of

    kind = kind_of(folder) if folder else None
    if folder and not kind:
        raise InputError(f"{folder} holds no run, study, fit or evaluation. `rlcore runs` lists those.")
    mlflow_port = kept_port("mlflow", MLFLOW_PORT) if mlflow_port is None else mlflow_port
    left = {address: name for name in NAMES if (address := last_address(name))}
    err.print("Starting MLflow and Prefect...")
    with ExitStack() as servers:
        prefect = servers.enter_context(prefect_server(prefect_port))
        from rlcore.tracking.results import live_links
        from rlcore.tracking.store import Store, is_served, tracking_uri

        mlflow = None if is_served(tracking_uri()) else servers.enter_context(mlflow_ui(mlflow_port))
        from prefect import get_client

        from rlcore_flows.abandoned import close_abandoned_runs
        from rlcore_flows.links import mend_links

        store = Store()
        store.close_abandoned_runs()
        prefect.wait()
        with get_client(sync_client=True) as client:
            close_abandoned_runs(client)
        if mlflow:
            mlflow.wait()
        local: dict[str, Callable[[], str]] = {"mlflow": mlflow_ui_url} if mlflow else {}
        local |= {"prefect": lambda: prefect.ui_url} if prefect.local else {}
        for name in NAMES:
            if name not in local and (flags := given_flags(context, [f"{name}_port"])):
                err.print(f"Warning: {flags[0]} has no effect, since your own server is used.", style="yellow")
        if local:
            left |= mend_links(store, prefect, [folder] if folder else [])
        links = {"MLflow": store.latest_url(), "Prefect": prefect.ui_url}
        links |= live_links(folder, kind) if folder and kind else {}
        show_pairs(links)
        _forward(servers, local, left, forward)
        if browser and out.is_terminal:
            for link in links.values():
                webbrowser.open(link)
        if local:
            out.print("Press Ctrl-C to stop.")
            with suppress(KeyboardInterrupt):
                address = prefect.ui_url
                while not mlflow or mlflow.alive():
                    time.sleep(1)
                    if prefect.local:
                        prefect.wait()  # a work pool's schedules may depend on it
                    if prefect.ui_url != address:
                        mend_links(store, prefect, [])
                        former_ports("prefect", [address], address := prefect.ui_url)
                        out.print(f"Prefect has moved to {address}")
                raise RunError("MLflow's UI has stopped. mlflow.log in RLCORE_HOME says why.")


def _forward(servers: ExitStack, local: Mapping[str, Callable[[], str]], left: Mapping[str, str], wanted: bool) -> None:
    """Note the addresses that `local` UIs have `left` and, if `wanted`, forward from them while `servers` lasts."""
    for name, address in local.items():
        former = former_ports(name, [earlier for earlier, ui in left.items() if ui == name], address())
        if wanted and (held := servers.enter_context(forwarding(former, address))):
            out.print(f"Links to {NAMES[name]}'s earlier port {', '.join(map(str, held))} are forwarded.")
