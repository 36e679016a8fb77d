"""What a new size costs, and what a network keeps of the sizes that it has met."""

import tracemalloc

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import nncli
from nncli.runtime.backends import planning
from nncli.runtime.backends.cpu.executor import replay
from nncli.runtime.backends.cpu.segment import NativeSegment
from nncli.runtime.backends.reference import matrix
from nncli.runtime.network.tape import Tape, exceeds, maximum, same
from support.commands import write_model

CAUSAL = """(float[1, n, 16] x) => (y)
    <int64 zero = {0}, int64 one = {1}, int64[1] axis = {1},
     float shown = {0}, float hidden = {-1e4}>
    { s = Shape(x)  n = Gather(s, one)  c = Range(zero, n, one)  r = Unsqueeze(c, axis)
      seen = LessOrEqual(c, r)  mask = Where(seen, shown, hidden)
      k = Transpose<perm=[0, 2, 1]>(x)  q = MatMul(x, k)  m = Add(q, mask)  w = Softmax(m)
      y = MatMul(w, x) }"""


def tokens(count):
    return {"x": np.random.default_rng(count).normal(size=(1, count, 16)).astype(np.float32)}


@pytest.fixture
def traces(monkeypatch):
    calls, trace = [], NativeSegment._trace
    monkeypatch.setattr(NativeSegment, "_trace", lambda *given: calls.append(1) or trace(*given))
    return calls


@pytest.fixture
def held_bytes():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()


def test_one_template_serves_new_lengths(tmp_path, traces):
    path = write_model(tmp_path, CAUSAL)
    network, oracle = (nncli.load(path, backends=[name]) for name in ("cpu", "reference"))
    for feeds in map(tokens, (40, 2, 3, 17, 64, 65, 301)):
        np.testing.assert_allclose(network.run(feeds)["y"], oracle.run(feeds)["y"], atol=1e-5)
    assert len(traces) == 1


def test_plans_keep_no_masks(tmp_path, held_bytes):
    network = nncli.load(write_model(tmp_path, CAUSAL), backends=["cpu"])
    network.run(tokens(600))
    before = held_bytes()
    for count in range(560, 600):
        network.run(tokens(count))
    assert held_bytes() - before < 4 * 560**2


def test_plans_are_bounded_by_bytes(monkeypatch):
    monkeypatch.setattr(planning, "_KEPT_BYTES", 100)
    kept = planning.BoundedCache(128)
    for key, size, left in [("a", 60, "a"), ("b", 40, "ab"), ("c", 1, "bc"), ("d", 500, "d")]:
        kept.add(key, None, size)
        assert "".join(kept) == left


def test_the_arena_of_a_huge_input_is_given_back(tmp_path, held_bytes):
    graph = "(float[n] x) => (y) { s = Softmax(x)  y = ReduceMax(s) }"
    network = nncli.load(write_model(tmp_path, graph), backends=["cpu"])
    network.run({"x": np.ones(2**24, np.float32)})
    assert held_bytes() > 2**26
    assert network.run({"x": np.ones(4, np.float32)})["y"] == 0.25
    assert held_bytes() < 2**23


def test_one_thread_means_one_in_reference_too(tmp_path, monkeypatch):
    seen, product = [], matrix.product

    def watched(a, b):
        seen.extend(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
        return product(a, b)

    path = write_model(tmp_path, "(double[300, 300] x) => (y) { y = MatMul(x, x) }")
    network, before = nncli.load(path, threads=1), threadpool_info()
    monkeypatch.setattr(matrix, "product", watched)
    assert network.run({"x": np.ones((300, 300))})["y"][0, 0] == 300
    assert set(seen) == {1} and threadpool_info() == before


@pytest.mark.parametrize(
    ("work", "results"),
    [
        (lambda n: (n * 12 + 5) // 7 % 9, {3: 5, 100: 1}),
        (lambda n: maximum(n - 20, 0), {3: 0, 100: 80}),
        (lambda n: n + 1 if n > 5 else 0, {6: 7, 5: None}),
        (lambda n: len(range(n)), {10: 10, 11: None}),
        (lambda n: int(np.zeros(n).size), {10: 10, 11: None}),
        (lambda n: {10: 1}.get(n, 0), {10: 1, 11: None}),
        (lambda n: int(same(n, 10)), {10: 0, 11: 0}),
        (lambda n: int(exceeds(n, 20)), {160: 0, 161: None}),
    ],
)
def test_a_replay_is_right_or_rejected(work, results):
    tape = Tape()
    slot = tape.slot(work(tape.size(10)))
    replays = {size: replay(tape, [size]) for size in results}
    assert {size: values and values[slot] for size, values in replays.items()} == results
