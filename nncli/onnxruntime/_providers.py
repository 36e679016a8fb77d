"""Reads a session's list of execution providers. Every node runs on the CPU's."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ._environment import PROVIDER

__all__ = ["OrtEpAssignedNode", "OrtEpAssignedSubgraph", "check_and_normalize_provider_args"]


@dataclass(frozen=True)
class OrtEpAssignedNode:
    name: str
    domain: str
    op_type: str


@dataclass(frozen=True)
class OrtEpAssignedSubgraph:
    """As in ONNX Runtime, the CPU's provider takes each node as a subgraph of its own."""

    _node: OrtEpAssignedNode
    ep_name: str = PROVIDER

    def get_nodes(self) -> list[OrtEpAssignedNode]:
        return [self._node]


def check_and_normalize_provider_args(
    providers: Sequence[Any] | None,
    provider_options: Sequence[Any] | None,
    available_provider_names: Sequence[str],
) -> tuple[list[str], list[dict[str, str]]]:
    """Return the providers' names and their options as text, and warn of those that are not there.

    A provider's options come in a pair with its name, or in `provider_options`.
    """
    chosen: dict[str, dict[str, str]] = {}
    for name, options in _pairs(providers, provider_options):
        if name not in available_provider_names:
            warnings.warn(
                f"Specified provider '{name}' is not in available provider names. "
                f"Available providers: '{', '.join(available_provider_names)}'",
                stacklevel=3,
            )
        if name in chosen:
            warnings.warn(f"Duplicate provider '{name}' encountered, ignoring.", stacklevel=3)
        chosen.setdefault(name, {str(key): str(value) for key, value in options.items()})
    return list(chosen), list(chosen.values())


def _pairs(providers: object, options: object) -> list[Any]:
    if providers is None:
        return []
    if isinstance(providers, Sequence) and isinstance(options, Sequence | None):
        pairs: list[Any] = [(one, {}) if isinstance(one, str) else one for one in providers]
        if options:
            pairs = list(zip(providers, options, strict=True))
        if all(isinstance(pair, tuple) for pair in pairs) and all(
            isinstance(name, str) and isinstance(settings, dict) for name, settings in pairs
        ):
            return pairs
    raise ValueError("each provider must be a name, with at most one dict of options")
