"""Runs int32 convolutions and matmuls on the 8-bit tensors that they were widened from.

ConvInteger and MatMulInteger are parsed into a cast, a subtraction of the zero point, and an int32
layer, which keeps the set of layers small. This recognises that pattern, and gives it the int8
GEMM, which is many times quicker than the int32 one.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ....network import (
    INT32,
    Node,
    Quantization,
    Tensor,
    TensorInfo,
    constant,
    integer_range,
    layers,
)
from ....network.layers import Op
from ....network.layers.fused import FusedProduct
from ....network.shapes import unknown_sizes
from ..arguments.storage import sign_offset
from ..formats import Int8ToInt32
from ..formats.filters import is_depthwise
from ..planning.planner import Planner
from .base import Workload, workload_for
from .candidates import cheapest, name_steps
from .elementwise import apply, biased


class Centred(NamedTuple):
    """An int32 tensor is these stored integers less their zero point, transposed."""

    stored: Tensor
    zero_point: Tensor
    order: tuple[int, ...] | None = None


def _uncast(tensor: Tensor) -> Tensor | None:
    node = tensor.producer
    source = node.operands[0] if node and isinstance(node.layer, layers.Cast) else None
    is_8_bit = source and source.dtype in (np.int8, np.uint8) and not source.quantization
    return source if is_8_bit else None


def _centred(x: Tensor) -> Centred | None:
    node = x.producer
    if stored := _uncast(x):
        return Centred(stored, constant(0, INT32))
    if node and isinstance(node.layer, layers.Transpose):
        found = _centred(node.operands[0])
        return found._replace(order=node.layer.permutation) if found and not found.order else None
    if not node or node.layer != layers.Binary(Op.SUB) or not (stored := _uncast(node.operands[0])):
        return None
    zero, (low, high) = node.operands[1], integer_range(stored.dtype)
    if (
        zero.info.shape is None
        or set(zero.shape) - {1}
        or stored.info.shape is None
        or zero.rank > stored.rank
    ):
        return None
    if zero.value is not None:
        return Centred(stored, zero) if low <= zero.array.item() <= high else None
    source = _uncast(zero)
    return Centred(stored, source) if source and source.dtype == stored.dtype else None


def _int8_weights(node: Node) -> Tensor | None:
    """Return the weights as quantized int8 with a filter in each row, if they fit."""
    weights = node.operands[1]
    if weights.value is None or not weights.value.size or weights.dtype != INT32:
        return None
    values = weights.array.T if isinstance(node.layer, layers.MatMul) else weights.array
    rows = values.reshape(len(values), -1)
    zeros = np.where(rows.max(1) > 127, 127 - rows.max(1), np.maximum(-128 - rows.min(1), 0))
    stored = rows + zeros[:, None]
    if abs(zeros).max() > 128 or stored.min() < -128 or stored.max() > 127 or zeros.max() > 127:
        return None
    return constant(
        stored.reshape(values.shape), np.int8, Quantization.of(np.ones(len(zeros)), zeros, 0)
    )


def _narrowed(node: Node) -> Node | None:
    """Return a node that computes the same accumulators from the 8-bit input, if there is one."""
    (x, weights, *_), layer = node.operands, node.layer
    found = _centred(x) if x.dtype == INT32 and x.info.shape and weights.value is not None else None
    ranks = (3, 4) if isinstance(layer, layers.Conv) else (2,)
    if not found or weights.rank not in ranks or is_depthwise(node):
        return None
    layer = (
        layers.Conv(layer.window, layer.groups)
        if isinstance(layer, layers.Conv)
        else layers.FullyConnected()
    )
    stored = Tensor(TensorInfo(found.stored.dtype, unknown_sizes(x.rank), Quantization.of(1)))
    output, matrix = Tensor(TensorInfo(INT32, unknown_sizes(x.rank))), _int8_weights(node)
    inner = Node(layer, [stored, matrix], [output])
    return inner if matrix and Int8ToInt32.takes(inner) else None


def can_narrow(node: Node) -> bool:
    return not isinstance(node.layer, FusedProduct) and _narrowed(node) is not None


class NarrowedWorkload(Workload[Any]):
    """This reads the 8-bit tensor that its input was made from, if the plan has that."""

    def prepare(self) -> None:
        centred, inner = _centred(self.x), _narrowed(self.node)
        assert centred and inner
        self.centred = centred
        self.product: Any = Workload.create(inner, self.machine, self.store)

    def suits(self, plan: Planner) -> bool:
        return plan.has(self.centred.stored) and plan.has(self.centred.zero_point)

    def fallback(self, plan: Planner) -> list[Workload[Any]]:
        kind, node, machine = workload_for(type(self.layer)), self.node, self.machine
        assert kind
        runner_up = cheapest(kind.candidates, node, machine, without="narrowed")
        return [runner_up.load()(node, machine, self.store)]

    def plan(self, plan: Planner) -> None:
        (stored, zero_point, order), start = self.centred, plan.position
        zero = plan.cast(plan.reshape(plan.view(zero_point), ()), INT32)
        # Two int32 pass for a RowQuantization, whose scale is not read.
        offset = plan.number(sign_offset(stored), INT32).broadcast((1, 2))
        self.product.format.zero_point = apply(plan, layers.Binary(Op.ADD), zero, offset)
        x = plan.view(stored)
        y = self.product.applied(plan, x.transposed(order) if order else x)
        plan.store(self.y, biased(plan, y, self.node.input(2), self.layer.clamp))
        name_steps(plan, start, "narrowed")
