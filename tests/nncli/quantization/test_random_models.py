"""Seeded models, once quantized in any mixture of modes, agree on their format's own runtime."""

import json
import os

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter

import nncli as library
from nncli._quantization import search
from nncli._quantization.estimates import MODES
from support.commands import nncli, nncli_json
from support.float_models import (
    distance,
    real,
    run_on_own_runtime,
    save_random_onnx,
    save_random_tflite,
    save_samples,
    stored,
)

SEEDS = range(int(os.environ.get("NNCLI_TEST_SEEDS", 5)))


@pytest.fixture
def random_modes(monkeypatch, seed):
    """Give each layer any mode that it has, and mostly a static one, in place of the best."""
    rng = np.random.default_rng(seed)

    def candidates(estimates):
        odds = np.isfinite(estimates.loss) * [1 + 4 * bool(x.activation_bits) for x in MODES]
        modes = tuple(MODES[rng.choice(len(row), p=row / row.sum())] for row in odds)
        return [search.Choice(modes, 1, 1, 1)]

    monkeypatch.setattr(search, "candidates", candidates)


def run_on_nncli(path, x):
    network = library.load(path)
    (port,) = network.inputs
    outputs = network.run({port.name: stored(x, port.dtype, port.scale, port.zero_point)})
    return [real(outputs[y.name], y.scale, y.zero_point) for y in network.outputs]


def quantize_and_check(model, shape, *options, dtype=np.float32):
    data, x = save_samples(model.parent, shape, dtype=dtype)
    output = model.with_stem("small")
    report = nncli_json("quantize", model, "--data", data, "--output", output, *options)
    has_4_bits = any(layer["mode"] == "blocks4" for layer in report["layers"])
    expected, found = run_on_own_runtime(model, x), run_on_own_runtime(output, x)
    assert 0 < distance(found, expected) < (0.2 if has_4_bits else 0.06)
    assert distance(run_on_nncli(output, x), found) < 0.03
    return output


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.usefixtures("random_modes")
def test_onnx(tmp_path, seed):
    dtype = np.float16 if seed % 4 == 3 else np.float32
    model, shape = save_random_onnx(tmp_path, seed, dtype)
    output = quantize_and_check(model, shape, "--bits", 4, dtype=dtype)
    before, after = onnx.load(model), onnx.load(output)
    onnx.checker.check_model(after, full_check=True)
    assert (after.graph.input, after.graph.output) == (before.graph.input, before.graph.output)


@pytest.mark.parametrize("save", [save_random_onnx, save_random_tflite])
def test_compare_does_not_take_equalized_channels_for_damage(tmp_path, save):
    model, shape = save(tmp_path, 2)
    output = quantize_and_check(model, shape)
    report = nncli_json("compare", model, output, "--input", tmp_path / "data" / "0.npy")
    assert any("_equalized" in name for name in report["unpaired"]["tested"])


@pytest.mark.parametrize("seed", [1, 2])
def test_a_saved_recipe_of_mixed_modes_gives_the_same_file(
    tmp_path, monkeypatch, random_modes, seed
):
    model, shape = save_random_onnx(tmp_path, seed)
    recipe = "--recipe", tmp_path / "r.json"
    first = quantize_and_check(model, shape, *recipe)
    monkeypatch.undo()
    nncli("quantize", model, "--data", tmp_path / "data", "-o", tmp_path / "again.onnx", *recipe)
    assert (tmp_path / "again.onnx").read_bytes() == first.read_bytes()


def described(path):
    interpreter = Interpreter(str(path))
    ports = *interpreter.get_input_details(), *interpreter.get_output_details()
    runner = interpreter.get_signature_runner()
    named = runner.get_input_details() | runner.get_output_details()
    return [(x["name"], x["dtype"]) for x in ports], {key: x["name"] for key, x in named.items()}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.usefixtures("random_modes")
def test_tflite(tmp_path, seed):
    model, shape = save_random_tflite(tmp_path, seed)
    assert described(quantize_and_check(model, shape, "--bits", 4)) == described(model)


@pytest.mark.parametrize("seed", SEEDS[:3])
@pytest.mark.usefixtures("random_modes")
def test_the_micro_target_has_only_integers(tmp_path, seed):
    model, shape = save_random_tflite(tmp_path, seed + 100)
    with_16_bits = ["--max-error", "50%"] * (seed % 2)
    output = quantize_and_check(model, shape, "--target", "tflite-micro", *with_16_bits)
    dtypes = {tensor["dtype"] for tensor in Interpreter(str(output)).get_tensor_details()}
    assert dtypes <= {np.int8, np.int32, *[np.int16, np.int64] * bool(with_16_bits)}
    assert described(output)[1] == described(model)[1]


def test_tflite_micro_runs_a_mixture_of_8_and_16_bits(tmp_path):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    model, shape = save_random_tflite(tmp_path, 0)
    (data, x), output, recipe = (
        save_samples(tmp_path, shape),
        tmp_path / "small.tflite",
        tmp_path / "r.json",
    )
    arguments = "quantize", model, "--data", data, "--output", output, "--recipe", recipe
    nncli(*arguments, "--target", "tflite-micro")
    saved = json.loads(recipe.read_text())
    saved["layers"] |= dict.fromkeys(list(saved["layers"])[1::2], "static16")
    recipe.write_text(json.dumps(saved))
    nncli(*arguments)
    network, micro = (
        library.load(output),
        runtime.Interpreter.from_file(str(output), arena_size=2**20),
    )
    (port,) = network.inputs
    micro.set_input(stored(x, port.dtype, port.scale, port.zero_point), 0)
    micro.invoke()
    found = [
        real(micro.get_output(at), y.scale, y.zero_point) for at, y in enumerate(network.outputs)
    ]
    assert distance(found, run_on_own_runtime(model, x)) < 0.06
