"""Converts the activations that an operator's options may fuse into it.

The ReLU family becomes the layer's own clamp, so a quantized result is rounded once.
"""

from dataclasses import replace
from math import inf

from ....runtime.network import UNBOUNDED, Bounds, Layer, Tensor, layers
from ....runtime.network.layers import Function, Unary
from ...unsupported import UnsupportedFormError
from ..operation import Operation

NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)
BOUNDS: dict[int, Bounds] = {
    NONE: UNBOUNDED,
    RELU: (0.0, inf),
    RELU_N1_TO_1: (-1.0, 1.0),
    RELU6: (0.0, 6.0),
}


def activation_layer(activation: int) -> Unary:
    if activation == TANH:
        return Unary(Function.TANH)
    if activation not in BOUNDS:
        raise UnsupportedFormError(f"nncli lacks fused activation {activation}")
    return Unary(Function.CLAMP, *BOUNDS[activation])


def activate(op: Operation, x: Tensor, activation: int) -> Tensor:
    return x if activation == NONE else op.emit(activation_layer(activation), x)


Clamping = layers.Conv | layers.ConvTranspose | layers.FullyConnected | layers.Pool | layers.Binary


def fused(op: Operation, layer: Clamping, activation: int, *inputs: Tensor | None) -> Tensor:
    """Add a layer and its activation, with a result that is quantized as the operator's output."""
    if activation not in BOUNDS:
        return activate(op, op.add(layer, *inputs), activation)
    clamped: Layer = replace(layer, clamp=BOUNDS[activation])
    return op.emit(clamped, *inputs)
