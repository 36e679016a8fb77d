"""Converts Fourier and Hadamard transforms, and TensorFlow's audio features.

They are composed of the DFT layer and of matmuls with constant matrices.
"""

from functools import reduce

import numpy as np

from ....runtime.network import FLOAT32, Array, Tensor, constant, ints, layers, require
from ....runtime.network.allocation import check_array
from ....runtime.network.layers import Function, Op, Reduction
from ....runtime.network.layers.algebra import Dft
from ....runtime.network.layers.conversion import Bitcast
from ..operation import Operation
from .registry import builtin, custom, whole_numbers
from .windows import gather_windows

_LEAST_MEL_ENERGY = 1e-12
_LARGEST_HADAMARD = 64


@builtin("RFFT2D")
def rfft_2d(op: Operation, x: Tensor, lengths: Tensor) -> Tensor:
    rows, columns = (op.add(layers.Gather(), op.vector(lengths), ints(at)) for at in (0, 1))
    parts = op.add(Dft(-2, one_sided=True), op.unsqueeze(op.cast(x, FLOAT32), -1), columns)
    if not (rows.value == 1 and op.size(x, -2) == 1):  # A 1-d transform is written as a single row.
        parts = op.add(Dft(-3), parts, rows)
    return op.add(Bitcast(np.dtype(np.complex64)), parts)


@custom("AudioSpectrogram")
def audio_spectrogram(
    op: Operation, x: Tensor, *, window_size: int, stride: int, magnitude_squared: bool = False
) -> Tensor:
    """Convert [samples, channels] to [channels, frames, bins], with a periodic Hann window."""
    size, stride = whole_numbers(window_size, stride)
    require(x.rank == 2, "it takes a column of samples for each channel")
    require(size > 1 and stride > 0, "its window or its stride is too short")
    frames = gather_windows(op, op.transpose(x, (1, 0)), 1, size, stride)
    tapered = op.binary(Op.MUL, frames, constant(np.hanning(size + 1)[:-1], FLOAT32))
    length = ints(1 << (size - 1).bit_length())
    parts = op.add(Dft(-2, one_sided=True), op.unsqueeze(tapered, -1), length)
    power = op.net.reduce(Reduction.SUM, op.net.unary(Function.SQUARE, parts), [-1], keep=False)
    return power if magnitude_squared else op.net.unary(Function.SQRT, power)


@custom("Mfcc")
def mfcc(
    op: Operation,
    power: Tensor,
    rate: Tensor,
    *,
    upper_frequency_limit: float = 4000,
    lower_frequency_limit: float = 20,
    filterbank_channel_count: int = 40,
    dct_coefficient_count: int = 13,
) -> Tensor:
    """Compute the DCT-II of the logarithms of a spectrum's magnitudes in mel bands."""
    low, high, bands, count = whole_numbers(
        lower_frequency_limit,
        upper_frequency_limit,
        filterbank_channel_count,
        dct_coefficient_count,
    )
    bins = power.static_size(-1)
    require(bins > 1 and 0 < count <= bands, "it needs a spectrum, and a band for each coefficient")
    require(0 <= low < high and rate.integer > 0, "its frequencies or its rate are out of range")
    check_array((bands, max(bins, count)), float, "the mel filters")
    filters = constant(_mel_filters(bins, rate.integer, bands, low, high), FLOAT32)
    energies = op.add(layers.FullyConnected(), op.net.unary(Function.SQRT, power), filters)
    logarithms = op.net.unary(Function.LOG, op.binary(Op.MAX, energies, _LEAST_MEL_ENERGY))
    cosines = np.cos(np.outer(np.arange(count), np.arange(bands) + 0.5) * np.pi / bands)
    dct = constant(cosines * np.sqrt(2 / bands), FLOAT32)
    return op.add(layers.FullyConnected(), logarithms, dct)


def _mel_filters(bins: int, rate: int, bands: int, low: int, high: int) -> Array:
    """Return triangles that are evenly spaced in mels. As in HTK, the lowest bin is left out."""
    width, indices = rate / 2 / (bins - 1), np.arange(bins)
    first, last = int(1.5 + low / width), int(high / width)
    require(last < bins, "its upper frequency is above half of the sample rate")
    edges, spacing = np.linspace(np.log1p(low / 700), np.log1p(high / 700), bands + 2, retstep=True)
    distances = np.abs(np.log1p(indices * width / 700) - edges[1:-1, None]) / spacing
    return np.asarray(np.maximum(1 - distances, 0) * (indices >= first) * (indices <= last))


@custom("aeq.hadamard_rotation")
def hadamard_rotation(
    op: Operation, x: Tensor, *, hadamard_size: int, random_binary_vector: object = None
) -> Tensor:
    """Apply an orthonormal Walsh-Hadamard transform to each block of the last axis.

    A large Hadamard matrix is the Kronecker product of small ones. Each is applied to the block's
    fastest axis, which then becomes its slowest, so the elements end in their first order.
    LiteRT does not apply the vector of signs, and the quantizer writes only ones there.
    """
    (size,) = whole_numbers(hadamard_size)
    require(size > 0 and size.bit_count() == 1, "its size must be a power of two")
    require(x.static_size(-1) % size == 0, f"the last axis must be a multiple of {size}")
    blocks, remaining = x, size
    while remaining > 1:
        factor = min(remaining, _LARGEST_HADAMARD)
        matrix = reduce(np.kron, [np.array([[1, 1], [1, -1]])] * (factor.bit_length() - 1))
        rows = op.reshape(blocks, [-1, size // factor, factor])
        mixed = op.add(layers.FullyConnected(), rows, constant(matrix / factor**0.5, FLOAT32))
        blocks, remaining = op.transpose(mixed, (0, 2, 1)), remaining // factor
    return op.reshape(blocks, op.sizes(x))
