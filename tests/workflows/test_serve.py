import re
import signal
import socket
import subprocess
import sys

import httpx

from tests.serving.shipped import exported, language_run


def test_the_command_serves_on_loopback_until_it_is_interrupted():
    arguments = [sys.executable, "-m", "paceline", "serve", exported(language_run()), "--port", "0"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", server.stderr.readline())[0]
            assert httpx.get(f"{url}/health", trust_env=False, timeout=60).json()["status"] == "ok"
            server.send_signal(signal.SIGINT)
            assert server.wait(30) == 130
            assert "Traceback" not in server.stderr.read()
        finally:
            server.kill()


def test_a_port_in_use_is_named(command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        code, _, said = command("serve", language_run(), "--port", port)
    assert code == 2 and f"127.0.0.1:{port}" in said and "--port" in said


def test_a_missing_extra_gives_the_command_that_installs_it(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert 'pip install ".[serve]"' in command("serve", "anywhere")[2]
