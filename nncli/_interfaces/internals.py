"""Gives the interfaces the little that they need of a network beyond its public API.

It is gathered here, so that they otherwise use nncli as any caller does.
"""

from collections.abc import Container

from .._api import Network
from ..parsers.files import ModelFiles


def files_of(network: Network) -> ModelFiles:
    """Return the model's open files, since both peers also report what nncli has no use for."""
    return network._request.files


def format_of(network: Network) -> str:
    return network._loaded.model.format


def load_signature(network: Network, signature: str) -> Network:
    """Load another entry point from the same open files. It sees the same variables."""
    other = Network.__new__(Network)
    other._load(network._request.for_signature(signature), network._options)
    other._loaded.stream = network._loaded.stream
    return other


def reset_variables(network: Network, names: Container[str]) -> None:
    stream = network._loaded.stream
    with stream.lock.mutex:
        stream.variables = {k: value for k, value in stream.variables.items() if k not in names}
