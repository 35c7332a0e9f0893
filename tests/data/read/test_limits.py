"""Small files that would take a great deal of memory."""

import zipfile

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

from paceline.config.data import ReadOptions
from paceline.data.read import decoding, json_text, open_table, workbook
from paceline.data.read.csv import delimited
from paceline.data.read.limits import CHUNK_BYTES
from paceline.errors import PacelineError


@pytest.fixture(autouse=True)
def little_memory(monkeypatch):
    monkeypatch.setattr(workbook, "usable_memory", lambda: 1e9)


def save_workbook(path, stray):
    book = openpyxl.Workbook()
    for row in (["x", "y"], [1, "a"], [2, "b"]):
        book.active.append(row)
    book.active[stray] = "stray"
    book.active["ZZ900000"].number_format = "0.00"
    book.save(path)
    return path


def test_a_stray_cell_is_refused_before_the_sheet_is_loaded(tmp_path, cells_of, monkeypatch):
    with pytest.raises(PacelineError, match="more than 3,000,000 cells"):
        cells_of(save_workbook(tmp_path / "a.xlsx", "CM1000001"))
    monkeypatch.setattr(workbook, "MAX_SHEET_CELLS", 300)
    monkeypatch.setattr(workbook, "CHUNK_BYTES", 7)
    assert cells_of(save_workbook(tmp_path / "a.xlsx", "C100"))[-1] == ["", "", "stray"]
    with pytest.raises(PacelineError, match="more than 300 cells"):
        cells_of(save_workbook(tmp_path / "a.xlsx", "C101"))


def test_a_stray_cell_of_an_opendocument_sheet_is_refused(tmp_path, cells_of):
    def sheet(rows, columns):
        def cell(text):
            return f'<table:table-cell office:value-type="string"><text:p>{text}</text:p></table:table-cell>'

        gap = f'<table:table-cell table:number-columns-repeated="{columns}"/>'
        lines = "".join(
            f"<table:table-row>{cell(a)}{cell(b)}</table:table-row>" for a, b in ("xy", "1a", "2b")
        )
        lines += f'<table:table-row table:number-rows-repeated="{rows}">{gap}</table:table-row>'
        lines += f"<table:table-row>{gap}{cell('stray')}</table:table-row>"
        with zipfile.ZipFile(tmp_path / "a.ods", "w") as archive:
            archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
            archive.writestr("META-INF/manifest.xml", "<manifest/>")
            archive.writestr("content.xml", f'<a><table:table table:name="s">{lines}</table:table></a>')
        return tmp_path / "a.ods"

    assert cells_of(sheet(1, 2))[1][:2] == ["1", "a"]
    with pytest.raises(PacelineError, match="more than 3,000,000 cells"):
        cells_of(sheet(1_000_000, 90))


def repeated(rows):
    return pa.DictionaryArray.from_arrays(pa.array([0] * rows), ["word " * 40_000])


@pytest.mark.parametrize("form", ["parquet", "nested", "arrow"])
def test_repeats_of_a_long_text_count_towards_the_expansion(tmp_path, form):
    def chunks(rows):
        column = (
            pa.ListArray.from_arrays(range(rows + 1), repeated(rows)) if form == "nested" else repeated(rows)
        )
        if form == "arrow":
            feather.write_feather(pa.table({"body": column}), tmp_path / "a")
        else:
            parquet.write_table(
                pa.table({"body": column}), tmp_path / "a", compression="zstd", store_schema=False
            )
        return open_table(tmp_path / "a", ReadOptions()).chunks()

    assert next(chunks(1_000)).rows.nbytes < 3 * CHUNK_BYTES
    with pytest.raises(PacelineError, match="more than 500 times its size"):
        next(chunks(30_000))


@pytest.mark.parametrize("form", ["a\n{}\n", '{{"a": 1}}\n"{}"\n', '[{{"a": "{}"}}]'])
def test_a_row_is_refused_just_past_its_limit(save, cells_of, monkeypatch, form):
    for module in (decoding, delimited, json_text):
        monkeypatch.setattr(module, "MAX_ROW_BYTES", 300_000)
    with pytest.raises(PacelineError, match="a row is longer"):
        cells_of(save(form.format("x" * 300_001)))
