"""Ctrl-C stops a run, and the network goes on working."""

import gc
import signal
import threading
from itertools import pairwise

import numpy as np
import pytest
from onnx.helper import make_node

import nncli
from support.commands import write_model
from support.onnx_models import make_model, normal, save

UNWRITTEN = -7


@pytest.fixture
def press_ctrl_c():
    """Press Ctrl-C soon after the call, so that a run is under way."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.05, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
    gc.collect()  # Python drops a KeyboardInterrupt that arrives within a finalizer
    yield timer.start
    timer.cancel()
    signal.signal(signal.SIGINT, before)


def many_layers(length):
    names = ["x", *map(str, range(400)), "y"]
    nodes = [make_node("Softmax", [a], [b]) for a, b in pairwise(names)]
    return nodes, {}, (length, 1024)


def one_step(length):
    pool = make_node("MaxPool", ["x"], ["p"], kernel_shape=[length, 1], auto_pad="SAME_UPPER")
    return [pool, make_node("Sin", ["p"], ["y"])], {}, (1, 1, length, 256)


def recurrent(length):
    lstm = make_node("LSTM", ["x", "w", "r"], ["s"], hidden_size=512)
    constants = {"w": normal(1, 2048, 1), "r": normal(1, 2048, 512)}
    return [lstm, make_node("Sin", ["s"], ["y"])], constants, (length, 1, 1)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("case", [many_layers, one_step, recurrent])
def test_a_native_run_stops_before_its_last_layer(tmp_path, press_ctrl_c, case, threads):
    """Each run would take seconds, and Python alone would notice the signal only afterwards."""
    nodes, constants, shape = case(20_000)
    x = np.zeros(shape, np.float32)
    path = save(make_model(nodes, {"x": x}, ["y"], constants, shapes="free"), tmp_path)
    network, small = nncli.load(path, threads=threads), normal(*case(3)[2])
    expected = network.run({"x": small})["y"]
    y = np.zeros([20_000 if size == 3 else size for size in expected.shape], np.float32)
    y.flat[-1] = UNWRITTEN
    with pytest.raises(KeyboardInterrupt):
        press_ctrl_c()
        network.run({"x": x}, out={"y": y})
    assert y.flat[-1] == UNWRITTEN
    np.testing.assert_array_equal(network.run({"x": small})["y"], expected)


def test_a_loop_stops(tmp_path, press_ctrl_c):
    graph = """(float x, int64 n) => (y) { y = Loop(n, , x) <body = flip (int64 i, bool c, float a)
        => (bool d, float b) { d = Identity(c)\n b = Neg(a) }> }"""
    network = nncli.load(write_model(tmp_path, graph), limits={"loop_turns": 2**40})
    with pytest.raises(KeyboardInterrupt):
        press_ctrl_c()
        network.run({"x": 1, "n": 2**40})
    assert network.run({"x": 1, "n": 3})["y"] == -1
