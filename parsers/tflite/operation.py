"""Gives a converter its operator, and short ways to add the layers that compute it.

Only the last layer is quantized as the file declares. Inner arithmetic on quantized tensors gives
float32, so an operator of several layers rounds once.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol, TypeAlias

import numpy as np

from ...runtime.network import Builder, DType, Encoding, Layer, Tensor, constant, ints, layers
from ...runtime.network.errors import require
from ...runtime.network.layers import Op
from ...runtime.network.shapes import axis_of
from ...runtime.network.types import INT64, TensorInfo
from .schema import OperatorEntry, Subgraph
from .tensors import TensorParser

# A size is known at load, or else it is an int64 tensor of shape [1] that holds it in a run.
Size: TypeAlias = int | Tensor


class SubgraphScope(Protocol):
    """A subgraph scope is the subgraph that an operator stands in, with a way to the others."""

    subgraph: Subgraph
    tensors: TensorParser
    # These are the keys and values of the hash tables that are filled with constants, by name.
    tables: dict[str, tuple[Tensor, Tensor]]

    def nested(self, index: int) -> SubgraphScope: ...
    def variable_name(self, index: int) -> str: ...
    def build(self, net: Builder, arguments: Sequence[Tensor]) -> list[Tensor]: ...


class Operation:
    """An operation is one operator of the file while it is being converted."""

    def __init__(self, net: Builder, graph: SubgraphScope, entry: OperatorEntry) -> None:
        self.net = net
        self.graph = graph
        self.entry = entry
        self.outputs = [graph.tensors.declared(index) for index in entry.outputs]

    @property
    def output(self) -> TensorInfo:
        """Return the first output's type, as the file declares it."""
        require(self.outputs, "the file lists no output")
        return self.outputs[0]

    def add(self, layer: Layer, *inputs: Tensor | None) -> Tensor:
        """Add an inner layer. Arithmetic on quantized tensors gives float32."""
        return self.net.add(layer, *inputs)

    def emit(self, layer: Layer, *inputs: Tensor | None) -> Tensor:
        """Add a layer whose result is quantized as the operator's output is."""
        return self.net.add(layer, *inputs, encoding=self.output.encoding)

    def assign_variable(self, position: int, value: Tensor) -> None:
        """Keep a new value for an input, if that is a variable tensor."""
        index = self.entry.inputs[position]
        if index != -1 and self.graph.subgraph.tensor(index).is_variable:
            self.net.add_many(layers.AssignVariable(self.graph.variable_name(index)), value)

    def binary(self, op: Op, a: Tensor, b: Tensor | float) -> Tensor:
        return self.net.binary(op, a, b)

    def real(self, x: Tensor) -> Tensor:
        """Return the real values that a quantized tensor stands for."""
        if x.quantization is None:
            return x
        return self.add(layers.Dequantize(), x) if x.value is None else constant(x.real_value())

    def stored(self, x: Tensor) -> Tensor:
        """Return a tensor's stored integers, without their quantization."""
        return self.add(layers.Reinterpret(), x) if x.quantization else x

    def cast(self, x: Tensor, dtype: DType) -> Tensor:
        x = self.stored(x)
        return x if x.dtype == dtype else self.add(layers.Cast(dtype), x)

    def integers(self, x: Tensor) -> Tensor:
        """Return sizes, axes or indices as int64."""
        require(x.dtype.kind in "iu", f"expected integers, but got {x.info}")
        return self.cast(x, INT64) if x.value is None else ints(x.array)

    def vector(self, x: Tensor) -> Tensor:
        """Return integers as a 1-d int64 tensor."""
        x = self.integers(x)
        return x if x.info.shape is not None and x.rank == 1 else self.reshape(x, [-1])

    def concat(self, parts: Sequence[Tensor], axis: int = 0) -> Tensor:
        return parts[0] if len(parts) == 1 else self.add(layers.Concat(axis), *parts)

    def transpose(self, x: Tensor, permutation: tuple[int, ...]) -> Tensor:
        """Transpose a tensor, so that its scales follow their axis. A constant becomes a view."""
        require(x.rank == len(permutation), f"expected rank {len(permutation)}, not {x.info}")
        quantization = x.quantization and x.quantization.transposed(permutation)
        if x.value is not None:
            return constant(x.array.transpose(permutation), None, quantization, x.name)
        encoding = Encoding(x.dtype, quantization) if quantization else None
        return self.net.add(layers.Transpose(permutation), x, encoding=encoding)

    def unsqueeze(self, x: Tensor, *axes: int) -> Tensor:
        return self.add(layers.Unsqueeze(), x, ints(axes)) if axes else x

    def squeeze(self, x: Tensor, *axes: int) -> Tensor:
        return self.add(layers.Squeeze(), x, ints(axes)) if axes else x

    def slice(self, x: Tensor, axis: int, start: int, end: int = layers.END) -> Tensor:
        return self.add(layers.Slice(), x, ints([start]), ints([end]), ints([axis]))

    def shape(self, x: Tensor) -> Tensor:
        return self.add(layers.ShapeOf(), x)

    def size(self, x: Tensor, axis: int) -> Size:
        size = x.shape[axis_of(axis, x.rank)]
        if isinstance(size, int):
            return size
        return self.add(layers.Gather(), self.shape(x), ints([axis]))

    def sizes(self, x: Tensor) -> list[Size]:
        return [self.size(x, axis) for axis in range(x.rank)]

    def times(self, size: Size, factor: int) -> Size:
        return size * factor if isinstance(size, int) else self.binary(Op.MUL, size, factor)

    def divided(self, size: Size, divisor: int) -> Size:
        require(divisor > 0, "a block size must be positive")
        return size // divisor if isinstance(size, int) else self.binary(Op.DIV, size, divisor)

    def join(self, sizes: Sequence[Size]) -> Tensor:
        known = [size for size in sizes if isinstance(size, int)]
        if len(known) == len(sizes):
            return ints(np.array(known))
        return self.concat([ints([size]) if isinstance(size, int) else size for size in sizes])

    def reshape(self, x: Tensor, sizes: Sequence[Size]) -> Tensor:
        """Reshape a tensor.

        A lone unknown size becomes -1, which keeps the new shape a constant.
        """
        known = [size for size in sizes if isinstance(size, int)]
        if len(known) == len(sizes) - 1 and min(known, default=1) > 0:
            sizes = [size if isinstance(size, int) else -1 for size in sizes]
        return self.add(layers.Reshape(), x, self.join(sizes))
