import datetime
import itertools

import numpy as np
import pyarrow as pa
import pytest

from paceline.config.data import Data
from paceline.data.cells.dates import DateFormat, drop_time_zones, parse_dates
from paceline.data.cells.durations import parse_duration
from paceline.data.cells.labels import (
    detect_separator,
    detect_unusual_separator,
    join_labels,
    label_key,
    split_cell,
)
from paceline.data.cells.matching import KnownLabels
from paceline.data.cells.numbers import NumberFormat, parse_numbers, parse_vector
from paceline.data.cells.text import as_text
from paceline.data.column_formats import FormatDetector
from paceline.data.read import open_table


def spelling_of(array, **settings):
    data = Data(train="", **settings)
    return FormatDetector(data, open_table(pa.table({"x": array}), data.read))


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
    parsed, bad = parse_numbers(array, NumberFormat(spelling_of(array).decimal("x", None)), ["-999"])
    np.testing.assert_array_equal(parsed, values)
    assert not bad.any()


@pytest.mark.parametrize(
    "cell", ["n/a yet", "1,5", "1.2.3", "inf", "12 34", "0x10", "1_000", "--5", "3-4", "1e999"]
)
def test_what_is_not_a_number_is_flagged(cell):
    values, bad = parse_numbers(pa.array(["2.5", cell]), NumberFormat(), [])
    assert bad.tolist() == [False, True]
    assert np.isnan(values[1])


def test_ambiguous_number_gets_a_message_unless_the_mark_is_stated():
    stated, unstated = spelling_of(["1,234", "12"], read={"decimal": ","}), spelling_of(["1,234", "12"])
    assert stated.decimal("x", None) == "," and not stated.ambiguities
    assert unstated.decimal("x", None) == "." and "data.read.decimal" in unstated.ambiguities["x"]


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
    values, bad = spelling_of(array).seconds("x", array, DateFormat())
    np.testing.assert_array_equal(
        values, [datetime.datetime(2024, 3, 25, tzinfo=datetime.UTC).timestamp(), np.nan]
    )
    assert not bad.any()


def test_impossible_dates_are_flagged():
    assert parse_dates(pa.array(["2023-02-29", "soon", "25/03/2024"]), DateFormat("mdy"), [])[1].all()


def test_ambiguous_day_and_month_get_a_message():
    spelling = spelling_of(["01/02/2024"])
    assert spelling.date_order("x", "dmy") == "dmy" and "data.read.date_order" in spelling.ambiguities["x"]


def test_a_short_year_stays_first_where_training_had_it_so():
    assert spelling_of(["24/03/25"]).date_order("x", "ymd") == "ymd"


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-03-25T22:00:00+08:00", "2024-03-25 22:00Z", "25 Mar 2024 10:00 PM PDT", "2024-03-25 22:00"),
        datetime.datetime(2024, 3, 25, 22, tzinfo=datetime.timezone(datetime.timedelta(hours=-5))),
    ],
)
def test_the_hour_as_written_can_be_had(cell):
    assert parse_dates(drop_time_zones(pa.array([cell])), DateFormat())[0] % 86_400 == 22 * 3600


@pytest.mark.parametrize(
    ("cell", "seconds"),
    [
        *(("01:50:07", 6607), ("08:57", 32_220), ("8:57 PM", 75_420), ("1:02.5", 62.5), ("-0:30", -1800)),
        *(("1 days 02:00:00", 93_600), ("PT1H5M", 3900), ("2h 5m", 7500), ("1899-12-31 08:57:00", 32_220)),
        *(("5m", None), ("16:9", None), ("12", None), ("1:75", None)),
    ],
)
def test_times_are_seconds(cell, seconds):
    assert parse_duration(cell) == seconds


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
        (["a#b", "a", "b"], "#"),
        (['{"choices": ["a", "b"]}', "a", "b"], "json"),
        (["C#", "C", "F#", "F"], None),
        (["Paris, France", "Lyon, France", "Rome, Italy"], None),
        (["Yes, often", "Yes, rarely", "No"], None),
        (["1,5", "1", "5", "2,5"], None),
        (["(0, 5]", "(5, 9]"], None),
    ],
)
def test_lists_of_labels_are_told_from_labels_with_commas(cells, separator):
    texts = as_text(pa.array(cells)).drop_null().to_pylist()
    assert detect_separator(dict.fromkeys(texts, 1)) == separator
    assert split_cell(texts[0], separator) == (["a", "b"] if separator else [cells[0]])


def test_vectors_written_as_text():
    assert parse_vector("[1, 2e1]").tolist() == parse_vector("1 20").tolist() == [1, 20]
    assert parse_vector("[1, two]") is None


@pytest.mark.parametrize(
    "cell", ["[0, 1, 0, 1]", "[0. 1. 0. 1.]", "0,1,0,1", "0 1 0 1", "[false, True, 0, 1.0]"]
)
def test_a_flag_for_each_label_names_the_labels_by_position(cell):
    assert split_cell(cell, detect_separator({cell: 1, "[1, 0, 0, 0]": 1})) == ["1", "3"]


@pytest.mark.parametrize("labels", [["a", "b"], ["a|b", "c"], ["a|b"], ['["x"]'], ["é|", "'"]])
def test_any_labels_survive_being_written(labels):
    assert split_cell(join_labels(labels), "|") == labels


@pytest.mark.parametrize("mark", ["+", "&", "/", "::", " ", "_"])
def test_classes_that_are_combinations_show_their_mark(mark):
    parts = ["bug", "login", "billing", "mail"]
    assert detect_unusual_separator([*parts, *map(mark.join, itertools.combinations(parts, 2))]) == mark
    assert (
        detect_unusual_separator(list(map(mark.join, itertools.product(parts, ["new", "old", "lost"]))))
        is None
    )


@pytest.mark.parametrize(
    ("known", "text", "found"),
    [
        *((["False", "True"], text, 1) for text in ("1", "1.0", "TRUE", "yes", "WAHR")),
        (["0", "1"], "false", 0),
        (["0", "1", "2"], "true", None),
        (["F", "M"], "0", None),
        ([">50K", "<=50K"], "<=50K.", 1),
        (["men's", "kids"], "Men’s", 0),
        (["00501", "10001"], "501", 0),
        (["1.5", "2.5"], "2,50", 1),
        (["07", "7"], "007", None),
    ],
)
def test_a_respelt_value_is_found_only_where_that_leaves_no_doubt(known, text, found):
    assert KnownLabels(known, merge=True).find(text) == found
    assert KnownLabels(known, merge=False).find(text) is None
