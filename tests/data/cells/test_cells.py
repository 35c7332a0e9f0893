import datetime

import numpy as np
import pyarrow as pa
import pytest

from paceline.config.reading import ReadOptions
from paceline.data.cells.dates import DateFormat, detect_date_format, parse_dates
from paceline.data.cells.labels import detect_separator, label_key, split_labels
from paceline.data.cells.numbers import NumberFormat, detect_number_format, parse_numbers
from paceline.data.cells.text import as_text
from paceline.data.cells.vectors import numbers_in


def test_any_column_is_text():
    assert as_text(pa.array([9, 1.0, 2.5, None, np.nan, 1e15])[1:]).to_pylist() == [
        "1",
        "2.5",
        None,
        None,
        "1" + "0" * 15,
    ]
    assert as_text(pa.array(["", " a", "NA"])).to_pylist() == [None, " a", "NA"]
    assert as_text(pa.array([datetime.datetime(2024, 1, 2)])).to_pylist() == ["2024-01-02"]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (
            ["1,234.5", "$12", "-$3.50", "(4.25)", "5-", "−6", "1e3", " 7 "],
            [1234.5, 12, -3.5, -4.25, -5, -6, 1000, 7],
        ),
        (["1.234,5", "2,5 €", "1.000", "1 000,25", "1,5E+03"], [1234.5, 2.5, 1000, 1000.25, 1500]),
        (["12%", "0.7 %", "1'234", "1,23,456", "１２"], [0.12, 0.007, 1234, 123456, 12]),
        (["1", "NA", "?", "", None, "#N/A", "-999.0"], [1, *[np.nan] * 6]),
    ],
)
def test_numbers_in_their_usual_spellings(cells, values):
    array = pa.array(cells)
    parsed, bad = parse_numbers(
        array, detect_number_format(array, ReadOptions(), NumberFormat(), []), ["-999"]
    )
    np.testing.assert_array_equal(parsed, values)
    assert not bad.any()


@pytest.mark.parametrize(
    "cell", ["n/a yet", "1,5", "1.2.3", "inf", "12 34", "0x10", "1_000", "--5", "3-4", "1e999"]
)
def test_what_is_not_a_number_is_flagged(cell):
    values, bad = parse_numbers(pa.array(["2.5", cell]), NumberFormat(), [])
    assert bad.tolist() == [False, True]
    assert np.isnan(values[1])


def test_ambiguous_number_gets_a_message_unless_the_mark_is_stated(caplog):
    array = pa.array(["1,234", "12"])
    assert detect_number_format(array, ReadOptions(decimal=","), NumberFormat(), []) == NumberFormat(",")
    assert not caplog.text
    assert detect_number_format(array, ReadOptions(), NumberFormat(), []) == NumberFormat(".")
    assert "data.read.decimal" in caplog.text


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-03-25", "2024/3/25", "25/03/2024", "3/25/24", "25.03.2024", "20240325", "2024年3月25日"),
        *("25 Mar 2024", "March 25th, 2024", "25-Mar-24", "25. März 2024", "Mon, 25 Mar 2024 01:00:00 +0100"),
        *("2024-03-25T00:00:00Z", "2024-03-24 19:00:00.000-05:00", "3/25/2024 12:00 AM"),
        "Sun Mar 24 17:00:00 PDT 2024",
    ],
)
def test_dates_in_their_usual_spellings(cell):
    array = pa.array([cell, "NA"])
    values, bad = parse_dates(array, detect_date_format(array, ReadOptions(), DateFormat(), []), [])
    np.testing.assert_array_equal(
        values, [datetime.datetime(2024, 3, 25, tzinfo=datetime.UTC).timestamp(), np.nan]
    )
    assert not bad.any()


def test_impossible_dates_are_flagged():
    assert parse_dates(pa.array(["2023-02-29", "soon", "25/03/2024"]), DateFormat("mdy"), [])[1].all()


def test_ambiguous_day_and_month_get_a_message(caplog):
    assert detect_date_format(pa.array(["01/02/2024"]), ReadOptions(), DateFormat("dmy"), []) == DateFormat(
        "dmy"
    )
    assert "data.read.date_order" in caplog.text


@pytest.mark.parametrize(
    "pair",
    [(" spam", "SPAM"), ("é", "e\u0301"), ("1", "1.0"), ("No", "NO"), ("T-Shirt", "t-shirt"), ("ｏｋ", "ok")],
)
def test_spellings_of_one_label_merge(pair):
    assert label_key(pair[0], True) == label_key(pair[1], True)
    assert label_key(pair[0], False) != label_key(pair[1], False)


@pytest.mark.parametrize(
    "pair", [("A", "a"), ("1.1", "1.10"), ("07", "7"), ("Aa", "AA"), ("x²", "x2"), ("mW", "MW")]
)
def test_different_labels_stay_apart(pair):
    assert label_key(pair[0], True) != label_key(pair[1], True)


@pytest.mark.parametrize(
    ("cells", "separator"),
    [
        (["a|b", "a"], "|"),
        (["a, b", "a", "b"], ","),
        (["a;b", "a", "b"], ";"),
        (['["a", "b"]', "[]"], "json"),
        (["['a' 'b']", "['a']"], "json"),
        ([["a", "b"], None], "json"),
        (["Paris, France", "Lyon, France", "Rome, Italy"], None),
        (["Yes, often", "Yes, rarely", "No"], None),
        (["1,5", "1", "5", "2,5"], None),
        (["(0, 5]", "(5, 9]"], None),
    ],
)
def test_lists_of_labels_are_told_from_labels_with_commas(cells, separator):
    assert detect_separator(pa.array(cells)) == separator
    assert split_labels(pa.array(cells), separator)[0] == (["a", "b"] if separator else [cells[0]])


def test_vectors_written_as_text():
    assert numbers_in("[1, 2e1]").tolist() == numbers_in("1 20").tolist() == [1, 20]
    assert numbers_in("[1, two]") is None
