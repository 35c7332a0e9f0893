import numpy as np
import pytest

from paceline.config.data import Data
from paceline.data.profile.table import profile_table
from paceline.data.read import open_table

N = 120


def profile(cells, *, target=False, declared=None, name="x", **settings):
    data = Data(train="-", **settings)
    table = open_table([{name: cell} for cell in cells], data.read)
    stated = {name: declared} if declared else {}
    return profile_table(table, data, targets=[name] if target else [], declared=stated).columns[name]


@pytest.mark.parametrize(
    ("make", "kind", "unusable"),
    [
        (lambda i: f"{i * 1.37:.2f}" if i % 9 else "NA", "number", None),
        (lambda i: f"{i % 50}" if i else "n/a yet", "number", None),
        (lambda i: ["0", "1", "3+"][i % 3], "category", None),
        (lambda i: f"0{1000 + i % 7}", "category", None),
        (lambda i: ["null", "NA", "US"][i % 3], "category", None),
        (lambda i: f"{i % 28 + 1} Mar 2024", "date", None),
        (lambda i: f"my card {i} was declined", "text", None),
        (lambda i: f"送餐太慢了等了{i}分钟", "text", None),
        (lambda i: f"Sentence {i} is here. " * 40, "document", None),
        (lambda i: f"photos/{i}.JPG", "image", None),
        (lambda i: b"\x89PNG" + bytes([i]), "image", None),
        (lambda i: np.full((5, 5), i), "image", None),
        (lambda i: [i, 0.5], "vector", None),
        (lambda i: f"[{i}, 0.5]", "vector", None),
        (lambda i: ["a|b", "b", "a"][i % 3], "multilabel", None),
        (lambda i: i + 1, "number", "id-like"),
        (lambda i: f"T-{i * 7919:x}1", "category", "id-like"),
        (lambda i: "same", "category", "constant"),
        (lambda i: None, "category", "empty"),
        (lambda i: [{"a": i}], "text", "nested"),
    ],
)
def test_input_types(make, kind, unusable):
    column = profile(map(make, range(N)))
    assert column.type == kind
    assert unusable in column.unusable if unusable else column.unusable is None


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda i: i % 5 + 1, "category"),
        (lambda i: i % 24, "category"),
        (lambda i: ["1.1", "1.10", "1.2"][i % 3], "category"),
        (lambda i: 18 + i * i % 61, "number"),
        (lambda i: f"{i % 9},5", "number"),
        (lambda i: ["0,3", "3", "0", "1,3", "1", "0,1"][i % 6], "multilabel"),
        (lambda i: [i % 3, 4], "multilabel"),
        (lambda i: f"Shares rise by {i} points", "text"),
    ],
)
def test_target_types(make, kind):
    assert profile(map(make, range(N)), target=True).type == kind


def test_leading_zeros_and_words_for_nothing_are_classes():
    assert profile(["007", "07", "7", "7"], target=True).values == {"7": 2, "007": 1, "07": 1}
    assert profile(["NA", "null", "", "?"], target=True, missing=["?"]).values == {"NA": 1, "null": 1}
    assert profile(["NA", "1.5", "2.5", ""]).missing == 2


def test_spellings_merge_with_a_notice_unless_turned_off(caplog):
    cells = ["Spam", "Spam", "spam ", "ham"]
    assert profile(cells).values == {"Spam": 3, "ham": 1}
    assert "data.merge_labels" in caplog.text
    assert len(profile(cells, merge_labels=False).values) == 3


def test_declared_type_holds():
    assert profile([1.5, 2.5, 1.5], declared="category").values == {"1.5": 2, "2.5": 1}
    assert profile(range(N), declared="number").unusable is None


def test_many_distinct_cells_are_estimated_but_labels_are_counted():
    cells = [f"w{i}" for i in range(70_000)]
    assert profile(cells).distinct == pytest.approx(70_000, rel=0.05)
    assert len(profile(cells, declared="category").values) == 70_000


def test_one_column_settles_the_spelling_of_another(caplog):
    rows = [{"a": "1,234", "b": "2,5", "c": "01/02/2024", "d": "25/02/2024"}]
    data = Data(train="-")
    columns = profile_table(open_table(rows, data.read), data).columns
    assert (columns["a"].number_format.decimal, columns["c"].date_format.order) == (",", "dmy")
    assert not caplog.text
