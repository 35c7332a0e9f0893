"""Parse cells that hold labelled spans of a text, and split that text into tokens with offsets."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from paceline.data.cells.labels import label_key, parse_literal
from paceline.data.cells.text import format_cell
from paceline.data.cells.words import UNSPACED
from paceline.errors import shorten

TAG = re.compile(r"O|[BIESLUM][-_](\S.*)")
"""A token's tag in IOB1, IOB2, BIOES, BILOU or BMES."""
_ASCII_TOKENS = {"words": re.compile(r"[^\W_]+|\S"), "characters": re.compile(r"\S")}
_VISIBLE = r"[^\s\u200b\ufeff]"
_TRIMMED = re.compile(rf"{_VISIBLE}(?:.*{_VISIBLE})?", re.DOTALL)
_HANGUL = "\uac00-\ud7af"  # A name and its particle are written as one word.
_JOINER = "\N{ZERO WIDTH JOINER}"


class Span(NamedTuple):
    """A labelled part of a text. Offsets count code points, and the end is exclusive."""

    start: int
    end: int
    label: str


class SpanError(ValueError):
    """A cell's spans cannot be used. The message says why, and is written to follow the column's name."""


def token_pattern(text: str, unit: str = "words") -> re.Pattern[str]:
    """Return the pattern that finds a text's tokens: its words and marks, or else its characters."""
    return _ASCII_TOKENS[unit] if text.isascii() else _compile_tokens(unit)


def token_offsets(text: str, unit: str = "words") -> list[tuple[int, int]]:
    """Return the start and end of each token."""
    return [match.span() for match in token_pattern(text, unit).finditer(text)]


@functools.cache
def _compile_tokens(unit: str) -> re.Pattern[str]:
    """Compile the pattern for any script. A character keeps its combining marks, and an emoji stays whole."""
    codes = itertools.chain(range(0x300, 0x3100), range(0xA660, 0xAC00), range(0xFB00, 0xFE30))
    marks = "".join(char for char in map(chr, codes) if unicodedata.category(char)[0] == "M")
    marks += "\u200c\u200d\xad\U0001f3fb-\U0001f3ff\U000e0020-\U000e01ef"
    letter = rf"[^\W_{UNSPACED}{_HANGUL}]"
    word = rf"{letter}(?:{letter}|[{marks}])*+|" if unit == "words" else ""
    return re.compile(rf"{word}[\U0001f1e6-\U0001f1ff]{{2}}|{_VISIBLE}(?:{_JOINER}[^\w\s]|[{marks}])*+")


def to_span(item: Any) -> Span | None:
    """Return a span as any labelling tool writes one, or None if the item is something else."""
    match item:
        case (
            {"start": start, "end": end, "label": label}
            | {"start": start, "end": end, "labels": [label]}
            | {"start_offset": start, "end_offset": end, "label": label}
            | [start, end, str(label)]
        ):
            start, end, label = (format_cell(part) or "" for part in (start, end, label))
            if label.strip() and re.fullmatch(r"-?\d{1,15} -?\d{1,15}", f"{start} {end}"):
                return Span(int(start), int(end), label.strip())
    return None


def parse_items(cell: str) -> list[Any] | None:
    """Return the items of a list as JSON or Python writes it, or None if the cell holds no list."""
    items = parse_literal(cell) if cell.lstrip().startswith("[") else None
    return items if isinstance(items, list) else None


def are_spans(cells: Sequence[str]) -> bool:
    """Return whether most cells are lists of spans. An empty list says nothing either way."""
    filled = [cell for cell in cells if cell != "[]"]
    return sum(bool(to_span((parse_items(cell) or [None])[0])) for cell in filled) > len(filled) / 2


def parse_spans(cell: str, text: str, offsets: Sequence[tuple[int, int]]) -> list[Span]:
    """Return a cell's spans in order, without white space at their ends, or raise `SpanError`."""
    if (items := parse_items(cell)) is None:
        raise SpanError(f'holds "{shorten(cell)}", which is not a list of spans. Write [] if there are none.')
    starts, ends = {start for start, _ in offsets}, {end for _, end in offsets}
    spans = sorted({_check_span(item, text, starts, ends) for item in items})
    for first, second in itertools.pairwise(spans):
        if second.start < first.end:
            raise SpanError(
                f"has {_describe(first, text)}, which overlaps {_describe(second, text)}. Remove one, or "
                "move it to another column and make that a second target."
            )
    return spans


def _check_span(item: Any, text: str, starts: set[int], ends: set[int]) -> Span:
    """Return one item as a span that starts and ends with a token, or raise `SpanError`."""
    if not (span := to_span(item)):
        raise SpanError(
            f"holds {shorten(format_cell(item) or 'null')}, which is not a span. "
            'Write it as {"start": 4, "end": 9, "label": "city"}.'
        )
    remedy = "Correct its offsets, which count code points from 0 and leave out the end"
    if not 0 <= span.start < span.end <= len(text) or not (inner := _TRIMMED.search(text, *span[:2])):
        raise SpanError(
            f"has a span from {span.start} to {span.end}, which is empty or out of range for a text of "
            f"{len(text):,} characters. {remedy}."
        )
    if (quoted := quoted_text(item)) is not None and quoted.split() != text[span.start : span.end].split():
        raise SpanError(f'has {_describe(span, text)}, whose own text is "{shorten(quoted)}". {remedy}.')
    trimmed = Span(*inner.span(), span.label)
    if trimmed.start not in starts or trimmed.end not in ends:
        raise SpanError(
            f"has {_describe(span, text)}, which cuts a word. {remedy}. To label parts of words, set "
            "heads.NAME.tokens=characters."
        )
    return trimmed


def quoted_text(item: Any) -> str | None:
    """Return the text that a labelling tool stored with a span. Label Studio escapes its line breaks."""
    quoted = item.get("text") if isinstance(item, dict) else None
    return quoted.replace("\\n", "\n") if isinstance(quoted, str) and "\\\\" not in quoted else None


def _describe(span: Span, text: str) -> str:
    return f'the span "{shorten(text[span.start : span.end])}" from {span.start} to {span.end}'


def value_key(value: str, unit: str = "words") -> tuple[str, ...]:
    """Return what two spellings of a field's value share: their tokens, in any letter case."""
    value = label_key(value).casefold()
    return tuple(token_pattern(value, unit).findall(value))


def find_value(value: str, text: str, unit: str = "words") -> list[tuple[int, int]]:
    """Return the start and end of each place where a text has a value, as whole tokens."""
    key, offsets, found = value_key(value, unit), token_offsets(text, unit), []
    words = tuple((text[a:b] if text.isascii() else label_key(text[a:b])).casefold() for a, b in offsets)
    resume = 0
    for i, word in enumerate(words if key else ()):
        if i >= resume and word == key[0] and words[i : i + len(key)] == key:
            resume = i + len(key)
            found.append((offsets[i][0], offsets[resume - 1][1]))
    return found


def tags_to_spans(tags: Iterable[str], offsets: Iterable[tuple[int, int]]) -> list[Span]:
    """Return the spans that tags mark. As in IOB1, an inside tag with no span to go on with starts one."""
    spans: list[Span] = []
    open_label = None
    for tag, (start, end) in zip(tags, offsets, strict=True):
        if not (match := TAG.fullmatch(tag)):
            raise SpanError(f'"{shorten(tag)}" is not a tag such as O, B-PER or I-PER')
        if match[1] and match[1] == open_label and tag[0] in "IMEL":
            spans[-1] = spans[-1]._replace(end=end)
        elif match[1]:
            spans.append(Span(start, end, match[1]))
        open_label = match[1] if tag[0] in "BIM" else None
    return spans
