"""What `auto` takes, and what a stated device is refused for."""

import pytest
import torch
from torch import nn

import paceline
from paceline import PacelineError
from paceline.config.training import Machine
from paceline.engine import inference_device, torch_globals
from paceline.engine.flops import is_tiny
from paceline.engine.hardware import Hardware
from paceline.language import numpy_rnn
from tests import samples
from tests.devices.benches import CUDA, MPS, STAND_IN_CUDA, STAND_IN_MPS, heard, on
from tests.engine.models import Line, line_rows

AUTO = {"machine.threads": 1, "log.tensorboard": False}


class Square(nn.Module):
    """Its forward pass is 2 x rows x 100 x 100 operations."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(100, 100)

    def step(self, batch, carry):
        return {"loss": (self.layer(batch).square().sum(), len(batch))}, None


def device_after_fit(model, rows, out, **machine):
    overrides = AUTO | {f"machine.{key}": value for key, value in machine.items()}
    with heard() as said:
        paceline.fit(model, [torch.ones(rows, 100)], out=out, steps=1, overrides=overrides)
    return next(model.parameters()).device.type, said.getvalue()


@on(*CUDA, *MPS)
def test_auto_takes_a_gpu_only_for_a_large_step_and_says_why(bench, folder):
    kind, said = device_after_fit(Square(), 4000, folder / "small")
    assert kind == "cpu" and "Training on cpu: a step of this model is too small" in said
    kind, said = device_after_fit(Square(), 6000, folder / "large")
    assert kind == bench.kind and f"Training on {bench.kind}:0: it works" in said
    kind, said = device_after_fit(Square().to(bench.kind), 2, folder / "moved")
    assert kind == bench.kind and "the model is there already" in said


@pytest.mark.parametrize("sparse", [False, True])
def test_a_large_table_is_work_for_a_gpu_only_if_all_of_it_is_updated(sparse):
    model = Square()
    model.table = nn.Embedding(100_000, 100, sparse=sparse, device="meta")
    model.step = lambda batch, carry: None
    assert is_tiny(model, paceline.array_batches(line_rows(1), batch_size=1)) is sparse


@pytest.mark.parametrize(
    ("answers", "reason"),
    [
        ({"is_available": False}, "a driver too old"),
        (
            {"get_arch_list": ["sm_75", "sm_90a", "compute_90"], "get_device_capability": (6, 1)},
            "Old card has compute capability 6.1, and this build of torch needs 7.5",
        ),
        ({"get_arch_list": []}, "torch cannot compute on cuda:0 ("),
    ],
    ids=["old driver", "old card", "no kernel runs"],
)
@pytest.mark.skipif(torch.cuda.is_available(), reason="the pretended GPU must not work")
def test_a_listed_gpu_that_does_not_work_is_passed_over(
    answers, reason, ticket_run, tmp_path, monkeypatch, caplog
):
    listed = {"device_count": 1, "is_available": True, "get_device_name": "Old card"}
    for name, answer in (listed | answers).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    kind, said = device_after_fit(Square(), 6000, tmp_path / "auto")
    assert kind == "cpu" and reason in said
    with pytest.raises(PacelineError, match=r"machine\.device: .* set machine\.device=cpu"):
        device_after_fit(Square(), 6000, tmp_path / "stated", device="cuda")

    monkeypatch.setattr(inference_device, "MIN_GPU_PARAMETERS", 0)
    caplog.clear()
    assert paceline.load(ticket_run).predict(samples.tickets(1))[0]["team_predicted"] == "billing"
    assert "Predicting stays on cpu" in caplog.text and reason in caplog.text


@on(STAND_IN_MPS)
def test_a_mac_takes_float64_batches_but_no_float64_model(bench, folder):
    batches = [torch.ones(2, 100, dtype=torch.float64)]
    paceline.fit(Square(), batches, out=folder / "a", steps=1, overrides=AUTO | {"machine.device": "mps"})
    batches = paceline.array_batches(line_rows(3), batch_size=3)
    with pytest.raises(PacelineError, match=r"holds float64.*\.float\(\)"):
        paceline.fit(Line(), batches, out=folder / "b", steps=1, overrides={"machine.device": "mps"})
    model = Square()
    model.register_buffer("total", torch.zeros((), dtype=torch.float64))
    kind, said = device_after_fit(model, 6000, folder / "c")
    assert kind == "cpu" and "holds float64" in said


@on(*CUDA, *MPS)
def test_only_a_large_network_is_loaded_onto_a_gpu(bench, folder):
    config = samples.language_config(samples.write_corpus(folder / "corpus.txt", 30), steps=1)
    paceline.train(config, out=folder / "run")
    numpy_rnn.MAX_WEIGHT_BYTES = 0  # or so small a model would write without torch
    with heard() as said:
        expected = paceline.load(folder / "run").generate("the cat", tokens=5, seed=0)
    assert "Predicting on cpu" in said.getvalue() and bench.kind not in said.getvalue()
    with heard() as said, pytest.MonkeyPatch.context() as patch:
        patch.setattr(inference_device, "MIN_GPU_PARAMETERS", 0)
        assert paceline.load(folder / "run").generate("the cat", tokens=5, seed=0) == expected
    assert f"Predicting on {bench.kind}:0" in said.getvalue()


@on(STAND_IN_CUDA)
def test_processes_never_share_a_card(bench, folder):
    def taken(device, gpus):
        torch.cuda.device_count, model, cards = lambda: gpus, Square(), []
        jobs = [paceline.Job(lambda _: cards.append(torch.cuda.current_device()), every=1)]
        overrides, out = AUTO | {"machine.device": device}, folder / f"{device}-{gpus}"
        paceline.fit(model, [torch.ones(6000, 100)], out=out, steps=1, jobs=jobs, overrides=overrides)
        return f"cuda:{cards[0]}" if model.layer.weight.is_cuda else "cpu"

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOCAL_WORLD_SIZE", "2")
        patch.setenv("LOCAL_RANK", "1")
        with pytest.raises(PacelineError, match=r"cuda:1 is one card.*CUDA_VISIBLE_DEVICES"):
            taken("cuda:1", 2)
        with pytest.raises(PacelineError, match="2 processes need a GPU each, and torch sees 1 GPU"):
            taken("cuda", 1)
        assert (taken("cuda", 2), taken("auto", 2), taken("auto", 1)) == ("cuda:1", "cuda:1", "cpu")


def test_a_device_that_is_absent_is_refused():
    with pytest.raises(PacelineError, match="no device cuda:99"), Hardware(Machine(device="cuda:99")):
        pass


@pytest.mark.parametrize(("ranks", "threads"), [(1, 8), (2, 4), (3, 2), (16, 1)])
@pytest.mark.parametrize("under_torchrun", [False, True])
def test_ranks_share_the_usable_cores(under_torchrun, ranks, threads, monkeypatch):
    monkeypatch.setattr("paceline.process.usable_cores", lambda: 8)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1 if under_torchrun else 64)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    if under_torchrun:
        monkeypatch.setenv("TORCHELASTIC_RUN_ID", "job")
    assert torch_globals.thread_count(None) == threads
