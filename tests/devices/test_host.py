"""The program that calls Paceline is left as it was."""

import random

import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset

import paceline
from tests import samples
from tests.devices.benches import CPU, CUDA, MPS, heard, on
from tests.engine.models import Tied


def settings():
    generators = [torch.default_generator, *torch.cuda.default_generators]
    return {
        "threads": torch.get_num_threads(),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "benchmark": torch.backends.cudnn.benchmark,
        "device": torch.cuda.current_device() if torch.cuda.is_available() else None,
        "torch": [generator.get_state().tolist() for generator in generators],
        "numpy": np.random.get_state()[1].tolist(),
        "python": random.getstate(),
    }


@on(CPU, *CUDA, *MPS)
def test_train_fit_and_load_leave_the_host_as_they_found_it(bench, folder):
    config = samples.text_config(samples.write_csv(folder / "a.csv", samples.tickets(20)), steps=1)
    machine = {"machine.device": bench.kind, "machine.threads": torch.get_num_threads() + 1}
    ids, model, seen = torch.zeros(4, 3, dtype=torch.long), Tied(), []
    if bench.kind == "cuda":
        torch.zeros(1, device="cuda")  # so that its generator exists
        torch.cuda.set_device(torch.cuda.device_count() - 1 if bench.is_real else 3)
        machine["machine.device"] = "cuda:0"
    before = settings()

    paceline.train(config, out=folder / "run", overrides=machine | {"machine.deterministic": False})
    assert settings() == before
    paceline.load(folder / "run", overrides=machine).predict(samples.tickets(1))
    assert settings() == before

    def look_and_fail(view):
        seen.append(settings())
        raise LookupError

    with pytest.raises(LookupError):
        jobs = [paceline.Job(look_and_fail, every=1)]
        paceline.fit(
            model, TensorDataset(ids, ids), out=folder / "fit", steps=1, jobs=jobs, overrides=machine
        )
    assert settings() == before
    assert seen[0]["threads"] == before["threads"] + 1
    assert seen[0]["deterministic"] == (bench.kind == "cuda")


class Recording(torch.nn.Module):
    """Notes in each backward pass whether torch is strict, and whether fused attention is allowed."""

    def __init__(self, repeats):
        super().__init__()
        self.weight, self.repeats, self.seen = torch.nn.Parameter(torch.ones(())), repeats, []
        self.register_buffer("calls", torch.zeros(()))

    def step(self, batch, carry):
        self.calls += self.training
        loss = (self.weight * batch[0]).sum()
        if self.seen and not self.repeats:  # torch has no deterministic put_ on any device
            torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))
        if loss.requires_grad:
            loss.register_hook(self.note)
        return {"loss": (loss, len(batch[0]))}, None

    def note(self, gradient):
        self.seen.append((torch.get_deterministic_debug_mode(), torch.backends.cuda.flash_sdp_enabled()))


@on(*CUDA)
def test_a_cuda_step_is_strictly_deterministic_unless_torch_has_no_kernel_for_it(bench, folder):
    settings = {
        "machine.device": "cuda",
        "train.accumulate": 2,
        "train.batch_size": 4,
        "train.optimizer.type": "sgd",
    }
    strict, lenient, rows = Recording(True), Recording(False), TensorDataset(torch.arange(4.0))
    with heard() as said:
        for model in (strict, lenient):
            out = folder / str(model.repeats)
            paceline.fit(model, rows, out=out, steps=2, overrides=settings)
    assert strict.seen == [(2, True)] * 4
    assert lenient.seen == [(2, True)] + [(1, False)] * 4
    assert said.getvalue().count("no deterministic CUDA kernel for put_") == 1
    # The refused step left nothing behind, though its first slice had gone through.
    assert (lenient.weight.item(), lenient.calls.item()) == (strict.weight.item(), strict.calls.item())
