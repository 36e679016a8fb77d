"""Plans, arenas, threads and the quick call."""

import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import nncli
from nncli.runtime import optimizer
from nncli.runtime.backends import Call, planning
from nncli.runtime.backends.cpu.formats import packing
from nncli.runtime.execution.loaded_network import LoadedNetwork
from nncli.runtime.memory.layout import lay_out
from nncli.runtime.network import (
    FLOAT32,
    INT64,
    Model,
    Quantization,
    Symbol,
    TensorInfo,
    constant,
    ints,
    layers,
)
from nncli.runtime.options import Options

WEIGHTS = np.random.default_rng(0).normal(size=(24, 3, 3, 24)).astype(np.float32) / 15


def load(build, info, threads=1, backends=("cpu",)):
    def parse(net):
        return Model(net.finish([build(net, net.input("x", info))]), "test", ["x"], ["y"])

    return nncli.Network(LoadedNetwork(parse, Options(threads, backends)))


def convolutions(net, x):
    for _ in range(3):
        window = layers.Window((1, 1), (1, 1), layers.Same.UPPER)
        x = net.add(layers.Conv(window), x, constant(WEIGHTS))
    batch = net.add(layers.Gather(), net.add(layers.ShapeOf(), x), ints([0]))
    return net.add(layers.Reshape(), x, net.add(layers.Concat(0), batch, ints([-1, 12])))


def cnn(**options):
    return load(convolutions, TensorInfo(FLOAT32, (Symbol(), 40, 40, 24)), **options)


def images(batch, seed=0):
    return {"x": np.random.default_rng(seed).normal(size=(batch, 40, 40, 24)).astype(np.float32)}


def test_a_new_batch_size_is_neither_optimized_nor_packed_again(monkeypatch):
    network, expected = cnn(), cnn(backends=("reference",)).run(images(3))["y"]
    network.run(images(1))
    monkeypatch.delattr(optimizer, "optimize")
    monkeypatch.delattr(packing, "aligned_zeros")
    np.testing.assert_allclose(network.run(images(3))["y"], expected, atol=1e-4)


def test_sizes_that_contradict_the_model_still_run():
    x = images(1)["x"][:, :7, :9]
    expected = cnn(backends=("reference",)).run({"x": x})["y"]
    np.testing.assert_allclose(cnn().run({"x": x})["y"], expected, atol=1e-4)


def test_plans_are_bounded(monkeypatch):
    monkeypatch.setattr(planning, "_KEPT_PLANS", 3)
    network = cnn()
    for batch in range(1, 7):
        assert len(network.run(images(batch))["y"]) == batch
    assert len(network._loaded.program.sole_executable._plans) == 3


def test_a_repeated_call_sees_new_data_and_any_layout():
    network, (first, second) = cnn(), (images(1, seed)["x"] for seed in (1, 2))
    earlier = network.run({"x": first})["y"]
    kept, expected = earlier.copy(), cnn().run({"x": second})["y"]
    for same in (second, np.asfortranarray(second), second.astype(">f4"), second.astype(float)):
        np.testing.assert_array_equal(network.run({"x": same})["y"], expected)
    np.testing.assert_array_equal(earlier, kept)
    with pytest.raises(nncli.InputError, match="no input 'z'"):
        network.run({"z": second})


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_an_output_never_shares_memory_with_an_input(backend):
    network = load(
        lambda net, x: net.add(layers.Reshape(), x, ints([2, 2])),
        TensorInfo(FLOAT32, (4,)),
        backends=(backend,),
    )
    x = np.ones(4, np.float32)
    assert not any(np.shares_memory(network.run({"x": x})["y"], x) for _ in range(2))


def test_an_index_out_of_range_is_refused_by_the_kernel():
    table = constant(np.arange(200, dtype=np.float32).reshape(100, 2))
    network = load(lambda net, x: net.add(layers.Gather(), table, x), TensorInfo(INT64, (2,)))
    assert network.run({"x": np.array([-100, 99])})["y"].tolist() == [[0, 1], [198, 199]]
    for index in (100, -101, 2**62):
        with pytest.raises(nncli.InputError, match=r"Gather.*out of range"):
            network.run({"x": np.array([0, index])})


def test_empty_tensors_flow_through():
    total = load(
        lambda net, x: net.add(layers.Reduce(layers.Reduction.SUM), x, ints([0])),
        TensorInfo(FLOAT32, (Symbol(), 3)),
    )
    assert total.run({"x": np.zeros((0, 3), np.float32)})["y"].tolist() == [0, 0, 0]
    assert cnn().run(images(0))["y"].size == 0


def test_concurrent_callers_get_the_bits_of_single_calls():
    network, feeds = cnn(threads=2), [images(1 + seed % 2, seed) for seed in range(6)]
    expected = [network.run(one)["y"] for one in feeds]
    with ThreadPoolExecutor(6) as callers:
        for index, result in enumerate(callers.map(network.run, feeds * 20)):
            np.testing.assert_array_equal(result["y"], expected[index % 6])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows does not fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_network_survives_fork():
    network = cnn(threads=2)
    expected = network.run(images(2))["y"]
    if not (child := os.fork()):
        same = np.array_equal(network.run(images(2))["y"], expected)
        del network
        os._exit(0 if same else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_the_callers_denormal_mode_is_restored():
    cnn().run(images(1))
    assert np.float32(1e-38) / np.float32(100) > 0


def test_an_unknown_instruction_set_is_named(monkeypatch):
    monkeypatch.setenv("NNCLI_ISA", "mmx")
    with pytest.raises(nncli.InputError, match=r"'mmx'.*portable"):
        cnn()


def test_a_large_batch_runs_in_parts_in_the_memory_of_one():
    network, calls = cnn(), [Call({}, []), Call({}, [])]
    network._loaded.run(images(1), call=calls[0])
    whole = network._loaded.run(images(7), call=calls[1])["y"]
    alone = [network.run({"x": image[None]})["y"] for image in images(7)["x"]]
    np.testing.assert_array_equal(whole, np.concatenate(alone))
    assert calls[1].arenas == calls[0].arenas
    assert calls[1].timings[0].macs == 7 * calls[0].timings[0].macs


@pytest.mark.parametrize("mixes", [False, True])
def test_a_batch_is_split_only_if_its_items_stay_apart(mixes):
    def build(net, x):
        return net.add(layers.Softmax(0 if mixes else 1), x)

    info = TensorInfo(FLOAT32, (Symbol(), 1000))
    feeds = {"x": np.random.default_rng(0).normal(size=(331, 1000)).astype(np.float32)}
    expected = load(build, info, backends=("reference",)).run(feeds)["y"]
    np.testing.assert_allclose(load(build, info).run(feeds)["y"], expected, 1e-5)


@pytest.mark.parametrize(("reach", "bits"), [(8, 4), (128, 8)])
def test_large_quantized_weights_of_a_float_gemm_stay_quantized(reach, bits):
    stored = np.random.default_rng(0).integers(-reach, reach, (512, 512), np.int8)
    weights = constant(stored, None, Quantization.of(np.full((512, 16), 0.01), 0, 1, 32))
    network = load(
        lambda net, x: net.add(layers.FullyConnected(), x, weights), TensorInfo(FLOAT32, (1, 512))
    )
    scales_and_bias = 4 * 512 * (16 + 1)
    assert network._loaded.program.weight_bytes == stored.size * bits // 8 + scales_and_bias


def test_the_arena_holds_no_more_than_is_alive():
    call = Call({}, [])
    cnn()._loaded.run(images(1), call=call)
    assert call.arenas["cpu"] <= 1.1 * max(sum(alive.values()) for alive in call.live_bytes)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("count", [150, 1500])
def test_buffers_that_are_alive_together_never_overlap(seed, count):
    rows = np.random.default_rng(seed).integers([1, 0, 0], [5000, 200, 70], (count, 3)).tolist()
    blocks = [
        SimpleNamespace(size=size, first=first, last=first + life) for size, first, life in rows
    ]
    offsets, total = lay_out(blocks)
    most_alive = 0
    for step in range(270):
        spans = sorted(
            (at, at + b.size)
            for at, b in zip(offsets, blocks, strict=True)
            if b.first <= step <= b.last
        )
        edges = [edge for span in spans for edge in span] + [total]
        assert edges == sorted(edges)
        most_alive = max(most_alive, sum(end - start for start, end in spans))
    assert total < 1.3 * most_alive
