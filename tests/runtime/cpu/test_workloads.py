"""Holds each cpu workload to the reference backend, on every instruction set of this machine."""

import itertools
import os
import re

import numpy as np
import pytest
from ml_dtypes import finfo

from nncli.runtime.backends import Call, create
from nncli.runtime.backends.cpu.backend import all_candidates
from nncli.runtime.backends.reference import evaluate
from nncli.runtime.execution.compiled_graph import CompiledGraph
from nncli.runtime.loading.scheduling import schedule
from nncli.runtime.memory.store import WeightStore
from nncli.runtime.network import Builder, Error, TensorInfo, constant, layers
from nncli.runtime.network.layers.fused import ElementwiseChain, Fused
from nncli.runtime.network.limits import Limits
from nncli.runtime.network.shapes import unknown_sizes
from nncli.runtime.options import Options
from support import cases  # noqa: F401 - it adds to CASES
from support.case_maker import CASES, Maker, make_case
from support.each_set import SETS, kernels_of
from support.random_graphs import run

SEEDS = range(int(os.environ.get("NNCLI_TEST_SEEDS", "20")))
FUNCTIONS = [one for one in layers.Function if one is not layers.Function.NOT]
TYPED_CASES = [(name, dtype) for name, (_, types) in CASES.items() for dtype in types]
BFLOAT16_KERNELS = "gemm_bfloat16", "implicit_gemm_bfloat16", "winograd_2x2_bfloat16"
# These are the cases that have a layer with candidates.
CHOOSING = "conv|winograd|depthwise|weight|fully_connected|products|matmul|attention"
CHOOSING_CASES = [(name, dtype) for name, dtype in TYPED_CASES if re.search(CHOOSING, name)]


def fused(graph, backends):
    return schedule(graph, backends, WeightStore()).as_graph()[0]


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
    graph, inputs = make_case(name, dtype, seed)
    expected = run(graph, inputs)
    rounded_as_floats = (layers.Binary, layers.Pool, layers.Reduce, layers.Softmax)
    rounded_as_floats += (layers.Normalize, layers.Resize, layers.MatMul)
    rounded_as_floats += (layers.Weighted,) * name.startswith("composed")
    exact = not any(isinstance(node.layer, rounded_as_floats) for node in graph.nodes)
    for label, results in on_cpu(graph, inputs):
        for tensor, got, wanted in zip(graph.outputs, results, expected, strict=True):
            inexact = bool(tensor.quantization) and not exact
            assert_agrees(got, wanted, inexact, f"{seed=} {label}\n{graph}")


@pytest.mark.parametrize(("name", "dtype"), TYPED_CASES)
def test_workload_agrees_with_reference(name, dtype, on_cpu):
    for seed in SEEDS:
        check_case(name, dtype, seed, on_cpu)


def with_free_sizes(graph):
    for tensor in (*graph.inputs, *(t for node in graph.nodes for t in node.outputs)):
        if tensor.info.shape is not None:
            tensor.info = tensor.info._replace(shape=unknown_sizes(tensor.rank))
    for node in graph.nodes:
        for body in node.subgraphs:
            with_free_sizes(body)
    return graph


def other_sizes(inputs):
    """Yield the inputs, with each size that they have changed in turn."""
    for size in sorted({n for array in inputs for n in array.shape}):
        for other in (size + 1, size + (17 if size > 3 else 3), max(size - 2, 1)):
            yield [np.resize(x, [other if n == size else n for n in x.shape]) for x in inputs]


@pytest.mark.parametrize(("name", "dtype"), TYPED_CASES)
def test_a_template_serves_other_sizes_or_rejects_them(name, dtype):
    backend, agreed = create("cpu", Options(2)), 0
    backend.machine.cycles_to_share = backend.machine.bytes_to_chain = 1
    for seed in SEEDS[: max(len(SEEDS) // 6, 3)]:
        backend.machine.separates_buffers = seed % 2
        graph, first = make_case(name, dtype, seed)
        program = CompiledGraph(with_free_sizes(graph), [backend])
        for inputs in [first, *other_sizes(first)]:
            try:
                expected = run(graph, inputs)
            except Error:
                with pytest.raises(Error):
                    program.run(inputs, Call({}))
                continue
            if any(
                t.info.shape and t.rank != y.ndim
                for t, y in zip(graph.outputs, expected, strict=True)
            ):
                continue  # GatherNd's rank depends on a size
            results, agreed = program.run(inputs, Call({})), agreed + 1
            for tensor, got, wanted in zip(graph.outputs, results, expected, strict=True):
                label = f"{seed=} {[x.shape for x in inputs]}\n{graph}"
                assert_agrees(got, wanted, bool(tensor.quantization), label)
    assert agreed >= 3


@pytest.mark.parametrize("isa", SETS)
def test_every_kernel_is_held_to_the_reference(isa, on_cpu, monkeypatch):
    """Reach each kernel by the natural choice, however few seeds the other tests are given."""
    monkeypatch.setenv("NNCLI_ISA", isa)
    backend = create("cpu", Options(2))
    assert min(backend.peak_macs_per_second().values()) > 0
    unseen = set(backend.machine.kernels) - {"peak_floats", "peak_bytes"}
    unseen -= {"next_key", "draw"}  # test_random.py has those
    unseen -= set(BFLOAT16_KERNELS)  # they have tests of their own below
    unseen -= {name for name in unseen if name.endswith("_int16")}  # test_int16.py has those
    unseen -= {name for name in unseen if name.startswith("paired_")}  # and test_paired.py those
    if not isa.startswith("avx"):
        unseen -= {"winograd_int8"}
    for seed, (name, dtype) in itertools.product(range(60), TYPED_CASES):
        used = kernels_of(*make_case(name, dtype, seed), backend)
        if used & unseen:
            check_case(name, dtype, seed, on_cpu)
            unseen -= used
        if not unseen:
            break
    assert not unseen, "no case in support/cases reaches these kernels"


def shows(candidate, kernels):
    """Return whether a profile with these names shows that the candidate ran."""
    name = "gemm" if candidate in ("packed", "plain") else candidate
    pattern = f"{name}(_float32|_int8)?|(gemm|implicit_gemm|depthwise)_{name}"
    return any(re.fullmatch(pattern, kernel) for kernel in kernels)


@pytest.mark.parametrize("candidate", sorted(set(all_candidates()) - {"bfloat16", "int16"}))
def test_a_forced_candidate_agrees_with_reference(candidate, request, monkeypatch):
    """Hold it to all that it claims to apply to, and not only to where it is the cheapest."""
    if candidate == "winograd_int8" and "avx2" not in SETS:
        pytest.skip("only the x86 sets have it")
    isa = "avx512" if candidate == "paired_gemm" else "avx2" if "avx2" in SETS else SETS[0]
    if isa not in SETS:
        pytest.skip("only AVX-512 has it")
    monkeypatch.setenv("NNCLI_FORCE", candidate)
    on_cpu, reached = request.getfixturevalue("on_cpu"), 0
    monkeypatch.setenv("NNCLI_ISA", isa)
    backend = create("cpu", Options(1))
    for seed in range(max(len(SEEDS), 30)):
        for name, dtype in CHOOSING_CASES:
            if shows(candidate, kernels_of(*make_case(name, dtype, seed), backend)):
                check_case(name, dtype, seed, on_cpu)
                reached += 1
        if reached >= 2 * len(SEEDS) or (reached and seed >= len(SEEDS) // 3):
            break
    assert reached, "no case in support/cases reaches it"


def small_conv(kernel, channels=3):
    maker = Maker(0, "float32")
    x = maker.input((1, 6, 6, channels))
    layer = layers.Conv(layers.Window.plain(2))
    y = maker.add(layer, x, *maker.filters(x, (4, *kernel, channels)))
    return maker.net.finish([y]), maker.feeds


@pytest.mark.parametrize(
    ("forced", "kernel", "wanted"),
    [
        ("", (3, 3), "implicit_gemm_float32"),
        ("", (1, 1), "gemm_float32"),
        ("winograd_4x4", (3, 3), "winograd_4x4_float32"),
        ("winograd_4x4", (2, 2), "implicit_gemm_float32"),
        ("winograd_1d", (1, 3), "winograd_1d_float32"),
        ("implicit_gemm, float32", (1, 1), "implicit_gemm_float32"),
        ("im2col", (3, 3), "im2col"),
    ],
)
def test_forcing_overrides_the_cost_but_not_whether_it_applies(forced, kernel, wanted, monkeypatch):
    monkeypatch.setenv("NNCLI_FORCE", forced)
    assert wanted in kernels_of(*small_conv(kernel), create("cpu", Options(1)))


def test_forced_weights_are_cached_apart_and_an_unknown_name_is_refused(monkeypatch):
    layouts = set()
    for forced in ("", "winograd_2x2", "winograd_4x4"):
        monkeypatch.setenv("NNCLI_FORCE", forced)
        layouts.add(create("cpu", Options(1)).weight_layout)
    assert len(layouts) == 3
    monkeypatch.setenv("NNCLI_FORCE", "strassen")
    with pytest.raises(Error, match=r"'strassen', but the candidates are .*implicit_gemm"):
        create("cpu", Options(1))


@pytest.mark.parametrize("groups", [1, 2])
def test_an_im2col_matrix_over_the_limit_on_a_tensor_is_made_in_parts(groups):
    maker = Maker(0, "float32")
    x, weights = maker.input((2, 9, 31, 4)), maker.input((6, 5, 5, 4 // groups))
    graph = maker.net.finish([maker.add(layers.Conv(layers.Window.plain(2), groups), x, weights)])
    options = Options(1, limits=Limits(tensor_bytes=20_000))
    program = CompiledGraph(graph, [create("cpu", options)])
    (got,) = program.run(maker.feeds, Call({}))
    assert_agrees(got, run(graph, maker.feeds)[0], False, "")
    (plan,) = program.sole_executable._plans.values()
    assert sum(label.kernel == "matmul" for label in plan.template.steps.labels) > 1


def bfloat_backend(threads):
    if not create("cpu", Options(1)).machine.bfloat_terms:
        pytest.skip("this processor has no bfloat16 products")
    return create("cpu", Options(threads, bfloat16=True))


@pytest.mark.parametrize("seed", range(24))
def test_bfloat16_products_round_their_operands_and_nothing_else(seed):
    """Whole numbers keep the arithmetic exact, even Winograd's. The inputs lie just above them."""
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
    if call.timings[0].kernel.startswith(("gemm_bfloat16", "implicit_gemm_bfloat16")):
        np.testing.assert_array_equal(program.run([x * 1.001], Call({}))[0], wanted)
    else:
        assert taps == 3 and stride == 1
    np.testing.assert_allclose(got, wanted, atol=0.01)


@pytest.mark.parametrize(
    ("name", "forced", "kernel"),
    [
        ("conv", "", "implicit_gemm_bfloat16"),
        ("conv", "bfloat16", "implicit_gemm_bfloat16"),
        ("conv_transpose", "bfloat16", "implicit_gemm_bfloat16"),
        ("fully_connected", "", "gemm_bfloat16"),
        ("fully_connected", "bfloat16", "gemm_bfloat16"),
        ("depthwise_then_pointwise", "", "gemm_bfloat16"),
        ("winograd", "bfloat16,winograd_2x2", "winograd_2x2_bfloat16"),
    ],
)
def test_bfloat16_products_keep_their_epilogues(name, forced, kernel, monkeypatch):
    monkeypatch.setenv("NNCLI_FORCE", forced)
    used = set()
    for seed in range(12):
        graph, inputs = make_case(name, "float32", seed)
        used |= kernels_of(graph, inputs, bfloat_backend(1))
        wanted = CompiledGraph(graph, [create("reference", Options())]).run(inputs, Call({}))
        got = CompiledGraph(graph, [bfloat_backend(2)]).run(inputs, Call({}))
        for one, other in zip(got, wanted, strict=True):
            assert np.linalg.norm(one - other) <= 0.02 * np.linalg.norm(other), seed
    assert kernel in used


@pytest.mark.parametrize(
    ("kind", "falls_back"),
    [(kind, False) for kind in Fused.__subclasses__()]
    + [(kind, True) for kind in Fused.__subclasses__() if kind is not ElementwiseChain],
)
def test_every_fused_layer_runs_as_one_and_falls_back(kind, falls_back, on_cpu):
    """Reach both ways however few seeds the first test is given, as under the sanitizers."""
    backend = create("cpu", Options(1))
    backend.machine.bytes_to_chain = 1
    for seed, (name, dtype) in itertools.product(range(20), TYPED_CASES):
        graph, inputs = make_case(name, dtype, seed)
        if kind not in {type(node.layer) for node in fused(graph, [backend]).nodes}:
            continue
        program = CompiledGraph(graph, [backend])
        program.run(inputs, Call({}))
        (plan,) = program.sole_executable._plans.values()
        if falls_back != any(isinstance(row.node.layer, kind) for row in plan.template.rows):
            check_case(name, dtype, seed, on_cpu)
            return
    pytest.fail("no case in support/cases does that")


@pytest.mark.parametrize(("name", "dtype"), TYPED_CASES)
def test_a_fused_network_means_what_it_was_made_from(name, dtype):
    for seed in SEEDS[:4]:
        graph, inputs = make_case(name, dtype, seed)
        np.testing.assert_equal(
            run(fused(graph, [create("cpu", Options())]), inputs), run(graph, inputs)
        )


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.name)
def test_function_is_accurate_over_the_whole_range(function, on_cpu):
    sizes = np.concatenate([np.linspace(0, 12, 4001), np.logspace(-20, 20, 401), [np.nan, 88.5]])
    maker = Maker(0, "float32")
    x = maker.given(np.concatenate([sizes, -sizes]).astype(np.float32))
    graph = maker.net.finish([maker.add(layers.Unary(function, 0.5, 2), x)])
    with np.errstate(all="ignore"):
        (wanted,) = evaluate(graph.nodes[0], [maker.feeds[0].astype(np.float64)])
    for label, (got,) in on_cpu(graph, maker.feeds):
        np.testing.assert_allclose(got, wanted, 1e-6, 4e-7, err_msg=str(label))


def test_a_norm_over_a_leading_axis_of_one_is_computed_by_rows():
    net, x = Builder(evaluate), np.random.default_rng(0).random((1, 9, 40), np.float32)
    y = net.add(layers.Normalize((0, 2), 1e-5, True), net.input("x", TensorInfo(x.dtype, x.shape)))
    graph, call = net.finish([y]), Call({}, [])
    (got,) = CompiledGraph(graph, [create("cpu", Options(1))]).run([x], call)
    assert call.timings[0].kernel.split()[0] == "normalize"
    np.testing.assert_allclose(got, run(graph, [x])[0], atol=1e-5)
