"""Each method that goes beyond plain rounding lowers the error that it is meant to lower."""

from itertools import product

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.helper import make_node

from nncli._quantization import equalization, statistics
from nncli._quantization.estimates import MODES, Estimates
from nncli._quantization.graph import Mode, WeightedLayer, WeightUse
from nncli._quantization.ranges import _Histogram, whole_range
from nncli._quantization.rounding import Grid, round_weights
from nncli._quantization.search import candidates
from nncli.runtime.network import UNBOUNDED
from nncli.runtime.network.layers import Same, Window
from support.commands import nncli_json
from support.float_models import save_samples
from support.onnx_models import make_model, normal, run_peer, save, single_node


def moments_of(layer, x):
    moments = statistics.InputMoments(layer, 1)
    moments.add(x)
    moments.flush()
    return moments


@pytest.mark.parametrize(
    "grid", [Grid(-127, 127), Grid(-127, 127, limits_pairs=True), Grid(-8, 7, 32, False, True)]
)
@pytest.mark.parametrize("longest_part", [32, 1536])
def test_compensated_rounding_beats_nearest_on_new_data(monkeypatch, grid, longest_part):
    monkeypatch.setattr(statistics, "_LONGEST_PART", longest_part)
    x = normal(1000, 6) @ normal(6, 96) + 0.2 * normal(1000, 96)
    layer = WeightedLayer("", WeightUse.MATMUL, normal(16, 96), [], "x")
    results = [round_weights(layer, grid, one, None) for one in (None, moments_of(layer, x[:800]))]
    nearest, compensated = (np.std(x[800:] @ (y.real() - layer.filters).T) for y in results)
    assert compensated < 0.5 * nearest
    assert grid.low <= results[1].values.min() <= results[1].values.max() <= grid.high


def test_a_convolutions_hessian_gives_the_power_of_its_output():
    x, weights = normal(1, 4, 7, 8) + 1, normal(6, 2, 3, 2)
    model, feeds = single_node("Conv", x, weights, group=2, strides=[2, 1], auto_pad="SAME_UPPER")
    layer = WeightedLayer("", WeightUse.CONVOLUTION, np.moveaxis(weights, 1, -1), [], "x")
    layer.groups, layer.channel_axis, layer.window = 2, 1, Window((2, 1), (1, 1), Same.UPPER)
    rows, hessian = layer.by_group(layer.matrix()), moments_of(layer, x).hessian(False)
    expected = np.square(run_peer(model, feeds)[0]).mean((0, 2, 3))
    np.testing.assert_allclose((rows @ hessian * rows).sum(2).ravel(), expected, 1e-4)


def test_an_input_that_hardly_varies_around_its_mean_can_be_rounded():
    layer = WeightedLayer("", WeightUse.MATMUL, normal(4, 64), [], "x", bias=np.zeros(4))
    moments = moments_of(layer, 1000 * normal(64) + 1e-3 * normal(600, 64))
    rounded = round_weights(layer, Grid(-127, 127), moments, None)
    assert np.abs(rounded.real() - layer.filters).max() < 0.5


def quantized(folder, nodes, constants, shape, mode):
    """Quantize with every layer in one mode, and return the report and the new model."""
    folder.mkdir()
    path = save(make_model(nodes, {"x": np.zeros(shape, np.float32)}, ["y"], constants), folder)
    names = (f'"{x.output[0]}": "{mode}"' for x in nodes if x.op_type in ("Conv", "Gemm", "MatMul"))
    (folder / "r.json").write_text(f'{{"layers": {{{", ".join(names)}}}}}')
    data, output = save_samples(folder, shape, 32)[0], folder / "small.onnx"
    arguments = "--data", data, "--output", output, "--recipe", folder / "r.json"
    return nncli_json("quantize", path, *arguments), onnx.load(output)


@pytest.mark.parametrize(("kind", "mode"), [("Gemm", "static8"), ("MatMul", "dynamic8")])
def test_equalizing_saves_weak_channels(tmp_path, monkeypatch, kind, mode):
    gains = np.geomspace(1, 0.01, 16, dtype=np.float32)
    constants = {"a": normal(8, 16) * gains, "b": normal(16, 4) / gains[:, None]}
    between = "Relu" if mode == "static8" else "Abs"  # Gains cannot be moved through Abs.
    nodes = [make_node(kind, ["x", "a"], ["h"]), make_node(between, ["h"], ["r"])]
    nodes.append(make_node(kind, ["r", "b"], ["y"]))
    equalized, _ = quantized(tmp_path / "with", nodes, constants, (8, 8), mode)
    monkeypatch.setattr(equalization, "_WORTHWHILE", 0)
    plain, _ = quantized(tmp_path / "without", nodes, constants, (8, 8), mode)
    assert equalized["after"]["error"] < plain["after"]["error"] / 3


def test_the_bias_makes_up_for_the_mean_error(tmp_path):
    nodes = [make_node("Add", ["x", "shift"], ["h"]), make_node("Gemm", ["h", "w"], ["y"])]
    constants = {"shift": 100 * normal(32), "w": normal(32, 8)}
    _, model = quantized(tmp_path / "model", nodes, constants, (8, 32), "weights8")
    found = run_peer(model, {"x": np.zeros((8, 32), np.float32)})[0][0]
    # Rounding alone would leave each result off by about 3.
    np.testing.assert_allclose(found, constants["shift"] @ constants["w"], atol=0.05)


@pytest.mark.parametrize(
    ("kind", "shape", "mode"),
    [
        ("Conv", (8, 6, 3, 3), "static8"),
        ("Conv", (8, 3, 3, 3), "static8"),
        ("Gemm", (64, 8), "static8"),
        ("MatMul", (64, 8), "dynamic8"),
        ("MatMul", (63, 8), "dynamic8-rows"),
    ],
)
def test_no_input_can_saturate_the_byte_products_of_x86(tmp_path, kind, shape, mode):
    weights = 1 + 0.1 * normal(*shape)  # With plain rounding, every pair would saturate.
    x = (1, shape[1], 5, 5) if kind == "Conv" else (4, shape[0])
    nodes = [make_node(kind, ["x", "w"], ["y"])]
    report, model = quantized(tmp_path / "model", nodes, {"w": weights}, x, mode)
    arrays = map(numpy_helper.to_array, model.graph.initializer)
    (values,) = (one for one in arrays if one.dtype == np.int8 and one.size == weights.size)
    along_k = values.T if kind == "MatMul" else np.moveaxis(values, 1, -1).reshape(8, -1)
    sums = np.add.reduceat(along_k.astype(int), range(0, along_k.shape[1], 2), 1)
    assert 100 < np.abs(sums).max() <= 2**15 // 255
    assert report["after"]["error"] < 0.03


def best_range(runs, clamp=UNBOUNDED):
    histogram = _Histogram(whole_range(float(runs.min()), float(runs.max())))
    for x in runs:
        histogram.add(x, np.float32(1))
    return histogram.best_range([clamp])


def test_a_range_leaves_room_as_far_as_the_samples_vary_and_a_clamp_allows():
    even = np.tile(np.linspace(0, 1, 2000, dtype=np.float32), (8, 1))
    varied = even * np.linspace(0.3, 1, 8, dtype=np.float32)[:, None]
    assert best_range(even).high == pytest.approx(1, 0.01)
    assert best_range(varied).high > 1.2
    assert best_range(varied, (0, 1.1)).high == pytest.approx(1.1)


def test_a_range_clips_one_outlier_among_very_many_values():
    runs = np.tile(np.linspace(0, 1, 2**19, dtype=np.float32), (16, 1))
    runs[:, 0] = 1.5
    runs[0, 0] = 1.6
    assert 1 < best_range(runs).high < 1.6


def test_the_search_finds_the_most_accurate_and_the_fastest_choice():
    rng, usable = np.random.default_rng(0), [Mode.STATIC_8, Mode.DYNAMIC_8, Mode.WEIGHTS_8]
    loss, time, entry = rng.uniform(0.1, 1, (3, 5, len(MODES))) * [[[1e-3]], [[1]], [[1e-3]]]
    loss[:, [mode not in usable for mode in MODES]] = np.inf
    entry[:, 1:], conversion = 0, rng.uniform(0, 0.5, 5)
    found = candidates(
        Estimates(loss, np.ones_like(time), time, entry, conversion, np.ones(5, bool))
    )

    def totals(modes):
        at = range(5), list(map(MODES.index, modes))
        converts = np.diff([False, *(mode is Mode.STATIC_8 for mode in modes)])
        return sum(loss[at] + converts * entry[at]), sum(time[at] + converts * conversion)

    least = np.min(list(map(totals, product(usable, repeat=5))), 0)
    assert [found[0].loss, min(choice.time for choice in found)] == pytest.approx(least)
    assert all((x.loss, x.time) == pytest.approx(totals(x.modes)) for x in found)
