"""Lowers a node that reads or writes an empty tensor to nodes that the kernels can run.

A kernel may assume that no axis is empty, and yet a layer can make something of nothing: a GEMM
over an empty K gives its bias, and a reduction its identity. The rules are here, so that every
backend that plans follows the same ones. There are three outcomes:

- The outputs do not depend on the data, and become broadcasts of a number or of a bias.
- The layer still has work to do, or indices to check. It runs with zeros, one element wide, in
  place of each empty operand, and the outputs that should be empty are discarded.
- The layer's workloads are known to cope, as those that only move elements do.

The new constants go among the plan's resolved tensors and not into the weight store, so they are
freed with the plan.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace
from typing import Any

import numpy as np

from ..network import (
    INT64,
    UNBOUNDED,
    Array,
    Layer,
    LayerError,
    Node,
    Tensor,
    TensorInfo,
    is_static,
    layers,
    require,
)
from ..network.layers import Function, Pooling, Reduction, algebra, detection, indexing, sampling
from ..network.layers.attention import Append, CausalAttention
from ..network.layers.deferred import Expect
from ..network.layers.integer_lstm import IntegerLstm
from ..network.layers.linear_attention import LinearAttention
from ..network.layers.random import Random
from ..network.layers.tabular import Trees
from ..network.shapes import unknown_sizes
from .reference import evaluate
from .reference.integer import IntegerProduct
from .reference.registry import clamped, to_stored
from .shape_arithmetic import array_of
from .sizing import given_inputs
from .views import Sizes

# Their workloads take an empty tensor as it is, besides those of the layers that move data.
_TAKING_EMPTY = (
    layers.Concat,
    layers.Control,
    Expect,
    Random,
    Trees,
    detection.NonMaxSuppression,
    detection.SelectBoxes,
    indexing.NonZero,
    indexing.ScatterElements,
    indexing.ScatterNd,
)


def lower_empty(node: Node, resolved: dict[Tensor, Tensor]) -> list[Node]:
    """Return the nodes to plan in place of one that is not fused, and resolve their tensors.

    The list may hold the node itself. An output that none of them writes is empty.
    """
    lowering = _Lowering(node, resolved)
    if not lowering.keep_checks() and not lowering.has_only_empty_outputs():
        lowering.compute_outputs()
    return lowering.nodes


def _widened(shape: Sizes, kept: Container[int] = ()) -> Sizes:
    """Return the shape with 1 for each 0, except on the kept axes."""
    return tuple(1 if size == 0 and axis not in kept else size for axis, size in enumerate(shape))


class _Lowering:
    def __init__(self, node: Node, resolved: dict[Tensor, Tensor]) -> None:
        self._node, self._resolved = node, resolved
        self.nodes: list[Node] = []

    def _shape(self, tensor: Tensor) -> Sizes:
        shape: Any = self._resolved.get(tensor, tensor).shape
        return tuple(shape)

    def _is_empty(self, tensor: Tensor) -> bool:
        return 0 in (shape := self._shape(tensor)) and is_static(shape)

    def has_only_empty_outputs(self) -> bool:
        outputs = self._node.outputs
        return bool(outputs) and all(map(self._is_empty, outputs))

    def keep_checks(self) -> bool:
        """Lower a layer that may refuse its inputs even when its outputs are empty.

        Return whether the node is one of those, and has anything to check.
        """
        layer, shapes = self._node.layer, list(map(self._shape, self._node.operands))
        match layer:
            case layers.Gather() if 0 not in shapes[1]:
                self._run_on_zeros({0: _widened(shapes[0], [layer.axis % len(shapes[0])])})
            case indexing.GatherNd() if 0 not in shapes[1]:
                indexed = range(layer.batch_dims + shapes[1][-1])
                self._run_on_zeros({0: _widened(shapes[0], indexed)})
            case indexing.ScatterNd() if 0 not in shapes[1]:
                indexed = range(shapes[1][-1])
                self._run_on_zeros({0: _widened(shapes[0], indexed), 2: _widened(shapes[2])})
            case indexing.ScatterNd():
                require(shapes[1][-1], "an index needs at least one number")
                return False
            case indexing.GatherElements() | indexing.ScatterElements():
                x, indices = shapes[:2]
                others = [axis for axis in range(len(x)) if axis != layer.axis % len(x)]
                require(
                    all(indices[axis] <= x[axis] for axis in others), "an index is out of range"
                )
                if 0 in indices:
                    return False
                self.nodes.append(self._node)
            case indexing.ReverseSequence() if 0 not in shapes[1]:
                self._run_on_zeros({0: _widened(shapes[0], [layer.time_axis % len(shapes[0])])})
            case Append() if 0 not in shapes[1]:
                self._append()
            case CausalAttention() if 0 not in shapes[3]:
                self._attention(*shapes[:3])
            case sampling.RegionPool():
                is_valid = 0 not in shapes[0] or not isinstance(layer, sampling.RoiAlign)
                require(is_valid, "the image is empty")
                if 0 in shapes[2]:
                    return False
                self._run_on_zeros({0: _widened(shapes[0], [0])})
            case sampling.GridSample():
                require(0 not in shapes[0][1:-1], "the image is empty")
                return False
            case layers.Pad() if layer.mode is not layers.PadMode.CONSTANT:
                self._check_edges(shapes[0])
                return False
            case _:
                return False
        return True

    def compute_outputs(self) -> None:
        """Lower a node that has an output with elements, or no output at all."""
        node, layer = self._node, self._node.layer
        match layer:
            case layers.Weighted():
                self._fill_with_bias()
            case layers.Reduce():
                self._fill(node.output, self._identity(layer.reduction))
            case layers.Pool():  # Every window lies in the padding.
                reduction = Reduction.MAX if layer.pooling is Pooling.MAX else Reduction.SUM
                self._fill(node.output, self._identity(reduction))
            case sampling.PoolIndices():
                self._fill(node.output, -1)
            case algebra.Determinant():
                self._fill(node.output, 1)
            case layers.MatMul() | algebra.Einsum() | algebra.Dft():
                self._fill(node.output, 0)
            case detection.DetectionPostProcess():
                for output in node.outputs:
                    self._fill(output, 0)
            case layers.DynamicQuantize():
                self._fill(node.outputs[1], 1)
                self._fill(node.outputs[2], 0)
            case indexing.Unique():
                self._unique(layer)
            case IntegerLstm():
                require(self._shape(node.operands[1])[0], "the cell has no units")
                self.nodes.append(node)
            case LinearAttention():  # There are no tokens, or else the state is empty too.
                self._fill(node.outputs[0], 0)
                self._broadcast(node.operands[3], node.outputs[1])
            case layers.Recurrent():
                self._recurrent(layer)
            case _ if layer.moves_data or isinstance(layer, _TAKING_EMPTY):
                self.nodes.append(node)
            case _:
                raise LayerError("only the reference backend takes an empty tensor here")

    def _identity(self, reduction: Reduction) -> Array:
        """Return what the reduction makes of no elements of the first input's dtype."""
        nothing = np.empty(0, self._node.operands[0].real_dtype)
        x, y = (Tensor(TensorInfo(nothing.dtype, shape)) for shape in [(0,), ()])
        return np.asarray(evaluate(Node(layers.Reduce(reduction), [x], [y]), [nothing])[0])

    def _fill_with_bias(self) -> None:
        """Lower a convolution or a fully connected layer whose accumulators stay zero."""
        node, bias, clamp = self._node, self._node.input(2), self._node.layer.clamp
        if bias is None:
            self._fill(node.output, np.zeros((), node.output.real_dtype))
        elif bias.value is not None and IntegerProduct.of(node):
            # Such a bias is requantized as an accumulator is, which rounds unlike its real value.
            operands = [np.empty(0), np.empty((len(bias.array), 0)), bias.array]
            one_row = replace(node, layer=layers.FullyConnected(clamp), inputs=node.inputs[:3])
            self._fill_stored(node.output, np.asarray(evaluate(one_row, operands)[0]))
        elif clamp == UNBOUNDED:
            self._broadcast(bias, node.output)
        else:
            bounded = self._new(TensorInfo(bias.real_dtype, self._shape(bias)))
            self._add(layers.Unary(Function.CLAMP, *clamp), [bias], [bounded])
            self._broadcast(bounded, node.output)

    def _unique(self, layer: indexing.Unique) -> None:
        """Lower a search among empty slices, which are all equal, so that the plan can size it."""
        shape = (0,) if layer.axis is None else self._shape(self._node.operands[0])
        axis = (layer.axis or 0) % len(shape)
        length = int(shape[axis])
        count = min(length, 1)
        shapes = (*shape[:axis], count, *shape[axis + 1 :]), (count,), (length,), (count,)
        for output, sizes, value in zip(self._node.outputs, shapes, (0, 0, 0, length), strict=True):
            self._resolved[output] = Tensor(output.info._replace(shape=sizes), output.name)
            self._fill(output, value)

    def _recurrent(self, layer: layers.Recurrent) -> None:
        node = self._node
        if self._shape(node.operands[0])[0] == 0:  # With no steps, the states stay as they begin.
            for last, first in zip(node.outputs[1:], map(node.input, (4, 6)), strict=False):
                if first is None:
                    self._fill(last, 0)
                else:
                    self._broadcast(first, last)
            return
        shapes = {at: _widened(self._shape(t)) for at, t in enumerate(node.inputs) if t}
        if self._shape(node.operands[1])[0] == 0:  # The weights and the bias need a row a gate.
            shapes |= {at: (layer.gates, *shapes[at][1:]) for at in (1, 2, 3) if at in shapes}
        self._run_on_zeros(shapes)

    def _append(self) -> None:
        """Lower a cache's growth. Its workloads take an empty time axis, but no other."""
        heads = {at: self._shape(t) for at in (0, 3) if (t := self._node.input(at))}
        self._run_on_zeros({at: _widened(shape, [2]) for at, shape in heads.items()})

    def _attention(self, query: Sizes, key: Sizes, value: Sizes) -> None:
        """Lower attention over a cache. Its workloads read no key beyond a sequence's length."""
        heads = query[1] or key[1]
        shapes = {0: _widened((query[0], heads, *query[2:])), 4: (heads,)}
        self._run_on_zeros(shapes | {1: _widened(key, [2]), 2: _widened(value, [2])})

    def _check_edges(self, shape: Sizes) -> None:
        """Refuse to repeat the edge of an axis that is empty once it is cropped."""
        given = self._node.operands[1]
        pads = self._resolved.get(given, given).ints
        for size, before, after in zip(shape, pads[::2], pads[1::2], strict=True):
            has_edge = size + min(before, 0) + min(after, 0) > 0
            require(has_edge or max(before, after) <= 0, "an empty axis has no edge")

    def _run_on_zeros(self, shapes: dict[int, Sizes]) -> None:
        """Add the node with zeros for each input, by index, that is given another shape here."""
        node = replace(self._node, inputs=list(self._node.inputs))
        for index, shape in shapes.items():
            if (tensor := node.input(index)) and shape != self._shape(tensor):
                zeros = node.inputs[index] = self._new(TensorInfo(tensor.real_dtype, shape))
                self._broadcast(self._constant(np.zeros((), zeros.dtype)), zeros)
        if node.inputs == self._node.inputs:
            self.nodes.append(self._node)
            return
        infos = node.layer.infer(*given_inputs(node, self._resolved))
        pairs = zip(node.outputs, infos, strict=True)
        outputs = [self._new(info) if self._is_empty(y) else y for y, info in pairs]
        self._add(node.layer, node.inputs, outputs)

    def _fill(self, output: Tensor, real: Array | int) -> None:
        """Set each element of an output to a real value, within the layer's clamp."""
        value, clamp = np.asarray(real), self._node.layer.clamp
        value = value if clamp == UNBOUNDED else clamped(value, *clamp)
        self._fill_stored(output, np.asarray(to_stored(output, value)))

    def _fill_stored(self, output: Tensor, value: Array) -> None:
        source = self._new(output.info._replace(shape=value.shape), value)
        self._broadcast(source, output)

    def _broadcast(self, source: Tensor, target: Tensor) -> None:
        shape = self._shape(target)
        if 0 not in shape or target not in self._node.outputs:
            sizes = self._new(TensorInfo(INT64, (len(shape),)), array_of(shape, [-1], INT64))
            self._add(layers.Broadcast(), [source, sizes], [target])

    def _add(self, layer: Layer, inputs: list[Tensor | None], outputs: list[Tensor]) -> None:
        self.nodes.append(Node(layer, inputs, outputs, self._node.sources))

    def _constant(self, value: Array) -> Tensor:
        return self._new(TensorInfo(value.dtype, value.shape), value)

    def _new(self, info: TensorInfo, value: Array | None = None) -> Tensor:
        """Return a tensor whose sizes, and value if it has one, only this plan knows."""
        tensor = Tensor(info._replace(shape=unknown_sizes(len(info.shape or ()))))
        self._resolved[tensor] = Tensor(info, value=value)
        return tensor
