"""Compiles a chain of elementwise layers into a short program for a register machine.

One kernel interprets the program over blocks that stay in the L1 cache. A register holds a whole
block, so the cost of dispatching an instruction is spread over many elements. That gives fusion in
every dtype without generating code at run time.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from functools import cached_property, lru_cache
from typing import Annotated, Any, Final, NamedTuple

import numpy as np

from ....memory.store import Blob
from ....network import (
    BOOL,
    FLOAT32,
    INT32,
    INT64,
    UNBOUNDED,
    Bounds,
    DType,
    Layer,
    Tensor,
    layers,
    require,
)
from ....network.layers import Function, Op
from ....network.types import is_16_bit_float, kind_of
from ...views import View
from ..executor import dtype_of
from .storage import storage_zero_point
from .structs import MAX_OPERANDS, Float64, Int32, Loops, Struct, Type, type_of

MAX_REGISTERS: Final = 24
# A register has room for this many elements of the widest dtype.
REGISTER_LENGTH: Final = 1024
REGISTER_BYTES: Final = 8 * REGISTER_LENGTH

FLOAT64, UINT64 = np.dtype(np.float64), np.dtype(np.uint64)
_WIDER = {"int8": INT32, "int16": INT32, "uint16": INT32, "uint32": INT64}
_ON_BOOLEANS = {Op.ADD: Op.OR, Op.MAX: Op.OR, Op.MUL: Op.AND, Op.MIN: Op.AND}
_ON_INTEGERS = (Function.ABS, Function.NEG, Function.NOT, Function.SIGN, Function.SQUARE)
_KEEP_INTEGERS = (Function.CEIL, Function.FLOOR, Function.ROUND, Function.REAL)
_TESTS = (Function.IS_INF, Function.IS_NAN)
_SLOW = (Op.POW, Op.ATAN2, Op.FLOOR_DIV, Op.FLOOR_MOD, Op.TRUNCATE_MOD)


class Opcode(Enum):
    UNARY = auto()
    BINARY = auto()
    SELECT = auto()
    CAST = auto()
    # For these two, alpha is the scale and beta is the zero point.
    DEQUANTIZE = auto()
    QUANTIZE = auto()


class Instruction(Struct):
    """An instruction reads up to three registers, a, b and c, and writes `target`.

    A program's last instruction writes to the output instead.
    """

    operation: Opcode
    type: Type  # This is the dtype of a or, for SELECT, of b and c.
    other_type: Type  # This is the dtype of b or, for CAST, of the result.
    function: Function
    op: Op
    a: Int32
    b: Int32
    c: Int32
    target: Int32
    alpha: Float64
    beta: Float64
    # An integer clamp has its bounds here, since alpha and beta could not hold them all.
    low: int
    high: int


class ProgramArgs(Struct):
    """Operand 0 is the output, and register i starts as operand i + 1.

    Along the last loop, each operand is contiguous or constant.
    """

    operands: Annotated[Sequence[View], MAX_OPERANDS]
    element_bytes: Annotated[Sequence[Int32], MAX_OPERANDS]
    loops: Loops
    instructions: Blob[Instruction]
    input_count: Int32
    instruction_count: Int32


class Register(NamedTuple):
    number: int
    dtype: DType


def compute_dtype(dtype: DType) -> DType:
    """Return the dtype in which the kernels do arithmetic on elements of this one.

    They are compiled for a few dtypes only. A narrow integer wraps as it should when the wider
    result is cast back.
    """
    return FLOAT32 if is_16_bit_float(dtype) else _WIDER.get(dtype.name, dtype)


def _scale_and_zero_point(tensor: Tensor) -> dict[str, float]:
    assert tensor.quantization
    return {"alpha": float(tensor.quantization.scale), "beta": storage_zero_point(tensor)}


class ElementwiseProgram:
    """A program is built an operation at a time, each with the reference backend's meaning.

    Each method returns a new virtual register. `cost` estimates the cycles for one element.
    """

    def __init__(self, *dtypes: DType) -> None:
        self.inputs = [Register(number, dtype) for number, dtype in enumerate(dtypes)]
        self.result, self.cost = self.inputs[0], 0.1 * len(dtypes)
        self._instructions: list[tuple[list[Register], dict[str, Any]]] = []

    @staticmethod
    @lru_cache(256)
    def of(layer: Layer, *dtypes: DType) -> ElementwiseProgram:
        """Return the program that computes one layer on inputs of these dtypes."""
        program = ElementwiseProgram(*dtypes)
        return program.finish(program.apply(layer, *program.inputs))

    @staticmethod
    def cast(source: DType, target: DType) -> ElementwiseProgram:
        return ElementwiseProgram.of(layers.Cast(target), source)

    def finish(self, result: Register) -> ElementwiseProgram:
        """Make this register the output, with a copy unless it was the last one written."""
        if result != self.result or not self._instructions:
            self._add(Opcode.CAST, result.dtype, [result], other_type=type_of(result.dtype))
        return self

    def apply(self, layer: Layer, *inputs: Register) -> Register:
        match layer:
            case layers.Cast():
                return self.convert(inputs[0], layer.to)
            case layers.Unary():
                return self.unary(layer, *inputs)
            case layers.Binary():
                return self.binary(layer.op, inputs[0], inputs[1], layer.clamp)
        return self._add(Opcode.SELECT, inputs[1].dtype, inputs, type=type_of(inputs[1].dtype))

    def convert(self, x: Register, dtype: DType) -> Register:
        if x.dtype == dtype:
            return x
        if FLOAT32 not in (x.dtype, dtype) and (is_16_bit_float(x.dtype) or is_16_bit_float(dtype)):
            return self.convert(self.convert(x, FLOAT32), dtype)
        return self._add(Opcode.CAST, dtype, [x], other_type=type_of(dtype))

    def dequantize(self, x: Register, tensor: Tensor) -> Register:
        """Dequantize a register that holds the tensor's 8-bit values in storage form."""
        return self._add(Opcode.DEQUANTIZE, FLOAT32, [x], **_scale_and_zero_point(tensor))

    def quantize(self, x: Register, tensor: Tensor) -> Register:
        self.cost += 0.2
        x = self.convert(x, FLOAT32)
        return self._add(Opcode.QUANTIZE, tensor.dtype, [x], **_scale_and_zero_point(tensor))

    def unary(self, layer: layers.Unary, x: Register) -> Register:
        function, is_float = layer.function, kind_of(x.dtype) == "f"
        if function is Function.CLAMP:
            return self.convert(self._clamp(x, (layer.alpha, layer.beta), x.dtype), x.dtype)
        if not is_float and function in _KEEP_INTEGERS:
            return x
        direct = is_float or function in _ON_INTEGERS
        wide = self.convert(x, compute_dtype(x.dtype) if direct else FLOAT64)
        dtype, fields = BOOL if function in _TESTS else wide.dtype, vars(layer)
        self.cost += 20 if wide.dtype == FLOAT64 else 0.3
        result = self._add(Opcode.UNARY, dtype, [wide], **fields)
        return result if function in _TESTS else self.convert(result, x.dtype)

    def binary(self, op: Op, a: Register, b: Register, clamp: Bounds = UNBOUNDED) -> Register:
        dtype, is_float = a.dtype, kind_of(a.dtype) == "f"
        op = _ON_BOOLEANS.get(op, op) if dtype == BOOL else op
        left = right = compute_dtype(dtype)
        if op is Op.POW and b.dtype.kind in "iu" and b.dtype != UINT64:
            left, right = FLOAT64 if is_float else INT64, INT64
        elif op is Op.POW and b.dtype == UINT64:
            left = right = FLOAT64 if is_float else UINT64
        elif op in (Op.POW, Op.ATAN2) and not is_float:
            left = right = FLOAT64
        inputs = [self.convert(a, left), self.convert(b, right)]
        self.cost += 20 if op in _SLOW else 8 if op is Op.DIV and not is_float else 0
        if op in layers.COMPARISONS:
            return self._add(Opcode.BINARY, BOOL, inputs, op=op)
        result = self._add(Opcode.BINARY, left, inputs, op=op, other_type=type_of(right))
        if clamp != UNBOUNDED:
            result = self._clamp(result if is_float else self.convert(result, dtype), clamp, dtype)
        return self.convert(result, dtype)

    def _clamp(self, x: Register, bounds: Bounds, dtype: DType) -> Register:
        x = self.convert(x, compute_dtype(x.dtype))
        if kind_of(dtype) == "f":
            fields = {"alpha": bounds[0], "beta": bounds[1]}
        else:
            require(not np.isnan(bounds).any(), "an integer cannot be clamped to NaN")
            limits = np.iinfo(dtype)
            ends = [int(min(max(bound, limits.min), limits.max)) for bound in bounds]
            fields = dict(zip(("low", "high"), np.array(ends, dtype).astype(INT64), strict=True))
        return self._add(Opcode.UNARY, x.dtype, [x], function=Function.CLAMP, **fields)

    def _add(
        self, operation: Opcode, dtype: DType, inputs: Sequence[Register], **fields: Any
    ) -> Register:
        fields = {"operation": operation, "type": type_of(inputs[0].dtype), **fields}
        self.result = Register(len(self.inputs) + len(self._instructions), dtype)
        self._instructions.append((list(inputs), fields))
        self.cost += 0.1
        return self.result

    @cached_property
    def _assembled(self) -> Blob[Instruction]:
        """Return the instructions, with registers allocated by linear scan.

        A register is reused once its value is dead, which keeps the working set in the cache.
        """
        rows, first = np.zeros(len(self._instructions), dtype_of(Instruction)), len(self.inputs)
        last_read = {
            x: index for index, (inputs, _) in enumerate(self._instructions) for x in inputs
        }
        physical, free = list(range(first)), list(range(MAX_REGISTERS - 1, first - 1, -1))
        for index, (inputs, fields) in enumerate(self._instructions):
            physical.append(free.pop())
            registers = zip("abc", (physical[x.number] for x in inputs), strict=False)
            for name, value in (*fields.items(), *registers, ("target", physical[-1])):
                rows[name][index] = value.value if isinstance(value, Enum) else value
            dead = {x.number for x in inputs if x.number >= first and last_read[x] == index}
            free += [physical[number] for number in dead]
        return Blob(rows)

    @cached_property
    def scratch(self) -> int:
        """Return the bytes that a thread needs for the registers."""
        return REGISTER_BYTES * (int(self._assembled.array["target"].max()) + 1)

    def arguments(self, operands: Sequence[View], loops: Loops) -> ProgramArgs:
        assert [view.dtype for view in operands[1:]] == [x.dtype for x in self.inputs]
        return ProgramArgs(
            operands=operands,
            element_bytes=[view.dtype.itemsize for view in operands],
            loops=loops,
            instructions=self._assembled,
            input_count=len(self.inputs),
            instruction_count=len(self._instructions),
        )
