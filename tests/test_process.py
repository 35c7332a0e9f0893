import gc
import os
import sys

import pytest

from paceline import process
from paceline.process import usable_cores, usable_memory


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "350000 100000"}, 3),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu.max": "6400000 100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_cores_follow_the_affinity_mask_and_the_quota(files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content + "\n")
    assert usable_cores(tmp_path) == cores


def test_a_containers_memory_counts(tmp_path):
    (tmp_path / "memory.max").write_text("1000\n")
    assert usable_memory(tmp_path) == 1000


def test_a_second_run_in_the_command_freezes_no_garbage(monkeypatch):
    monkeypatch.setattr(process, "_tuned", True)
    monkeypatch.setitem(sys.modules, "torch", sys.modules.get("torch", sys))
    before = gc.get_freeze_count()
    with process.freeze_imports():
        pass
    assert gc.get_freeze_count() == before and gc.isenabled()
