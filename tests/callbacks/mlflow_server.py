"""MLflow's own server on loopback, with a database, in a process that a test can take off the network."""

import contextlib
import os
import subprocess
import sys

NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "NO_PROXY": "127.0.0.1"}
# `mlflow server` would import it all twice, and start job runners beside it. Starting takes seconds, so an
# outage closes the port and keeps the process. Each line of input opens or closes it.
_SERVE = """
import sys, threading
import sqlalchemy
from mlflow.server import app, handlers
from werkzeug.serving import make_server
sqlalchemy.event.listen(sqlalchemy.Engine, "connect", lambda db, _: db.execute("PRAGMA synchronous = OFF"))
handlers._get_tracking_store()
port = 0
while sys.stdin.readline():
    server = make_server("127.0.0.1", port, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    print(port := server.port, flush=True)
    sys.stdin.readline()
    server.shutdown()
    server.server_close()
    print(port, flush=True)
"""


class Server:
    def __init__(self, process, log):
        self._process, self._log = process, log
        self.url = f"http://127.0.0.1:{self._switch()}"

    def stop(self):
        """Close the port, so that connections are refused."""
        self._switch()

    def start(self):
        """Listen again at the same port."""
        self._switch()

    def _switch(self):
        print(file=self._process.stdin, flush=True)
        port = self._process.stdout.readline().strip()
        assert port.isdigit(), self._log.read_text()
        return port


@contextlib.contextmanager
def serving(folder):
    from mlflow import server

    variables = {
        server.BACKEND_STORE_URI_ENV_VAR: f"sqlite:///{folder}/mlflow.db",
        server.ARTIFACT_ROOT_ENV_VAR: "mlflow-artifacts:/",
        server.ARTIFACTS_DESTINATION_ENV_VAR: f"{folder}/artifacts",
        server.SERVE_ARTIFACTS_ENV_VAR: "true",
    }
    with (
        open(folder / "log", "w") as log,
        subprocess.Popen(
            [sys.executable, "-c", _SERVE],
            env=os.environ | NO_TELEMETRY | variables,
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as process,
    ):
        try:
            yield Server(process, folder / "log")
        finally:
            process.kill()
