"""Holds the opencl workloads to the reference backend, over odd shapes and parameters."""

import os

import numpy as np
import pytest

from nncli.runtime.backends import create
from nncli.runtime.backends.opencl.device import open_device
from nncli.runtime.backends.opencl.workloads.elementwise import FUNCTIONS
from nncli.runtime.backends.reference import evaluate
from nncli.runtime.network import InputError, constant, ints, layers
from nncli.runtime.optimizer import optimize
from nncli.runtime.options import Options
from support import cases  # noqa: F401 - it adds to CASES
from support.case_maker import CASES, Maker, make_case
from support.devices import skip_without_device
from support.random_graphs import random_graph, run

SEEDS = range(int(os.environ.get("NNCLI_TEST_SEEDS", "10")))
# This backend must run these cases of the cpu backend's in full.
# fmt: off
OFFERED = (
    "attention", "binary", "broadcast_residual", "cached_attention", "concat", "conv",
    "conv_transpose", "depthwise", "expand_then_depthwise", "fully_connected", "grouped_conv",
    "matmul", "movement", "normalize", "pad", "pool", "quantize", "reduce", "resize", "softmax",
    "unary",
)
# fmt: on
ROUNDED_AS_FLOATS = (
    *(layers.Binary, layers.Unary, layers.Pool, layers.Reduce, layers.Softmax),
    *(layers.Normalize, layers.Resize),
)


@pytest.fixture(autouse=True)
def device():
    skip_without_device("opencl")


def assert_agrees(graph, inputs, label="", backends=("opencl",), tested=None):
    """Require the reference backend's results.

    Integer accumulators and moves are exact. Float arithmetic in another order may tip a tie.
    """
    exact = not any(isinstance(node.layer, ROUNDED_AS_FLOATS) for node in graph.nodes)
    expected = run(graph, inputs)
    results = run(tested(graph) if tested else graph, inputs, backends)
    for tensor, got, wanted in zip(graph.outputs, results, expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), label
        if got.dtype.kind == "f":
            limit = 1e-5 * np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        else:
            limit = int(bool(tensor.quantization) and not exact)
        np.testing.assert_allclose(got.astype(float), wanted, 0, limit, err_msg=label)


@pytest.mark.parametrize(
    ("name", "dtype"), [(name, dtype) for name in OFFERED for dtype in CASES[name][1]]
)
def test_workload_agrees_with_reference(name, dtype):
    for seed in SEEDS:
        graph, inputs = make_case(name, dtype, seed)
        assert_agrees(graph, inputs, f"{seed=}\n{graph}")


@pytest.mark.parametrize("name", ["casts", "elementwise_chain", "gathers", "integer_arithmetic"])
def test_the_layers_that_it_has_of_a_mixed_case(name):
    backend, taken = create("opencl", Options()), 0
    for seed in SEEDS:
        graph, inputs = make_case(name, "float32", seed)
        kinds = (layers.Cast, layers.Select, layers.Gather, layers.Binary)
        taken += sum(isinstance(n.layer, kinds) and not backend.refusal(n) for n in graph.nodes)
        expected = run(graph, inputs)
        for got, wanted in zip(run(graph, inputs, ("opencl", "reference")), expected, strict=True):
            np.testing.assert_array_equal(got, wanted, f"{seed=}", strict=True)
    assert taken >= len(SEEDS) // 2


@pytest.mark.parametrize("index", [5, -6, 2**40])
def test_a_wrong_index_is_refused(index):
    m = Maker(0, "float32")
    indices = m.given(np.array([0] * 300 + [index]))
    graph = m.net.finish([m.net.add(layers.Gather(), m.input((5, 2)), indices)])
    with pytest.raises(InputError, match=f"the index {index} is out of range for a size of 5"):
        run(graph, m.feeds, ("opencl",))


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
def test_products_in_local_memory(dtype, monkeypatch):
    """The sizes leave spare rows, columns and k-steps. A GPU takes this path by itself."""
    device, programs = open_device(None), set()
    if device.kernel("local_floats", "product").group < 64:
        pytest.skip("this device's groups are too small")
    kernel = device.kernel
    monkeypatch.setattr(device, "has_local_memory", True)
    monkeypatch.setattr(device, "kernel", lambda *name: programs.add(name[0]) or kernel(*name))
    m = Maker(0, dtype)
    x, window = m.input((1, 7, 6, 38)), layers.Window((1, 1), (1, 1), ((1, 1), (0, 1)))
    results = [
        m.add(layers.Conv(window, 2), x, *m.filters(x, (2 * 67, 3, 2, 19))),
        m.add(layers.MatMul(), m.input((2, 33, 17)), m.input((2, 17, 27))),
    ]
    assert_agrees(m.net.finish(results), m.feeds)
    assert programs & {"local_floats", "local_bytes"}


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(("depth", "columns"), [(1, 1), (3, 2)])
def test_grouped_transposed_convolution(dtype, depth, columns):
    m = Maker(0, dtype)
    x = m.input((2, 5, 4, 11 * depth))
    layer = layers.ConvTranspose(layers.Window((4, 2), (2, 3), ((1, 0), (2, 2))), 11)
    y = m.add(layer, x, *m.filters(x, (11 * columns, 3, 2, depth)))
    assert_agrees(m.net.finish([y]), m.feeds)


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.name)
def test_function_is_accurate_over_the_whole_range(function):
    sizes = np.concatenate([np.linspace(0, 12, 401), np.logspace(-18, 18, 101), [np.nan, np.inf]])
    m = Maker(0, "float32")
    x = m.given(np.concatenate([sizes, -sizes]).astype(np.float32))
    graph = m.net.finish([m.add(layers.Unary(function, 0.5, 2), x)])
    (got,), (wanted,) = run(graph, m.feeds, ("opencl",)), run(graph, m.feeds)
    np.testing.assert_allclose(got, wanted, 2e-6, 4e-7)


def test_a_long_sum_keeps_its_small_terms():
    m = Maker(0, "float32")
    y = m.add(layers.Reduce(layers.Reduction.SUM), m.given(np.full(2**21, 0.1, np.float32)))
    assert_agrees(m.net.finish([y]), m.feeds)


def test_more_axes_than_one_launch_walks():
    m = Maker(0, "float32")
    y = m.add(layers.Transpose(tuple(reversed(range(8)))), m.input((2, 3) * 4))
    assert_agrees(m.net.finish([y]), m.feeds)


def test_empty_tensors_and_scalars():
    m = Maker(0, "float32")
    empty, scalar = m.input((0, 3)), m.input(())
    outputs = [
        m.add(layers.Binary(layers.Op.ADD), empty, scalar),
        m.add(layers.Pad(), empty, ints([[1, 1], [0, 0]]), scalar),
        m.add(layers.Binary(layers.Op.MUL), scalar, constant(np.float32(3))),
    ]
    assert_agrees(m.net.finish(outputs), m.feeds)
    total = m.add(layers.Reduce(layers.Reduction.SUM), empty)
    assert_agrees(m.net.finish([total]), m.feeds)


def test_optimized_random_graphs_agree():
    def optimized(graph):
        return optimize(graph, evaluate, Options())

    for seed in range(5 * len(SEEDS)):
        graph, inputs = random_graph(seed, "float", steps=16)
        assert_agrees(graph, inputs, f"{seed=}", ("opencl", "cpu", "reference"), optimized)
