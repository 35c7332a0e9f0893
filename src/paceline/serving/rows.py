"""Serve a model that predicts from rows. Requests are split into slices, which are batched together."""

import asyncio
import contextlib
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from paceline.data.cells import arrow
from paceline.data.privacy import MIN_SHARED_ROWS
from paceline.data.read.table import Chunk, Part, Table, column_key
from paceline.errors import PacelineError, find_closest, quote_all
from paceline.rows.analysis.example_row import read_example_row
from paceline.rows.columns.head_base import OutputOptions
from paceline.rows.columns.input_base import BadValue, Input
from paceline.rows.columns.preprocessor import Preprocessor
from paceline.rows.columns.row_chunk import ReadContext, RowChunk, RowFault, iter_chunks
from paceline.rows.inference.pipeline import InferencePipeline
from paceline.serving.bodies import MAX_REPLY_VALUES, AskedRows, Body, Limits, RequestError
from paceline.serving.service import Answer, Json, Submit, finite_or_none, object_schema

Columns = dict[str, list[Any]]

SLICE_CHARACTERS = 50_000
QUICK_ROWS, QUICK_CHARACTERS = 32, 5_000
"""A request within both limits does not wait behind slow ones."""
EXPLAINING_COST = 64
"""Explaining a row costs about as much as this many predictions."""
FEW_REPLY_VALUES = 2_000
"""Larger replies are built one at a time, since each stays in memory until it is complete."""
_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array"}
_ABSENT = object()
_PAGE_OPTIONS = {"explain": True, "interval": 0.9}
"""The demo page requests these options if the model supports them."""
_API_ADVICE = re.compile(r" (Fix it|Send |Scale down).*", re.DOTALL)


@dataclass(frozen=True)
class Slice:
    """This job predicts a range of a request's rows."""

    options: OutputOptions
    columns: Columns
    rows: range


@dataclass(frozen=True)
class RowCheck:
    """This job validates one row, and returns its errors and warnings."""

    row: Json


class RowService:
    """Validate JSON rows and predict them in short jobs, so that concurrent requests share the model."""

    batch_rows = 256

    def __init__(self, model: InferencePipeline, limits: Limits) -> None:
        self.routes: dict[str, type[Body]] = {"predict": AskedRows}
        self._model, self._limits, self._large_reply_lock = model, limits, asyncio.Lock()
        for _, codec in model.preprocessor.codecs():
            codec.preload()
        inputs = model.preprocessor.inputs
        self._inputs = {name: codecs[0] for name, codecs in inputs.items()}
        public_inputs = {name: [codec.public() for codec in codecs] for name, codecs in inputs.items()}
        self._public_preprocessor = Preprocessor(public_inputs, {})

    async def respond(self, body: AskedRows, submit: Submit) -> Json:
        """Return the request's rows with their predictions added, and any warnings that it asked for."""
        options = OutputOptions(
            body.top_k, body.min_confidence, body.explain, body.probabilities, body.interval
        )
        warnings = {"warnings": await self._check_row(body.rows, submit)} if body.check else {}
        is_few = len(body.rows) <= (1 if options.explain else QUICK_ROWS)
        is_large_reply = self._count_reply_values(options, len(body.rows)) > FEW_REPLY_VALUES
        read = functools.partial(self._read_columns, body.rows)
        columns = read() if is_few else await asyncio.to_thread(read)
        predictions: list[Json] = []
        cost = EXPLAINING_COST if options.explain else 1
        async with self._large_reply_lock if is_large_reply else contextlib.nullcontext():
            for rows, size in self._split_rows(columns, len(body.rows), cost):
                sliced = {name: cells[rows.start : rows.stop] for name, cells in columns.items()}
                job = Slice(options, sliced, rows)
                predictions += await submit(job, len(rows), not is_few or size > QUICK_CHARACTERS)
        answered = [row | prediction for row, prediction in zip(body.rows, predictions, strict=True)]
        return {"predictions": answered} | warnings

    def answer(self, jobs: list[Slice | RowCheck]) -> list[Answer]:
        """Run the jobs, predicting in one batch all slices that have the same options."""
        answers = {i: self._run_row_check(job) for i, job in enumerate(jobs) if isinstance(job, RowCheck)}
        slices = {i: job for i, job in enumerate(jobs) if isinstance(job, Slice)}
        for options in dict.fromkeys(job.options for job in slices.values()):
            group = {i: job for i, job in slices.items() if job.options == options}
            answers |= zip(group, self._predict_batch(list(group.values())), strict=True)
        return [answers[i] for i in range(len(jobs))]

    def schemas(self) -> tuple[Json, Json]:
        """Return the JSON schemas of a row and its prediction. Classes are not listed if any is rare."""
        columns = self._model.added_columns(OutputOptions())
        added: Json = {name: {"type": [_JSON_TYPES[kind], "null"]} for name, kind in columns.items()}
        span = object_schema({name: {"type": _JSON_TYPES[kind]} for name, kind in arrow.SPAN_FIELDS.items()})
        added |= {name: added[name] | {"items": span} for name, kind in columns.items() if kind is list}
        for name, codec in self._model.preprocessor.heads.items():
            has_rare_class = any(0 < count < MIN_SHARED_ROWS for count in codec.class_counts())
            if (values := codec.json_values()) and not has_rare_class:
                added[f"{name}_predicted"]["enum"] = [*values, None]
        row = object_schema({name: codec.json_schema() for name, codec in self._inputs.items()})
        return row, object_schema(added) | {"description": "The row's own fields come back too."}

    def form(self) -> Json:
        """Return the demo page's fields, targets, prediction options and example row."""
        model, example = self._model, read_example_row(self._model.saved.files)
        options: Json = {"top_k": 3} | {
            name: value for name, value in _PAGE_OPTIONS.items() if not self._refusal(name, value)
        }
        columns = model.added_columns(OutputOptions(**options))
        fields = [
            {"name": name, "type": model.config.inputs[name].type, "known": schema.get("examples")}
            | {"keypad": getattr(self._inputs[name], "fits_keypad", False)}
            for name in dict.fromkeys([*example, *self._inputs])
            for schema in [self._inputs[name].json_schema()]
        ]
        heads = [
            {
                "name": name,
                "has_one_class": bool(codec.json_values()),
                "has_interval": f"{name}_low" in columns,
                "source": getattr(codec, "source", None),
                "overruled_by": self._explain_decision_rule(name),
            }
            for name, codec in model.preprocessor.heads.items()
        ]
        attribution_titles = {
            column: f"The {part} of {name} that weighed most"
            for name in self._inputs
            for part in ("sentences", "words")
            if (column := f"{name}_key_{part}") in columns
        }
        parts = {"fields": fields, "heads": heads, "asked": options, "weighed": attribution_titles}
        return parts | {"example": example if any(example.values()) else {}}

    def _refusal(self, option: str, value: Any) -> str | None:
        """Return the reason why the model lacks a prediction option, such as `explain`, if it does."""
        try:
            self._model.added_columns(OutputOptions(**{option: value}))
        except PacelineError as error:
            return str(error)
        return None

    def _explain_decision_rule(self, head: str) -> str:
        """Return the reason why a class other than the most probable one may be predicted."""
        postprocessor = self._model.postprocessor
        hierarchies = postprocessor.calibration.hierarchies
        others = [name for hierarchy in hierarchies if head in hierarchy.names for name in hierarchy.names]
        if others and postprocessor.head_calibrations[head].cut is None:
            return f"the answer has to go with that for {quote_all(name for name in others if name != head)}"
        return "the model is set to decide at another probability than 50%"

    async def _check_row(self, rows: list[Json], submit: Submit) -> list[Json]:
        """Return the warnings for a request's single row, or raise `RequestError` with all of its errors."""
        if len(rows) != 1:
            raise RequestError("check", "it is for one row. Send one, or leave it out.")
        errors, warnings = await submit(RowCheck(rows[0]), 1, len(str(rows)) > QUICK_CHARACTERS)
        if errors:
            raise RequestError(errors[0]["field"], errors[0]["message"], errors=errors)
        return warnings

    def _run_row_check(self, job: RowCheck) -> Answer:
        """Return a row's errors and warnings, or the exception that checking it raised."""
        try:
            return list(self._validate_row(job.row))
        except Exception as error:
            return error

    def _validate_row(self, row: Json) -> tuple[list[Json], list[Json]]:
        """Return the errors and warnings for a row that a person typed, field by field and in plain words.

        It uses the inputs' public codecs, so that no message reveals that a rare value was in training.
        Encoding keeps only one error for each row, so each input is encoded separately here.
        """
        preprocessor, data = self._public_preprocessor, self._model.config.data
        errors: dict[str, str] = {}
        readings, columns = {name: ReadContext(data) for name in preprocessor.inputs}, {}
        for name, reading in readings.items():
            try:
                columns[name] = self._read_column([row], name, reading)
            except BadValue as error:
                errors[name], columns[name] = error.cause.removeprefix("it "), [None]
        (chunk,) = iter_chunks(self._make_table(columns), {name: name for name in columns}, ReadContext(data))
        stripped = {
            name: cell.strip() if isinstance(cell, str) else cell for name, (cell,) in columns.items()
        }
        empty = [name for name, cell in stripped.items() if cell in (None, "") and name not in errors]
        warnings = []
        for name, codecs in preprocessor.inputs.items():
            column_chunk = replace(chunk, reading=readings[name], faults={})
            preprocessor.only([name]).encode(column_chunk)
            if causes := [fault.cause for fault in column_chunk.faults.values() if fault.column == name]:
                errors[name] = causes[0]
            if name in empty:
                messages = ["This is empty, so the model takes it as unknown."]
            else:
                messages = _collect_warnings(name, codecs[0], column_chunk)
            text_codecs = [codec for codec in codecs if codec.is_text and name not in (*empty, *errors)]
            if text_codecs and not any(codec.knows_a_word(str(stripped[name])) for codec in text_codecs):
                messages.append("The model saw these words rarely or never, so it has little to go on here.")
            warnings += [_make_remark(name, message) for message in messages if name not in errors]
        if len(empty) == len(columns):
            return [{"field": None, "message": "There is nothing to go on. Fill in at least one field."}], []
        return [_make_remark(name, _simplify_message(cause)) for name, cause in errors.items()], warnings

    def _count_reply_values(self, options: OutputOptions, rows: int) -> int:
        """Return the number of predicted values, rejecting unsupported options and oversized replies."""
        for field in ("explain", "probabilities", "interval"):
            if (value := getattr(options, field)) and (cause := self._refusal(field, value)):
                raise RequestError(field, cause)
        values = rows * len(self._model.added_columns(options))
        if (options.top_k or options.probabilities) and values > MAX_REPLY_VALUES:
            field = "top_k" if options.top_k else "probabilities"
            cause = f"the reply would have {values:,} predicted values, and the limit is {MAX_REPLY_VALUES:,}"
            raise RequestError(field, f"{cause}. Ask for less, or send fewer rows.", 413)
        return values

    def _read_columns(self, rows: list[Json]) -> Columns:
        """Convert JSON rows to the model's input columns, and reject the first invalid value."""
        columns, reading = {}, ReadContext(self._model.config.data)
        for name in self._inputs:
            try:
                columns[name] = self._read_column(rows, name, reading)
            except BadValue as error:
                raise _make_request_error(name, error) from None
        return columns

    def _read_column(self, rows: list[Json], name: str, reading: ReadContext) -> list[Any]:
        """Return one input's cells from JSON rows, and reject a text that is too long."""
        codec, max_characters = self._inputs[name], self._limits.text_characters
        values = [row[name] if name in row else _look_up_field(row, name, i) for i, row in enumerate(rows)]
        for i, value in enumerate(() if codec.is_costly else values):
            if isinstance(value, str) and len(value) > max_characters:
                cause = (
                    f"it has {len(value):,} characters, and the limit is {max_characters:,}. Send its start."
                )
                raise BadValue(i, cause, too_large=True)
        return codec.from_json(name, values, reading)

    def _make_table(self, *parts: Columns) -> Table:
        """Concatenate sets of input columns into one in-memory table."""
        arrays = [
            codec.json_array([v for part in parts for v in part[name]])
            for name, codec in self._inputs.items()
        ]
        rows = pa.Table.from_arrays(arrays, list(self._inputs))
        part = Part("request", rows.column_names, "", lambda: iter([Chunk(rows, lambda row: "")]))
        return Table(part.name, [part], folder="", hash_content=str)

    def _split_rows(self, columns: Columns, count: int, cost: int) -> Iterator[tuple[range, int]]:
        """Yield ranges of rows that each make a short job, with their size in characters and bytes.

        Rows and sizes are multiplied by `cost`, the relative work of one row.
        """
        start = size = 0
        for stop, cells in enumerate(zip(*columns.values(), strict=True), 1):
            size += cost * sum(len(cell) for cell in cells if isinstance(cell, str | bytes))
            is_full = (
                size >= SLICE_CHARACTERS or cost * (stop - start) >= self._model.preprocessor.scoring_rows
            )
            if is_full or stop == count:
                yield range(start, stop), size
                start, size = stop, 0

    def _predict_batch(self, jobs: list[Slice]) -> list[Answer]:
        """Return each slice's predictions or error. If the batch fails, retry each slice alone."""
        try:
            results = iter(self._predict_rows(jobs[0].options, [job.columns for job in jobs]))
        except Exception as error:
            return [error] if len(jobs) == 1 else [self._predict_batch([job])[0] for job in jobs]
        answers: list[Answer] = []
        for job in jobs:
            by_row = {row: next(results) for row in job.rows}
            errors = (
                _make_request_error(f.column, BadValue.of(row, f))
                for row, f in by_row.items()
                if isinstance(f, RowFault)
            )
            answers.append(next(errors, None) or list(by_row.values()))
        return answers

    def _predict_rows(self, options: OutputOptions, parts: list[Columns]) -> list[Json | RowFault]:
        """Return each row's prediction columns, or the reason why the row is unusable."""
        batches = self._model.predictions(self._make_table(*parts), options, opens_files=False)
        return [
            chunk.faults.get(row) or dict(zip(columns, map(finite_or_none, values), strict=True))
            for chunk, columns in batches
            for row, values in enumerate(zip(*columns.values(), strict=True))
        ]


def _look_up_field(row: Json, name: str, index: int) -> Any:
    """Find a field as in a file: "user.name" may be nested, and case and surrounding spaces are ignored."""
    value: Any = row
    for part in name.split("."):
        value = value.get(part, _ABSENT) if isinstance(value, dict) else None if value is None else _ABSENT
    if value is _ABSENT:
        wanted = column_key(name)
        value = next((row[key] for key in row if column_key(key) == wanted), _ABSENT)
    if value is _ABSENT:
        near = find_closest(name, [key for key in list(row)[:200] if len(key) < 200])
        hint = f'Is it "{near}"? Rename it.' if near else "Add it, or send null for a missing value."
        raise _make_request_error(
            name, BadValue(index, f"the model reads this field, and it is not here. {hint}")
        )
    return value


def _make_request_error(column: str | None, error: BadValue) -> RequestError:
    field = f"rows[{error.row}].{column}" if column else f"rows[{error.row}]"
    return RequestError(field, error.cause, 413 if error.too_large else 422)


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


def _make_remark(name: str, message: str) -> Json:
    """Return a message about one field of a request's first row, as JSON."""
    return {"field": f"rows[0].{name}", "message": message}
