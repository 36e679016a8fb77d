"""Tests for mistakes that other engines have shipped, with the optimizer on and off."""

from itertools import product

import numpy as np
import pytest
from onnx.helper import make_node

import nncli
from support.onnx_models import Fixed, make_model, run, single_node


@pytest.fixture(params=[True, False], ids=["optimized", "as parsed"])
def compute(request, tmp_path):
    return lambda model, feeds: run(model, feeds, tmp_path, request.param)[0]


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
def test_same_padding_covers_the_dilated_kernel(compute, auto_pad):
    inputs = ones(1, 1, 5, 5), Fixed(ones(1, 1, 3, 3))
    result = compute(*single_node("Conv", *inputs, dilations=[2, 2], auto_pad=auto_pad))
    assert result.shape == (1, 1, 5, 5)
    assert result[0, 0, 0].tolist() == [4, 4, 6, 4, 4]


@pytest.mark.parametrize(("operator", "expected"), [("MaxPool", 4), ("AveragePool", 2.5)])
def test_a_window_that_starts_in_the_end_padding_is_dropped(compute, operator, expected):
    x = np.float32([[[[1, 2], [3, 4]]]])
    geometry = {"kernel_shape": [3, 3], "strides": [3, 3], "pads": [1] * 4, "ceil_mode": 1}
    assert compute(*single_node(operator, x, **geometry)).tolist() == [[[[expected]]]]


@pytest.mark.parametrize(
    ("rounding", "expected"),
    [("round_prefer_ceil", [1, 5, 8, 11, 15, 18]), ("round_prefer_floor", [1, 4, 8, 11, 14, 18])],
)
def test_nearest_resize_decides_ties_exactly(compute, rounding, expected):
    x = np.arange(20, dtype=np.float32).reshape(1, 1, 1, 20)
    model = single_node("Resize", x, None, None, Fixed([1, 1, 1, 6]), nearest_mode=rounding)
    assert compute(*model).ravel().tolist() == expected


@pytest.mark.parametrize(
    ("auto_pad", "expected"), [("SAME_UPPER", [1, 10, 102, 20]), ("SAME_LOWER", [10, 102, 20, 200])]
)
def test_a_transposed_convolution_crops_the_right_end(compute, auto_pad, expected):
    inputs = np.float32([[[1, 2]]]), Fixed([[[1, 10, 100]]], np.float32)
    result = compute(*single_node("ConvTranspose", *inputs, strides=[2], auto_pad=auto_pad))
    assert result.ravel().tolist() == expected


@pytest.mark.parametrize(
    ("operator", "fill", "expected"), [("AveragePool", 1, 4 / 9), ("MaxPool", -1, 0)]
)
def test_padded_zeros_count_in_a_pool(compute, operator, fill, expected):
    nodes = [
        make_node("Pad", ["x", "pads"], ["padded"]),
        make_node(operator, ["padded"], ["y"], kernel_shape=[3, 3], strides=[3, 3]),
    ]
    feeds = {"x": ones(1, 1, 4, 4) * fill}
    result = compute(make_model(nodes, feeds, ["y"], {"pads": [0, 0, 1, 1] * 2}), feeds)
    np.testing.assert_allclose(result, np.full((1, 1, 2, 2), expected), rtol=1e-6)


@pytest.mark.parametrize(("scale", "expected"), [(0.5, 4), (-0.5, 1)])
def test_a_negative_scale_reverses_a_maximum(compute, scale, expected):
    nodes = [
        make_node("DequantizeLinear", ["x", "scale", "zero"], ["real"]),
        make_node("MaxPool", ["real"], ["pooled"], kernel_shape=[2, 2]),
        make_node("QuantizeLinear", ["pooled", "scale", "zero"], ["y"]),
    ]
    feeds = {"x": np.int8([[[[1, 2], [3, 4]]]])}
    model = make_model(nodes, feeds, ["y"], {"scale": np.float32(scale), "zero": np.int8(0)})
    assert compute(model, feeds).item() == expected


@pytest.mark.parametrize("weights", [Fixed, np.asarray])
def test_byte_products_do_not_saturate(compute, weights):
    a, b = np.full((1, 4), 255, np.uint8), np.full((4, 1), 127, np.int8)
    assert compute(*single_node("MatMulInteger", a, weights(b))).item() == 129540


@pytest.mark.parametrize(
    ("x", "weight"), list(product([np.uint8(1), np.int8(-2)], [np.int8(-1), np.uint8(200)]))
)
def test_integer_convolution_takes_every_pairing_of_signs(compute, x, weight):
    inputs = np.full((1, 1, 3, 3), x), Fixed(np.full((1, 1, 3, 3), weight))
    assert compute(*single_node("ConvInteger", *inputs)).item() == 9 * int(x) * int(weight)


@pytest.mark.parametrize(("output", "shape"), [("picked", (0, 3)), ("doubled", (1, 0, 4))])
def test_an_empty_selection_flows_on(compute, output, shape):
    nodes = [
        make_node("NonMaxSuppression", ["boxes", "scores", "two", "half", "half"], ["picked"]),
        make_node("Gather", ["picked", "two"], ["rows"], axis=1),
        make_node("Gather", ["boxes", "rows"], ["chosen"], axis=1),
        make_node("Add", ["chosen", "chosen"], ["doubled"]),
    ]
    feeds = {"boxes": np.float32([[[0, 0, 1, 1]]]), "scores": np.float32([[[0.1]]])}
    model = make_model(nodes, feeds, [output], {"two": 2, "half": np.float32(0.5)})
    assert compute(model, feeds).shape == shape


@pytest.mark.parametrize("bound", [Fixed, np.asarray])
def test_an_omitted_input_keeps_its_position(compute, bound):
    model = single_node("Clip", np.float32([-9, 9]), None, bound(6, np.float32))
    assert compute(*model).tolist() == [-9, 6]


def test_a_batch_that_a_reshape_has_baked_in_is_refused_by_name(compute):
    nodes = [make_node("Reshape", ["x", "flat"], ["y"], name="squash")]
    model = make_model(nodes, {"x": ones(1, 2, 3)}, ["y"], {"flat": [1, 6]})
    with pytest.raises(nncli.InputError, match=r"'squash' \(Reshape\).*constant shape \[1, 6\]"):
        compute(model, {"x": ones(2, 2, 3)})


def test_scores_quantized_beside_boxes_are_lost_faithfully(compute):
    nodes = [
        make_node("Concat", ["boxes", "scores"], ["joined"], axis=0),
        make_node("QuantizeLinear", ["joined", "scale"], ["codes"]),
        make_node("DequantizeLinear", ["codes", "scale"], ["y"]),
    ]
    feeds = {"boxes": np.float32([100, 600]), "scores": np.float32([0.2, 0.9])}
    model = make_model(nodes, feeds, ["y"], {"scale": np.float32(2.5)})
    assert compute(model, feeds).tolist() == [100, 600, 0, 0]
