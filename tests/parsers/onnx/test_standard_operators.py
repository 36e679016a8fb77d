"""Tests old opsets, and forms that the node suite lacks, against ONNX Runtime."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import nncli
from support.onnx_models import Fixed, assert_agrees, codes, normal, run, save, single_node


def case(operator, opset, *inputs, **attributes):
    return pytest.param(
        operator, inputs, {"version": opset, **attributes}, id=f"{operator}-{opset}"
    )


def floats(*values):
    return Fixed(values, np.float32)


def weights(*shape):
    return Fixed(normal(*shape))


def spread(*shape):
    return Fixed(np.abs(normal(*shape)) + 0.5)


IMAGE, CUBE, EMPTY = normal(2, 4, 5, 6), normal(2, 3, 4), floats()
BYTES, SCALE, ZERO = codes(np.uint8, 2, 4, 5, 6), Fixed(0.05, np.float32), Fixed(120, np.uint8)
REGIONS, OWNERS = np.float32([[0, 0, 4, 3], [1.2, 0.7, 7, 2.4], [2, 2, 2, 2]]), np.int64([0, 1, 1])
STEPS, LENGTHS = normal(5, 2, 3), np.int32([5, 3])

OLD_OPSETS = [
    case("Softmax", 7, CUBE),
    case("Softmax", 11, CUBE, axis=-2),
    case("LogSoftmax", 11, CUBE, axis=0),
    case("Hardmax", 11, CUBE),
    case("Clip", 7, CUBE, min=-0.5),
    case("Clip", 11, CUBE, Fixed(0.5, np.float32), Fixed(-0.5, np.float32)),
    case("Pad", 7, CUBE, pads=[0, 1, 2, 1, 0, -1], value=1.5),
    case("Pad", 10, CUBE, pads=[0, 1, 2, 0, 2, 1], mode="reflect"),
    case("Slice", 9, CUBE, starts=[1, -3], ends=[1000, -1], axes=[1, 2]),
    case("Slice", 10, CUBE, Fixed([-1]), Fixed([-(2**63)]), Fixed([2]), Fixed([-2])),
    case("Split", 7, CUBE, axis=2, split=[1, 3], outputs=2),
    case("Split", 11, CUBE, axis=-1, outputs=2),
    case("Squeeze", 11, normal(1, 3, 1), axes=[-1]),
    case("Squeeze", 7, normal(1, 3, 1)),
    case("Unsqueeze", 11, CUBE, axes=[-1, 0]),
    case("TopK", 9, CUBE, k=2, axis=1, outputs=2),
    case("Dropout", 7, CUBE, ratio=0.3),
    case("Dropout", 10, CUBE),
    case("Upsample", 7, IMAGE, scales=[1.0, 1.0, 2.0, 1.5]),
    case("Upsample", 9, IMAGE, floats(1, 1, 2, 3), mode="linear"),
    case("Resize", 10, IMAGE, floats(1, 1, 0.6, 1.5)),
    case("Resize", 10, IMAGE, floats(1, 1, 0.6, 1.5), mode="linear"),
    case("Resize", 11, IMAGE, EMPTY, EMPTY, Fixed([2, 4, 7, 4]), mode="linear"),
    case("Resize", 11, IMAGE, EMPTY, floats(1, 1, 2, 2), mode="cubic"),
    case("Scatter", 9, normal(2, 3), np.int64([[2], [0]]), normal(2, 1), axis=1),
    case("OneHot", 9, np.int64([0, 2]), Fixed(3), floats(-1, 2), axis=0),
    case("Gemm", 7, normal(3, 2), weights(4, 3), weights(2, 1), transA=1, transB=1, alpha=0.5),
    case("Gemm", 9, normal(2, 3), weights(3, 4), weights(1, 4), beta=2.0),
    case("BatchNormalization", 7, CUBE, *[spread(3, 4)] * 4, spatial=0),
    case("BatchNormalization", 9, normal(2, 3), *[spread(3)] * 4),
    case("PRelu", 7, IMAGE, weights(4, 1, 1)),
    case("Sum", 8, CUBE, normal(4), normal(3, 1)),
    case("Flatten", 9, CUBE, axis=0),
    case("DepthToSpace", 7, IMAGE, blocksize=2),
    case("SpaceToDepth", 7, normal(1, 2, 4, 6), blocksize=2),
    case("AveragePool", 7, IMAGE, kernel_shape=[3, 2], pads=[1, 1, 0, 1], count_include_pad=1),
    case("MaxPool", 8, IMAGE, kernel_shape=[2, 3], pads=[1, 1, 1, 1], outputs=2),
    case("LpPool", 11, IMAGE, kernel_shape=[2, 2], strides=[2, 2], p=3),
    case("RoiAlign", 10, IMAGE, REGIONS, OWNERS, output_height=2, output_width=3),
    case("Shrink", 9, CUBE, bias=0.25),
    case("MeanVarianceNormalization", 9, IMAGE),
    *(
        case(f"Reduce{kind}", opset, np.abs(CUBE), axes=[0, -1], keepdims=0)
        for kind in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
        for opset in (11, 17)
    ),
    case("ReduceSum", 11, CUBE, axes=[1]),
]
RARER_FORMS = [
    case("Conv", 21, CUBE, weights(6, 1, 2), weights(6), group=3, pads=[2, 0], strides=[2]),
    case("Conv", 21, normal(1, 2, 4, 5, 3), weights(3, 2, 2, 3, 1), auto_pad="SAME_LOWER"),
    case("ConvTranspose", 21, IMAGE, weights(4, 3, 2, 3), weights(6), group=2, strides=[2, 1]),
    case("ConvTranspose", 21, IMAGE, weights(4, 1, 3, 3), strides=[2, 2], output_shape=[10, 12]),
    case("Resize", 19, IMAGE, None, floats(1, 2, 1, 0.5)),
    case("Resize", 19, IMAGE, None, None, Fixed([2, 4, 9, 3]), mode="linear"),
    case("RoiAlign", 16, IMAGE, REGIONS, OWNERS, output_height=2, mode="max", sampling_ratio=2),
    case("MaxRoiPool", 21, IMAGE, np.c_[OWNERS, REGIONS].astype("f"), pooled_shape=[2, 2]),
    case("GridSample", 20, IMAGE, normal(2, 3, 3, 2), padding_mode="reflection"),
    case("GroupNormalization", 21, IMAGE, weights(4), spread(4), num_groups=2),
    case("InstanceNormalization", 21, CUBE, weights(3), spread(3)),
    case("LayerNormalization", 17, CUBE, weights(3, 4), axis=1, outputs=3),
    case("LRN", 13, IMAGE, size=3, alpha=0.5),
    case("Einsum", 12, CUBE, normal(4, 5), equation="...j,jk"),
    case("Trilu", 14, CUBE, Fixed(1), upper=0),
    case("STFT", 17, normal(2, 40, 1), Fixed(6), weights(16)),
    case("Cast", 21, np.array(["1e3", "-INF", "0.25"], object), to=1),
    case("Cast", 21, np.array(["9007199254740993", "-4"], object), to=7),
    case("Cast", 21, np.float32([1.5, np.nan, np.inf]), to=8),
    case("QuantizeLinear", 10, IMAGE, SCALE, ZERO),
    case("QuantizeLinear", 13, IMAGE, spread(4), Fixed(codes(np.int8, 4))),
    case("QuantizeLinear", 21, IMAGE, spread(2, 4, 5, 2), axis=3, block_size=4),
    case("DequantizeLinear", 13, BYTES, spread(6), Fixed(codes(np.uint8, 6)), axis=-1),
    case("DequantizeLinear", 21, BYTES, spread(2, 2, 5, 6), block_size=2),
    case("DynamicQuantizeLinear", 11, np.zeros(3, np.float32), outputs=3),
    case("MatMulInteger", 10, BYTES, Fixed(codes(np.uint8, 6, 3)), ZERO, Fixed(codes(np.uint8, 3))),
    case("ConvInteger", 10, BYTES, Fixed(codes(np.uint8, 3, 4, 2, 2)), ZERO, ZERO, pads=[1] * 4),
    case(
        "QLinearConv",
        10,
        *(BYTES, SCALE, ZERO, Fixed(codes(np.uint8, 3, 4, 2, 2)), floats(0.01, 0.02, 0.03), ZERO),
        *(Fixed(0.37, np.float32), ZERO, Fixed([500, -900, 30], np.int32)),
        pads=[1] * 4,
    ),
    case(
        "LSTM",
        7,
        *(STEPS, weights(2, 16, 3), weights(2, 16, 4), weights(2, 32), LENGTHS),
        *(normal(2, 2, 4), -normal(2, 2, 4), weights(2, 12)),
        hidden_size=4,
        direction="bidirectional",
        outputs=3,
    ),
    case("LSTM", 14, STEPS, weights(1, 16, 3), weights(1, 16, 4), hidden_size=4, input_forget=1),
    case(
        "GRU",
        7,
        *(STEPS, weights(1, 12, 3), weights(1, 12, 4), weights(1, 24), LENGTHS),
        hidden_size=4,
        direction="reverse",
        linear_before_reset=1,
        outputs=2,
    ),
    case(
        "RNN",
        7,
        *(STEPS, weights(1, 4, 3), weights(1, 4, 4), weights(1, 8)),
        hidden_size=4,
        activations=["LeakyRelu"],
        activation_alpha=[0.3],
        clip=2.0,
    ),
]


@pytest.mark.parametrize("shapes", ["static", "free", "unranked"])
@pytest.mark.parametrize(("operator", "inputs", "attributes"), OLD_OPSETS + RARER_FORMS)
def test_it_agrees_with_onnx_runtime(operator, inputs, attributes, shapes, tmp_path):
    assert_agrees(*single_node(operator, *inputs, shapes=shapes, **attributes), tmp_path)


def test_group_normalization_of_opset_18_scales_each_group(tmp_path):
    x = np.float32([[[1], [3], [10], [30]]])
    inputs = x, floats(2, 3), floats(0, 10)
    model = single_node("GroupNormalization", *inputs, version=18, num_groups=2, epsilon=0.0)
    assert run(*model, tmp_path)[0].ravel().tolist() == [-2, 2, 7, 13]


@pytest.mark.parametrize(
    ("format", "size"),
    {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36}.items(),
)
def test_packed_blocks_decode_as_the_standard_does(format, size, tmp_path):
    blocks = codes(np.uint8, 3, size)
    blocks[:, :4] = normal(3, 2).astype(np.float16).view(np.uint8)
    attributes = {"format": f"gguf:{format}", "shape": [3, 32], "version": 29}
    model, feeds = single_node("DequantizePacked", blocks.ravel(), **attributes)
    expected = ReferenceEvaluator(model).run(None, feeds)
    np.testing.assert_array_equal(run(model, feeds, tmp_path), expected)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "mean", "deviation"),
    [
        ("RandomNormal", [], {"shape": [9999], "mean": 3.0, "scale": 2.0}, 3, 2),
        ("RandomNormalLike", [normal(9999)], {}, 0, 1),
        ("RandomUniform", [], {"shape": [9999], "low": 1.0, "high": 4.0}, 2.5, 0.75**0.5),
        ("RandomUniformLike", [normal(9999)], {}, 0.5, 12**-0.5),
        ("Bernoulli", [np.full(9999, 0.2, np.float32)], {}, 0.2, 0.4),
        ("Multinomial", [np.log(np.float32([[1, 4]]))], {"sample_size": 9999}, 0.8, 0.4),
    ],
)
def test_random_operators_draw_anew_from_their_distribution(
    operator, inputs, attributes, mean, deviation, tmp_path
):
    model, feeds = single_node(operator, *inputs, seed=1.0, **attributes)
    network = nncli.load(save(model, tmp_path))
    first, second = (network.run(feeds)["out0"] for _ in range(2))
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), abs=deviation / 25)
    assert not np.array_equal(first, second)
    assert np.array_equal(first, run(model, feeds, tmp_path)[0])
