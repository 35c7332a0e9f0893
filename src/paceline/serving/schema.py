"""Build a server's OpenAPI description from its model's columns."""

from paceline import __version__
from paceline.serving.bodies import Limits
from paceline.serving.service import Json, Service, object_schema

_FIELD = {"type": ["string", "null"]}


def describe(service: Service, name: str, limits: Limits) -> Json:
    """Return the OpenAPI document for a service."""
    (row, prediction), request = service.schemas(), service.routes["predict"].model_json_schema()
    request["properties"]["rows"] = {
        "type": "array",
        "items": _make_reference("Row"),
        "maxItems": limits.rows,
    }
    predictions = object_schema({"predictions": {"type": "array", "items": _make_reference("Prediction")}})
    messages = {"type": "array", "items": object_schema({"field": _FIELD, "message": {"type": "string"}})}
    predictions["properties"]["warnings"] = messages
    health = {"200": _describe_response("The model is loaded.", object_schema({"status": {"const": "ok"}}))}
    paths = {
        "/predict": _describe_post("predict", "Add predictions to rows.", request, predictions),
        "/health": {"get": {"operationId": "health", "summary": "Whether it is up.", "responses": health}},
    }
    if prompt := service.routes.get("generate"):
        generated = object_schema({"prompt": {"type": "string"}, "text": {"type": "string"}})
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
    responses = {
        status: _describe_response(cause, _make_reference("Error")) for status, cause in errors.items()
    }
    return {
        "post": {
            "operationId": name,
            "summary": summary,
            "requestBody": {"required": True, "content": {"application/json": {"schema": request}}},
            "responses": {"200": _describe_response("Done.", response), **responses},
        }
    }


def _describe_response(description: str, schema: Json) -> Json:
    """Return an OpenAPI response object with a JSON body."""
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _make_reference(name: str) -> Json:
    """Return an OpenAPI `$ref` to a named schema."""
    return {"$ref": f"#/components/schemas/{name}"}
