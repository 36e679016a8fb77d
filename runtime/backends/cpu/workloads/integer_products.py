"""Products of int32 that are really of bytes, as ConvInteger and MatMulInteger make them."""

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
from ....network.shapes import unknown_sizes
from ..arguments.storage import sign_offset
from ..formats.bytes import WholeBytes
from ..formats.filters import is_depthwise
from ..planning.planner import Planner
from .base import Workload
from .elementwise import apply, biased


class Centred(NamedTuple):
    """A tensor is these codes less their zero point, transposed."""

    codes: Tensor
    zero_point: Tensor
    order: tuple[int, ...] | None = None


def _uncast(tensor: Tensor) -> Tensor | None:
    node = tensor.producer
    source = node.operands[0] if node and isinstance(node.layer, layers.Cast) else None
    is_byte = source and source.dtype in (np.int8, np.uint8) and not source.quantization
    return source if is_byte else None


def _centred(x: Tensor) -> Centred | None:
    node = x.producer
    if codes := _uncast(x):
        return Centred(codes, constant(0, INT32))
    if node and isinstance(node.layer, layers.Transpose):
        found = _centred(node.operands[0])
        return found._replace(order=node.layer.permutation) if found and not found.order else None
    if not node or node.layer != layers.Binary(Op.SUB) or not (codes := _uncast(node.operands[0])):
        return None
    zero, (low, high) = node.operands[1], integer_range(codes.dtype)
    if (
        zero.info.shape is None
        or set(zero.shape) - {1}
        or codes.info.shape is None
        or zero.rank > codes.rank
    ):
        return None
    if zero.value is not None:
        return Centred(codes, zero) if low <= zero.value.item() <= high else None
    source = _uncast(zero)
    return Centred(codes, source) if source and source.dtype == codes.dtype else None


def _as_bytes(node: Node) -> Tensor | None:
    """The weights, with a filter in each row."""
    values = node.operands[1].value
    if values is None or not values.size or node.operands[1].dtype != INT32:
        return None
    values = values.T if isinstance(node.layer, layers.MatMul) else values
    rows = values.reshape(len(values), -1)
    zeros = np.where(rows.max(1) > 127, 127 - rows.max(1), np.maximum(-128 - rows.min(1), 0))
    codes = rows + zeros[:, None]
    if abs(zeros).max() > 128 or codes.min() < -128 or codes.max() > 127 or zeros.max() > 127:
        return None
    return constant(
        codes.reshape(values.shape), np.int8, Quantization.of(np.ones(len(zeros)), zeros, 0)
    )


def _on_bytes(node: Node) -> Node | None:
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
    codes = Tensor(TensorInfo(found.codes.dtype, unknown_sizes(x.rank), Quantization.of(1)))
    sums, matrix = Tensor(TensorInfo(INT32, unknown_sizes(x.rank))), _as_bytes(node)
    inner = Node(layer, [codes, matrix], [sums])
    return inner if matrix and WholeBytes.takes(inner) else None


class OnBytesWorkload(Workload[Any]):
    """It reads the codes that its input was made from, if the plan has them."""

    general: type[Workload[Any]]

    @classmethod
    def if_suited(cls, node: Node) -> type[Workload[Any]]:
        return cls if _on_bytes(node) else cls.general

    def prepare(self) -> None:
        centred, inner = _centred(self.x), _on_bytes(self.node)
        assert centred and inner
        self.centred = centred
        self.product: Any = Workload.create(inner, self.machine, self.store)

    def suits(self, plan: Planner) -> bool:
        return plan.has(self.centred.codes) and plan.has(self.centred.zero_point)

    def fallback(self, plan: Planner) -> list[Workload[Any]]:
        return [self.general(self.node, self.machine, self.store)]

    def plan(self, plan: Planner) -> None:
        codes, zero_point, order = self.centred
        zero = plan.cast(plan.reshape(plan.view(zero_point), ()), INT32)
        offset = plan.number(sign_offset(codes), INT32).broadcast((1, 2))  # as a RowQuantization
        self.product.format.zero_point = apply(plan, layers.Binary(Op.ADD), zero, offset)
        x = plan.view(codes)
        y = self.product.applied(plan, x.transposed(order) if order else x)
        plan.store(self.y, biased(plan, y, self.node.input(2), self.layer.clamp))
