"""Receive bodies and send replies in bounded memory and time, however a client behaves."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.types import Send

from paceline.serving.bodies import RequestError

T = TypeVar("T")
Reserve = Callable[[int], None]

SMALL_BYTES = 64 << 10
HELD_BYTES = 64 << 20
"""Large bodies and replies may hold this much in total. Small ones get as much again, so they never
starve."""
TRANSFER_SECONDS = 60.0
STALL_SECONDS = 10.0
_BODY = "http.response.body"


class MemoryBudget:
    """This tracks and limits the bytes that all requests hold together."""

    def __init__(self, body_bytes: int) -> None:
        self._size, self._held = max(HELD_BYTES, 4 * body_bytes), 0

    @contextlib.contextmanager
    def reserve(self) -> Iterator[Reserve]:
        """Yield a function that grows one request's reservation to a size. Its bytes are released on exit."""
        reserved = 0

        def grow_to(size: int) -> None:
            nonlocal reserved
            if size > reserved:
                self.take(size - reserved, size <= SMALL_BYTES)
                reserved = size

        try:
            yield grow_to
        finally:
            self._held -= reserved

    def take(self, size: int, is_small: bool) -> None:
        """Count `size` more bytes as held, or reject the request with status 503 if they do not fit."""
        if self._held + size > self._size * (2 if is_small else 1):
            raise RequestError(None, "The server holds too many large requests. Try again shortly.", 503)
        self._held += size


async def receive_body(request: Request, limit: int, reserve: Reserve) -> bytearray:
    """Read a request's body, counting its bytes as they arrive because it need not declare its length."""
    too_large = RequestError(
        None, f"The body is over the limit of {limit:,} bytes. Send less at a time.", 413
    )
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    content, parts = bytearray(), request.stream()
    try:
        async with asyncio.timeout(TRANSFER_SECONDS):
            while (part := await _await_with_timeout(anext(parts, None))) is not None:
                if len(content) + len(part) > limit:
                    raise too_large
                reserve(len(content) + len(part))
                content += part
        return content
    except ClientDisconnect:
        raise RequestError(None, "The body was cut short. Send it again.", 400) from None
    except TimeoutError:
        raise RequestError(None, "The body came too slowly. Send it again.", 408) from None
    except RequestError:
        content.clear()  # The traceback would keep it alive until the next garbage collection.
        raise


async def run_unless_disconnected(request: Request, work: Awaitable[T]) -> T:
    """Await `work`, and cancel it if the client disconnects, the only event that can follow a full body."""
    task, disconnect = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([task, disconnect], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise RequestError(None, "The client hung up.", 400)
        return task.result()
    finally:
        task.cancel()
        disconnect.cancel()


async def reply(send: Send, content: bytes) -> None:
    """Send a JSON reply in chunks, since the server would buffer it all for a client that does not read."""
    headers = [(b"content-type", b"application/json"), (b"content-length", str(len(content)).encode())]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    with contextlib.suppress(TimeoutError):  # An unfinished reply ends the connection.
        async with asyncio.timeout(TRANSFER_SECONDS):
            for start in range(0, len(content), SMALL_BYTES):
                body, has_more = content[start : start + SMALL_BYTES], start + SMALL_BYTES < len(content)
                await _await_with_timeout(send({"type": _BODY, "body": body, "more_body": has_more}))


async def stream_json_lines(request: Request, send: Send, events: AsyncIterator[Any]) -> None:
    """Stream events as JSON Lines.

    The status is sent only after the first event, so an invalid request still gets an error status. After
    that, an error just ends the reply.
    """

    async def send_events(event: Any) -> None:
        headers = [(b"content-type", b"application/x-ndjson"), (b"x-accel-buffering", b"no")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        while event is not None:
            line = json.dumps(event).encode() + b"\n"
            await _await_with_timeout(send({"type": _BODY, "body": line, "more_body": True}))
            event = await anext(events, None)

    first = await run_unless_disconnected(request, anext(events))
    with contextlib.suppress(RequestError, TimeoutError):
        await run_unless_disconnected(request, send_events(first))
    with contextlib.suppress(TimeoutError):
        await _await_with_timeout(send({"type": _BODY}))


async def _await_with_timeout(step: Awaitable[T]) -> T:
    """Await one step of a transfer, and raise TimeoutError if it stalls for `STALL_SECONDS`."""
    async with asyncio.timeout(STALL_SECONDS):
        return await step
