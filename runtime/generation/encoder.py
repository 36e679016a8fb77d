"""Runs an encoder, and computes the keys and values of cross attention once for each input.

An export computes those within its decoder for the first token. That part is cut out as a network
of its own, the projection, so the decoder for later tokens can serve the first one too.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..execution.loaded_network import LoadedNetwork
from ..network import Array, Builder, Model, Symbol, TensorInfo, constant
from ..network.layers.attention import PagedAppend
from ..network.subgraphs import copy_node
from ..options import Options
from .example import nodes_behind
from .paging import CROSS
from .ports import Companion, DecoderPorts, EncoderPorts, NoDecoderError, PortReader
from .rewriting import keep_outputs, take_branch

_ENCODED = "encoded"


@dataclass(eq=False)
class EncoderInput:
    """This is one input of an encoder. The sequences that are decoded from it share its results."""

    feeds: Mapping[str, Any]
    tokens: Sequence[int] = ()  # A text has these.
    # The decoder keeps here what it has computed from the input.
    results: Any = field(default=None, repr=False)


@dataclass(frozen=True)
class KeepEncoded:
    """This transform drops all of an encoder's outputs but the one that the decoder reads."""

    read_ports: Callable[[Model], EncoderPorts]

    def __call__(self, model: Model, net: Builder) -> Model:
        keep_outputs(model, [self.read_ports(model).encoded])
        return model


@dataclass(frozen=True)
class CutOutProjection:
    """This transform leaves only what computes the `cross_inputs` of a decoder with these ports.

    Those that have `pools` are written into them, and are no outputs.
    """

    read_ports: PortReader
    options: Options
    ports: DecoderPorts
    pools: Mapping[str, TensorInfo]

    def __call__(self, model: Model, net: Builder) -> Model:
        ports, names = self.read_ports(model), self.ports.cross_inputs
        if ports.encoded is None or len(ports.cross_outputs) != len(names):
            raise NoDecoderError("its first decoder must give the keys and values of the encoder")
        keep_outputs(model, ports.cross_outputs)
        take_branch(model, ports, False, net, self.options)
        inputs = dict(zip(model.input_names, model.graph.inputs, strict=True))
        info = inputs[ports.encoded].info
        shape = (1, *(info.shape or (1, Symbol(), Symbol()))[1:])
        encoded = net.input(_ENCODED, info._replace(shape=shape))
        # The other inputs can only lend their sizes, so they are those of one first token.
        copies = {inputs[ports.encoded]: encoded}
        copies[inputs[ports.ids]] = constant([[0]], inputs[ports.ids].dtype)
        for cache in ports.caches:
            copies[inputs[cache.past]] = constant(np.zeros(cache.shape, inputs[cache.past].dtype))
        for name, role in ports.companions.items():
            value = constant(role.value_for(inputs[name].info, 0, 1, 1))
            is_long = role is Companion.ENCODER_MASK
            copies[inputs[name]] = (
                net.expand(value, 1, net.size_of(encoded, 1)) if is_long else value
            )
        for node in nodes_behind(model.graph, model.graph.outputs, lambda node: node.operands):
            copy_node(net, node, copies)
        results = {n: copies.get(t, t) for n, t in zip(names, model.graph.outputs, strict=True)}
        if self.pools:
            paging = CROSS.add_to(net, 1)
            for name, info in self.pools.items():
                pool = net.input(name, info)
                new = net.reshape(results[name], 1, pool.static_size(0), -1, pool.static_size(3))
                net.add(PagedAppend(), pool, new, *paging)
            results = {}
        graph = net.finish(list(results.values()))
        return Model(graph, model.format, [t.name for t in graph.inputs], list(results))


class Encoder:
    def __init__(self, network: LoadedNetwork, projection: LoadedNetwork | None) -> None:
        self.network, self._projection = network, projection

    def encode(self, given: EncoderInput) -> Array:
        """Return the encoder's output, as [1, positions, features]."""
        (encoded,) = self.network.run(given.feeds).values()
        return np.asarray(encoded)

    def project(self, encoded: Array, paging: Mapping[str, Array] | None = None) -> dict[str, Any]:
        """Return the keys and values of cross attention, or write them into the given pools."""
        feeds = {_ENCODED: encoded, **(paging or {})}
        return self._projection.run(feeds) if self._projection else {}
