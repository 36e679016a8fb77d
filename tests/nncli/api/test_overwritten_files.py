"""A write to a model's files leaves a loaded network as it was, or makes it raise a ModelError."""

import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema

import nncli
from nncli._api import options_for, parser_for
from nncli.litert import Interpreter
from nncli.parsers.stored import OnDisk
from nncli.runtime.loading.preparation import prepare
from nncli.runtime.memory.owners import is_mapped
from support import tflite_models as tflite
from support.decoders import save_decoder
from support.devices import skip_without_device
from support.onnx_models import normal

ROWS, WIDTH, IDS = 1024, 256, np.int32([5, 900])
RANDOM = np.random.default_rng(0)
TABLE, MATRIX = (RANDOM.integers(1, 9, (n, WIDTH)).astype(np.float32) for n in (ROWS, WIDTH))
EXPECTED = TABLE[IDS] @ MATRIX.T


def lookup_graph(table=TABLE):
    """Runs read the table as it is stored, and the matrix only once it is packed."""
    rows = tflite.result()
    return tflite.Graph(
        tflite.Op("GATHER", [table, tflite.fed(IDS, name="ids")], rows),
        tflite.Op("FULLY_CONNECTED", [rows, MATRIX, None], tflite.result(name="y")),
    )


def write_tflite(folder):
    (folder / "m").write_bytes(tflite.pack(tflite.assemble(lookup_graph())))


def write_external_tflite(folder):
    model = tflite.assemble(lookup_graph())
    model.externalBufferGroups, model.externalBuffers = [schema.ExternalBufferGroupT()], []
    model.externalBufferGroups[0].name = "w"
    with (folder / "w").open("wb") as file:
        for tensor in (t for t in model.subgraphs[0].tensors if t.buffer):
            data, model.buffers[tensor.buffer].data = model.buffers[tensor.buffer].data, None
            place = schema.ExternalBufferT()
            place.id, place.offset, place.length = tensor.buffer, file.tell(), len(data)
            model.externalBuffers.append(place)
            tensor.externalBuffer, tensor.buffer = tensor.buffer, 0
            file.write(bytes(data))
    (folder / "m").write_bytes(tflite.pack(model))


def write_onnx(folder, **options):
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 21]> g (int32[2] ids) => (float[n, m] y)
        { rows = Gather(table, ids) y = Gemm <transB = 1> (rows, matrix) }"""
    )
    weights = map(onnx.numpy_helper.from_array, (TABLE, MATRIX), ("table", "matrix"))
    model.graph.initializer.extend(weights)
    onnx.save(model, folder / "m", format="protobuf", **options)


def write_external_onnx(folder):
    write_onnx(folder, save_as_external_data=True, location="w")


@pytest.fixture(params=[write_tflite, write_external_tflite, write_onnx, write_external_onnx])
def model(request, tmp_path):
    (tmp_path / "model").mkdir()
    request.param(tmp_path / "model")
    return tmp_path / "model" / "m"


def zero_weights(path):
    """The size and the time stay, as after a write within one tick of the clock."""
    before, data = path.stat(), path.read_bytes()
    for weights in (TABLE.tobytes(), MATRIX.tobytes()):
        data = data.replace(weights, bytes(len(weights)))
    with path.open("r+b") as file:
        file.write(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def cut_short(path):
    os.truncate(path, 0)


@pytest.fixture(params=[zero_weights, cut_short])
def spoil(request):
    return lambda folder: [request.param(path) for path in folder.iterdir()]


def answer(network, ids=IDS):
    return network.run({"ids": ids})["y"]


@pytest.mark.parametrize("backend", ["cpu", "reference", "opencl"])
@pytest.mark.parametrize("loads", [0, 1, 2], ids=["no cache", "filling the cache", "cached"])
def test_runs_keep_the_old_weights(model, spoil, backend, loads, tmp_path):
    skip_without_device(backend)
    for _ in range(loads or 1):
        network = nncli.load(model, backends=[backend], cache=tmp_path / "cache" if loads else "")
    spoil(model.parent)
    for _ in range(2):
        np.testing.assert_array_equal(answer(network), EXPECTED)


def test_what_reads_the_files_again_is_refused(model, spoil):
    network = nncli.load(model, strict=False)
    spoil(model.parent)
    for action in (
        lambda: answer(network, IDS[:1]),
        lambda: network.trace({"ids": IDS}),
        lambda: pickle.dumps(network),
    ):
        with pytest.raises(nncli.Error, match="has been written to since it was loaded"):
            action()
    np.testing.assert_array_equal(answer(network), EXPECTED)


def test_writing_the_same_bytes_again_changes_nothing(model):
    network = nncli.load(model, strict=False)
    for path in model.parent.iterdir():
        path.write_bytes(path.read_bytes())
    np.testing.assert_array_equal(answer(network, IDS[:1]), EXPECTED[:1])


def test_runs_and_traces_beside_a_writer(model):
    network = nncli.load(model)
    contents = {path: path.read_bytes() for path in model.parent.iterdir()}

    def call_repeatedly():
        for count in range(60):
            np.testing.assert_array_equal(answer(network), EXPECTED)
            try:  # each new pattern parses the files again
                traced = network.trace({"ids": IDS}, lambda *_: None, tensors="*" * (count + 1))
            except nncli.ModelError as error:
                assert "has been written to" in str(error)
            else:
                np.testing.assert_array_equal(traced["y"], EXPECTED)

    with ThreadPoolExecutor(1) as pool:
        calls = pool.submit(call_repeatedly)
        while not calls.done():
            for path, data in contents.items():
                zero_weights(path)
                path.write_bytes(data)
        calls.result()


def test_weights_that_a_later_plan_packs_anew_are_the_old_ones(tmp_path):
    """A short signal does not suit the Winograd form that loading has packed."""
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 21]> g (float[1, 128, n] x) => (float[1, 128, m] y)
        { y = Conv(x, w) }"""
    )
    weights, x = normal(128, 128, 3), normal(1, 128, 3)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="w")
    network = nncli.load(tmp_path / "m.onnx")
    cut_short(tmp_path / "w")
    expected = np.einsum("ock,ck->o", weights, x[0])
    np.testing.assert_allclose(network.run({"x": x})["y"].ravel(), expected, atol=1e-4)


def test_dropped_weights_come_back_as_they_were_or_not_at_all(tmp_path, spoil):
    write_external_onnx(tmp_path)
    weights = nncli.load(tmp_path / "m")._loaded.model.graph.nodes[-1].operands[1].value
    assert weights.is_packed
    np.testing.assert_array_equal(np.asarray(weights), MATRIX)
    spoil(tmp_path)
    with pytest.raises(nncli.ModelError, match="has been written to"):
        np.asarray(weights)


@pytest.mark.parametrize("precision", ["float32", "int4"])
@pytest.mark.parametrize("is_cached", [False, True])
def test_a_generator_keeps_its_weights(tmp_path, precision, is_cached):
    folder = tmp_path / "model"
    model = save_decoder(folder, precision=precision)
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="w")
    cache = tmp_path / "cache" if is_cached else ""
    first, second = (nncli.load_generator(folder, cache=cache) for _ in range(2))
    expected = list(first.generate([1, 2], max_tokens=9, stop_tokens=[]))
    cut_short(folder / "w")
    assert list(second.generate([1, 2], max_tokens=9, stop_tokens=[])) == expected


def test_a_signature_that_is_loaded_later_comes_from_the_same_bytes():
    signatures = {"a": (0, ["ids"], ["y"]), "b": (1, ["ids"], ["y"])}
    other = TABLE[::-1] + 1
    path = tflite.save(lookup_graph(), lookup_graph(other), signatures=signatures)
    replaced, overwritten = Interpreter(path), Interpreter(path)
    before, data = path.stat(), path.read_bytes()
    kept = path.rename(path.with_suffix(".old")) if sys.platform != "win32" else path
    changed = data.replace(other[400:600].tobytes(), bytes(other[400:600].nbytes))
    if kept != path:
        path.write_bytes(b"another file")
    result = replaced.get_signature_runner("b")(ids=IDS)["y"]
    np.testing.assert_array_equal(result, other[IDS] @ MATRIX.T)
    kept.write_bytes(changed)
    os.utime(kept, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(ValueError, match="has been written to"):
        overwritten.get_signature_runner("b")


@pytest.mark.parametrize(
    "write", [write_tflite, write_external_tflite, write_onnx, write_external_onnx]
)
def test_an_entry_has_what_runs_read_and_no_stored_copy_of_packed_weights(
    write, tmp_path, monkeypatch
):
    write(tmp_path)
    nncli.load(tmp_path / "m", cache=tmp_path / "cache")
    (entry,) = (tmp_path / "cache").iterdir()
    assert TABLE.tobytes() in entry.read_bytes() and MATRIX.tobytes() not in entry.read_bytes()
    monkeypatch.delattr(OnDisk, "read")  # which would make a private copy
    network = nncli.load(tmp_path / "m", cache=tmp_path / "cache")
    assert is_mapped(network._loaded.model.graph.nodes[0].operands[0].value)
    np.testing.assert_array_equal(answer(network), EXPECTED)


def test_a_model_that_is_only_looked_at_does_not_copy_its_large_weights(tmp_path):
    write_tflite(tmp_path)
    gather = prepare(parser_for(tmp_path / "m"), options_for()).graph.nodes[0]
    table = gather.operands[0].value
    assert is_mapped(table)
    np.testing.assert_array_equal(table, TABLE)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_loaded_network_maps_no_file_of_its_model(model):
    network = nncli.load(model)
    np.testing.assert_array_equal(answer(network), EXPECTED)
    assert str(model.parent) not in Path("/proc/self/maps").read_text()
