"""Scales, shifts, clamps and pads fold into their neighbours only where that keeps the results."""

import numpy as np
import pytest

from nncli.runtime.network import FLOAT32, constant, ints, layers
from nncli.runtime.network.layers import Coordinates, Function, Interpolation, Op, Pooling
from support.optimizing import encoding, window


@pytest.mark.parametrize("groups", [1, 2])
def test_batch_norm_and_relu_fold_into_a_conv(net, groups):
    x = net.conv(net.feed(1, 6, 6, 4), groups=groups)
    x = net.times(net.over(net.minus(x, net.random(4)), 2 + net.random(4) ** 2), net.random(4))
    assert net.check(net.relu(net.minus(net.random(1, 1, 4), x))) == ["Conv"]


def test_a_result_with_a_second_reader_is_not_changed(net):
    x = net.conv(net.feed(1, 6, 6, 4))
    assert net.check(net.relu(x), net.times(x, net.random(4))) == ["Conv", "Clamp", "Mul"]


def test_an_output_is_not_changed(net):
    x = net.conv(net.feed(1, 6, 6, 4))
    assert net.check(x, net.relu(x)) == ["Conv", "Clamp"]


def test_a_scale_does_not_cross_a_clamp_or_vary_by_pixel(net):
    x = net.feed(1, 6, 6, 4)
    clamped = net.times(net.relu(net.conv(x)), net.random(4))
    by_column = net.times(net.conv(x), net.random(4, 1))
    assert sorted(net.check(clamped, by_column)) == ["Conv", "Conv", "Mul", "Mul"]


@pytest.mark.parametrize(("factor", "kinds"), [(2, []), (-2, ["Linear"])])
def test_quantized_weights_absorb_only_a_positive_scale(net, factor, kinds):
    how = encoding(0.01, 3).quantization
    weights = constant(net.rng.integers(-99, 99, (5, 8)), np.int8, how)
    x = net.add(layers.FullyConnected(), net.feed(2, 8), weights)
    assert net.check(net.times(x, factor)) == ["FullyConnected", *kinds]


@pytest.mark.parametrize(("shift", "kinds"), [(0, []), (1, ["Mul", "Add"])])
def test_only_a_scale_folds_into_the_next_conv(net, shift, kinds):
    x = net.plus(net.times(net.feed(1, 6, 6, 4), net.random(4)), net.random(4) * shift)
    assert net.check(net.conv(x, groups=2)) == [*kinds, "Conv"]


def test_scalar_steps_up_to_a_shift_are_one_layer(net):
    x = net.over(net.minus(3, net.times(net.times(net.feed(2, 3), 5), 3)), 4)
    assert net.check(x) == ["Linear"]


def test_shifts_by_channel_stay_apart(net):
    x = net.times(net.times(net.feed(2, 3), net.random(3)), net.random(3))
    x = net.plus(net.plus(x, net.random(3)), net.random(3))
    assert net.check(net.relu(x)) == ["Mul", "Add", "Add"]


def test_a_batch_norm_folds_into_ordinary_weights_whatever_follows(net):
    x = net.plus(net.times(net.conv(net.feed(1, 6, 6, 4)), net.random(4)), net.random(4))
    assert net.check(net.unary(Function.SIGN, x)) == ["Conv", "Sign"]


def test_a_division_before_a_floor_stays_exact(net):
    x = net.feed_array(np.arange(0, 4100, 41, dtype=np.float32))
    assert net.check(net.unary(Function.FLOOR, net.over(x, 41)), tolerance=0) == ["Div", "Floor"]


@pytest.mark.parametrize(("low", "high"), [(-0.5, 0.5), (1, -1)])
def test_a_maximum_and_a_minimum_are_one_clamp(net, low, high):
    x = net.binary(Op.MIN, high, net.binary(Op.MAX, net.feed(20), low))
    assert net.check(x) == ["Clamp"]


def test_a_clamp_that_saturation_implies_goes(net):
    how = encoding(6 / 255, -128)
    x = net.add(layers.Quantize(), net.feed(20), encoding=how)
    assert net.check(net.add(layers.Unary(Function.CLAMP, 0, 6), x, encoding=how)) == ["Quantize"]


@pytest.mark.parametrize(("fill", "kinds"), [(None, []), (0, []), (1, ["Pad"])])
def test_only_zeros_fold_into_a_convs_padding(net, fill, kinds):
    x = net.pad_image(net.feed(1, 5, 5, 3), 2, fill)
    assert net.check(net.conv(x, pad=1)) == [*kinds, "Conv"]


def test_a_pad_folds_into_an_average_that_then_counts_it(net):
    x = net.pad_image(net.feed_array(np.ones((1, 4, 4, 1), np.float32)), 1)
    pool = layers.Pool(Pooling.AVERAGE, (3, 3), window(stride=3))
    assert net.check(net.add(pool, x)) == ["AveragePool"]
    np.testing.assert_allclose(net.results[0], 4 / 9)


def test_a_pad_stays_before_an_average_that_ignores_its_own(net):
    pool = layers.Pool(Pooling.AVERAGE, (3, 3), window(pad=1))
    assert net.check(net.add(pool, net.pad_image(net.feed(1, 4, 4, 1), 1))) == [
        "Pad",
        "AveragePool",
    ]


@pytest.mark.parametrize(
    ("rectified", "amount", "folds"), [(True, 1, True), (False, 1, False), (True, 2, False)]
)
def test_zeros_fold_into_a_max_pool_only_if_they_never_win(net, rectified, amount, folds):
    x = net.feed(1, 4, 4, 2)
    x = net.pad_image(net.relu(x) if rectified else x, amount)
    assert ("Pad" not in net.check(net.add(layers.Pool(Pooling.MAX, (2, 2), window()), x))) == folds


def test_a_pad_stays_before_a_ceiling_window(net):
    ceiling = layers.Window((3, 3), (1, 1), ((0, 0), (0, 0)), ceil=True)
    x = net.pad_image(net.relu(net.feed(1, 2, 2, 1)), 1)
    assert "Pad" in net.check(net.add(layers.Pool(Pooling.MAX, (3, 3), ceiling), x))
    assert net.results[0].shape == (1, 2, 2, 1)


def attention(net, queries, keys, mask=None):
    scores = net.over(net.add(layers.MatMul(), queries, net.transpose(keys, (1, 0))), 3)
    return net.add(layers.Softmax(), scores if mask is None else net.plus(scores, mask))


def test_siblings_join_and_absorb_attentions_scale(net):
    x = net.feed(5, 8, free=[0])
    queries, keys, values = (net.dense(x) for _ in range(3))
    weights = attention(net, queries, keys, mask=net.feed(1, 5, free=[1]))
    kinds = net.check(net.add(layers.MatMul(), weights, values))
    assert kinds == ["FullyConnected", "Split", "Transpose", "MatMul", "Add", "Softmax", "MatMul"]


def test_a_factor_on_some_rows_stays_out_of_the_weights(net):
    first, second = net.add_many(layers.Split(0, 2), net.dense(net.feed(6, 8)), ints([2, 4]))
    assert net.check(net.times(first, 3), second) == ["FullyConnected", "Split", "Linear"]


def test_a_sibling_with_an_activation_stays_apart(net):
    x = net.feed(5, 8)
    kinds = net.check(net.unary(Function.TANH, net.dense(x)), net.dense(x))
    assert kinds == ["FullyConnected", "Tanh", "FullyConnected"]


def test_without_a_mask_the_scale_goes_into_the_softmax(net):
    kinds = net.check(attention(net, net.feed(5, 8), net.feed(5, 8)))
    assert kinds == ["Transpose", "MatMul", "Softmax"]
    assert net.node("Softmax").layer.beta == pytest.approx(1 / 3)


def test_without_weights_the_scale_goes_onto_the_queries(net):
    kinds = net.check(attention(net, net.feed(5, 8), net.feed(5, 8), mask=net.feed(5, 5)))
    assert kinds == ["Transpose", "Linear", "MatMul", "Add", "Softmax"]


@pytest.mark.parametrize(("other_start", "absorbed"), [(1, True), (0, False)])
def test_a_scale_goes_into_the_units_that_only_its_slice_takes(net, other_start, absorbed):
    joined = net.reshape(net.dense(net.feed(5, 8), units=12), 5, 3, 4)
    scaled = net.times(net.slice(joined, 1, 0, 1), 0.3)
    assert ("Linear" not in net.check(scaled, net.slice(joined, 1, other_start, 3))) == absorbed


def test_a_scale_on_some_rows_stays(net):
    first, second = net.add_many(layers.Split(0, 2), net.dense(net.feed(4, 8)))
    assert "Linear" in net.check(net.times(first, 0.3), second)


def test_a_gate_with_a_shortcut_is_one_full_pass(net):
    x = net.feed(1, 4, 4, 3)
    assert net.check(net.plus(x, net.times(x, net.feed(1, 1, 1, 3)))) == ["Linear", "Mul"]


def resized(net, x, size, interpolation=Interpolation.LINEAR):
    layer = layers.Resize((1, 2), interpolation, Coordinates.HALF_PIXEL)
    return net.add(layer, x, None, ints([size, size]))


@pytest.mark.parametrize(
    ("interpolation", "kinds"), [(Interpolation.NEAREST, []), (Interpolation.LINEAR, ["Clamp"])]
)
def test_a_pointwise_conv_runs_before_upsampling(net, interpolation, kinds):
    x = net.conv(resized(net, net.feed(1, 3, 3, 8), 6, interpolation), kernel=1)
    assert net.check(net.relu(x)) == ["Conv", "Resize", *kinds]


@pytest.mark.parametrize(("size", "kernel", "pad"), [(2, 1, 0), (8, 3, 0), (8, 1, 1)])
def test_other_convs_stay_after_a_resize(net, size, kernel, pad):
    x = resized(net, net.feed(1, 4, 4, 8), size)
    assert net.check(net.conv(x, kernel=kernel, pad=pad)) == ["Resize", "Conv"]


@pytest.mark.parametrize(("size", "kinds"), [(1, []), (3, ["Resize"])])
def test_the_upsampled_part_of_a_concat_is_convolved_first(net, size, kinds):
    parts = net.feed(2, 6, 6, 3), resized(net, net.feed(2, size, size, 8), 6)
    x = net.conv(net.add(layers.Concat(3), *parts), kernel=1)
    assert net.check(net.relu(x)) == ["Conv", *kinds, "Conv", "Add"]


def test_an_integer_product_stays_a_matmul(net):
    x = net.feed_array(np.arange(20, dtype=np.int32).reshape(2, 10))
    product = net.add(layers.MatMul(), x, constant(np.arange(100).reshape(10, 10), np.int32))
    assert net.check(net.add(layers.Cast(FLOAT32), product)) == ["MatMul", "Cast"]


def test_a_scale_on_cached_keys_goes_into_the_queries_weights(net):
    product = net.add(layers.MatMul(), net.dense(net.feed(2, 8)), net.times(net.feed(6, 9), 0.3))
    assert net.check(product) == ["FullyConnected", "MatMul"]


def test_a_scale_does_not_go_into_weights_behind_both_sides(net):
    x = net.dense(net.feed(6, 8))
    assert "Linear" in net.check(net.add(layers.MatMul(), x, net.times(x, 0.3)))


def test_a_scale_on_a_matrix_times_itself_is_not_applied_twice(net):
    x = net.dense(net.feed(6, 8))
    assert net.check(net.times(net.add(layers.MatMul(), x, x), 0.3))[-1] == "Linear"
