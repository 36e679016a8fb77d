"""Pooling and resizing."""

from math import prod

import numpy as np

from ....memory.store import Block
from ....network import UNBOUNDED, Array, Node, layers, require
from ...element_types import is_bytes, is_movable
from ...planning import BYTES_TO_MAKE_TAP
from ...reference.resize import axis_taps
from ...views import Sizes, View
from ..arguments import Geometry, Int32, Struct
from ..executor import dtype_of
from ..held import held_bounds
from ..planner import Planner
from .base import Workload, workload
from .reduction import add_reduce


class PoolArgs(Struct):
    x: View
    y: View
    geometry: Geometry
    counts: Block[np.float32] | None = None  # for an average: the divisor at each output pixel
    low: float
    high: float


class Tap(Struct):
    """For an output row or column: two source indices, and the second one's weight."""

    first: Int32
    second: Int32
    weight: float


class ResizeArgs(Struct):
    x: View
    y: View
    geometry: Geometry
    rows: Block[Tap]
    columns: Block[Tap]


def _counts(layer: layers.Pool, sizes: Sizes, positions: Sizes, pads: layers.Pads) -> Array:
    """How many elements each window averages."""
    counts, window = np.ones((), np.float32), layer.window
    for axis, (before, after) in enumerate(pads):
        low, high = (-before, sizes[axis] + after) if layer.count_padding else (0, sizes[axis])
        starts = np.arange(positions[axis]) * window.strides[axis] - before
        first, end = (
            np.clip(-((starts - edge) // window.dilations[axis]), 0, layer.kernel[axis])
            for edge in (low, high)
        )
        counts = np.multiply.outer(counts, (end - first).astype(np.float32))
    return counts


@workload(layers.Pool)
class Pool(Workload[layers.Pool]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        assert isinstance(node.layer, layers.Pool)
        if len(node.layer.kernel) > 2:
            return "it pools over one or two axes only"
        if node.layer.pooling is layers.Pooling.L2:
            return "it has no kernel for L2 pooling"
        return Workload.refusal(node)

    def plan(self, plan: Planner) -> None:
        layer, shape, sizes = self.layer, plan.shape(self.y), plan.shape(self.x)[1:-1]
        window, is_max = layer.window, layer.pooling is layers.Pooling.MAX
        pads = window.pads(sizes, layer.kernel)
        whole = sizes == layer.kernel and not np.any(pads) and prod(shape[1:-1]) == 1
        if whole and not is_max and layer.clamp == UNBOUNDED:
            x, axes = plan.real(self.x), list(range(1, len(shape) - 1))
            plan.store(self.y, add_reduce(plan, layers.Reduction.MEAN, x, axes, shape))
            return
        on_bytes = is_max and is_bytes(self.x) and self.x.info.encoding == self.y.info.encoding
        x = plan.dense(plan.view(self.x) if on_bytes else plan.real(self.x))
        y, ones = plan.new(shape, x.dtype), (1,) * (2 - len(sizes))
        geometry = Geometry.of(
            x.shape[:1] + ones + x.shape[1:], shape[:1] + ones + shape[1:], ones + layer.kernel,
            ones + window.strides, ones + window.dilations, (0, *(pad[0] for pad in pads))[-2:],
        )  # fmt: skip
        low, high = held_bounds(self.y, layer.clamp) if on_bytes else layer.clamp
        args = PoolArgs(x=x, y=y, geometry=geometry, low=low, high=high)
        if not is_max:
            plan.reserve(16 * prod(shape[1:-1]))
            args.counts = plan.table(np.maximum(_counts(layer, sizes, shape[1:-1], pads), 1))
        kernel = "max_pool_bytes" if on_bytes else "max_pool_floats" if is_max else "average_pool"
        pixel_bytes = max(shape[-1] * x.dtype.itemsize, 64)  # a load takes a whole vector
        cycles = prod(shape[:-1]) * prod(layer.kernel) * pixel_bytes / 40
        plan.step(kernel, args, plan.tiles(cycles, prod(shape[:-2])))
        plan.store(self.y, y)


def _copies(node: Node, layer: layers.Resize) -> bool:
    """Whether the output is the input's own elements."""
    nearest, x = layer.interpolation is layers.Interpolation.NEAREST, node.operands[0]
    return nearest and is_movable(x) and x.info.encoding == node.output.info.encoding


@workload(layers.Resize)
class Resize(Workload[layers.Resize]):
    """Two adjacent axes at a time, as the rows and columns of an image."""

    @staticmethod
    def refusal(node: Node) -> str | None:
        layer = node.layer
        assert isinstance(layer, layers.Resize)
        if layer.interpolation is layers.Interpolation.CUBIC or layer.antialias:
            return "it has no cubic or antialiased kernel"
        if layer.coordinates is layers.Coordinates.CROP:
            return "it has no kernel that crops"
        return None if _copies(node, layer) else Workload.refusal(node)

    def plan(self, plan: Planner) -> None:
        x = plan.view(self.x) if _copies(self.node, self.layer) else plan.real(self.x)
        axes = sorted(self.layer.axes)
        while axes:
            count = 2 if axes[1:2] == [axes[0] + 1] else 1
            taps = [self._taps(plan, axis) for axis in axes[:count]]
            x, axes = self._resize(plan, plan.dense(x), axes[0], taps), axes[count:]
        plan.store(self.y, x)

    def _taps(self, plan: Planner, axis: int) -> Array:
        layer, size, count = self.layer, plan.shape(self.x)[axis], plan.shape(self.y)[axis]
        scales = plan.sized(given).value if (given := self.node.input(1)) else None
        scale = None if scales is None else float(scales.ravel()[layer.axes.index(axis)])
        require(size < 2**31, "the cpu backend cannot index so long an axis")
        plan.reserve(BYTES_TO_MAKE_TAP * count)
        indices, weights, _ = axis_taps(layer, size, count, scale)
        taps = np.empty(count, dtype_of(Tap))
        taps["first"] = indices[:, 0]
        taps["second"] = indices[:, -1]
        taps["weight"] = weights[:, -1]
        return taps

    def _resize(self, plan: Planner, x: View, axis: int, taps: list[Array]) -> View:
        before, after = x.shape[:axis], x.shape[axis + len(taps) :]
        y = plan.new((*before, *map(len, taps), *after), x.dtype)
        nearest = self.layer.interpolation is layers.Interpolation.NEAREST
        width = x.shape[axis + 1] if len(taps) == 2 else 1
        rows, columns = taps if len(taps) == 2 else (taps[0], np.zeros(1, dtype_of(Tap)))
        channels = prod(after) * (x.dtype.itemsize if nearest else 1)
        image = prod(before), x.shape[axis], width, channels
        geometry = Geometry.of(image, (0, len(rows), len(columns)))
        args = ResizeArgs(
            x=x, y=y, geometry=geometry, rows=plan.table(rows), columns=plan.table(columns)
        )
        tiles = plan.tiles(0.25 * y.size, prod(before) * len(rows))
        scratch = 0 if nearest else 8 * (len(columns) * channels + 64)
        plan.step("resize_nearest" if nearest else "resize_linear", args, tiles, scratch)
        return y
