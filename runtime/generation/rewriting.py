"""Rewrites a decoder for one sequence whose caches grow in place.

The mask and each such cache are first computed from one new input, the number of tokens so far,
which keeps the network's meaning. Rules then remove what reads them whole. Where none is left, no
shape depends on that number, and a token needs no plan of its own.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..network import (
    INT64,
    Builder,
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
from ..optimizer.editor import GraphEditor, Replacement, rule
from ..options import Options
from .ports import MASK, Cache, DecoderPorts

PAST_LENGTH = "tokens so far"
_HALF = np.dtype(np.float16)


@dataclass(eq=False, kw_only=True)
class Rewritten(Model):
    """Its outputs are the last token's logits, then the caches that do not grow in place."""

    ports: DecoderPorts
    in_place: set[str]


def rewrite(model: Model, ports: DecoderPorts, net: Builder, options: Options) -> Rewritten:
    network = model.graph
    GraphEditor(network, net.evaluate, options).sweep(_join_before_widening)
    inputs = dict(zip(model.input_names, network.inputs, strict=True))
    outputs = dict(zip(model.output_names, network.outputs, strict=True))
    net = net.nested()
    past = net.input(PAST_LENGTH, TensorInfo(INT64, ()))
    total = net.plus(past, net.size_of(inputs[ports.ids], 1))
    if mask := inputs.pop(MASK, None):
        _define(net, mask, net.expand(constant(1, mask.dtype), 1, total))
    growing = {
        cache.past: outputs[cache.present]
        for cache in ports.caches
        if _grows(cache, inputs, outputs)
    }
    narrows, buffers = not options.exact and _is_quantized(model), {}
    for name, present in growing.items():
        old, (batch, heads, _, size) = inputs[name], inputs[name].shape
        is_narrow = narrows and old.is_float32 and _only_attended(model, present)
        info = TensorInfo(_HALF if is_narrow else old.dtype, (batch, heads, Symbol(), size))
        inputs[name] = buffers[old] = net.input(name, info)
        _define(net, old, net.cast(net.cut(buffers[old], 2, 0, past), old.dtype))
    network.nodes, net.nodes = [*net.nodes, *network.nodes], []
    logits, kept = (
        outputs[ports.logits],
        [cache.present for cache in ports.caches if cache.past not in growing],
    )
    net.sources = logits.producer.sources if logits.producer else ()
    logits = logits if len(logits.info.shape or ()) == 2 else net.cut(logits, 1, -1)
    network.nodes += net.nodes
    network.inputs, network.outputs = (
        [*inputs.values(), past],
        [logits, *map(outputs.__getitem__, kept)],
    )
    presents = set(growing.values())

    @rule(Append, layers.Concat)
    def grow_in_place(graph: GraphEditor, node: Node, layer: Layer) -> Replacement:
        if node.output not in presents or not layer.pure:
            return None
        if isinstance(layer, Append):
            new, starts, _, old = node.operands
            buffer = buffers[old]
            return graph.add(AppendInPlace(), graph.cast(new, buffer.dtype), starts, None, buffer)
        old, new = node.operands
        grown = graph.add(AppendInPlace(), new, graph.sizes(past), None, buffers[old])
        return graph.cut(grown, 2, 0, total)

    @rule(layers.ShapeOf, layers.Reduce)
    def count_mask(graph: GraphEditor, node: Node, layer: Layer) -> Replacement:
        if node.inputs[0] is not mask:
            return None
        if not isinstance(layer, layers.Reduce):
            return graph.sizes(1, total)
        axes = node.input(1)
        if (
            layer.reduction is not layers.Reduction.SUM
            or not axes
            or axes.ints not in ((1,), (-1,))
        ):
            return None
        return graph.cast(
            graph.add(layers.Reshape(), total, ints([1] * node.output.rank)), node.output.dtype
        )

    GraphEditor(network, net.evaluate, options).sweep(grow_in_place, count_mask)
    names = {"input_names": [*inputs, PAST_LENGTH], "output_names": [ports.logits, *kept]}
    fields: dict[str, Any] = vars(model) | names | {"overridable": {}}
    return Rewritten(**fields, ports=ports, in_place=set(growing))


@rule(layers.Concat)
def _join_before_widening(graph: GraphEditor, node: Node, layer: Layer) -> Replacement:
    """An operator that computes in float32 joins its float16 cache in that type too."""
    casts = [x.producer for x in node.operands if x.producer and _is_cast(x.producer)]
    parts = [cast.operands[0] for cast in casts if cast.operands[0].dtype == _HALF]
    back = [one.output for one in graph.readers(node.output) if _is_cast(one)]
    if len(parts) < len(node.operands) or [x.dtype for x in back] != [_HALF]:
        return None
    joined = graph.add(layer, *parts)
    return {back[0]: joined, node.output: graph.cast(joined, node.output.dtype)}


def _is_cast(node: Node) -> bool:
    return isinstance(node.layer, layers.Cast) and node.layer.implicit


def _define(net: Builder, old: Tensor, new: Tensor) -> None:
    """The last node makes what was an input."""
    node = net.nodes[-1]
    assert node.output is new
    node.outputs, old.producer = [old], node


def _grows(cache: Cache, inputs: dict[str, Tensor], outputs: dict[str, Tensor]) -> bool:
    """Whether the output is the input with the new heads after it."""
    past, node = inputs[cache.past], outputs[cache.present].producer
    if node is None or cache.axis != 2 or len(cache.shape) != 4:
        return False
    if isinstance(node.layer, Append):
        return node.inputs[3] is past and node.inputs[2] is not None
    joins = isinstance(node.layer, layers.Concat) and node.layer.axis in (2, -2)
    return joins and len(node.inputs) == 2 and node.inputs[0] is past


def _is_quantized(model: Model) -> bool:
    return any(
        isinstance(node.layer, layers.Product) and node.operands[1].quantization
        for node in model.graph.nodes
    )


def _only_attended(model: Model, present: Tensor) -> bool:
    readers = [node for node in model.graph.nodes if present in node.inputs]
    is_appended = present.producer is not None and isinstance(present.producer.layer, Append)
    return is_appended and all(isinstance(node.layer, CausalAttention) for node in readers)
