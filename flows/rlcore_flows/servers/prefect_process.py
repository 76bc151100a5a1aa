"""The process of the local Prefect server. This is the only module that builds the server from Prefect's internals.

`prefect server start` cannot take a socket that is already bound, so the port would be free during the seconds in which
it starts. A server of another `RLCORE_HOME` can take the port then, pass the health check, and receive this home's
runs. Building the server here also lets it create its database under a lock, and repeat requests that find SQLite busy.
"""

import asyncio
import os
import random
import socket
import traceback
from http import HTTPStatus
from pathlib import Path
from typing import Any

from rlcore.runs.migrate.folders import database_file
from rlcore.support.home import database_url, home, setting_up
from rlcore_flows.servers.local_server import HOST, serve_while_used

BUSY_TRIES = 30


def _patient(app: Any) -> Any:
    """Wrap an ASGI app so that it repeats a request that lost a race for SQLite's write lock, instead of answering 503.

    Repeating is safe, because the request's transaction was rolled back. Left to the clients, each of their few retries
    would wait for seconds.
    """

    async def serve_request(scope: dict, receive: Any, send: Any) -> None:
        if scope["type"] != "http" or scope["method"] == "GET":
            return await app(scope, receive, send)
        request = [await receive()]
        while request[-1].get("more_body"):
            request.append(await receive())
        for tries in range(1, BUSY_TRIES + 1):
            response = await _answer(app, scope, request, receive)
            if response[0]["status"] != HTTPStatus.SERVICE_UNAVAILABLE:
                break
            await asyncio.sleep(random.uniform(0, 0.02 * tries))
        for message in response:
            await send(message)

    return serve_request


async def _answer(app: Any, scope: dict, request: list[dict], receive: Any) -> list[dict]:
    """Replay a buffered request to `app`, and return the messages of its response without sending them."""
    unread, response = list(request), []

    async def replay() -> dict:
        return unread.pop(0) if unread else await receive()

    async def keep(message: dict) -> None:
        response.append(message)

    try:
        await app(dict(scope), replay, keep)
    except Exception:
        if not response:  # Starlette raises again after it has answered with an error
            raise
        if response[0]["status"] != HTTPStatus.SERVICE_UNAVAILABLE:
            traceback.print_exc()
    return response


def _database() -> Path:
    return database_file("prefect.db", sign_of_use="prefect.db.version")


async def _serve(listener: socket.socket) -> None:
    import prefect
    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.server.database import provide_database_interface

    database, migrated = _database(), home() / "prefect.db.version"
    with setting_up(database):
        if not (database.exists() and migrated.exists() and migrated.read_text() == prefect.__version__):
            await provide_database_interface().create_db()
            migrated.write_text(prefect.__version__)
    settings = uvicorn.Config(_patient(create_app(final=True)), log_level="warning", timeout_graceful_shutdown=1)
    await uvicorn.Server(settings).serve([listener])


def serve(listener: socket.socket) -> None:
    """Serve Prefect's API and UI on `listener`, with the database in `RLCORE_HOME`, until the process is stopped."""
    api = f"http://{HOST}:{listener.getsockname()[1]}/api"
    os.environ |= {
        "PREFECT_API_URL": api,
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home() / "prefect" / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": api.removesuffix("/api"),
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": database_url(_database(), "sqlite+aiosqlite"),
        "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
        "PREFECT_SERVER_DATABASE_TIMEOUT": "60",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
        # In memory, a restart would forget the lease on a deployment's one slot and never free it.
        "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
        # Recording task states one at a time costs six times the processor time.
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "200",
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_READ_BATCH_SIZE": "200",
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    }
    asyncio.run(_serve(listener))


if __name__ == "__main__":
    serve_while_used("prefect", serve)
