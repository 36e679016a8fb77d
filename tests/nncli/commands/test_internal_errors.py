"""A bug of ours never passes for a bad file or a skipped optimization, and the reverse."""

import numpy as np
import pytest

import nncli
from nncli.parsers.tflite.operation import Operation
from nncli.runtime.backends.reference import elementwise
from nncli.runtime.network import Builder, layers
from nncli.runtime.network.errors import InternalWarning
from nncli.runtime.optimizer import clamps, matrices
from support.commands import DIGITS_ONNX, DIGITS_TFLITE, write_model
from support.commands import nncli as command
from support.onnx_models import MICROSOFT, Fixed, normal, run, single_node

X, IMAGE, WORDS = normal(2, 3), normal(1, 1, 2, 2), np.array(["a", "b"], object)


@pytest.mark.parametrize("bug", [TypeError, ValueError, AttributeError, IndexError])
@pytest.mark.parametrize(
    ("model", "owner", "name"),
    [
        (DIGITS_ONNX, Builder, "unary"),
        (DIGITS_TFLITE, Operation, "emit"),
        (DIGITS_ONNX, layers.Conv, "shape"),
        (DIGITS_ONNX, clamps, "_composed"),
        (DIGITS_ONNX, layers.Window, "pads"),
    ],
    ids=["onnx parser", "tflite parser", "shape rule", "optimizer", "workload"],
)
def test_a_bug_is_an_internal_error(model, owner, name, bug, monkeypatch):
    def faulty(*_, **__):
        raise bug("planted")

    monkeypatch.setattr(owner, name, faulty)
    message = command("run", model, "--backend", "reference", code=70).stderr
    assert f"Error: internal error ({bug.__name__}: planted)" in message
    assert "Please report it" in message and "in faulty" in message
    with pytest.raises(bug, match=r"(?s)planted.*internal error") as raised:
        network = nncli.load(model)
        network.run(
            {port.name: np.zeros((1, *port.shape[1:]), port.dtype) for port in network.inputs}
        )
    assert not isinstance(raised.value, nncli.Error)


def test_a_bug_in_folding_a_constant_is_not_left_for_the_run(tmp_path, monkeypatch):
    monkeypatch.setitem(elementwise._PLAIN, layers.Function.SIN, lambda x: x.reshape(7))
    with pytest.raises(ValueError, match="internal error"):
        run(*single_node("Sin", Fixed(normal(9, 9))), tmp_path)


def test_a_rewrite_that_makes_an_invalid_layer_is_skipped_aloud(tmp_path, monkeypatch):
    monkeypatch.setattr(matrices, "transposed", lambda graph, x, order: x)
    path = write_model(
        tmp_path, "(float[1, 2] x) => (y) <float[2, 1] w = {3, 4}> { y = MatMul(x, w) }"
    )
    with pytest.warns(InternalWarning, match="(?s)constant_product.*internal error"):
        assert nncli.load(path).run({"x": [[1, 1]]})["y"].item() == 7


def test_a_fault_in_constants_that_a_rewrite_meets_is_the_files(tmp_path):
    graph = """(float x) => (y) <uint8[2] stored = {1, 2}, float scale = {1}, int64 at = {9}>
        { table = DequantizeLinear(stored, scale)\n row = Gather(table, at)\n y = Add(x, row) }"""
    with pytest.raises(nncli.Error, match="index 9 is out of range"):
        nncli.load(write_model(tmp_path, graph)).run({"x": 1})


def test_a_callbacks_exception_is_its_own():
    def callback(port, array):
        raise KeyError("mine")

    with pytest.raises(KeyError) as raised:
        nncli.load(DIGITS_ONNX).trace({"image": np.zeros((1, 1, 16, 16))}, callback)
    assert not hasattr(raised.value, "__notes__")


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (single_node("Gelu", X, approximate="cubic"), "'cubic' is none of none, tanh"),
        (single_node("Pad", X, Fixed([0] * 4), mode="odd"), "'odd' is none of"),
        (single_node("QuickGelu", X, domain=MICROSOFT, alpha="big"), "'alpha' has the wrong type"),
        (single_node("Attention", X, X, domain=MICROSOFT), "'num_heads' is missing"),
        (single_node("RNN", X, X, X, group=2), "does not cover its attribute 'group'"),
        (single_node("QuantizeLinear", X, X, x=1), "does not cover its attribute 'x'"),
        (single_node("Concat", X, None, X, axis=0), "input 1 is missing"),
        (single_node("Clip", X, Fixed(X)), "expected one number"),
        (single_node("Or", X, X), "does not take float32"),
        (single_node("Softmax", X > 0), "does not take bool"),
        (single_node("ThresholdedRelu", WORDS), "does not take strings"),
        (single_node("Cast", WORDS, to=1), "could not convert"),
        (single_node("CumSum", X, np.array(2)), "axis 2 does not exist"),
        (single_node("GlobalLpPool", IMAGE, p=0), "p is 0"),
        (single_node("Einsum", X, equation="ii"), "diagonal is not square"),
        (
            single_node("NonMaxSuppression", normal(1, 2, 4), IMAGE[0], np.int64([1, 2])),
            "one number",
        ),
        (single_node("RoiAlign", IMAGE, normal(1, 4), np.int64([1])), "index 1 is out of range"),
    ],
)
def test_a_faulty_node_is_refused_with_its_cause(case, cause, tmp_path):
    with pytest.raises(nncli.Error, match=cause):
        run(*case, tmp_path)
