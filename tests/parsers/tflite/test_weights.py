"""Tests the ways in which weights are stored."""

import ml_dtypes
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import OpResolverType

from nncli.runtime.network import ModelError, UnsupportedError
from support.tflite_models import (
    SAME,
    Graph,
    Op,
    assemble,
    check,
    codes,
    const,
    fed,
    floats,
    load,
    options,
    pack,
    result,
    run,
    save,
    write,
)

DENSE = options("FullyConnected")
both_ways = pytest.mark.parametrize("optimize", [False, True])


def dequantized(weights, **how):
    return run(Graph(Op("DEQUANTIZE", [weights])), **how)[0]


@both_ways
def test_each_unit_has_its_own_scale(optimize):
    op = Op(
        "FULLY_CONNECTED", [fed([[1.0]]), const(np.int8([[1], [1]]), [1, 10]), None], None, DENSE
    )
    np.testing.assert_allclose(run(Graph(op), optimize=optimize)[0], [[1, 10]], rtol=1e-6)


def test_dynamic_range_weights_quantize_each_row_of_the_input():
    rows = floats(3, 32) * np.float32([[0.01], [1], [5]])
    weights = const(codes(8, 32), np.linspace(0.001, 0.01, 8))
    graph = Graph(Op("FULLY_CONNECTED", [fed(rows), weights, floats(8)], None, DENSE))
    check(graph, kernels=OpResolverType.AUTO)


def test_float16_depthwise_weights():
    weights = result(shape=(1, 3, 3, 4))
    settings = options("DepthwiseConv2D", padding=SAME, stride_h=1, stride_w=1, depth_multiplier=2)
    widen = Op("DEQUANTIZE", [floats(1, 3, 3, 4).astype(np.float16)], weights)
    check(Graph(widen, Op("DEPTHWISE_CONV_2D", [fed(floats(1, 5, 5, 2)), weights], None, settings)))


def test_bfloat16_weights():
    graph = Graph(Op("CAST", [np.array([1.5, -256], ml_dtypes.bfloat16)]))
    assert run(graph)[0].tolist() == [1.5, -256]


def packed(data, kind, shape, **more):
    extra = {"type": getattr(schema.TensorType, kind)}
    return const(np.uint8(data), shape=shape, extra=extra, **more)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("INT4", [1, -8, -1]), ("UINT4", [1, 8, 15]), ("INT2", [1, 0, 0, -2, -1, -1, -1])],
)
def test_packed_elements_start_at_the_low_bits(kind, expected):
    weights = packed([0x81, 0x7F], kind, (len(expected),), scale=1.0)
    assert dequantized(weights).tolist() == expected


def test_a_computed_int4_tensor_is_refused():
    output = result(np.int8, 1.0, extra={"type": schema.TensorType.INT4})
    with pytest.raises(UnsupportedError, match="4-bit"):
        run(Graph(Op("QUANTIZE", [fed([100.0])], output)))


def blockwise():
    """Return two rows of two blocks, and their real values."""
    nibbles = codes(2, 64) >> 4
    scales = np.float16([[0.5, 0.25], [2, 0.125]])
    data = (nibbles[:, ::2] & 15 | nibbles[:, 1::2] << 4).view(np.uint8)
    real = nibbles * np.repeat(scales, 32, 1).astype(np.float32)
    return packed(data, "INT4", (2, 64), blocks=(const(scales), 32)), real


@both_ways
def test_blockwise_int4_weights(optimize):
    weights, real = blockwise()
    op = Op("FULLY_CONNECTED", [fed(np.eye(64, dtype=np.float32)), weights, None], None, DENSE)
    # The input's zero point is taken off in float32, as a multiple of each row's sum.
    rounding = 2**-23 * np.abs(real.sum(1)).max()
    np.testing.assert_allclose(run(Graph(op), optimize=optimize)[0], real.T, 1e-6, rounding)


def test_blockwise_embedding_table():
    table, real = blockwise()
    (rows,) = run(Graph(Op("EMBEDDING_LOOKUP", [fed([1, 0, 1]), table])))
    np.testing.assert_array_equal(rows, real[[1, 0, 1]])


def sparse(values, shape, levels, block_axes=()):
    """Return a graph with a sparse constant. A level is a dense size, or (segments, indices)."""
    sparsity = schema.SparsityParametersT()
    sparsity.traversalOrder, sparsity.blockMap = list(range(len(levels))), list(block_axes)
    sparsity.dimMetadata = [schema.DimensionMetadataT() for _ in levels]
    for entry, level in zip(sparsity.dimMetadata, levels, strict=True):
        if isinstance(level, int):
            entry.denseSize = level
            continue
        entry.format = schema.DimensionType.SPARSE_CSR
        entry.arraySegmentsType, entry.arraySegments = 1, schema.Int32VectorT()
        entry.arrayIndicesType, entry.arrayIndices = 3, schema.Uint8VectorT()
        entry.arraySegments.values, entry.arrayIndices.values = level
    return Graph(
        Op("DENSIFY", [const(np.float32(values), shape=shape, extra={"sparsity": sparsity})])
    )


@both_ways
def test_sparse_rows(optimize):
    graph = sparse([1, 2, 3], (2, 3), [2, ([0, 2, 3], [0, 2, 2])])
    assert run(graph, optimize=optimize)[0].tolist() == [[1, 0, 2], [0, 0, 3]]


def test_sparse_blocks():
    check(sparse(floats(18), (4, 9), [2, ([0, 2, 3], [0, 2, 1]), 2, 3], (0, 1)))


@pytest.mark.parametrize(
    "level", [([0, 2, 3], [0, 2, 3]), ([0, 2, 9], [0, 2, 2]), ([0, 3], [0, 1, 2])]
)
def test_wrong_sparse_indices_are_refused(level):
    with pytest.raises(ModelError, match="sparse"):
        run(sparse([1, 2, 3], (2, 3), [2, level]))


def test_a_bias_may_name_the_axis_of_its_weights():
    weights = const(np.int8([[[[1, 2]]]]), [1, 2], axis=3)
    inputs = [fed(np.int8([[[[3, 4]]]]), 1.0), weights, const([10, 20], [1, 2], axis=3)]
    settings = options("DepthwiseConv2D", stride_h=1, stride_w=1, depth_multiplier=1)
    op = Op("DEPTHWISE_CONV_2D", inputs, result(np.int8, 1.0), settings)
    assert run(Graph(op))[0].ravel().tolist() == [13, 56]


def test_string_constants():
    data = np.int32([2, 16, 18, 21]).tobytes() + "abé!".encode()
    table = packed(list(data), "STRING", (2,))
    graph = Graph(Op("GATHER", [table, fed([1, 0])], result(object), options("Gather")))
    assert run(graph)[0].tolist() == ["é!", "ab"]


def sum_with_constant():
    graph = Graph(Op("ADD", [fed([1.0, 2.0]), [0.0, 0.0]]))
    model = assemble(graph)
    model.buffers[1].data = None
    return graph, model


def test_weights_after_the_flatbuffer():
    graph, model = sum_with_constant()
    model.buffers[1].offset, model.buffers[1].size = 1001, 8  # The offset is not even aligned.
    path = write(pack(model).ljust(1001, b"\0") + np.float32([10, 20]).tobytes())
    assert load(path).run(graph.feeds)["t2"].tolist() == [11, 22]


def with_external_weights(name):
    graph, model = sum_with_constant()
    model.subgraphs[0].tensors[1].externalBuffer = 7
    model.externalBufferGroups = [schema.ExternalBufferGroupT()]
    model.externalBufferGroups[0].name = name
    model.externalBuffers = [schema.ExternalBufferT()]
    vars(model.externalBuffers[0]).update(id=7, group=0, offset=4, length=8)
    return graph, write(pack(model))


def test_weights_in_another_file():
    graph, path = with_external_weights(write(np.float32([0, 10, 20]).tobytes()).name)
    assert load(path).run(graph.feeds)["t2"].tolist() == [11, 22]


@pytest.mark.parametrize(("name", "cause"), [("../w.bin", "outside"), ("w.bin", "missing")])
def test_another_file_must_lie_beside_the_model(name, cause):
    with pytest.raises(ModelError, match=cause):
        load(with_external_weights(name)[1])


def test_a_link_to_weights_elsewhere_is_refused(tmp_path):
    path = with_external_weights("link.bin")[1]
    (tmp_path / "elsewhere").write_bytes(bytes(12))
    (path.parent / "link.bin").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(ModelError, match="outside"):
        load(path)


def test_weights_are_views_of_the_file():
    path = save(Graph(Op("FULLY_CONNECTED", [fed(floats(1, 9)), floats(20, 9), None], None, DENSE)))
    (node,) = load(path, optimize=False).model.graph.nodes
    assert not node.inputs[1].value.flags.writeable
