"""Tables as people keep them go through `train` and `predict`, and each cell means what they meant."""

import datetime
import json
import zoneinfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest

import paceline
from paceline.config.data import Data
from paceline.data.cells.text import as_text
from paceline.data.read import open_table, statistical
from paceline.data.read.csv import delimited
from paceline.rows.columns.inputs.date import Dates
from paceline.rows.columns.row_chunk import Cells, ReadContext
from tests import samples
from tests.serving.shipped import serving

ROWS = 400
NEW_YORK = zoneinfo.ZoneInfo("America/New_York")
ROW = {
    "call": "00:30:00",
    "rate": "20.5",
    "beds": "30",
    "born": "1950-06-15",
    "sent": "2024-07-03T09:30:00-04:00",
    "quarter": "2021Q3",
    "closed": "2024-02-01",
}
NOTES = '\n\n"Closed deals"\nRun by Pat, Sales\n(c) 2025 Example Ltd'


def train(source, folder, **settings):
    return paceline.train(source, out=folder / "run", preset="fast", progress=False, **settings).model


def calls():
    """Each column adds a known amount to the cost."""
    random = np.random.default_rng(0)
    start = datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)
    for i in range(ROWS):
        minutes, year, quarter = random.integers(60), random.integers(1945, 2000), random.integers(12)
        sent = (start + datetime.timedelta(hours=int(random.integers(8_000)))).astimezone(NEW_YORK)
        rate = ["Unreliable", "Withheld"][i % 2] if i % 3 == 0 else round(random.uniform(0, 40), 1)
        cost = minutes + (2000 - year) + 30 * (sent.hour < 12) + 3 * quarter
        yield {
            "call": f"00:{minutes:02}:00",
            "rate": rate,
            "beds": random.integers(60),
            "born": f"06/15/{year % 100}",
            "sent": sent.isoformat(),
            "quarter": f"{2020 + quarter // 4}Q{quarter % 4 + 1}",
            "closed": "pending" if i % 4 == 0 else f"2024-02-{i % 28 + 1:02}",
            "contact": f"user{i // 2}@example.org",
            "reach": f"(415) 555-{i // 2:04}",
            "cost": cost + {"Unreliable": 100, "Withheld": -100}.get(rate, rate),
        }


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calls")
    with open(path := samples.write_csv(folder / "calls.csv", list(calls())), "a") as file:
        file.write(NOTES)
    return train(path, folder, target="cost", folds=3)


def costs(model, *changes):
    """The rows lack the e-mail address and the phone number, so the model cannot be reading those."""
    return [row["cost_predicted"] for row in model.predict([ROW | change for change in changes])]


@pytest.mark.parametrize(
    ("column", "first", "second", "rise"),
    [
        ("call", "00:10:00", "00:50:00", 40),
        ("rate", "5", "35", 30),
        ("rate", "Withheld", "Unreliable", 200),
        ("born", "06/15/90", "06/15/50", 40),
        ("sent", "2024-07-03T22:00:00Z", "2024-07-03T13:00:00Z", 30),
        ("quarter", "2020Q2", "2022Q3", 27),
    ],
)
def test_each_column_has_its_true_effect(model, column, first, second, rise):
    low, high = costs(model, {column: first}, {column: second})
    assert high - low == pytest.approx(rise, rel=0.4)


@pytest.mark.parametrize(
    ("column", "spellings"),
    [
        ("born", ["06/15/50", "15 Jun 50"]),
        ("closed", ["45323", "45323.0"]),
        ("quarter", ["2021-07-01", "Q3 2021", "3Q21", "2021-H2", "2021M07", "Jul-21", "07/2021"]),
        (
            "sent",
            [
                "2024-07-03T13:30:00Z",
                "2024/07/03 7:00:00 PM GMT+5:30",
                "2024/07/03 9:30:00\N{NARROW NO-BREAK SPACE}AM GMT-4",
                "Wed Jul 03 2024 15:30:00 GMT+0200 (Central European Summer Time)",
                datetime.datetime(2024, 7, 3, 22, 30, tzinfo=zoneinfo.ZoneInfo("Asia/Tokyo")),
            ],
        ),
        ("beds", [">30", "30+"]),
    ],
)
def test_other_spellings_of_a_value_predict_the_same(model, column, spellings):
    (expected,) = costs(model, {})
    assert [costs(model, {column: cell})[0] for cell in spellings] == pytest.approx(
        [expected] * len(spellings)
    )


def test_a_word_that_training_lacked_is_missing_and_named(model, caplog):
    word, blank = costs(model, {"beds": "closed"}, {"beds": None})
    assert word == pytest.approx(blank)
    assert 'was read as missing, in 1 row, such as "closed" at' in caplog.text


def test_the_server_reads_words_as_a_file_does_and_refuses_new_kinds(model):
    changes = [{"rate": rate} for rate in ("Unreliable", 12.125, "7,5", "<5", None)]
    with serving(model) as client:
        answer = client.post("/predict", json={"rows": [ROW | change for change in changes]}).json()
        for column in ("beds", "born"):
            assert client.post("/predict", json={"rows": [ROW | {column: "soon"}]}).status_code == 422
    expected = [costs(model, change)[0] for change in changes]
    assert [row["cost_predicted"] for row in answer["predictions"]] == pytest.approx(expected, abs=1e-3)


def test_the_day_of_the_year_is_the_calendars_except_in_stored_models():
    days = ["2020-01-01", "2021-01-01", "2020-12-25", "2021-12-25"]
    cells = Cells("day", pa.array(days), ReadContext(Data(train="")))
    assert Dates({}, [], calendar=True).features(cells)[1].tolist() == [0, 0, 359, 359]
    assert Dates({}, []).features(cells)[1].tolist()[:2] == [365, 0]


def test_counts_bare_lists_and_a_time_of_its_own_for_each_row(tmp_path):
    random = np.random.default_rng(0)
    tags = {"a": "[billing]", "b": "[login, billing]", "c": "[bug, login]", "d": "[bug]"}
    rows = [
        {
            "week": i + 1,
            "kind": kind,
            "tags": tags[kind],
            "stays": random.poisson(0.3 + 2 * (kind == "a")),
            "level": i,
        }
        for i, kind in enumerate(random.choice(list(tags), ROWS))
    ]
    path = samples.write_csv(tmp_path / "weeks.csv", rows)
    model = train(path, tmp_path, target=["tags", "stays", "level"], time="week")
    early, late = model.predict([{"week": 50, "kind": "a"}, {"week": 300, "kind": "c"}])
    assert (early["tags_predicted"], late["tags_predicted"]) == ("billing", "bug|login")
    assert (early["stays_predicted"], late["stays_predicted"]) == pytest.approx((2.3, 0.3), abs=0.8)
    assert (early["level_predicted"], late["level_predicted"]) == pytest.approx((50, 300), abs=30)


@pytest.mark.parametrize(
    ("name", "counts", "kind"),
    [
        ("y", [2667, 449, 127, 34, 12, 8, 3, 1, 4], "number"),
        ("y", [15, 45, 67, 67, 50, 30, 15, 6, 2], "number"),
        ("n_children", [50, 40, 30], "number"),
        ("label", [2667, 449, 127, 34, 12, 8], "category"),
        ("y", [720, 22, 58, 6, 64], "category"),
        ("y", [10, 20, 40, 120, 300], "category"),
    ],
)
def test_counts_are_told_from_class_ids(name, counts, kind):
    rows = pa.table({"x": np.arange(sum(counts)) % 7, name: np.repeat(np.arange(len(counts)), counts)})
    assert paceline.check(rows, target=name)["columns"][name]["type"] == kind


@pytest.mark.parametrize(
    ("name", "make", "is_left_out"),
    [
        ("x", "Pat {0} <pat{0}@example.org>", True),
        ("x", "+44 20 7946 0{:03}", True),
        ("x", "+14155550{:03}", True),
        ("x", "020 7946 0{:03}", True),
        ("Mobile No.", "9876543{:03}", True),
        ("mobile_revenue", "9876543{:03}", False),
        ("x", "192.168.100.1{:02}", False),
        ("x", "02134-1{:03}", False),
        ("x", "please write to pat{}@example.org about it", False),
    ],
)
def test_contact_details_are_no_default_inputs(name, make, is_left_out):
    rows = [{name: make.format(i % 20)} for i in range(60)]
    assert ("identify people" in (paceline.check(rows)["columns"][name]["unusable"] or "")) == is_left_out


def test_many_columns_are_left_out_in_one_line_and_a_named_one_is_kept(tmp_path, command):
    rows = [row | dict.fromkeys((f"c{i}" for i in range(40)), 0) for row in calls()][:60]
    path, keep = samples.write_csv(tmp_path / "a.csv", rows), "inputs.contact.type=category"
    code, _, said = command(
        "train",
        path,
        "--target",
        "cost",
        "--preset",
        "fast",
        "--out",
        tmp_path / "run",
        keep,
    )
    (line,) = (line for line in said.splitlines() if "Leaving out" in line)
    assert code == 0 and '41 columns: "reach" (it holds phone numbers' in line and "inputs.NAME.type" in line
    assert 'Reading "contact" as category' in said and '"call", "rate", "beds" as number' in said


@pytest.mark.parametrize(
    ("ending", "rows"),
    [
        (NOTES, 40),
        (",,\nSource: Office for Statistics,,\nFigures are rounded,,\n", 40),
        ("Total,780,\n* provisional\n", 40),
        ("(40 rows)\n", 40),
        ("D-40,,\nD-41,,\n", 42),
        ("\nD-40,5,\n", 41),
    ],
)
@pytest.mark.parametrize("chunk_bytes", [150, 1 << 20])
def test_notes_below_a_table_are_no_rows(tmp_path, monkeypatch, ending, rows, chunk_bytes):
    monkeypatch.setattr(delimited, "CHUNK_BYTES", chunk_bytes)
    (path := tmp_path / "a.csv").write_text(
        "deal,size,won\n" + "".join(f"D-{i},{i},no\n" for i in range(40)) + ending
    )
    assert paceline.check(path)["rows"] == rows


def test_a_truncated_last_row_is_no_note(tmp_path):
    (path := tmp_path / "a.csv").write_text("deal,size,won\n" + "Acme Ltd,3,no\n" * 40 + "Acme Ltd,4")
    with pytest.raises(paceline.PacelineError, match=r"a\.csv:42: this row has 2 cells"):
        paceline.check(path)


@pytest.mark.parametrize("spell", [list, json.dumps, " ".join])
@pytest.mark.parametrize("names", [["O", "B-PER"], ["0", "1"]])
def test_tags_that_are_not_read_as_spans_are_refused(tmp_path, spell, names):
    texts = [row["body"].split() for row in samples.tickets(40)]
    rows = [{"said": spell(text), "marks": spell([names[len(word) % 2] for word in text])} for text in texts]
    with pytest.raises(paceline.PacelineError, match='a tag for each token of "said"'):
        train(rows, tmp_path, target="marks")


def test_a_mostly_blank_text_target_gets_a_warning_that_names_the_choice():
    rows = [
        {"body": row["body"], "order": None if i % 4 else f"order number {i} today"}
        for i, row in enumerate(samples.tickets(80))
    ]
    warnings = {found["code"]: found["message"] for found in paceline.check(rows, target="order")["warnings"]}
    assert "If a blank means that there is none, fill it" in warnings["missing-labels"]


def cells_of(path):
    chunks = list(open_table(path, Data(train="").read).chunks())
    rows = pa.concat_tables(chunk.rows for chunk in chunks)
    return {name.lower(): as_text(rows[name]).to_pylist() for name in rows.column_names}


@pytest.mark.parametrize("writer", ["dta", "sav", "por", "xport"])
def test_statistical_files_are_known_by_their_content(tmp_path, monkeypatch, writer):
    monkeypatch.setattr(statistical, "_BATCH_CELLS", 3)
    days = [datetime.date(1950, 1, 2), None, datetime.date(2024, 2, 29)]
    frame = pd.DataFrame({"pay": [1.125, None, 3], "town": ["Ayr", "", "Ely"], "day": days})
    getattr(pyreadstat, f"write_{writer}")(frame, path := tmp_path / "survey")
    assert cells_of(path) == {
        "pay": ["1.125", None, "3"],
        "town": ["Ayr", None, "Ely"],
        "day": ["1950-01-02", None, "2024-02-29"],
    }
    path.write_bytes(path.read_bytes()[:150])
    with pytest.raises(paceline.PacelineError, match="truncated or damaged"):
        cells_of(path)


def test_statas_periods_and_missing_values(tmp_path):
    frame = pd.DataFrame({"month": [734, 0], "quarter": [245, -1], "day": [366, 1], "age": [30, "a"]})
    pyreadstat.write_dta(
        frame,
        path := tmp_path / "a.dta",
        variable_format={"month": "%tm", "quarter": "%tq", "day": "%tdDD/NN/CCYY"},
        missing_user_values={"age": ["a"]},
        variable_value_labels={"age": {"a": "Refused"}},
    )
    assert cells_of(path) == {
        "month": ["2021-03-01", "1960-01-01"],
        "quarter": ["2021-04-01", "1959-10-01"],
        "day": ["1961-01-01", "1960-01-02"],
        "age": ["30", None],
    }


def test_an_spss_survey_trains_on_its_labels_and_without_its_missing_codes(tmp_path):
    hours = np.arange(120) % 40 * 3_600.0
    frame = pd.DataFrame({"waited": hours, "vote": np.where(np.arange(120) % 7, 1 + (hours > 100_000), 9)})
    pyreadstat.write_sav(
        frame,
        path := tmp_path / "a.sav",
        variable_value_labels={"vote": {1: "Stay", 2: "Leave", 9: "Refused"}},
        missing_ranges={"vote": [9]},
        variable_format={"waited": "TIME8"},
    )
    assert set(paceline.check(path, target="vote")["columns"]["vote"]["values"]) == {"Stay", "Leave"}
    votes = [row["vote_predicted"] for row in train(path, tmp_path, target="vote", folds=3).predict(path)]
    assert (votes[10], votes[34]) == ("Stay", "Leave")  # 34 hours are not 10 o'clock
