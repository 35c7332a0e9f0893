"""Under `--time`, a trend is followed, intervals widen, and naive forecasts are the baselines."""

import json

import numpy as np
import pandas as pd
import pytest

import paceline

DAYS = 700


def coverage(predicted, head):
    return predicted[head].between(predicted[f"{head}_low"], predicted[f"{head}_high"]).mean()


@pytest.fixture(scope="module")
def series():
    random, days = np.random.default_rng(0), np.arange(4 * DAYS)
    heat = random.normal(size=len(days))
    return pd.DataFrame(
        {
            "day": pd.date_range("2019-03-01", periods=len(days)).astype(str),
            "heat": heat,
            "rising": 0.05 * days + 2 * heat + random.normal(size=len(days)),
            "level": 2 * heat + random.normal(size=len(days)),
            "falling": (70 - 0.1 * days + random.normal(size=len(days))).clip(0),
        }
    )


@pytest.fixture(scope="module")
def model(series, tmp_path_factory):
    run = tmp_path_factory.mktemp("series") / "run"
    paceline.train(series[:DAYS], target=["rising", "level", "falling"], time="day", preset="fast", out=run)
    return paceline.load(run)


def test_a_straight_trend_is_followed_and_covered(model, series, caplog):
    predicted = model.predict(series[DAYS : DAYS + 160], interval=0.9, as_frame=True)
    assert abs((predicted.rising - predicted.rising_predicted).mean()) < 0.5
    assert 0.85 <= coverage(predicted, "rising") <= 0.97 and 0.85 <= coverage(predicted, "level") <= 0.97
    assert "far outside" not in caplog.text
    assert predicted.falling_predicted.min() == predicted.falling_low.min() == 0


def test_years_ahead_the_interval_is_wider_and_the_date_gets_a_remark(model, series, caplog):
    predicted = model.predict(series[DAYS:], interval=0.9, as_frame=True)
    widths = (predicted.level_high - predicted.level_low).to_numpy().reshape(3, -1).mean(1)
    assert widths[0] < widths[1] < widths[2]
    assert coverage(predicted[-DAYS:], "rising") > 0.85
    assert 'column "day" is far outside training\'s range of dates' in caplog.text


@pytest.mark.parametrize("has_lag", [False, True])
def test_each_series_last_value_and_last_season_are_the_baselines(tmp_path, has_lag):
    random, months = np.random.default_rng(1), pd.date_range("2015-01-01", periods=48, freq="MS")
    keys = pd.MultiIndex.from_product([[1, 2, 3, 4], list("abc"), months], names=["shop", "item", "month"])
    levels, seasons = random.uniform(100, 900, (12, 1)), np.tile(random.normal(0, 30, (12, 12)), 4)
    sales = levels + seasons + random.normal(size=seasons.shape)
    table = keys.to_frame(index=False).assign(sales=sales.ravel(), staff=random.integers(1, 9, sales.size))
    if has_lag:
        table["before"] = table.groupby(["shop", "item"]).sales.shift()
    table, cut = table.sample(frac=1, random_state=0), months[42]
    parts = table[table.month < cut], table[table.month >= cut]
    paceline.train(parts[0], test=parts[1], target="sales", time="month", preset="fast", out=tmp_path / "run")

    details = json.loads((tmp_path / "run/analysis.json").read_text())["heads"]["sales"]
    season, last, mean = details["baselines"]
    assert sorted(details["series"]) == ["item", "shop"] and mean == "the training mean"
    assert "a year earlier" in season and last.startswith("the last value of each")
    for name, forecast in {season: sales[:, 30:36], last: sales[:, 41 : 47 if has_lag else 42]}.items():
        assert details["baselines"][name]["rmse"] == pytest.approx(
            np.sqrt(np.mean((sales[:, 42:] - forecast) ** 2))
        )
    assert (details["trivial"], details["baseline"]) == (season, details["baselines"][season])


def test_a_peak_season_in_validation_widens_only_the_next_peak(tmp_path):
    random, weeks = np.random.default_rng(0), pd.date_range("2015-01-02", periods=166, freq="7D")
    peaks = (weeks.month == 12) * random.normal(30, 15, (10, len(weeks)))
    sales = random.uniform(100, 200, (10, 1)) + peaks + random.normal(0, 3, peaks.shape)
    keys = pd.MultiIndex.from_product([list("abcdefghij"), weeks], names=["shop", "week"])
    table = keys.to_frame(index=False).assign(sales=sales.ravel())
    is_later = table.week >= weeks[114]
    paceline.train(table[~is_later], target="sales", time="week", preset="fast", out=tmp_path / "run")
    predicted = paceline.load(tmp_path / "run").predict(table[is_later], interval=0.9, as_frame=True)
    widths = (predicted.sales_high - predicted.sales_low).groupby(predicted.week.dt.month).mean()
    assert widths[12] > 4 * widths[10] and coverage(predicted, "sales") >= 0.85
    # The noise alone needs a width of 9.9, and the rest allows for a drift that this data lacks.
    assert widths.loc[3:10].mean() < 1.8 * 9.9
