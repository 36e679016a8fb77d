"""The int8 kernels' accumulators are exact at the ends of their ranges, on every instruction set.

Random cases almost never saturate or overflow, so these inputs and weights are chosen to.
"""

import numpy as np
import pytest

from nncli.runtime.backends import create
from nncli.runtime.network import Encoding, Quantization, constant, layers
from nncli.runtime.options import Options
from support.case_maker import Maker
from support.each_set import kernels_of
from support.random_graphs import run


def int8_layer(layer, x, weights, bias, scale, weight_zero=0):
    """Return a graph whose accumulators, times `scale`, are its stored outputs less 128."""
    maker = Maker(0, "uint8")
    quantized = constant(weights, None, Quantization.of(scale, weight_zero, 0))
    operands = maker.given(x, Quantization.of(1)), quantized, constant(bias, np.int32)
    encoding = Encoding(np.dtype(np.uint8), Quantization.of(1, 128))
    return maker.net.finish([maker.net.add(layer, *operands, encoding=encoding)])


@pytest.mark.parametrize("share", [0.002, 0.1, 1])
@pytest.mark.parametrize("zero", [None, 0, 131, 255])
def test_byte_products_do_not_saturate(share, zero, on_cpu):
    """The bias cancels each exact sum, so that an error of one shows."""
    rng, x = np.random.default_rng(0), np.full((7, 402), 255, np.uint8)
    edges = [-128, -127, -65, -64, -1, 0, 1, 2, 64, 65, 126, 127]
    pairs = rng.choice(edges, (19, 201, 2)) * (rng.random((19, 201, 1)) < share)
    weights = pairs.reshape(19, -1).astype(np.int8)
    if zero is not None:
        weights = np.where(weights, weights.view(np.uint8), np.uint8(zero))
    sums = 255 * (weights.astype(int) - (zero or 0)).sum(1)
    graph = int8_layer(layers.FullyConnected(), x, weights, -sums, 1, zero or 0)
    for label, (got,) in on_cpu(graph, [x]):
        np.testing.assert_array_equal(got, 128, str(label))


@pytest.mark.parametrize("channels", [8, 114, 115, 116])
@pytest.mark.parametrize(("weight", "zero"), [(255, 128), (0, 128), (255, 28), (255, 27), (0, 255)])
def test_winograd_on_bytes_is_exact_up_to_its_limits_and_unused_past_them(
    channels, weight, zero, on_cpu
):
    """The first item has the largest sums, and the second the largest transformed inputs."""
    signs = np.array([1, 0, -1, 0, 1, 0, -1, 0, 1, 0])
    x = np.stack([np.ones((10, 10)), np.outer(signs, signs) > 0]).astype(np.uint8) * np.uint8(255)
    x, weights = x[..., None].repeat(channels, 3), np.full((10, 3, 3, channels), weight, np.uint8)
    bias = -255 * (weight - zero) * channels * np.arange(10)
    graph = int8_layer(layers.Conv(layers.Window.plain(2)), x, weights, bias, 1, zero)
    (wanted,) = run(graph, [x])
    assert (wanted[0, ..., 9] == 128).all() and (wanted[1] == 128).any(-1).all()
    for label, (got,) in on_cpu(graph, [x]):
        np.testing.assert_array_equal(got, wanted, str(label))


@pytest.mark.parametrize(("kernel", "groups"), [(1, 1), (3, 1), (3, 12), (5, 12)])
def test_a_bias_that_fills_32_bits_keeps_its_layer_on_bytes(kernel, groups, on_cpu):
    """ONNX Runtime's quantizer gives a dead channel the least scale that its bias fits."""
    x = np.full((1, 12, 12, 12), 255, np.uint8)
    signs = np.resize([1, -1, 0], 12)
    weights = np.full((12, kernel, kernel, 12 // groups), 127) * signs[:, None, None, None]
    layer = layers.Conv(layers.Window.plain(2), groups)
    bias, scales = signs * (2**31 - 9) + 3, np.where(signs, 50 / 2**31, 1)
    graph = int8_layer(layer, x, weights.astype(np.int8), bias, scales)
    assert "dequantize" not in kernels_of(graph, [x], create("cpu", Options(1)))
    for label, (got,) in on_cpu(graph, [x]):
        assert (got == np.resize([178, 78, 131], 12)).all(), label


def assert_exact(layer, shape, weight_shape, zero, on_cpu):
    """Compare with the reference on random bytes, under scales that float32 applies exactly."""
    rng = np.random.default_rng(0)
    x, weights = (rng.integers(0, 256, size, np.uint8) for size in (shape, weight_shape))
    scales = 2.0 ** -rng.integers(9, 12, len(weights))
    bias = -128 * (weights.reshape(len(weights), -1).astype(int) - zero).sum(1)
    maker = Maker(0, "uint8")
    operands = (
        maker.given(x, Quantization.of(1, 5)),
        constant(weights, None, Quantization.of(scales, zero, 0)),
        constant(bias, np.int32),
    )
    encoding = Encoding(np.dtype(np.uint8), Quantization.of(1, 128))
    graph = maker.net.finish([maker.net.add(layer, *operands, encoding=encoding)])
    (wanted,) = run(graph, [x])
    assert np.ptp(wanted) > 20
    for label, (got,) in on_cpu(graph, [x]):
        np.testing.assert_array_equal(got, wanted, str(label))


@pytest.mark.parametrize("zero", [128, 119])
@pytest.mark.parametrize("kernel", [3, 5])
@pytest.mark.parametrize("channels", [3, 12, 16, 30, 72, 100])
@pytest.mark.parametrize(
    ("size", "strides", "dilations", "pads"),
    [
        ((5, 7), (1, 1), (1, 1), ((1, 1), (1, 1))),
        ((6, 4), (1, 1), (2, 1), ((0, 5), (0, 0))),
        ((2, 1), (1, 1), (1, 1), ((4, 0), (1, 1))),
        ((7, 12), (2, 2), (1, 1), ((0, 1), (0, 1))),
        ((8, 3), (3, 2), (1, 1), ((1, 1), (5, 4))),
        ((5, 9), (1, 3), (1, 2), ((1, 1), (2, 2))),
    ],
)
def test_depthwise_on_bytes_is_exact_staged_and_in_place(
    size, strides, dilations, pads, channels, kernel, zero, on_cpu
):
    pads = tuple((before + kernel - 3, after + kernel - 3) for before, after in pads)
    layer = layers.Conv(layers.Window(strides, dilations, pads), channels)
    assert_exact(layer, (2, *size, channels), (channels, kernel, kernel, 1), zero, on_cpu)


@pytest.mark.parametrize("zero", [128, 119])
@pytest.mark.parametrize(("kernel", "channels"), [(1, 8), (1, 70), (3, 3)])
@pytest.mark.parametrize("filters", [3, 8, 16, 24, 44, 48, 80, 128, 136])
def test_a_short_k_of_bytes_is_exact_for_every_width_of_the_last_panel(
    filters, kernel, channels, zero, on_cpu
):
    """The rows do not fill a whole number of microtiles either."""
    layer = layers.Conv(layers.Window((1, 1), (1, 1), layers.Same.UPPER))
    assert_exact(layer, (1, 11, 13, channels), (filters, kernel, kernel, channels), zero, on_cpu)
