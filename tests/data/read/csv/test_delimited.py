import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paceline.config.data import ReadOptions
from paceline.data.read import decoding, open_table
from paceline.data.read.csv import delimited
from paceline.errors import PacelineError

CLEAN = [
    ["text", "n", "label"],
    ["It's fine, really", "007", "NA"],
    ['say "hi"', "2", "null"],
    ["ok", "3", "NA"],
]
BODY = 'It\'s fine, really\t007\tNA\nsay "hi"\t2\tnull\nok\t3\tNA\n'
TSV = "text\tn\tlabel\n" + BODY


def written(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        written(CLEAN),
        written(CLEAN, delimiter=";"),
        written(CLEAN, delimiter="|", quoting=csv.QUOTE_ALL),
        written(CLEAN, delimiter=" "),
        written(CLEAN, quotechar="'", quoting=csv.QUOTE_ALL),
        written(CLEAN, quoting=csv.QUOTE_ALL, doublequote=False, escapechar="\\"),
        written(CLEAN, lineterminator="\r"),
        written(CLEAN, lineterminator="\r\r\n"),
        written([[*row, "", ""] for row in CLEAN]),
        written([["Report", "", ""], ["", "", ""], *CLEAN, ["", "", ""]]),
        written([["Exported by", "Ann"], [], *CLEAN]),
        written([["Sales", "north", "final"], [], *CLEAN]),
        written([*CLEAN[:2], CLEAN[0], *CLEAN[2:]]),
        written([*CLEAN, ["Total", "12", ""]]),
        written([CLEAN[0], ["", "kg", ""], *CLEAN[1:]]),
        "sep=;\n" + written(CLEAN, delimiter=";"),
        "# made by a script, twice\n# do not edit\n" + TSV,
        'text, n, label\n"It\'s fine, really", 007, NA\n"say ""hi""", 2, null\nok, 3, NA',
        TSV,
        TSV.replace("\t", "||"),
        TSV.replace("\t", "::"),
        TSV.encode("utf-8-sig"),
        TSV.encode("utf-16"),
        TSV.encode("utf-16-be"),
        TSV.encode("utf-32"),
    ],
)
def test_every_dialect_gives_the_same_cells(content, save, cells_of):
    assert cells_of(save(content)) == CLEAN


@pytest.mark.parametrize(
    ("content", "columns", "rows"),
    [
        (BODY, ["column_1", "column_2", "column_3"], 3),
        ("1.5,2,a\n2.5,3,b\n", ["column_1", "column_2", "column_3"], 2),
        ("1,5;2,5\n3,5;4,25\n", ["column_1", "column_2"], 2),
        ("red,cat\nblue,dog\nred,dog\nblue,cat\n", ["column_1", "column_2"], 4),
        ("colour,pet\nblue,dog\nred,dog\nblue,cat\n", ["colour", "pet"], 3),
        ("0,1,2\n5.1,3,a\n4.9,2,b\n", ["0", "1", "2"], 2),
        ("country,2019,2020,2021\nPeru,1,2,3\nChad,4,5,6\n", ["country", "2019", "2020", "2021"], 2),
        (",text\n0,good\n1,bad\n", ["column_1", "text"], 2),
        ('"a","b"\n"1",5,6\n"2",7,8\n', ["column_1", "a", "b"], 2),
        ("a,a,b\n1,2,3\n", ["a", "a_2", "b"], 1),
        ("# x,y\n1,2\n3,4\n", ["x", "y"], 2),
        ("  1.0  2.5   3\n 10.0  3.5   4\n", ["column_1", "column_2", "column_3"], 2),
        ("text\nHello, you\nWell, then, no\nFine\n", ["text"], 3),
        ('text\n"Hello, you"\n""\nFine\n', ["text"], 3),
        ("text,tags\ngood one,a|b\nbad one,b|c\n", ["text", "tags"], 2),
        ("a,b\n", ["a", "b"], 0),
    ],
)
def test_header_is_told_from_data(content, columns, rows, save, cells_of):
    names, *body = cells_of(save(content))
    assert (names, len(body)) == (columns, rows)


def test_each_key_overrules_detection(save, cells_of):
    path = save('junk\n1,5;"a"\n2,5; b\n')
    options = {"skip_rows": 1, "delimiter": ",", "quote": "none", "header": True, "trim": False}
    assert cells_of(path, **options) == [["1", '5;"a"'], ["2", "5; b"]]


def test_stray_quotes_do_not_swallow_rows(save, cells_of):
    rows = [
        ['"Great film', "1"],
        ["Dull plot and cast", "0"],
        ['What an end"', "1"],
        ["Not for me at all", "0"],
    ]
    assert cells_of(save("".join(f"{text}\t{label}\n" for text, label in rows)))[1:] == rows


def test_unescaped_quotes_in_a_quoted_file_are_kept(save, cells_of):
    rows = cells_of(save('a,b\n"x, y",1\n"a 5" disk",2\n"z, w",3\n"Best" ever,4\n'))
    assert [row[0] for row in rows[1:]] == ["x, y", 'a 5" disk', "z, w", '"Best" ever']


def test_text_that_spills_into_unnamed_columns_is_joined(save, cells_of):
    rows = cells_of(save("v1,v2,,\n" + "ham,see you at the shop,,\n" * 9 + "spam,win, now, today\n"))
    assert (rows[0], rows[-1]) == (["v1", "v2"], ["spam", "win, now, today"])


RAGGED = 'Title\n\na,b\n"two\nlines",1\n\nx,2,3\ny,4\n'


def test_ragged_row_is_reported_by_physical_line(save, cells_of):
    with pytest.raises(PacelineError, match=r"data.csv:7: this row has 3 cells where 2"):
        cells_of(save(RAGGED))


def test_bad_rows_are_skipped_up_to_a_share_with_one_notice(save, cells_of, caplog):
    table = open_table(save(RAGGED), ReadOptions(), max_bad_rows=0.4)
    assert cells_of(table) == cells_of(table) == [["a", "b"], ["two\nlines", "1"], ["y", "4"]]
    assert table.skipped == 1
    assert caplog.text.count("Skipped") == 1
    assert next(table.chunks()).place(1).endswith(":8")
    with pytest.raises(PacelineError, match="1 of 3 rows"):
        cells_of(open_table(save(RAGGED), ReadOptions(), max_bad_rows=0.3))


def test_bad_rows_can_stay_with_their_cells(save):
    (chunk,) = open_table(save(RAGGED), ReadOptions(), keep_bad_rows=True).chunks()
    assert chunk.column("a").to_pylist() == ["two\nlines", "x", "y"]
    assert list(chunk.bad) == [1]


def test_file_cut_inside_a_quoted_cell_is_called_truncated(save, cells_of):
    with pytest.raises(PacelineError, match=r":3: .*truncated"):
        cells_of(save('a,b\n1,"x, y"\n2,"and th'))


def test_overlong_rows_and_too_many_columns_are_refused(save, cells_of, monkeypatch):
    with pytest.raises(PacelineError, match="more than 100,000 columns"):
        cells_of(save("a," * 100_001 + "\n"))
    monkeypatch.setattr(decoding, "MAX_ROW_BYTES", 1000)
    with pytest.raises(PacelineError, match="a row is longer"):
        cells_of(save("a,b\n" + "x" * 300_000))


CELLS = st.text(st.sampled_from([*"ab 1,;|\t\"'\n\\é中", "\x85", "\u2028"]), max_size=8)


@settings(max_examples=120, deadline=None, derandomize=True, database=None)
@given(
    rows=st.integers(1, 4).flatmap(
        lambda n: st.lists(st.lists(CELLS, min_size=n, max_size=n), min_size=1, max_size=12)
    ),
    delimiter=st.sampled_from(",;\t|"),
    end=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    block=st.sampled_from([7, 64, 1 << 20]),
)
def test_random_table_in_random_dialect_reads_back_whole(
    tmp_path_factory, cells_of, rows, delimiter, end, quoting, encoding, block
):
    rows = [
        ["id", "first", "second", "third", "fourth"][: len(rows[0]) + 1],
        *([str(i), *row] for i, row in enumerate(rows)),
    ]
    path = tmp_path_factory.getbasetemp() / "random.csv"
    dialect = {"delimiter": delimiter, "lineterminator": end, "quoting": quoting}
    path.write_bytes(written(rows, **dialect).encode(encoding))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "CHUNK_BYTES", block)
        table = open_table(path, ReadOptions(trim=False))
        assert cells_of(table) == rows
        lines = [
            int(chunk.place(i).rpartition(":")[2]) for chunk in table.chunks() for i in range(len(chunk))
        ]
    assert lines == [written(rows[:i], **dialect).count("\n") + 1 for i in range(1, len(rows))]
