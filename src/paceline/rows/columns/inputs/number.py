"""The numeric input, whose column may also hold identifiers or words."""

import math
import re
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, NotRequired, TypedDict

import numpy as np
import pyarrow as pa

from paceline.config.inputs import NumberInput
from paceline.data.cache import Arrays
from paceline.data.cells import arrow
from paceline.data.cells.hashing import hash_numbers
from paceline.data.cells.numbers import LARGEST, NumberFormat
from paceline.data.cells.text import as_text, blank_out
from paceline.data.privacy import MIN_SHARED_ROWS
from paceline.rows.columns.base import ColumnSample, Dense, JsonSchema, Probe
from paceline.rows.columns.input_base import BadValue, Input, InputKind
from paceline.rows.columns.inputs.category import MAX_VALUES, MISSING, OTHER, Categories
from paceline.rows.columns.inputs.table_defaults import table_defaults
from paceline.rows.columns.row_chunk import Cells, ReadContext

MAX_SCORE = 8.0
"""The magnitude at which z-scores are clipped."""
HORIZON = 0.25
"""How far a trend is extrapolated, as a share of the training times' range. Validation tests that far."""
FAR = 0.25
"""How far outside a column's training range a value gets a warning, as a share of that range."""
_PLAIN_NUMBER = re.compile(r"-?[0-9]{1,15}(\.[0-9]{1,20})?")
"""A number sent as text, as forms do. The full column parser would cost more than predicting its row."""

MAX_KNOTS = 256
MIN_WORD_ROWS = 2


class Scale(TypedDict):
    """One feature's quantile transform (`knots` to `ranks`) and standardisation (`spread` is the std).

    Values are capped at `highest`, which only the time column has.
    """

    knots: list[float]
    ranks: list[float]
    mean: float
    spread: float
    highest: NotRequired[float]


@dataclass
class Numbers(Input):
    """The codec that turns a number into a quantile rank, a z-score and a missing flag."""

    kind, block, is_time = "number", "numbers", False
    format: dict[str, Any]
    scales: list[Scale]
    """The fitted scale of each feature that is derived from the column."""

    @classmethod
    def fit(cls, cells: Cells, number_format: Any, **options: Any) -> "Numbers":
        codec = cls(asdict(number_format), [], **options).fit_scales(cells)
        if cells.name == cells.reading.data.time:
            times, scale = codec.features(cells)[0], codec.scales[0]
            if len(times := times[~np.isnan(times)]):
                horizon = (times.max() + HORIZON * np.ptp(times) - scale["mean"]) / scale["spread"]
                scale["highest"] = scale["mean"] + math.ceil(100 * horizon) / 100 * scale["spread"]
        return codec

    def fit_scales(self, cells: Cells) -> "Numbers":
        """Return a copy with its `scales` fitted on the cells."""
        scales = [_fit_scale(values[~np.isnan(values)]) for values in self.features(cells)]
        return replace(self, scales=scales)

    def features(self, cells: Cells) -> list[np.ndarray]:
        """Return the unscaled numeric features that are derived from the column, with NaN where missing."""
        are_flags = bool(self.scales) and self.scales[0]["knots"] == [0, 1]
        return [cells.numbers(NumberFormat(**self.format), are_flags)]

    def block_width(self) -> int:
        return len(self.scales)

    def encode(self, cells: Cells) -> Arrays:
        encoded = np.zeros((len(cells), len(self.scales), 3), np.float32)
        for i, (values, scale) in enumerate(zip(self.features(cells), self.scales, strict=True)):
            if not i and not self.neighbours():
                self._warn_out_of_range(cells, values)
            values = np.minimum(values, scale["highest"]) if "highest" in scale else values
            encoded[:, i, 0] = np.interp(values, *self._quantiles[i])
            z_scores = (values - scale["mean"]) / scale["spread"]
            encoded[:, i, 1] = np.minimum(np.maximum(z_scores, -MAX_SCORE), MAX_SCORE)
            if np.count_nonzero(missing := np.isnan(values)):
                encoded[missing, i] = 0.5, 0, 1
        return {"numbers": encoded}

    @cached_property
    def _quantiles(self) -> list[np.ndarray]:
        """The knots and the ranks of each scale, as arrays."""
        return [np.array([scale["knots"], scale["ranks"]], float) for scale in self.scales]

    def _warn_out_of_range(self, cells: Cells, values: np.ndarray) -> None:
        """Warn of values that are far outside the training range, or of a sign that it lacks."""
        scale = self.scales[0]
        low, high = scale["knots"][0], scale["knots"][-1]
        if low == high:
            return
        least, most = low - FAR * (high - low), scale.get("highest", high + FAR * (high - low))
        if is_number := self.kind != "date":
            least, most = max(least, 0) if low >= 0 else least, min(most, 0) if high <= 0 else most
        if np.count_nonzero(is_far := (values < least) | (values > most)):
            range_text = "{:,.10g} to {:,.10g}".format(*rounded_range(low, high))
            message = f"is far outside training's range of {range_text if is_number else 'dates'}"
            cells.note_rows(is_far, message, is_routine=True)

    def probe(self, probe: Probe) -> Dense:
        return {"numbers": probe.floats(len(self.scales), 3)}

    def canonical_strings(self, cells: Cells) -> list[str] | None:
        return ["" if math.isnan(value) else f"{value:.12g}" for value in self.features(cells)[0].tolist()]

    def typical_value(self) -> str | None:
        """Return an approximate median of the training values."""
        knots, ranks = self.scales[0]["knots"], self.scales[0]["ranks"]
        return self.format_value(knots[min(len(knots) - 1, int(np.searchsorted(ranks, 0.5)))])

    def format_value(self, value: float) -> str:
        return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"

    @property
    def fits_keypad(self) -> bool:
        """Whether a phone's decimal keypad, which may lack a minus and a colon, can type the usual values."""
        return self.kind == Numbers.kind and not self.format.get("clock") and self.scales[0]["knots"][0] >= 0

    def json_schema(self) -> JsonSchema:
        return {"type": ["number", "string", "null"], "description": 'A number, or a text such as "$1,200".'}

    def from_json(self, name: str, values: list[Any], reading: ReadContext) -> list[Any]:
        """Parse a request's values as floats. JSON numbers do not affect how its strings are parsed."""
        if not self.format.get("clock") and (reading.data.read.decimal or self.format["decimal"]) == ".":
            values = [float(v) if isinstance(v, str) and _PLAIN_NUMBER.fullmatch(v) else v for v in values]
        are_numbers = [isinstance(value, int | float) and abs(value) <= LARGEST for value in values]
        others = [None if is_number else value for value, is_number in zip(values, are_numbers, strict=True)]
        if all(value is None for value in others):
            return [None if value is None else float(value) for value in values]
        cells = Cells(name, arrow.strings(super().from_json(name, others, reading)), reading)
        parsed = [None if math.isnan(number) else number for number in self.features(cells)[0].tolist()]
        for row, fault in cells.faults.items():
            raise BadValue.of(row, fault)
        return [
            float(v) if is_number else number
            for v, is_number, number in zip(values, are_numbers, parsed, strict=True)
        ]

    def json_array(self, values: list[Any]) -> pa.Array:
        return arrow.numbers(values, np.float64)


def _fit_scale(values: np.ndarray) -> Scale:
    """Return the quantile knots, their ranks and the moments by which a number is scaled."""
    knots, ranks = fit_knots(values)
    # A few values, or the few that differ from a constant, could be worked out from exact moments.
    summarised = values if len(values) >= MIN_SHARED_ROWS else knots
    mean, std = float(summarised.mean()), float(summarised.std()) or 1.0
    digits = 2 - math.floor(math.log10(std))
    mean, std = round(mean, digits), round(std, digits)
    return {"knots": knots.tolist(), "ranks": ranks.tolist(), "mean": mean, "spread": std}


def fit_knots(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return rising knots that span the values, and the rank of each from 0 to 1.

    A knot is a value that many rows share, the mean of a run of rarer ones, or a rounded end of the range.
    None is a value that only a few rows have.
    """
    distinct, counts = np.unique(values if len(values) else [0.0], return_counts=True)
    # Weighting by the root of the count keeps a very common value from taking most of the range.
    weights = np.sqrt(counts)
    ranks = np.cumsum(weights) - weights / 2
    ranks = (ranks - ranks[0]) / ((ranks[-1] - ranks[0]) or 1)
    is_rare = (counts < MIN_SHARED_ROWS) & (distinct != 0)
    if not is_rare.any() or set(distinct[:3].tolist()) <= {0, 1}:
        knots = distinct
    else:
        low, high = rounded_range(distinct[0], distinct[-1], strictly=True)
        ends = [low if is_rare[0] else distinct[0], high if is_rare[-1] else distinct[-1]]
        means = _average_runs(np.repeat(distinct[is_rare], counts[is_rare]), distinct)
        knots = np.unique(np.concatenate([ends, distinct[~is_rare], means]))
    knot_ranks = np.interp(knots, distinct, ranks)
    if len(knots) <= MAX_KNOTS:
        return knots, knot_ranks
    kept = np.unique(knot_ranks.searchsorted(np.linspace(0, 1, MAX_KNOTS)).clip(max=len(knots) - 1))
    return knots[kept], knot_ranks[kept]


def rounded_range(low: float, high: float, strictly: bool = False) -> tuple[float, float]:
    """Return the range with its ends rounded outwards, to between a twentieth and a half of its width.

    With `strictly`, an end that is round already moves too.
    """
    digits = -math.floor(math.log10((high - low) / 2 or abs(high) or 1))
    step, margin = 10.0**-digits, 1e-6 if strictly else -1e-6
    ends = math.floor(low / step - margin) * step, math.ceil(high / step + margin) * step
    return round(ends[0], digits), round(ends[1], digits)


def _average_runs(rare: np.ndarray, distinct: np.ndarray) -> np.ndarray:
    """Return the means of equal runs of sorted values, moved off any value that they happen to equal."""
    runs = min(len(rare) // MIN_SHARED_ROWS, 4 * MAX_KNOTS)
    if not runs:
        return np.empty(0)
    edges = np.linspace(0, len(rare), runs + 1).astype(np.int64)
    means = np.add.reduceat(rare, edges[:-1]) / np.diff(edges)
    above = distinct.searchsorted(means).clip(1, len(distinct) - 1)
    share = (means - distinct[above - 1]) / (distinct[above] - distinct[above - 1])
    return distinct[above - 1] + share.clip(0.25, 0.75) * (distinct[above] - distinct[above - 1])


@dataclass
class IntegerCategories(Input):
    """The codec that maps each recurring identifier, such as a store number, to a category id."""

    kind, block = "codes", "categories"
    format: dict[str, Any]
    values: np.ndarray
    """The sorted hashes of the numbers that recur in training, and of infinity."""
    ids: np.ndarray | None = None
    """The id of each hash. If None, `values` holds the numbers in the order of their ids, as before 0.3.0."""

    def __post_init__(self) -> None:
        if self.ids is None:
            hashes = hash_numbers(self.values)
            order = hashes.argsort()
            self.values, self.ids = hashes[order], (order + 2).astype(np.int32)

    @staticmethod
    def fit(cells: Cells, number_format: NumberFormat) -> "IntegerCategories":
        numbers = cells.numbers(number_format)
        values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
        common = np.argsort(-counts, kind="stable")[: min(MAX_VALUES, (counts > 1).sum())]
        return IntegerCategories(asdict(number_format), np.append(np.sort(values[common]), np.inf))

    @property
    def size(self) -> int:
        return len(self.values) + 1

    def encode(self, cells: Cells) -> Arrays:
        numbers = cells.numbers(NumberFormat(**self.format))
        assert self.ids is not None
        hashes = hash_numbers(numbers)
        positions = self.values.searchsorted(hashes).clip(max=len(self.values) - 1)
        unknown_ids = np.where(np.isnan(numbers), MISSING, OTHER)
        ids = np.where(self.values[positions] == hashes, self.ids[positions], unknown_ids)
        return {"categories": ids.astype(np.int32)[:, None]}

    def probe(self, probe: Probe) -> Dense:
        return {"categories": probe.random.integers(0, self.size, (probe.rows, 1))}


@dataclass
class MixedNumbers(Numbers):
    """The codec for the numbers in a column that also had words in training, such as "V57" or "<5"."""

    kind = "mixed_number"

    def canonical_strings(self, cells: Cells) -> list[str]:
        words = _keep_only_words(cells, self.format).texts()
        return [
            word or value for word, value in zip(words, super().canonical_strings(cells) or (), strict=True)
        ]

    def json_schema(self) -> JsonSchema:
        return {"type": ["number", "string", "null"], "description": "A number or a word."}

    def from_json(self, name: str, values: list[Any], reading: ReadContext) -> list[Any]:
        """Return each word as it is, and each number in a spelling that other requests cannot affect."""
        numbers = super().from_json(name, values, reading)
        cells = Cells(name, self.json_array(Input.from_json(self, name, values, reading)), reading)
        decimal_mark = reading.data.read.decimal or "."
        return [
            word
            or (None if value is None or math.isnan(value) else _format_unambiguously(value, decimal_mark))
            for word, value in zip(_keep_only_words(cells, self.format).texts(), numbers, strict=True)
        ]

    def json_array(self, values: list[Any]) -> pa.Array:
        return Input.json_array(self, values)


@dataclass(kw_only=True)
class NumberWords(Categories):
    """The codec for the words in a numeric column, as a category that is missing for any number."""

    kind = "number_words"
    format: dict[str, Any]

    def encode(self, cells: Cells) -> Arrays:
        return super().encode(_keep_only_words(cells, self.format))


def _format_unambiguously(value: float, decimal_mark: str) -> str:
    """Format a number so that its decimals cannot be taken for thousands."""
    return re.sub(r"\.\d{3}$", r"\g<0>0", repr(value)).replace(".", decimal_mark)


def _keep_only_words(cells: Cells, format: dict[str, Any]) -> Cells:
    """Return the cells with every number replaced by a missing value."""
    is_word = cells.are_words(NumberFormat(**format))
    return replace(cells, array=blank_out(as_text(cells.array), ~is_word))


def _fit(settings: NumberInput, sample: ColumnSample) -> list[Input]:
    """Fit the numeric codecs, and a categorical one too if the column holds words."""
    format = replace(sample.profile.number_format, words="allow")
    numbers = Numbers.fit(sample.cells, format)
    codes = [IntegerCategories.fit(sample.cells, format)] if settings.codes else []
    if not sample.cells.are_words(format).any():
        return [replace(numbers, format=numbers.format | {"words": "warn"}), *codes]
    words = Categories.fit(_keep_only_words(sample.cells, numbers.format), MIN_WORD_ROWS)
    mixed = MixedNumbers(numbers.format, numbers.scales)
    return [mixed, *codes, NumberWords(**vars(words), format=numbers.format)]


KIND = InputKind((Numbers, IntegerCategories, MixedNumbers, NumberWords), _fit, table_defaults)
