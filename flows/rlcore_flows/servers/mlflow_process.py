"""The process that serves MLflow's UI for the SQLite store in `RLCORE_HOME`."""

import os
import socket
import subprocess
import sys

from rlcore.support.home import home
from rlcore_flows.servers.local_server import HOST, serve_while_used


def serve(listener: socket.socket) -> None:
    """Run `mlflow server` on the port of `listener` until it ends."""
    from rlcore.tracking.store import Store

    store, port = Store(), listener.getsockname()[1]
    listener.close()  # MLflow binds the port itself
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--backend-store-uri", store.uri]
    command += ["--default-artifact-root", (home() / "artifacts").as_uri(), "--no-serve-artifacts"]
    # MLflow's defaults start 16 processes and take 2.6 GB.
    command += ["--host", HOST, "--port", str(port), "--workers", "1"]
    environment = {**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    subprocess.run(command, env=environment, close_fds=False, check=False)


if __name__ == "__main__":
    serve_while_used("mlflow", serve)
