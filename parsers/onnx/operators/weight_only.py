"""Converts weight-only quantization: float arithmetic on weights in blocks of 2, 4 or 8 bits.

Where a Quantization can describe the weights they stay quantized, and a backend packs them in its
own format. The others are expanded to float at load.
"""

import numpy as np

from ....runtime.network import (
    FLOAT32,
    Array,
    Builder,
    Quantization,
    Tensor,
    TensorInfo,
    constant,
    ints,
    layers,
)
from ....runtime.network.errors import require
from ....runtime.network.layers import Op
from ....runtime.network.lazy import Constant
from ....runtime.network.packed import FEWEST_PACKED, PackedInt4
from ....runtime.network.shapes import axis_of
from ....runtime.network.types import is_float
from ..registry import MICROSOFT, covered, operator
from .quantization import UINT8, dequantize_linear

# This level of MatMulNBits permits an int8 input. Lower ones are computed in float32.
INT8_ACCURACY = 4
# These are what the 16 values of bitsandbytes' two formats stand for: FP4, and NormalFloat4.
_FP4_MAGNITUDES = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
# fmt: off
_NF4_LEVELS = np.array([
    -1.0, -0.69619280, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0,
    0.07958030, 0.16093020, 0.24611230, 0.33791524, 0.44070983, 0.56261700, 0.72295684, 1.0,
])
# fmt: on
_BNB_LEVELS = np.concatenate([_FP4_MAGNITUDES, -_FP4_MAGNITUDES]), _NF4_LEVELS


def _unpacked(packed: Array, bits: int) -> Array:
    """Return the bit fields of each byte along the last axis, lowest bits first."""
    require(bits in (2, 4, 8), f"{bits} bits do not divide a byte")
    require(packed.dtype.kind in "iu" and packed.size and packed.ndim, "it needs packed bytes")
    fields: Array = packed[..., None] >> np.arange(0, 8, bits, dtype=UINT8)
    fields &= 2**bits - 1
    return fields.reshape(*packed.shape[:-1], -1)


def quantized_values(rows: Array, bits: int, count: int) -> Constant:
    """Return the first `count` quantized values of each row. A large int4 matrix stays packed."""
    in_words = rows.dtype == UINT8 and rows.flags.c_contiguous and rows.shape[1] % 4 == 0
    if bits != 4 or not in_words or not FEWEST_PACKED <= len(rows) * count <= 2 * rows.size:
        return _unpacked(rows, bits)[:, :count]
    words = rows.view("<u4")[:, : -(-count // 8)]
    return PackedInt4(words.__getitem__, (len(rows), count))


def in_blocks(quantized: Constant, scales: Array, zeros: Array | int, block: int) -> Tensor:
    """Return a constant matrix with a scale and a zero point for each block of a row."""
    quantization = Quantization.of(scales, zeros, axis=1, block=block)
    return Tensor(TensorInfo(quantized.dtype, quantized.shape, quantization), value=quantized)


def _rows(x: Tensor, count: int) -> Array:
    values = x.numbers
    require(0 < count <= values.size and values.size % count == 0, f"{x.info} has no {count} rows")
    return values.reshape(count, -1)


@operator(MICROSOFT + "MatMulNBits")
def matmul_n_bits(
    net: Builder,
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    k: int,
    n: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    covered(not weight_prepacked, "weights that are packed for one kind of processor")
    quantized = quantized_values(_rows(packed, n), bits, k)
    require(
        quantized.shape == (n, k) and block_size > 0, "its weights do not fit K, N and the blocks"
    )
    scale = _rows(scales, n)
    zero = np.broadcast_to(2 ** (bits - 1), scale.shape)
    if zeros is not None:
        zero = _rows(zeros, n)
        zero = zero if is_float(zero.dtype) else _unpacked(zero, bits)[:, : scale.shape[1]]
    require(scale.shape[1] == -(-k // block_size), "it needs a scale for each block")
    require(zero.shape == scale.shape, "it needs a zero point for each block")
    if groups is None and not is_float(zero.dtype):
        weights = in_blocks(
            quantized, scale, 2 ** (bits - 1) if zeros is None else zero, block_size
        )
        weights.name = packed.name
    else:  # A Quantization can express neither scattered blocks nor fractional zero points.
        blocks = np.arange(k) // block_size if groups is None else np.array(groups.ints[:k])
        known = len(blocks) == k and 0 <= blocks.min() <= blocks.max() < scale.shape[1]
        require(known, "a group index is missing or out of range")
        weights = constant(
            (np.asarray(quantized, FLOAT32) - zero[:, blocks]) * scale[:, blocks], FLOAT32
        )
    inputs = net.cast(x, FLOAT32), weights, bias and net.cast(bias, FLOAT32)
    on_bytes = accuracy_level == INT8_ACCURACY and bits <= 4 and weights.quantization
    layer = layers.FullyConnected(dynamic=layers.Dynamic.PER_BLOCK if on_bytes else None)
    return net.cast(net.add(layer, *inputs), x.dtype)


@operator(MICROSOFT + "MatMulBnb4", ignores=("training_mode",))
def matmul_bnb4(
    net: Builder,
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    *,
    k: int,
    n: int,
    block_size: int,
    quant_type: int,
    trans_b: int = 1,
) -> Tensor:
    """Expand bitsandbytes' weights to float, since their levels are not evenly spaced."""
    covered(trans_b, "weights that are not transposed")
    quantized = _unpacked(packed.numbers.reshape(-1, 1), 4)[:, ::-1].ravel()[: n * k]
    require(min(n, k, block_size) > 0 and quantized.size == n * k, "its weights do not fit K and N")
    require(scales.numbers.size * block_size >= n * k, "it needs a scale for each block")
    require(quant_type in (0, 1), "its quant_type must be 0 or 1")
    factors = scales.numbers.ravel()[np.arange(quantized.size) // block_size]
    weights = _BNB_LEVELS[quant_type].astype(x.dtype)[quantized] * factors
    return net.add(layers.FullyConnected(), x, constant(weights.reshape(n, k), name=packed.name))


def _fields(net: Builder, packed: Tensor, bits: int) -> Tensor:
    """Add layers that do in each run what `_unpacked` does at load."""
    require(bits in (2, 4, 8), f"{bits} bits do not divide a byte")
    shifts = constant(np.arange(0, 8, bits), UINT8)
    fields = net.binary(
        Op.AND, net.binary(Op.SHIFT_RIGHT, net.unsqueeze(packed, -1), shifts), 2**bits - 1
    )
    return net.reshape(fields, *[0] * (packed.rank - 1), packed.static_size(-1) * 8 // bits)


@operator(MICROSOFT + "GatherBlockQuantized")
def gather_block_quantized(
    net: Builder,
    table: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """Gather first, so that only the chosen rows are dequantized."""
    rank = table.rank
    gather_axis, quantize_axis = axis_of(gather_axis, rank), axis_of(quantize_axis, rank)
    covered(table.dtype != UINT8 or quantize_axis == rank - 1, "bytes in blocks along another axis")
    if table.dtype == UINT8:
        require(scales.rank == rank, "its scales need the table's rank")
        if zeros is not None:
            zeros = constant(_unpacked(zeros.numbers, bits)[..., : scales.static_size(-1)])
    if table.dtype == UINT8 and gather_axis != quantize_axis:
        rows = _fields(net, net.take(table, indices, gather_axis), bits)
    else:
        if table.dtype == UINT8:
            table = constant(_unpacked(table.numbers, bits), name=table.name)
        rows = net.take(table, indices, gather_axis)
    taken = net.take(scales, indices, gather_axis) if gather_axis != quantize_axis else scales
    zero: Tensor | None
    if zeros is None and table.dtype == UINT8:
        zero = net.expand(constant(2 ** (bits - 1), UINT8), net.shape_of(taken))
    else:
        zero = zeros and (zeros if taken is scales else net.take(zeros, indices, gather_axis))
    if gather_axis == quantize_axis:  # Each row has the parameters of its block.
        require(block_size > 0, "its block size must be positive")
        blocks = ints(np.arange(table.static_size(gather_axis)) // block_size)
        indices = net.take(blocks, indices)
        zero = zero and net.cast(net.take(zero, indices, gather_axis), FLOAT32)
        scale = net.cast(net.take(scales, indices, gather_axis), FLOAT32)
        return net.cast(net.times(net.minus(net.cast(rows, FLOAT32), zero), scale), scales.dtype)
    axis = quantize_axis - rank if gather_axis < quantize_axis else quantize_axis
    return dequantize_linear(net, rows, taken, zero, axis=axis, block_size=block_size)
