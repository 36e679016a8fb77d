"""Runs max, average and L2 pooling.

The kernels take two spatial axes. Pooling is separable, so a window with more axes takes several
passes. An average over the whole image is a reduction, and L2 pooling is built from an average of
squares.
"""

from collections.abc import Sequence
from math import prod
from typing import Annotated

import numpy as np

from ....network import UNBOUNDED, Bounds, Node, layers
from ....network.layers import Function, Pooling, Reduction
from ....network.tape import maximum, same_sizes
from ...element_types import is_bytes
from ...views import Sizes, View
from ..arguments.storage import is_dequantized_on_read, storage_bounds
from ..arguments.structs import Geometry, Struct
from ..planning.planner import Planner
from .base import Workload, workload
from .elementwise import apply, biased
from .reduction import add_byte_reduce, add_reduce


class PoolArgs(Struct):
    x: View
    y: View
    geometry: Geometry
    # An average counts this much padding above, below, to the left and to the right.
    counted: Annotated[Sequence[int], 4]
    low: float
    high: float


def _on_bytes(node: Node) -> bool:
    """Return whether the node can take maxima of the stored 8-bit values directly."""
    assert isinstance(node.layer, layers.Pool)
    x, y = node.operands[0], node.output
    plain = x.dtype in (np.int8, np.uint8) and not x.quantization and node.layer.clamp == UNBOUNDED
    same = (plain or is_bytes(x)) and x.info.encoding == y.info.encoding
    return same and node.layer.pooling is Pooling.MAX


@workload(layers.Pool)
class PoolWorkload(Workload[layers.Pool]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        return None if _on_bytes(node) else Workload.refusal(node)

    def plan(self, plan: Planner) -> None:
        layer, shape = self.layer, plan.shape(self.y)
        sizes, spatial = plan.shape(self.x)[1:-1], list(range(1, len(shape) - 1))
        pads, is_l2 = layer.window.pads(sizes, layer.kernel), layer.pooling is Pooling.L2
        clamp = UNBOUNDED if is_l2 else layer.clamp
        is_global = same_sizes(sizes, layer.kernel) and not np.any(pads) and prod(shape[1:-1]) == 1
        is_mean = is_global and layer.pooling is not Pooling.MAX and clamp == UNBOUNDED
        if is_mean and not is_l2 and is_dequantized_on_read(self.x):
            plan.store(self.y, add_byte_reduce(plan, Reduction.MEAN, self.x, spatial, shape))
            return
        x = plan.view(self.x) if _on_bytes(self.node) else plan.real(self.x)
        if is_l2:
            x = apply(plan, layers.Unary(Function.SQUARE), x)
        if is_mean:
            x = add_reduce(plan, Reduction.MEAN, x, spatial, shape)
        else:
            x = self._pool_every_axis(plan, x, pads, clamp)
        if is_l2:
            x = biased(plan, apply(plan, layers.Unary(Function.SQRT), x), None, layer.clamp)
        plan.store(self.y, x)

    def _pool_every_axis(self, plan: Planner, x: View, pads: layers.Pads, clamp: Bounds) -> View:
        """Pool two axes at a time, the last ones first, and clamp in the final pass."""
        rank = len(x.shape) - 2
        if rank == 3 and not x.is_dense and (planes := x.transposed((0, 4, 1, 2, 3))).is_dense:
            # Channels-first rows fill the vectors as well, and then there is less to transpose.
            planes = self._pool(plan, planes, 2, slice(0, 2), pads, UNBOUNDED)
            x = plan.dense(planes.transposed((0, 2, 3, 4, 1)))
            return self._pool(plan, x, 3, slice(2, 3), pads, clamp)
        for end in range(rank, 0, -2):
            axes = slice(max(end - 2, 0), end)
            bounds = UNBOUNDED if end > 2 else clamp
            x = self._pool(plan, plan.dense(x), axes.start + 1, axes, pads, bounds)
        return x

    def _pool(
        self, plan: Planner, x: View, first: int, axes: slice, pads: layers.Pads, clamp: Bounds
    ) -> View:
        """Add a step for one or two of the window's axes, which x has from axis `first` on."""
        layer, window, positions = self.layer, self.layer.window, plan.shape(self.y)[1:-1][axes]
        end = first + len(positions)
        before, sizes, after = x.shape[:first], x.shape[first:end], x.shape[end:]
        y, pads = plan.new((*before, *positions, *after), x.dtype), ((0, 0), *pads[axes])[-2:]

        def pair(sizes: Sizes) -> Sizes:
            return (1, *sizes)[-2:]

        geometry = Geometry.of(
            image=(prod(before), *pair(sizes), prod(after)),
            output=(0, *pair(positions)),
            kernel=pair(layer.kernel[axes]),
            strides=pair(window.strides[axes]),
            dilations=pair(window.dilations[axes]),
            pads=(pads[0][0], pads[1][0]),
        )
        kernel = "max_pool_floats" if layer.pooling is Pooling.MAX else "average_pool"
        if x.dtype.itemsize == 1:
            kernel = "max_pool_bytes"
            low, high = storage_bounds(self.y, clamp) if self.y.quantization else (0, 255)
        else:
            low, high = clamp  # type: ignore[assignment]
        counted = [*pads[0], *pads[1]] if layer.count_padding else []
        args = PoolArgs(x=x, y=y, geometry=geometry, counted=counted, low=low, high=high)
        pixel_bytes = maximum(prod(after) * x.dtype.itemsize, 64)  # A load takes a whole vector.
        cycles = geometry.pixels * prod(layer.kernel[axes]) * pixel_bytes / 40
        plan.step(kernel, args, plan.tiles(cycles, geometry.batch * geometry.out_height))
        return y
