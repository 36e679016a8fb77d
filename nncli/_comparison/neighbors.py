"""Finds approximate nearest neighbors, by a forest of random projection trees.

Each tree halves the rows of both sides again and again, along a random direction. Rows that are
close nearly always share a leaf in some tree, so each row is tried against a bounded number.
"""

from collections.abc import Iterator

import numpy as np

from ..runtime.network import Array

_TREES, _LEAF_ROWS = 8, 32
# Up to so many candidates, trying them all costs no more than the forest does.
_MOST_TRIED = _TREES * _LEAF_ROWS // 2


def neighbors(candidates: Array, queries: Array, depths: Array) -> list[Array]:
    """Return for each query the indices of the candidates that may be nearest to it.

    `depths` says how far into its model each row lies, from 0 to 1, with the candidates first and
    in order. Rows at like depths are neighbors too, and that is all that tells equal rows apart.
    """
    count = len(candidates)
    if count <= _MOST_TRIED:
        return [np.arange(count)] * len(queries)
    rows, random = np.concatenate([candidates, queries]), np.random.default_rng(0)
    levels = int(np.log2(len(rows))) + 1
    with np.errstate(all="ignore"):
        trees = [random.standard_normal((levels, rows.shape[1])) @ rows.T for _ in range(_TREES)]
    starts = np.maximum(np.searchsorted(depths[:count], depths[count:]) - _LEAF_ROWS // 4, 0)
    found = [[np.arange(start, min(start + _LEAF_ROWS // 2, count))] for start in starts]
    for projections in trees:
        for leaf in _leaves(np.arange(len(rows)), projections, depths):
            near = leaf[leaf < count]
            for query in leaf[leaf >= count]:
                found[query - count].append(near)
    return [np.unique(np.concatenate(parts)) for parts in found]


def _leaves(rows: Array, projections: Array, depths: Array) -> Iterator[Array]:
    """Yield one tree's leaves. `projections` has every row's coordinate for each level."""
    if len(rows) <= _LEAF_ROWS:
        yield rows
        return
    ordered = rows[np.lexsort((depths[rows], projections[0, rows]))]
    for half in np.array_split(ordered, 2):
        yield from _leaves(half, projections[1:], depths)
