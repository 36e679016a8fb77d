"""Tests single operators against LiteRT."""

from functools import partial

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from ai_edge_litert.schema_py_generated import BuiltinOperator

from nncli.parsers.tflite import operator_names
from support.tflite_models import (
    RELU,
    RELU6,
    SAME,
    VALID,
    Graph,
    Op,
    check,
    codes,
    const,
    fed,
    floats,
    options,
    result,
    run,
    save,
)

INT32, INT64, BOOL = (partial(result, dtype) for dtype in (np.int32, np.int64, bool))


def x(*shape):
    return fed(floats(*shape))


def positive(*shape):
    return fed(np.abs(floats(*shape)) + 0.1)


def flags(*shape):
    return fed(floats(*shape) > 0)


def spectrum():
    return fed((floats(3, 4) + 1j * floats(3, 4)).astype(np.complex64))


def signed():
    return [fed([7, -7, 7, -7, 0]), fed([2, 2, -2, -2, 3])]


def strided(begin, end, strides, source=const, **masks):
    inputs = [x(4, 5, 6), source(begin), source(end), const(strides)]
    return Op("STRIDED_SLICE", inputs, settings=options("StridedSlice", **masks))


def window(kind, padding, **more):
    return options(kind, padding=padding, stride_h=2, stride_w=3, **more)


def boxes():
    return [fed(np.abs(floats(30, 4))), positive(30), 12, 0.3, 0.4]


# fmt: off
UNARY = [
    "ABS", "CEIL", "COS", "ELU", "EXP", "FLOOR", "HARD_SWISH", "LOGISTIC", "LOG_SOFTMAX", "NEG",
    "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "ROUND", "SIGN", "SIN", "SQUARE", "TANH",
    "ZEROS_LIKE", "MATRIX_DIAG",
]
BINARY = [
    "ADD", "SUB", "MUL", "DIV", "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM",
    "SQUARED_DIFFERENCE",
]
# fmt: on
COMPARISONS = ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]
SLICES = [
    ([1, -4, 0], [3, -1, 99], [1, 2, 3], {}),
    ([3, 4], [0, -99], [-1, -2], {}),
    ([1, 1, 1], [2, 2, 2], [-1, 1, -2], {"begin_mask": 5, "end_mask": 3}),
    ([-1, 1, 2], [0, 4, 3], [1, 1, 1], {"shrink_axis_mask": 5}),
    ([0, 1], [0, 4], [1, 2], {"ellipsis_mask": 1}),
    ([0, 0, 0, 2], [0, 0, 0, 5], [1, 1, 1, 1], {"ellipsis_mask": 2, "new_axis_mask": 5}),
    ([2], [2], [1], {}),
]

# fmt: off
CASES = [
    *(Op(name, [fed(floats(2, 3, 4) * 4)]) for name in UNARY),
    *(Op(name, [positive(2, 5)]) for name in ("LOG", "SQRT", "RSQRT")),
    *(Op(name, [spectrum()]) for name in ("REAL", "IMAG", "COMPLEX_ABS", "CAST")),
    *(Op(name, [x(2, 1, 4), x(3, 1)]) for name in BINARY),
    *(Op(name, signed(), INT32()) for name in ("DIV", "FLOOR_DIV", "FLOOR_MOD", "BITWISE_XOR")),
    *(Op(name, [fed([1, 2, 3]), fed([[2], [3]])], BOOL()) for name in COMPARISONS),
    *(Op(name, [flags(2, 5), flags(5)], BOOL()) for name in ("LOGICAL_AND", "LOGICAL_OR")),
    *(Op(f"STABLEHLO_{name}", signed(), INT32())
      for name in ("ADD", "AND", "MAXIMUM", "MINIMUM", "MULTIPLY")),
    Op("STABLEHLO_SHIFT_LEFT", [fed([1, -3]), fed([4, 1])], INT32()),
    Op("RIGHT_SHIFT", [fed([64, -64, 5, -5]), fed([2, 3, -1, 40])], INT32()),
    Op("ADD", [x(7), x(7)], settings=options("Add", fused_activation_function=RELU)),
    Op("ADD", [fed([2**24 + 1, -9], 0.5), [2, 3]], INT32(0.1),
       options("Add", fused_activation_function=RELU)),
    Op("ADD_N", [x(2, 3), x(2, 3), x(2, 3)]),
    Op("PRELU", [x(2, 3, 4), floats(3, 1)]),
    Op("ATAN2", [x(9), x(9)]),
    Op("POW", [positive(2, 3), x(3)]),
    Op("LOGICAL_NOT", [flags(6)], BOOL()),
    Op("LEAKY_RELU", [x(9)], settings=options("LeakyRelu", alpha=0.3)),
    *(Op("GELU", [x(9)], settings=options("Gelu", approximate=a)) for a in (False, True)),
    Op("SELECT", [fed([True, False, True]), x(3, 3), x(3, 3)]),
    Op("SELECT_V2", [fed([True, False, True]), x(3, 3), x(3, 1)]),
    Op("CAST", [fed([1.9, -1.9, 0.0])], INT32()),
    Op("CAST", [fed(codes(5), 0.5, 3)]),
    Op("BITCAST", [x(3)], result(np.uint8)),
    Op("QUANTIZE", [x(40)], result(np.int8, 0.011, 5)),
    Op("DEQUANTIZE", [fed(codes(9), 0.1, -7)]),
    Op("DEQUANTIZE", [fed(codes(2, 3), [0.1, 0.2, 0.3], axis=1)]),
    *(Op("FAKE_QUANT", [x(40)], settings=options("FakeQuant", min=low, max=1.3, num_bits=4))
      for low in (-0.9, 0.2)),
    Op("BUCKETIZE", [fed([-1.0, 0.0, 0.5, 7.0])], INT32(), options("Bucketize", boundaries=[0, 1])),

    Op("CONV_2D", [x(2, 7, 8, 3), floats(4, 3, 2, 3), floats(4)],
       settings=window("Conv2D", SAME, fused_activation_function=RELU6)),
    Op("CONV_2D", [x(1, 9, 8, 4), floats(6, 3, 2, 2), floats(6)],
       settings=window("Conv2D", VALID, dilation_h_factor=2)),
    Op("CONV_2D", [x(1, 5, 5, 2), x(3, 2, 2, 2), x(3)], settings=window("Conv2D", SAME)),
    *(Op("DEPTHWISE_CONV_2D", [x(1, 7, 8, 3), source(floats(1, 3, 2, 6)), floats(6)],
         settings=window("DepthwiseConv2D", SAME, depth_multiplier=2, dilation_w_factor=2))
      for source in (const, fed)),
    Op("CONV_3D", [x(1, 4, 5, 6, 2), floats(2, 3, 2, 2, 3), floats(3)],
       settings=window("Conv3D", SAME, stride_d=1, dilation_d_factor=2)),
    *(Op("TRANSPOSE_CONV", [source([1, *size, 2]), floats(2, 3, 4, 3), x(1, 3, 2, 3), floats(2)],
         settings=window("TransposeConv", padding))
      for source, size, padding in ((const, (5, 6), SAME), (fed, (8, 7), VALID))),
    Op("CONV_3D_TRANSPOSE", [[1, 2, 6, 6, 3], floats(2, 3, 3, 3, 2), x(1, 2, 3, 2, 2)],
       settings=window("Conv3D", SAME, stride_d=1)),
    *(Op(name, [x(2, 7, 8, 3)], settings=window("Pool2D", padding, filter_height=3, filter_width=4))
      for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D") for padding in (SAME, VALID)),
    *(Op("FULLY_CONNECTED", [x(2, 3, 4), floats(5, depth), floats(5)],
         settings=options("FullyConnected", keep_num_dims=keep))
      for depth, keep in ((4, True), (4, False), (12, False))),
    Op("FULLY_CONNECTED", [x(2, 4), x(5, 4), None], settings=options("FullyConnected")),
    Op("BATCH_MATMUL", [x(2, 1, 4, 3), x(3, 5, 4)],
       settings=options("BatchMatMul", adj_x=True, adj_y=True)),

    *(Op(name, [x(2, 3, 4), source([-1, 0, 2])], settings=options("Reducer", keep_dims=keep))
      for name in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")
      for source, keep in ((const, False), (fed, True))),
    *(Op(name, [flags(9, 2), 1], BOOL(), options("Reducer"))
      for name in ("REDUCE_ALL", "REDUCE_ANY")),
    *(Op("ARG_MAX", [x(3, 4), source([-1])], INT64(), options("ArgMax", output_type=4))
      for source in (const, fed)),
    Op("ARG_MIN", [fed([[2, 1], [2, 0]]), [0]], INT32(), options("ArgMin", output_type=2)),
    Op("SOFTMAX", [x(2, 7)], settings=options("Softmax", beta=0.6)),
    Op("L2_NORMALIZATION", [fed([[3.0, 4.0], [0.0, 0.0]])], settings=options("L2Norm")),
    Op("CUMSUM", [x(3, 4), -1], settings=options("Cumsum", exclusive=True, reverse=True)),
    Op("TOPK_V2", [fed([[1, 5, 5, 2]]), 3], [INT32(), INT32()]),
    *(Op("REDUCE_WINDOW", [x(7, 9), 0.5, *np.array([[2, 3], [2, 1], [1, 2]])],
         settings=options("ReduceWindow", reduce_function=function)) for function in range(1, 5)),

    Op("RESHAPE", [x(2, 6), fed([3, -1])]),
    Op("RESHAPE", [x(2, 6)], settings=options("Reshape", new_shape=[4, 3])),
    Op("RESHAPE", [x(1, 1)], settings=options("Reshape", new_shape=[0])),
    *(Op("SQUEEZE", [x(1, 3, 1)], settings=options("Squeeze", squeeze_dims=a)) for a in ([], [-1])),
    *(Op("EXPAND_DIMS", [x(2, 3), source(-1)]) for source in (const, fed)),
    Op("SHAPE", [x(2, 3)], INT64(), options("Shape", out_type=4)),
    Op("RANK", [x(2, 3)], INT32()),
    *(Op("TRANSPOSE", [x(2, 3, 4), source([-1, 0, 1])]) for source in (const, fed)),
    Op("CONCATENATION", [x(2, 3), x(2, 0), x(2, 1)], settings=options("Concatenation", axis=-1)),
    Op("PACK", [x(2, 3), x(2, 3)], settings=options("Pack", values_count=2, axis=-2)),
    Op("UNPACK", [x(3, 2)], [result(), result()], options("Unpack", num=2, axis=-1)),
    *(Op("SPLIT", [source(1), x(3, 4)], [result(), result()], options("Split", num_splits=2))
      for source in (const, fed)),
    Op("SPLIT_V", [x(3, 5), [-1, 2], 1], [result(), result()], options("SplitV", num_splits=2)),
    Op("PAD", [fed(codes(2, 3), 0.1, 9), fed([[1, 0], [2, 1]])], result(np.int8, 0.1, 9)),
    Op("PADV2", [x(2, 3), [[1, 0], [2, 1]], fed([2.5])]),
    *(Op("MIRROR_PAD", [x(3, 4), [[1, 2], [2, 0]]], settings=options("MirrorPad", mode=mode))
      for mode in (0, 1)),
    Op("TILE", [x(2, 3), fed([2, 3])]),
    Op("BROADCAST_TO", [x(3, 1), fed([2, 3, 4])]),
    Op("BROADCAST_ARGS", [fed([3, 1]), fed([2, 1, 4])], INT32()),
    Op("FILL", [fed([2, 3]), fed(1.5)]),
    Op("DILATE", [x(3, 4), [2, 3], 7.0]),
    *(Op("SLICE", [x(4, 5), begin([1, 2]), size([-1, 2])])
      for begin in (const, fed) for size in (const, fed)),
    *(strided(*bounds, source, **masks) for *bounds, masks in SLICES for source in (const, fed)),
    strided([1, 2, 1], [2, 2, 3], [1, 1, 1], offset=True),
    Op("REVERSE_V2", [x(2, 3, 4), [1, 2]]),
    Op("REVERSE_SEQUENCE", [x(4, 2), fed([3, 1])],
       settings=options("ReverseSequence", batch_dim=1)),
    *(Op(f"RESIZE_{name.upper()}", [x(1, 5, 7, 2), source([8, 3])],
         settings=options("Resize" + name.title().replace("_", ""), **mode))
      for name, source in (("bilinear", const), ("nearest_neighbor", fed))
      for mode in ({}, {"align_corners": True}, {"half_pixel_centers": True})),
    Op("DEPTH_TO_SPACE", [x(2, 2, 3, 8)], settings=options("DepthToSpace", block_size=2)),
    Op("SPACE_TO_DEPTH", [x(2, 6, 3, 2)], settings=options("SpaceToDepth", block_size=3)),
    *(Op("SPACE_TO_BATCH_ND", [x(2, 3, 4, 2), [2, 3], source([[0, 1], [2, 0]])])
      for source in (const, fed)),
    *(Op("BATCH_TO_SPACE_ND", [x(12, 2, 2, 1), [2, 3], source([[0, 1], [2, 0]])])
      for source in (const, fed)),

    Op("GATHER", [x(2, 3, 4), fed([[3, 0], [1, 1]])],
       settings=options("Gather", axis=2, batch_dims=-1)),
    Op("GATHER_ND", [x(3, 4, 2), fed([[2, 1], [0, 3]])]),
    Op("SCATTER_ND", [fed([[1], [3], [1]]), x(3, 2), [4, 2]]),
    *(Op("SPARSE_TO_DENSE", [fed(at), shape, fed(values), 9.0], settings=options("SparseToDense"))
      for at, shape, values in (([[0, 1], [2, 0]], [3, 2], [1.0, 2.0]), ([1, 3], [5], 4.0))),
    *(Op("DYNAMIC_UPDATE_SLICE", [x(4, 5, 2), x(2, 3, 2), fed(start)])
      for start in ([1, 1, 0], [9, -2, 1])),
    *(Op("ONE_HOT", [fed([[0, 2], [-1, 5]]), 3, 2.0, -1.0], settings=options("OneHot", axis=axis))
      for axis in (-1, 0, 1)),
    *(Op("MATRIX_SET_DIAG", [x(2, *shape), x(2, 3)]) for shape in ((3, 4), (5, 3))),
    Op("RANGE", [fed(9), fed(1), fed(-3)], INT32()),
    *(Op("WHERE", [condition], INT64()) for condition in (flags(3, 4), fed([False, False]))),
    Op("UNIQUE", [fed([5, 2, 5, 1, 2])], [INT32(), INT32()], options("Unique")),
    Op("SEGMENT_SUM", [x(4, 2), fed([0, 0, 1, 2])]),
    *(Op(f"UNSORTED_SEGMENT_{name}", [x(4, 2), fed([2, -1, 0, 2]), 4])
      for name in ("MAX", "MIN", "PROD", "SUM")),
    Op("EMBEDDING_LOOKUP", [fed([2, 0]), floats(3, 4)]),
    Op("EMBEDDING_LOOKUP", [fed([2, 0]), const(codes(3, 4), [0.1, 0.2, 0.3])]),
    *(Op("EMBEDDING_LOOKUP_SPARSE",
         [fed([1, 3, 0]), fed([[0, 0], [2, 0], [2, 1]]), fed([3, 2]), positive(3), floats(4, 2, 3)],
         settings=options("EmbeddingLookupSparse", combiner=combiner)) for combiner in range(3)),
    Op("HASHTABLE_LOOKUP", [fed([7, 4, -1]), [-1, 3, 7], floats(3, 2)],
       [result(), result(np.uint8)]),
    *(Op("LSH_PROJECTION", [floats(3, 8), fed(codes(2, width)), x(2)], INT32(),
         options("LSHProjection", type=1 + width % 2))
      for width in (1, 4, 12, 13, 28, 29, 60, 61, 124, 191)),
    *(Op("RFFT2D", [x(2, 3, 7), lengths], result(np.complex64)) for lengths in ([4, 8], [1, 4])),
    Op("NON_MAX_SUPPRESSION_V4", boxes(), [INT32(), INT32()]),
    *(Op("NON_MAX_SUPPRESSION_V5", [*boxes(), sigma], [INT32(), result(), INT32()])
      for sigma in (0.0, 0.2)),
]
# fmt: on

# These need several operators or runs, and have tests of their own.
# fmt: off
TESTED_ELSEWHERE = [
    "ASSIGN_VARIABLE", "BIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_RNN", "CALL_ONCE",
    "DENSIFY", "IF", "LOCAL_RESPONSE_NORMALIZATION", "LSTM", "RANDOM_STANDARD_NORMAL",
    "RANDOM_UNIFORM", "READ_VARIABLE", "RNN", "STABLEHLO_COMPOSITE", "SVDF",
    "UNIDIRECTIONAL_SEQUENCE_LSTM", "UNIDIRECTIONAL_SEQUENCE_RNN", "VAR_HANDLE", "WHILE",
    "HASHTABLE", "HASHTABLE_FIND", "HASHTABLE_IMPORT", "HASHTABLE_SIZE", "MULTINOMIAL", "SKIP_GRAM",
    "STABLEHLO_CASE", "STABLEHLO_GATHER", "STABLEHLO_PAD", "STABLEHLO_REDUCE_WINDOW",
    "STABLEHLO_RNG_BIT_GENERATOR", "STABLEHLO_SCATTER",
]
# fmt: on
PLAIN = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES


@pytest.mark.parametrize("op", CASES, ids=lambda op: op.name)
def test_agrees_with_litert(op):
    check(
        Graph(op), kernels=PLAIN if op.name.startswith("STABLEHLO") else OpResolverType.BUILTIN_REF
    )


def test_every_builtin_has_a_case():
    assert {op.name for op in CASES} | set(TESTED_ELSEWHERE) == set(operator_names())


def test_litert_has_no_builtin_that_nncli_lacks():
    names = {name for name in vars(BuiltinOperator) if name.isupper()} - {"CUSTOM"}
    for name in sorted(names - set(operator_names())):
        with pytest.raises(ValueError, match="Didn't find op"):
            Interpreter(str(save(Graph(Op(name, [x(2)])))))


def test_strided_slice_by_offset_from_a_computed_begin():
    op = strided([1, 2, 1], [2, 2, 3], [1, 1, 1], fed, offset=True)  # LiteRT crashes on it.
    np.testing.assert_array_equal(run(Graph(op))[0], op.inputs[0].value[1:3, 2:4, 1:4])


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("half_pixel_centers", [False, True])
def test_nearest_resize_breaks_ties_as_float32_does(align_corners, half_pixel_centers):
    mode = {"align_corners": align_corners, "half_pixel_centers": half_pixel_centers}
    for size, count in ((2, 82), (2, 41), (14, 23), (26, 22), (2, 83), (14, 47)):
        inputs = [x(1, size, 2, 1), [count, 1]]
        settings = options("ResizeNearestNeighbor", **mode)
        check(Graph(Op("RESIZE_NEAREST_NEIGHBOR", inputs, settings=settings)))


def test_a_reshape_may_state_only_its_output():
    assert run(Graph(Op("RESHAPE", [x(6)], result(shape=(2, 3)))))[0].shape == (2, 3)


def test_local_response_normalization():
    settings = options("LocalResponseNormalization", radius=2, bias=1.5, alpha=0.3, beta=0.75)
    op = Op("LOCAL_RESPONSE_NORMALIZATION", [x(1, 2, 3, 7)], settings=settings)
    check(Graph(op), kernels=PLAIN)  # LiteRT's reference kernel is wrong.


@pytest.mark.parametrize(
    ("name", "mean", "deviation"),
    [("RANDOM_UNIFORM", 0.5, 12**-0.5), ("RANDOM_STANDARD_NORMAL", 0, 1)],
)
def test_random_numbers_have_their_distribution(name, mean, deviation):
    (drawn,) = run(Graph(Op(name, [[100, 100]], settings=options("Random", seed=1, seed2=-2))))
    assert (drawn.shape, drawn.dtype) == ((100, 100), np.float32)
    np.testing.assert_allclose([drawn.mean(), drawn.std()], [mean, deviation], atol=0.03)


FREE_SIZE_CASES = [
    Op("CONV_2D", [x(1, 4, 6, 4), floats(2, 3, 3, 4), floats(2)], settings=window("Conv2D", SAME)),
    Op("DEPTH_TO_SPACE", [x(1, 4, 6, 4)], settings=options("DepthToSpace", block_size=2)),
    Op("SPACE_TO_DEPTH", [x(1, 4, 6, 4)], settings=options("SpaceToDepth", block_size=2)),
    Op("SPACE_TO_BATCH_ND", [x(1, 4, 6, 4), [2, 2], [[1, 1], [0, 2]]]),
    Op("BATCH_TO_SPACE_ND", [x(1, 4, 6, 4), [1, 1], [[1, 0], [0, 2]]]),
    Op("FULLY_CONNECTED", [x(1, 4, 6, 4), floats(3, 4), None], settings=options("FullyConnected")),
    Op("DILATE", [x(1, 4, 6, 4), [1, 2, 3, 1], 0.0]),
    Op("DYNAMIC_UPDATE_SLICE", [floats(3, 9, 9, 4), x(1, 4, 6, 4), [1, 1, 2, 0]]),
    Op("MATRIX_DIAG", [x(1, 4, 6, 4)]),
]


@pytest.mark.parametrize("op", FREE_SIZE_CASES, ids=lambda op: op.name)
def test_other_sizes_than_the_declared_ones(op):
    graph = Graph(op)
    check(graph, feeds=[{name: floats(2, 6, 8, 4) for name in graph.feeds}])
