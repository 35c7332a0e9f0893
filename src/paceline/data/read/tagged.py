"""Reads tokens with a tag for each, from CoNLL files or two columns, as a `text` and its `entities`."""

import functools
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from paceline import storage
from paceline.data.cells import arrow
from paceline.data.cells.labels import parse_list_cell
from paceline.data.cells.spans import TAG, SpanError, parse_items, tags_to_spans
from paceline.data.cells.text import as_text, format_cell
from paceline.data.read.decoding import TextFile, is_damaged
from paceline.data.read.files import File
from paceline.data.read.limits import MAX_ROW_BYTES, batched, row_too_long
from paceline.data.read.table import Chunk, Part, ReadRequest, column_key, locate_by_line
from paceline.errors import PacelineError

TEXT, ENTITIES = "text", "entities"
TOKENS = ("tokens", "words")
_TAGS_NAME = re.compile(r"(^|[\W_])(tags?|labels|ner|slots|iob|bio)$")
_FIELDS = re.compile(r"[^ \t]+")
_SAMPLE_ROWS = 200

Sentence = list[tuple[int, str]]
"""The number and the text of each of a sentence's lines."""


def is_conll(lines: Sequence[str], sample: str, suffix: str) -> bool:
    """Return whether a text has a token and its tag on each line, with empty lines between sentences."""
    tags = [fields[-1] for line in lines if len(fields := line.split()) > 1 and line[:2] != "# "]
    tagged = list(filter(TAG.fullmatch, tags))
    has_sentences = bool(re.search(r"\n[ \t\r]*\n", sample)) and set(tagged) != {"O"}
    return suffix == ".conll" or (has_sentences and len(tagged) > 0.95 * len(tags) > 0.7 * len(lines))


def open_conll(text: TextFile, skip: int) -> Part:
    """Open a CoNLL file, in which a line's first field is the token and its last is the tag."""

    def sentences() -> Iterator[Sentence]:
        sentence: Sentence = []
        size = previous = 0
        for number, line in itertools.dropwhile(lambda pair: pair[0] <= skip, text.lines()):
            if number > previous + 1 and sentence:
                yield sentence
                sentence, size = [], 0
            if (size := size + len(line)) > MAX_ROW_BYTES:
                raise row_too_long(f"{text.name}:{number}")
            is_comment = not sentence and line[:2] == "# " and not TAG.fullmatch(line.split()[-1])
            sentence += [] if is_comment or line.startswith("-DOCSTART-") else [(number, line)]
            previous = number
        yield from filter(None, [sentence])

    def build_chunk(batch: list[Sentence]) -> Chunk:
        texts, cells, lines, bad = [], [], [], {}
        for row, sentence in enumerate(batch):
            fields = [_FIELDS.findall(line) for _, line in sentence]
            tokens, tags = [line[0] for line in fields], [line[-1] if line[1:] else "" for line in fields]
            wrong = next((i for i, tag in enumerate(tags) if not TAG.fullmatch(tag)), None)
            texts.append(" ".join(tokens))
            lines.append(sentence[wrong or 0][0])
            if is_damaged(texts[-1]):
                bad[row] = text.describe_damage()
            elif wrong is not None:
                bad[row] = "this line does not end in a tag such as O, B-PER or I-PER"
            cells.append(None if row in bad else _format_spans(tags, tokens, texts[-1]))
        rows = pa.Table.from_arrays([arrow.strings(texts), arrow.strings(cells)], [TEXT, ENTITIES])
        return Chunk(rows, locate_by_line(text.name, lines), bad)

    def read() -> Iterator[Chunk]:
        return map(build_chunk, batched(sentences(), lambda lines: sum(len(line) for _, line in lines)))

    return Part(text.name, [TEXT, ENTITIES], text.describe("CoNLL"), read)


def with_tags_as_spans(part: Part, request: ReadRequest, file: File | None = None) -> Part:
    """Return the part with its tokens joined as `text` and their tags as spans, if the caller wants those.

    The spans are called `entities`, unless the caller asks for the tags by their own name.
    """
    wanted, columns = set(map(column_key, request.expected)), {column_key(n): n for n in part.columns}
    types = {column_key(name): kind for name, kind in request.head_types.items()} or dict.fromkeys(wanted)
    listed = next((columns[key] for key in TOKENS if key in columns and key not in types), None)
    likely = [key for key in columns if _TAGS_NAME.search(key) or types.get(key) == "spans"]
    keys = [key for key in (columns if listed else likely) if key in types and types[key] in (None, "spans")]
    if ENTITIES not in columns and (ENTITIES in wanted or not wanted):
        keys += sorted(likely, key=lambda key: "ner" not in key)
    needs_text = bool(listed) and TEXT in wanted and TEXT not in columns
    if not (keys or needs_text) or not (first := next(filter(len, part.read()), None)):
        return part
    sample = functools.cache(lambda name: _read_lists(first.column(name)[:_SAMPLE_ROWS]))
    names = [columns[key] for key in dict.fromkeys(keys)]
    # Under any other name, a text is known by having a word for each tag.
    sure = [name for name in names if _are_tags(sample(name)) or types.get(column_key(name)) == "spans"]
    texts = [name for name in part.columns if name not in names and arrow.is_text(first.column(name).type)]
    aligned = (text for name in sure for text in texts if _are_aligned(sample(name), sample(text)))
    if not (source := listed or columns.get(TEXT) or columns.get("sentence") or next(aligned, None)):
        return part
    outputs: dict[str, str] = {}
    meanings = {}
    for name in names:
        output, tags = name if column_key(name) in wanted else ENTITIES, sample(name)
        is_varied = len({len(row) for row in tags if row}) > 1  # equal constant lengths are no evidence
        is_aligned = (is_varied or name in sure) and _are_aligned(tags, sample(source))
        if name != source and output not in outputs.values() and (is_aligned or _are_tags(tags)):
            outputs[name], meanings[name] = output, _find_meanings(name, tags, part, file)
    if not outputs and not needs_text:
        return part
    text_name = columns.get(TEXT, TEXT) if listed else source
    kept = [name for name in part.columns if name not in (source, text_name, *outputs)]

    def convert(chunk: Chunk) -> Chunk:
        tokens, bad = _read_lists(chunk.column(source), bool(listed)), dict(chunk.bad)
        texts = as_text(chunk.column(text_name)).to_pylist() if text_name in part.columns else None
        texts = texts or [" ".join(row or ()) for row in tokens]
        arrays = [*chunk.rows.select(kept).columns, arrow.strings(texts)]
        for name, meaning in meanings.items():
            cells: list[str | None] = [None] * len(chunk)
            for row, tags in enumerate(_read_lists(chunk.column(name))):
                try:
                    if tags is not None:
                        cells[row] = _format_spans([*map(meaning, tags)], tokens[row] or [], texts[row] or "")
                except SpanError as error:
                    bad.setdefault(row, f'in column "{name}", {error}')
            arrays.append(arrow.strings(cells))
        return Chunk(pa.Table.from_arrays(arrays, new_columns), chunk.place, bad)

    new_columns = [*kept, text_name, *outputs.values()]
    description = f"{part.description}, tokens with tags" if outputs else part.description
    return replace(part, columns=new_columns, description=description, read=lambda: map(convert, part.read()))


def _read_lists(array: pa.Array, may_be_lists: bool = True) -> list[list[str] | None]:
    """Return each cell's items, or its words if it is plain text."""

    def split(cell: str) -> list[str]:
        items = parse_list_cell(cell) if may_be_lists and cell[0] == "[" else None
        items = parse_items(cell) if items is None and may_be_lists else items  # a very long list
        return cell.split() if items is None else [format_cell(item) or "" for item in items]

    return [None if cell is None else split(cell) for cell in as_text(array).to_pylist()]


def _are_tags(rows: list[list[str] | None]) -> bool:
    """Return whether rows hold sequences of tags such as B-PER. A lone one may be a code, such as B-12."""
    seen = {tag for row in rows if row and len(row) > 1 for tag in row}
    return seen != {"O"} and sum(map(bool, map(TAG.fullmatch, seen))) > 0.8 * len(seen)


def _are_aligned(tags: list[list[str] | None], tokens: list[list[str] | None]) -> bool:
    """Return whether nearly every tagged row has as many tags as tokens."""
    matches = [len(left) == len(right or ()) for left, right in zip(tags, tokens, strict=True) if left]
    return sum(matches) > 0.9 * len(matches)


def _find_meanings(
    name: str, tags: list[list[str] | None], part: Part, file: File | None
) -> Callable[[str], str]:
    """Return a function from an id or a bare label to its tag."""
    if _are_tags(tags):
        return str
    seen = {tag for row in tags for tag in row or ()}
    names = dict(zip(seen, seen, strict=True))
    if all(map(str.isdecimal, seen)) and not (names := _read_tag_names(name, part, file)):
        raise PacelineError(
            f'{part.name}: column "{name}" has an id for each token\'s tag, and nothing says what the ids '
            "mean. Put the data set's dataset_info.json beside it, or write the tags as O, B-PER and so on."
        )
    # Without prefixes, a run of equal tags is one span if some tokens are outside, as for names.
    prefix = "I-" if "O" in names.values() else "S-"

    def meaning(tag: str) -> str:
        name = names.get(tag, tag)
        return name if TAG.fullmatch(name) or name.isdecimal() else prefix + name

    return meaning


def _read_tag_names(column: str, part: Part, file: File | None) -> dict[str, str]:
    """Return the names of a column's ids, which Hugging Face keeps in the file or in dataset_info.json."""
    info = part.dataset_info
    beside = file and storage.join(storage.parent(file.location), "dataset_info.json")
    if not info and file and beside and not (file.archive or file.spool) and storage.exists(beside):
        info = storage.read(beside)
    try:
        content: Any = json.loads(info)
        feature = content.get("info", content)["features"][column]
        feature = feature[0] if isinstance(feature, list) else feature["feature"]
        return {str(i): str(name) for i, name in enumerate(feature["names"])}
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}


def _format_spans(tags: Sequence[str], tokens: Sequence[str], text: str) -> str:
    """Return the spans that the tags mark in a text, as JSON."""
    if len(tags) != len(tokens):
        raise SpanError(f"there are {len(tags):,} tags for {len(tokens):,} tokens")
    offsets, end = [], 0
    for token in tokens:
        if (start := text.find(token, end)) < 0:
            raise SpanError("the tokens are not those of the text")
        offsets.append((start, end := start + len(token)))
    return json.dumps([span._asdict() for span in tags_to_spans(tags, offsets)], ensure_ascii=False)
