"""Converts TensorFlow's tensor lists, in which Keras's recurrent layers collect their steps.

A list is a sequence. The file types it only as a variant, so its items' dtype comes from the
operator that makes it.
"""

import numpy as np

from ....runtime.network import DType, Tensor
from ....runtime.network.layers import Op, sequence
from ....runtime.network.layers.tensor_lists import ConcatItems, ResizeList, SetItems, TakeItems
from ...unsupported import UnsupportedFormError
from ..operation import Operation
from .indexing import positions
from .registry import flex

# The keys are those of TensorFlow's DataType.
# fmt: off
_DTYPES = {
    1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 7: "object",
    8: "complex64", 9: "int64", 10: "bool", 17: "uint16", 18: "complex128", 19: "float16",
    22: "uint32", 23: "uint64",
}
# fmt: on


def _empty(op: Operation, dtype: int | DType) -> Tensor:
    if isinstance(dtype, np.dtype):
        return op.add(sequence.MakeSequence(dtype))
    if dtype not in _DTYPES:
        raise UnsupportedFormError(f"nncli has no lists of TensorFlow's type {dtype}")
    return _empty(op, np.dtype(_DTYPES[dtype]))


def _list(items: Tensor) -> Tensor:
    if not items.info.sequence:
        raise UnsupportedFormError("nncli cannot read its list, which another operator made")
    return items


def _length(op: Operation, items: Tensor) -> Tensor:
    return op.add(sequence.SequenceLength(), _list(items))


def _take(op: Operation, items: Tensor, indices: Tensor, item_shape: Tensor) -> Tensor:
    return op.add(TakeItems(), _list(items), op.integers(indices), op.integers(item_shape))


@flex("EmptyTensorList")
def empty(
    op: Operation, item_shape: Tensor, most: Tensor, *, element_dtype: int, shape_type: int = 0
) -> Tensor:
    return _empty(op, element_dtype)


@flex("TensorListReserve")
def reserve(
    op: Operation, item_shape: Tensor, count: Tensor, *, element_dtype: int, shape_type: int = 0
) -> Tensor:
    return resize(op, _empty(op, element_dtype), count)


@flex("TensorListResize")
def resize(op: Operation, items: Tensor, count: Tensor) -> Tensor:
    return op.add(ResizeList(), _list(items), op.integers(count))


@flex("TensorListFromTensor")
def from_tensor(
    op: Operation, x: Tensor, item_shape: Tensor, *, element_dtype: int = 0, shape_type: int = 0
) -> Tensor:
    return op.add(sequence.SplitToSequence(0, keep_dims=False), x)


@flex("TensorListLength")
def length(op: Operation, items: Tensor) -> Tensor:
    return _length(op, items)


@flex("TensorListGetItem", "TensorListGather")
def get_items(
    op: Operation, items: Tensor, indices: Tensor, item_shape: Tensor, *, element_dtype: int = 0
) -> Tensor:
    is_one = op.entry.name.endswith("GetItem")
    return _take(op, items, op.net.scalar(indices) if is_one else indices, item_shape)


@flex("TensorListStack")
def stack(
    op: Operation,
    items: Tensor,
    item_shape: Tensor,
    *,
    element_dtype: int = 0,
    num_elements: int = -1,
) -> Tensor:
    """Stack all the items. A stated number of them, if there is one, is only a promise."""
    return _take(op, items, positions(op, _length(op, items)), item_shape)


@flex("TensorListConcatV2")
def concat(
    op: Operation,
    items: Tensor,
    item_shape: Tensor,
    unset_lengths: Tensor,
    *,
    element_dtype: int = 0,
    shape_type: int = 0,
) -> list[Tensor]:
    return op.net.add_many(ConcatItems(), _list(items))


@flex("TensorListSetItem")
def set_item(
    op: Operation,
    items: Tensor,
    index: Tensor,
    item: Tensor,
    *,
    element_dtype: int = 0,
    resize_if_index_out_of_bounds: int = 0,
) -> Tensor:
    layer = SetItems(grows=bool(resize_if_index_out_of_bounds))
    return op.add(layer, _list(items), op.net.scalar(op.integers(index)), item)


@flex("TensorListScatterIntoExistingList")
def scatter_into(
    op: Operation, items: Tensor, rows: Tensor, indices: Tensor, *, element_dtype: int = 0
) -> Tensor:
    return op.add(SetItems(grows=True), _list(items), op.integers(indices), rows)


@flex("TensorListScatter", "TensorListScatterV2")
def scatter(
    op: Operation,
    rows: Tensor,
    indices: Tensor,
    item_shape: Tensor,
    count: Tensor | None = None,
    *,
    element_dtype: int = 0,
    shape_type: int = 0,
) -> Tensor:
    items = _empty(op, rows.dtype)
    if count:  # A count of -1 leaves the length to the indices.
        items = resize(op, items, op.binary(Op.MAX, count, 0))
    return scatter_into(op, items, rows, indices)


@flex("TensorListPushBack")
def push_back(op: Operation, items: Tensor, item: Tensor, *, element_dtype: int = 0) -> Tensor:
    return op.add(SetItems(grows=True), _list(items), _length(op, items), item)


@flex("TensorListPopBack")
def pop_back(
    op: Operation, items: Tensor, item_shape: Tensor, *, element_dtype: int = 0
) -> list[Tensor]:
    last = op.binary(Op.SUB, _length(op, items), 1)
    return [resize(op, items, last), _take(op, items, last, item_shape)]
