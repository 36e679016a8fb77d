"""Run a blocking handler for a request, on a thread, and send what it gives.

The event loop only moves bytes, and watches for the client to leave. A request keeps its place
among the active ones until its thread is done, so abandoned work cannot pile up.
"""

import asyncio
from collections import deque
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
from .call import ApiCall
from .limits import RequestLimits
from .metrics import Metrics
from .replies import RequestError, as_request_error, json_response, too_large

# Each of these is sent as a server-sent event.
Events: TypeAlias = Generator[Document | str, None, None]
Handler: TypeAlias = Callable[[ApiCall], Document | Response | Events]
_Job: TypeAlias = asyncio.Future[Response | None]

_UPLOAD_SECONDS = 120
# Events that come sooner share a write, which costs as much as a small model's token.
_SECONDS_BETWEEN_WRITES = 0.04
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

    async def _read(self, request: Request) -> ApiCall:
        kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        query = request.query_params.multi_items()
        call = ApiCall(self._limits, self._metrics, self._processors, query, kind)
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

    async def _relay(self, handler: Handler, call: ApiCall, request: Request, send: Send) -> None:
        outbox = _Outbox()
        job = asyncio.wrap_future(self.threads.submit(self._work, handler, call, outbox))
        job.add_done_callback(lambda _: outbox.changed.set())
        # After the body, the only message to come says that the client has left.
        watcher = asyncio.ensure_future(request.receive())
        watcher.add_done_callback(lambda _: call.has_left.set())
        try:
            await outbox.wait(job)
            if outbox.has_begun:
                await _stream(outbox, job, send)
            elif (response := job.result()) and not call.has_left.is_set():
                await response(request.scope, request.receive, send)
        finally:
            watcher.cancel()

    def _work(self, handler: Handler, call: ApiCall, outbox: "_Outbox") -> Response | None:
        """Return a handler's response, or else put its events in the outbox."""
        try:
            with enforcing(self._decoding):
                reply = handler(call)
                if not isinstance(reply, Generator):
                    return reply if isinstance(reply, Response) else json_response(reply)
                with closing(reply):
                    for event in reply:
                        outbox.put(event)
        except Exception as error:  # Even a bug must end only its own request.
            refusal = as_request_error(error)
            if not outbox.has_begun:
                return refusal.response()
            outbox.put(refusal.describe())
        return None


class _Outbox:
    """An outbox takes a thread's events to the event loop, and wakes that only if it waits."""

    def __init__(self) -> None:
        self._loop, self._events = asyncio.get_running_loop(), deque[bytes]()
        self.changed, self.has_begun, self._is_awaited = asyncio.Event(), False, False

    def put(self, event: Document | str) -> None:
        line = f"{event}\n" if isinstance(event, str) else json_line(event)
        self.has_begun = True
        self._events.append(f"data: {line}\n".encode())
        if self._is_awaited:
            self._is_awaited = False
            self._loop.call_soon_threadsafe(self.changed.set)

    async def wait(self, job: _Job) -> None:
        """Return once there are events, or the job is done."""
        self.changed.clear()
        self._is_awaited = True
        try:
            if not (self._events or job.done()):
                await self.changed.wait()
        finally:
            self._is_awaited = False

    def take(self) -> bytes:
        return b"".join(self._events.popleft() for _ in range(len(self._events)))


async def _stream(outbox: _Outbox, job: _Job, send: Send) -> None:
    await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
    while not job.done():
        await send({"type": "http.response.body", "body": outbox.take(), "more_body": True})
        await asyncio.wait([job], timeout=_SECONDS_BETWEEN_WRITES)
        await outbox.wait(job)
    await send({"type": "http.response.body", "body": outbox.take()})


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
