"""What kind of thing a column holds, judged from its tally."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Literal

import numpy as np
import pyarrow as pa

from paceline.config.reading import ReadOptions
from paceline.data.cells import arrow
from paceline.data.cells.dates import (
    DateFormat,
    gather_order_clues,
    is_placeholder,
    parse_date_or_period,
    parse_dates,
)
from paceline.data.cells.durations import parse_duration, parse_durations
from paceline.data.cells.format_evidence import Clues
from paceline.data.cells.labels import FLAGS, label_key, separator_of
from paceline.data.cells.numbers import (
    NumberFormat,
    gather_decimal_clues,
    parse_number,
    parse_numbers,
)
from paceline.data.cells.text import MISSING_MARKS, matches, present_text
from paceline.data.cells.vectors import numbers_in
from paceline.data.column_formats import fitting_orders, settled_decimal
from paceline.data.profile.contacts import contact_details
from paceline.data.profile.tally import Tally
from paceline.data.read.files import PICTURE_SUFFIXES

DOCUMENT_LENGTH = 600
_PICTURE_PATH = re.compile(rf"(?i)({'|'.join(map(re.escape, PICTURE_SUFFIXES))})(\?\S*)?\s*$")
_PICTURE_BYTES = re.compile(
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
    """Why a column is not an input by default."""

    clause: str
    code: Literal["empty", "constant", "id-like", "personal", "unusable"] = "unusable"


_EMPTY = Flaw("it is empty", "empty")
_NESTED = Flaw("it holds nested values")


@dataclass(frozen=True)
class Inferred:
    type: str
    flaw: Flaw | None = None
    shape: tuple[int, ...] | None = None


class Evidence:
    """The distinct cells of a column, and the ways they can be read. Each is worked out when first needed."""

    def __init__(self, name: str, tally: Tally, options: ReadOptions) -> None:
        self.name, self.tally, self.options = name, tally, options

    @cached_property
    def array(self) -> pa.Array:
        return arrow.strings(list(self.tally.counts))

    @cached_property
    def weights(self) -> np.ndarray:
        return np.fromiter(self.tally.counts.values(), np.int64)

    @cached_property
    def sample(self) -> list[str]:
        """Some distinct cells that are not marks for a missing value."""
        spread = islice(self.tally.counts, 0, None, max(1, len(self.tally.counts) // 200))
        return [cell.strip() for cell in spread if cell.strip().lower() not in MISSING_MARKS]

    @cached_property
    def decimal(self) -> str:
        """With `order`, a first guess, which is only to tell the column's type by."""
        if arrow.is_number(self.tally.kind):
            return "."
        gather_decimal_clues(present_text(self.array), clues := Clues())
        return self.options.decimal or settled_decimal(clues) or "."

    @cached_property
    def order(self) -> str:
        gather_order_clues(present_text(self.array), clues := Clues())
        return self.options.date_order or fitting_orders(clues)[0]

    @cached_property
    def is_clock(self) -> bool:
        """A few times that recur, such as shifts or scores, are names."""
        if pa.types.is_duration(self.tally.kind) or pa.types.is_time(self.tally.kind):
            return True
        some = self.sample[:: max(1, len(self.sample) // 20)]
        varied = self.tally.distinct > min(12, self.tally.present / 2)
        if not varied or sum(parse_duration(cell) is not None for cell in some) <= len(some) / 2:
            return False
        parsed = parse_durations(self.array)
        return self._nearly_all(*parsed) or _vary_beside_words(*parsed)

    @cached_property
    def numbers(self) -> tuple[np.ndarray, np.ndarray]:
        return parse_numbers(self.array, NumberFormat(self.decimal, self.is_clock))

    @cached_property
    def dates(self) -> tuple[np.ndarray, np.ndarray]:
        return parse_dates(self.array, DateFormat(self.order))

    @cached_property
    def separator(self) -> str | None:
        return separator_of(self.tally.counts) or ("json" if arrow.is_list(self.tally.kind) else None)

    @property
    def mean_length(self) -> float:
        return self.tally.characters / max(self.tally.present, 1)

    def are_numbers(self) -> bool:
        some = self.sample[:: max(1, len(self.sample) // 20)]
        likely = any(parse_number(cell, mark) is not None for cell in some for mark in ".,")
        return self.is_clock or (likely and self._nearly_all(*self.numbers))

    def are_numbers_and_words(self) -> bool:
        """Whether the cells are many different numbers and a few words, however common those are."""
        some = self.sample[:: max(1, len(self.sample) // 20)]
        likely = (
            sum(any(parse_number(cell, mark) is not None for mark in ".,") for cell in some) > len(some) / 3
        )
        if not likely or not _vary_beside_words(*self.numbers):
            return False
        words = self.weights[self.numbers[1]]
        are_serials = len(words) > 20 and words.mean() < 2  # as among ticket numbers
        return not are_serials and self.separator in (None, self.decimal)

    def are_dates(self) -> bool:
        some = self.sample[:: max(1, len(self.sample) // 20)]
        # 20240325 is a number unless its column's name says otherwise, and 1.2.10 is a version.
        numbers = all(re.fullmatch(r"-?\d+(\.\d+)?", cell) for cell in some)
        versions = any(re.fullmatch(r"\d\d?\.\d\d?\.\d", cell) for cell in self.sample)
        no_full_year = all(re.fullmatch(r"\d\d?([-./])\d\d?\1\d\d", cell) for cell in some)
        coded = numbers or (no_full_year and _CODE_NAME.search(self.name))
        if not some or versions or (coded and not re.search(r"(?i)date|day|_dt$|^dt", self.name)):
            return False
        formats = [DateFormat(order) for order in ("mdy", "dmy", "ymd")]
        fitting = sum(any(parse_date_or_period(cell, form) is not None for form in formats) for cell in some)
        if fitting <= len(some) / 2 or _are_days_of_months(self.sample):
            return False
        # Among real dates few are impossible, as the season 2012-13 and the part 10-45-12 would be.
        impossible = self.dates[1] & matches(self.array, r"^(\d\d?[-./]\d\d?[-./]\d\d|\d{4}[-/]\d\d)$")
        if impossible.sum() > max(1, 0.02 * len(impossible)):
            return False
        seconds, bad = self.dates
        words = all(map(is_placeholder, self.array.filter(arrow.from_numpy(bad)).to_pylist()))
        return self._nearly_all(seconds, bad) or (words and _vary_beside_words(seconds, bad))

    def _nearly_all(self, values: np.ndarray, bad: np.ndarray) -> bool:
        """A few cells that do not fit are mistakes. A common one, such as "3+" among 1 and 2, is a class."""
        good, wrong = self.weights[~np.isnan(values)], self.weights[bad]
        if len(good) > 20 * len(wrong) or (len(wrong) == 1 == wrong[0] and len(good) > 5):
            return bool(wrong.sum() <= max(1, 0.2 * good.sum()))
        return len(good) > max(10, len(wrong)) and bool(wrong.sum() <= 0.02 * good.sum())


def _vary_beside_words(values: np.ndarray, bad: np.ndarray) -> bool:
    """Up to a dozen different values lose nothing as a category."""
    return int((~np.isnan(values)).sum()) > max(12, 3 * int(bad.sum()))


def _are_days_of_months(sample: list[str]) -> bool:
    """Whether cells such as "Mar-21" hold a day and no year, since their numbers span a month."""
    found = [re.fullmatch(r"[^\W\d]{3,}\.?[-/ ](\d\d?)", cell) for cell in sample]
    days = [int(match[1]) for match in found if match]
    return bool(days) and 1 <= min(days) <= 9 and 28 <= max(days) <= 31


def input_type(cells: Evidence) -> Inferred:
    tally = cells.tally
    if not tally.present or (tally.marked == tally.present and len(tally.counts) == 1):
        return Inferred("category", _EMPTY)
    inferred = _typed(cells) or _spelled(cells)
    flag = inferred.type == "category" and tally.blank  # filled or not is news
    if tally.distinct == 1 and tally.rows > 1 and not flag:
        return Inferred(inferred.type, Flaw("it is constant", "constant"), inferred.shape)
    return inferred


def bookkeeping(cells: Evidence, inferred: Inferred, columns: Sequence[str]) -> Flaw | None:
    """Why a column is the work of the tool that saved the table, and so leaks or is absent later."""
    if cells.name in _LABEL_STUDIO and {"annotation_id", "annotator"} <= set(columns):
        return Flaw("it is Label Studio's own record of the labelling")
    is_lone_unnamed = cells.name == columns[0] == "column_1" and not any(
        n.startswith("column_") for n in columns[1:]
    )
    if not is_lone_unnamed or len(columns) < 2 or cells.tally.distinct < 0.4 * cells.tally.rows:
        return None
    is_whole = inferred.type == "number" and matches(cells.array, r"^\s*\d+\s*$").all()
    is_name = inferred.type in ("category", "text") and _words(cells.sample) < 3
    if is_whole or (is_name and cells.tally.distinct == cells.tally.rows):
        return Flaw("it is id-like: it has no name, as the row names of R and pandas have none", "id-like")
    return None


def target_type(cells: Evidence) -> Inferred:
    tally = cells.tally
    if not tally.counts or tally.samples:
        return Inferred("category", Flaw("it holds arrays or bytes") if tally.present else _EMPTY)
    if arrow.is_list(tally.kind):
        return Inferred("multilabel")
    if cells.are_numbers() and (cells.decimal != "," or cells.separator != ","):
        return Inferred("category" if not cells.is_clock and _are_class_numbers(cells) else "number")
    if cells.separator:
        return Inferred("multilabel")
    if cells.are_numbers_and_words() and np.nan_to_num(cells.numbers[0] % 1).any():
        return Inferred("number")
    if _are_nested(cells.sample) and tally.distinct > 0.5 * tally.present and cells.sample[0][0] == "[":
        return Inferred("text", _NESTED)
    written = tally.distinct > 0.5 * tally.present and tally.distinct > 12 and _words(cells.sample) >= 2.5
    unique = tally.distinct > 0.9 * tally.present and tally.distinct > 100
    return Inferred("text" if written or unique else "category")


def _typed(cells: Evidence) -> Inferred | None:
    """The type of a column of bytes, arrays or lists."""
    tally, kind = cells.tally, cells.tally.kind
    if arrow.is_bytes(kind):
        if sum(bool(_PICTURE_BYTES.match(cell)) for cell in tally.samples) > len(tally.samples) / 2:
            return Inferred("image")
        return Inferred("image", Flaw("it holds bytes that are not a picture file"))
    if arrow.is_tensor(kind):
        return _array_type(tuple(kind.shape))
    if pa.types.is_nested(kind) and not arrow.is_list(kind):
        return Inferred("text", _NESTED)
    if not arrow.is_list(kind):
        return None
    if arrow.is_text(kind.value_type):
        items = sum(length * count for length, count in tally.lengths.items())
        return Inferred("multilabel") if tally.characters < 50 * items + 2 * tally.rows else _text_type(cells)
    lengths = [length for length in tally.lengths if length]
    if arrow.is_number(kind.value_type):
        if len(lengths) == 1:
            return Inferred("vector", shape=(lengths[0],))
        labels = tally.counts and not tally.samples
        return Inferred("multilabel") if labels else Inferred("vector", Flaw("its lists vary in length"))
    try:
        (shape,) = {np.array(cell, np.float32).shape for cell in tally.samples}
    except (ValueError, TypeError):
        return Inferred("text", _NESTED)
    return _array_type(shape)


def _array_type(shape: tuple[int, ...]) -> Inferred:
    pixels = len(shape) == 2 or (len(shape) == 3 and (shape[0] in (1, 3, 4) or shape[-1] in (1, 3, 4)))
    return Inferred("image" if pixels and sorted(shape)[-2] >= 4 else "vector", shape=shape)


def _spelled(cells: Evidence) -> Inferred:
    """The type of a column of text or single values."""
    tally, sample = cells.tally, cells.sample
    unique = tally.distinct >= 0.95 * tally.present and tally.present >= 10
    named_id = unique and bool(ID_NAME.search(cells.name))
    id_like = Flaw("it is id-like: nearly every row has a value of its own", "id-like")
    if sum(bool(_PICTURE_PATH.search(cell)) for cell in sample) > 0.8 * len(sample):
        return Inferred("image")
    if cells.are_dates():
        return Inferred("date")
    if details := contact_details(cells.name, sample):
        return Inferred("category", Flaw(f"it holds {details}, which identify people", "personal"))
    if cells.are_numbers() or cells.are_numbers_and_words():
        if cells.is_clock:
            return Inferred("number")
        if _are_codes(cells):
            return Inferred("category", id_like if unique else None)
        return Inferred("number", id_like if named_id or (unique and _count_rows(cells)) else None)
    if size := _vector_size(sample):
        return Inferred("vector", shape=(size,))
    if _are_nested(sample):
        return Inferred("text", _NESTED)
    words = _words(sample)
    coded = unique and sum(bool(re.search(r"[\d@/]", cell)) for cell in sample) > 0.9 * len(sample)
    if words < 1.5 and (named_id or coded):
        return Inferred("category", id_like)
    if (
        cells.mean_length < 200
        and cells.separator not in (None, FLAGS)
        and (cells.separator in ("json", "|") or words < 8)
    ):
        return Inferred("multilabel")
    repeats = tally.present / tally.distinct
    varied = repeats < 3 or tally.distinct > 1000 or (words >= 5 and tally.distinct > 30)
    if (words >= 2.5 and varied) or (words >= 4 and repeats < 10) or cells.mean_length > 100:
        return _text_type(cells)
    if repeats < 1.5 and tally.distinct > 20:
        if sum(bool(re.search(r"\d", cell)) for cell in sample) > 0.8 * len(sample) and words < 1.5:
            rare = Flaw("it is id-like: most of its codes occur only once", "id-like")
            return Inferred("category", rare if tally.distinct > 0.6 * tally.rows else None)
        return Inferred("text")  # names and single words, which have only their spelling to go by
    return Inferred("category")


def _are_nested(sample: list[str]) -> bool:
    nested = re.compile(r'\{\s*["\'].*:.*\}$|\[\s*[\[{].*\]$', re.DOTALL)
    return bool(sample) and all(map(nested.match, sample))


def _text_type(cells: Evidence) -> Inferred:
    return Inferred("document" if cells.mean_length > DOCUMENT_LENGTH else "text")


def _words(sample: list[str]) -> float:
    """Words in a cell. In scripts without spaces, a word is about two characters."""
    counts = (len(cell.split()) + len(_UNSPACED_SCRIPT.findall(cell)) / 2.5 for cell in sample)
    return sum(counts) / max(len(sample), 1)


def _vector_size(sample: list[str]) -> int:
    sizes = set()
    for cell in sample[:30]:
        numbers = numbers_in(cell)
        if numbers is None or len(numbers) < (2 if cell.startswith("[") else 6):
            return 0
        sizes.add(len(numbers))
    return sizes.pop() if len(sizes) == 1 else 0


def _are_codes(cells: Evidence) -> bool:
    """Whole numbers with leading zeros, as in postcodes, are names. Two digits are padding, as in months."""
    twins = any(f"0{digit}" in cells.tally.counts and str(digit) in cells.tally.counts for digit in range(10))
    padded = twins or matches(cells.array, r"^\s*0\d\d+\s*$").any()
    return bool(padded and not matches(cells.array, r"\d[.,]\d").any())


def _count_rows(cells: Evidence) -> bool:
    """Whether the values are a run of whole numbers, each used once."""
    values = cells.numbers[0][~np.isnan(cells.numbers[0])]
    if cells.tally.distinct < 20 or (values != np.floor(values)).any():
        return False
    if values.min() >= 1700 and values.max() <= 2100 and re.search(r"(?i)year|yr|season|date", cells.name):
        return False
    rising = bool((np.diff(values) > 0).all())
    dense = np.ptp(values) < 1.05 * cells.tally.present
    leading = cells.name == "column_1" and np.ptp(values) < 5 * cells.tally.present
    return bool(leading or (dense and (rising or values.min() in (0, 1))))


def _are_class_numbers(cells: Evidence) -> bool:
    """Whether a target's numbers name classes, and do not measure something."""
    tally, values = cells.tally, cells.numbers[0]
    known = ~np.isnan(values)
    distinct = np.unique(values[known])
    repeats = cells.weights[known].sum() / len(distinct)
    if tally.full or (len(distinct) > 2 and repeats < 1.5):
        return False
    if len(distinct) <= 2 or matches(cells.array, r"^\s*0\d+\s*$").any():
        return True
    if (distinct != np.floor(distinct)).any():
        # Section numbers such as 1.1 and 1.10 are equal as numbers, so they cannot be numbers.
        keys = {label_key(cell) for cell, is_known in zip(tally.counts, known, strict=True) if is_known}
        return len(distinct) < len(keys) <= 100 and repeats >= 3
    counts = np.bincount(np.searchsorted(distinct, values[known]), cells.weights[known])
    if _are_counts(cells.name, distinct, counts):
        return False
    if len(distinct) <= 12 or (len(distinct) <= 20 and repeats >= 5 and np.ptp(distinct) < 2 * len(distinct)):
        return True
    if _CLASS_NAME.search(cells.name) and repeats >= 3:
        return True
    # Class ids run from 0 or 1 without gaps, and unlike counts and ages they do not thin out at one end.
    gapless = distinct[0] in (0, 1) and np.ptp(distinct) == len(distinct) - 1
    return gapless and counts.min() >= max(5, 0.7 * counts.mean())


def _are_counts(name: str, values: np.ndarray, rows: np.ndarray) -> bool:
    """Whether whole numbers count something: they start at 0 or 1, and thin out steadily after one peak."""
    if _CLASS_NAME.search(name) or ID_NAME.search(name) or values[0] < 0:
        return False
    if _COUNT_NAME.search(name):
        return True
    peak = int(rows.argmax())
    if len(values) < 4 or values[0] > 1 or values[2] - values[0] > 2 or peak >= len(values) / 2:
        return False
    # A step against the slope is allowed within three standard errors of a Poisson count.
    steps = np.diff(rows) * np.where(np.arange(len(rows) - 1) < peak, -1, 1)
    is_unimodal = (steps <= 3 * np.sqrt(rows[:-1] + rows[1:])).all()
    # The fewer the values, the likelier they are classes that were numbered by size.
    tail = 0.01 if len(values) == 4 else 0.05 if len(values) <= 6 else 0.15
    return bool(is_unimodal and rows[-1] <= tail * rows[peak])
