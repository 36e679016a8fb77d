"""Converts dynamic time warping, which gives Whisper's words their times."""

from ....runtime.network import Builder, Tensor
from ....runtime.network.layers.alignment import DynamicTimeWarping
from ..registry import MICROSOFT, operator


@operator(MICROSOFT + "DynamicTimeWarping")
def dynamic_time_warping(net: Builder, costs: Tensor) -> Tensor:
    return net.add(DynamicTimeWarping(), net.squeeze(costs, 0) if costs.rank == 3 else costs)
