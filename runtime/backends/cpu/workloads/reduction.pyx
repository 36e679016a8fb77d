"""Reductions, softmax and normalization."""

from math import prod

from ....network import FLOAT32, INT32, INT64, layers
from ....network.shapes import axis_of
from ..held import float_refusal, type_refusal
from .base import Workload
from .elementwise import TYPES, add_cast, add_float_binary

from ..args cimport AxisArgs, NormalizeArgs, Reduction, Type
from ..planner cimport Planner

# As the kernels' enum numbers them.
_REDUCTIONS = {"SUM": 0, "MEAN": 0, "MAX": 1, "MIN": 2, "PRODUCT": 3}


def _move_last(Planner plan, x, axes):
    """A dense view with these axes last, and the order that puts them back."""
    order = [axis for axis in range(len(x.shape)) if axis not in axes] + axes
    return plan.dense(x.transposed(order)), [order.index(axis) for axis in range(len(order))]


def _sorted_axes(axes, x):
    return sorted({axis % len(x.shape) for axis in axes})


cdef AxisArgs* _along(Planner plan, str kernel, x, list axes, y, double cost) except NULL:
    """A step over x as [outer, the axes, inner]."""
    cdef int first = axes[0] if axes else len(x.shape)
    if axes != list(range(first, first + len(axes))):
        x, first = _move_last(plan, x, axes)[0], len(x.shape) - len(axes)
    x = plan.dense(x)
    outer, inner = prod(x.shape[:first]), prod(x.shape[first + len(axes) :])
    tiles = plan.tiles(x.size * cost + outer * 10, outer * -(-inner // 64))
    cdef AxisArgs* args = <AxisArgs*>plan.step(kernel, sizeof(AxisArgs), tiles)
    args.x, args.y = plan.ref(x), plan.ref(y)
    args.outer, args.length, args.inner = outer, x.size // (outer * inner), inner
    return args


def add_reduce(Planner plan, reduction, x, list axes, shape):
    y = plan.new(shape, FLOAT32)
    cdef AxisArgs* args = _along(plan, "reduce", x, axes, y, 0.12)
    args.reduction = <Reduction><int>_REDUCTIONS[reduction.name]
    args.factor = 1.0 / args.length if reduction is layers.Reduction.MEAN else 1
    return y


class Reduce(Workload):
    def plan(self, Planner plan):
        x, given = plan.real(self.x), self.node.input(1)
        axes = _sorted_axes(plan.actual.get(given, given).ints if given else range(len(x.shape)), x)
        plan.store(self.y, add_reduce(plan, self.layer.reduction, x, axes, plan.shape(self.y)))


class Cumulative(Workload):
    @staticmethod
    def refusal(node):
        layer, (x, axis) = node.layer, node.inputs
        if layer.product or layer.exclusive or layer.reverse or axis.value is None:
            return "it has a kernel only for plain sums along a constant axis"
        return None if x.dtype in (INT32, INT64) and not x.quantization else Workload.refusal(node)

    def plan(self, Planner plan):
        x = plan.real(self.x)
        y, axis = plan.new(x.shape, x.dtype), axis_of(self.node.inputs[1].ints[0], len(x.shape))
        _along(plan, "running_sum", x, [axis], y, 2).type = <Type><int>TYPES.index(x.dtype)
        plan.store(self.y, y)


class ArgExtreme(Workload):
    @staticmethod
    def refusal(node):
        indexes = node.output.dtype in (INT32, INT64)
        return float_refusal(node.inputs) if indexes else type_refusal(node.output)

    def plan(self, Planner plan):
        x, y = plan.real(self.x), plan.new(plan.shape(self.y), INT64)
        cdef AxisArgs* args = _along(
            plan, "arg_extreme", x, _sorted_axes([self.layer.axis], x), y, 1.5
        )
        args.reduction = <Reduction><int>_REDUCTIONS["MAX" if self.layer.largest else "MIN"]
        args.last = self.layer.last
        plan.bind(self.y, add_cast(plan, y, self.y.dtype))


class Softmax(Workload):
    @staticmethod
    def refusal(node):
        return Workload.refusal(node) if node.layer.beta > 0 else "it needs a positive beta"

    def plan(self, Planner plan):
        x = plan.real(self.x)
        x, back = _move_last(plan, x, _sorted_axes([self.layer.axis], x))
        y = plan.new(x.shape, FLOAT32)
        cdef AxisArgs* args = _along(plan, "softmax", x, [len(back) - 1], y, 0.6)
        args.factor, args.log = self.layer.beta, self.layer.log
        plan.store(self.y, y.transposed(back))


class Normalize(Workload):
    @staticmethod
    def refusal(node):
        return float_refusal((*node.inputs, node.output))

    def plan(self, Planner plan):
        given = plan.real(self.x)
        shape, axes = given.shape, _sorted_axes(self.layer.axes, given)
        x, back = _move_last(plan, given, axes)
        y, row = plan.new(x.shape, FLOAT32), x.shape[len(shape) - len(axes) :]
        factors = [tensor and plan.real(tensor) for tensor in map(self.node.input, (1, 2))]
        # The kernel applies factors that are the same for every row.
        fused = back == sorted(back) and all([
            factor.size == prod(row) and factor.shape[-len(row) :] == row
            for factor in factors if factor
        ])
        scale, shift = [plan.dense(factor) if factor and fused else None for factor in factors]
        rows = x.size // prod(row)
        cdef NormalizeArgs* args = <NormalizeArgs*>plan.step(
            "normalize", sizeof(NormalizeArgs), plan.tiles(0.5 * x.size, rows)
        )
        args.x, args.y, args.rows, args.length = plan.ref(x), plan.ref(y), rows, prod(row)
        args.epsilon, args.center = self.layer.epsilon, self.layer.center
        if scale:
            args.has_scale, args.scale = True, plan.ref(scale)
        if shift:
            args.has_shift, args.shift = True, plan.ref(shift)
        y = y.transposed(back)
        for op, factor in zip(("MUL", "ADD"), factors):
            if factor and not fused:
                y = add_float_binary(plan, op, y, factor, shape)
        plan.store(self.y, y)
