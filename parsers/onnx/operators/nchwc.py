"""Converts the operators of ONNX Runtime's blocked layout, NCHWc, which it saves by default on x86.

Here a blocked tensor is an ordinary channels-first one, padded with zeros to a whole number of
blocks of channels. The attribute `block` is not in the file: `blocked_layout.py` infers it.
"""

from collections.abc import Sequence
from typing import Any

from ....runtime.network import FLOAT32, Builder, Tensor, constant, ints
from ...unsupported import UnsupportedFormError
from ..blocked_layout import NCHWC, unblocked
from ..registry import CONVERTERS, operator
from . import convolution
from .movement import pad
from .resize import resize

for _name in ("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool"):
    CONVERTERS[NCHWC + _name] = CONVERTERS[_name]


@operator(NCHWC + "ReorderInput")
def reorder_input(net: Builder, x: Tensor, *, block: int, channels_last: int = 0) -> Tensor:
    x = net.channels_first(x, 4) if channels_last else x
    missing = -x.static_size(1) % block
    return pad(net, x, ints([0, 0, 0, 0, 0, missing, 0, 0])) if missing else x


@operator(NCHWC + "ReorderOutput")
def reorder_output(net: Builder, x: Tensor, *, channels: int, channels_last: int = 0) -> Tensor:
    x = net.cut(x, 1, 0, channels)
    return net.channels_last(x, 4) if channels_last else x


@operator(NCHWC + "Conv", shares=(convolution.fused_conv, convolution.convolve, convolution.window))
def blocked_conv(
    net: Builder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    block: int,
    **attributes: Any,
) -> Tensor:
    plain = None if weights.value is None else unblocked(weights.array, block)
    if plain is None:
        raise UnsupportedFormError(f"its weights must be constants, in blocks of {block} channels")
    return convolution.fused_conv(net, x, constant(plain), bias, residual, **attributes)


@operator(NCHWC + "Upsample")
def blocked_upsample(
    net: Builder,
    x: Tensor,
    *,
    scales: Sequence[int],
    mode: str = "nearest",
    coordinate_transformation_mode: str = "asymmetric",
) -> Tensor:
    return resize(
        net,
        x,
        scales=constant(scales, FLOAT32),
        mode=mode,
        coordinate_transformation_mode=coordinate_transformation_mode,
        nearest_mode="floor",
    )
