"""The int16 precision: its error, the values at its edges, and the layers that it leaves alone."""

import numpy as np
import pytest

import nncli
from nncli.runtime.backends import Call, create
from nncli.runtime.backends.cpu.executor import instruction_sets
from nncli.runtime.backends.cpu.formats.int16 import INSTRUCTION_SETS, MAX_K
from nncli.runtime.backends.cpu.passes.sensitivity import sensitive_tensors
from nncli.runtime.backends.reference import evaluate
from nncli.runtime.execution.compiled_graph import CompiledGraph
from nncli.runtime.network import Builder, TensorInfo, constant, layers
from nncli.runtime.network.errors import PrecisionWarning
from nncli.runtime.options import Options
from support import cases  # noqa: F401 - it adds to CASES
from support.case_maker import make_case
from support.commands import DIGITS_ONNX


@pytest.fixture(params=INSTRUCTION_SETS)
def run(request, monkeypatch):
    """Run a graph in int16, and return its outputs, the reference's, and the kernels' names."""
    if request.param not in instruction_sets():
        pytest.skip("this processor lacks that instruction set")
    monkeypatch.setenv("NNCLI_ISA", request.param)

    def run(graph, inputs, forced="", threads=1):
        monkeypatch.setenv("NNCLI_FORCE", forced)
        backend, call = create("cpu", Options(threads, int16=True)), Call({}, [])
        backend.machine.cycles_to_share = 1
        with np.errstate(all="ignore"):
            wanted = CompiledGraph(graph, [create("reference", Options())]).run(inputs, Call({}))
        got = CompiledGraph(graph, [backend]).run(inputs, call)
        return got, wanted, " ".join(timing.kernel.split()[0] for timing in call.timings)

    return run


def error(got, wanted, axis=None):
    got, wanted = np.float64(got), np.float64(wanted)
    return np.linalg.norm(got - wanted, axis=axis) / np.linalg.norm(wanted, axis=axis)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def layer_graph(layer, x, weights, then=lambda net, y: y):
    net = Builder(evaluate)
    y = net.add(layer, net.input("x", TensorInfo(x.dtype, x.shape)), constant(weights))
    return net.finish([then(net, y)]), [x]


def dense(x, weights, **more):
    return layer_graph(layers.FullyConnected(), x, weights, **more)


def conv(x, weights):
    return layer_graph(layers.Conv(layers.Window((1, 1), (1, 1), layers.Same.UPPER)), x, weights)


@pytest.mark.parametrize(
    ("name", "forced", "kernel"),
    [
        ("conv", "int16", "implicit_gemm_int16"),
        ("conv_transpose", "int16", "implicit_gemm_int16"),
        ("fully_connected", "int16", "gemm_int16"),
        ("depthwise_then_pointwise", "int16", "gemm_int16"),
    ],
)
def test_layers_keep_their_epilogues(run, name, forced, kernel):
    used = ""
    for seed in range(16):
        got, wanted, kernels = run(*make_case(name, "float32", seed), forced, 1 + seed % 2)
        used += kernels
        for one, other in zip(got, wanted, strict=True):
            assert np.linalg.norm(one - other) <= 1e-3 * np.linalg.norm(other), seed
    assert kernel in used


@pytest.mark.parametrize(("rows", "k", "columns"), [(1, 63, 97), (401, 65, 50), (130, 2051, 70)])
def test_a_gemm_is_about_as_accurate_as_float16(run, rows, k, columns):
    (got,), (wanted,), kernels = run(*dense(normal(rows, k), normal(columns, k)), threads=2)
    assert kernels == "gemm_int16" and error(got, wanted) < 6e-4


@pytest.mark.parametrize("side", [2, 4])
@pytest.mark.parametrize(("channels", "filters"), [(97, 130), (128, 128)])
def test_winograd(run, side, channels, filters):
    x, name = normal(2, 13, 18, channels), f"winograd_{side}x{side}"
    x[0, 3, 4, 5], x[1, :7] = np.inf, 0
    (got,), (wanted,), kernels = run(*conv(x, normal(filters, 3, 3, channels)), name)
    finite = np.isfinite(wanted)
    assert kernels == f"{name}_int16" and error(got[finite], wanted[finite]) < 1e-3
    np.testing.assert_array_equal(got[~finite], wanted[~finite])


@pytest.mark.parametrize("k", [32, 4097, MAX_K])
def test_no_accumulator_overflows(run, k):
    """Rows that are parallel to columns give the largest products that the norms allow."""
    patterns = np.stack([np.ones(k), -np.ones(k), np.eye(1, k)[0], *normal(29, k)]).astype("f")
    (got,), (wanted,), kernels = run(*dense(patterns, patterns), "int16")
    assert kernels == "gemm_int16"
    np.testing.assert_allclose(np.diag(got), np.diag(wanted), rtol=5e-3)


def test_each_row_and_column_has_its_own_scale(run):
    magnitudes = np.float32([1e-30, 1e-22, 1e-12, 1, 1e15, 1e20, 1e30])[:, None]
    x, weights = normal(7, 65), normal(63, 65)
    (got,), (wanted,), kernels = run(*dense(x * magnitudes, weights))
    assert kernels == "gemm_int16" and error(got, wanted, axis=1).max() < 3e-4
    (got,), (wanted,), _ = run(*dense(x, weights * np.tile(magnitudes, (9, 1))))
    assert error(got, wanted, axis=0).max() < 6e-4


@pytest.mark.parametrize("make", [dense, conv])
def test_zeros_infinities_and_nan_stay_right(run, make):
    x, weights = normal(40, 48), normal(70, 48)
    x[1], x[5, 3], x[9, 4], x[20, 47], x[30, :2] = 0, np.inf, -np.inf, np.nan, np.inf
    weights[0, 3], weights[1, 3], weights[2] = 0, -1e-20, 0
    if make is conv:
        x, weights = x.reshape(1, 5, 8, 48), np.tile(weights[:, None, None], (1, 2, 2, 1))
    (got,), (wanted,), kernels = run(*make(x, weights), threads=2)
    finite = np.isfinite(wanted)
    assert kernels.endswith("gemm_int16") and error(got[finite], wanted[finite]) < 3e-4
    np.testing.assert_array_equal(got[~finite], wanted[~finite])
    assert not got[wanted == 0].any()


@pytest.mark.parametrize("odd", [None, np.inf, 1e-30])
@pytest.mark.parametrize(("queries", "keys", "size"), [(50, 67, 65), (97, 200, 64), (48, 5, 40)])
def test_attention(run, queries, keys, size, odd):
    inputs = [normal(3, queries, size) / 4, normal(3, size, keys), normal(3, keys, size) + 1]
    if odd:  # That head's values cannot be quantized.
        inputs[2][1, :, 2] = odd
    net = Builder(evaluate)
    q, k, v = (net.input("", TensorInfo(x.dtype, x.shape)) for x in inputs)
    weights = net.add(layers.Softmax(-1), net.add(layers.MatMul(), q, k))
    (got,), (wanted,), kernels = run(net.finish([net.add(layers.MatMul(), weights, v)]), inputs)
    finite = np.isfinite(wanted)
    assert kernels == "attention_int16" and error(got[finite], wanted[finite]) < 3e-4
    np.testing.assert_allclose(got[1, :, 2], wanted[1, :, 2], rtol=2e-3, atol=0 if odd else 2e-3)
    assert keys < 16 or error(got[finite], wanted[finite]) > 3e-6


def test_some_layers_stay_in_float32(run):
    x, weights = normal(9, 64), normal(64, 64)
    graphs = {
        "narrow": dense(x[:, :8].copy(), weights[:8, :8]),
        "sensitive": dense(x, weights, then=lambda net, y: net.unary(layers.Function.FLOOR, y)),
        "infinite": dense(x, np.where(np.eye(64), np.inf, weights).astype(np.float32)),
    }
    for name, graph in graphs.items():
        assert "gemm_float32" in run(*graph)[2], name


def test_all_that_a_predicted_size_is_computed_from_stays_in_float32(run):
    def kernels(decides):
        def then(net, y):
            y = net.add(layers.FullyConnected(), y, constant(normal(64, 64) / 64))
            count = net.cast(decides(net, y), np.dtype(np.int64))
            count = net.add(layers.Reduce(layers.Reduction.MAX), count, constant([0, 1]))
            return net.add(layers.Broadcast(), constant(np.float32([1])), net.reshape(count, 1))

        return run(*dense(normal(9, 64), normal(64, 64), then=then))[2]

    assert "int16" not in kernels(lambda net, y: net.unary(layers.Function.ABS, y))
    assert "gemm_int16" in kernels(lambda net, y: net.binary(layers.Op.LESS, y, np.float32(0)))


def test_the_search_for_sensitive_layers_leaves_the_graph_unchanged():
    graph, _ = dense(normal(9, 64), normal(64, 64))
    graph.outputs = graph.inputs.copy()  # Every node is then dead.
    nodes = graph.nodes.copy()
    assert list(sensitive_tensors(graph, Options())) == []
    assert nodes and graph.nodes == nodes


def test_a_processor_that_would_not_gain_warns_and_keeps_float32(monkeypatch):
    monkeypatch.setenv("NNCLI_ISA", "portable")
    feeds = {"image": normal(2, 1, 16, 16)}
    with pytest.warns(PrecisionWarning, match="gain nothing from int16"):
        got = nncli.load(DIGITS_ONNX, precision="int16").run(feeds)
    np.testing.assert_array_equal(got["scores"], nncli.load(DIGITS_ONNX).run(feeds)["scores"])
