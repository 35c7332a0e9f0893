import bz2
import datetime
import gzip
import io
import json
import lzma
import subprocess
import sys
import tracemalloc
import typing
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import feather, parquet

from paceline import storage
from paceline.config.data import Data, Format, ReadOptions
from paceline.data.profile.table import profile_table
from paceline.data.read import formats, limits, match_columns, open_table
from paceline.errors import PacelineError

ROWS = [{"text": "café, ok", "n": 0.123456789012, "label": "007"}, {"text": "bad", "n": 2.0, "label": "NA"}]
CELLS = [["text", "n", "label"], ["café, ok", "0.123456789012", "007"], ["bad", "2", "NA"]]
CSV = 'text,n,label\n"café, ok",0.123456789012,007\nbad,2,NA\n'.encode()


def saved(write):
    content = io.BytesIO()
    write(content)
    return content.getvalue()


def zipped(members):
    def write(file):
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)

    return saved(write)


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return saved(book.save)


FORMS = {
    "csv": CSV,
    "gzip": gzip.compress(CSV, mtime=0),
    "bzip2": bz2.compress(CSV),
    "xz": lzma.compress(CSV),
    "zstd": pa.compress(CSV, "zstd", asbytes=True),
    "zip": zipped({"a/data.csv": CSV, "__MACOSX/._data.csv": b"\0", "README.md": b"hello"}),
    "json lines": "".join(json.dumps(row) + "\n" for row in ROWS).encode(),
    "json array": json.dumps(ROWS, indent=2).encode("utf-16"),
    "json wrapped": json.dumps({"version": 1, "data": ROWS}).encode(),
    "json columns": pd.DataFrame(ROWS).to_json(double_precision=12).encode(),
    "json split": pd.DataFrame(ROWS).to_json(orient="split", double_precision=12).encode(),
    "parquet": saved(lambda file: parquet.write_table(pa.Table.from_pylist(ROWS), file)),
    "arrow": saved(lambda file: feather.write_feather(pa.Table.from_pylist(ROWS), file)),
    "xlsx": workbook(
        notes=[["read me"]], data=[["Title"], [], CELLS[0], *(list(row.values()) for row in ROWS)]
    ),
    "npz": saved(lambda file: np.savez(file, **{name: [row[name] for row in ROWS] for name in ROWS[0]})),
}


@pytest.mark.parametrize("form", FORMS)
def test_content_tells_the_format(form, save, cells_of):
    assert cells_of(save(FORMS[form], "data")) == CELLS


@pytest.mark.parametrize(
    "form", ["gzip", "bzip2", "xz", "zstd", "zip", "json array", "parquet", "xlsx", "npz"]
)
def test_truncated_file_is_called_truncated(form, save, cells_of):
    with pytest.raises(PacelineError, match="truncated"):
        cells_of(save(FORMS[form][: len(FORMS[form]) // 4 * 2], "data"))


@pytest.mark.parametrize("make", [list, pd.DataFrame, pl.DataFrame, pa.Table.from_pylist])
def test_tables_in_memory_read_alike(make, cells_of):
    assert cells_of(make(ROWS)) == CELLS
    prints = [open_table(rows, ReadOptions()).fingerprint() for rows in (make(ROWS), ROWS, ROWS[::-1])]
    assert prints[0] == prints[1] != prints[2]


def test_mixed_and_missing_values_in_a_frame(cells_of):
    frame = pd.DataFrame({"a": [1, "x", None], "b": pd.Categorical(["u", None, "u"]), 3: [1.0, np.nan, 2.5]})
    assert cells_of(frame) == [["a", "b", "3"], ["1", "u", "1"], ["x", "", ""], ["", "u", "2.5"]]


def test_url_and_standard_input(cells_of, monkeypatch):
    storage.write("memory://tables/data.parquet", FORMS["parquet"])
    assert cells_of("memory://tables/*.parquet") == cells_of("memory://tables") == CELLS
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FORMS["gzip"])))
    table = open_table("-", ReadOptions())
    assert cells_of(table) == cells_of(table) == CELLS


def test_shards_match_columns_by_name(save, cells_of, tmp_path):
    for name, content in {"1": "a,b\n1,x\n", "2": "B,a\ny,2\n", "3": "", "4": "3,z\n"}.items():
        save(content, f"part-{name}.csv")
    assert (
        cells_of(f"{tmp_path}/*.csv")
        == cells_of(tmp_path)
        == [["a", "b"], ["1", "x"], ["2", "y"], ["3", "z"]]
    )
    save("a,c\n1,2\n", "part-5.csv")
    with pytest.raises(PacelineError, match=r"part-5.csv: its columns"):
        cells_of(tmp_path)


def test_columns_match_whatever_their_case_but_exact_names_first(save):
    table = open_table(save(" Text ,a,A\nx,1,2\n"), ReadOptions())
    assert match_columns(table, ["text", "A", "a", "b"]) == {"text": "Text", "A": "A", "a": "a"}


def test_json_fields_may_be_late_nested_or_mixed(save, cells_of):
    lines = '{"a": 1, "u": {"x": true}}\n\n{"a": "b", "tags": ["p", "q"]}\n'
    assert cells_of(save(lines)) == [["a", "u.x", "tags"], ["1", "true", ""], ["b", "", '["p", "q"]']]
    with pytest.raises(PacelineError, match=r":4: this line is not valid JSON"):
        cells_of(save(lines + '{"a": 3'))


@pytest.mark.parametrize(
    ("line", "columns", "cells"),
    [
        ("__label__a __label__{} Is it ripe, or not?", ["labels", "text"], ["a|1", "Is it ripe, or not?"]),
        ("{} is the fruit ripe today", ["label", "text"], ["1", "is the fruit ripe today"]),
        ("HUM:c{} Who is it , then ?", ["label", "text"], ["HUM:c1", "Who is it , then ?"]),
        ("Profit rose in the year .@c{}", ["label", "text"], ["c1", "Profit rose in the year ."]),
    ],
)
def test_labelled_lines(line, columns, cells, save, cells_of):
    lines = [line.format(i % 2).replace(" ", " very " * (i % 3) or " ", 2) for i in range(9)] + [
        line.format(1)
    ]
    rows = cells_of(save("\n".join(lines), "data.txt"))
    assert (rows[0], rows[-1], len(rows)) == (columns, cells, 11)


def test_plain_sentences_have_no_label(save, cells_of):
    lines = ["What is it ?", "How far , then , is it ?", "What do they eat ?", "How old is the moon ?"] * 3
    assert cells_of(save("\n".join(lines), "q.txt"), expected=["text"]) == [
        ["text"],
        *([line] for line in lines),
    ]


def test_workbook_keeps_dates_sheets_and_row_numbers(save, cells_of):
    rows = [[], [None, "day", "ok"], [None, datetime.date(2024, 3, 1), True], [], [None, "soon", False]]
    path = save(workbook(first=rows, second=[["a"], [1]]), "book.xlsx")
    assert cells_of(path) == [["day", "ok"], ["2024-03-01", "true"], ["soon", "false"]]
    assert next(open_table(path, ReadOptions()).chunks()).place(1).endswith("book.xlsx:5")
    assert cells_of(path, sheet="second") == [["a"], ["1"]]


def test_sheet_with_one_far_cell_is_refused(save, cells_of):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "x"
    with pytest.raises(PacelineError, match="stray cell"):
        cells_of(save(saved(book.save)))


@pytest.mark.parametrize("order", "CF")
def test_npz_arrays_become_tensors(order, save):
    pixels = np.arange(120, dtype=">u2").reshape(4, 5, 6).copy(order)
    path = save(saved(lambda file: np.savez_compressed(file, x=pixels, y=np.arange(4)[:, None])))
    (chunk,) = open_table(path, ReadOptions()).chunks()
    assert np.array_equal(chunk.column("x").to_numpy_ndarray(), pixels)
    assert chunk.column("y").to_pylist() == [0, 1, 2, 3]


def test_npz_memory_is_flat(tmp_path):
    def peak(rows):
        np.savez(tmp_path / "a.npz", x=np.zeros((rows, 64, 64), np.uint8))
        tracemalloc.start()
        assert sum(map(len, open_table(tmp_path / "a.npz", ReadOptions()).chunks())) == rows
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(20_000) < 2 * peak(2_000)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf \n\n", "empty"),
        (b"[]", "empty"),
        (bytes(range(256)) * 4, "binary"),
        (b"%PDF-1.4\n", "PDF"),
        (b"% notes\n@RELATION iris\n@data\n1,a\n", "ARFF"),
        (b"```csv\na,b\n```", "code fence"),
        (b"<!DOCTYPE html>\n<html>", "web page"),
        (b'{"a": ' + b"[" * 100 + b"]" * 100 + b"}", "nested"),
        (b"[" * 100_000, "nested"),
        (saved(lambda file: np.savez(file, x=np.array([{}, {}]))), "pickle"),
        (saved(lambda file: np.savez(file, x=np.zeros((4, 2)), y=np.zeros(3))), "different numbers of rows"),
        (zipped({"train.csv": CSV, "test.csv": CSV}), "several splits"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_file_gets_its_cause(content, cause, save, cells_of):
    with pytest.raises(PacelineError, match=f"data: .*{cause}"):
        cells_of(save(content, "data"))


@pytest.mark.parametrize("pack", [bz2.compress, lambda content: zipped({"a.csv": content})])
def test_extreme_expansion_is_refused(pack, save, cells_of, monkeypatch):
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 1000)
    with pytest.raises(PacelineError, match="decompresses"):
        cells_of(save(pack(b"a,b\n" * 100_000)))


def test_misspelt_file_gets_a_suggestion(save, cells_of):
    with pytest.raises(PacelineError, match=r'Did you mean "data\.csv"'):
        cells_of(save(CSV).replace("data.csv", "dta.csv"))


def damaged(form):
    content = FORMS[form]
    edit = st.tuples(st.integers(0, len(content)), st.integers(0, 3), st.binary(max_size=3))
    return edit.map(lambda edit: content[: edit[0]] + edit[2] + content[edit[0] + edit[1] :])


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    st.binary(max_size=60)
    | st.text("ab1 ,;\t|\"'\\\r\n{}[]:.-/#é", max_size=60).map(str.encode)
    | st.sampled_from(list(FORMS)).flatmap(damaged)
)
def test_random_bytes_give_a_result_or_a_message(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "random"
    path.write_bytes(content)
    try:
        table = open_table(path, ReadOptions(), max_bad_rows=0.5)
        profile_table(table, Data(train=str(path)), targets=table.columns[-1:])
    except PacelineError as error:
        assert str(error).startswith(str(path))


def test_checking_imports_neither_pandas_nor_torch(save):
    paths = [save(FORMS[form], form) for form in ("csv", "json lines", "parquet", "xlsx", "npz")]
    script = (
        "import sys; from paceline.cli.main import run\n"
        "for path in sys.argv[1:]:\n"
        "    assert run(['check', path, '--test', path, '--target', 'label', '--head', '1']) == 0\n"
        "assert not {'pandas', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, *paths], check=True)


def test_unquoted_sentences_beside_a_label_keep_their_commas(save, cells_of):
    rows = [[f"Well{', then' * (i % 3)} that was a film", "pos" if i % 2 else "neg"] for i in range(12)]
    assert cells_of(save("\n".join(map(",".join, rows)))) == [["column_1", "column_2"], *rows]


def test_every_format_that_can_be_stated_has_a_reader():
    assert set(formats.FORMATS) == set(typing.get_args(Format))
    assert all(callable(formats.reader_of(name)) for name in formats.FORMATS)


def test_a_small_table_is_remembered_and_a_large_one_is_read_again(save, cells_of, monkeypatch):
    small, large = (open_table(save(CSV), ReadOptions()).enable_cache() for _ in range(2))
    next(small.chunks())  # an unfinished pass is not kept
    assert cells_of(small) == CELLS
    monkeypatch.setattr("paceline.data.read.table.REMEMBERED_BYTES", 1)
    assert cells_of(large) == CELLS
    save(CSV.replace(b"bad", b"new"))
    assert cells_of(small) == CELLS and cells_of(large)[2][0] == "new"
