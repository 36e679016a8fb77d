"""QDQ and dynamic quantization are fused into layers on quantized tensors."""

import numpy as np
import pytest

from nncli.runtime.network import FLOAT32, INT32, constant, layers
from nncli.runtime.network.layers import Dynamic, Function, Op, Pooling
from nncli.runtime.network.layers.conversion import DynamicQuantize
from nncli.runtime.options import Options, Rounding
from support.optimizing import TO_FIRST, TO_LAST, encoding, window

# With powers of two, float and integer arithmetic are both exact, and so give equal results.
INPUT, OUTPUT = encoding(2**-5, 3), encoding(2**-4, -20)
WEIGHT_SCALES = 2.0 ** np.array([-8, -9, -8, -10])


def integers(net, *shape, dtype=np.int8):
    return constant(net.rng.integers(-100, 100, shape).astype(dtype))


def qdq_conv(net, x):
    weights = net.dequantize(integers(net, 4, 3, 3, 3), encoding(WEIGHT_SCALES, axis=0))
    unit = encoding(WEIGHT_SCALES * 2**-5, dtype=np.int32, axis=0)
    bias = net.dequantize(integers(net, 4, dtype=np.int32), unit)
    inputs = net.transpose(x, TO_LAST), net.transpose(weights, TO_LAST), bias
    return net.transpose(net.add(layers.Conv(window(1)), *inputs), TO_FIRST)


def test_a_conv_with_a_clamp_stays_quantized(net):
    x = net.through_qdq(net.feed(1, 3, 6, 6), INPUT)
    kinds = net.check(net.through_qdq(net.relu(qdq_conv(net, x), 6), OUTPUT), tolerance=0)
    assert sorted(kinds) == ["Conv", "Dequantize", "Quantize", "Transpose", "Transpose"]
    conv = net.node("Conv")
    assert [tensor.dtype for tensor in conv.inputs] == [np.int8, np.int8, np.int32]
    assert (conv.output.info.encoding, conv.layer.clamp) == (OUTPUT, (0, 6))


def test_one_dequantize_serves_several_readers(net):
    x = net.through_qdq(net.feed(2, 8), INPUT)
    other = net.through_qdq(net.unary(Function.TANH, x), OUTPUT)
    kinds = net.check(net.through_qdq(net.plus(x, other), OUTPUT), tolerance=0)
    assert kinds == ["Quantize", "Tanh", "Add", "Dequantize"]


def test_a_float_result_that_is_also_an_output_stays_float(net):
    y = net.unary(Function.TANH, net.through_qdq(net.feed(2, 8), INPUT))
    net.check(y, net.through_qdq(y, OUTPUT), tolerance=0)
    assert net.node("Tanh").output.dtype == FLOAT32


@pytest.mark.parametrize("scale", [0.05, -0.05])
def test_a_max_pool_stays_quantized_only_for_a_positive_scale(net, scale):
    x = net.through_qdq(net.feed(1, 4, 4, 2), encoding(scale))
    pooled = net.add(layers.Pool(Pooling.MAX, (2, 2), window()), x)
    net.check(net.through_qdq(pooled, encoding(scale)), tolerance=0)
    assert net.node("MaxPool").output.dtype == (np.int8 if scale > 0 else FLOAT32)


def test_stored_integers_under_another_scale_are_not_cancelled(net):
    stored = net.add(layers.Reinterpret(), net.add(layers.Quantize(), net.feed(9), encoding=INPUT))
    assert net.check(net.dequantize(stored, OUTPUT)) == ["Quantize", "Reinterpret", "Dequantize"]


def test_a_pad_keeps_its_real_fill(net):
    x = net.through_qdq(net.feed(1, 2, 2, 1), INPUT)
    net.check(net.through_qdq(net.pad_image(x, 1, fill=1.5), INPUT), tolerance=0)
    assert net.results[0][0, 0, 0, 0] == 1.5


def test_micro_rounding_keeps_the_files_arithmetic(net):
    x = net.through_qdq(net.feed(1, 3, 6, 6), INPUT)
    result = net.through_qdq(qdq_conv(net, x), OUTPUT)
    net.check(result, options=Options(rounding=Rounding.TFLITE_MICRO))
    assert net.node("Conv").output.dtype == FLOAT32


@pytest.mark.parametrize("axis", [0, 1])
def test_weights_alone_stay_quantized(net, axis):
    how = encoding(net.rng.uniform(0.001, 0.01, 12), axis=axis)
    weights = net.dequantize(integers(net, 12, 12), how)
    assert net.check(net.add(layers.MatMul(), net.feed(3, 12), weights)) == ["FullyConnected"]
    assert net.node("FullyConnected").inputs[1].quantization.axis == 1 - axis


@pytest.mark.parametrize("table_first", [True, False])
def test_an_embedding_table_stays_8_bit(net, table_first):
    table, indices = integers(net, 50, 8), net.feed_array(np.array([3, 49, 0]))
    if table_first:
        rows = net.add(layers.Gather(), net.dequantize(table, INPUT), indices)
    else:
        rows = net.dequantize(net.add(layers.Gather(), table, indices), INPUT)
    assert net.check(rows, tolerance=0) == ["Gather", "Dequantize"]
    assert net.node("Gather").inputs[0].dtype == np.int8


def dynamic_product(net, x, scale, zero, units, per_unit):
    def wide(tensor):
        return net.add(layers.Cast(INT32), tensor)

    shape = (units,) if per_unit else ()
    weights = net.binary(Op.SUB, wide(integers(net, 16, units)), wide(integers(net, *shape)))
    sums = net.add(layers.MatMul(), net.binary(Op.SUB, wide(x), wide(zero)), weights)
    factor = net.times(scale, net.rng.uniform(0.001, 0.01, shape))
    return net.plus(net.times(net.add(layers.Cast(FLOAT32), sums), factor), net.random(units))


@pytest.mark.parametrize("per_unit", [True, False])
def test_dynamic_quantization_becomes_one_layer_for_all_readers(net, per_unit):
    quantized = net.add_many(DynamicQuantize(), net.feed(2, 5, 16, free=[1]))
    results = [dynamic_product(net, *quantized, units, per_unit) for units in (70, 70, 8)]
    assert net.check(*results) == ["FullyConnected", "Split"]
    node = net.node("FullyConnected")
    assert (node.layer.dynamic, node.inputs[1].dtype) == (Dynamic.PER_TENSOR, np.int8)


def test_another_tensors_scale_is_not_dynamic_quantization(net):
    x, _, zero = net.add_many(DynamicQuantize(), net.feed(5, 16))
    _, scale, _ = net.add_many(DynamicQuantize(), net.feed(5, 16))
    assert "MatMul" in net.check(dynamic_product(net, x, scale, zero, 70, False))
