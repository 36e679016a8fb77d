"""Test `nncli validate-support`, and the operator table of the docs."""

import re

import numpy as np
import pytest

from nncli._support.operators_page import onnx_remark, page
from nncli._support.probes import probes
from nncli.runtime import backends
from nncli.runtime.backends import Call
from nncli.runtime.execution.compiled_graph import CompiledGraph
from nncli.runtime.network import Graph
from nncli.runtime.options import Options
from support import tflite_models as tflite
from support.commands import (
    DIGITS_ONNX,
    DIGITS_TFLITE,
    ROOT,
    nncli,
    nncli_json,
    refusal,
    write_model,
)
from support.devices import skip_without_device

GAPS = """(float[2] x, bool c) => (float[2] y) {
    a = acme.First(x)
    b = acme.First(a)
    d = acme.Second(b)
    y = If(c) <
        then_branch = t () => (float[2] p) { p = acme.Hidden(d) },
        else_branch = e () => (float[2] q) { q = Neg(x) }>
}"""


@pytest.mark.parametrize("model", [DIGITS_TFLITE, DIGITS_ONNX], ids=["tflite", "onnx"])
def test_the_samples_run_on_the_first_backend(model):
    report = nncli_json("validate-support", model)
    assert (report["supported"], report["problems"]) == (True, [])
    assert {row["runs_on"] for row in report["layers"]} == {"cpu"}
    assert nncli("validate-support", model).stdout.splitlines()[-1].startswith("Supported")


def test_every_gap_is_reported_at_once(tmp_path):
    model = write_model(tmp_path, GAPS)
    report = nncli_json("validate-support", model, "--backend", "reference", code=1)
    assert not report["supported"]
    counts = {one["type"].rpartition(":")[2]: len(one["layers"]) for one in report["problems"]}
    assert counts == {"First": 2, "Second": 1, "Hidden": 1}
    assert all(one["reasons"]["reference"] for one in report["problems"])
    rows = {row["type"]: row for row in report["layers"]}
    assert rows["If"]["runs_on"] == "engine"
    assert (rows["Neg"]["runs_on"], rows["Neg"]["within"]) == ("reference", ["y"])
    table = nncli("validate-support", model, code=1, columns=80).stdout
    assert all(name in table.partition("Not supported")[2] for name in counts)
    assert max(map(len, table.splitlines())) <= 80


def test_a_fallback_passes_only_where_its_backend_is_chosen(tmp_path):
    model = write_model(tmp_path, "(string[2] x) => (string[2] y) { y = StringConcat(x, x) }")
    (row,) = nncli_json("validate-support", model)["layers"]
    assert (row["runs_on"], list(row["reasons"])) == ("reference", ["cpu"])
    assert not nncli_json("validate-support", model, "--backend", "cpu", code=1)["supported"]


def test_shape_arithmetic_needs_no_workload(tmp_path):
    graph = """(float[n, m] x, float[k] v) => (float[n, m] y) {
        s = Shape(x)
        y = Reshape(v, s)
    }"""
    report = nncli_json("validate-support", write_model(tmp_path, graph), "--backend", "cpu")
    assert [row["runs_on"] for row in report["layers"]] == ["planner", "cpu"]


@pytest.mark.parametrize("arguments", [[], [DIGITS_ONNX, "--list"]])
def test_it_takes_a_model_or_lists(arguments):
    assert "either" in refusal("validate-support", *arguments)


def test_the_list_has_operators_and_layers():
    listing = nncli_json("validate-support", "--list")
    assert "Conv" in listing["operators"]["onnx"]
    assert "CONV_2D" in listing["operators"]["tflite"]
    (convolution,) = (row for row in listing["layers"] if row["type"] == "Conv 2D")
    assert {"float32", "int8", "uint8"} <= set(convolution["dtypes"]["cpu"])
    assert "TFLite_Detection_PostProcess" in nncli("validate-support", "--list").stdout


@pytest.mark.parametrize("name", backends.NAMES)
@pytest.mark.parametrize("family", dict.fromkeys(probe.family for probe in probes()))
def test_what_the_list_promises_builds_and_runs(family, name):
    skip_without_device(name)
    backend = backends.create(name, Options())
    for probe in (probe for probe in probes() if probe.family == family):
        for node in map(probe.node, probe.types):
            if backend.refusal(node) is None:
                inputs = [tensor for tensor in node.operands if tensor.value is None]
                program = CompiledGraph(Graph(inputs, node.outputs, [node]), [backend])
                results = program.run([np.ones(x.shape, x.dtype) for x in inputs], Call({}))
                promised = [(y.dtype, y.shape) for y in node.outputs]
                assert [(y.dtype, y.shape) for y in results] == promised, probe.name


def test_the_operator_page_is_current():
    written, current = (ROOT / "docs" / "operators.md").read_text(encoding="utf-8"), page() + "\n"
    if onnx_remark() not in written:  # another release of onnx defines other functions
        written, current = (
            re.split("^## ONNX", text, flags=re.M)[0] for text in (written, current)
        )
    assert written == current, "run: python -m nncli._support.operators_page > docs/operators.md"


def test_several_models_share_their_problems(tmp_path):
    first = write_model(tmp_path, GAPS).rename(tmp_path / "first.onnx")
    models = first, write_model(tmp_path, GAPS), DIGITS_ONNX
    report = nncli_json("validate-support", *models, code=1)
    assert [one["supported"] for one in report["models"]] == [False, False, True]
    assert [len(one["layers"]) for one in report["problems"]] == [4, 2, 2]
    assert all(one["models"] == list(map(str, models[:2])) for one in report["problems"])
    assert all("--plugin" in one["remedy"] for one in report["problems"])
    table = nncli("validate-support", tmp_path / "absent", *models, code=2).stdout
    assert all(words in table for words in ("Cannot be read", "Remedy", "Supported: 1 of 4 models"))


def test_every_signature_is_checked():
    graphs = [
        tflite.Graph(tflite.Op(name, [tflite.fed(tflite.floats(2))], [tflite.result(shape=[2])]))
        for name in ("ABS", "NEG")
    ]
    path = tflite.save(*graphs, signatures={"a": (0, ["x"], ["y"]), "b": (1, ["x"], ["y"])})
    rows = nncli_json("validate-support", path)["layers"]
    assert [(row["type"], row["within"]) for row in rows] == [("Abs", ["a"]), ("Neg", ["b"])]


def test_a_refusal_lists_the_operators_of_loops_and_branches(tmp_path):
    graph = """(float[2] x, bool c, int64 n) => (float[2] y) {
        a = acme.Outer(x)
        y = Loop<body = b (int64 i, bool go, float[2] v) => (bool on, float[2] w) {
            on = Identity(go)
            w = If<
                then_branch = t () => (float[2] p) { p = acme.Then(v) },
                else_branch = e () => (float[2] q) { q = acme.Else(v) }
            >(c)
        }>(n, c, a)
    }"""
    message = refusal("run", write_model(tmp_path, graph), code=1)
    assert all(f"{name} at" in message for name in ("Outer", "Then", "Else"))
