"""Runs elementwise layers and their fused chains.

Nearly all become an elementwise program, so one kernel serves every operation and dtype. Two cases
have faster kernels: a function of one 8-bit tensor is a lookup table, and the sum of two is
requantized in a single pass.
"""

from typing import TypeVar

import numpy as np

from ....network import FLOAT32, UNBOUNDED, Bounds, Layer, Node, Tensor, layers
from ....network.layers import Function, Op
from ....network.layers.fused import ElementwiseChain
from ....network.shapes import broadcast
from ....network.types import is_16_bit_float
from ...element_types import is_bytes, type_refusal
from ...reference import evaluate
from ...views import View
from ..arguments.elementwise_program import FLOAT64, ElementwiseProgram
from ..arguments.storage import (
    fits_lookup_table,
    is_dequantized_on_read,
    sign_offset,
    value_refusal,
)
from ..arguments.structs import Epilogue, QuantizedAdd
from ..planning.planner import Planner
from .base import Workload, workload

L = TypeVar("L", bound=Layer)

_COMPLEX64 = np.dtype(np.complex64)


def apply(plan: Planner, layer: Layer, *inputs: View) -> View:
    """Add a step for an elementwise layer on inputs that broadcast, and return its output."""
    shape = inputs[0].shape
    for view in inputs[1:]:
        shape = broadcast(shape, view.shape)  # type: ignore[assignment]
    program = ElementwiseProgram.of(layer, *(view.dtype for view in inputs))
    return plan.compute(program, inputs, shape)


def biased(plan: Planner, x: View, bias: Tensor | None, clamp: Bounds) -> View:
    """Add a step for a bias and a clamp, if there is either, and return the result."""
    if bias:
        return apply(plan, layers.Binary(Op.ADD, clamp), x, plan.cast(plan.real(bias), x.dtype))
    return x if clamp == UNBOUNDED else apply(plan, layers.Unary(Function.CLAMP, *clamp), x)


@workload(layers.Select, ElementwiseChain)
class ElementwiseWorkload(Workload[L]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        x, y = node.operands[0], node.output
        if x.dtype == FLOAT64 and is_16_bit_float(y.dtype):
            return "it would round float64 twice"
        return value_refusal((*node.operands, y))

    @classmethod
    def variant(cls, node: Node) -> type[Workload[L]]:
        return LookupTableWorkload if fits_lookup_table(node.operands, node.output) else cls

    def prepare(self) -> None:
        nodes = self.layer.body.nodes if isinstance(self.layer, ElementwiseChain) else [self.node]
        operands = self.node.operands
        self.program = program = ElementwiseProgram(
            *(t.dtype if is_dequantized_on_read(t) else t.real_dtype for t in operands)
        )
        registers = {}
        for tensor, register in zip(operands, program.inputs, strict=True):
            is_quantized = is_dequantized_on_read(tensor)
            registers[tensor] = program.dequantize(register, tensor) if is_quantized else register
        for node in nodes:
            inputs = (registers[tensor] for tensor in node.operands)
            registers[node.output] = program.apply(node.layer, *inputs)
        result = registers[self.y]
        if is_bytes(self.y):
            result = program.quantize(result, self.y)
        elif self.y.quantization:
            result = program.convert(result, FLOAT32)
        program.finish(result)

    def plan(self, plan: Planner) -> None:
        inputs = [
            plan.real(tensor)
            if tensor.quantization and not is_dequantized_on_read(tensor)
            else plan.view(tensor)
            for tensor in self.node.operands
        ]
        plan.store(self.y, plan.compute(self.program, inputs, plan.shape(self.y)))


@workload(layers.Quantize, layers.Dequantize)
class QuantizeConversionWorkload(Workload[L]):
    @classmethod
    def variant(cls, node: Node) -> type[Workload[L]]:
        return LookupTableWorkload if fits_lookup_table(node.operands, node.output) else cls

    def plan(self, plan: Planner) -> None:
        plan.store(self.y, plan.real(self.x))


class LookupTableWorkload(Workload[L]):
    """Any function between 8-bit tensors is a table, which the reference backend fills in."""

    def prepare(self) -> None:
        (self.source,) = {tensor for tensor in self.node.operands if tensor.value is None}
        every_value = (np.arange(256) - sign_offset(self.source)).astype(self.source.dtype)
        inputs = [every_value if t is self.source else t.array for t in self.node.operands]
        results = np.ravel(np.asarray(evaluate(self.node, inputs)[0])).astype(int)
        self.table = self.store.hold((results + sign_offset(self.y)).astype(np.uint8))

    def plan(self, plan: Planner) -> None:
        x = plan.reshape(plan.view(self.source), plan.shape(self.y))
        if np.array_equal(self.table.array, np.arange(256)):
            plan.store(self.y, x._replace(dtype=self.y.dtype))
        else:
            plan.map("look_up", x, plan.output(self.y), 0.3, table=self.table)


@workload(layers.Unary)
class UnaryWorkload(ElementwiseWorkload[layers.Unary]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        assert isinstance(node.layer, layers.Unary)
        if node.operands[0].dtype == _COMPLEX64:
            return None if node.output.is_float32 else type_refusal(node.operands[0])
        return ElementwiseWorkload.refusal(node)

    @classmethod
    def variant(cls, node: Node) -> type[Workload[layers.Unary]]:
        if node.operands[0].dtype == _COMPLEX64:
            return ComplexPartWorkload
        return super().variant(node)


class ComplexPartWorkload(Workload[layers.Unary]):
    """This takes the real part, the imaginary part or the magnitude of complex64 numbers."""

    def prepare(self) -> None:
        # The squares are summed in float64, where they cannot overflow.
        self.magnitude = program = ElementwiseProgram(FLOAT32, FLOAT32)
        a, b = (program.convert(part, FLOAT64) for part in program.inputs)
        total = program.binary(Op.ADD, program.binary(Op.MUL, a, a), program.binary(Op.MUL, b, b))
        program.convert(program.unary(layers.Unary(Function.SQRT), total), FLOAT32)

    def plan(self, plan: Planner) -> None:
        x, function = plan.view(self.x), self.layer.function
        real = x._replace(dtype=FLOAT32, strides=tuple(2 * stride for stride in x.strides))
        parts = [real, real._replace(base=real.base + 4)]
        if function is Function.ABS:
            plan.store(self.y, plan.compute(self.magnitude, parts, x.shape))
        else:
            plan.store(self.y, parts[function is Function.IMAG])


@workload(layers.Binary)
class BinaryWorkload(ElementwiseWorkload[layers.Binary]):
    def plan(self, plan: Planner) -> None:
        (a, b), op = self.node.operands, self.layer.op
        if op in (Op.ADD, Op.SUB) and QuantizedAdd.suits(a, b, self.y):
            y = plan.output(self.y)
            views = [y, *(plan.dense(plan.view(x)).broadcast(y.shape) for x in (a, b))]
            total = QuantizedAdd.of(a, b, self.y, self.layer.clamp, 1 if op is Op.ADD else -1)
            plan.elementwise("sum_bytes", views, 0.2, epilogue=Epilogue(sum=total))
        else:
            super().plan(plan)
