"""Tests small files that ask for a great deal, or contradict themselves."""

import struct

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

import nncli
from nncli.runtime.network import LimitError
from support.tflite_models import (
    Graph,
    Op,
    assemble,
    codes,
    const,
    fed,
    load,
    options,
    pack,
    result,
    save,
    state,
    write,
)

ON_EACH = pytest.mark.parametrize("backends", [("cpu", "reference"), ("reference",)])


def calling(subgraph, times=1):
    settings = options("StableHLOComposite", name="any", decomposition_subgraph_index=subgraph)
    ops, x = [], fed([1.0])
    for _ in range(times):
        ops.append(Op("STABLEHLO_COMPOSITE", [x], x := result(shape=(1,)), settings))
    return Graph(*ops)


def chain_of_subgraphs(depth, times):
    negate = Graph(Op("NEG", [fed([1.0])], result(shape=(1,))))
    return save(*(calling(level + 1, times) for level in range(depth)), negate)


def test_subgraphs_that_call_each_other_are_refused():
    with pytest.raises(nncli.ModelError, match="subgraph 1 calls itself"):
        load(save(calling(1), calling(2), calling(1)))


def test_subgraphs_that_double_at_each_level_are_refused():
    with pytest.raises(LimitError, match="limit layers"):
        load(chain_of_subgraphs(30, 2))


def test_the_limit_on_nesting_can_be_raised():
    path = chain_of_subgraphs(33, 1)
    with pytest.raises(LimitError, match="limit nesting is 32"):
        nncli.load(path)
    assert nncli.load(path, limits={"nesting": 33}).run({"t0": np.float32([2])})["t1"] == -2


def test_tables_that_all_point_to_one_name_are_refused():
    class Shared(schema.TensorT):
        offset = None

        def Pack(self, builder):  # noqa: N802
            self.offset = self.offset or super().Pack(builder)
            return self.offset

    model, tensor = assemble(Graph(Op("NEG", [fed([1.0])]))), Shared()
    tensor.name = "x" * 10_000
    model.subgraphs[0].tensors += [tensor] * 1000
    with pytest.raises(nncli.ModelError, match="over and over"):
        load(write(pack(model)))


def test_options_that_double_at_each_level_are_left_as_bytes(monkeypatch):
    vector, key_map = (flexbuffers.Type[name] << 2 for name in ("VECTOR", "MAP"))
    data, start = bytearray([0]), 1  # It starts with an empty vector.
    for _ in range(60):  # Each vector holds the one before it, twice.
        here = len(data) + 1
        data, start = data + bytes([2, here - start, here + 1 - start, vector, vector]), here
    data += b"k\0" + bytes([1, 3]) + bytes([1, 1, 1])
    data += bytes([len(data) - start, vector, 2, key_map, 1])
    seen = {}
    monkeypatch.setitem(nncli._api._OPERATORS, "Own", lambda x, **given: seen.update(given) or x)
    graph = Graph(Op("Own", [fed([1.0])], result(shape=(1,)), bytes(data)))
    load(save(graph)).run(graph.feeds)
    assert seen == {"options": data}


def sparse(shape):
    sparsity = schema.SparsityParametersT()
    sparsity.traversalOrder = list(range(len(shape)))
    sparsity.dimMetadata = [schema.DimensionMetadataT() for _ in shape]
    for level in sparsity.dimMetadata:
        level.denseSize = 1
    return const(np.float32([1]), shape=shape, extra={"sparsity": sparsity})


def strings(*offsets):
    data = np.frombuffer(struct.pack("<4i", 2, *offsets) + b"abcd", np.uint8)
    return const(data, shape=(2,), extra={"type": schema.TensorType.STRING})


@pytest.mark.parametrize(
    ("tensor", "cause"),
    [
        (sparse((2**20, 2**20)), "'t0'.* needs .* limit tensor_bytes"),
        (sparse(()), "sparse tensor has no axes"),
        (state((2**20, 2**20)), "'t0'.* needs .* limit tensor_bytes"),
        (const(np.float32([]), shape=(2**20, 0, 2**20)), "'t0'.* needs .* limit tensor_bytes"),
        (const(np.float32([1]), shape=(1,) * 17), "limit rank"),
        (const(codes(2, 3), [1, 2], axis=-2), "scales of 't0' do not fit"),
        (const(codes(2), 1.0, 2**40), "zero point of 't0'"),
        (strings(16, 20, 16), "strings of a tensor overlap"),
        (strings(16, 18, 99), "outside its data"),
    ],
)
def test_a_tensor_is_checked_before_it_is_made(tensor, cause):
    with pytest.raises(nncli.ModelError, match=cause):
        load(save(Graph(Op("SHAPE", [tensor], result(np.int32)))))


def fake_quant(x, low, high):
    return Op("FAKE_QUANT", [x], None, options("FakeQuant", min=low, max=high, num_bits=8))


@pytest.mark.parametrize(
    ("op", "cause"),
    [
        (
            Op(
                "STABLEHLO_SHIFT_LEFT",
                [fed([1.0]), 1.0],
                None,
                options("Add", fused_activation_function=1),
            ),
            "does not take float32",
        ),
        (fake_quant(fed([1.0]), -np.inf, 1), "too narrow or too wide"),
        (fake_quant(fed([1.0]), 0, 1e-45), "too narrow or too wide"),
        (fake_quant(fed(np.int32([1])), -1, 1), "does not take int32"),
        (Op("SLICE", [fed([1.0]), const(np.int32([])), const(np.int32([1]))]), "differ in length"),
    ],
)
def test_a_faulty_operator_is_refused_with_its_cause(op, cause):
    with pytest.raises(nncli.ModelError, match=cause):
        load(save(Graph(op)))


def test_an_axis_is_checked_before_it_is_counted_to():
    op = Op("ONE_HOT", [fed([1]), 3, 1.0, 0.0], None, options("OneHot", axis=-(2**31)))
    with pytest.raises(nncli.ModelError, match="does not exist"):
        load(save(Graph(op)))


def test_packed_tensors_that_share_a_buffer_each_count():
    tables = [const(codes(1), extra={"type": schema.TensorType.INT4}) for _ in range(40)]
    model = assemble(Graph(Op("CONCATENATION", tables, result(np.int8), options("Concatenation"))))
    model.buffers[1].data = np.zeros(50_000, np.uint8)
    for tensor in model.subgraphs[0].tensors[:40]:
        tensor.buffer = 1
    with pytest.raises(LimitError, match="decoding constants"):
        nncli.load(write(pack(model)), limits={"folded_bytes": 2**20})


@pytest.mark.filterwarnings("error::RuntimeWarning")
@ON_EACH
def test_scales_that_overflow_give_no_warning(backends):
    inputs = fed(np.int8([[1, 2]]), 1e30), const(np.int8([[3, 4]]), 1e30), const([5.0])
    graph = Graph(Op("FULLY_CONNECTED", inputs, result(np.int8, 1e-30), options("FullyConnected")))
    (y,) = load(save(graph), backends=backends).run(graph.feeds).values()
    assert y.item() == 127


@ON_EACH
def test_a_function_that_its_table_cannot_be_made_for_is_refused(backends):
    graph = Graph(Op("LOGICAL_NOT", [fed(np.int8([1]), 0.5)], result(np.int8, 0.5)))
    with pytest.raises(nncli.Error, match="LOGICAL_NOT"):
        load(save(graph), backends=backends).run(graph.feeds)


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
@pytest.mark.parametrize(
    ("operator", "values"), [("EQUAL", np.float32([1, 2])), ("LOGICAL_AND", [True, True])]
)
def test_a_quantized_result_that_is_not_real_is_left_to_reference(operator, values, dtype):
    graph = Graph(Op(operator, [fed(values), fed(values)], result(dtype, 0.25)))
    with pytest.raises(nncli.UnsupportedError, match="boolean or an integer"):
        load(save(graph), backends=("cpu",))
    (y,) = load(save(graph)).run(graph.feeds).values()
    assert y.tolist() == [4, 4]
