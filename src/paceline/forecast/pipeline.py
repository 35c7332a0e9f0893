"""A trained forecast model applied to a history."""

import contextlib
import copy
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.numpy

from paceline import notices, storage
from paceline.config.schema import Config
from paceline.config.user_config import Values
from paceline.data.cells import arrow
from paceline.data.read import open_table
from paceline.errors import PacelineError, pluralize, quote_all
from paceline.forecast import scores
from paceline.forecast.backtests import DEFAULT_LEVEL, Cases
from paceline.forecast.ensemble import Combination, Forecast, Forecaster
from paceline.forecast.history import History, blocks
from paceline.forecast.panel import FREE_STEPS, Panel, format_times, to_time_column
from paceline.forecast.reading import SeriesReader
from paceline.forecast.steps import DAY, Step
from paceline.metrics import Evaluation
from paceline.rows.columns.features import Tensors
from paceline.run.folder import MODEL, SEEN_ROWS
from paceline.run.record import Analysis
from paceline.run.saved import SavedModel

ARRAYS = "forecast.safetensors"
TABLE_ROWS = 1 << 16
EXAMPLE_START = 18_267 * DAY  # Monday, 6 January 2020


def to_saved_model(
    config: Config, formats: Values, members: dict[str, Tensors], prior: np.ndarray, combination: Combination
) -> SavedModel:
    """Return what `ForecastPipeline` loads. `prior` is that of the inputs' effects."""
    arrays = {f"{name}/{key}": array for name, tensors in members.items() for key, array in tensors.items()}
    settings = config.model_dump(mode="json", include={"inputs", "heads", "forecast"})
    settings["data"] = config.data.model_dump(
        mode="json", include={"time", "read", "missing", "merge_labels"}
    )
    del settings["data"]["read"]["query"]  # it chose the training rows, and may name some
    files = {ARRAYS: safetensors.numpy.save(arrays | {"effects": prior})}
    return SavedModel("forecast", settings, files, {"combination": asdict(combination), "formats": formats})


class ForecastPipeline:
    """The members, weights and formats of a saved model. It holds no history."""

    def __init__(self, saved: SavedModel) -> None:
        self.saved, self.config = saved, saved.config()
        assert self.config.forecast
        self.settings, ((self.target, head),) = self.config.forecast, self.config.heads.items()
        self._is_mean = getattr(head, "loss", None) == "l2"
        tensors = safetensors.numpy.load(saved.files[ARRAYS])
        self._combination, self._prior = Combination(**saved.fitted["combination"]), tensors["effects"]
        self._members: dict[str, Tensors] = {name: {} for name in self._combination.weights}
        for key in tensors.keys() - {"effects"}:
            name, _, part = key.partition("/")
            self._members.setdefault(name, {})[part] = tensors[key]

    def read(self, history: Any, future: Any = None, free_steps: int = FREE_STEPS) -> Panel:
        """Read a history and the known-ahead columns of its horizon, each a file or a table in memory."""
        data, inputs, settings = self.config.data, list(self.config.inputs), self.settings
        formats, expected = copy.deepcopy(self.saved.fitted["formats"]), [str(data.time), *settings.series]
        reader = SeriesReader(data, self.target, settings.series, inputs, settings.static or [], formats)
        open_rows = partial(open_table, options=data.read, expected=expected, max_bad_rows=data.max_bad_rows)
        rows, later = reader.read(open_rows(history).enable_cache()), None
        if future is not None and not inputs:
            notices.warn("This model has no known-ahead columns, so the future rows are not used.")
        elif future is not None:
            later = reader.read(open_rows(future).enable_cache(), is_history=False, has_target=False)
        panel = Panel(reader, rows, later, settings, self._is_mean, free_steps)
        distances = np.diff(np.unique(panel.step.to_ticks(rows.times)))
        is_coarser = len(distances) >= 8 and panel.step.length < distances.min() > 0.85 * distances.max()
        if is_coarser and not settings.combine:
            raise PacelineError(
                f"{rows.name}: the model forecasts steps of {panel.step}, but these dates are all "
                f"{distances.min() // panel.step.length:,} or more steps apart. Give a history with the "
                "model's step, or train a model on this one."
            )
        return panel

    def run(self, history: History, series: np.ndarray, origins: np.ndarray, level: float) -> Forecast:
        """Forecast some series from an origin in each, reading nothing of the target from there on."""
        cuts = np.zeros_like(history.lengths)
        cuts[series] = origins
        forecaster = Forecaster(history, cuts, self._prior)
        parts = blocks(len(series), history.horizon)
        members = (forecaster.run(self._members, series[part], origins[part]) for part in parts)
        return Forecast.join([self._combination.apply(forecasts, level) for forecasts in members])

    def forecast(self, panel: Panel, interval: float | None) -> Forecast:
        """Forecast the steps after each series' last value, whose inputs must be known."""
        if interval is not None and not (isinstance(interval, float) and 0 < interval < 1):
            raise PacelineError(f"--interval is {interval}, but it should be between 0 and 1, such as 0.9.")
        if unplanned := panel.find_unplanned():
            raise PacelineError(
                f"The model needs {quote_all(self.config.inputs)} for the steps ahead, and lacks it for "
                f"{unplanned}. Give those rows with --future, or add them to the history with an empty "
                "target."
            )
        history = panel.history
        return self.run(history, np.arange(len(history.lengths)), history.lengths, interval or DEFAULT_LEVEL)

    def to_tables(
        self, panel: Panel, forecast: Forecast, has_interval: bool, has_text_dates: bool = True
    ) -> Iterator[pa.Table]:
        """Yield a row for each series and step, with the series' columns, the time and the forecast."""
        history, ends = panel.history, {"low": forecast.low, "high": forecast.high} if has_interval else {}
        for series in blocks(len(panel.hashes), history.horizon, TABLE_ROWS):
            rows = arrow.from_numpy(np.repeat(series, history.horizon))
            columns = {name: panel.keys[name].take(rows) for name in panel.keys.column_names}
            times = panel.times(series, history.ahead(history.lengths[series]))
            is_typed = not has_text_dates or arrow.is_number(times.type)
            columns[self.config.data.time] = times if is_typed else format_times(times)
            for name, values in ({"predicted": forecast.values} | ends).items():
                columns[f"{self.target}_{name}"] = arrow.from_numpy(values[series].ravel())
            yield pa.table(columns)

    def evaluate(self, source: Any) -> tuple[Evaluation, Analysis]:
        """Forecast each series' last steps from those before, and score that."""
        panel = self.read(source)
        history, horizon = panel.history, self.settings.horizon
        cases = Cases.at(history, history.lengths - horizon)
        if not len(cases.series):
            longest = int(history.lengths.argmax())
            raise PacelineError(
                f"{panel.name}: the last {pluralize(horizon, 'step')} of each series are forecast from those "
                f"before, but {panel.subject(longest)} has only {history.lengths[longest]:,}. Include the "
                "earlier history."
            )
        if short := len(history.lengths) - len(cases.series):
            notices.warn(
                f"Not scored, being no longer than the horizon: {pluralize(short, 'series', 'series')}."
            )
        forecast = self.run(history, cases.series, cases.origins, DEFAULT_LEVEL)
        result = scores.evaluation_of(self.target, cases, forecast) | {"seen_rows": None}
        analysis: Analysis = {"heads": {self.target: (details := scores.analyse(panel, cases, forecast))}}
        if (is_seen := self._find_seen_rows(panel, cases)) is not None:
            result["seen_rows"] = int(is_seen.sum())
            analysis["seen_rows"] = np.compress(is_seen[cases.scales > 0].any(1), details["rows"]).tolist()
        if result["seen_rows"]:
            notices.warn(
                f"The model trained on {result['seen_rows']:,} of these {result['rows']:,} rows, which "
                "flatters its scores. Give a file that runs a whole horizon beyond the training file."
            )
        return result, analysis

    def _find_seen_rows(self, panel: Panel, cases: Cases) -> np.ndarray | None:
        """Return a mask of the scored steps that the run trained on, or None for a model without its run."""
        with contextlib.suppress(PacelineError, safetensors.SafetensorError):
            if storage.name_of(self.saved.location) == MODEL:
                path = storage.join(storage.parent(self.saved.location), SEEN_ROWS)
                seen = safetensors.numpy.load(storage.read(path))
                ends = dict(zip(seen["series"].tolist(), seen["ends"].tolist(), strict=True))
                stops = np.array([ends.get(key, -(2**62)) for key in panel.hashes[cases.series].tolist()])
                ticks = panel.history.ticks(cases.series, panel.history.ahead(cases.origins))
                return (ticks < stops[:, None]) & ~np.isnan(cases.truth)
        return None

    def make_example(self) -> list[Values]:
        """Return a made-up series in this model's columns, ending in the rows of a horizon with no target."""
        settings, formats, time = self.settings, self.saved.fitted["formats"], str(self.config.data.time)
        step, season = Step.parse(settings.step or ""), min(settings.seasons or [1])
        count = min(max(3 * season, 3 * settings.horizon, 24), 600)
        positions = np.arange(count + settings.horizon * bool(self.config.inputs))
        start = 0 if step.unit == "number" else step.to_ticks(np.array([EXAMPLE_START]))
        times = step.to_times(start + step.length * positions)
        column = format_times(to_time_column(times, step, formats[time]["kind"]))
        values = 100 + positions / count * 10 + 15 * np.sin(2 * np.pi * positions / season)
        values = (values + 4 * np.sin(positions**2)).round(1).tolist()
        cells: Values = dict.fromkeys(settings.static or []) | dict.fromkeys(settings.series, "example")
        cells |= {
            name: int(formats[name]["is_logged"]) if "scale" in formats[name] else None
            for name in self.config.inputs
        }
        return [
            cells | {time: moment, self.target: values[i] if i < count else None}
            for i, moment in enumerate(column.to_pylist())
        ]
