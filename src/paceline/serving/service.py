"""The interface that the server needs from each family of models, and its OpenAPI description."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Protocol

from paceline import __version__
from paceline.serving.bodies import Body, Limits

_FIELD = {"type": ["string", "null"]}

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


def describe_api(service: Service, name: str, limits: Limits) -> Json:
    """Return the OpenAPI document for a service."""
    (route, body_type), *_ = service.routes.items()
    (row, prediction), request = service.schemas(), body_type.model_json_schema()
    rows, summary = {"type": "array", "items": _refer_to("Row")}, "Add predictions to rows."
    if route == "forecast":
        request["properties"]["history"]["anyOf"][0], summary = rows, "Forecast the steps after each series."
    else:
        request["properties"]["rows"] = rows | {"maxItems": limits.rows}
    stamp = {"model_id": {"type": "string", "description": "A hash of the model that answered."}}
    predictions = object_schema({"predictions": {"type": "array", "items": _refer_to("Prediction")}} | stamp)
    messages = {"type": "array", "items": object_schema({"field": _FIELD, "message": {"type": "string"}})}
    predictions["properties"]["warnings"] = messages
    status = object_schema({"status": {"const": "ok"}} | stamp)
    health = {"200": _describe_response("The model is loaded.", status)}
    paths = {
        f"/{route}": _describe_post(route, summary, request, predictions),
        "/health": {"get": {"operationId": "health", "summary": "Whether it is up.", "responses": health}},
    }
    if prompt := service.routes.get("generate"):
        generated = object_schema({"prompt": {"type": "string"}, "text": {"type": "string"}} | stamp)
        paths["/generate"] = _describe_post(
            "generate", "Continue a prompt.", prompt.model_json_schema(), generated
        )
    error = object_schema({"error": {"type": "string"}, "field": _FIELD})
    error["properties"]["errors"] = messages
    return {
        "openapi": "3.1.0",
        "info": {"title": name, "version": __version__},
        "paths": paths,
        "components": {"schemas": {"Row": row, "Prediction": prediction, "Error": error}},
    }


def _describe_post(name: str, summary: str, request: Json, response: Json) -> Json:
    """Return the OpenAPI path item of a POST route, including its error responses."""
    errors = {
        "400": "The body is not JSON.",
        "408": "The body came too slowly.",
        "413": "The request is over a limit.",
        "422": "A field is missing or wrong.",
        "503": "Too many requests are waiting.",
    }
    responses = {status: _describe_response(cause, _refer_to("Error")) for status, cause in errors.items()}
    return {
        "post": {
            "operationId": name,
            "summary": summary,
            "requestBody": {"required": True, "content": {"application/json": {"schema": request}}},
            "responses": {"200": _describe_response("Done.", response), **responses},
        }
    }


def _describe_response(description: str, schema: Json) -> Json:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _refer_to(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}
