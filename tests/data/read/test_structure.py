"""Tables whose shape is not simply a header above rows."""

import json

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import dataset, parquet

from paceline.config.data import ReadOptions
from paceline.data.read import find_splits, open_table
from paceline.errors import PacelineError
from tests import samples

BODY = "1,44000,0\n2,90000,1\n3,12000,0\n4,50000,1\n"


@pytest.mark.parametrize("source", ["sales", "sales/*/*/*.parquet"])
def test_partitions_are_columns_as_in_pyarrow(tmp_path, cells_of, source):
    rows = pa.table(
        {"n": ["1", "2", "3"], "region": ["north east", "south", None], "year": ["23", "24", "24"]}
    )
    parquet.write_to_dataset(rows, tmp_path / "sales", partition_cols=["region", "year"])
    oracle = dataset.dataset(tmp_path / "sales", partitioning="hive").to_table().to_pylist()
    names, *found = cells_of(str(tmp_path / source))
    assert names == ["n", "region", "year"]
    assert sorted(found) == sorted([str(cell or "") for cell in row.values()] for row in oracle)


def test_one_partition_has_its_column_only_if_that_is_asked_for(save, cells_of):
    path = save("n,m\n1,2\n", "region=north/a.csv")
    assert cells_of(path) == [["n", "m"], ["1", "2"]]
    assert cells_of(path, ["n", "region"]) == [["n", "m", "region"], ["1", "2", "north"]]


def test_a_renamed_partition_is_other_content_to_those_who_read_its_column(save, tmp_path):
    save("n,m\n1,2\n", "a/region=north/a.csv"), save("n,m\n1,2\n", "b/region=south/a.csv")
    one, other = (open_table(str(tmp_path / name), ReadOptions()) for name in "ab")
    assert one.fingerprint() != other.fingerprint() and one.fingerprint(["n"]) == other.fingerprint(["n"])


def test_a_merged_cell_fills_its_rows(tmp_path, cells_of):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("data")
    for row in ([], [None, "team", "n"], [None, "a", 1], [None, None, 2], [None, "b", 3], [None, None, 4]):
        sheet.append(row)
    sheet.merge_cells("B3:B4")
    book.active.merge_cells("B5:B6")
    book.save(tmp_path / "a.xlsx")
    assert cells_of(tmp_path / "a.xlsx") == [["team", "n"], ["a", "1"], ["a", "2"], ["b", "3"], ["", "4"]]


@pytest.mark.parametrize(
    ("top", "expected", "names"),
    [
        (
            ",X1,X2\nID,LIMIT,missed the payment next month",
            [],
            ["ID", "LIMIT", "missed the payment next month"],
        ),
        ("X1,X2,Y\nID,LIMIT,missed the payment next month", ["Y"], ["X1", "X2", "Y"]),
        ("0,1,2\nid,limit,missed", [], ["id", "limit", "missed"]),
        ("A,B,C\nid,limit,missed", ["missed"], ["id", "limit", "missed"]),
        ("x1,x2,y\nkg,m,s", [], ["x1", "x2", "y"]),
        ("id,Q1,Q7\nYour number?,What is your limit?,Did you miss one?\n{a},{b},{c}", [], ["id", "Q1", "Q7"]),
    ],
)
def test_a_second_header_is_no_row(save, cells_of, top, expected, names):
    assert cells_of(save(f"{top}\n{BODY}"), expected) == [names, *(row.split(",") for row in BODY.split())]


@pytest.mark.parametrize(
    ("units", "rows"), [(",kg", 2), ("(text),(kg)", 2), ("[text],", 3), ("free text,kg", 3)]
)
def test_units_above_a_few_rows_to_predict_get_a_warning(save, cells_of, caplog, units, rows):
    path = save(f"body,n\n{units}\nmy card,3\nmy login,4\n")
    table = open_table(path, ReadOptions(), expected=["body"], keep_bad_rows=True)
    assert len(cells_of(table)) == 1 + rows and ("units" in caplog.text or "kg" not in units)


def test_an_empty_line_of_one_column_is_a_row_to_predict(save, cells_of):
    def rows(text):
        return cells_of(open_table(save(text), ReadOptions(), expected=["body"], keep_bad_rows=True))[1:]

    assert rows("body\nmy card\n\nmy login\n\n\n") == [["my card"], [""], ["my login"]]
    assert rows("body\n\nmy card\n\nmy login\n\n") == [["my card"], ["my login"]]


@pytest.mark.parametrize("comments", [1, 50, 500])
@pytest.mark.parametrize("header", ["", "# year  month  level\n", "year month level\n"])
@pytest.mark.parametrize("between", ["   ", ","])
def test_columns_under_comments(save, cells_of, comments, header, between):
    rows = [["1990", str(month), f"{300 + month}.5"] for month in range(1, 13)]
    notes = "".join(
        f"# Note {i}, on how the station measures{' the air' * (i % 3)}\n" for i in range(comments)
    )
    named = header if between != "," else header.replace("  ", " ").replace("r ", "r,").replace("h ", "h,")
    names, *found = cells_of(save(notes + named + "".join(f"{between.join(row)}\n" for row in rows), "a.txt"))
    assert found == rows
    assert names == (["year", "month", "level"] if header else ["column_1", "column_2", "column_3"])


def test_tabs_and_spaces_both_part_columns(save, cells_of):
    assert cells_of(save("x   y\tz\n" + "1.5   2\ta\n" * 5, "a.txt"))[:2] == [
        ["x", "y", "z"],
        ["1.5", "2", "a"],
    ]


def test_a_second_header_above_one_column_of_numbers_is_no_class(save, cells_of):
    rows = "".join(f"{i},{'ab'[i % 2]}\n" for i in range(8))
    assert cells_of(save(f"amount,team\nAmount paid,Team name\n{rows}"))[1] == ["0", "a"]
    assert cells_of(save(f"amount,team\nn/a yet,a\n{rows}"))[1] == ["n/a yet", "a"]


def test_aligned_words_are_columns(save, cells_of):
    rows = [["colour", "shape", "kind"], *([["red", "round", "apple"], ["yellow", "long", "banana"]] * 4)]
    assert cells_of(save("".join("".join(f"{c:9}" for c in row) + "\n" for row in rows), "a.txt")) == rows


def test_arff_is_read(save, cells_of):
    top = "% About\n@RELATION r\n@attribute 'a b' real\n@attribute class{'x, y',z}\n\n@DATA\n"
    rows = "0.5,'x, y'\n% a, note\n?,z\n1,z\n%\n"
    assert cells_of(save(top + rows, "a.arff")) == [["a b", "class"], ["0.5", "x, y"], ["?", "z"], ["1", "z"]]
    with pytest.raises(PacelineError, match="ARFF file is sparse"):
        cells_of(save(top + "{0 1, 1 z}\n", "b.arff"))


@pytest.mark.parametrize("line", ["+1 1:0.6 2:-0.7 \n", "3 qid:7 4:1e-3 # doc\r\n", "1,4 10:1\n"])
def test_libsvm_is_refused_by_name(save, cells_of, line):
    with pytest.raises(PacelineError, match="LIBSVM"):
        cells_of(save(line * 5, "a.txt"))


@pytest.mark.parametrize(
    "classes", [["bus", "test_tube", "train"], ["test_tube", "train"], ["car", "train", "val"]]
)
def test_class_folders_are_not_taken_for_splits(tmp_path, cells_of, classes):
    samples.write_pictures(tmp_path / "made", each=2)
    (tmp_path / "things").mkdir()
    for colour, name in zip(samples.COLOURS, classes, strict=False):
        (tmp_path / "made" / colour).rename(tmp_path / "things" / name)
    assert find_splits(str(tmp_path / "things")) is None
    assert sorted({label for label, _ in cells_of(tmp_path / "things")[1:]}) == classes


@pytest.mark.parametrize(
    ("line", "row"),
    [
        ("__label__bug,please fix it", ["bug", "please fix it"]),
        ("__label__bug,__label__mail,please, now", ["bug|mail", "please, now"]),
        ("__label__bug , please", ["bug", "please"]),
        ("__label__a|b __label__c please", ['["a|b", "c"]', "please"]),
    ],
)
def test_fasttext_labels_end_where_the_text_starts(save, cells_of, line, row):
    assert cells_of(save(f"{line}\n" * 3, "a.txt"))[1] == row


def test_label_studio_tasks_are_rows(save, cells_of):
    def task(number, *choices, **more):
        result = [{"value": {"choices": choices}, "from_name": "topic", "type": "choices"}]
        return {"id": number, "data": {"text": "hello"}, "annotations": [{"result": result, **more}]}

    path = save(json.dumps([task(1, "a"), task(2, "a", "b"), task(3, "b", was_cancelled=True)]), "a.json")
    rows = [["1", "hello", "a"], ["2", "hello", "a|b"], ["3", "hello", ""]]
    assert cells_of(path) == [["id", "text", "topic"], *rows]
    assert cells_of(path, ["data.text", "annotations"]) == [["id", "data.text", "annotations"], *rows]
