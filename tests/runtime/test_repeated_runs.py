"""The reference backend skips a shape rule that it has applied, but misses no fault for that."""

import numpy as np
import pytest

from nncli.runtime.backends import Call, create
from nncli.runtime.backends.reference import evaluate
from nncli.runtime.execution.compiled_graph import CompiledGraph
from nncli.runtime.network import Builder, InputError, Symbol, TensorInfo, layers
from nncli.runtime.options import Options


def runner(layer, *shapes):
    net = Builder(evaluate)
    inputs = [net.input(f"x{i}", TensorInfo(np.dtype("i8"), s)) for i, s in enumerate(shapes)]
    program = CompiledGraph(
        net.finish([net.add(layer, *inputs)]), [create("reference", Options(1))]
    )
    return lambda *lists: program.run(list(map(np.int64, lists)), Call({}))[0].tolist()


def test_other_shapes_are_checked_again():
    size = Symbol()
    add = runner(layers.Binary(layers.Op.ADD), (size,), (size,))
    assert [add([1, 2], [3, 4]) for _ in range(2)] == [[4, 6]] * 2
    for _ in range(2):
        with pytest.raises(InputError, match="broadcast"):
            add([1, 2], [3, 4, 5])


def test_values_that_give_a_shape_are_checked_again():
    reshape = runner(layers.Reshape(), (Symbol(),), (2,))
    assert reshape([1, 2], [2, 1]) == [[1], [2]]
    with pytest.raises(InputError, match="Reshape"):
        reshape([1, 2], [3, 1])


def test_indices_are_checked_again():
    gather = runner(layers.Gather(), (2,), (Symbol(),))
    assert gather([5, 6], [1]) == [6]
    with pytest.raises(InputError, match="out of range"):
        gather([5, 6], [2])
