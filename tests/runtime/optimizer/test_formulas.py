"""Activations and norms are recognized in their expanded forms, and near misses are not."""

from math import pi, sqrt

import numpy as np
import pytest

from nncli.runtime.network import ints, layers
from nncli.runtime.network.layers import Function, Op, Reduction
from support.optimizing import encoding


def ramp(net, x, top=6):
    return net.relu(net.plus(x, 3), top)


def erf_plus_one(net, x, divisor=2**0.5):
    return net.plus(net.unary(Function.ERF, net.over(x, divisor)), 1)


def tanh_gelu(net, x, cube):
    inner = net.times(sqrt(2 / pi), net.plus(x, net.times(0.044715, cube)))
    return net.times(net.times(0.5, x), net.plus(1, net.unary(Function.TANH, inner)))


ACTIVATIONS = [
    ("HardSwish", lambda n, x: n.over(n.times(x, ramp(n, x)), 6)),
    ("HardSwish", lambda n, x: n.times(n.times(ramp(n, x), 0.16666667), x)),
    ("HardSwish", lambda n, x: n.times(x, n.unary(Function.HARD_SIGMOID, x, 1 / 6, 0.5))),
    ("HardSigmoid", lambda n, x: n.over(ramp(n, x), 6)),
    ("Silu", lambda n, x: n.times(n.unary(Function.SIGMOID, x), x)),
    ("Gelu", lambda n, x: n.times(n.times(x, erf_plus_one(n, x)), 0.5)),
    ("Gelu", lambda n, x: n.times(n.times(0.5, x), erf_plus_one(n, x))),
    ("Gelu", lambda n, x: n.times(x, n.times(erf_plus_one(n, x), 0.5))),
    ("GeluTanh", lambda n, x: tanh_gelu(n, x, n.binary(Op.POW, x, 3))),
    ("GeluTanh", lambda n, x: tanh_gelu(n, x, n.times(x, n.times(x, x)))),
    ("Square", lambda n, x: n.binary(Op.POW, x, 2)),
    ("LeakyRelu", lambda n, x: n.binary(Op.PRELU, x, [0.2])),
    ("LeakyRelu", lambda n, x: n.binary(Op.MAX, n.times(x, 0.1), x)),
]
NEAR_MISSES = [
    ("HardSwish", lambda n, x: n.over(n.times(x, ramp(n, x, top=5)), 6)),
    ("HardSwish", lambda n, x: n.times(x, n.unary(Function.HARD_SIGMOID, x, 0.2, 0.5))),
    ("Silu", lambda n, x: n.times(x, n.unary(Function.SIGMOID, n.times(x, 1.702)))),
    ("Gelu", lambda n, x: n.times(n.times(x, erf_plus_one(n, x, 1.4)), 0.5)),
    ("Square", lambda n, x: n.binary(Op.POW, x, np.full((2, 1, 1), 2))),
    ("LeakyRelu", lambda n, x: n.binary(Op.PRELU, x, n.random(6))),
    ("LeakyRelu", lambda n, x: n.binary(Op.MAX, n.times(x, 2), x)),
]


@pytest.mark.parametrize(("kind", "spell"), ACTIVATIONS)
def test_activations_are_recognized(net, kind, spell):
    assert net.check(spell(net, net.feed_array(net.random(5, 6) * 3))) == [kind]


@pytest.mark.parametrize(("kind", "spell"), NEAR_MISSES)
def test_near_misses_are_not(net, kind, spell):
    assert kind not in net.check(spell(net, net.feed_array(net.random(5, 6) * 3)))


def test_an_inner_result_that_is_read_elsewhere_stops_a_match(net):
    x = net.feed(5, 6)
    gate = net.unary(Function.SIGMOID, x)
    assert net.check(net.times(x, gate), gate) == ["Sigmoid", "Mul"]


def test_a_quantized_inner_result_stops_a_match(net):
    x = net.feed(5, 6)
    gate = net.add(layers.Unary(Function.SIGMOID), x, encoding=encoding(0.1))
    assert net.check(net.times(x, gate)) == ["Sigmoid", "Mul"]


def onnx_layer_norm(net, x, mean_axis=-1, variance_axis=-1, keep=True):
    centered = net.minus(x, net.mean(x, mean_axis, keep=keep))
    variance = net.mean(net.binary(Op.POW, centered, 2), variance_axis, keep=keep)
    return net.over(centered, net.unary(Function.SQRT, net.plus(variance, 1e-3)))


def tensorflow_norm(net, x, *axes):
    mean = net.mean(x, *axes)
    variance = net.mean(net.binary(Op.SQUARED_DIFFERENCE, x, mean), *axes)
    gain = net.times(net.unary(Function.RSQRT, net.plus(variance, 1e-3)), net.random(6))
    return net.plus(net.times(x, gain), net.minus(net.random(6), net.times(mean, gain)))


def rms_norm(net, x):
    total = net.add(layers.Reduce(Reduction.SUM), net.times(x, x), ints([-1]))
    padded = net.reshape(net.plus(net.over(total, 6), 1e-3), 0, 0, 1)
    return net.times(x, net.over(1, net.unary(Function.SQRT, padded)))


@pytest.mark.parametrize(
    ("spell", "axes", "center"),
    [
        (onnx_layer_norm, (2,), True),
        (lambda net, x: tensorflow_norm(net, x, 2), (2,), True),
        (lambda net, x: tensorflow_norm(net, x, 0, 1), (0, 1), True),
        (rms_norm, (2,), False),
    ],
)
def test_norms_are_recognized_with_their_scale_and_shift(net, spell, axes, center):
    x = spell(net, net.feed(2, 5, 6, free=[0, 1]))
    if spell in (onnx_layer_norm, rms_norm):  # The others include their scale and shift.
        x = net.plus(net.times(x, net.random(6)), net.random(6))
    assert net.check(x) == ["Normalize"]
    layer = net.node("Normalize").layer
    assert (layer.axes, layer.center) == (axes, center)


def test_statistics_over_different_axes_are_no_layer_norm(net):
    net.check(onnx_layer_norm(net, net.feed(6, 6), mean_axis=0))
    assert not net.node("Normalize").layer.center


def test_statistics_that_broadcast_along_another_axis_are_no_norm(net):
    assert "Normalize" not in net.check(onnx_layer_norm(net, net.feed(6, 6), keep=False))
