"""Advice and the report say only what the run's evidence shows."""

import json
import re
import shlex
from dataclasses import replace

import numpy as np
import pytest

import paceline
from paceline.report.advice import advice_for
from paceline.report.page import render
from paceline.report.scores import Headline
from paceline.run.record import RunRecord, read_record
from tests import samples
from tests.rows.test_blend import table

RANDOM = np.random.default_rng(0)
A, B, NOISE = RANDOM.normal(size=(3, 600)).round(3)
LEVELS = (np.exp(RANDOM.uniform(3, 9, (15, 1))) * np.exp(RANDOM.normal(0, 0.004, (15, 41)).cumsum(1))).round(
    2
)
SERIES = {
    "series": np.repeat([f"s{i}" for i in range(15)], 40),
    "day": np.tile(np.datetime64("2020-01-01") + np.arange(40), 15).astype(str),
    "y": LEVELS[:, 1:].ravel(),
}
LAG = LEVELS[:, :-1].ravel()
STATES = np.repeat(["up", "down"] * 3, 100)


def train(folder, rows, **data):
    file = samples.write_csv(folder / "rows.csv", rows)
    settings = {
        "data": {"train": file, "valid": 0.3} | data,
        "preset": "fast",
        "blend": {"members": ["network"]},
    }
    paceline.train(samples.QUIET | settings, target="y", out=folder / "run")
    return read_record(str(folder / "run"))


def advice(record):
    return {item.code: item for item in advice_for(record, record.location)}


@pytest.fixture(scope="module")
def drifted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drifted")
    later = table(a=A[::-1] + 0.0001, b=B, y=np.where(A[::-1] - B + NOISE / 2 > 0, "yes", "no"))
    rows = table(a=A, b=B, y=np.where(A + B + NOISE / 2 > 0, "yes", "no"))
    return train(folder, rows, test=samples.write_csv(folder / "later.csv", later))


def test_a_gap_between_validation_and_test_comes_first(drifted, command, tmp_path, monkeypatch):
    first, run = advice_for(drifted, drifted.location)[0], drifted.analysis["run"]
    quoted = [float(figure) for figure in re.findall(r"0\.\d+", first.message)[:2]]
    assert first.code == "test-gap"
    assert quoted == pytest.approx(
        [run[split]["heads"]["y"]["roc_auc"] for split in ("valid", "test")], abs=0.006
    )
    monkeypatch.chdir(tmp_path)
    assert command(*shlex.split(first.command)[1:])[0] == 0


def test_a_gap_that_sampling_explains_gets_no_advice(drifted):
    analysis = json.loads(json.dumps(drifted.analysis))
    scores = {split: analysis["run"][split]["heads"]["y"] for split in ("valid", "test")}
    scores["valid"]["roc_auc"] = scores["test"]["roc_auc"] + 0.05
    assert "test-gap" not in advice(replace(drifted, analysis=analysis))


@pytest.mark.parametrize(
    ("columns", "is_shuffled", "is_leak"),
    [
        (SERIES | {"x": LAG}, False, False),
        (SERIES | {"x": LAG}, True, False),
        (SERIES | {"x": LAG + 0.001}, False, False),
        (SERIES | {"x_lag1": np.log(LAG)}, True, False),
        ({"x": np.roll(STATES, 1), "a": A, "y": STATES}, False, False),
        ({"patient_id": np.arange(600) // 10, "a": A, "y": np.repeat(A[:60] > 0, 10)}, False, False),
        (SERIES | {"x": SERIES["y"]}, False, True),
        (SERIES | {"x": SERIES["y"] * 1.2}, False, True),
        (SERIES | {"x": SERIES["y"].round()}, True, True),
        (SERIES | {"x": SERIES["y"] + NOISE / 10}, False, True),
        ({"state_id": STATES == "up", "a": A, "y": STATES}, False, True),
    ],
)
def test_an_id_or_a_lag_is_no_leak_and_a_copy_is(columns, is_shuffled, is_leak, tmp_path, command):
    rows = table(**columns)
    rows = [rows[i] for i in np.argsort(NOISE)] if is_shuffled else rows
    file = samples.write_csv(tmp_path / "rows.csv", rows)
    warnings = json.loads(command("check", file, "--target", "y", "--json")[1])["warnings"]
    assert any(warning["code"] == "target-leak" for warning in warnings) == is_leak


def test_a_forecast_that_loses_to_the_last_value_is_told_so_and_its_id_is_no_leak(tmp_path):
    record = train(tmp_path, table(**SERIES), time="day")
    first, page = advice_for(record, "run")[0], render(record)
    assert first.code == "baseline" and 'worse than the last value of each "series"' in first.message
    assert "leak" not in advice(record) and "mislabelled" not in page
    assert all(part in page for part in ("Against naive forecasts", "The training mean", "Largest errors"))


@pytest.mark.parametrize("is_flipped", [False, True])
def test_labels_are_suspected_only_where_confident_errors_persist(is_flipped, tmp_path):
    is_yes = (A > 0) ^ (is_flipped & (np.arange(600) % 16 == 0))
    rows = table(a=np.sign(A) * is_flipped + A + NOISE / 5, b=B, y=np.where(is_yes, "yes", "no"))
    record = train(tmp_path, rows, valid=0.5)
    assert "Most confident errors" in (page := render(record))
    assert ("Suspected label errors" in page) == is_flipped
    by_time = record.settings | {"data": record.settings["data"] | {"time": "b"}}
    assert "mislabelled" not in render(replace(record, settings=by_time))


@pytest.mark.parametrize(
    ("split", "losses", "said"),
    [
        ("valid", [1.5, 1.0, 0.875, 0.85], None),  # 15% in the last half, but little of late
        ("valid", [1.5, 1.2, 1.0, 0.9], "fell by 10%, from 1.00 at step 30 to 0.900 at step 40"),
        ("valid", [1.0, 0.7], "fell by 30%, from 1.00 at step 10 to 0.700 at step 20"),
        ("valid", [1.0, 0.5, 0.9, 0.7], None),
        ("train", [2.0, 1.0, 0.8], "new training batches fell by 20%, from 1.00 at step 20"),
    ],
)
def test_a_run_that_is_still_improving_is_told_the_real_figures(split, losses, said, drifted, monkeypatch):
    log = [
        {"step": 10 * i, "split": split, "metrics": {"loss": loss, "epoch": 0.5}}
        for i, loss in enumerate(losses, 1)
    ]
    monkeypatch.setattr(RunRecord, "log", lambda _: [*log, log[-1] | {"split": "valid"}])
    found = advice(drifted).get("improving")
    assert said in found.message if said else not found


def test_a_score_and_its_baseline_have_digits_enough_to_differ():
    line = Headline("y", "rmse", 5.04, (1.0, 9.0), 4.97)
    assert (line.format(line.value), line.format(line.baseline)) == ("5.04", "4.97")
