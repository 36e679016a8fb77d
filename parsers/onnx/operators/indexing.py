"""Converts the operators that gather, scatter, search or make indices.

OneHot, Trilu and EyeLike have no layer of their own, and compare ranges of indices instead.
"""

from math import inf

from ....runtime.network import INT64, Builder, Tensor, constant, ints, require
from ....runtime.network.graph import like
from ....runtime.network.layers import Op, Reduction, indexing
from ....runtime.network.layers.indexing import Combine
from ....runtime.network.shapes import axis_of
from ..registry import MICROSOFT, choice, operator
from ..tensors import to_dtype
from .movement import windows


@operator("GatherElements")
def gather_elements(net: Builder, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return net.add(indexing.GatherElements(axis), x, indices)


@operator("GatherND", MICROSOFT + "GatherND")
def gather_nd(net: Builder, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return net.add(indexing.GatherNd(batch_dims), x, indices)


@operator("Scatter", "ScatterElements")
def scatter_elements(
    net: Builder,
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    axis: int = 0,
    reduction: str = "none",
) -> Tensor:
    return net.add(indexing.ScatterElements(axis, choice(Combine, reduction)), x, indices, updates)


@operator("ScatterND")
def scatter_nd(
    net: Builder, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    return net.add(indexing.ScatterNd(choice(Combine, reduction)), x, indices, updates)


@operator("TensorScatter")
def tensor_scatter(
    net: Builder,
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    rank = cache.rank
    axis = axis_of(axis, rank)
    require(axis > 0 and mode in ("linear", "circular"), "the axis or the mode is not valid")
    indices = net.unsqueeze(net.count_up(net.size_of(update, axis)), *range(1, rank - axis))
    indices = net.plus(indices, starts and net.unsqueeze(starts, *range(1, rank)))
    if mode == "circular":
        indices = net.binary(Op.FLOOR_MOD, indices, net.size_of(cache, axis))
    indices = net.expand(indices, net.shape_of(update))
    return net.add(indexing.ScatterElements(axis), cache, indices, update)


@operator("TopK")
def top_k_1(net: Builder, x: Tensor, *, k: int, axis: int = -1) -> list[Tensor]:
    return top_k(net, x, ints([k]), axis=axis)


@operator("TopK", since=10, ignores=("sorted",))  # `sorted=0` only permits any order.
def top_k(net: Builder, x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1) -> list[Tensor]:
    return net.add_many(indexing.TopK(axis, bool(largest)), x, k)


@operator("NonZero")
def non_zero(net: Builder, x: Tensor) -> Tensor:
    return net.add(indexing.NonZero(), x)


@operator("Compress")
def compress(net: Builder, x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    chosen = net.take(non_zero(net, condition), 0)
    return net.take(net.reshape(x, -1) if axis is None else x, chosen, axis or 0)


@operator("Unique")
def unique(net: Builder, x: Tensor, *, axis: int | None = None, sorted: int = 1) -> list[Tensor]:
    return net.add_many(indexing.Unique(axis, bool(sorted)), x)


@operator(MICROSOFT + "Unique")
def unique_in_order(net: Builder, x: Tensor) -> list[Tensor]:
    values, _, inverse, counts = unique(net, x, sorted=0)
    return [values, inverse, counts]


@operator(MICROSOFT + "NGramRepeatBlock")
def block_repeated_ngrams(net: Builder, ids: Tensor, scores: Tensor, *, ngram_size: int) -> Tensor:
    """Give a score of minus infinity to each token that would complete an n-gram a second time."""
    require(ngram_size > 0 and ids.rank == scores.rank == 2, "it needs a size, and two matrices")
    ngrams = windows(net, ids, 1, ngram_size, 1)
    beginnings, ending = net.cut(ngrams, 2, 0, -1), net.cut(net.cut(ngrams, 1, -1), 2, 1)
    repeats = net.reduce(Reduction.MIN, net.binary(Op.EQUAL, beginnings, ending), [2], keep=False)
    ceilings = net.where(repeats, like(scores, -inf), inf)
    return net.add(
        indexing.ScatterElements(1, Combine.MIN), scores, net.take(ngrams, -1, 2), ceilings
    )


# `stash_type` only permits less precision.
@operator("Range", MICROSOFT + "Range", ignores=("stash_type",))
def range_(net: Builder, start: Tensor, limit: Tensor, step: Tensor | None = None) -> Tensor:
    return net.add(indexing.Range(), start, limit, step or like(start, 1))


@operator("CumSum")
def cumulative_sum(
    net: Builder, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0
) -> Tensor:
    return net.add(indexing.Cumulative(False, bool(exclusive), bool(reverse)), x, axis)


@operator("CumProd")
def cumulative_product(
    net: Builder, x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0
) -> Tensor:
    return net.add(indexing.Cumulative(True, bool(exclusive), bool(reverse)), x, axis)


@operator("ReverseSequence")
def reverse_sequence(
    net: Builder, x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    return net.add(indexing.ReverseSequence(batch_axis, time_axis), x, lengths)


def _one_hot(net: Builder, indices: Tensor, depth: Tensor, values: Tensor, axis: int) -> Tensor:
    rank = indices.rank + 1
    axis = axis_of(axis, rank)
    classes = net.unsqueeze(net.count_up(depth), *range(1, rank - axis))
    hits = net.binary(Op.EQUAL, net.unsqueeze(net.cast(indices, INT64), axis), classes)
    return net.where(hits, net.take(values, 1), net.take(values, 0))


@operator("OneHot")
def one_hot_9(
    net: Builder, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1
) -> Tensor:
    return _one_hot(net, indices, depth, values, axis)


@operator("OneHot", since=11)
def one_hot(
    net: Builder, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1
) -> Tensor:
    """Convert OneHot from opset 11 on, where negative indices count from the end."""
    indices, count = net.cast(indices, INT64), net.cast(net.scalar(depth), INT64)
    indices = net.where(net.binary(Op.LESS, indices, 0), net.plus(indices, count), indices)
    return _one_hot(net, indices, count, values, axis)


def _diagonals(net: Builder, x: Tensor) -> Tensor:
    """Return how far each element of x's matrices lies above the main diagonal."""
    rows, columns = (net.count_up(net.size_of(x, axis)) for axis in (-2, -1))
    return net.minus(columns, net.unsqueeze(rows, 1))


@operator("Trilu", MICROSOFT + "Trilu")
def trilu(net: Builder, x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    side = Op.GREATER_EQUAL if upper else Op.LESS_EQUAL
    kept = net.binary(side, _diagonals(net, x), net.scalar(k) if k else 0)
    return net.where(kept, x, constant("" if x.dtype.hasobject else 0, x.dtype))


@operator("EyeLike")
def eye_like(net: Builder, x: Tensor, *, dtype: int = 0, k: int = 0) -> Tensor:
    ones = net.binary(Op.EQUAL, _diagonals(net, x), k)
    return net.cast(ones, to_dtype(dtype) if dtype else x.dtype)
