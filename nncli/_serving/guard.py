"""Decide who may call the server.

The loopback address keeps other machines out, but not the pages in a browser on this one. A page's
request carries its `Origin`. A page whose name has been pointed at this machine, which is called
DNS rebinding, has that name as its `Host`. Both are refused.
"""

import hmac
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from ipaddress import ip_address

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from .replies import RequestError

KEY_VARIABLE = "NNCLI_API_KEY"
# An orchestrator's probes have no key.
_OPEN_PATH = "/health"
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::[0-9]{1,5})?")


class Guard:
    """A guard passes on the requests that may be answered.

    `names` are allowed as a host. If the server `is_public`, so are the machine's and any address.
    """

    def __init__(
        self, app: ASGIApp, key: str | None, names: Iterable[str], is_public: bool
    ) -> None:
        self._app, self._key, self._is_public = app, key, is_public
        own = ["localhost", *[socket.gethostname()] * is_public]
        self._names = {_name_in(name) or name.lower() for name in (*names, *own)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self.refusal(scope["path"], Headers(scope=scope))
        await (refusal.response() if refusal else self._app)(scope, receive, send)

    def refusal(self, path: str, headers: Headers) -> RequestError | None:
        host = headers.get("host", "").lower()
        if not self._is_own(_name_in(host)):
            return RequestError(403, "the Host is not this server's; --allow-host adds a name")
        if any(
            x.lower() not in (f"http://{host}", f"https://{host}")
            for x in headers.getlist("origin")
        ):
            return RequestError(403, "a web page of another Origin may not call this server")
        if self._key is None or path == _OPEN_PATH:
            return None
        scheme, _, given = headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(given.strip().encode("latin-1"), self._key.encode())
        if is_right and scheme.lower() == "bearer":
            return None
        message = "the key is wrong or missing; send it as 'Authorization: Bearer KEY'"
        return RequestError(401, message, code="invalid_api_key")

    def _is_own(self, name: str | None) -> bool:
        with suppress(ValueError):  # An address cannot be rebound.
            if ip_address(name or "").is_loopback or self._is_public:
                return True
        return name in self._names


def _name_in(host: str) -> str | None:
    found = _HOST.fullmatch(host.lower())
    return (found[1] or found[2].removesuffix(".")) if found else None
