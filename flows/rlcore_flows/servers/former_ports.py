"""Remembers the ports that a home's UIs have left, and forwards the links that still lead to them."""

import json
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

from rlcore.support.atomic import replace_file
from rlcore.support.files import read_object
from rlcore.support.home import home
from rlcore_flows.servers.local_server import HOST

MOST_KEPT = 4


def last_address(name: str) -> str | None:
    """Return the address at which this home last served `name`, which is `mlflow` or `prefect`, or None if never."""
    return read_object(home() / f"{name}.json").get("url")


def kept_port(name: str, usual: int) -> int:
    """Return the port at which this home last served `name`, so that stored links still hold, or else `usual`."""
    return urlsplit(last_address(name) or "").port or usual


def former_ports(name: str, left: Iterable[str], now: str) -> list[int]:
    """Note that the UI `name` has `left` these addresses for `now`, and return the latest ports that it has left."""
    file = home() / f"{name}.former.json"
    known = [*(urlsplit(address).port for address in left), *read_object(file).get("ports", ())]
    ports = [port for port in dict.fromkeys(known) if port and port != urlsplit(now).port][:MOST_KEPT]
    replace_file(file, json.dumps({"ports": ports}), durable=False)
    return ports


@contextmanager
def forwarding(ports: Iterable[int], address: Callable[[], str]) -> Iterator[list[int]]:
    """Send browsers from those of `ports` that are free to the same page at `address()`, and yield those ports.

    A browser keeps the part of a link after `#` by itself, which is where MLflow names the run.
    """

    class Redirect(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            # Programs must not take this port for a server, and then write to a home that is not theirs.
            if "text/html" not in self.headers.get("Accept", "") or not self.path.startswith("/"):
                self.send_error(HTTPStatus.GONE, f"rlcore ui has moved to {address()}")
                return
            self.send_response(HTTPStatus.TEMPORARY_REDIRECT)
            self.send_header("Location", address() + self.path)
            self.end_headers()

        def log_message(self, *_: Any) -> None:
            pass

    with ExitStack() as servers:
        held = []
        for port in ports:
            with suppress(OSError):
                server = servers.enter_context(ThreadingHTTPServer((HOST, port), Redirect))
                threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
                servers.callback(server.shutdown)
                held.append(port)
        yield held
