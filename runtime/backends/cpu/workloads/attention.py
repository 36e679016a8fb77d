"""Runs a decoder's attention over its KV cache, and appends to that cache.

The kernel reads the cache in place, in float32 or in 16 bits. It takes each sequence's length as
data, so one plan serves every token until the cache's capacity grows. One kernel serves a dense
cache and a paged one, since it takes the keys a block at a time from either.
"""

from collections.abc import Sequence
from typing import Annotated, Final

from ....network import FLOAT32, INT64, Node, Tensor, require
from ....network.layers import attention
from ....network.tape import maximum
from ....network.types import is_16_bit_float
from ...views import View
from ..arguments.scratch import ScratchLayout
from ..arguments.storage import float_refusal
from ..arguments.structs import Struct, Type, type_of
from ..planning.planner import Planner
from .base import Workload, workload
from .matrix import laid_out_like, with_contiguous_rows

# The kernel takes this many keys at a time.
CAUSAL_KEY_BLOCK: Final = 48
assert CAUSAL_KEY_BLOCK == attention.BLOCK_TOKENS
# In prefill each query has a lane, in at most this many vectors.
MAX_QUERY_VECTORS: Final = 3
# In decode, this many query heads share a pass over the cache.
DECODE_QUERIES: Final = 4

_NO_WINDOW = 2**62
_BAD_LENGTH = "the length {} does not fit the cache"


class Heads(Struct):
    """This describes a tensor of [batch, heads, time, size], whose last axis is contiguous."""

    data: View
    strides: Annotated[Sequence[int], 3]
    size: int
    type: Type


class AppendArgs(Struct):
    """y gets each sequence's cache up to its start, and then the new keys or values."""

    y: Heads
    appended: Heads
    cache: Heads | None
    starts: View
    batch: int
    heads: int
    steps: int
    cache_length: int
    capacity: int  # This is y's size along time.


class Paging(Struct):
    """This says which blocks of a pool each item has."""

    offsets: View
    table: View
    table_size: int
    pool_size: int


class PagedAppendArgs(Struct):
    pool: Heads
    appended: Heads
    lengths: View
    paging: Paging
    batch: int
    heads: int
    steps: int


class CausalArgs(Struct):
    """These serve grouped-query attention. The keys and values are dense along time."""

    y: Heads
    q: Heads
    k: Heads
    v: Heads
    lengths: View
    sinks: View | None
    has_sinks: bool
    batch: int
    groups: int  # Each group has one head of keys and values.
    group_size: int  # This many query heads share it.
    steps: int
    capacity: int
    window: int
    scale: float
    softcap: float
    is_causal: bool = False
    is_paged: bool = False
    paging: Paging | None = None
    bias: View | None = None
    distances: int = 0  # Each head has a bias for this many.
    # These are the offsets of the arrays in scratch.
    queries_offset: int = 0
    accumulators_offset: int = 0
    widened_offset: int = 0
    scores_offset: int = 0


def _heads(plan: Planner, x: View) -> Heads:
    x = with_contiguous_rows(plan, x)
    return Heads(data=x, strides=x.strides[:3], size=x.shape[3], type=type_of(x.dtype))


def _cache(plan: Planner, x: View) -> Heads:
    return _heads(plan, x if x.strides[2:] == (x.shape[3], 1) else plan.dense(x))


def _positions(plan: Planner, tensor: Tensor) -> View:
    return plan.dense(plan.cast(plan.view(tensor), INT64))


def _by_block(pool: View) -> View:
    """Return a pool with its blocks first, where a dense cache has its items."""
    require(pool.is_dense, "a paged cache must be dense")
    return pool.transposed((1, 0, 2, 3))


def _paging(plan: Planner, pool: View, offsets: Tensor, table: Tensor) -> Paging:
    return Paging(
        offsets=_positions(plan, offsets),
        table=_positions(plan, table),
        table_size=plan.shape(table)[0],
        pool_size=pool.shape[0],
    )


def _unquantized_refusal(tensors: Sequence[Tensor | None]) -> str | None:
    quantized = any(tensor and tensor.quantization for tensor in tensors)
    return "it takes no quantized tensors" if quantized else float_refusal(tensors)


@workload(attention.Append)
class AppendWorkload(Workload[attention.Append]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        return _unquantized_refusal([node.inputs[0], node.inputs[3], node.output])

    def plan(self, plan: Planner) -> None:
        appended, past = plan.view(self.x), self.node.inputs[3]
        cache, y = plan.view(past) if past else None, plan.output(self.y)
        batch, heads, steps, _ = appended.shape
        args = AppendArgs(
            y=_heads(plan, y),
            appended=_heads(plan, appended),
            cache=cache and _cache(plan, cache),
            starts=_positions(plan, self.node.operands[1]),
            batch=batch,
            heads=heads,
            steps=steps,
            cache_length=cache.shape[2] if cache else 0,
            capacity=y.shape[2],
        )
        tiles = plan.tiles(0.3 * y.size, batch * heads)
        plan.step("append", args, tiles, fault="the position {} does not fit the cache")


@workload(attention.PagedAppend)
class PagedAppendWorkload(Workload[attention.PagedAppend]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        return _unquantized_refusal(node.inputs[:2])

    def plan(self, plan: Planner) -> None:
        _, new, lengths, offsets, table = self.node.operands
        plan.views[self.y] = plan.view(self.x)
        pool, appended = _by_block(plan.view(self.x)), plan.real(new)
        batch, heads, steps, _ = appended.shape
        args = PagedAppendArgs(
            pool=_heads(plan, pool),
            appended=_heads(plan, appended),
            lengths=_positions(plan, lengths),
            paging=_paging(plan, pool, offsets, table),
            batch=batch,
            heads=heads,
            steps=steps,
        )
        tiles = plan.tiles(0.3 * appended.size, batch * heads)
        plan.step("paged_append", args, tiles, fault=_BAD_LENGTH)


@workload(attention.CausalAttention, attention.PagedAttention)
class CacheAttentionWorkload(Workload[attention.CacheAttention]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        return _unquantized_refusal([*node.inputs[:3], node.inputs[4], node.output])

    def plan(self, plan: Planner) -> None:
        layer, (query, key, value, lengths, *_) = self.layer, self.node.operands
        q = plan.real(query)
        k, v = (plan.view(x) if is_16_bit_float(x.dtype) else plan.real(x) for x in (key, value))
        if isinstance(layer, attention.PagedAttention):
            k, v = _by_block(k), _by_block(v)
        batch, heads, steps, key_size = q.shape
        _, groups, capacity, value_size = v.shape
        y, sinks = laid_out_like(plan, q, plan.shape(self.y)), self.node.inputs[4]
        args = CausalArgs(
            y=_heads(plan, y),
            q=_heads(plan, q),
            k=_cache(plan, k),
            v=_cache(plan, v),
            lengths=_positions(plan, lengths),
            sinks=plan.dense(plan.cast(plan.real(sinks), FLOAT32)) if sinks else None,
            has_sinks=bool(sinks),
            batch=batch,
            groups=groups,
            group_size=heads // groups,
            steps=steps,
            capacity=capacity,
            window=_NO_WINDOW if layer.window is None else min(layer.window, _NO_WINDOW),
            scale=layer.scale,
            softcap=layer.softcap,
            is_causal=True,
        )
        if isinstance(layer, attention.PagedAttention):
            *_, offsets, table, bias = self.node.inputs
            assert offsets and table
            args.is_paged, args.paging = True, _paging(plan, k, offsets, table)
            args.is_causal, args.capacity = layer.is_causal, args.paging.table_size * capacity
            if bias:
                args.bias, args.distances = plan.dense(plan.real(bias)), plan.shape(bias)[1]
        rows = batch * heads * steps
        tiles = plan.tiles(rows * args.capacity * (key_size + value_size) / 16, rows)
        scratch = self._lay_out_scratch(args)
        plan.step("causal_attention", args, tiles, scratch, _BAD_LENGTH)
        plan.store(self.y, y)

    def _lay_out_scratch(self, args: CausalArgs) -> int:
        """Set the offsets in `args`, and return the scratch size."""
        scratch, lanes = ScratchLayout(), self.machine.lanes
        queries = MAX_QUERY_VECTORS * lanes
        args.queries_offset = scratch.add(args.q.size * queries, FLOAT32)
        args.accumulators_offset = scratch.add(args.v.size * queries, FLOAT32)
        # A block of 16-bit keys or values is widened to float32 here.
        args.widened_offset = scratch.add(
            CAUSAL_KEY_BLOCK * maximum(args.k.size, args.v.size), FLOAT32
        )
        # Prefill keeps the scores of one block. Decode keeps whole rows, each with its sink.
        scores = maximum(CAUSAL_KEY_BLOCK * queries, DECODE_QUERIES * (args.capacity + 2 * lanes))
        args.scores_offset = scratch.add(scores, FLOAT32)
        return scratch.size
