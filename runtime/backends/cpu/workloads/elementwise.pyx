"""Layers that treat each element alone."""

import numpy as np

from ....network import BOOL, FLOAT32, UNBOUNDED, layers
from ...reference import evaluate
from ..held import is_bytes, is_movable, float_refusal, sign_offset, type_refusal
from .base import Workload
from .products import FUNCTIONS

from libc.stdint cimport uint8_t

from ..args cimport ElementwiseArgs, MapArgs, Op, Type
from ..planner cimport Planner, address
from .products cimport activation_of, byte_sum

# In the order of the kernels' enums.
_OPS = """
    ADD SUB MUL DIV MAX MIN POW SQUARED_DIFFERENCE PRELU
    AND OR XOR EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL
""".split()
TYPES = [np.dtype(name) for name in ("float32", "int32", "int64", "uint8", "int8", "bool")]
_FLOAT_OPS = _OPS[: _OPS.index("AND")]
_LOGICAL_OPS = ["AND", "OR", "XOR"]
_INTEGER_OPS = ["ADD", "SUB", "MUL", "MAX", "MIN", *_LOGICAL_OPS]


cdef ElementwiseArgs* _step(Planner plan, str kernel, y, inputs, double cost) except NULL:
    """The vector kernels need each input to be contiguous or constant along the last loop."""
    views = [y]
    for view in inputs:
        strides = [stride for size, stride in zip(view.shape, view.strides) if size > 1]
        views.append(
            (view if strides[-1:] in ([], [0], [1]) else plan.dense(view)).broadcast(y.shape)
        )
    return plan.elementwise(kernel, views, cost)


def add_float_binary(Planner plan, op, a, b, shape, clamp=UNBOUNDED):
    y = plan.new(shape, FLOAT32)
    cdef ElementwiseArgs* args = _step(
        plan, "binary_floats", y, (a, b), 20 if op == "POW" else 0.25
    )
    args.op = <Op><int>_OPS.index(op)
    args.epilogue.low, args.epilogue.high = clamp
    return y


def add_cast(Planner plan, x, dtype):
    if x.dtype == dtype:
        return x
    y = plan.new(x.shape, dtype)
    cdef ElementwiseArgs* args = _step(plan, "cast", y, (x,), 1)
    args.type, args.output_type = <Type><int>TYPES.index(x.dtype), <Type><int>TYPES.index(dtype)
    return y


cdef _add_integer_binary(Planner plan, str kernel, op, y, a, b):
    cdef ElementwiseArgs* args = _step(plan, kernel, y, (a, b), 2)
    args.op, args.type = <Op><int>_OPS.index(op), <Type><int>TYPES.index(a.dtype)


class Recode(Workload):
    """From bytes to bytes, any function is a table, which the reference backend fills in."""

    def prepare(self):
        self.table = None
        if is_bytes(self.x) and is_bytes(self.y):
            codes = (np.arange(256) - sign_offset(self.x)).astype(self.x.dtype)
            (results,) = evaluate(self.node, [codes])
            self.table = (results.astype(int) + sign_offset(self.y)).astype(np.uint8)

    def plan(self, Planner plan):
        cdef MapArgs* args
        if self.table is None:
            plan.store(self.y, self.compute(plan, plan.real(self.x)))
        elif np.array_equal(self.table, np.arange(256)):
            plan.bind(self.y, plan.view(self.x)._replace(dtype=self.y.dtype))
        else:
            args = plan.map("look_up", plan.view(self.x), plan.output(self.y), 0.3)
            args.table = <uint8_t*>address(self.table)

    def compute(self, Planner plan, x):
        return x


class Unary(Recode):
    @staticmethod
    def refusal(node):
        x, function = node.inputs[0], node.layer.function
        if (is_bytes(x) and is_bytes(node.output)) or (x.dtype == BOOL and function.name == "NOT"):
            return None
        if function.name not in FUNCTIONS:
            return "it has no kernel for this function"
        return Workload.refusal(node)

    def plan(self, Planner plan):
        if self.x.dtype != BOOL:
            return super().plan(plan)
        x, true = plan.view(self.x), plan.constant(np.array(True))
        _add_integer_binary(plan, "binary_integers", "XOR", plan.output(self.y), x, true)

    def compute(self, Planner plan, x):
        y = plan.new(x.shape, FLOAT32)
        plan.map("unary", x, y, 0.4).activation = activation_of(self.layer)
        return y


class Binary(Workload):
    @staticmethod
    def refusal(node):
        (a, b), op = node.inputs, node.layer.op.name
        if op not in _OPS:
            return "it has no kernel for this operation"
        plain = a.dtype == b.dtype and not (a.quantization or b.quantization)
        if node.layer.op in layers.COMPARISONS:
            return None if plain and a.dtype in TYPES else float_refusal((a, b))
        if plain and a.dtype == BOOL and op in _LOGICAL_OPS:
            return None
        if (
            plain
            and a.dtype in TYPES[1:3]
            and op in _INTEGER_OPS
            and node.layer.clamp == UNBOUNDED
        ):
            return None
        return float_refusal((a, b, node.output)) if op in _FLOAT_OPS else type_refusal(a)

    def plan(self, Planner plan):
        cdef ElementwiseArgs* args
        (a, b), layer = self.node.inputs, self.layer
        op, shape = layer.op.name, plan.shape(self.y)
        on_bytes = op in ("ADD", "SUB") and is_bytes(a) and is_bytes(b) and is_bytes(self.y)
        if on_bytes and plan.shape(a) == plan.shape(b):
            inputs = plan.dense(plan.view(a)), plan.dense(plan.view(b))
            args = _step(plan, "sum_bytes", plan.output(self.y), inputs, 0.2)
            args.epilogue.sum = byte_sum(a, b, self.y, layer.clamp, 1 if op == "ADD" else -1)
        elif self.y.real_dtype == FLOAT32:
            plan.store(
                self.y, add_float_binary(plan, op, plan.real(a), plan.real(b), shape, layer.clamp)
            )
        else:
            kernel = "comparison" if layer.op in layers.COMPARISONS else "binary_integers"
            _add_integer_binary(plan, kernel, op, plan.output(self.y), plan.real(a), plan.real(b))


class Select(Workload):
    @staticmethod
    def refusal(node):
        tensors = *node.inputs[1:], node.output
        if any([tensor.quantization for tensor in tensors]):
            return float_refusal(tensors)
        fits = is_movable(node.output) and node.output.dtype.itemsize != 2
        return None if fits else type_refusal(node.output)

    def plan(self, Planner plan):
        y = plan.new(plan.shape(self.y), self.y.real_dtype)
        _step(plan, "selection", y, [plan.real(tensor) for tensor in self.node.inputs], 1.5)
        plan.store(self.y, y)


class Cast(Workload):
    @staticmethod
    def refusal(node):
        for tensor in node.inputs[0], node.output:
            if tensor.dtype not in TYPES or tensor.quantization:
                return type_refusal(tensor)

    def plan(self, Planner plan):
        plan.bind(self.y, add_cast(plan, plan.view(self.x), self.y.dtype))
