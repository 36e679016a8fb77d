"""Property cases for convolutions, in each of their forms and algorithms."""

import numpy as np

from nncli.runtime.network import Quantization, constant, layers
from nncli.runtime.network.layers import Function, Op, Same, Window
from support.case_maker import CHANNELS, case
from support.cases.values import any_filters


@case()
def conv(m):
    return m.epilogue(m.convolve(m.kernel(), m.pick(*CHANNELS[:10]), m.pick(*CHANNELS)))


@case("int8", "uint8")
def many_int8_weights(m):
    """Make enough weights for several blocks of panels."""
    kernel, depth = m.pick(((1, 1), 517), ((3, 3), 59), ((2,), 256))
    window = Window.plain(len(kernel)), tuple(n + m.pick(0, 1, 2) for n in kernel)
    return m.epilogue(m.convolve(kernel, depth, 128 + m.pick(*CHANNELS[:9]), 1, window))


@case()
def grouped_conv(m):
    return m.epilogue(
        m.convolve(m.kernel(), m.pick(2, 3, 8, 17), m.pick(1, 4, 19), m.pick(2, 3, 5))
    )


@case()
def winograd(m):
    window = Window((1, 1), (1, 1), (m.sizes(2, 0, 2), m.sizes(2, 0, 2))), m.sizes(2, 3, 21)
    return m.epilogue(m.convolve((3, 3), m.pick(*CHANNELS[4:]), m.pick(*CHANNELS[4:]), 1, window))


@case()
def depthwise(m):
    return m.epilogue(m.convolve(m.kernel(), 1, m.pick(1, 1, 1, 3), m.pick(*CHANNELS[1:])))


@case()
def large_depthwise(m):
    """Slide wide windows over images taller than the rows that a kernel takes together."""
    kernel = m.pick((5, 5), (7, 7), (9, 9), m.sizes(2, 2, 11), (15, 4))
    stride = m.pick(1, 1, 2)
    window = Window((stride, stride), (1, 1), Same.UPPER), (m.pick(3, 17, 40), m.pick(2, 7, 19))
    return m.convolve(kernel, 1, 1, m.pick(*CHANNELS[1:8]), window)


@case()
def depthwise_then_pointwise(m):
    x = m.convolve(m.pick((3, 3), (5, 5), (2, 3)), 1, 1, m.pick(*CHANNELS[1:]))
    filters = m.filters(x, (m.pick(*CHANNELS[:10]), 1, 1, x.shape[-1]))
    return m.epilogue(m.add(layers.Conv(Window.plain(2), 1, m.clamp()), x, *filters))


@case()
def expand_then_depthwise(m):
    x = m.convolve(m.pick((1, 1), (3, 3)), m.pick(*CHANNELS[:4]), m.pick(*CHANNELS[1:]))
    kernel, channels = m.pick((3, 3), (5, 5), (2, 3)), x.shape[-1]
    pads = m.pick(Same.UPPER, Same.LOWER, ((4, 12), (2, 3)))
    layer = layers.Conv(Window(m.sizes(2, 1, 3), (1, 1), pads), channels, m.clamp())
    x = m.add(layer, x, *m.filters(x, (channels, *kernel, 1)))
    if m.pick(True, False):
        filters = m.filters(x, (m.pick(*CHANNELS[:10]), 1, 1, channels))
        x = m.add(layers.Conv(Window.plain(2)), x, *filters)
    return m.epilogue(x)


@case()
def conv_transpose(m):
    kernel = m.kernel()
    window, _ = m.window(kernel)
    x = m.view((m.pick(1, 2), *m.sizes(len(kernel), 7, 12), m.pick(*CHANNELS[:9])))
    layer = layers.ConvTranspose(window, 1, m.sizes(len(kernel), 0, 1), m.clamp())
    return m.epilogue(m.add(layer, x, *m.filters(x, (m.pick(*CHANNELS[:8]), *kernel, x.shape[-1]))))


@case("float32")
def broadcast_residual(m):
    """The sizes are free, so only the plan finds that the sum does not suit the epilogue."""
    x, other = m.input((m.pick(1, 5), 19), free=[0]), m.input((m.pick(1, 5), 21), free=[0])
    y = m.add(layers.FullyConnected(), x, *m.filters(x, (21, 19)))
    return m.add(layers.Unary(Function.TANH), m.add(layers.Binary(Op.ADD), y, other))


@case()
def chain_with_broadcast_residual(m):
    """Add a residual that broadcasts after a chain, whose layers must then run one by one."""
    channels, window = m.pick(*CHANNELS[4:]), Window((1, 1), (1, 1), Same.UPPER)
    x = m.input((1, *m.sizes(2, 2, 9), channels), free=[1, 2])
    if m.pick(True, False):
        x = m.add(layers.Conv(Window.plain(2)), x, *m.filters(x, (channels, 1, 1, channels)))
    x = m.add(layers.Conv(window, channels), x, *m.filters(x, (channels, 3, 3, 1)))
    x = m.add(layers.Conv(Window.plain(2)), x, *m.filters(x, (24, 1, 1, channels)))
    return m.add(layers.Binary(Op.ADD), x, m.input((1, 1, 1, 24)), reach=8)


@case()
def composed_conv(m):
    kernel, groups = m.sizes(m.pick(1, 2, 3, 3), 1, 3), m.pick(1, 1, 3)
    (window, sizes), depth = m.window(kernel), m.pick(1, 3, 8)
    x = m.view((m.pick(1, 2), *(min(n, 9) for n in sizes), depth * groups))
    filters = any_filters(m, x, (m.pick(1, 5, 16) * groups, *kernel, depth))
    return m.add(layers.Conv(window, groups, m.clamp()), x, *filters)


@case()
def composed_conv_transpose(m):
    kernel, groups = m.sizes(m.pick(1, 2, 3), 1, 4), m.pick(1, 2, 5)
    window, depth = m.window(kernel)[0], m.pick(1, 3)
    x = m.view((m.pick(1, 2), *m.sizes(len(kernel), 4, 6), depth * groups))
    layer = layers.ConvTranspose(window, groups, m.sizes(len(kernel), 0, 1), m.clamp())
    return m.add(layer, x, *any_filters(m, x, (m.pick(1, 4) * groups, *kernel, depth)))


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


@case("float32", "uint8")
def conv_with_rows_far_apart(m):
    """Make rows so wide that a band is shorter than the dilation."""
    window = layers.Window((m.pick(1, 2), 1), (m.pick(3, 7, 20), 1), layers.Same.UPPER)
    x = m.input((1, m.pick(9, 23), m.pick(300, 700), 12))
    return m.add(layers.Conv(window), x, *m.filters(x, (5, m.pick(2, 3, 5), 1, 12)))
