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
    """A trained forecaster, as `load` returns it. It stores no history, so it can forecast any series.

    Each table is a pandas or Polars frame, an Arrow table, a list of dicts, or the path of a file.

    Example:
        >>> roles = {"target": "units", "time": "date", "series": "store"}
        >>> forecaster = paceline.train("sales.csv", horizon=7, preset="fast", **roles).model
    """

    def __init__(self, pipeline: ForecastPipeline) -> None:
        self._trained = pipeline

    def __repr__(self) -> str:
        settings = self._trained.settings
        return f'<ForecastModel: forecasts "{self._trained.target}" for {settings.horizon} x {settings.step}>'

    @python_messages()
    def forecast(self, history: Any, *, future: Any = None, interval: float | None = None) -> Any:
        """Forecast the steps after each series' last value.

        Args:
            history: The rows so far.
            future: The columns that are known ahead, for the steps to forecast.
            interval: Add `TARGET_low` and `TARGET_high`, at a level such as 0.9.

        Returns:
            The series and time columns and `TARGET_predicted`, in a frame of the kind that `history` is. For
            any other source it is one of pandas, or an Arrow table if pandas is not installed.

        Example:
            >>> forecaster.forecast("sales.csv", interval=0.9)
        """
        panel = self._trained.read(_as_source(history), _as_source(future))
        forecast = self._trained.forecast(panel, interval)
        tables = self._trained.to_tables(panel, forecast, interval is not None, has_text_dates=False)
        return _frame_like(history, pa.concat_tables(tables))

    @python_messages()
    def evaluate(self, history: Any) -> dict[str, Any]:
        """Forecast each series' last steps from those before them, and score the result.

        Args:
            history: Rows that end with the steps to score.

        Returns:
            The scores, with `by_horizon` and `worst_series`. `seen_rows` counts any training steps.

        Example:
            >>> forecaster.evaluate("newer-sales.csv")["heads"]["units"]["mase"]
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
