"""`nncli extract`. The peers run what it writes."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema

from support import tflite_models as tflite
from support.commands import (
    DIGITS_ONNX,
    DIGITS_TFLITE,
    SEVEN,
    nncli,
    nncli_json,
    refusal,
    write_model,
)
from support.onnx_models import run_peer
from support.tflite_models import Graph, Op, const, fed, floats, options, result
from support.tflite_objects import plain, unpack

pytestmark = pytest.mark.usefixtures("in_tmp_path")
RESIDUAL = """(float[n, 2] x, bool c) => (float[n, 2] y)
    <float[2] w = {2, 3}, float[2] unused = {5, 7}> {
    a = Add(x, unused) same = Identity(a) b = Neg(same) twice = Add(w, w) d = Mul(b, twice)
    e = If(c) <then_branch = t () => (float[n, 2] s) { s = Add(d, a) },
        else_branch = f () => (float[n, 2] r) { r = Neg(d) }>
    y = Relu(e) }"""


def extracted(model, *arguments):
    """The report, and the outputs, which the model's own engine has confirmed."""
    report = nncli_json("extract", model, *arguments, "-o", f"part{Path(model).suffix}")
    inputs, outputs = (dict(np.load(report[f"{role}_file"])) for role in ("inputs", "outputs"))
    if report["model"].endswith(".onnx"):
        onnx.checker.check_model(report["model"])
        theirs = run_peer(onnx.load(report["model"]), inputs)
    else:
        (theirs,) = tflite.litert(report["model"], [inputs])
    tflite.assert_same(outputs.values(), theirs, steps=1)
    return report, outputs


@pytest.mark.parametrize(("model", "end"), [(DIGITS_ONNX, "relu2"), (DIGITS_TFLITE, "conv2")])
def test_a_block_has_the_values_of_the_whole_model(model, end):
    report, outputs = extracted(model, "-i", SEVEN, "--from", "pool1", "--to", end)
    nncli("run", model, "-i", SEVEN, "--dump", "*", "-o", "all.npz")
    whole = np.load("all.npz")
    tflite.assert_same(
        [np.load("part.inputs.npz")["pool1"], outputs[end]], [whole["pool1"], whole[end]]
    )
    assert report["file_bytes"] < model.stat().st_size / 2
    command = nncli("extract", model, "--to", end, "-o", report["model"]).stdout.splitlines()[-1]
    assert "Passed" in nncli(*command.split()[1:]).stdout


def test_what_else_a_block_reads_becomes_an_input(tmp_path):
    model = write_model(tmp_path, RESIDUAL)
    report, outputs = extracted(model, "-i", "1,2", "-i", "c=true", "--from", "b", "--to", "e,d")
    assert [port["name"] for port in report["inputs"]] == ["b", "c", "a"]
    assert {name: x.tolist() for name, x in outputs.items()} == {
        "e": [[-18, -45]],
        "d": [[-24, -54]],
    }
    assert [tensor.name for tensor in onnx.load("part.onnx").graph.initializer] == ["w"]
    assert extracted(model, "--from", "same", "--to", "b")[0]["operators"] == 1


def test_external_weights_are_taken_in(tmp_path):
    proto = onnx.load(DIGITS_ONNX)
    (tmp_path / "big").mkdir()
    onnx.save(proto, "big/m.onnx", save_as_external_data=True, size_threshold=100)
    assert extracted("big/m.onnx", "-i", SEVEN, "--from", "pool1")[1]["scores"].argmax() == 7


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--from", "twise"], "'twice'"),
        (["--from", "d", "--to", "b"], "'b' does not come after 'd'"),
        (["--from", "b", "--to", "b"], "'b' does not come after 'b'"),
        (["--from", "a,e", "--to", "b"], "'e' is not needed"),
        (["--to", "[ab]"], "fits 2 tensors"),
        (["-o", "part.tflite"], "must end in .onnx"),
        (["-o", "model.onnx"], "this command reads it"),
    ],
)
def test_a_wrong_cut_writes_nothing(tmp_path, arguments, cause):
    model = write_model(tmp_path, RESIDUAL)
    assert cause in refusal("extract", model, "-o", "part.onnx", *arguments)
    assert list(tmp_path.iterdir()) == [model]


def test_an_operator_that_nncli_lacks_can_be_cut_out(tmp_path):
    graph = "(float[2] x) => (float[2] y) { a = Neg(x) b = acme.Odd(a) y = Neg(b) }"
    cut = "-i", "1,2", "--from", "a", "--to", "b", "-o", "part.onnx"
    assert nncli_json("extract", write_model(tmp_path, graph), *cut)["outputs_file"] is None
    assert [node.op_type for node in onnx.load("part.onnx").graph.node] == ["Odd"]
    assert np.load("part.inputs.npz")["a"].tolist() == [-1, -2]


def test_tflite_options_and_long_names():
    a, b = result(shape=(2, 3), name="first;fused"), result(shape=(3, 2))
    graph = Graph(
        Op("NEG", [fed(floats(2, 3))], a),
        Op("RESHAPE", [a], b, options("Reshape", new_shape=[3, 2])),
        Op("LEAKY_RELU", [b], result(name="end"), options("LeakyRelu", alpha=0.25)),
    )
    _, outputs = extracted(tflite.save(graph), "-i", "1,2,3,4,5,6", "--from", "first")
    assert outputs["end"].tolist() == [[-0.25, -0.5], [-0.75, -1], [-1.25, -1.5]]


def test_tflite_subgraphs_and_variables_come_along():
    def branch(name):
        return Graph(Op(name, [fed([0.0, 0.0])], result(shape=(2,))))

    first, handle = tflite.handle(), tflite.handle()
    named = options("VarHandle", shared_name="v")
    start = Graph(Op("VAR_HANDLE", [], first, named), Op("ASSIGN_VARIABLE", [first, [5.0, 6]], []))
    a, old, total = (result(shape=(2,), name=name) for name in ("a", "old", "total"))
    branches = options("If", then_subgraph_index=3, else_subgraph_index=4)
    main = Graph(
        Op("CALL_ONCE", [], [], options("CallOnce", init_subgraph_index=2)),
        Op("ABS", [fed([0.0, 0.0])], a),
        Op("VAR_HANDLE", [], handle, named),
        Op("READ_VARIABLE", [handle], old),
        Op("ADD", [a, old], total),
        Op("IF", [const([True]), total], result(shape=(2,), name="y"), branches),
    )
    model = tflite.save(main, branch("EXP"), start, branch("NEG"), branch("SQUARE"))
    assert extracted(model, "-i", "1,-2", "--from", "a")[1]["y"].tolist() == [-6, -8]


def test_what_a_tflite_cut_does_not_touch_survives():
    source = unpack(DIGITS_TFLITE.read_bytes())
    source.description, source.subgraphs[0].name = b"by a converter", b"serving"
    source.buffers.append(schema.BufferT(data=list(b"1.5.0")))
    names = b"min_runtime_version", b"OfflineMemoryAllocation"
    source.metadata = [schema.MetadataT(name, len(source.buffers) - 1) for name in names]
    for tensor in source.subgraphs[0].tensors:
        if tensor.quantization:
            tensor.quantization.min, tensor.quantization.max = [-1.0], [2.5]
    extracted(tflite.write(tflite.pack(source)), "-i", SEVEN, "--from", "pool1", "--to", "conv2")
    part = unpack(Path("part.tflite").read_bytes())
    assert (part.description, part.subgraphs[0].name) == (b"by a converter", b"serving")
    (entry,) = part.metadata
    assert (entry.name, bytes(part.buffers[entry.buffer].data)) == (names[0], b"1.5.0")

    def tensors_of(model):
        return {
            tensor.name: plain(tensor) | {"buffer": plain(model.buffers[tensor.buffer])}
            for tensor in model.subgraphs[0].tensors
        }

    kept, whole = tensors_of(part), tensors_of(source)
    assert len(kept) == 4
    for name, tensor in kept.items():
        is_port = name in (b"pool1", b"conv2")
        assert tensor == whole[name] | ({"shapeSignature": None} if is_port else {})


def test_tflite_tensors_that_share_external_weights_share_one_buffer():
    a = result(shape=(2,), name="a")
    graph = Graph(
        Op("ADD", [fed([0.0, 0.0]), const([0.0, 0.0])], a),
        Op("MUL", [a, const([0.0, 0.0])], result(shape=(2,), name="y")),
    )
    model = tflite.assemble(graph)
    for tensor in model.subgraphs[0].tensors:
        tensor.buffer, tensor.externalBuffer = 0, 7 * bool(tensor.buffer)
    weights = tflite.write(np.float32([10, 20]).tobytes())
    model.externalBufferGroups = [schema.ExternalBufferGroupT(weights.name)]
    model.externalBuffers = [schema.ExternalBufferT(id=7, length=8)]
    _, outputs = extracted(tflite.write(tflite.pack(model)), "-i", "1,2")
    assert outputs["y"].tolist() == [110, 440]
    assert len(unpack(Path("part.tflite").read_bytes()).buffers) == 2


def test_tflite_block_scales_come_along():
    scales = const(np.float16([[0.5], [2]]))
    values = np.full((2, 16), 0x11, np.uint8)  # Each byte holds two int4 values of 1.
    extra = {"type": schema.TensorType.INT4}
    weights = const(values, shape=(2, 32), blocks=(scales, 32), extra=extra)
    a = result(shape=(1, 32), name="a")
    graph = Graph(
        Op("NEG", [fed(floats(1, 32))], a),
        Op("FULLY_CONNECTED", [a, weights], result(shape=(1, 2), name="y")),
    )
    cut = "-i", ",".join("1" * 32), "--from", "a", "-o", "part.tflite"
    nncli("extract", tflite.save(graph), *cut)
    np.testing.assert_allclose(np.load("part.outputs.npz")["y"], [[-16, -64]], rtol=1e-6)
