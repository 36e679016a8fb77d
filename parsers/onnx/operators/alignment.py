"""Converts dynamic time warping, which gives Whisper's words their times."""

from ....runtime.network import Builder, Tensor, layers
from ....runtime.network.layers.alignment import DynamicTimeWarping
from ..registry import MICROSOFT, operator


@operator(MICROSOFT + "DynamicTimeWarping")
def dynamic_time_warping(net: Builder, costs: Tensor) -> Tensor:
    # A batch of one may come first. In the exporter's graph only a run tells whether it does.
    matrix = net.add(layers.Reshape(), costs, net.cut(net.shape_of(costs), 0, -2))
    return net.add(DynamicTimeWarping(), matrix)
