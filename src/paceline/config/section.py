"""Define the base class of all config sections, and the common field types."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from paceline.config.user_config import Values

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, lt=1)]


class Section(BaseModel):
    """A section is an immutable, validated group of settings.

    Validation is strict, because lax pydantic accepts `true` as an integer and "nan" as a float. The
    docstring under each field is its only description: the reference page and `init` are generated from it.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False, defer_build=True)

    def plain(self) -> Values:
        """Return the settings as a dict of JSON values."""
        return self.model_dump(mode="json")
