"""Evaluates a node for a plan. A value that holds traced numbers is an array of objects."""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ..network import (
    UNBOUNDED,
    Array,
    DType,
    Layer,
    Node,
    Tensor,
    TensorInfo,
    integer_range,
    layers,
)
from ..network.layers import Op
from ..network.tape import Traced, pinned, recorded
from ..options import Options
from .reference import evaluate

# The elements of a longer array are pinned.
MOST_TRACED = 64

_COMPARISONS = {
    Op.EQUAL: operator.eq, Op.NOT_EQUAL: operator.ne, Op.LESS: operator.lt,
    Op.LESS_EQUAL: operator.le, Op.GREATER: operator.gt, Op.GREATER_EQUAL: operator.ge,
}  # fmt: skip
_ARITHMETIC = {Op.ADD: operator.add, Op.SUB: operator.sub, Op.MUL: operator.mul}
_DIVISIONS = {
    Op.DIV: operator.floordiv, Op.FLOOR_DIV: operator.floordiv,
    Op.FLOOR_MOD: operator.mod, Op.TRUNCATE_MOD: operator.mod,
}  # fmt: skip


def can_trace(tensor: Tensor) -> bool:
    return tensor.dtype.kind in "biuf" and tensor.dtype.isbuiltin == 1 and not tensor.quantization


def array_of(elements: Sequence[Any], shape: Sequence[Any], dtype: DType) -> Array:
    if Traced not in map(type, elements):
        return np.array(elements, dtype).reshape(shape)
    array = np.empty(len(elements), object)
    for at, element in enumerate(elements):
        array[at] = element
    return array.reshape(shape)


def is_traced(tensor: Tensor) -> bool:
    return tensor.value is not None and tensor.value.dtype != tensor.dtype


def evaluated(node: Node, given: Sequence[Tensor | None], options: Options) -> list[Array]:
    layer, operands = node.layer, list(filter(None, given))
    if isinstance(layer, layers.ShapeOf):
        return [array_of(operands[0].shape, [-1], node.output.dtype)]
    if any(map(is_traced, operands)) and all(map(can_trace, (*operands, *node.outputs))):
        parameters = filter(None, given[len(given[layer.data_inputs]) :])
        if isinstance(layer, layers.Elementwise):
            results = _by_element(node, operands)
        elif _only_moves(layer) and not any(map(is_traced, parameters)):
            moved = evaluate(node, [t.value if t else None for t in given], options)
            pairs = zip(map(np.asarray, moved), node.outputs, strict=True)
            results = [array_of(x.ravel().tolist(), x.shape, y.dtype) for x, y in pairs]
        else:
            results = _as_a_whole(node, given)
        if results is not None:
            return results
    return list(map(np.asarray, evaluate(node, list(map(_plain, given)), options)))


def _plain(tensor: Tensor | None) -> Array | None:
    return None if tensor is None else np.asarray(tensor.value, tensor.dtype)


def _only_moves(layer: Layer) -> bool:
    return layer.moves_data and not isinstance(layer, layers.Pad)


def _by_element(node: Node, operands: list[Tensor]) -> list[Array] | None:
    together = np.broadcast(*(np.asarray(tensor.value).astype(object) for tensor in operands))
    if together.size > MOST_TRACED:
        return None
    rows = [row if isinstance(row, tuple) else (row,) for row in together]
    return [array_of([_element(node, *row) for row in rows], together.shape, node.output.dtype)]


def _element(node: Node, *numbers: Any) -> Any:
    """Where Python's arithmetic gives the same, the result stays related to the sizes."""
    layer, dtype, (first, *_) = node.layer, node.output.dtype, numbers
    if isinstance(layer, layers.Select):
        return numbers[1] if first else numbers[2]
    if isinstance(layer, layers.Binary) and layer.op in _COMPARISONS:
        return _COMPARISONS[layer.op](*numbers)
    result = None
    if dtype.kind in "iu" and node.operands[0].dtype.kind in "iu":
        if isinstance(layer, layers.Cast):
            result = first
        elif isinstance(layer, layers.Binary) and layer.clamp == UNBOUNDED:
            if layer.op in _ARITHMETIC:
                result = _ARITHMETIC[layer.op](*numbers)
            elif layer.op in _DIVISIONS and first >= 0 and numbers[1] > 0:
                result = _DIVISIONS[layer.op](*numbers)
    if result is not None and integer_range(dtype)[0] <= result <= integer_range(dtype)[1]:
        return result
    result = _on_numbers(layer, dtype, *(t.dtype for t in node.operands))(*numbers)
    return bool(result) if dtype.kind == "b" else result


@lru_cache(256)
def _on_numbers(layer: Layer, result: DType, *dtypes: DType) -> Callable[..., Any]:
    """One function for equal nodes, so that a tape holds each call once."""
    inputs: list[Tensor | None] = [Tensor(TensorInfo(dtype, ())) for dtype in dtypes]
    node = Node(layer, inputs, [Tensor(TensorInfo(result, ()))])

    def compute(*numbers: Any) -> Any:
        return np.asarray(evaluate(node, list(map(np.array, numbers, dtypes)))[0]).item()

    return recorded(compute)


def _as_a_whole(node: Node, given: Sequence[Tensor | None]) -> list[Array] | None:
    """The results' shapes are pinned."""

    def compute(*traced: tuple[Any, ...] | None) -> list[Array]:
        inputs = [t and _holding(t, own) for t, own in zip(given, traced, strict=True)]
        node.layer.infer(*inputs)
        return list(map(np.asarray, evaluate(node, list(map(_plain, inputs)))))

    elements = [tuple(np.asarray(t.value).flat) if t and is_traced(t) else None for t in given]
    results, arrays = recorded(compute)(*elements), []
    for at, tensor in enumerate(node.outputs):
        shape = pinned(_shape_of(results, at))
        if (size := int(np.prod(shape))) > MOST_TRACED:
            return None
        arrays.append(array_of([_item(results, at, i) for i in range(size)], shape, tensor.dtype))
    return arrays


def _holding(tensor: Tensor, numbers: tuple[Any, ...] | None) -> Tensor:
    if numbers is None:
        return tensor
    return Tensor(tensor.info, value=array_of(numbers, tensor.shape, tensor.dtype))


@recorded
def _shape_of(arrays: list[Array], at: int) -> list[int]:
    return list(arrays[at].shape)


@recorded
def _item(arrays: list[Array], at: int, index: int) -> Any:
    return arrays[at].item(index)
