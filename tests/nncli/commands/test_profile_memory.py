"""`nncli profile` counts the intermediate tensors of every backend, and those between segments."""

import numpy as np
import onnx
import pytest

import nncli
from support import tflite_models as tflite
from support.commands import nncli_json, write_model
from support.devices import skip_without_device

# The bytes of a float[4096].
SIZE = 4 * 4096


def profile(path, *options):
    return nncli_json("profile", path, "--runs", 2, "--threads", 1, *options)


def model(folder, body, output="float[4096] y"):
    return write_model(folder, f"(float[4096] x) => ({output}) {{ {body} }}")


def alive(report):
    return {row["name"]: row["live_bytes"] for row in report["layers"]}


def test_a_tensor_between_layers_that_round_as_a_microcontroller_does():
    shape = {"shape": (1, 32768)}
    x = tflite.fed(np.zeros((1, 32768), np.int8), 0.05)
    between = tflite.result(np.int8, 1 / 128, name="between", **shape)
    y = tflite.result(np.int8, 1 / 256, -128, **shape)
    graph = tflite.Graph(tflite.Op("TANH", [x], between), tflite.Op("LOGISTIC", [between], y))
    report = profile(tflite.save(graph), "--rounding", "tflite-micro")
    assert report["arena_bytes"] == 32768
    assert report["memory_peak"]["tensors"] == [{"name": "between", "bytes": 32768}]


def test_reference_holds_a_tensor_until_its_last_reader(tmp_path):
    path = model(tmp_path, "a = Sin(x) b = Cos(a) c = Tanh(b) d = Add(a, c) y = Exp(d)")
    report = profile(path, "--backend", "reference")
    counts = {"a": 1, "b": 2, "c": 3, "d": 3, "y": 1}
    assert alive(report) == {name: count * SIZE for name, count in counts.items()}
    assert report["arena_bytes"] == 3 * SIZE


def test_a_view_keeps_its_whole_tensor_alive_and_adds_nothing(tmp_path):
    body = """a = Sin(x)
        s = Constant <value_ints = [0]> () e = Constant <value_ints = [9]> ()
        t = Softmax(a) b = Slice(t, s, e) y = Softmax(b)"""
    report = profile(model(tmp_path, body, "float[9] y"), "--backend", "reference")
    assert alive(report) == {"a": SIZE, "t": 2 * SIZE, "b": SIZE, "y": SIZE}


@pytest.fixture(params=["cpu", "opencl"])
def backends(request):
    """Only reference runs a plugin, which so cuts the other layers into segments."""
    skip_without_device(request.param)
    nncli.register_operator("Copy", np.copy)
    return "--backend", f"{request.param},reference"


def plugged(folder, body):
    path = model(folder, body)
    graph = onnx.load(path)
    outputs = (node.output[0] for node in graph.graph.node if node.op_type == "Copy")
    graph.graph.value_info.extend(onnx.helper.make_tensor_value_info(n, 1, [4096]) for n in outputs)
    onnx.save(graph, path)
    return path


def test_tensors_that_pass_between_segments(tmp_path, backends):
    body = "a = Sin(x) b = Softmax(a) c = acme.Copy(b) d = Add(a, c) y = Softmax(d)"
    report = profile(plugged(tmp_path, body), *backends)
    (plugin,) = (row for row in report["layers"] if row["backend"] == "reference")
    assert plugin["live_bytes"] == 3 * SIZE
    assert report["arena_bytes"] >= report["memory_peak"]["bytes"] >= 3 * SIZE


def test_segments_share_their_backends_arena(tmp_path, backends):
    def memory(count):
        block = "a{0} = Sin(x{0}) b{0} = Softmax(a{0}) x{1} = acme.Copy(b{0})"
        body = " ".join(block.format(at, at + 1) for at in range(count))
        path = plugged(tmp_path, f"x0 = Cos(x) {body} y = Cos(x{count})")
        return profile(path, *backends)["arena_bytes"]

    assert memory(6) == memory(2) >= 3 * SIZE


def test_a_loop_holds_what_it_carries_and_no_more_for_more_iterations(tmp_path):
    def memory(count):
        body = f"""n = Constant <value_int = {count}> () a = Sin(x)
            z = Loop(n, , a) <body = b (int64 i, bool c, float[4096] p) => (bool d, float[4096] q)
                {{ d = Identity(c) q = Cos(p) }}>
            y = Exp(z)"""
        return profile(model(tmp_path, body), "--backend", "reference")["arena_bytes"]

    assert 2 * SIZE <= memory(50) == memory(5) <= 4 * SIZE
