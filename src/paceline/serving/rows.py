"""A model of rows as a service. A request is cut into slices, and those of several are batched."""

import asyncio
import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from paceline.data.privacy import MIN_SHARED_ROWS
from paceline.data.read.table import Chunk, Part, Table, column_key
from paceline.errors import PacelineError, closest, quoted
from paceline.rows.analysis.example_row import typical_row
from paceline.rows.columns.base import Asked, BadValue
from paceline.rows.columns.preprocessor import Layout
from paceline.rows.columns.row_chunk import Fault, Reading
from paceline.rows.inference.pipeline import TrainedRows
from paceline.serving.bodies import MAX_REPLY_VALUES, AskedRows, Body, Limits, Refusal
from paceline.serving.remarks import Columns, remarks
from paceline.serving.service import Answer, Json, Submit, finite, object_of

SLICE_CHARACTERS = 50_000
QUICK_ROWS, QUICK_CHARACTERS = 32, 5_000
"""A request within both does not wait behind the others."""
EXPLAINING_COST = 64
"""About how many predictions it takes to explain one."""
FEW_REPLY_VALUES = 2_000
"""Larger replies are made one at a time, since each takes memory until it is whole."""
_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}
_ABSENT = object()
_WISHES = {"explain": True, "interval": 0.9}
"""What the page asks for, if the model has it."""


@dataclass(frozen=True)
class Slice:
    """Some rows of a request."""

    asked: Asked
    columns: Columns
    rows: range


@dataclass(frozen=True)
class Doubted:
    """A row that is to be checked."""

    row: Json


class RowService:
    batch_rows = 256

    def __init__(self, model: TrainedRows, limits: Limits) -> None:
        self.routes: dict[str, type[Body]] = {"predict": AskedRows}
        self._model, self._inputs = model, {name: codecs[0] for name, codecs in model.layout.inputs.items()}
        self._limits, self._wide_lane = limits, asyncio.Lock()
        self._public = Layout(
            {name: [codec.public() for codec in codecs] for name, codecs in model.layout.inputs.items()}, {}
        )

    async def respond(self, body: AskedRows, submit: Submit) -> Json:
        asked = Asked(body.top_k, body.min_confidence, body.explain, body.probabilities, body.interval)
        notes = {"warnings": await self._checked(body.rows, submit)} if body.check else {}
        is_few = len(body.rows) <= (1 if asked.explain else QUICK_ROWS)
        is_wide = self._reply_values(asked, len(body.rows)) > FEW_REPLY_VALUES
        columns = self._cells(body.rows) if is_few else await asyncio.to_thread(self._cells, body.rows)
        added: list[Json] = []
        async with self._wide_lane if is_wide else contextlib.nullcontext():
            for rows, size in self._cuts(columns, len(body.rows), EXPLAINING_COST if asked.explain else 1):
                job = Slice(asked, {name: own[rows.start : rows.stop] for name, own in columns.items()}, rows)
                added += await submit(job, len(rows), not is_few or size > QUICK_CHARACTERS)
        return {"predictions": [row | own for row, own in zip(body.rows, added, strict=True)]} | notes

    def answer(self, jobs: list[Slice | Doubted]) -> list[Answer]:
        """Slices that ask for the same columns go through the model together."""
        answers = {i: self._remarks(job) for i, job in enumerate(jobs) if isinstance(job, Doubted)}
        slices = {i: job for i, job in enumerate(jobs) if isinstance(job, Slice)}
        for asked in dict.fromkeys(job.asked for job in slices.values()):
            group = {i: job for i, job in slices.items() if job.asked == asked}
            answers |= zip(group, self._together(list(group.values())), strict=True)
        return [answers[i] for i in range(len(jobs))]

    def schemas(self) -> tuple[Json, Json]:
        columns = self._model.added_columns(Asked())
        added: Json = {name: {"type": [_JSON_TYPES[kind], "null"]} for name, kind in columns.items()}
        for name, codec in self._model.layout.heads.items():
            has_rare_class = any(0 < count < MIN_SHARED_ROWS for count in codec.class_counts())
            if (values := codec.json_values()) and not has_rare_class:
                added[f"{name}_predicted"]["enum"] = [*values, None]
        row = object_of({name: codec.json_schema() for name, codec in self._inputs.items()})
        return row, object_of(added) | {"description": "The row's own fields come back too."}

    def form(self) -> Json:
        model, example = self._model, typical_row(self._model.saved.files)
        asked: Json = {"top_k": 3} | {
            name: value for name, value in _WISHES.items() if self._offers(name, value)
        }
        columns = model.added_columns(Asked(**asked))
        fields = [
            {
                "name": name,
                "type": model.config.inputs[name].type,
                "known": codec.json_schema().get("examples"),
            }
            for name in dict.fromkeys([*example, *self._inputs])
            for codec in [self._inputs[name]]
        ]
        heads = [
            {
                "name": name,
                "has_one_class": bool(codec.json_values()),
                "has_interval": f"{name}_low" in columns,
                "overruled_by": self._overruling(name),
            }
            for name, codec in model.layout.heads.items()
        ]
        weighed = {
            column: f"The {part} of {name} that weighed most"
            for name in self._inputs
            for part in ("sentences", "words")
            if (column := f"{name}_key_{part}") in columns
        }
        example = example if any(example.values()) else {}
        return {"fields": fields, "heads": heads, "asked": asked, "weighed": weighed, "example": example}

    def _offers(self, option: str, value: Any) -> bool:
        try:
            self._model.added_columns(Asked(**{option: value}))
        except PacelineError:
            return False
        return True

    def _overruling(self, head: str) -> str:
        """Why a class other than the likeliest may be predicted."""
        decider = self._model.decider
        others = [name for own in decider.calibration.hierarchies if head in own.names for name in own.names]
        if others and decider.adjustments[head].cut is None:
            return f"the answer has to go with that for {quoted(name for name in others if name != head)}"
        return "the model is set to decide at another chance than 50%"

    async def _checked(self, rows: list[Json], submit: Submit) -> list[Json]:
        """Gives the warnings."""
        if len(rows) != 1:
            raise Refusal("check", "it is for one row. Send one, or leave it out.")
        errors, warnings = await submit(Doubted(rows[0]), 1, len(str(rows)) > QUICK_CHARACTERS)
        if errors:
            raise Refusal(errors[0]["field"], errors[0]["message"], errors=errors)
        return warnings

    def _remarks(self, job: Doubted) -> Answer:
        try:
            read = functools.partial(self._column, [job.row])
            return [*remarks(self._public, self._model.config.data, read, self._table)]
        except Exception as error:
            return error

    def _reply_values(self, asked: Asked, rows: int) -> int:
        for field in [name for name in ("explain", "probabilities", "interval") if getattr(asked, name)]:
            try:
                self._model.added_columns(replace(Asked(), **{field: getattr(asked, field)}))
            except PacelineError as error:
                raise Refusal(field, str(error)) from None
        values = rows * len(self._model.added_columns(asked))
        if (asked.top_k or asked.probabilities) and values > MAX_REPLY_VALUES:
            cause = (
                f"the reply would have {values:,} predicted values, and the limit is {MAX_REPLY_VALUES:,}."
            )
            raise Refusal(
                "top_k" if asked.top_k else "probabilities", f"{cause} Ask for less, or send fewer rows.", 413
            )
        return values

    def _cells(self, rows: list[Json]) -> Columns:
        columns, reading = {}, Reading(self._model.config.data)
        for name in self._inputs:
            try:
                columns[name] = self._column(rows, name, reading)
            except BadValue as bad:
                raise _refusal(name, bad) from None
        return columns

    def _column(self, rows: list[Json], name: str, reading: Reading) -> list[Any]:
        codec, longest = self._inputs[name], self._limits.text_characters
        values = [row[name] if name in row else _looked_up(row, name, i) for i, row in enumerate(rows)]
        for i, value in enumerate(() if codec.is_costly else values):
            if isinstance(value, str) and len(value) > longest:
                cause = f"it has {len(value):,} characters, and the limit is {longest:,}. Send its start."
                raise BadValue(i, cause, too_large=True)
        return codec.from_json(name, values, reading)

    def _table(self, *parts: Columns) -> Table:
        arrays = [
            codec.json_array([v for part in parts for v in part[name]])
            for name, codec in self._inputs.items()
        ]
        rows = pa.Table.from_arrays(arrays, list(self._inputs))
        part = Part("request", rows.column_names, "", lambda: iter([Chunk(rows, lambda row: "")]))
        return Table(part.name, [part], folder="", fingerprint=str)

    def _cuts(self, columns: Columns, count: int, cost: int) -> Iterator[tuple[range, int]]:
        """Runs of rows that are each a short job, with their characters and bytes."""
        start = size = 0
        for stop, cells in enumerate(zip(*columns.values(), strict=True), 1):
            size += cost * sum(len(cell) for cell in cells if isinstance(cell, str | bytes))
            if (
                stop == count
                or size >= SLICE_CHARACTERS
                or cost * (stop - start) >= self._model.layout.scoring_rows
            ):
                yield range(start, stop), size
                start, size = stop, 0

    def _together(self, jobs: list[Slice]) -> list[Answer]:
        try:
            results = iter(self._predicted(jobs[0].asked, [job.columns for job in jobs]))
        except Exception as error:
            return [error] if len(jobs) == 1 else [self._together([job])[0] for job in jobs]
        answers: list[Answer] = []
        for job in jobs:
            own = {row: next(results) for row in job.rows}
            faults = (
                _refusal(f.column, BadValue.of(row, f)) for row, f in own.items() if isinstance(f, Fault)
            )
            answers.append(next(faults, None) or list(own.values()))
        return answers

    def _predicted(self, asked: Asked, parts: list[Columns]) -> list[Json | Fault]:
        """For each row, the columns to add or why it is unusable."""
        return [
            piece.faults.get(row) or dict(zip(columns, map(finite, values), strict=True))
            for piece, columns in self._model.predictions(self._table(*parts), asked, opens_files=False)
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
