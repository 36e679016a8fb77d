"""Tensors, the nodes between them, and networks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import isfinite
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .errors import LayerError, NodeError, require
from .layer import Layer
from .lazy import materialized
from .quantization import Array, DType, Quantization
from .shapes import Shape, Unknown, axis_of, unknown_sizes
from .types import FLOAT32, INT64, TensorInfo, Value, kind_of

_LONGEST_SHOWN_CONSTANT = 8
_MOST_SYMBOLS = 1024


class Tensor:
    """One edge. A constant has a `value`. In a plan, that may be an array of traced numbers.

    A small integer tensor that is computed from shapes may have `sizes`: an object array of
    its elements as ints and Symbols.
    """

    __slots__ = ("info", "name", "producer", "sizes", "value")

    def __init__(self, info: TensorInfo, name: str = "", value: Array | None = None) -> None:
        self.info = info
        self.name = name
        self.value = value
        self.sizes: Array | None = None
        self.producer: Node | None = None

    def __repr__(self) -> str:
        return f"<{self.name or 'tensor'}: {self.info}>"

    @property
    def dtype(self) -> DType:
        return self.info.dtype

    @property
    def quantization(self) -> Quantization | None:
        return self.info.quantization

    @property
    def real_dtype(self) -> DType:
        """The type that arithmetic on this tensor is done in."""
        return self.info.dtype if self.info.quantization is None else FLOAT32

    @property
    def is_float32(self) -> bool:
        return self.dtype == FLOAT32 and self.quantization is None

    @property
    def shape(self) -> Shape:
        """Raises Unknown if the rank is."""
        if self.info.shape is None:
            raise Unknown
        return self.info.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def ints(self) -> tuple[int, ...]:
        """A constant's elements. Raises Unknown for any other tensor."""
        if self.value is None:
            raise Unknown
        if self.dtype.kind not in "iub" and self.value.size:
            raise LayerError(f"expected integers, but got {self.info}")
        numbers = self.value.ravel().tolist()
        return tuple(map(int, numbers) if self.dtype.kind == "b" else numbers)

    @property
    def integer(self) -> int:
        require(len(self.ints) == 1, f"expected one integer, but got {self.info}")
        return self.ints[0]

    @property
    def dims(self) -> Shape:
        """The elements as sizes, with Symbols for those that only a run can tell."""
        if self.value is not None:
            return self.ints
        if self.sizes is not None:
            sizes = self.sizes.ravel().tolist()
            return tuple(int(size) if isinstance(size, bool) else size for size in sizes)
        count = self.shape[0] if self.rank == 1 else None
        if not isinstance(count, int) or count > _MOST_SYMBOLS:
            raise Unknown
        return unknown_sizes(count)

    @property
    def static_shape(self) -> tuple[int, ...]:
        return tuple(map(self.static_size, range(self.rank)))

    def static_size(self, axis: int) -> int:
        size = self.shape[axis_of(axis, self.rank)]
        if not isinstance(size, int):
            raise Unknown
        return size

    @property
    def numbers(self) -> Array:
        """A constant's real values."""
        require(kind_of(self.dtype) in "bif", f"expected real numbers, but got {self.info}")
        return self.real_value()

    @property
    def number(self) -> Any:
        require(self.numbers.size == 1, f"expected one number, but got {self.info}")
        return self.numbers.item()

    def real_value(self) -> Array:
        """A constant's value, decoded if it is quantized."""
        if self.value is None:
            raise Unknown
        value: Array = materialized(self.value)
        if self.quantization is None:
            return np.asarray(value, self.dtype) if value.dtype.hasobject else value
        return self.quantization.dequantize(value)


def constant(
    value: ArrayLike,
    dtype: DTypeLike | None = None,
    quantization: Quantization | None = None,
    name: str = "",
) -> Tensor:
    try:
        array = np.asarray(value, dtype).view()  # so that a run never hands it out as its own
    except OverflowError:
        raise LayerError(f"a number does not fit the type {dtype}") from None
    return Tensor(TensorInfo(array.dtype, array.shape, quantization), name, array)


def ints(values: ArrayLike) -> Tensor:
    """A constant of axes, sizes or indices."""
    return constant(values, INT64)


def like(x: Tensor, value: Tensor | float) -> Tensor:
    """A number as a constant of x's type."""
    if isinstance(value, Tensor):
        return value
    require(not x.dtype.hasobject, "it does not take strings")
    require(kind_of(x.real_dtype) != "i" or isfinite(value), f"{value} is not an integer")
    return constant(value, x.real_dtype)


def with_value(tensor: Tensor | None, value: Value) -> Tensor | None:
    """The tensor as it is in one run."""
    if tensor is None or tensor.value is not None or not isinstance(value, np.ndarray):
        return tensor
    return Tensor(tensor.info._replace(shape=value.shape), tensor.name, value)


class Source(NamedTuple):
    """A node of the model file, in the user's own words."""

    name: str
    operator: str


class Nesting(Layer):
    """A layer that runs other networks."""

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        return ()


@dataclass(eq=False, slots=True)
class Node:
    """A layer applied to tensors. `sources` follows it through every rewrite."""

    layer: Layer
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    sources: tuple[Source, ...] = ()

    @property
    def name(self) -> str:
        return self.sources[0].name if self.sources else self.layer.kind

    @property
    def kind(self) -> str:
        return self.layer.label(self.inputs)

    @property
    def operands(self) -> list[Tensor]:
        """The inputs that are not omitted."""
        return [tensor for tensor in self.inputs if tensor is not None]

    @property
    def data(self) -> list[Tensor]:
        """The inputs that are not parameters."""
        return [tensor for tensor in self.inputs[self.layer.data_inputs] if tensor is not None]

    @property
    def mixed_axes(self) -> tuple[int, ...]:
        return self.layer.mixed_axes(self.inputs)

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        return self.layer.subgraphs if isinstance(self.layer, Nesting) else ()

    def input(self, index: int) -> Tensor | None:
        return self.inputs[index] if index < len(self.inputs) else None

    @property
    def _title(self) -> str:
        operator = self.sources[0].operator if self.sources else self.layer.kind
        return f"node '{self.name}' ({operator})"

    def error(self, cause: object) -> NodeError:
        error = NodeError(self.explain(cause))
        error.node, error.cause = self._title, str(cause)
        return error

    def explain(self, cause: object, inputs: Sequence[Tensor | None] | None = None) -> str:
        """An error message: the node, the cause, and each input's type."""
        lines = [f"{self._title} cannot run: {cause}."]
        for index, tensor in enumerate(self.inputs if inputs is None else inputs):
            if tensor is not None:
                value = tensor.value
                shown = value is not None and value.size <= _LONGEST_SHOWN_CONSTANT
                contents = f" = {value.tolist()}" if shown and value is not None else ""
                lines.append(f"  {tensor.name or f'input {index}'}: {tensor.info}{contents}")
        return "\n".join(lines)


@dataclass(eq=False)
class Graph:
    """Nodes in an order in which they can run. Subgraphs share only constants with it."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    nodes: list[Node]

    def walk(self) -> Iterator[Node]:
        """Every node, those of subgraphs included."""
        for node in self.nodes:
            yield node
            for subgraph in node.subgraphs:
                yield from subgraph.walk()

    def weights_of(self, is_chosen: Callable[[Node], bool]) -> set[Tensor]:
        """Return the tensors that serve only as the second operand of the chosen nodes."""
        weights, others = set[Tensor](), set(self.outputs)
        for node in self.walk():
            takes = is_chosen(node)
            for place, tensor in enumerate(node.operands):
                (weights if takes and place == 1 else others).add(tensor)
            others.update(tensor for inner in node.subgraphs for tensor in inner.outputs)
        return weights - others

    def forget_producers(self) -> None:
        """Break the cycles between nodes and their outputs, once the network has served."""
        for node in self.walk():
            for tensor in node.outputs:
                tensor.producer = None

    def __str__(self) -> str:
        numbers: dict[Tensor, int] = {}

        def show(tensor: Tensor | None) -> str:
            if tensor is None:
                return "-"
            label = numbers.setdefault(tensor, len(numbers)) if tensor.value is None else "const"
            return f"%{label} {tensor.info}{'q' if tensor.quantization else ''}"

        lines = ["inputs " + ", ".join(map(show, self.inputs))]
        for node in self.nodes:
            inputs, outputs = ", ".join(map(show, node.inputs)), ", ".join(map(show, node.outputs))
            lines.append(f"{outputs} = {node.kind}({inputs})")
        return "\n".join([*lines, "outputs " + ", ".join(map(show, self.outputs))])
