"""The base of every group of settings."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from paceline.config.user_config import Values

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, lt=1)]


class Section(BaseModel):
    """Strict, because lax pydantic takes `true` for an integer and "nan" for a float.

    The docstring under each field is its one description: the reference page and `init` are made from it.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False, defer_build=True)

    def plain(self) -> Values:
        return self.model_dump(mode="json")
