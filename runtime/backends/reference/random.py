"""This workload draws random numbers with NumPy's default generator."""

from collections.abc import Callable
from itertools import count

import numpy as np

from ...network import Array, Node
from ...network.layers.random import Random
from ...options import Options
from .registry import specialization


@specialization(Random)
def random(node: Node, options: Options) -> Callable[[Array], Array]:
    """Give each run its own generator, so threads share none and forked children draw apart."""
    layer = node.layer
    assert isinstance(layer, Random)
    precision = np.float64 if layer.to == np.float64 else np.float32
    runs = count()

    def run(shape: Array) -> Array:
        generator = np.random.default_rng(None if layer.seed is None else [layer.seed, next(runs)])
        draw = generator.standard_normal if layer.normal else generator.random
        return np.asarray(draw(shape.tolist(), precision), layer.to)

    return run
