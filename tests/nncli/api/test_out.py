"""Running on the caller's own arrays."""

import tracemalloc

import numpy as np
import pytest

import nncli
from support.commands import DIGITS_ONNX, DIGITS_TFLITE, write_model

TWO_OUTPUTS = "(float[n] x) => (float[n] y, float[n] z) { y = Neg(x) z = Abs(x) }"


def floats(count=4):
    return np.zeros(count, np.float32)


@pytest.fixture(params=["first call", "later call"])
def network(request, tmp_path):
    """Later calls take a quick way, which has checks of its own."""
    network = nncli.load(write_model(tmp_path, TWO_OUTPUTS))
    if request.param == "later call":
        network.run({"x": floats()})
    return network


@pytest.mark.parametrize("backends", [None, ["reference"]])
@pytest.mark.parametrize("path", [DIGITS_ONNX, DIGITS_TFLITE])
def test_out_is_filled_and_nothing_beside_it(path, backends):
    network = nncli.load(path, backends=backends)
    (port,) = network.inputs
    memory = np.random.default_rng(0).integers(0, 9, 257).astype(port.dtype)
    feeds = {"image": memory[1:].reshape(1, *port.shape[1:])}  # aligned to one element only
    expected = nncli.load(path, backends=backends).run(feeds)["scores"]
    for start in (1, 2):
        room = np.full(100, 77, expected.dtype)
        target = room[start : start + 10].reshape(1, 10)
        assert network.run(feeds, out={"scores": target})["scores"] is target
        np.testing.assert_array_equal(target, expected)
        assert set(np.delete(room, range(start, start + 10))) == {77}


def test_neither_inputs_nor_outputs_are_copied(network):
    x, y, z = np.ones((3, 1 << 18), np.float32)
    tracemalloc.start()
    try:
        for _ in range(2):
            network.run({"x": x}, out={"y": y, "z": z})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 4
    assert (y == -1).all()


def test_out_may_name_some_outputs_and_have_strides(network):
    x = np.float32([1, -2, 3, -4])
    for z in (floats(), floats(8)[::-2], np.frombuffer(bytearray(17), np.float32, offset=1)):
        outputs = network.run({"x": x}, out={"z": z})
        assert list(outputs) == ["y", "z"] and outputs["z"] is z
        assert (outputs["y"].tolist(), z.tolist()) == ([-1, 2, -3, 4], [1, 2, 3, 4])


def test_columns_of_one_array_do_not_overlap(network):
    table = np.full((4, 3), -2, np.float32)
    network.run_async({"x": table[:, 0]}, out={"y": table[:, 1], "z": table[:, 2]}).result()
    assert table.tolist() == [[-2, 2, 2]] * 4


def test_outputs_that_are_one_tensor_stay_apart(tmp_path):
    graph = "(float[4] x) => (float[4] y, float[4] z) { y = Neg(x) z = Identity(y) }"
    network = nncli.load(write_model(tmp_path, graph))
    for name in "yzyz":
        outputs = network.run({"x": floats() + 1}, out={name: floats()})
        assert outputs["y"].tolist() == outputs["z"].tolist() == [-1] * 4
        assert not np.shares_memory(outputs["y"], outputs["z"])


MEMORY = floats(12)


@pytest.mark.parametrize(
    ("out", "cause"),
    [
        (floats(), "must be a dict"),
        ({"w": floats()}, "no output 'w'"),
        ({"y": [0.0] * 4}, "must be a NumPy array"),
        ({"y": None}, "must be a NumPy array"),
        ({"y": np.zeros(4)}, "must be float32, not float64"),
        ({"y": np.zeros(4, ">f4")}, "must be float32"),
        ({"y": floats(3)}, r"must be \[4\], not \[3\]"),
        ({"y": floats().reshape(1, 4)}, r"must be \[4\], not \[1, 4\]"),
        ({"y": np.frombuffer(bytes(16), np.float32)}, "read-only"),
        ({"y": MEMORY[3:7]}, "shares memory with the input 'x'"),
        ({"y": MEMORY[4:8], "z": MEMORY[7:11]}, r"shares memory with out\['y'\]"),
    ],
)
def test_an_unfit_array_is_refused(network, out, cause):
    with pytest.raises(nncli.InputError, match=cause):
        network.run({"x": MEMORY[:4]}, out=out)
