"""Holds the paired inner product to float32's own error, on operands that could hurt it."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from nncli.runtime.backends import Call, create
from nncli.runtime.backends.reference import evaluate
from nncli.runtime.execution.compiled_graph import CompiledGraph
from nncli.runtime.network import Builder, TensorInfo, constant, layers
from nncli.runtime.options import Options
from support.each_set import SETS, before_guard_page

pytestmark = pytest.mark.skipif(not SETS[0].startswith("avx512"), reason="only AVX-512 has it")


@pytest.fixture
def multiply(monkeypatch):
    """Return a function that gives x times the weights' transpose plus a bias, and its kernel."""

    def run(x, weights, forced="paired_gemm", bias=0, threads=1, **options):
        monkeypatch.setenv("NNCLI_FORCE", forced)
        net, backend = Builder(evaluate), create("cpu", Options(threads, **options))
        backend.machine.cycles_to_share = 1
        operands = constant(weights, np.float32), constant(np.full(len(weights), bias, np.float32))
        y = net.add(
            layers.FullyConnected(), net.input("x", TensorInfo(x.dtype, x.shape)), *operands
        )
        call = Call({}, [])
        (got,) = CompiledGraph(net.finish([y]), [backend]).run([before_guard_page(x)], call)
        return got, call.timings[0].kernel.split()[0]

    return run


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def worst_error(got, x, weights):
    """Return the largest error of an output, relative to the norms of its row and its column."""
    x, weights = x.astype(float), weights.astype(float)
    norms = np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(weights, axis=1))
    return (np.abs(got - x @ weights.T) / norms).max()


INPUTS = {
    "normal": lambda x: x,
    "all positive": lambda x: np.abs(x) + 3,
    "rows of any size": lambda x: x * np.logspace(-30, 30, len(x), dtype=np.float32)[:, None],
    "one large feature": lambda x: x * np.where(np.arange(x.shape[1]) == 7, 1e4, 1).astype(x.dtype),
}


@pytest.mark.parametrize("inputs", INPUTS)
@pytest.mark.parametrize(("columns", "k"), [(64, 96), (150, 101), (40, 3071)])
def test_the_error_is_that_of_float32(multiply, inputs, columns, k):
    x = INPUTS[inputs](normal(0, 173, k))
    weights = normal(1, columns, k) * np.geomspace(0.01, 0.4, columns, dtype=np.float32)[:, None]
    (got, kernel), (plain, _) = multiply(x, weights), multiply(x, weights, "plain")
    assert kernel == "paired_gemm_float32"
    assert worst_error(got, x, weights) < 5 * worst_error(plain, x, weights)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, bfloat16])
def test_zeros_infinities_and_nan_stay_in_their_rows(multiply, dtype):
    x, weights = normal(0, 90, 400), normal(1, 330, 400).astype(dtype).astype(np.float32)
    x[3], x[4, 0], x[50, 399], x[89, 17] = 0, np.inf, -np.inf, np.nan
    (got, kernel), (plain, _) = multiply(x, weights, bias=2), multiply(x, weights, "plain", bias=2)
    name = np.dtype(dtype).name
    assert kernel == f"paired_gemm_{name}" + "_weights" * (name != "float32")
    np.testing.assert_array_equal(got[[3, 4, 50, 89]], plain[[3, 4, 50, 89]])
    np.testing.assert_allclose(got, plain, atol=2e-4)


def test_a_row_does_not_depend_on_its_neighbours_or_on_the_threads(multiply):
    x, weights = normal(0, 200, 130), normal(1, 130, 130)
    whole, _ = multiply(x, weights)
    np.testing.assert_array_equal(multiply(x, weights, threads=3)[0], whole)
    np.testing.assert_array_equal(multiply(x[33:90], weights)[0], whole[33:90])


def _but(weights, where, factor):
    weights[where] *= factor
    return weights


UNEVEN = {
    "a selection": lambda w: np.eye(*w.shape),
    "a filter bank": lambda w: np.exp(-(np.subtract(*np.indices(w.shape)) ** 2) / 50),
    "two blocks": lambda w: w * np.kron(np.eye(2), np.ones((64, 64))),
    "an input in other units": lambda w: _but(w, np.s_[:, 5], 1e-4),
    "a dead filter": lambda w: _but(w, 77, 0),
    "one large weight": lambda w: _but(w, (77, 5), 1e6),
    "an infinite weight": lambda w: _but(w, (77, 5), np.inf),
}


@pytest.mark.parametrize("weights", UNEVEN)
def test_uneven_weights_are_multiplied_plainly(multiply, weights):
    assert multiply(normal(0, 60, 128), UNEVEN[weights](normal(1, 128, 128)))[1] == "gemm_float32"


def test_it_is_chosen_for_many_rows_on_spare_adders_unless_the_precision_is_exact(multiply):
    x, weights = normal(0, 60, 128), normal(1, 128, 128)
    pays = create("cpu", Options(1)).machine.has_spare_adders
    assert multiply(x, weights, "")[1] == "paired_" * pays + "gemm_float32"
    assert multiply(x[:20], weights, "")[1] == "gemm_float32"
    assert multiply(x, weights, exact=True)[1] == "gemm_float32"
