"""Intermediate tensors, through `Network.trace`."""

import numpy as np
import onnx
import pytest

import nncli
from support.commands import DIGITS_ONNX, DIGITS_TFLITE, write_model
from support.onnx_models import normal, run_peer
from support.parses import record_parses

IMAGE = {"image": normal(2, 1, 16, 16)}
NAMES = ["conv1", "relu1", "pool1", "conv2", "relu2", "pool2", "flatten", "logits", "scores"]


def traced(network, feeds, **keywords):
    seen = []
    outputs = network.trace(feeds, lambda port, array: seen.append((port, array)), **keywords)
    return seen, outputs


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_every_tensor_comes_in_order_and_in_the_layout_of_the_file(backend):
    model = onnx.load(DIGITS_ONNX)
    del model.graph.output[:]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, NAMES))
    network = nncli.load(DIGITS_ONNX, backends=[backend])
    seen, outputs = traced(network, IMAGE)
    assert [port.name for port, _ in seen] == NAMES
    for (_, array), expected in zip(seen, run_peer(model, IMAGE), strict=True):
        np.testing.assert_allclose(array, expected, rtol=1e-4, atol=1e-4, strict=True)
    np.testing.assert_allclose(outputs["scores"], network.run(IMAGE)["scores"], atol=1e-5)


def test_quantized_tensors_are_stored_integers_with_a_scale():
    network = nncli.load(DIGITS_TFLITE)
    feeds = {"image": np.arange(256).astype(np.int8).reshape(1, 16, 16, 1)}
    seen, outputs = traced(network, feeds, tensors=["pool*", "scores"])
    assert [port.name for port, _ in seen] == ["pool1", "pool2", "scores"]
    port, stored = seen[-1]
    assert (stored.dtype, port.scale, port.zero_point) == (np.int8, 1 / 256, -128)
    assert stored.tolist() == outputs["scores"].tolist() == network.run(feeds)["scores"].tolist()


def test_quantized_onnx_tensors_have_their_scale_too(tmp_path):
    graph = """(float[2] x) => (float[2] y) <float s = {0.5}> {
        q = QuantizeLinear(x, s) y = DequantizeLinear(q, s) }"""
    [(port, stored)], _ = traced(
        nncli.load(write_model(tmp_path, graph)), {"x": [1, 2]}, tensors="q"
    )
    assert (port.scale, stored.tolist()) == (0.5, [2, 4])


def test_a_run_stops_at_a_tensor():
    network = nncli.load(DIGITS_ONNX)
    seen, outputs = traced(network, IMAGE, stop_at="pool1")
    assert [port.name for port, _ in seen] == NAMES[:3]
    assert {name: array.shape for name, array in outputs.items()} == {"pool1": (2, 16, 8, 8)}
    assert network.trace(IMAGE, stop_at="conv1")["conv1"].min() < 0  # before its fused ReLU


def test_what_follows_the_stop_does_not_run(tmp_path):
    graph = "(float[2] x, int64[1] i) => (float[1] y) { a = Neg(x) y = Gather(a, i) }"
    network, feeds = nncli.load(write_model(tmp_path, graph)), {"x": [1, 2], "i": [9]}
    assert network.trace(feeds, stop_at="a")["a"].tolist() == [-1, -2]
    seen = []
    with pytest.raises(nncli.InputError):
        network.trace(feeds, lambda port, array: seen.append(port.name))
    assert seen == ["a"]


def test_a_callback_may_raise_and_may_change_its_array():
    network = nncli.load(DIGITS_ONNX)
    with pytest.raises(ZeroDivisionError):
        network.trace(IMAGE, lambda port, array: 1 / 0)
    outputs = network.trace(IMAGE, lambda port, array: array.fill(0))
    np.testing.assert_allclose(outputs["scores"], network.run(IMAGE)["scores"], atol=1e-5)


def test_a_tensor_in_a_loop_comes_once_an_iteration(tmp_path):
    graph = """(float[1] x) => (float[1] y) <int64 count = {3}> {
        y = Loop(count, "", x) <body = body (int64 i, bool go, float[1] a)
            => (bool more, float[1] b) { more = Identity(go) b = Add(a, a) }>
    }"""
    network = nncli.load(write_model(tmp_path, graph))
    seen, _ = traced(network, {"x": [1]}, tensors="b")
    assert [array.item() for _, array in seen] == [2, 4, 8]
    with pytest.raises(nncli.InputError, match="inside a branch or loop"):
        network.trace({"x": [1]}, stop_at="b")


def test_names_may_hold_brackets_and_wrong_ones_get_a_hint(tmp_path):
    graph = "(float[2] x) => (float[2] y) { a = Neg(x) y = Abs(a) }"
    network = nncli.load(write_model(tmp_path, graph, {"a": "block[0]/neg:0"}))
    assert len(traced(network, {"x": [1, 2]}, tensors="block[0]/neg:0")[0]) == 1
    with pytest.raises(nncli.InputError, match=r"no tensor 'neg'.*'block\[0\]/neg:0'"):
        traced(network, {"x": [1, 2]}, tensors="neg")


def test_only_the_first_trace_parses_the_file_again(monkeypatch):
    parsed_files = record_parses(monkeypatch)
    network = nncli.load(DIGITS_ONNX)
    for name in NAMES[:4]:
        assert [port.name for port, _ in traced(network, IMAGE, tensors=name)[0]] == [name]
    assert parsed_files == [DIGITS_ONNX.name] * 2
