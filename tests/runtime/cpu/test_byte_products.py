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
