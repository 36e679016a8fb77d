"""Run a blocking handler for a request, on a thread, and send what it gives.

The event loop only moves bytes, and watches for the client to leave. A request keeps its place
among the active ones until its thread is done, so abandoned work cannot pile up.
"""

import asyncio
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Semaphore
from typing import TypeAlias

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from .._writing.text import Document
from ..runtime.host.processors import usable_processors
from ..runtime.network.limits import Limits, enforcing
from .bodies import read_body
from .call import ApiCall
from .events import Events, Outbox
from .limits import RequestLimits
from .metrics import Metrics
from .replies import RequestError, as_request_error, json_response

Handler: TypeAlias = Callable[[ApiCall], Document | Response | Events]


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
        await read_body(request, call)
        return call

    async def _relay(self, handler: Handler, call: ApiCall, request: Request, send: Send) -> None:
        outbox = Outbox()
        job = asyncio.wrap_future(self.threads.submit(self._work, handler, call, outbox))
        # After the body, the only message to come says that the client has left.
        watcher = asyncio.ensure_future(request.receive())
        watcher.add_done_callback(lambda _: call.has_left.set())
        try:
            await outbox.deliver(job, send)
            if (response := job.result()) and not call.has_left.is_set():
                await response(request.scope, request.receive, send)
        finally:
            watcher.cancel()

    def _work(self, handler: Handler, call: ApiCall, outbox: Outbox) -> Response | None:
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


class Endpoint:
    """An endpoint is the ASGI application of one handler."""

    def __init__(self, dispatcher: Dispatcher, handler: Handler) -> None:
        self._dispatcher, self._handler = dispatcher, handler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._dispatcher.answer(self._handler, Request(scope, receive), send)
