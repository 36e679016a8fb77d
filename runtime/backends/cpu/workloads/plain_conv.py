"""Computes again, by the definition, float outputs that a NaN or an infinity may have spoiled.

Winograd's transforms, and the zeros that packing puts among the weights, spread such a value to
outputs whose windows do not hold it. The fast kernels run regardless, and this repairs the rare
output afterwards, from the unpacked weights.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

import numpy as np

from ....memory.store import Blob
from ...views import Sizes, View
from ..arguments.structs import Epilogue, Geometry, Struct
from ..formats import Format
from ..planning.planner import Planner


class PlainConv(Struct):
    """The weights are [filters, height, width, channels]. The two counts are those of one group.

    A transposed one's output pixels hold the filters once for each position within a stride.
    """

    weights: Blob[np.float32]
    strides: Annotated[Sequence[int], 4]
    filters: int
    channels: int
    transposed: bool

    @staticmethod
    def of(format: Format, kernel: Sizes, groups: int = 1, transposed: bool = False) -> PlainConv:
        def as_stored() -> PlainConv:
            """Keep the constant's own order of axes, so that it need not be copied."""
            values = np.asarray(format.weights.real_value(), np.float32)
            weights = values.reshape(len(values), *kernel, -1)
            order = np.argsort(weights.strides, kind="stable")[::-1]
            dense = np.require(weights.transpose(order), None, ["C", "A"])
            strides = [stride // 4 for stride in dense.transpose(order.argsort()).strides]
            return PlainConv(
                weights=Blob(dense),
                strides=strides,
                filters=len(weights) // groups,
                channels=weights.shape[-1],
                transposed=transposed,
            )

        return format.shared(("plain", kernel, groups, transposed), as_stored)


class RecomputeArgs(Struct):
    x: View
    y: View
    geometry: Geometry
    plain: PlainConv
    epilogue: Epilogue
    columns: int


def add_recompute(
    plan: Planner, plain: PlainConv, geometry: Geometry, x: View, y: View, epilogue: Epilogue
) -> None:
    """Add the repair, after a GEMM whose packed weights hold zeros that the layer's own do not."""
    args = RecomputeArgs(
        x=plan.dense(x), y=y, geometry=geometry, plain=plain, epilogue=epilogue, columns=y.shape[-1]
    )
    plan.step("recompute_nans", args, plan.tiles(0.1 * y.size, y.size // 64))
