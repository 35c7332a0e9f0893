"""Report the errors and warnings for one row that a person typed, field by field and in plain words."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from paceline.config.data import Data
from paceline.data.read.table import Table
from paceline.errors import find_closest
from paceline.rows.columns.input_base import BadValue, Input
from paceline.rows.columns.preprocessor import Preprocessor
from paceline.rows.columns.row_chunk import ReadContext, RowChunk, iter_chunks
from paceline.serving.service import Json

Columns = dict[str, list[Any]]

_API_ADVICE = re.compile(r" (Fix it|Send |Scale down).*", re.DOTALL)


def validate_row(
    preprocessor: Preprocessor,
    data: Data,
    read_column: Callable[[str, ReadContext], list[Any]],
    make_table: Callable[[Columns], Table],
) -> tuple[list[Json], list[Json]]:
    """Validate one row, and return its errors and its warnings.

    `read_column` returns one input's cell, and `make_table` builds a table from all of them. `preprocessor`
    must hold the inputs' public codecs, so that no message reveals that a rare value was in training.
    Encoding keeps only one error for each row, so each input is encoded separately here.
    """
    errors: dict[str, str] = {}
    readings, columns = {name: ReadContext(data) for name in preprocessor.inputs}, {}
    for name, reading in readings.items():
        try:
            columns[name] = read_column(name, reading)
        except BadValue as error:
            errors[name], columns[name] = error.cause.removeprefix("it "), [None]
    (chunk,) = iter_chunks(make_table(columns), {name: name for name in columns}, ReadContext(data))
    stripped = {name: cell.strip() if isinstance(cell, str) else cell for name, (cell,) in columns.items()}
    empty = [name for name, cell in stripped.items() if cell in (None, "") and name not in errors]
    warnings = []
    for name, codecs in preprocessor.inputs.items():
        column_chunk = replace(chunk, reading=readings[name], faults={})
        preprocessor.only([name]).encode(column_chunk)
        if causes := [fault.cause for fault in column_chunk.faults.values() if fault.column == name]:
            errors[name] = causes[0]
        messages = (
            ["This is empty, so the model takes it as unknown."]
            if name in empty
            else _collect_warnings(name, codecs[0], column_chunk)
        )
        text_codecs = [codec for codec in codecs if codec.is_text and name not in (*empty, *errors)]
        if text_codecs and not any(codec.knows_a_word(str(stripped[name])) for codec in text_codecs):
            messages.append("The model saw these words rarely or never, so it has little to go on here.")
        warnings += [_make_field_message(name, message) for message in messages if name not in errors]
    if len(empty) == len(columns):
        return [{"field": None, "message": "There is nothing to go on. Fill in at least one field."}], []
    return [_make_field_message(name, _simplify_message(cause)) for name, cause in errors.items()], warnings


def _collect_warnings(name: str, codec: Input, chunk: RowChunk) -> list[str]:
    """Return the warnings from encoding one input, with the closest known value if there is one."""
    prefix = f'column "{name}" '
    notes = [f"This {note.removeprefix(prefix)}." for note in chunk.reading.notes if note.startswith(prefix)]
    known = codec.json_schema().get("examples") or []
    if notes and known and (nearest := find_closest(chunk.cells(name).texts()[0][:200], known)):
        notes[0] += f' Did you mean "{nearest}"?' if "absent" in notes[0] else f' It was read as "{nearest}".'
    return [
        *notes,
        *(warning for column, warning in chunk.reading.formats.ambiguities.items() if column == name),
    ]


def _simplify_message(cause: str) -> str:
    """Reword an error for a person, dropping the advice that is meant for API clients."""
    cause = _API_ADVICE.sub("", cause).replace("a finite number", "a number")
    return re.sub(r'^This holds (".*"), which is', r"\1 is", f"This {cause}", flags=re.DOTALL)


def _make_field_message(name: str, message: str) -> Json:
    """Return a message about one field of a request's first row, as JSON."""
    return {"field": f"rows[0].{name}", "message": message}
