"""Lays out a tree ensemble as the flat tables of the Trees layer.

ONNX has seven kinds of test. Here every test becomes "at most a threshold", and the two children of
a branch lie side by side, so a kernel finds the next node by adding the test's result.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ...runtime.network import INT32, Array, Builder, Tensor, constant, require
from ...runtime.network.layers import Reduction
from ...runtime.network.layers.tabular import Trees


class Test(IntEnum):
    """A test is a branch's comparison, numbered as in the operator TreeEnsemble."""

    LEQ, LT, GTE, GT, EQ, NEQ, MEMBER = range(7)


class Forest(NamedTuple):
    """A forest has the roots, the branches and the leaf weights of an ensemble, as columns.

    A child or a root is a branch's index, or the complement (~) of a leaf's.
    """

    roots: Array
    tests: Array
    features: Array
    values: Array
    if_true: Array
    if_false: Array
    nan_is_true: Array
    # These have an entry for each weight.
    leaves: Array
    targets: Array
    weights: Array


def add_forest(net: Builder, x: Tensor, forest: Forest, columns: int, how: Reduction) -> Tensor:
    """Add a Trees layer whose `columns` scores combine the trees' leaves as `how` says."""
    require(len(set(map(len, forest[1:7]))) == 1, "its nodes' attributes differ in length")
    require(len(set(map(len, forest[7:]))) == 1, "its weights' attributes differ in length")
    require(((forest.targets >= 0) & (forest.targets < columns)).all(), "a weight has no column")
    require(((forest.features >= 0) & (forest.features < 2**30)).all(), "a feature is out of range")
    require(
        ((forest.tests >= 0) & (forest.tests < Test.MEMBER)).all(), "a branch has no known test"
    )
    if how is Reduction.SUM:  # Most leaves of a classifier have a weight for just one class.
        forest = Forest._make([*forest[:7], *(part[forest.weights != 0] for part in forest[7:])])
    children = np.stack([forest.if_true, forest.if_false], 1)
    _check_links(forest.roots, children)
    features, thresholds, children, nan_goes_right = _as_thresholds(forest, children, x)
    # A node is a copy of what it stands for, so two branches may share a child.
    nodes, count = np.concatenate([forest.roots, children.ravel()]), len(forest.roots)
    is_branch, order = nodes >= 0, np.argsort(forest.leaves, kind="stable")
    first, end = (np.searchsorted(forest.leaves[order], ~nodes, side) for side in ("left", "right"))
    links, limits = np.stack([np.full_like(first, -1), end - first, first], 1), np.zeros(len(nodes))
    branches = nodes[is_branch]
    links[is_branch] = np.stack(
        [features[branches], nan_goes_right[branches], count + 2 * branches], 1
    )
    limits[is_branch] = thresholds[branches]
    layer = Trees(count, int(features.max(initial=-1)) + 1, columns, how)
    tables = constant(forest.targets[order], INT32), constant(forest.weights[order], x.dtype)
    return net.add(layer, x, constant(links, INT32), constant(limits), *tables)


def _check_links(roots: Array, children: Array) -> None:
    """Refuse missing children, and find cycles by a topological sort (Kahn's algorithm)."""
    count = len(children)
    require(len(roots), "it has no trees")
    require(max(roots.max(), children.max(initial=-1)) < count, "a node's child is missing")
    parents = np.bincount(children[children >= 0], minlength=count)
    level = np.flatnonzero(parents == 0)
    while level.size:
        below = children[level][children[level] >= 0]
        np.subtract.at(parents, below, 1)
        level = np.unique(below[parents[below] == 0])
    require(not parents.any(), "a node leads to itself")


@np.errstate(all="ignore")
def _as_thresholds(forest: Forest, children: Array, x: Tensor) -> tuple[Array, Array, Array, Array]:
    """Rewrite each test as "at most", and return the branches' columns.

    These are the features, the thresholds, the children, and whether NaN goes right. A test for
    equality takes a second branch, after all the others.
    """
    tests, values = forest.tests, forest.values.astype(x.dtype).astype(float)
    below = np.where(values == -np.inf, np.nan, np.nextafter(values, -np.inf))
    thresholds = np.where(np.isin(tests, (Test.LT, Test.GTE)), below, values)
    swaps = np.isin(tests, (Test.GT, Test.GTE, Test.NEQ))
    thresholds[np.isnan(values) & np.isin(tests, (Test.GT, Test.GTE))] = np.inf
    children = np.where(swaps[:, None], children[:, ::-1], children)
    nan_goes_right = swaps == ((forest.nan_is_true != 0) | (tests == Test.NEQ))
    equal = np.flatnonzero(np.isin(tests, (Test.EQ, Test.NEQ)))
    # Of the numbers that are at most the value, those below it go where the greater ones do.
    seconds = children[equal, ::-1]
    children[equal, 0] = len(children) + np.arange(len(equal))
    return (
        np.concatenate([forest.features, forest.features[equal]]),
        np.concatenate([thresholds, below[equal]]),
        np.concatenate([children, seconds]),
        np.concatenate([nan_goes_right, np.ones(len(equal), bool)]),
    )
