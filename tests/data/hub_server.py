"""A model hub on loopback, and a process that asks it. The hub's client reads its address only once."""

import contextlib
import hashlib
import http.server
import json
import os
import subprocess
import sys
import threading

COMMIT = "c" * 40
ASK = """
import json, logging, sys
from paceline.data.hub import load_pretrained_info
logging.basicConfig(format="%(message)s")
logging.getLogger("paceline").setLevel("INFO")
exec(sys.argv[1])
answers = []
for expression in sys.argv[2:]:
    try:
        answers.append(eval(expression))
    except Exception as error:
        answers.append(f"{type(error).__name__}: {error}")
print(json.dumps(answers, default=str))
"""


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0].removeprefix("/api/models")
        _, maker, model, *rest = path.split("/")
        if (files := self.server.models.get(name := f"{maker}/{model}")) is None:
            return self.answer(404, code="RepoNotFound")
        if rest[:1] == ["tree"]:
            tree = [{"type": "file", "path": f, "size": len(files[f]), "oid": "e" * 40} for f in files]
            return self.answer(200, json.dumps(tree).encode())
        if rest[:1] != ["resolve"]:
            listing = {"id": name, "sha": COMMIT, "siblings": [{"rfilename": file} for file in files]}
            return self.answer(200, json.dumps(listing).encode())
        if refusal := self.server.refusals.get((name, file := "/".join(rest[2:]))):
            return self.answer(refusal[0], code=refusal[1])
        return self.answer(200, files[file]) if file in files else self.answer(404, code="EntryNotFound")

    do_HEAD = do_GET

    def do_CONNECT(self):
        """As a proxy, it refuses everything."""
        self.answer(403)

    def answer(self, status, body=b"", code=None):
        self.send_response(status)
        headers = {
            "X-Repo-Commit": COMMIT,
            "ETag": hashlib.sha1(body).hexdigest(),
            "Content-Length": len(body),
        }
        for name, value in (headers | ({"X-Error-Code": code} if code else {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    def log_message(self, *_):
        pass


class Hub(http.server.ThreadingHTTPServer):
    def __init__(self, home):
        super().__init__(("127.0.0.1", 0), Handler)
        self.home, self.address = home, f"127.0.0.1:{self.server_port}"
        self.models, self.refusals = {}, {}

    def ask(self, *expressions, setup="", **environment):
        """Return the value or the error of each expression, and all that went to stderr."""
        kept = {k: v for k, v in os.environ.items() if not k.startswith("HF_") and "PROXY" not in k.upper()}
        kept |= {"HF_ENDPOINT": f"http://{self.address}", "HF_HOME": str(self.home)}
        kept |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_XET": "1"}
        command = [sys.executable, "-c", ASK, setup, *expressions]
        done = subprocess.run(command, env=kept | environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout), done.stderr

    def stop_listening(self):
        """The port stays ours, but refuses connections."""
        self.shutdown()
        self.socket.shutdown(0)


@contextlib.contextmanager
def serving(home):
    with Hub(home) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
