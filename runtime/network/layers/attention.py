"""These layers are a decoder's causal attention and its KV cache.

Queries, keys and values are [batch, heads, time, size]. Each sequence's length is an input and not
a shape, so a cache with spare room keeps one shape from token to token.
"""

from collections.abc import Sequence

from ..errors import require
from ..graph import Tensor
from ..layer import Layer, with_parameters
from ..shapes import Dim, Shape, Symbol, differ, product
from ..types import INT32, INT64, kind_of


def _check_positions(positions: Tensor, batch: Dim) -> None:
    is_vector = positions.real_dtype in (INT32, INT64) and positions.rank == 1
    require(
        is_vector and not differ(positions.shape[0], batch), "it needs a length for each sequence"
    )


@with_parameters
class Append(Layer):
    """This layer appends new keys or values to a KV cache.

    The result has each sequence's cache up to its own start, then the new positions, then zeros up
    to `room`.
    """

    index_inputs = (1, 2)
    sizing_inputs = (2,)
    importance = 3
    keeps_16_bit_floats = True

    # A sliding-window cache keeps only the latest positions, and needs room for this many.
    window: int = 0

    def shape(
        self, new: Tensor, starts: Tensor, room: Tensor | None, cache: Tensor | None
    ) -> Shape:
        require(new.rank == 4 and (cache or new).rank == 4, "it needs heads of rank 4")
        batch, heads, _, size = new.shape
        _check_positions(starts, batch)
        if cache:
            pairs = zip((batch, heads, size), (*cache.shape[:2], cache.shape[3]), strict=True)
            fits = cache.dtype == new.dtype and not any(differ(a, b) for a, b in pairs)
            require(fits, "the cache does not fit the new keys or values")
            is_short = isinstance(capacity := cache.shape[2], int) and capacity < self.window
            require(not is_short, f"its cache needs room for the window of {self.window} tokens")
        if room is None:
            return batch, heads, (cache or new).shape[2], size
        (length,) = room.dims if room.value is not None or room.sizes is not None else [Symbol()]
        require(isinstance(length, Symbol) or length >= 0, "the total length is negative")
        return batch, heads, length, size


@with_parameters
class AppendInPlace(Append):
    """This Append writes into the caller's cache, and gives that as its result.

    It has no `room`.
    """

    pure = False
    has_effect = True

    @property
    def kind(self) -> str:
        return "Append"


@with_parameters
class CausalAttention(Layer):
    """This is scaled dot-product attention over a KV cache, in which no query sees a later key.

    The queries are the last of each sequence's `lengths` positions. Several query heads may share a
    head of keys and values (grouped-query attention). A sliding `window` counts the query's own
    position. Each head's sink is one more score, which has no value.
    """

    index_inputs = (3,)
    inexact = keeps_16_bit_floats = True
    importance = 4

    scale: float
    softcap: float = 0
    window: int | None = None

    @property
    def kind(self) -> str:
        return "Attention"

    def shape(
        self, query: Tensor, key: Tensor, value: Tensor, lengths: Tensor, sinks: Tensor | None
    ) -> Shape:
        heads = query, key, value
        require(
            all(x.rank == 4 and kind_of(x.dtype) == "f" for x in heads),
            "it needs float heads of rank 4",
        )
        (batch, count, _, size), groups = query.shape, key.shape[1]
        _check_positions(lengths, batch)
        pairs = [
            (batch, key.shape[0]),
            (size, key.shape[3]),
            *zip(key.shape[:3], value.shape, strict=False),
        ]
        require(
            not any(differ(a, b) for a, b in pairs), "its keys and values do not fit its queries"
        )
        if isinstance(count, int) and isinstance(groups, int):
            require(groups and count % groups == 0, f"{count} heads cannot share {groups}")
        require(
            not sinks or (sinks.rank == 1 and not differ(sinks.shape[0], count)),
            "it needs a sink for each head",
        )
        return (*query.shape[:3], value.shape[3])

    def macs(self, inputs: Sequence[Tensor], output: Shape) -> Dim:
        """Count the multiply-accumulates as if each query saw the whole cache."""
        return product(output[:3]) * inputs[1].shape[2] * (inputs[1].shape[3] + output[3])
