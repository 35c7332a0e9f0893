import math

import pytest
import safetensors.torch
import torch
from tensorboardX.proto import event_pb2
from torch import nn

import paceline
from paceline.config.training import Train
from paceline.engine.devices import Placement
from paceline.engine.ranks import Ranks
from paceline.engine.stepper import Stepper
from tests.engine.models import COUNTING, ONE_BATCH, QUIET, Counter, Line, line_rows
from tests.reliability import runs


def count(out, scores, **settings):
    """Gives the run, and the weight that it delivered."""
    overrides = COUNTING | {f"train.{name}": value for name, value in settings.items()}
    run = paceline.fit(
        Counter(scores), ONE_BATCH, valid=ONE_BATCH, out=out, epochs=len(scores), overrides=overrides
    )
    return run, float(safetensors.torch.load_file(out / "model" / "model.safetensors")["weight"])


@pytest.mark.parametrize(
    ("scores", "best"), [([0.5, 0.3, 0.4], 2), ([math.nan, 0.5, 0.4], 3), ([0.5, -math.inf, math.nan], 1)]
)
def test_the_best_defined_score_picks_the_model(scores, best, tmp_path):
    run, weight = count(tmp_path, scores)
    assert (weight, run.valid) == (best, {"loss": scores[best - 1]})


def test_patience_survives_a_restart_after_every_validation(tmp_path):
    scores = [0.9, 0.5, 0.6, 0.4, 0.6, 0.7, 0.8, 0.1, 0.1]
    for step in range(1, 8):
        runs.stop_at(step, lambda: count(tmp_path, scores, patience=3))
    run, weight = count(tmp_path, scores, patience=3)
    assert (run.steps, weight) == (7, 4)


def test_a_run_that_stopped_early_can_be_extended(tmp_path):
    def train(**options):
        model, settings = Counter([0.5, 0.6, 0.4, 0.3, 0.2]), COUNTING | {"train.patience": 1}
        run = paceline.fit(model, ONE_BATCH, valid=ONE_BATCH, out=tmp_path, overrides=settings, **options)
        return run.steps, run.valid["loss"]

    assert [train(steps=4), train(steps=5, extend=True)] == [(2, 0.5), (5, 0.2)]


def test_a_plateau_lowers_the_rate_across_restarts(tmp_path):
    def train():
        model, schedule = Counter([1.0] * 5), {"type": "plateau", "patience": 2, "factor": 0.5}
        settings = COUNTING | {"train.schedule": schedule, "log.every": 1}
        paceline.fit(model, ONE_BATCH, valid=ONE_BATCH, out=tmp_path, epochs=6, overrides=settings)

    for step in (2, 4):
        runs.stop_at(step, train)
    train()
    rates = [record["metrics"]["lr"] for record in runs.records(tmp_path) if record["split"] == "train"]
    assert rates == [1, 1, 1, 0.5, 0.5, 0.25]


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ({"type": "linear", "warmup": 2}, [0.5, 1, 1, 0.75, 0.5, 0.25]),
        ({"type": "linear", "decay": 0.5}, [1, 1, 1, 1, 2 / 3, 1 / 3]),
        ({"type": "cosine"}, [(1 + math.cos(math.pi * step / 6)) / 2 for step in range(6)]),
        ({"type": "step", "hold": 3, "every": 2}, [1, 1, 1, 0.5, 0.5, 0.25]),
    ],
)
def test_each_schedule_gives_its_rates(schedule, rates, tmp_path):
    weights = []
    job = paceline.Job(lambda view: weights.append(view.model.weight.item()), every=1)
    settings = COUNTING | {"train.schedule": schedule}
    paceline.fit(Counter(), ONE_BATCH, out=tmp_path, steps=6, jobs=[job], overrides=settings)
    assert torch.tensor([0, *weights]).diff().tolist() == pytest.approx(rates, abs=1e-6)


def test_averaging_delivers_the_mean_of_the_later_weights(tmp_path):
    model = Counter()
    paceline.fit(model, ONE_BATCH, out=tmp_path, steps=8, overrides=COUNTING | {"train.average_from": 0.5})
    assert model.weight.item() == pytest.approx((5 + 6 + 7 + 8) / 4)


def test_a_moving_average_lags_by_a_sixteenth_of_the_steps(tmp_path):
    model, settings = Counter(), COUNTING | {"train.average_from": "recent"}
    paceline.fit(model, ONE_BATCH, out=tmp_path, steps=160, overrides=settings)
    assert model.weight.item() == pytest.approx(150, abs=1)


class Normalised(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))

    def step(self, batch, carry):
        loss = (self.layers(batch["x"]).square() * batch["scale"]).sqrt().sum()
        return {"loss": (loss, len(batch["x"]))}, None


@pytest.mark.parametrize("on_device", [False, True], ids=["host", "the GPU's path"])
@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon"])
@pytest.mark.parametrize(("value", "scale"), [(math.nan, 1), (math.inf, 1), (0.5, 0)], ids=str)
def test_a_step_that_is_not_finite_changes_nothing(value, scale, optimizer, on_device):
    """At a scale of 0, the loss is finite and only the gradient is not."""
    good = {"x": torch.arange(12.0).view(4, 3).sin(), "scale": 1}
    bad = {"x": good["x"].clone().fill_diagonal_(value), "scale": scale}

    def state_after(batches):
        settings = Train(optimizer={"type": optimizer}, clip=1.0)
        stepper = Stepper(Normalised(), settings, Placement(torch.device("cpu")), Ranks())
        stepper.checks_on_device = on_device
        for batch in batches:
            stepper.step(batch, 0, 1.0)
        assert [applied for _, applied in stepper.read_results()] == [batch is good for batch in batches]
        return stepper.model.state_dict() | stepper.optimizer.state

    torch.testing.assert_close(state_after([good, bad, good]), state_after([good, good]), rtol=0, atol=0)


def test_a_skipped_step_is_counted_and_a_lasting_fault_names_the_step_and_the_rows(tmp_path, caplog):
    rows = line_rows(12)
    rows["x"][5, 0] = math.nan
    paceline.fit(Line(), paceline.array_batches(rows, batch_size=4), out=tmp_path, epochs=2, overrides=QUIET)
    assert runs.records(tmp_path)[-1]["metrics"]["skipped_steps"] == 2
    assert "2 steps had no finite gradient" in caplog.text

    batches = paceline.array_batches(rows, batch_size=12, shuffle=True)
    with pytest.raises(paceline.PacelineError, match=r"Step 10: the loss is not finite for rows \[5\]"):
        paceline.fit(Line(), batches, out=tmp_path / "lasting", epochs=30, overrides=QUIET)


def test_tensorboard_holds_each_record_once_after_a_resume(tmp_path):
    def train():
        settings = COUNTING | {"log.every": 1, "log.tensorboard": True}
        paceline.fit(Counter(), ONE_BATCH, out=tmp_path, steps=4, overrides=settings)

    runs.stop_at(2, train)
    train()
    (file,) = (tmp_path / "tensorboard").iterdir()
    content, losses = file.read_bytes(), []
    while content:
        size = int.from_bytes(content[:8], "little")
        event, content = event_pb2.Event.FromString(content[12 : 12 + size]), content[16 + size :]
        losses += [(event.step, v.simple_value) for v in event.summary.value if v.tag == "train/loss"]
    assert losses == [(1, 0), (2, -1), (3, -2), (4, -3)]
