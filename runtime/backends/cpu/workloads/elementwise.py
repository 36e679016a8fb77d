"""Layers that treat each element alone."""

from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np

from ....network import BOOL, FLOAT32, INT32, INT64, UNBOUNDED, Bounds, DType, Layer, Node, layers
from ....network.layers import Function, Op
from ...element_types import is_bytes, is_movable, type_refusal
from ...reference import evaluate
from ...views import Sizes, View
from ..arguments import TYPES, Activation, ByteSum, Epilogue
from ..held import float_refusal, sign_offset
from ..planner import Planner
from .base import Workload, workload

L = TypeVar("L", bound=Layer)

FUNCTIONS = (
    Function.ABS, Function.CEIL, Function.CLAMP, Function.COS, Function.ELU, Function.ERF,
    Function.EXP, Function.FLOOR, Function.GELU, Function.GELU_TANH, Function.HARD_SIGMOID,
    Function.HARD_SWISH, Function.LEAKY_RELU, Function.LINEAR, Function.LOG, Function.NEG,
    Function.RECIPROCAL, Function.ROUND, Function.RSQRT, Function.SIGMOID, Function.SILU,
    Function.SIN, Function.SOFTPLUS, Function.SQRT, Function.SQUARE, Function.TANH,
)  # fmt: skip
_LOGICAL_OPS = {Op.AND, Op.OR, Op.XOR}
_INTEGER_OPS = {Op.ADD, Op.SUB, Op.MUL, Op.MAX, Op.MIN, *_LOGICAL_OPS}
_FLOAT_OPS = _INTEGER_OPS - _LOGICAL_OPS | {Op.DIV, Op.POW, Op.SQUARED_DIFFERENCE, Op.PRELU}


def _step(
    plan: Planner, kernel: str, y: View, inputs: Iterable[View], cost: float, **fields: Any
) -> View:
    """The vector kernels need each input to be contiguous or constant along the last loop."""
    views = [y]
    for view in inputs:
        strides = [step for size, step in zip(view.shape, view.strides, strict=True) if size > 1]
        ready = view if strides[-1:] in ([], [0], [1]) else plan.dense(view)
        views.append(ready.broadcast(y.shape))
    plan.elementwise(kernel, views, cost, **fields)
    return y


def add_float_binary(
    plan: Planner, op: Op, a: View, b: View, shape: Sizes, clamp: Bounds = UNBOUNDED
) -> View:
    cost, bounds = 20 if op is Op.POW else 0.25, Epilogue(low=clamp[0], high=clamp[1])
    return _step(plan, "binary_floats", plan.new(shape), (a, b), cost, op=op, epilogue=bounds)


def add_cast(plan: Planner, x: View, dtype: DType) -> View:
    if x.dtype == dtype:
        return x
    y = plan.new(x.shape, dtype)
    return _step(plan, "cast", y, (x,), 1, type=TYPES[x.dtype], output_type=TYPES[dtype])


def _add_scalar_binary(plan: Planner, op: Op, y: View, a: View, b: View) -> None:
    kernel = "comparison" if op in layers.COMPARISONS else "binary_integers"
    _step(plan, kernel, y, (a, b), 2, op=op, type=TYPES[a.dtype])


@workload(layers.Quantize, layers.Dequantize)
class Recode(Workload[L]):
    """From bytes to bytes, any function is a table, which the reference backend fills in."""

    def prepare(self) -> None:
        self.table = None
        if is_bytes(self.x) and is_bytes(self.y):
            codes = (np.arange(256) - sign_offset(self.x)).astype(self.x.dtype)
            results = np.asarray(evaluate(self.node, [codes])[0]).astype(int)
            self.table = self.store.hold((results + sign_offset(self.y)).astype(np.uint8))

    def plan(self, plan: Planner) -> None:
        if self.table is None:
            plan.store(self.y, self.compute(plan, plan.real(self.x)))
        elif np.array_equal(self.table.array, np.arange(256)):
            plan.store(self.y, plan.view(self.x)._replace(dtype=self.y.dtype))
        else:
            plan.map("look_up", plan.view(self.x), plan.output(self.y), 0.3, table=self.table)

    def compute(self, plan: Planner, x: View) -> View:
        return x


@workload(layers.Unary)
class Unary(Recode[layers.Unary]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        assert isinstance(node.layer, layers.Unary)
        x, function = node.operands[0], node.layer.function
        by_table = is_bytes(x) and is_bytes(node.output)
        if by_table or (x.dtype == BOOL and function is Function.NOT):
            return None
        if function is Function.IS_NAN:
            return float_refusal([x])
        if function not in FUNCTIONS:
            return "it has no kernel for this function"
        return Workload.refusal(node)

    def plan(self, plan: Planner) -> None:
        if self.layer.function is Function.IS_NAN:
            x = plan.real(self.x)
            _add_scalar_binary(plan, Op.NOT_EQUAL, plan.output(self.y), x, x)
        elif self.x.dtype == BOOL:
            x, true = plan.view(self.x), plan.constant(np.array(True))
            _add_scalar_binary(plan, Op.XOR, plan.output(self.y), x, true)
        else:
            super().plan(plan)

    def compute(self, plan: Planner, x: View) -> View:
        return plan.map("unary", x, plan.new(x.shape), 0.4, activation=Activation.of(self.layer))


@workload(layers.Binary)
class Binary(Workload[layers.Binary]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        assert isinstance(node.layer, layers.Binary)
        (a, b), op = node.operands, node.layer.op
        plain = a.dtype == b.dtype and not (a.quantization or b.quantization)
        if op in layers.COMPARISONS:
            return None if plain and a.dtype in TYPES else float_refusal((a, b))
        if op not in _FLOAT_OPS and op not in _INTEGER_OPS:
            return "it has no kernel for this operation"
        if plain and a.dtype == BOOL and op in _LOGICAL_OPS:
            return None
        unclamped = node.layer.clamp == UNBOUNDED
        if plain and a.dtype in (INT32, INT64) and op in _INTEGER_OPS and unclamped:
            return None
        return float_refusal((a, b, node.output)) if op in _FLOAT_OPS else type_refusal(a)

    def plan(self, plan: Planner) -> None:
        (a, b), op, clamp = self.node.operands, self.layer.op, self.layer.clamp
        on_bytes = op in (Op.ADD, Op.SUB) and ByteSum.suits(a, b, self.y)
        if on_bytes and plan.shape(a) == plan.shape(b):
            inputs = plan.dense(plan.view(a)), plan.dense(plan.view(b))
            total = ByteSum.of(a, b, self.y, clamp, 1 if op is Op.ADD else -1)
            _step(plan, "sum_bytes", plan.output(self.y), inputs, 0.2, epilogue=Epilogue(sum=total))
        elif self.y.real_dtype == FLOAT32:
            shape = plan.shape(self.y)
            plan.store(self.y, add_float_binary(plan, op, plan.real(a), plan.real(b), shape, clamp))
        else:
            _add_scalar_binary(plan, op, plan.output(self.y), plan.real(a), plan.real(b))


@workload(layers.Select)
class Select(Workload[layers.Select]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        tensors = *node.operands[1:], node.output
        if any(tensor.quantization for tensor in tensors):
            return float_refusal(tensors)
        fits = is_movable(node.output) and node.output.dtype.itemsize != 2
        return None if fits else type_refusal(node.output)

    def plan(self, plan: Planner) -> None:
        y = plan.new(plan.shape(self.y), self.y.real_dtype)
        plan.store(self.y, _step(plan, "selection", y, map(plan.real, self.node.operands), 1.5))


@workload(layers.Cast)
class Cast(Workload[layers.Cast]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        unfit = (t for t in (*node.operands, node.output) if t.dtype not in TYPES or t.quantization)
        return next(map(type_refusal, unfit), None)

    def plan(self, plan: Planner) -> None:
        plan.store(self.y, add_cast(plan, plan.view(self.x), self.y.dtype))
