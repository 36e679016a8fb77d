"""Open the server's socket, and put its routes on Starlette and uvicorn."""

import errno
import os
import signal
import socket
from collections.abc import Callable, Sequence
from functools import partial
from ipaddress import ip_address
from pathlib import Path
from time import monotonic
from types import FrameType

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from .._reading import decode, read_bytes
from .._writing.terminal import note
from .._writing.text import Document
from ..runtime.network import InputError
from ..runtime.network.limits import Limits
from .call import ApiCall
from .completions import chat, complete
from .connections import IDLE_SECONDS, IdleConnections
from .embeddings import embed
from .endpoint import Dispatcher, Endpoint
from .events import Events
from .guard import KEY_VARIABLE, Guard
from .limits import RequestLimits
from .metrics import Metrics
from .models import Catalog
from .predict import predict
from .replies import RequestError, json_response
from .transcriptions import transcribe

_HANDLERS: dict[str, Callable[[Catalog, ApiCall], Document | Response | Events]] = {
    "/predict": predict,
    "/v1/audio/transcriptions": partial(transcribe, "transcribe"),
    "/v1/audio/translations": partial(transcribe, "translate"),
    "/v1/chat/completions": chat,
    "/v1/completions": complete,
    "/v1/embeddings": embed,
}
# A client that reads nothing for so long is dropped, or it would hold its place for ever.
_STALLED_MS = 60_000
_TICKS_A_SECOND = 10


def read_key(file: Path | None) -> str | None:
    """Return the key from a file, or else from the environment, or None if there is none."""
    text = decode(file, read_bytes(file)) if file else os.environ.get(KEY_VARIABLE)
    if text is None:
        return None
    # An empty key is most likely a secret that has failed to arrive, so it does not mean "none".
    if not (key := text.strip()) or not (key.isascii() and key.isprintable()):
        source = f"'{file}'" if file else KEY_VARIABLE
        raise InputError(f"{source} must hold a key, as one line of ASCII characters")
    return key


class Listener:
    """A listener has its port from the start, so a fault shows before any model is loaded."""

    def __init__(self, host: str, port: int, key: str | None, names: Sequence[str]) -> None:
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            family, _, _, _, address = min(found, key=lambda one: one[0] != socket.AF_INET)
            is_public = not ip_address(address[0]).is_loopback
            if is_public and key is None:
                raise InputError(
                    f"other machines can reach {host}, so the server needs a key: set "
                    f"{KEY_VARIABLE}, or name a file that has one with --key-file"
                )
            self.socket = socket.create_server(address, family=family)
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            if getattr(error, "errno", None) == errno.EADDRINUSE:
                cause = "another program has that port; choose a free one with --port"
            raise InputError(f"cannot listen on {host}, port {port}: {cause}") from None
        # Connections inherit these. Nagle's algorithm would hold a body back behind its headers.
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _STALLED_MS)
        self.guard = partial(Guard, key=key, names=[host, *names], is_public=is_public)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.socket.getsockname()[1]}"


class Server(uvicorn.Server):
    """A server answers for a catalog's models. `decoding` has the limits on a request's tensors."""

    def __init__(
        self, listener: Listener, catalog: Catalog, limits: RequestLimits, decoding: Limits
    ) -> None:
        self._listener, self._catalog, metrics = listener, catalog, Metrics()
        self._dispatcher = dispatcher = Dispatcher(limits, decoding, metrics)
        routes = [
            Route(path, Endpoint(dispatcher, partial(handler, catalog)), methods=["POST"])
            for path, handler in _HANDLERS.items()
        ]
        routes += [
            Route("/health", _health),
            Route("/metrics", metrics.page),
            Route("/v1/models", self._list_models),
            Route("/v1/models/{name:path}", self._show_model),
        ]
        app = Starlette(
            routes=routes, exception_handlers={HTTPException: _refuse, RequestError: _refuse}
        )
        config = uvicorn.Config(
            metrics.counting(listener.guard(app), {route.path for route in routes}),
            http="h11",  # The faster httptools puts no bound on the size of headers.
            ws="none",
            lifespan="off",
            proxy_headers=False,
            server_header=False,
            access_log=False,
            log_config=None,
            log_level="error",
            timeout_keep_alive=IDLE_SECONDS,
        )
        super().__init__(config)
        self._idle = IdleConnections()

    def serve_until_stopped(self) -> None:
        """Answer until a signal comes or `should_exit` is set, and then finish what has begun."""
        with self._dispatcher.threads:
            self.run([self._listener.socket])

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        note(f"Serving {', '.join(map(repr, self._catalog.models))} on {self._listener.url}")

    async def on_tick(self, counter: int) -> bool:
        if counter % _TICKS_A_SECOND == 0:
            self._idle.sweep(self.server_state.connections, monotonic())
        return await super().on_tick(counter)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Stop on SIGTERM without raising it again, as uvicorn would, so the exit code is 0."""
        if sig == signal.SIGTERM:
            self.should_exit = True
        else:
            super().handle_exit(sig, frame)

    async def _list_models(self, request: Request) -> Response:
        models = [model.describe() for model in self._catalog.models.values()]
        return json_response({"object": "list", "data": models})

    async def _show_model(self, request: Request) -> Response:
        return json_response(self._catalog.find(request.path_params["name"]).describe())


async def _health(request: Request) -> Response:
    return json_response({"status": "ok"})


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestError):
        return error.response()
    assert isinstance(error, HTTPException)
    message = f"there is no {request.method} {request.scope['path']}"
    response = RequestError(error.status_code, message).response()
    response.headers.update(error.headers or {})
    return response
