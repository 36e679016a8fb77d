"""Property cases for the layers that work along an axis: reductions, searches and norms."""

import numpy as np

from nncli.runtime.network import BOOL, INT64, TensorInfo, constant, ints, layers
from nncli.runtime.network.layers import indexing
from support.case_maker import case

from .values import FLOATS, INTEGERS, NUMBERS, numbers, typed


@case()
def reduce(m):
    x = m.view(m.shape())
    reduction = m.pick(*(layers.Reduction[name] for name in ("MEAN", "MEAN", "SUM", "MAX", "MIN")))
    axes = m.pick(None, ints([m.axis(x)]), ints([m.axis(x), m.axis(x)]))
    return m.add(layers.Reduce(reduction, m.pick(True, False)), x, axes)


@case()
def arg_extreme(m):
    x, (largest, keep, last) = m.view(m.shape()), m.sizes(3, 0, 1)
    layer = layers.ArgExtreme(
        largest, m.axis(x), bool(keep), last, np.dtype(m.pick("int32", "int64"))
    )
    return m.add(layer, x, keep=True)


@case()
def softmax(m):
    x, log = m.view(m.shape()), m.pick(True, False)
    return m.add(layers.Softmax(m.axis(x), log, m.pick(1.0, 0.4)), x, reach=12 if log else 1)


@case()
def normalize(m):
    x = m.view(m.shape(2))
    factors = (m.pick(None, constant(m.normal(x.shape[-m.pick(1, 1, 2) :]))) for _ in "ab")
    axes = m.pick((-1,), (-1,), (-2, -1), (m.axis(x),))
    return m.add(layers.Normalize(axes, 1e-2, m.pick(True, False)), x, *factors)


@case("float32")
def running_sum(m):
    x = m.given((m.normal(m.shape()) * 9).astype(m.pick("float32", "int32", "int64")))
    return m.add(indexing.Cumulative(), x, ints(m.axis(x)))


@case("float32")
def reduce_any(m):
    dtype = m.pick(BOOL, *NUMBERS)
    x, results = typed(m, m.pick(m.shape(), (3, 5, 300)), dtype, m.pick(1, 2)), []
    for reduction in layers.Reduction:
        axes = m.pick(None, ints([m.axis(x)]), ints([m.axis(x), m.axis(x)]))
        results.append(m.net.add(layers.Reduce(reduction), x, axes))
    for largest, last in np.ndindex(2, 2):
        results.append(m.net.add(layers.ArgExtreme(largest, m.axis(x), last=last), x))
    if dtype != BOOL:
        layer = indexing.Cumulative(*map(bool, m.sizes(3, 0, 1)))
        results.append(m.net.add(layer, x, m.given(np.array(m.axis(x)))))
    return results


@case("float32")
def search(m):
    """Search values that have ties and NaN."""
    dtype, shape = m.pick(*NUMBERS), m.pick(m.shape(), (2, 3000), (700, 2))
    x = typed(m, shape, dtype, m.pick(None, 3))
    if dtype in FLOATS:
        m.feeds[-1][m.rng.random(m.feeds[-1].shape) < m.pick(0, 0.01, 0.9)] = np.nan
    axis = m.axis(x)
    k = ints([m.pick(1, min(5, shape[axis]), (shape[axis] + 1) // 2, shape[axis])])
    results = m.net.add_many(indexing.TopK(axis, m.pick(True, False)), x, k)
    extremes = [layers.ArgExtreme(largest, axis, last=last) for largest, last in np.ndindex(2, 2)]
    return [*results, *(m.net.add(one, x) for one in extremes), m.net.add(indexing.NonZero(), x)]


def _many_rows(m):
    """Return [outer, length, inner], with more short rows than a vector or a block holds."""
    return (
        m.pick(15, 16, 37, 300, 1100),
        m.pick(1, 2, 3, 4, 5, 16, 21, 33, 65),
        m.pick(1, 1, 2, 3, 7),
    )


@case("float32")
def search_in_many_rows(m):
    """Search values that have ties, both zeros, infinities and NaN."""
    dtype = m.pick(*NUMBERS, *FLOATS[2:] * 3)
    x = m.given(values := numbers(m, _many_rows(m), dtype, m.pick(None, 3)))
    if dtype in FLOATS:
        is_special = m.rng.random(values.shape) < m.pick(0.05, 0.5, 1)
        specials = m.pick((0, -0.0), (0, -0.0, np.inf, -np.inf, np.nan, -np.nan))
        m.feeds[-1][is_special] = m.rng.choice(specials, is_special.sum())
    extremes = [layers.ArgExtreme(largest, 1, last=last) for largest, last in np.ndindex(2, 2)]
    k = ints([min(m.pick(1, 1, 2, 8, 9), x.shape[1])])
    top = m.net.add_many(indexing.TopK(1, m.pick(True, False)), x, k)
    return [*top, *(m.net.add(layer, x) for layer in extremes)]


@case()
def reduce_many_rows(m):
    x, kinds = m.input(_many_rows(m)), ("MEAN", "SUM", "MAX", "MIN")
    if not m.quantized:
        m.feeds[0][m.rng.random(x.shape) < m.pick(0, 0.02)] = np.nan
    results = [m.add(layers.Reduce(layers.Reduction[kind]), x, ints([1])) for kind in kinds]
    encodings = [m.pick(x.info.encoding, m.encoding()), TensorInfo(INT64, ()).encoding]
    return [*results, *m.net.add_many(indexing.TopK(1, True), x, ints([1]), encodings=encodings)]


@case("float32")
def softmax_in_many_rows(m):
    x = m.input(m.pick(_many_rows(m), _many_rows(m), (2, m.pick(3, 150), m.pick(16, 21, 70))))
    m.feeds[0][m.rng.random(x.shape) < 0.01] = m.pick(0, np.nan, np.inf, -np.inf)
    return m.add(layers.Softmax(1, m.pick(True, False), m.pick(1.0, 0.4)), x)


@case("float32")
def normalize_many_rows(m):
    x = m.input(_many_rows(m)[:2])
    m.feeds[0][0] = 1234.567  # This row has no variance.
    factors = (m.pick(None, constant(m.normal(x.shape[-1]))) for _ in "ab")
    return m.add(layers.Normalize((-1,), 1e-3, m.pick(True, False)), x, *factors)


@case("float32")
def accumulate_many_rows(m):
    shape = m.pick(_many_rows(m), _many_rows(m), (2, 5, m.pick(63, 64, 300)))
    x = m.given(m.rng.uniform(0.8, 1.2, shape).astype(np.float32))
    return m.net.add(indexing.Cumulative(*map(bool, m.sizes(3, 0, 1))), x, ints(1))


@case("float32")
def group_norm(m):
    groups, size = m.pick((1, 1), (32, 1), (5, 4), (3, 7), (600, 1), (70, 9))
    x = m.given(m.normal((m.pick(1, 3), m.pick(2, 9, 150), groups, size)))
    m.feeds[0][0, :, 0] = 1234.5  # This group has no variance.
    factors = [m.pick(None, constant(m.normal(m.pick((groups, size), (groups, 1))))) for _ in "ab"]
    return m.add(layers.Normalize(m.pick((1, 3), (1,)), 1e-5, m.pick(True, False)), x, *factors)


@case("float32")
def unique(m):
    x = m.given(
        m.rng.integers(0, 3, m.pick(m.shape(), (40, 2))).astype(m.pick(*INTEGERS, "float32"))
    )
    return m.net.add_many(indexing.Unique(m.pick(None, m.axis(x)), m.pick(True, False)), x)
