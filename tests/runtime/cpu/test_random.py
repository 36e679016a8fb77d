"""Random numbers on the cpu backend."""

import math

import numpy as np
import pytest

import nncli
from nncli.runtime.backends.cpu.executor import instruction_sets
from support.commands import write_model

COUNT = 200_003
_ERF = np.vectorize(math.erf)
CUMULATIVE = {"Uniform": lambda x: x, "Normal": lambda x: (1 + _ERF(x / math.sqrt(2))) / 2}


def drawing(folder, kind, attributes="", threads=1):
    graph = f"() => (y) {{ y = Random{kind}<shape=[{COUNT}]{attributes}>() }}"
    network = nncli.load(write_model(folder, graph).read_bytes(), threads=threads, backends=["cpu"])
    return lambda: network.run({})["y"]


@pytest.mark.parametrize("dtype", [1, 11])
@pytest.mark.parametrize("kind", CUMULATIVE)
@pytest.mark.parametrize("isa", instruction_sets())
def test_draws_follow_their_distribution_and_are_unrelated(tmp_path, monkeypatch, isa, kind, dtype):
    monkeypatch.setenv("NNCLI_ISA", isa)
    draw = drawing(tmp_path, kind, f", seed=5.0, dtype={dtype}")
    first, second, noise = draw(), draw(), COUNT**-0.5
    assert np.abs(CUMULATIVE[kind](np.sort(first)) - np.arange(COUNT) / COUNT).max() < 2 * noise
    for other in (second, *(np.roll(first, lag) for lag in (1, 2, 8, 16, 64))):
        assert abs(np.corrcoef(first, other)[0, 1]) < 4 * noise


@pytest.mark.parametrize("kind", CUMULATIVE)
def test_a_seed_repeats_on_any_number_of_threads_and_no_seed_does_not(tmp_path, kind):
    one, three = (drawing(tmp_path, kind, ", seed=5.0", threads) for threads in (1, 3))
    np.testing.assert_array_equal([one(), one()], [three(), three()])
    assert (drawing(tmp_path, kind)() != drawing(tmp_path, kind)()).mean() > 0.99
