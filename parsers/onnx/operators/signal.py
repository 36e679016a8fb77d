"""Converts Fourier transforms and the mel filter bank.

An STFT gathers its frames and takes their DFT. The mel matrix is computed here, as a constant.
"""

import numpy as np

from ....runtime.network import INT64, Builder, Tensor, constant, require
from ....runtime.network.allocation import check_array
from ....runtime.network.layers.algebra import Dft
from ..registry import operator
from ..tensors import to_dtype
from .movement import windows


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
    if signal.rank == 2:  # Exporters leave out the axis of the real part.
        signal = net.unsqueeze(signal, 2)
    samples = net.size_of(signal, 1)
    length = length or (net.size_of(window, 0) if window else samples)
    length, step = (net.cast(net.scalar(tensor), INT64) for tensor in (length, step))
    frames = windows(net, signal, 1, length, step)
    if window is not None:
        frames = net.times(frames, net.unsqueeze(window, 1))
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
    """Return triangular filters whose corners are whole bins, evenly spaced in mel."""
    count = bands.integer
    length = dft_length.integer
    rate = sample_rate.number
    hertz = [lowest.number, highest.number]
    require(min(count, length, rate) > 0, "the counts and the sample rate must be positive")
    check_array((length // 2 + 1, count), float, "a mel weight matrix")
    first, last = np.log10(1 + np.array(hertz) / 700)
    mels = np.linspace(first, last, count + 2, endpoint=False)
    corners = (length + 1) * (700 * (10**mels - 1)) // rate
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    widths = np.maximum(np.where(bins < peak, peak - left, right - peak), 1)
    return constant(np.maximum(1 - np.abs(bins - peak) / widths, 0), to_dtype(output_datatype))
