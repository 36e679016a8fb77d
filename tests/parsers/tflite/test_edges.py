"""Tests corners of operators against LiteRT, and options that must not be dropped."""

import ml_dtypes
import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType

import nncli
from support.tflite_models import (
    Graph,
    Op,
    check,
    codes,
    const,
    fed,
    floats,
    litert,
    load,
    options,
    result,
    run,
    save,
)

F = np.float32


@pytest.mark.parametrize(
    "dtype", [np.uint8, np.int8, np.int16, np.uint16, np.int32, np.uint32, np.int64]
)
def test_a_cast_from_floats_saturates(dtype):
    x = F(
        [3.7, -3.7, 255.9, 256, -300, 7e4, 2**31 - 128, 2**31, 1e10, -1e10, 1e30, np.inf, -np.inf]
    )
    check(Graph(Op("CAST", [fed(x)], result(dtype))))


def by_offset(start, length, step, **masks):
    bounds = (const(np.int32([n])) for n in (start, length, step))
    settings = options("StridedSlice", offset=True, **masks)
    return Graph(Op("STRIDED_SLICE", [fed(np.arange(6, dtype=F)), *bounds], None, settings))


@pytest.mark.parametrize("bounds", [(1, 3, 1), (-3, 3, 1), (-9, 5, 2), (8, -3, -1), (-2, -4, -2)])
def test_a_strided_slice_by_offset(bounds):
    check(by_offset(*bounds))
    check(by_offset(*bounds, begin_mask=1))


def test_a_strided_slice_by_offset_back_to_the_first_element():
    """LiteRT sizes this output alike, and leaves it unwritten."""
    assert run(by_offset(2, -3, -1))[0].tolist() == [2, 1, 0]


@pytest.mark.parametrize(
    "op",
    [
        Op("RANGE", [fed(F(0)), fed(F(0.3)), fed(F(0.1))]),
        Op("FLOOR_DIV", [fed(F([1, 6, -1, 4])), fed(F([0.1, 0.2, 0.1, -2]))]),
        Op("SELECT", [fed(np.array([True])), fed(F(1)), fed(F(2))]),
    ],
    ids=lambda op: op.name,
)
def test_a_corner(op):
    check(Graph(op))


@pytest.mark.parametrize("mode", [{}, {"align_corners": True}, {"half_pixel_centers": True}])
@pytest.mark.parametrize("size", [(13, 29), (3, 4), (1, 50)])
def test_bilinear_resizing_of_int16(mode, size):
    inputs = [fed(codes(1, 6, 7, 2, dtype=np.int16), 1e-3), const(np.int32(size))]
    op = Op("RESIZE_BILINEAR", inputs, result(np.int16, 1e-3), options("ResizeBilinear", **mode))
    check(Graph(op), steps=1)


@pytest.mark.parametrize("corners", [False, True])
@pytest.mark.parametrize("centres", [False, True])
@pytest.mark.parametrize("sizes", [fed, const])
def test_nearest_resizing_falls_where_float32_does(corners, centres, sizes):
    settings = options("ResizeNearestNeighbor", align_corners=corners, half_pixel_centers=centres)
    for size in (82, 74), (46, 94), (1, 45):
        inputs = [fed(floats(1, 2, 26, 1)), sizes(np.int32(size))]
        check(Graph(Op("RESIZE_NEAREST_NEIGHBOR", inputs, None, settings)))


@pytest.mark.parametrize(
    ("name", "zero_point"),
    [("FULLY_CONNECTED", 0), ("CONV_2D", 0), ("CONV_2D", 128), ("EMBEDDING_LOOKUP", 0)],
)
def test_uint8_weights_beside_floats_are_signed(name, zero_point):
    def weights(*shape):
        return const(codes(*shape).view(np.uint8), 0.01, zero_point)

    inputs, settings = {
        "FULLY_CONNECTED": (
            [fed(floats(2, 16)), weights(4, 16), floats(4)],
            options("FullyConnected"),
        ),
        "CONV_2D": (
            [fed(floats(1, 3, 3, 4)), weights(4, 2, 2, 4), floats(4)],
            options("Conv2D", stride_w=1, stride_h=1),
        ),
        "EMBEDDING_LOOKUP": ([fed(np.int32([0, 2])), weights(4, 16)], None),
    }[name]
    graph = Graph(Op(name, inputs, None, settings))
    ((expected,),) = litert(save(graph), [graph.feeds], OpResolverType.AUTO)
    np.testing.assert_allclose(run(graph)[0], expected, atol=0.1)  # LiteRT quantizes the input.


def dense(**fields):
    inputs = [fed(floats(1, 4)), floats(2, 4), None]
    return Op("FULLY_CONNECTED", inputs, None, options("FullyConnected", **fields))


POOL = {"ksize": [1] * 5, "strides": [1] * 5, "padding": "VALID"}


@pytest.mark.parametrize(
    ("op", "option"),
    [
        (dense(quant_spec=[1, 2, 3]), "quant_spec"),
        (
            Op("NEG", [fed([1.0])], None, options("Add", fused_activation_function=1)),
            "fused_activation_function",
        ),
        (
            Op("MaxPool3D", [fed(floats(1, 2, 2, 2, 1))], None, POOL | {"dilations": [2]}),
            "dilations",
        ),
    ],
)
def test_an_option_that_nothing_reads_is_refused(op, option):
    with pytest.raises(nncli.UnsupportedError, match=f"does not cover its option '{option}'"):
        load(save(Graph(op)))


def test_hints_and_defaults_are_not_refused():
    check(Graph(dense(quant_spec=[], asymmetric_quantize_inputs=True)))
    check(Graph(Op("NEG", [fed([1.0])], None, options("Add"))))


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e5m2, np.float16])
def test_an_empty_segment_holds_the_lowest_of_a_narrow_float(dtype):
    inputs = [fed(np.array([1, 3, 2], dtype)), fed([0, 0, 2]), 3]
    (y,) = run(Graph(Op("UNSORTED_SEGMENT_MAX", inputs, result(dtype))))
    assert y.tolist() == [3, ml_dtypes.finfo(dtype).min, 2]


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_a_shape_of_another_type_is_refused(dtype):
    with pytest.raises(nncli.ModelError, match="a shape must be int32 or int64"):
        load(save(Graph(Op("SHAPE", [fed(floats(999))], result(dtype)))))


def test_hashing_counts_each_seeds_pass_over_the_rows():
    inputs = [floats(4, 8), fed(codes(2, 1000)), fed(floats(2))]
    graph = Graph(Op("LSH_PROJECTION", inputs, result(np.int32), options("LSHProjection", type=2)))
    network = nncli.load(save(graph), limits={"tensor_bytes": 60_000})
    with pytest.raises(nncli.Error, match="the bytes that are hashed"):
        network.run(graph.feeds)
