"""The routes."""

import functools
import json
from collections.abc import Callable
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from paceline.errors import shorten
from paceline.serving import page, schema
from paceline.serving.batching import Batcher
from paceline.serving.bodies import Limits, Refusal, parse
from paceline.serving.language import LanguageService
from paceline.serving.rows import RowService
from paceline.serving.service import Service

_SERVICES: dict[str, Callable[[Any], Service]] = {"rows": RowService, "language": LanguageService}
_ROUTES = "POST /predict, POST /generate, GET /health, GET /openapi.json and GET /"


def build_app(model: Any, name: str, limits: Limits) -> FastAPI:
    # FastAPI's own documentation pages load scripts from other sites.
    app = FastAPI(openapi_url=None, docs_url=None, redoc_url=None)
    service = _SERVICES[model.saved.kind](model)
    description, (html, policy) = schema.describe(service, name, limits), page.render(service, name)
    batcher = Batcher(service.answer, service.batch_rows)

    async def answer(route: str, request: Request) -> Response:
        if route not in service.routes:
            raise Refusal(None, "This is not a language model, so it generates nothing. Use /predict.", 404)
        content = await _content(request, limits.body_bytes)
        body = parse(content, service.routes[route], limits)
        return _json(await batcher.submit(body, len(getattr(body, "rows", ())), len(content)))

    # These read their own bodies, and a plain route spares each request FastAPI's search for parameters.
    for route in ("predict", "generate"):
        app.add_route(f"/{route}", functools.partial(answer, route), ["POST"], route)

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
