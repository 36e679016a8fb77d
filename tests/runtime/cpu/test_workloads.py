"""Holds each cpu workload to the reference backend, on every instruction set of this machine."""

import itertools
import os

import numpy as np
import pytest
from ml_dtypes import finfo

from nncli.runtime.backends import Call, create
from nncli.runtime.backends.reference import evaluate
from nncli.runtime.execution.program import CompiledGraph
from nncli.runtime.loading.fusion import fused
from nncli.runtime.network import Builder, Error, TensorInfo, constant, layers
from nncli.runtime.network.layers.fused import ElementwiseChain, Fused
from nncli.runtime.network.shapes import unknown_sizes
from nncli.runtime.options import Options
from support import cpu_cases, general_cases  # noqa: F401 - they add to CASES
from support.case_maker import CASES, Maker, make_case
from support.each_set import SETS
from support.random_graphs import run

SEEDS = range(int(os.environ.get("NNCLI_TEST_SEEDS", "30")))
FUNCTIONS = [one for one in layers.Function if one is not layers.Function.NOT]
TYPED_CASES = [(name, dtype) for name, (_, types) in CASES.items() for dtype in types]


def assert_agrees(got, wanted, quantized, label):
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), label
    if "float" in got.dtype.name:
        limit = 1e-5 * max(np.abs(wanted[np.isfinite(wanted)]).max(initial=0), 1)
        step = float(finfo(got.dtype).eps) * (got.itemsize == 2)  # which a tie may tip
        np.testing.assert_allclose(
            got.astype(float), wanted.astype(float), step, limit, err_msg=label
        )
    elif not quantized:
        np.testing.assert_array_equal(got, wanted, label)
    else:
        # Float arithmetic in another order may tip a value that lies on a tie.
        steps = np.abs(got.astype(int) - wanted)
        assert steps.max(initial=0) <= quantized, label


def check_case(name, dtype, seed, on_cpu):
    network, inputs = make_case(name, dtype, seed)
    expected = run(network, inputs)
    rounded_as_floats = (layers.Binary, layers.Pool, layers.Reduce, layers.Softmax)
    rounded_as_floats += (layers.Normalize, layers.Resize, layers.MatMul)
    rounded_as_floats += (layers.Weighted,) * name.startswith("composed")
    exact = not any(isinstance(node.layer, rounded_as_floats) for node in network.nodes)
    for label, results in on_cpu(network, inputs):
        for tensor, got, wanted in zip(network.outputs, results, expected, strict=True):
            inexact = bool(tensor.quantization) and not exact
            assert_agrees(got, wanted, inexact, f"{seed=} {label}\n{network}")


@pytest.mark.parametrize(("name", "dtype"), TYPED_CASES)
def test_workload_agrees_with_reference(name, dtype, on_cpu):
    for seed in SEEDS:
        check_case(name, dtype, seed, on_cpu)


def with_free_sizes(network):
    for tensor in (*network.inputs, *(t for node in network.nodes for t in node.outputs)):
        if tensor.info.shape is not None:
            tensor.info = tensor.info._replace(shape=unknown_sizes(tensor.rank))
    for node in network.nodes:
        for body in node.subgraphs:
            with_free_sizes(body)
    return network


def other_sizes(inputs):
    """The inputs, with each size that they have changed in turn."""
    for size in sorted({n for array in inputs for n in array.shape}):
        for other in (size + 1, size + (17 if size > 3 else 3), max(size - 2, 1)):
            yield [np.resize(x, [other if n == size else n for n in x.shape]) for x in inputs]


@pytest.mark.parametrize(("name", "dtype"), TYPED_CASES)
def test_a_template_serves_other_sizes_or_rejects_them(name, dtype):
    backend, agreed = create("cpu", Options(2)), 0
    backend.machine.cycles_to_share = backend.machine.bytes_to_chain = 1
    for seed in SEEDS[: max(len(SEEDS) // 6, 3)]:
        backend.machine.separates_buffers = seed % 2
        network, first = make_case(name, dtype, seed)
        program = CompiledGraph(with_free_sizes(network), [backend])
        for inputs in [first, *other_sizes(first)]:
            try:
                expected = run(network, inputs)
            except Error:
                with pytest.raises(Error):
                    program.run(inputs, Call({}))
                continue
            if any(
                t.info.shape and t.rank != y.ndim
                for t, y in zip(network.outputs, expected, strict=True)
            ):
                continue  # GatherNd's rank depends on a size
            results, agreed = program.run(inputs, Call({})), agreed + 1
            for tensor, got, wanted in zip(network.outputs, results, expected, strict=True):
                label = f"{seed=} {[x.shape for x in inputs]}\n{network}"
                assert_agrees(got, wanted, bool(tensor.quantization), label)
    assert agreed >= 3


@pytest.mark.parametrize("isa", SETS)
def test_every_kernel_is_held_to_the_reference(isa, on_cpu, monkeypatch):
    """However few seeds the test above is given."""
    monkeypatch.setenv("NNCLI_ISA", isa)
    backend = create("cpu", Options(2))
    assert min(backend.peak_macs_per_second().values()) > 0
    unseen = set(backend.machine.kernels) - {"peak_floats", "peak_bytes"}
    unseen -= {"next_key", "draw"}  # test_random.py has those
    unseen -= {"conv_bfloats"}  # the next test has that
    if isa not in ("avx2", "avx512"):
        unseen -= {"winograd_bytes"}
    for seed, (name, dtype) in itertools.product(range(60), TYPED_CASES):
        (network, inputs), call = make_case(name, dtype, seed), Call({}, [])
        CompiledGraph(network, [backend]).run(inputs, call)
        used = {kernel for row in call.timings for kernel in row.kernel.split()[0].split("+")}
        if used & unseen:
            check_case(name, dtype, seed, on_cpu)
            unseen -= used
        if not unseen:
            break
    assert not unseen, "no case in cpu_cases.py reaches these kernels"


def bfloat_backend(threads):
    if not create("cpu", Options(1)).machine.bfloat_terms:
        pytest.skip("this processor has no bfloat16 products")
    return create("cpu", Options(threads, bfloat16=True))


@pytest.mark.parametrize("seed", range(24))
def test_bfloat16_products_round_their_operands_and_nothing_else(seed):
    """Whole numbers keep the sums exact, and Winograd's too. The inputs lie just above them."""
    rng, net = np.random.default_rng(seed), Builder(evaluate)
    forms = (1, 1, 17), (3, 2, 3), (3, 1, 70), (5, 1, 6), (1, 1, 96), (3, 1, 9)
    taps, stride, depth = forms[seed % len(forms)]
    side, columns = (int(rng.choice(sizes)) for sizes in ([1, 4, 7], [17, 48, 150]))
    x = rng.integers(1, 8, (2, side, side + 1, depth)).astype(np.float32)
    weights = constant(rng.integers(-4, 4, (columns, taps, taps, depth)), np.float32)
    layer = layers.Conv(layers.Window((stride, stride), (1, 1), layers.Same.UPPER))
    y = net.add(layer, net.input("x", TensorInfo(x.dtype, x.shape)), weights)
    (wanted,) = evaluate(y.producer, [x, weights.value])
    program, call = CompiledGraph(net.finish([y]), [bfloat_backend(1 + seed % 2)]), Call({}, [])
    (got,) = program.run([x], call)
    if call.timings[0].kernel.startswith("conv_bfloats"):
        np.testing.assert_array_equal(program.run([x * 1.001], Call({}))[0], wanted)
    else:
        assert taps == 3 and stride == 1
    np.testing.assert_allclose(got, wanted, atol=0.01)


@pytest.mark.parametrize("name", ["conv", "fully_connected", "depthwise_then_pointwise"])
def test_bfloat16_products_keep_their_epilogues(name):
    for seed in range(12):
        network, inputs = make_case(name, "float32", seed)
        wanted = CompiledGraph(network, [create("reference", Options())]).run(inputs, Call({}))
        got = CompiledGraph(network, [bfloat_backend(2)]).run(inputs, Call({}))
        for one, other in zip(got, wanted, strict=True):
            assert np.linalg.norm(one - other) <= 0.02 * np.linalg.norm(other), seed


@pytest.mark.parametrize(
    ("kind", "falls_back"),
    [(kind, False) for kind in Fused.__subclasses__()]
    + [(kind, True) for kind in Fused.__subclasses__() if kind is not ElementwiseChain],
)
def test_every_fused_layer_runs_as_one_and_falls_back(kind, falls_back, on_cpu):
    """However few seeds the first test is given, as under the sanitizers."""
    backend = create("cpu", Options(1))
    backend.machine.bytes_to_chain = 1
    for seed, (name, dtype) in itertools.product(range(20), TYPED_CASES):
        network, inputs = make_case(name, dtype, seed)
        if kind not in {type(node.layer) for node in fused(network, [backend]).nodes}:
            continue
        program = CompiledGraph(network, [backend])
        program.run(inputs, Call({}))
        (plan,) = program.sole_executable._plans.values()
        if falls_back != any(isinstance(row.node.layer, kind) for row in plan.template.rows):
            check_case(name, dtype, seed, on_cpu)
            return
    pytest.fail("no case in cpu_cases.py does that")


@pytest.mark.parametrize(("name", "dtype"), TYPED_CASES)
def test_a_fused_network_means_what_it_was_made_from(name, dtype):
    for seed in SEEDS[:4]:
        network, inputs = make_case(name, dtype, seed)
        np.testing.assert_equal(
            run(fused(network, [create("cpu", Options())]), inputs), run(network, inputs)
        )


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.name)
def test_function_is_accurate_over_the_whole_range(function, on_cpu):
    sizes = np.concatenate([np.linspace(0, 12, 4001), np.logspace(-20, 20, 401), [np.nan, 88.5]])
    maker = Maker(0, "float32")
    x = maker.given(np.concatenate([sizes, -sizes]).astype(np.float32))
    network = maker.net.finish([maker.add(layers.Unary(function, 0.5, 2), x)])
    with np.errstate(all="ignore"):
        (wanted,) = evaluate(network.nodes[0], [maker.feeds[0].astype(np.float64)])
    for label, (got,) in on_cpu(network, maker.feeds):
        np.testing.assert_allclose(got, wanted, 1e-6, 4e-7, err_msg=str(label))


def test_a_norm_over_a_leading_axis_of_one_is_computed_by_rows():
    net, x = Builder(evaluate), np.random.default_rng(0).random((1, 9, 40), np.float32)
    y = net.add(layers.Normalize((0, 2), 1e-5, True), net.input("x", TensorInfo(x.dtype, x.shape)))
    network, call = net.finish([y]), Call({}, [])
    (got,) = CompiledGraph(network, [create("cpu", Options(1))]).run([x], call)
    assert call.timings[0].kernel.split()[0] == "normalize"
    np.testing.assert_allclose(got, run(network, [x])[0], atol=1e-5)
