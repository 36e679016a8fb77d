"""These workloads serve classical machine learning. All rows descend a tree together."""

import numpy as np

from ...network import Array, LayerError, require
from ...network.layers import Reduction, tabular
from .registry import workload

_COMBINE = {Reduction.SUM: np.add, Reduction.MIN: np.fmin, Reduction.MAX: np.fmax}


@workload(tabular.Trees)
def trees(
    layer: tabular.Trees, x: Array, links: Array, thresholds: Array, targets: Array, weights: Array
) -> Array:
    adds = layer.reduction is Reduction.SUM
    y = np.full((len(x), layer.columns), 0 if adds else np.nan, x.dtype)
    for root in range(layer.count):
        nodes = np.full(len(x), root)
        while (rows := np.flatnonzero(links[nodes, 0] >= 0)).size:
            features, nan_goes_right, children = links[nodes[rows]].T
            values = x[rows, features]
            goes_right = ~(values <= thresholds[nodes[rows]])
            nodes[rows] = children + np.where(np.isnan(values), nan_goes_right, goes_right)
        _, counts, firsts = links[nodes].T
        for offset in range(counts.max(initial=0)):
            rows = np.flatnonzero(counts > offset)
            cells = rows, targets[firsts[rows] + offset]
            y[cells] = _COMBINE[layer.reduction](y[cells], weights[firsts[rows] + offset])
    return y if adds else np.where(np.isnan(y), 0, y)


def _key(value: object) -> object:
    """Return a dict key under which NaN finds NaN."""
    return value if value == value else None


@workload(tabular.Lookup)
def lookup(layer: tabular.Lookup, x: Array) -> Array:
    indices = {_key(key): at for at, key in reversed(list(enumerate(layer.keys)))}
    found = np.array([indices.get(_key(value), len(layer.keys)) for value in x.ravel().tolist()])
    if layer.refuses_others and (others := np.flatnonzero(found == len(layer.keys))).size:
        raise LayerError(f"it has no category {x.ravel().tolist()[others[0]]!r}")
    return found.reshape(x.shape)


@workload(tabular.MapValues, stored=True)
def map_values(layer: tabular.MapValues, x: Array) -> Array:
    given, blank = x.item(), "" if layer.to.hasobject else 0
    require(isinstance(given, dict), "it needs a dict")
    try:
        keys = sorted(given) if layer.keys is None else layer.keys
        return np.fromiter((given.get(key, blank) for key in keys), layer.to)[None]
    except (TypeError, ValueError, OverflowError) as error:
        raise LayerError(f"the dict does not fit its type: {error}") from None


@workload(tabular.CouplePairs)
def couple_pairs(layer: tabular.CouplePairs, x: Array) -> Array:
    """Apply Wu, Lin and Weng's second method, stopping as early as LIBSVM does to agree with it."""
    count = layer.classes
    wins, (first, second) = np.zeros((len(x), count, count)), np.triu_indices(count, 1)
    wins[:, first, second], wins[:, second, first] = x, 1 - x
    form = np.square(wins).sum(1)[:, None] * np.eye(count) - wins * wins.swapaxes(1, 2)
    shares = np.full((len(x), count), 1 / count)

    def slopes() -> Array:
        products = np.einsum("rij,rj->ri", form, shares)
        return np.asarray((shares * products).sum(1, keepdims=True) - products)

    for _ in range(100):
        if not (is_open := np.abs(slopes()).max(1) >= 0.005 / count).any():
            break
        for at in range(count):
            shares[:, at] += np.where(is_open, slopes()[:, at] / form[:, at, at], 0)
            shares /= shares.sum(1, keepdims=True)
    return shares
