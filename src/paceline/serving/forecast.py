"""Serve a forecast model. Each request brings its own history, as rows or as the text of a CSV file."""

import contextlib
import csv
import dataclasses
import io
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from paceline import notices
from paceline.errors import PacelineError
from paceline.forecast.pipeline import ForecastPipeline
from paceline.forecast.scores import plot_series
from paceline.report.forecasts import forecast_chart
from paceline.serving.bodies import MAX_REPLY_VALUES, Body, HistoryBody, Limits, RequestError
from paceline.serving.service import Answer, Json, Submit, finite_or_none, object_schema

MAX_STEPS, QUICK_ROWS, PLOTTED_SERIES = 500_000, 2_000, 6


class ForecastService:
    """Forecast the series of one request at a time."""

    batch_rows = 1

    def __init__(self, model: ForecastPipeline, limits: Limits) -> None:
        self.routes: dict[str, type[Body]] = {"forecast": HistoryBody}
        self._model, self._limits = model, limits

    async def respond(self, body: HistoryBody, submit: Submit) -> Json:
        rows = len(body.history) // (20 if isinstance(body.history, str) else 1)
        return (await submit(body, 1, rows > QUICK_ROWS))[0]

    def answer(self, jobs: list[HistoryBody]) -> list[Answer]:
        return [[self._forecast(body)] for body in jobs]

    def schemas(self) -> tuple[Json, Json]:
        """Return the JSON schemas of a row of history and of a forecast step."""
        model, cell, number = self._model, {"type": ["string", "number"]}, {"type": ["number", "null"]}
        keys = dict.fromkeys([*model.settings.series, str(model.config.data.time)], cell)
        inputs = {name: {"type": ["string", "number", "boolean", "null"]} for name in model.config.inputs}
        step = object_schema(keys | {f"{model.target}_predicted": number})
        step["properties"] |= {f"{model.target}_{end}": number for end in ("low", "high")}
        return object_schema(keys | {model.target: number} | inputs), step

    def form(self) -> Json:
        """Return the demo page's form, with a made-up history as its example."""
        rows, text = self._model.make_example(), io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([rows[0], *(row.values() for row in rows)])
        forecast = {"columns": list(rows[0]), "inputs": list(self._model.config.inputs)}
        return {"fields": [], "heads": [], "forecast": forecast, "example": {"history": text.getvalue()}}

    def _forecast(self, body: HistoryBody) -> Json:
        model = self._model
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="paceline-request-"))
            warnings = stack.enter_context(notices.collect_warnings())

            def reword(message: object) -> str:
                """Word a message for a client, which has fields in place of files and flags."""
                return str(message).replace(f"{folder}/", "").replace("--future", '"future"')

            history = _as_source(body.history, Path(folder, "history"))
            future = _as_source(body.future, Path(folder, "future"))
            try:
                panel = model.read(history or [{}], future or None, MAX_STEPS)
                most = min(self._limits.rows, MAX_REPLY_VALUES // (3 * model.settings.horizon))
                if (count := len(panel.hashes)) > most:
                    cause = f"it has {count:,} series, and the limit is {most:,}. Send fewer at a time."
                    raise RequestError("history", cause, 413)
                forecast = model.forecast(panel, body.interval)
            except PacelineError as error:
                message = reword(error)
                field = "future" if message.startswith("future") or '"future"' in message else "history"
                raise RequestError(field, message.removeprefix(f"{field}: ")) from None
        tables = model.to_tables(panel, forecast, body.interval is not None)
        rows = (row for table in tables for row in table.to_pylist())
        reply: Json = {
            "predictions": [{name: finite_or_none(value) for name, value in row.items()} for row in rows],
            "warnings": [{"field": None, "message": reword(message)} for message in warnings],
        }
        if body.charts:
            shown = np.arange(min(count, PLOTTED_SERIES))[:, None]
            plots = (plot_series(panel, panel.history, series, forecast) for series in shown)
            charts = (forecast_chart(plot, str(model.config.data.time), model.target) for plot in plots)
            reply["charts"] = [dataclasses.asdict(chart) for chart in charts if chart]
        return reply


def _as_source(table: list[Json] | str | None, path: Path) -> Any:
    """Return rows as they are. Text is written to a file, since the readers would take it for a path."""
    if not isinstance(table, str) or not table.strip():
        return table if isinstance(table, list) else None
    path.write_text(table, "utf-8", "replace")
    return str(path)
