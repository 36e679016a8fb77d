"""Read a request's body or form whole into memory, within the limits on its size and time."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from pathlib import Path

from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from .._inputs.contents import Encoded
from .call import ApiCall
from .replies import RequestError, too_large

_UPLOAD_SECONDS = 120

# Without a handler, what the parser finds wrong with a form would go to stderr.
logging.getLogger("python_multipart").addHandler(logging.NullHandler())


class _FormParser(MultiPartParser):
    """This parser notes the form's last boundary. Starlette's drops a part that is cut short."""

    has_ended = False

    def on_end(self) -> None:
        self.has_ended = True


async def read_body(request: Request, call: ApiCall) -> None:
    """Fill in a call's `body`, or else its `form`."""
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise RequestError(415, "the body must not be compressed")
    most = call.limits.max_body
    try:
        async with asyncio.timeout(_UPLOAD_SECONDS):
            if call.content_type == "multipart/form-data":
                call.form = await _form(request, most)
            else:
                call.body = b"".join([chunk async for chunk in _chunks(request, most)])
    except TimeoutError:
        raise RequestError(408, f"the body took over {_UPLOAD_SECONDS} seconds") from None
    except MultiPartException as error:
        raise RequestError(400, f"the form cannot be read: {error.message}") from None


async def _chunks(request: Request, most: int) -> AsyncGenerator[bytes, None]:
    def check(size: int) -> None:
        if size > most:
            raise too_large("the body has over {} bytes", most, "--max-body")

    check(int(request.headers.get("content-length", 0)))
    received = 0
    async for chunk in request.stream():
        check(received := received + len(chunk))
        yield chunk


async def _form(request: Request, most: int) -> list[tuple[str, str | Encoded]]:
    async def whole_form() -> AsyncGenerator[bytes, None]:
        async for chunk in _chunks(request, most):
            yield chunk
        if not parser.has_ended:  # Raised here, this has the parser close its files.
            raise MultiPartException("it is cut short")

    parser: _FormParser = _FormParser(request.headers, whole_form(), max_part_size=most)
    parser.spool_max_size = most  # No upload is written to the disk.
    fields: list[tuple[str, str | Encoded]] = []
    for name, value in (await parser.parse()).multi_items():
        if isinstance(value, str):
            fields.append((name, value))
        else:
            with value.file as file:
                fields.append((name, uploaded(value.filename or name, file.read())))
    return fields


def uploaded(name: str, contents: bytes) -> Encoded:
    """Return a file that is whole in memory, so that no reader opens its name."""
    if not contents:
        raise RequestError(400, f"'{name}' is empty")
    return Encoded("text", Path(name), contents, is_whole=True)
