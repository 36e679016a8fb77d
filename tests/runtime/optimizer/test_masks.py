"""A Broadcast sinks below the elementwise layers that read it."""

from nncli.runtime.network import ints, layers
from nncli.runtime.network.layers import Function


def test_a_mask_is_computed_before_it_is_expanded(net):
    mask = net.add(layers.Broadcast(), net.feed(2, 1, 5), ints([2, 5, 5]))
    scores = net.plus(net.feed(2, 5, 5), net.unary(Function.EXP, mask))
    assert net.check(scores) == ["Exp", "Add"]


def test_an_expansion_that_gives_the_result_its_shape_stays(net):
    wide = net.add(layers.Broadcast(), net.feed(5), ints([3, 5]))
    assert net.check(net.plus(net.feed(5), wide)) == ["Broadcast", "Add"]
