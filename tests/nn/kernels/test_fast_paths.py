"""Each fast path against its plain twin, in outputs and in gradients."""

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from paceline.nn.hierarchical import HierarchicalEncoder
from paceline.nn.kernels import piecewise, softmax_loss, weighted_sum
from paceline.nn.kernels.dropout import dropout, linear_relu_dropout, plain_linear_relu_dropout
from paceline.nn.kernels.pooling import max_pool, plain_max_pool
from paceline.nn.sequences import BiLSTM, WordVectors, group_by_length


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_twins(fast, plain, leaves):
    results = []
    for function in (fast, plain):
        output = function()
        weights = torch.linspace(0.5, 1.5, output.numel()).view(output.shape)
        gradients = torch.autograd.grad((output * weights).sum(), leaves)
        results.append([output, *(gradient.to_dense() for gradient in gradients)])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("tokens", "scale"), [(7, 1), (600, 1), (7, 300)], ids=["small", "blocks", "underflow"]
)
def test_fused_softmax_loss_equals_plain(tokens, scale, monkeypatch):
    monkeypatch.setattr(softmax_loss, "BLOCK_ELEMENTS", 1)
    leaves = [(torch.randn(tokens, 5) * scale), torch.randn(13, 5), torch.randn(13)]
    leaves, targets = [leaf.double().requires_grad_() for leaf in leaves], torch.randint(13, (tokens,))
    assert_twins(
        lambda: softmax_loss.softmax_loss(*leaves, targets).float(),
        lambda: softmax_loss.plain_softmax_loss(*leaves, targets),
        leaves,
    )


def test_a_target_whose_chance_underflows_has_its_true_loss():
    weight = torch.tensor([[200.0], [0.0]], requires_grad=True)
    assert (
        softmax_loss.softmax_loss(torch.ones(1, 1), weight, torch.zeros(2), torch.tensor([1])).item() == 200
    )


def test_piecewise_look_up_equals_plain():
    slopes = torch.randn(3, 2 * piecewise.MIN_LOOKUP_BINS, 4, requires_grad=True)
    ranks = torch.cat([torch.rand(3, 20), torch.tensor([[0.0, 0.5, 1.0]] * 3)], 1)
    assert_twins(
        lambda: piecewise.piecewise(ranks, slopes), lambda: piecewise.plain_piecewise(ranks, slopes), [slopes]
    )


def test_a_layer_fused_with_its_dropout_equals_plain():
    layer, x = nn.Linear(5, 30), torch.randn(2, 40, 5, requires_grad=True)

    def with_one_mask(function):
        torch.manual_seed(1)
        return function(layer, x, 0.3)

    assert_twins(
        lambda: with_one_mask(linear_relu_dropout),
        lambda: with_one_mask(plain_linear_relu_dropout),
        [x, *layer.parameters()],
    )


def test_sparse_ngram_sum_equals_plain():
    table = torch.randn(20, 4, requires_grad=True)
    ids, weights = torch.randint(20, (6, 9), dtype=torch.int32), torch.rand(6, 9) * (torch.rand(6, 9) > 0.3)
    weights[[0, 5]] = 0
    assert_twins(
        lambda: weighted_sum.weighted_sum(table, ids, weights),
        lambda: weighted_sum.plain_weighted_sum(table, ids, weights),
        [table],
    )


def test_ngram_sum_of_only_empty_rows_has_a_zero_gradient():
    table = torch.randn(3, 2, requires_grad=True)
    weighted_sum.weighted_sum(table, torch.zeros(2, 1, dtype=torch.int32), torch.zeros(2, 1)).sum().backward()
    assert not table.grad.to_dense().any()


def test_pooling_as_an_image_equals_plain():
    states, real = (
        torch.randn(5, 3, 4, requires_grad=True),
        torch.arange(5)[:, None] < torch.tensor([2, 5, 1]),
    )
    assert_twins(lambda: max_pool(states, real), lambda: plain_max_pool(states, real), [states])


@pytest.mark.parametrize("pooled", [False, True])
def test_two_one_way_lstms_equal_a_packed_bidirectional_one(pooled):
    ours, stock = BiLSTM(3, 4), nn.LSTM(3, 4, bidirectional=True)
    for layer, suffix in ((ours.ahead, "l0"), (ours.back, "l0_reverse")):
        layer.bias.data.normal_()
        sources = (layer.input_weight, layer.hidden_weight, layer.bias, layer.hidden_bias)
        for name, source in zip(("weight_ih", "weight_hh", "bias_ih", "bias_hh"), sources, strict=True):
            getattr(stock, f"{name}_{suffix}").data.copy_(source)
    x, lengths = torch.randn(5, 3, 3, requires_grad=True), torch.tensor([2, 5, 1])
    real = torch.arange(5)[:, None] < lengths

    def plain():
        packed = stock(pack_padded_sequence(x, lengths, enforce_sorted=False))[0]
        padded = pad_packed_sequence(packed, padding_value=-9.0 * pooled)[0]
        return padded.max(0).values if pooled else padded

    assert_twins(
        lambda: ours.pooled(x, real) if pooled else ours(x, real) * real[..., None],
        plain,
        [x],
    )


@pytest.mark.parametrize("attention", [False, True])
def test_sentences_in_length_groups_equal_padded_ones(attention):
    encoder = HierarchicalEncoder(WordVectors(30, 4, 0, 0, False, 1), 3, attention)
    lengths = torch.tensor([90, 0, *([2] * 20), 40, 0, 41])
    sentences = torch.randint(2, 30, (len(lengths), 90)) * (torch.arange(90) < lengths[:, None])
    assert len(group_by_length(sorted(lengths[lengths > 0].tolist(), reverse=True))) > 1
    assert_twins(
        lambda: encoder.read_grouped(sentences)[0][lengths > 0],
        lambda: encoder.read_padded(sentences)[0][lengths > 0],
        [encoder.words.weight, *encoder.word_level.parameters()],
    )


@pytest.mark.parametrize("share", [0.1, 0.65])
def test_dropout_drops_its_share_and_keeps_the_mean(share):
    dropped = dropout(torch.ones(400, 501), share, training=True)
    assert (dropped == 0).float().mean().item() == pytest.approx(share, abs=0.005)
    assert dropped.mean().item() == pytest.approx(1, abs=0.01)
    locked = dropout(torch.ones(5, 200), share, training=True, locked=True)
    assert (locked == locked[0]).all()
