"""MLflow's own server on loopback, with a database, in a process that a test can stop."""

import contextlib
import os
import socket
import subprocess
import sys

NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "NO_PROXY": "127.0.0.1"}
# `mlflow server` would import it all twice, and start job runners beside it.
_SERVE = """
import sys
from mlflow.server import app, handlers
from werkzeug.serving import make_server
handlers._get_tracking_store()
server = make_server("127.0.0.1", 0, app, threaded=True, fd=int(sys.argv[1]))
print("ready", flush=True)
server.serve_forever()
"""


class Server:
    def __init__(self, folder):
        self._folder, self._port = folder, 0

    @property
    def url(self):
        return f"http://127.0.0.1:{self._port}"

    def start(self):
        """At the port that it had before, if any."""
        from mlflow import server

        variables = {
            server.BACKEND_STORE_URI_ENV_VAR: f"sqlite:///{self._folder}/mlflow.db",
            server.ARTIFACT_ROOT_ENV_VAR: "mlflow-artifacts:/",
            server.ARTIFACTS_DESTINATION_ENV_VAR: f"{self._folder}/artifacts",
            server.SERVE_ARTIFACTS_ENV_VAR: "true",
        }
        with (
            socket.create_server(("127.0.0.1", self._port)) as listener,
            open(self._folder / "log", "a") as log,
        ):
            self._port = listener.getsockname()[1]
            self._process = subprocess.Popen(
                [sys.executable, "-c", _SERVE, str(listener.fileno())],
                env=os.environ | NO_TELEMETRY | variables,
                pass_fds=[listener.fileno()],
                cwd=self._folder,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        assert self._process.stdout.readline() == b"ready\n", (self._folder / "log").read_text()

    def stop(self):
        with self._process:
            self._process.kill()


@contextlib.contextmanager
def serving(folder):
    server = Server(folder)
    server.start()
    try:
        yield server
    finally:
        server.stop()
