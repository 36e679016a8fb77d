"""Work for speed moves a result by a rounding at most, and with exact precision not at all."""

import pickle

import numpy as np
import pytest
from onnx.helper import make_node

import nncli
from support.commands import DIGITS_ONNX, nncli_json, write_model
from support.devices import skip_without_device
from support.onnx_models import Fixed, codes, make_model, normal, run_peer, save, single_node

F = np.float32
PIXELS = np.arange(256, dtype=F).reshape(32, 8)
EYE = np.eye(8, dtype=F)
ON_EACH = pytest.mark.parametrize("backend", ["cpu", "opencl", "reference"])


def chain(x, *steps):
    """A step is an operator and its inputs, among which ... stands for the last result."""
    nodes, constants, last = [], {}, "x"
    for number, (operator, *operands) in enumerate(steps):
        names = []
        for operand in operands or [...]:
            names.append(last if operand is ... else f"c{len(constants)}")
            if operand is not ...:
                constants[names[-1]] = operand if hasattr(operand, "dtype") else F(operand)
        nodes.append(make_node(operator, names, [last := f"t{number}"]))
    return make_model(nodes, {"x": x}, [last], constants), {"x": x}


def result(model, feeds, folder, backend="cpu", **options):
    skip_without_device(backend)
    network = nncli.load(save(model, folder), backends=[backend, "reference"], **options)
    return next(iter(network.run(feeds).values()))


CHAINS = {
    "epsilon": chain(F([0, 0.5, 1]), ("Sub", 1, ...), ("Add", ..., 1e-8)),
    "epsilon after a product": chain(
        EYE, ("MatMul", ..., EYE), ("Sub", 1, ...), ("Add", ..., 1e-8)
    ),
    "white pixel": chain(PIXELS, ("Div", ..., 255), ("Sub", 1, ...), ("Sqrt",)),
    "rounded product": chain(PIXELS, ("Mul", ..., 1 / 255), ("Sub", 1, ...), ("Sqrt",)),
    "quotient after": chain(PIXELS * 41, ("MatMul", ..., EYE), ("Div", ..., 41), ("Floor",)),
    "quotient before": chain(
        PIXELS * 41, ("Div", ..., 41), ("MatMul", ..., EYE), ("MatMul", ..., EYE * 2), ("Floor",)
    ),
    "far floor": chain(PIXELS * 41, ("Div", ..., 41), *[("Neg",)] * 10, ("Floor",)),
    "large mean": chain(PIXELS + 1e7, ("Sub", ..., 1e7), ("MatMul", ..., normal(8, 4))),
    "infinite factor": chain(PIXELS + 1, ("MatMul", ..., normal(8, 4)), ("Mul", ..., np.inf)),
    "huge factor": chain(PIXELS * 1e-6, ("MatMul", ..., normal(8, 4)), ("Mul", ..., 3e38)),
    "nearly a square": chain(F([-2, 1e18]), ("Pow", ..., 2.00001)),
    "ramp": chain(
        PIXELS / 8 - 9,
        ("Add", ..., 3),
        ("Clip", ..., 0, 6),
        ("Div", ..., 6),
        ("Mul", ..., 6),
        ("Floor",),
    ),
    "mean": chain(np.full((1, 2, 41, 1), 1, F), ("GlobalAveragePool",), ("Floor",)),
}


@ON_EACH
@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_gives_what_its_steps_give(name, backend, tmp_path):
    (expected,) = run_peer(*CHAINS[name])
    np.testing.assert_allclose(result(*CHAINS[name], tmp_path, backend), expected, rtol=2e-5)


@ON_EACH
def test_an_average_of_equal_numbers_is_that_number(backend, tmp_path):
    model = single_node("AveragePool", np.ones((1, 2, 50), F), kernel_shape=[41])
    assert (result(*model, tmp_path, backend) == 1).all()


@ON_EACH
@pytest.mark.parametrize("spread", [0, 0.01])
def test_a_flat_image_is_normalized_as_in_float64(backend, spread, tmp_path):
    x = F(200.3) + spread * normal(1, 2, 224, 224)
    centred = x - x.mean((2, 3), float, keepdims=True)
    model = single_node("InstanceNormalization", x, Fixed([1, 1], F), Fixed([0, 0], F))
    expected = centred / np.sqrt((centred**2).mean((2, 3), keepdims=True) + 1e-5)
    np.testing.assert_allclose(result(*model, tmp_path, backend), expected, atol=1e-5)


def test_batch_norm_takes_a_large_mean_off_first(tmp_path):
    x = F([[1e6 + 0.5], [1e6 + 1]])
    model = single_node("BatchNormalization", x, *(Fixed([n], F) for n in (1, 0, 1e6, 0.09)))
    np.testing.assert_allclose(result(*model, tmp_path), (x - 1e6) / 0.09001**0.5, rtol=1e-6)


@ON_EACH
@pytest.mark.parametrize("scale", [1e-10, 1e-30, 0.0, 100.0])
def test_a_quantized_product_keeps_the_bias_of_a_dead_channel(backend, scale, tmp_path):
    weights = codes(np.int8, 2, 8) * np.int8([[1], [0]])
    nodes = [
        make_node("DequantizeLinear", ["x", "unit", "zero"], ["real"]),
        make_node("DequantizeLinear", ["w", "scales"], ["weights"], axis=0),
        make_node("Gemm", ["real", "weights", "bias"], ["sums"], transB=1),
        make_node("QuantizeLinear", ["sums", "unit", "zero"], ["y"]),
    ]
    constants = {"w": weights, "scales": F([1e-3, scale]), "bias": F([0, 3])}
    feeds = {"x": codes(np.uint8, 3, 8)}
    model = make_model(nodes, feeds, ["y"], constants | {"unit": F(0.1), "zero": np.uint8(128)})
    assert result(model, feeds, tmp_path, backend)[:, 1].tolist() == [158] * 3


@ON_EACH
def test_a_quantized_sum_keeps_a_small_term_beside_a_large_scale(backend, tmp_path):
    nodes = [
        make_node("DequantizeLinear", ["a", "large", "zero"], ["x"]),
        make_node("DequantizeLinear", ["b", "small", "zero"], ["y"]),
        make_node("Add", ["x", "y"], ["sum"]),
        make_node("QuantizeLinear", ["sum", "small", "zero"], ["z"]),
    ]
    feeds = {"a": np.full(64, 131, np.uint8), "b": codes(np.uint8, 64)}
    constants = {"large": F(7.7), "small": F(1e-6), "zero": np.uint8(131)}
    got = result(make_model(nodes, feeds, ["z"], constants), feeds, tmp_path, backend)
    np.testing.assert_array_equal(got, feeds["b"])


CONVOLUTIONS = {
    "Winograd, large": ("Conv", (1, 16, 24, 23), (20, 16, 3, 3), {"pads": [1] * 4}),
    "Winograd, small": ("Conv", (2, 64, 6, 6), (64, 64, 3, 3), {"pads": [1] * 4}),
    "narrow groups": ("Conv", (1, 8, 9, 9), (12, 2, 3, 2), {"group": 4, "strides": [2, 1]}),
    "narrow groups in one axis": ("Conv", (2, 8, 30), (8, 2, 3), {"group": 4, "dilations": [2]}),
    "transposed": ("ConvTranspose", (2, 4, 6, 6), (4, 3, 3, 3), {"strides": [2, 2]}),
    "transposed, dilated": ("ConvTranspose", (1, 4, 30), (4, 3, 3), {"dilations": [2]}),
}


@pytest.mark.parametrize("backend", ["cpu", "opencl"])
@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_value_that_is_not_finite_reaches_only_the_outputs_that_see_it(
    name, value, backend, tmp_path
):
    operator, shape, kernel, attributes = CONVOLUTIONS[name]
    x = normal(*shape)
    x[-1, 1].flat[[0, 20]] = value
    nodes = [make_node(operator, ["x", "w"], ["c"], **attributes), make_node("Relu", ["c"], ["y"])]
    model = make_model(nodes, {"x": x}, ["y"], {"w": normal(*kernel)}), {"x": x}
    expected = result(*model, tmp_path, "reference")
    assert 0 < np.count_nonzero(~np.isfinite(expected)) < expected.size / 3
    np.testing.assert_allclose(result(*model, tmp_path, backend), expected, atol=2e-4)


def test_with_exact_precision_outputs_that_see_only_zeros_are_zero(tmp_path):
    x = np.zeros((1, 16, 24, 24), F)
    x[0, 0, 10, 10] = 1e9
    model = single_node("Conv", x, Fixed(normal(16, 16, 3, 3)))
    assert np.count_nonzero(result(*model, tmp_path, precision="exact")) == 16 * 9
    assert np.count_nonzero(result(*model, tmp_path)) > 16 * 9


def test_exact_precision_divides_and_is_pickled(tmp_path):
    model, feeds = chain(PIXELS * 41, ("Div", ..., 41))
    network = pickle.loads(pickle.dumps(nncli.load(save(model, tmp_path), precision="exact")))
    np.testing.assert_array_equal(network.run(feeds)["t0"], PIXELS)
    assert not np.array_equal(result(model, feeds, tmp_path), PIXELS)


def test_an_unknown_precision_is_refused():
    with pytest.raises(nncli.InputError, match="choose from float32, exact"):
        nncli.load(DIGITS_ONNX, precision="float16")


def test_the_commands_take_a_precision():
    def kernels(*options):
        layers = nncli_json("profile", DIGITS_ONNX, "--runs", 1, *options)["layers"]
        return {layer["kernel"].split()[0] for layer in layers}

    assert any("winograd" in name for name in kernels() - kernels("--precision", "exact"))
    found = nncli_json("compare", DIGITS_ONNX, "--precision", "exact")
    assert [found[side]["settings"] for side in ("baseline", "tested")] == [
        ["cpu"],
        ["cpu", "exact"],
    ]


def test_attention_keeps_its_guard_against_nan(tmp_path):
    graph = """(float[1, 2, 4] q, float[1, 4, 3] k, float[1, 3, 4] v) => (y) <float zero = {0}> {
        s = MatMul(q, k)\n p = Softmax(s)\n n = IsNaN(p)
        w = Where(n, zero, p)\n y = MatMul(w, v) }"""
    feeds = {"q": normal(1, 2, 4), "k": np.abs(normal(1, 4, 3)), "v": normal(1, 3, 4)}
    feeds["q"][0, 0] = -np.inf
    (got,) = nncli.load(write_model(tmp_path, graph), backends=["cpu"]).run(feeds)["y"]
    assert not got[0].any() and got[1].all() and np.isfinite(got).all()
