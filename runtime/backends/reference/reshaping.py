"""These workloads change or read a shape, and leave the arithmetic to the layer's shape rule."""

from typing import Any

import numpy as np

from ...network import Array, Layer, constant, layers
from .registry import workload


def output_shape(layer: Layer, *arrays: Array | None) -> Any:
    """Apply the layer's own shape rule to the arrays of this run."""
    return layer.shape(*(None if array is None else constant(array) for array in arrays))


@workload(layers.Reshape, layers.Flatten, layers.Squeeze, layers.Unsqueeze)
def reshape(layer: layers.Reshaping, x: Array, *rest: Array | None) -> Array:
    return x.reshape(output_shape(layer, x, *rest))


@workload(layers.ShapeOf, stored=True)
def shape_of(layer: layers.ShapeOf, x: Array) -> Array:
    return np.array(x.shape, layer.index_type)
