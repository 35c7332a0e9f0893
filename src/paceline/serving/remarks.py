"""All that is wrong or doubtful in one row that a person typed, field by field and in plain words."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from paceline.config.data import Data
from paceline.data.read.table import Table
from paceline.errors import closest
from paceline.rows.columns.base import BadValue, Input
from paceline.rows.columns.preprocessor import Layout
from paceline.rows.columns.row_chunk import Piece, Reading, pieces
from paceline.serving.service import Json

Columns = dict[str, list[Any]]

_FOR_PROGRAMS = re.compile(r" (Mend it|Send |Scale down).*", re.DOTALL)


def remarks(
    layout: Layout, data: Data, read: Callable[[str, Reading], list[Any]], table: Callable[[Columns], Table]
) -> tuple[list[Json], list[Json]]:
    """The errors and the warnings. `read` gives one input's cell, and `table` makes a table of them all.

    `layout` has the inputs' public codecs, so that no remark tells that a rare value was in training.
    A pass over a file keeps one fault for each row, so here each input gets a pass of its own.
    """
    errors: dict[str, str] = {}
    readings, columns = {name: Reading(data) for name in layout.inputs}, {}
    for name, reading in readings.items():
        try:
            columns[name] = read(name, reading)
        except BadValue as bad:
            errors[name], columns[name] = bad.cause.removeprefix("it "), [None]
    (piece,) = pieces(table(columns), {name: name for name in columns}, Reading(data))
    empty = [name for name, (cell,) in columns.items() if cell in (None, "") and name not in errors]
    warnings = []
    for name, codecs in layout.inputs.items():
        own = replace(piece, reading=readings[name], faults={})
        layout.only([name]).encode(own)
        if causes := [fault.cause for fault in own.faults.values() if fault.column == name]:
            errors[name] = causes[0]
        found = (
            ["This is empty, so the model takes it as unknown."]
            if name in empty
            else _doubts(name, codecs[0], own)
        )
        warnings += [_remark(name, message) for message in found if name not in errors]
    if len(empty) == len(columns):
        return [{"field": None, "message": "There is nothing to go on. Fill in at least one field."}], []
    return [_remark(name, _plain(cause)) for name, cause in errors.items()], warnings


def _doubts(name: str, codec: Input, piece: Piece) -> list[str]:
    prefix = f'column "{name}" '
    notes = [f"This {note.removeprefix(prefix)}." for note in piece.reading.notes if note.startswith(prefix)]
    known = codec.json_schema().get("examples") or []
    if notes and known and (near := closest(piece.cells(name).texts()[0][:200], known)):
        notes[0] += f' Did you mean "{near}"?' if "absent" in notes[0] else f' It was read as "{near}".'
    return [*notes, *(doubt for column, doubt in piece.reading.spelling.doubts.items() if column == name)]


def _plain(cause: str) -> str:
    cause = _FOR_PROGRAMS.sub("", cause).replace("a finite number", "a number")
    return re.sub(r'^This holds (".*"), which is', r"\1 is", f"This {cause}", flags=re.DOTALL)


def _remark(name: str, message: str) -> Json:
    return {"field": f"rows[0].{name}", "message": message}
