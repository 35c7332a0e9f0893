"""The faster products of each kind of CPU. Any CPU runs them all, if slowly."""

import json
from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import paceline
from paceline.config.training import Machine
from paceline.engine import flops, precision
from paceline.engine.devices import CPU
from paceline.engine.flops import FlopCounter
from paceline.engine.hardware import Hardware
from paceline.engine.optimizers import orthogonalize
from paceline.engine.precision import Processor
from paceline.nn import int8
from paceline.nn.kernels.softmax_loss import plain_softmax_loss, softmax_loss
from paceline.nn.recurrent import RecurrentLayer
from tests import samples

ZEN_5 = Processor(bfloat16=True, onednn=True, int8_weight_limit=127)
needs_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch lacks oneDNN")


@pytest.fixture
def zen_5(monkeypatch):
    monkeypatch.setattr(precision, "processor", lambda: ZEN_5)


@pytest.fixture
def onednn_calls(monkeypatch):
    monkeypatch.setattr(precision, "MIN_ONEDNN_FLOPS", 1000)
    spy = mock.Mock(wraps=torch.ops.mkldnn._linear_pointwise)
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", spy)
    return spy


@pytest.mark.parametrize(
    ("instructions", "expected"),
    [
        ("avx2 sse4a", Processor(False, False, 63)),  # Zen 3
        ("avx2 sse4a avx512_f avx512_vnni avx512_bf16", ZEN_5),
        ("avx2 avx512_f avx512_vnni", Processor(False, False, 127)),  # Ice Lake
        ("avx2 avx512_f avx512_vnni avx512_bf16", Processor(False, False, 127)),  # Cooper Lake
        ("avx2 avx512_f avx512_vnni avx512_bf16 amx_bf16", Processor(True, False, 127)),  # Sapphire Rapids
        ("neon bf16", Processor()),
    ],
)
def test_the_products_follow_from_the_instruction_set(instructions, expected):
    assert Processor.of({"amx_bf16": False} | dict.fromkeys(instructions.split(), True)) == expected


class Stepping(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def step(self, batch, carry):
        return {"loss": (self.layer(batch)[0].sum(), len(batch))}, None


@pytest.mark.parametrize(
    ("cpu", "asked", "layer", "rows", "expected"),
    [
        (ZEN_5, "auto", nn.Linear(500, 500), 101, (True, True)),
        (ZEN_5, "auto", nn.Linear(500, 500), 99, (False, False)),
        (ZEN_5, "float32", nn.Linear(500, 500), 101, (False, True)),
        (ZEN_5, "auto", RecurrentLayer(500, 128), 101, (True, True)),
        (ZEN_5, "auto", RecurrentLayer(500, 127), 101, (False, False)),
        (Processor(), "auto", nn.Linear(500, 500), 101, (False, False)),
    ],
)
def test_only_large_products_on_a_suitable_cpu_leave_the_default(
    cpu, asked, layer, rows, expected, monkeypatch
):
    monkeypatch.setattr(precision, "processor", lambda: cpu)
    batches = mock.Mock(batch=lambda *_: torch.zeros(1, rows, 500))
    with Hardware(Machine(device="cpu", precision=asked)) as hardware:
        placement = hardware.place(Stepping(layer), batches)
        assert (placement.mixed_precision, placement.uses_onednn) == expected
        assert not hardware.place(Stepping(layer), batches, has_custom_step=True).mixed_precision


@needs_onednn
@pytest.mark.parametrize(
    "product",
    [
        lambda x, w, b: F.linear(x, w, b),
        lambda x, w, b: F.linear(x.view(2, 6, 16).transpose(0, 1), w, None),
        lambda x, w, b: torch.mm(x, w.T),
        lambda x, w, b: torch.addmm(b, x, w.T),
        lambda x, w, b: torch.addmm(b, x, w.T, beta=2, alpha=-3),
        lambda x, w, b: torch.baddbmm(b, x.view(2, 6, 16), torch.stack([w.T, -w.T]), beta=0.5),
        lambda x, w, b: softmax_loss(x, w, b, torch.arange(12)),
        lambda x, w, b: x.sum() + w.sum() + b.sum() + orthogonalize(w.detach()[None], 4),
    ],
)
def test_onednn_gives_torchs_own_values_and_gradients(product, onednn_calls):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((12, 16), (20, 16), (20,))]

    def results(uses_onednn):
        with precision.float32_mode(uses_onednn):
            output = product(*inputs)
        return output, *torch.autograd.grad(output.square().sum(), inputs, allow_unused=True)

    expected = results(False)
    assert not onednn_calls.called
    torch.testing.assert_close(results(True), expected, rtol=1e-3, atol=1e-3)
    assert onednn_calls.called


@needs_onednn
def test_products_through_onednn_are_counted(monkeypatch):
    monkeypatch.setattr(precision, "MIN_ONEDNN_FLOPS", 1000)
    with FlopCounter() as counter, precision.float32_mode(True):
        nn.Linear(16, 20)(torch.ones(12, 16, requires_grad=True)).sum().backward()
    assert counter.count == 3 * 2 * 12 * 16 * 20


def test_a_wide_lstm_and_the_softmax_in_bfloat16_are_near_float32_and_return_it(zen_5):
    torch.manual_seed(0)
    lstm, output = RecurrentLayer(16, 128), nn.Linear(128, 50)
    x, targets = torch.randn(6, 100, 16), torch.randint(50, (600,))

    def results(loss_function):
        states, carry = lstm(x)
        loss = loss_function(states.flatten(0, 1), output.weight, output.bias, targets)
        return states, *carry, loss, *torch.autograd.grad(loss, [*lstm.parameters(), *output.parameters()])

    expected = results(plain_softmax_loss)
    with precision.mixed_precision_mode(CPU):
        actual = results(softmax_loss)
    for rounded, exact in zip(actual, expected, strict=True):
        assert rounded.dtype == torch.float32 and 0 < (rounded - exact).norm() < 0.03 * exact.norm()


@pytest.mark.skipif(not precision.processor().int8_weight_limit, reason="this CPU has no fast int8")
def test_int8_sums_do_not_saturate_at_the_largest_weights_and_inputs():
    network, x = nn.Sequential(nn.Linear(256, 256, bias=False)).requires_grad_(False), torch.ones(8, 256)
    network[0].weight.fill_(1)
    with int8.quantize_to_int8(network, precision.processor().int8_weight_limit):
        assert network(x).numpy() == pytest.approx(256, rel=0.01)


@needs_onednn
@pytest.mark.parametrize("asked", ["auto", "float32"])
def test_a_run_records_its_arithmetic_and_resumes_exactly(
    asked, zen_5, onednn_calls, tmp_path, monkeypatch, stop_at
):
    monkeypatch.setattr(flops, "WORTH_A_CAST", 1000)
    monkeypatch.setattr(precision, "MIN_BFLOAT16_LSTM", 8)
    config = samples.language_config(samples.write_corpus(tmp_path / "corpus.txt"), steps=6)
    overrides = {"machine.precision": asked, "machine.device": "cpu", "checkpoint.every": 1}
    unbroken = paceline.train(config, out=tmp_path / "unbroken", overrides=overrides)
    with stop_at(3), pytest.raises(KeyboardInterrupt):
        paceline.train(config, out=tmp_path / "resumed", overrides=overrides)
    resumed = paceline.train(config, out=tmp_path / "resumed", overrides=overrides)
    assert resumed.resumed_from_step and resumed.final_weights_sha256 == unbroken.final_weights_sha256
    machine = json.loads((tmp_path / "resumed/analysis.json").read_text())["machine"]
    assert (machine["precision"], machine["products"]) == ("bfloat16" if asked == "auto" else asked, "onednn")
    monkeypatch.setattr(precision, "processor", Processor)
    plain = paceline.train(config, out=tmp_path / "plain", overrides=overrides)
    assert unbroken.valid["loss"] == pytest.approx(plain.valid["loss"], rel=0.01)
