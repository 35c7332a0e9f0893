"""The members, the inputs' effects, the intervals and the backtests, against oracles and made-up truths."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from paceline.forecast import dense, trees
from paceline.forecast.backtests import Backtests
from paceline.forecast.effects import fit_prior
from paceline.forecast.ensemble import GLOBAL_MEMBERS, Forecaster
from paceline.forecast.history import History
from paceline.forecast.local import LOCAL_MEMBERS, ets, theta
from paceline.forecast.steps import DAY, Step
from paceline.forecast.windows import FitSettings, draw_examples
from tests.forecast.series import ROLES, one_series, quick_run, sales, sales_run, split_sales


def history_of(series, horizon, seasons, starts=None, inputs=None):
    lengths = np.array([len(values) for values in series])
    values = np.concatenate([np.append(values, [np.nan] * horizon) for values in series])
    offsets, starts = (
        np.cumsum(lengths + horizon) - lengths - horizon,
        0 * lengths if starts is None else starts,
    )
    inputs, static = np.zeros((len(values), 0)) if inputs is None else inputs, np.zeros((len(series), 0))
    return History(
        values, offsets, lengths, starts * DAY, inputs, static, Step.parse("day"), horizon, seasons, False
    )


def test_ets_continues_a_seasonal_trend_and_theta_half_of_it():
    times = np.arange(132)
    truth = -20 + 0.5 * times + 8 * np.sin(2 * np.pi * times / 12)
    history = history_of([truth[:120]], 12, [12])
    by_ets, by_theta = (member(history, np.array([0]), history.lengths)[0] for member in (ets, theta))
    np.testing.assert_allclose(by_ets, truth[120:], atol=2.5)
    np.testing.assert_allclose(by_theta, truth[120:] - 0.25 * np.arange(1, 13), atol=0.3)


def test_ets_follows_the_trend_of_a_few_points():
    history = history_of([np.arange(-20.0, 40, 10)], 1, [])
    assert ets(history, np.array([0]), history.lengths)[0, 0] == pytest.approx(40, abs=3)


def test_mstl_continues_a_week_and_a_year():
    days = np.arange(1_500)
    truth = 100 * (1 + 0.2 * np.sin(2 * np.pi * days / 364)) * np.where(days % 7 == 5, 1.3, 1)
    noisy = truth + np.random.default_rng(0).normal(size=len(days))
    history = history_of([noisy[:1_200], noisy[1_195:1_200]], 300, [7, 364])
    long, short = LOCAL_MEMBERS["mstl"](history, np.arange(2), history.lengths)
    np.testing.assert_allclose(long, truth[1_200:], rtol=0.03)
    np.testing.assert_allclose(short, truth[1_195:1_200].mean(), rtol=0.2)


def test_two_backtests_are_enough_to_drop_a_member_that_is_far_worse(tmp_path):
    truth = 100 + 20 * np.sin(2 * np.pi * np.arange(1_865) / 365.25)
    rows = one_series(
        pd.date_range("2018", periods=1_865), truth + np.random.default_rng(0).normal(size=1_865)
    )
    run = quick_run(rows[:1_500], tmp_path, 365, {"forecast.members": ["ets", "theta", "mstl"]})
    np.testing.assert_allclose(run.model.forecast(rows[:1_500]).units_predicted, truth[1_500:], atol=4)


def test_the_networks_gradients_are_torchs():
    random = np.random.default_rng(0)
    shapes = {
        "skip": (5, 3),
        "weight0": (5, 4),
        "weight1": (4, 4),
        "weight2": (4, 3),
        "bias0": 4,
        "bias1": 4,
        "bias2": 3,
    }
    tensors = {name: random.normal(size=shape) for name, shape in shapes.items()}
    features, upstream = random.normal(size=(6, 5)), random.normal(size=(6, 3))
    leaves = {name: torch.tensor(value, requires_grad=True) for name, value in tensors.items()}
    hidden = inputs = torch.tensor(features)
    for layer in range(2):
        hidden = torch.relu(hidden @ leaves[f"weight{layer}"] + leaves[f"bias{layer}"])
    (hidden @ leaves["weight2"] + leaves["bias2"] + inputs @ leaves["skip"]).backward(torch.tensor(upstream))
    gradients = dense.backpropagate(tensors, dense._run_network(tensors, features)[0], upstream)
    for name, leaf in leaves.items():
        np.testing.assert_allclose(gradients[name], leaf.grad)


def backtest(history):
    """Every member's and the ensemble's forecasts, as training makes them, with the date of each origin."""
    backtests, fit = Backtests(history, 4), FitSettings(effort=0.01, seed=0, is_mean=False)
    forecaster = Forecaster(history, backtests.cuts, fit_prior(history.before(backtests.cuts)))
    drawn, fitted = draw_examples(forecaster.history.before(backtests.cuts), fit), {}
    for name, member in GLOBAL_MEMBERS.items():
        fitted[name] = member.fit(member.examples(*drawn, fit), fit, None)
    cases = backtests.cases
    members = forecaster.run(fitted | dict.fromkeys(LOCAL_MEMBERS), cases.series, cases.origins)
    scored, ensemble = backtests.replay(members)
    dates = history.ticks(cases.series, cases.origins[:, None])[:, 0]
    return [(dates, members.values.swapaxes(0, 1)), (dates[scored], np.stack([*vars(ensemble).values()], 1))]


@settings(max_examples=6, deadline=None, database=None, derandomize=True)
@given(seed=st.integers(0, 99), origin=st.integers(0, 3), factor=st.sampled_from([-30.0, 0.0, 1e4]))
def test_no_value_after_an_origin_changes_its_forecast(seed, origin, factor):
    random = np.random.default_rng(seed)
    starts, ends = np.array([0, 0, 9, 30, 0, 72]), np.array([80, 80, 80, 80, 74, 80])
    series = [
        random.gamma(9, 1 + i, end - start) for i, (start, end) in enumerate(zip(starts, ends, strict=True))
    ]
    for values in series:
        values[1:-1][random.random(len(values) - 2) < 0.1] = np.nan
    inputs = 1.0 * (random.random(((ends - starts + 4).sum(), 1)) < 0.2)
    history = history_of(series, 4, [7], starts, inputs)
    before = backtest(history)
    date = np.unique(before[0][0])[origin]
    dates = np.concatenate([DAY * np.arange(start, end + 4) for start, end in zip(starts, ends, strict=True)])
    changed = np.where(dates >= date, history.values * factor + random.random(len(dates)), history.values)
    for (origins, old), (_, new) in zip(before, backtest(replace(history, values=changed)), strict=True):
        np.testing.assert_array_equal(old[origins <= date], new[origins <= date])
        assert origin == 3 or (old[origins > date] != new[origins > date]).any()


def test_stored_trees_predict_as_lightgbm_does(monkeypatch):
    from paceline.rows.models.boosting import lightgbm

    boosters, train = [], lightgbm.train
    monkeypatch.setattr(
        lightgbm, "train", lambda *arguments: boosters.append(train(*arguments)) or boosters[0]
    )
    random, fit = np.random.default_rng(0), FitSettings(effort=0.05, seed=0, is_mean=False)
    windows, drawn = draw_examples(history_of([random.gamma(3, 2, 60) for _ in range(9)], 3, [7]), fit)
    tensors = trees.MEMBER.fit(trees.MEMBER.examples(windows, drawn, fit), fit, None)
    features, anchors = trees._build_rows(windows, *np.divmod(np.arange(drawn.targets.size), 3))
    expected = boosters[0].predict(features) + anchors
    np.testing.assert_allclose(trees.MEMBER.predict(tensors, windows).ravel(), expected, atol=1e-4)


def test_the_effect_of_a_promotion_is_recovered():
    (history, future), model = split_sales(), sales_run().model
    on, off = (
        model.forecast(history, future=future.assign(promotion=flag)).units_predicted for flag in (1, 0)
    )
    assert (on / off).mean() == pytest.approx(1.5, abs=0.04)


def test_an_additive_effect_of_a_category_is_recovered_for_each_series(tmp_path):
    rows = sales(days=147, lift=0)
    rows = rows.assign(units=rows.units + 30 * rows.promotion, promotion=rows.promotion.map({1: "leaflet"}))
    history, future = rows[rows.date < "2024-05-20"], rows[rows.date >= "2024-05-20"]
    model = quick_run(history, tmp_path, **ROLES, inputs="promotion").model
    on, off = (model.forecast(history, future=future.assign(promotion=kind)) for kind in ("Leaflet", None))
    assert (on.units_predicted - off.units_predicted).groupby(on.store).mean().tolist() == pytest.approx(
        [30] * 6, abs=8
    )


def test_an_effect_that_bends_is_recovered(tmp_path):
    heat = np.random.default_rng(0).normal(10, 8, 330)
    rows = one_series(pd.date_range("2024", periods=330), 200 + 4 * np.abs(heat - 10)).assign(heat=heat)
    model = quick_run(rows[:300], tmp_path, 30, inputs="heat").model
    made = model.forecast(rows[:300], future=rows[300:])
    assert np.abs(made.units_predicted - rows.units[300:].to_numpy()).mean() < 0.3 * rows.units.std()


def test_filled_gaps_are_never_training_targets():
    values = np.where(np.arange(90) % 9 == 4, np.nan, np.random.default_rng(0).normal(size=90))
    history = history_of([values], 1, []).filled()
    windows, drawn = draw_examples(history, FitSettings(effort=0.01, seed=0, is_mean=False))
    assert not np.isnan(history.values[:90]).any()
    np.testing.assert_array_equal(np.isnan(drawn.targets[:, 0]), windows.origins % 9 == 4)


def test_intervals_cover_their_level_and_widen_as_a_random_walk_does(tmp_path):
    steps = np.random.default_rng(0).normal(size=(300, 90)) * np.geomspace(0.1, 10, 300)[:, None]
    rows = (
        pd.DataFrame(steps.cumsum(1) - 500).stack().rename_axis(["store", "date"]).reset_index(name="units")
    )
    history, truth = rows[rows.date < 81], rows[rows.date >= 81].units.to_numpy()
    model = quick_run(history, tmp_path, 9, series="store").model
    for level in (0.5, 0.9):
        made = model.forecast(history, interval=level)
        assert ((made.units_low <= truth) & (truth <= made.units_high)).mean() == pytest.approx(
            level, abs=0.04
        )
    widths = (made.units_high - made.units_low).groupby(made.date).mean()
    assert widths.is_monotonic_increasing and widths.iloc[-1] / widths.iloc[0] == pytest.approx(3, rel=0.25)
