"""Define the server's routes."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Callable
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from paceline.errors import shorten
from paceline.serving import page, transfer
from paceline.serving.batching import Batcher
from paceline.serving.bodies import Body, Limits, RequestError, parse
from paceline.serving.forecast import ForecastService
from paceline.serving.language import LanguageService
from paceline.serving.rows import RowService
from paceline.serving.service import Json, Service, describe_api

_SERVICES: dict[str, Callable[[Any, Limits], Service]]
_SERVICES = {"rows": RowService, "language": LanguageService, "forecast": ForecastService}
_WRONG_ROUTES = {
    "predict": "This model forecasts series, so it predicts no single rows.",
    "generate": "This is not a language model, so it generates nothing.",
    "forecast": "This model was not trained with a horizon, so it forecasts nothing.",
}
_MAX_SMALL_BODY_VALUES = 1_000
_ROUTES = "POST /predict, POST /forecast, POST /generate, GET /health, GET /openapi.json and GET /"


def build_app(model: Any, name: str, limits: Limits) -> FastAPI:
    """Return the FastAPI app that serves a trained model, with its OpenAPI description and demo page."""
    # FastAPI's own documentation pages load scripts from other sites.
    app = FastAPI(openapi_url=None, docs_url=None, redoc_url=None)
    service = _SERVICES[model.saved.kind](model, limits)
    description = describe_api(service, name, limits)
    html, policy = page.render(service, model.saved, name, limits)
    stamp = {"model_id": model.saved.model_id()}
    endpoint = _PredictionEndpoint(service, limits, stamp)
    # These read their own bodies, and a plain route spares each request FastAPI's search for parameters.
    for route in _WRONG_ROUTES:
        app.add_route(f"/{route}", endpoint, ["POST"], route)  # type: ignore[arg-type]

    @app.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> Response:
        return _json_response({"status": "ok"} | stamp)

    @app.get("/openapi.json")
    async def openapi() -> Response:
        return _json_response(description)

    @app.get("/")
    async def demo_page() -> Response:
        return Response(html.encode(errors="replace"), 200, {"Content-Security-Policy": policy}, "text/html")

    @app.exception_handler(RequestError)
    async def handle_request_error(request: Request, error: RequestError) -> Response:
        return _json_response(error.reply, error.status)

    @app.exception_handler(HTTPException)
    async def handle_unknown_route(request: Request, error: HTTPException) -> Response:
        cause = f"There is no {request.method} {shorten(request.scope['path'])}. The routes are {_ROUTES}."
        return _json_response({"error": cause, "field": None}, error.status_code, error.headers)

    @app.exception_handler(Exception)
    async def handle_server_error(request: Request, error: Exception) -> Response:
        cause = "The model failed on this request. The server's log says why."
        return _json_response({"error": cause, "field": None}, 500)

    return app


class _PredictionEndpoint:
    """This ASGI endpoint handles the routes that run the model."""

    def __init__(self, service: Service, limits: Limits, stamp: Json) -> None:
        self._service, self._limits, self._stamp = service, limits, stamp
        self._batcher = Batcher(service.answer, service.batch_rows)
        self._memory_budget, self._large_body_lock = transfer.MemoryBudget(limits.body_bytes), asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        route, routes = scope["path"].rpartition("/")[2], self._service.routes
        if not (body_type := routes.get(route)):
            raise RequestError(None, f"{_WRONG_ROUTES[route]} Use /{next(iter(routes))}.", 404)
        with self._memory_budget.reserve() as reserve:
            content = await transfer.receive_body(request, self._limits.body_bytes, reserve)
            response = await transfer.run_unless_disconnected(request, self._handle_body(content, body_type))
            content.clear()
            if isinstance(response, bytes):
                reserve(len(response))
                await transfer.reply(send, response)
            else:
                await transfer.stream_json_lines(request, send, response)

    async def _handle_body(self, content: bytearray, body_type: type[Body]) -> bytes | AsyncIterator[Json]:
        """Parse a body and return the JSON reply, or a stream of events.

        A parsed body takes many times its size in memory, so large ones are handled one at a time.
        """
        is_large = len(content) > transfer.SMALL_BYTES or content.count(b",") > _MAX_SMALL_BODY_VALUES
        async with self._large_body_lock if is_large else contextlib.nullcontext():
            response = await self._service.respond(
                parse(content, body_type, self._limits), self._batcher.submit
            )
            if isinstance(response, dict):
                return json.dumps(response | self._stamp, allow_nan=False).encode()
            return (event | self._stamp async for event in response)


def _json_response(value: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(json.dumps(value, allow_nan=False), status, headers, "application/json")
