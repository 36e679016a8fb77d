"""Converts the operators that draw random numbers."""

from math import prod

import numpy as np

from ....runtime.network import FLOAT32, INT32, Tensor, ints, layers, require
from ....runtime.network.layers import Op, Reduction
from ....runtime.network.layers.indexing import Cumulative
from ....runtime.network.layers.random import Random
from ....runtime.network.layers.random_bits import RandomBits
from ..operation import Operation
from .registry import builtin

_DEFAULT, _PHILOX, _THREEFRY = range(3)


def _draw(op: Operation, normal: bool, shape: Tensor, seed: int, seed2: int) -> Tensor:
    combined = (seed % 2**64) << 64 | seed2 % 2**64
    return op.add(Random(normal, FLOAT32, combined or None), shape)


@builtin("RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM")
def random(op: Operation, shape: Tensor, *, seed: int = 0, seed2: int = 0) -> Tensor:
    return _draw(op, op.entry.name != "RANDOM_UNIFORM", op.vector(shape), seed, seed2)


@builtin("MULTINOMIAL")
def multinomial(
    op: Operation, logits: Tensor, count: Tensor, *, seed: int = 0, seed2: int = 0
) -> Tensor:
    """Draw classes by inverse transform sampling."""
    require(logits.rank == 2, "it takes a row of logits for each item")
    net = op.net
    shares = op.unsqueeze(op.add(layers.Softmax(), logits), 1)
    bounds = op.add(Cumulative(), shares, ints(2))
    uniform = _draw(op, False, op.join([op.size(logits, 0), op.vector(count), 1]), seed, seed2)
    # A point lies above 0 and at most at the total, so a class with no share is never drawn.
    above_zero = net.unary(layers.Function.LINEAR, uniform, -1.0, 1.0)
    points = net.times(above_zero, op.slice(bounds, 2, -1))
    passed = op.cast(net.binary(Op.LESS, bounds, points), INT32)
    return net.reduce(Reduction.SUM, passed, [2], keep=False)


@builtin("STABLEHLO_RNG_BIT_GENERATOR")
def rng_bit_generator(op: Operation, state: Tensor, *, algorithm: int = _DEFAULT) -> list[Tensor]:
    require(algorithm in (_DEFAULT, _PHILOX, _THREEFRY), "its algorithm is unknown")
    require(len(op.outputs) == 2, "it must give a state and the bits")
    dtype, shape = op.outputs[1].dtype, op.graph.subgraph.tensor(op.entry.outputs[1]).shape
    require(dtype.kind in "iu" and dtype.itemsize >= 4, "it gives integers of 32 or 64 bits")
    require(min(shape, default=0) >= 0, "its output needs a fixed shape")
    width = dtype.itemsize // np.dtype(np.uint32).itemsize
    layer = RandomBits(algorithm == _THREEFRY, prod(shape) * width)
    later, words = op.net.add_many(layer, state)
    grouped = op.reshape(words, [*shape, width] if width > 1 else shape)
    return [later, op.add(layers.Bitcast(dtype), grouped)]
