"""A model of rows as a service.

A file's decimal mark and date order are inferred from all its rows. So here each request's cells are read on
their own, and only their values go into a batch.
"""

from collections import defaultdict
from typing import Any

import pyarrow as pa

from paceline.data.read.table import Chunk, Part, Table, column_key
from paceline.errors import PacelineError, closest
from paceline.rows.column import Asked, BadValue
from paceline.rows.pieces import Fault, Reading
from paceline.rows.trained import TrainedRows
from paceline.serving.bodies import AskedRows, Body, Refusal
from paceline.serving.service import Answer, Json, finite, object_of

_JSON_TYPES = {str: "string", int: "integer", float: "number"}
_ABSENT = object()

Columns = dict[str, list[Any]]


class RowService:
    batch_rows = 256

    def __init__(self, model: TrainedRows) -> None:
        self.routes: dict[str, type[Body]] = {"predict": AskedRows}
        self._model, self._inputs = model, {name: codecs[0] for name, codecs in model.layout.inputs.items()}

    def answer(self, bodies: list[AskedRows]) -> list[Answer]:
        """Requests that ask for the same columns go through the model together."""
        answers: dict[int, Answer] = {}
        groups: dict[Asked, dict[int, Columns]] = defaultdict(dict)
        for i, body in enumerate(bodies):
            try:
                asked, cells = self._asked(body), self._cells(body.rows)
                groups[asked][i] = cells
            except Exception as error:
                answers[i] = error
        for asked, group in groups.items():
            answers |= self._together(asked, group, bodies)
        return [answers[i] for i in range(len(bodies))]

    def schemas(self) -> tuple[Json, Json]:
        columns = self._model.added_columns(Asked())
        added: Json = {name: {"type": [_JSON_TYPES[kind], "null"]} for name, kind in columns.items()}
        for name, codec in self._model.layout.heads.items():
            if values := codec.json_values():
                added[f"{name}_predicted"]["enum"] = [*values, None]
        row = object_of({name: codec.json_schema() for name, codec in self._inputs.items()})
        return row, object_of(added) | {"description": "The row's own fields come back too."}

    def form(self) -> Json:
        config = self._model.config
        return {
            "inputs": {name: own.type for name, own in config.inputs.items()},
            "values": {name: codec.json_schema().get("examples") for name, codec in self._inputs.items()},
            "heads": list(config.heads),
        }

    def _asked(self, body: AskedRows) -> Asked:
        asked = Asked(body.top_k, body.min_confidence, body.explain)
        try:
            self._model.added_columns(asked)
        except PacelineError as error:
            raise Refusal("explain", str(error)) from None
        return asked

    def _cells(self, rows: list[Json]) -> Columns:
        columns = {}
        for name, codec in self._inputs.items():
            values = [row[name] if name in row else _looked_up(row, name, i) for i, row in enumerate(rows)]
            try:
                columns[name] = codec.from_json(name, values, Reading(self._model.config.data))
            except BadValue as bad:
                raise _refusal(name, bad) from None
        return columns

    def _together(
        self, asked: Asked, group: dict[int, Columns], bodies: list[AskedRows]
    ) -> dict[int, Answer]:
        try:
            results = iter(self._predicted(asked, list(group.values())))
        except Exception as error:
            if len(group) == 1:
                return dict.fromkeys(group, error)
            return {i: self._together(asked, {i: cells}, bodies)[i] for i, cells in group.items()}
        answers: dict[int, Answer] = {}
        for i in group:
            own = [(row, next(results)) for row in bodies[i].rows]
            faults = (
                _refusal(f.column, BadValue.of(at, f))
                for at, (_, f) in enumerate(own)
                if isinstance(f, Fault)
            )
            answers[i] = next(faults, None) or {
                "predictions": [row | added for row, added in own if isinstance(added, dict)]
            }
        return answers

    def _predicted(self, asked: Asked, parts: list[Columns]) -> list[Json | Fault]:
        """For each row, the columns to add or why it is unusable."""
        arrays = [
            codec.json_array([v for part in parts for v in part[name]])
            for name, codec in self._inputs.items()
        ]
        rows = pa.Table.from_arrays(arrays, list(self._inputs))
        part = Part("request", rows.column_names, "", lambda: iter([Chunk(rows, lambda row: "")]))
        table = Table(part.name, [part], folder="", fingerprint=str)
        return [
            piece.faults.get(row) or dict(zip(columns, map(finite, values), strict=True))
            for piece, columns in self._model.predictions(table, asked, opens_files=False)
            for row, values in enumerate(zip(*columns.values(), strict=True))
        ]


def _looked_up(row: Json, name: str, index: int) -> Any:
    """As in a file: "user.name" may be inside an object, and case and outer spaces do not matter."""
    value: Any = row
    for part in name.split("."):
        value = value.get(part, _ABSENT) if isinstance(value, dict) else None if value is None else _ABSENT
    if value is _ABSENT:
        wanted = column_key(name)
        value = next((row[key] for key in row if column_key(key) == wanted), _ABSENT)
    if value is _ABSENT:
        near = closest(name, [key for key in list(row)[:200] if len(key) < 200])
        hint = f'Is it "{near}"? Rename it.' if near else "Add it, or send null for a missing value."
        raise _refusal(name, BadValue(index, f"the model reads this field, and it is not here. {hint}"))
    return value


def _refusal(column: str | None, bad: BadValue) -> Refusal:
    return Refusal(
        f"rows[{bad.row}]" + (f".{column}" if column else ""), bad.cause, 413 if bad.too_large else 422
    )
