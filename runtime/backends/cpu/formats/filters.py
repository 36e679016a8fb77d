"""A convolution's or fully connected layer's weights, on their way to being packed."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

import numpy as np

from ....network import Array, Node, Tensor, check_limit, layers
from ....network.packed import PackedInt4
from ....network.types import kind_of


def is_depthwise(node: Node) -> bool:
    layer = node.layer
    return isinstance(layer, layers.Conv) and layer.groups > 1 and node.operands[1].shape[-1] == 1


def has_constant_weights(node: Node) -> bool:
    """And bias, for an input of floats or codes."""
    (x, weights, *_), bias = node.operands, node.input(2)
    known = weights.value is not None and weights.value.size and not (bias and bias.value is None)
    return bool(known) and kind_of(x.real_dtype) == "f"


def is_packed(node: Node) -> bool:
    """Whether one product kernel takes it. The other forms are composed of several steps."""
    grouped = isinstance(node.layer, layers.ConvTranspose) and node.layer.groups > 1
    return has_constant_weights(node) and node.operands[1].rank <= 4 and not grouped


def span_of(weights: Tensor) -> int:
    """How many of a row's weights share a scale."""
    depth = weights.static_size(-1)
    return min(weights.quantization.block or depth, depth) if weights.quantization else depth


def by_block(weights: Tensor, shift: int = 0) -> tuple[Array, Array]:
    """The scales, and the zero points plus `shift`, as [filters, blocks]."""
    assert weights.quantization
    shape = weights.static_size(0), -(-weights.static_size(-1) // span_of(weights))
    parts = weights.quantization.scale, weights.quantization.zero_point + shift
    scales, zeros = (np.broadcast_to(part.reshape(-1, shape[1]), shape) for part in parts)
    return scales, zeros


def packed_codes(weights: Tensor) -> PackedInt4:
    """Of weights that fit 4 bits."""
    assert weights.value is not None
    codes = PackedInt4.of(weights.value)
    assert codes is not None
    return codes


class Filters(NamedTuple):
    """Each array has a row for each filter. Byte weights are signed."""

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
        """With weights of [columns, height, width, channels]."""
        return self._replace(weights=self.weights.reshape(len(self.weights), *kernel, -1))

    def centred(self) -> Filters:
        """With the zero points taken off the weights, which become int16."""
        offsets = self.zero_points.astype(np.int16)[:, None, None, None]
        return Filters(self.weights - offsets, self.channels, self.zero_points * 0)

    def sums(self) -> Array:
        """Of each filter's weights, less their zero point."""
        matrix = self.matrix
        return np.asarray(matrix.sum(1, np.int64) - matrix.shape[1] * self.zero_points)


def as_subpixel(filters: Filters, strides: tuple[int, ...], dilations: tuple[int, ...]) -> Filters:
    """A transposed convolution's filters as an ordinary one's, with a copy of the output channels
    for each position within a stride: [stride y, stride x, filters].
    """
    (count, height, width, depth), (stride_y, stride_x) = filters.weights.shape, strides
    spans = [(size - 1) * step + 1 for size, step in zip((height, width), dilations, strict=True)]
    taps_y, taps_x = -(-spans[0] // stride_y), -(-spans[1] // stride_x)
    spread = _zeros_like(filters, (count, taps_y * stride_y, taps_x * stride_x, depth))
    spread[:, : spans[0] : dilations[0], : spans[1] : dilations[1]] = filters.weights
    split = spread.reshape(count, taps_y, stride_y, taps_x, stride_x, depth)[:, ::-1, :, ::-1]
    weights = split.transpose(2, 4, 0, 1, 3, 5).reshape(-1, taps_y, taps_x, depth)
    channels = np.arange(len(weights)) % count
    return Filters(weights, channels, filters.zero_points[channels])


def merged_groups(filters: Filters, groups: int, lanes: int) -> list[Filters]:
    """Each group's filters. Groups too narrow to fill a vector are joined, with zeros between."""
    each = len(filters.weights) // groups
    together, parts = max(lanes // each, 1), []
    for first in range(0, groups, together):
        count = min(together, groups - first)
        part = Filters(*(rows[first * each : (first + count) * each] for rows in filters))
        if count > 1:
            *outer, depth = part.weights.shape
            joined = _zeros_like(part, (*outer, count * depth))
            for at in range(count):
                rows = slice(at * each, (at + 1) * each)
                joined[rows, ..., at * depth : (at + 1) * depth] = part.weights[rows]
            part = part._replace(weights=joined)
        parts.append(part)
    return parts


def _zeros_like(filters: Filters, shape: tuple[int, ...]) -> Array:
    """Image-shaped weights that stand for zero."""
    size = prod(shape) * filters.weights.itemsize
    check_limit("tensor_bytes", size, "spreading out a convolution's weights")
    zeros = np.zeros(shape, filters.weights.dtype)
    if filters.zero_points.any():
        zeros[...] = filters.zero_points[:, None, None, None]
    return zeros
