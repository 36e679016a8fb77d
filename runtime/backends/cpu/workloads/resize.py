"""Resize, as a pass for each axis or pair of axes, driven by tables of source indices and weights.

The plan makes the tables with the reference backend's function, so every coordinate system shares
three kernels. The scales stay traced, so a new scale only makes new tables.
"""

from math import prod

import numpy as np

from ....memory.store import Blob
from ....network import BOOL, FLOAT32, Array, Node, layers, require
from ....network.layers import Coordinates, Interpolation
from ....network.layers.resize import elements_of
from ....network.tape import recorded
from ...element_types import is_movable
from ...planning import BYTES_TO_MAKE_TAP
from ...reference.resize import Taps, axis_taps
from ...views import View
from ..arguments.scratch import ScratchLayout
from ..arguments.structs import Geometry, Int32, Struct
from ..executor import dtype_of
from ..planning.planner import Planner
from .base import Workload, workload
from .elementwise import apply


class Tap(Struct):
    """An output row or column mixes two source indices. The weight is the second one's."""

    first: Int32
    second: Int32
    weight: float


class ResizeArgs(Struct):
    x: View
    y: View
    geometry: Geometry
    rows: Blob[Tap]
    columns: Blob[Tap]
    # A linear resize keeps two source rows, stretched to the new width, at these scratch offsets.
    even_row: int = 0
    odd_row: int = 0


class ResampleArgs(Struct):
    """This maps [outer, length, inner] to [outer, count, inner], with `taps` sources for each."""

    x: View
    y: View
    sources: Blob[Tap]
    outer: int
    length: int
    count: int
    inner: int
    taps: int


def _copies(node: Node, layer: layers.Resize) -> bool:
    """Return whether the output consists of the input's own elements."""
    x, crops = node.operands[0], layer.coordinates is Coordinates.CROP
    nearest = layer.interpolation is Interpolation.NEAREST and not crops
    return nearest and is_movable(x) and x.info.encoding == node.output.info.encoding


def _pairs(taps: Taps | None) -> Array:
    table = np.zeros(len(taps.indices) if taps else 1, dtype_of(Tap))
    if taps:
        table["first"], table["second"] = taps.indices[:, 0], taps.indices[:, -1]
        table["weight"] = taps.weights[:, -1]
    return table


def _singles(taps: Taps) -> Array:
    return _pairs(Taps(taps.indices.reshape(-1, 1), taps.weights.reshape(-1, 1), taps.outside))


def _outside(taps: Taps) -> Array:
    return taps.outside


@recorded
def _tap_count(taps: Taps) -> int:
    return int(taps.indices.shape[1])


_axis_taps = recorded(axis_taps)


@workload(layers.Resize)
class ResizeWorkload(Workload[layers.Resize]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        assert isinstance(node.layer, layers.Resize)
        return None if _copies(node, node.layer) else Workload.refusal(node)

    def plan(self, plan: Planner) -> None:
        layer, shape = self.layer, plan.shape(self.y)
        x = plan.view(self.x) if _copies(self.node, layer) else plan.real(self.x)
        taps = {axis: self._taps(plan, axis) for axis in sorted(layer.axes)}
        axes, is_wide = list(taps), layer.interpolation is Interpolation.CUBIC or layer.antialias
        while axes:
            if is_wide and layer.interpolation is not Interpolation.NEAREST:
                x, axes = self._resample(plan, plan.dense(x), axes[0], taps[axes[0]]), axes[1:]
                continue
            count = 2 if axes[1:2] == [axes[0] + 1] else 1
            x = self._resize(plan, plan.dense(x), axes[0], [taps[axis] for axis in axes[:count]])
            axes = axes[count:]
        for axis in taps if layer.coordinates is Coordinates.CROP else ():
            along = (shape[axis], *[1] * (len(shape) - 1 - axis))
            outside = plan.constant(BOOL, along, _outside, taps[axis])
            x = apply(plan, layers.Select(), outside, plan.number(layer.outside_value, x.dtype), x)
        plan.store(self.y, x)

    def _taps(self, plan: Planner, axis: int) -> Taps:
        layer, size, count = self.layer, plan.shape(self.x)[axis], plan.shape(self.y)[axis]
        scales, region, index = self.node.input(1), self.node.input(3), layer.axes.index(axis)
        scale = elements_of(plan.sized(scales))[index] if scales else None
        crop = elements_of(plan.sized(region))[index :: len(layer.axes)] if region else [0, 1]
        require(size < 2**31, "the cpu backend cannot index so long an axis")
        plan.reserve(BYTES_TO_MAKE_TAP * count)
        return _axis_taps(layer, size, count, scale, (crop[0], crop[1]))

    def _resample(self, plan: Planner, x: View, axis: int, taps: Taps) -> View:
        count, before, after = plan.shape(self.y)[axis], x.shape[:axis], x.shape[axis + 1 :]
        y = plan.new((*before, count, *after))
        args = ResampleArgs(
            x=x,
            y=y,
            sources=plan.table(_singles, taps),
            outer=prod(before),
            length=x.shape[axis],
            count=count,
            inner=prod(after),
            taps=_tap_count(taps),
        )
        plan.step("resample", args, plan.tiles(0.2 * y.size * args.taps, args.outer * count))
        return y

    def _resize(self, plan: Planner, x: View, axis: int, taps: list[Taps]) -> View:
        """Resize one axis or two adjacent ones, as the rows and columns of an image."""
        end, nearest = axis + len(taps), self.layer.interpolation is Interpolation.NEAREST
        before, sizes, after = x.shape[:axis], plan.shape(self.y)[axis:end], x.shape[end:]
        y = plan.new((*before, *sizes, *after), x.dtype)
        channels = prod(after) * (x.dtype.itemsize if nearest else 1)
        image = prod(before), *(*x.shape[axis:end], 1)[:2], channels
        geometry = Geometry.of(image, (0, *sizes, 1))
        rows, columns = (plan.table(_pairs, one) for one in [*taps, None][:2])
        args = ResizeArgs(x=x, y=y, geometry=geometry, rows=rows, columns=columns)
        tiles = plan.tiles(0.25 * y.size, prod(before) * sizes[0])
        scratch = ScratchLayout()
        if not nearest:
            # The kernel stores whole vectors, which may reach past the row's end.
            floats = geometry.out_width * channels + plan.machine.lanes
            args.even_row, args.odd_row = scratch.add(floats, FLOAT32), scratch.add(floats, FLOAT32)
        plan.step("resize_nearest" if nearest else "resize_linear", args, tiles, scratch.size)
        return y
