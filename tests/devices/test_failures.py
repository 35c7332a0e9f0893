"""Running out of memory, and an error in one of several processes."""

import functools
import os

import pytest
import torch

import paceline
from paceline import PacelineError
from paceline.engine.ranks import join_process_group
from paceline.rows.models.network.task import SupervisedTask
from tests import samples
from tests.devices.benches import CUDA, on
from tests.engine.models import QUIET, Line, line_rows
from tests.reliability import forks

EXHAUSTED = {
    "cuda": torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total of"),
    "mps": RuntimeError(
        "MPS backend out of memory (MPS allocated: 9 GiB). Tried to allocate 2.00 GiB on a pool"
    ),
}


class Greedy(Line):
    """From its third step on, it has no memory for more than so many rows at a time."""

    def __init__(self, most_rows, fail):
        super().__init__()
        self.most_rows, self.fail, self.calls = most_rows, fail, 0

    def step(self, batch, carry):
        self.calls += 1
        if self.calls > 2 and len(batch["x"]) > self.most_rows:
            self.fail()
        return super().step(batch, carry)


def throw(error, *_):
    raise error


@pytest.mark.parametrize("kind", ["cuda", "mps", "cpu"])
def test_the_remedy_for_running_out_of_memory_resumes_the_run_with_the_same_batches(kind, tmp_path):
    fail = functools.partial(throw, EXHAUSTED[kind]) if kind in EXHAUSTED else lambda: torch.empty(1 << 58)
    batches, whole = paceline.array_batches(line_rows(16), batch_size=8), Line()
    settings = QUIET | {"checkpoint.every": 1, "train.accumulate": 1}
    paceline.fit(whole, batches, out=tmp_path / "whole", steps=4, overrides=settings)

    place = "This machine" if kind == "cpu" else "The GPU"
    with pytest.raises(PacelineError, match=rf"{place} ran out of memory when.* train\.accumulate=2: "):
        paceline.fit(Greedy(4, fail), batches, out=tmp_path / "run", steps=4, overrides=settings)
    model, settings = Greedy(4, fail), settings | {"train.accumulate": 2}
    run = paceline.fit(model, batches, out=tmp_path / "run", steps=4, overrides=settings)
    assert run.resumed_from_step == 2
    torch.testing.assert_close(model.weight, whole.weight)


@on(CUDA[1])
def test_a_real_gpu_that_runs_out_of_memory_gets_the_remedy(bench, folder):
    model = Greedy(4, lambda: torch.empty(1 << 42, device="cuda"))
    batches = paceline.array_batches(line_rows(16), batch_size=8)
    with pytest.raises(PacelineError, match=r"The GPU ran out of memory when.* train\.accumulate=2: "):
        paceline.fit(model, batches, out=folder, steps=4, overrides=QUIET | {"machine.device": "cuda"})


def test_thinner_slices_are_not_offered_where_they_cannot_help(ticket_run, tmp_path, monkeypatch):
    fail = functools.partial(throw, EXHAUSTED["cuda"])
    otherwise = r"asked for 2\.00 GiB more\. Stop other programs that use it, or set machine\.device=cpu"
    with pytest.raises(PacelineError, match=otherwise):
        batches = paceline.array_batches(line_rows(4), batch_size=1)
        paceline.fit(Greedy(0, fail), batches, out=tmp_path, steps=4, overrides=QUIET)
    monkeypatch.setattr(SupervisedTask, "forward", fail)
    with pytest.raises(PacelineError, match=otherwise):
        paceline.load(ticket_run).predict(samples.tickets(1))


def add_up_what_gloo_refuses():
    with join_process_group() as ranks:
        ranks.gather(None)  # or one could fail and leave while the other still connects
        ranks.all_reduce_sum(torch.zeros(2, dtype=torch.uint16))


def test_a_fault_in_an_exchange_is_not_called_lost_contact():
    for code, _, said in forks.group(2, add_up_what_gloo_refuses):
        assert code == 1 and "Invalid scalar type" in said and "lost contact" not in said


class FailsInRankOne(torch.nn.Linear):
    def __init__(self, inputs, outputs, message):
        super().__init__(inputs, outputs)
        self.message = message

    def forward(self, x):
        if os.environ["RANK"] == "1":
            raise RuntimeError(self.message)
        return super().forward(x)


@pytest.mark.parametrize(
    ("message", "exit_code", "shown"),
    [
        ("a fault of its own", 1, "RuntimeError: a fault of its own"),
        (str(EXHAUSTED["cuda"]), 2, "Error: Process 1: The GPU ran out of memory"),
    ],
    ids=["any error", "out of memory"],
)
def test_the_first_process_shows_the_error_of_another(message, exit_code, shown, tmp_path):
    config = samples.text_config(samples.write_csv(tmp_path / "a.csv", samples.tickets(20)))
    layer = {"type": f"{__name__}:FailsInRankOne", "arguments": {"message": message}}
    config["heads"] = {"team": {"layer": layer}}
    code, _, said = forks.Fork(forks.train, config, tmp_path / "run", None, "--processes=2").wait()
    assert code == exit_code and shown in said and "lost contact" not in said, said
