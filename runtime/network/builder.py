"""Builds a graph one node at a time, with shape inference and a little constant folding.

Each layer is checked as it is added, so an error names the operator that is being parsed. Small
results are folded at once, and symbolic sizes are followed through shape arithmetic, because a
parser often needs an operand such as a shape or a list of axes as numbers.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import TypeAlias

import numpy as np

from . import layers
from .errors import LayerError
from .graph import Graph, Node, Source, Tensor, array_if_constant
from .layer import Layer
from .limits import check_limit
from .quantization import Array, DType, Encoding, integer_range
from .shapes import Shape, Symbol, is_static
from .shorthands import Shorthands
from .types import TensorInfo, Value, is_16_bit_float

Evaluator: TypeAlias = Callable[[Node, Sequence[Value]], list[Value]]

# Results up to this size are folded at once, so that parsers see axes and shapes as constants.
_EAGER_FOLD_ELEMENTS = 64


class Builder(Shorthands):
    """A builder collects the inputs and nodes of one graph.

    Each node gets the current `sources`, which a parser sets before each operator. `shapes`
    replaces the declared shapes of the named inputs. `will_run` is false for a graph that is only
    looked at, whose large constants may then be mapped from the file and never read.
    """

    def __init__(
        self, evaluate: Evaluator, shapes: Mapping[str, Shape] | None = None, will_run: bool = True
    ) -> None:
        self.evaluate, self.will_run = evaluate, will_run
        self.sources: tuple[Source, ...] = ()
        self.inputs: list[Tensor] = []
        self.nodes: list[Node] = []
        self.shapes = shapes or {}
        # This counts the layers so far that round a result to a 16-bit float.
        self.narrow_float_roundings = 0
        self._inner_layers = 0

    def nested(self) -> Builder:
        """Return a builder for a subgraph."""
        return Builder(self.evaluate)

    def input(self, name: str, info: TensorInfo) -> Tensor:
        self.inputs.append(Tensor(info._replace(shape=self.shapes.get(name, info.shape)), name))
        self.inputs[-1].info.check_size(f"the input '{name}'")
        return self.inputs[-1]

    def add_many(
        self, layer: Layer, *inputs: Tensor | None, encodings: Sequence[Encoding | None] = ()
    ) -> list[Tensor]:
        node = Node(layer, list(inputs), [], self.sources)
        try:
            for index, info in enumerate(layer.infer(*inputs)):
                encoding = encodings[index] if index < len(encodings) else None
                encoding = encoding or _inherited_encoding(node)
                if encoding is not None:
                    info = TensorInfo(encoding.dtype, info.shape, encoding.quantization)
                node.outputs.append(Tensor(info))
                self.narrow_float_roundings += is_16_bit_float(info.dtype) and _is_inner_rounding(
                    layer
                )
            if self._fold(node):
                return node.outputs
        except LayerError as error:
            raise node.error(error) from None
        for output in node.outputs:
            output.producer = node
        self.nodes.append(node)
        # A subgraph that several nodes share is optimized and compiled for each of them.
        for subgraph in node.subgraphs:
            self._inner_layers += sum(1 for _ in subgraph.walk())
        check_limit("layers", len(self.nodes) + self._inner_layers, "the network")
        return node.outputs

    def finish(self, outputs: Sequence[Tensor]) -> Graph:
        return Graph(self.inputs, list(outputs), self.nodes)

    def _fold(self, node: Node) -> bool:
        """Work out what is known of small outputs, and return whether they became constants."""
        layer, operands = node.layer, node.operands
        if not layer.pure or node.subgraphs or isinstance(layer, layers.QuantizeConversion):
            return False
        if isinstance(layer, layers.Reinterpret) and operands[0].value is not None:
            node.output.value = operands[0].value
            return True
        if not node.outputs or not all(map(_is_small, node.outputs)):
            return False
        if all(tensor.value is not None for tensor in operands):
            values = self.evaluate(node, list(map(array_if_constant, node.inputs)))
            for output, value in zip(node.outputs, values, strict=True):
                output.value = np.asarray(value).view()
            return True
        if node.output.dtype.kind != "i" or node.output.quantization:
            return False
        traced = self._trace_sizes(node)
        if not all(_fits(sizes, node.output.dtype) for sizes in traced):
            return False
        for output, sizes in zip(node.outputs, traced, strict=False):
            if Symbol in map(type, sizes.flat):
                output.sizes = sizes
            else:
                output.value = sizes.astype(output.dtype).view()
        if all(output.value is not None for output in node.outputs):
            return True
        for output in node.outputs:
            if output.value is not None:  # A tensor is computed or constant, never both.
                output.sizes, output.value = output.array.astype(object), None
        return False

    def _trace_sizes(self, node: Node) -> list[Array]:
        """Follow known and symbolic sizes through shape arithmetic."""
        layer, operands = node.layer, node.operands
        if isinstance(layer, layers.ShapeOf):
            return [np.array(operands[0].shape, object)]
        if any(tensor.value is None and tensor.sizes is None for tensor in operands):
            return []
        sizes = [t.sizes if t.value is None else t.array.astype(object) for t in operands]
        if isinstance(layer, layers.Cast) and layer.to.itemsize >= 4:
            return [np.asarray(sizes[0])]
        if layer in (layers.Binary(layers.Op.ADD), layers.Binary(layers.Op.MUL)):
            operation = np.add if layer == layers.Binary(layers.Op.ADD) else np.multiply
            return [np.asarray(operation(np.asarray(sizes[0]), np.asarray(sizes[1])), object)]
        if not layer.carries_sizes:
            return []
        data_count = len(operands[layer.data_inputs])
        if any(tensor.value is None for tensor in operands[data_count:]):
            return []
        # Run the layer on each element's position, then look the positions up.
        pool: list[object] = []
        values = list(map(array_if_constant, node.inputs))
        for index, array in enumerate(map(np.asarray, sizes[:data_count])):
            positions = np.arange(len(pool), len(pool) + array.size, dtype=node.output.dtype)
            values[index] = positions.reshape(array.shape)
            pool.extend(array.flat)
        table = np.array(pool, object)
        return [np.asarray(table[np.asarray(at)], object) for at in self.evaluate(node, values)]


def _is_inner_rounding(layer: Layer) -> bool:
    """Return whether the layer rounds, other than to end an operator that widened its inputs."""
    is_last = isinstance(layer, layers.Cast) and layer.implicit
    return not (layer.moves_data or layer.keeps_16_bit_floats or is_last)


def _fits(sizes: Array, dtype: DType) -> bool:
    """Return whether the dtype holds the sizes. One that would wrap around is left to the run."""
    low, high = integer_range(dtype)
    return all(isinstance(size, Symbol) or low <= size <= high for size in sizes.flat)


def _is_small(tensor: Tensor) -> bool:
    shape = tensor.info.shape
    return is_static(shape) and prod(shape) <= _EAGER_FOLD_ELEMENTS


def _inherited_encoding(node: Node) -> Encoding | None:
    if not node.layer.moves_data:
        return None
    source = node.operands[0]
    return source.info.encoding if source.quantization and source.quantization.per_tensor else None
