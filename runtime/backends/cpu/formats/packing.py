"""Packing: rearranges weights into the order in which the microkernels read them.

A matrix of [K, columns] is cut into panels that are a few vectors wide (BLIS's NR). A panel is
stored one k-step after another, so a microkernel reads it as one stream. A lane's 32-bit word holds
one float, or as many narrower weights of a column as one instruction multiplies.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import gcd, sqrt
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ....memory.layout import ALIGNMENT
from ....memory.owners import aligned_zeros
from ....network import Array
from ....network.packed import PackedInt4
from ..executor import Machine
from .copying import copy_into

# The kernels take int4 weights as unsigned, less this.
INT4_ZERO_POINT: Final = 8

CACHE_LINE = 64

_FEW_ROWS_BYTES, _MANY_ROWS_BYTES = 12 * 1024, 256 * 1024
_WORDS_AT_ONCE = 2**17
_CHANNELS_AT_ONCE = 8
_WINOGRAD_POINTS = {2: [0, 1, -1], 4: [0, sqrt(2), -sqrt(2), sqrt(0.5), -sqrt(0.5)]}
# This is 24 times the usual transform of a filter. The last row is a quarter of that, to fit int16,
# and the kernel makes up for it.
_INT8_WINOGRAD_TRANSFORM = (6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 6)


class Packed(NamedTuple):
    """This is a matrix, as panels that are `vectors` wide."""

    data: Array
    columns: int
    vectors: int


def round_up(size: int, unit: int) -> int:
    return (size + (unit - 1)) // unit * unit


def per_column(values: ArrayLike, columns: int, dtype: DTypeLike) -> Array:
    """Return one value for each column, padded so that a whole vector can be read at the end."""
    padded = aligned_zeros(round_up(columns, ALIGNMENT // 4), dtype)
    padded[:columns] = values
    return padded


def rows_to_copy(row_bytes: int, weight_bytes: int, unit: int) -> int:
    """Return how many rows of A a GEMM should convert at a time, as a multiple of `unit`.

    The copies take little of the cache while the weights stay there too, and much when the weights
    have to be streamed again for each batch of rows.
    """
    budget = _MANY_ROWS_BYTES if weight_bytes > _MANY_ROWS_BYTES else _FEW_ROWS_BYTES
    return max(budget // (row_bytes * unit), 1) * unit


@lru_cache(1024)
def panel_vectors(columns: int, lanes: int, microkernel_rows: tuple[int, ...]) -> int:
    """Return the panel width that needs the fewest loads, the last panel's included."""
    total = -(-columns // lanes)

    def cost(vectors: int) -> float:
        rows, (whole, rest) = microkernel_rows[vectors], divmod(total, vectors)
        panels = [(vectors, whole), (rest, rest > 0)]
        # A microkernel with under 12 accumulators cannot hide the multiply-add's latency.
        return sum(count * (max(rows * v, 10) + (rows + v) / 8) / rows for v, count in panels)

    return min((v for v in range(1, min(total, 4) + 1) if microkernel_rows[v]), key=cost)


def pack_floats(weights: Array, machine: Machine) -> Packed:
    """Pack words of [columns, K]."""
    vectors = panel_vectors(len(weights), machine.lanes, machine.float_rows)
    return Packed(_panels(weights, vectors, machine), len(weights), vectors)


def pack_bfloat16_weights(weights: Array, machine: Machine) -> Packed:
    """Pack float32 of [columns, K] as bfloat16, by dropping the low halves."""
    highs = np.empty(weights.shape, np.uint16)
    np.right_shift(weights.view(np.uint32), 16, out=highs, casting="unsafe")
    return pack_floats(highs.view(np.uint32), machine)


def bfloat16_words(weights: Array, machine: Machine) -> Array:
    """Round to bfloat16, and pad and group the last axis into what a lane multiplies at once."""
    from ml_dtypes import bfloat16  # slow to import

    length, terms = weights.shape[-1], machine.bfloat_terms
    padded = np.zeros((*weights.shape[:-1], round_up(length, terms)), bfloat16)
    padded[..., :length] = weights
    return padded.view(f"i{2 * terms}")


def pack_weight_only_int8(
    stored: Array, scales: Array, block_size: int, machine: Machine
) -> Packed:
    """Pack int8 of [columns, K], with each block after its row of float32 scales."""
    words = np.ascontiguousarray(stored).view(">u4").astype(np.uint32)
    starts = np.arange(0, words.shape[1], block_size // 4)
    rows = np.insert(words, starts, np.ascontiguousarray(scales).view(np.uint32), axis=1)
    vectors = panel_vectors(len(stored), machine.lanes, machine.float_rows)
    return Packed(_panels(rows, vectors, machine), len(stored), vectors)


def pack_int4(
    stored: PackedInt4,
    scales: Array,
    offsets: Array | None,
    block_size: int,
    lanes: int,
    vectors: int,
) -> Packed:
    """Pack int4 weights with float32 of [columns, blocks], as kernels/gemm_int4.cpp describes.

    Afterwards `stored` reads itself from the panels, so that only one copy is in memory.
    """
    (columns, k), blocks, width = stored.shape, scales.shape[1], lanes * vectors
    count, each = -(-k // 8), -(-block_size // 8)
    word_rows, total = np.arange(count) + np.arange(count) // each + 1, count + blocks
    extra = 0 if offsets is None else offsets.shape[1]
    data = aligned_zeros(round_up(columns, lanes) * (total + extra), np.uint32)
    whole, step = columns // width * width, max(_WORDS_AT_ONCE // (total * width), 1) * width
    parts = [slice(at, min(at + step, whole)) for at in range(0, whole, step)]

    def in_panels(part: slice) -> Array:
        """View these columns of the result as [panels, columns, rows]."""
        used = min(part.stop - part.start, width)
        piece = data[part.start * (total + extra) : round_up(part.stop, lanes) * (total + extra)]
        return piece.reshape(-1, total + extra, round_up(used, lanes)).transpose(0, 2, 1)[:, :used]

    parts += [slice(whole, columns)] * (whole < columns)
    for part in parts:
        panels = in_panels(part)
        shape = *panels.shape[:2], -1
        panels[..., word_rows] = stored.words(part).reshape(shape)
        panels[..., : total : each + 1] = scales[part].view(np.uint32).reshape(shape)
        if offsets is not None:
            panels.view(np.float32)[..., total:] = offsets[part].reshape(shape)
    stored.words = lambda rows: np.concatenate(
        [in_panels(part)[..., word_rows].reshape(-1, count) for part in parts]
    )[rows]
    return Packed(data, columns, vectors)


def _panels(weights: Array, vectors: int, machine: Machine) -> Array:
    (columns, k), width = weights.shape, vectors * machine.lanes
    data = aligned_zeros(round_up(columns, machine.lanes) * k, weights.dtype)
    whole = columns - columns % width
    if whole:
        panels = data[: whole * k].reshape(whole // width, k, width)
        copy_into(panels, weights[:whole].reshape(len(panels), width, k).swapaxes(1, 2), machine)
    if rest := columns - whole:
        last = data[whole * k :].reshape(k, round_up(rest, machine.lanes))
        copy_into(last[:, :rest], weights[whole:].T, machine)
    return data


def folds_zero_points(machine: Machine) -> bool:
    """Return whether the kernels take a weight less its zero point, which needs nine bits."""
    return machine.isa in ("avx2", "avx512")


def _as_words(terms: Array, machine: Machine) -> Array:
    """Group int8 weights into what a lane holds: four of them, or two widened ones."""
    return np.ascontiguousarray(terms, np.int16 if machine.wide_weights else np.int8).view(np.int32)


def as_quads(weights: Array, unit: int = 4) -> Array:
    """Pad the last axis to a multiple of `unit`, and split it into quads."""
    length = weights.shape[-1]
    if length % unit:
        padded = np.zeros((*weights.shape[:-1], round_up(length, unit)), weights.dtype)
        padded[..., :length] = weights
        weights = padded
    return weights.reshape(*weights.shape[:-1], -1, 4)


def pack_int8(weights: Array, machine: Machine) -> Packed:
    """Pack int8 of [columns, runs, run length]."""
    quads = as_quads(weights, max(machine.byte_terms, 4))
    return pack_words(_as_words(quads, machine), machine)


def pack_words(words: Array, machine: Machine) -> Packed:
    """Pack int32 of [columns, ...], each of which is what a lane holds of integer weights."""
    words = words.reshape(len(words), -1)
    if machine.byte_terms == 8:
        words = words.view(np.int64)
    vectors = panel_vectors(len(words), machine.lanes, machine.byte_rows)
    return Packed(_panels(words, vectors, machine), len(words), vectors)


def winograd_transform(side: int) -> Array:
    """Return the matrix from a filter's nine taps to the positions of F(side x side, 3x3)."""
    points = np.array(_WINOGRAD_POINTS[side])
    divisors = (points[:, None] - points + np.eye(len(points))).prod(1)
    divisors[0] = 1  # the kernel's input transform has this row's sign
    transform = np.vstack([np.vander(points, 3, increasing=True) / divisors[:, None], [0, 0, 1]])
    return np.kron(transform, transform).astype(np.float32)


def pack_winograd(weights: Array, side: int, machine: Machine, in_bfloat16: bool) -> Packed:
    """Transform and pack floats of [columns, 3, 3, channels]."""
    both_ways, columns, channels = winograd_transform(side), len(weights), weights.shape[-1]
    if in_bfloat16:
        words = bfloat16_words(both_ways @ weights.reshape(columns, 9, channels), machine)
        return pack_floats(words.reshape(columns, -1), machine)
    return pack_transformed(weights.reshape(columns, 9, channels), both_ways, machine)


def pack_transformed(weights: Array, transform: Array, machine: Machine) -> Packed:
    """Pack floats of [columns, taps, channels], with `transform` applied along the taps.

    It goes one panel at a time, so that the larger, transformed weights are written only once.
    """
    (columns, taps, channels), lanes, rows = weights.shape, machine.lanes, len(transform)
    vectors, k = panel_vectors(columns, lanes, machine.float_rows), rows * channels
    data = aligned_zeros(round_up(columns, lanes) * k, np.float32)
    # A matmul of few channels stays in the cache, and is too small for BLAS to wake its threads.
    blocks = channels // gcd(channels, _CHANNELS_AT_ONCE)
    for start in range(0, columns, vectors * lanes):
        piece = weights[start : start + vectors * lanes]
        width = round_up(len(piece), lanes)
        plain = np.zeros((taps, channels, width), np.float32)
        copy_into(plain[..., : len(piece)], piece.transpose(1, 2, 0), machine)
        panel = data[start * k : (start + width) * k].reshape(rows, blocks, -1).swapaxes(0, 1)
        np.matmul(transform, plain.reshape(taps, blocks, -1).swapaxes(0, 1), out=panel)
    return Packed(data, columns, vectors)


def pack_winograd_int8(centred: Array, machine: Machine) -> Packed | None:
    """Transform int16 weights of [columns, 3, 3, channels], unless one would outgrow int16."""
    columns, *_, channels = centred.shape
    both_ways = np.kron(_INT8_WINOGRAD_TRANSFORM, _INT8_WINOGRAD_TRANSFORM).astype(np.float32)
    transformed = both_ways @ centred.reshape(columns, 9, channels)
    if max(transformed.max(), -transformed.min()) >= 2**15:
        return None
    pairs = np.zeros((columns, len(both_ways), round_up(channels, 2)), np.int16)
    pairs[..., :channels] = transformed
    return pack_words(pairs.view(np.int32), machine)


def pack_depthwise_floats(weights: Array, machine: Machine) -> Array:
    """Pack weights of [channels, taps]."""
    channels, taps = weights.shape
    data = aligned_zeros(taps * round_up(channels, machine.lanes), np.float32)
    data.reshape(taps, -1)[:, :channels] = weights.T
    return data


def depthwise_quads(height: int, width: int) -> tuple[int, int]:
    """Return the quads that an int8 window's taps fill, and the stride of its rows among them.

    A 3x3 window has a quad for each row, so that an input row is interleaved only once.
    """
    stride = 4 if (height, width) == (3, 3) else width
    return -(-height * stride // 4), stride


def _depthwise_words(weights: Array, machine: Machine) -> Array:
    """Group int8 of [channels, height, width] into [channels, quads, words]."""
    by_row = depthwise_quads(*weights.shape[1:])[1] != weights.shape[2]
    quads = as_quads(weights if by_row else weights.reshape(len(weights), -1))
    order = [0, 2, 1, 3] if machine.wide_weights else [0, 1, 2, 3]
    return _as_words(quads.reshape(len(weights), -1, 4)[..., order], machine)


def aligned(array: Array) -> Array:
    data = aligned_zeros(array.size, array.dtype)
    data.reshape(array.shape)[...] = array
    return data


def pack_depthwise_int8(
    weights: Array, header: Sequence[Array], machine: Machine
) -> tuple[Array, int]:
    """Return the layout that kernels/depthwise_int8.cpp describes, and its period."""
    channels, vector_bytes = len(weights), 4 * machine.lanes
    period = channels // gcd(channels, vector_bytes)
    positions = np.arange(period * vector_bytes).reshape(period, -1, 4, 4).transpose(0, 2, 1, 3)
    order = positions.reshape(period, 4, machine.lanes) % channels
    words = _depthwise_words(weights, machine)[order].transpose(0, 3, 1, 4, 2)
    parts = [*(field[order].view(np.int32) for field in header), words]
    return aligned(np.hstack([part.reshape(period, -1) for part in parts])), period


def pack_depthwise_offsets(offset: int, kernel: tuple[int, ...], machine: Machine) -> Array:
    words = _depthwise_words(np.full((1, *kernel), offset, np.int8), machine)
    return aligned(np.repeat(words.reshape(-1, 1), machine.lanes, 1))
