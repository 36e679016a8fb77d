"""A decoder's attention, which reads its cache where it lies, and the cache's growth."""

from collections.abc import Sequence
from typing import Annotated

from ....network import FLOAT32, INT64, Node, Tensor, require
from ....network.layers import attention
from ....network.types import is_half
from ...views import View
from ..arguments.storage import float_refusal
from ..arguments.structs import Struct, Type, type_of
from ..planning.planner import Planner
from .base import Workload, workload
from .matrix import laid_out_like, with_contiguous_rows


class Heads(Struct):
    """The strides are those of the batch, the heads and time."""

    data: View
    strides: Annotated[Sequence[int], 3]
    size: int
    type: Type


class AppendArgs(Struct):
    y: Heads
    fresh: Heads
    cache: Heads | None
    starts: View
    batch: int
    heads: int
    steps: int
    held: int
    room: int
    in_place: bool


class CausalArgs(Struct):
    """Keys and values are dense along time."""

    y: Heads
    q: Heads
    k: Heads
    v: Heads
    lengths: View
    sinks: View | None
    has_sinks: bool
    batch: int
    groups: int
    sharing: int  # the query heads of a group
    steps: int
    room: int
    window: int
    scale: float
    softcap: float


def _heads(plan: Planner, x: View) -> Heads:
    x = with_contiguous_rows(plan, x)
    return Heads(data=x, strides=x.strides[:3], size=x.shape[3], type=type_of(x.dtype))


def _cache(plan: Planner, x: View) -> Heads:
    return _heads(plan, x if x.strides[2:] == (x.shape[3], 1) else plan.dense(x))


def _positions(plan: Planner, tensor: Tensor) -> View:
    return plan.dense(plan.cast(plan.view(tensor), INT64))


def _plain_floats(tensors: Sequence[Tensor | None]) -> str | None:
    quantized = any(tensor and tensor.quantization for tensor in tensors)
    return "it takes no quantized tensors" if quantized else float_refusal(tensors)


@workload(attention.Append, attention.AppendInPlace)
class AppendWorkload(Workload[attention.Append]):
    takes_empty = True

    @staticmethod
    def refusal(node: Node) -> str | None:
        return _plain_floats([node.inputs[0], node.inputs[3], node.output])

    def plan(self, plan: Planner) -> None:
        new, held = plan.view(self.x), self.node.inputs[3]
        cache, in_place = plan.view(held) if held else None, not self.layer.pure
        y = plan.views[self.y] = cache if cache and in_place else plan.output(self.y)
        require(y.is_dense, "a cache that grows in place must be dense")
        (batch, heads, steps, _), room = new.shape, y.shape[2]
        args = AppendArgs(
            y=_heads(plan, y), fresh=_heads(plan, new), cache=cache and _cache(plan, cache),
            starts=_positions(plan, self.node.operands[1]), batch=batch, heads=heads, steps=steps,
            held=cache.shape[2] if cache else 0, room=room, in_place=in_place,
        )  # fmt: skip
        tiles = plan.tiles(0.3 * (new.size if in_place else y.size), batch * heads)
        plan.step("append", args, tiles, fault="the position {} does not fit the cache")


@workload(attention.CausalAttention)
class CausalAttentionWorkload(Workload[attention.CausalAttention]):
    @staticmethod
    def refusal(node: Node) -> str | None:
        return _plain_floats([*node.inputs[:3], node.inputs[4], node.output])

    def plan(self, plan: Planner) -> None:
        layer, (query, key, value, lengths, *_) = self.layer, self.node.operands
        q = plan.real(query)
        k, v = (plan.view(x) if is_half(x.dtype) else plan.real(x) for x in (key, value))
        (batch, heads, steps, depth), (_, groups, room, size) = q.shape, v.shape
        y, sinks = laid_out_like(plan, q, plan.shape(self.y)), self.node.inputs[4]
        args = CausalArgs(
            y=_heads(plan, y), q=_heads(plan, q), k=_cache(plan, k), v=_cache(plan, v),
            lengths=_positions(plan, lengths), has_sinks=bool(sinks), batch=batch, groups=groups,
            sinks=plan.dense(plan.cast(plan.real(sinks), FLOAT32)) if sinks else None,
            sharing=heads // groups, steps=steps, room=room, scale=layer.scale,
            softcap=layer.softcap,
            window=2**62 if layer.window is None else min(layer.window, 2**62),
        )  # fmt: skip
        rows = batch * heads * steps
        tiles = plan.tiles(rows * room * (depth + size) / 16, rows)
        # As kernels/causal_attention.cpp lays it out.
        scratch = 4 * (128 * (depth + size + 64) + 4 * (room + 64))
        plan.step("causal_attention", args, tiles, scratch, "the length {} does not fit the cache")
        plan.store(self.y, y)
