"""Finds a decoder's attention over its caches, and restates each as a `PagedAttention`.

Where attention is spelled out, only its skeleton is matched: a matmul with the keys, a softmax, and
a matmul with the values. What lies between those is measured on an example. That gives the scale,
the soft cap, the window and the bias, and the result is then checked on other numbers.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import atanh
from typing import NamedTuple

import numpy as np

from ..network import FLOAT32, Array, Graph, Node, Tensor, constant, layers
from ..network.layers.attention import Append, CausalAttention, PagedAttention
from ..network.types import is_float
from .example import POSITION, Example, UnsuitableError
from .ports import Cache, DecoderPorts

# A mask lowers a score by at least this much. The least that exporters use is 10,000.
_MASKED = -5000
# This allows for a graph that computes in float16.
_TOLERANCE = 1e-2
_BETWEEN = layers.Reshaping, layers.Cast, layers.Elementwise
_SHARING_HEADS = *_BETWEEN, layers.Transpose, layers.Broadcast, layers.Tile, layers.Gather


class WholeCache(NamedTuple):
    """This is all the keys or values that attention reads: the input `past`, and those added."""

    past: str
    tensor: Tensor
    new: Tensor | None  # Cross attention adds none.


@dataclass
class CacheReader:
    """A cache reader is one attention, which ends in the node `last`."""

    last: Node
    query: Tensor
    key: WholeCache
    value: WholeCache
    layer: PagedAttention
    sinks: Tensor | None = None
    bias: Tensor | None = None

    @property
    def is_spelled_out(self) -> bool:
        return isinstance(self.last.layer, layers.MatMul)


class _Skeleton(NamedTuple):
    first: Node
    softmax: Node
    last: Node
    beta: float
    has_soft_cap: bool


def whole_caches(
    ports: DecoderPorts, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]
) -> dict[Tensor, WholeCache]:
    """Return the caches of cross attention and those that grow, by their tensors."""
    caches = [WholeCache(name, inputs[name], None) for name in ports.cross_inputs]
    growing = (cache for cache in ports.caches if cache.axis is not None)
    caches += (_appended(cache, inputs[cache.past], outputs[cache.present]) for cache in growing)
    return {cache.tensor: cache for cache in caches}


def _appended(cache: Cache, past: Tensor, present: Tensor) -> WholeCache:
    """Require that a cache's output is its input, followed by the new keys or values."""
    node = _before_casts(present).producer
    if node and len(cache.shape) == 4 and cache.axis == 2:
        if node.layer == Append() and node.inputs[3] is past:
            return WholeCache(cache.past, node.output, node.operands[0])
        is_join = node.layer in (layers.Concat(2), layers.Concat(-2)) and len(node.inputs) == 2
        if is_join and _before_casts(node.operands[0]) is past:
            return WholeCache(cache.past, node.output, node.operands[1])
    raise UnsuitableError


def _before_casts(tensor: Tensor) -> Tensor:
    while tensor.producer and isinstance(tensor.producer.layer, layers.Cast):
        tensor = tensor.producer.operands[0]
    return tensor


def find_readers(
    graph: Graph, caches: Mapping[Tensor, WholeCache], example: Example, room: int
) -> list[CacheReader]:
    """Return the attention that reads these caches, as it is for texts of up to `room` tokens."""
    # Each of these tensors comes from the caches' values, by no attention that has been found.
    derived, readers, skeletons = set(caches), list[CacheReader](), list[_Skeleton]()

    def trace(tensor: Tensor, kinds: tuple[type, ...]) -> list[Tensor]:
        """Follow the derived operands back through layers of these kinds."""
        path = [tensor]
        while path[-1] not in caches and (node := path[-1].producer):
            operands = {t for t in node.operands if t in derived and is_float(t.dtype)}
            if not isinstance(node.layer, kinds) or len(operands) != 1:
                break
            path += operands
        return path

    def cache_behind(tensor: Tensor) -> WholeCache | None:
        return caches.get(trace(tensor, _SHARING_HEADS)[-1])

    def spelled_out(last: Node) -> CacheReader | None:
        value = cache_behind(last.operands[1])
        softmax = trace(last.operands[0], _BETWEEN)[-1].producer
        if not (value and softmax and isinstance(softmax.layer, layers.Softmax)):
            return None
        *between, first = (tensor.producer for tensor in trace(softmax.operands[0], _BETWEEN))
        if not (first and isinstance(first.layer, layers.MatMul)):
            return None
        if (key := cache_behind(first.operands[1])) is None:
            return None
        has_tanh = any(x and x.layer == layers.Unary(layers.Function.TANH) for x in between)
        skeletons.append(_Skeleton(first, softmax, last, softmax.layer.beta, has_tanh))
        layer = PagedAttention(1, is_causal=key.new is not None)
        return CacheReader(last, first.operands[0], key, value, layer)

    for node in graph.nodes:
        if isinstance(node.layer, layers.ShapeOf) or derived.isdisjoint(node.operands):
            continue
        reader = (
            spelled_out(node) if isinstance(node.layer, layers.MatMul) else _fused(node, caches)
        )
        if reader and (reader.key.new is None) == (reader.value.new is None):
            readers.append(reader)
        elif reader:
            raise UnsuitableError
        else:
            derived.update(node.outputs)
    if skeletons:
        spelled = [reader for reader in readers if reader.is_spelled_out]
        _measure_scores(spelled, skeletons, example, room)
        _measure_heads(spelled, skeletons, example)
    return readers


def _fused(node: Node, caches: Mapping[Tensor, WholeCache]) -> CacheReader | None:
    if not isinstance(layer := node.layer, CausalAttention):
        return None
    key, value = (caches.get(tensor) for tensor in node.operands[1:3])
    if not (key and value and key.new):
        return None
    paged = PagedAttention(layer.scale, layer.softcap, layer.window)
    return CacheReader(node, node.operands[0], key, value, paged, node.input(4))


def _measure_heads(
    readers: Sequence[CacheReader], skeletons: Sequence[_Skeleton], example: Example
) -> None:
    """Check that neighbouring heads share a cache's head, and add the keys' factor to the scale."""
    caches = list(dict.fromkeys(cache.tensor for x in readers for cache in (x.key, x.value)))
    rng = np.random.default_rng(0)
    given = {x: rng.integers(1, 128, example.shape(x)).astype(x.dtype) for x in caches}
    operands = [node.operands[1] for x in skeletons for node in (x.first, x.last)]
    results = example.function(operands, caches).compiled()(POSITION, *given.values())

    def factor(cache: WholeCache, operand: Array, matmul: Node, is_transposed: bool) -> float:
        *batch, rows, _ = example.shape(matmul.output)
        found = np.broadcast_to(operand.astype(float), (*batch, *operand.shape[-2:]))
        found = found.reshape(-1, *operand.shape[-2:]).repeat(rows, 0)
        heads = given[cache.tensor][0].astype(float)
        heads = heads.repeat(len(found) // len(heads), 0).swapaxes(1, 1 + is_transposed)
        if found.shape != heads.shape:
            raise UnsuitableError
        ratio = float(found.sum() / heads.sum())
        _require_close(found, ratio * heads)
        return ratio

    for reader, one, keys, values in zip(
        readers, skeletons, results[::2], results[1::2], strict=True
    ):
        scale = reader.layer.scale * factor(reader.key, keys, one.first, True)
        reader.layer = replace(reader.layer, scale=scale)
        if factor(reader.value, values, one.last, False) != 1:
            raise UnsuitableError


def _measure_scores(
    readers: Sequence[CacheReader], skeletons: Sequence[_Skeleton], example: Example, room: int
) -> None:
    """Fit each layer to what the graph does between its two matmuls."""
    given = [one.first.output for one in skeletons]
    outputs = [node.operands[0] for one in skeletons for node in (one.softmax, one.last)]
    function = example.function(outputs, given).compiled()

    def run(position: int, scores: Callable[[int], Array]) -> list[Array]:
        """Return the outputs as [heads, keys], if all heads have the same scores for their keys."""
        shapes = [example.shape(tensor, position) for tensor in given]
        rows = (scores(shape[-1]).astype(t.dtype) for t, shape in zip(given, shapes, strict=True))
        results = function(position, *map(np.broadcast_to, rows, shapes))
        results = [result.reshape(-1, result.shape[-1]) for result in results]
        results[::2] = (x * one.beta for x, one in zip(results[::2], skeletons, strict=True))
        return results

    # The first token sees only itself, so these show the scale and the cap apart from any mask.
    zero, one, vast = (run(0, partial(np.full, fill_value=x))[::2] for x in (0, 1, 6e4))
    masks = run(room - 1, np.zeros)[::2]
    for at, (reader, skeleton) in enumerate(zip(readers, skeletons, strict=True)):
        scale, cap = (float(x[at][0, 0]) - float(zero[at][0, 0]) for x in (one, vast))
        if skeleton.has_soft_cap and 0 < scale < cap:
            reader.layer = replace(reader.layer, scale=cap * atanh(scale / cap), softcap=cap)
        else:
            reader.layer = replace(reader.layer, scale=scale)
        if reader.layer.is_causal:
            _fit_mask(reader, masks[at], room)
    for position in {min(at, room - 1) for at in (1, POSITION, room // 3, room - 1)}:
        for reader, weights in zip(readers, run(position, _test_scores)[1::2], strict=True):
            length = position + 1 if reader.layer.is_causal else example.encoded_length
            for head in (0, -1):
                _require_close(weights[head], _expected_weights(reader, head, length))


def _fit_mask(reader: CacheReader, added: Array, room: int) -> None:
    """Set the window and the bias, from what is added to the scores of the last position."""
    # A softmax ignores a constant, so the query's own key is given a bias of 0.
    by_distance = added[:, ::-1].astype(FLOAT32) - added[:, -1:].astype(FLOAT32)
    visible = np.flatnonzero((by_distance > _MASKED).any(0))
    if not visible.size:
        raise UnsuitableError
    window = int(visible[-1]) + 1
    reader.layer = replace(reader.layer, window=window if window < room else None)
    if by_distance[:, :window].any():
        reader.bias = constant(by_distance[:, :window].copy())


def _test_scores(count: int) -> Array:
    return np.asarray(np.arange(count) * 5 % 7 - 3.0)


def _expected_weights(reader: CacheReader, head: int, length: int) -> Array:
    layer, distances = reader.layer, np.arange(length)[::-1]
    scores = _test_scores(length) * layer.scale
    if layer.softcap:
        scores = np.tanh(scores / layer.softcap) * layer.softcap
    if reader.bias:
        scores += reader.bias.array[head].take(distances, mode="clip")
    scores[distances >= (layer.window or length)] = -np.inf
    powers = np.exp(scores - scores.max())
    return np.asarray(powers / powers.sum())


def _require_close(found: Array, expected: Array) -> None:
    is_close = found.shape == expected.shape and np.allclose(
        found.astype(float), expected, _TOLERANCE, 1e-7
    )
    if not is_close:
        raise UnsuitableError
