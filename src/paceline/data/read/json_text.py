"""Reads JSON Lines and JSON arrays of rows, including Label Studio's exports."""

import codecs
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from paceline.data.cells.labels import join_labels
from paceline.data.cells.spans import to_span
from paceline.data.read.annotations import find_layout, is_annotated, is_rejected, unpack_pair
from paceline.data.read.csv.header import is_column_name
from paceline.data.read.decoding import TextFile, is_damaged
from paceline.data.read.files import EmptyFile
from paceline.data.read.limits import MAX_ROW_BYTES, batched, nesting_error, row_too_long
from paceline.data.read.objects import Columns, FieldKinds
from paceline.data.read.table import Chunk, Part, ReadRequest, locate_by_line
from paceline.errors import PacelineError
from paceline.storage import FileError

_DECODER = json.JSONDecoder(strict=False)  # hand-written files hold tabs inside strings
_SEPARATORS = re.compile(r"[\s,\x1e]*")


class _Item(NamedTuple):
    """Holds one JSON value with its line and size, or the reason why it is unreadable."""

    line: int
    size: int
    value: Any
    fault: str | None = None


def open_json(text: TextFile, request: ReadRequest) -> Part:
    """Open a JSON or JSON Lines file. It is scanned whole first, as any row may bring a new field."""
    top = [line.strip() for line in re.split(r"[\r\n]+", text.sample_after(0).strip(), maxsplit=20)[:20]]
    rest_parses = top[0] not in "[{" and top[0][0] != "[" and all(map(is_json_container, top[1:3]))
    by_line = len(top) > 1 and (is_json_container(top[0]) or rest_parses)
    read_items, format_name = (_read_line_items, "JSON Lines") if by_line else (_stream_items, "JSON")

    def read_tasks() -> Iterator[dict[str, Any]]:
        items = _to_dict_items(read_items(text))
        return (_flatten_task(item.value, request.expected) for item in items if not item.fault)

    layout = find_layout(read_tasks, text.name, request)

    def read_rows() -> Iterator[_Item]:
        for item in _to_dict_items(read_items(text)):
            row = _flatten_task(item.value, request.expected)
            if not (layout and row):
                yield item if row is item.value else item._replace(value=row)
            elif not is_rejected(row) or request.every_row:
                yield item._replace(value=layout.convert(row, is_annotated(item.value)))

    field_kinds = FieldKinds()
    first_error = None
    for item in read_rows():
        field_kinds.observe(item.value, text.name)
        first_error = first_error or (item.fault and f"{text.name}:{item.line}: {item.fault}. Fix the file.")
    if not field_kinds.fields:
        empty = EmptyFile(f"{text.name}: this JSON is empty. Give it an object for each row.")
        raise PacelineError(first_error) if first_error else empty
    columns = Columns(field_kinds, text.name)

    def build_chunk(batch: list[_Item]) -> Chunk:
        bad = {i: item.fault for i, item in enumerate(batch) if item.fault}
        rows = columns.table([item.value for item in batch])
        return Chunk(rows, locate_by_line(text.name, [item.line for item in batch]), bad)

    def read() -> Iterator[Chunk]:
        return map(build_chunk, batched(read_rows(), lambda item: item.size))

    return Part(text.name, columns.names, text.describe(format_name), read, optional_columns=True)


def is_json_container(line: str) -> bool:
    """Return whether a line is a complete JSON object or array."""
    try:
        return isinstance(_DECODER.decode(line.strip("\x1e, \t\r")), dict | list)
    except (ValueError, RecursionError):
        return False


def _to_dict_items(items: Iterator[_Item]) -> Iterator[_Item]:
    """Yield the items as dicts. Lists get their keys from a first row of names, or by position."""
    names: list[str] | None = None
    seen_object = False
    for item in items:
        value = item.value
        if item.fault or isinstance(value, dict):
            seen_object = seen_object or not item.fault
            yield item
        elif pair := unpack_pair(value):
            yield item._replace(value=pair)
        elif isinstance(value, list) and not seen_object:
            if names is None:
                is_header = all(
                    isinstance(cell, str) and is_column_name(cell) and " " not in cell for cell in value
                )
                names = value if is_header else [f"column_{i}" for i in range(1, len(value) + 1)]
                if is_header:
                    continue
            if len(value) == len(names):
                yield item._replace(value=dict(zip(names, value, strict=True)))
            else:
                reason = f"this row has {len(value)} values where {len(names)} are expected"
                yield item._replace(value=None, fault=reason)
        else:
            yield item._replace(value=None, fault="this row is not a JSON object")


def _read_line_items(text: TextFile) -> Iterator[_Item]:
    for number, line in text.lines():
        if is_damaged(line):
            yield _Item(number, 0, None, text.describe_damage())
            continue
        try:
            yield _Item(number, len(line), _DECODER.decode(line.strip("\x1e, \t")))
        except RecursionError:
            raise nesting_error(f"{text.name}:{number}") from None
        except ValueError as error:
            yield _Item(number, 0, None, f"this line is not valid JSON ({_describe_error(error)})")


def _stream_items(text: TextFile) -> Iterator[_Item]:
    """Yield the items of an array, or values one after another, without holding the whole file."""
    cursor = _Cursor(text)
    if cursor.peek() == "[":
        while cursor.peek() == "[":
            cursor.position += 1
            while cursor.peek() != "]":
                yield cursor.item()
            cursor.position += 1
    else:
        first = cursor.item()
        rows = [first.value] if cursor.peek() else _unwrap_rows(first.value) or [first.value]
        yield from (first._replace(size=first.size // len(rows), value=row) for row in rows)
    while cursor.peek():
        yield cursor.item()


def _unwrap_rows(value: Any) -> list[Any] | None:
    """Return the rows inside a lone object, under one key or in one of pandas' orientations, or None."""
    if not isinstance(value, dict) or not value:
        return None
    names, data = value.get("columns", ()), value.get("data", ())
    split = isinstance(names, list) and _is_list_of(list, data)
    if split and all(len(row) == len(names) for row in data):
        return [dict(zip(map(str, names), row, strict=True)) for row in data] or None
    tables = [inner for inner in value.values() if inner and _is_list_of(dict, inner)]
    if len(tables) == 1:
        return tables[0]
    inner = list(value.values())
    if not tables and all(isinstance(v, list) and len(v) == len(inner[0]) for v in inner):
        return [dict(zip(value, row, strict=True)) for row in zip(*inner, strict=True)] or None
    if all(isinstance(v, dict) and v for v in inner):
        if all(key.isdigit() for key in inner[0]) and not all(key.isdigit() for key in value):
            index = dict.fromkeys(key for column in inner for key in column)
            return [{name: column.get(key) for name, column in value.items()} for key in index]
        return inner if len(inner) > 1 else _unwrap_rows(inner[0])
    return None


def _is_list_of(kind: type, value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


class _Cursor:
    """Tracks a position in JSON text that is read on demand."""

    def __init__(self, text: TextFile) -> None:
        self._text = text
        self._blocks = codecs.iterdecode(text.blocks(), "utf-8", "surrogateescape")
        self._content = ""
        self._line, self._counted_until = 1, 0
        self.position = 0

    def peek(self) -> str:
        """Skip spaces and commas and return the next character, or "" at the end."""
        while True:
            gap = _SEPARATORS.match(self._content, self.position)
            self.position = gap.end() if gap else self.position
            if self.position < len(self._content) or not self._read_more():
                return self._content[self.position : self.position + 1]

    def item(self) -> _Item:
        """Parse the value at the cursor and move past it, reading more text as needed."""
        while True:
            try:
                value, end = _DECODER.raw_decode(self._content, self.position)
                break
            except RecursionError:
                raise nesting_error(self._text.name) from None
            except ValueError as error:
                error_position = getattr(error, "pos", self.position)
                unfinished = error_position > len(self._content) - 20 or "Unterminated" in str(error)
                if not (unfinished and self._read_more()):
                    cause = _describe_error(error) + (", so the file may be truncated" if unfinished else "")
                    location = f"{self._text.name}:{self._line_at(error_position)}"
                    raise FileError(location, f"this is not valid JSON ({cause}). Fix the file.") from None
        line, start, self.position = self._line_at(self.position), self.position, end
        if end - start > MAX_ROW_BYTES:
            raise row_too_long(f"{self._text.name}:{line}")
        if is_damaged(self._content[start:end]):
            return _Item(line, 0, None, self._text.describe_damage())
        return _Item(line, end - start, value)

    def _line_at(self, position: int) -> int:
        """Return the line number at a position, counting on from the position last asked for."""
        self._line += self._content.count("\n", self._counted_until, position)
        self._counted_until = position
        return self._line

    def _read_more(self) -> bool:
        """Append the next block to the buffer and drop what is parsed. Return False if none is left."""
        if len(self._content) - self.position > MAX_ROW_BYTES:
            raise row_too_long(f"{self._text.name}:{self._line_at(self.position)}")
        if (block := next(self._blocks, None)) is None:
            return False
        self._line_at(self.position)
        self._content = self._content[self.position :] + block
        self.position = self._counted_until = 0
        return True


def _describe_error(error: ValueError) -> str:
    """Return a JSON error's message as a lower-case phrase, without its position."""
    cause = getattr(error, "msg", str(error)[:60]).removesuffix(" at").removesuffix(" starting")
    return cause[:1].lower() + cause[1:]


def _flatten_task(row: Any, expected: Sequence[str]) -> Any:
    """Flatten a Label Studio task to its data and a column for each task-level label.

    Any other row is returned unchanged.
    """
    match row:
        case {"data": dict(data), "annotations": [] | [{"result": _}, *_]}:
            answers = next(filter(None, map(_extract_answers, row["annotations"])), {})
            if "annotations" in expected:  # the export's own names work for those who ask for them
                answers = {"annotations": next(iter(answers.values()), None)}
            data = {f"data.{key}" if f"data.{key}" in expected else key: value for key, value in data.items()}
            return {"id": row.get("id")} | data | answers
    return row


def _extract_answers(annotation: Any) -> dict[str, Any]:
    """Return an annotation's labels and spans by question name, or none if it was cancelled."""
    answers: dict[str, Any] = {}
    match annotation:
        case {"result": list(results)} if not annotation.get("was_cancelled"):
            for result in results:
                match result:  # a region of an image has more in its value, and no head predicts one
                    case {"from_name": str(name), "value": dict(value)} if to_span(value):
                        answers[name] = [*answers.get(name, ()), value]
                    case {"from_name": str(name), "value": dict(value)} if len(value) == 1:
                        (answer,) = value.values()
                        answers[name] = (
                            join_labels(list(map(str, answer))) if isinstance(answer, list) else answer
                        )
    return answers
