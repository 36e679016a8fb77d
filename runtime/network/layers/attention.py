"""These layers are a decoder's attention and its KV cache.

Queries, keys and values are [batch, heads, time, size]. Each sequence's length is an input and not
a shape, so a cache with spare room keeps one shape from token to token.

Generation keeps the caches paged, as vLLM does. A pool is [heads, blocks, BLOCK_TOKENS, size], so
that a head's consecutive blocks are one stream in memory. A block table lists the blocks of one
sequence after another, and each item of the batch has an offset into it. So nothing is padded, and
sequences can share a prefix's blocks.
"""

from collections.abc import Sequence

from ..errors import require
from ..graph import Tensor
from ..layer import Layer, with_parameters
from ..shapes import Dim, Shape, Symbol, differ, product
from ..types import INT32, INT64, kind_of

BLOCK_TOKENS = 48
_MISFIT = "its keys and values do not fit its queries"


def _check_positions(positions: Tensor, batch: Dim) -> None:
    is_vector = positions.real_dtype in (INT32, INT64) and positions.rank == 1
    require(
        is_vector and not differ(positions.shape[0], batch), "it needs a length for each sequence"
    )


def _check_paging(batch: Dim, lengths: Tensor, offsets: Tensor, table: Tensor) -> None:
    _check_positions(lengths, batch)
    _check_positions(offsets, batch)
    require(table.rank == 1, "its block table must be a vector")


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
class PagedAppend(Layer):
    """This layer writes keys or values into the caller's pool, and gives that as its result.

    They become the last of each item's `lengths` positions, in the pool's dtype.
    """

    index_inputs = (2, 3, 4)
    importance = 3
    pure = False
    has_effect = keeps_16_bit_floats = True

    @property
    def kind(self) -> str:
        return "Append"

    def shape(
        self, pool: Tensor, new: Tensor, lengths: Tensor, offsets: Tensor, table: Tensor
    ) -> Shape:
        require(new.rank == 4, "it needs heads of rank 4")
        batch, heads, _, size = new.shape
        _check_paging(batch, lengths, offsets, table)
        fits = pool.rank == 4 and (pool.shape[0], *pool.shape[2:]) == (heads, BLOCK_TOKENS, size)
        require(fits, "the cache does not fit the new keys or values")
        return pool.shape


@with_parameters
class CacheAttention(Layer):
    """This is the base of scaled dot-product attention over a KV cache.

    The queries are the last of each item's `lengths` positions. Several query heads may share a
    head of keys and values (grouped-query attention). A sliding `window` counts the query's own
    position. Each head's sink is one more score, which has no value.
    """

    inexact = keeps_16_bit_floats = True
    importance = 4

    scale: float
    softcap: float = 0
    window: int | None = None

    @property
    def kind(self) -> str:
        return "Attention"


def _attended(
    query: Tensor, key: Tensor, value: Tensor, sinks: Tensor | None, head_axis: int
) -> Shape:
    """Check the heads against each other, and return the result's shape."""
    require(
        all(x.rank == 4 and kind_of(x.dtype) == "f" for x in (query, key, value)),
        "it needs float heads of rank 4",
    )
    (_, count, _, size), groups = query.shape, key.shape[head_axis]
    pairs = [(size, key.shape[3]), *zip(key.shape[:3], value.shape, strict=False)]
    require(not any(differ(a, b) for a, b in pairs), _MISFIT)
    if isinstance(count, int) and isinstance(groups, int):
        require(groups and count % groups == 0, f"{count} heads cannot share {groups}")
    require(
        not sinks or (sinks.rank == 1 and not differ(sinks.shape[0], count)),
        "it needs a sink for each head",
    )
    return (*query.shape[:3], value.shape[3])


@with_parameters
class CausalAttention(CacheAttention):
    """This is attention over a cache for each item, in which no query sees a later key."""

    index_inputs = (3,)

    def shape(
        self, query: Tensor, key: Tensor, value: Tensor, lengths: Tensor, sinks: Tensor | None
    ) -> Shape:
        shape = _attended(query, key, value, sinks, 1)
        _check_positions(lengths, shape[0])
        require(not differ(shape[0], key.shape[0]), _MISFIT)
        return shape

    def macs(self, inputs: Sequence[Tensor], output: Shape) -> Dim:
        """Count the multiply-accumulates as if each query saw the whole cache."""
        return product(output[:3]) * inputs[1].shape[2] * (inputs[1].shape[3] + output[3])


@with_parameters
class PagedAttention(CacheAttention):
    """This is attention over pools of keys and values, in which each item reads its own blocks.

    A `bias` of [heads, distances] is added to the scores, by how far a key lies before its query.
    Its last column serves any greater distance.
    """

    index_inputs = (3, 5, 6)

    # Otherwise every query sees all of its item's keys, as in cross attention.
    is_causal: bool = True

    def shape(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        lengths: Tensor,
        sinks: Tensor | None,
        offsets: Tensor,
        table: Tensor,
        bias: Tensor | None,
    ) -> Shape:
        shape = _attended(query, key, value, sinks, 0)
        _check_paging(shape[0], lengths, offsets, table)
        require(key.shape[2] == BLOCK_TOKENS, _MISFIT)
        fits = not bias or (bias.rank == 2 and bias.shape[0] == shape[1] and bias.shape[1])
        require(fits, "it needs a row of biases for each head")
        return shape

    def macs(self, inputs: Sequence[Tensor], output: Shape) -> Dim:
        """Count the multiply-accumulates as if each query saw every block of the table."""
        keys = inputs[6].shape[0] * BLOCK_TOKENS
        return product(output[:3]) * keys * (inputs[1].shape[3] + output[3])
