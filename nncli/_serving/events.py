"""Take a handler's events from its thread to the client, as server-sent events."""

import asyncio
from collections import deque
from collections.abc import Generator
from typing import Any, TypeAlias

from starlette.types import Send

from .._writing.text import Document, json_line

Events: TypeAlias = Generator[Document | str, None, None]

# Events that come sooner share a write, which costs as much as a small model's token.
_SECONDS_BETWEEN_WRITES = 0.04
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
]


class Outbox:
    """An outbox has the events that are still to be sent. It wakes the loop only if that waits."""

    def __init__(self) -> None:
        self._loop, self._events = asyncio.get_running_loop(), deque[bytes]()
        self._changed, self.has_begun, self._is_awaited = asyncio.Event(), False, False

    def put(self, event: Document | str) -> None:
        line = f"{event}\n" if isinstance(event, str) else json_line(event)
        self.has_begun = True
        self._events.append(f"data: {line}\n".encode())
        if self._is_awaited:
            self._is_awaited = False
            self._loop.call_soon_threadsafe(self._changed.set)

    async def deliver(self, job: asyncio.Future[Any], send: Send) -> None:
        """Send what the job puts here until it is done. If that is nothing, begin no response."""
        job.add_done_callback(lambda _: self._changed.set())
        await self._wait(job)
        if not self.has_begun:
            return
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        while not job.done():
            await send({"type": "http.response.body", "body": self._take(), "more_body": True})
            await asyncio.wait([job], timeout=_SECONDS_BETWEEN_WRITES)
            await self._wait(job)
        await send({"type": "http.response.body", "body": self._take()})

    async def _wait(self, job: asyncio.Future[Any]) -> None:
        """Return once there are events, or the job is done."""
        self._changed.clear()
        self._is_awaited = True
        try:
            if not (self._events or job.done()):
                await self._changed.wait()
        finally:
            self._is_awaited = False

    def _take(self) -> bytes:
        return b"".join(self._events.popleft() for _ in range(len(self._events)))
