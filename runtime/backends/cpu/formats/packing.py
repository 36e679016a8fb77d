"""Rearranges weights into the layouts that the kernels stream through."""

from collections.abc import Sequence
from functools import lru_cache
from math import gcd, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ....memory.layout import ALIGNMENT
from ....memory.owners import address_of
from ....network import Array
from ....network.packed import PackedInt4
from ..executor import Machine

_WORDS_AT_ONCE = 2**17
_WINOGRAD_POINTS = {2: [0, 1, -1], 4: [0, sqrt(2), -sqrt(2), sqrt(0.5), -sqrt(0.5)]}


class Packed(NamedTuple):
    """A matrix as panels that are `vectors` wide."""

    data: Array
    columns: int
    vectors: int


def round_up(size: int, unit: int) -> int:
    return (size + (unit - 1)) // unit * unit


def aligned_zeros(count: int, dtype: DTypeLike) -> Array:
    size = count * np.dtype(dtype).itemsize
    raw = np.zeros(size + ALIGNMENT, np.uint8)
    start = -address_of(raw) % ALIGNMENT
    return raw[start : start + size].view(dtype)


def per_column(values: ArrayLike, columns: int, dtype: DTypeLike) -> Array:
    """One value for each column, padded so that a whole vector can be read at the end."""
    padded = aligned_zeros(round_up(columns, ALIGNMENT // 4), dtype)
    padded[:columns] = values
    return padded


@lru_cache(1024)
def panel_vectors(columns: int, lanes: int, tile_rows: tuple[int, ...]) -> int:
    """The panel width that needs the fewest loads, the last panel's included."""
    total = -(-columns // lanes)

    def cost(vectors: int) -> float:
        rows, (whole, rest) = tile_rows[vectors], divmod(total, vectors)
        tiles = [(vectors, whole), (rest, rest > 0)]
        # A tile with under 12 sums cannot hide the multiply-add's latency.
        return sum(count * (max(rows * v, 10) + (rows + v) / 8) / rows for v, count in tiles)

    return min((v for v in range(1, min(total, 4) + 1) if tile_rows[v]), key=cost)


def pack_floats(weights: Array, machine: Machine) -> Packed:
    """From [columns, depth]."""
    vectors = panel_vectors(len(weights), machine.lanes, machine.float_rows)
    return Packed(_panels(weights, machine.lanes, vectors), len(weights), vectors)


def pack_short_floats(weights: Array, machine: Machine) -> Packed:
    """From float32 [columns, depth], whose low halves are dropped."""
    highs = np.empty(weights.shape, np.uint16)
    np.right_shift(weights.view(np.uint32), 16, out=highs, casting="unsafe")
    return pack_floats(highs.view(np.uint32), machine)


def bfloat_words(weights: Array, machine: Machine) -> Array:
    """The last axis, rounded and padded, as what a lane holds."""
    from ml_dtypes import bfloat16  # slow to import

    length, terms = weights.shape[-1], machine.bfloat_terms
    padded = np.zeros((*weights.shape[:-1], round_up(length, terms)), bfloat16)
    padded[..., :length] = weights
    return padded.view(f"i{2 * terms}")


def pack_codes(codes: Array, scales: Array, span: int, machine: Machine) -> Packed:
    """From int8 [columns, depth] and float32 [columns, spans]."""
    words = np.ascontiguousarray(codes).view(">u4").astype(np.uint32)
    starts = np.arange(0, words.shape[1], span // 4)
    rows = np.insert(words, starts, np.ascontiguousarray(scales).view(np.uint32), axis=1)
    vectors = panel_vectors(len(codes), machine.lanes, machine.float_rows)
    return Packed(_panels(rows, machine.lanes, vectors), len(codes), vectors)


def pack_nibbles(
    codes: PackedInt4, scales: Array, offsets: Array | None, span: int, lanes: int, vectors: int
) -> Packed:
    """With float32 [columns, blocks], as product_nibbles.cpp says. The codes keep no other copy."""
    (columns, depth), blocks, width = codes.shape, scales.shape[1], lanes * vectors
    count, each = -(-depth // 8), -(-span // 8)
    places, total = np.arange(count) + np.arange(count) // each + 1, count + blocks
    extra = 0 if offsets is None else offsets.shape[1]
    data = aligned_zeros(round_up(columns, lanes) * (total + extra), np.uint32)
    whole, step = columns // width * width, max(_WORDS_AT_ONCE // (total * width), 1) * width
    parts = [slice(at, min(at + step, whole)) for at in range(0, whole, step)]

    def in_panels(part: slice) -> Array:
        """As [panels, columns, rows]."""
        own = min(part.stop - part.start, width)
        piece = data[part.start * (total + extra) : round_up(part.stop, lanes) * (total + extra)]
        return piece.reshape(-1, total + extra, round_up(own, lanes)).transpose(0, 2, 1)[:, :own]

    parts += [slice(whole, columns)] * (whole < columns)
    for part in parts:
        panels = in_panels(part)
        shape = *panels.shape[:2], -1
        panels[..., places] = codes.words(part).reshape(shape)
        panels[..., : total : each + 1] = scales[part].view(np.uint32).reshape(shape)
        if offsets is not None:
            panels.view(np.float32)[..., total:] = offsets[part].reshape(shape)
    codes.words = lambda rows: np.concatenate(
        [in_panels(part)[..., places].reshape(-1, count) for part in parts]
    )[rows]
    return Packed(data, columns, vectors)


def _panels(weights: Array, lanes: int, vectors: int) -> Array:
    columns, depth = weights.shape
    data = aligned_zeros(round_up(columns, lanes) * depth, weights.dtype)
    for start in range(0, columns, vectors * lanes):
        piece = weights[start : start + vectors * lanes]
        width = round_up(len(piece), lanes)
        panel = data[start * depth : (start + width) * depth].reshape(depth, width)
        panel[:, : len(piece)] = piece.T
    return data


def folds_zero_points(machine: Machine) -> bool:
    """Whether a weight less its zero point, which takes nine bits, can be multiplied as it is."""
    return machine.isa in ("avx2", "avx512")


def _as_words(terms: Array, machine: Machine) -> Array:
    """Int8 weights as what a lane holds: four of them, or two widened ones."""
    return np.ascontiguousarray(terms, np.int16 if machine.wide_weights else np.int8).view(np.int32)


def as_quads(weights: Array, unit: int = 4) -> Array:
    """Pad the last axis to a multiple of `unit`, and split it into quads."""
    length = weights.shape[-1]
    if length % unit:
        padded = np.zeros((*weights.shape[:-1], round_up(length, unit)), weights.dtype)
        padded[..., :length] = weights
        weights = padded
    return weights.reshape(*weights.shape[:-1], -1, 4)


def pack_bytes(weights: Array, machine: Machine) -> Packed:
    """From int8 [columns, runs, run length]."""
    quads = as_quads(weights, max(machine.byte_terms, 4))
    return pack_words(_as_words(quads, machine), machine)


def pack_words(words: Array, machine: Machine) -> Packed:
    """From int32 [columns, ...], each what a lane holds of byte weights."""
    words = words.reshape(len(words), -1)
    if machine.byte_terms == 8:
        words = words.view(np.int64)
    vectors = panel_vectors(len(words), machine.lanes, machine.byte_rows)
    return Packed(_panels(words, machine.lanes, vectors), len(words), vectors)


def pack_winograd(weights: Array, side: int, machine: Machine, in_bfloats: bool) -> Packed:
    """From [columns, 3, 3, channels]."""
    points = np.array(_WINOGRAD_POINTS[side])
    spans = (points[:, None] - points + np.eye(len(points))).prod(1)
    spans[0] = 1  # the kernel's input transform has this row's sign
    transform = np.vstack([np.vander(points, 3, increasing=True) / spans[:, None], [0, 0, 1]])
    both_ways = np.kron(transform, transform).astype(np.float32)
    columns, lanes, channels = len(weights), machine.lanes, weights.shape[-1]
    if in_bfloats:
        words = bfloat_words(both_ways @ weights.reshape(columns, 9, channels), machine)
        return pack_floats(words.reshape(columns, -1), machine)
    vectors, depth = panel_vectors(columns, lanes, machine.float_rows), len(both_ways) * channels
    data = aligned_zeros(round_up(columns, lanes) * depth, np.float32)
    for start in range(0, columns, vectors * lanes):
        piece = weights[start : start + vectors * lanes]
        taps = np.zeros((3, 3, channels, round_up(len(piece), lanes)), np.float32)
        taps[..., : len(piece)] = piece.transpose(1, 2, 3, 0)
        panel = data[start * depth : (start + taps.shape[-1]) * depth]
        np.matmul(both_ways, taps.reshape(9, -1), out=panel.reshape(len(both_ways), -1))
    return Packed(data, columns, vectors)


def pack_depthwise_floats(weights: Array, machine: Machine) -> Array:
    """From [channels, taps]."""
    channels, taps = weights.shape
    data = aligned_zeros(taps * round_up(channels, machine.lanes), np.float32)
    data.reshape(taps, -1)[:, :channels] = weights.T
    return data


def _depthwise_words(weights: Array, machine: Machine) -> Array:
    """From int8 [channels, height, width] to [channels, quads, words]."""
    by_row = weights.shape[1:] == (3, 3)
    quads = as_quads(weights if by_row else weights.reshape(len(weights), -1))
    order = [0, 2, 1, 3] if machine.wide_weights else [0, 1, 2, 3]
    return _as_words(quads.reshape(len(weights), -1, 4)[..., order], machine)


def aligned(array: Array) -> Array:
    data = aligned_zeros(array.size, array.dtype)
    data.reshape(array.shape)[...] = array
    return data


def pack_depthwise_bytes(
    weights: Array, header: Sequence[Array], machine: Machine
) -> tuple[Array, int]:
    """The layout that depthwise_bytes.cpp describes, and its period."""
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
