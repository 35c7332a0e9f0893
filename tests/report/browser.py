"""Headless Chromium, driven over its debugging pipe."""

import base64
import contextlib
import itertools
import json
import os
import select
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

WAIT_SECONDS = 60
WIDTHS, HEIGHT = (1280, 390), 720
PROGRAMS = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)
# Chromium reads commands on descriptor 3 and answers on 4.
_WITH_PIPES = (
    "import os, sys; os.dup2(0, 3); os.dup2(1, 4); os.dup2(2, 1); os.execv(sys.argv[1], sys.argv[1:])"
)


class Browser:
    def __init__(self, process):
        self._process, self._ids, self._unread, self._events = process, itertools.count(1), b"", []
        self._session = {}
        target = self.send("Target.createTarget", url="about:blank")["targetId"]
        self._session = self.send("Target.attachToTarget", targetId=target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.send(f"{domain}.enable")

    def send(self, method, **params):
        message = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while (reply := self._receive()).get("id") != message["id"]:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def open(self, url):
        self._events.clear()
        self.send("Page.navigate", url=url)
        while not self._seen("Page.loadEventFired"):
            self._receive()

    def go_back(self):
        self._events.clear()
        self.evaluate("history.back()")
        while not self._seen("Page.loadEventFired"):
            self._receive()

    def evaluate(self, expression):
        reply = self.send("Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def wait_for(self, condition):
        self.evaluate(
            f"new Promise(done => (function look() {{ ({condition}) ? done() : setTimeout(look, 5); }})())"
        )

    def resize(self, width):
        self._width = width
        self.send(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=HEIGHT,
            deviceScaleFactor=1,
            mobile=width < 500,
        )

    def fits(self):
        """Whether the page needs no scrolling sideways."""
        return self.evaluate("document.documentElement.scrollWidth") <= self._width

    def is_on_screen(self, selector):
        """Whether the first line of the first such element can be read without scrolling."""
        top = self.evaluate(f"document.querySelector({selector!r}).getBoundingClientRect().top")
        return -1 <= top <= HEIGHT - 16

    def photograph(self, name, is_whole=True):
        if folder := os.environ.get("PACELINE_SHOTS"):
            height = self.evaluate("document.documentElement.scrollHeight")
            clip = {"x": 0, "y": 0, "width": self._width, "height": height, "scale": 1}
            shot = self.send(
                "Page.captureScreenshot", **{"clip": clip, "captureBeyondViewport": True} if is_whole else {}
            )
            Path(folder, f"{name}.png").write_bytes(base64.b64decode(shot["data"]))

    def complaints(self):
        kinds = ("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")
        return [event for kind in kinds for event in self._seen(kind)]

    def requests(self):
        urls = [event["request"]["url"] for event in self._seen("Network.requestWillBeSent")]
        return [url for url in urls if not url.startswith("data:")]

    def _seen(self, method):
        return [event["params"] for event in self._events if event.get("method") == method]

    def _receive(self):
        pipe = self._process.stdout
        while b"\0" not in self._unread:
            assert select.select([pipe], [], [], WAIT_SECONDS)[0], "Chromium did not answer"
            part = os.read(pipe.fileno(), 1 << 20)
            assert part, "Chromium ended"
            self._unread += part
        message, _, self._unread = self._unread.partition(b"\0")
        self._events.append(json.loads(message))
        return self._events[-1]


@contextlib.contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, PROGRAMS)), None)
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("install Chromium to test the pages")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        flags = [
            *("--headless", "--remote-debugging-pipe", "--disable-gpu", f"--user-data-dir={profile}"),
            *("--disable-background-networking", "--no-first-run", "--no-proxy-server"),
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            *(["--no-sandbox"] if os.geteuid() == 0 else []),
        ]
        command = [sys.executable, "-c", _WITH_PIPES, program, *flags]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, **pipes) as process:
            try:
                yield Browser(process)
            finally:
                process.terminate()
