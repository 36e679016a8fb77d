"""The stages of loading that every backend shares: parse, transform and optimize.

A transform is a named change that a tool needs before the optimizer runs, such as adding watches
for a trace. All stages edit one graph in place, so a plain load keeps no second copy of anything.
A tool that needs several graphs of one file makes a `ParsedModel`, and each stage then gets a copy.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from ..backends.reference import evaluate
from ..memory.owners import allow_for_weights, file_region_of
from ..network import Builder, Graph, Model, Node, Shape, Tensor, Value, layers
from ..network.file_tensors import record_origins
from ..network.file_weights import FileWeights
from ..network.layers.deferred import Deferred
from ..network.lazy import Constant
from ..network.limits import enforcing
from ..network.packed import FEWEST_PACKED, PackedInt4
from ..optimizer import optimize
from ..options import Options

Parse: TypeAlias = Callable[[Builder], Model]
# A transform owns the model that it gets, and may edit it. The builder is for any new nodes.
Transform: TypeAlias = Callable[[Model, Builder], Model]

# Smaller constants are not worth reading from the file again for each copy.
_LEAST_REREAD_BYTES = 1 << 16


class ParsedModel:
    """A parsed model is the result of one parse, which serves as a `Parse` by giving out copies.

    It does not keep large constants that lie in a file as they are, but reads them again for each
    copy. So a network that is loaded from a copy still frees its weights as it packs them.
    """

    def __init__(self, parse: Parse, options: Options, will_run: bool = True) -> None:
        self._parse, self._options, self._will_run = parse, options, will_run
        self._has_rounded = False
        with _loading(options):
            # Callers may read this model, but must edit only a copy.
            self.model = parse(Builder(self._fold, None, will_run))
        record_origins(self.model)
        if will_run:  # Otherwise they are mapped, and take no memory.
            leave_weights_in_file(self.model.graph)

    def __call__(self, net: Builder) -> Model:
        if net.shapes or (net.will_run and not self._will_run):
            # A parser chooses layers by the inputs' sizes, and folds those into constants. So other
            # sizes need a new parse, as does a run of a model whose constants are only mapped.
            return _parse(self._parse, net)
        model = self.model.copy()
        for tensor in _constants(model.graph):
            if isinstance(tensor.value, FileWeights):
                tensor.value = tensor.value.array()
        return model

    def under(self, options: Options) -> "ParsedModel":
        """Return the model as it is parsed under other options, which is nearly always this one.

        Only the rounding of quantized layers reaches a parser. It matters if the parser has folded
        such a layer, or has deferred an operator that will evaluate one during a run.
        """
        nodes = self.model.graph.walk()
        defers = any(isinstance(node.layer, Deferred) and _is_quantized(node) for node in nodes)
        if options.rounding is self._options.rounding or not (self._has_rounded or defers):
            return self
        return ParsedModel(self._parse, options, self._will_run)

    def _fold(self, node: Node, inputs: Sequence[Value]) -> list[Value]:
        self._has_rounded |= _is_quantized(node) and not node.layer.moves_data
        return evaluate(node, inputs, options=self._options)


def prepare(
    parse: Parse,
    options: Options,
    shapes: Mapping[str, Shape] | None = None,
    will_run: bool = False,
    transforms: Sequence[Transform] = (),
) -> Model:
    """Parse a model, apply the transforms in order, and optimize it.

    `shapes` replaces the declared shapes of the named inputs. With `will_run`, no later write to
    the model's files can reach the result.
    """
    fold = partial(evaluate, options=options)
    with _loading(options):
        model = _parse(parse, Builder(fold, shapes, will_run))
        for transform in transforms:
            model = transform(model, Builder(fold))
        if options.seed is not None:
            _seed_random_layers(model.graph, options.seed)
        if options.optimize:
            allow_for_weights("folded_bytes", model.graph)
            model.graph = optimize(model.graph, fold, options)
        if options.half_precision:
            from .half_precision import round_to_half

            round_to_half(model.graph)
        if options.optimize:
            _pack_int4_weights(model.graph)
    return model


def leave_weights_in_file(graph: Graph) -> None:
    """Free the large constants that can be read again, in a graph that is kept but not run."""
    for tensor in _constants(graph):
        region = file_region_of(tensor)
        if region and region.size >= _LEAST_REREAD_BYTES:
            tensor.value = FileWeights(region)


@contextmanager
def _loading(options: Options) -> Iterator[None]:
    # A file's numbers may overflow. As in a run, that gives infinities and no warning.
    with enforcing(options.limits), np.errstate(all="ignore"):
        yield


def _parse(parse: Parse, net: Builder) -> Model:
    model = parse(net)
    if not isinstance(parse, ParsedModel):
        record_origins(model)
    return model


def _seed_random_layers(graph: Graph, seed: int) -> None:
    """Give each random layer that has no seed a different one."""
    from ..network.layers.random import Random

    seeds = np.random.default_rng(seed % 2**64)
    for node in graph.walk():
        if isinstance(node.layer, Random) and node.layer.seed is None:
            node.layer = replace(node.layer, seed=int(seeds.integers(2**63)))


def _constants(graph: Graph) -> set[Tensor]:
    return {tensor for node in graph.walk() for tensor in node.operands if tensor.value is not None}


def _is_quantized(node: Node) -> bool:
    return any(tensor.quantization for tensor in (*node.operands, *node.outputs))


def _multiplies_floats(node: Node) -> bool:
    return isinstance(node.layer, layers.FullyConnected) and node.operands[0].is_float32


def _pack_int4_weights(graph: Graph) -> None:
    """Store two values to a byte in 4-bit weights that only float fully connected layers read."""
    # Tensors may share an array. Each is kept here, so that no other array can take its id.
    packed: dict[int, tuple[Constant, PackedInt4 | None]] = {}
    for tensor in graph.weights_of(_multiplies_floats):
        value = tensor.value
        if value is None or value.size < FEWEST_PACKED:
            continue
        if not tensor.quantization or file_region_of(tensor):
            continue
        if id(value) not in packed:
            packed[id(value)] = value, PackedInt4.of(value)
        if int4 := packed[id(value)][1]:
            tensor.value, tensor.info = int4, tensor.info._replace(dtype=int4.dtype)
