"""Random numbers. The standard does not fix the generator, so they differ between engines."""

from collections.abc import Sequence

import numpy as np

from ....runtime.network import Builder, DType, Tensor, ints, layers
from ....runtime.network.layers import Function, Op
from ....runtime.network.layers.random import Random
from ..compose import add, binary, cast, mul, shape_of, size_of, sizes, sub, unary, unsqueeze
from ..registry import operator
from ..tensors import to_dtype


def _draw(net: Builder, normal: bool, shape: Tensor, dtype: DType, seed: float | None) -> Tensor:
    bits = None if seed is None else int(np.float32(seed).view(np.uint32))
    return net.add(Random(normal, dtype, bits), shape)


@operator("RandomNormal")
def random_normal(
    net: Builder,
    *,
    shape: Sequence[int],
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    drawn = _draw(net, True, ints(shape), to_dtype(dtype), seed)
    return add(net, mul(net, drawn, scale), mean or None)


@operator("RandomNormalLike")
def random_normal_like(
    net: Builder,
    x: Tensor,
    *,
    dtype: int = 0,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    drawn = _draw(net, True, shape_of(net, x), to_dtype(dtype) if dtype else x.dtype, seed)
    return add(net, mul(net, drawn, scale), mean or None)


@operator("RandomUniform")
def random_uniform(
    net: Builder,
    *,
    shape: Sequence[int],
    dtype: int = 1,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    drawn = _draw(net, False, ints(shape), to_dtype(dtype), seed)
    return add(net, mul(net, drawn, high - low), low or None)


@operator("RandomUniformLike")
def random_uniform_like(
    net: Builder,
    x: Tensor,
    *,
    dtype: int = 0,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    drawn = _draw(net, False, shape_of(net, x), to_dtype(dtype) if dtype else x.dtype, seed)
    return add(net, mul(net, drawn, high - low), low or None)


@operator("Bernoulli")
def bernoulli(net: Builder, x: Tensor, *, dtype: int = 0, seed: float | None = None) -> Tensor:
    wide = np.dtype(np.float64)
    hits = binary(net, Op.LESS, _draw(net, False, shape_of(net, x), wide, seed), cast(net, x, wide))
    return cast(net, hits, to_dtype(dtype) if dtype else x.dtype)


@operator("Multinomial")
def multinomial(
    net: Builder, x: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Tensor:
    """The largest of the logits plus Gumbel noise is a draw from their softmax."""
    shape = sizes(net, size_of(net, x, 0), sample_size, size_of(net, x, 1))
    wide = np.dtype(np.float64)
    waits = unary(net, Function.NEG, unary(net, Function.LOG, _draw(net, False, shape, wide, seed)))
    noisy = sub(net, unsqueeze(net, cast(net, x, wide), 1), unary(net, Function.LOG, waits))
    return net.add(layers.ArgExtreme(True, 2, index_type=to_dtype(dtype)), noisy)
