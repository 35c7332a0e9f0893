"""Infer a column's type from the counts of its cells."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Literal

import numpy as np
import pyarrow as pa

from paceline.config.data import ReadOptions
from paceline.data.cells import arrow
from paceline.data.cells.dates import (
    DateFormat,
    gather_order_evidence,
    is_placeholder,
    parse_date_or_period,
    parse_dates,
)
from paceline.data.cells.durations import parse_duration, parse_durations
from paceline.data.cells.format_evidence import FormatEvidence
from paceline.data.cells.labels import MULTI_HOT, detect_separator, label_key
from paceline.data.cells.numbers import (
    NumberFormat,
    gather_decimal_evidence,
    is_number,
    parse_numbers,
    parse_vector,
)
from paceline.data.cells.spans import are_spans
from paceline.data.cells.text import MISSING_MARKS, Parsed, clean_cells, matches
from paceline.data.column_formats import detect_decimal_mark, find_date_orders
from paceline.data.profile.contacts import detect_contact_details
from paceline.data.profile.tally import ColumnTally
from paceline.data.read.files import IMAGE_SUFFIXES

DOCUMENT_LENGTH = 600
_IMAGE_PATH = re.compile(rf"(?i)({'|'.join(map(re.escape, IMAGE_SUFFIXES))})(\?\S*)?\s*$")
_IMAGE_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|BM....\0\0\0\0|RIFF....WEBP|II\*\0|MM\0\*", re.DOTALL
)
ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|idx|uid|uuid|guid|key|index|row|rowid|no|nr|#)$|^id[\W_]"
    r"|^unnamed: ?0|^row.?names?$|^\.+1$)|[a-z](Id|ID)$"
)
_CODE_NAME = re.compile(
    r"(?i)(^|[\W_])(ver(sion)?|build|firmware|section|chapter|code|sku|part|score)s?($|[\W_])"
)
_CLASS_NAME = re.compile(r"(?i)(^|[\W_])(label|class|category|intent|topic|type|code)s?(_?id)?$")
_COUNT_NAME = re.compile(r"(?i)^(n|nb|num|number|no)[\W_]|(^|[\W_])(count|cnt|qty|quantity)s?($|[\W_])")
_LABEL_STUDIO = ("annotation_id", "annotator", "created_at", "updated_at", "lead_time", "agreement")
_UNSPACED_SCRIPT = re.compile("[\u0e00-\u0eff\u0f00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")


@dataclass(frozen=True)
class Flaw:
    """The reason why a column is not an input by default."""

    clause: str
    code: Literal["empty", "constant", "id-like", "personal", "unusable"] = "unusable"


_EMPTY = Flaw("it is empty", "empty")
_NESTED = Flaw("it holds nested values")


@dataclass(frozen=True)
class InferredType:
    """A column's inferred type, with any reason not to use it and the shape of its arrays."""

    type: str
    flaw: Flaw | None = None
    shape: tuple[int, ...] | None = None


class ColumnEvidence:
    """A column's distinct cells and their possible parses, each computed when it is first needed."""

    def __init__(self, name: str, tally: ColumnTally, options: ReadOptions) -> None:
        self.name, self.tally, self.options = name, tally, options

    @cached_property
    def array(self) -> pa.Array:
        """Return the distinct cells as Arrow strings."""
        return arrow.strings(list(self.tally.counts))

    @cached_property
    def weights(self) -> np.ndarray:
        """Return the number of rows that hold each distinct cell."""
        return np.fromiter(self.tally.counts.values(), np.int64)

    @cached_property
    def sample(self) -> list[str]:
        """Return evenly spaced distinct cells, without placeholders for missing values."""
        spaced_cells = islice(self.tally.counts, 0, None, max(1, len(self.tally.counts) // 200))
        return [cell.strip() for cell in spaced_cells if cell.strip().lower() not in MISSING_MARKS]

    @cached_property
    def subsample(self) -> list[str]:
        """Return about twenty cells of the sample, for a quick test before the whole column is parsed."""
        return self.sample[:: max(1, len(self.sample) // 20)]

    @cached_property
    def decimal(self) -> str:
        """Return a first guess at the decimal mark, which is used only to infer the type."""
        if arrow.is_number(self.tally.kind):
            return "."
        gather_decimal_evidence(clean_cells(self.array), clues := FormatEvidence())
        return self.options.decimal or detect_decimal_mark(clues) or "."

    @cached_property
    def order(self) -> str:
        """Return a first guess at the date order, which is used only to infer the type."""
        gather_order_evidence(clean_cells(self.array), clues := FormatEvidence())
        return self.options.date_order or find_date_orders(clues)[0]

    @cached_property
    def is_clock(self) -> bool:
        """Return whether the cells are times or durations.

        A few recurring values, such as shifts or match scores, are categories instead.
        """
        if pa.types.is_duration(self.tally.kind) or pa.types.is_time(self.tally.kind):
            return True
        varied = self.tally.distinct > min(12, self.tally.present / 2)
        durations = (parse_duration(cell) is not None for cell in self.subsample)
        if not varied or sum(durations) <= len(self.subsample) / 2:
            return False
        parsed = parse_durations(self.array)
        return self._are_nearly_all_valid(*parsed) or _has_many_valid_values(*parsed)

    @cached_property
    def numbers(self) -> Parsed:
        return parse_numbers(self.array, NumberFormat(self.decimal, self.is_clock))

    @cached_property
    def dates(self) -> Parsed:
        return parse_dates(self.array, DateFormat(self.order))

    @cached_property
    def separator(self) -> str | None:
        """Return the separator between labels, or None if each cell holds a single label."""
        return detect_separator(self.tally.counts) or ("json" if arrow.is_list(self.tally.kind) else None)

    @property
    def mean_length(self) -> float:
        return self.tally.characters / max(self.tally.present, 1)

    def are_numbers(self) -> bool:
        """Return whether nearly all cells are numbers or durations."""
        is_plausible = any(map(is_number, self.subsample))
        return self.is_clock or (is_plausible and self._are_nearly_all_valid(*self.numbers))

    def are_numbers_and_words(self) -> bool:
        """Return whether the cells are many different numbers and a few words, however frequent."""
        is_plausible = sum(map(is_number, self.subsample)) > len(self.subsample) / 3
        if not is_plausible or not _has_many_valid_values(*self.numbers):
            return False
        words = self.weights[self.numbers[1]]
        are_serials = len(words) > 20 and words.mean() < 2  # Ticket numbers look like this.
        return not are_serials and self.separator in (None, self.decimal)

    def are_dates(self) -> bool:
        """Return whether the cells are dates, and not numbers, versions or codes that resemble dates."""
        # 20240325 is a number unless its column's name says otherwise, and 1.2.10 is a version.
        all_numbers = all(re.fullmatch(r"-?\d+(\.\d+)?", cell) for cell in self.subsample)
        has_versions = any(re.fullmatch(r"\d\d?\.\d\d?\.\d", cell) for cell in self.sample)
        no_full_year = all(re.fullmatch(r"\d\d?([-./])\d\d?\1\d\d", cell) for cell in self.subsample)
        could_be_codes = all_numbers or (no_full_year and _CODE_NAME.search(self.name))
        has_date_name = re.search(r"(?i)date|day|_dt$|^dt", self.name)
        if not self.subsample or has_versions or (could_be_codes and not has_date_name):
            return False
        formats = [DateFormat(order) for order in ("mdy", "dmy", "ymd")]
        parses = ((parse_date_or_period(cell, format) for format in formats) for cell in self.subsample)
        parsed_count = sum(any(seconds is not None for seconds in by_order) for by_order in parses)
        if parsed_count <= len(self.subsample) / 2 or _are_days_of_months(self.sample):
            return False
        # Among real dates few are impossible, as the season 2012-13 and the part 10-45-12 would be.
        seconds, invalid = self.dates
        impossible = invalid & matches(self.array, r"^(\d\d?[-./]\d\d?[-./]\d\d|\d{4}[-/]\d\d)$")
        if impossible.sum() > max(1, 0.02 * len(impossible)):
            return False
        only_placeholders = all(map(is_placeholder, self.array.filter(arrow.from_numpy(invalid)).to_pylist()))
        return self._are_nearly_all_valid(seconds, invalid) or (
            only_placeholders and _has_many_valid_values(seconds, invalid)
        )

    def _are_nearly_all_valid(self, values: np.ndarray, invalid: np.ndarray) -> bool:
        """Return whether the invalid cells are rare enough to be mistakes.

        A frequent one, such as "3+" among 1 and 2, is a class instead.
        """
        valid_counts, invalid_counts = self.weights[~np.isnan(values)], self.weights[invalid]
        is_lone_typo = len(invalid_counts) == 1 == invalid_counts[0] and len(valid_counts) > 5
        if len(valid_counts) > 20 * len(invalid_counts) or is_lone_typo:
            return bool(invalid_counts.sum() <= max(1, 0.2 * valid_counts.sum()))
        is_varied = len(valid_counts) > max(10, len(invalid_counts))
        return is_varied and bool(invalid_counts.sum() <= 0.02 * valid_counts.sum())


def _has_many_valid_values(values: np.ndarray, invalid: np.ndarray) -> bool:
    """Return whether the distinct parsed values are many, and far outnumber the invalid cells.

    Up to a dozen different values lose nothing as a category.
    """
    return int((~np.isnan(values)).sum()) > max(12, 3 * int(invalid.sum()))


def _are_days_of_months(sample: list[str]) -> bool:
    """Return whether cells such as "Mar-21" hold a day and no year, since their numbers span a month."""
    day_matches = [re.fullmatch(r"[^\W\d]{3,}\.?[-/ ](\d\d?)", cell) for cell in sample]
    days = [int(match[1]) for match in day_matches if match]
    return bool(days) and 1 <= min(days) <= 9 and 28 <= max(days) <= 31


def infer_input_type(cells: ColumnEvidence) -> InferredType:
    """Infer the type of an input column, and mark it unusable if it is empty or constant."""
    tally = cells.tally
    if not tally.present or (tally.marked == tally.present and len(tally.counts) == 1):
        return InferredType("category", _EMPTY)
    inferred = _infer_structured_type(cells) or _infer_scalar_type(cells)
    is_indicator = inferred.type == "category" and tally.blank  # Being filled or blank is informative.
    if tally.distinct == 1 and tally.rows > 1 and not is_indicator:
        return InferredType(inferred.type, Flaw("it is constant", "constant"), inferred.shape)
    return inferred


def detect_export_metadata(
    cells: ColumnEvidence, inferred: InferredType, columns: Sequence[str]
) -> Flaw | None:
    """Return a flaw if the exporting tool added this column, so that it leaks or is absent later."""
    if cells.name in _LABEL_STUDIO and {"annotation_id", "annotator"} <= set(columns):
        return Flaw("it is Label Studio's own record of the labelling")
    is_lone_unnamed = [name for name in columns if name.startswith("column_")] == ["column_1"]
    is_lone_unnamed &= cells.name == columns[0] == "column_1"
    if not is_lone_unnamed or len(columns) < 2 or cells.tally.distinct < 0.4 * cells.tally.rows:
        return None
    is_whole = inferred.type == "number" and matches(cells.array, r"^\s*\d+\s*$").all()
    is_name = inferred.type in ("category", "text") and _count_mean_words(cells.sample) < 3
    if is_whole or (is_name and cells.tally.distinct == cells.tally.rows):
        return Flaw("it is id-like: it has no name, as the row names of R and pandas have none", "id-like")
    return None


def infer_target_type(cells: ColumnEvidence) -> InferredType:
    """Infer whether a target column is a category, a multilabel, a number or text."""
    tally = cells.tally
    if not tally.counts or tally.samples:
        return InferredType("category", Flaw("it holds arrays or bytes") if tally.present else _EMPTY)
    if are_spans(cells.subsample):
        return InferredType("spans")
    if arrow.is_list(tally.kind):
        return InferredType("multilabel")
    if cells.are_numbers() and (cells.decimal != "," or cells.separator != ","):
        return InferredType("category" if not cells.is_clock and _are_class_numbers(cells) else "number")
    if cells.separator:
        return InferredType("multilabel")
    if cells.are_numbers_and_words() and np.nan_to_num(cells.numbers[0] % 1).any():
        return InferredType("number")
    if _are_nested(cells.sample) and tally.distinct > 0.5 * tally.present and cells.sample[0][0] == "[":
        return InferredType("text", _NESTED)
    is_varied = tally.distinct > max(12, 0.5 * tally.present)
    is_free_text = is_varied and _count_mean_words(cells.sample) >= 2.5
    is_unique = tally.distinct > 0.9 * tally.present and tally.distinct > 100
    return InferredType("text" if is_free_text or is_unique else "category")


def _infer_structured_type(cells: ColumnEvidence) -> InferredType | None:
    """Infer the type of a column of bytes, arrays or lists. Return None for any other column."""
    tally, arrow_type = cells.tally, cells.tally.kind
    if arrow.is_bytes(arrow_type):
        if sum(bool(_IMAGE_SIGNATURE.match(cell)) for cell in tally.samples) > len(tally.samples) / 2:
            return InferredType("image")
        return InferredType("image", Flaw("it holds bytes that are not an image file"))
    if arrow.is_tensor(arrow_type):
        return _infer_array_type(tuple(arrow_type.shape))
    if not arrow.is_list(arrow_type):
        return InferredType("text", _NESTED) if pa.types.is_nested(arrow_type) else None
    if arrow.is_text(arrow_type.value_type):
        items = sum(length * count for length, count in tally.lengths.items())
        are_labels = tally.characters < 50 * items + 2 * tally.rows
        return InferredType("multilabel") if are_labels else _infer_text_type(cells)
    lengths = [length for length in tally.lengths if length]
    if arrow.is_number(arrow_type.value_type):
        if len(lengths) == 1:
            return InferredType("vector", shape=(lengths[0],))
        if tally.counts and not tally.samples:
            return InferredType("multilabel")
        return InferredType("vector", Flaw("its lists vary in length"))
    try:
        (shape,) = {np.array(cell, np.float32).shape for cell in tally.samples}
    except (ValueError, TypeError):
        return InferredType("text", _NESTED)
    return _infer_array_type(shape)


def _infer_array_type(shape: tuple[int, ...]) -> InferredType:
    has_channels = len(shape) == 3 and (shape[0] in (1, 3, 4) or shape[-1] in (1, 3, 4))
    is_image = (len(shape) == 2 or has_channels) and sorted(shape)[-2] >= 4
    return InferredType("image" if is_image else "vector", shape=shape)


def _infer_scalar_type(cells: ColumnEvidence) -> InferredType:
    tally, sample = cells.tally, cells.sample
    is_unique = tally.distinct >= 0.95 * tally.present and tally.present >= 10
    has_id_name = is_unique and bool(ID_NAME.search(cells.name))
    id_like = Flaw("it is id-like: nearly every row has a value of its own", "id-like")
    if sum(bool(_IMAGE_PATH.search(cell)) for cell in sample) > 0.8 * len(sample):
        return InferredType("image")
    if cells.are_dates():
        return InferredType("date")
    if details := detect_contact_details(cells.name, sample):
        return InferredType("category", Flaw(f"it holds {details}, which identify people", "personal"))
    if cells.are_numbers() or cells.are_numbers_and_words():
        if cells.is_clock:
            return InferredType("number")
        if _are_codes(cells):
            return InferredType("category", id_like if is_unique else None)
        is_id = has_id_name or (is_unique and _are_row_numbers(cells))
        return InferredType("number", id_like if is_id else None)
    if size := _infer_vector_size(sample):
        return InferredType("vector", shape=(size,))
    if _are_nested(sample):
        return InferredType("text", _NESTED)
    mean_words = _count_mean_words(sample)
    code_count = sum(bool(re.search(r"[\d@/]", cell)) for cell in sample)
    looks_like_codes = is_unique and code_count > 0.9 * len(sample)
    if mean_words < 1.5 and (has_id_name or looks_like_codes):
        return InferredType("category", id_like)
    has_separator = cells.mean_length < 200 and cells.separator not in (None, MULTI_HOT)
    if has_separator and (cells.separator in ("json", "|") or mean_words < 8):
        return InferredType("multilabel")
    rows_per_value = tally.present / tally.distinct
    is_varied = rows_per_value < 3 or tally.distinct > 1000 or (mean_words >= 5 and tally.distinct > 30)
    is_prose = (mean_words >= 2.5 and is_varied) or (mean_words >= 4 and rows_per_value < 10)
    if is_prose or cells.mean_length > 100:
        return _infer_text_type(cells)
    if rows_per_value < 1.5 and tally.distinct > 20:
        if sum(bool(re.search(r"\d", cell)) for cell in sample) > 0.8 * len(sample) and mean_words < 1.5:
            rare_codes = Flaw("it is id-like: most of its codes occur only once", "id-like")
            return InferredType("category", rare_codes if tally.distinct > 0.6 * tally.rows else None)
        return InferredType("text")  # Names and single words have only their spelling to go by.
    return InferredType("category")


def _are_nested(sample: list[str]) -> bool:
    """Return whether every sampled cell looks like a JSON object or a nested list."""
    nested = re.compile(r'\{\s*["\'].*:.*\}$|\[\s*[\[{].*\]$', re.DOTALL)
    return bool(sample) and all(map(nested.match, sample))


def _infer_text_type(cells: ColumnEvidence) -> InferredType:
    return InferredType("document" if cells.mean_length > DOCUMENT_LENGTH else "text")


def _count_mean_words(sample: list[str]) -> float:
    """Return the mean word count of a cell. In scripts without spaces, a word is about two characters."""
    counts = (len(cell.split()) + len(_UNSPACED_SCRIPT.findall(cell)) / 2.5 for cell in sample)
    return sum(counts) / max(len(sample), 1)


def _infer_vector_size(sample: list[str]) -> int:
    """Return the common length of the vectors written in these cells, or 0 if there is none."""
    sizes = set()
    for cell in sample[:30]:
        numbers = parse_vector(cell)
        if numbers is None or len(numbers) < (2 if cell.startswith("[") else 6):
            return 0
        sizes.add(len(numbers))
    return sizes.pop() if len(sizes) == 1 else 0


def _are_codes(cells: ColumnEvidence) -> bool:
    """Return whether whole numbers have leading zeros that make them codes, as postcodes do.

    Two digits alone are only padding, as in months.
    """
    has_both_forms = any(
        f"0{digit}" in cells.tally.counts and str(digit) in cells.tally.counts for digit in range(10)
    )
    has_leading_zeros = has_both_forms or matches(cells.array, r"^\s*0\d\d+\s*$").any()
    return bool(has_leading_zeros and not matches(cells.array, r"\d[.,]\d").any())


def _are_row_numbers(cells: ColumnEvidence) -> bool:
    """Return whether the values look like row numbers: a run of whole numbers, each used once."""
    values = cells.numbers[0][~np.isnan(cells.numbers[0])]
    if cells.tally.distinct < 20 or (values != np.floor(values)).any():
        return False
    if values.min() >= 1700 and values.max() <= 2100 and re.search(r"(?i)year|yr|season|date", cells.name):
        return False
    is_ascending = bool((np.diff(values) > 0).all())
    is_dense = np.ptp(values) < 1.05 * cells.tally.present
    is_unnamed_first_column = cells.name == "column_1" and np.ptp(values) < 5 * cells.tally.present
    return bool(is_unnamed_first_column or (is_dense and (is_ascending or values.min() in (0, 1))))


def _are_class_numbers(cells: ColumnEvidence) -> bool:
    """Return whether a target's numbers are class ids rather than measurements."""
    tally, values = cells.tally, cells.numbers[0]
    known = ~np.isnan(values)
    distinct = np.unique(values[known])
    rows_per_value = cells.weights[known].sum() / len(distinct)
    if tally.full or (len(distinct) > 2 and rows_per_value < 1.5):
        return False
    if len(distinct) <= 2 or matches(cells.array, r"^\s*0\d+\s*$").any():
        return True
    if (distinct != np.floor(distinct)).any():
        # Section numbers such as 1.1 and 1.10 are equal as numbers, so they cannot be numbers.
        keys = {label_key(cell) for cell, is_known in zip(tally.counts, known, strict=True) if is_known}
        return len(distinct) < len(keys) <= 100 and rows_per_value >= 3
    counts = np.bincount(np.searchsorted(distinct, values[known]), cells.weights[known])
    if _are_counts(cells.name, distinct, counts):
        return False
    is_compact = len(distinct) <= 20 and rows_per_value >= 5 and np.ptp(distinct) < 2 * len(distinct)
    if len(distinct) <= 12 or is_compact or (_CLASS_NAME.search(cells.name) and rows_per_value >= 3):
        return True
    # Class ids run from 0 or 1 without gaps, and unlike counts and ages they do not thin out at one end.
    gapless = distinct[0] in (0, 1) and np.ptp(distinct) == len(distinct) - 1
    return gapless and counts.min() >= max(5, 0.7 * counts.mean())


def _are_counts(name: str, values: np.ndarray, frequencies: np.ndarray) -> bool:
    """Return whether whole numbers are counts: they start at 0 or 1, and get rarer after a single peak."""
    if _CLASS_NAME.search(name) or ID_NAME.search(name) or values[0] < 0:
        return False
    if _COUNT_NAME.search(name):
        return True
    peak = int(frequencies.argmax())
    if len(values) < 4 or values[0] > 1 or values[2] - values[0] > 2 or peak >= len(values) / 2:
        return False
    # A step against the slope is allowed within three standard errors of a Poisson count.
    steps = np.diff(frequencies) * np.where(np.arange(len(frequencies) - 1) < peak, -1, 1)
    is_unimodal = (steps <= 3 * np.sqrt(frequencies[:-1] + frequencies[1:])).all()
    # The fewer the values, the likelier they are classes that were numbered by size.
    max_tail_ratio = 0.01 if len(values) == 4 else 0.05 if len(values) <= 6 else 0.15
    return bool(is_unimodal and frequencies[-1] <= max_tail_ratio * frequencies[peak])
