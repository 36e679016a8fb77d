"""Lists the property-test cases for workloads that take any dtype, and for the rarer layers.

As in cpu_cases.py, each case builds a small graph from a seeded `Maker`, and the tests compare a
backend's results for it with the reference backend's.
"""

import ml_dtypes
import numpy as np

from nncli.runtime.network import (
    BOOL,
    INT32,
    INT64,
    Quantization,
    TensorInfo,
    constant,
    ints,
    layers,
)
from nncli.runtime.network.layers import Function, Op, algebra, indexing, sampling
from nncli.runtime.network.layers.alignment import DynamicTimeWarping
from nncli.runtime.network.layers.attention import Append, CausalAttention
from nncli.runtime.network.layers.conversion import Bitcast
from nncli.runtime.network.layers.deferred import Expect
from nncli.runtime.network.layers.detection import SelectBoxes
from nncli.runtime.network.layers.linear_attention import LinearAttention
from nncli.runtime.network.layers.tabular import CouplePairs, Trees

from .case_maker import CHANNELS, case

INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = list(map(np.dtype, ("float16", ml_dtypes.bfloat16, "float32", "float64")))
NUMBERS = [*INTEGERS, *FLOATS]
EQUATIONS = [
    "ij,jk->ik",
    "bqhd,bkhd->bhqk",
    "ii->i",
    "ij->",
    "i,j->ji",
    "bij,bij->b",
    "ab,bc,cd->da",
    "abc,cd,e->be",
    "iij,jk->ki",
    "ij->ji",
]


def numbers(m, shape, dtype, reach=None):
    """Return random values. Integers span their dtype's range, unless `reach` bounds them."""
    if dtype == BOOL:
        return m.rng.random(shape) < 0.5
    if dtype not in INTEGERS:
        return m.normal(shape, reach or 2).astype(dtype)
    limits = np.iinfo(dtype)
    low, high = max(limits.min, -(reach or 2**64)), min(limits.max, reach or 2**64)
    values = np.asarray(m.rng.integers(low, high, shape, dtype, endpoint=True))
    values[m.rng.random(shape) < 0.1] = m.pick(low, high)
    return values


def typed(m, shape, dtype, reach=None):
    """Return an input of this dtype, which may reach its reader as a transposed view."""
    order = m.pick(np.arange(len(shape)), m.rng.permutation(len(shape)))
    x = m.given(numbers(m, tuple(shape[axis] for axis in order), dtype, reach))
    return m.net.add(layers.Transpose(tuple(np.argsort(order).tolist())), x)


def indices(m, shape, limits):
    values = m.rng.integers(-np.asarray(limits), limits, shape)
    return m.given(values.astype(m.pick("int32", "int64", "int16")))


@case("float32")
def integer_arithmetic(m):
    dtype, shape, results = m.pick(*INTEGERS), m.shape(), []
    a, b = typed(m, shape, dtype), typed(m, m.pick(shape, shape[-1:]), dtype, m.pick(None, 70))
    divisor = m.net.add(layers.Binary(Op.OR), b, constant(1, dtype))
    for op in set(Op) - {Op.POW, Op.ATAN2}:
        divides = "DIV" in op.name or "MOD" in op.name
        clamp = m.clamp() if op not in layers.COMPARISONS else layers.Binary.clamp
        results.append(m.net.add(layers.Binary(op, clamp), a, divisor if divides else b))
    for name in ("ABS", "NEG", "NOT", "SIGN", "SQUARE", "CLAMP", "FLOOR"):
        results.append(m.net.add(layers.Unary(Function[name], -3.5, 1e3), a))
    exponent = m.given(m.rng.integers(0, 9, shape[-1:]).astype(m.pick(*INTEGERS)))
    return [*results, m.net.add(layers.Binary(Op.POW), a, exponent)]


@case("float32")
def float_arithmetic(m):
    dtype, shape = m.pick(*FLOATS), m.shape()
    a, b = typed(m, shape, dtype), typed(m, m.pick(shape, shape[-1:], ()), dtype)
    ops = [op for op in Op if "f" in layers.Binary(op).element_kinds() and op is not Op.POW]
    results = [m.net.add(layers.Binary(op), a, b) for op in ops]
    exponent = typed(m, shape[-1:], m.pick(dtype, INT64, np.dtype("uint8")), 2)
    functions = [one for one in Function if one is not Function.NOT] if dtype.itemsize > 4 else []
    results += [m.net.add(layers.Unary(function, 0.5, 2), a) for function in functions]
    return [*results, m.net.add(layers.Binary(Op.POW), a, exponent)]


@case("float32")
def casts(m):
    source = m.pick(BOOL, *NUMBERS)
    x = typed(m, m.shape(), source, 30 if source in FLOATS else None)
    x = m.net.add(layers.Unary(Function.ABS), x) if source in FLOATS else x
    targets = [t for t in (BOOL, *NUMBERS) if source.itemsize < 8 or t not in FLOATS[:2]]
    sized = [t for t in NUMBERS[:8] if t.itemsize <= source.itemsize]
    return [m.net.add(layers.Cast(t), x) for t in targets] + [
        m.net.add(Bitcast(t), x) for t in sized
    ]


@case("float32")
def casts_at_32_bits(m):
    """Let one number decide whether a block of int64 values fits in 32 bits."""
    numbers = m.rng.integers(-99, 99, m.pick(5, 70, 3000))
    numbers[m.rng.integers(len(numbers))] = m.pick(2**31, -(2**31), 2**32) - m.pick(0, 1)
    return m.net.add(layers.Cast(np.dtype(np.float32)), m.given(numbers))


@case("float32")
def elementwise_chain(m):
    """Build a chain that may span several blocks, with inputs that broadcast in every way."""
    shape = m.pick(m.shape(), (3, 2500), (70, 33), (40, 3, 5))
    values = [m.view(shape)]
    for _ in range(m.pick(2, 5, 24)):
        other = m.pick(*values, m.view(tuple(m.pick(n, 1) for n in shape)))
        op = m.pick(Op.ADD, Op.SUB, Op.MAX, Op.MIN, Op.LESS)
        y = m.add(layers.Binary(op), values[-1], other)
        y = m.add(layers.Select(), y, other, values[0]) if op is Op.LESS else y
        values.append(m.pick(y, m.add(layers.Unary(Function.ABS), y)))
    return values[-1]


@case("float32")
def complex_parts(m):
    x = m.given(m.normal((*m.shape(), 2)).view(np.complex64)[..., 0])
    return [m.add(layers.Unary(Function[name]), x) for name in ("ABS", "REAL", "IMAG")]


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
def copies_of_any_width(m):
    """Copy elements of each size, with sides around a tile's, a vector's and a cache line's."""
    sides = 2, 3, 4, 7, 15, 16, 17, 33, 70, 131
    shape, dtype = (m.pick(1, 5, 150), m.pick(*sides), m.pick(*sides[:9])), m.pick(*INTEGERS)
    x = m.given(numbers(m, m.pick(shape, shape[::-1]), dtype))
    column = m.given(numbers(m, (*x.shape[:2], 1), dtype))
    every = m.pick(1, 2, 3)
    return [
        *(m.net.add(layers.Transpose(order), x) for order in ((0, 2, 1), (1, 0, 2), (2, 0, 1))),
        m.net.add(layers.Slice(), x, *map(ints, ([1], [999], [m.pick(1, 2)], [every]))),
        m.net.add(layers.Tile(), x, ints(m.sizes(3, 1, 2))),
        m.net.add(layers.Broadcast(), column, ints(x.shape)),
    ]


@case()
def separable_pool(m):
    """Pool few channels or under a large window, in rows that may outgrow the kernel's line."""
    kernel = m.pick((2, 2), (3, 3), (5, 5), (13, 13), (1, 4), m.sizes(2, 1, 7))
    window, (height, width) = m.window(kernel, ceil=m.pick(True, False))
    channels, extra = m.pick((1, 0), (1, 300), (2, 70), (3, 40), (3, 2500), (24, 9), (520, 60))
    x = m.input((m.pick(1, 2), height, width + extra, channels))
    if not m.quantized:
        m.feeds[0][m.rng.random(x.shape) < m.pick(0, 0.003)] = np.nan
    pooling = m.pick(layers.Pooling.MAX, layers.Pooling.AVERAGE)
    layer = layers.Pool(pooling, kernel, window, m.pick(True, False), m.clamp())
    return m.net.add(layer, x, encoding=x.info.encoding)


@case("float32")
def couple_pairs(m):
    classes = m.pick(2, 3, 5, 12)
    pairs = m.rng.uniform(1e-7, 1 - 1e-7, (m.pick(1, 9), classes * (classes - 1) // 2))
    pairs[0, 0] = m.pick(1e-7, 0.5, np.nan)
    return m.net.add(CouplePairs(classes), m.given(pairs.astype(m.pick(*FLOATS[2:]))))


@case("float32")
def unique(m):
    x = m.given(
        m.rng.integers(0, 3, m.pick(m.shape(), (40, 2))).astype(m.pick(*INTEGERS, "float32"))
    )
    return m.net.add_many(indexing.Unique(m.pick(None, m.axis(x)), m.pick(True, False)), x)


@case("float32")
def gathers(m):
    shape = (*m.sizes(3, 2, 6), m.pick(*CHANNELS))
    x, axis, batch = typed(m, shape, m.pick(BOOL, *NUMBERS)), m.pick(2, 3), m.pick(0, 1, 2)
    fewer = [m.pick(n, max(n - 1, 1)) if at != axis else 5 for at, n in enumerate(shape)]
    limits = shape[batch : batch + m.pick(1, 2)]
    lengths = m.given(m.rng.integers(0, shape[1], shape[3], endpoint=True))
    return [
        m.net.add(layers.Gather(axis, batch), x, indices(m, (*shape[:batch], 4), shape[axis])),
        m.net.add(indexing.GatherElements(axis), x, indices(m, fewer, shape[axis])),
        m.net.add(
            indexing.GatherNd(batch), x, indices(m, (*shape[:batch], 3, len(limits)), limits)
        ),
        m.net.add(indexing.ReverseSequence(3, 1), x, lengths),
    ]


@case("float32")
def scatters(m):
    """Scatter so that many elements are updated twice."""
    shape, dtype = (*m.sizes(2, 2, 6), m.pick(*CHANNELS)), m.pick(*INTEGERS, *FLOATS[2:])
    x, axis, combine = typed(m, shape, dtype, 3), m.pick(0, 1, 2), m.pick(*indexing.Combine)
    fewer = [m.pick(n, max(n - 1, 1)) if at != axis else 5 for at, n in enumerate(shape)]
    limits = shape[: m.pick(1, 2, 3)]
    elements = indices(m, fewer, shape[axis]), typed(m, fewer, dtype, 3)
    slices = indices(m, (7, len(limits)), limits), typed(m, (7, *shape[len(limits) :]), dtype, 3)
    return [
        m.net.add(indexing.ScatterElements(axis, combine), x, *elements),
        m.net.add(indexing.ScatterNd(combine), x, *slices),
    ]


@case("float32")
def ranges(m):
    dtype = np.dtype(m.pick("int16", "int32", "int64", "float32", "float64"))
    bounds = m.pick((0, 100, 1), (5, -90, -3), (2, 2, 1), (0.3, 70, 1.1))
    x = m.given(m.normal((*m.sizes(1, 65, 99), 2)))
    size = m.net.add(layers.Cast(dtype), m.net.size_of(x, 0))
    given = [m.given(np.array(bound, dtype)) for bound in bounds]
    return [
        m.net.add(indexing.Range(), *given),
        m.net.add(indexing.Range(), given[0], size, constant(1, dtype)),
    ]


@case("float32")
def einsum(m):
    terms, result = m.pick(*EQUATIONS).split("->")
    sizes = dict(zip("abcdehijkq", m.sizes(10, 1, 9), strict=True))
    dtype = m.pick(FLOATS[2], *INTEGERS[2:4])
    inputs = [typed(m, [sizes[k] for k in term], dtype, 2) for term in terms.split(",")]
    return m.net.add(algebra.Einsum(tuple(terms.split(",")), result), *inputs)


@case("float32")
def determinant(m):
    return m.add(algebra.Determinant(), m.view((m.pick(1, 7), *m.sizes(1, 1, 6) * 2)))


@case("float32")
def fourier(m):
    size = m.pick(2, 3, 8, 30, 37, 64, 74, 400, 1009)
    inverse, one_sided = m.sizes(2, 0, 1)
    parts = 2 if inverse and one_sided else 1 if one_sided else m.pick(1, 2)
    x = m.view((m.pick(1, 1, 19), size, m.pick(1, 1, 3), parts))
    length = m.pick(None, None, ints(size - 1), ints(2 * size + 3))
    return m.add(algebra.Dft(1, bool(inverse), bool(one_sided)), x, length)


@case("float32")
def grid_sample(m):
    rank, batch = m.pick(1, 2, 2, 3), m.pick(1, 2)
    x = m.view((batch, *m.sizes(rank), m.pick(*CHANNELS[:9])))
    layer = sampling.GridSample(
        m.pick(*layers.Interpolation), m.pick(*sampling.Outside), m.pick(True, False)
    )
    return m.add(layer, x, m.given(m.normal((batch, *m.sizes(rank), rank))))


@case("float32")
def regions(m):
    x, count = m.view((2, *m.sizes(2, 4, 14), m.pick(*CHANNELS[:9]))), m.pick(1, 6)
    boxes = m.given(m.rng.uniform(-4, 24, (count, 4)).astype(np.float32))
    bins, items = m.sizes(2, 1, 4), indices(m, count, 2)
    pooling = m.pick(layers.Pooling.MAX, layers.Pooling.AVERAGE)
    align = sampling.RoiAlign(bins, 0.5, pooling, m.pick(0, 1, 2), m.pick(True, False))
    return [m.add(layer, x, boxes, items) for layer in (align, sampling.RoiMaxPool(bins, 0.5))]


@case("float32")
def any_pool(m):
    kernel = m.sizes(m.pick(1, 2, 3), 1, 3)
    window, sizes = m.window(kernel, ceil=m.pick(True, False))
    x = m.view((m.pick(1, 2), *(min(n, 9) for n in sizes), m.pick(*CHANNELS[:8])))
    layer = layers.Pool(m.pick(*layers.Pooling), kernel, window, m.pick(True, False), m.clamp())
    largest = layers.Pool(layers.Pooling.MAX, kernel, window)
    integers = typed(m, x.shape, m.pick(*INTEGERS[::4]))
    argmax = sampling.PoolIndices(kernel, window, m.pick(True, False))
    return [m.add(layer, x), m.add(argmax, x), m.add(largest, integers)]


@case("float32")
def any_resize(m):
    x, axes = m.view((*m.sizes(3, 2), m.pick(*CHANNELS[:8]))), m.pick((1, 2), (2, 3), (1,))
    layer = layers.Resize(
        axes,
        m.pick(*layers.Interpolation),
        m.pick(*layers.Coordinates, layers.Coordinates.CROP),
        antialias=m.pick(True, False),
        exclude_outside=m.pick(True, False),
        outside_value=7,
    )
    region = constant(np.repeat([0.1, 1.3], len(axes)), np.float32)
    return m.add(layer, x, None, ints(m.sizes(len(axes), 1, 20)), region)


def _filters(m, x, shape):
    """Return weights and a bias that are constant or, for floats, perhaps computed."""
    filters = m.filters(x, shape)
    return (
        filters if m.quantized or m.pick(True, False) else [t and m.given(t.value) for t in filters]
    )


@case()
def composed_conv(m):
    kernel, groups = m.sizes(m.pick(1, 2, 3, 3), 1, 3), m.pick(1, 1, 3)
    (window, sizes), depth = m.window(kernel), m.pick(1, 3, 8)
    x = m.view((m.pick(1, 2), *(min(n, 9) for n in sizes), depth * groups))
    filters = _filters(m, x, (m.pick(1, 5, 16) * groups, *kernel, depth))
    return m.add(layers.Conv(window, groups, m.clamp()), x, *filters)


@case()
def composed_conv_transpose(m):
    kernel, groups = m.sizes(m.pick(1, 2, 3), 1, 4), m.pick(1, 2, 5)
    window, depth = m.window(kernel)[0], m.pick(1, 3)
    x = m.view((m.pick(1, 2), *m.sizes(len(kernel), 4, 6), depth * groups))
    layer = layers.ConvTranspose(window, groups, m.sizes(len(kernel), 0, 1), m.clamp())
    return m.add(layer, x, *_filters(m, x, (m.pick(1, 4) * groups, *kernel, depth)))


@case("float32")
def integer_products(m):
    dtype, (rows, depth, columns) = m.pick(*INTEGERS), (m.pick(*CHANNELS[:10]) for _ in range(3))
    a, b = typed(m, (2, rows, depth), dtype), typed(m, (columns, depth), dtype)
    window = layers.Window((2,), (1,), ((1, 2),))
    return [
        m.net.add(layers.MatMul(), a, m.net.add(layers.Transpose((1, 0)), b)),
        m.net.add(layers.FullyConnected(), a, b, typed(m, (columns,), dtype)),
        m.net.add(layers.Conv(window), a, constant(numbers(m, (columns, 3, depth), dtype))),
    ]


@case("float32")
def half_layers(m):
    dtype = m.pick(*FLOATS[:2])
    x, weights = typed(m, (2, 7, 9, 8), dtype), constant(numbers(m, (5, 3, 3, 8), dtype))
    conv = layers.Conv(layers.Window.plain(2))
    pool = layers.Pool(layers.Pooling.AVERAGE, (2, 2), layers.Window.plain(2))
    plain = (
        pool,
        layers.Softmax(beta=m.pick(1, -1)),
        layers.Normalize((-1,), 1e-3),
        layers.Unary(Function.GELU),
    )
    return [m.add(conv, x, weights), *(m.add(layer, x) for layer in plain)]


@case("float32")
def dynamic_conv(m):
    kernel, groups = m.pick(m.kernel(), (2, 2, 2)), m.pick(1, 1, 3)
    (window, sizes), depth = m.window(kernel), m.pick(1, 3, 16, 17)
    x, units = m.view((m.pick(1, 2), *sizes, depth * groups)), m.pick(1, 5, 24) * groups
    dtype, zero_points = m.pick((np.int8, 0), (np.uint8, m.rng.integers(100, 150, units)))
    quantization = Quantization.of(m.rng.uniform(0.001, 0.002, units), zero_points, 0)
    weights = constant(
        m.rng.integers(0, 256, (units, *kernel, depth)).astype(dtype), None, quantization
    )
    layer = layers.Conv(window, groups, m.clamp(), layers.Dynamic.PER_TENSOR)
    y = m.epilogue(m.add(layer, x, weights, constant(m.normal(units))))
    return [y, *m.net.add_many(layers.DynamicQuantize(), x)]


@case("float32")
def four_bit_weights(m):
    depth, block = m.pick(8, 37, 64, 200), m.pick(0, 8, 16, 32, 32, 128, 20)
    units = m.pick(*CHANNELS)
    low, high, zero = m.pick((-8, 8, 0), (0, 16, 8), (0, 16, None), (0, 4, 2), (-8, 8, None))
    scaled = (units, -(-depth // block)) if block else m.pick((), (units,))
    zero = m.rng.integers(low, high, scaled) if zero is None else zero
    scales = (m.rng.uniform(-1, 1, scaled) / np.array(32)).astype(m.pick(*FLOATS[1:3]))
    quantization = Quantization.of(scales, zero, int(block > 0), block)
    stored = m.rng.integers(low, high, (units, depth)).astype(np.int8 if low else np.uint8)
    layer = layers.FullyConnected(
        m.clamp(), m.pick(layers.Dynamic.PER_BLOCK, layers.Dynamic.PER_ROW)
    )
    x, bias = m.view((m.pick(1, 2, 3, 4, 5, 23), depth)), m.pick(None, constant(m.normal(units)))
    return m.epilogue(m.add(layer, x, constant(stored, None, quantization), bias))


@case("float32")
def any_recurrent(m):
    steps, batch = m.sizes(2, 1, 9)
    features, units = m.pick(*CHANNELS[:8]), m.pick(*CHANNELS[3:10])
    flag, clip = m.pick(True, False), m.pick(np.inf, 0.8)
    gate = m.pick(layers.Unary(Function.SIGMOID), layers.Unary(Function.HARD_SIGMOID, 0.2, 0.5))
    other = m.pick(layers.Unary(Function.TANH), layers.Unary(Function.CLAMP, -1, 1))
    common = {"reverse": m.pick(True, False), "gate_clip": clip}
    layer = m.pick(
        layers.Rnn(**common, activation=other),
        layers.Gru(**common, reset_after=flag, activations=(gate, other)),
        layers.Lstm(**common, coupled=flag, projection_clip=clip, activations=(gate, other, other)),
    )

    def optional(*shape):
        values = m.normal(shape, shape[-1] ** -0.5)
        return m.pick(None, constant(values), m.given(values))

    projection = optional(7, units) if layer.gates == 4 else None
    x = m.view((steps, batch, features))
    rows, outputs = layer.gates * units, 7 if projection else units
    (weights, bias), (back, _) = _filters(m, x, (rows, features)), _filters(m, x, (rows, outputs))
    lengths = m.pick(None, m.given(m.rng.integers(0, steps + 1, batch, np.int32)))
    rest = {1: [], 3: [optional(units)]}.get(layer.gates)
    if rest is None:
        rest = [
            optional(batch, units),
            optional(3, units),
            optional(4, units),
            projection,
            projection and optional(7),
        ]
    return m.net.add_many(layer, x, weights, back, bias, optional(batch, outputs), lengths, *rest)


@case("float32")
def soft_suppression(m):
    count = m.pick(*CHANNELS)
    limits = [
        constant(m.pick(*choices), np.float32) for choices in ((0.1, 0.5), (-9, 0.3), (0, 0.5))
    ]
    inputs = m.view((count, 4)), m.input((count,)), ints(m.pick(0, 3, 200)), *limits[: m.pick(2, 3)]
    return m.net.add_many(SelectBoxes(), *inputs)


def _subgraph(net, infos, build):
    inner = net.nested()
    return inner.finish(build(inner, *(inner.input("", info) for info in infos)))


@case("float32")
def control_flow(m):
    """Build a loop that swaps its carried values, around a branch with a loop of its own."""
    x, other = (m.input((m.pick(2, 5), 19), free=m.pick((), [0])) for _ in "ab")
    m.feeds[1] = m.normal(m.feeds[0].shape)
    other.info, weights, ends_early = x.info, m.filters(x, (19, 19)), m.pick(True, False)
    counters = TensorInfo(INT64, ()), TensorInfo(BOOL, ())

    def halve(net, iteration, going, value):
        return [going, net.times(value, 0.5)]

    def odd(net, value):
        return net.add_many(
            layers.Loop(_subgraph(net, [*counters, x.info], halve), 1), ints(2), None, value
        )

    def even(net, value):
        return [net.add(layers.FullyConnected(), value, *weights)]

    def body(net, iteration, going, a, b, fixed):
        is_odd = net.add(layers.Cast(BOOL), net.binary(Op.AND, iteration, ints(1)))
        branches = (_subgraph(net, [x.info], branch) for branch in (odd, even))
        (chosen,) = net.add_many(layers.If(*branches), is_odd, a)
        going = net.binary(Op.LESS, iteration, ints(2)) if ends_early else going
        return [going, b, net.plus(chosen, fixed), a, iteration]

    layer = layers.Loop(_subgraph(m.net, [*counters, *[x.info] * 3], body), 2)
    limit, going = (
        m.given(np.array(m.pick(1, 2, 7))),
        m.pick(None, constant(True), m.given(np.array(True))),
    )
    m.net.add_many(Expect(True, "it never fails"), m.given(np.array([True])))
    return m.net.add_many(layer, limit, going, x, other, m.add(layers.Unary(Function.TANH), other))


@case("float32")
def small_types(m):
    names = "float8_e4m3fn", "float8_e5m2fnuz", "float8_e8m0fnu", "float4_e2m1fn", "int4", "uint2"
    small, source = np.dtype(getattr(ml_dtypes, m.pick(*names))), m.pick(BOOL, *NUMBERS)
    x = typed(m, m.shape(), source, m.pick(3, 100) if "int" in small.name else m.pick(1, 500, None))
    y = m.net.add(layers.Cast(small, m.pick(True, False)), x)
    return m.net.add(layers.Cast(m.pick(*FLOATS, *INTEGERS[:4] * ("int" in small.name))), y)


@case("float32")
def line_conv(m):
    """Convolve a line long enough for Winograd, with an infinity or NaN that must not spread."""
    taps, step, depth = m.pick(3, 4, 5, 7, 9, 11), m.pick(1, 1, 2, 5, 19), m.pick(16, 17, 40, 200)
    length, pads = (taps + 1) * step + m.pick(60, 141), m.sizes(2, 0, taps * step)
    window, sizes, kernel = m.pick(
        (layers.Window((1,), (step,), (pads,)), (length,), (taps,)),
        (layers.Window((1, 1), (1, step), ((0, 0), pads)), (2, length), (1, taps)),
        (layers.Window((1, 1), (step, 1), (pads, m.pick((0, 0), (0, 1)))), (length, 3), (taps, 1)),
    )
    x = m.input((m.pick(1, 2), *sizes, depth))
    m.feeds[0].flat[m.rng.integers(m.feeds[0].size)] = m.pick(0, np.inf, np.nan)
    filters = m.filters(x, (m.pick(16, 21, 70), *kernel, depth))
    return m.epilogue(m.add(layers.Conv(window, 1, m.clamp()), x, *filters))


@case("float32")
def group_norm(m):
    groups, size = m.pick((1, 1), (32, 1), (5, 4), (3, 7), (600, 1), (70, 9))
    x = m.given(m.normal((m.pick(1, 3), m.pick(2, 9, 150), groups, size)))
    m.feeds[0][0, :, 0] = 1234.5  # This group has no variance.
    factors = [m.pick(None, constant(m.normal(m.pick((groups, size), (groups, 1))))) for _ in "ab"]
    return m.add(layers.Normalize(m.pick((1, 3), (1,)), 1e-5, m.pick(True, False)), x, *factors)


@case("int8", "uint8")
def byte_table(m):
    x = m.view(m.shape())
    gated = m.add(layers.Binary(Op.MUL), x, m.add(layers.Unary(Function.SIGMOID), x, reach=1))
    real = m.net.times(m.net.add(layers.Dequantize(), gated), 0.3)
    return m.pick(gated, m.add(layers.Quantize(), m.net.unary(Function.TANH, real)))


@case("float32")
def products_of_bytes(m):
    dtype, depth, units = np.dtype(m.pick("int8", "uint8")), m.pick(*CHANNELS), m.pick(*CHANNELS)
    window, sizes = m.window(kernel := m.kernel())
    stored = m.given(numbers(m, (2, depth, *sizes), dtype))
    zero = m.pick(None, constant(numbers(m, (), dtype)), m.given(numbers(m, (), dtype)))
    x = m.net.minus(m.net.cast(stored, INT32), zero and m.net.cast(zero, INT32))
    x = m.net.add(layers.Transpose((0, *range(2, 2 + len(sizes)), 1)), x)
    low = m.pick(-128, 0, -255, -100, -300)
    filters = m.rng.integers(low, 256 + max(low, -255), (units, *kernel, depth), np.int32)
    matrix = constant(filters.reshape(-1, depth)[:units].T)
    return [
        m.net.add(layers.Conv(window), x, constant(filters)),
        m.net.add(layers.MatMul(), x, matrix),
    ]


@case("float32")
def cached_attention(m):
    batch, groups, steps = m.pick(1, 2), m.pick(1, 3), m.pick(1, 1, 2, 7, 40)
    size, cached, kind = m.pick(8, 20, 64), m.pick(0, 3, 150), m.pick(np.float32, np.float16)
    count, starts = groups * m.pick(1, 3, 5), m.rng.integers(0, cached + 1, batch)
    key, value = (
        m.net.add(
            Append(),
            m.given(m.normal((batch, groups, steps, size)).astype(kind)),
            m.given(starts),
            ints(cached + steps),
            m.given(m.normal((batch, groups, cached, size)).astype(kind)) if cached else None,
        )
        for _ in range(2)
    )
    layer = CausalAttention(size**-0.5, m.pick(0, 0, 1.5), m.pick(None, None, 1, 30))
    query, sinks = m.view((batch, count, steps, size)), m.pick(None, constant(m.normal(count)))
    return [m.net.add(layer, query, key, value, m.given(starts + steps), sinks), key]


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
def linear_attention(m):
    batch, time, (key_size, size) = (
        m.pick(1, 2),
        m.pick(0, 1, 1, 5),
        m.rng.choice(CHANNELS, 2).tolist(),
    )
    queries, keys, heads = m.pick((1, 1, 1), (4, 2, 2), (2, 2, 6), (3, 1, 3))
    query, value = m.view((batch, time, queries, key_size)), m.view((batch, time, heads, size))
    key = m.given(m.normal((batch, time, keys, key_size), key_size**-0.5))
    decay, rate = (
        m.pick(None, m.given(m.rng.random((batch, time, heads, count), np.float32)))
        for count in (m.pick(1, key_size), 1)
    )
    state = m.view((batch, heads, key_size, size))
    return m.net.add_many(LinearAttention(), query, key, value, state, decay, rate)


@case("float32")
def dynamic_time_warping(m):
    costs = m.normal(m.sizes(2, 1, 20)).round(m.pick(0, 5))
    costs[m.rng.random(costs.shape) < m.pick(0, 0, 0.05)] = m.pick(np.nan, np.inf)
    return m.net.add(DynamicTimeWarping(), m.given(costs))
