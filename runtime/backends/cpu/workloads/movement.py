"""Runs the layers that only move elements.

Most add no step: they make a strided view of their input, which is copied only if a reader needs it
dense. Concat and Bitcast copy.
"""

from typing import TypeVar

import numpy as np

from ....network import Array, Layer, Node, Tensor, constant, layers
from ....network.layers import conversion
from ...element_types import is_bytes, is_movable, type_refusal
from ...movement import VIEWS, keeps_encoding, movement_refusal, parts_of, stored_refusal, viewed
from ...sizing import given_inputs
from ...views import Sizes, View, dense_strides
from ..arguments.storage import float_refusal, sign_offset
from ..planning.planner import Planner
from .base import Workload, workload

L = TypeVar("L", bound=Layer)


@workload(*VIEWS)
class MovementWorkload(Workload[L]):
    """Stored values move as they are, unless the encodings differ and real values must."""

    @staticmethod
    def refusal(node: Node) -> str | None:
        return movement_refusal(node, float_refusal)

    def prepare(self) -> None:
        self.moves_stored_values = keeps_encoding(self.node)

    def read(self, plan: Planner, tensor: Tensor) -> View:
        """Return the tensor in the form in which this node moves it."""
        return plan.view(tensor) if self.moves_stored_values else plan.real(tensor)

    def plan(self, plan: Planner) -> None:
        plan.store(self.y, self.move(plan, self.read(plan, self.x), plan.shape(self.y)))

    def move(self, plan: Planner, x: View, shape: Sizes) -> View:
        """Return the moved view of x, with this shape. A subclass may add steps to make it."""
        given = given_inputs(self.node, plan.resolved)
        return plan.reshape(viewed(self.layer, given, x, shape), shape)


@workload(layers.Reinterpret)
class ReinterpretWorkload(Workload[layers.Reinterpret]):
    refusal = staticmethod(stored_refusal)

    def plan(self, plan: Planner) -> None:
        plan.store(self.y, plan.view(self.x))


@workload(layers.Split)
class SplitWorkload(MovementWorkload[layers.Split]):
    def plan(self, plan: Planner) -> None:
        outputs = self.node.outputs
        parts = parts_of(self.read(plan, self.x), self.layer.axis, list(map(plan.shape, outputs)))
        for tensor, part in zip(outputs, parts, strict=True):
            plan.store(tensor, part)


@workload(layers.Concat)
class ConcatWorkload(MovementWorkload[layers.Concat]):
    """Where all tensors are 8-bit, an input with another encoding is requantized by a table."""

    def prepare(self) -> None:
        super().prepare()
        inputs, y = self.node.operands, self.y
        self.on_bytes = all(map(is_bytes, (*inputs, y)))
        self.tables = {
            x: self.store.hold(_requantizing_table(x, y))
            for x in inputs
            if self.on_bytes and x.info.encoding != y.info.encoding
        }

    def read(self, plan: Planner, tensor: Tensor) -> View:
        if tensor not in self.tables:
            return plan.view(tensor) if self.on_bytes else super().read(plan, tensor)
        x = plan.view(tensor)
        y = plan.new(x.shape, self.y.dtype)
        return y if 0 in x.shape else plan.map("look_up", x, y, 0.3, table=self.tables[tensor])

    def move(self, plan: Planner, x: View, shape: Sizes) -> View:
        y, inputs = plan.new(shape, x.dtype), self.node.operands
        parts = parts_of(y, self.layer.axis, list(map(plan.shape, inputs)))
        for index, (tensor, part) in enumerate(zip(inputs, parts, strict=True)):
            plan.copy(self.read(plan, tensor) if index else x, part)
        return y


@np.errstate(over="ignore")
def _requantizing_table(x: Tensor, y: Tensor) -> Array:
    """Return y's stored integer for each of x's, both in storage form."""
    assert y.quantization
    every_value = constant(np.arange(256) - sign_offset(x), x.dtype, x.quantization)
    results = y.quantization.quantize(every_value.real_value(), y.dtype)
    return np.asarray(results.astype(int) + sign_offset(y), np.uint8)


@workload(conversion.Bitcast)
class BitcastWorkload(Workload[conversion.Bitcast]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        refused = (t for t in (*node.operands, node.output) if not is_movable(t))
        return next(map(type_refusal, refused), None)

    def plan(self, plan: Planner) -> None:
        x, shape, dtype = plan.view(self.x), plan.shape(self.y), self.y.dtype
        y = plan.new(shape, dtype)  # A new buffer is aligned, as a part of x may not be.
        target = y._replace(dtype=x.dtype, shape=x.shape, strides=dense_strides(x.shape))
        if (x.dtype == np.int8) == (dtype == np.int8):
            plan.copy(x, target)
        else:
            # Only one side is int8, whose storage form has the top bit flipped.
            size = (x.size * x.dtype.itemsize,)
            source = plan.dense(x)._replace(dtype=np.dtype(np.uint8), shape=size, strides=(1,))
            plan.map("flip_sign", source, y, 0.03)
        plan.store(self.y, y)
