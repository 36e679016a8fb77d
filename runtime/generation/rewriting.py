"""The transform that rewrites a decoder for one sequence, whose KV caches grow in place.

An exported decoder takes each cache whole and gives a longer copy, so every token would copy all
the earlier ones. Here the mask and each such cache are first computed from one new input, the
number of tokens so far, which keeps the graph's meaning. Rules then remove what reads them whole.
Where no such reader is left, no shape depends on that number, and a token needs no plan of its own.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..network import (
    INT64,
    Builder,
    Graph,
    Layer,
    Model,
    Node,
    Symbol,
    Tensor,
    TensorInfo,
    constant,
    ints,
    layers,
)
from ..network.layers.attention import Append, AppendInPlace, CausalAttention
from ..optimizer.editor import GraphEditor, Replacement, Rule, rule
from ..options import Options
from .ports import MASK, Cache, DecoderPorts, decoder_ports

PAST_LENGTH = "tokens so far"
_FLOAT16 = np.dtype(np.float16)


@dataclass(eq=False, kw_only=True)
class Rewritten(Model):
    """A rewritten model gives the last token's logits, then each cache that is not `in_place`."""

    ports: DecoderPorts
    # These name the inputs that have spare room, which a run writes its new keys or values into.
    in_place: set[str]


@dataclass(frozen=True)
class GrowCachesInPlace:
    """This transform prepares a decoder for generation. It refuses any other model."""

    options: Options

    def __call__(self, model: Model, net: Builder) -> Rewritten:
        graph, ports = model.graph, decoder_ports(model)
        GraphEditor(graph, net.evaluate, self.options).sweep(_join_before_widening)
        inputs = dict(zip(model.input_names, graph.inputs, strict=True))
        outputs = dict(zip(model.output_names, graph.outputs, strict=True))
        growing = {c.past: outputs[c.present] for c in ports.caches if _grows(c, inputs, outputs)}
        copied = [cache.present for cache in ports.caches if cache.past not in growing]

        # Compute the old inputs from the new ones, ahead of all the graph's nodes.
        past_length = net.input(PAST_LENGTH, TensorInfo(INT64, ()))
        total_length = net.plus(past_length, net.size_of(inputs[ports.ids], 1))
        if mask := inputs.pop(MASK, None):
            _define(net, mask, net.expand(constant(1, mask.dtype), 1, total_length))
        may_narrow = not self.options.exact and _is_quantized(graph)
        buffers: dict[Tensor, Tensor] = {}
        for name, present in growing.items():
            past = inputs[name]
            batch, heads, _, head_size = past.shape
            narrows = may_narrow and past.is_float32 and _is_only_attended(graph, present)
            dtype = _FLOAT16 if narrows else past.dtype
            buffer = net.input(name, TensorInfo(dtype, (batch, heads, Symbol(), head_size)))
            _define(net, past, net.cast(net.cut(buffer, 2, 0, past_length), past.dtype))
            inputs[name] = buffers[past] = buffer
        graph.nodes = [*net.nodes, *graph.nodes]
        graph.inputs = [*inputs.values(), past_length]

        logits = _last_logits(net.nested(), graph, outputs[ports.logits])
        graph.outputs = [logits, *(outputs[name] for name in copied)]
        GraphEditor(graph, net.evaluate, self.options).sweep(
            _appending_rule(set(growing.values()), buffers, past_length, total_length),
            _mask_rule(mask, total_length),
        )
        fields: dict[str, Any] = vars(model) | {
            "input_names": [*inputs, PAST_LENGTH],
            "output_names": [ports.logits, *copied],
            "overridable": {},
        }
        return Rewritten(**fields, ports=ports, in_place=set(growing))


def _last_logits(net: Builder, graph: Graph, logits: Tensor) -> Tensor:
    """Add a slice of the last position to the graph, so that the optimizer can skip the others."""
    if len(logits.info.shape or ()) == 2:
        return logits
    net.sources = logits.producer.sources if logits.producer else ()
    last = net.cut(logits, 1, -1)
    graph.nodes += net.nodes
    return last


def _appending_rule(
    presents: set[Tensor], buffers: dict[Tensor, Tensor], past_length: Tensor, total_length: Tensor
) -> Rule:
    """Return a rule that writes new keys and values into the buffer that stands for their cache."""

    @rule(Append, layers.Concat)
    def append_in_place(editor: GraphEditor, node: Node, layer: Layer) -> Replacement:
        if node.output not in presents or not layer.pure:
            return None
        if isinstance(layer, Append):
            new, starts, _, past = node.operands
            buffer = buffers[past]
            return editor.add(AppendInPlace(), editor.cast(new, buffer.dtype), starts, None, buffer)
        past, new = node.operands
        grown = editor.add(AppendInPlace(), new, editor.sizes(past_length), None, buffers[past])
        return editor.cut(grown, 2, 0, total_length)

    return append_in_place


def _mask_rule(mask: Tensor | None, total_length: Tensor) -> Rule:
    """Return a rule that takes the shape and the sum of the mask, all ones, from its length."""

    @rule(layers.ShapeOf, layers.Reduce)
    def count_mask(editor: GraphEditor, node: Node, layer: Layer) -> Replacement:
        if node.inputs[0] is not mask:
            return None
        if not isinstance(layer, layers.Reduce):
            return editor.sizes(1, total_length)
        axes = node.input(1)
        if layer.reduction is not layers.Reduction.SUM or not axes:
            return None
        if axes.ints not in ((1,), (-1,)):
            return None
        count = editor.add(layers.Reshape(), total_length, ints([1] * node.output.rank))
        return editor.cast(count, node.output.dtype)

    return count_mask


@rule(layers.Concat)
def _join_before_widening(editor: GraphEditor, node: Node, layer: Layer) -> Replacement:
    """Join a float16 cache in float16, where a parser has widened its whole operator to float32."""
    casts = [x.producer for x in node.operands if x.producer and _is_implicit_cast(x.producer)]
    parts = [cast.operands[0] for cast in casts if cast.operands[0].dtype == _FLOAT16]
    narrowed = [one.output for one in editor.readers(node.output) if _is_implicit_cast(one)]
    if len(parts) < len(node.operands) or [x.dtype for x in narrowed] != [_FLOAT16]:
        return None
    joined = editor.add(layer, *parts)
    return {narrowed[0]: joined, node.output: editor.cast(joined, node.output.dtype)}


def _is_implicit_cast(node: Node) -> bool:
    return isinstance(node.layer, layers.Cast) and node.layer.implicit


def _define(net: Builder, old: Tensor, new: Tensor) -> None:
    """Make the builder's last node, which gives `new`, compute the former input `old` instead."""
    node = net.nodes[-1]
    assert node.output is new
    node.outputs, old.producer = [old], node


def _grows(cache: Cache, inputs: dict[str, Tensor], outputs: dict[str, Tensor]) -> bool:
    """Return whether the cache's output is its input, followed by the new keys or values."""
    past, node = inputs[cache.past], outputs[cache.present].producer
    if node is None or cache.axis != 2 or len(cache.shape) != 4:
        return False
    if isinstance(node.layer, Append):
        return node.inputs[3] is past and node.inputs[2] is not None
    joins = isinstance(node.layer, layers.Concat) and node.layer.axis in (2, -2)
    return joins and len(node.inputs) == 2 and node.inputs[0] is past


def _is_quantized(graph: Graph) -> bool:
    return any(
        isinstance(node.layer, layers.Product) and node.operands[1].quantization
        for node in graph.nodes
    )


def _is_only_attended(graph: Graph, present: Tensor) -> bool:
    """Return whether only CausalAttention reads the cache, which it can do in float16."""
    readers = [node for node in graph.nodes if present in node.inputs]
    is_appended = present.producer is not None and isinstance(present.producer.layer, Append)
    return is_appended and all(isinstance(node.layer, CausalAttention) for node in readers)
