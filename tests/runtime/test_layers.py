"""Each of Arm NN's arithmetic workloads has one test, which runs over every dtype and backend."""

import math
import operator

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from nncli.runtime.network import Encoding, Quantization, constant, ints, layers
from nncli.runtime.network.layers import Binary, Function, Op, Pooling, Reduction, Unary, Window
from nncli.runtime.network.layers.detection import DetectionPostProcess
from nncli.runtime.network.layers.integer_lstm import IntegerLstm
from support.layer_cases import FLOATS, NUMBERS, REALS, over, trial_for


@pytest.fixture
def t(request):
    return trial_for(request)


def each(names, table):
    """Make a case for each entry of the table, named after its key."""
    ids = [str(getattr(key, "kind", key)) for key in table]
    return pytest.mark.parametrize(names, list(table.items()), ids=ids)


def windows(x, kernel, pads, stride, fill=0.0):
    """Return each window of x, shaped [batch, *positions, channels, *kernel]."""
    padded = np.pad(x, [(0, 0), *pads, (0, 0)], constant_values=fill)
    view = sliding_window_view(padded, kernel, tuple(range(1, len(kernel) + 1)))
    return view[:, *[slice(None, None, stride)] * len(kernel)]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@over(*NUMBERS)
def test_convolution_2d(t):
    x, weights, bias = t.values(2, 6, 7, 3), t.values(5, 2, 3, 3), t.values(5)
    pads = (1, 0), (1, 2)
    taps = windows(x, (3, 3), pads, 2)[..., ::2, :]
    expected = np.maximum(np.einsum("nhwcij,fijc->nhwf", taps, weights) + bias, 0)
    layer = layers.Conv(Window((2, 2), (2, 1), pads), clamp=(0, math.inf))
    t.check(expected, layer, t.input(x), *t.parameters(weights, bias))


@over(*NUMBERS)
def test_convolution_3d(t):
    x, weights, bias = t.values(1, 3, 4, 5, 2), t.values(3, 2, 2, 3, 2), t.values(3)
    taps = windows(x, (2, 2, 3), [(0, 0)] * 3, 1)
    expected = np.einsum("ndhwcijk,fijkc->ndhwf", taps, weights) + bias
    t.check(expected, layers.Conv(Window.plain(3)), t.input(x), *t.parameters(weights, bias))


@over(*NUMBERS)
@pytest.mark.parametrize("filters", [3, 6])
def test_depthwise_convolution_2d(t, filters):
    x, weights, bias = t.values(1, 5, 6, 3), t.values(filters, 3, 3, 1), t.values(filters)
    taps = windows(np.repeat(x, filters // 3, -1), (3, 3), [(1, 1)] * 2, 1)
    layer = layers.Conv(Window((1, 1), (1, 1), layers.Same.UPPER), groups=3)
    expected = (taps * weights[..., 0]).sum((-1, -2)) + bias
    t.check(expected, layer, t.input(x), *t.parameters(weights, bias))


@over(*NUMBERS)
def test_transpose_convolution_2d(t):
    x, weights, bias = t.values(1, 2, 3, 2), t.values(4, 3, 3, 2), t.values(4)
    canvas = np.zeros((1, 5, 7, 4)) + bias
    for row, column in np.ndindex(2, 3):
        stamp = np.einsum("fijc,c->ijf", weights, x[0, row, column])
        canvas[0, 2 * row : 2 * row + 3, 2 * column : 2 * column + 3] += stamp
    layer = layers.ConvTranspose(Window((2, 2), (1, 1), ((1, 0), (0, 1))))
    t.check(canvas[:, 1:, :-1], layer, t.input(x), *t.parameters(weights, bias))


@over(*NUMBERS)
def test_fully_connected(t):
    x, weights, bias = t.values(3, 7), t.values(5, 7), t.values(5)
    t.check(x @ weights.T + bias, layers.FullyConnected(), t.input(x), *t.parameters(weights, bias))


@over(*NUMBERS)
def test_batch_mat_mul(t):
    a, b = t.values(2, 1, 3, 4), t.values(3, 4, 5)
    t.check(a @ b, layers.MatMul(), t.input(a), t.input(b))


POOLS = {
    Pooling.MAX: np.nanmax,
    Pooling.AVERAGE: np.nanmean,
    Pooling.L2: lambda taps, axes: np.sqrt(np.nanmean(taps**2, axes)),
}


@over(*REALS)
@each(("pooling", "reduce"), POOLS)
@pytest.mark.parametrize(("rank", "ceil"), [(2, False), (2, True), (3, False)])
def test_pooling_2d_and_3d(t, pooling, reduce, rank, ceil):
    x, kernel = t.values(1, *[5] * rank, 3), (3,) * rank
    taps = windows(x, kernel, [(1, int(ceil))] * rank, 2, np.nan)
    layer = layers.Pool(pooling, kernel, Window((2,) * rank, (1,) * rank, ((1, 0),) * rank, ceil))
    t.check(reduce(taps, tuple(range(-rank, 0))), layer, t.input(x))


@over(*REALS)
def test_pooling_that_counts_the_padding(t):
    x, pads = t.values(1, 4, 4, 2), ((1, 1), (1, 1))
    layer = layers.Pool(Pooling.AVERAGE, (3, 3), Window((1, 1), (1, 1), pads), count_padding=True)
    t.check(windows(x, (3, 3), pads, 1).mean((-1, -2)), layer, t.input(x))


OF_WHOLE_NUMBERS = {
    Unary(Function.ABS): abs,
    Unary(Function.CLAMP, 0, math.inf): lambda x: max(x, 0),
    Unary(Function.CLAMP, -1, 3): lambda x: min(max(x, -1), 3),
    Unary(Function.LINEAR, 2, -1): lambda x: 2 * x - 1,
    Unary(Function.NEG): operator.neg,
    Unary(Function.SQUARE): lambda x: x * x,
}
OF_ANY_NUMBERS = {
    Unary(Function.CEIL): math.ceil,
    Unary(Function.ELU, 0.5): lambda x: x if x > 0 else 0.5 * math.expm1(x),
    Unary(Function.EXP): math.exp,
    Unary(Function.FLOOR): math.floor,
    Unary(Function.GELU): lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2,
    Unary(Function.HARD_SWISH): lambda x: x * min(max(x + 3, 0), 6) / 6,
    Unary(Function.LEAKY_RELU, 0.1): lambda x: max(x, 0.1 * x),
    Unary(Function.SIGMOID): sigmoid,
    Unary(Function.SIN): math.sin,
    Unary(Function.SOFTPLUS): lambda x: math.log(1 + math.exp(x)),
    Unary(Function.TANH): math.tanh,
}
OF_POSITIVE_NUMBERS = {
    Unary(Function.LOG): math.log,
    Unary(Function.RSQRT): lambda x: x**-0.5,
    Unary(Function.SQRT): math.sqrt,
}


def elementwise(function, *arrays):
    return np.vectorize(function, [float])(*arrays)


@over(*NUMBERS)
@each(("layer", "function"), OF_WHOLE_NUMBERS)
def test_activation_and_unary_of_whole_numbers(t, layer, function):
    x = t.values(3, 7)
    t.check(elementwise(function, x), layer, t.input(x))


@over(*REALS)
@each(("layer", "function"), OF_ANY_NUMBERS | OF_POSITIVE_NUMBERS)
def test_activation_unary_and_floor(t, layer, function):
    x = np.arange(0.25 if layer in OF_POSITIVE_NUMBERS else -4, 4, 0.25)
    t.check(elementwise(function, x), layer, t.input(x))


ARITHMETIC = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.DIV: operator.truediv,
    Op.MAX: max,
    Op.MIN: min,
    Op.POW: operator.pow,
    Op.SQUARED_DIFFERENCE: lambda a, b: (a - b) ** 2,
    Op.PRELU: lambda a, b: a if a > 0 else a * b,
}


@over(*NUMBERS)
@each(("op", "function"), ARITHMETIC)
def test_elementwise_binary_and_prelu(t, op, function):
    a, b = t.values(2, 3, 5), t.values(3, 1, low=1, high=3)
    expected = elementwise(function, a, b)
    expected = np.trunc(expected) if t.dtype == np.int32 else expected
    t.check(expected, Binary(op), t.input(a), t.input(b))


COMPARISONS = {
    Op.EQUAL: operator.eq,
    Op.NOT_EQUAL: operator.ne,
    Op.LESS: operator.lt,
    Op.LESS_EQUAL: operator.le,
    Op.GREATER: operator.gt,
    Op.GREATER_EQUAL: operator.ge,
}


@over(*NUMBERS)
@each(("op", "function"), COMPARISONS)
def test_comparison(t, op, function):
    a, b = np.array([[-2.0], [1], [3]]), np.array([1.0, -2, 4])
    t.check(function(a, b), Binary(op), t.input(a), t.input(b))


@over("bool")
@each(("op", "table"), {Op.AND: [[0, 0], [0, 1]], Op.OR: [[0, 1], [1, 1]]})
def test_logical_binary(t, op, table):
    t.check(np.array(table, bool), Binary(op), t.input([[0], [1]]), t.input([0, 1]))


@over("bool")
def test_logical_unary(t):
    t.check(np.array([True, False]), Unary(Function.NOT), t.input([0, 1]))


@over(*REALS)
@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("axis", [0, -1])
def test_softmax_and_log_softmax(t, log, axis):
    x = t.values(3, 7)
    shares = np.exp(x / 2) / np.exp(x / 2).sum(axis, keepdims=True)
    t.check(np.log(shares) if log else shares, layers.Softmax(axis, log, 0.5), t.input(x))


@over(*REALS)
def test_batch_normalization(t):
    x, mean, shift = t.values(2, 3, 4), t.values(4), t.values(4)
    gain, variance = np.array([1, -2, 3, 1]), np.array([4, 1, 9, 0.25])
    factor = gain / np.sqrt(variance)
    encoding = t.quantization and Encoding(t.dtype, t.quantization)
    scaled = t.net.add(Binary(Op.MUL), t.input(x), t.constant(factor), encoding=encoding)
    expected = (x - mean) / np.sqrt(variance) * gain + shift
    t.check(expected, Binary(Op.ADD), scaled, t.constant(shift - mean * factor))


@over(*REALS)
def test_instance_normalization(t):
    x, gain, shift = t.values(2, 3, 4, 5), t.values(5), t.values(5)
    centered = x - x.mean((1, 2), keepdims=True)
    expected = centered / np.sqrt(x.var((1, 2), keepdims=True) + 0.01) * gain + shift
    layer = layers.Normalize((1, 2), 0.01)
    t.check(expected, layer, t.input(x), t.constant(gain), t.constant(shift))


@over(*REALS)
def test_l2_normalization(t):
    x = t.values(3, 4, low=1)
    layer = layers.Normalize((1,), 0.0, center=False)
    t.check(x / np.linalg.norm(x, axis=1, keepdims=True), layer, t.input(x), t.constant([4**-0.5]))


@over(*REALS)
@pytest.mark.parametrize("across_channels", [False, True])
def test_local_response_normalization(t, across_channels):
    x, add = t.values(1, 4, 4, 5), t.net.add
    source = t.input(x)
    squares = add(Unary(Function.SQUARE), source)
    if across_channels:
        sums = np.apply_along_axis(np.convolve, -1, x**2, np.ones(3), "same")
        squares, kernel = add(layers.Reshape(), squares, ints([16, 5, 1])), (3,)
    else:
        sums, kernel = windows(x**2, (3, 3), [(1, 1)] * 2, 1).sum((-1, -2)), (3, 3)
    window = Window((1,) * len(kernel), (1,) * len(kernel), layers.Same.UPPER)
    means = add(layers.Pool(Pooling.AVERAGE, kernel, window, count_padding=True), squares)
    base = add(Unary(Function.LINEAR, 0.1 * math.prod(kernel), 2), means)
    factor = add(layers.Reshape(), add(Unary(Function.RSQRT), base), ints(x.shape))
    t.check(x / np.sqrt(2 + 0.1 * sums), Binary(Op.MUL), source, factor)


REDUCTIONS = {
    Reduction.SUM: np.sum,
    Reduction.MAX: np.max,
    Reduction.MIN: np.min,
    Reduction.MEAN: np.mean,
    Reduction.PRODUCT: np.prod,
}


@over(*NUMBERS)
@each(("reduction", "function"), REDUCTIONS)
@pytest.mark.parametrize(("axes", "keep"), [((1, 2), True), ((0,), False)])
def test_reduce_and_mean(t, reduction, function, axes, keep):
    x = t.values(3, 2, 2, 5)
    expected = function(x, axes, keepdims=keep)
    expected = np.trunc(expected) if t.dtype == np.int32 else expected
    t.check(expected, layers.Reduce(reduction, keep), t.input(x), ints(axes))


@over(*NUMBERS)
@each(("largest", "places"), {True: [1, 0], False: [0, 1]})
def test_arg_min_max(t, largest, places):
    t.check(np.array(places), layers.ArgExtreme(largest, 1), t.input([[-3, 2, 2], [4, -1, -1]]))


def lstm_steps(x, weights, recurrent, bias, extras, coupled=False, clip=math.inf):
    """Return every step's output, from a zero state. `extras` has peepholes, norms, projection."""
    peepholes, norms, projection = extras

    def gate(index, sums, cell):
        total = np.split(sums, 4, 1)[index]
        if peepholes is not None and index != 2:
            total = total + cell * peepholes[min(index, 2)]
        if norms is not None:
            total = (total - total.mean(1)[:, None]) / total.std(1)[:, None] * norms[index]
        return total + np.split(bias, 4)[index]

    hidden, cell, outputs = np.zeros((x.shape[1], recurrent.shape[1])), 0, []
    for step in x:
        sums = step @ weights.T + hidden @ recurrent.T
        forget = sigmoid(gate(1, sums, cell))
        admit = 1 - forget if coupled else sigmoid(gate(0, sums, cell))
        cell = np.clip(forget * cell + admit * np.tanh(gate(2, sums, cell)), -clip, clip)
        hidden = sigmoid(gate(3, sums, cell)) * np.tanh(cell)
        if projection is not None:
            hidden = np.clip(hidden @ projection.T, -clip, clip)
        outputs.append(hidden)
    return np.array(outputs)


@over(*REALS)
@pytest.mark.parametrize("steps", [1, 4], ids=["one_step", "sequence"])
@pytest.mark.parametrize("elaborate", [False, True])
def test_lstm_and_unidirectional_sequence_lstm(t, steps, elaborate):
    x, weights = t.values(steps, 2, 3) / 2, t.values(16, 3) / 4
    recurrent, bias = t.values(16, 2 if elaborate else 4) / 4, t.values(16) / 4
    extras = [t.values(rows, 4) / 4 if elaborate else None for rows in (3, 4, 2)]
    clip = 0.5 if elaborate else math.inf
    t.check(
        lstm_steps(x, weights, recurrent, bias, extras, elaborate, clip),
        layers.Lstm(coupled=elaborate, cell_clip=clip, projection_clip=clip),
        t.input(x),
        *map(t.constant, (weights, recurrent, bias)),
        *[None] * 3,
        *(t.constant(extra) if elaborate else None for extra in extras),
    )


@over("int8")
@pytest.mark.parametrize("coupled", [False, True])
def test_q_lstm(t, coupled):
    x, weights = t.values(1, 2, 3) / 2, t.values(16, 3)
    recurrent, bias = t.values(16, 4), t.values(16)
    hidden = Encoding(t.dtype, Quantization.of(1 / 128, 0))
    cell = Encoding(np.dtype(np.int16), Quantization.of(2**-12, 0))
    quarters = Quantization.of(np.full(16, 0.25), 0, 0)
    outputs = t.net.add_many(
        IntegerLstm(coupled=coupled, gate_scales=(2**-12,) * 4, hidden=hidden.quantization),
        t.input(x),
        *(constant(stored, np.int8, quarters) for stored in (weights, recurrent)),
        constant(bias, np.int32),
        constant(np.zeros((2, 4)), *hidden),
        None,
        constant(np.zeros((2, 4)), *cell),
        *[None] * 4,
        encodings=[hidden, hidden, cell],
    )
    expected = lstm_steps(x, weights / 4, recurrent / 4, bias / 16, [None] * 3, coupled)
    t.compare([expected], outputs[:1])


@over(*REALS)
@pytest.mark.parametrize("per_class", [False, True], ids=["fast", "regular"])
def test_detection_post_process(t, per_class):
    """The first two boxes coincide, and are of different classes. The third is far away."""
    anchors = t.constant([[1, 1, 2, 2], [1, 3, 2, 2], [9, 9, 2, 4]])
    encodings = t.input([[[0, 0, 0, 0], [0, -2, 0, 0], [1, 0, 0, 0]]])
    scores = t.input([[[9, 4, 0], [9, 0, 3], [9, 0, 2]]])
    layer = DetectionPostProcess(2, 3, 1, 5, per_class, 1.0, 0.5, (2, 2, 1, 1))
    near, far = [0, 0, 2, 2], [9, 7, 11, 11]
    found = [near, near, far], [0, 1, 1], [4, 3, 2], 3
    if not per_class:
        found = [near, far, [0] * 4], [0, 1, 0], [4, 2, 0], 2
    outputs = t.net.add_many(layer, encodings, scores, anchors)
    t.compare([np.array([part]) for part in found], outputs)


@over(*FLOATS)
def test_fake_quantization(t):
    encoding = Encoding(np.dtype(np.uint8), Quantization.of(0.5, 4))
    stored = t.net.add(layers.Quantize(), t.input([-9, -0.3, 0.2, 1.3, 200]), encoding=encoding)
    t.check(np.array([-2, -0.5, 0, 1.5, 125.5]), layers.Dequantize(), stored)
