"""These workloads serve ONNX's sequences, which are lists of arrays, and its optionals.

An empty optional is None. A list is never changed in place, since other nodes may still read it.
"""

from operator import attrgetter

import numpy as np

from ...network import Array, LayerError, Value, check_limit, constant, require
from ...network.layers import sequence
from ...network.shapes import axis_of
from .registry import workload

_BYTES = attrgetter("nbytes")
_ITEMS = "an iteration for each item of a sequence"


def _position(given: Value, count: int, last: int) -> int:
    position = constant(_item(given)).integer
    require(-count <= position <= last, f"a sequence of {count} has no position {position}")
    return position + count if position < 0 else position


def _item(value: Value) -> Array:
    if value is None or isinstance(value, list):
        raise LayerError("an item must be a tensor, but it is empty or a sequence")
    return value


def _items(value: Value) -> list[Array]:
    if not isinstance(value, list):
        raise LayerError("it needs a sequence, but its input is empty or a tensor")
    return value


@workload(sequence.MakeSequence, stored=True)
def make(layer: sequence.MakeSequence, *items: Array) -> list[Array]:
    return list(map(_item, items))


@workload(sequence.SequenceInsert, stored=True)
def insert(
    layer: sequence.SequenceInsert, items: list[Array], item: Array, position: Array | None = None
) -> list[Array]:
    count = len(_items(items))
    at = count if position is None else _position(position, count, count)
    check_limit("loop_turns", len(items) + 1, _ITEMS)
    check_limit("arena_bytes", sum(map(_BYTES, items), _item(item).nbytes), "a sequence")
    return [*items[:at], item, *items[at:]]


@workload(sequence.SequenceErase, stored=True)
def erase(
    layer: sequence.SequenceErase, items: list[Array], position: Array | None = None
) -> list[Array]:
    at = _position(
        np.array(-1) if position is None else position, len(_items(items)), len(items) - 1
    )
    return items[:at] + items[at + 1 :]


@workload(sequence.SequenceAt, stored=True)
def item_at(layer: sequence.SequenceAt, items: list[Array], position: Array) -> Array:
    return _items(items)[_position(position, len(items), len(items) - 1)]


@workload(sequence.SequenceLength, stored=True)
def length(layer: sequence.SequenceLength, items: list[Array]) -> Array:
    return np.array(len(_items(items)), np.int64)


@workload(sequence.SplitToSequence, stored=True)
def split(layer: sequence.SplitToSequence, x: Array, sizes: Array | None = None) -> list[Array]:
    whole = _item(x).shape[axis_of(layer.axis, x.ndim)]
    if sizes is None:
        check_limit("loop_turns", whole, _ITEMS)
        parts = np.split(x, whole, layer.axis) if whole else []
        return parts if layer.keep_dims else [part.squeeze(layer.axis) for part in parts]
    require(_item(sizes).dtype.kind in "iu" and sizes.ndim < 2, "its sizes must be integers")
    if not sizes.ndim:
        require(sizes > 0, "the size of a part must be positive")
        check_limit("loop_turns", whole // sizes.item(), _ITEMS)
        return np.split(x, np.arange(sizes.item(), whole, sizes.item()), layer.axis)
    require(sizes.sum() == whole and (sizes >= 0).all(), f"the sizes do not add up to {whole}")
    check_limit("loop_turns", sizes.size, _ITEMS)
    return np.split(x, np.cumsum(sizes)[:-1], layer.axis)


@workload(sequence.JoinSequence, stored=True)
def join(layer: sequence.JoinSequence, items: list[Array]) -> Array:
    check_limit("tensor_bytes", sum(item.nbytes for item in _items(items)), "a joined sequence")
    require(items, "the sequence is empty")
    axis = axis_of(layer.axis, items[0].ndim + layer.new_axis)
    others = {
        x.shape if layer.new_axis else (x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in items
    }
    require(len(others) == 1, "the items' shapes do not match")
    return np.stack(items, layer.axis) if layer.new_axis else np.concatenate(items, layer.axis)


@workload(sequence.Absent, stored=True)
def absent(layer: sequence.Absent) -> None:
    return None


@workload(sequence.IsPresent, stored=True)
def is_present(layer: sequence.IsPresent, optional: Value) -> Array:
    return np.array(optional is not None)


@workload(sequence.Unwrap, stored=True)
def unwrap(layer: sequence.Unwrap, optional: Value) -> Value:
    require(optional is not None, "the optional is empty")
    return optional
