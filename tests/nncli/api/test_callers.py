"""Threads, futures, streams and forks."""

import multiprocessing
import subprocess
import sys
import tracemalloc
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest

import nncli
from nncli.runtime.execution import loaded_network
from nncli.runtime.network import FLOAT32, Model, TensorInfo, constant, ints, layers
from nncli.runtime.network.layers.random import Random
from nncli.runtime.options import Options
from support import commands
from support.commands import DIGITS_ONNX, DIGITS_TFLITE, nncli_json, write_model

PATIENCE = 60
PAIR = TensorInfo(FLOAT32, (2,))
forks = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture
def hasty_switching():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def images(seed):
    return {"image": np.random.default_rng(seed).random((1 + seed % 3, 1, 16, 16), np.float32)}


def network_of(build, backends=Options.backends):
    def parse(net):
        return Model(net.finish([build(net, net.input("x", PAIR))]), "test", ["x"], ["y"])

    return nncli.Network(loaded_network.LoadedNetwork(parse, Options(1, backends)))


def read(net):
    return net.add(layers.ReadVariable("digits", PAIR), constant(np.zeros(2, np.float32)))


def append_digit(net, x):
    """Keeps 10 * state + x, so the result spells out the order of the runs."""
    shifted = net.add(layers.Binary(layers.Op.MUL), read(net), constant(np.float32(10)))
    total = net.add(layers.Binary(layers.Op.ADD), shifted, x)
    net.add_many(layers.AssignVariable("digits"), total)
    return total


def negated_digits(net, x):
    return net.add(layers.Unary(layers.Function.NEG), append_digit(net, x))


def digits_read_back(net, x):
    append_digit(net, x)
    return read(net)


def digit(value):
    return {"x": np.full(2, value, np.float32)}


def spelled(outputs):
    return abs(outputs["y"][0])


def in_child(check):
    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join(PATIENCE)
    child.kill()
    assert child.exitcode == 0


def test_eight_threads_get_the_bits_of_single_calls_in_flat_memory():
    feeds = list(map(images, range(7)))
    single = nncli.load(DIGITS_ONNX, threads=2)
    expected = [single.run(one)["scores"].tobytes() for one in feeds]
    network = nncli.load(DIGITS_ONNX, threads=2)

    def wrong_results(first, count):
        cases = (index % 7 for index in range(first, first + count))
        return sum(network.run(feeds[at])["scores"].tobytes() != expected[at] for at in cases)

    with ThreadPoolExecutor(8) as callers:
        assert sum(callers.map(wrong_results, range(8), [1250] * 8)) == 0
        tracemalloc.start()
        try:
            sizes = []
            for _ in range(2):
                assert sum(callers.map(wrong_results, range(8), [125] * 8)) == 0
                snapshot = tracemalloc.take_snapshot()
                sizes.append(len(snapshot.traces))
        finally:
            tracemalloc.stop()
    assert sizes[1] - sizes[0] < 300  # blocks; a leak in each call would add 1000


@pytest.mark.parametrize("backends", [None, ["reference"]])
def test_first_calls_may_race_through_plans_and_variants(tmp_path, hasty_switching, backends):
    graph = "(float[n, 2] x) => (float[n, 2] y) { t = Tanh(x) y = Softmax(t) }"
    path = write_model(tmp_path, graph)
    generator = np.random.default_rng(0)
    # More shapes than there are plans and variants kept.
    feeds = [{"x": generator.random((n, 2), np.float32)} for n in range(150)]
    feeds[::10] = [{"x": generator.random((3, 3 + n), np.float32)} for n in range(15)]
    expected = list(map(nncli.load(path, backends=backends, strict=False).run, feeds))
    network = nncli.load(path, backends=backends, strict=False)
    with ThreadPoolExecutor(8) as callers:
        np.testing.assert_equal(list(callers.map(network.run, feeds * 2)), expected * 2)


def test_a_future_gives_the_outputs_or_the_error():
    network, feeds = nncli.load(DIGITS_ONNX), {}
    futures = []
    for seed in range(6):
        feeds.update(images(seed))  # one dict for all the calls
        futures.append(network.run_async(feeds))
    assert isinstance(futures[0], Future)
    for seed, future in enumerate(futures):
        np.testing.assert_equal(future.result(PATIENCE), network.run(images(seed)))
    with pytest.raises(nncli.InputError, match="missing"):
        network.run_async({}).result(PATIENCE)


@pytest.mark.parametrize("backends", [("cpu",), ("reference",)])
@pytest.mark.parametrize("build", [append_digit, negated_digits, digits_read_back])
def test_each_stream_has_its_own_state(build, backends):
    network = network_of(build, backends)
    first, second = network.new_state(), network.new_state()
    for value in (1, 2, 3, 4):
        results = [
            network.run(digit(value + offset), state=state)
            for offset, state in enumerate([None, first, second])
        ]
        spellings = list(map(spelled, results))
        for outputs in results:
            outputs["y"][:] = 0  # the state must not be in there
    assert spellings == [1234, 2345, 3456]
    first.reset()
    assert spelled(network.run(digit(7), state=first)) == 7
    assert spelled(network.run(digit(7))) == 12347
    network.reset()
    assert spelled(network.run(digit(7))) == 7
    assert spelled(network.run(digit(7), state=second)) == 34567


def test_a_streaming_model_is_one_native_call(monkeypatch):
    network, y = network_of(negated_digits), np.zeros(2, np.float32)
    network.run(digit(1))
    network.run(digit(2))
    monkeypatch.delattr(loaded_network, "ordered_inputs")
    assert spelled(network.run(digit(3))) == 123
    network.run(digit(4), out={"y": y})
    assert y.tolist() == [-1234, -1234]


def test_a_state_fits_only_its_network():
    for state in (network_of(append_digit).new_state(), {}):
        with pytest.raises(nncli.InputError, match="new_state"):
            network_of(append_digit).run(digit(1), state=state)


def test_a_failed_run_leaves_the_state_alone():
    network = network_of(append_digit)
    network.run(digit(1))
    with pytest.raises(nncli.InputError):
        network.run(digit(2), out={"y": np.zeros(3, np.float32)})
    assert spelled(network.run(digit(3))) == 13


def test_threads_that_share_a_state_lose_no_run(hasty_switching):
    def count(net, x):
        total = net.add(layers.Binary(layers.Op.ADD), read(net), x)
        net.add_many(layers.AssignVariable("digits"), total)
        return total

    network = network_of(count)
    with ThreadPoolExecutor(4) as callers:
        totals = map(spelled, callers.map(network.run, [digit(1)] * 400))
        assert sorted(totals) == list(range(1, 401))


def test_asynchronous_runs_of_a_stream_keep_their_order(hasty_switching):
    network = network_of(negated_digits)
    states = [None, *(network.new_state() for _ in range(20))]
    for value in range(1, 8):
        last = [network.run_async(digit(value), state=state) for state in states]
    assert {spelled(future.result(PATIENCE)) for future in last} == {1234567}


class Gate:
    """A stateful network whose runs stop on meeting the digit 2, until they are released."""

    def __init__(self):
        self.reached, self.released = Event(), Event()
        wait = layers.Custom("Wait", (PAIR,), self._wait)
        self.network = network_of(lambda net, x: append_digit(net, net.add(wait, x)))

    def _wait(self, x):
        if x[0] == 2:
            self.reached.set()
            self.released.wait(PATIENCE)
        return x


def test_a_stream_goes_on_after_a_cancelled_or_failed_run():
    gate = Gate()
    futures = [gate.network.run_async(feeds) for feeds in (digit(2), digit(3), {}, digit(4))]
    assert futures[1].cancel()
    gate.released.set()
    assert isinstance(futures[2].exception(PATIENCE), nncli.InputError)
    assert spelled(futures[3].result(PATIENCE)) == 24


@forks
def test_a_child_forked_during_a_run_has_the_state_and_workers_of_its_own():
    gate = Gate()
    gate.network.run(digit(1))
    pending = gate.network.run_async(digit(2))
    assert gate.reached.wait(PATIENCE)

    def check():
        assert spelled(gate.network.run(digit(3))) == 13
        assert spelled(gate.network.run_async(digit(4)).result(PATIENCE)) == 134

    try:
        in_child(check)
    finally:
        gate.released.set()
    assert spelled(pending.result(PATIENCE)) == 12


@forks
def test_a_child_forked_among_busy_callers_gets_the_same_bits():
    network = nncli.load(DIGITS_ONNX, threads=2)
    feeds = {"image": np.random.default_rng(0).random((64, 1, 16, 16), np.float32)}
    expected = network.run(feeds)
    busy = [network.run_async(feeds) for _ in range(100)]
    in_child(lambda: np.testing.assert_equal(network.run_async(feeds).result(PATIENCE), expected))
    np.testing.assert_equal(busy[-1].result(PATIENCE), expected)


@forks
def test_a_child_draws_other_random_numbers(tmp_path):
    network = network_of(lambda net, x: net.add(Random(False, FLOAT32), ints([8])))
    in_child(lambda: np.save(tmp_path / "drawn.npy", network.run(digit(0))["y"]))
    assert not np.array_equal(np.load(tmp_path / "drawn.npy"), network.run(digit(0))["y"])


def test_waiting_runs_finish_before_python_exits():
    code = (
        "import time; from nncli.runtime.execution.workers import submit\n"
        "for n in range(4): submit(lambda n=n: time.sleep(0.02) or print(n), 'stream')"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=PATIENCE)
    assert (done.stdout.split(), done.stderr) == ([b"0", b"1", b"2", b"3"], b"")


def test_profile_measures_several_callers():
    arguments = ("profile", DIGITS_TFLITE, "--runs", 20)
    assert nncli_json(*arguments)["concurrency"] is None
    load = nncli_json(*arguments, "--concurrency", 3)["concurrency"]
    assert (load["callers"], load["runs"]) == (3, 60)
    times = load["latency_ms"]
    assert 0 < times["min"] <= times["median"] <= times["p99"] <= times["max"]
    assert 0 < load["runs_per_second"] <= 3e3 / times["min"]
    assert "With 2 callers at once" in commands.nncli(*arguments, "--concurrency", 2).stdout


def test_threads_that_first_meet_a_layer_together_all_find_its_workload():
    """Its module is imported on first use, so this needs a new process."""
    script = """
from concurrent.futures import ThreadPoolExecutor
from nncli.runtime.backends.reference.registry import has_workload
from nncli.runtime.network.layers.detection import NonMaxSuppression
import sys, time
family = "nncli.runtime.backends.reference.detection"
assert family not in sys.modules
sys.addaudithook(lambda event, _: event == "exec" and time.sleep(0.1))  # within the import
with ThreadPoolExecutor(1) as pool:
    first = pool.submit(has_workload, NonMaxSuppression)
    while family not in sys.modules:
        time.sleep(0.001)
    print({has_workload(NonMaxSuppression), first.result()})
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "{True}"
