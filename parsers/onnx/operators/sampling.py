"""Converts the operators that read or write an image at chosen coordinates.

Col2Im, MaxUnpool, CropAndResize and DeformConv are rare, so they are composed of gathers, scatters,
GridSample and a matmul.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from ....runtime.network import INT64, Array, Builder, Tensor, constant, layers, require
from ....runtime.network.allocation import check_array
from ....runtime.network.graph import like
from ....runtime.network.layers import (
    Function,
    Interpolation,
    Op,
    Pooling,
    Reduction,
    Window,
    sampling,
)
from ....runtime.network.layers.detection import NonMaxSuppression
from ....runtime.network.layers.indexing import Combine, GatherNd, ScatterElements
from ..registry import MICROSOFT, choice, operator, present
from .convolution import window


@operator("GridSample", MICROSOFT + "GridSample")
def grid_sample(
    net: Builder,
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    interpolation = choice(Interpolation, mode.removeprefix("bi"))
    layer = sampling.GridSample(
        interpolation, choice(sampling.Outside, padding_mode), bool(align_corners)
    )
    return net.channels_first(net.add(layer, net.channels_last(x, x.rank), grid), x.rank)


@operator("AffineGrid")
def affine_grid(net: Builder, theta: Tensor, size: Tensor, *, align_corners: int = 0) -> Tensor:
    """Transform each pixel's coordinates. The standard's own function fails on an axis of 1."""
    axes = size.static_size(0) - 2
    require(axes in (2, 3), "it needs the size of an image or of a volume")
    matrices = net.reshape(net.widened(theta), 0, *[1] * axes, axes, axes + 1)
    grid = net.take(matrices, axes, -1)
    for axis in range(axes):
        count = net.take(size, 2 + axis)
        pixels, span = (net.cast(n, grid.dtype) for n in (net.count_up(count), count))
        # They are measured from the far edge, where ONNX Runtime puts a single aligned pixel.
        offsets = net.plus(net.minus(pixels, span), 1 if align_corners else 0.5)
        span = net.binary(Op.MAX, net.minus(span, 1), 1) if align_corners else span
        coordinates = net.plus(net.divide(net.times(offsets, 2), span), 1)
        coordinates = net.unsqueeze(coordinates, *range(1, 1 + axes - axis))
        grid = net.plus(grid, net.times(coordinates, net.take(matrices, axes - 1 - axis, -1)))
    return net.narrowed(grid, theta.dtype)


def _crop_coordinates(net: Builder, boxes: Tensor, axis: int, count: int, last: Tensor) -> Tensor:
    """Return [boxes, count] coordinates that run from each box's one edge to the other."""
    first, final = (net.times(net.cut(boxes, 1, at, at + 1), last) for at in (axis, axis + 2))
    if count == 1:
        return net.times(net.plus(first, final), 0.5)
    step = net.divide(net.minus(final, first), count - 1)
    inner = net.plus(first, net.times(net.cast(net.count_up(count - 1), boxes.dtype), step))
    # The final one is exact, since a rounding could put it outside the image.
    return net.concat([inner, final], 1)


@operator(MICROSOFT + "CropAndResize")
def crop_and_resize(
    net: Builder,
    x: Tensor,
    boxes: Tensor,
    batches: Tensor,
    size: Tensor,
    *,
    mode: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Tensor:
    """Sample each box, which is y1, x1, y2, x2 in fractions of the image, as TensorFlow does."""
    require(len(size.ints) == 2 and min(size.ints) > 0, "it needs a positive height and width")
    is_nearest = choice({"bilinear": False, "nearest": True}, mode)
    image, inside, axes = net.channels_last(x, 4), constant(True), []
    for axis, count in enumerate(size.ints):
        last = net.cast(net.minus(net.size_of(x, 2 + axis), 1), boxes.dtype)
        exact = net.unsqueeze(_crop_coordinates(net, boxes, axis, count, last), 2 - axis, 3)
        within = net.binary(Op.GREATER_EQUAL, exact, 0), net.binary(Op.LESS_EQUAL, exact, last)
        inside = net.binary(Op.AND, inside, is_within := net.binary(Op.AND, *within))
        axes.append(net.where(is_within, exact, 0))

    def pixels(*coordinates: Tensor) -> Tensor:
        parts = net.unsqueeze(batches, 1, 2, 3), *coordinates
        indices = [net.expand(net.cast(part, INT64), net.shape_of(inside)) for part in parts]
        return net.add(GatherNd(), image, net.concat(indices, 3))

    def interpolated(*whole: Tensor) -> Tensor:
        """Interpolate along the axes after those whose whole coordinates are given."""
        if len(whole) == len(axes):
            return pixels(*whole)
        exact = axes[len(whole)]
        if is_nearest:
            return interpolated(*whole, net.unary(Function.FLOOR, net.plus(exact, 0.5)))
        floor, ceiling = net.unary(Function.FLOOR, exact), net.unary(Function.CEIL, exact)
        low, high = interpolated(*whole, floor), interpolated(*whole, ceiling)
        return net.plus(low, net.times(net.minus(high, low), net.minus(exact, floor)))

    return net.channels_first(net.where(inside, interpolated(), extrapolation_value), 4)


@operator("RoiAlign", since=16)
def roi_align(
    net: Builder,
    x: Tensor,
    regions: Tensor,
    batches: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    layer = sampling.RoiAlign(
        (output_height, output_width),
        spatial_scale,
        choice({"avg": Pooling.AVERAGE, "max": Pooling.MAX}, mode),
        max(sampling_ratio, 0),
        coordinate_transformation_mode == "half_pixel",
    )
    return net.channels_first(net.add(layer, net.channels_last(x, 4), regions, batches), 4)


@operator("RoiAlign", shares=(roi_align,))
def roi_align_10(net: Builder, x: Tensor, regions: Tensor, batches: Tensor, **rest: Any) -> Tensor:
    rest.setdefault("coordinate_transformation_mode", "output_half_pixel")
    return roi_align(net, x, regions, batches, **rest)


@operator("MaxRoiPool")
def max_roi_pool(
    net: Builder,
    x: Tensor,
    regions: Tensor,
    *,
    pooled_shape: Sequence[int],
    spatial_scale: float = 1.0,
) -> Tensor:
    require(len(pooled_shape) == 2, "it needs a height and a width")
    height, width = pooled_shape
    layer = sampling.RoiMaxPool((height, width), spatial_scale)
    corners, batches = net.cut(regions, 1, 1), net.cast(net.take(regions, 0, 1), INT64)
    return net.channels_first(net.add(layer, net.channels_last(x, 4), corners, batches), 4)


@operator("NonMaxSuppression")
def non_max_suppression(
    net: Builder,
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    overlap: Tensor | None = None,
    threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    limits = map(present, (most, overlap, threshold))
    return net.add(NonMaxSuppression(bool(center_point_box)), boxes, scores, *limits)


@operator("MaxUnpool", shares=(window,))
def max_unpool(
    net: Builder,
    x: Tensor,
    indices: Tensor,
    shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    **geometry: Any,
) -> Tensor:
    if shape is None:
        sliding = window(len(kernel_shape), **geometry)
        sliding.check(tuple(kernel_shape))
        pads = sliding.pads(tuple(kernel_shape), tuple(kernel_shape))
        extra = np.subtract(kernel_shape, sliding.strides) - np.sum(pads, 1)
        stretched = net.times(net.shape_of(x), net.sizes(1, 1, *sliding.strides))
        shape = net.plus(stretched, net.sizes(0, 0, *extra.tolist()))
    zeros = net.expand(like(x, 0), net.reduce(Reduction.PRODUCT, shape, [0]))
    flat = net.add(ScatterElements(0), zeros, net.reshape(indices, -1), net.reshape(x, -1))
    return net.add(layers.Reshape(), flat, shape)


def _tap_coordinates(sliding: Window, image: tuple[int, ...], kernel: tuple[int, ...]) -> Array:
    """Return the coordinates that each tap reads at each position, as [taps, positions, axes]."""
    check_array(image, bool, "the image")
    require(len(image) == len(kernel), "the image and the window need one rank")
    counts: Any = sliding.output_sizes(image, kernel)
    check_array((*kernel, *counts, len(image)), int, "the coordinates that a window reads")
    require(min(image) > 0, "the image is empty")
    taps, positions = (np.indices(s).reshape(len(image), -1).T for s in (kernel, counts))
    before = [pair[0] for pair in sliding.pads(image, kernel)]
    return np.asarray(taps[:, None] * sliding.dilations + positions * sliding.strides - before)


@operator("Col2Im", shares=(window,))
def columns_to_image(
    net: Builder, x: Tensor, image_shape: Tensor, block_shape: Tensor, **geometry: Any
) -> Tensor:
    image = image_shape.ints
    coordinates = _tap_coordinates(window(len(image), **geometry), image, block_shape.ints)
    inside = ((coordinates >= 0) & (coordinates < image)).all(-1)
    flat = np.ravel_multi_index(tuple(np.moveaxis(coordinates, -1, 0)), image, mode="clip")
    # What falls into the padding goes to one spare element at the end.
    targets = constant(np.where(inside, flat, prod(image)).ravel())
    updates = net.reshape(x, 0, -1, flat.size)
    zeros = net.expand(like(x, 0), net.cut(net.shape_of(updates), 0, 0, 2), prod(image) + 1)
    targets = net.expand(targets, net.shape_of(updates))
    sums = net.add(ScatterElements(2, Combine.ADD), zeros, targets, updates)
    return net.reshape(net.cut(sums, 2, 0, -1), 0, 0, *image)


# The weights' shape tells what `kernel_shape` would.
@operator("DeformConv", shares=(window,), ignores=("kernel_shape",))
def deformable_conv(
    net: Builder,
    x: Tensor,
    weights: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **geometry: Any,
) -> Tensor:
    """Sample what each tap sees, as im2col would, and then apply one matmul for each group."""
    require(x.rank == weights.rank > 2, "the input and the weights need one rank, of 3 or more")
    require(min(group, offset_group) > 0, "the numbers of groups must be positive")
    batch, channels, *image = x.static_shape
    filters, _, *kernel = weights.static_shape
    coordinates = _tap_coordinates(window(len(image), **geometry), tuple(image), tuple(kernel))
    taps, positions, axes = coordinates.shape
    planes = batch * offset_group
    shifts = net.transpose(net.reshape(offsets, planes, taps, axes, positions), (0, 1, 3, 2))
    centers = net.plus(shifts, constant(coordinates + 0.5, x.dtype))
    grid = net.plus(net.times(centers, constant(2 / np.array(image), x.dtype)), -1)
    images = net.move_axis(net.reshape(x, planes, channels // offset_group, *image), 1, -1)
    layer = sampling.GridSample(Interpolation.LINEAR, sampling.Outside.ZEROS, align_corners=False)
    samples = net.add(layer, images, net.flip(grid, -1))
    if mask is not None:
        samples = net.times(samples, net.reshape(mask, planes, taps, positions, 1))
    columns = net.reshape(net.move_axis(samples, -1, 1), batch, group, -1, positions)
    mixed = net.add(layers.MatMul(), net.reshape(weights, group, filters // group, -1), columns)
    result = net.reshape(mixed, batch, filters, *offsets.static_shape[2:])
    return net.plus(result, bias and net.unsqueeze(bias, *range(1, 1 + axes)))
