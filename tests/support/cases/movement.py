"""Property cases for the layers that move or index elements."""

import numpy as np

from nncli.runtime.network import BOOL, constant, ints, layers
from nncli.runtime.network.layers import indexing
from support.case_maker import CHANNELS, case

from .values import FLOATS, INTEGERS, NUMBERS, indices, numbers, typed


@case()
def concat(m):
    shape, encoding = list(m.shape()), m.encoding()
    axis, parts = int(m.rng.integers(len(shape))), []
    for size in m.sizes(3, 0, 7):
        shape[axis] = size
        parts.append(m.input(tuple(shape), m.pick(encoding, encoding, encoding, None)))
    return m.net.add(layers.Concat(axis), *parts, encoding=encoding)


@case()
def pad(m):
    x, mode = (
        m.view(tuple(n + 2 for n in m.shape())),
        m.pick(*layers.PadMode, layers.PadMode.CONSTANT),
    )
    fill = None if m.quantized else m.pick(None, constant(np.float32(-2)))
    return m.add(layers.Pad(mode), x, ints(m.rng.integers(-1, 3, (x.rank, 2))), fill, keep=True)


@case()
def movement(m):
    x = m.view(m.shape(2))
    for _ in range(3):
        axis, order = m.axis(x), tuple(m.rng.permutation(x.rank).tolist())
        start, end, step = m.pick((0, 99, 2), (-1, -99, -1), (-1, -99, -3), (-2, 99, 1))
        layer, *inputs = m.pick(
            (layers.Transpose(order),),
            (layers.Transpose(order),),
            (layers.Slice(), ints([start]), ints([end]), ints([axis]), ints([step])),
            (layers.Reshape(), ints([x.shape[i] for i in order])),
            (layers.Tile(), ints(m.sizes(x.rank, 1, 2))),
            (layers.Broadcast(), ints([3 if n == 1 else n for n in x.shape])),
            (layers.Gather(axis), m.given(m.rng.integers(-x.shape[axis], x.shape[axis], 4))),
        )
        x = m.add(layer, x, *inputs, keep=True)
    return m.net.add_many(layers.Split(m.axis(x), 2), x)


@case()
def gather_nd(m):
    x = m.view(m.shape(2))
    limits = np.array(x.shape[: m.pick(1, 2)])
    indices = m.rng.integers(-limits, limits, (*m.sizes(2), len(limits)))
    return m.add(
        indexing.GatherNd(), x, m.given(indices.astype(m.pick("int32", "int64"))), keep=True
    )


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
