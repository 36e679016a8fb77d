"""Packing gives the documented layout, whatever copies the weights and wherever they lie."""

import numpy as np
import pytest

from nncli.runtime.backends.cpu.executor import Machine
from nncli.runtime.backends.cpu.formats import copying, packing
from nncli.runtime.memory.layout import ALIGNMENT
from nncli.runtime.memory.owners import address_of, is_mapped
from nncli.runtime.network.pages import empty_like
from support.each_set import SETS, before_guard_page

RANDOM = np.random.default_rng(0)
LAYOUTS = {
    "dense": before_guard_page,
    "transposed": lambda x: before_guard_page(x.T).T,
    "with gaps": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
}


@pytest.fixture(params=SETS)
def machine(request, monkeypatch):
    """Have the kernel copy even the smallest matrix, on three threads."""
    monkeypatch.setenv("NNCLI_ISA", request.param)
    monkeypatch.setattr(copying, "_FEWEST_PLANNED", 1)
    machine = Machine(3)
    machine.cycles_to_share = 1
    return machine


def in_panels(matrix, vectors, lanes):
    padded = np.pad(matrix, [(0, -len(matrix) % lanes), (0, 0)])
    starts = range(0, len(padded), vectors * lanes)
    return np.concatenate([padded[at : at + vectors * lanes].T.ravel() for at in starts])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.int64])
def test_a_matrix_becomes_panels(machine, layout, dtype):
    for shape in (1, 1), (1, 50), (3, 2), (64, 1), (67, 33), (128, 48), (203, 17):
        matrix = LAYOUTS[layout](RANDOM.integers(-999, 999, shape).astype(dtype))
        data, _, vectors = packing.pack_floats(matrix, machine)
        np.testing.assert_array_equal(data, in_panels(matrix, vectors, machine.lanes))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_transform_is_applied_along_the_taps(machine, layout):
    for shape in (1, 3, 1), (67, 9, 12), (130, 5, 17), (64, 3, 32):
        weights = LAYOUTS[layout](RANDOM.integers(-9, 9, shape).astype(np.float32))
        transform = RANDOM.integers(-9, 9, (8, shape[1])).astype(np.float32)
        data, _, vectors = packing.pack_transformed(weights, transform, machine)
        matrix = (transform @ weights).reshape(len(weights), -1)
        np.testing.assert_array_equal(data, in_panels(matrix, vectors, machine.lanes))


@pytest.mark.parametrize("count", [5, 2**19, 2**20 + 3])
def test_packed_memory_is_aligned_zeros_and_no_file(count):
    data = packing.aligned_zeros(count, np.float32)
    assert data.shape == (count,) and not data.any()
    assert address_of(data) % ALIGNMENT == 0 and not is_mapped(data)


@pytest.mark.parametrize("filters", [2, 1024])
def test_a_new_array_keeps_the_order_of_axes(filters):
    weights = np.zeros((filters, 128, 3, 3), np.float32).transpose(0, 2, 3, 1)
    made = empty_like(weights, weights.dtype)
    assert (made.shape, made.strides) == (weights.shape, weights.strides)
