"""These workloads serve tensor lists. A list is never changed in place, as with any sequence."""

from collections.abc import Callable

import numpy as np

from ...network import Array, Node, check_limit, require
from ...network.allocation import check_array
from ...network.layers.sequence import JoinSequence
from ...network.layers.tensor_lists import ConcatItems, ResizeList, SetItems, TakeItems
from ...options import Options
from .registry import specialization, workload
from .sequence import join

# An item that is unset is an empty array of a dtype that no tensor has.
_UNSET = np.empty(0, "V1")


def _resized(items: list[Array], count: int) -> list[Array]:
    check_limit("loop_turns", count, "an iteration for each item of a list")
    return items[:count] + [_UNSET] * (count - len(items))


def _checked(indices: Array, count: int) -> list[int]:
    numbers: list[int] = indices.ravel().tolist()
    for index in numbers:
        require(0 <= index < count, f"a list of {count} has no item {index}")
    return numbers


@workload(ResizeList, stored=True)
def resize(layer: ResizeList, items: list[Array], count: Array) -> list[Array]:
    require(count.size == 1 and count.item() >= 0, "a list's length must be one number from 0 up")
    return _resized(items, count.item())


@workload(SetItems, stored=True)
def set_items(layer: SetItems, items: list[Array], indices: Array, rows: Array) -> list[Array]:
    require(
        indices.ndim < 2 and rows.shape[: indices.ndim] == indices.shape,
        "it needs an index for each item",
    )
    needed = int(indices.max(initial=-1)) + 1 if layer.grows else 0
    items = _resized(items, max(len(items), needed))
    for at, index in enumerate(_checked(indices, len(items))):
        items[index] = rows[at, ...] if indices.ndim else rows
    return items


@workload(ConcatItems, stored=True)
def concat_items(layer: ConcatItems, items: list[Array]) -> tuple[Array, Array]:
    require(all(item.dtype != _UNSET.dtype for item in items), "an item has not been set")
    return join(JoinSequence(0, new_axis=False), items), np.array(list(map(len, items)), np.int64)


@specialization(TakeItems)
def take_items(node: Node, options: Options) -> Callable[[list[Array], Array, Array], Array]:
    dtype = node.output.dtype

    def run(items: list[Array], indices: Array, stated: Array) -> Array:
        chosen = [items[index] for index in _checked(indices, len(items))]
        shape = _item_shape(chosen, items, stated)
        check_array((len(chosen), *shape), dtype, "the items of a list")
        stacked = np.full((len(chosen), *shape), "" if dtype.hasobject else 0, dtype)
        for at, item in enumerate(chosen):
            if item.dtype != _UNSET.dtype:
                stacked[at, ...] = item
        return stacked.reshape(indices.shape + shape)

    return run


def _item_shape(chosen: list[Array], items: list[Array], stated: Array) -> tuple[int, ...]:
    """Return the shape of the chosen items that are set, or else the stated one or the others'."""
    sizes = tuple(stated.ravel().tolist())
    shapes = {item.shape for item in chosen if item.dtype != _UNSET.dtype}
    if not shapes and stated.ndim and min(sizes, default=0) >= 0:
        return sizes
    shapes = shapes or {item.shape for item in items if item.dtype != _UNSET.dtype}
    require(len(shapes) == 1, "the items' shapes differ" if shapes else "no item has a shape yet")
    (shape,) = shapes
    pairs = zip(sizes, shape, strict=False)
    fits = len(sizes) == len(shape) and all(size < 0 or size == n for size, n in pairs)
    require(fits or not stated.ndim, f"an item is {list(shape)}, and not {list(sizes)}")
    return shape
