"""Copies of graphs and of parsed models, and the origins of their tensors."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import onnx
import pytest

from nncli._api import parser_for
from nncli.runtime.backends.reference import evaluate
from nncli.runtime.execution.loaded_network import LoadedNetwork
from nncli.runtime.loading.preparation import ParsedModel, prepare
from nncli.runtime.memory.owners import is_mapped, owner_of
from nncli.runtime.network import BOOL, FLOAT32, Builder, Graph, Origin, Source, TensorInfo, layers
from nncli.runtime.network.layers.fused import FusedProduct, body_of
from nncli.runtime.options import Options, Rounding
from nncli.runtime.profiling.tracing import Tracer
from support import tflite_models as tflite
from support.commands import DIGITS_ONNX, DIGITS_TFLITE, write_model
from support.onnx_models import normal

LOOP = """(float[2] x, bool c) => (float[2] y) <int64 count = {3}, float[2] w = {2, 3}> {
    y = Loop(count, "", x) <body = body (int64 i, bool go, float[2] a) => (bool more, float[2] b) {
        more = Identity(go)
        b = If(c) <then_branch = t () => (float[2] s) { s = Mul(a, w) },
            else_branch = f () => (float[2] r) { r = Neg(a) }> }> }"""


def parts_of(graph):
    """Return the graph's nodes, tensors and subgraphs at every depth, in a fixed order."""
    parts = [graph, *graph.inputs, *graph.outputs]
    for node in graph.nodes:
        parts += [node, *node.operands, *node.outputs]
        parts += [part for subgraph in node.subgraphs for part in parts_of(subgraph)]
    return parts


def test_a_copy_shares_only_arrays_with_its_original(tmp_path):
    model = prepare(parser_for(write_model(tmp_path, LOOP)), Options(optimize=False))
    copy = model.copy()
    old, new = parts_of(model.graph), parts_of(copy.graph)
    assert sum(isinstance(part, Graph) for part in old) == 4
    assert set(old).isdisjoint(new)
    counterparts = dict(zip(old, new, strict=True))
    assert len(counterparts) == len(set(new))
    for node in model.graph.walk():
        for tensor in (*node.operands, *node.outputs):
            copied = counterparts[tensor]
            assert copied.value is tensor.value
            assert (copied.name, copied.origin) == (tensor.name, tensor.origin)
            assert copied.producer is counterparts.get(tensor.producer)
    copy.output_names.append("z")
    assert model.output_names == ["y"]


def test_a_subgraph_that_two_nodes_share_is_copied_once():
    net, info = Builder(evaluate), TensorInfo(FLOAT32, (2,))
    inner = net.nested()
    branch = inner.finish([inner.input("a", info)])
    inputs = net.input("c", TensorInfo(BOOL, ())), net.input("x", info)
    (node,) = net.finish(net.add_many(layers.If(branch, branch), *inputs)).copy().nodes
    assert node.layer.then is node.layer.otherwise is not branch


def test_a_fused_layer_names_the_copies_of_its_tensors():
    net = Builder(evaluate)
    x, residual = (net.input(name, TensorInfo(FLOAT32, (2, 2))) for name in "xr")
    y = net.plus(net.add(layers.MatMul(), x, x), residual)
    fused = FusedProduct(body_of(net.nodes), addition=y.producer, residual=residual).as_node()
    copy = Graph(net.inputs, [y], [fused]).copy()
    layer = copy.nodes[0].layer
    assert layer.residual is copy.inputs[1] is not residual
    assert layer.addition is layer.body.nodes[1] is not y.producer


def test_loading_copies_leaves_the_parsed_model_as_it_was(tmp_path):
    parsed = ParsedModel(parser_for(write_model(tmp_path, LOOP)), Options())

    def snapshot():
        parts = parts_of(parsed.model.graph)
        return parts, [getattr(part, "producer", None) for part in parts]

    before = snapshot()
    for options in (Options(), Options(optimize=False), Options(half_precision=True)):
        outputs = LoadedNetwork(parsed, options).run({"x": [1, 1], "c": True})
        assert outputs["y"].tolist() == [8, 27]
    Tracer(parsed, Options(), replacing=True).run({"x": [1, 1], "c": True}, lambda _, x: x)
    gc.collect()
    assert snapshot() == before


def test_other_sizes_get_a_parse_of_their_own(tmp_path):
    graph = "(float[2] x) => (int64[1] y) { y = Shape(x) }"
    network = LoadedNetwork(
        ParsedModel(parser_for(write_model(tmp_path, graph)), Options()), Options()
    )
    assert [network.run({"x": np.ones(size)})["y"].item() for size in (2, 5)] == [2, 5]


@pytest.fixture
def with_large_weights(tmp_path):
    weights = onnx.numpy_helper.from_array(normal(512, 512), "w")
    model = onnx.load(
        write_model(tmp_path, "(float[1, 512] x) => (float[1, 512] y) { y = MatMul(x, w) }")
    )
    model.graph.initializer.append(weights)
    onnx.save(model, tmp_path / "large.onnx", save_as_external_data=True)
    return parser_for(tmp_path / "large.onnx")


def test_a_parsed_model_does_not_keep_weights_that_its_file_has(with_large_weights):
    parsed = ParsedModel(with_large_weights, Options())
    weights = prepare(parsed, Options(optimize=False)).graph.nodes[0].operands[1].value
    assert weights.shape == (512, 512)
    memory = weakref.ref(owner_of(weights))
    del weights
    gc.collect()
    assert memory() is None


def test_a_model_that_will_run_is_not_copied_from_a_mapped_one(with_large_weights):
    parsed = ParsedModel(with_large_weights, Options(), will_run=False)
    for will_run in (False, True):
        (node,) = prepare(parsed, Options(optimize=False), will_run=will_run).graph.nodes
        assert is_mapped(node.operands[1].value) != will_run


def test_a_parse_is_shared_between_roundings_unless_it_folded_quantized_arithmetic():
    micro = Options(rounding=Rounding.TFLITE_MICRO)
    digits = ParsedModel(parser_for(DIGITS_TFLITE), Options())
    assert digits.under(micro) is digits
    # The product is half of the output's step, and only the microcontrollers round that up.
    one = tflite.const(np.int8([1]), 1.0, 0)
    half = tflite.result(np.int8, 2.0, 0, shape=(1,))
    path = tflite.save(tflite.Graph(tflite.Op("MUL", [one, one], half)))
    parsed = ParsedModel(parser_for(path), Options())
    assert parsed.under(replace(Options(), threads=2)) is parsed
    found = [parsed.under(x).model.graph.outputs[0].value.item() for x in (Options(), micro)]
    assert found == [0, 1]


def test_an_optimized_tensor_holds_the_values_of_its_origin():
    feeds, parse = {"image": normal(1, 1, 16, 16)}, parser_for(DIGITS_ONNX)
    expected = dict(feeds)
    Tracer(parse, Options()).run(feeds, lambda tensor, x: expected.setdefault(tensor.name, x))
    model = prepare(parse, Options(), will_run=True)
    assert model.graph.inputs[0].origin == Origin("image", None)
    assert model.graph.outputs[0].origin == Origin("scores", Source("scores", "Softmax"))
    tensors = [node.output for node in model.graph.nodes if node.output.origin]
    assert len(tensors) > 1
    model.graph.outputs, model.output_names = tensors, [tensor.origin.name for tensor in tensors]
    for name, value in LoadedNetwork(lambda _: model, Options(optimize=False)).run(feeds).items():
        np.testing.assert_allclose(value, expected[name], rtol=1e-4, atol=1e-4, strict=True)
