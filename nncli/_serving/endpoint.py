"""Run a blocking handler for a request, on a thread, and send what it gives.

The event loop only moves bytes, and watches for the client to leave. A request keeps its place
among the active ones until its thread is done, so abandoned work cannot pile up.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from threading import Semaphore
from typing import TypeAlias

from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from .._inputs.contents import Encoded
from .._writing.text import Document, json_line
from ..runtime.host.processors import usable_processors
from ..runtime.network.limits import Limits, enforcing
from .call import Call
from .limits import RequestLimits
from .metrics import Metrics
from .replies import RequestError, as_request_error, json_response, too_large

# Each of these is sent as a server-sent event.
Events: TypeAlias = Generator[Document | str, None, None]
Handler: TypeAlias = Callable[[Call], Document | Response | Events]
# A thread passes one response, or the bytes of each event, and then None.
_Part: TypeAlias = Response | bytes | None

_UPLOAD_SECONDS = 120
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
]


class Dispatcher:
    """A dispatcher has the threads that all endpoints share. `decoding` bounds their tensors."""

    def __init__(self, limits: RequestLimits, decoding: Limits, metrics: Metrics) -> None:
        self._limits, self._decoding, self._metrics = limits, decoding, metrics
        # Most of these threads wait for a shared batch, so there is one for each request.
        self.threads = ThreadPoolExecutor(limits.max_requests, "nncli-request")
        # With two at least, one long recording does not hold up all else.
        self._processors, self._active = Semaphore(max(2, usable_processors())), 0
        metrics.active.set_function(lambda: self._active)

    async def answer(self, handler: Handler, request: Request, send: Send) -> None:
        if self._active >= (most := self._limits.max_requests):
            message = f"the server is busy with {most:,} requests, its --max-requests; try again"
            refusal = RequestError(429, message, code="rate_limit_exceeded")
            return await refusal.response()(request.scope, request.receive, send)
        self._active += 1
        try:
            await self._relay(handler, await self._read(request), request, send)
        except RequestError as error:
            await error.response()(request.scope, request.receive, send)
        except ClientDisconnect:
            pass
        finally:
            self._active -= 1
        return None

    async def _read(self, request: Request) -> Call:
        kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        query = request.query_params.multi_items()
        call = Call(self._limits, self._metrics, self._processors, query, kind)
        if request.headers.get("content-encoding", "identity").lower() != "identity":
            raise RequestError(415, "the body must not be compressed")
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                if kind == "multipart/form-data":
                    call.form = await self._form(request)
                else:
                    call.body = b"".join([chunk async for chunk in self._chunks(request)])
        except TimeoutError:
            raise RequestError(408, f"the body took over {_UPLOAD_SECONDS} seconds") from None
        except MultiPartException as error:
            raise RequestError(400, f"the form cannot be read: {error.message}") from None
        return call

    async def _chunks(self, request: Request) -> AsyncGenerator[bytes, None]:
        def check(size: int) -> None:
            if size > (most := self._limits.max_body):
                raise too_large("the body has over {} bytes", most, "--max-body")

        check(int(request.headers.get("content-length", 0)))
        received = 0
        async for chunk in request.stream():
            check(received := received + len(chunk))
            yield chunk

    async def _form(self, request: Request) -> list[tuple[str, str | Encoded]]:
        most = self._limits.max_body
        parser = MultiPartParser(request.headers, self._chunks(request), max_part_size=most)
        parser.spool_max_size = most  # No upload is written to the disk.
        fields: list[tuple[str, str | Encoded]] = []
        for name, value in (await parser.parse()).multi_items():
            if isinstance(value, str):
                fields.append((name, value))
            else:
                with value.file as file:
                    fields.append((name, uploaded(value.filename or name, file.read())))
        return fields

    async def _relay(self, handler: Handler, call: Call, request: Request, send: Send) -> None:
        loop, parts = asyncio.get_running_loop(), asyncio.Queue[_Part]()
        self.threads.submit(
            self._work, handler, call, lambda x: loop.call_soon_threadsafe(parts.put_nowait, x)
        )
        # After the body, the only message to come says that the client has left.
        watcher = asyncio.ensure_future(request.receive())
        watcher.add_done_callback(lambda _: call.has_left.set())
        is_streaming = False
        try:
            while (part := await parts.get()) is not None:
                if call.has_left.is_set():
                    continue
                if isinstance(part, Response):
                    await part(request.scope, request.receive, send)
                    continue
                if not is_streaming:
                    await send(
                        {"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS}
                    )
                    is_streaming = True
                await send({"type": "http.response.body", "body": part, "more_body": True})
            if is_streaming:
                await send({"type": "http.response.body"})
        finally:
            watcher.cancel()

    def _work(self, handler: Handler, call: Call, put: Callable[[_Part], object]) -> None:
        has_begun = False
        try:
            with enforcing(self._decoding):
                reply = handler(call)
                if not isinstance(reply, Generator):
                    put(reply if isinstance(reply, Response) else json_response(reply))
                    return
                with closing(reply):
                    for event in reply:
                        put(_as_event(event))
                        has_begun = True
        except Exception as error:  # Even a bug must end only its own request.
            refusal = as_request_error(error)
            put(_as_event(refusal.describe()) if has_begun else refusal.response())
        finally:
            put(None)


class Endpoint:
    """An endpoint is the ASGI application of one handler."""

    def __init__(self, dispatcher: Dispatcher, handler: Handler) -> None:
        self._dispatcher, self._handler = dispatcher, handler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._dispatcher.answer(self._handler, Request(scope, receive), send)


def uploaded(name: str, contents: bytes) -> Encoded:
    """Return a file that is whole in memory, so that no reader opens its name."""
    if not contents:
        raise RequestError(400, f"'{name}' is empty")
    return Encoded("text", Path(name), contents, is_whole=True)


def _as_event(event: Document | str) -> bytes:
    line = f"{event}\n" if isinstance(event, str) else json_line(event)
    return f"data: {line}\n".encode()
