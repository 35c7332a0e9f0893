"""The routes."""

import functools
import json
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from paceline.errors import shorten
from paceline.language.trained import LanguageModel
from paceline.rows.trained import RowModel
from paceline.serving import page, schema
from paceline.serving.answers import answer_rows, answer_text
from paceline.serving.batching import Batcher
from paceline.serving.bodies import AskedRows, Body, Limits, Prompt, Refusal, Rows, parse

BATCH_ROWS = 256
_ROUTES = "POST /predict, POST /generate, GET /health, GET /openapi.json and GET /"


def build_app(model: RowModel | LanguageModel, name: str, limits: Limits) -> FastAPI:
    # FastAPI's own documentation pages load scripts from other sites.
    app = FastAPI(openapi_url=None, docs_url=None, redoc_url=None)
    description, (html, policy) = schema.describe(model, name, limits), page.render(model, name)
    if is_language := isinstance(model, LanguageModel):
        batcher = Batcher(functools.partial(answer_text, model), rows=1)
    else:
        batcher = Batcher(functools.partial(answer_rows, model), BATCH_ROWS)

    async def answer(request: Request, kind: type[Body]) -> Response:
        content = await _content(request, limits.body_bytes)
        body = parse(content, kind, limits)
        return _json(await batcher.submit(body, len(getattr(body, "rows", ())), len(content)))

    async def predict(request: Request) -> Response:
        return await answer(request, Rows if is_language else AskedRows)

    async def generate(request: Request) -> Response:
        if not is_language:
            raise Refusal(None, "This is not a language model, so it generates nothing. Use /predict.", 404)
        return await answer(request, Prompt)

    # These read their own bodies, and a plain route spares each request FastAPI's search for parameters.
    app.add_route("/predict", predict, ["POST"])
    app.add_route("/generate", generate, ["POST"])

    @app.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> Response:
        return _json({"status": "ok"})

    @app.get("/openapi.json")
    async def openapi() -> Response:
        return _json(description)

    @app.get("/")
    async def try_it() -> Response:
        return Response(html.encode(errors="replace"), 200, {"Content-Security-Policy": policy}, "text/html")

    @app.exception_handler(Refusal)
    async def refuse(request: Request, refusal: Refusal) -> Response:
        return _json({"error": str(refusal), "field": refusal.field}, refusal.status)

    @app.exception_handler(HTTPException)
    async def misdirected(request: Request, error: HTTPException) -> Response:
        cause = f"There is no {request.method} {shorten(request.scope['path'])}. The routes are {_ROUTES}."
        return _json({"error": cause, "field": None}, error.status_code, error.headers)

    @app.exception_handler(Exception)
    async def fail(request: Request, error: Exception) -> Response:
        return _json(
            {"error": "The model failed on this request. The server's log says why.", "field": None}, 500
        )

    return app


async def _content(request: Request, limit: int) -> bytes:
    """A body need not state its length, so it is counted as it comes."""
    too_large = Refusal(None, f"The body is over the limit of {limit:,} bytes. Send less at a time.", 413)
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    content = bytearray()
    try:
        async for part in request.stream():
            content += part
            if len(content) > limit:
                raise too_large
    except ClientDisconnect:
        raise Refusal(None, "The body was cut short. Send it again.", 400) from None
    return bytes(content)


def _json(value: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(json.dumps(value, allow_nan=False), status, headers, "application/json")
