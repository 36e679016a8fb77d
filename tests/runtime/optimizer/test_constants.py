"""These tests cover constant folding, duplicate and identity elimination, and known branches."""

import numpy as np
import pytest

from nncli.runtime.network import (
    BOOL,
    FLOAT32,
    INT32,
    INT64,
    InputError,
    TensorInfo,
    constant,
    ints,
    layers,
)
from nncli.runtime.network.layers import Function
from support.random_graphs import run


def test_constants_fold(net):
    table = net.unary(Function.EXP, net.transpose(constant(net.random(20, 10)), (1, 0)))
    assert net.check(net.plus(net.feed(10, 20), table)) == ["Add"]


def test_a_huge_broadcast_is_not_expanded(net):
    filled = net.add(layers.Broadcast(), constant(2.0, FLOAT32), ints([1000, 1000]))
    assert net.check(filled) == ["Broadcast"]


def test_a_faulty_constant_is_left_for_the_run_to_report(net):
    rows = net.named("lookup").add(layers.Gather(), constant(net.random(3, 100)), ints([7]))
    assert net.optimize(rows) == ["Gather"]
    with pytest.raises(InputError, match="lookup"):
        run(net.optimized, [])


def test_equal_siblings_merge_and_unequal_ones_do_not(net):
    x = net.feed(2, 3)
    a, b, c = (net.unary(Function.EXP, net.plus(x, [1, 2, last])) for last in (3, 3, 4))
    assert net.check(a, b, c) == ["Add", "Exp", "Add", "Exp"]


def test_identity_layers_go(net):
    x = net.add(layers.Cast(FLOAT32), net.feed(1, 4, 4, 2, free=[0]))
    x = net.slice(net.pad_image(net.reshape(x, 0, 4, 4, 2), 0), 1, 0, 4)
    resize = layers.Resize((1, 2), layers.Interpolation.LINEAR, layers.Coordinates.HALF_PIXEL)
    x = net.add(resize, net.transpose(x, range(4)), None, ints([4, 4]))
    assert net.check(net.plus(0, net.times(x, [1, 1]))) == []


def test_layers_that_only_look_like_identities_stay(net):
    x = net.feed(3)
    shifted = net.add(layers.Pad(), x, ints([[1, -1]]))
    grown = net.times(x, np.ones((2, 3)))
    kinds = net.check(net.slice(x, 0, -1, -9, -1), shifted, grown, net.minus(0, x))
    assert sorted(kinds) == ["Linear", "Mul", "Pad", "Slice"]


@pytest.mark.parametrize(("start", "end", "gone"), [(2, 5, True), (0, 2, True), (1, 4, False)])
def test_a_slice_takes_a_part_out_of_a_concat(net, start, end, gone):
    whole = net.add(layers.Concat(-1), net.feed(4, 2), net.feed(4, 3))
    assert net.check(net.slice(whole, 1, start, end)) == ([] if gone else ["Concat", "Slice"])


def branch(net, function):
    inner = net.nested()
    x, factor = (inner.input(name, TensorInfo(FLOAT32, (100,))) for name in ("x", "factor"))
    scaled = inner.add(layers.Binary(layers.Op.MUL), x, inner.add(layers.Unary(function), factor))
    return inner.finish([scaled])


@pytest.mark.parametrize("condition", [True, False])
def test_a_known_branch_is_inlined(net, condition):
    layer = layers.If(branch(net, Function.EXP), branch(net, Function.SIN))
    result = net.add(layer, constant(condition), net.feed(100), net.feed(100))
    assert net.check(result) == ["Exp" if condition else "Sin", "Mul"]


def test_shared_branches_each_get_their_own_constants(net):
    layer = layers.If(branch(net, Function.EXP), branch(net, Function.SIN))
    condition, x = net.feed_array(np.array(False)), net.feed(100)
    results = [net.add(layer, condition, x, constant(net.random(100))) for _ in range(2)]
    assert net.check(*results) == ["If", "If"]
    assert [node.kind for node in net.optimized.walk()] == ["If", "Mul", "Mul"] * 2


def test_a_loop_binds_fixed_constants_but_not_carried_ones(net):
    body = net.nested()
    body.input("iteration", TensorInfo(INT64, ()))
    going = body.input("going", TensorInfo(BOOL, ()))
    total, step = (body.input(name, TensorInfo(INT32, ())) for name in ("total", "step"))
    twice = body.add(layers.Binary(layers.Op.ADD), step, step)
    total = body.add(layers.Binary(layers.Op.ADD), total, twice)
    loop = layers.Loop(body.finish([going, total]), carried=1)
    net.check(net.add(loop, ints(3), None, constant(1, INT32), constant(5, INT32)))
    assert net.results == [31]
    assert [node.kind for node in net.optimized.walk()] == ["Loop", "Add"]


def test_a_branch_with_an_effect_is_kept_without_readers(net):
    inner = net.nested()
    inner.add_many(layers.AssignVariable("state"), constant(1.0))
    effect, nothing = inner.finish([]), net.nested().finish([])
    condition = net.feed_array(np.array(True))
    net.add_many(layers.If(nothing, nothing), condition)
    net.add_many(layers.If(effect, nothing), condition)
    net.add_many(layers.If(effect, nothing), constant(True))
    assert net.optimize(condition) == ["If", "AssignVariable"]
