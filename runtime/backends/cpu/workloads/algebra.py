"""Runs Einsum and Determinant.

An Einsum has no kernel of its own. It is contracted a pair of operands at a time, each pair as a
batched matmul of strided views. The pair is chosen greedily, by the size of its result.
"""

from collections.abc import Iterable
from math import prod
from typing import NamedTuple

from ....network import Node, TensorInfo
from ....network.layers import Binary, Op, Reduction, algebra
from ....network.tape import untraced
from ...views import Sizes, View
from ..arguments.elementwise_program import FLOAT64
from ..arguments.storage import product_refusal, value_refusal
from ..arguments.structs import Struct
from ..planning.planner import Planner
from .base import Workload, workload
from .elementwise import apply
from .matrix import accumulator_dtype, add_matmul
from .reduction import add_reduce


class DeterminantArgs(Struct):
    """x has `count` square float64 matrices, and y gets the determinant of each."""

    x: View
    y: View
    count: int
    side: int


class _Operand(NamedTuple):
    """An operand is a view with a subscript letter for each axis."""

    view: View
    letters: str

    @staticmethod
    def of(view: View, term: str) -> "_Operand":
        """Return the operand that an equation's term makes of a view.

        A repeated letter takes a diagonal. An axis of size 1 broadcasts, so it is left out.
        """
        axes = {k: [axis for axis, letter in enumerate(term) if letter == k] for k in term}
        axes = {k: group for k, group in axes.items() if view.shape[group[0]] != 1}
        shape = tuple(view.shape[group[0]] for group in axes.values())
        strides = tuple(sum(view.strides[axis] for axis in group) for group in axes.values())
        return _Operand(view.with_layout(shape, strides), "".join(axes))

    def sizes(self, letters: Iterable[str]) -> Sizes:
        return tuple(self.view.shape[self.letters.index(k)] for k in letters)

    def ordered(self, letters: str) -> View:
        return self.view.transposed([self.letters.index(k) for k in letters])


@workload(algebra.Einsum)
class EinsumWorkload(Workload[algebra.Einsum]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        return product_refusal((*node.operands, node.output))

    def plan(self, plan: Planner) -> None:
        views, result = list(map(plan.real, self.node.operands)), self.layer.result
        views = [plan.cast(view, accumulator_dtype(views[0].dtype)) for view in views]
        rest = list(map(_Operand.of, views, self.layer.terms))
        total = rest.pop(0)
        while rest:
            other = min(rest, key=lambda one: _contracted_size(total, one, rest, result))
            rest = [one for one in rest if one is not other]
            total = _contract(plan, total, other, result + "".join(one.letters for one in rest))
        total = _sum_out(plan, total, result)
        y = total.ordered("".join(k for k in result if k in total.letters))
        plan.store(self.y, plan.reshape(y, plan.shape(self.y)))


def _contracted_size(a: _Operand, b: _Operand, rest: list[_Operand], result: str) -> int:
    """Return how many elements the contraction of a with b would have."""
    needed = result + "".join(one.letters for one in rest if one is not b)
    sizes = dict(zip(a.letters + b.letters, a.view.shape + b.view.shape, strict=True))
    return prod(untraced(size) for k, size in sizes.items() if k in needed)


def _sum_out(plan: Planner, x: _Operand, needed: str) -> _Operand:
    """Sum over the axes whose letters are not needed."""
    kept = "".join(k for k in x.letters if k in needed)
    axes = [axis for axis, k in enumerate(x.letters) if k not in needed]
    if not axes:
        return x
    return _Operand(add_reduce(plan, Reduction.SUM, x.view, axes, x.sizes(kept)), kept)


def _contract(plan: Planner, a: _Operand, b: _Operand, needed: str) -> _Operand:
    """Multiply two operands, and sum over the letters that are not needed afterwards."""
    a, b = _sum_out(plan, a, needed + b.letters), _sum_out(plan, b, needed + a.letters)
    batch = "".join(k for k in a.letters if k in b.letters and k in needed)
    reduced = "".join(k for k in a.letters if k not in needed)
    rows, columns = ("".join(k for k in x.letters if k not in batch + reduced) for x in (a, b))
    shape = a.sizes(batch + rows) + b.sizes(columns)
    TensorInfo(a.view.dtype, shape).check_size("a step of an Einsum")

    def matrices(x: _Operand, down: str, across: str) -> View:
        sizes = *x.sizes(batch), prod(x.sizes(down)), prod(x.sizes(across))
        return plan.reshape(x.ordered(batch + down + across), sizes)

    left, right = matrices(a, rows, reduced), matrices(b, reduced, columns)
    y = add_matmul(plan, left, right) if reduced else apply(plan, Binary(Op.MUL), left, right)
    return _Operand(plan.reshape(y, shape), batch + rows + columns)


@workload(algebra.Determinant)
class DeterminantWorkload(Workload[algebra.Determinant]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        return value_refusal((*node.operands, node.output))

    def plan(self, plan: Planner) -> None:
        x = plan.dense(plan.cast(plan.real(self.x), FLOAT64))
        y = plan.new(plan.shape(self.y), FLOAT64)
        side = x.shape[-1]
        args = DeterminantArgs(x=x, y=y, count=y.size, side=side)
        matrix_bytes = side * side * FLOAT64.itemsize  # The kernel eliminates in a copy.
        plan.step("determinant", args, plan.tiles(x.size * side, y.size), matrix_bytes)
        plan.store(self.y, plan.cast(y, self.y.real_dtype))
