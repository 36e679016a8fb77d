"""Results that one lost bit would make NaN or infinite stay finite, on each backend."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import nncli
from support.commands import write_model
from support.onnx_models import normal

LEVELS = np.float32([[0.05582524463534355], [1], [-3e-3], [700]])
each_backend = pytest.mark.parametrize("backend", ["cpu", "reference"])


def spectrum(folder, backend, signal, window):
    graph = f"""(float[N, M] x, float[{len(window)}] window) => (y) <int64 step = {{5}}>
        {{ y = STFT(x, step, window) }}"""
    network = nncli.load(write_model(folder, graph), backends=[backend])
    parts = network.run({"x": signal, "window": window})["y"]
    return parts[..., 0], parts[..., 1]


@each_backend
@pytest.mark.parametrize("size", [16, 20, 37])
@pytest.mark.parametrize("taper", [0, 0.5])
def test_a_steady_signal_has_a_phase_and_its_quiet_bins(tmp_path, backend, size, taper):
    window = np.float32(1 - taper - taper * np.cos(2 * np.pi * np.arange(size) / size))
    for levels in (LEVELS, LEVELS[:1]):
        signal = np.repeat(levels, size, 1)
        real, imaginary = spectrum(tmp_path, backend, signal, window)
        assert (np.square(real) + np.square(imaginary) > 0).all()
        exact = np.fft.rfft((signal * window).astype(float)) / levels
        assert_allclose((real + 1j * imaginary)[:, 0] / levels.astype(float), exact, 1e-6, 1e-12)


@each_backend
@pytest.mark.parametrize("size", [20, 37, 74])
@pytest.mark.parametrize("rows", [1, 30])
def test_a_negative_real_bin_has_a_phase_of_plus_pi(tmp_path, backend, size, rows):
    signal = normal(rows, size) - 2 - (-1) ** np.arange(size, dtype="f")
    real, imaginary = spectrum(tmp_path, backend, signal, np.ones(size, "f"))
    bins = [0] if size % 2 else [0, -1]
    assert (real[..., bins] < 0).all()
    assert ((imaginary[..., bins] > 0) & (imaginary[..., bins] < 1e-12)).all()


@each_backend
def test_silence_has_no_spectrum(tmp_path, backend):
    assert not np.any(spectrum(tmp_path, backend, np.zeros((2, 30), "f"), np.ones(20, "f")))


@pytest.mark.parametrize("guard", ["Add(x, tiny)", "Max(tiny, x)", "Clip(x, tiny)"])
@pytest.mark.parametrize(
    ("use", "expected"),
    [
        ("Log(safe)", [np.log(1e-40), np.log(4)]),
        ("Sqrt(safe)", [1e-20, 2]),
        ("Div(x, safe)", [0, 1]),
    ],
)
def test_a_denormal_epsilon_guards(tmp_path, guard, use, expected):
    graph = f"g (float[2] x) => (y) {{ safe = {guard}  y = {use} }}"
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 18]>' + graph)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(1e-40), "tiny"))
    network = nncli.load(model.SerializeToString(), backends=["cpu"])
    assert_allclose(network.run({"x": np.float32([0, 4])})["y"], expected, rtol=1e-5)
