"""The layouts in which labelling tools write spans."""

import json

import pyarrow as pa
import pyarrow.parquet
import pytest

from paceline.config.data import ReadOptions
from paceline.data.read import open_table
from paceline.errors import PacelineError
from tests.samples import write_jsonl

TEXTS = ["🎉 Ada Byron Bo Li left Oslo", "Nothing here"]
SPANS = [[(2, 11, "PER"), (12, 17, "PER"), (23, 27, "LOC")], []]
TAGS = {
    "iob1": "O I-PER I-PER B-PER I-PER O I-LOC",
    "iob2": "O B-PER I-PER B-PER I-PER O B-LOC",
    "bioes": "O B-PER E-PER B-PER E-PER O S-LOC",
}
NAMES, IDS = ["O", "B-PER", "I-PER", "B-LOC"], [[0, 1, 2, 1, 2, 0, 3], [0, 0]]
INFO = {"features": {"ner_tags": {"feature": {"names": NAMES}}}}


def read(source, target="entities"):
    chunks = open_table(source, ReadOptions(), expected=[target]).chunks()
    rows = [row for chunk in chunks for row in chunk.rows.to_pylist()]
    cells = [row[target] and [tuple(span.values()) for span in json.loads(row[target])] for row in rows]
    return [row["text"] for row in rows], cells


@pytest.mark.parametrize("scheme", TAGS)
def test_conll(tmp_path, scheme):
    lines = [f"{word} X {tag}\r\n" for word, tag in zip(TEXTS[0].split(), TAGS[scheme].split(), strict=True)]
    (path := tmp_path / "train.txt").write_text(
        f"-DOCSTART- O\n\n# id 1\n{''.join(lines)}\nNothing\tO\nhere\tO"
    )
    assert read(path) == (TEXTS, SPANS)


def test_a_line_without_a_tag_is_named(tmp_path):
    (path := tmp_path / "a.conll").write_text("Ada B-PER\n\nin O\nOslo\n")
    with pytest.raises(PacelineError, match=r"a\.conll:4: this line does not end in a tag"):
        read(path)


@pytest.mark.parametrize("spell", [list, json.dumps, " ".join])
@pytest.mark.parametrize("target", ["entities", "ner_tags"])
def test_tokens_with_tags(spell, target):
    tags = [TAGS["iob2"].split(), ["O", "O"]]
    rows = [
        {"tokens": spell(text.split()), "ner_tags": spell(row)} for text, row in zip(TEXTS, tags, strict=True)
    ]
    assert read(rows, target) == (TEXTS, SPANS)
    with pytest.raises(PacelineError, match=r"row 3: .* there are 1 tags for 2 tokens"):
        read([*rows, rows[1] | {"ner_tags": spell(["O"])}], target)


def test_a_targets_stated_type_says_whether_tags_are_spans():
    tags = [TAGS["iob2"], "O O"]
    rows = [{"id": "a b", "said": text, "slots": row} for text, row in zip(TEXTS, tags, strict=True)]

    def first_cell(kind):
        return (
            next(open_table(rows, ReadOptions(), expected=["slots"], head_types={"slots": kind}).chunks())
            .rows["slots"][0]
            .as_py()
        )

    assert [tuple(span.values()) for span in json.loads(first_cell(None))] == SPANS[0]
    assert first_cell("multilabel") == tags[0]


@pytest.mark.parametrize("tags", [["B-12", "E-7"], ["red big", "old new"]])
def test_codes_and_label_sets_are_not_tags(tags):
    rows = [{"text": "two words", "tags": tag} for tag in tags]
    assert next(open_table(rows, ReadOptions(), expected=["tags"]).chunks()).rows.to_pylist() == rows


def test_tag_ids_need_their_names(tmp_path):
    rows = [{"tokens": text.split(), "ner_tags": ids} for text, ids in zip(TEXTS, IDS, strict=True)]
    with pytest.raises(PacelineError, match=r"dataset_info\.json beside it"):
        read(path := write_jsonl(tmp_path / "a.jsonl", rows))
    table = pa.Table.from_pylist(rows, metadata={"huggingface": json.dumps({"info": INFO})})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == (TEXTS, SPANS)
    (tmp_path / "dataset_info.json").write_text(json.dumps(INFO))
    assert read(path) == (TEXTS, SPANS)


def label_studio(text, spans, shift):
    values = [
        {"start": a + shift, "end": b + shift, "text": text[a:b], "labels": [label]} for a, b, label in spans
    ]
    return {
        "data": {"text": text},
        "annotations": [{"result": [{"from_name": "l", "value": v} for v in values]}],
    }


@pytest.mark.parametrize(
    "layout",
    [
        lambda text, spans: [text, {"entities": spans}],
        lambda text, spans: {"text": text, "label": spans},
        lambda text, spans: {"text": text, "label": [(a + 1, b + 1, label) for a, b, label in spans]},
        lambda text, spans: label_studio(text, spans, 0),
        lambda text, spans: label_studio(text, spans, 1),
    ],
)
def test_offsets_in_code_points_or_utf16(tmp_path, layout):
    (path := tmp_path / "a.json").write_text(json.dumps(list(map(layout, TEXTS, SPANS)), indent=1))
    assert read(path) == (TEXTS, SPANS)


def test_the_file_decides_a_row_that_fits_both_units(tmp_path):
    rows = [{"text": "🎉 Oslo", "label": [[3, 7, "LOC"]]}, {"text": "🎉去北京了", "label": [[3, 5, "LOC"]]}]
    assert read(write_jsonl(tmp_path / "a.jsonl", rows), "label")[1] == [[(2, 6, "LOC")], [(2, 4, "LOC")]]


def test_prodigy_leaves_out_ignored_rows_and_empty_lists(tmp_path):
    spans = [dict(zip(("start", "end", "label"), span, strict=True)) for span in SPANS[0]]
    rows = [{"spans": spans, "answer": "accept"}, {"answer": "accept"}, {"answer": "ignore"}, {}]
    rows = [row | {"text": text} for row, text in zip(rows, TEXTS * 2, strict=True)]
    assert read(write_jsonl(tmp_path / "a.jsonl", rows)) == ([*TEXTS, TEXTS[1]], [*SPANS, None])


def test_the_shared_examples(shared_data):
    folder = shared_data / "span-layouts"
    files = [path for path in folder.iterdir() if path.stem not in ("README", "expected", "dataset_info")]
    rows = list(map(json.loads, (folder / "expected.jsonl").read_text().splitlines()))
    expected = (
        [row["text"] for row in rows],
        [[tuple(span.values()) for span in row["entities"]] for row in rows],
    )
    assert [read(path) for path in files] == [expected] * 13
