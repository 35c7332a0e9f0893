"""Define the settings of a forecast."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from paceline.config.section import Section

WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
UNITS = {
    "second": ("second", 1),
    "minute": ("second", 60),
    "hour": ("second", 3_600),
    "day": ("second", 86_400),
    "week": ("second", 604_800),
    "month": ("month", 1),
    "quarter": ("month", 3),
    "year": ("month", 12),
    "unit": ("number", 1),
}
"""Each unit of a step, as a multiple of the unit in which its times are counted."""

ForecastMember = Literal[
    "naive", "seasonal_naive", "average", "ets", "theta", "mstl", "linear", "network", "trees"
]


def parse_step(text: str) -> tuple[str, int]:
    """Return a step's base unit and its length in that unit. For working days, the unit lists them."""
    days = WEEKDAYS[:5] if text in ("business day", "1 business day") else text.split()
    if len(set(days)) > 1 and set(days) <= set(WEEKDAYS):
        return " ".join(day for day in WEEKDAYS if day in days), 1
    if (match := re.fullmatch(r"([1-9]\d{0,8})? ?([a-z]+?)s?", text)) and match[2] in UNITS:
        return UNITS[match[2]][0], UNITS[match[2]][1] * int(match[1] or 1)
    raise ValueError('should be a step such as "15 minutes", "day", "business day", "week" or "month"')


def _validate_step(text: str) -> str:
    parse_step(text)
    return text


class ForecastSettings(Section):
    """A forecast of the target's next steps along `data.time`. Its `inputs` are the known-ahead columns."""

    horizon: Annotated[int, Field(ge=1, le=2_000)]
    """The number of steps to forecast."""
    series: list[str] = Field(default_factory=list)
    """The columns that tell the series apart. Without any, the file is one series."""
    step: Annotated[str, AfterValidator(_validate_step)] | None = None
    """The time between rows: a number of seconds, minutes, hours, days, weeks, months, quarters or years,
    `business day`, a list of working days such as `Tue Wed Thu Fri Sat`, or `1 unit` if the times are whole
    numbers. By default it is found from the dates."""
    seasons: Annotated[list[Annotated[int, Field(ge=2, le=20_000)]], Field(max_length=2)] | None = None
    """The lengths in steps of up to two seasons, such as `[24, 168]`. The shorter scales MASE. By default
    they are the day, week or year that the history covers."""
    gaps: Literal["missing", "zero"] | None = None
    """What an absent row means. With `zero`, each series also runs on to the file's last date. By default it
    is `zero` if the file has no zeros and its gaps lie among values close to zero."""
    combine: Literal["sum", "mean"] | None = None
    """Combine the rows of a series that fall within one step, as a list of transactions needs."""
    static: list[str] | None = None
    """Columns that describe a series, such as its region. By default, those that are constant in each."""
    members: Annotated[list[ForecastMember], Field(min_length=1)] | None = None
    """The models in the ensemble. By default they depend on the preset."""
    backtests: Annotated[int, Field(ge=1, le=100)] | None = None
    """The number of origins from which the past is forecast, to weight and score the members. By default,
    more if there are few series."""
    effort: Annotated[float, Field(ge=0.01, le=100)] = 1.0
    """A multiplier for the training examples, steps and boosting rounds of the global members."""
