"""Tests the two roundings of quantized operators against LiteRT and TFLite Micro."""

from functools import partial

import numpy as np
import pytest
from ai_edge_litert.schema_py_generated import TensorType

from support.tflite_models import (
    RELU6,
    SAME,
    Graph,
    Op,
    check,
    check_against_tflite_micro,
    codes,
    const,
    fed,
    load,
    options,
    result,
    run,
    save,
)

SCALES = np.array([0.0021, 0.0034, 0.0009, 0.0017], np.float32)
STRIDES = {"padding": SAME, "stride_h": 2, "stride_w": 1}


def cases(dtype, bias_type):
    """Return operators by name. With int16 they are symmetric, on the same real ranges as int8."""
    step, centre = (1 / 256, 0) if dtype == np.int16 else (1, 1)

    def x(*shape, scale=0.043, zero=-9):
        return fed(codes(*shape, dtype=dtype), scale * step, zero * centre)

    def y(scale=0.061, zero=4):
        return result(dtype, scale * step, zero * centre)

    def bias(scales=SCALES):
        return const(
            codes(4, dtype=np.int16).astype(bias_type) // 8, scales * np.float32(0.043 * step)
        )

    def weights(*shape, axis=0):
        return const(codes(*shape), SCALES, axis=axis)

    pair = partial(x, 40, 25), partial(x, 25, scale=0.029, zero=17)
    pool = options("Pool2D", filter_height=2, filter_width=3, **STRIDES)
    relu6 = {"fused_activation_function": RELU6}
    # fmt: off
    found = {
        "conv": Op("CONV_2D", [x(2, 11, 9, 3), weights(4, 3, 3, 3), bias()], y(),
                   options("Conv2D", **STRIDES, **relu6)),
        "depthwise": Op("DEPTHWISE_CONV_2D",
                        [x(2, 11, 9, 2), weights(1, 3, 3, 4, axis=3), bias()], y(),
                        options("DepthwiseConv2D", depth_multiplier=2, **STRIDES)),
        "transposed": Op("TRANSPOSE_CONV",
                         [[1, 12, 9, 4], weights(4, 3, 3, 3), x(1, 6, 9, 3), bias()],
                         y(), options("TransposeConv", **STRIDES)),
        "dense": Op("FULLY_CONNECTED", [x(200, 9), const(codes(4, 9), SCALES[0]), bias(SCALES[0])],
                    y(), options("FullyConnected")),
        "dense_per_channel": Op("FULLY_CONNECTED", [x(200, 9), weights(4, 9), bias()], y(),
                                options("FullyConnected")),
        "add": Op("ADD", [make() for make in pair], y(),
                  options("Add", pot_scale_int16=False, **relu6)),
        "sub": Op("SUB", [make() for make in pair], y(), options("Sub", pot_scale_int16=False)),
        "mul": Op("MUL", [make() for make in pair], y(0.11), options("Mul")),
        "average": Op("AVERAGE_POOL_2D", [x(2, 11, 9, 3)], y(0.043, -9), pool),
        "mean": Op("MEAN", [x(9, 3, 5, 40), [1, 2]], y(0.017), options("Reducer")),
        "sum": Op("SUM", [x(300, 3), [1]], y(0.17), options("Reducer")),
        "leaky_relu": Op("LEAKY_RELU", [x(999)], y(), options("LeakyRelu", alpha=0.3)),
        "relu": Op("RELU", [x(999)], y()),
        "requantize": Op("QUANTIZE", [x(999)], result(np.int8, 0.17, 3)),
        "quantize": Op("QUANTIZE", [fed(np.arange(-40, 40, dtype=np.float32) * step / 4)], y(0.5)),
    }
    if dtype == np.int8:
        found |= {
            "matmul": Op("BATCH_MATMUL", [x(2, 20, 5), x(2, 5, 20)],
                         y(0.3), options("BatchMatMul")),
            "prelu": Op("PRELU", [x(40, 25), const(codes(25), 0.007, 3)], y()),
            "squared_difference": Op("SQUARED_DIFFERENCE", [make() for make in pair],
                                     y(0.3, -128)),
            "hard_swish": Op("HARD_SWISH", [x(999)], y(0.023, -100)),
            "hard_swish_narrow": Op("HARD_SWISH", [x(999, scale=0.004)], y(0.002, -30)),
            "logistic": Op("LOGISTIC", [x(999, scale=0.13)], y(1 / 256, -128)),
            "tanh": Op("TANH", [x(999)], y(1 / 128, 0)),
            "softmax": Op("SOFTMAX", [x(200, 5, scale=0.11)], y(1 / 256, -128),
                          options("Softmax", beta=0.7)),
        }
    else:
        found |= {
            "logistic": Op("LOGISTIC", [x(9999, scale=0.11)], y(1 / 128)),
            "tanh": Op("TANH", [x(9999)], y(1 / 128)),
            "tanh_power_of_two": Op("TANH", [x(9999, scale=1 / 8)], y(1 / 128)),
            "softmax": Op("SOFTMAX", [x(2000, 5, scale=0.06)], y(1 / 128),
                          options("Softmax", beta=0.7)),
        }
    # fmt: on
    return found


CASES = {f"{name}-int8": op for name, op in cases(np.int8, np.int32).items()}
CASES |= {f"{name}-int16": op for name, op in cases(np.int16, np.int64).items()}
# LiteRT interpolates these in tables, which are this many more steps from the true function.
TABLE_ERRORS = {"tanh-int16": 1, "softmax-int16": 3}
each_case = pytest.mark.parametrize("name", CASES)


@each_case
def test_float_rounding_is_within_a_step_of_litert(name):
    check(Graph(CASES[name]), steps=1 + TABLE_ERRORS.get(name, 0))


@each_case
def test_micro_rounding_matches_the_reference_kernels(name):
    # Here LiteRT differs from TFLite Micro, by a float64 multiplication and a few table entries.
    check(Graph(CASES[name]), micro=True, steps=int(name.startswith(("dense", "softmax-int16"))))


@each_case
def test_micro_rounding_matches_tflite_micro(name):
    check_against_tflite_micro(Graph(CASES[name]))


@pytest.mark.parametrize("name", ["FULLY_CONNECTED", "CONV_2D"])
@pytest.mark.parametrize(
    ("bias_type", "depth"), [("FLOAT32", 1024), ("INT64", 1024), ("INT32", 64)]
)
def test_16_bit_activations_without_a_bias_accumulate_as_the_options_say(name, bias_type, depth):
    """An option that is not set reads as FLOAT32. The longer sums do not fit in 32 bits."""
    axes, settings = (), options("FullyConnected")
    if name == "CONV_2D":
        axes, settings = (1, 1), options("Conv2D", **STRIDES)
    settings.quantizedBiasType = getattr(TensorType, bias_type)
    x = fed(codes(50, *axes, depth, dtype=np.int16) // 8 + 28000, 1e-3)
    weights = const(codes(4, *axes, depth) // 16 + 110, SCALES)
    op = Op(name, [x, weights], result(np.int16, depth * 4.3e-4), settings)
    check_against_tflite_micro(Graph(op))


@pytest.mark.parametrize(("micro", "expected"), [(False, [0, 0, 0]), (True, [1, 1, -1])])
def test_sums_of_7_8_and_minus_8_at_a_sixteenth(micro, expected):
    inputs = [fed(np.int8([[7], [8], [-8]]), 1.0), const(np.int8([[1]]), 1.0), None]
    op = Op("FULLY_CONNECTED", inputs, result(np.int8, 16.0), options("FullyConnected"))
    assert run(Graph(op), micro=micro)[0].ravel().tolist() == expected


def test_micro_rounding_applies_to_folded_constants():
    total = result(np.int8, 2.0)
    halves = Op("ADD", [const(np.int8([1, -1]), 1.0), const(np.int8([0, 0]), 1.0)], total)
    graph = Graph(halves, Op("ADD", [total, fed(np.int8([0, 0]), 2.0)], result(np.int8, 2.0)))
    (got,) = load(save(graph), micro=True).run(graph.feeds).values()
    assert got.tolist() == [1, -1]
