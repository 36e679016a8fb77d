"""The transform that rewrites a decoder to read many sequences in one run, from paged KV caches.

An exported decoder takes each cache whole and gives a longer copy, and pads a batch to one length.
Here each attention becomes a `PagedAttention`, and the lengths become data. So no shape depends on
a sequence's length, and a token needs no plan of its own.

Where it can, the graph is also made flat: each item of its batch is one token, of any sequence and
at any position. One run then mixes prompts and answers, and a prompt that is read in pieces gives
what one pass gives. What the file computes from the cache's length, such as a position embedding,
becomes an input with a row for each item. A graph with a recurrent state cannot be flat, since a
prompt's tokens must then be read in order, along the time axis. Nor can one whose file fixes
the batch at one.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from ..memory.owners import allow_for_weights
from ..network import (
    FLOAT32,
    INT64,
    Builder,
    Dim,
    InputError,
    Layer,
    LimitError,
    Model,
    Node,
    NodeError,
    Shape,
    Symbol,
    Tensor,
    TensorInfo,
    Unknown,
    UnsupportedError,
    constant,
    ints,
    layers,
)
from ..network.layers.attention import BLOCK_TOKENS, PagedAppend
from ..network.subgraphs import copy_node
from ..network.types import is_16_bit_float
from ..optimizer import optimize
from ..optimizer.editor import GraphEditor, Rule, rounding
from ..options import Options
from .example import POSITION, Example, PositionFunction, UnsuitableError, nodes_behind
from .head import center_weights, is_widened_float16, screening, taking_first
from .ports import Cache, Companion
from .recognition import CacheReader, WholeCache, find_readers, whole_caches
from .rewriting import DecoderModel, last_logits

_FLOAT16 = np.dtype(np.float16)
# A head with less than this share of the weights is not worth screening.
_LEAST_SCREENED_SHARE = 1 / 5
# This input lists the items whose logits are wanted.
WANTED = "wanted items"


class PagingInputs(NamedTuple):
    """These name the inputs that tell where each item's keys and values lie in some pools."""

    lengths: str
    offsets: str
    table: str

    def add_to(self, net: Builder, items: Dim) -> list[Tensor]:
        sizes = items, items, Symbol()
        return [net.input(x, TensorInfo(INT64, (n,))) for x, n in zip(self, sizes, strict=True)]


SELF = PagingInputs("lengths", "block offsets", "block table")
CROSS = PagingInputs("cross lengths", "cross block offsets", "cross block table")


@dataclass(eq=False, kw_only=True)
class PagedModel(DecoderModel):
    """A paged model gives the logits of the wanted items, and then its `carried` caches."""

    # These name the inputs that are pools, for self attention and for cross attention.
    pools: list[str]
    cross_pools: list[str]
    carried: list[Cache]
    is_batched: bool
    is_flat: bool
    # This computes one item's row of each of the last inputs.
    by_position: PositionFunction
    has_measured_masks: bool


@dataclass(frozen=True)
class PageCaches:
    """This transform makes a `PagedModel` of a `DecoderModel`, or raises UnsuitableError."""

    options: Options
    # Attention that is spelled out is measured for texts of up to this length.
    room: int

    def __call__(self, model: Model, net: Builder) -> PagedModel:
        assert isinstance(model, DecoderModel)
        if not model.ports.caches:
            raise UnsuitableError
        if self.options.optimize:  # This leaves fewer spellings, and finds dynamic quantization.
            allow_for_weights("folded_bytes", model.graph)
            optimize(model.graph, net.evaluate, self.options)
        try:
            return _Pager(model, net, self.options, self.room).paged()
        except (InputError, LimitError, NodeError, Unknown, UnsupportedError) as error:
            raise UnsuitableError from error


class _Pager:
    """A pager copies what the logits need of a decoder, with its attention replaced."""

    def __init__(self, model: DecoderModel, net: Builder, options: Options, room: int) -> None:
        self._model, self._net, self._options = model, net, options
        graph, ports, inputs = model.graph, model.ports, model.inputs
        self._example = Example(graph, inputs, ports, net.evaluate)
        self._ids = inputs[ports.ids]
        self._masks = {inputs[name] for name in ports.with_role(Companion.MASK)}
        self._carried = [cache for cache in ports.caches if cache.axis is None]
        outputs = dict(zip(model.output_names, graph.outputs, strict=True))
        self._outputs = [outputs[ports.logits], *(outputs[x.present] for x in self._carried)]
        readers = find_readers(graph, whole_caches(ports, inputs, outputs), self._example, room)
        self._readers = {reader.last: reader for reader in readers}
        self._positional = self._find_positional()
        self._nodes = nodes_behind(graph, self._outputs, self._operands_to_copy)
        products = (node for node in self._nodes if isinstance(node.layer, layers.Product))
        self._weights = [x for node in products if (x := node.operands[1]).value is not None]
        self._is_batched = (
            isinstance(self._ids.shape[0], Symbol)
            and all(cache.batch_axis is not None for cache in self._carried)
            and not any(map(self._couples_items, self._nodes))
        )
        self._is_flat = self._is_batched and not self._carried
        self._copies: dict[Tensor, Tensor] = {}
        self._pools: dict[WholeCache, Tensor] = {}
        # Each positional tensor has an input for each rank that it is broadcast to.
        self._tables: dict[tuple[Tensor, int], Tensor] = {}
        self._paging: dict[PagingInputs, list[Tensor]] = {}

    def _find_positional(self) -> set[Tensor]:
        """Return the tensors that depend on a sequence's length, and not on its text."""
        ports, inputs = self._model.ports, self._model.inputs
        roles = Companion.MASK, Companion.CACHE_POSITIONS, Companion.ENCODER_MASK
        positional = {inputs[name] for name in ports.with_role(*roles)}
        textual = {self._ids, *(inputs[cache.past] for cache in self._carried)}
        # These are the caches, and all that is computed from them on the way to attention's result.
        cached = {t for name, t in inputs.items() if name not in ports.companions} - textual
        for node in self._model.graph.nodes:
            if node in self._readers:
                textual.update(node.outputs)
            elif self._counts_mask(node) or self._has_batch_sizes(node):
                continue
            elif isinstance(node.layer, layers.ShapeOf):
                if node.operands[0] in positional or node.operands[0] in cached:
                    positional.update(node.outputs)
            else:
                # A result is of the first of these kinds that any of its operands has.
                for kind in (cached, textual, positional):
                    if not kind.isdisjoint(node.operands):
                        kind.update(node.outputs)
                        break
        return positional

    def _counts_mask(self, node: Node) -> bool:
        """Return whether the node sums each row of the mask, which gives the items' lengths."""
        is_sum = getattr(node.layer, "reduction", None) is layers.Reduction.SUM
        if not is_sum or node.inputs[0] not in self._masks:
            return False
        axes = node.input(1)
        return axes is not None and axes.value is not None and axes.ints in ((1,), (-1,))

    def _has_batch_sizes(self, node: Node) -> bool:
        """Return whether the node gives only sizes that the token ids have too."""
        if len(node.outputs) != 1 or (sizes := node.output.sizes) is None:
            return False
        return all(isinstance(size, int) or size in self._ids.shape for size in sizes.flat)

    def _operands_to_copy(self, node: Node) -> list[Tensor]:
        if reader := self._readers.get(node):
            return [*filter(None, (reader.query, reader.key.new, reader.value.new, reader.sinks))]
        if self._counts_mask(node) or self._has_batch_sizes(node):
            return []
        return [tensor for tensor in node.operands if tensor not in self._positional]

    def paged(self) -> PagedModel:
        net, ports = self._net, self._model.ports
        self._add_inputs(Symbol("items") if self._is_batched else 1)
        for node in self._nodes:
            net.sources = node.sources
            self._copy(node)
        logits, *carried = map(self._copy_of, self._outputs)
        wanted = net.input(WANTED, TensorInfo(INT64, (Symbol(),)))
        logits = net.take(logits, wanted) if self._is_flat else last_logits(net, logits)
        graph, tables = net.finish([logits, *carried]), list(self._tables.values())
        graph.inputs = [*(tensor for tensor in graph.inputs if tensor not in tables), *tables]
        editor = GraphEditor(graph, net.evaluate, self._options)
        editor.sweep(taking_first(wanted))
        editor.sweep(*rounding(center_weights, *self._screening()))
        is_measured = any(reader.is_spelled_out for reader in self._readers.values())
        names = [ports.logits, *(cache.present for cache in self._carried)]
        return PagedModel(
            **self._model.fields_with(graph, names),
            pools=[cache.past for cache in self._pools if cache.new],
            cross_pools=[cache.past for cache in self._pools if not cache.new],
            carried=self._carried,
            is_batched=self._is_batched,
            is_flat=self._is_flat,
            by_position=self._example.function([tensor for tensor, _ in self._tables]),
            has_measured_masks=is_measured,
        )

    @cached_property
    def _is_float16(self) -> bool:
        """Return whether this is an encoder-decoder that was published in float16, as Whisper was.

        Its tokens may then read fewer bytes, in ways that move a logit less than float16 does.
        """
        has_head = bool(self._model.ports.cross_inputs and self._weights)
        return has_head and is_widened_float16(self._weights[-1])

    def _screening(self) -> list[Rule]:
        sizes = [prod(weights.static_shape) for weights in self._weights]
        pays = self._is_float16 and sizes[-1] >= _LEAST_SCREENED_SHARE * sum(sizes)
        return [screening(self._weights[-1])] if pays else []

    def _couples_items(self, node: Node) -> bool:
        """Return whether the node reduces the whole batch, or must quantize it by one scale."""
        if isinstance(node.layer, layers.Reduce):
            has_items = (node.operands[0].info.shape or ())[:1] == self._ids.shape[:1]
            return has_items and 0 in node.mixed_axes
        if getattr(node.layer, "dynamic", None) is layers.Dynamic.PER_TENSOR:
            return self._options.exact or not isinstance(node.layer, layers.FullyConnected)
        return isinstance(node.layer, layers.DynamicQuantize)

    def _add_inputs(self, items: Dim) -> None:
        net, ports, inputs = self._net, self._model.ports, self._model.inputs
        shape = items, 1 if self._is_flat else self._ids.shape[1]
        ids = self._copies[self._ids] = net.input(ports.ids, self._ids.info._replace(shape=shape))
        for names in (SELF, CROSS) if ports.cross_inputs else (SELF,):
            self._paging[names] = names.add_to(net, items)
        for cache in self._carried:
            sizes = (items if at == cache.batch_axis else n for at, n in enumerate(cache.shape))
            past = inputs[cache.past]
            self._copies[past] = net.input(cache.past, past.info._replace(shape=tuple(sizes)))
        steps = net.size_of(ids, 1)
        starts = net.unsqueeze(net.minus(self._paging[SELF][0], steps), 1)
        for name in ports.with_role(Companion.POSITIONS, Companion.ZEROS):
            role, info = ports.companions[name], inputs[name].info
            example = role.value_for(info, 0, 1)
            if role is Companion.POSITIONS:
                value = net.cast(net.plus(starts, net.count_up(steps)), info.dtype)
            else:
                value = constant(example)
            if example.ndim >= 2:
                value = net.expand(value, *example.shape[:-2], net.shape_of(ids))
            self._copies[inputs[name]] = value

    def _copy_of(self, tensor: Tensor) -> Tensor:
        if tensor.value is None and tensor not in self._copies:
            raise UnsuitableError  # Something other than attention reads a cache.
        return self._copies.get(tensor, tensor)

    def _copy(self, node: Node) -> None:
        net, copies = self._net, self._copies
        if reader := self._readers.get(node):
            copies[node.output] = net.narrowed(self._attention(reader), node.output.dtype)
        elif self._counts_mask(node):
            lengths = net.unsqueeze(self._paging[SELF][0], *range(1, node.output.rank))
            copies[node.output] = net.cast(lengths, node.output.dtype)
        elif self._has_batch_sizes(node):
            ids, shape = copies[self._ids], self._ids.shape
            sizes = (
                size if isinstance(size, int) else net.size_of(ids, shape.index(size))
                for size in node.output.dims
            )
            value = net.add(layers.Reshape(), net.sizes(*sizes), ints(node.output.static_shape))
            copies[node.output] = net.cast(value, node.output.dtype)
        else:
            operands = {
                tensor: self._table(tensor, node)
                if tensor in self._positional
                else self._copy_of(tensor)
                for tensor in node.operands
            }
            copy_node(net, replace(node, layer=self._by_item(node.layer)), operands)
            copies.update((tensor, operands[tensor]) for tensor in node.outputs)

    def _by_item(self, layer: Layer) -> Layer:
        """Give each token its own scale, as it has when it is decoded alone."""
        is_dynamic = getattr(layer, "dynamic", None) is layers.Dynamic.PER_TENSOR
        if is_dynamic and isinstance(layer, layers.FullyConnected) and not self._options.exact:
            return replace(layer, dynamic=layers.Dynamic.PER_ROW)
        return layer

    def _table(self, tensor: Tensor, reader: Node) -> Tensor:
        """Return an input that has a positional tensor's value for each item."""
        if not (self._is_flat and isinstance(reader.layer, layers.Elementwise)):
            raise UnsuitableError
        shape, result = self._example.shape(tensor), self._example.shape(reader.output)
        others = [self._copies[x].shape for x in reader.operands if x in self._copies]
        has_items = any(len(one) == len(result) > 0 and _is_free(one) for one in others)
        if not has_items or result[0] != 1 or shape != self._example.shape(tensor, POSITION + 1):
            raise UnsuitableError
        if (key := (tensor, len(result))) not in self._tables:
            aligned = (1,) * (len(result) - len(shape)) + shape
            info = tensor.info._replace(shape=(self._copies[self._ids].shape[0], *aligned[1:]))
            self._tables[key] = self._net.input(f"by position {len(self._tables)}", info)
        return self._tables[key]

    def _attention(self, reader: CacheReader) -> Tensor:
        net, query = self._net, self._net.widened(self._copy_of(reader.query))
        lengths, *blocks = self._paging[SELF if reader.layer.is_causal else CROSS]
        items, sinks = net.size_of(lengths, 0), reader.sinks and self._copy_of(reader.sinks)
        key, value = self._pool(reader.key), self._pool(reader.value)
        if not reader.is_spelled_out:
            return net.add(reader.layer, query, key, value, lengths, sinks, *blocks, None)
        if self._reads_whole_pieces(reader):
            return net.add(reader.layer, query, key, value, lengths, None, *blocks, reader.bias)
        if not (self._is_flat and _is_free(query.shape)):
            raise UnsuitableError
        # The file may have merged the heads with the batch, or with the rows of a matrix.
        outer, *inner = self._example.shape(reader.last.output)
        heads = outer * prod(inner[:-1])
        query = net.reshape(query, items, heads, 1, key.static_size(3))
        result = net.add(reader.layer, query, key, value, lengths, None, *blocks, reader.bias)
        return net.reshape(result, net.times(items, outer), *inner)

    def _reads_whole_pieces(self, reader: CacheReader) -> bool:
        """Return whether spelled-out attention can keep its time axis, in a graph that is not flat.

        A merged decoder's cannot, since its branch with a past may be right only for one token.
        """
        is_merged = self._model.ports.with_role(Companion.USES_CACHE)
        if self._is_flat or is_merged or not reader.layer.is_causal:
            return False
        # The query and the result must both be [batch, heads, tokens, size].
        query, result = map(self._example.shape, (reader.query, reader.last.output))
        has_axes = len(query) == len(result) == 4 and query[::2] == result[::2] == (1, 1)
        return has_axes and reader.query.shape[1] == result[1]

    def _pool(self, cache: WholeCache) -> Tensor:
        """Return the pool that stands for a cache, once the new keys or values are in it."""
        if cache in self._pools:
            return self._pools[cache]
        net, ports, past = self._net, self._model.ports, self._model.inputs[cache.past]
        shape = next((x.shape for x in ports.caches if x.past == cache.past), past.shape)
        heads, size = shape[1], shape[-1]
        is_float = past.dtype == FLOAT32 or is_16_bit_float(past.dtype)
        if not (is_float and isinstance(heads, int) and isinstance(size, int)):
            raise UnsuitableError
        dtype = _FLOAT16 if past.dtype == FLOAT32 and self._may_narrow(cache) else past.dtype
        pool = net.input(cache.past, TensorInfo(dtype, (heads, Symbol(), BLOCK_TOKENS, size)))
        if cache.new:
            new = net.reshape(self._copy_of(cache.new), 0, heads, 0, size)
            pool = net.add(PagedAppend(), pool, new, *self._paging[SELF])
        self._pools[cache] = pool
        return pool

    def _may_narrow(self, cache: WholeCache) -> bool:
        """Return whether the model rounds at least as much as a float16 cache does."""
        is_quantized = any(weights.quantization for weights in self._weights)
        is_rounded = is_quantized or self._options.int16 or (self._is_float16 and not cache.new)
        return is_rounded and not self._options.exact


def _is_free(shape: Shape) -> bool:
    """Return whether the first axis can count the items, which it cannot if the file fixes it."""
    return isinstance(shape[0], Symbol)
