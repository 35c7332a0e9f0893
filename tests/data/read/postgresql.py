"""A PostgreSQL server on loopback, which lasts as long as a test module."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg
import pytest

PASSWORD = "s3cret-Pa55"


def find_programs():
    """Debian keeps the server's programs off the path."""
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)]
    if not any(found):
        (pytest.fail if os.environ.get("CI") == "1" else pytest.skip)("PostgreSQL's server is not installed")
    return Path(next(filter(None, found))).resolve().parent


@contextlib.contextmanager
def running_server():
    """Yield the URL of an empty database. The server refuses to run as root, and so runs as nobody then."""
    programs, user = find_programs(), "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="paceline-pg-", dir="/tmp") as folder:
        Path(folder, "password").write_text(PASSWORD)
        for path in (folder, f"{folder}/password") if user else ():
            shutil.chown(path, user)
        options = {
            "user": user,
            "cwd": folder,
            "stdout": subprocess.DEVNULL,
            "env": os.environ | {"LC_ALL": "C"},
        }
        setup = [
            "-D",
            "data",
            "-U",
            "analyst",
            "--pwfile=password",
            "-A",
            "scram-sha-256",
            "-E",
            "UTF8",
            "-N",
        ]
        subprocess.run([programs / "initdb", *setup], check=True, **options)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        settings = ["-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        url = f"postgresql://analyst:{PASSWORD}@127.0.0.1:{port}/postgres"
        with subprocess.Popen(
            [programs / "postgres", *settings], stderr=subprocess.DEVNULL, **options
        ) as server:
            try:
                while not _answers(url):
                    assert server.poll() is None, "PostgreSQL did not start"
                    time.sleep(0.05)
                yield url
            finally:
                server.send_signal(signal.SIGQUIT)


def _answers(url):
    with contextlib.suppress(psycopg.OperationalError), psycopg.connect(url):
        return True
    return False
