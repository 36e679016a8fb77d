"""Counts a model's parameters, so that each one that the file stores counts once.

A graph may hold the same weights as several tensors: in both branches of an If, as a transposed
view for tied embeddings, or as a copy that a parser made for each operator that reads them.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.lib.array_utils import byte_bounds
from xxhash import xxh3_128_intdigest

from .._inputs.names import type_name
from ..runtime.memory.owners import file_region_of
from ..runtime.network import Graph, Tensor

# Integer constants up to this size are axes, shapes and the like.
_LARGEST_SETTING = 16


def count_parameters(graph: Graph) -> Counter[str]:
    """Count the constants' elements by dtype."""
    operands = dict.fromkeys(tensor for node in graph.walk() for tensor in node.operands)
    counts: Counter[str] = Counter()
    for tensor in _without_copies(_without_views(list(filter(_is_parameter, operands)))):
        counts[type_name(tensor.dtype)] += int(np.prod(tensor.static_shape))
    return counts


def _is_parameter(tensor: Tensor) -> bool:
    value = tensor.value
    is_integer = tensor.dtype.kind in "ib" and not tensor.quantization
    return value is not None and value.size > (_LARGEST_SETTING if is_integer else 1)


def _without_views(tensors: list[Tensor]) -> Iterator[Tensor]:
    """Drop each array that is a view of a larger or an equal one."""
    yield from (tensor for tensor in tensors if not isinstance(tensor.value, np.ndarray))
    spans = {t: byte_bounds(t.value) for t in tensors if isinstance(t.value, np.ndarray)}
    covered = 0
    for tensor in sorted(spans, key=lambda t: (spans[t][0], -spans[t][1])):
        if spans[tensor][1] > covered:
            covered = spans[tensor][1]
            yield tensor


def _without_copies(tensors: Iterable[Tensor]) -> Iterable[Tensor]:
    """Keep one of the equal constants that a parser has computed, which have no name or place."""

    def identity(tensor: Tensor) -> object:
        if not isinstance(tensor.value, np.ndarray):  # Its elements would have to be unpacked.
            return (tensor.name, tensor.shape) if tensor.name else id(tensor.value)
        if tensor.name or file_region_of(tensor):
            return tensor
        return xxh3_128_intdigest(tensor.value.tobytes())

    return {identity(tensor): tensor for tensor in tensors}.values()
