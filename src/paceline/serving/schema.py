"""The OpenAPI description of a server, made from its model's columns."""

from importlib import metadata
from typing import Any

import numpy as np

from paceline.language.trained import LanguageModel
from paceline.rows.heads.classes import CategoryLabels
from paceline.rows.inputs.category import Categories
from paceline.rows.inputs.number import Vectors
from paceline.rows.trained import Asked, RowModel
from paceline.serving.bodies import AskedRows, Limits, Prompt, Rows

LISTED_VALUES = 200
_JSON_TYPES = {str: "string", int: "integer", float: "number"}
_INPUTS: dict[str, dict[str, Any]] = {
    "number": {"type": ["number", "string", "null"], "description": 'A number, or a text such as "$1,200".'},
    "date": {"type": ["string", "null"], "description": 'A date or time, such as "2024-03-31 14:00".'},
    "category": {"type": ["string", "number", "boolean", "null"], "description": "One value. It may be new."},
    "vector": {"type": ["array", "string", "null"], "description": "A list of numbers."},
    "image": {
        "type": ["string", "null"],
        "contentEncoding": "base64",
        "description": "A picture file's bytes.",
    },
}
_TEXT = {"type": ["string", "null"], "description": "Text."}

Schema = dict[str, Any]


def describe(model: RowModel | LanguageModel, name: str, limits: Limits) -> Schema:
    is_language = isinstance(model, LanguageModel)
    row, prediction = _of_rows(model) if isinstance(model, RowModel) else _of_language()
    request = (Rows if is_language else AskedRows).model_json_schema()
    request["properties"]["rows"] = {"type": "array", "items": _reference("Row"), "maxItems": limits.rows}
    predictions = _object({"predictions": {"type": "array", "items": _reference("Prediction")}})
    health = {"200": _response("The model is loaded.", _object({"status": {"const": "ok"}}))}
    paths = {
        "/predict": _post("predict", "Add predictions to rows.", request, predictions),
        "/health": {"get": {"operationId": "health", "summary": "Whether it is up.", "responses": health}},
    }
    if is_language:
        written = _object({"prompt": {"type": "string"}, "text": {"type": "string"}})
        paths["/generate"] = _post("generate", "Continue a prompt.", Prompt.model_json_schema(), written)
    error = _object({"error": {"type": "string"}, "field": {"type": ["string", "null"]}})
    return {
        "openapi": "3.1.0",
        "info": {"title": name, "version": metadata.version("paceline")},
        "paths": paths,
        "components": {"schemas": {"Row": row, "Prediction": prediction, "Error": error}},
    }


def _of_rows(model: RowModel) -> tuple[Schema, Schema]:
    layout = model._layout
    inputs = {name: dict(_INPUTS.get(own.type, _TEXT)) for name, own in model._config.inputs.items()}
    for name, codec in layout.of_kind(Categories).items():
        inputs[name]["examples"] = codec.values[:LISTED_VALUES]
    for name, codec in layout.of_kind(Vectors).items():
        inputs[name]["description"] = f"A list of {len(codec.means):,} numbers."
    added: Schema = {
        n: {"type": [_JSON_TYPES[kind], "null"]} for n, kind in model._added_columns(Asked()).items()
    }
    for name, codec in layout.heads.items():
        if isinstance(codec, CategoryLabels):
            added[f"{name}_predicted"]["enum"] = [*codec.spell(np.arange(len(codec.classes))), None]
    return _object(inputs), _object(added) | {"description": "The row's own fields come back too."}


def _of_language() -> tuple[Schema, Schema]:
    token = {
        "row": {"type": "integer", "description": "The row that this token is from, counted from 0."},
        "token": {"type": "string"},
        "predicted": {"type": "string"},
        "log_probability": {"type": ["number", "null"]},
    }
    return _object({"text": {"type": "string"}}), _object(token)


def _post(name: str, summary: str, request: Schema, answer: Schema) -> Schema:
    refusals = {
        "400": "The body is not JSON.",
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


def _response(description: str, schema: Schema) -> Schema:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _object(properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _reference(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}
