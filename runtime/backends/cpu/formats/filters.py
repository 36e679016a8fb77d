"""The weights of a convolution or fully connected layer, on their way to being packed.

Transposed and narrowly grouped convolutions are rewritten here as ordinary filters with zeros among
them, so that every format packs one kind of thing.
"""

from __future__ import annotations

from math import prod
from typing import NamedTuple

import numpy as np

from ....network import Array, Node, Tensor, check_limit, layers
from ....network.types import kind_of


def is_depthwise(node: Node) -> bool:
    layer = node.layer
    return isinstance(layer, layers.Conv) and layer.groups > 1 and node.operands[1].shape[-1] == 1


def has_constant_weights(node: Node) -> bool:
    """Return whether the weights and bias are constants, and the input is float or quantized."""
    (x, weights, *_), bias = node.operands, node.input(2)
    known = weights.value is not None and weights.value.size and not (bias and bias.value is None)
    return bool(known) and kind_of(x.real_dtype) == "f"


def is_packed(node: Node) -> bool:
    """Return whether one kernel takes it. The other forms are composed of several steps."""
    grouped = isinstance(node.layer, layers.ConvTranspose) and node.layer.groups > 1
    return has_constant_weights(node) and node.operands[1].rank <= 4 and not grouped


def block_size_of(weights: Tensor) -> int:
    """Return how many of a filter's weights share a scale."""
    k = weights.static_size(-1)
    return min(weights.quantization.block or k, k) if weights.quantization else k


def by_block(weights: Tensor, shift: int = 0) -> tuple[Array, Array]:
    """Return the scales, and the zero points plus `shift`, as [filters, blocks]."""
    assert weights.quantization
    shape = weights.static_size(0), -(-weights.static_size(-1) // block_size_of(weights))
    parts = weights.quantization.scale, weights.quantization.zero_point + shift
    scales, zeros = (np.broadcast_to(part.reshape(-1, shape[1]), shape) for part in parts)
    return scales, zeros


class Filters(NamedTuple):
    """Each array has a row for each filter. Quantized weights are int8, and never uint8."""

    weights: Array
    channels: Array  # of the layer's output
    zero_points: Array

    @staticmethod
    def of(weights: Array, zero_points: Array | None = None) -> Filters:
        zeros = np.zeros(len(weights), np.int32) if zero_points is None else zero_points
        return Filters(weights, np.arange(len(weights)), zeros)

    @property
    def matrix(self) -> Array:
        return self.weights.reshape(len(self.weights), -1)

    def as_image(self, kernel: tuple[int, ...]) -> Filters:
        """Return them with weights of [columns, height, width, channels]."""
        return self._replace(weights=self.weights.reshape(len(self.weights), *kernel, -1))

    def centred(self) -> Filters:
        """Subtract the zero points from the weights, which become int16."""
        offsets = self.zero_points.astype(np.int16)[:, None, None, None]
        return Filters(self.weights - offsets, self.channels, self.zero_points * 0)

    def sums(self) -> Array:
        """Return the sum of each filter's weights, less their zero point."""
        matrix = self.matrix
        # NumPy sums in int32 twice as quickly, and so few weights of nine bits cannot overflow it.
        totals = matrix.sum(1, np.int32 if matrix.shape[1] < 2**23 else np.int64).astype(np.int64)
        return np.asarray(totals - matrix.shape[1] * self.zero_points)


def as_subpixel(filters: Filters, strides: tuple[int, ...], dilations: tuple[int, ...]) -> Filters:
    """Convert a transposed convolution's filters into those of an ordinary one.

    That has a copy of the output channels for each position within a stride, in the order
    [stride y, stride x, filters].
    """
    (count, height, width, inputs), (stride_y, stride_x) = filters.weights.shape, strides
    spans = [(size - 1) * step + 1 for size, step in zip((height, width), dilations, strict=True)]
    taps_y, taps_x = -(-spans[0] // stride_y), -(-spans[1] // stride_x)
    spread = _zeros_like(filters, (count, taps_y * stride_y, taps_x * stride_x, inputs))
    spread[:, : spans[0] : dilations[0], : spans[1] : dilations[1]] = filters.weights
    split = spread.reshape(count, taps_y, stride_y, taps_x, stride_x, inputs)[:, ::-1, :, ::-1]
    weights = split.transpose(2, 4, 0, 1, 3, 5).reshape(-1, taps_y, taps_x, inputs)
    channels = np.arange(len(weights)) % count
    return Filters(weights, channels, filters.zero_points[channels])


def merged_groups(filters: Filters, groups: int, lanes: int) -> list[Filters]:
    """Return each group's filters. Groups too narrow for a vector are joined, block-diagonally."""
    each = len(filters.weights) // groups
    together, parts = max(lanes // each, 1), []
    for first in range(0, groups, together):
        count = min(together, groups - first)
        part = Filters(*(rows[first * each : (first + count) * each] for rows in filters))
        if count > 1:
            *outer, inputs = part.weights.shape
            joined = _zeros_like(part, (*outer, count * inputs))
            for at in range(count):
                rows = slice(at * each, (at + 1) * each)
                joined[rows, ..., at * inputs : (at + 1) * inputs] = part.weights[rows]
            part = part._replace(weights=joined)
        parts.append(part)
    return parts


def _zeros_like(filters: Filters, shape: tuple[int, ...]) -> Array:
    """Return image-shaped weights that stand for zero."""
    size = prod(shape) * filters.weights.itemsize
    check_limit("tensor_bytes", size, "spreading out a convolution's weights")
    zeros = np.zeros(shape, filters.weights.dtype)
    if filters.zero_points.any():
        zeros[...] = filters.zero_points[:, None, None, None]
    return zeros
