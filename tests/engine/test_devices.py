import pytest
import torch

from paceline import PacelineError
from paceline.config.training import Machine
from paceline.engine import devices


@pytest.mark.parametrize(("ranks", "threads"), [(1, 8), (2, 4), (3, 2), (16, 1)])
@pytest.mark.parametrize("under_torchrun", [False, True])
def test_ranks_share_the_usable_cores(under_torchrun, ranks, threads, monkeypatch):
    chosen = []
    monkeypatch.setattr(devices, "usable_cores", lambda: 8)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1 if under_torchrun else 64)
    monkeypatch.setattr(torch, "set_num_threads", chosen.append)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    if under_torchrun:
        monkeypatch.setenv("TORCHELASTIC_RUN_ID", "job")
    devices.place(Machine(device="cpu"))
    assert chosen == [threads]


def test_a_device_that_is_absent_is_refused():
    with pytest.raises(PacelineError, match="no device cuda:99"):
        devices.place(Machine(device="cuda:99"))
