"""Tensors as the kernels get them, and the constants that stay on the device.

An operand carries its dtype, quantization and strides to the kernel as data, so one compiled
kernel serves float and quantized tensors in any layout.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable
from functools import cache
from typing import NamedTuple

import numpy as np

from ...memory.store import WeightStore
from ...network import BOOL, UNBOUNDED, Array, Bounds, Quantization, Tensor
from ...network.limits import spend
from ..views import Buffer, View, dense_strides
from .device import Device, Memory
from .programs import RANK, Scalar, number

_LAYOUT = struct.Struct(f"=q2i3f{RANK}i4x")
_TYPES = {np.dtype(member.value): number(member) for member in Scalar}


def is_known_type(tensor: Tensor) -> bool:
    """Return whether the kernels can read a tensor's elements as plain numbers."""
    return tensor.quantization is None and (tensor.dtype in _TYPES or tensor.dtype == BOOL)


class DeviceBuffer(Buffer):
    """A constant has `memory` of its own. Any other buffer lies at `offset` in the arena."""

    __slots__ = ("memory", "name", "offset")

    def __init__(self, size: int, name: str = "", memory: Memory | None = None) -> None:
        super().__init__(0, size)
        self.name, self.memory, self.offset = name, memory, 0


class Operand(NamedTuple):
    """An operand is a view, its quantization, and the bounds of what a kernel stores in it."""

    view: View
    quantization: Quantization | None = None
    clamp: Bounds = UNBOUNDED

    @property
    def buffer(self) -> DeviceBuffer:
        assert isinstance(self.view.buffer, DeviceBuffer)
        return self.view.buffer

    @property
    def offset(self) -> int:
        return self.buffer.offset + self.view.base

    def seen_as(self, view: View) -> Operand:
        return self._replace(view=view)

    def packed(self) -> bytes:
        """Return the Layout of common.cl. A boolean is uint8, and other dtypes are only moved."""
        scale, zero_point = 1.0, 0
        if self.quantization and self.quantization.per_tensor:
            scale, zero_point = float(self.quantization.scale), int(self.quantization.zero_point)
        kind = _TYPES.get(self.view.dtype, number(Scalar.UINT8))
        strides = (*self.view.strides, *[0] * RANK)[:RANK]
        return _LAYOUT.pack(self.offset, kind, zero_point, scale, *floats(*self.clamp), *strides)


def floats(*numbers: float) -> Array:
    with np.errstate(over="ignore"):
        return np.array(numbers, np.float32)


class Constants:
    """These are a segment's constants on the device. The weight store keeps the shared ones."""

    def __init__(self, device: Device, weights: WeightStore) -> None:
        self.device, self._weights = device, weights
        self.filled = cache(lambda count, value, dtype: _on(device, np.full(count, value, dtype)))
        self.size = 0  # This counts only the bytes that no earlier segment has copied.

    def store(self, array: Array) -> View:
        """Copy an array to the device, for one plan or workload alone."""
        return _on(self.device, array)

    def keep(self, constant: Tensor, format: Hashable, make: Callable[[], Array]) -> View:
        def copy() -> View:
            view = self.store(make())
            self.size += view.buffer.size
            spend("arena_bytes", view.buffer.size, "copying weights to the device")
            return view

        return self._weights.derive(constant, (self.device, format), copy)


def _on(device: Device, array: Array) -> View:
    array = np.require(array, None, ["C", "A"])
    buffer = DeviceBuffer(array.nbytes, memory=device.store(array))
    return View(buffer, 0, array.dtype, array.shape, dense_strides(array.shape))
