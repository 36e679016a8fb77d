"""Property cases for pooling, resampling and detection."""

import numpy as np

from nncli.runtime.network import constant, ints, layers
from nncli.runtime.network.layers import Window, sampling
from nncli.runtime.network.layers.detection import (
    DetectionPostProcess,
    NonMaxSuppression,
    SelectBoxes,
)
from support.case_maker import CHANNELS, case

from .values import INTEGERS, indices, typed


@case()
def pool(m):
    kernel = m.pick((2, 2), m.kernel())
    window, sizes = m.window(kernel, ceil=m.pick(True, False))
    window = Window(window.strides, (1,) * len(kernel), window.padding, window.ceil)
    pooling = m.pick(layers.Pooling.MAX, layers.Pooling.AVERAGE)
    x = m.view((m.pick(1, 2), *m.pick(sizes, sizes, kernel), m.pick(*CHANNELS)))
    layer = layers.Pool(pooling, kernel, window, m.pick(True, False), m.clamp())
    return m.net.add(layer, x, encoding=m.pick(x.info.encoding, m.encoding()))


@case()
def global_average_pool(m):
    sizes = m.kernel()
    window = Window((1,) * len(sizes), (1,) * len(sizes), ((0, 0),) * len(sizes))
    x = m.view((m.pick(1, 2), *sizes, m.pick(*CHANNELS)))
    return m.add(layers.Pool(layers.Pooling.AVERAGE, sizes, window), x)


@case()
def resize(m):
    x, axes = (
        m.view((*m.sizes(3), m.pick(*CHANNELS))),
        m.pick((1, 2), (1, 2), (2, 3), (1,), (0, 2, 3)),
    )
    interpolation = m.pick(layers.Interpolation.NEAREST, layers.Interpolation.LINEAR)
    coordinates = m.pick(*(c for c in layers.Coordinates if c is not layers.Coordinates.CROP))
    layer = layers.Resize(axes, interpolation, coordinates, m.pick(*layers.Nearest))
    return m.net.add(layer, x, None, ints(m.sizes(len(axes), 1, 20)), encoding=x.info.encoding)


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
def detection(m):
    batch, count, classes = m.pick(1, 2), m.pick(3, 40, 200), m.pick(2, 5, 19)
    layer = DetectionPostProcess(
        classes,
        m.pick(1, 10),
        m.pick(1, 2),
        4,
        m.pick(True, False),
        m.pick(0, 2),
        0.4,
        (10, 10, 5, 5),
    )
    anchors = constant(m.rng.uniform(0.2, 0.8, (count, 4)), np.float32)
    scores = m.input((batch, count, classes + m.pick(0, 1)))
    return m.net.add_many(layer, m.input((batch, count, m.pick(4, 6))), scores, anchors)


@case("float32", "uint8")
def non_max_suppression(m):
    """Include ties, empty boxes and NaN, and a reader that needs the number of rows."""
    batch, classes, count = *m.sizes(2, 1, 3), m.pick(0, *CHANNELS)
    boxes, scores = m.view((batch, count, 4)), m.input((batch, classes, count))
    if not m.quantized:
        m.feeds[-2:] = [array.round(m.pick(0, 1, 5)) for array in m.feeds[-2:]]
        for array in m.feeds[-2:]:
            array[m.rng.random(array.shape) < 0.03] = np.nan
    limits = [
        m.pick(None, *(ints([most]) for most in (-1, 0, 1, 5, 40, 40, 2**63 - 1, 2**63 - 1))),
        m.pick(None, constant(m.pick(0.1, 0.25, 0.6, 1), np.float32)),
        m.pick(None, None, m.given(np.float32([m.pick(-1, 0, 0.5, 0.5, np.nan)]))),
    ]
    rows = m.net.add(NonMaxSuppression(m.pick(True, False)), boxes, scores, *limits)
    return [rows, m.net.add(layers.Gather(1), rows, ints(2))]


@case("float32")
def soft_suppression(m):
    count = m.pick(*CHANNELS)
    limits = [
        constant(m.pick(*choices), np.float32) for choices in ((0.1, 0.5), (-9, 0.3), (0, 0.5))
    ]
    inputs = m.view((count, 4)), m.input((count,)), ints(m.pick(0, 3, 200)), *limits[: m.pick(2, 3)]
    return m.net.add_many(SelectBoxes(), *inputs)
