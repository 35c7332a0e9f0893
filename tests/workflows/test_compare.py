import json
import shutil

import numpy as np
import pytest
from scipy import stats

import paceline
from paceline.metrics.intervals import Sampling
from paceline.run.record import Measure
from paceline.workflows.compare import _compute_interval, compare_runs
from tests import samples
from tests.serving.shipped import HOME, exported, language_run


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compared")
    train = samples.write_csv(folder / "train.csv", samples.tickets(120))
    for name, seed, epochs, lr in (
        ("trained", 1, 4, 0.03),
        ("barely", 1, 0.1, 1e-6),
        ("elsewhere", 2, 1, 0.03),
    ):
        config = samples.text_config(train, epochs=epochs, optimizer={"type": "adamw", "lr": lr})
        config["data"]["test"] = samples.write_csv(
            folder / f"test-{seed}.csv", samples.unrelated(samples.tickets(80, seed))
        )
        paceline.train(config, out=folder / name)
    shutil.copytree(folder / "trained", folder / "copy")
    return folder


def test_a_run_and_its_copy_have_no_real_gap(runs, command):
    result = json.loads(command("compare", runs / "trained", runs / "copy", "--json")[1])
    assert [(test["gap"], test["p_value"], test["real"]) for test in result["tests"]] == [(0, 1, False)] * 2
    assert result["settings"] == {}
    assert "No real gap" in command("compare", runs / "trained", runs / "trained")[1]


def test_a_barely_trained_run_is_worse_by_mcnemars_test(runs, command):
    result = compare_runs([str(runs / "trained"), str(runs / "barely")])
    rows = [paceline.load(runs / name).predict(runs / "test-1.csv") for name in ("trained", "barely")]
    chances = []
    for test in result["tests"]:
        good, poor = (
            [row[test["head"]] == row[f"{test['head']}_predicted"] for row in predictions]
            for predictions in rows
        )
        changed = [now for then, now in zip(good, poor, strict=True) if then != now]
        chances.append(stats.binomtest(sum(changed), len(changed)).pvalue)
        assert test["gap"] == pytest.approx((sum(poor) - sum(good)) / 80)
        assert test["real"] and test["better"] == str(runs / "trained")
    holm = [2 * min(chances), max(2 * min(chances), max(chances))]
    assert sorted(test["p_value"] for test in result["tests"]) == pytest.approx(holm, abs=0)
    assert result["settings"]["train.optimizer.lr"] == [0.03, 1e-6]
    assert f"{runs / 'barely'} is worse than" in command("compare", runs / "trained", runs / "barely")[1]


def test_the_interval_of_a_gap_in_accuracy_holds_the_truth_on_few_rows():
    draws = np.random.default_rng(0).choice([-1.0, 0.0, 1.0], (500, 20), p=[0.01, 0.91, 0.08])
    intervals = [_compute_interval(draw, Measure("accuracy", is_hit=True), Sampling()) for draw in draws]
    assert np.mean([low <= 0.07 <= high for low, high in intervals]) >= 0.95


def test_runs_that_scored_different_data_are_paired_only_on_one_file(runs):
    names = [str(runs / "trained"), str(runs / "elsewhere")]
    apart = compare_runs(names)
    assert not apart["tests"] and "different data" in apart["notes"][0]
    together = compare_runs(names, on=str(runs / "test-1.csv"))
    before, after = (paceline.load(name).evaluate(runs / "test-1.csv")["heads"] for name in names)
    gaps = {head: after[head]["accuracy"] - before[head]["accuracy"] for head in before}
    assert {test["head"]: test["gap"] for test in together["tests"]} == pytest.approx(gaps)


def test_an_exports_rounding_is_no_gap_for_any_head(ticket_run, tmp_path):
    file = samples.write_csv(tmp_path / "rows.csv", samples.tickets(200, seed=3))
    tests = compare_runs([str(ticket_run), str(exported(ticket_run))], on=file)["tests"]
    assert [(test["pairs"], test["real"]) for test in tests] == [(200, False)] * 5


@pytest.mark.parametrize("on_file", [False, True])
def test_language_models_are_paired_by_blocks(on_file):
    names = [str(language_run(kind)) for kind in ("lstm", "gru", "lstm")]
    result = compare_runs(names, on=str(HOME / "corpus.txt") if on_file else None)
    other, same = result["tests"]
    losses = [run["scores"]["loss"] for run in result["runs"]]
    assert other["gap"] == pytest.approx(losses[1] - losses[0], abs=0.05)
    assert other["real"] and not same["real"]


def test_what_cannot_be_compared_is_said(runs, tmp_path, command):
    unfinished = shutil.copytree(
        runs / "trained", tmp_path / "run", ignore=shutil.ignore_patterns("result.json")
    )
    for others, cause in (
        ([], "two or more"),
        ([tmp_path / "absent"], "no such folder"),
        ([unfinished], "has not finished"),
        ([runs / "copy" / "model"], "--on FILE"),
    ):
        code, _, said = command("compare", runs / "trained", *others)
        assert code == 2 and cause in said
    assert "only one of them is a language model" in command("compare", runs / "trained", language_run())[1]
