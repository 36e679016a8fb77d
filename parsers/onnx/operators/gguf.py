"""Converts DequantizePacked, for the GGUF formats whose blocks hold 32 elements.

A block's fields are read by ordinary slices, shifts and table look-ups, so no backend needs a
kernel for a format.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ....runtime.network import FLOAT32, INT32, Array, Builder, Tensor, constant, ints, layers
from ....runtime.network.layers import Op
from ....runtime.network.layers.conversion import Bitcast
from ..registry import covered, operator
from ..tensors import to_dtype

_IQ4_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_FLOAT4_LEVELS = (0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6)


class _Blocks:
    """This reader takes one field from all blocks at once, as a tensor of [blocks, values]."""

    def __init__(self, net: Builder, rows: Tensor) -> None:
        self._net, self._rows = net, rows

    def float16(self, offset: int) -> Tensor:
        net = self._net
        number = net.add(Bitcast(np.dtype(np.float16)), net.cut(self._rows, 1, offset, offset + 2))
        return net.unsqueeze(net.cast(number, FLOAT32), 1)

    def power_of_two(self) -> Tensor:
        return self._look_up(2.0 ** np.arange(-127, 129), self._net.cut(self._rows, 1, 0, 1))

    def int8(self) -> Tensor:
        values = self._net.add(Bitcast(np.dtype(np.int8)), self._net.cut(self._rows, 1, -32))
        return self._net.cast(values, FLOAT32)

    def nibbles(self, levels: Sequence[float]) -> Tensor:
        """Return the levels of the last 16 bytes: all low nibbles, then all high ones."""
        net, packed = self._net, self._net.cut(self._rows, 1, -16)
        parts = [net.binary(Op.AND, packed, 15), net.binary(Op.SHIFT_RIGHT, packed, 4)]
        return self._look_up(levels, net.concat(parts, 1))

    def five_bits(self, lowest: int) -> Tensor:
        """Return 5-bit levels, whose fifth bits lie in the four bytes before the nibbles."""
        net, elements = self._net, np.arange(32)
        holders = net.take(self._rows, constant(elements // 8 - 20), 1)
        shifted = net.binary(Op.SHIFT_RIGHT, holders, constant(elements % 8, np.uint8))
        fifth = self._look_up((0, 16), net.binary(Op.AND, shifted, 1))
        return net.plus(self.nibbles(range(lowest, lowest + 16)), fifth)

    def _look_up(self, levels: Sequence[float] | Array, indices: Tensor) -> Tensor:
        with np.errstate(over="ignore"):
            table = constant(levels, FLOAT32)
        return self._net.take(table, self._net.cast(indices, INT32))


# Each format has the bytes in a block, and a way to read its levels, its scale and its offset.
_FORMATS: dict[str, tuple[int, Callable[[_Blocks], tuple[Tensor, Tensor, Tensor | None]]]] = {
    "gguf:q4_0": (18, lambda b: (b.nibbles(range(-8, 8)), b.float16(0), None)),
    "gguf:q4_1": (20, lambda b: (b.nibbles(range(16)), b.float16(0), b.float16(2))),
    "gguf:q5_0": (22, lambda b: (b.five_bits(-16), b.float16(0), None)),
    "gguf:q5_1": (24, lambda b: (b.five_bits(0), b.float16(0), b.float16(2))),
    "gguf:q8_0": (34, lambda b: (b.int8(), b.float16(0), None)),
    "gguf:q8_1": (36, lambda b: (b.int8(), b.float16(0), None)),
    "gguf:iq4_nl": (18, lambda b: (b.nibbles(_IQ4_LEVELS), b.float16(0), None)),
    "gguf:mxfp4": (17, lambda b: (b.nibbles(_FLOAT4_LEVELS), b.power_of_two(), None)),
}


@operator("DequantizePacked")
def dequantize_packed(
    net: Builder, x: Tensor, *, format: str, shape: Sequence[int], output_dtype: int = 1
) -> Tensor:
    covered(format in _FORMATS, f"the format {format}")
    block_bytes, read = _FORMATS[format]
    levels, scale, offset = read(_Blocks(net, net.reshape(x, -1, block_bytes)))
    values = net.add(layers.Reshape(), net.plus(net.times(levels, scale), offset), ints(shape))
    return net.cast(values, to_dtype(output_dtype))
