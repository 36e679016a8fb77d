"""The weight store owns the bytes that steps point at, and layers share equal ones."""

import os

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import nncli
from nncli.runtime.backends.cpu.arguments.structs import Activation, MapArgs
from nncli.runtime.backends.cpu.executor import Machine
from nncli.runtime.backends.cpu.planning.planner import Planner
from nncli.runtime.memory.store import WeightStore
from nncli.runtime.network import Node, layers
from support.onnx_models import assert_agrees, make_model, normal, save

WIDTH = 128
MATRIX, FEEDS = normal(WIDTH, WIDTH) / 12, {"x0": normal(2, WIDTH)}


def chain(count, weights_of=lambda index: "w", operator="Tanh"):
    """Return a model of fully connected layers, each with a bias of its own."""
    nodes, constants = [], {}
    for i in range(count):
        constants |= {weights_of(i): MATRIX, f"b{i}": normal(WIDTH) + i / 50}
        nodes.append(make_node("Gemm", [f"x{i}", weights_of(i), f"b{i}"], [f"s{i}"]))
        nodes.append(make_node(operator, [f"s{i}"], [f"x{i + 1}"]))
    return make_model(nodes, FEEDS, [f"x{count}"], constants)


@pytest.mark.parametrize(
    "model",
    [chain(20), chain(20, lambda index: f"w{index}"), chain(20, operator="Atan")],
    ids=["one tensor", "equal tensors", "many segments"],
)
def test_layers_share_their_weights_but_not_their_biases(model, tmp_path, monkeypatch):
    monkeypatch.setenv("NNCLI_FORCE", "plain")  # Some processors would add a sum for each column.
    network = nncli.load(save(model, tmp_path))
    assert network._loaded.store.held_bytes == MATRIX.nbytes + 20 * 4 * WIDTH
    assert_agrees(model, FEEDS, tmp_path, atol=1e-4)


def test_variants_and_tracers_share_the_weights(tmp_path):
    network = nncli.load(save(chain(3), tmp_path), strict=False)
    before = network._loaded.store.held_bytes
    expected = network.run(FEEDS)["x3"]
    for shape in [(1, WIDTH), (1, 1, WIDTH)]:  # each contradicts the file in its own way
        result = network.run({"x0": FEEDS["x0"][0].reshape(shape)})["x3"]
        np.testing.assert_allclose(result.ravel(), expected[0], atol=1e-6)
    network.trace(FEEDS, lambda port, array: None)
    assert network._loaded.store.held_bytes == before
    programs = [network._loaded.program, network._loaded._variant((("x0", (None, WIDTH)),))]
    nodes = [program.sole_executable._segment.nodes[0] for program in programs]
    assert nodes[0] is not nodes[1] and nodes[0].operands[1].value is nodes[1].operands[1].value


def test_one_constant_in_several_formats(tmp_path):
    nodes = [
        make_node("Conv", ["x", "w"], ["a"], pads=[1] * 4),
        make_node("Conv", ["x", "w"], ["b"], strides=[2, 2]),
        make_node("Conv", ["x", "w"], ["c"], dilations=[2, 2]),
        make_node("Conv", ["pair", "w"], ["d"], group=2),
        make_node("ConvTranspose", ["x", "w"], ["e"], strides=[2, 2]),
        make_node("ConvTranspose", ["x", "w"], ["f"], strides=[1, 2]),
    ]
    feeds = {"x": normal(1, 16, 20, 20), "pair": normal(1, 32, 9, 9)}
    model = make_model(nodes, feeds, "abcdef", {"w": normal(16, 16, 3, 3) / 12})
    assert_agrees(model, feeds, tmp_path, atol=1e-4)


@pytest.mark.parametrize("other", [1e-30, -0.0, np.nan])
def test_arrays_that_differ_in_one_unsampled_element_stay_apart(other):
    store, zeros, changed = WeightStore(), np.zeros(4096, "f4"), np.zeros(4096, "f4")
    changed[1] = other
    blobs = [store.hold(array) for array in (zeros, changed)]
    assert [blob.array.tobytes() for blob in blobs] == [zeros.tobytes(), changed.tobytes()]


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="it counts Linux's descriptors")
def test_a_file_takes_one_descriptor_however_its_name_is_spelled(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(chain(30), path, save_as_external_data=True, location="data", size_threshold=0)
    model = onnx.load(path, load_external_data=False)
    for index, tensor in enumerate(model.graph.initializer):
        tensor.external_data[0].value = "./" * index + "data"
    onnx.save(model, path)
    network = nncli.load(path, strict=False)
    network.run({"x0": normal(5, WIDTH)})
    links = [os.path.realpath(entry) for entry in os.scandir("/proc/self/fd")]
    assert [links.count(str(tmp_path / name)) for name in ("model.onnx", "data")] == [1, 1]


@pytest.mark.parametrize(
    ("kernel", "fields", "cause"),
    [
        ("look_up", {"table": np.zeros(256, np.uint8)}, "only at a Blob"),
        ("look_up", {"table": 0x1000}, "only at a Blob"),
        ("quantize", {"quantized": Activation()}, "takes QuantizedRange, not Activation"),
        ("matmul", {}, "takes MatMulArgs, not MapArgs"),
    ],
)
def test_a_step_takes_no_bare_address_and_no_other_struct(kernel, fields, cause):
    planner = Planner(Machine(1), WeightStore(), [], {})
    planner.begin(Node(layers.MatMul(), [], []))
    with pytest.raises(TypeError, match=cause):
        planner.step(kernel, MapArgs(x=planner.new((4,)), y=planner.new((4,)), size=4, **fields))
