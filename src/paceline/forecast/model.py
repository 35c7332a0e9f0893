"""The public Python API of a trained forecast model."""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import pyarrow as pa

from paceline.api_messages import python_messages
from paceline.forecast.pipeline import ForecastPipeline
from paceline.run.record import forecast_breakdowns


class ForecastModel:
    """A model that forecasts series. It stores no history, so it forecasts newer and new series as it is.

    Each table is a pandas or Polars frame, an Arrow table, a list of dicts, or the path of a file.
    """

    def __init__(self, pipeline: ForecastPipeline) -> None:
        self._trained = pipeline

    def __repr__(self) -> str:
        settings = self._trained.settings
        return f'<ForecastModel: forecasts "{self._trained.target}" for {settings.horizon} x {settings.step}>'

    @python_messages()
    def forecast(self, history: Any, *, future: Any = None, interval: float | None = None) -> Any:
        """Return a frame of the steps after each series' last value: `model.forecast(sales, interval=0.9)`.

        It has the series and time columns and `TARGET_predicted`. `interval`, a level such as 0.9, adds
        `TARGET_low` and `TARGET_high`. `future` has the known-ahead columns for those steps. The frame is
        of the kind that `history` is, or else one of pandas, or an Arrow table if pandas is not installed.
        """
        panel = self._trained.read(_as_source(history), _as_source(future))
        forecast = self._trained.forecast(panel, interval)
        tables = self._trained.to_tables(panel, forecast, interval is not None, has_text_dates=False)
        return _frame_like(history, pa.concat_tables(tables))

    @python_messages()
    def evaluate(self, history: Any) -> dict[str, Any]:
        """Forecast each series' last steps from those before, and return the scores.

        `by_horizon` and `worst_series` break them down. If the model trained on some of those steps,
        `seen_rows` says how many.
        """
        result, analysis = self._trained.evaluate(_as_source(history))
        return {k: v for k, v in result.items() if k != "seen_rows" or v} | forecast_breakdowns(analysis)


def _as_source(table: Any) -> Any:
    return os.fspath(table) if isinstance(table, os.PathLike) else table


def _frame_like(given: Any, table: pa.Table) -> Any:
    """Return a table as a frame of the library that `given` is from, or else of pandas if it is installed."""
    library = type(given).__module__.partition(".")[0]
    if library == "polars":
        return import_module("polars").from_arrow(table)
    return table if library == "pyarrow" or not find_spec("pandas") else table.to_pandas(date_as_object=False)
