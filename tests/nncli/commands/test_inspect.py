"""`nncli inspect`."""

import shutil
import subprocess

import numpy as np
import onnx
import pytest

from nncli import load
from nncli.runtime.backends import Call
from support.commands import DIGITS_ONNX, DIGITS_TFLITE, nncli, nncli_json, refusal, write_model
from support.tflite_models import (
    Graph,
    Op,
    assemble,
    codes,
    const,
    fed,
    floats,
    handle,
    options,
    pack,
    result,
    save,
    write,
)

DENSE = """(float[batch, 2] x) => (float[batch, 3] y)
    <float[2, 3] w = {1, 2, 3, 4, 5, 6}, float[3] b = {1, 2, 3}> {
    product = MatMul(x, w)
    sum = Add(product, b)
    y = Relu(sum)
}"""


def test_ports_and_metadata():
    report = nncli_json("inspect", DIGITS_TFLITE)
    (image,), (scores,) = report["inputs"], report["outputs"]
    assert (image["dtype"], image["shape"]) == ("int8", [1, 16, 16, 1])
    assert image["normalization"] == {"mean": [0], "std": [255]}
    assert scores["quantization"] == {"scale": 1 / 256, "zero_point": -128}
    assert scores["labels"][7] == "seven"
    table = nncli("inspect", DIGITS_TFLITE, columns=80).stdout
    assert "CONV_2D" in table
    assert max(map(len, table.splitlines())) <= 80


def test_counts(tmp_path):
    report = nncli_json("inspect", write_model(tmp_path, DENSE), "--dim", "batch=5")
    assert report["inputs"][0]["shape"] == ["batch", 2]
    assert report["operators"] == {"Add": 1, "MatMul": 1, "Relu": 1}
    assert (report["parameters"], report["macs"], report["macs_complete"]) == (9, 30, True)


@pytest.mark.parametrize("model", [DIGITS_TFLITE, DIGITS_ONNX], ids=["tflite", "onnx"])
def test_the_counts_agree_with_the_weights_and_the_profile(model):
    report = nncli_json("inspect", model)
    weights = [one for one in onnx.load(DIGITS_ONNX).graph.initializer if one.data_type == 1]
    assert report["parameters"] == sum(np.prod(one.dims) for one in weights)
    assert report["macs"] == nncli_json("profile", model, "--runs", 1)["macs"]


def test_a_model_that_cannot_run_is_inspected(tmp_path):
    model = write_model(tmp_path, "(float[2] x) => (float[2] y) { y = acme.Odd(x) }")
    report = nncli_json("inspect", model)
    assert (report["operators"], report["macs_complete"]) == ({"Odd": 1}, False)


def test_the_graph_before_and_after_optimizing(tmp_path):
    run = "inspect", write_model(tmp_path, DENSE), "--graph", tmp_path / "g.dot"
    nncli(*run)
    assert (tmp_path / "g.dot").read_text().count("->") == 4
    nncli(*run, "--optimized")
    assert (tmp_path / "g.dot").read_text().count("->") == 2


def test_names_stay_text_in_the_graph(tmp_path):
    graph = """(float[2] x, bool c) => (float[2] y) { y = If(c) <
        then_branch = t () => (float[2] p) { p = Exp(x) },
        else_branch = e () => (float[2] q) { q = Neg(x) }> }"""
    model = write_model(tmp_path, graph, {"y": '"];\\N&lt;\n'})
    nncli("inspect", model, "--graph", tmp_path / "g.dot")
    source = (tmp_path / "g.dot").read_text()
    assert r'label="\"];\\N&amp;lt;\\n"' in source
    assert source.count("subgraph cluster") == 2
    if shutil.which("dot"):
        drawn = subprocess.run(["dot", "-Tsvg"], input=source.encode(), capture_output=True)
        assert rb">&quot;];\N&amp;lt;\n<" in drawn.stdout


ATTENTION = """(float[2, 5, 8] q, float[2, 8, 5] k, float[2, 5, 8] v) => (y) <float s = {0.5}> {
    a = MatMul(q, k)\n b = Mul(a, s)\n c = Softmax(b)\n y = MatMul(c, v) }"""


@pytest.mark.parametrize(
    ("options", "types"),
    [
        (["parsed"], ["MatMul", "Mul", "Softmax", "MatMul"]),
        (["optimized"], ["MatMul", "Softmax", "MatMul"]),
        (["fused"], ["Attention"]),
        (["fused", "--backend", "reference"], ["MatMul", "Softmax", "MatMul"]),
    ],
)
def test_the_layers_of_each_stage(tmp_path, options, types):
    run = "inspect", write_model(tmp_path, ATTENTION), "--layers", *options
    assert [row["type"] for row in nncli_json(*run)["layers"]] == types
    assert types[-1] in nncli(*run).stdout.partition("Gives")[2]


def test_a_fused_layer_shows_its_parts_inside_a_branch_too(tmp_path):
    graph = """(float[2, 2] x, bool c) => (y) <float[2, 2] w = {1, 2, 3, 4}> { y = If(c) <
        then_branch = t () => (p) { m = MatMul(x, w)\n p = Tanh(m) },
        else_branch = e () => (q) { q = Neg(x) }> }"""
    run = "inspect", write_model(tmp_path, graph), "--layers", "fused"
    _, product, _ = nncli_json(*run, "--graph", tmp_path / "g.dot", "--optimized")["layers"]
    assert (product["type"], product["within"]) == ("FusedProduct", ["y"])
    assert product["fuses"] == ["FullyConnected", "Tanh"]
    assert [source["operator"] for source in product["sources"]] == ["MatMul", "Tanh"]
    assert "FullyConnected (MatMul + Tanh)" in (tmp_path / "g.dot").read_text()


def test_the_fused_layers_are_those_that_run(tmp_path):
    # The If lies between a product and its activation, and is inlined in their segment.
    graph = """(float[n, 2] x, bool c) => (y, z, s) <float[2, 2] w = {1, 2, 3, 4}> {
        m = MatMul(x, w)
        z = If(c) <then_branch = t () => (p) { p = Abs(x) },
                   else_branch = e () => (q) { q = Abs(x) }>
        y = Tanh(m)  k = Shape(x)  s = Expand(x, k) }"""
    path = write_model(tmp_path, graph)
    rows = nncli_json("inspect", path, "--layers", "fused", "--dim", "n=3")["layers"]
    assert {row["segment"] for row in rows} == {0}
    shown = {row["name"] for row in rows if row["runs_on"] == "cpu" and row["name"] != "q"}
    call = Call({}, [])
    load(path)._loaded.run({"x": np.ones((3, 2), np.float32), "c": np.True_}, call=call)
    assert shown == {timing.layer.name for timing in call.timings}
    assert ["FullyConnected", "Tanh"] in [row["fuses"] for row in rows]
    assert "float32[n, 2]" in [edge["type"] for row in rows for edge in row["inputs"]]


def test_weights_that_branches_share_count_once(tmp_path):
    branch = "g () => (float[1, 2] z) { t = Transpose(w) z = MatMul(x, t) }"
    graph = f"""(float[1, 3] x, bool c, int64[1] i) => (float[1, 2] y, float[1, 3] row)
        <float[2, 3] w = {{1, 2, 3, 4, 5, 6}}> {{
        y = If<then_branch = {branch}, else_branch = {branch}>(c)
        row = Gather(w, i)
    }}"""
    report = nncli_json("inspect", write_model(tmp_path, graph))
    assert report["parameters"] == 6
    assert report["operators"] == {"Gather": 1, "If": 1, "MatMul": 2, "Transpose": 2}


def test_tflite_operators_without_layers_are_listed_and_shared_buffers_count_once():
    state, x, y = handle(), fed(floats(1, 8)), result()
    int4 = [const(codes(32), 0.1, shape=(8, 8), extra={"type": 17}) for _ in range(2)]
    graph = Graph(
        Op("VAR_HANDLE", [], state, options("VarHandle", shared_name="a")),
        Op("ASSIGN_VARIABLE", [state, x], []),
        Op("FULLY_CONNECTED", [x, int4[0]], y, options("FullyConnected")),
        Op("FULLY_CONNECTED", [y, int4[1]], None, options("FullyConnected")),
    )
    model = assemble(graph)
    first, second = (model.subgraphs[0].tensors[graph.index(one)] for one in int4)
    second.buffer = first.buffer
    report = nncli_json("inspect", write(pack(model)))
    assert report["operators"] == {"ASSIGN_VARIABLE": 1, "FULLY_CONNECTED": 2, "VAR_HANDLE": 1}
    assert report["parameters"] == 64


def test_a_compiled_model_is_shown_and_refused_without_offering_a_plugin(tmp_path):
    scratch = result(np.uint8, shape=(64,))
    vela = save(Graph(Op("ethos-u", [codes(64), scratch, fed(codes(4))], result(np.int8), b"\1")))
    context = "(float[2] x) => (float[2] y) { y = acme.EPContext(x) }"
    for model, device in ((vela, "Ethos-U"), (write_model(tmp_path, context), "provider")):
        assert device in nncli_json("inspect", model)["compiled_for"]
        for text in (
            refusal("run", model, code=1),
            nncli("validate-support", model, code=1).stdout,
        ):
            assert device in text
            assert "plugin" not in text
