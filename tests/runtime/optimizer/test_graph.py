"""Every rewrite keeps the nodes' sources and the order of effects, and frees what it replaces."""

import weakref

import numpy as np

from nncli.runtime.network import FLOAT32, TensorInfo, constant, ints, layers
from nncli.runtime.network.layers import Function
from support.optimizing import window


def test_a_fusion_keeps_every_source_with_the_main_one_first(net):
    x = net.named("pad").pad_image(net.feed(1, 5, 5, 3), 1)
    x = net.named("conv").conv(x)
    x = net.named("scale").times(x, net.random(4))
    x = net.named("relu").relu(x)
    x.name = "features"
    assert net.check(x) == ["Conv"]
    names = [source.name for source in net.node("Conv").sources]
    assert names[0] == "conv"
    assert sorted(names) == ["conv", "pad", "relu", "scale"]
    assert net.optimized.outputs[0].name == "features"


def test_a_sunk_transpose_lends_its_source_to_no_neighbour(net):
    x = net.named("conv").conv_first(net.feed(1, 3, 6, 6))
    x = net.named("tanh").unary(Function.TANH, x)
    x.name = "channels first"
    net.check(net.named("next").conv_first(x))
    assert [source.name for source in net.node("Tanh").sources] == ["tanh"]
    assert net.node("Tanh").output.name == ""


def test_replaced_weights_are_freed_at_once(net):
    weights = net.random(4, 3, 3, 3)
    watcher = weakref.ref(weights)
    x = net.add(layers.Conv(window()), net.feed(1, 5, 5, 3), constant(weights))
    del weights
    assert net.optimize(net.times(x, net.random(4))) == ["Conv"]
    assert watcher() is None


def test_transposed_weights_are_not_copied(net):
    weights = net.random(30, 20)
    net.check(net.add(layers.MatMul(), net.feed(2, 30), constant(weights)))
    assert np.shares_memory(net.node("FullyConnected").inputs[1].value, weights)


def test_dead_layers_go_but_effects_and_foreign_layers_stay_in_order(net):
    x = net.feed(3)
    net.unary(Function.EXP, x)
    before = net.add(layers.ReadVariable("state", x.info), x)
    net.add_many(layers.AssignVariable("state"), net.unary(Function.SIN, x))
    after = net.add(layers.ReadVariable("state", x.info), x)
    net.add(layers.Unsupported("Mystery", (x.info,), "it is unknown"), constant(net.random(3)))
    kinds = net.optimize(net.minus(after, before))
    assert kinds == ["ReadVariable", "Sin", "AssignVariable", "ReadVariable", "Mystery", "Sub"]


def test_shapes_are_inferred_again_after_folding(net):
    target = net.slice(constant(np.arange(1, 101)), 0, 0, 100)
    x = net.add(layers.Reshape(), net.feed(6), net.slice(target, 0, 1, 3))
    x = net.unary(Function.EXP, x)
    assert x.shape != (2, 3)
    assert net.check(x, net.add(layers.ShapeOf(), x)) == ["Reshape", "Exp"]
    assert net.optimized.outputs[0].shape == (2, 3)


def test_tensors_of_unknown_rank_pass_through(net):
    net.feeds.append(net.random(2, 3))
    x = net.input("x", TensorInfo(FLOAT32, None))
    y = net.plus(net.times(net.relu(x), [[[1.0]]]), [1.0, 2.0, 3.0])
    y = net.add(layers.Squeeze(), y, ints([0]))
    assert net.check(net.transpose(net.transpose(y, (1, 0)), (1, 0)))[-1] == "Squeeze"
