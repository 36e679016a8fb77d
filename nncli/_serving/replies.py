"""Make the responses for documents and for errors. Every error has the form of OpenAI's."""

from traceback import format_tb

from starlette.responses import Response

from .._inputs.samples import cause_of
from .._writing.terminal import note, shortened
from .._writing.text import Document, json_line
from ..runtime.network import Error
from ..runtime.network.errors import HOW_TO_REPORT, LimitError

# This is nginx's status for a client that has left. Only the metrics see it.
CLIENT_LEFT = 499
_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    429: "rate_limit_error",
    500: "server_error",
}
_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}}


class RequestError(Exception):
    """A request gets this status. `param` names the parameter that is at fault.

    It is no `nncli.Error`, so the pipeline does not take it for one sample's and go on.
    """

    def __init__(
        self, status: int, message: str, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.param, self.code = status, param, code

    def describe(self) -> Document:
        kind = _TYPES.get(self.status, "invalid_request_error")
        param = self.param and shortened(self.param)
        details = {"message": shortened(str(self)), "type": kind, "param": param, "code": self.code}
        return {"error": details}

    def response(self) -> Response:
        return json_response(self.describe(), self.status)


def too_large(what: str, most: int, option: str, param: str | None = None) -> RequestError:
    """Refuse what is over a limit. `what` has {} for the limit's value."""
    message = f"{what.format(f'{most:,}')}, which is the server's {option}"
    return RequestError(413, message, param, "request_too_large")


def as_request_error(error: Exception) -> RequestError:
    if isinstance(error, RequestError):
        return error
    if isinstance(error, LimitError | MemoryError):
        return RequestError(413, cause_of(error), code="request_too_large")
    if isinstance(error, Error):
        return RequestError(400, cause_of(error))
    # The error's own text is left out of the log, since it may quote a prompt.
    note("".join(format_tb(error.__traceback__)).rstrip())
    note(f"Error: internal error ({type(error).__name__}).\n{HOW_TO_REPORT}")
    return RequestError(500, "nncli has a bug; the server's log says where")


def json_response(document: Document, status: int = 200) -> Response:
    return Response(json_line(document), status, _HEADERS.get(status), "application/json")
