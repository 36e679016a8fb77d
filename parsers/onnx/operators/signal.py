"""Fourier transforms and filter banks."""

import numpy as np

from ....runtime.network import INT64, Builder, Tensor, constant, require
from ....runtime.network.allocation import check_array
from ....runtime.network.layers.algebra import Dft
from ..compose import (
    add,
    cast,
    count_up,
    div,
    mul,
    number,
    scalar,
    size_of,
    sub,
    take,
    unsqueeze,
)
from ..registry import operator
from ..tensors import to_dtype


@operator("DFT")
def dft_17(
    net: Builder,
    x: Tensor,
    length: Tensor | None = None,
    *,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    return net.add(Dft(axis, bool(inverse), bool(onesided)), x, length)


@operator("DFT", since=20)
def dft(
    net: Builder,
    x: Tensor,
    length: Tensor | None = None,
    axis: Tensor | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    return dft_17(
        net, x, length, axis=axis.integer if axis else -2, inverse=inverse, onesided=onesided
    )


@operator("STFT")
def stft(
    net: Builder,
    signal: Tensor,
    step: Tensor,
    window: Tensor | None = None,
    length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    if signal.rank == 2:  # exporters leave out the axis of the real part
        signal = unsqueeze(net, signal, 2)
    samples = size_of(net, signal, 1)
    length = length or (size_of(net, window, 0) if window else samples)
    length, step = (cast(net, scalar(net, tensor), INT64) for tensor in (length, step))
    count = add(net, div(net, sub(net, samples, length), step), 1)
    starts = unsqueeze(net, mul(net, count_up(net, count), step), 1)
    frames = take(net, signal, add(net, starts, count_up(net, length)), 1)
    if window is not None:
        frames = mul(net, frames, unsqueeze(net, window, 1))
    return net.add(Dft(2, one_sided=bool(onesided)), frames)


@operator("MelWeightMatrix")
def mel_weight_matrix(
    net: Builder,
    bands: Tensor,
    dft_length: Tensor,
    sample_rate: Tensor,
    lowest: Tensor,
    highest: Tensor,
    *,
    output_datatype: int = 1,
) -> Tensor:
    """Triangles whose corners are whole bins, evenly spaced in mel."""
    count, length, rate, hertz = (
        bands.integer,
        dft_length.integer,
        number(sample_rate),
        [number(lowest), number(highest)],
    )
    require(min(count, length, rate) > 0, "the counts and the sample rate must be positive")
    check_array((length // 2 + 1, count), float, "a mel weight matrix")
    first, last = np.log10(1 + np.array(hertz) / 700)
    mels = np.linspace(first, last, count + 2, endpoint=False)
    corners = (length + 1) * (700 * (10**mels - 1)) // rate
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    widths = np.maximum(np.where(bins < peak, peak - left, right - peak), 1)
    return constant(np.maximum(1 - np.abs(bins - peak) / widths, 0), to_dtype(output_datatype))
