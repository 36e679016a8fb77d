"""Seeded small graphs for the property tests: a function for each cpu workload, over odd shapes."""

import numpy as np

from nncli.runtime.network import Encoding, Quantization, constant, ints, layers
from nncli.runtime.network.layers import Function, Op, Same, Window, indexing
from nncli.runtime.network.layers.detection import DetectionPostProcess, NonMaxSuppression
from nncli.runtime.network.layers.integer_lstm import IntegerLstm

from .case_maker import CHANNELS, case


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


@case()
def fully_connected(m):
    x = m.view((*m.shape()[:-1], m.pick(*CHANNELS, 1100)))
    y = m.add(
        layers.FullyConnected(m.clamp()), x, *m.filters(x, (m.pick(*CHANNELS, 300), x.shape[-1]))
    )
    return m.epilogue(m.pick(y, m.add(layers.Reshape(), y, ints([-1]), keep=True)))


@case("float32")
def weight_only(m):
    """Make enough weights to stay quantized. Some ranges and zero points must become floats."""
    depth, block = m.pick(256, 264, 520), m.pick(0, 8, 32, 32, 1024, 20)
    units = 2**17 // depth + m.pick(*CHANNELS)
    low, high, zero = m.pick((-8, 8, 0), (0, 16, 8), (0, 16, None), (-128, 128, 0), (0, 256, 101))
    scaled = (units, -(-depth // block)) if block else m.pick((), (units,))
    zero = m.rng.integers(low, high, scaled) if zero is None else zero
    scales = m.rng.uniform(0.5, 1, scaled) / (high - low) / 8
    stored = m.rng.integers(low, high, (units, depth)).astype(np.int8 if low else np.uint8)
    rows, bias = m.pick(1, 1, 2, 3, 4, 5, 23), m.pick(None, constant(m.normal(units)))
    if not block and m.pick(True, False):
        weights = constant(stored[:, None, None], None, Quantization.of(scales, zero, 0))
        layer, x = layers.Conv(Window.plain(2), 1, m.clamp()), m.view((rows, 1, 1, depth))
    else:
        weights = constant(stored, None, Quantization.of(scales, zero, int(block > 0), block))
        layer = layers.FullyConnected(m.clamp(), m.pick(None, None, layers.Dynamic.PER_ROW))
        x = m.view((rows, depth))
    return m.epilogue(m.add(layer, x, weights, bias))


@case("float32")
def bfloat16_weights(m):
    """Make weights that bfloat16 holds, all of them or all but the last."""
    depth = m.pick(256, 258, 521)
    weights = m.normal((2**17 // depth + m.pick(*CHANNELS), depth)).astype(np.float32) / 16
    weights.view(np.uint32).ravel()[: m.pick(None, None, -1)] &= 0xFFFF0000
    x, bias = m.view((m.pick(1, 1, 2, 3, 5, 11, 37), depth)), constant(m.normal(len(weights)))
    return m.epilogue(m.add(layers.FullyConnected(m.clamp()), x, constant(weights), bias))


@case("float32")
def compact_weights_with_a_stride(m):
    """Make a convolution of one output pixel, whose stride keeps it from being a plain GEMM."""
    shape, window = (512 + m.pick(*CHANNELS), 1, 1, 256), Window((2, 2), (1, 1), Same.UPPER)
    quantized = constant(m.rng.integers(-128, 128, shape), np.int8, Quantization.of(2.0**-11))
    weights = m.pick(quantized, constant(quantized.real_value()))  # which bfloat16 holds
    x = m.view((m.pick(1, 2, 7), *m.sizes(2, 1, 2), 256))
    return m.epilogue(m.add(layers.Conv(window, 1, m.clamp()), x, weights))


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


@case("float32")
def dynamic_fully_connected(m):
    x, units = m.view(m.shape()), m.pick(*CHANNELS)
    dtype, zero_points = m.pick((np.int8, 0), (np.uint8, m.rng.integers(100, 150, units)))
    quantization = Quantization.of(m.rng.uniform(0.001, 0.002, units), zero_points, 0)
    weights = constant(
        m.rng.integers(0, 256, (units, x.shape[-1])).astype(dtype), None, quantization
    )
    weights = m.pick(weights, weights, constant(weights.real_value()))
    layer = layers.FullyConnected(m.clamp(), m.pick(*layers.Dynamic))
    return m.epilogue(m.add(layer, x, weights, constant(m.normal(units))))


@case()
def matmul(m):
    rows, depth, columns = (m.pick(*CHANNELS) for _ in range(3))
    left, right = m.pick(((), ()), ((3,), (3,)), ((2, 1), (3,)), ((2,), ()))
    a, b = m.pick((*left, rows, depth), (depth,)), m.pick((*right, depth, columns), (depth,))
    return m.add(layers.MatMul(), m.view(a), m.view(b), reach=20 * depth**0.5)


@case("float32")
def attention(m):
    queries, keys, depth, width = (m.pick(*CHANNELS[:13]) for _ in range(4))
    shared = m.pick(6, 1)
    scores = m.add(layers.MatMul(), m.view((6, queries, depth)), m.view((shared, depth, keys)))
    regrouped = m.pick(True, False)
    if regrouped:
        scores = m.add(layers.Reshape(), scores, ints([2, 3, queries, keys]))
    if mask := m.pick(None, (keys,), (queries, keys), (queries, 1), (scores.shape[-3], 1, keys)):
        scores = m.add(layers.Binary(Op.ADD), *m.pick(list, reversed)([scores, m.view(mask)]))
    weights = m.add(layers.Softmax(beta=depth**-0.5), scores)
    if regrouped:
        weights = m.add(layers.Reshape(), weights, ints([6, queries, keys]))
    return m.add(layers.MatMul(), weights, m.view((shared, keys, width)))


@case("float32")
def attention_with_steps(m):
    """Apply caps, masks of both kinds, sinks and guards, to rows that are regrouped between."""
    queries, keys, depth = (m.pick(*CHANNELS[:13]) for _ in range(3))
    q, k = m.view((2, 3 * queries, depth)), m.view((2, depth, keys))
    scores = m.add(layers.Reshape(), m.add(layers.MatMul(), q, k), ints([2, 3, queries, keys]))

    def mask_shape():
        return m.pick((keys,), (queries, keys), (queries, 1), (2, 1, 1, keys), (3, queries, keys))

    def select(x, fill):
        flags = m.given(m.rng.random(mask_shape()) < 0.6)
        return m.add(layers.Select(), flags, *m.pick(list, reversed)([x, constant(fill, x.dtype)]))

    steps = [
        lambda x: m.add(layers.Unary(Function.TANH), x),
        lambda x: m.add(layers.Binary(Op.ADD), x, m.view(mask_shape())),
        lambda x: select(x, -30),
    ]
    for _ in range(m.pick(0, 1, 2, 4)):
        scores = m.pick(*steps)(scores)
    softmax = layers.Softmax(beta=depth**-0.5)
    match m.pick("plain", "sink", "guarded", "zeroed"):
        case "sink":
            joined = m.add(layers.Concat(-1), scores, m.view((2, 3, queries, 1)))
            shares = m.add(layers.Slice(), m.add(softmax, joined), *map(ints, ([0], [-1], [3])))
        case "guarded":
            shares = m.add(softmax, select(scores, -np.inf))
            lost = m.add(layers.Unary(Function.IS_NAN), shares)
            shares = m.add(layers.Select(), lost, constant(0, shares.dtype), shares)
        case kind:
            shares = m.add(softmax, scores)
            shares = select(shares, 0) if kind == "zeroed" else shares
    shares = m.add(layers.Reshape(), shares, ints([2, 3 * queries, keys]))
    return m.add(layers.MatMul(), shares, m.view((2, keys, depth)))


@case("float32")
def attention_with_growing_batch(m):
    """The mask or the values add to the batch, which the fused kernel does not take."""
    queries, keys, depth = (m.pick(*CHANNELS[:10]) for _ in range(3))
    masks, values = m.pick((3, 1), (1, 3))
    scores = m.add(layers.MatMul(), m.view((1, queries, depth)), m.view((1, depth, keys)))
    scores = m.add(layers.Binary(Op.ADD), scores, m.view((masks, 1, keys)))
    return m.add(layers.MatMul(), m.add(layers.Softmax(), scores), m.view((values, keys, depth)))


def _times(m, a, b):
    return m.add(layers.Binary(Op.MUL), *m.pick(list, reversed)([a, b]))


@case("float32")
def rotary_pairs(m):
    """Rotate halves or neighbours as ONNX's operators do, perhaps with features that stay."""
    pairs, interleaved = m.pick(*CHANNELS[:11]), m.pick(True, False)
    x, (cos, sin) = m.view((2, 3, 5, 2 * pairs)), (m.view((5, pairs)) for _ in "cs")
    cuts = [(0, 999, 2), (1, 999, 2)] if interleaved else [(0, pairs, 1), (pairs, 999, 1)]
    a, b = (m.add(layers.Slice(), x, *map(ints, ([s], [e], [3], [by]))) for s, e, by in cuts)
    rotated = [
        m.add(layers.Binary(Op.SUB), _times(m, a, cos), _times(m, b, sin)),
        m.add(layers.Binary(Op.ADD), _times(m, a, sin), _times(m, b, cos)),
    ]
    if interleaved:
        target = m.pick([2, 3, 5, pairs, 1], [2, 3, 5 * pairs], [6, 5 * pairs])
        rotated = [m.add(layers.Reshape(), half, ints(target)) for half in rotated]
    elif m.pick(True, False):
        rotated.append(m.view((2, 3, 5, 7)))
    return m.add(layers.Concat(-1), *rotated)


def _rotate_halves(m, batch, table_batch):
    pairs = m.pick(*CHANNELS[:11])
    x = m.view((batch, 3, 5, 2 * pairs))
    cos, sin = (m.view((table_batch, 1, 5, 2 * pairs)) for _ in "cs")
    a, b = m.net.add_many(layers.Split(-1, 2), x)
    swapped = m.add(layers.Concat(-1), m.add(layers.Unary(Function.NEG), b), a)
    return m.add(layers.Binary(Op.ADD), _times(m, x, cos), _times(m, swapped, sin))


@case("float32")
def rotary_halves(m):
    """Rotate as PyTorch models spell it."""
    return _rotate_halves(m, 2, m.pick(1, 2))


@case("float32")
def rotary_with_growing_batch(m):
    return _rotate_halves(m, 1, 2)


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
def binary(m):
    shape = m.shape()
    a, b = (m.view(tuple(m.pick(n, n, n, 1) for n in shape[m.pick(0, 0, 1) :])) for _ in "ab")
    op = m.pick(Op.ADD, Op.ADD, Op.SUB, Op.MUL, Op.MAX, Op.MIN, Op.SQUARED_DIFFERENCE, Op.PRELU)
    return m.add(layers.Binary(op, m.clamp()), a, b)


@case()
def unary(m):
    names = "ABS CLAMP ELU ERF GELU GELU_TANH HARD_SIGMOID HARD_SWISH LINEAR SIGMOID SILU TANH"
    return m.add(layers.Unary(Function[m.pick(*names.split())], 0.3, 1.5), m.view(m.shape()))


@case("float32")
def masks_and_casts(m):
    shape, (first, second) = m.shape(), m.rng.choice(["int32", "int64", "int8", "uint8", "bool"], 2)
    a, b = (m.given(m.rng.integers(-9, 9, size).astype(first)) for size in (shape, shape[-1:]))
    if first in ("int32", "int64"):
        a = m.add(layers.Binary(m.pick(Op.ADD, Op.SUB, Op.MUL, Op.MAX, Op.MIN, Op.XOR)), a, b)
    mask = m.add(layers.Binary(m.pick(*sorted(layers.COMPARISONS, key=str))), a, b)
    mask = m.pick(mask, m.add(layers.Unary(Function.NOT), mask))
    chosen = m.add(layers.Cast(np.dtype(second)), m.add(layers.Select(), mask, a, b))
    return [chosen, m.add(layers.Cast(np.dtype("float32")), chosen)]


@case("int8", "uint8")
def quantize(m):
    x = m.view(m.shape())
    real = m.add(layers.Dequantize(), x, keep=True)
    return [real, m.add(layers.Quantize(), real, reach=2), m.add(layers.Quantize(), x)]


@case("float32")
def sixteen_bits(m):
    encodings = [
        Encoding(np.dtype(np.int16), Quantization.of(scale, m.pick(0, -7)))
        for scale in (1e-4, 3e-4)
    ]
    x = m.net.add(layers.Quantize(), m.view(m.shape()), encoding=encodings[0])
    return [x, m.net.add(layers.Binary(Op.MUL), x, x, encoding=encodings[1])]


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
def resize(m):
    x, axes = (
        m.view((*m.sizes(3), m.pick(*CHANNELS))),
        m.pick((1, 2), (1, 2), (2, 3), (1,), (0, 2, 3)),
    )
    interpolation = m.pick(layers.Interpolation.NEAREST, layers.Interpolation.LINEAR)
    coordinates = m.pick(*(c for c in layers.Coordinates if c is not layers.Coordinates.CROP))
    layer = layers.Resize(axes, interpolation, coordinates, m.pick(*layers.Nearest))
    return m.net.add(layer, x, None, ints(m.sizes(len(axes), 1, 20)), encoding=x.info.encoding)


@case("float32")
def recurrent(m):
    (steps, batch), features, units = m.sizes(2, 1, 11), m.pick(*CHANNELS), m.pick(*CHANNELS)
    reverse, variant = m.sizes(2, 0, 1)
    layer = m.pick(
        layers.Lstm(reverse, cell_clip=1 + 9 * variant), layers.Gru(reverse, reset_after=variant)
    )
    x, rows = m.view((steps, batch, features)), layer.gates * units
    (weights, bias), (back, _) = m.filters(x, (rows, features)), m.filters(x, (rows, units))
    seventh = m.view((batch, units)) if layer.gates == 4 else constant(m.normal(units))
    hidden = m.pick(None, m.view((batch, units)))
    return m.net.add_many(layer, x, weights, back, bias, hidden, None, m.pick(None, seventh))


@case("int8")
def fixed_point_lstm(m):
    (steps, batch), features, units = m.sizes(2, 1, 7), m.pick(*CHANNELS), m.pick(*CHANNELS)
    state, cell = (
        m.encoding(1),
        Encoding(np.dtype(np.int16), Quantization.of(2.0 ** m.pick(-11, -15))),
    )
    layer = IntegerLstm(
        m.pick(True, False),
        cell_clip=m.pick(np.inf, 0.7),
        gate_scales=(2.0**-12,) * 4,
        hidden=state.quantization,
        coupled=m.pick(True, False),
        projection_clip=m.pick(np.inf, 0.5),
    )

    def optional(shape, dtype, reach, scale):
        stored = m.rng.integers(-reach, reach, shape)
        return m.pick(None, constant(stored, dtype, Quantization.of(scale)))

    outputs = m.pick(*CHANNELS)
    projection = optional((outputs, units), np.int8, 128, 0.002)
    outputs = outputs if projection else units
    peepholes = optional((3, units), np.int16, 30000, 2.0**-15)
    norms = optional((4, units), np.int16, 9000, 1e-4)
    extras = peepholes, norms, projection, projection and optional(outputs, np.int32, 9000, 1)
    scales = Quantization.of(m.rng.uniform(0.001, 0.004, 4).repeat(units), 0, 0)
    weights, back = (constant(m.codes((4 * units, n)), None, scales) for n in (features, outputs))
    bias = m.pick(None, constant(m.rng.integers(-9000, 9000, 4 * units), np.int32))
    first = m.given(m.rng.integers(-4000, 4000, (batch, units)).astype(np.int16), cell.quantization)
    inputs = m.view((steps, batch, features)), weights, back, bias, m.input((batch, outputs), state)
    return m.net.add_many(layer, *inputs, None, first, *extras, encodings=[state, state, cell])


@case()
def gather_nd(m):
    x = m.view(m.shape(2))
    limits = np.array(x.shape[: m.pick(1, 2)])
    indices = m.rng.integers(-limits, limits, (*m.sizes(2), len(limits)))
    return m.add(
        indexing.GatherNd(), x, m.given(indices.astype(m.pick("int32", "int64"))), keep=True
    )


@case("float32")
def running_sum(m):
    x = m.given((m.normal(m.shape()) * 9).astype(m.pick("float32", "int32", "int64")))
    return m.add(indexing.Cumulative(), x, ints(m.axis(x)))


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
