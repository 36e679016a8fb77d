"""Runs GridSample, RoiAlign, MaxRoiPool and the indices of a max pool.

All read a channels-last image at positions that the data decides. So the kernels compute a position
once, and vectorize over its channels.
"""

from collections.abc import Sequence
from enum import Enum, auto
from math import prod
from typing import Annotated, Final

import numpy as np

from ....network import FLOAT32, INT64, Node, layers, require
from ....network.layers import Interpolation, sampling
from ...views import View
from ..arguments.storage import float_refusal
from ..arguments.structs import Struct
from ..planning.planner import Planner
from .base import Workload, workload
from .indexing import add_take

MAX_SPATIAL_AXES: Final = 3
_TAPS = {Interpolation.NEAREST: 1, Interpolation.LINEAR: 2, Interpolation.CUBIC: 4}
_TOO_MANY_AXES = f"it takes at most {MAX_SPATIAL_AXES} spatial axes"


class GridPadding(Enum):
    """This mirrors `sampling.Outside` by name, numbered for the kernel."""

    ZEROS = auto()
    BORDER = auto()
    REFLECTION = auto()


class GridArgs(Struct):
    """The channels of x are contiguous. `strides` has its batch's, and each spatial axis's."""

    x: View
    grid: View
    y: View
    batch: int
    positions: int
    channels: int
    rank: int
    sizes: Annotated[Sequence[int], MAX_SPATIAL_AXES]
    strides: Annotated[Sequence[int], 4]
    taps: int  # The interpolation reads this many pixels along each axis.
    padding: GridPadding
    align_corners: bool


class RegionArgs(Struct):
    x: View
    regions: View
    batches: View
    y: View
    image: Annotated[Sequence[int], 4]
    bins: Annotated[Sequence[int], 2]
    count: int
    scale: float
    samples: int = 0
    largest: bool = False
    half_pixel: bool = False


class PoolIndicesArgs(Struct):
    """With fewer than three spatial axes, the missing ones come first and have a size of 1."""

    x: View
    y: View
    batch: int
    channels: int
    sizes: Annotated[Sequence[int], MAX_SPATIAL_AXES]
    positions: Annotated[Sequence[int], MAX_SPATIAL_AXES]
    kernel: Annotated[Sequence[int], MAX_SPATIAL_AXES]
    strides: Annotated[Sequence[int], MAX_SPATIAL_AXES]
    dilations: Annotated[Sequence[int], MAX_SPATIAL_AXES]
    pads: Annotated[Sequence[int], MAX_SPATIAL_AXES]
    column_major: bool


@workload(sampling.GridSample)
class GridSampleWorkload(Workload[sampling.GridSample]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        if len(node.operands[0].info.shape or ()) > MAX_SPATIAL_AXES + 2:
            return _TOO_MANY_AXES
        return float_refusal((*node.operands, node.output))

    def plan(self, plan: Planner) -> None:
        x, grid = map(plan.real, self.node.operands)
        require(len(x.shape) <= MAX_SPATIAL_AXES + 2, _TOO_MANY_AXES)
        x = x if x.strides[-1] == 1 or x.shape[-1] == 1 else plan.dense(x)
        y, layer, rank = plan.new(plan.shape(self.y)), self.layer, len(x.shape) - 2
        args = GridArgs(
            x=x,
            grid=plan.dense(grid),
            y=y,
            batch=y.shape[0],
            positions=prod(y.shape[1:-1]),
            channels=y.shape[-1],
            rank=rank,
            sizes=x.shape[1:-1],
            strides=x.strides[:-1],
            taps=_TAPS[layer.interpolation],
            padding=GridPadding[layer.outside.name],
            align_corners=layer.align_corners,
        )
        count = args.batch * args.positions
        cycles = count * args.taps**rank * (8 + args.channels / 8)
        plan.step("grid_sample", args, plan.tiles(cycles, count))
        plan.store(self.y, y)


@workload(sampling.RoiAlign, sampling.RoiMaxPool)
class RegionPoolWorkload(Workload[sampling.RegionPool]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        return float_refusal((*node.operands[:2], node.output))

    def plan(self, plan: Planner) -> None:
        x, regions, batches = map(plan.real, self.node.operands)
        y, layer, kernel = plan.new(plan.shape(self.y)), self.layer, "roi_max_pool"
        # A gather from 0, 1, 2... checks each batch index, and wraps the negative ones.
        items = plan.constant(INT64, x.shape[:1], np.arange, 0, x.shape[0], 1, INT64)
        batches = add_take(plan, items, 0, plan.cast(batches, INT64))
        args = RegionArgs(
            x=plan.dense(x),
            regions=plan.dense(regions),
            y=y,
            image=x.shape,
            bins=layer.size,
            batches=batches,
            count=y.shape[0],
            scale=layer.scale,
        )
        if isinstance(layer, sampling.RoiAlign):
            largest, kernel = layer.pooling is layers.Pooling.MAX, "roi_align"
            args = args.replace(samples=layer.samples, largest=largest, half_pixel=layer.half_pixel)
        tiles = plan.tiles(prod(y.shape[:-1]) * (100 + 2 * y.shape[-1]), prod(y.shape[:2]))
        plan.step(kernel, args, tiles, fault="a region is too large")
        plan.store(self.y, y)


@workload(sampling.PoolIndices)
class PoolIndicesWorkload(Workload[sampling.PoolIndices]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        assert isinstance(node.layer, sampling.PoolIndices)
        if len(node.layer.kernel) > MAX_SPATIAL_AXES:
            return _TOO_MANY_AXES
        is_8_bit = node.operands[0].dtype.name in ("int8", "uint8")
        return None if is_8_bit else float_refusal(node.operands)

    def plan(self, plan: Planner) -> None:
        layer, x = self.layer, plan.dense(plan.cast(plan.real(self.x), FLOAT32))
        y, window = plan.new(plan.shape(self.y), INT64), layer.window
        ones = (1,) * (MAX_SPATIAL_AXES - len(layer.kernel))
        pads = window.pads(x.shape[1:-1], layer.kernel)
        args = PoolIndicesArgs(
            x=x,
            y=y,
            batch=x.shape[0],
            channels=x.shape[-1],
            sizes=ones + x.shape[1:-1],
            positions=ones + y.shape[1:-1],
            kernel=ones + layer.kernel,
            strides=ones + window.strides,
            dilations=ones + window.dilations,
            pads=[0] * len(ones) + [before for before, _ in pads],
            column_major=layer.column_major,
        )
        tiles = plan.tiles(y.size * prod(layer.kernel) * 2, prod(y.shape[:-1]))
        maxima_bytes = x.shape[-1] * FLOAT32.itemsize  # The kernel keeps one for each channel.
        plan.step("pool_indices", args, tiles, maxima_bytes)
        plan.store(self.y, y)
