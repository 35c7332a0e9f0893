"""The OpenAPI description of a server, made from its model's columns."""

from paceline import __version__
from paceline.serving.bodies import Limits
from paceline.serving.service import Json, Service, object_of

_FIELD = {"type": ["string", "null"]}


def describe(service: Service, name: str, limits: Limits) -> Json:
    (row, prediction), request = service.schemas(), service.routes["predict"].model_json_schema()
    request["properties"]["rows"] = {"type": "array", "items": _reference("Row"), "maxItems": limits.rows}
    predictions = object_of({"predictions": {"type": "array", "items": _reference("Prediction")}})
    remarks = {"type": "array", "items": object_of({"field": _FIELD, "message": {"type": "string"}})}
    predictions["properties"]["warnings"] = remarks
    health = {"200": _response("The model is loaded.", object_of({"status": {"const": "ok"}}))}
    paths = {
        "/predict": _post("predict", "Add predictions to rows.", request, predictions),
        "/health": {"get": {"operationId": "health", "summary": "Whether it is up.", "responses": health}},
    }
    if prompt := service.routes.get("generate"):
        written = object_of({"prompt": {"type": "string"}, "text": {"type": "string"}})
        paths["/generate"] = _post("generate", "Continue a prompt.", prompt.model_json_schema(), written)
    error = object_of({"error": {"type": "string"}, "field": _FIELD})
    error["properties"]["errors"] = remarks
    return {
        "openapi": "3.1.0",
        "info": {"title": name, "version": __version__},
        "paths": paths,
        "components": {"schemas": {"Row": row, "Prediction": prediction, "Error": error}},
    }


def _post(name: str, summary: str, request: Json, answer: Json) -> Json:
    refusals = {
        "400": "The body is not JSON.",
        "408": "The body came too slowly.",
        "413": "The request is over a limit.",
        "422": "A field is missing or wrong.",
        "503": "Too many requests are waiting.",
    }
    responses = {status: _response(cause, _reference("Error")) for status, cause in refusals.items()}
    return {
        "post": {
            "operationId": name,
            "summary": summary,
            "requestBody": {"required": True, "content": {"application/json": {"schema": request}}},
            "responses": {"200": _response("Done.", answer), **responses},
        }
    }


def _response(description: str, schema: Json) -> Json:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _reference(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}
