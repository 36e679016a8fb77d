"""These helpers add the common layers in one call each.

Parsers decompose the rarer operators into common layers, so that backends need few kernels. With
the helpers, such a decomposition reads like the operator's formula.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from . import layers
from .errors import require
from .graph import Tensor, constant, ints, like
from .layer import Layer
from .layers import Function, Op, Reduction
from .layers.indexing import Range
from .quantization import DType, Encoding
from .shapes import axis_of
from .types import FLOAT32, INT64, is_float

Operand: TypeAlias = Tensor | float
# This is a size, or a tensor of one or more sizes.
Size: TypeAlias = Tensor | int


class Shorthands(ABC):
    """This mixin gives a graph builder its helpers, all of which go through `add_many`."""

    @abstractmethod
    def add_many(
        self, layer: Layer, *inputs: Tensor | None, encodings: Sequence[Encoding | None] = ()
    ) -> list[Tensor]: ...

    def add(self, layer: Layer, *inputs: Tensor | None, encoding: Encoding | None = None) -> Tensor:
        """Add a layer with one output, which `encoding` makes a quantized one."""
        (output,) = self.add_many(layer, *inputs, encodings=[encoding])
        return output

    def binary(self, op: Op, a: Tensor, b: Operand) -> Tensor:
        return self.add(layers.Binary(op), a, like(a, b))

    def plus(self, a: Tensor, b: Operand | None) -> Tensor:
        """Add b to a, or return a itself if b is an omitted bias."""
        return a if b is None else self.binary(Op.ADD, a, b)

    def minus(self, a: Tensor, b: Operand | None) -> Tensor:
        return a if b is None else self.binary(Op.SUB, a, b)

    def times(self, a: Tensor, b: Operand) -> Tensor:
        return a if b == 1 else self.binary(Op.MUL, a, b)

    def divide(self, a: Tensor, b: Operand) -> Tensor:
        return self.binary(Op.DIV, a, b)

    def unary(self, function: Function, x: Tensor, *parameters: float) -> Tensor:
        return self.add(layers.Unary(function, *parameters), x)

    def where(self, condition: Tensor, then: Tensor, otherwise: Operand) -> Tensor:
        return self.add(layers.Select(), condition, then, like(then, otherwise))

    def cast(self, x: Tensor, dtype: DType) -> Tensor:
        return x if x.dtype == dtype else self.add(layers.Cast(dtype), x)

    def reduce(
        self, reduction: Reduction, x: Tensor, axes: Iterable[int], keep: bool = True
    ) -> Tensor:
        return self.add(layers.Reduce(reduction, keep), x, ints(list(axes)))

    def transpose(self, x: Tensor, permutation: Iterable[int]) -> Tensor:
        """Permute x's axes. A constant becomes a view, unless its scales vary along an axis."""
        order = tuple(permutation)
        per_tensor = x.quantization is None or x.quantization.per_tensor
        if x.value is not None and per_tensor and sorted(order) == list(range(x.rank)):
            return constant(x.array.transpose(order), quantization=x.quantization, name=x.name)
        return self.add(layers.Transpose(order), x)

    def swap_last(self, x: Tensor) -> Tensor:
        return x if x.rank < 2 else self.transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))

    def move_axis(self, x: Tensor, source: int, target: int) -> Tensor:
        order = list(range(x.rank))
        order.insert(axis_of(target, x.rank), order.pop(axis_of(source, x.rank)))
        return x if order == sorted(order) else self.transpose(x, order)

    def channels_last(self, x: Tensor, rank: int) -> Tensor:
        require(rank >= 2, "it needs a batch and a channel axis")
        require(x.info.shape is None or x.rank == rank, f"it needs an input of rank {rank}")
        return self.transpose(x, (0, *range(2, rank), 1))

    def channels_first(self, x: Tensor, rank: int) -> Tensor:
        return self.transpose(x, (0, rank - 1, *range(1, rank - 1)))

    def concat(self, parts: Sequence[Tensor], axis: int = 0) -> Tensor:
        return parts[0] if len(parts) == 1 else self.add(layers.Concat(axis), *parts)

    def split(self, x: Tensor, axis: int, parts: int | Sequence[int]) -> list[Tensor]:
        if isinstance(parts, int):
            return self.add_many(layers.Split(axis, parts), x)
        return self.add_many(layers.Split(axis, len(parts)), x, ints(parts))

    def take(self, x: Tensor, indices: Tensor | int | Sequence[int], axis: int = 0) -> Tensor:
        return self.add(
            layers.Gather(axis), x, indices if isinstance(indices, Tensor) else ints(indices)
        )

    def cut(
        self, x: Tensor, axis: int, start: Size, end: Size = layers.END, step: int = 1
    ) -> Tensor:
        """Slice x along one axis."""
        bounds = (self.sizes(start), self.sizes(end), ints([axis]), ints([step]))
        return self.add(layers.Slice(), x, *bounds)

    def flip(self, x: Tensor, axis: int) -> Tensor:
        return self.cut(x, axis, -1, -layers.END, -1)

    def unsqueeze(self, x: Tensor, *axes: int) -> Tensor:
        return self.add(layers.Unsqueeze(), x, ints(axes)) if axes else x

    def squeeze(self, x: Tensor, *axes: int) -> Tensor:
        return self.add(layers.Squeeze(), x, ints(axes))

    def reshape(self, x: Tensor, *shape: Size) -> Tensor:
        """Reshape x, where a 0 keeps the input's size on that axis."""
        return self.add(layers.Reshape(copy_zeros=True), x, self.sizes(*shape))

    def reshape_like(self, x: Tensor, model: Tensor) -> Tensor:
        return self.add(layers.Reshape(), x, self.shape_of(model))

    def expand(self, x: Tensor, *shape: Size) -> Tensor:
        return self.add(layers.Broadcast(), x, self.sizes(*shape))

    def scalar(self, x: Tensor) -> Tensor:
        """Reshape to rank 0. Exporters often give a vector where the standard asks for a scalar."""
        return x if x.info.shape == () else self.add(layers.Reshape(), x, ints([]))

    def shape_of(self, x: Tensor) -> Tensor:
        return self.add(layers.ShapeOf(), x)

    def size_of(self, x: Tensor, axis: int) -> Tensor:
        """Return the size of one axis as a scalar tensor."""
        return self.take(self.shape_of(x), axis)

    def sizes(self, *parts: Size) -> Tensor:
        """Concatenate sizes into one int64 vector."""
        if all(isinstance(part, int) for part in parts):
            return constant(parts, INT64)  # type: ignore[arg-type]
        tensors = [self.cast(p, INT64) if isinstance(p, Tensor) else ints([p]) for p in parts]
        return self.concat([t if t.rank else self.unsqueeze(t, 0) for t in tensors])

    def widened(self, x: Tensor) -> Tensor:
        """Cast a narrower float to float32, since an operator's intermediates could overflow it."""
        return self.cast(x, FLOAT32) if is_float(x.dtype) and x.dtype.itemsize < 4 else x

    def narrowed(self, x: Tensor, dtype: DType) -> Tensor:
        """Cast a result that was computed on `widened` inputs back to the operator's dtype."""
        return x if x.dtype == dtype else self.add(layers.Cast(dtype, implicit=True), x)

    def count_up(self, limit: Size) -> Tensor:
        """Return the vector 0, 1, ..., limit - 1."""
        end = self.cast(self.scalar(limit), INT64) if isinstance(limit, Tensor) else ints(limit)
        return self.add(Range(), ints(0), end, ints(1))
