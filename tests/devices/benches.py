"""The devices that a check can run on: a stand-in, or the hardware itself if this machine has it."""

import contextlib
import importlib
import io
import logging
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from paceline import notices
from paceline.engine import devices
from tests.reliability.forks import Fork

PINNED = re.search(r"^torch==([\d.]+)", (Path(__file__).parents[2] / "constraints.txt").read_text(), re.M)[1]


@dataclass(frozen=True)
class Bench:
    kind: str
    is_real: bool

    def __str__(self):
        return self.kind if self.is_real else f"stand-in {self.kind}"

    def run(self, check, *arguments):
        """Calls `check(self, *arguments)`, which fails by raising. A stand-in needs a process of its own."""
        if self.is_real:
            if self.kind != "cpu":
                _skip_unless_working(self.kind)
            check(self, *arguments)
            return
        if sys.platform != "linux" or torch.__version__ != f"{PINNED}+cpu":
            pytest.skip(f"the stand-in leans on the C++ layout of torch {PINNED}+cpu for Linux")
        code, _, said = Fork(_on_stand_in, self, check, arguments).wait()
        assert code == 0, said

    @contextlib.contextmanager
    def forbidding_waits(self):
        """Fails if the host waits for the CUDA device."""
        if self.is_real:
            torch.cuda.set_sync_debug_mode("error")
            try:
                yield
            finally:
                torch.cuda.set_sync_debug_mode("default")
        else:
            from tests.devices.stand_in import waits

            waits.clear()
            yield
            if waits:
                raise RuntimeError(f"called a synchronizing CUDA operation at {dict(waits)}")


def _skip_unless_working(kind):
    try:
        devices.requested_device(kind)
    except devices.UnusableDevice as reason:
        pytest.skip(str(reason))


def _on_stand_in(bench, check, arguments):
    from tests.devices import stand_in

    stand_in.install(bench.kind)
    check(bench, *arguments)


CPU = Bench("cpu", is_real=True)
STAND_IN_CUDA, STAND_IN_MPS = Bench("cuda", is_real=False), Bench("mps", is_real=False)
CUDA = [STAND_IN_CUDA, pytest.param(Bench("cuda", is_real=True), marks=pytest.mark.hardware)]
MPS = [STAND_IN_MPS, pytest.param(Bench("mps", is_real=True), marks=pytest.mark.hardware)]


@contextlib.contextmanager
def heard():
    """Paceline's notices. A stand-in's process has no `caplog`."""
    handler, level = logging.StreamHandler(said := io.StringIO()), notices.logger.level
    notices.logger.addHandler(handler)
    notices.logger.setLevel(logging.INFO)
    try:
        yield said
    finally:
        notices.logger.removeHandler(handler)
        notices.logger.setLevel(level)


def on(*benches):
    """Makes a test of a check, which is then given each bench and a folder."""

    def as_test(check):
        def test(bench, tmp_path):
            bench.run(_named, check.__module__, check.__name__, tmp_path)

        test.check = check
        return pytest.mark.parametrize("bench", benches, ids=str)(test)

    return as_test


def _named(bench, module, name, folder):
    getattr(importlib.import_module(module), name).check(bench, folder)
