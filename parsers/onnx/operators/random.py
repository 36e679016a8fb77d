"""Converts the random operators into arithmetic on standard normal or uniform draws.

The standard does not fix the generator, so the numbers differ between engines.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ....runtime.network import Builder, DType, Tensor, ints, layers
from ....runtime.network.layers import Function, Op
from ....runtime.network.layers.random import Random
from ..registry import operator
from ..tensors import to_dtype


def _draw(net: Builder, normal: bool, shape: Tensor, dtype: DType, seed: float | None) -> Tensor:
    bits = None if seed is None else int(np.float32(seed).view(np.uint32))
    return net.add(Random(normal, dtype, bits), shape)


def _normal(*, mean: float = 0.0, scale: float = 1.0) -> tuple[float, float]:
    return scale, mean


def _uniform(*, low: float = 0.0, high: float = 1.0) -> tuple[float, float]:
    return high - low, low


def _register(name: str, spread: Callable[..., tuple[float, float]]) -> None:
    """Register an operator and its Like form.

    `spread` gives a standard draw's factor and offset.
    """

    def drawn(net: Builder, shape: Tensor, to: DType, seed: float | None, **rest: float) -> Tensor:
        factor, offset = spread(**rest)
        return net.plus(
            net.times(_draw(net, spread is _normal, shape, to, seed), factor), offset or None
        )

    @operator(name, shares=(spread,))
    def of_shape(
        net: Builder,
        *,
        shape: Sequence[int],
        dtype: int = 1,
        seed: float | None = None,
        **rest: float,
    ) -> Tensor:
        return drawn(net, ints(shape), to_dtype(dtype), seed, **rest)

    @operator(name + "Like", shares=(spread,))
    def like(
        net: Builder, x: Tensor, *, dtype: int = 0, seed: float | None = None, **rest: float
    ) -> Tensor:
        return drawn(net, net.shape_of(x), to_dtype(dtype) if dtype else x.dtype, seed, **rest)


_register("RandomNormal", _normal)
_register("RandomUniform", _uniform)


@operator("Bernoulli")
def bernoulli(net: Builder, x: Tensor, *, dtype: int = 0, seed: float | None = None) -> Tensor:
    wide = np.dtype(np.float64)
    hits = net.binary(Op.LESS, _draw(net, False, net.shape_of(x), wide, seed), net.cast(x, wide))
    return net.cast(hits, to_dtype(dtype) if dtype else x.dtype)


@operator("Multinomial")
def multinomial(
    net: Builder, x: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Tensor:
    """Sample by the Gumbel-max trick: the largest logit plus noise is a draw from the softmax."""
    shape = net.sizes(net.size_of(x, 0), sample_size, net.size_of(x, 1))
    wide = np.dtype(np.float64)
    waits = net.unary(Function.NEG, net.unary(Function.LOG, _draw(net, False, shape, wide, seed)))
    noisy = net.minus(net.unsqueeze(net.cast(x, wide), 1), net.unary(Function.LOG, waits))
    return net.add(layers.ArgExtreme(True, 2, index_type=to_dtype(dtype)), noisy)
