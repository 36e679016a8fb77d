"""Converts the linear models and support vector machines of ai.onnx.ml.

Their coefficients become fully connected layers, so they run as GEMMs. The labels and score
transforms that all classifiers share are here too.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, combinations
from math import pi, sqrt
from typing import Any

import numpy as np

from ....runtime.network import FLOAT32, STRING, Array, Builder, Tensor, constant, layers, require
from ....runtime.network.allocation import check_array
from ....runtime.network.layers import Function, Op
from ....runtime.network.layers.tabular import CouplePairs
from ..registry import ML, covered, operator
from .matrix import squared_distances

TRANSFORMS = "NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"


def as_rows(net: Builder, x: Tensor) -> Tensor:
    require(x.rank in (1, 2), "it needs a row of features, or a batch of them")
    return net.unsqueeze(x, 0) if x.rank == 1 else x


def class_labels(numbers: Sequence[int], names: Sequence[str]) -> Tensor:
    require(bool(numbers) != bool(names), "it needs one list of labels")
    return constant(names, STRING) if names else constant(numbers, np.int64)


def best_label(net: Builder, scores: Tensor, labels: Tensor) -> Tensor:
    return net.take(labels, net.add(layers.ArgExtreme(True, 1), scores))


def with_opposite(net: Builder, score: Tensor, is_share: bool, transform: str) -> Tensor:
    """Return both classes' scores, given the second's.

    With `is_share` they add up to 1, and otherwise to 0. Engines disagree on the other transforms.
    """
    covered(transform in ("NONE", "LOGISTIC"), f"{transform} on one score for two classes")
    return net.concat([net.unary(Function.LINEAR, score, -1, int(is_share)), score], 1)


def transformed(net: Builder, scores: Tensor, name: str) -> Tensor:
    require(name in TRANSFORMS, f"there is no transform '{name}'")
    if name == "NONE":
        return scores
    scores = net.cast(scores, FLOAT32)
    if name == "LOGISTIC":
        return net.unary(Function.SIGMOID, scores)
    if name == "PROBIT":
        return _probit(net, scores)
    covered(scores.shape[1] != 1, f"{name} on one score")
    if name == "SOFTMAX_ZERO":
        counts = net.binary(Op.GREATER, net.unary(Function.ABS, scores), 1e-7)
        return net.where(counts, net.add(layers.Softmax(), net.where(counts, scores, -np.inf)), 0)
    return net.add(layers.Softmax(), scores)


def _probit(net: Builder, shares: Tensor) -> Tensor:
    """Apply probit by Winitzki's approximation of the inverse error function, as ONNX does."""
    x = net.unary(Function.LINEAR, shares, 2, -1)
    log = net.unary(Function.LOG1P, net.unary(Function.NEG, net.times(x, x)))
    middle = net.unary(Function.LINEAR, log, 0.5, 2 / (pi * 0.147))
    root = net.unary(Function.SQRT, net.minus(net.times(middle, middle), net.divide(log, 0.147)))
    size = net.unary(Function.SQRT, net.binary(Op.MAX, net.minus(root, middle), 0))
    return net.times(net.times(size, net.unary(Function.SIGN, x)), sqrt(2))


def _matrix(values: Sequence[float], rows: int) -> Array:
    require(
        rows > 0 and values and len(values) % rows == 0, "its coefficients do not fit its sizes"
    )
    return np.array(values, np.float32).reshape(rows, -1)


def _linear(net: Builder, x: Tensor, weights: Array, biases: Sequence[float]) -> Tensor:
    require(len(biases) in (0, len(weights)), "it needs an intercept for each output")
    bias = constant(biases, FLOAT32) if biases else None
    rows = as_rows(net, net.cast(x, FLOAT32))
    return net.add(layers.FullyConnected(), rows, constant(weights), bias)


@operator(ML + "LinearRegressor")
def linear_regressor(
    net: Builder,
    x: Tensor,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Tensor:
    scores = _linear(net, x, _matrix(coefficients, targets), intercepts)
    return transformed(net, scores, post_transform)


@operator(ML + "LinearClassifier", ignores=("multi_class",))
def linear_classifier(
    net: Builder,
    x: Tensor,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
) -> list[Tensor]:
    labels = class_labels(classlabels_ints, classlabels_strings)
    count = len(intercepts) or len(coefficients) // max(x.static_size(-1), 1)
    scores = _linear(net, x, _matrix(coefficients, count), intercepts)
    if count == 1 and labels.shape == (2,):
        scores = with_opposite(net, scores, False, post_transform)
    require(scores.shape[1] == labels.shape[0], "it needs coefficients for each class")
    return [best_label(net, scores, labels), transformed(net, scores, post_transform)]


def _kernel(
    net: Builder,
    x: Tensor,
    vectors: Array,
    *,
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (0, 0, 0),
) -> Tensor:
    """Return the SVM kernel function of each row with each support vector."""
    require(
        kernel_type in ("LINEAR", "POLY", "RBF", "SIGMOID"), f"there is no kernel '{kernel_type}'"
    )
    require(len(kernel_params) == 3, "its kernel needs gamma, coef0 and a degree")
    gamma, offset, degree = kernel_params
    if kernel_type == "RBF":
        rows = as_rows(net, net.cast(x, FLOAT32))
        squares = squared_distances(net, rows, constant(vectors))
        return net.unary(Function.EXP, net.times(net.cast(squares, FLOAT32), -gamma))
    products = _linear(net, x, vectors, ())
    if kernel_type == "LINEAR":
        return products
    inner = net.unary(Function.LINEAR, products, gamma, offset)
    if kernel_type == "POLY" and degree in (2, 3, 4, 5):
        return reduce(net.times, [inner] * int(degree))
    return (
        net.binary(Op.POW, inner, degree)
        if kernel_type == "POLY"
        else net.unary(Function.TANH, inner)
    )


def _decisions(
    net: Builder, x: Tensor, vectors: Array, weights: Array, rho: Sequence[float], **kernel: Any
) -> Tensor:
    """Return the decision functions, with the support vectors in a shuffled order.

    Files list the vectors by class. When they are mixed, their terms cancel early, and less is
    rounded off.
    """
    require(weights.shape[1] == len(vectors), "it needs a coefficient for each support vector")
    order = np.argsort(np.arange(len(vectors)) * sqrt(2) % 1)
    return _linear(net, _kernel(net, x, vectors[order], **kernel), weights.take(order, 1), rho)


@operator(ML + "SVMRegressor", shares=(_kernel,))
def svm_regressor(
    net: Builder,
    x: Tensor,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    n_supports: int = 0,
    support_vectors: Sequence[float] = (),
    one_class: int = 0,
    post_transform: str = "NONE",
    **kernel: Any,
) -> Tensor:
    require(len(rho) == 1, "it needs one rho")
    if n_supports:
        vectors = _matrix(support_vectors, n_supports)
        score = _decisions(net, x, vectors, _matrix(coefficients, 1), rho, **kernel)
    else:
        score = _linear(net, x, _matrix(coefficients, 1), rho)
    if one_class:
        score = net.unary(
            Function.LINEAR, net.cast(net.binary(Op.GREATER, score, 0), FLOAT32), 2, -1
        )
    return transformed(net, score, post_transform)


@operator(ML + "SVMClassifier", shares=(_kernel,))
def svm_classifier(
    net: Builder,
    x: Tensor,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    post_transform: str = "NONE",
    **kernel: Any,
) -> list[Tensor]:
    """Convert an SVM. With support vectors it is one-versus-one: each pair of classes votes."""
    labels = class_labels(classlabels_ints, classlabels_strings)
    count = labels.static_size(0)
    if not sum(vectors_per_class):
        scores = _linear(net, x, _matrix(coefficients, count), list(rho[:1]) * count)
        return [best_label(net, scores, labels), transformed(net, scores, post_transform)]
    vectors, shares = (
        _matrix(support_vectors, sum(vectors_per_class)),
        _matrix(coefficients, count - 1),
    )
    fits = (
        len(vectors_per_class) == count
        and min(vectors_per_class) >= 0
        and 2 * len(rho) == count * (count - 1)
    )
    require(fits and shares.shape[1] == len(vectors), "its support vectors do not fit its classes")
    check_array((len(rho), max(len(vectors), count)), FLOAT32, "the coefficients of each pair")
    ends = list(accumulate(vectors_per_class, initial=0))
    weights, gains = (np.zeros((len(rho), n), np.float32) for n in (len(vectors), count))
    for pair, (first, second) in enumerate(combinations(range(count), 2)):
        for class_index, row in ((first, second - 1), (second, first)):
            part = slice(ends[class_index], ends[class_index + 1])
            weights[pair, part] = shares[row, part]
        gains[pair, [first, second]] = 1, -1
    scores = _decisions(net, x, vectors, weights, rho, **kernel)
    wins = net.cast(net.binary(Op.GREATER, scores, 0), FLOAT32)
    label = best_label(net, _linear(net, wins, gains.T, list(range(count))), labels)
    if prob_a:
        require(len(prob_a) == len(prob_b) == len(rho), "it needs probabilities for each pair")
        odds = net.plus(net.times(scores, constant(prob_a, FLOAT32)), constant(prob_b, FLOAT32))
        pairs = net.unary(Function.SIGMOID, net.unary(Function.NEG, odds))
        scores = net.add(CouplePairs(count), net.unary(Function.CLAMP, pairs, 1e-7, 1 - 1e-7))
    elif count == 2:
        scores = with_opposite(net, scores, False, post_transform)
    return [label, transformed(net, scores, post_transform)]
