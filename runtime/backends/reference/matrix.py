"""These workloads compute matmuls and fully connected layers.

Dynamic quantization is simulated: the input is quantized and dequantized, and then multiplied in
floats.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...network import Array, Node, layers
from ...options import Options
from .registry import create_workload, specialization, workload


def product(a: Array, b: Array) -> Array:
    """Return a @ b. NumPy's integer matmul is slow, so use float64 where that is exact."""
    if a.dtype.kind in "iu" and a.size and b.size:
        wide_a, wide_b = a.astype(np.float64), b.astype(np.float64)
        if np.abs(wide_a).max() * np.abs(wide_b).max() * a.shape[-1] < 2**53:
            return np.asarray(wide_a @ wide_b).astype(np.int64).astype(a.dtype)
    return np.asarray(a @ b)


def quantize_dynamically(x: Array, mode: layers.Dynamic) -> tuple[Array, Array]:
    """Quantize x to uint8, and return those values less their zero point, and the scale."""
    axis = -1 if mode is layers.Dynamic.PER_ROW else None
    low, high = x.min(axis, keepdims=True, initial=0), x.max(axis, keepdims=True, initial=0)
    scale = np.where(high == low, np.float32(1), (high - low) / np.float32(255))
    zero_point = np.rint(np.clip(-low / scale, 0, 255))
    return np.clip(np.rint(x / scale) + zero_point, 0, 255) - zero_point, scale


def _fake_quantized_by_block(x: Array, block: int) -> Array:
    starts = np.arange(0, x.shape[-1], block)
    scales = np.maximum.reduceat(np.abs(x), starts, -1) / np.float32(127)
    scales = scales.repeat(np.diff([*starts, x.shape[-1]]), -1)
    return np.asarray(np.rint(x / np.where(scales == 0, 1, scales)) * scales)


@specialization(layers.FullyConnected)
def by_blocks(node: Node, options: Options) -> Callable[..., Array] | None:
    """Quantize the input by the weights' blocks, which an ordinary workload does not see."""
    layer, quantization = node.layer, node.operands[1].quantization
    if (
        not isinstance(layer, layers.FullyConnected)
        or layer.dynamic is not layers.Dynamic.PER_BLOCK
    ):
        return None
    plain = create_workload(replace(node, layer=replace(layer, dynamic=None)), options)

    def run(x: Array, *rest: Array | None) -> Array:
        block = (quantization and quantization.block) or x.shape[-1]
        return np.asarray(plain([_fake_quantized_by_block(x, block) if x.size else x, *rest])[0])

    return run


@workload(layers.FullyConnected)
def fully_connected(
    layer: layers.FullyConnected, x: Array, weights: Array, bias: Array | None = None
) -> Array:
    if layer.dynamic:
        centered, scale = quantize_dynamically(x, layer.dynamic)
        x = centered * scale
    total = product(x, weights.T)
    return total if bias is None else total + bias


@workload(layers.MatMul)
def matmul(layer: layers.MatMul, a: Array, b: Array) -> Array:
    return product(a, b)
