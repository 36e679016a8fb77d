"""Converts the tree ensembles of ai.onnx.ml.

The older operators name nodes by ids, and TreeEnsemble names them by indices. Both are read into a
Forest, which `forests.py` lays out for the Trees layer.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....runtime.network import FLOAT32, Array, Builder, Tensor, constant, require
from ....runtime.network.layers import Op, Reduction
from ..forests import Forest, Test, add_forest
from ..registry import ML, choice, covered, operator
from .predictors import TRANSFORMS, as_rows, best_label, class_labels, transformed, with_opposite

_AGGREGATES = {
    "AVERAGE": Reduction.MEAN,
    "SUM": Reduction.SUM,
    "MIN": Reduction.MIN,
    "MAX": Reduction.MAX,
}
_MODES = {"LEAF": -1} | {f"BRANCH_{test.name}": test.value for test in Test}
_HINTS = "nodes_hitrates", "nodes_hitrates_as_tensor"


def _integers(values: Any) -> Array:
    return np.array(values, np.int64).ravel()


def _floats(listed: Sequence[float], tensor: Array | None) -> Array:
    require(tensor is None or tensor.dtype.kind == "f", "its values must be floats")
    return np.array(listed if tensor is None else tensor, float).ravel()


def _by_ids(
    weighted: tuple[Sequence[int], Sequence[int], Sequence[int]],
    weights: Array,
    *,
    nodes_treeids: Sequence[int],
    nodes_nodeids: Sequence[int],
    nodes_featureids: Sequence[int],
    nodes_modes: Sequence[str],
    nodes_truenodeids: Sequence[int],
    nodes_falsenodeids: Sequence[int],
    nodes_values: Sequence[float] = (),
    nodes_values_as_tensor: Array | None = None,
    nodes_missing_value_tracks_true: Sequence[int] = (),
) -> Forest:
    """Read the older form, in which a node has an id for its tree and one for itself.

    A tree's first node is its root.
    """
    trees, ids = _integers(nodes_treeids), _integers(nodes_nodeids)
    modes = {mode: choice(_MODES, mode) for mode in set(nodes_modes)}
    columns = [
        _integers(list(map(modes.__getitem__, nodes_modes))),
        _integers(nodes_featureids),
        _floats(nodes_values, nodes_values_as_tensor),
        _integers(nodes_truenodeids),
        _integers(nodes_falsenodeids),
        _integers(nodes_missing_value_tracks_true or [0] * len(ids)),
    ]
    require(
        {len(ids)} == set(map(len, (trees, *columns))), "its nodes' attributes differ in length"
    )
    require(len(ids), "it has no trees")
    require(len(set(map(len, weighted))) == 1, "its weights' attributes differ in length")
    is_branch = columns[0] >= 0
    indices = np.where(is_branch, is_branch.cumsum() - 1, ~np.arange(len(ids)))

    def joined(tree: Array, node: Array) -> Array:
        require((tree >> 31 | node >> 31 == 0).all(), "an id is out of range")
        return np.asarray(tree << 32 | node)

    known, firsts = np.unique(joined(trees, ids), return_index=True)
    require(len(known) == len(ids), "two nodes have one id")

    def find(tree: Array, node: Array) -> Array:
        at = np.searchsorted(known[:-1], wanted := joined(tree, node))
        require((known[at] == wanted).all(), "it names a node that is missing")
        return np.asarray(indices[firsts[at]])

    tests, features, values, if_true, if_false, tracks = (column[is_branch] for column in columns)
    children = find(trees[is_branch], if_true), find(trees[is_branch], if_false)
    leaves = ~find(_integers(weighted[0]), _integers(weighted[1]))
    roots, targets = (
        indices[np.sort(np.unique(trees, return_index=True)[1])],
        _integers(weighted[2]),
    )
    return Forest(roots, tests, features, values, *children, tracks, leaves, targets, weights)


def _scores(net: Builder, x: Tensor, forest: Forest, columns: int, how: Reduction) -> Tensor:
    x = as_rows(net, x if x.dtype == np.float64 else net.cast(x, FLOAT32))
    if how is not Reduction.MEAN:
        return add_forest(net, x, forest, columns, how)
    return net.divide(add_forest(net, x, forest, columns, Reduction.SUM), len(forest.roots))


def _shifted(net: Builder, scores: Tensor, bases: Array) -> Tensor:
    require(len(bases) in (0, scores.shape[1]), "it needs a base value for each column")
    return net.plus(scores, constant(bases, scores.dtype)) if bases.any() else scores


@operator(ML + "TreeEnsembleRegressor", shares=(_by_ids,), ignores=_HINTS)
def tree_ensemble_regressor(
    net: Builder,
    x: Tensor,
    *,
    n_targets: int,
    target_treeids: Sequence[int],
    target_nodeids: Sequence[int],
    target_ids: Sequence[int],
    target_weights: Sequence[float] = (),
    target_weights_as_tensor: Array | None = None,
    base_values: Sequence[float] = (),
    base_values_as_tensor: Array | None = None,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **nodes: Any,
) -> Tensor:
    weights = _floats(target_weights, target_weights_as_tensor)
    forest = _by_ids((target_treeids, target_nodeids, target_ids), weights, **nodes)
    scores = _scores(net, x, forest, n_targets, choice(_AGGREGATES, aggregate_function))
    scores = _shifted(net, scores, _floats(base_values, base_values_as_tensor))
    return net.cast(transformed(net, scores, post_transform), FLOAT32)


@operator(ML + "TreeEnsembleClassifier", shares=(_by_ids,), ignores=_HINTS)
def tree_ensemble_classifier(
    net: Builder,
    x: Tensor,
    *,
    class_treeids: Sequence[int],
    class_nodeids: Sequence[int],
    class_ids: Sequence[int],
    class_weights: Sequence[float] = (),
    class_weights_as_tensor: Array | None = None,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    base_values: Sequence[float] = (),
    base_values_as_tensor: Array | None = None,
    post_transform: str = "NONE",
    **nodes: Any,
) -> list[Tensor]:
    labels = class_labels(classlabels_int64s, classlabels_strings)
    weights = _floats(class_weights, class_weights_as_tensor)
    forest = _by_ids((class_treeids, class_nodeids, class_ids), weights, **nodes)
    bases, count = _floats(base_values, base_values_as_tensor), labels.static_size(0)
    if count != 2 or len(set(class_ids)) != 1:
        scores = _shifted(net, _scores(net, x, forest, count, Reduction.SUM), bases)
        label = best_label(net, scores, labels)
        return [label, net.cast(transformed(net, scores, post_transform), FLOAT32)]
    # Of two classes, only the second has weights, whatever their id.
    forest = forest._replace(targets=np.zeros_like(forest.targets))
    covered(len(set(bases)) < 2, "different base values for two classes with one score")
    score = _shifted(net, _scores(net, x, forest, 1, Reduction.SUM), bases[:1])
    is_share = bool((weights >= 0).all()) and post_transform != "LOGISTIC"
    is_second = net.binary(Op.GREATER, net.reshape(score, -1), 0.5 * is_share)
    label = net.take(labels, net.cast(is_second, np.dtype(np.int64)))
    scores = transformed(net, with_opposite(net, score, is_share, post_transform), post_transform)
    return [label, net.cast(scores, FLOAT32)]


@operator(ML + "TreeEnsemble", ignores=_HINTS)
def tree_ensemble(
    net: Builder,
    x: Tensor,
    *,
    n_targets: int,
    tree_roots: Sequence[int],
    nodes_modes: Array,
    nodes_featureids: Sequence[int],
    nodes_splits: Array,
    nodes_truenodeids: Sequence[int],
    nodes_trueleafs: Sequence[int],
    nodes_falsenodeids: Sequence[int],
    nodes_falseleafs: Sequence[int],
    leaf_targetids: Sequence[int],
    leaf_weights: Array,
    nodes_missing_value_tracks_true: Sequence[int] = (),
    membership_values: Array | None = None,
    aggregate_function: int = 1,
    post_transform: int = 0,
) -> Tensor:
    def children(ids: Sequence[int], leafs: Sequence[int]) -> Array:
        require(len(ids) == len(leafs), "its nodes' attributes differ in length")
        found, is_leaf = _integers(ids), _integers(leafs) != 0
        is_known = (found >= 0) & (found < np.where(is_leaf, len(leaf_targetids), len(ids)))
        require(is_known.all(), "a node's child is missing")
        return np.where(is_leaf, ~found, found)

    require(nodes_modes.dtype.kind in "iu", "its modes must be integers")
    require(min(tree_roots, default=0) >= 0, "a root is missing")
    forest = Forest(
        roots=_integers(tree_roots),
        tests=_integers(nodes_modes),
        features=_integers(nodes_featureids),
        values=_floats((), nodes_splits),
        if_true=children(nodes_truenodeids, nodes_trueleafs),
        if_false=children(nodes_falsenodeids, nodes_falseleafs),
        nan_is_true=_integers(nodes_missing_value_tracks_true or [0] * nodes_modes.size),
        leaves=np.arange(len(leaf_targetids)),
        targets=_integers(leaf_targetids),
        weights=_floats((), leaf_weights),
    )
    forest = _without_sets(forest, _floats((), membership_values))
    how = choice(dict(enumerate(_AGGREGATES.values())), aggregate_function)
    scores = _scores(net, x, forest, n_targets, how)
    return net.cast(
        transformed(net, scores, choice(dict(enumerate(TRANSFORMS)), post_transform)), x.dtype
    )


def _without_sets(forest: Forest, members: Array) -> Forest:
    """Replace each test for membership with a chain of tests for equality. NaN ends each set."""
    require(len(set(map(len, forest[1:7]))) == 1, "its nodes' attributes differ in length")
    tested = np.flatnonzero(forest.tests == Test.MEMBER)
    sets = np.split(members, np.flatnonzero(np.isnan(members)) + 1)
    require(len(sets) >= len(tested), "it needs a set for each test of membership")
    branches = [list(branch) for branch in zip(*(c.tolist() for c in forest[1:7]), strict=True)]
    for at, values in zip(tested, sets, strict=False):
        _, feature, _, if_true, if_false, nan_is_true = branches[at]
        for value in values[~np.isnan(values)].tolist() or [np.nan]:
            branches.append([Test.EQ, feature, value, if_true, if_false, nan_is_true])
            if_false = len(branches) - 1
        branches[at] = branches.pop()
    columns = map(np.array, zip(*branches, strict=True)) if len(tested) else forest[1:7]
    return Forest._make([forest.roots, *columns, *forest[7:]])
