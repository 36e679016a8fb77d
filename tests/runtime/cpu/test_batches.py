"""A batch that runs in parts gives what it gives whole, and little of it is computed twice."""

import numpy as np
import pytest

import nncli
from nncli.runtime.backends.cpu import segment
from nncli.runtime.backends.cpu.planning.batches import split_batch
from nncli.runtime.network.tape import untraced
from support.commands import write_model

WIDTH = 4096
CONSTANTS = """<int64 one = {1}, int64[1] a0 = {0}, int64[1] a1 = {1}, int64[1] a2 = {2},
    int64[1] last = {-1}, int64[1] before = {-99},
    int64[2, 1] picks = {2, 0}, int64[6] shuffle = {5, 4, 3, 2, 1, 0},
    int64[3] folded = {-1, 3, 4096}>"""
# It leaves the batch on the second axis of t.
UNPACK = "s = Sin(x)\n t = Transpose<perm=[1, 0, 2]>(s)\n"
PACK = "\n y = Transpose<perm=[1, 0, 2]>(u)"


@pytest.fixture
def parts_of(tmp_path, monkeypatch):
    def run(body, count):
        found = []

        def recording(*arguments):
            parts = split_batch(*arguments)
            found.append(parts and untraced(parts.size))
            return parts

        monkeypatch.setattr(segment, "split_batch", recording)
        graph = f"(float[n, 3, {WIDTH}] x) => (y) {CONSTANTS} {{ {body} }}"
        path = write_model(tmp_path, graph)
        feeds = {"x": np.random.default_rng(0).normal(size=(count, 3, WIDTH)).astype(np.float32)}
        result = nncli.load(path, threads=1, backends=["cpu"]).run(feeds)["y"]
        expected = nncli.load(path, backends=["reference"]).run(feeds)["y"]
        np.testing.assert_allclose(result, expected, atol=1e-5)
        return found[-1]

    return run


@pytest.mark.parametrize(
    "body",
    [
        "g = Gather(t, one)\n y = Cos(g)",
        "g = Gather(t, picks)\n y = Transpose<perm=[2, 0, 1, 3]>(g)",
        "g = Gather<axis=2>(t, picks)\n y = Transpose<perm=[1, 0, 2, 3]>(g)",
        "c = Slice(t, a1, a2, a0)\n q = Squeeze(c, a0)\n y = Cos(q)",
        "a, b, c = Split<num_outputs=3>(t)\n q = Squeeze(c, a0)\n y = Cos(q)",
    ],
)
def test_the_batch_is_followed_to_another_axis(parts_of, body):
    assert parts_of(UNPACK + body, 6) == 3


@pytest.mark.parametrize(
    "body",
    [
        "y = Identity(t)",
        "u = Gather<axis=1>(t, shuffle)" + PACK,
        "u = Slice(t, last, before, a1, last)" + PACK,
        "u = Softmax<axis=1>(t)" + PACK,
        "y = Reshape(t, folded)",
    ],
)
def test_a_batch_that_mixes_on_another_axis_stays_whole(parts_of, body):
    assert parts_of(UNPACK + body, 6) is None


@pytest.mark.parametrize(("count", "size"), [(6, 3), (7, 1), (8, 4), (10, 5), (99, 5)])
def test_the_parts_nearly_divide_the_batch(parts_of, count, size):
    assert parts_of("y = Sin(x)", count) == size
