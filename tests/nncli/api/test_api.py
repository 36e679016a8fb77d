"""The public Python API."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter

import nncli
from nncli.runtime.backends.cpu.executor import Machine
from support.commands import DIGITS_ONNX, DIGITS_TFLITE, write_identity, write_model
from support.commands import nncli as command


def images(count, seed=0):
    return np.random.default_rng(seed).random((count, 1, 16, 16), np.float32)


def test_the_surface_is_small():
    errors = ["Error", "InputError", "ModelError", "UnsupportedError"]
    functions = ["load", "load_generator", "pipeline", "register_operator"]
    classes = ["Generator", "Network", "Pipeline", "Port", "State"]
    answers = [
        "Answer",
        "Boxes",
        "Classes",
        "Embedding",
        "Entities",
        "GeneratedText",
        "Mask",
        "Series",
        "Span",
        "Tensors",
        "Transcript",
    ]
    assert set(nncli.__all__) == {*errors, *functions, *classes, *answers}
    assert all(issubclass(getattr(nncli, name), nncli.Answer) for name in answers)
    assert all(issubclass(getattr(nncli, name), nncli.Error) for name in errors)
    public = {name for name in dir(nncli.load(DIGITS_TFLITE)) if not name.startswith("_")}
    methods = {"new_state", "reset", "run", "run_async", "trace"}
    assert public == {*methods, "inputs", "metadata", "outputs", "signatures"}


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
@pytest.mark.parametrize("path", [DIGITS_ONNX, DIGITS_TFLITE])
def test_a_model_loads_from_bytes_and_pickles(path, kind):
    from_file, network = nncli.load(path), nncli.load(kind(path.read_bytes()))
    (port,) = network.inputs
    feeds = {port.name: np.ones((1, *port.shape[1:]), port.dtype)}
    for copy in (network, pickle.loads(pickle.dumps(network))):
        np.testing.assert_equal(copy.run(feeds), from_file.run(feeds))


def test_a_network_tells_its_metadata_and_indices(tmp_path):
    network = nncli.load(write_identity(tmp_path, "float[2]", author="us"))
    assert (network.metadata, network.signatures) == ({"author": "us"}, [])
    assert [port.index for port in (*network.inputs, *network.outputs)] == [0, 0]
    assert nncli.load(DIGITS_TFLITE).outputs[0].index == 12
    assert nncli.__version__ in command("--version").stdout


def test_a_contradicted_shape_is_refused_unless_it_is_asked_for(tmp_path):
    path, swapped = write_identity(tmp_path, "float[N, 2, 3]"), np.ones((5, 3, 2), np.float32)
    lenient = pickle.loads(pickle.dumps(nncli.load(path, strict=False)))
    assert lenient.run({"x": swapped})["y"].shape == (5, 3, 2)
    network = pickle.loads(pickle.dumps(nncli.load(path)))
    assert network.run({"x": swapped.swapaxes(1, 2)})["y"].shape == (5, 2, 3)
    for run in (network.run, network.trace):
        with pytest.raises(nncli.InputError, match=r"\[5, 3, 2\] where the model declares"):
            run({"x": swapped})
    np.save(file := tmp_path / "x.npy", swapped)
    assert "add --shape x=5,3,2" in command("run", path, "-i", file, code=2).stderr
    tried = command("run", path, "-i", file, "--shape", "5,3,2")
    assert "Warning: the input 'x' is [5, 3, 2]" in tried.stderr


def test_ports_give_free_sizes_and_quantization():
    (port,) = nncli.load(DIGITS_ONNX).inputs
    assert (port.name, port.dtype, port.shape) == ("image", np.float32, ("batch", 1, 16, 16))
    assert port.scale is None
    (port,) = nncli.load(str(DIGITS_TFLITE)).outputs
    assert (port.name, port.dtype, port.shape) == ("scores", np.int8, (1, 10))
    assert (port.scale, port.zero_point) == (1 / 256, -128)


@pytest.mark.parametrize("backends", [None, ["reference"]])
def test_the_float_sample_agrees_with_onnx_runtime_at_any_batch_size(backends):
    network = nncli.load(DIGITS_ONNX, backends=backends)
    session = onnxruntime.InferenceSession(DIGITS_ONNX)
    for count in (1, 5, 2):
        feeds = {"image": images(count)}
        (expected,) = session.run(None, feeds)
        np.testing.assert_allclose(network.run(feeds)["scores"], expected, atol=1e-5, strict=True)


@pytest.mark.parametrize("backends", [None, ["reference"]])
def test_the_int8_sample_agrees_with_litert(backends):
    interpreter = Interpreter(str(DIGITS_TFLITE))
    interpreter.allocate_tensors()
    codes = np.random.default_rng(0).integers(-128, 128, (1, 16, 16, 1), np.int8)
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], codes)
    interpreter.invoke()
    expected = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    scores = nncli.load(DIGITS_TFLITE, backends=backends).run({"image": codes})["scores"]
    assert scores.dtype == np.int8
    assert np.abs(scores.astype(int) - expected).max() <= 1  # the two softmaxes round differently


def test_the_caller_owns_the_outputs(tmp_path):
    network, x = nncli.load(write_identity(tmp_path, "float[2]")), np.float32([1, 2])
    first = network.run({"x": x})["y"]
    first += 1
    network.run({"x": -x})
    assert (x.tolist(), first.tolist()) == ([1, 2], [2, 3])


def test_threads_may_share_a_network():
    network = nncli.load(DIGITS_ONNX, threads=2)
    feeds = [{"image": images(1 + seed % 3, seed)} for seed in range(24)]
    expected = list(map(network.run, feeds))
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(network.run, feeds)), expected)


@pytest.mark.parametrize(
    ("feeds", "cause"),
    [
        ({}, "'image' is missing"),
        ({"picture": 1}, "no input 'picture'"),
        (np.zeros(3), "must be a dict"),
        ({"image": np.zeros((1, 16, 16, 1), np.float32)}, "must be quantized int8"),
        ({"image": np.full((1, 16, 16, 1), 200)}, "cannot hold"),
        ({"image": np.zeros((1, 9, 9, 1), np.int8)}, r"\[1, 9, 9, 1\]"),
    ],
)
def test_wrong_feeds_name_the_cause(feeds, cause):
    with pytest.raises(nncli.InputError, match=cause):
        nncli.load(DIGITS_TFLITE).run(feeds)


@pytest.mark.parametrize(
    "options", [{"threads": 0}, {"backends": []}, {"backends": ["gpu"]}, {"rounding": "up"}]
)
def test_wrong_options_are_refused(options):
    with pytest.raises(nncli.InputError):
        nncli.load(DIGITS_TFLITE, **options)


def test_bytes_for_a_string_input_are_read_as_utf8(tmp_path):
    network = nncli.load(write_identity(tmp_path, "string[n]"))
    assert network.run({"x": ["café".encode()]})["y"].tolist() == ["café"]
    with pytest.raises(nncli.InputError, match="not UTF-8"):
        network.run({"x": ["café".encode("latin-1")]})


def test_a_missing_file_is_a_model_error(tmp_path):
    with pytest.raises(nncli.ModelError, match="absent"):
        nncli.load(tmp_path / "absent.onnx")


def test_a_registered_operator_fills_a_gap(tmp_path):
    model = write_model(tmp_path, "(float[2] x) => (float[2] y) { y = acme.Shift<by = 2>(x) }")
    with pytest.raises(nncli.UnsupportedError, match="Shift"):
        nncli.load(model)
    nncli.register_operator("acme::Shift", lambda x, by: x + by)
    assert nncli.load(model).run({"x": [1, 2]})["y"].tolist() == [3, 4]


def test_bfloat16_is_used_or_else_that_is_said(monkeypatch):
    feeds = {"image": images(3)}
    if Machine(1).bfloat_terms:
        got = nncli.load(DIGITS_ONNX, precision="bfloat16").run(feeds)["scores"]
        assert 0 < abs(got - nncli.load(DIGITS_ONNX).run(feeds)["scores"]).max() < 0.05
        assert "bfloat16" in command("compare", DIGITS_ONNX, "--precision", "bfloat16").stdout
    monkeypatch.setenv("NNCLI_ISA", "portable")
    with pytest.warns(UserWarning, match="compute in float32"):
        network = nncli.load(DIGITS_ONNX, precision="bfloat16")
    np.testing.assert_equal(network.run(feeds), nncli.load(DIGITS_ONNX).run(feeds))
    assert "Warning: the portable" in command("run", DIGITS_ONNX, "--precision", "bfloat16").stderr


def test_an_array_of_objects_for_a_string_input_holds_text_or_bytes(tmp_path):
    network = nncli.load(write_identity(tmp_path, "string[n]"))
    mixed = np.array(["tea", "café".encode()], object)
    assert network.run({"x": mixed})["y"].tolist() == ["tea", "café"]
    with pytest.raises(nncli.InputError, match="takes strings, but it holds a NoneType"):
        network.run({"x": ["tea", None]})
