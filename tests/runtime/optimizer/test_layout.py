"""Layout propagation and the rules for reshapes leave few Transposes, and never add to them."""

import numpy as np
import pytest

from nncli.runtime.network import FLOAT32, TensorInfo, constant, ints, layers
from nncli.runtime.network.layers import Coordinates, Function, Interpolation
from support.optimizing import TO_FIRST, TO_LAST
from support.random_graphs import run

UPSAMPLE = layers.Resize((2, 3), Interpolation.LINEAR, Coordinates.HALF_PIXEL)
BETWEEN = {
    "constant": lambda net, x: net.binary(layers.Op.PRELU, x, net.random(4, 1, 1)),
    "shortcut": lambda net, x: net.plus(x, net.conv_first(x, pad=1)),
    "gate": lambda net, x: net.times(x, net.conv_first(net.mean(x, 2, 3), kernel=1)),
    "concat": lambda net, x: net.add(layers.Concat(1), x, net.unary(Function.TANH, x)),
    "split": lambda net, x: net.times(*net.add_many(layers.Split(-3, 2), x)),
    "pad": lambda net, x: net.add(layers.Pad(), x, ints([[0, 0], [1, 0], [0, 2], [3, 0]])),
    "slice": lambda net, x: net.add(layers.Slice(), x, ints([0, 1, 1]), ints([9, 3, 9])),
    "gather": lambda net, x: net.add(layers.Gather(1), x, ints([2, 0])),
    "resize": lambda net, x: net.add(UPSAMPLE, x, constant([2, 3], FLOAT32)),
    "softmax": lambda net, x: net.add(layers.Softmax(1), x),
    "norm": lambda net, x: net.add(layers.Normalize((2, 3), 0.1), x, constant(net.random(4, 1, 1))),
    "cast": lambda net, x: net.add(layers.Cast(FLOAT32), net.add(layers.Cast(np.dtype("f8")), x)),
}


@pytest.mark.parametrize("free", [(), (0, 2, 3)])
@pytest.mark.parametrize("between", BETWEEN.values(), ids=BETWEEN)
def test_a_cnn_keeps_only_the_transpose_of_its_input(net, between, free):
    x = between(net, net.conv_first(net.feed(2, 3, 8, 9, free=free)))
    pooled = net.mean(net.conv_first(x), 2, 3)
    kinds = net.check(net.dense(net.add(layers.Flatten(1), pooled)))
    assert kinds.count("Transpose") == 1
    assert kinds[0] == "Transpose"


def test_an_output_in_the_middle_keeps_its_layout(net):
    middle = net.relu(net.conv_first(net.feed(1, 3, 8, 8)))
    kinds = net.check(middle, net.mean(net.conv_first(middle), 2, 3, keep=False))
    assert sorted(kinds) == ["Conv", "Conv", "ReduceMean", "Transpose", "Transpose"]


def test_one_transpose_is_not_traded_for_several(net):
    parts = net.add_many(layers.Split(0, 3), net.transpose(net.feed(4, 6), (1, 0)))
    assert net.check(*parts) == ["Transpose", "Split"]


def test_a_softmax_stays_on_the_last_axis(net):
    x = net.add(layers.Softmax(-1), net.transpose(net.feed(4, 6), (1, 0)))
    assert net.check(x) == ["Transpose", "Softmax"]


def test_reading_a_shape_keeps_no_transpose_alive(net):
    x = net.conv_first(net.feed(1, 3, 8, 9, free=[2, 3]))
    kinds = net.check(net.add(layers.ShapeOf(), x), net.transpose(x, TO_LAST))
    assert kinds.count("Transpose") == 1


def test_moving_axes_of_size_one_is_a_reshape(net):
    assert net.check(net.transpose(net.feed(2, 1, 1, 5, free=[0]), TO_FIRST)) == ["Reshape"]


def test_transposes_cancel_across_a_reshape(net):
    x = net.reshape(net.transpose(net.feed(2, 3, 4, 5), TO_FIRST), 2, 5, 12)
    assert net.check(net.transpose(x, (0, 2, 1))) == ["Reshape"]


def test_transposes_merge_when_only_the_second_can_cross_the_reshape(net):
    x = net.reshape(net.transpose(net.feed(2, 3, 4), (1, 0, 2)), 6, 4)
    assert net.check(net.transpose(x, (1, 0))) == ["Transpose", "Reshape"]


def test_a_flattened_image_reorders_the_weights(net):
    x = net.reshape(net.transpose(net.feed(2, 3, 4, 5), TO_FIRST), 2, 60)
    assert net.check(net.dense(x)) == ["Reshape", "FullyConnected"]


def test_a_computed_target_becomes_constant_and_serves_any_size(net):
    x = net.feed(2, 5, 12, free=[0, 1])
    sizes = net.slice(net.add(layers.ShapeOf(), x), 0, 0, 2)
    heads = net.add(layers.Reshape(), x, net.add(layers.Concat(0), sizes, ints([3, 4])))
    assert net.check(heads) == ["Reshape"]
    assert run(net.optimized, [net.random(0, 7, 12)])[0].shape == (0, 7, 3, 4)


def test_a_target_with_swapped_sizes_stays_computed(net):
    x = net.feed(2, 5, free=[0, 1])
    swapped = net.add(layers.Gather(), net.add(layers.ShapeOf(), x), ints([1, 0]))
    assert net.check(net.add(layers.Reshape(), x, swapped)) == ["Shape", "Gather", "Reshape"]


def test_a_reshape_gives_way_to_a_bias_and_an_activation(net):
    x = net.reshape(net.conv(net.feed(2, 5, 1, 3), kernel=1), 2, 5, 4)
    x = net.reshape(net.relu(net.plus(x, net.random(1, 1, 4))), 2, 5, 1, 4)
    assert net.check(x) == ["Conv"]


def test_a_reshape_that_changes_the_rows_stays_before_a_bias(net):
    x = net.reshape(net.dense(net.feed(4, 3)), 8, 3)
    assert net.check(net.plus(x, net.random(3))) == ["FullyConnected", "Reshape", "Add"]


def test_a_transpose_of_an_input_of_unknown_rank_cancels(net):
    net.feeds.append(net.random(2, 3))
    x = net.transpose(net.input("x", TensorInfo(FLOAT32, None)), (1, 0))
    assert "Transpose" not in net.check(net.transpose(net.relu(x), (1, 0)))


def test_joining_free_axes_around_a_transpose_goes(net):
    x = net.feed(2, 3, 5, 4, free=[0, 1, 2])

    def reshaped(tensor, *axes):
        sizes = net.add(layers.Gather(), net.add(layers.ShapeOf(), x), ints(axes))
        target = sizes if len(axes) == 4 else net.add(layers.Concat(0), ints([-1]), sizes)
        return net.add(layers.Reshape(), tensor, target)

    keys = reshaped(net.transpose(reshaped(x, 2, 3), (0, 2, 1)), 0, 1, 3, 2)
    assert net.check(keys) == ["Transpose"]
