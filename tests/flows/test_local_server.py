"""Joining a local server at the worst moments."""

import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from helpers import wait_for
from servers import PREFECT_PROCESS, answers, processes_of_home

from rlcore.errors import RunError
from rlcore.support.folder_lock import try_lock
from rlcore_flows.servers import local_server
from rlcore_flows.servers.local_server import LocalServer

USER = """
from rlcore_flows.servers.local_server import LocalServer
with LocalServer("toy", "toy_server", 0, "/") as server:
    server.wait()
    print(flush=True)
    input()
"""


@pytest.fixture(autouse=True)
def toy_home(tmp_path, monkeypatch):
    monkeypatch.setenv("RLCORE_HOME", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    monkeypatch.setattr(local_server, "START_SECONDS", 60)
    yield
    wait_for(lambda: not processes_of_home(), 30)


def toy():
    return LocalServer("toy", "toy_server", 0, "/")


def server_pid():
    return json.loads(Path("toy.json").read_text())["pid"]


def other_user(manner):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    user = subprocess.Popen([sys.executable, "-c", USER], env=os.environ | {"TOY_MANNER": manner}, **pipes)
    user.stdout.readline()
    return user


def server_has_seen_no_users():
    with Path("toy.users").open() as users:
        return not try_lock(users, fcntl.LOCK_SH)


def assert_joins_a_new_server():
    old = server_pid()
    with toy() as server:
        assert server_pid() != old
        server.wait()
        assert answers(server.url)


def test_a_server_that_is_stopping_itself_is_not_joined():
    with other_user("keeps its last lock") as user:
        user.kill()
    wait_for(server_has_seen_no_users, 30)
    assert_joins_a_new_server()


def test_a_server_whose_last_user_was_killed_while_stopping_it_is_not_joined():
    with other_user("hangs") as user:
        user.stdin.write(b"\n")
        user.stdin.flush()
        wait_for(Path("hanging").exists, 30)
        user.kill()
    assert_joins_a_new_server()


def test_a_server_that_dies_is_replaced_for_all_its_users_on_the_same_port_if_that_is_free():
    def kill():
        os.kill(server_pid(), signal.SIGKILL)
        wait_for(lambda: not first.alive() and not answers(first.url))

    with toy() as first, toy() as second:
        url = first.url
        kill()
        second.wait()
        assert second.url == url
        kill()
        with socket.create_server(("127.0.0.1", urlsplit(url).port)):
            first.wait()
            second.wait()
        assert first.url == second.url != url
        assert answers(first.url)


def test_a_server_that_cannot_start_is_given_up_on(monkeypatch):
    monkeypatch.setenv("TOY_MANNER", "broken")
    with toy() as server, pytest.raises(RunError, match=r"did not start.*toy\.log"):
        server.wait()
    assert "the database is damaged" in Path("toy.log").read_text()


@pytest.mark.slow
def test_nothing_else_can_take_prefects_port_while_it_starts(tmp_path, monkeypatch):
    """Another home's server would answer the health check there, and would be sent this home's runs."""
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))

    def has_started():
        with pytest.raises(OSError, match="already in use"):
            socket.create_server(("127.0.0.1", urlsplit(server.url).port))
        return server.answers(0.5)

    with LocalServer("prefect", PREFECT_PROCESS, 0, "/api/health") as server:
        wait_for(has_started)
