"""Sending a network to another process or machine."""

import io
import os
import pickle
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

import nncli
from support.commands import DIGITS_ONNX, DIGITS_TFLITE, ROOT, write_model


def feeds_for(network):
    (port,) = network.inputs
    values = np.random.default_rng(0).integers(0, 9, (1, *port.shape[1:]))
    return {port.name: values.astype(port.dtype)}


class PlainUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        assert (module, name) == ("nncli", "Network")
        return nncli.Network


@pytest.mark.parametrize("sample", [DIGITS_ONNX, DIGITS_TFLITE])
def test_a_pickle_holds_the_file_and_nothing_internal(tmp_path, sample):
    path = shutil.copy(sample, tmp_path / sample.name)
    nncli.register_operator("Unused", lambda x: x)  # which does not pickle
    network = nncli.load(path, threads=1, backends=["reference"], rounding="tflite-micro")
    path.unlink()
    data = pickle.dumps(network)
    assert len(data) < sample.stat().st_size + 400
    copy = pickle.loads(pickle.dumps(PlainUnpickler(io.BytesIO(data)).load()))
    assert copy._loaded.options == network._loaded.options
    feeds = feeds_for(network)
    np.testing.assert_equal(copy.run(feeds), network.run(feeds))
    np.testing.assert_equal(copy.trace(feeds), network.trace(feeds))


def test_external_weights_travel_along(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    onnx.save(onnx.load(DIGITS_ONNX), folder / "m.onnx", save_as_external_data=True, location="w")
    assert (folder / "w").stat().st_size > (folder / "m.onnx").stat().st_size
    network = nncli.load(folder / "m.onnx")
    shutil.rmtree(folder)
    copy, feeds = pickle.loads(pickle.dumps(network)), feeds_for(network)
    np.testing.assert_equal(copy.run(feeds), nncli.load(DIGITS_ONNX).run(feeds))


def test_operators_travel_along(tmp_path):
    path = write_model(tmp_path, "(float[2] x) => (float[2] y) { y = acme.Scale(x) }")
    nncli.register_operator("Scale", np.negative)
    data = pickle.dumps(nncli.load(path))
    nncli.register_operator("Scale", np.square)
    assert pickle.loads(data).run({"x": [1, 2]})["y"].tolist() == [-1, -2]


def test_an_overwritten_file_is_not_passed_off_as_the_model(tmp_path):
    path = shutil.copy(DIGITS_ONNX, tmp_path / "model.onnx")
    network = nncli.load(path)
    path.write_bytes(b"another model")
    with pytest.raises(nncli.ModelError, match="written to since"):
        pickle.dumps(network)


def test_version_1_stays_readable_and_a_later_one_is_refused():
    saved = {
        "version": 1,
        "model": "m.tflite",
        "files": {"m.tflite": DIGITS_TFLITE.read_bytes()},
        "signature": None,
        "operators": {},
        "options": {"threads": None, "backends": None, "rounding": "float", "device": None},
    }
    network = nncli.Network.__new__(nncli.Network)
    network.__setstate__(saved)
    assert network.run(feeds_for(network))["scores"].shape == (1, 10)
    with pytest.raises(nncli.ModelError, match="newer nncli"):
        network.__setstate__({"version": 2})


def stored(name):
    """As the first release wrote it."""
    return pickle.loads(
        (ROOT / "tests" / "nncli" / "api" / "pickles" / f"{name}.pickle").read_bytes()
    )


def test_a_stored_onnx_network_opens_with_its_weights_operator_and_options():
    network = stored("version_1_onnx")
    assert network.run({"x": [[1, 10]]})["y"].tolist() == [[-41, -52, -63]]
    assert (network._loaded.options.threads, network._loaded.options.limits.layers) == (2, 99)


def test_a_stored_tflite_network_opens():
    network = stored("version_1_tflite")
    fresh = nncli.load(DIGITS_TFLITE, rounding="tflite-micro", strict=False)
    assert network._loaded.options == fresh._loaded.options
    np.testing.assert_equal(network.run(feeds_for(fresh)), fresh.run(feeds_for(fresh)))


def test_a_state_says_that_it_does_not_pickle():
    with pytest.raises(TypeError, match="new_state"):
        pickle.dumps(nncli.load(DIGITS_TFLITE).new_state())


# Dask finds a machine's address by connecting a socket outwards. The test's processes may not.
LOOPBACK_ONLY = """
import sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.bind") and isinstance(arguments[1], tuple):
        if arguments[1][0] not in ("127.0.0.1", "::1"):
            print("refused", event, arguments[1], file=sys.stderr)
            raise OSError("only the loopback address is allowed")

sys.addaudithook(refuse)
"""


def test_the_dask_example_classifies_on_a_local_cluster(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(LOOPBACK_ONLY)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    page = (ROOT / "docs" / "guides" / "serving.md").read_text("utf-8")
    (tmp_path / "classify.py").write_text(re.search("(# classify.py.*?)```", page, re.S)[1])
    (tmp_path / "models").symlink_to(ROOT / "models")
    images = np.random.default_rng(0).random((64, 1, 16, 16), np.float32) ** 4
    np.save(tmp_path / "images.npy", images)
    subprocess.run([sys.executable, "classify.py"], cwd=tmp_path, check=True, timeout=180)
    expected = nncli.load(DIGITS_ONNX).run({"image": images})["scores"].argmax(axis=1)
    assert len(set(expected)) > 1
    np.testing.assert_array_equal(np.load(tmp_path / "digits.npy"), expected)
