"""The stages that are the same for every backend."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeAlias

import numpy as np

from ..backends.reference import evaluate
from ..memory.owners import allow_for_weights, place_of
from ..network import Array, Builder, Graph, Model, Node, Shape, layers
from ..network.limits import enforcing
from ..network.packed import FEWEST_PACKED, PackedInt4
from ..options import Options

Parse: TypeAlias = Callable[[Builder], Model]


def prepare(
    parse: Parse,
    options: Options,
    shapes: Mapping[str, Shape] | None = None,
    will_run: bool = False,
) -> Model:
    """Parse and optimize. With `will_run`, no later write to the files can reach the model."""
    from ..optimizer import optimize  # a network from the cache does without

    fold = partial(evaluate, options=options)
    # A file's numbers may overflow. As in a run, that gives infinities and no warning.
    with enforcing(options.limits), np.errstate(all="ignore"):
        model = parse(Builder(fold, shapes, will_run))
        if options.optimize:
            allow_for_weights("folded_bytes", model.graph)
            model.graph = optimize(model.graph, fold, options)
        if options.half_precision:
            from .half_precision import round_to_half

            round_to_half(model.graph)
        if options.optimize:
            _pack_codes(model.graph)
    return model


def _multiplies_floats(node: Node) -> bool:
    return isinstance(node.layer, layers.FullyConnected) and node.operands[0].is_float32


def _pack_codes(graph: Graph) -> None:
    """For weights of 4 bits that only fully connected layers on floats read."""
    packed: dict[int, tuple[Array, PackedInt4 | None]] = {}  # tensors may share their codes
    for tensor in graph.weights_of(_multiplies_floats):
        value = tensor.value
        if (
            value is None
            or not tensor.quantization
            or place_of(tensor)
            or value.size < FEWEST_PACKED
        ):
            continue
        _, codes = packed.get(id(value)) or packed.setdefault(
            id(value), (value, PackedInt4.of(value))
        )
        if codes:
            tensor.value, tensor.info = codes.as_array(), tensor.info._replace(dtype=codes.dtype)
