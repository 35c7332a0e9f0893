"""Whole runs on data whose true score is known: no split, interval or threshold may flatter them."""

import json

import numpy as np
import pandas as pd
import pytest

import paceline
from benchmarks import null
from paceline.report.scores import headline_records
from paceline.rows.columns.features import Targets
from paceline.rows.data import splits
from paceline.rows.data.prepared import prepare
from paceline.rows.ensemble.weights import fit_weights
from paceline.run.record import read_record
from tests import samples

NETWORK = {"blend.members": ["network"]}


def train(table, folder, overrides=None, **settings):
    overrides = samples.QUIET | (overrides or {})
    return paceline.train(
        table, target="y", preset="fast", out=folder / "run", overrides=overrides, **settings
    )


def headline(run, metric):
    records = headline_records({"valid": run.valid}, read_record(str(run.path)).analysis)
    return next(record for record in records if record["metric"] == metric)


@pytest.fixture
def prepared(monkeypatch, tmp_path):
    """Return a function that gives a table's prepared rows, without training on them."""

    class Stop(Exception):
        pass

    def stop(*arguments):
        raise Stop(prepare(*arguments))

    def of(table, overrides=None, **settings):
        monkeypatch.setattr("paceline.rows.data.prepared.prepare", stop)
        with pytest.raises(Stop) as stopped:
            train(table, tmp_path, NETWORK | (overrides or {}), **settings)
        return stopped.value.args[0]

    return of


def panel(rows=600, customers=30, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "day": random.integers(100, size=rows),
            "customer": random.integers(customers, size=rows),
            "x": random.normal(size=rows),
            "y": random.normal(size=rows),
        }
    )


def test_noise_scores_chance_under_every_split():
    """A quick part of `benchmarks.null`. A split that parted related rows would give an AUC near 1."""
    areas, lows, winners = np.array([null.experiment(design, 400, 0) for design in null.DESIGNS]).T
    assert areas.mean() < 0.56 and areas.max() < 0.8
    assert (lows > 0.5).sum() <= 1 and winners.sum() <= 1


def test_weights_that_were_fitted_on_few_rows_do_not_score_those_rows(tmp_path, monkeypatch):
    table = null.noise("random", 40, 3)[0]
    honest = train(table, tmp_path / "honest")
    monkeypatch.setattr("paceline.rows.ensemble.weights.cross_fit", lambda *_: None)
    flattered = train(table, tmp_path / "flattered")
    assert honest.valid["heads"]["y"]["loss"] > flattered.valid["heads"]["y"]["loss"]
    assert honest.model.predict(table[:5]) == flattered.model.predict(table[:5])


@pytest.mark.parametrize("customers", [30, 400])
@pytest.mark.parametrize(
    "settings", [{}, {"folds": 3}, {"folds": 2, "valid": 0.2, "overrides": {"blend.refit": False}}]
)
def test_no_scored_row_has_its_future_or_its_group_in_training(prepared, settings, customers):
    table = panel(customers=customers)
    rows = prepared(table, time="day", group="customer", **settings)
    folding, scoring = rows.folding, 0
    for learns, judges in zip(folding.train_mask, folding.valid_mask, strict=True):
        learnt, scored = table[learns[rows.train_fold_ids]], table[judges[rows.train_fold_ids]]
        scoring += len(scored)
        if len(scored):
            assert learnt["day"].max() < scored["day"].min()
            assert not set(learnt["customer"]) & set(scored["customer"])
    assert scoring >= 35
    if "overrides" not in settings:
        assert folding.train_mask[folding.delivered[0]][rows.train_fold_ids].all()


def test_a_label_that_depends_on_the_day_alone_cannot_be_forecast(tmp_path):
    table = panel()
    table["y"] = np.random.default_rng(1).normal(size=10).repeat(10)[table["day"]]
    assert train(table, tmp_path, time="day", group="customer").valid["heads"]["y"]["r2"] < 0.2


def test_the_latest_rows_that_have_a_label_validate(prepared):
    table = panel().assign(y=lambda rows: rows["y"].where(rows["day"] < 70))
    scored = table.iloc[prepared(table, time="day").splits["valid"].rows].dropna()
    assert len(scored) == pytest.approx(0.2 * table["y"].count(), rel=0.15) and scored["day"].min() > 50


@pytest.mark.parametrize("limit", [100, 1000])
def test_few_groups_are_split_in_a_table_of_any_size(prepared, monkeypatch, limit):
    monkeypatch.setattr(splits, "STRATIFIED_UP_TO", limit)
    table = panel(customers=8)
    for seed in range(3):
        rows = prepared(table, {"train.seed": seed}, group="customer", valid=0.02).splits
        assert not set(table["customer"][rows["train"].rows]) & set(table["customer"][rows["valid"].rows])
        assert len(rows["valid"].rows)


@pytest.mark.parametrize("few_groups", [40, 39])
def test_a_large_table_keeps_groups_apart_whether_balanced_or_hashed(prepared, monkeypatch, few_groups):
    table = panel(640).assign(customer=np.arange(640) // 16)
    monkeypatch.setattr(splits, "STRATIFIED_UP_TO", 639)
    monkeypatch.setattr(splits, "FEW_GROUPS", few_groups)
    folds = table.assign(fold=prepared(table, group="customer", folds=4).train_fold_ids)
    assert folds.groupby("customer")["fold"].nunique().max() == 1
    sizes = folds.groupby("fold")["customer"].nunique().tolist()
    assert len(sizes) == 4 and (sizes == [10] * 4) == (few_groups == 40)


@pytest.mark.parametrize("limit", [100, 10_000])
def test_many_copies_stay_together_and_a_design_does_not(prepared, monkeypatch, limit):
    monkeypatch.setattr(splits, "STRATIFIED_UP_TO", limit)
    copies = panel(60).loc[np.arange(60).repeat(12)].reset_index(drop=True)
    design = panel(720).assign(day=lambda rows: rows["day"] % 6, x=lambda rows: rows["customer"] % 5)
    design = design.assign(y=design["day"] * design["x"]).drop(columns="customer")
    for table, stays_together in ((copies, True), (design, False)):
        parts = (
            table.assign(part=prepared(table, folds=3).train_fold_ids).groupby(["day", "x"])["part"].nunique()
        )
        assert (parts.max() == 1) == stays_together


def test_evaluate_counts_groups_as_training_does(tmp_path, command):
    table, (inputs, _) = null.noise("groups", 400, 0)
    run = train(table, tmp_path, NETWORK, group="customer", inputs=inputs)
    new = null.noise("groups", 400, 1)[0].assign(customer=lambda rows: "new " + rows["customer"])
    widths = []
    for rows in (new, new.drop(columns="customer")):
        rows.to_csv(tmp_path / "new.csv", index=False)
        result = json.loads(command("evaluate", run.path, tmp_path / "new.csv", "--json")[1])
        line = next(line for line in result["headlines"] if line["metric"] == "roc_auc")
        assert list(line) == ["split", "head", "metric", "value", "low", "high", "baseline"]
        assert (line["value"], line["baseline"]) == (result["heads"]["y"]["roc_auc"], 0.5)
        widths.append(line["high"] - line["low"])
    assert widths[0] > 2.2 * widths[1]


def test_train_gives_the_headlines_of_both_splits(tmp_path, command):
    for name, seed in (("train", 0), ("test", 1)):
        panel(100, seed=seed).to_csv(tmp_path / f"{name}.csv", index=False)
    files = tmp_path / "train.csv", "--test", tmp_path / "test.csv", "--out", tmp_path / "run"
    flags = "--target", "y", "--preset", "fast", "blend.members=[network]", "--json"
    result = json.loads(command("train", *files, *flags)[1])
    lines = [line for line in result["headlines"] if line["metric"] == "rmse"]
    assert [line["split"] for line in lines] == ["valid", "test"]
    for line in lines:
        assert line["low"] < line["value"] == result[line["split"]]["heads"]["y"]["rmse"] < line["high"]
        assert 0.5 < line["baseline"] < 1.5


def test_row_weights_decide_the_baseline_the_positive_class_and_the_balance(tmp_path):
    random = np.random.default_rng(0)
    churns = random.random(900) < 0.6
    table = pd.DataFrame(
        {"x": random.normal(size=900) + 1.4 * churns, "y": np.where(churns, "churn", "stay")}
    )
    table["customers"] = np.where(churns, 1, 20)
    run = train(table, tmp_path, {"heads.y.class_weights": "balanced"}, weight="customers")
    assert headline(run, "accuracy")["baseline"] == pytest.approx(
        np.average(~churns, weights=table["customers"])
    )
    assert read_record(str(run.path)).analysis["heads"]["y"]["positive"] == "churn"
    predicted = np.array([row["y_predicted"] == "churn" for row in run.model.predict(table)])
    assert [predicted[churns].mean(), 1 - predicted[~churns].mean()] == pytest.approx([0.76, 0.76], abs=0.1)


def test_a_rule_holds_on_fresh_rows_or_says_that_the_rows_are_too_few():
    assert min(null.rule_experiment(1500, 0)) >= 0.8
    assert np.isnan(null.rule_experiment(24, 0)[1])


def test_a_member_that_points_the_wrong_way_gets_no_weight():
    random = np.random.default_rng(0)
    truth = np.eye(2, dtype=np.float32)[(random.random(500) < 0.1).astype(int)]
    logits = {
        name: sign * truth + random.normal(size=(500, 2)) + [2, 0]
        for name, sign in (("right", 1), ("wrong", -1))
    }
    assert fit_weights(logits, Targets("softmax", truth, np.ones((500, 1), np.float32))).weights == {
        "right": 1.0
    }


def test_a_large_file_is_evaluated_without_keeping_its_sketches(tmp_path, command, monkeypatch):
    table = null.noise("near-duplicates", 400, 0)[0]
    table.to_csv(tmp_path / "rows.csv", index=False)
    run = train(table[:200], tmp_path, {"blend.members": ["linear"]})
    monkeypatch.setattr("paceline.rows.columns.preprocessor.Preprocessor.chunk_rows", 50)
    small = json.loads(command("evaluate", run.path, tmp_path / "rows.csv", "--json")[1])
    monkeypatch.setattr("paceline.rows.data.independence.SAMPLE_ROWS", 100)
    large = json.loads(command("evaluate", run.path, tmp_path / "rows.csv", "--json")[1])
    assert large["heads"] == small["heads"] and large["seen_rows"] == small["seen_rows"] == 200
