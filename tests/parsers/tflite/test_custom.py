"""Tests custom operators: those that nncli knows, the user's own, and unknown ones."""

from functools import partial

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType

from nncli.parsers import Request, parse
from nncli.runtime.execution.loaded_network import LoadedNetwork
from nncli.runtime.network import InputError, UnsupportedError
from nncli.runtime.options import Options
from support.tflite_models import (
    Graph,
    Op,
    check,
    codes,
    const,
    fed,
    floats,
    load,
    result,
    run,
    save,
)

PLAIN = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES


@pytest.mark.parametrize("regular", [False, True])
@pytest.mark.parametrize("quantized", [False, True])
def test_detection_post_process(regular, quantized):
    settings = {"num_classes": 3, "max_detections": 6, "max_classes_per_detection": 1}
    settings |= {"nms_score_threshold": 0.3, "nms_iou_threshold": 0.4, "use_regular_nms": regular}
    settings |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    scores = np.argsort(floats(240)).astype(np.uint8).reshape(1, 60, 4)
    stored = [(codes(1, 60, 4, dtype=np.uint8), 0.02, 128), (scores, 1 / 256, 0)]
    stored.append((codes(60, 4, dtype=np.uint8) // 2 + 60, 1 / 256, 0))
    if not quantized:
        stored = [
            (np.float32((np.float32(values) - zero) * scale),) for values, scale, zero in stored
        ]
    inputs = [fed(*stored[0]), fed(*stored[1]), const(*stored[2])]
    op = Op("TFLite_Detection_PostProcess", inputs, [result() for _ in range(4)], settings)
    check(Graph(op), kernels=PLAIN)


@pytest.mark.parametrize(("name", "reduce"), [("MaxPool3D", np.max), ("AveragePool3D", np.mean)])
def test_pool_3d(name, reduce):
    x, sizes = floats(1, 2, 6, 4, 3), [1, 2, 3, 2, 1]
    settings = {"data_format": "NDHWC", "ksize": sizes, "strides": sizes, "padding": "VALID"}
    expected = reduce(x.reshape(1, 1, 2, 2, 3, 2, 2, 3), (2, 4, 6))
    np.testing.assert_allclose(
        run(Graph(Op(name, [fed(x)], None, settings)))[0], expected, atol=1e-6
    )


def test_transposed_convolution_with_bias():
    same_by_two = np.int32([1, 2, 2]).tobytes()
    inputs = [fed(floats(1, 3, 4, 2)), floats(3, 2, 2, 2), floats(3)]
    op = Op("Convolution2DTransposeBias", inputs, None, same_by_two)
    x, weights, bias = (tensor.value for tensor in op.inputs)
    expected = np.einsum("nhwc,fijc->nhiwjf", x, weights).reshape(1, 6, 8, 3) + bias
    np.testing.assert_allclose(run(Graph(op))[0], expected, atol=1e-5)


def test_unpooling_puts_each_maximum_back():
    image = np.float32([[-1, -5, 2], [-3, -4, 6], [-9, -7, -8]]).reshape(1, 3, 3, 1) * [1, -1]
    settings = np.int32([1, 2, 2, 2, 2, 0, 0, 0, 0, 0]).tobytes()
    pool = Op("MaxPoolingWithArgmax2D", [fed(np.float32(image))], [result(), result()], settings)
    unpool = Op("MaxUnpooling2D", pool.outputs, None, settings)
    largest, indices, spread = run(Graph(pool, unpool, outputs=pool.outputs + unpool.outputs))
    assert largest[0, ..., 0].tolist() == [[-1, 6], [-7, -8]]
    assert indices[0, ..., 0].astype(int).tolist() == [[0, 2], [1, 0]]
    assert spread[0, ..., 0].tolist() == [[-1, 0, 0, 0], [0, 0, 6, 0], [0, -7, -8, 0], [0] * 4]
    assert spread[0, ..., 1].tolist() == [[0, 5, -2, 0], [0] * 4, [9, 0, 8, 0], [0] * 4]


def test_every_unknown_operator_is_reported_at_once():
    first = Op("Mystery", [fed(floats(3))], result(shape=(3,)))
    between = Op("ABS", first.outputs, result(shape=(3,)))
    with pytest.raises(UnsupportedError, match=r"(?s)Mystery at 't1'.*STABLEHLO_SORT at 't3'"):
        load(save(Graph(first, between, Op("STABLEHLO_SORT", between.outputs))))


def run_with(function, settings=None, outputs=1):
    graph = Graph(
        Op("Mine", [fed([1.0, 2.0])], [result(shape=(2,)) for _ in range(outputs)], settings)
    )
    network = LoadedNetwork(
        partial(parse, Request(save(graph), None, {"Mine": function})), Options()
    )
    return list(network.run(graph.feeds).values())


def test_a_supplied_operator_gets_its_options_as_keywords():
    def mine(x, *, gain, offsets, mode):
        assert mode == "fast"
        return x.astype(np.float64) * gain, x + offsets

    scaled, moved = run_with(mine, {"gain": 2.5, "offsets": [1, 2], "mode": "fast"}, 2)
    assert (scaled.tolist(), moved.tolist(), scaled.dtype) == ([2.5, 5], [2, 4], np.float32)


def test_options_that_are_no_map_arrive_as_bytes():
    assert run_with(lambda x, options: x + list(options), b"\3\7")[0].tolist() == [4, 9]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x[:1], r"returned float32\[1\] where the model declares float32\[2\]"),
        (lambda x: ["a", "b"], "where the model declares"),
        (lambda x: (x, x), "2 outputs, not 1"),
        (lambda x: None, "0 outputs, not 1"),
        (lambda x: 1 // 0, "raised ZeroDivisionError"),
        (lambda x: x.fill(0), "read-only"),
    ],
)
def test_a_faulty_function_is_named(function, cause):
    with pytest.raises(InputError, match=rf"Mine.*{cause}"):
        run_with(function)
