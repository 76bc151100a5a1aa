"""A local server that takes long over dying, as a large one does on a busy machine."""

import os
import signal
import subprocess
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler

from rlcore.support.home import home
from rlcore_flows.servers.local_server import serve_while_used


class Healthy(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(HTTPStatus.OK)
        self.end_headers()


def serve(listener):
    manner = os.environ.get("TOY_MANNER")
    if manner == "broken":
        raise SystemExit("the database is damaged")
    listener.set_inheritable(False)
    if manner == "keeps its last lock":  # the helper inherits it, and ends two seconds after this process
        helper = ["sh", "-c", "cat; sleep 2"]
        _ = subprocess.Popen(helper, stdin=subprocess.PIPE, close_fds=False, start_new_session=True)

    def hang(*_):
        listener.close()
        (home() / "hanging").touch()
        time.sleep(600)

    if manner == "hangs":
        signal.signal(signal.SIGTERM, hang)
    while True:
        connection, address = listener.accept()
        with connection:
            Healthy(connection, address, None)


if __name__ == "__main__":
    serve_while_used("toy", serve)
