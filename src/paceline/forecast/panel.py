"""Laying dated rows out as series with a regular step, and refusing those that have none."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from paceline import notices
from paceline.config.forecast import ForecastSettings
from paceline.config.user_config import Values
from paceline.data.cells import arrow
from paceline.data.cells.text import as_text
from paceline.errors import PacelineError, pluralize, shorten
from paceline.forecast.history import History
from paceline.forecast.reading import PERIOD_FORMATS, DatedRows, SeriesReader
from paceline.forecast.steps import DAY, WEEK, Step

FREE_STEPS, MAX_STEPS_PER_ROW = 30_000_000, 20
"""The series may have the first number of steps in all, or beyond it the second for each row."""
MAX_LEVELS, MAX_STATIC_LEVELS, LARGEST_Z = 20, 200, 30.0
_MONDAY = -3 * DAY


class Panel:
    """The series of a file, in the order of their keys, each with the inputs of its horizon.

    `later` has more rows for the horizons: their inputs, and their true values if it is a test file.
    """

    def __init__(
        self,
        reader: SeriesReader,
        rows: DatedRows,
        later: DatedRows | None,
        settings: ForecastSettings,
        is_mean: bool,
        free_steps: int = FREE_STEPS,
    ) -> None:
        self.name, self.step, self._settings = rows.name, Step.parse(settings.step or ""), settings
        self._formats, self._time_kind = reader.formats, reader.formats[reader.time]["kind"]
        keys, hashes, static = reader.keys()
        order = _sort_keys(keys) if keys.num_columns else np.zeros(1, int)
        self.keys = keys.take(arrow.from_numpy(order)) if keys.num_columns else keys
        self.hashes = hashes[order]
        self.numbers = order.argsort().astype(np.int32)
        """The position here of each series that the reader has numbered."""
        rows, later = (part and replace(part, series=self.numbers[part.series]) for part in (rows, later))  # type: ignore[assignment]
        self._measure(rows := self._align_periods(rows) if settings.combine else rows)
        size = self._require_small(len(rows.times), free_steps)
        values, is_present = np.full(size, np.nan), np.zeros(size, bool)
        inputs = {name: np.full(size, np.nan) for name in rows.inputs}
        for part in (rows, later) if later else (rows,):
            part, slots = self._find_slots(part, self._lengths * (part is later))
            is_present[slots] = True
            _place(values, slots, part.values, settings.combine)
            for name, column in part.inputs.items():
                is_averaged = settings.combine and self._formats[name]["type"] == "number"
                _place(inputs[name], slots, column, "mean" if is_averaged else None)
        ahead, is_past = self._lengths[:, None] + np.arange(settings.horizon), np.ones(size, bool)
        horizons = self._offsets[:, None] + ahead
        is_past[horizons] = False
        self.absent_rows = int((is_past & ~is_present).sum())
        if settings.gaps == "zero":
            if later and not np.isnan(later.values).all():
                ticks = self._firsts[:, None] + ahead * self.step.length
                is_past[horizons] = ticks <= self._to_ticks(later.times).max()
            values[is_past & ~is_present] = 0
            is_past[horizons] = False
        self._is_planned = is_present[horizons] | (not inputs)
        for name, column in inputs.items():
            has_blanks = bool(np.isnan(column[is_present & is_past]).any())
            if not self._formats[name].setdefault("may_be_empty", has_blanks):
                self._is_planned &= ~np.isnan(column[horizons])
        features = [
            _encode_input(name, column, self._formats[name], horizons) for name, column in inputs.items()
        ]
        described = [_encode_static(column[order], self._formats[name]) for name, column in static.items()]
        self.history = History(
            *(values, self._offsets, self._lengths, self._firsts),
            np.column_stack([np.empty((size, 0), np.float32), *features]),
            np.column_stack([np.empty((len(order), 0)), *described]),
            *(self.step, settings.horizon, sorted(settings.seasons or []), is_mean),
        )

    def label(self, series: int) -> str:
        """Return a series' keys as text, such as `store=4, item=soap`."""
        cells = {
            name: as_text(self.keys[name].slice(series, 1))[0].as_py() for name in self.keys.column_names
        }
        return ", ".join(f"{name}={shorten(cell or '')}" for name, cell in cells.items())

    def subject(self, series: int) -> str:
        return f'series "{self.label(series)}"' if self.keys.num_columns else "the series"

    def times(self, series: np.ndarray, positions: np.ndarray) -> pa.Array:
        """Return the times at [series, positions] as one flat column."""
        ticks = self._firsts[series, None] + self.step.length * positions
        times = self.step.to_times(ticks, self._delays[series, None]).ravel()
        if self._avoids_weekends:
            days = np.busday_offset((times // DAY).astype("M8[D]"), 0, "modifiedfollowing")
            times = days.astype(np.int64) * DAY + times % DAY
        return to_time_column(times, self.step, self._time_kind)

    def format_position(self, series: int, position: int) -> str:
        return str(as_text(self.times(np.array([series]), np.array([[position]])))[0])

    def find_unplanned(self) -> str | None:
        """Describe the first step of a horizon whose inputs are not known, if there is one."""
        if not len(lacking := np.argwhere(~self._is_planned)):
            return None
        series, step = lacking[0].tolist()
        others = f", and for {pluralize(len(lacking) - 1, 'more step')}" * (len(lacking) > 1)
        date = self.format_position(series, self._lengths[series] + step)
        return f"{self.subject(series)} at {date}{others}"

    def _format_time(self, time: int) -> str:
        return str(as_text(to_time_column(np.array([time], np.int64), self.step, self._time_kind))[0])

    def _to_ticks(self, times: np.ndarray) -> np.ndarray:
        """Return the tick of each time, or that of its period's start if rows are combined."""
        ticks = self.step.to_ticks(times)
        return ticks - (ticks - self._period_start) % self.step.length if self._settings.combine else ticks

    def _align_periods(self, rows: DatedRows) -> DatedRows:
        """Choose where periods start, and blank a last one that has not ended, as its sum would look low."""
        step, times = self.step, np.unique(rows.times[~np.isnan(rows.values)])
        phases = step.to_ticks(times) % step.length  # Dates that are already regular keep their weekday.
        self._period_start = phases[0] if np.ptp(phases) == 0 else _MONDAY * (not step.length % WEEK)
        ticks = self._to_ticks(times)
        silences = (step.to_times(ticks + step.length) - times)[np.diff(ticks, append=ticks[-1] + 1) > 0]
        is_summed = self._settings.combine == "sum" and 1 < len(silences) < len(times)
        if (
            not is_summed
            or silences[-1] <= np.quantile(silences[:-1], 0.95) + np.ptp(times) / len(silences) / 50
        ):
            return rows
        notices.warn(
            f"{rows.name} ends at {self._format_time(times[-1])}, before its last step of {step} does. "
            "That step is forecast whole, and its rows so far are not used."
        )
        is_late = self._to_ticks(rows.times) == ticks[-1]
        # A series that began in that step has nothing else to go by, so its rows count as the step before.
        is_new = (np.bincount(rows.series, ~is_late & ~np.isnan(rows.values)) == 0)[rows.series] & is_late
        moved = np.where(is_new, times[ticks < ticks[-1]][-1], rows.times)
        return replace(rows, times=moved, values=np.where(is_late & ~is_new, np.nan, rows.values))

    def _measure(self, rows: DatedRows) -> None:
        """Find where each series starts and ends, which is at its first and last value."""
        step, count, is_known = self.step, len(self.hashes), ~np.isnan(rows.values)
        series, times = (array if is_known.all() else array[is_known] for array in (rows.series, rows.times))
        starts, ends = np.full(count, times.max()), np.full(count, times.min())
        np.minimum.at(starts, series, times)
        np.maximum.at(ends, series, times)
        self._delays, self._avoids_weekends = np.full(count, 31 * DAY), False
        if step.unit == "month" or step.skips_days:
            np.minimum.at(self._delays, series, delays := step.delays(times))
            if self._settings.combine:
                self._delays[:] = self._delays.min()
            elif step.unit == "month" and ((times // DAY + 3) % 7 < 5).all():
                self._avoids_weekends = bool((delays // DAY != self._delays[series] // DAY).any())
                # The last business day of a month is its 26th at the earliest.
                self._delays += 6 * DAY * self._avoids_weekends * (self._delays >= 25 * DAY)
        self._firsts = self._to_ticks(starts)
        last = self._to_ticks(ends.max(keepdims=True) if self._settings.gaps == "zero" else ends)
        self._lengths = (last - self._firsts) // step.length + 1
        self._offsets = np.cumsum(spans := self._lengths + self._settings.horizon) - spans

    def _require_small(self, rows: int, free_steps: int) -> int:
        """Return the number of steps with the horizons, or refuse one that is far beyond the rows."""
        steps, ahead = int(self._lengths.sum(dtype=float)), len(self._lengths) * self._settings.horizon
        if steps > max(free_steps, MAX_STEPS_PER_ROW * rows):
            longest = int(self._lengths.argmax())
            raise PacelineError(
                f"{self.name}: {pluralize(rows, 'row')} would make {steps:,} steps of {self.step}, nearly "
                f"all empty. The longest is {self.subject(longest)}, from "
                f"{self.format_position(longest, 0)}. Fix any stray date, or train with a longer "
                "forecast.step and forecast.combine=sum."
            )
        if ahead > free_steps:
            raise PacelineError(
                f"{self.name}: its series need {ahead:,} forecast values, and the limit is {free_steps:,}. "
                "Forecast fewer series at a time."
            )
        return steps + ahead

    def _find_slots(self, rows: DatedRows, starts: np.ndarray) -> tuple[DatedRows, np.ndarray]:
        """Return the rows from a position of each series to the end of its horizon, and their indices."""
        ticks = self._to_ticks(rows.times)
        positions, remainders = np.divmod(ticks - self._firsts[rows.series], self.step.length)
        if self.step.skips_days and not self._settings.combine:
            remainders |= self.step.to_times(ticks) // DAY != rows.times // DAY
        if len(irregular := np.flatnonzero(remainders)):
            row = irregular[rows.times[irregular].argmin()]
            raise PacelineError(
                f"{rows.name}: the dates are irregular. In {self.subject(rows.series[row])}, "
                f"{self._format_time(rows.times[row])} is not a whole number of steps of {self.step} after "
                f"the first ({pluralize(len(irregular), 'such row')} in all). Fix the dates, or train on "
                "periods with forecast.step, such as day or week, and forecast.combine=sum or mean."
            )
        stops = self._lengths + self._settings.horizon
        is_inside = (positions >= starts[rows.series]) & (positions < stops[rows.series])
        slots = self._offsets[rows.series] + positions
        rows, slots = (rows, slots) if is_inside.all() else (rows.only(is_inside), slots[is_inside])
        if not self._settings.combine and (counts := np.bincount(slots, minlength=1)).max() > 1:
            row = (counts[slots] > 1).argmax()
            raise PacelineError(
                f"{rows.name}: there are duplicate dates. In {self.subject(rows.series[row])}, "
                f"{counts[slots[row]]:,} rows fall in the step of {self._format_time(rows.times[row])}. "
                "Remove the repeats, or train with --series for each column that tells series apart, or "
                "with forecast.combine=sum or mean."
            )
        return rows, slots


def to_time_column(times: np.ndarray, step: Step, kind: str) -> pa.Array:
    """Return times as whole numbers, dates or timestamps, whichever the file had."""
    if kind == "number":
        return arrow.from_numpy(times)
    if kind in PERIOD_FORMATS:
        return pc.strftime(arrow.from_numpy(times).cast(pa.timestamp("s")), PERIOD_FORMATS[kind]).cast(
            "int64"
        )
    if (step.unit == "second" and step.length % DAY) or (times % DAY).any():
        return arrow.from_numpy(times).cast(pa.timestamp("s", "UTC" if kind == "instant" else None))
    return arrow.from_numpy((times // DAY).astype(np.int32)).cast(pa.date32())


def format_times(times: pa.Array) -> pa.Array:
    """Return times as text of one form. Midnight keeps its clock, or pandas would refuse the column."""
    is_timestamp = pa.types.is_timestamp(times.type)
    return times.cast(pa.string()) if is_timestamp and not times.type.tz else as_text(times)


def _sort_keys(keys: pa.Table) -> np.ndarray:
    """Return the order of the series, with whole numbers by value, whatever the order of the rows."""
    columns = {}
    for name in keys.column_names:
        text = as_text(keys[name])
        columns[name] = pc.utf8_lpad(text, 24, "0") if pc.all(pc.utf8_is_digit(text)).as_py() else text
    order = pc.sort_indices(pa.table(columns), [(name, "ascending") for name in columns])
    return arrow.to_numpy(order).astype(int)


def _place(array: np.ndarray, slots: np.ndarray, values: np.ndarray, combine: str | None) -> None:
    """Write values to their slots, combining those that share one by their sum or mean."""
    if not combine:
        array[slots] = values
        return
    counts = np.bincount(slots, ~np.isnan(values), len(array))
    sums = np.bincount(slots, np.nan_to_num(values), len(array))
    np.copyto(array, sums if combine == "sum" else sums / counts.clip(1), where=counts > 0)


def _match_levels(column: np.ndarray, found: Values, limit: int) -> np.ndarray:
    """Return a mask of [rows, levels] for a category's commonest values, which `found` stores."""
    if "levels" not in found:
        levels, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        commonest = levels[np.argsort(-counts, kind="stable")]
        found["levels"] = commonest[: min(limit, (counts > 1).sum())].tolist()
    return column[:, None] == np.array(found["levels"])


def _encode_static(column: np.ndarray, found: Values) -> np.ndarray:
    """Return a number as it is, and a category as its rank by frequency."""
    if found["type"] == "number":
        return column
    is_level = _match_levels(column, found, MAX_STATIC_LEVELS)
    return is_level @ np.arange(1, is_level.shape[1] + 1)


def _encode_input(name: str, column: np.ndarray, found: Values, horizons: np.ndarray) -> np.ndarray:
    """Return a standardised number, or a category as one-hot columns for all but its commonest value."""
    is_missing = np.isnan(column)
    if found["type"] == "category":
        is_level = _match_levels(column, found, MAX_LEVELS)
        if unseen := int((~is_level[horizons].any(2) & ~is_missing[horizons]).sum()):
            notices.warn(
                f'"{name}" has a value that is rare or absent in training in '
                f"{pluralize(unseen, 'future row')}. It is read as the commonest value."
            )
        return np.where(is_missing[:, None], np.float32("nan"), is_level[:, 1:])
    # A price acts by its ratio, and the logarithm lets cheap and dear series share a coefficient.
    if found.setdefault("is_logged", bool((column[~is_missing] > 0).all())):
        column = np.log(column.clip(1e-100))
    known = np.append(column[~is_missing], [0.0] * int(is_missing.all()))
    mean, std = found.setdefault("scale", [float(known.mean()), float(known.std()) or 1.0])
    scores = ((column - mean) / std).clip(-LARGEST_Z, LARGEST_Z).astype(np.float32)
    # A second feature lets an effect bend, as demand for power rises in both heat and cold.
    if found.setdefault("is_curved", len(np.unique(known[:: 1 + len(known) // 10_000])) > MAX_LEVELS):
        return np.c_[scores, np.hypot(scores, 1)]
    return scores
