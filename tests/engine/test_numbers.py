import json

import numpy as np
import pytest

import paceline
from paceline.engine.evaluation import mean_totals
from paceline.engine.ranks import join_process_group
from tests import samples
from tests.engine.models import QUIET, Line, line_loss_and_gradient, line_rows
from tests.reliability import forks, runs

CASES = [(1, 1), (1, 7), (11, 1), (11, 7), (11, 11)]
RATE, CLIP, WARMUP = 0.1, 2.0, 3


def print_evaluations():
    with join_process_group() as ranks:
        sources = [paceline.array_batches(line_rows(rows), batch_size=size) for rows, size in CASES]
        print(json.dumps([mean_totals(Line(), batches, ranks)["loss"] for batches in sources]))


@pytest.mark.parametrize("count", [1, 2, 3])
def test_evaluation_counts_each_row_once_at_any_batch_size_and_rank_count(count):
    expected = [line_loss_and_gradient(Line().weight.detach().numpy(), line_rows(n))[0] for n, _ in CASES]
    for _, output, said in forks.group(count, print_evaluations):
        assert json.loads(output) == pytest.approx(expected, rel=1e-12), said


def print_trained_weight(out, accumulate):
    model = Line()
    settings = {
        "train.optimizer": {"type": "sgd", "lr": RATE},
        "train.schedule": {"type": "constant", "warmup": WARMUP},
        "train.clip": CLIP,
        "train.accumulate": accumulate,
        "log.every": 1,
    }
    batches = paceline.array_batches(line_rows(15), batch_size=7)
    paceline.fit(model, batches, out=out, epochs=2, overrides=QUIET | settings)
    print(json.dumps(model.weight.tolist()))


@pytest.mark.parametrize(("count", "accumulate"), [(1, 1), (1, 3), (1, 9), (2, 1), (3, 2)])
def test_slices_of_uneven_length_with_missing_labels_train_as_one_big_batch(count, accumulate, tmp_path):
    weight, losses, rates = Line().weight.detach().numpy(), [], []
    for step, rows in enumerate(list(paceline.array_batches(line_rows(15), batch_size=7)) * 2):
        loss, gradient = line_loss_and_gradient(weight, rows)
        rates.append(RATE * min(1, (step + 1) / WARMUP))
        weight = weight - rates[-1] * gradient / max(1, np.linalg.norm(gradient) / CLIP)
        losses.append(pytest.approx(loss, rel=1e-12) if rows["known"].any() else None)

    for _, output, said in forks.group(count, print_trained_weight, tmp_path, accumulate):
        np.testing.assert_allclose(json.loads(output), weight, rtol=1e-12, err_msg=said)
    logged = [record["metrics"] for record in runs.records(tmp_path)]
    assert [metrics["lr"] for metrics in logged] == pytest.approx(rates)
    assert [metrics.get("loss") for metrics in logged] == losses


def test_the_log_weighs_steps_by_their_rows_and_smooths_the_loss(tmp_path):
    batches, losses = paceline.array_batches(line_rows(11), batch_size=7), []
    job = paceline.Job(lambda view: losses.append(view.metrics["loss"]), every=1)
    paceline.fit(Line(), batches, out=tmp_path, epochs=1, jobs=[job], overrides=QUIET)
    (record,) = runs.records(tmp_path)
    counts = [batch["known"].sum() for batch in batches]
    assert record["metrics"]["loss"] == pytest.approx(np.average(losses, weights=counts))
    assert record["metrics"]["smoothed_loss"] == pytest.approx(0.9 * losses[0] + 0.1 * losses[1])


def test_rows_without_one_label_still_train_the_other_head(tmp_path):
    rows = [row | ({"team": ""} if i > 7 else {}) for i, row in enumerate(samples.tickets(80))]
    config = samples.text_config(samples.write_csv(tmp_path / "a.csv", rows), epochs=4, batch_size=4)
    config["train"]["optimizer"] = {"lr": 0.03}
    run = paceline.train(config, out=tmp_path / "run", overrides={"log.every": 1})
    steps = [record["metrics"] for record in runs.records(tmp_path / "run") if record["split"] == "train"]
    assert any("team/loss" not in metrics for metrics in steps)
    assert steps[-1]["skipped_steps"] == 0
    assert run.valid["heads"]["topic"]["accuracy"] > 0.8
