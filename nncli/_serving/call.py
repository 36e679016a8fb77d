"""Define what a handler gets: one request that has been read whole, and the server's means."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event, Semaphore

from .._inputs.contents import Encoded
from .limits import RequestLimits
from .metrics import Metrics
from .replies import CLIENT_LEFT, RequestError, too_large

# This stands for a file's name, in a result and in messages.
BODY = Path("request")


@dataclass
class ApiCall:
    limits: RequestLimits
    metrics: Metrics
    # All calls share this, which bounds how many of them decode or run a pipeline at once.
    processors: Semaphore
    query: list[tuple[str, str]]
    content_type: str
    body: bytes = b""
    # A multipart request has these fields instead of a body. A file's path is only its name.
    form: list[tuple[str, str | Encoded]] | None = None
    has_left: Event = field(default_factory=Event)
    # This is the length of the request's sound, once that has been checked.
    seconds_heard: float = 0.0

    def stop_if_left(self) -> None:
        if self.has_left.is_set():
            raise RequestError(CLIENT_LEFT, "the client has left")

    @contextmanager
    def computing(self) -> Iterator[None]:
        with self.processors:
            self.stop_if_left()
            yield

    def check_prompt(self, characters: int, param: str | None = None) -> None:
        if characters > (most := self.limits.max_prompt):
            raise too_large("the text has over {} characters", most, "--max-prompt", param)
