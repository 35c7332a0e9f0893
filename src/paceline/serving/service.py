"""Define the interface that the server needs from each family of models."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Protocol

from paceline.serving.bodies import Body

Json = dict[str, Any]
Answer = list[Any] | Exception
Submit = Callable[[Any, int, bool], Awaitable[list[Any]]]
"""This takes a job, its number of rows and whether it is slow, and returns the job's result."""


class Service(Protocol):
    """A service adapts one family of models to the server."""

    routes: dict[str, type[Body]]
    """This maps each POST route to the type of its body."""
    batch_rows: int

    async def respond(self, body: Any, submit: Submit) -> Json | AsyncIterator[Json]:
        """Return the reply to a request, or a stream of events.

        The work is submitted in short jobs, so that other requests get their turn and it can be cancelled
        halfway.
        """

    def answer(self, jobs: list[Any]) -> list[Answer]:
        """Run jobs on the server's single worker thread, and return a result or an exception for each."""

    def schemas(self) -> tuple[Json, Json]:
        """Return the JSON schemas of an input row and of its prediction."""

    def form(self) -> Json:
        """Return what the demo page needs: its `fields`, `heads`, an `example`, and the options to send."""


def finite_or_none(value: Any) -> Any:
    """Replace NaN and infinity, which JSON lacks, with None."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


def object_schema(properties: Json) -> Json:
    """Return the JSON schema of an object that requires all of `properties`."""
    return {"type": "object", "properties": properties, "required": list(properties)}
