"""The members that tables get besides the network, and the losses for counts and amounts."""

import json
import logging

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.metrics import mean_pinball_loss, mean_tweedie_deviance, roc_auc_score

import paceline
from paceline import PacelineError
from paceline.config.blend import ExtraTrees
from paceline.rows.columns.features import Features, Targets
from paceline.rows.data.folds import FoldScheme
from paceline.rows.ensemble.audition import Audition
from paceline.rows.models import extra_trees
from paceline.rows.models.base import ArrayMember, FitJob, Problem


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(frame, members=None, out=None, **overrides):
    overrides = {key.replace("__", "."): value for key, value in overrides.items()}
    overrides |= {"blend.members": members} if members else {}
    return paceline.train(frame, target="y", preset="fast", overrides=overrides, out=out)


def predict(run, frame):
    return pd.DataFrame(run.model.predict(frame.drop(columns="y")))["y_predicted"].to_numpy()


def loss(scores):
    return scores["heads"]["y"]["loss"]


def rmse(truth, predicted):
    return np.sqrt(np.mean(np.square(np.asarray(truth) - predicted)))


def test_ridge_is_as_good_as_scikit_learns_on_a_spectrum():
    random = np.random.default_rng(0)
    amounts, peaks = random.random((400, 4)), np.exp(-np.square(np.linspace(0, 3, 60) - np.c_[:4]))
    spectra = (amounts * [100, 100, 100, 1]) @ peaks + 0.01 * random.normal(size=(400, 60))
    frame = pd.DataFrame(spectra).add_prefix("band").assign(y=amounts[:, 3])
    oracle = RidgeCV(np.logspace(-6, 3, 30)).fit(spectra[:150], amounts[:150, 3]).predict(spectra[150:])
    error = rmse(frame.y[150:], predict(train(frame[:150], ["ridge"]), frame[150:]))
    assert error < 1.1 * rmse(frame.y[150:], oracle) < 0.1 * frame.y.std()


def test_extra_trees_are_as_good_as_scikit_learns():
    random = np.random.default_rng(0)
    x = random.random((2000, 4)).astype(np.float32)
    y = np.sin(6 * x[:, 0]) * x[:, 1] + x[:, 2] + 0.1 * random.normal(size=2000)
    forest = extra_trees.grow(x[:1000].T, 0, y[:1000, None], np.ones(1000), ExtraTrees(), random)
    oracle = ExtraTreesRegressor(30, min_samples_leaf=2, random_state=0).fit(x[:1000], y[:1000])
    assert rmse(y[1000:], forest(x[1000:].T.copy())[:, 0]) < 1.15 * rmse(y[1000:], oracle.predict(x[1000:]))


def test_a_ratio_is_found_and_importance_names_only_the_users_columns(tmp_path):
    random = np.random.default_rng(0)
    assets = np.exp(3 * random.normal(size=1200))
    frame = pd.DataFrame({"assets": assets, "debts": assets * random.uniform(0.9, 1.1, 1200)})
    frame = frame.assign(noise=random.random(1200), y=frame.debts > frame.assets)
    run = train(frame, ["trees", "feature_trees"], out=tmp_path)
    auc = {name: member["valid"]["heads"]["y"]["roc_auc"] for name, member in run.members.items()}
    assert auc["feature_trees"] > 0.99 and auc["trees"] < 0.9
    importance = json.dumps(json.loads((tmp_path / "analysis.json").read_text())["importance"])
    assert "assets" in importance and "debts" in importance and "formula" not in importance


def test_trees_see_a_category_that_only_sets_the_slope():
    random = np.random.default_rng(0)
    kinds, x = random.integers(8, size=3000), random.uniform(-1, 1, 3000)
    frame = pd.DataFrame({"kind": np.array(list("abcdefgh"))[kinds], "x": x, "y": (kinds - 3.5) * x})
    oracle = HistGradientBoostingRegressor(categorical_features=[0]).fit(
        np.c_[kinds, x][:2000], frame.y[:2000]
    )
    error = rmse(frame.y[2000:], predict(train(frame[:2000], ["trees"]), frame[2000:]))
    assert error < 2 * rmse(frame.y[2000:], oracle.predict(np.c_[kinds, x][2000:])) < 0.25 * frame.y.std()


def test_trees_are_not_misled_by_sets_that_restate_a_category():
    random = np.random.default_rng(0)
    scales, shops = random.lognormal(5, 1.5, 100), random.integers(100, size=4000)
    frame = pd.DataFrame(random.integers(6, size=(4000, 3)), columns=list("abc"))
    frame = frame.assign(shop=[f"s{i}" for i in shops], y=scales[shops] * random.normal(1, 0.002, 4000))
    default, without = (
        rmse(frame.y[3000:], predict(train(frame[:3000], ["trees"], **sets), frame[3000:]))
        for sets in ({}, {"blend__trees__column_sets": 0})
    )
    assert default < 1.2 * without


@pytest.fixture(scope="module")
def claims():
    """Counts with their true means."""
    random = np.random.default_rng(0)
    a, b = random.normal(size=(2, 4000))
    means = np.exp(0.8 * a + 0.5 * (b > 0) - 1)
    return pd.DataFrame({"a": a, "b": b, "y": random.poisson(means).astype(float)}), means


@pytest.mark.parametrize(("name", "power"), [("poisson", 1), ("tweedie", 1.5)])
def test_each_member_learns_a_deviance_and_the_loss_is_scikit_learns(claims, name, power):
    frame, means = claims
    members = ["network", "trees", "feature_trees"]
    run = train(frame[:2000], members, heads__y__type="number", heads__y__loss=name)
    truth, predicted, unit = frame.y[2000:], predict(run, frame[2000:]), frame.y[:2000].mean()
    deviance = mean_tweedie_deviance(truth / unit, predicted / unit, power=power)
    assert loss(run.model.evaluate(frame[2000:])) == pytest.approx(deviance, rel=1e-3)
    assert deviance < 1.05 * mean_tweedie_deviance(truth / unit, means[2000:] / unit, power=power)
    assert predicted.min() > 0 and predicted.mean() == pytest.approx(means[2000:].mean(), rel=0.1)
    assert all(loss(member["valid"]) < 1.15 * loss(run.valid) for member in run.members.values())


def test_a_quantile_covers_its_share_where_the_noise_is_small_and_large():
    random = np.random.default_rng(0)
    x = random.uniform(0.1, 2, 4000)
    frame = pd.DataFrame({"x": x, "other": random.random(4000), "y": x * random.normal(size=4000)})
    run = train(frame[:2000], heads__y__loss="quantile", heads__y__quantile=0.9)
    truth, predicted, x = frame.y[2000:], predict(run, frame[2000:]), x[2000:]
    assert [np.mean((truth < predicted)[part]) for part in (x < 1, x > 1)] == pytest.approx(
        [0.9] * 2, abs=0.04
    )
    pinball = mean_pinball_loss(truth, predicted, alpha=0.9) / frame.y[:2000].std(ddof=0)
    assert loss(run.model.evaluate(frame[2000:])) == pytest.approx(pinball, rel=1e-3)


def test_a_deviance_refuses_negative_labels(claims):
    with pytest.raises(PacelineError, match='poisson is for counts and amounts, but "y" has negative values'):
        train(claims[0].assign(y=claims[0].a + claims[0].b), heads__y__loss="poisson")


def test_repeated_inputs_are_predicted_well_and_the_score_is_of_unseen_ones():
    random = np.random.default_rng(0)
    inputs, rates = random.normal(size=(150, 3)).round(2), random.choice([0.1, 0.9], 150)
    picks = random.integers(150, size=1500)
    frame = pd.DataFrame(inputs[picks], columns=list("abc")).assign(y=random.random(1500) < rates[picks])
    run = train(frame[:1000])
    new_rows = pd.DataFrame(run.model.predict(frame[1000:].drop(columns="y"), probabilities=True))
    assert roc_auc_score(frame.y[1000:], new_rows.filter(like="probability").iloc[:, -1]) > 0.85
    assert run.valid["heads"]["y"]["roc_auc"] < 0.62


def test_members_sample_past_the_memory_budget_and_say_so(claims, caplog):
    caplog.set_level(logging.INFO, "paceline")
    train(claims[0], ["linear"], heads__y__type="number")
    assert "learn from a sample" not in caplog.text
    train(claims[0], ["linear"], heads__y__type="number", blend__memory_gb=0.0004)
    assert "learn from a sample of 1,6" in caplog.text and "(blend.memory_gb)" in caplog.text


class Echo(ArrayMember):
    """It predicts one of the numbers."""

    is_slow = True

    def __init__(self, name):
        self.name = name

    def predict(self, tensors, features, fits):
        return features.vectors[:, tensors["column"]]


@pytest.mark.parametrize(("rows", "column", "goes_on"), [(6000, 1, True), (6000, 2, False), (3000, 2, True)])
def test_a_member_is_cut_short_only_if_enough_rows_show_that_it_adds_nothing(rows, column, goes_on):
    noise = np.random.default_rng(0).normal(size=(rows, 3)).astype(np.float32)
    truth = noise[:, :1]
    predictions = truth + np.c_[noise[:, 1], noise[:, 2], 2 * noise[:, 1]] / 2
    features = Features(np.empty((rows, 0, 3)), np.empty((rows, 0), int), (), predictions, ())
    targets = Targets("squares", truth, np.ones_like(truth))
    job = FitJob("", "y", None, Problem(features, targets, np.arange(rows) % 2, FoldScheme.of(2), truth, 0))
    audition = Audition()
    audition.add(Echo("first"), job, {"column": [0]})
    assert audition.earns_weight(Echo("second"), job, lambda: {"column": [column]}) == goes_on


def test_three_columns_that_identify_a_customer_together_are_found():
    random = np.random.default_rng(0)
    parts = random.integers(8, size=(6000, 6))
    spending = random.normal(size=(8, 8, 8))[tuple(parts.T[:3])]
    frame = pd.DataFrame(parts, columns=list("abcdef")).assign(y=spending + 0.3 * random.normal(size=6000))
    settings = {"blend__trees__rounds": 20, "data__valid": 0.2}
    searched, plain = (
        rmse(frame.y[5000:], predict(train(frame[:5000], ["trees"], **settings | sets), frame[5000:]))
        for sets in ({}, {"blend__trees__column_sets": 0})
    )
    assert searched < 0.5 and plain > 0.7


def test_target_encoding_learns_from_the_copies_of_a_repeated_input():
    random = np.random.default_rng(0)
    # These are too many for trees to single out, so only their target means can tell them apart.
    rates, picks = random.choice([0.1, 0.9], 400), random.integers(400, size=3000)
    frame = pd.DataFrame({"shop": [f"s{i}" for i in picks], "y": random.random(3000) < rates[picks]})
    frame[["width", "depth"]] = random.normal(size=(400, 2)).round(2)[picks]
    run = train(frame[:2000], ["trees"])
    new_rows = pd.DataFrame(run.model.predict(frame[2000:].drop(columns="y"), probabilities=True))
    assert roc_auc_score(frame.y[2000:], new_rows.filter(like="probability").iloc[:, -1]) > 0.85
