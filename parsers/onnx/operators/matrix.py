"""Converts GEMM, matmul, Einsum, distances, the determinant and the inverse.

A Gemm with constant float weights becomes a fully connected layer, whose weights a backend can pack
at load.
"""

from math import inf
from string import ascii_letters
from typing import Any

import numpy as np

from ....runtime.network import FLOAT32, Builder, Tensor, layers, require
from ....runtime.network.layers import Function, Reduction
from ....runtime.network.layers.algebra import Determinant, Einsum, Inverse
from ....runtime.network.types import is_float
from ..registry import MICROSOFT, choice, operator
from .elementwise import activated


@operator("MatMul")
def matmul(net: Builder, a: Tensor, b: Tensor) -> Tensor:
    require(a.dtype == b.dtype, f"the inputs' types differ: {a.dtype} and {b.dtype}")
    return net.add(layers.MatMul(), a, b)


def is_weight(x: Tensor) -> bool:
    """Return whether a tensor is a constant, or will be folded into one."""
    while x.producer is not None and x.producer.layer.pure and len(x.producer.operands) == 1:
        x = x.producer.operands[0]
    return x.value is not None


def _scaled(net: Builder, x: Tensor, factor: float) -> Tensor:
    if is_float(x.dtype) or float(factor).is_integer():
        return net.times(x, factor)
    return net.times(net.cast(x, FLOAT32), factor)


@operator("Gemm")
def gemm(
    net: Builder,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
) -> Tensor:
    require(a.dtype == b.dtype, f"the inputs' types differ: {a.dtype} and {b.dtype}")
    a = net.swap_last(a) if trans_a else a
    c = _scaled(net, c, beta) if c is not None and beta else None
    if is_weight(b) and is_float(b.dtype):
        weights = b if trans_b else net.swap_last(b)
        require(weights.rank == 2, "it needs 2-d weights")
        units = weights.shape[0]
        if alpha == 1 and c is not None and c.info.shape in ((units,), (1, units)):
            bias = c if c.rank == 1 else net.reshape(c, -1)
            return net.add(layers.FullyConnected(), a, weights, bias)
        product = net.add(layers.FullyConnected(), a, weights)
    else:
        product = matmul(net, a, net.swap_last(b) if trans_b else b)
    product = _scaled(net, product, alpha)
    # A fractional alpha or beta has made one term of an integer sum a float.
    if c is not None and c.dtype != product.dtype:
        product, c = net.cast(product, FLOAT32), net.cast(c, FLOAT32)
    return net.cast(net.plus(product, c), a.dtype)


@operator(MICROSOFT + "FusedGemm", shares=(gemm,))
def fused_gemm(
    net: Builder,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attributes: Any,
) -> Tensor:
    parameters = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    given = {name: value for name, value in parameters.items() if value is not None}
    return activated(net, gemm(net, a, b, c, **attributes), activation, given)


@operator(MICROSOFT + "FusedMatMul", MICROSOFT + "TransposeMatMul")
def fused_matmul(
    net: Builder,
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
    trans_batch_a: int = 0,
    trans_batch_b: int = 0,
) -> Tensor:
    def arranged(x: Tensor, batch_follows: int, swapped: int) -> Tensor:
        x = net.move_axis(x, 0, -2) if batch_follows else x
        return net.swap_last(x) if swapped else x

    a, b = arranged(a, trans_batch_a, trans_a), arranged(b, trans_batch_b, trans_b)
    return net.times(matmul(net, a, b), alpha)


@operator("Det")
def determinant(net: Builder, x: Tensor) -> Tensor:
    return net.add(Determinant(), x)


@operator(MICROSOFT + "Inverse")
def inverse(net: Builder, x: Tensor) -> Tensor:
    return net.add(Inverse(), x)


def squared_distances(net: Builder, a: Tensor, b: Tensor) -> Tensor:
    """Return the squared distance from each row of a to each row of b, as |a|² + |b|² - 2ab.

    That is a small difference of large terms, so it is computed and returned in float64.
    """
    wide = np.dtype(np.float64)
    a, b = net.cast(a, wide), net.swap_last(net.cast(b, wide))
    norms = [net.reduce(Reduction.SUM, net.times(x, x), [axis]) for x, axis in ((a, 1), (b, 0))]
    squares = net.plus(net.plus(*norms), net.add(layers.MatMul(), net.times(a, -2), b))
    return net.unary(Function.CLAMP, squares, 0.0, inf)


@operator(MICROSOFT + "CDist")
def distances(net: Builder, a: Tensor, b: Tensor, *, metric: str = "sqeuclidean") -> Tensor:
    require(a.rank == b.rank == 2 and a.dtype == b.dtype, "it needs two matrices of one type")
    takes_root = choice({"sqeuclidean": False, "euclidean": True}, metric)
    squares = squared_distances(net, a, b)
    return net.cast(net.unary(Function.SQRT, squares) if takes_root else squares, a.dtype)


@operator("Einsum")
def einsum(net: Builder, *inputs: Tensor, equation: str) -> Tensor:
    """Convert an Einsum, and spell out each ellipsis and an implicit result."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    require(len(terms) == len(inputs), f"the equation has {len(terms)} terms")
    if not arrow:
        result = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    spare = "".join(letter for letter in ascii_letters if letter not in equation)
    hidden = [x.rank - len(t.replace("...", "")) for t, x in zip(terms, inputs, strict=True)]
    terms = [t.replace("...", spare[:count][::-1]) for t, count in zip(terms, hidden, strict=True)]
    result = result.replace("...", spare[: max(hidden)][::-1])
    return net.add(Einsum(tuple(terms), result), *inputs)
