"""3x3 convolution of stride 1 on bytes, with a quarter of the multiplications and exact sums."""

import numpy as np

from ....network import Array
from ...views import Sizes
from ..arguments.structs import Panels
from ..formats import Bytes, packing
from .winograd import Winograd, WinogradArgs

# 24 times the usual transform of a filter. The last row is a quarter of that, to fit 16 bits, and
# the kernel makes up for it.
_TRANSFORM = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 6]])
_LARGEST_SUM = 2**25 - 1  # see winograd_bytes.cpp
# Of 3x3 weights, which take eight times the bytes once transformed.
_MOST_WINDOWS = 256 * 256


class ByteWinograd(Winograd):
    kernel, element_bytes = "winograd_bytes", 2


def byte_winograd(format: Bytes, sizes: Sizes | None) -> ByteWinograd | None:
    """For an output of these sizes, if they are known. None where a direct product is better."""
    columns, *_, channels = format.weights.static_shape
    is_small = sizes is not None and min(sizes) < 7
    pays = channels >= 8 and columns * channels <= _MOST_WINDOWS and not is_small
    if not pays or not packing.folds_zero_points(format.machine):
        return None
    packed = format.shared("winograd", lambda: _pack(format))
    if packed is None:
        return None
    panels, sums = packed
    epilogue = format.epilogue_of_sums(np.arange(columns), sums)
    args = WinogradArgs(
        weights=panels, epilogue=epilogue, side=4, input_zero_point=format.input_zero_point
    )
    return ByteWinograd(format, args, format.machine.byte_rows)


def _pack(format: Bytes) -> tuple[Panels, Array] | None:
    """With each filter's sum, unless a transformed weight or a result could overflow."""
    filters = format.filters().centred()
    columns, *_, channels = filters.weights.shape
    sums = filters.sums()
    of_one_sign = (np.abs(filters.matrix).sum(1) + np.abs(sums)) // 2
    both_ways = np.kron(_TRANSFORM, _TRANSFORM).astype(np.float32)
    transformed = both_ways @ filters.weights.reshape(columns, 9, channels)
    if (
        255 * of_one_sign.max() > _LARGEST_SUM
        or max(transformed.max(), -transformed.min()) >= 2**15
    ):
        return None
    pairs = np.zeros((columns, len(both_ways), packing.round_up(channels, 2)), np.int16)
    pairs[..., :channels] = transformed
    return format.panels(packing.pack_words(pairs.view(np.int32), format.machine)), sums
