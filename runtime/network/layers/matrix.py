"""These layers are matrix multiplications.

FullyConnected has weights, a bias and a clamp, as a convolution does, so the two share their
rewrites and their packing. MatMul is the general case.
"""

from collections.abc import Sequence
from typing import Any

from ..errors import require
from ..graph import Tensor
from ..layer import UNBOUNDED, Bounds, with_parameters
from ..shapes import Dim, Shape, broadcast, differ, product
from .convolution import check_bias
from .traits import Dynamic, Inputs, Product, RowWise, Weighted


@with_parameters
class FullyConnected(Weighted, RowWise):
    """This layer multiplies [..., K] by weights of [units, K], and adds a bias of [units]."""

    clamp: Bounds = UNBOUNDED
    dynamic: Dynamic | None = None

    def shape(self, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Shape:
        require(weights.rank == 2, "it needs 2-d weights")
        units, k = weights.shape
        check_bias(bias, units)
        require(x.rank >= 1, "it needs an input of rows")
        require(
            not differ(x.shape[-1], k),
            f"the input has {x.shape[-1]} features but the weights expect {k}",
        )
        return (*x.shape[:-1], units)

    def macs(self, inputs: Sequence[Tensor], output: Shape) -> Dim:
        return product(output) * inputs[1].shape[1]

    def mixed_axes(self, inputs: Inputs) -> tuple[int, ...]:
        axes = super().mixed_axes(inputs)
        return axes if self.dynamic is Dynamic.PER_TENSOR else axes[-1:]


@with_parameters
class MatMul(Product):
    """A matmul is numpy.matmul: the leading axes broadcast, and a vector is a row or a column."""

    data_inputs = slice(2)
    takes = "ifc"

    def shape(self, a: Tensor, b: Tensor) -> Shape:
        require(a.rank and b.rank, "a matrix product takes no scalars")
        k = b.shape[-min(b.rank, 2)]
        require(
            not differ(a.shape[-1], k),
            f"the left side has {a.shape[-1]} columns but the right side has {k} rows",
        )
        columns = b.shape[-1:] if b.rank > 1 else ()
        return broadcast(a.shape[:-2], b.shape[:-2]) + a.shape[-2:-1] + columns

    def macs(self, inputs: Sequence[Tensor], output: Shape) -> Dim:
        return product(output) * inputs[0].shape[-1]

    def mixed_axes(self, inputs: Sequence[Any]) -> tuple[int, ...]:
        axes = super().mixed_axes(inputs)
        return axes[-2:] if all(side.rank > 1 for side in inputs) else axes
