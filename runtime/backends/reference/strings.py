"""This module limits the text that a layer reads, since no shape rule knows a string's length."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...network import Layer, check_limit, layers
from ...network.layer import ANY_KIND


def check_strings(layer: Layer, inputs: Sequence[Any]) -> None:
    """Check the total length of a layer's strings, if it concatenates or reads their characters.

    Without that, a chain of Adds could double a string's length in each layer.
    """
    if layer == layers.Binary(layers.Op.ADD):
        _check_length(np.broadcast_arrays(*inputs), layer)
    elif layer.element_kinds() != ANY_KIND or isinstance(layer, layers.Cast):
        _check_length([array for array in inputs if array.dtype.hasobject], layer)


def _check_length(arrays: Sequence[Any], layer: Layer) -> None:
    total = sum(sum(map(len, array.flat)) for array in arrays)
    check_limit("tensor_bytes", total, f"the text that a {layer.kind} layer reads")
