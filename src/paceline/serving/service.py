"""What the server needs from a family of model."""

import math
from typing import Any, Protocol

from paceline.serving.bodies import Body

Json = dict[str, Any]
Answer = Json | Exception


class Service(Protocol):
    routes: dict[str, type[Body]]
    """The body that each of its POST routes takes."""
    batch_rows: int

    def answer(self, bodies: list[Any]) -> list[Answer]:
        """It runs in the server's one working thread. Each request fails alone."""

    def schemas(self) -> tuple[Json, Json]:
        """Of a row, and of its prediction."""

    def form(self) -> Json:
        """What the page needs to lay out its fields."""


def finite(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value


def object_of(properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}
