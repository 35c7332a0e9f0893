"""Files as people have them: steps, gaps and short series, and the messages for those that cannot be read."""

import logging

import numpy as np
import pandas as pd
import pytest

import paceline
from tests.forecast.series import FLAGS, ROLES, one_series, quick_run, sales, sales_run, split_sales


@pytest.mark.parametrize(
    ("frequency", "count", "step", "seasons"),
    [
        ("min", 200, "1 minute", [60]),
        ("15min", 200, "15 minutes", [96]),
        ("h", 300, "1 hour", [24, 168]),
        ("D", 500, "1 day", [7, 364]),
        ("B", 60, "business day", [5]),
        (pd.offsets.CustomBusinessDay(weekmask="Tue Wed Thu Fri Sat"), 60, "Tue Wed Thu Fri Sat", [5]),
        ("W-FRI", 80, "1 week", [52]),
        ("4W", 40, "4 weeks", [13]),
        ("MS", 38, "1 month", [12]),
        ("ME", 38, "1 month", [12]),
        ("BME", 38, "1 month", [12]),
        ("BMS", 38, "1 month", [12]),
        ("QE", 21, "1 quarter", [4]),
        ("YS", 12, "1 year", []),
    ],
)
def test_the_step_is_found_and_the_forecast_goes_on_as_pandas_would(
    frequency, count, step, seasons, tmp_path
):
    times = pd.date_range("2020-01-01", periods=count + 3, freq=frequency)
    rows = one_series(times[:-3].astype(str)).drop(index=5).sample(frac=1, random_state=0)
    found = paceline.check(rows, target="units", time="date", horizon=3)["forecast"]
    assert (found["step"], found["seasons"], found["gaps"]) == (step, seasons, "missing")
    written = pd.read_csv(
        quick_run(rows, tmp_path, overrides={"forecast.backtests": 2}).path / "forecast.csv"
    )
    assert pd.to_datetime(written.date).tolist() == times[-3:].tolist()


@pytest.mark.parametrize(
    ("times", "following"),
    [
        (range(1990, 2020), "2020"),
        (np.arange(1990.0, 2020.0), "2020"),
        (pd.date_range("2020-10-05", periods=65, freq="W-MON").strftime("%G%V"), "202201"),
        ([f"{year}{month:02}" for year in (2022, 2023) for month in range(1, 13)], "202401"),
        ([f"01/{month:02}/{year}" for year in (2022, 2023) for month in range(1, 13)], "2024-01-01"),
        (
            [f"{year}-{month:02}-28" for year in (2021, 2022, 2023) for month in range(1, 13)][:26],
            "2023-03-28",
        ),
        ([f"{year}Q{quarter}" for year in (2021, 2022, 2023) for quarter in range(1, 5)], "2024-01-01"),
        (pd.date_range("2024-03-30", periods=48, freq="h", tz="Europe/Paris"), "2024-03-31 23:00:00Z"),
        (pd.date_range("2024-03-20", periods=20, freq="D", tz="Europe/Paris"), "2024-04-09"),
    ],
)
def test_times_are_read_in_their_usual_forms(times, following, tmp_path):
    one_series(list(times)).to_csv(tmp_path / "rows.csv", index=False)
    run = quick_run(tmp_path / "rows.csv", tmp_path / "run", overrides={"forecast.backtests": 2})
    assert pd.read_csv(run.path / "forecast.csv", dtype=str).date[0] == following


def test_the_season_of_numbered_steps_is_found_from_the_values():
    rows = one_series(range(120), 10 * (np.arange(120) % 12 == 3) + np.random.default_rng(0).normal(size=120))
    assert paceline.check(rows, target="units", time="date", horizon=3)["forecast"]["seasons"] == [12]
    years = one_series(range(1990, 2020), 1.07 ** np.arange(30))
    assert paceline.check(years, target="units", time="date", horizon=3)["forecast"]["seasons"] == []


def test_spellings_of_a_series_are_merged_unless_that_is_turned_off(tmp_path, caplog):
    clean = sales(days=40).assign(store=lambda rows: "Café " + rows.store)
    typed = clean.copy()
    typed.loc[:2, "store"] = ["CAFÉ s0", " Café s0 ", "Cafe\u0301 s0"]
    runs = [quick_run(rows, tmp_path / str(i), **ROLES) for i, rows in enumerate([clean, typed])]
    assert len({(run.path / "forecast.csv").read_text() for run in runs}) == 1
    assert "are read as one series" in caplog.text
    apart = quick_run(typed, tmp_path / "apart", **ROLES, overrides={"data.merge_labels": False})
    assert apart.model.forecast(typed).store.nunique() == clean.store.nunique() + 2


def test_a_history_with_a_longer_step_than_the_models_is_refused(tmp_path):
    days = one_series(pd.date_range("2024", periods=100))
    with pytest.raises(paceline.PacelineError, match="steps of 1 day, but these dates are all 7 or more"):
        quick_run(days, tmp_path).model.forecast(days[::7])


def test_gaps_late_starts_early_ends_and_new_series_all_get_a_forecast():
    history, future = split_sales()
    kept = history[(np.random.default_rng(0).random(len(history)) > 0.05) | (history.date == "2024-05-19")]
    kept = kept[~((kept.store == "s0") & (kept.date < "2024-04-01"))]
    new = history[(history.store == "s1") & (history.date > "2024-05-16")].assign(store="new")
    lone = new.tail(1).assign(store="lone")
    early = history[history.store == "s2"].assign(
        store="early", units=lambda r: r.units.where(r.date < "2024-03")
    )
    planned = pd.concat(
        [future, *(future[future.store == "s1"].assign(store=name) for name in ("new", "lone"))]
    )
    messy = pd.concat([kept, new, lone, early]).sample(frac=1, random_state=0)
    made = sales_run().model.forecast(messy, future=planned, interval=0.9)
    assert made.groupby("store").size().to_dict() == dict.fromkeys(messy.store.unique(), 7)
    assert made[made.store == "early"].date.min() == pd.Timestamp("2024-03-01")
    assert ((made.units_low < made.units_predicted) & (made.units_predicted < made.units_high)).all()
    assert made[made.store == "new"].units_predicted.between(30, 200).all()
    errors = made[made.store.isin(future.store)].units_predicted.to_numpy() / future.units.to_numpy() - 1
    assert np.abs(errors).mean() < 0.07


def test_the_order_of_the_rows_changes_nothing(tmp_path):
    rows = sales(days=40)
    runs = [
        quick_run(r, tmp_path / str(i), **ROLES)
        for i, r in enumerate([rows, rows.sample(frac=1, random_state=0)])
    ]
    assert len({(run.path / "forecast.csv").read_text() for run in runs}) == 1


def test_days_without_sales_are_read_as_zero_and_their_mean_is_forecast(tmp_path, caplog):
    rows = sales(stores=30, days=80).drop(columns="promotion")
    rows["units"] = np.random.default_rng(0).poisson(0.4, len(rows))
    with caplog.at_level(logging.INFO, "paceline"):
        run = quick_run(rows[rows.units > 0], tmp_path, **ROLES)
    assert "are read as zero, up to the file's last date (forecast.gaps=zero)" in caplog.text
    made = run.model.forecast(rows[rows.units > 0])
    assert set(made.groupby("store").date.min()) == {pd.Timestamp("2024-03-21")}
    assert made.units_predicted.mean() == pytest.approx(0.4, rel=0.2)


@pytest.mark.parametrize("days", [70, 73])
def test_transactions_are_summed_into_whole_periods(days, tmp_path, caplog):
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(0, days * 86400, 21_601), "s")
    overrides = {"forecast.step": "week", "forecast.combine": "sum"}
    rows = one_series(times, np.ones(len(times))).assign(store="old")
    rows = pd.concat([rows, rows.tail(2).assign(store="new")])
    made = pd.read_csv(quick_run(rows, tmp_path, 2, overrides, series="store").path / "forecast.csv")
    assert made.date.tolist() == ["2024-03-11", "2024-03-18"] * 2
    assert made.units_predicted.tolist() == pytest.approx([2, 2, 28, 28], abs=0.5)
    assert caplog.text.count("before its last step of 1 week") == (days == 73)


def test_constant_columns_describe_the_series_and_others_are_not_used(command, tmp_path):
    rows = sales(stores=8, days=30).assign(region=lambda r: r.store < "s4", visits=lambda r: r.units * 3)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    code, out, notices = command("init", tmp_path / "rows.csv", *FLAGS)
    assert code == 0 and 'static: ["region"]' in out
    assert 'their future is unknown: "promotion", "visits"' in notices
    (tmp_path / "run.yaml").write_text(out)
    assert (
        command("train", tmp_path / "run.yaml", "forecast.members=[theta]", "--out", tmp_path / "run")[0] == 0
    )


def test_a_realised_price_is_reported_as_a_leak():
    rows = sales(days=40).assign(units=lambda r: r.units * r.promotion, price=lambda r: 3.5 * (r.units > 0))
    (warning,) = paceline.check(rows, **ROLES, inputs="price")["warnings"]
    assert (warning["code"], warning["column"]) == ("target-leak", "price")


def test_a_value_that_dwarfs_its_series_is_reported():
    rows = sales(days=40)
    assert not paceline.check(rows, **ROLES)["warnings"]
    rows.loc[75, "units"] = 99_999
    (warning,) = paceline.check(rows, **ROLES)["warnings"]
    assert '"store=s1", the value at 2024-02-05' in warning["message"]


def weekly(rows):
    return rows[rows.index % 7 == 0]


@pytest.mark.parametrize(
    ("change", "arguments", "expected"),
    [
        (lambda r: pd.concat([r, r[150:151]]), [], ['"store=s1"', "2024-01-11", "forecast.combine"]),
        (
            lambda r: weekly(r).replace({"2024-03-04": "2024-03-05"}),
            [],
            ["irregular", '"store=s0"', "2024-03-05"],
        ),
        (lambda r: r[r.date < "2024-01-11"], [], ['"store=s0"', "has 10 steps", "--horizon 5 or less"]),
        (lambda r: r[r.date == "2024-01-11"], [], ["no series has two"]),
        (lambda r: r.astype(str).replace({"2024-02-02": "soon"}), [], ["rows.csv:34", "not a date"]),
        (lambda r: r.assign(units="many"), [], ["rows.csv:2", "not a finite number"]),
        (lambda r: r.assign(units=None), [], ["no row has a date and a value"]),
        (lambda r: r, ["forecast.step=second"], ["nearly all empty", '"store=s0"']),
        (lambda r: r, ["forecast.step=fortnight"], ['"15 minutes"']),
        (lambda r: r, ["--series", "shop"], ['no column "shop"']),
        (lambda r: r, ["--input", "store"], ["two of the roles"]),
        (lambda r: r, ["--folds", "3"], ['cannot use this "data.folds"']),
        (lambda r: r, ["--target", "promotion"], ["one target"]),
    ],
)
def test_what_cannot_be_forecast_is_refused_with_its_place_and_remedy(
    change, arguments, expected, command, tmp_path
):
    change(sales()).to_csv(tmp_path / "rows.csv", index=False)
    code, _, notices = command("train", tmp_path / "rows.csv", *FLAGS, *arguments, "--out", tmp_path / "run")
    assert code == 2 and all(text in notices for text in expected), notices


def test_missing_future_inputs_name_the_series_and_the_date():
    (history, future), model = split_sales(), sales_run().model
    with pytest.raises(paceline.PacelineError, match=r'"store=s0" at 2024-05-20, and for 41 more.*future='):
        model.forecast(history)
    blank = future.assign(
        promotion=future.promotion.where((future.store != "s3") | (future.date != "2024-05-22"))
    )
    with pytest.raises(paceline.PacelineError, match=r'"promotion".*"store=s3" at 2024-05-22\.'):
        model.forecast(history, future=blank)
