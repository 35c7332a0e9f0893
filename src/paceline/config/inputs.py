"""Settings of the columns that a model reads."""

from typing import Annotated, Literal

from pydantic import Field

from paceline.config.encoders import Custom, Hierarchical, Ngrams, TextEncoder
from paceline.config.section import Count, Section


class TextInput(Section):
    """Text in any script."""

    type: Literal["text"] = "text"
    lowercase: bool = True
    """Ignore case."""
    encoder: TextEncoder = Field(default_factory=Ngrams)


class DocumentInput(Section):
    """Text of many sentences. It differs from `text` in its default encoder."""

    type: Literal["document"] = "document"
    lowercase: bool = True
    """Ignore case."""
    encoder: TextEncoder = Field(default_factory=Hierarchical)


class NumberInput(Section):
    """A number, seen as its rank among the training values and as a standard score."""

    type: Literal["number"] = "number"


class DateInput(Section):
    """A date or time, seen as the moment, the day of the year, the weekday and the time of day."""

    type: Literal["date"] = "date"


class CategoryInput(Section):
    """One of a set of values."""

    type: Literal["category"] = "category"
    min_count: Count = 2
    """Values that are rarer than this in training share one vector with unseen values."""


class VectorInput(Section):
    """A list of numbers of the same length in every row."""

    type: Literal["vector"] = "vector"
    encoder: Custom | None = None
    """By default the standardised numbers go straight to the trunk."""


Input = Annotated[
    TextInput | DocumentInput | NumberInput | DateInput | CategoryInput | VectorInput,
    Field(discriminator="type"),
]


class Trunk(Section):
    """The layers that all heads share."""

    hidden: list[Count] = Field(default_factory=list)
    """The widths of the layers. With none, the heads read the encoders directly."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Dropout before each head and between layers."""
    members: Count = 1
    """Members of a cheap ensemble: they share the layers' weights, and each has its own scales and heads."""
    number_bins: Count = 32
    """The pieces of the piecewise-linear curve that embeds each number."""
    column_width: Count = 8
    """The width of the vector for each number or category."""
