"""Einsum, as views, sums and matrix products; and determinants."""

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
from .matrix import add_matmul, summing_type
from .reduction import add_reduce


class DeterminantArgs(Struct):
    """Of float64 matrices."""

    x: View
    y: View
    count: int
    side: int


class _Operand(NamedTuple):
    """A view with a letter for each axis."""

    view: View
    letters: str

    @staticmethod
    def of(view: View, term: str) -> "_Operand":
        """A repeated letter is a diagonal, and an axis of size 1 broadcasts, so it is left out."""
        axes = {k: [at for at, own in enumerate(term) if own == k] for k in term}
        axes = {k: places for k, places in axes.items() if view.shape[places[0]] != 1}
        shape = tuple(view.shape[places[0]] for places in axes.values())
        strides = tuple(sum(view.strides[at] for at in places) for places in axes.values())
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
        views = [plan.cast(view, summing_type(views[0].dtype)) for view in views]
        rest = list(map(_Operand.of, views, self.layer.terms))
        total = rest.pop(0)
        while rest:
            other = min(rest, key=lambda one: _joint_size(total, one, rest, result))
            rest = [one for one in rest if one is not other]
            total = _product(plan, total, other, result + "".join(one.letters for one in rest))
        total = _summed(plan, total, result)
        y = total.ordered("".join(k for k in result if k in total.letters))
        plan.store(self.y, plan.reshape(y, plan.shape(self.y)))


def _joint_size(a: _Operand, b: _Operand, rest: list[_Operand], result: str) -> int:
    needed = result + "".join(one.letters for one in rest if one is not b)
    sizes = dict(zip(a.letters + b.letters, a.view.shape + b.view.shape, strict=True))
    return prod(untraced(size) for k, size in sizes.items() if k in needed)


def _summed(plan: Planner, x: _Operand, needed: str) -> _Operand:
    kept = "".join(k for k in x.letters if k in needed)
    axes = [at for at, k in enumerate(x.letters) if k not in needed]
    return (
        _Operand(add_reduce(plan, Reduction.SUM, x.view, axes, x.sizes(kept)), kept) if axes else x
    )


def _product(plan: Planner, a: _Operand, b: _Operand, needed: str) -> _Operand:
    a, b = _summed(plan, a, needed + b.letters), _summed(plan, b, needed + a.letters)
    batch = "".join(k for k in a.letters if k in b.letters and k in needed)
    depth = "".join(k for k in a.letters if k not in needed)
    rows, columns = ("".join(k for k in x.letters if k not in batch + depth) for x in (a, b))
    shape = a.sizes(batch + rows) + b.sizes(columns)
    TensorInfo(a.view.dtype, shape).check_size("a step of an Einsum")

    def matrices(x: _Operand, down: str, across: str) -> View:
        sizes = *x.sizes(batch), prod(x.sizes(down)), prod(x.sizes(across))
        return plan.reshape(x.ordered(batch + down + across), sizes)

    left, right = matrices(a, rows, depth), matrices(b, depth, columns)
    y = add_matmul(plan, left, right) if depth else apply(plan, Binary(Op.MUL), left, right)
    return _Operand(plan.reshape(y, shape), batch + rows + columns)


@workload(algebra.Determinant)
class DeterminantWorkload(Workload[algebra.Determinant]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        return value_refusal((*node.operands, node.output))

    def plan(self, plan: Planner) -> None:
        x, y = (
            plan.dense(plan.cast(plan.real(self.x), FLOAT64)),
            plan.new(plan.shape(self.y), FLOAT64),
        )
        side = x.shape[-1]
        args = DeterminantArgs(x=x, y=y, count=y.size, side=side)
        plan.step("determinant", args, plan.tiles(x.size * side, y.size), 8 * side * side)
        plan.store(self.y, plan.cast(y, self.y.real_dtype))
