import collections
import random
import runpy
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch.utils.data import ChainDataset, DataLoader, Dataset

import paceline
from tests.engine.models import COUNTING, ONE_BATCH, QUIET, Counter, Line, Tied, line_rows
from tests.reliability import forks, runs

EXAMPLE = Path(__file__).parents[2] / "examples" / "stateful_tagger.py"


def run_example(out, kill_in_step=None):
    if kill_in_step:
        forks.signal_in_step(kill_in_step)
    sys.argv = [str(EXAMPLE), str(out)]
    runpy.run_path(str(EXAMPLE), run_name="__main__")


def test_the_example_learns_and_resumes_bit_identically_after_sigkill(tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert forks.Fork(run_example, whole).wait()[0] == 0
    assert forks.Fork(run_example, broken, 137).wait()[0] == -signal.SIGKILL
    assert "resumed from step 125" in forks.Fork(run_example, broken).wait()[1]
    assert runs.outcome(broken) == runs.outcome(whole)
    assert runs.outcome(whole)["valid"]["accuracy"] > 0.95


def test_the_carry_starts_each_epoch_empty_and_tied_weights_reload_as_one(tmp_path):
    windows, model = paceline.token_windows(np.arange(40) % 7, batch_size=2, window=5), Tied()
    runs.stop_at(2, lambda: paceline.fit(Tied(), windows, out=tmp_path, epochs=2, overrides=QUIET))
    run = paceline.fit(model, windows, out=tmp_path, epochs=2, overrides=QUIET)
    assert model.fresh == [False, True, False, False]
    unbroken = paceline.fit(Tied(), windows, out=tmp_path / "whole", epochs=2, overrides=QUIET)
    assert run.final_weights_sha256 == unbroken.final_weights_sha256

    reloaded = Tied()
    safetensors.torch.load_model(reloaded, tmp_path / "model" / "model.safetensors")
    assert reloaded.output.weight is reloaded.embedding.weight
    torch.testing.assert_close(reloaded.state_dict(), model.state_dict(), rtol=0, atol=0)


class Jittered(Dataset):
    def __len__(self):
        return 10

    def __getitem__(self, row):
        item = {name: array[row] for name, array in line_rows(10).items()}
        return item | {"x": item["x"] + random.random() + np.random.random() + torch.rand(()).item()}


def test_a_dataset_with_random_transforms_resumes_exactly(tmp_path):
    def train(name):
        settings = QUIET | {"train.batch_size": 4}
        paceline.fit(Line(), Jittered(), valid=Jittered(), out=tmp_path / name, epochs=2, overrides=settings)
        return runs.outcome(tmp_path / name)

    runs.stop_at(4, lambda: train("broken"))
    assert train("broken") == train("whole")


def test_jobs_run_on_their_period_and_once_at_the_end(tmp_path):
    views = collections.defaultdict(list)
    jobs = [paceline.Job(views[every].append, every) for every in (2, "1 epoch", 5, 100)]
    model, batches = Counter([0.5] * 5), [{"x": torch.tensor([i])} for i in range(3)]
    paceline.fit(model, batches, valid=ONE_BATCH, out=tmp_path, steps=5, jobs=jobs, overrides=COUNTING)
    steps = {every: [view.step for view in seen] for every, seen in views.items()}
    assert steps == {2: [2, 4, 5], "1 epoch": [3, 5], 5: [5], 100: [5]}
    (last,) = views[100]
    assert (last.metrics, last.batch, last.model) == ({"loss": -4, "valid/loss": 0.5}, batches[1], model)


def test_a_longer_fit_needs_extend_and_other_batches_are_refused(tmp_path):
    def train(batches=ONE_BATCH, **options):
        model = Counter()
        run = paceline.fit(model, batches, out=tmp_path, overrides=COUNTING, **options)
        return run.resumed_from_step, model.weight.item()

    assert [train(steps=2), train(steps=2)] == [(0, 2), (2, 2)]
    with pytest.raises(paceline.PacelineError, match=r"train\.steps was 2, is now 5"):
        train(steps=5)
    assert train(steps=5, extend=True) == (2, 5)
    with pytest.raises(paceline.PacelineError, match="batches has other content"):
        train([{"x": torch.ones(1)}], steps=5)


@pytest.mark.parametrize(
    "source", [iter(ONE_BATCH), DataLoader(ChainDataset([]))], ids=["iterator", "stream"]
)
def test_a_source_that_cannot_resume_is_refused_with_that_reason(source, tmp_path):
    with pytest.raises(paceline.PacelineError, match="could not resume"):
        paceline.fit(Counter(), source, out=tmp_path)


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (lambda loss: loss, "must return"),
        (lambda loss: ({"loss": loss}, None), "must return"),
        (lambda loss: ({"loss": (loss.expand(2), 2)}, None), "must return"),
        (lambda loss: ({"loss": (loss.item(), 1)}, None), "does not depend on the weights"),
        (lambda loss: ({"loss": (loss, 1)}, object()), "a checkpoint cannot store"),
    ],
)
def test_a_step_of_the_wrong_form_is_explained(returned, message, tmp_path):
    model = Counter()
    model.step = lambda batch, carry: returned(model.weight.square())
    with pytest.raises(paceline.PacelineError, match=message):
        paceline.fit(model, ONE_BATCH, out=tmp_path, overrides=QUIET)


def test_a_misspelt_override_gets_a_suggestion(tmp_path):
    with pytest.raises(paceline.PacelineError, match=r'Did you mean "train\.clip"'):
        paceline.fit(Counter(), ONE_BATCH, out=tmp_path, overrides={"train.clipp": 1})
