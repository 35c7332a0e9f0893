"""A forecast from training to serving: scores, resuming, comparing, the report, the export and the page."""

import io
import json
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest

import paceline
from paceline.forecast.dense import NetworkForecaster
from tests.forecast.series import FLAGS, ROLES, quick_run, sales, sales_run, split_sales
from tests.report.browser import WIDTHS, chromium
from tests.serving.shipped import HOME, SCRIPT, serving
from tests.serving.test_page import trying


def test_the_scores_are_those_of_the_written_forecast(command, tmp_path):
    run, (history, future) = sales_run(), split_sales()
    made = pd.read_csv(run.path / "forecast.csv")
    arguments = HOME / "sales.csv", "--future", HOME / "next-week.csv", "--interval", 0.9
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(command("forecast", run.path, *arguments)[1])), made
    )
    truth, errors = future.units.to_numpy(), made.units_predicted - future.units.to_numpy()
    scales = history.groupby("store").units.diff(7).abs().groupby(history.store).mean()
    expected = {
        "mase": (errors.abs().groupby(made.store).mean() / scales).mean(),
        "wape": errors.abs().sum() / truth.sum(),
        "mae": errors.abs().mean(),
        "rmse": (errors**2).mean() ** 0.5,
        "bias": errors.sum() / truth.sum(),
        "coverage": ((made.units_low <= truth) & (truth <= made.units_high)).mean(),
        "rows": 42,
    }
    assert run.test["heads"]["units"] == pytest.approx(expected)
    pd.concat([history, future]).to_csv(tmp_path / "newer.csv", index=False)
    found = json.loads(command("evaluate", run.path, tmp_path / "newer.csv", "--json")[1])
    assert found["heads"]["units"] == pytest.approx(expected) and found["seen_rows"] == 0
    assert found["by_horizon"][0]["mae"] == pytest.approx(errors[::7].abs().mean())
    assert (
        found["worst_series"][0]["series"]
        == f"store={(errors.abs().groupby(made.store).mean() / scales).idxmax()}"
    )
    naive = np.abs(history.groupby("store").tail(7).units.to_numpy() - truth).mean()
    last = np.abs(history.groupby("store").units.last().to_numpy().repeat(7) - truth).mean()
    (mae,) = (line for line in found["headlines"] if line["metric"] == "mae")
    assert mae["low"] < mae["value"] < mae["high"] < mae["baseline"] == pytest.approx(min(naive, last))


def test_scoring_the_training_file_is_reported(caplog):
    assert sales_run().model.evaluate(split_sales()[0])["seen_rows"] == 42
    assert "trained on 42 of these 42 rows" in caplog.text


def test_a_frame_comes_back_as_its_own_kind_with_its_key_type():
    (history, future), model = split_sales(), sales_run().model
    history, future = (rows.assign(store=rows.store.str[1].astype(int)) for rows in (history, future))
    made = model.forecast(history, future=future)
    assert made.columns.tolist() == ["store", "date", "units_predicted"]
    assert (made.store.dtype.kind, made.date.dtype.kind) == ("i", "M")
    for convert in (polars.from_pandas, pa.Table.from_pandas):
        other = model.forecast(
            convert(pd.concat([history, future.assign(units=None)]).reset_index(drop=True))
        )
        assert type(other) is type(convert(history)) and other.to_pandas().units_predicted.equals(
            made.units_predicted
        )


def test_a_stopped_run_keeps_its_fits_and_ends_with_the_same_model(tmp_path, monkeypatch):
    whole, fit, efforts = sales_run(), NetworkForecaster.fit, []

    def stop_once(self, examples, settings, context):
        efforts.append(settings.effort)
        if len(efforts) == 2:
            raise KeyboardInterrupt
        return fit(self, examples, settings, context)

    monkeypatch.setattr(NetworkForecaster, "fit", stop_once)
    with pytest.raises(KeyboardInterrupt):
        paceline.train(whole.path / "config.yaml", out=tmp_path)
    resumed = paceline.train(whole.path / "config.yaml", out=tmp_path)
    assert efforts[1:] == [0.1, 0.1] and resumed.final_weights_sha256 == whole.final_weights_sha256
    assert (tmp_path / "forecast.csv").read_bytes() == (whole.path / "forecast.csv").read_bytes()


def test_a_budget_that_is_spent_leaves_the_quick_members(tmp_path):
    run = paceline.train(sales(days=40), **ROLES, budget="0.001s", out=tmp_path)
    assert set(run.members) == {"naive", "seasonal_naive", "average", "ets", "theta", "linear"}


def test_compare_pairs_the_backtests_of_two_runs(tmp_path):
    rows = sales(stores=12, days=60, lift=0)
    naive, theta = (
        quick_run(rows, tmp_path / n, overrides={"forecast.members": [n]}, **ROLES)
        for n in ("naive", "theta")
    )
    for on in (None, sales(stores=12, days=70, lift=0)):
        (test,) = paceline.compare(naive, theta, on=on)["tests"]
        assert (test["measure"], test["better"]) == ("MASE", str(theta.path)) and test["gap"] < 0
    assert not paceline.compare(naive, theta, on=rows)["tests"]


def test_an_export_forecasts_with_numpy_alone_and_holds_no_names(tmp_path):
    overrides = {"forecast.members": ["trees"], "forecast.effort": 0.01}
    run = paceline.train(sales_run().path / "config.yaml", overrides=overrides, out=tmp_path / "run")
    paceline.export(run, tmp_path / "export")
    assert not any(b's3"' in file.read_bytes() for file in (tmp_path / "export").glob("*.json"))
    blocked = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'lightgbm', 'scipy', 'pandas', 'sklearn']))"
    )
    program = [sys.executable, "-c", f"{blocked}; from paceline.cli.main import main; main()"]
    arguments = [
        tmp_path / "export",
        HOME / "sales.csv",
        "--future",
        HOME / "next-week.csv",
        "--interval",
        "0.9",
    ]
    printed = subprocess.run([*program, "forecast", *arguments], capture_output=True, check=True).stdout
    assert run.members["trees"]["weights"]["units"] and printed == (run.path / "forecast.csv").read_bytes()


@pytest.mark.parametrize("verb", ["predict", "explain", "audit", "generate"])
def test_commands_for_other_models_say_so(verb, command):
    code, _, notices = command(verb, sales_run().path, *[HOME / "sales.csv"] * (verb == "predict"))
    assert code == 2 and "forecast" in notices


def test_a_regression_on_series_is_advised_to_forecast(command, tmp_path):
    sales(days=60).to_csv(tmp_path / "rows.csv", index=False)
    arguments = [
        tmp_path / "rows.csv",
        *FLAGS[:4],
        "blend.members=[linear]",
        "--out",
        tmp_path / "run",
        "--json",
    ]
    (advice,) = (a for a in json.loads(command("train", *arguments)[1])["advice"] if a["code"] == "forecast")
    assert "--time date --series store --horizon" in advice["command"]
    code, out, _ = command(*shlex.split(advice["command"])[1:], "--preset", "fast")
    assert code == 0 and "Steps ahead" in out and "forecast.csv" in out


def test_a_median_that_falls_short_of_the_total_is_advised_to_be_a_mean(command, tmp_path):
    rows = sales(stores=100, days=60).assign(units=np.random.default_rng(0).lognormal(0, 1, 6000))
    rows.to_csv(tmp_path / "rows.csv", index=False)
    arguments = [tmp_path / "rows.csv", *FLAGS, "--preset", "fast", "--out", tmp_path / "run", "--json"]
    (advice,) = json.loads(command("train", *arguments)[1])["advice"]
    retrained = json.loads(command(*shlex.split(advice["command"])[1:], "--json")[1])
    assert advice["code"] == "bias" and abs(retrained["valid"]["heads"]["units"]["bias"]) < 0.2


def test_the_server_forecasts_rows_and_text_and_names_what_is_wrong():
    run, (history, future) = sales_run(), split_sales()
    body = {"history": history.to_dict("records"), "future": future.to_csv(index=False), "interval": 0.9}
    with serving(run.model) as client:
        made = pd.DataFrame(client.post("/forecast", json=body).json()["predictions"])
        pd.testing.assert_frame_equal(made, pd.read_csv(run.path / "forecast.csv"))
        for change, field, text in [
            ({"future": None}, "future", '"store=s0" at 2024-05-20'),
            ({"history": []}, "history", "rows"),
            ({"history": 3}, "history", "list"),
            ({"history": str(HOME / "sales.csv")}, "history", 'needs the column "date"'),
            ({"history": body["history"] * 2}, "history", "duplicate dates"),
            ({"interval": 90}, "interval", "less than 1"),
        ]:
            reply = client.post("/forecast", json=body | change)
            assert (reply.status_code, reply.json()["field"]) == (422, field) and text in reply.json()[
                "error"
            ]
        assert "Use /forecast" in client.post("/predict", json={"rows": []}).json()["error"]
        assert set(client.get("/openapi.json").json()["paths"]) == {"/forecast", "/health"}
    with serving(run.model, rows=5) as client:
        assert client.post("/forecast", json=body).status_code == 413


def test_the_report_and_the_served_page_plot_the_forecast(tmp_path):
    run, (history, future) = sales_run(), split_sales()
    pd.concat([history, future.assign(units=None)]).replace({"s1": SCRIPT}).to_csv(
        tmp_path / "rows.csv", index=False
    )
    with chromium() as browser:
        for width in WIDTHS:
            browser.resize(width)
            browser.open((run.path / "report.html").as_uri())
            browser.photograph(f"forecast-report-{width}")
            assert browser.fits() and "Total of 6 series" in browser.evaluate("document.body.innerText")
            assert browser.evaluate("document.querySelectorAll('#forecast path.band').length") >= 4
            assert browser.evaluate("document.querySelectorAll('#forecast path.line.c1').length") >= 8
        with trying(browser, run) as page:
            assert "units_high" in page.click("example")
            page.choose(tmp_path / "rows.csv")
            browser.wait_for("document.querySelector('textarea').value.includes('s5')")
            assert f"store={SCRIPT}" in page.click()
            browser.photograph("forecast-page")
            assert browser.evaluate("document.querySelectorAll('#answer path.band').length") == 6
            assert browser.fits() and not browser.complaints()
            page.type(history="date,units\n2024-01-01,3")
            page.click()
            assert 'needs the column "store"' in page.remarks("error")["history"]
