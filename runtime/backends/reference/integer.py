"""Quantized convolutions and matmuls accumulate exact integers, and requantize once.

"Product" covers them all. The other backends take their multipliers, biases and bounds from
`IntegerProduct` too, so that all of them round alike.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from ...network import Array, Bounds, Node, Quantization, Tensor, layers
from ...network.quantization import Encoding
from ...options import Options
from .convolution import conv, conv_transpose
from .matrix import fully_connected, matmul
from .registry import specialization

_PRODUCTS: dict[type, Callable[..., Array]] = {
    layers.Conv: conv,
    layers.ConvTranspose: conv_transpose,
    layers.FullyConnected: fully_connected,
    layers.MatMul: matmul,
}
ACCUMULATING = tuple(_PRODUCTS)
_MOST_BIAS_ERROR = 1 / 32  # This is in units of the output's scale.


@dataclass(frozen=True)
class IntegerProduct:
    """This is the quantization of a product whose accumulators can stay integers."""

    node: Node
    x: Quantization
    weights: Quantization
    output: Encoding

    @classmethod
    def of(cls, node: Node) -> "IntegerProduct | None":
        """Return the node's quantization, or None if it must be computed on real values."""
        x, weights = (tensor.quantization for tensor in node.operands[:2])
        output = node.output.info.encoding
        if not (x and weights and output and x.per_tensor and output.quantization.per_tensor):
            return None
        channel_axis = 0
        if isinstance(node.layer, layers.MatMul):
            channel_axis = max(len(node.operands[1].info.shape or ()) - 1, 1)
        if weights.block or weights.axis not in (None, channel_axis):
            return None
        product = cls(node, x, weights, output)
        return product if product._can_quantize_bias() else None

    @classmethod
    def in_32_bits(cls, node: Node) -> "IntegerProduct | None":
        """Do as `of` does, but also return None if the bias could overflow an int32 accumulator."""
        product, bias, weights = cls.of(node), node.input(2), node.operands[1].value
        if product is None or bias is None or bias.value is None or weights is None:
            return product
        return (
            None
            if product.could_overflow(product.quantized_bias(bias, bias.array)).any()
            else product
        )

    def could_overflow(self, starts: Array) -> Array:
        """Return which 8-bit products' accumulators could leave int32 from these starts."""
        terms = prod(self.node.operands[1].static_shape[1:])
        return np.asarray(np.abs(starts) >= 2**31 - 255 * 255 * terms)

    def _can_quantize_bias(self) -> bool:
        """Return whether the bias survives being rounded to the accumulators' scale.

        A tiny scale makes a real bias overflow, and a large one rounds it away.
        """
        bias = self.node.input(2)
        if bias is None or self._has_accumulator_scale(bias):
            return True
        if bias.value is None:
            return False
        with np.errstate(all="ignore"):
            rounded = self.quantized_bias(bias, bias.array) * self.multiplier.astype(np.float64)
            steps = bias.real_value() / self.output.quantization.scale.astype(np.float64)
            return bool(np.allclose(rounded, steps, rtol=1e-6, atol=_MOST_BIAS_ERROR))

    @property
    def _accumulator_scale(self) -> Array:
        return np.asarray(self.x.scale.astype(np.float64) * self.weights.scale)

    def _has_accumulator_scale(self, bias: Tensor) -> bool:
        if bias.quantization is None:
            return bias.dtype.kind == "i"
        scale, wanted = bias.quantization.scale, self._accumulator_scale
        if not np.isfinite(wanted).all():
            return bool(np.allclose(scale, wanted, rtol=1e-4, atol=0))
        # This is np.allclose for finite scales, and quicker.
        return bool((abs(scale - wanted) <= 1e-4 * abs(wanted)).all())

    @property
    def multiplier(self) -> Array:
        """Return the float32 requantization multiplier: one, or one for each channel."""
        return np.asarray(self.x.scale * self.weights.scale / self.output.quantization.scale)

    @property
    def quantized_bounds(self) -> tuple[int, int]:
        return quantized_bounds(self.output, self.node.layer.clamp)

    def quantized_bias(self, tensor: Tensor | None, bias: Array | None) -> Array:
        """Return the bias in the accumulators' scale, in which converters store it already."""
        if tensor is None or bias is None:
            return np.zeros((), np.int64)
        scale, stored = self._accumulator_scale, tensor.quantization
        if self._has_accumulator_scale(tensor):
            return np.asarray(bias.astype(np.int64) - (stored.zero_point if stored else 0))
        real = bias.astype(np.float64)
        if stored is not None:
            real = (real - stored.zero_point) * stored.scale
        return np.asarray(
            np.rint(np.divide(real, scale, out=np.zeros_like(real), where=scale != 0)), np.int64
        )

    def sums(self, x: Array, weights: Array, bias: Array | None = None, *rest: Any) -> Array:
        """Return the accumulators.

        They are exact, since float64 holds every integer below 2**53.
        """
        layer = self.node.layer
        centered = weights.astype(np.float64) - self.weights.spread(weights.shape)[1]
        extra = (None, *rest) if rest else ()
        total = _PRODUCTS[type(layer)](
            layer, x.astype(np.float64) - self.x.zero_point, centered, *extra
        )
        return np.asarray(total.astype(np.int64) + self.quantized_bias(self.node.input(2), bias))


def quantized_bounds(encoding: Encoding, clamp: Bounds) -> tuple[int, int]:
    """Return the least and the greatest stored integer that a clamp leaves."""
    low, high = sorted(encoding.quantization.quantize(np.array(clamp), encoding.dtype).tolist())
    return low, high


@specialization(*ACCUMULATING)
def integer_product(node: Node, options: Options) -> Callable[..., Array] | None:
    product = IntegerProduct.of(node)
    if product is None:
        return None
    dtype, quantization = product.output

    def run(*arrays: Array) -> Array:
        scaled = np.rint(product.sums(*arrays).astype(np.float32) * product.multiplier)
        return np.asarray(
            np.clip(scaled + quantization.zero_point, *product.quantized_bounds), dtype
        )

    return run
