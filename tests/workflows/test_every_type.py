"""Every type and spelling of the manual goes through every verb, from CSV, Parquet, pandas and Polars.

The seeds of the random tables can be widened by hand, as in `PACELINE_SEEDS=200 pytest -k random`.
"""

import base64
import csv
import datetime
import decimal
import io
import json
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

import paceline
from tests import samples
from tests.serving.shipped import export_here, serving

ROWS = 60
START = datetime.datetime(2023, 1, 13)
WORDS = ["card", "declined", "refund", "login", "password", "parcel", "late", "invoice", "broken", "thanks"]


@dataclass(frozen=True)
class Column:
    """`value` makes a cell from a number below 100, and `text` spells that cell for a CSV file."""

    type: str
    value: Any
    text: Any = str
    arrow_type: Any = None


def moment(n):
    return START + datetime.timedelta(days=5 * n, minutes=37 * n)


def duration(n):
    return datetime.timedelta(seconds=997 * (n - 30))


def words(n, count):
    return " ".join(np.random.default_rng(n).choice(WORDS, count))


def tags(n):
    return [tag for bit, tag in enumerate(["billing", "login", "urgent"]) if (n % 7 + 1) >> bit & 1]


def png(n):
    Image.new("RGB", (8, 8), (2 * n, 90, 200 - 2 * n)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def data_url(content):
    return f"data:image/png;base64,{base64.b64encode(content).decode()}"


def grouped(n, thousands, mark):
    return f"{1234.5 * (n + 1):,.1f}".translate({ord(","): thousands, ord("."): mark})


def dated(pattern):
    return Column("date", lambda n: moment(n).strftime(pattern))


TOKYO = datetime.timezone(datetime.timedelta(hours=9))
COLUMNS = {
    "integer": Column("number", lambda n: 3 * n - 40),
    "byte": Column("number", lambda n: 2 * n, arrow_type=pa.uint8()),
    "double": Column("number", lambda n: n / 7),
    "single": Column("number", lambda n: n / 10, arrow_type=pa.float32()),
    "decimal": Column("number", lambda n: decimal.Decimal(n) / 4),
    "commas": Column("number", lambda n: grouped(n, ",", ".")),
    "points": Column("number", lambda n: grouped(n, ".", ",")),
    "spaces": Column("number", lambda n: grouped(n, " ", ".")),
    "apostrophes": Column("number", lambda n: grouped(n, "'", ".")),
    "exponent": Column("number", lambda n: f"{n}e3"),
    "dollars": Column("number", lambda n: f"${3 * n}"),
    "euros": Column("number", lambda n: f"{3 * n} €"),
    "brackets": Column("number", lambda n: f"({n}.25)" if n % 2 else f"{n}.25"),
    "late_minus": Column("number", lambda n: f"{3 * n}{'-' * (n % 2)}"),
    "percent": Column("number", lambda n: f"{n}%"),
    "marks": Column(
        "number", lambda n: ["NA", "n/a", "null", "?", "-", "#N/A"][n // 5 % 6] if n % 5 == 0 else f"{n}.5"
    ),
    "time": Column("number", lambda n: moment(n).time()),
    "short_time": Column("number", lambda n: moment(n).strftime("%H:%M")),
    "afternoon": Column("number", lambda n: moment(n).strftime("%I:%M %p").lstrip("0")),
    "duration": Column("number", duration, lambda cell: str(pd.Timedelta(cell))),
    "python_duration": Column("number", duration, arrow_type=pa.duration("ms")),
    "iso_duration": Column("number", lambda n: f"PT{n // 9}H{n % 60}M"),
    "lettered": Column("number", lambda n: f"{n // 9}h {n % 60}m"),
    "date": Column("date", lambda n: moment(n).date()),
    "timestamp": Column("date", moment, arrow_type=pa.timestamp("ns")),
    "zoned": Column(
        "date", lambda n: moment(n).replace(tzinfo=TOKYO), arrow_type=pa.timestamp("us", "Asia/Tokyo")
    ),
    "month": Column("date", lambda n: pd.Period(moment(n), "M")),
    "week": Column("date", lambda n: pd.Period(moment(n), "W")),
    "quarter": Column("date", lambda n: pd.Period(moment(9 * n), "Q")),
    "day_first": dated("%d/%m/%Y"),
    "month_first": dated("%m/%d/%y"),
    "dotted": dated("%d.%m.%Y %H:%M"),
    "named": dated("%d %b %Y"),
    "long": dated("%B %dth, %Y"),
    "chinese": Column("date", lambda n: "{0.year}年{0.month}月{0.day}日".format(moment(n))),
    "offset": dated("%Y/%m/%d %I:%M %p GMT+5:30"),
    "month_name": dated("%b-%y"),
    "boolean": Column("category", lambda n: n % 3 == 0),
    "plan": Column("category", lambda n: ["free", "pro", "Pro ", "équipe"][n % 4]),
    "categorical": Column(
        "category", lambda n: "abc"[n % 3], arrow_type=pa.dictionary(pa.int8(), pa.string())
    ),
    "postcode": Column("category", lambda n: f"{n % 4 * 501:05d}"),
    "interval": Column("category", lambda n: pd.Interval(n // 25 * 2.5, n // 25 * 2.5 + 2.5)),
    "text": Column("text", lambda n: words(n, 6)),
    "document": Column("document", lambda n: ". ".join(words(n + i, 12) for i in range(9))),
    "vector": Column("vector", lambda n: [n / 8, 1.0, -n / 4], json.dumps),
    "list": Column("multilabel", tags, json.dumps),
    "python_list": Column("multilabel", tags),
    "bars": Column("multilabel", lambda n: "|".join(tags(n))),
    "choices": Column("multilabel", lambda n: json.dumps({"choices": tags(n)})),
    "joined": Column("multilabel", lambda n: ", ".join(tags(n))),
    "semicolons": Column("multilabel", lambda n: "; ".join(tags(n))),
    "hashes": Column("multilabel", lambda n: "#".join(tags(n))),
    "bare_list": Column("multilabel", lambda n: f"[{', '.join(tags(n))}]"),
    "one_hot": Column("multilabel", lambda n: str([(n % 7 + 1) >> bit & 1 for bit in range(3)])),
    "image": Column("image", png, data_url),
}
TARGETS = {"boolean", "plan", "double", "duration", "interval", "list", "choices", "one_hot"}


def make_sources(cells, folder):
    """Return the same rows from each source, and as a request would hold them."""
    texts = [
        {
            name: None if cell is None else COLUMNS[name].text(cell)
            for name, cell in zip(cells, row, strict=True)
        }
        for row in zip(*cells.values(), strict=True)
    ]
    with open(folder / "rows.csv", "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(cells))
        writer.writeheader()
        for number, row in enumerate(texts):
            if row.get("image"):  # a request holds the image itself, and a CSV file its path
                (folder / f"{number}.png").write_bytes(cells["image"][number])
                row = row | {"image": f"{number}.png"}
            writer.writerow(row)
    only_pandas = [name for name in cells if isinstance(COLUMNS[name].value(0), pd.Period | pd.Interval)]
    table = pa.table(
        {
            name: pa.array(pd.Series(values))
            if name in only_pandas
            else pa.array(values, COLUMNS[name].arrow_type)
            for name, values in cells.items()
        }
    )
    parquet.write_table(table, folder / "rows.parquet")
    as_polars = pl.from_arrow(table.drop_columns(only_pandas))
    as_polars = as_polars.with_columns(pl.Series(name, [row[name] for row in texts]) for name in only_pandas)
    files = {"csv": folder / "rows.csv", "parquet": folder / "rows.parquet"}
    return files | {"pandas": table.to_pandas(), "polars": as_polars}, texts


def answers(rows, targets):
    """Return what was predicted, with labels as text, which is all that a CSV file can tell of them."""
    parts = [f"{target}_{part}" for target in targets for part in ("predicted", "confidence")]
    return [
        {
            name: row[name] if isinstance(row[name], float) else str(row[name]).lower()
            for name in parts
            if name in row
        }
        for row in rows
    ]


def assert_same_rows(given, wanted):
    def near(value):
        return pytest.approx(value, rel=1e-4, abs=1e-3) if isinstance(value, float) else value

    assert given == [{name: near(value) for name, value in row.items()} for row in wanted]


def train_and_predict(source, sources, targets, folder, overrides):
    """Train on one source, and return the run and the predictions that it makes from every source."""
    settings = {"targets": targets, "preset": "fast", "overrides": samples.QUIET | overrides}
    run = paceline.train(source, out=folder / "run", **settings)
    wanted = answers(run.model.predict(source), targets)
    assert all(row[f"{target}_predicted"] != "none" for row in wanted for target in targets)
    for other in sources.values():
        if other is not source:
            assert_same_rows(answers(run.model.predict(other), targets), wanted)
    return run, wanted


def through_every_verb(source, sources, requests, targets, folder, command, overrides):
    """Train on one source, and return the predictions that every source, export and server agree on."""
    run, wanted = train_and_predict(source, sources, targets, folder, overrides)
    code, output, errors = command("explain", run.path, sources["parquet"], "--json")
    assert code == 0 and json.loads(output), errors
    assert_same_rows(answers(run.model.predict(sources["polars"].head(2), explain=True), targets), wanted[:2])
    shipped = paceline.load(export_here(run.path, folder / "export"))
    assert_same_rows(answers(shipped.predict(source), targets), wanted)
    with serving(shipped) as client:
        reply = client.post("/predict", json={"rows": requests})
        assert reply.status_code == 200, reply.text
        assert_same_rows(answers(reply.json()["predictions"], targets), wanted)
        assert client.get("/").status_code == client.get("/openapi.json").status_code == 200
    return wanted


def test_every_type_and_spelling_gives_the_same_predictions_from_every_source(tmp_path, command):
    random = np.random.default_rng(0)
    cells = {
        name: [
            None if random.random() < 0.05 else column.value(int(n)) for n in random.integers(0, 100, ROWS)
        ]
        for name, column in COLUMNS.items()
    }
    sources, requests = make_sources(cells, tmp_path)
    overrides = {"train.steps": 4, "trunk.hidden": [8], "trunk.members": 1, "inputs.image.size": 8}
    overrides["data.folds"] = 2
    predictions = []
    for name, source in sources.items():
        found = paceline.check(source, targets=sorted(TARGETS))["columns"]
        assert {n: (column["type"], column["unusable"]) for n, column in found.items()} == {
            n: (column.type, None) for n, column in COLUMNS.items()
        }
        targets, folder = sorted(TARGETS), tmp_path / name
        # Once trained, a model differs only by whether its source had types, so one of each goes further.
        if name in ("csv", "pandas"):
            wanted = through_every_verb(source, sources, requests, targets, folder, command, overrides)
        else:
            _, wanted = train_and_predict(source, sources, targets, folder, overrides)
        predictions.append(wanted)
        assert_same_rows(predictions[-1], predictions[0])


@pytest.mark.parametrize("seed", range(int(os.environ.get("PACELINE_SEEDS", "4"))))
def test_random_mixes_of_columns_go_through_every_verb(seed, tmp_path, command):
    random = np.random.default_rng(seed)
    names = random.choice(list(COLUMNS), random.integers(4, 10), replace=False).tolist()
    predictable = ("number", "category", "multilabel")
    scalars = [name for name in names if COLUMNS[name].type in predictable and name != "integer"]
    targets = scalars[: random.integers(1, 3)] or ["boolean"]
    rows, cells = random.choice([30, 80, 200]), {}
    for name in dict.fromkeys([*names, *targets, "integer"]):
        is_sure = name in (*targets, "integer")
        values = random.choice(100, random.choice([8, 100] if is_sure else [1, 2, 8, 100]), replace=False)
        gaps = random.choice([0, 0.1] if is_sure else [0, 0, 0.1, 0.9, 1])
        cells[name] = [
            None if random.random() < gaps else COLUMNS[name].value(int(n))
            for n in random.choice(values, rows)
        ]
    overrides = {"train.steps": 4}
    complete = [name for name in cells if None not in cells[name] and len(set(map(str, cells[name]))) > 7]
    for name in [name for name in complete if name not in (*targets, "integer", "marks")][:1]:
        if COLUMNS[name].type in ("date", "number") and random.random() < 0.6:
            overrides["data.time" if COLUMNS[name].type == "date" else "data.group"] = name
    sources, requests = make_sources(cells, tmp_path)
    source = sources[list(sources)[seed % len(sources)]]
    assert not [
        found for found in paceline.check(source, targets=targets)["warnings"] if found["code"] == "refused"
    ]
    through_every_verb(source, sources, requests, targets, tmp_path, command, overrides)
