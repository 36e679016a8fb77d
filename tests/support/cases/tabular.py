"""Property cases for tree ensembles and support vector machines."""

import numpy as np

from nncli.runtime.network import INT32, constant, layers
from nncli.runtime.network.layers.tabular import CouplePairs, Trees
from support.case_maker import case

from .values import FLOATS


@case("float32")
def trees(m):
    """Build trees that share branches, since any later node may be a child."""
    count, features, columns = m.pick(1, 7, 8, 19), m.pick(1, 5, 2100), m.pick(1, 3)
    dtype, size = m.pick(np.float32, np.float64), count + 60
    ids = np.arange(size)
    is_leaf = (m.rng.random(size) < m.pick(0.1, 0.5)) | (ids >= size - 3)
    children = m.rng.integers(np.minimum(ids + 1, size - 2), size - 1)
    branches = np.stack([m.rng.integers(0, features, size), ids % 2, children], 1)
    leaves = np.stack([np.full(size, -1), ids % m.pick(2, 4), 3 * ids], 1)
    links = constant(np.where(is_leaf[:, None], leaves, branches), INT32)
    levels = np.array([-np.inf, -1, -0.0, 0, 0.5, np.inf, np.nan])
    x = m.given(m.rng.choice(levels, (m.pick(1, 7, 8, 70, 110), features + 1)).astype(dtype))
    targets = constant(m.rng.integers(0, columns, 3 * size), INT32)
    how = m.pick(layers.Reduction.SUM, layers.Reduction.MIN, layers.Reduction.MAX)
    tables = (
        links,
        constant(m.rng.choice(levels, size)),
        targets,
        constant(m.normal(3 * size), dtype),
    )
    return m.net.add(Trees(count, features, columns, how), x, *tables)


@case("float32")
def couple_pairs(m):
    classes = m.pick(2, 3, 5, 12)
    pairs = m.rng.uniform(1e-7, 1 - 1e-7, (m.pick(1, 9), classes * (classes - 1) // 2))
    pairs[0, 0] = m.pick(1e-7, 0.5, np.nan)
    return m.net.add(CouplePairs(classes), m.given(pairs.astype(m.pick(*FLOATS[2:]))))
