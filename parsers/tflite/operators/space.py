"""Converts the operators that resize the spatial axes, or trade them for channels or batches.

Each trade is a reshape, a transpose and a reshape.
"""

from math import prod

import numpy as np

from ....runtime.network import Array, Dim, Tensor, Unknown, constant, ints, layers, require
from ....runtime.network.allocation import check_array
from ....runtime.network.layers import END, Coordinates, Interpolation, Nearest, Op
from ..operation import Operation, Size
from .registry import builtin


@builtin("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(
    op: Operation,
    x: Tensor,
    size: Tensor,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Tensor:
    linear = op.entry.name == "RESIZE_BILINEAR"
    coordinates = Coordinates.ASYMMETRIC
    if align_corners:
        coordinates = Coordinates.ALIGN_CORNERS
    elif half_pixel_centers:
        coordinates = Coordinates.HALF_PIXEL if linear else Coordinates.TF_HALF_PIXEL
    layer = layers.Resize(
        (1, 2),
        Interpolation.LINEAR if linear else Interpolation.NEAREST,
        coordinates,
        Nearest.ROUND_UP if align_corners else Nearest.FLOOR,
        fixed_point=linear and x.dtype == np.int16,  # LiteRT has no other kernel for these.
        single_precision=not linear,
    )
    sizes = op.vector(size)
    if not linear and align_corners and half_pixel_centers:
        resized = layer.shape(x, None, sizes)
        for axis in (1, 2):
            picks = _aligned_and_centred(x.static_size(axis), resized[axis])
            x = op.add(layers.Gather(axis), x, ints(picks))
        return x
    return op.emit(layer, x, None, sizes)


def _aligned_and_centred(size: int, count: Dim) -> Array:
    """Return each output's input position when both options are set, which no layer covers."""
    if not isinstance(count, int):
        raise Unknown
    check_array((count,), float, "the positions that a resize reads")
    stride = np.float32(size - (count > 1)) / np.float32(max(count - 1, 1))
    positions = (np.arange(count, dtype=np.float32) + np.float32(0.5)) * stride
    return np.asarray(np.minimum(np.floor(positions.astype(np.float64) + 0.5), size - 1))


def _image_sizes(op: Operation, x: Tensor) -> list[Size]:
    require(x.rank == 4, "the input must have rank 4")
    return op.sizes(x)


@builtin("DEPTH_TO_SPACE")
def depth_to_space(op: Operation, x: Tensor, *, block_size: int) -> Tensor:
    batch, height, width, depth = _image_sizes(op, x)
    depth = op.divided(op.divided(depth, block_size), block_size)
    blocks = op.reshape(x, [batch, height, width, block_size, block_size, depth])
    sizes = [batch, op.times(height, block_size), op.times(width, block_size), depth]
    return op.reshape(op.transpose(blocks, (0, 1, 3, 2, 4, 5)), sizes)


@builtin("SPACE_TO_DEPTH")
def space_to_depth(op: Operation, x: Tensor, *, block_size: int) -> Tensor:
    batch, height, width, depth = _image_sizes(op, x)
    height, width = op.divided(height, block_size), op.divided(width, block_size)
    blocks = op.reshape(x, [batch, height, block_size, width, block_size, depth])
    sizes = [batch, height, width, op.times(depth, block_size**2)]
    return op.reshape(op.transpose(blocks, (0, 1, 3, 2, 4, 5)), sizes)


def _block_sizes(x: Tensor, block: Tensor) -> tuple[int, ...]:
    require(0 < len(block.ints) < x.rank, "the block does not fit the input's rank")
    require(min(block.ints) > 0, "a block size must be positive")
    return block.ints


@builtin("SPACE_TO_BATCH_ND")
def space_to_batch(op: Operation, x: Tensor, block: Tensor, pads: Tensor) -> Tensor:
    factors = _block_sizes(x, block)
    count = len(factors)
    unpadded = ints(np.zeros((1, 2))), ints(np.zeros((x.rank - count - 1, 2)))
    x = op.add(layers.Pad(), x, op.concat([unpadded[0], op.integers(pads), unpadded[1]]))
    batch, *sizes = op.sizes(x)
    outer, rest = list(map(op.divided, sizes, factors)), sizes[count:]
    pairs = [size for pair in zip(outer, factors, strict=True) for size in pair]
    blocks = op.reshape(x, [batch, *pairs, *rest])
    end = 2 * count + 1
    order = (*range(2, end, 2), 0, *range(1, end, 2), *range(end, blocks.rank))
    return op.reshape(op.transpose(blocks, order), [op.times(batch, prod(factors)), *outer, *rest])


@builtin("BATCH_TO_SPACE_ND")
def batch_to_space(op: Operation, x: Tensor, block: Tensor, crops: Tensor) -> Tensor:
    factors = _block_sizes(x, block)
    count = len(factors)
    batch, *sizes = op.sizes(x)
    batch = op.divided(batch, prod(factors))
    blocks = op.reshape(x, [*factors, batch, *sizes])
    pairs = [axis for i in range(count) for axis in (count + 1 + i, i)]
    moved = op.transpose(blocks, (count, *pairs, *range(2 * count + 1, blocks.rank)))
    whole = op.reshape(moved, [batch, *map(op.times, sizes, factors), *sizes[count:]])
    starts, cuts = (op.add(layers.Gather(1), op.integers(crops), ints(side)) for side in (0, 1))
    uncut = op.binary(Op.EQUAL, cuts, 0)
    ends = op.add(layers.Select(), uncut, constant(END, np.int64), op.binary(Op.MUL, cuts, -1))
    return op.add(layers.Slice(), whole, starts, ends, ints(range(1, count + 1)))
