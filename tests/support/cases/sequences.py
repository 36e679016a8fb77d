"""Property cases for recurrent layers, control flow and signals."""

import numpy as np

from nncli.runtime.network import (
    BOOL,
    INT64,
    Encoding,
    Quantization,
    TensorInfo,
    constant,
    ints,
    layers,
)
from nncli.runtime.network.layers import Function, Op, algebra
from nncli.runtime.network.layers.alignment import DynamicTimeWarping
from nncli.runtime.network.layers.deferred import Expect
from nncli.runtime.network.layers.integer_lstm import IntegerLstm
from support.case_maker import CHANNELS, case
from support.cases.values import any_filters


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
    (weights, bias), (back, _) = (
        any_filters(m, x, (rows, features)),
        any_filters(m, x, (rows, outputs)),
    )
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
def fourier(m):
    size = m.pick(2, 3, 8, 30, 37, 64, 74, 400, 1009)
    inverse, one_sided = m.sizes(2, 0, 1)
    parts = 2 if inverse and one_sided else 1 if one_sided else m.pick(1, 2)
    x = m.view((m.pick(1, 1, 19), size, m.pick(1, 1, 3), parts))
    length = m.pick(None, None, ints(size - 1), ints(2 * size + 3))
    return m.add(algebra.Dft(1, bool(inverse), bool(one_sided)), x, length)


@case("float32")
def dynamic_time_warping(m):
    costs = m.normal(m.sizes(2, 1, 20)).round(m.pick(0, 5))
    costs[m.rng.random(costs.shape) < m.pick(0, 0, 0.05)] = m.pick(np.nan, np.inf)
    return m.net.add(DynamicTimeWarping(), m.given(costs))
