"""Define the hyperparameter search space of `tune`."""

from typing import Annotated, Any

from pydantic import Field, model_validator

from paceline.config.section import Section
from paceline.config.user_config import Values

Choices = Annotated[list[Any], Field(min_length=1)]


class Range(Section):
    """A range of numbers. Only integers are tried if both bounds are integers and the setting needs one."""

    low: int | float
    """The lower bound."""
    high: int | float
    """The upper bound."""
    log: bool = False
    """Sample log-uniformly, as suits a learning rate or a penalty."""

    @model_validator(mode="after")
    def _validate_bounds(self) -> "Range":
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("should have low below high" + ", and above 0 on a log scale" * self.log)
        return self


def flatten_search_space(search: Values, prefix: str = "") -> Values:
    """Flatten a search space to dotted keys, since an override arrives as nested sections."""
    flat: Values = {}
    for name, value in search.items():
        if isinstance(value, dict) and value and not value.keys() & {"low", "high"}:
            flat |= flatten_search_space(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat
