"""Define how much one request, and all of them together, may ask of the server."""

from dataclasses import dataclass

# This bounds what a request's file decodes to, unless the user sets the limit tensor_bytes.
DECODED_BYTES = 2**30


@dataclass(frozen=True)
class RequestLimits:
    """Each of these is the option of `nncli serve` with its name."""

    max_requests: int = 128
    max_body: int = 2**25
    max_prompt: int = 2**18
    max_samples: int = 2048
    max_seconds: int = 3600
