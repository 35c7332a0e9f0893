"""Reads text with a row on each line: fastText's format, a label at either end, or no label at all."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from paceline.data.cells import arrow
from paceline.data.cells.labels import join_labels
from paceline.data.read.decoding import TextFile, is_damaged
from paceline.data.read.limits import batched
from paceline.data.read.table import Chunk, Part, locate_by_line

_FASTTEXT_LABEL = re.compile(r"(?:^|\s+)__label__(\S+)")
_UNLABELLED_REASON = "this line does not have both a label and a text"
_SEPARATORS = ("\t", ",", ";", "|", "@", " ")
_OPENING_WORDS = re.compile(
    r"(?i)the|an?|i|we|you|it|s?he|they|this|that|my|wh(at|o|en|ere|y|ich)|how|is|are|can|do|please"
)


@dataclass(frozen=True)
class LabelPosition:
    """Says whether the label comes first or last on a line, and what separates it from the text."""

    first: bool
    separator: str

    def split(self, line: str) -> tuple[str, str] | None:
        """Return a line's label and text, or None if it lacks the separator."""
        separator = None if self.separator == " " else self.separator
        parts = line.strip().split(separator, 1) if self.first else line.strip().rsplit(separator, 1)[::-1]
        return (parts[0].strip(), parts[1].strip()) if len(parts) == 2 else None


def is_fasttext(lines: Sequence[str]) -> bool:
    marked = sum(
        bool(re.match(r"\s*__label__\S+(\s|$)", line) or re.search(r" __label__\S+\s*$", line))
        for line in lines
    )
    return marked > 0.5 * len(lines) and "__label__" in lines[0]


def find_label_position(
    lines: Sequence[str], *, first: bool | None = None, separator: str | None = None
) -> LabelPosition | None:
    """Find the end and separator at which each line has a label, that is, a word from a small set.

    Return None if there is none, unless `first` is given, in which case there is always an answer.
    """
    sides = (True, False) if first is None else (first,)
    separators = [separator] if separator else _SEPARATORS
    positions = [LabelPosition(side, candidate) for candidate in separators for side in sides]
    for position in positions:
        pairs = [pair for line in lines if (pair := position.split(line))]
        wordy = sum(len(text) > 12 or not text.isascii() for _, text in pairs) > len(pairs) / 2
        fits = (wordy or first is not None) and len(pairs) >= 0.99 * len(lines)
        if fits and _are_labels(Counter(label for label, _ in pairs), position):
            return position
    if first is None:
        return None
    return positions[0] if separator or all("\t" in line for line in lines) else positions[-1]


def open_fasttext(text: TextFile, top: Sequence[str], skip: int) -> Part:
    """Open a file in fastText's `__label__` format, of which `top` holds the first lines.

    A comma may take the place of the space before the text, unless what follows it is more labels.
    """
    comma_splits = re.findall(r"(?m)^.*?__label__([^\s,;]+)[,;]([^\s,;]*)", "\n".join(top))
    labels = {label for label, _ in comma_splits}
    is_comma_separated = (
        len(comma_splits) > 0.9 * len(top)
        and sum(after in labels for _, after in comma_splits) < len(comma_splits) / 2
    )
    pattern = re.compile(r"\s?__label__([^\s,;]+)[,;]?") if is_comma_separated else _FASTTEXT_LABEL

    def split(line: str) -> tuple[str | None, str]:
        line_labels = (
            label.rstrip(",") for match in pattern.findall(line) for label in match.split(",__label__")
        )
        rest = pattern.sub("", line).strip().removeprefix(", ")
        return join_labels(list(dict.fromkeys(line_labels))) or None, rest

    return _build_part(text, ["labels", "text"], "fastText lines", split, skip)


def open_labelled(text: TextFile, position: LabelPosition, skip: int, *, named: bool) -> Part:
    """Open labelled lines. The columns are "label" and "text" if `named`, or else are named by position."""
    side = "start" if position.first else "end"
    format_name = f"lines that {side} with a label, set off by {position.separator!r}"
    if named:
        return _build_part(text, ["label", "text"], format_name, position.split, skip)
    columns, step = ["column_1", "column_2"], 1 if position.first else -1
    return _build_part(
        text, columns, format_name, lambda line: (pair := position.split(line)) and pair[::step], skip
    )


def open_plain(text: TextFile, skip: int) -> Part:
    """Open a file with one text on each line, as a single column."""
    return _build_part(text, ["text"], "one text a line", lambda line: (line,), skip)


def _are_labels(counts: Counter[str], position: LabelPosition) -> bool:
    """Return whether words with these counts look like class labels, and not like parts of sentences."""
    total = counts.total()
    if total < 4 or not all(re.fullmatch(r"[-+<>=]*\w[\w:./+-]{0,40}", label) for label in counts):
        return False
    are_codes = all(re.fullmatch(r"[-+]?\d+|\w+[:_]\S+", label) for label in counts)
    singletons = sum(count == 1 for count in counts.values())
    if are_codes or position.separator != " ":
        return len(counts) <= total / 2
    if any(label.endswith(".") or (len(label) > 1 and _OPENING_WORDS.fullmatch(label)) for label in counts):
        return False
    return len(counts) <= min(total / 3, 200) and singletons <= 0.02 * total


def _build_part(
    text: TextFile,
    columns: list[str],
    format_name: str,
    split: Callable[[str], Sequence[str | None] | None],
    skip: int,
) -> Part:
    """Return a part that makes a row of each line with `split`, and marks the lines that cannot be split."""

    def build_chunk(numbers: Sequence[int], lines: Sequence[str]) -> Chunk:
        rows = [None if is_damaged(line) else split(line) for line in lines]
        unsplit = [i for i, row in enumerate(rows) if row is None]
        bad = {i: text.describe_damage() if is_damaged(lines[i]) else _UNLABELLED_REASON for i in unsplit}
        padding = [None] * (len(columns) - 1)
        padded_rows = [row or (*padding, line) for row, line in zip(rows, lines, strict=True)]
        arrays = [arrow.strings(cells) for cells in zip(*padded_rows, strict=True)]
        return Chunk(pa.Table.from_arrays(arrays, columns), locate_by_line(text.name, numbers), bad)

    def read() -> Iterator[Chunk]:
        numbered_lines = ((number, line) for number, line in text.lines() if number > skip)
        batches = batched(numbered_lines, lambda pair: len(pair[1]))
        return (build_chunk(*zip(*batch, strict=True)) for batch in batches)

    return Part(text.name, columns, text.describe(format_name), read)
