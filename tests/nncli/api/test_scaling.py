"""Work and memory grow with the model, and are given back with it. Nothing here is timed."""

import gc
import os
import runpy
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest

import nncli
from nncli.runtime.optimizer import editor
from support.commands import DIGITS_ONNX, DIGITS_TFLITE, ROOT
from support.work import lines_run

SCALING = runpy.run_path(str(ROOT / "benchmarks" / "scaling.py"))
load_and_run = SCALING["load_and_run"]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@pytest.mark.parametrize("name", SCALING["GRAPHS"])
def test_the_work_of_loading_is_linear(tmp_path, name):
    work = {}
    for layers in (8, 300, 900):  # the first only imports
        path = tmp_path / f"{layers}.onnx"
        SCALING["write_onnx"](path, SCALING["GRAPHS"][name](layers))
        work[layers] = lines_run(load_and_run, path)
    assert work[900] < 3.1 * work[300]


@pytest.fixture
def external(tmp_path):
    """Its Gemms have a factor, which the optimizer likes to fold into their weights."""
    path = tmp_path / "model.onnx"
    return path, SCALING["write_external"](path, 2**22, 512, "Gemm")


@pytest.fixture
def array_bytes():
    """What NumPy holds, with nothing left to the cycle collector."""
    arrays = [tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)]
    gc.disable()
    tracemalloc.start()
    yield lambda: sum(one.size for one in tracemalloc.take_snapshot().filter_traces(arrays).traces)
    tracemalloc.stop()
    gc.enable()


@on_linux
def test_large_weights_are_held_once(external, array_bytes, monkeypatch):
    path, size = external
    feeds = {"0": np.ones((1, 512), np.float32)}
    expected = nncli.load(path).run(feeds)["4"]
    monkeypatch.setattr(editor, "_MOST_STORED_BYTES_TO_COPY", size // 2)
    network = nncli.load(path)
    np.testing.assert_allclose(network.run(feeds)["4"], expected, atol=1e-6)
    assert size < array_bytes() < 1.1 * size
    assert str(path.parent) not in Path("/proc/self/maps").read_text()


def test_weights_are_freed_with_their_network(external, array_bytes):
    path, size = external
    onnx.save(onnx.load(path), path)
    load_and_run(path)
    assert array_bytes() < 0.01 * size


@on_linux
@pytest.mark.parametrize("path", [DIGITS_ONNX, DIGITS_TFLITE])
def test_reloading_leaks_nothing(path):
    def held_after(loads):
        for _ in range(loads):
            load_and_run(path, threads=2)
        gc.collect()
        return [len(os.listdir(f"/proc/self/{kind}")) for kind in ("task", "fd")], len(
            gc.get_objects()
        )

    (resources, objects), (later_resources, later_objects) = held_after(3), held_after(30)
    assert all(np.less_equal(later_resources, resources))
    assert later_objects - objects < 30
