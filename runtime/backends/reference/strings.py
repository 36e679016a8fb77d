"""What layers may do with strings, whose length no shape rule knows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...network import Layer, check_limit, layers
from ...network.layer import ANY_KIND


def check_strings(layer: Layer, inputs: Sequence[Any]) -> None:
    """Adding strings may double their length in each layer."""
    if layer == layers.Binary(layers.Op.ADD):
        _check_length(np.broadcast_arrays(*inputs), layer)
    elif layer.element_kinds() != ANY_KIND or isinstance(
        layer, layers.Cast
    ):  # it reads each character
        _check_length([array for array in inputs if array.dtype.hasobject], layer)


def _check_length(arrays: Sequence[Any], layer: Layer) -> None:
    total = sum(sum(map(len, array.flat)) for array in arrays)
    check_limit("tensor_bytes", total, f"the text that a {layer.kind} layer reads")
