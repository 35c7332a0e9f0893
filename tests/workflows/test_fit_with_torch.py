"""`fit` with what a PyTorch user already has: a DataLoader, torch's optimizers, and code that changes."""

import functools
import multiprocessing
import os
import random
import signal

import pytest
import torch
from torch import nn, optim
from torch.nn.utils.rnn import pad_sequence
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader, Dataset, DistributedSampler, WeightedRandomSampler

import paceline
from paceline.engine.code_hash import hash_code
from paceline.engine.loaders import LoaderBatches
from tests.engine.models import ONE_BATCH, QUIET, Counter
from tests.reliability import forks, runs


class Sentences(Dataset):
    def __init__(self, is_noisy=False):
        self.is_noisy = is_noisy

    def __len__(self):
        return 14

    def __getitem__(self, row):
        noise = random.randrange(3) + int(torch.randint(3, ())) if self.is_noisy else 0
        return 1 + (torch.arange(2 + row % 5) * row + noise) % 8, row % 2


def pad(items):
    tokens, labels = zip(*items, strict=True)
    return pad_sequence(tokens, batch_first=True), torch.tensor(labels)


class Reader(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.output = nn.Embedding(9, 8), nn.Linear(8, 2)
        self.layer = nn.TransformerEncoderLayer(8, 2, 8, dropout, batch_first=True)

    def step(self, batch, carry):
        tokens, labels = batch
        states = self.layer(self.embed(tokens), src_key_padding_mask=tokens == 0)
        loss = nn.functional.cross_entropy(self.output(states[:, 0]), labels, reduction="sum")
        return {"loss": (loss, len(labels))}, None


def sgd(parameters):
    return optim.SGD([{"params": parameters[:2], "lr": 0.3}, {"params": parameters[2:]}], 0.1, momentum=0.9)


def chained(optimizer):
    parts = [lr_scheduler.LinearLR(optimizer, total_iters=3), lr_scheduler.MultiStepLR(optimizer, [4, 6])]
    return lr_scheduler.SequentialLR(optimizer, parts, [3])


@pytest.mark.parametrize(
    ("build", "schedule", "every"),
    [
        (lambda p: optim.AdamW(p, eps=1e-3), lambda o: lr_scheduler.OneCycleLR(o, 0.02, total_steps=12), 1),
        (sgd, lambda o: lr_scheduler.LambdaLR(o, lambda epoch: 0.5**epoch), "1 epoch"),
        (lambda p: optim.Adagrad(p, eps=1e-3), chained, 1),
        (sgd, lambda o: lr_scheduler.ReduceLROnPlateau(o, patience=0, threshold=0.9), "1 epoch"),
    ],
)
def test_a_stopped_fit_ends_on_the_weights_of_a_plain_loop(build, schedule, every, tmp_path):
    loader, plain = DataLoader(Sentences(), 4, collate_fn=pad), Reader()
    scheduler = schedule(optimizer := build(list(plain.parameters())))
    for _ in range(3):
        for batch in loader:
            total, count = plain.step(batch, None)[0]["loss"]
            optimizer.zero_grad()
            (total / count).backward()
            nn.utils.clip_grad_norm_(plain.parameters(), 0.5)
            optimizer.step()
            rate = optimizer.param_groups[0]["lr"]
            if every == 1:
                scheduler.step()
        if isinstance(scheduler, lr_scheduler.ReduceLROnPlateau):
            scheduler.step(sum(plain.step(batch, None)[0]["loss"][0].item() for batch in loader) / 14)
        elif every != 1:
            scheduler.step()
    ends = []
    options = {"optimizer": build, "scheduler": schedule, "scheduler_every": every, "valid": loader}
    options["jobs"] = [paceline.Job(lambda view: ends.append(view.model.embed.weight.detach().clone()), 12)]
    options["overrides"] = QUIET | {"train.clip": 0.5, "train.accumulate": 2, "log.every": 1}
    runs.stop_at(6, lambda: paceline.fit(Reader(), loader, out=tmp_path, epochs=3, **options))
    assert paceline.fit(Reader(), loader, out=tmp_path, epochs=3, **options).resumed_from_step == 6
    torch.testing.assert_close(ends[-1], plain.embed.weight, atol=2e-5, rtol=0)
    assert [r["metrics"]["lr"] for r in runs.records(tmp_path) if r["split"] == "train"][-1] == rate
    assert not torch.allclose(ends[-1], Reader().embed.weight, atol=1e-3)


def fit_with_workers(out, workers, trap=None):
    multiprocessing.current_process().daemon = False
    os.setpgrp()
    if trap == signal.SIGKILL:
        forks.signal_in_step(7)
    # A cluster's SIGTERM reaches the workers too.
    stop = paceline.Job(lambda view: trap == signal.SIGTERM and view.step == 9 and os.killpg(0, trap), 1)
    options = {
        "collate_fn": pad,
        "num_workers": workers,
        "multiprocessing_context": "fork" if workers else None,
    }
    paceline.fit(
        Reader(dropout=0.1),
        DataLoader(Sentences(is_noisy=True), 4, shuffle=True, **options),
        valid=DataLoader(Sentences(is_noisy=True), 3, **options),
        out=out,
        epochs=4,
        jobs=[stop],
        optimizer=optim.AdamW,
        scheduler=lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 16),
        overrides=QUIET | {"checkpoint.every": 3},
    )
    assert not multiprocessing.active_children()


def test_killed_with_two_workers_it_resumes_as_an_unbroken_run_without_any(tmp_path):
    whole = forks.Fork(fit_with_workers, tmp_path / "whole", 0)
    for trap, code in ((signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 143), (None, 0)):
        ended = forks.Fork(fit_with_workers, tmp_path / "broken", 2, trap).wait()
        assert ended[0] == code, ended[2]
    assert whole.wait()[0] == 0
    assert runs.outcome(tmp_path / "broken") == runs.outcome(tmp_path / "whole")


class Buckets:
    """A batch sampler as people write them, which shuffles its own list in place."""

    def __init__(self, length=3):
        self.batches, self.length = [[0, 1], [2, 3, 4], [5]], length

    def __len__(self):
        return self.length

    def __iter__(self):
        random.shuffle(self.batches)
        return iter(self.batches)


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({"batch_size": 4, "shuffle": True}, range(6)),
        ({"batch_size": None, "shuffle": True, "generator": torch.Generator().manual_seed(1)}, range(6)),
        ({"batch_sampler": Buckets()}, range(6)),
        ({"batch_size": 2, "sampler": DistributedSampler(range(6), 1, 0)}, range(6)),
        ({"sampler": WeightedRandomSampler([1, 0, 1, 0, 1, 0], 3, replacement=False)}, [0, 2, 4]),
    ],
)
def test_each_epoch_has_the_samplers_rows_in_an_order_that_any_step_can_find(options, rows):
    def read(*epochs):
        batches = LoaderBatches(DataLoader(range(6), **options), seed=0, repeats_epoch=False)
        return [
            [
                row
                for i in range(len(batches))
                for row in torch.as_tensor(batches.batch(e, i)).view(-1).tolist()
            ]
            for e in epochs
        ]

    orders = read(*range(6))
    assert all(sorted(order) == list(rows) for order in orders) and len(set(map(tuple, orders))) > 2
    assert read(5, 2) == [orders[5], orders[2]]


def test_a_sampler_that_misstates_its_length_is_filled_up_with_a_warning(caplog):
    batches = LoaderBatches(DataLoader(range(6), batch_sampler=Buckets(4)), seed=0, repeats_epoch=False)
    assert batches.batch(1, 3).tolist() == batches.batch(1, 0).tolist()
    assert caplog.text.count("another number of batches") == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batches": Sentences()}, "DataLoader with a collate_fn"),
        ({"batches": DataLoader(range(6), sampler=DistributedSampler(range(6), 2, 0))}, "leave rows out"),
        ({"batches": DataLoader(range(6), 2), "overrides": {"train.batch_size": 3}}, "replaces train.batch"),
        ({"optimizer": optim.SGD(Counter().parameters())}, "a function that builds the optimizer"),
        ({"optimizer": lambda _: optim.SGD(Counter().parameters())}, "not this model's"),
        ({"optimizer": optim.LBFGS}, "needs a closure"),
        ({"optimizer": optim.SGD, "overrides": {"train.optimizer.lr": 1}}, "replaces train.optimizer"),
        ({"scheduler": lr_scheduler.ConstantLR}, "needs a torch optimizer"),
        ({"optimizer": optim.SGD, "scheduler": lr_scheduler.ReduceLROnPlateau}, "Give fit valid="),
        ({"overrides": {"evaluate.metric": "misses"}}, "Set evaluate.goal"),
        ({"optimizer": optim.SGD, "scheduler_every": "5s"}, "scheduler_every is '5s'"),
        ({"optimizer": lambda p: optim.SGD([{"params": p, "tag": object()}])}, "a checkpoint cannot store"),
    ],
)
def test_what_cannot_work_is_explained_before_anything_is_written(options, message, tmp_path):
    with pytest.raises(paceline.PacelineError, match=message):
        paceline.fit(Counter(), **{"batches": ONE_BATCH} | options, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


PROGRAM = """
import argparse, torch
from torch import nn
TARGET, args = 3.0, argparse.Namespace(power=2, out="here")

@torch.enable_grad()
def distance(weight):
    return (weight - TARGET).abs() ** args.power

class Base(nn.Module):
    def forward(self):
        return self.drop(self.weight)

class Model(Base):
    def __init__(self, scale=1.0):
        super().__init__()
        self.weight, self.drop = nn.Parameter(torch.zeros(())), nn.Dropout(0.0)
        self.scale, self.calls = scale, 0

    def step(self, batch, carry):
        self.calls += 1
        return {"loss": (self.scale * distance(self()), 1)}, None

model = Model()
"""


def define(old="", new=""):
    """Run the program as a notebook does, where there is no source file."""
    assert old in PROGRAM
    exec(PROGRAM.replace(old, new, 1), names := {"__name__": "__main__"})
    return names["model"]


def test_a_change_to_what_the_model_computes_changes_its_hash_and_no_other_does():
    changes = [("scale * ", "scale + "), ("3.0", "4.0"), (".abs()", ""), ("power=2", "power=1")]
    changes += [("self.drop(self.weight)", "self.weight"), ("Model()", "Model(2.0)"), ("(0.0)", "(0.5)")]
    assert len({hash_code(define(*change)) for change in [(), *changes]}) == 1 + len(changes)
    harmless = [("carry):", 'carry):\n        """One step."""  # of many\n'), ('"here"', '"there"')]
    assert {hash_code(define(*change)) for change in harmless} == {hash_code(define())}


def test_a_function_that_torch_wraps_later_is_no_change_of_code(monkeypatch):
    model, seed = Reader(), torch.manual_seed
    before = hash_code(model)
    monkeypatch.setattr(torch, "manual_seed", functools.wraps(seed)(lambda value: seed(value)))
    assert hash_code(model) == before


def test_a_run_that_would_outlast_its_scheduler_is_refused_and_stays_as_it_was(tmp_path, caplog):
    def train(steps, **options):
        options["scheduler"] = lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=4)
        return paceline.fit(define(), ONE_BATCH, out=tmp_path, steps=steps, optimizer=optim.SGD, **options)

    train(4)
    with pytest.raises(paceline.PacelineError, match="ends after 4 steps, and this run needs 5"):
        train(5, extend=True)
    assert "its weights replace the model's" not in caplog.text
    assert train(4).resumed_from_step == 4
    assert "its weights replace the model's" in caplog.text


@pytest.mark.parametrize(
    ("name", "best"), [("error_rate", 0.75), ("val_WER", 0.75), ("nll", 0.75), ("top5_acc", 0.25)]
)
def test_the_best_weights_follow_the_direction_that_the_metrics_name_implies(name, best, tmp_path):
    class Rising(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.zeros(()))

        def step(self, batch, carry):
            return {"loss": (-self.weight, 1), name: (1 - self.weight, 1)}, None

    settings = {"evaluate.metric": name, "train.optimizer": {"type": "sgd", "lr": 0.25}}
    paceline.fit(model := Rising(), ONE_BATCH, valid=ONE_BATCH, out=tmp_path, epochs=3, overrides=settings)
    assert model.weight.item() == pytest.approx(best)


def test_a_step_without_a_carry_is_explained(tmp_path):
    with pytest.raises(paceline.PacelineError, match="The carry is a recurrent model's state"):
        paceline.fit(define("batch, carry", "batch"), ONE_BATCH, out=tmp_path)


def test_a_finished_run_of_other_code_is_refused_and_an_unfinished_one_goes_on(tmp_path, caplog):
    def train(model, steps=4, lr=0.1, **options):
        options["optimizer"] = lambda parameters: optim.SGD(parameters, lr)
        return paceline.fit(model, ONE_BATCH, out=tmp_path, steps=steps, overrides=QUIET, **options)

    runs.stop_at(2, lambda: train(define()))
    fixed = define("3.0", "4.0")
    assert train(fixed).resumed_from_step == 2
    assert caplog.text.count("code has changed since the first 2 steps") == 1
    assert train(fixed).resumed_from_step == train(define("3.0", "4.0")).resumed_from_step == 4
    before = runs.contents(tmp_path)
    with pytest.raises(paceline.PacelineError, match="a finished run of other code"):
        train(define())
    with pytest.raises(paceline.PacelineError, match=r"optimizer\.lr was 0\.1, is now 0\.2"):
        train(fixed, lr=0.2)
    assert runs.contents(tmp_path) == before
    assert train(define(), steps=6, extend=True).steps == 6
