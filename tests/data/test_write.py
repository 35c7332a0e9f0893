import csv
import io

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from paceline.data.write import open_writer
from paceline.errors import PacelineError

FORMULAS = ["=1+1", "@SUM(A1)", "+A1", "-2+3", "\t=A1"]
HARMLESS = ["-5", "+1.5e3", "-", "-1,5", "a=b", 'two\r\n"lines"', "x\ry", "é"]
ROWS = pa.table({"text": FORMULAS + HARMLESS, "n": pa.array([-0.1] * 13, pa.float32())})


def write(destination, rows=ROWS, **options):
    with open_writer(destination and str(destination), **options) as writer:
        writer.write(rows.slice(0, 2))
        writer.write(rows.slice(2))


def test_csv_escapes_only_what_a_spreadsheet_would_run(capsys, caplog):
    write(None)
    rows = list(csv.reader(io.StringIO(capsys.readouterr().out, newline="")))
    assert rows == [["text", "n"], *([cell, "-0.1"] for cell in ["'" + f for f in FORMULAS] + HARMLESS)]
    assert "5 cells" in caplog.text
    assert "--verbatim" in caplog.text


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("a.csv.gz", pd.read_csv),
        ("a.tsv", pd.read_table),
        ("a.json", pd.read_json),
        ("a.jsonl", lambda path: pd.read_json(path, lines=True)),
        ("a.parquet", pd.read_parquet),
    ],
)
def test_verbatim_cells_read_back(name, read, tmp_path):
    write(tmp_path / name, verbatim=name in ("a.csv.gz", "a.tsv"))
    frame = read(tmp_path / name)
    assert frame["text"].tolist() == FORMULAS + HARMLESS
    assert frame["n"].tolist() == pytest.approx([-0.1] * 13)


def test_json_has_null_for_nan_inside_a_struct(tmp_path):
    write(tmp_path / "a.jsonl", pa.table({"points": [[{"x": float("nan")}, {"x": 1.5}]]}))
    assert (tmp_path / "a.jsonl").read_text() == '{"points": [{"x": null}, {"x": 1.5}]}\n'


def test_workbook_has_numbers_and_text_but_no_formulas(tmp_path):
    write(tmp_path / "a.xlsx", pa.table({"=x": ["=1+1", "-2.5", "007", "1" * 17, "<r>x</r>"]}))
    cells = [(row[0].value, row[0].data_type) for row in openpyxl.load_workbook(tmp_path / "a.xlsx").active]
    assert cells == [
        ("=x", "s"),
        ("=1+1", "s"),
        (-2.5, "n"),
        ("007", "s"),
        ("1" * 17, "s"),
        ("<r>x</r>", "s"),
    ]


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.xlsx"])
def test_failure_leaves_no_file(name, tmp_path):
    with pytest.raises(KeyError), open_writer(str(tmp_path / name)) as writer:
        writer.write(ROWS)
        raise KeyError
    assert not list(tmp_path.iterdir())


def test_unknown_extension_lists_the_known_ones(tmp_path):
    with pytest.raises(PacelineError, match=r"\.parquet"):
        write(tmp_path / "a.doc")
