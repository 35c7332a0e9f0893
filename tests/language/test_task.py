import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from paceline.config.language import Recurrent
from paceline.config.training import Train
from paceline.data.array_batches import TokenWindows
from paceline.engine import pytree
from paceline.engine.devices import Placement
from paceline.engine.ranks import Ranks
from paceline.engine.stepper import Stepper
from paceline.language.batches import LanguageBatches
from paceline.language.task import LanguageTask

WORDS = 30


def build(**model):
    torch.manual_seed(0)
    return LanguageTask(Recurrent.model_validate({"hidden": 6, **model}), np.ones(WORDS))


def windows(tokens):
    return {"tokens": tokens[:, :-1], "targets": tokens[:, 1:]}


@pytest.mark.parametrize("kind", ["lstm", "gru"])
def test_windows_with_a_carried_state_equal_the_whole_sequence(kind):
    network, tokens = build(type=kind, layers=2).network, torch.randint(WORDS, (3, 12))
    first, state = network(tokens[:, :5])
    torch.testing.assert_close(torch.cat([first, network(tokens[:, 5:], state)[0]], 1), network(tokens)[0])


def test_the_tuned_step_equals_the_tutorials_plain_loop():
    """Sparse gradients, the fused loss and folded clipping, with gradients that stop at each window's
    edge."""
    task = build(layers=2, tied=False, normalize=False, sparse=True, init=0.5)
    network, embed, lstm, decode = task.network, nn.Embedding(WORDS, 6), nn.LSTM(6, 6, 2), nn.Linear(6, WORDS)
    pairs = [
        (embed.weight, network.embedding.weight),
        (decode.weight, network.output.weight),
        (decode.bias, network.bias),
    ]
    for i, layer in enumerate(network.layers):
        getattr(lstm, f"bias_hh_l{i}").requires_grad_(False).zero_()
        tensors = {"weight_ih": layer.input_weight, "weight_hh": layer.hidden_weight, "bias_ih": layer.bias}
        pairs += [(getattr(lstm, f"{name}_l{i}"), tensor) for name, tensor in tensors.items()]
    for plain, tuned in pairs:
        plain.data.copy_(tuned)
    train = Train.model_validate({"optimizer": {"type": "sgd", "lr": 4.0}, "clip": 0.25})
    stepper, optimizer = (
        Stepper(task, train, Placement(torch.device("cpu")), Ranks()),
        torch.optim.SGD([p for p, _ in pairs], 1.0),
    )
    tokens, state = torch.randint(WORDS, (3, 13)), None
    for step in range(3):
        batch = windows(tokens[:, 4 * step : 4 * step + 5])
        stepper.step(batch, step, 1.0)
        output, state = lstm(embed(batch["tokens"].T), state)
        state = tuple(part.detach() for part in state)
        optimizer.zero_grad()
        (4 * F.cross_entropy(decode(output).flatten(0, 1), batch["targets"].T.flatten())).backward()
        assert nn.utils.clip_grad_norm_([p for p, _ in pairs], 1.0) > 1
        optimizer.step()
    for plain, tuned in pairs:
        torch.testing.assert_close(tuned, plain, rtol=1e-4, atol=1e-5)


def test_weight_drop_trains_the_raw_weights_and_leaves_evaluation_alone():
    task = build(
        weight_drop=0.5, embedding_dropout=0.2, dropout=0.3, locked_dropout=True, activation_penalty=2.0
    )
    batch = windows(torch.randint(WORDS, (4, 9)))
    totals, _ = task.step(batch, None)
    totals["loss"][0].backward()
    assert totals["loss"][0] > totals["cross_entropy"][0]
    assert 0.3 < (task.network.layers[0].hidden_weight.grad != 0).float().mean() < 0.7
    assert task.eval().step(batch, None)[0]["loss"][0] == task.step(batch, None)[0]["loss"][0]


@pytest.mark.parametrize("tied", [True, False])
def test_a_sample_of_every_word_gives_the_full_softmax(tied):
    task, ids = build(tied=tied), np.random.default_rng(0).integers(0, WORDS, 200)
    losses = []
    for sampled in (None, 10_000):
        batches = LanguageBatches(TokenWindows(ids, 4, 5), np.bincount(ids, minlength=WORDS), sampled, 0)
        losses.append(task.step(pytree.as_tensors(batches.batch(0, 1)), None)[0]["loss"][0])
    torch.testing.assert_close(*losses)


def test_the_sampled_sum_estimates_the_whole_sum():
    random = np.random.default_rng(0)
    chances = 1 / np.arange(1, 501)
    ids, values = random.choice(500, 20_000, p=chances / chances.sum()), random.random(500)
    batches = LanguageBatches(TokenWindows(ids, 4, 8), np.bincount(ids, minlength=500), 50, 0)
    samples = [batches.batch(0, i)["_unsliced"] for i in range(len(batches))]
    estimates = [(values[s["words"]] / np.exp(s["log_inclusion_probs"])).sum() for s in samples]
    assert np.mean(estimates) == pytest.approx(values.sum(), rel=0.02)
