"""Pooling."""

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
    # For an average: the padding that counts, above, below, to the left and to the right.
    counted: Annotated[Sequence[int], 4]
    low: float
    high: float


def _on_bytes(node: Node) -> bool:
    assert isinstance(node.layer, layers.Pool)
    x, y = node.operands[0], node.output
    plain = x.dtype in (np.int8, np.uint8) and not x.quantization and node.layer.clamp == UNBOUNDED
    same = (plain or is_bytes(x)) and x.info.encoding == y.info.encoding
    return same and node.layer.pooling is Pooling.MAX


@workload(layers.Pool)
class PoolWorkload(Workload[layers.Pool]):
    """Two axes at a time, the last ones first."""

    @staticmethod
    def refusal(node: Node) -> str | None:
        return None if _on_bytes(node) else Workload.refusal(node)

    def plan(self, plan: Planner) -> None:
        layer, shape, sizes = self.layer, plan.shape(self.y), plan.shape(self.x)[1:-1]
        pads, is_root = layer.window.pads(sizes, layer.kernel), layer.pooling is Pooling.L2
        clamp, spatial = UNBOUNDED if is_root else layer.clamp, list(range(1, len(shape) - 1))
        whole = same_sizes(sizes, layer.kernel) and not np.any(pads) and prod(shape[1:-1]) == 1
        is_mean = whole and layer.pooling is not Pooling.MAX and clamp == UNBOUNDED
        if is_mean and not is_root and is_dequantized_on_read(self.x):
            plan.store(self.y, add_byte_reduce(plan, Reduction.MEAN, self.x, spatial, shape))
            return
        x = plan.view(self.x) if _on_bytes(self.node) else plan.real(self.x)
        if is_root:
            x = apply(plan, layers.Unary(Function.SQUARE), x)
        if is_mean:
            x = add_reduce(plan, Reduction.MEAN, x, spatial, shape)
        elif (
            len(sizes) == 3
            and not x.is_dense
            and (planes := x.transposed((0, 4, 1, 2, 3))).is_dense
        ):
            # Channels-first rows fill the vectors as well, and then there is less to transpose.
            x = self._pool(plan, planes, 2, slice(0, 2), pads, UNBOUNDED).transposed(
                (0, 2, 3, 4, 1)
            )
            x = self._pool(plan, plan.dense(x), 3, slice(2, 3), pads, clamp)
        else:
            for end in range(len(sizes), 0, -2):
                axes = slice(max(end - 2, 0), end)
                bounds = UNBOUNDED if end > 2 else clamp
                x = self._pool(plan, plan.dense(x), axes.start + 1, axes, pads, bounds)
        if is_root:
            x = biased(plan, apply(plan, layers.Unary(Function.SQRT), x), None, layer.clamp)
        plan.store(self.y, x)

    def _pool(
        self, plan: Planner, x: View, first: int, axes: slice, pads: layers.Pads, clamp: Bounds
    ) -> View:
        """Over these of the window's axes, which x has from `first` on."""
        layer, window, positions = self.layer, self.layer.window, plan.shape(self.y)[1:-1][axes]
        end = first + len(positions)
        before, sizes, after = x.shape[:first], x.shape[first:end], x.shape[end:]
        y, pads = plan.new((*before, *positions, *after), x.dtype), ((0, 0), *pads[axes])[-2:]

        def pair(sizes: Sizes) -> Sizes:
            return (1, *sizes)[-2:]

        geometry = Geometry.of(
            (prod(before), *pair(sizes), prod(after)), (0, *pair(positions)),
            pair(layer.kernel[axes]), pair(window.strides[axes]), pair(window.dilations[axes]),
            (pads[0][0], pads[1][0]),
        )  # fmt: skip
        kernel = "max_pool_floats" if layer.pooling is Pooling.MAX else "average_pool"
        if x.dtype.itemsize == 1:
            kernel = "max_pool_bytes"
            low, high = storage_bounds(self.y, clamp) if self.y.quantization else (0, 255)
        else:
            low, high = clamp  # type: ignore[assignment]
        counted = [*pads[0], *pads[1]] if layer.count_padding else []
        args = PoolArgs(x=x, y=y, geometry=geometry, counted=counted, low=low, high=high)
        pixel_bytes = maximum(prod(after) * x.dtype.itemsize, 64)  # a load takes a whole vector
        cycles = geometry.pixels * prod(layer.kernel[axes]) * pixel_bytes / 40
        plan.step(kernel, args, plan.tiles(cycles, geometry.batch * geometry.out_height))
        return y
