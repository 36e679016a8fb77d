"""Gives the interfaces the little that they need of a network beyond its public API.

It is gathered here, so that they otherwise use nncli as any caller does.
"""

from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

from .._api import _OPERATORS, Network
from ..parsers import Request
from ..parsers.files import ModelFiles
from ..runtime.backends import Call, Timing
from ..runtime.execution.results import with_maps
from ..runtime.network import Value


def files_of(network: Network) -> ModelFiles:
    """Return the model's open files, since both peers also report what nncli has no use for."""
    return network._request.files


def format_of(network: Network) -> str:
    return network._loaded.model.format


def load_contents(
    path: Path, contents: Mapping[str, bytes], reads_disk: bool, keywords: dict[str, Any]
) -> Network:
    """Load a model from memory. With `reads_disk`, its other files lie beside `path`."""
    request, network = Request(path, None, _OPERATORS, contents), Network.__new__(Network)
    request.files.is_on_disk = reads_disk
    network._load(request, keywords, cache="")
    return network


def run_timed(network: Network, feeds: Mapping[str, Any]) -> tuple[dict[str, Any], list[Timing]]:
    """Run the network, and also return each layer's timing."""
    loaded, timings = network._loaded, list[Timing]()
    return with_maps(loaded.model, loaded.run(feeds, call=Call({}, timings))), timings


def load_signature(network: Network, signature: str) -> Network:
    """Load another entry point from the same open files. It sees the same variables."""
    other = Network.__new__(Network)
    other._load(network._request.for_signature(signature), network._options)
    other._loaded.stream = network._loaded.stream
    return other


def get_variable(network: Network, name: str) -> Value:
    """Return a variable's value, or None if it is still as the model was loaded."""
    return network._loaded.stream.variables.get(name)


def set_variable(network: Network, name: str, value: Value) -> None:
    stream = network._loaded.stream
    with stream.lock.mutex:
        stream.variables = stream.variables | {name: value}


def reset_variables(network: Network, names: Container[str]) -> None:
    stream = network._loaded.stream
    with stream.lock.mutex:
        stream.variables = {k: value for k, value in stream.variables.items() if k not in names}
