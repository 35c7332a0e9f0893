"""The faster products of each kind of CPU. Any CPU runs them all, if slowly."""

import json
from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import paceline
from paceline.config.training import Machine
from paceline.engine import cpu_kernels, flops, precision
from paceline.engine.devices import CPU
from paceline.engine.hardware import Hardware
from paceline.engine.precision import Processor
from paceline.nn import int8
from paceline.nn.kernels.softmax_loss import plain_softmax_loss, softmax_loss
from paceline.nn.recurrent import RecurrentLayer
from tests import samples

ZEN_5 = Processor(bfloat16=True, onednn=True, int8_weight_limit=127)


@pytest.fixture
def zen_5(monkeypatch):
    monkeypatch.setattr(precision, "processor", lambda: ZEN_5)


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


@pytest.mark.skipif(not precision.processor().onednn, reason="this CPU keeps torch's default product")
def test_float32_products_go_through_onednn_and_are_not_rounded(capfd):
    left, right = torch.randn(2, 2, 200, 200, generator=torch.Generator().manual_seed(0))
    before = torch.backends.mkldnn.matmul.fp32_precision
    with torch.backends.mkldnn.verbose(1), precision.float32_mode():
        products = left @ right, F.linear(left[0], right[0].T)
    assert capfd.readouterr().out.count("exec,cpu,matmul") == 2
    assert torch.backends.mkldnn.matmul.fp32_precision == before
    exact = (left.double() @ right.double()).float()
    torch.testing.assert_close(products, (exact, exact[0]), rtol=0, atol=2e-4)


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2d(16, 8, (3, 2), (2, 1), (1, 0)),
        nn.Conv2d(16, 8, 1, bias=False),
        nn.Conv2d(3, 8, 3, padding=1),
        nn.Conv2d(16, 8, 3, groups=2),
        nn.Conv2d(16, 8, 3, dilation=2),
        nn.Conv2d(16, 8, 3, padding="same"),
    ],
    ids=str,
)
def test_a_convolution_in_bfloat16_has_the_gradients_of_float32(layer, zen_5):
    x = torch.randn(4, layer.in_channels, 9, 7, requires_grad=True)

    def results(output):
        return output, *torch.autograd.grad(output.float().square().sum(), [x, *layer.parameters()])

    with precision.mixed_precision_mode(CPU):
        output = layer(x)
    for rounded, exact in zip(results(output), results(layer(x)), strict=True):
        assert 0 < (rounded - exact).norm() < 0.03 * exact.norm()


@pytest.mark.parametrize(
    "options",
    [
        {"is_causal": True, "enable_gqa": True},
        {"attn_mask": torch.arange(7) < torch.tensor([3, 7]).view(2, 1, 1, 1), "scale": 0.1},
        {"attn_mask": torch.linspace(0, 2, 49).view(7, 7).tril().log()[1:].repeat(2, 1)[:7]},
    ],
    ids=["causal", "padded", "biased"],
)
@pytest.mark.parametrize("limit", [10, 1000])
def test_attention_in_bfloat16_is_near_torchs_in_float32(options, limit, zen_5, monkeypatch):
    monkeypatch.setattr(cpu_kernels, "MAX_ATTENTION_SCORES", limit)
    heads = (4, 2, 2) if "enable_gqa" in options else (4, 4, 4)
    inputs = [torch.randn(2, count, 7, 8, requires_grad=True) for count in heads]

    def results(output):
        return output, *torch.autograd.grad(output.float().square().sum(), inputs)

    with precision.mixed_precision_mode(CPU):
        output = F.scaled_dot_product_attention(*inputs, **options)
    assert ("Attention" in output.grad_fn.name()) == (limit == 10)
    expected = results(F.scaled_dot_product_attention(*inputs, **options))
    for rounded, exact in zip(results(output), expected, strict=True):
        assert 0 < (rounded - exact).norm() < 0.03 * exact.norm()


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


@pytest.mark.parametrize("asked", ["auto", "float32"])
def test_a_run_records_its_arithmetic_and_resumes_exactly(asked, zen_5, tmp_path, monkeypatch, stop_at):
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
