"""A frame's types are believed when it is read, and its labels come back in them."""

import datetime
import decimal
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

import paceline
from paceline import PacelineError
from paceline.data.cells.durations import parse_duration
from tests import samples
from tests.serving.shipped import serving

LINEAR = {
    "preset": "fast",
    "valid": 0.2,
    "overrides": samples.QUIET | {"blend.members": ["linear"], "inputs.key.type": "category"},
}
LABELS = {
    "flag": [False, True, True],
    "team": [0, 7, 2**63 - 1],
    "share": [0.0, 1.0, 1.0],
    "digits": ["1", "2", "3"],
    "product": pd.Categorical([50_601, 7, 90_210]),
    "rate": pd.Categorical([0.25, 0.5, 10.75]),
    "tier": pd.Categorical(["a|b", "b", "a"], ordered=True),
    "bin": pd.cut([0.1, 5, 9.9], 3),
    "band": pd.arrays.IntervalArray.from_breaks([0, 18, 65, 120], closed="both"),
    "quarter": pd.period_range("2021Q1", periods=3, freq="Q-MAR"),
    "day": [datetime.date(2024, month, 1) for month in (1, 2, 3)],
    "moment": pd.date_range("2024-03-01 09:00", periods=3, tz="Asia/Tokyo"),
    "price": pd.Categorical(map(decimal.Decimal, ["1.50", "2.25", "3.00"])),
}


def cells(source):
    return paceline.check(source, head=100)["head"]


def types(source, **settings):
    return {name: column["type"] for name, column in paceline.check(source, **settings)["columns"].items()}


@pytest.fixture(scope="module")
def labelled():
    return pd.DataFrame({"key": list("xyz")} | LABELS).iloc[np.arange(90) % 3]


@pytest.fixture(scope="module")
def run(labelled, tmp_path_factory):
    return paceline.train(labelled, targets=list(LABELS), out=tmp_path_factory.mktemp("labels"), **LINEAR)


@pytest.mark.parametrize("name", LABELS)
def test_predictions_equal_the_labels_in_value_and_type(name, labelled, run):
    frame, truth = labelled.head(3), labelled[name].head(3).tolist()
    for given in (frame, frame[["key"]]):
        predicted = run.model.predict(given, as_frame=True, top_k=1)
        assert (predicted[f"{name}_predicted"] == frame[name]).all()
        assert predicted[f"{name}_top_1"].tolist() == truth
    rows = run.model.predict(frame)
    assert [row[f"{name}_predicted"] for row in rows] == [row[name] for row in rows] == truth
    assert all(
        isinstance(label, type(row[f"{name}_predicted"])) for label, row in zip(truth, rows, strict=True)
    )
    assert set(run.model.classes[name]) == set(truth)


def test_predicted_columns_have_the_dtypes_of_each_library(labelled, run):
    predicted = run.model.predict(labelled, as_frame=True)
    for name in ("flag", "team", "share", "product", "tier", "bin", "band", "quarter"):
        assert predicted[f"{name}_predicted"].dtype == labelled[name].dtype
    abstained = run.model.predict(labelled.assign(key="new"), as_frame=True, min_confidence=1)
    assert abstained["flag_predicted"].dtype == "boolean" and abstained["bin_predicted"].isna().all()
    tiers = pl.Enum(["b", "a", "a|b"])
    frame = pl.DataFrame({"key": ["x"], "tier": pl.Series(["a|b"], dtype=tiers)})
    wanted = {"flag": pl.Boolean, "product": pl.Int64, "tier": tiers, "day": pl.Date, "band": pl.String}
    schema = run.model.predict(frame, as_frame=True).schema
    assert {name: schema[f"{name}_predicted"] for name in wanted} == wanted


def test_files_and_the_server_give_the_labels_that_json_can_hold(labelled, run, command, tmp_path):
    wanted = {"flag": False, "product": 50_601, "rate": 0.25, "digits": "1", "band": "[0, 18]"}
    labelled.drop(columns="bin").to_parquet(tmp_path / "new.parquet")
    assert command("predict", run.path, tmp_path / "new.parquet", "-o", tmp_path / "out.json")[0] == 0
    written = json.loads((tmp_path / "out.json").read_text())[0]
    assert written["moment"] == "2024-03-01 09:00:00+09:00"
    with serving(run.model) as client:
        served = client.post("/predict", json={"rows": [{"key": "x"}]}).json()["predictions"][0]
        assert client.get("/openapi.json").status_code == 200
    for row in (written, served):
        assert repr({name: row[f"{name}_predicted"] for name in wanted}) == repr(wanted)
    labelled.drop(columns="moment").to_csv(tmp_path / "new.csv", index=False)
    assert {
        head["accuracy"]
        for head in run.model.evaluate(tmp_path / "new.csv")["heads"].values()
        if head["rows"]
    } == {1}


def test_a_model_without_a_network_has_no_vectors(labelled, run):
    with pytest.raises(PacelineError, match="trained without one"):
        run.model.embed(labelled)


def test_categories_of_numbers_stay_categories_in_every_source(tmp_path):
    codes = 1000 + 37 * (np.arange(200) % 25)
    frame = pd.DataFrame({"code": codes, "y": codes[::-1], "plain": codes}).astype(
        {"code": "category", "y": "category"}
    )
    frame.to_parquet(tmp_path / "frame.parquet")
    as_polars = pl.DataFrame({"code": codes.astype(str), "y": codes.astype(str), "plain": codes})
    as_polars = as_polars.cast({"code": pl.Categorical, "y": pl.Categorical})
    for source in (frame, tmp_path / "frame.parquet", pa.Table.from_pandas(frame), as_polars):
        assert types(source, target="y") == {"code": "category", "y": "category", "plain": "number"}
    assert types(frame, target="y", overrides={"heads.y.type": "number"})["y"] == "number"


def test_periods_and_intervals_are_the_cells_of_the_frames_csv_file(tmp_path):
    frequencies = ["Y", "Y-JUN", "Q", "Q-MAR", "M", "2M", "W", "W-WED", "D", "h", "min", "s", "ms"]
    moments = pd.DatetimeIndex(["1965-11-30 23:59:58.5", None, "2021-03-07 05:06:07.25"])
    frame = pd.DataFrame({frequency: moments.to_period(frequency) for frequency in frequencies})
    frame["span"] = pd.arrays.IntervalArray.from_tuples([(-0.5, 1), None, (1, np.inf)], closed="left")
    frame["stay"] = pd.arrays.IntervalArray.from_breaks(pd.date_range("2021-01-01 12:00", periods=4))
    wanted = [
        {name: "" if pd.isna(cell) else str(cell) for name, cell in row.items()}
        for row in frame.to_dict("records")
    ]
    assert cells(frame) == wanted
    frame.to_parquet(tmp_path / "frame.parquet")
    # Arrow knows these types only in a process that has imported pandas, which the command has not.
    arguments = ["-m", "paceline", "check", tmp_path / "frame.parquet", "--head", "3", "--json"]
    assert json.loads(subprocess.check_output([sys.executable, *arguments]))["head"] == wanted


def test_an_index_is_a_column_unless_it_is_row_numbers_or_a_column_already(tmp_path):
    frame = pd.DataFrame({"store": [4, 4, 9], "year": [2019, 2020, 2021], "sold": [1.5, 2.5, 3.5]})
    days = pd.date_range("2024-01-30", periods=3)
    for indexed, added in (
        (frame.iloc[[2, 0, 1]], {}),
        (frame.set_index("year"), {}),
        (frame.set_index("store", drop=False), {}),
        (frame.set_index(["store", "year"], drop=False).drop(columns="year"), {}),
        (frame.set_index(days), {"column_1": "date"}),
        (frame.set_index(days.to_period()), {"column_1": "date"}),
        (frame.set_index(["store", days]), {"column_2": "date"}),
    ):
        indexed.to_parquet(tmp_path / "frame.parquet")
        for source in (indexed, tmp_path / "frame.parquet"):
            assert types(source) == dict.fromkeys(frame.columns, "number") | added
            assert sorted(row["year"] for row in cells(source)) == ["2019", "2020", "2021"]


@pytest.mark.parametrize("seconds", [-200_000.5, -86_400, -1_160, -0.25, 0, 59, 5_854, 3 * 86_400])
def test_durations_are_read_as_python_and_pandas_write_them(seconds):
    duration = pd.Timedelta(seconds=seconds)
    in_csv = pd.Series([duration]).to_csv(index=False, header=False)
    spellings = [str(duration), str(duration.to_pytimedelta()), duration.isoformat(), in_csv]
    assert list(map(parse_duration, spellings)) == [seconds] * 4
    assert cells(pd.DataFrame({"wait": [duration]})) == [{"wait": str(duration)}]


def test_a_sign_before_a_duration_is_of_the_whole():
    assert {parse_duration(text) for text in ("-01:05:00", "-PT1H5M", "PT-1H-5M", "-1h 5m", "−1:05")} == {
        -3_900
    }


def test_a_few_durations_that_were_learnt_as_names_are_found_in_a_frame(tmp_path):
    waits = [datetime.timedelta(minutes=minutes) for minutes in (-20, 45, 1_500)] * 20
    samples.write_csv(tmp_path / "train.csv", [{"key": str(wait), "y": wait.days} for wait in waits])
    model = paceline.train(tmp_path / "train.csv", target="y", out=tmp_path / "run", **LINEAR).model
    assert [int(row["y_predicted"]) for row in model.predict(pd.Series(waits[:3]))] == [-1, 0, 1]


def test_durations_in_any_unit_nulls_and_infinities_give_the_right_predictions(tmp_path):
    random = np.random.default_rng(0)
    seconds, has_coupon = random.choice([-1_200, 600, 1_800, 5_400], 200), random.random(200) < 0.7
    frame = pd.DataFrame(
        {
            "wait": pd.to_timedelta(seconds, "s").as_unit("ns"),
            "coupon": [
                {"kind": random.choice(["a", "b"]), "value": random.random()} if has else None
                for has in has_coupon
            ],
            "ratio": np.where(random.random(200) < 0.1, np.inf, random.random(200)),
            "lost": pd.to_timedelta(2 * seconds, "s"),
        }
    )
    frame.to_parquet(tmp_path / "train.parquet")
    settings = LINEAR | {"overrides": samples.QUIET | {"blend.members": ["linear"], "data.missing": ["inf"]}}
    model = paceline.train(tmp_path / "train.parquet", target="lost", out=tmp_path / "run", **settings).model
    new = pd.DataFrame({"wait": pd.to_timedelta([-1_200, 5_400], "s"), "coupon": None, "ratio": np.inf})
    new.to_csv(tmp_path / "new.csv")
    new.astype({"wait": str}).to_json(tmp_path / "new.jsonl", orient="records", lines=True)
    sources = [
        *(new.assign(wait=new["wait"].dt.as_unit(unit)) for unit in ("s", "ms", "us")),
        pl.from_pandas(new),
        [{"wait": wait, "coupon": {}, "ratio": None} for wait in new["wait"].dt.as_unit("ns").to_numpy()],
        tmp_path / "new.csv",
        tmp_path / "new.jsonl",
    ]
    for source in sources:
        assert [row["lost_predicted"] for row in model.predict(source)] == pytest.approx(
            [-2_400, 10_800], abs=400
        )
    with pytest.raises(PacelineError, match=r"coupon\.kind"):
        model.predict(new.assign(coupon="a"))


def test_types_that_arrow_or_parquet_lack_are_read(tmp_path):
    frame = pl.DataFrame(
        [
            pl.Series("small", [1, None, -3], pl.Int128),
            pl.Series("huge", [2**100, 2, 3], pl.Int128),
            pl.Series("vector", [[1, 2], [3, 4], [5, 6]], pl.List(pl.Int128)),
            pl.Series("thing", [decimal.Decimal("1.5"), 2, None], pl.Object),
        ]
    )
    assert types(frame) == {"small": "number", "huge": "number", "vector": "vector", "thing": "number"}
    assert cells(frame)[0] == {"small": "1", "huge": str(2**100), "vector": "[1, 2]", "thing": "1.5"}
    frame.select("small").write_parquet(tmp_path / "wide.parquet")
    with pytest.raises(PacelineError, match="128-bit integers"):
        cells(tmp_path / "wide.parquet")
    zoned = [pd.Timestamp("2024-03-01 09:00", tz=zone) for zone in ("Asia/Tokyo", "Europe/Paris")]
    assert cells(pd.DataFrame({"at": zoned})) == [{"at": str(moment)} for moment in zoned]
    sparse = pd.DataFrame({"sparse": pd.arrays.SparseArray([0, 2.5]), "mixed": pd.Categorical([1, "a"])})
    assert cells(sparse) == [{"sparse": "0", "mixed": "1"}, {"sparse": "2.5", "mixed": "a"}]
    parquet.write_table(pa.table({"id": pa.array([bytes(16)], pa.uuid())}), tmp_path / "ids.parquet")
    assert cells(tmp_path / "ids.parquet") == [{"id": "00000000-0000-0000-0000-000000000000"}]
