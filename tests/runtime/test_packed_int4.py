"""Int4 weights take 4 bits each in memory, and still read as the array that the file holds."""

import gc
import pickle
import tracemalloc

import numpy as np
import pytest

import nncli
from nncli.runtime.network.packed import PackedInt4
from support.onnx_models import MICROSOFT, Fixed, codes, normal, run_peer, save, single_node


@pytest.mark.parametrize(("low", "high"), [(-8, 8), (0, 16)])
def test_packed_weights_are_read_back_on_request(low, high):
    array = np.random.default_rng(0).integers(low, high, (9, 21), np.int8)
    packed = PackedInt4.of(array)
    np.testing.assert_array_equal(packed.array(), array)
    np.testing.assert_array_equal(packed.rows(slice(2, 5)), array[2:5])
    assert (packed.shape, packed.nbytes) == ((9, 21), 94)
    assert PackedInt4.of(array + 1) is None


def n_bits(columns, depth, level, zeros=False):
    blocks = -(-depth // 32)
    weights = Fixed(codes(np.uint8, columns, blocks, 16)), Fixed(normal(columns, blocks) / 64)
    zero_points = [Fixed(codes(np.uint8, columns, -(-blocks // 2)))] if zeros else []
    inputs = normal(3, depth), *weights, *zero_points
    sizes = {"K": depth, "N": columns, "bits": 4, "block_size": 32}
    return single_node("MatMulNBits", *inputs, domain=MICROSOFT, accuracy_level=level, **sizes)


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize(("columns", "depth"), [(1001, 200), (13, 10_244), (5000, 256)])
def test_the_packed_copy_still_gives_the_stored_integers(tmp_path, columns, depth, level, zeros):
    model, feeds = n_bits(columns, depth, level, zeros)
    path = save(model, tmp_path)
    network, (wanted,) = nncli.load(path, backends=["cpu"]), run_peer(model, feeds)
    for one in (network, pickle.loads(pickle.dumps(network))):
        assert np.linalg.norm(one.run(feeds)["out0"] - wanted) < 1e-3 * np.linalg.norm(wanted)
    (node,) = network._loaded.model.graph.nodes
    pairs = codes(np.uint8, columns, -(-depth // 32), 16).reshape(columns, -1)
    stored = np.stack([pairs & 15, pairs >> 4], -1).reshape(columns, -1)[:, :depth]
    np.testing.assert_array_equal(np.asarray(node.operands[1].value), stored)


@pytest.mark.parametrize("level", [0, 4])
def test_there_is_one_copy_in_memory(tmp_path, level):
    path = save(n_bits(4096, 2048, level)[0], tmp_path)
    nncli.load(path)  # which imports what it needs
    tracemalloc.start()
    network = nncli.load(path)
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert network and held < 1.3 * path.stat().st_size
