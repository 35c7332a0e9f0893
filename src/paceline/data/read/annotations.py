"""Converts the JSON rows of spaCy, Prodigy, doccano and Label Studio to a text and a list of spans."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from paceline import notices
from paceline.data.cells.spans import Span, quoted_text, to_span, token_offsets
from paceline.data.read.table import ReadRequest, column_key
from paceline.data.read.tagged import ENTITIES, TEXT

_SAMPLE_ROWS = 2_000
_TOOL_FIELDS = ("tokens", "answer", "relations", "Comments")


@dataclass
class SpanLayout:
    """Says which fields of a file's rows hold spans, and how their offsets count."""

    names: dict[str, str]
    """The column that each field of spans becomes."""
    source: str
    """The field that holds the text."""
    wanted: set[str]
    counts_utf16: bool = False
    """Whether offsets are in UTF-16 units, as a browser counts them, where a row does not show which."""

    def convert(self, row: dict[str, Any], is_annotated: bool) -> dict[str, Any]:
        """Return a row with its spans in code points. An annotated row without any has an empty list."""
        is_kept = (key for key in row if key not in _TOOL_FIELDS and key[:1] != "_")
        kept = {*is_kept, *(key for key in row if column_key(key) in self.wanted)} - self.names.keys()
        converted = {key: value for key, value in row.items() if key in kept}
        for key, name in self.names.items():
            items, readings = row.get(key, [] if is_annotated else None), self.find_readings(row, key)
            spans = readings.get(self.counts_utf16) or next(iter(readings.values()), None)
            # Spans that fit in neither way stay as they are, so that the error can quote them.
            converted[name] = [span._asdict() for span in spans] if spans else items
        return converted

    def find_readings(self, row: dict[str, Any], key: str) -> dict[bool, list[Span]]:
        """Return the spans as code points (False) and as UTF-16 (True), for each way that fits the text."""
        text, items = row.get(self.source), row.get(key)
        if not isinstance(text, str) or not isinstance(items, list):
            return {}
        if len(spans := list(filter(None, map(to_span, items)))) < len(items):
            return {}
        readings, starts, ends = {False: spans}, None, set()
        # Paceline's own layout, which Prodigy and spaCy share, always counts code points.
        if max(text, default="") > "\uffff" and not all(
            "label" in item and "start" in item for item in items
        ):
            units = itertools.accumulate(1 + (char > "\uffff") for char in text)
            index = {0: 0} | {unit: i for i, unit in enumerate(units, 1)}
            readings[True] = [Span(index.get(a, -1), index.get(b, -1), label) for a, b, label in spans]
            starts, ends = map(set, zip(*token_offsets(text), strict=True))

        def fits(item: Any, span: Span) -> bool:
            if (quoted := quoted_text(item)) is not None:
                return text[span.start : span.end] == quoted
            return starts is None or (span.start in starts and span.end in ends)

        return {is_utf16: spans for is_utf16, spans in readings.items() if all(map(fits, items, spans))}


def unpack_pair(value: Any) -> dict[str, Any] | None:
    """Return the row for one of spaCy's pairs of a text and its annotations, or None for anything else."""
    match value:
        case [str(text), {"entities": list(items)}]:
            return {TEXT: text, ENTITIES: items}
    return None


def is_rejected(row: dict[str, Any]) -> bool:
    """Return whether the person who saw a row in Prodigy skipped or rejected it."""
    return row.get("answer") in ("ignore", "reject")


def is_annotated(row: dict[str, Any]) -> bool:
    """Return whether someone has labelled a row, in which case a tool may leave out an empty list."""
    annotations = row["annotations"] if isinstance(row.get("annotations"), list) else ()
    is_done = (
        isinstance(one, dict) and "result" in one and not one.get("was_cancelled") for one in annotations
    )
    return any(is_done) or "annotation_id" in row or row.get("answer") == "accept"


def find_layout(
    rows: Callable[[], Iterable[dict[str, Any]]], name: str, request: ReadRequest
) -> SpanLayout | None:
    """Return the layout of a file's spans, or None if it has none that the caller wants.

    They are called `entities`, unless the caller asks for them by their own name.
    """
    wanted, sources = set(map(column_key, request.expected)), {}
    for row in itertools.islice(rows(), _SAMPLE_ROWS):
        for key, value in row.items():
            if isinstance(value, list) and value and key not in sources and to_span(value[0]):
                lengths = {other: len(text) for other, text in row.items() if isinstance(text, str)}
                sources[key] = TEXT if TEXT in lengths else max(lengths, key=lengths.__getitem__, default="")
    names = {key: key for key in sources if column_key(key) in wanted or key == ENTITIES}
    others = [key for key in sources if key not in names and not key.endswith("_predicted")]
    if others and ENTITIES not in names and (ENTITIES in wanted or not wanted):
        names[others[0]] = ENTITIES
    if not names:
        return None
    layout = SpanLayout(names, sources[next(iter(names))], wanted)
    with_emoji = (row for row in rows() if max(str(row.get(layout.source)), default="") > "\uffff")
    votes = (layout.find_readings(row, key) for row in with_emoji for key in names)
    layout.counts_utf16 = sum((True in readings) - (False in readings) for readings in votes) > 0
    if layout.counts_utf16:
        notices.inform(f"{name}: its offsets count an emoji as two characters, and were converted.")
    return layout
