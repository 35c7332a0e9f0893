"""The values that `tune` may give a setting."""

from typing import Annotated, Any

from pydantic import Field, model_validator

from paceline.config.section import Section
from paceline.config.user_config import Values

Choices = Annotated[list[Any], Field(min_length=1)]


class Range(Section):
    """Numbers between two ends. They are whole if both ends are, and the setting takes no others."""

    low: int | float
    """The least value."""
    high: int | float
    """The greatest value."""
    log: bool = False
    """Draw evenly on a logarithmic scale, as suits a rate or a penalty."""

    @model_validator(mode="after")
    def _is_ordered(self) -> "Range":
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("should have low below high" + ", and above 0 on a log scale" * self.log)
        return self


def by_dotted_key(search: Values, prefix: str = "") -> Values:
    """A key may be written as nested sections too, which is how an override arrives."""
    flat: Values = {}
    for name, value in search.items():
        if isinstance(value, dict) and value and not value.keys() & {"low", "high"}:
            flat |= by_dotted_key(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat
