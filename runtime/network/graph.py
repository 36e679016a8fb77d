"""The intermediate representation: a graph of nodes in running order, joined by tensors.

Both file formats are parsed into it, and every pass edits it in place. Tensors and nodes are
compared by identity, so they serve as keys. A tool that must keep the graph that it started from
works on a copy, which is cheap because constants' arrays are never written and so can be shared.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from math import isfinite
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .errors import LayerError, NodeError, require
from .layer import Layer
from .lazy import Constant, LazyConstant
from .quantization import Array, DType, Quantization
from .shapes import Shape, Unknown, axis_of, unknown_sizes
from .types import FLOAT32, INT64, TensorInfo, Value, kind_of

_LONGEST_SHOWN_CONSTANT = 8
_MOST_SYMBOLS = 1024


class Source(NamedTuple):
    """A source is an operator of the model's file, by the name and type that the file gives it."""

    name: str
    operator: str


class Origin(NamedTuple):
    """An origin identifies the tensor of the model's file whose values a tensor holds."""

    # Among the tensors that depend on the inputs, a repeated name gets "#2", "#3" and so on.
    name: str
    # The operator that computes the tensor. It is None for an input or a constant.
    source: Source | None


class Tensor:
    """A tensor is an edge of a graph.

    A constant has a `value`, which may be lazy, so its elements are read through `array`. In a plan
    they may be traced numbers. A small integer tensor that is computed from shapes may have
    `sizes`: an object array of its elements as ints and Symbols. A tensor has no `origin` if the
    file has no counterpart of it, as is so for most that lie between the layers of one operator, or
    that the optimizer makes.
    """

    __slots__ = ("info", "name", "origin", "producer", "sizes", "value")

    def __init__(self, info: TensorInfo, name: str = "", value: Constant | None = None) -> None:
        self.info = info
        self.name = name
        self.value = value
        self.sizes: Array | None = None
        self.producer: Node | None = None
        self.origin: Origin | None = None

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
        """Return the dtype in which arithmetic on this tensor is done."""
        return self.info.dtype if self.info.quantization is None else FLOAT32

    @property
    def is_float32(self) -> bool:
        return self.dtype == FLOAT32 and self.quantization is None

    @property
    def shape(self) -> Shape:
        """Return the shape, or raise Unknown if even the rank is not known."""
        if self.info.shape is None:
            raise Unknown
        return self.info.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def array(self) -> Array:
        """Return a constant's stored elements. Raise Unknown for any other tensor."""
        if (value := self.value) is None:
            raise Unknown
        return value.array() if isinstance(value, LazyConstant) else value

    def first_rows(self, count: int) -> Array:
        """Return the start of a constant's first axis, without unpacking the rest."""
        value = self.value
        return value.rows(slice(count)) if isinstance(value, LazyConstant) else self.array[:count]

    @property
    def ints(self) -> tuple[int, ...]:
        """Return a constant's elements as ints. Raise Unknown for any other tensor."""
        if self.value is None:
            raise Unknown
        if self.dtype.kind not in "iub" and self.value.size:
            raise LayerError(f"expected integers, but got {self.info}")
        numbers = self.array.ravel().tolist()
        return tuple(map(int, numbers) if self.dtype.kind == "b" else numbers)

    @property
    def integer(self) -> int:
        require(len(self.ints) == 1, f"expected one integer, but got {self.info}")
        return self.ints[0]

    @property
    def dims(self) -> Shape:
        """Return the elements as sizes, with Symbols for those that only a run can tell."""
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
        """Return a constant's real values, which must not be strings or complex numbers."""
        require(kind_of(self.dtype) in "bif", f"expected real numbers, but got {self.info}")
        return self.real_value()

    @property
    def number(self) -> Any:
        require(self.numbers.size == 1, f"expected one number, but got {self.info}")
        return self.numbers.item()

    def real_value(self) -> Array:
        """Return a constant's value, dequantized if it is quantized."""
        value = self.array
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
        # A run copies any output that is a view, so no caller gets the constant's own memory.
        array = np.asarray(value, dtype).view()
    except OverflowError:
        raise LayerError(f"a number does not fit the type {dtype}") from None
    return Tensor(TensorInfo(array.dtype, array.shape, quantization), name, array)


def ints(values: ArrayLike) -> Tensor:
    """Return an int64 constant, as layers take for axes, sizes and indices."""
    return constant(values, INT64)


def like(x: Tensor, value: Tensor | float) -> Tensor:
    """Return a number as a constant of x's real dtype, and a tensor as it is."""
    if isinstance(value, Tensor):
        return value
    require(not x.dtype.hasobject, "it does not take strings")
    require(kind_of(x.real_dtype) != "i" or isfinite(value), f"{value} is not an integer")
    return constant(value, x.real_dtype)


def array_if_constant(tensor: Tensor | None) -> Array | None:
    """Return a constant's elements, and None for an omitted or a computed tensor."""
    return None if tensor is None or tensor.value is None else tensor.array


def with_value(tensor: Tensor | None, value: Value) -> Tensor | None:
    """Return the tensor as a constant that has its value in one run."""
    if tensor is None or tensor.value is not None or not isinstance(value, np.ndarray):
        return tensor
    return Tensor(tensor.info._replace(shape=value.shape), tensor.name, value)


class Nesting(Layer):
    """A nesting layer runs subgraphs, as If and Loop do."""

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        return ()


@dataclass(eq=False, slots=True)
class Node:
    """A node is a layer applied to tensors.

    Its `sources` are the file's operators whose work it does, the main one first. Every rewrite
    hands them on, so that errors and profiles can use the user's names.
    """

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
        """Return the inputs that are not omitted."""
        return [*filter(None, self.inputs)]

    @property
    def data(self) -> list[Tensor]:
        """Return the inputs that hold data, as opposed to parameters such as axes."""
        return [*filter(None, self.inputs[self.layer.data_inputs])]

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
        """Return an error message that names the node, the cause, and each input's type."""
        lines = [f"{self._title} cannot run: {cause}."]
        for index, tensor in enumerate(self.inputs if inputs is None else inputs):
            if tensor is not None:
                value = tensor.value
                shown = value is not None and value.size <= _LONGEST_SHOWN_CONSTANT
                contents = f" = {tensor.array.tolist()}" if shown and value is not None else ""
                lines.append(f"  {tensor.name or f'input {index}'}: {tensor.info}{contents}")
        return "\n".join(lines)


@dataclass(eq=False)
class Graph:
    """A graph is a list of nodes in running order. Its subgraphs share only constants with it."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    nodes: list[Node]

    def copy(self) -> Graph:
        """Return a graph that can be edited, optimized or loaded without changing this one.

        Its nodes, tensors and subgraphs are new. It shares what nobody writes to: constants'
        arrays, symbols, and the layers that hold no graph.
        """
        return _Copier().copy(self)

    def walk(self) -> Iterator[Node]:
        """Yield every node, including those of subgraphs."""
        for node in self.nodes:
            yield node
            for subgraph in node.subgraphs:
                yield from subgraph.walk()

    def weights_of(self, is_chosen: Callable[[Node], bool]) -> set[Tensor]:
        """Return the tensors that serve only as the second operand of the chosen nodes."""
        weights, others = set[Tensor](), set(self.outputs)
        for node in self.walk():
            takes_weights = is_chosen(node)
            for index, tensor in enumerate(node.operands):
                (weights if takes_weights and index == 1 else others).add(tensor)
            others.update(tensor for inner in node.subgraphs for tensor in inner.outputs)
        return weights - others

    def forget_producers(self) -> None:
        """Break the cycles between nodes and their outputs, so that dropping the graph frees it."""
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


class _Copier:
    """A copier copies each tensor, node and graph once, so what was shared stays shared."""

    def __init__(self) -> None:
        self._tensors: dict[Tensor, Tensor] = {}
        self._nodes: dict[Node, Node] = {}
        self._graphs: dict[Graph, Graph] = {}

    def copy(self, graph: Graph) -> Graph:
        copied = self._graph(graph)
        # Following producers while copying would recurse as deeply as the graph is long.
        for old, new in self._tensors.items():
            new.producer = old.producer and self._nodes.get(old.producer)
        return copied

    def _graph(self, graph: Graph) -> Graph:
        if graph not in self._graphs:
            inputs, outputs = map(self._tensor, graph.inputs), map(self._tensor, graph.outputs)
            nodes = map(self._node, graph.nodes)
            self._graphs[graph] = Graph(list(inputs), list(outputs), list(nodes))
        return self._graphs[graph]

    def _tensor(self, tensor: Tensor) -> Tensor:
        if tensor not in self._tensors:
            copied = self._tensors[tensor] = Tensor(tensor.info, tensor.name, tensor.value)
            copied.sizes, copied.origin = tensor.sizes, tensor.origin
        return self._tensors[tensor]

    def _node(self, node: Node) -> Node:
        if node not in self._nodes:
            inputs = [tensor and self._tensor(tensor) for tensor in node.inputs]
            outputs = list(map(self._tensor, node.outputs))
            self._nodes[node] = Node(self._layer(node.layer), inputs, outputs, node.sources)
        return self._nodes[node]

    def _layer(self, layer: Layer) -> Layer:
        """Copy a layer that holds a graph. A fused one also names tensors and nodes of its body."""
        if Graph not in map(type, vars(layer).values()):
            return layer
        names = (field.name for field in fields(layer))
        return replace(layer, **{name: self._parameter(getattr(layer, name)) for name in names})

    def _parameter(self, value: Any) -> Any:
        match value:
            case Graph():
                return self._graph(value)
            case Node():
                return self._node(value)
            case Tensor():
                return self._tensor(value)
            case Layer():
                return self._layer(value)
            case tuple():
                make = getattr(value, "_make", tuple)  # A named tuple keeps its class.
                return make(map(self._parameter, value))
        return value
