"""Converts the operators that reshape, slice, join or otherwise move elements.

Later opsets take as inputs what earlier ones had as attributes. The layers take inputs, so an old
form makes constants of its attributes.
"""

from collections.abc import Sequence

import numpy as np

from ....runtime.network import Builder, Tensor, constant, ints, layers, require
from ....runtime.network.graph import like
from ....runtime.network.layers import END, Reduction
from ....runtime.network.shapes import axes_of, axis_of
from ....runtime.network.shorthands import Size
from ..registry import MICROSOFT, choice, operator, present


@operator("Shape")
def shape(net: Builder, x: Tensor, *, start: int = 0, end: int = END) -> Tensor:
    whole = net.shape_of(x)
    return whole if (start, end) == (0, END) else net.cut(whole, 0, start, end)


@operator("Size")
def size(net: Builder, x: Tensor) -> Tensor:
    return net.reduce(Reduction.PRODUCT, net.shape_of(x), [0], keep=False)


@operator("Reshape")
def reshape(net: Builder, x: Tensor, target: Tensor, *, allowzero: int = 0) -> Tensor:
    return net.add(layers.Reshape(copy_zeros=not allowzero), x, target)


@operator("Flatten")
def flatten(net: Builder, x: Tensor, *, axis: int = 1) -> Tensor:
    return net.add(layers.Flatten(axis), x)


@operator("Squeeze")
def squeeze(
    net: Builder, x: Tensor, chosen: Tensor | None = None, *, axes: Sequence[int] = ()
) -> Tensor:
    return net.add(layers.Squeeze(), x, ints(axes) if axes else present(chosen))


@operator("Unsqueeze")
def unsqueeze_1(net: Builder, x: Tensor, *, axes: Sequence[int]) -> Tensor:
    return unsqueeze(net, x, ints(axes))


@operator("Unsqueeze", since=13)
@operator(MICROSOFT + "ExpandDims")
def unsqueeze(net: Builder, x: Tensor, axes: Tensor) -> Tensor:
    return net.add(layers.Unsqueeze(), x, axes)


@operator("Transpose")
def transpose(net: Builder, x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return net.transpose(x, reversed(range(x.rank)) if perm is None else perm)


@operator("Concat")
def concat(net: Builder, first: Tensor, *rest: Tensor, axis: int = 1) -> Tensor:
    return net.concat([first, *rest], axis)


@operator("Split")
def split(
    net: Builder,
    x: Tensor,
    sizes: Tensor | None = None,
    *,
    axis: int = 0,
    split: Sequence[int] = (),
    num_outputs: int = 0,
    outputs: int,
) -> list[Tensor]:
    parts = ints(split) if split else present(sizes)
    count = num_outputs or outputs
    if parts is not None and parts.value is not None:
        count = parts.value.size  # The last outputs may be left unnamed.
    return net.add_many(layers.Split(axis, count), x, parts)


@operator("Slice")
def slice_1(
    net: Builder, x: Tensor, *, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] = ()
) -> Tensor:
    return slice_(net, x, ints(starts), ints(ends), ints(axes) if axes else None)


@operator("Slice", since=10)
def slice_(
    net: Builder,
    x: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    return net.add(layers.Slice(keeps_first=True), x, starts, ends, axes, steps)


@operator("Pad")
def pad_2(
    net: Builder, x: Tensor, *, pads: Sequence[int], mode: str = "constant", value: float = 0.0
) -> Tensor:
    return pad(net, x, ints(pads), like(x, value), mode=mode)


@operator("Pad", since=11)
@operator(MICROSOFT + "Pad")
def pad(
    net: Builder,
    x: Tensor,
    pads: Tensor,
    fill: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    pairs = net.transpose(net.reshape(pads, 2, -1), (1, 0))
    if axes is not None:
        # Axes that are not named take a last row of zeros.
        rows = np.full(x.rank, -1)
        rows[list(axes_of(axes.ints, x.rank))] = np.arange(len(axes.ints))
        pairs = net.take(net.concat([pairs, ints([[0, 0]])]), constant(rows))
    fill = present(fill) if mode == "constant" else None
    if fill is not None and fill.value is not None and not any(fill.array.tobytes()):
        fill = None
    fill = fill and net.scalar(fill)
    return net.add(layers.Pad(choice(layers.PadMode, mode)), x, pairs, fill)


@operator("Tile")
def tile(net: Builder, x: Tensor, repeats: Tensor) -> Tensor:
    return net.add(layers.Tile(), x, repeats)


@operator("Expand")
def expand(net: Builder, x: Tensor, target: Tensor) -> Tensor:
    return net.add(layers.Broadcast(), x, target)


@operator("Gather")
def gather(net: Builder, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return net.take(x, indices, axis)


def windows(net: Builder, x: Tensor, axis: int, size: Size, step: Size) -> Tensor:
    """Replace an axis with two: the windows that fit along it, and the elements of each."""
    size, step = (n if isinstance(n, Tensor) else ints(n) for n in (size, step))
    count = net.divide(net.plus(net.minus(net.size_of(x, axis), size), step), step)
    starts = net.unsqueeze(net.times(net.count_up(count), step), 1)
    return net.take(x, net.plus(starts, net.count_up(size)), axis)


@operator(MICROSOFT + "UnfoldTensor")
def unfold(net: Builder, x: Tensor, *, size: int, dim: int = -1, step: int = 1) -> Tensor:
    require(min(size, step) > 0, "the size and the step must be positive")
    axis = axis_of(dim, x.rank)
    return net.move_axis(windows(net, x, axis, size, step), axis + 1, -1)


@operator("DepthToSpace")
def depth_to_space(net: Builder, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    require(x.rank == 4 and blocksize > 0, "it needs an input of rank 4 and a positive block size")
    depth = net.divide(net.size_of(x, 1), blocksize**2)
    height, width = net.size_of(x, 2), net.size_of(x, 3)
    block: list[Size] = [blocksize, blocksize]
    channels = choice({"DCR": [*block, depth], "CRD": [depth, *block]}, mode)
    blocks = net.reshape(x, 0, *channels, height, width)
    order = (0, 3, 4, 1, 5, 2) if mode == "DCR" else (0, 1, 4, 2, 5, 3)
    grown = (net.times(side, blocksize) for side in (height, width))
    return net.reshape(net.transpose(blocks, order), 0, 0, *grown)


@operator("SpaceToDepth")
def space_to_depth(net: Builder, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    require(x.rank == 4 and blocksize > 0, "it needs an input of rank 4 and a positive block size")
    depth = net.times(net.size_of(x, 1), blocksize**2)
    height, width = (net.divide(net.size_of(x, axis), blocksize) for axis in (2, 3))
    blocks = net.reshape(x, 0, 0, height, blocksize, width, blocksize)
    order = choice({"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}, mode)
    return net.reshape(net.transpose(blocks, order), 0, depth, height, width)
