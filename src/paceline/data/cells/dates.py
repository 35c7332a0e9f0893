"""Parse dates and times in common formats, and infer their time zone. A time without one is taken as UTC."""

import contextlib
import datetime
import re
import zoneinfo
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from paceline.data.cells import arrow
from paceline.data.cells.format_evidence import FormatEvidence
from paceline.data.cells.numbers import WordPolicy
from paceline.data.cells.text import Parsed, as_text, clean_cells, matches, parse_distinct

_MONTH_NAMES = (
    "january januar janvier enero gennaio janeiro januari",
    "february februar février febrero febbraio fevereiro februari",
    "march märz mars marzo março maart mrz mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august août agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember décembre diciembre dicembre dezembro",
)
_MONTHS = {
    name[:length]: month
    for month, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for length in (3, 4, None)
}
_ZONE_OFFSETS: dict[str, float] = {
    "z": 0, "ut": 0, "utc": 0, "gmt": 0,
    "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "msk": 3, "sast": 2,
    "ist": 5.5, "sgt": 8, "hkt": 8, "jst": 9, "kst": 9,
    "awst": 8, "acst": 9.5, "acdt": 10.5, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13,
    "est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7,
    "ast": -4, "adt": -3, "akst": -9, "akdt": -8, "hst": -10, "brt": -3,
}  # fmt: skip
_ZONE_NAMES = "|".join(sorted(_ZONE_OFFSETS, key=len, reverse=True))
_TIME = re.compile(
    r"(?:t|,? +(?:at |- )?)(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?(?:([ap])\.?m\.?)?"
    rf" ?({_ZONE_NAMES})? ?(?:([-+])(\d\d?):?(\d\d)?(?!\d))?(?: ?\([^()]+\)$|\[[\w/+-]+\]$)?"
)
_TIME_WITH_ZONE = (
    rf"(?i)(\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\pZ?[ap]\.?m\.?)?)"
    rf"(?: ?(?:{_ZONE_NAMES}))?(?: ?[-+]\d\d?:?\d?\d?)?"
)
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +")
_YEAR_FIRST = re.compile(
    r"(\d{4}) ?[-/.年년] ?(\d\d?) ?[-/.月월] ?(\d\d?)[日일.]?|((?:19|20)\d\d)(\d\d)(\d\d)"
)
_YEAR_MONTH = re.compile(r"((?:19|20)\d\d)[-/](\d\d)")
_NUMERIC = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)")
_WORDS = re.compile(r"(\d+)(?:st|nd|rd|th|er)?|([^\W\d]+)|[-/., ']+|(.)")
_YEAR = r"(?P<year>(?:1[6-9]|2[01])\d\d)"
_ANY_YEAR = r"(?P<year>(?:1[6-9]|2[01])?\d\d)"
_PERIODS = [
    re.compile(pattern)
    for pattern in (
        rf"(?:[fc]y ?)?{_YEAR}[-/ _.:]*(?P<unit>[qhmw])(?P<number>\d\d?)",
        rf"(?:[fc]y ?)?{_ANY_YEAR}[-/ ]?(?P<unit>q)(?P<number>\d)",
        rf"(?P<unit>[qhw])(?P<number>\d\d?)[-/ ,]+(?:[fc]y ?)?{_YEAR}",
        rf"(?P<unit>q)(?P<number>\d)[-/ '’]+(?:[fc]y ?)?{_ANY_YEAR}",
        rf"(?P<number>\d)(?P<unit>q)[- '’]*{_ANY_YEAR}",
        rf"(?P<number>\d\d?)[-/](?P<unit>){_YEAR}",
        rf"(?P<unit>[^\W\d]{{3,}})\.?[-/ '’]+(?P<number>){_ANY_YEAR}",
    )
]
# A spreadsheet's date becomes a serial day number when it loses its cell format. These span 1954 to 2091.
_SERIAL = re.compile(r"[2-6]\d{4}(?:[.,]\d+)?")
_SERIAL_OF_1970 = 25_569
_DAY_RANGE = re.compile(r"(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d")  # This is how pandas writes a week.
_MONTHS_PER_PERIOD = {"": 1, "m": 1, "q": 3, "h": 6}
_BIRTH_NAME = re.compile(r"(?i)birth|born|(^|[\W_])(dob|bday)|geburt|geboorte|naissance|nacimiento|nasci")
POSIX_LAST_YEAR = 2068
ORDERS = {"mdy": "month first", "dmy": "day first", "ymd": "year first"}
_EPOCH = datetime.date(1970, 1, 1).toordinal()

HOUR = 3_600
_CHECKED_TIMES = 200


@dataclass(frozen=True)
class DateFormat:
    """The settings that resolve ambiguous dates in a column."""

    order: str = "mdy"  # This applies to dates such as 01/02/03. Other formats are unambiguous.
    last_year: int = POSIX_LAST_YEAR  # A two-digit year falls in the hundred years that end here.
    words: WordPolicy = "refuse"


def parse_dates(array: pa.Array, format: DateFormat, missing: Sequence[str] = ()) -> Parsed:
    """Parse dates into seconds since 1970."""
    text = clean_cells(array, missing, marks=True)
    for timestamp_type in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with contextlib.suppress(pa.ArrowInvalid):
            microseconds = text.cast(timestamp_type).cast(pa.int64()).cast(pa.float64(), safe=False)
            return arrow.to_numpy(microseconds, fill=np.nan) / 1e6, np.zeros(len(text), bool)

    def parse(cell: str) -> float | None:
        if _SERIAL.fullmatch(cell):
            return round((float(cell.replace(",", ".")) - _SERIAL_OF_1970) * 86400, 0)
        return parse_date_or_period(cell, format)

    return parse_distinct(text, parse)


def drop_time_zones(array: pa.Array) -> pa.Array:
    """Drop the time zone from each cell, which leaves the local time as it was written."""
    if not pa.types.is_timestamp(array.type):
        return pc.replace_substring_regex(as_text(array), _TIME_WITH_ZONE, r"\1")
    with contextlib.suppress(pa.ArrowInvalid):  # This machine may not know the zone.
        return pc.local_timestamp(array)
    return array


def have_zones(array: pa.Array) -> np.ndarray:
    """Return a mask of the cells that specify a time zone."""
    if pa.types.is_timestamp(array.type):
        return np.full(len(array), bool(array.type.tz))
    return arrow.to_numpy(pc.not_equal(as_text(array), drop_time_zones(array)))


def is_placeholder(text: str) -> bool:
    """Return whether a cell in a date column stands for no date, as "pending" and "0000-00-00" do."""
    return not re.search(r"[1-9]", text)


def choose_last_year(name: str, text: pa.Array, seconds: np.ndarray) -> int:
    """Return the last year of the 100-year window for two-digit years, centred on a column's dates.

    `seconds` are the cells as read by POSIX's rule. Where they have two-digit years, those from the present
    on stay in the future up to the widest gap between them, and the rest go back a century.
    """
    is_valid = ~np.isnan(seconds)
    times = seconds[is_valid].astype(np.int64).astype("datetime64[s]")
    years = times.astype("datetime64[Y]").astype(int) + 1970
    is_short = ~matches(text, r"(^|[^\d.]|\d\.\d\d?\.)[12]\d{3}")[is_valid] & (years > 1968) & (years < 2069)
    if is_short.any():
        years, this_year = years[is_short], datetime.date.today().year
        edges = np.unique([this_year, *years[years > this_year], POSIX_LAST_YEAR + 1])
        last = this_year if _BIRTH_NAME.search(name) else edges[np.diff(edges).argmax()]
        years = np.where(years > last, years - 100, years)
    # Years such as 1900 and 9999 mostly stand for "unknown" and "never".
    if not len(years := years[(years > 1900) & (years < 2099)]):
        return POSIX_LAST_YEAR
    return int(max((years.min() + years.max()) // 2 + 50, years.max()))


def parse_date_or_period(text: str, format: DateFormat) -> float | None:
    """Return the seconds since 1970 of a date, or of the first day of a period such as 2021Q1 or Mar-21."""
    if week := _DAY_RANGE.fullmatch(text):
        text = week[1]
    if (seconds := parse_date(text, format.order, format.last_year)) is not None or len(text) > 20:
        return seconds
    text = " ".join(text.lower().split())
    if not (match := next(filter(None, (pattern.fullmatch(text) for pattern in _PERIODS)), None)):
        return None
    year, unit, number = _expand_year(match["year"], format.last_year), match["unit"], match["number"]
    try:
        if unit == "w":
            start = datetime.date.fromisocalendar(year, int(number), 1)
        else:
            month = (int(number) - 1) * _MONTHS_PER_PERIOD[unit] + 1 if number else _MONTHS.get(unit, 0)
            start = datetime.date(year, month, 1)
    except ValueError:
        return None
    return (start.toordinal() - _EPOCH) * 86400.0


def parse_date(text: str, order: str, last_year: int = POSIX_LAST_YEAR) -> float | None:
    """Return one date as seconds since 1970, or None if the text is not a valid date."""
    if not 6 <= len(text) <= 90:
        return None
    text = _WEEKDAY.sub("", " ".join(text.lower().split()))
    seconds: float | None = 0.0
    if time := _TIME.search(text):
        seconds = _parse_time(time)
        text = f"{text[: time.start()]} {text[time.end() :]}".strip()
    if seconds is None or not (day := _parse_day(text, order, last_year)):
        return None
    try:
        return (datetime.date(*day).toordinal() - _EPOCH) * 86400 + seconds
    except (ValueError, OverflowError):
        return None


def gather_order_evidence(text: pa.Array, clues: FormatEvidence) -> None:
    """Add to `clues` the number of cells that parse under each order of day, month and year."""
    numeric = matches(text, r"^([A-Za-z]+,? )?\d\d?[-/.] ?\d\d?[-/.] ?\d\d")
    if not numeric.any():
        return
    clues.present += len(text) - text.null_count
    days = pc.replace_substring_regex(text.filter(arrow.from_numpy(numeric)), r"[ T,]+\d\d?:.*", "")
    for cell, count in zip(*(part.to_pylist() for part in pc.value_counts(days).flatten()), strict=True):
        clues.add(cell, count, {order: parse_date(cell, order) for order in ORDERS})


def _parse_time(time: re.Match[str]) -> float | None:
    """Return a matched time as seconds after midnight UTC, or None if it is out of range."""
    hour, minute, second = int(time[1]), int(time[2]), float((time[3] or "0").replace(",", "."))
    if hour > (12 if time[4] else 24) or minute > 59 or second >= 61:
        return None
    if time[4]:
        hour = hour % 12 + (12 if time[4] == "p" else 0)
    offset = _ZONE_OFFSETS.get(time[5], 0) * 60
    if time[6]:
        offset = (int(time[7]) * 60 + int(time[8] or 0)) * (-1 if time[6] == "-" else 1)
    return (hour * 60 + minute - offset) * 60 + second


def _parse_day(text: str, order: str, last_year: int) -> tuple[int, int, int] | None:
    """Return the year, month and day of a date without a time, or None if no format matches."""
    if match := _YEAR_FIRST.fullmatch(text):
        year, month, day = (int(part) for part in match.groups() if part)
        return year, month, day
    if match := _YEAR_MONTH.fullmatch(text):
        return int(match[1]), int(match[2]), 1
    if match := _NUMERIC.fullmatch(text):
        if order == "ymd" and len(match[4]) == 4:
            return None
        parts = dict(zip(order, (match[1], match[3], match[4]), strict=True))
        return _expand_year(parts["y"], last_year), int(parts["m"]), int(parts["d"])
    return _parse_day_with_month_name(text, last_year)


def _parse_day_with_month_name(text: str, last_year: int) -> tuple[int, int, int] | None:
    """Return the year, month and day of a date such as "3 March 2021", or None."""
    tokens = _WORDS.findall(text)
    digits = [token[0] for token in tokens if token[0]]
    words = [token[1] for token in tokens if token[1] not in ("", "of", "de")]
    if any(token[2] for token in tokens) or len(words) != 1 or words[0] not in _MONTHS:
        return None
    if len(digits) == 1 and len(digits[0]) == 4:
        return int(digits[0]), _MONTHS[words[0]], 1
    if len(digits) != 2:
        return None
    day, year = reversed(digits) if len(digits[0]) == 4 else digits
    return (_expand_year(year, last_year), _MONTHS[words[0]], int(day)) if len(year) in (2, 4) else None


def _expand_year(digits: str, last_year: int) -> int:
    """Return the full year. Two digits fall in the hundred years that end at `last_year`."""
    year = int(digits)
    return year if len(digits) > 2 else last_year - (last_year - year) % 100


def find_zone(instants: np.ndarray, offsets: np.ndarray) -> str | None:
    """Return a zone that has these offsets from UTC at these instants, or None. Both are in seconds."""
    distinct = np.unique(offsets)
    if len(distinct) == 1:
        hours, minutes = divmod(abs(int(distinct[0])) // 60, 60)
        return f"{'-' if distinct[0] < 0 else '+'}{hours:02}:{minutes:02}"
    if len(distinct) != 2 or np.ptp(distinct) > HOUR:
        return None
    # The times on both sides of each change of the clocks tell zones apart best.
    order = np.argsort(instants)
    changes = np.flatnonzero(np.diff(offsets[order]))[:_CHECKED_TIMES]
    spaced = np.linspace(0, len(order) - 1, _CHECKED_TIMES).astype(int)
    rows = order[np.concatenate([changes, changes + 1, spaced])]
    epoch = datetime.datetime.fromtimestamp(0, datetime.UTC)
    with contextlib.suppress(OverflowError):  # A placeholder date in the year 1 or 9999 overflows.
        times = [epoch + datetime.timedelta(seconds=instant) for instant in instants[rows].tolist()]
        expected_offsets = [datetime.timedelta(seconds=offset) for offset in offsets[rows].tolist()]
        for name in sorted(name for name in zoneinfo.available_timezones() if "/" in name):
            zone, pairs = zoneinfo.ZoneInfo(name), zip(times, expected_offsets, strict=True)
            if all(time.astimezone(zone).utcoffset() == offset for time, offset in pairs):
                return name
    return None


def to_local_time(instants: np.ndarray, zone: str) -> np.ndarray | None:
    """Return the zone's local times in seconds, or None if this machine does not know the zone."""
    whole_seconds = np.floor(instants)
    times = arrow.from_numpy(whole_seconds.astype(np.int64)).cast(pa.timestamp("s", zone))
    try:
        return arrow.to_numpy(pc.local_timestamp(times).cast(pa.int64())) + (instants - whole_seconds)
    except pa.ArrowInvalid:
        return None
