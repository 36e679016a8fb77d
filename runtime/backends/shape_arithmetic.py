"""Evaluates shape arithmetic for a plan, on sizes that may be traced.

A value that holds traced numbers is an array of objects. Integer arithmetic on them is done by
Python's operators, so that the tape can see which sizes are equal. Anything else is recorded as a
call of the reference backend, which each replay makes again.
"""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ..network import (
    FLOAT32,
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
from ..network.graph import array_if_constant
from ..network.layers import Op
from ..network.tape import Traced, pinned, recorded
from ..options import Options
from .reference import evaluate

# The elements of a longer array are pinned, which means that a replay needs the same ones.
MOST_TRACED = 64

_COMPARISONS = {
    Op.EQUAL: operator.eq,
    Op.NOT_EQUAL: operator.ne,
    Op.LESS: operator.lt,
    Op.LESS_EQUAL: operator.le,
    Op.GREATER: operator.gt,
    Op.GREATER_EQUAL: operator.ge,
}
_ARITHMETIC = {Op.ADD: operator.add, Op.SUB: operator.sub, Op.MUL: operator.mul}
_DIVISIONS = {
    Op.DIV: operator.floordiv,
    Op.FLOOR_DIV: operator.floordiv,
    Op.FLOOR_MOD: operator.mod,
    Op.TRUNCATE_MOD: operator.mod,
}
_FLOAT_ARITHMETIC = _ARITHMETIC | {Op.DIV: operator.truediv}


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
    """Return the node's outputs for its inputs as they are resolved in one plan."""
    layer, operands = node.layer, list(filter(None, given))
    if isinstance(layer, layers.ShapeOf):
        return [array_of(operands[0].shape, [-1], node.output.dtype)]
    if any(map(is_traced, operands)) and all(map(can_trace, (*operands, *node.outputs))):
        parameters = filter(None, given[len(given[layer.data_inputs]) :])
        if isinstance(layer, layers.Elementwise):
            results = _by_element(node, operands)
        elif _only_moves(layer) and not any(map(is_traced, parameters)):
            moved = evaluate(node, list(map(array_if_constant, given)), options)
            pairs = zip(map(np.asarray, moved), node.outputs, strict=True)
            results = [array_of(x.ravel().tolist(), x.shape, y.dtype) for x, y in pairs]
        else:
            results = _as_a_whole(node, given)
        if results is not None:
            return results
    return list(map(np.asarray, evaluate(node, list(map(_plain, given)), options)))


def _plain(tensor: Tensor | None) -> Array | None:
    return None if tensor is None else np.asarray(tensor.array, tensor.dtype)


def _only_moves(layer: Layer) -> bool:
    return layer.moves_data and not isinstance(layer, layers.Pad)


def _by_element(node: Node, operands: list[Tensor]) -> list[Array] | None:
    together = np.broadcast(*(tensor.array.astype(object) for tensor in operands))
    if together.size > MOST_TRACED:
        return None
    rows = [row if isinstance(row, tuple) else (row,) for row in together]
    return [array_of([_element(node, *row) for row in rows], together.shape, node.output.dtype)]


def _element(node: Node, *numbers: Any) -> Any:
    """Compute one element, by Python's arithmetic where that gives the layer's own result."""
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
    """Return the layer as a function of numbers. Equal nodes share one, so a tape has it once."""
    if direct := _on_floats(layer, result, *dtypes):
        return recorded(direct)
    inputs: list[Tensor | None] = [Tensor(TensorInfo(dtype, ())) for dtype in dtypes]
    node = Node(layer, inputs, [Tensor(TensorInfo(result, ()))])

    def compute(*numbers: Any) -> Any:
        return np.asarray(evaluate(node, list(map(np.array, numbers, dtypes)))[0]).item()

    return recorded(compute)


def _on_floats(layer: Layer, result: DType, *dtypes: DType) -> Callable[..., Any] | None:
    """Return a quick form of the arithmetic by which exporters compute a Resize's scales."""
    if result != FLOAT32:
        return None
    if isinstance(layer, layers.Cast) and dtypes[0].kind == "i":
        return lambda number: float(np.int64(number).astype(FLOAT32))
    if isinstance(layer, layers.Binary) and layer.clamp == UNBOUNDED:
        function = _FLOAT_ARITHMETIC.get(layer.op)
        if function and set(dtypes) == {FLOAT32}:
            return lambda a, b: float(function(np.float32(a), np.float32(b)))
    return None


def _as_a_whole(node: Node, given: Sequence[Tensor | None]) -> list[Array] | None:
    """Record the whole node as one call, and pin the shapes of its results."""

    def compute(*traced: tuple[Any, ...] | None) -> list[Array]:
        inputs = [t and _holding(t, own) for t, own in zip(given, traced, strict=True)]
        node.layer.infer(*inputs)
        return list(map(np.asarray, evaluate(node, list(map(_plain, inputs)))))

    elements = [tuple(t.array.flat) if t and is_traced(t) else None for t in given]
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
