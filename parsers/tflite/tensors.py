"""Reads the dtypes, quantization and values of a subgraph's tensors.

A constant is a view of its stored bytes where that is possible. Strings, sparse tensors and
integers of 2 or 4 bits are expanded, and those copies count against the limits.
"""

from __future__ import annotations

from itertools import pairwise
from math import prod

import numpy as np

from ...runtime.network import Array, DType, Quantization, Symbol, Tensor, constant
from ...runtime.network.allocation import check_array
from ...runtime.network.errors import ModelError
from ...runtime.network.types import STRING, TensorInfo
from ..expansion import check_constant
from ..flatbuffer import DamageError, span
from .schema import Blocks, File, Subgraph, TensorEntry
from .sparse import densify

_RESOURCE, _VARIANT = 13, 14

# The keys are those of TensorType. A resource is known here by its name, and a variant is a list.
# fmt: off
_NUMPY_TYPES = {
    0: "float32", 1: "float16", 2: "int32", 3: "uint8", 4: "int64", 5: "object", 6: "bool",
    7: "int16", 8: "complex64", 9: "int8", 10: "float64", 11: "complex128", 12: "uint64",
    _RESOURCE: "object", _VARIANT: "object", 15: "uint32", 16: "uint16", 17: "int8", 19: "int8",
    20: "uint8",
}
# fmt: on
_ML_TYPES = {18: "bfloat16", 21: "float8_e4m3fn", 22: "float8_e5m2"}
# These dtypes are widened to a byte for each element.
_PACKED_BITS = {17: 4, 19: 2, 20: 4}


def element_type(entry: TensorEntry) -> DType:
    if entry.type in _NUMPY_TYPES:
        return np.dtype(_NUMPY_TYPES[entry.type])
    if entry.type not in _ML_TYPES:
        raise ModelError(f"the tensor '{entry.name}' has the unknown type {entry.type}")
    import ml_dtypes  # It is slow to import.

    dtype: DType = np.dtype(getattr(ml_dtypes, _ML_TYPES[entry.type]))
    return dtype


class TensorParser:
    """A tensor parser converts the entries of one subgraph's tensors to types and constants."""

    def __init__(self, file: File, subgraph: Subgraph) -> None:
        self._file = file
        self._subgraph = subgraph

    def declared(self, index: int) -> TensorInfo:
        """Return the type that the file gives a tensor, with a new Symbol for each free size."""
        entry = self._subgraph.tensor(index)
        sizes = entry.signature if len(entry.signature) == len(entry.shape) else entry.shape
        shape = tuple(Symbol() if size < 0 else size for size in sizes)
        return TensorInfo(element_type(entry), shape, self._quantization(entry))

    def is_resource(self, index: int) -> bool:
        return self._subgraph.tensor(index).type == _RESOURCE

    def is_variant(self, index: int) -> bool:
        return self._subgraph.tensor(index).type == _VARIANT

    def is_packed(self, index: int) -> bool:
        return self._subgraph.tensor(index).type in _PACKED_BITS

    def stored(self, index: int) -> Tensor | None:
        """Return the tensor as a constant, if the file holds its value."""
        entry = self._subgraph.tensor(index)
        data = self._file.contents(entry)
        if not data.size and 0 not in entry.shape and not entry.sparsity():
            return None
        quantization = self._quantization(entry)
        return constant(self._decoded(entry, data, quantization), None, quantization, entry.name)

    def blank(self, index: int) -> Tensor:
        """Return a constant of real zeros, with the tensor's type."""
        entry = self._subgraph.tensor(index)
        dtype = element_type(entry)
        shape = _fixed_shape(entry)
        quantization = self._quantization(entry)
        check_constant(entry.name, shape, dtype)
        return constant(np.full(shape, _zero(entry, quantization), dtype), None, quantization)

    def _decoded(self, entry: TensorEntry, data: Array, quantization: Quantization | None) -> Array:
        key = entry.buffer, entry.external_buffer, entry.type
        if (flat := self._file.unpacked.get(key)) is None:
            flat = _elements(entry, data)
            if not np.may_share_memory(flat, data):
                made = max(flat.nbytes, len(data))
                self._file.files.count_decoding(entry.name, len(data), made)
            if entry.type in _PACKED_BITS:
                self._file.unpacked[key] = flat
        return _shaped(entry, flat, quantization)

    def _quantization(self, entry: TensorEntry) -> Quantization | None:
        if element_type(entry).kind not in "iu":
            return None
        if blocks := entry.blocks():
            return self._blockwise(entry, blocks)
        stated = entry.scales()
        if stated is None or not stated[0].any():
            return None
        scale, zero_point, axis = stated
        if len(entry.shape) == 1:
            axis = 0  # Some converters give a bias the axis of its weights.
        fits = len(scale) == 1 or (axis >= 0 and entry.shape[axis : axis + 1] == scale.shape)
        if not fits or not np.isfinite(scale).all():
            raise DamageError(f"the scales of '{entry.name}' do not fit its shape and type")
        if len(zero_point) != len(scale):
            zero_point = zero_point[:1] if len(zero_point) else np.zeros(1, np.int64)
        if (zero_point != zero_point.astype(np.int32)).any():
            raise DamageError(f"a zero point of '{entry.name}' does not fit in 32 bits")
        return Quantization.of(scale, zero_point, axis)

    def _parameters(self, index: int) -> Array:
        entry = self._subgraph.tensor(index)
        return self._decoded(entry, self._file.contents(entry), None).ravel()

    def _blockwise(self, entry: TensorEntry, blocks: Blocks) -> Quantization:
        """Return blocks along the last axis, with the scales repeated along the other axes."""
        shape = _fixed_shape(entry)
        extents = _block_extents(shape, blocks)
        if not shape or len(extents) != len(shape) or min(extents) < 1:
            raise DamageError(f"the blocks of '{entry.name}' do not fit its shape")
        grid = tuple(-(-size // extent) for size, extent in zip(shape, extents, strict=True))
        check_array((*shape[:-1], grid[-1]), float, f"the block scales of '{entry.name}'")

        def spread(values: Array) -> Array:
            if values.dtype.kind in "Oc":
                raise DamageError(f"the block scales of '{entry.name}' are not real numbers")
            if values.size not in (1, prod(grid)):
                raise DamageError(
                    f"'{entry.name}' has {values.size} scales for {list(grid)} blocks"
                )
            values = np.resize(values, grid)
            for axis, extent in enumerate(extents[:-1]):
                values = values.take(np.arange(shape[axis]) // extent, axis)
            return values

        zero_point = spread(self._parameters(blocks.zero_points)) if blocks.zero_points > 0 else 0
        scale = spread(self._parameters(blocks.scales))
        return Quantization.of(scale, zero_point, len(shape) - 1, extents[-1])


def _block_extents(shape: tuple[int, ...], blocks: Blocks) -> tuple[int, ...]:
    """Return how many elements share a scale along each axis."""
    if blocks.shape:
        return blocks.shape
    if not blocks.axes:
        return (1,) * (len(shape) - 1) + (blocks.size,)
    extents = [1 if axis in blocks.axes else size for axis, size in enumerate(shape)]
    return (*extents[:-1], blocks.size) if blocks.size else tuple(extents)


def _fixed_shape(entry: TensorEntry) -> tuple[int, ...]:
    shape = entry.shape
    if min(shape, default=0) < 0 or prod(filter(None, shape)) > 2**48:
        raise DamageError(f"the tensor '{entry.name}' has an impossible shape")
    if 0 in shape:  # The other sizes cost the file nothing, so they could be huge.
        check_array(shape, np.uint8, f"the tensor '{entry.name}'")
    return shape


def _zero(entry: TensorEntry, quantization: Quantization | None) -> Array:
    if quantization is None:
        return np.array("", STRING) if element_type(entry) == STRING else np.zeros(())
    return quantization.spread(entry.shape)[1]


def _elements(entry: TensorEntry, data: Array) -> Array:
    dtype = element_type(entry)
    if dtype == STRING:
        return _strings(data.data)
    if entry.type in _PACKED_BITS:
        return _unpack(data, _PACKED_BITS[entry.type], dtype)
    return np.require(data[: len(data) - len(data) % dtype.itemsize].view(dtype), None, "A")


def _shaped(entry: TensorEntry, flat: Array, quantization: Quantization | None) -> Array:
    dtype, shape = flat.dtype, _fixed_shape(entry)
    if sparsity := entry.sparsity():
        check_constant(entry.name, shape, dtype)
        return densify(flat, shape, sparsity, _zero(entry, quantization))
    if len(flat) < prod(shape):
        raise DamageError(f"'{entry.name}' is {list(shape)}, but holds {len(flat)} values")
    return flat[: prod(shape)].reshape(shape)


def _unpack(data: Array, bits: int, dtype: DType) -> Array:
    """Unpack elements from the lowest bits up. The shift back to the right extends the sign."""
    packed, count = data.view(dtype), 8 // bits
    flat = np.empty(len(packed) * count, dtype)
    for at in range(count):
        flat[at::count] = (packed << (8 - bits * (at + 1))) >> (8 - bits)
    return flat


def _strings(data: memoryview) -> Array:
    """Decode strings, which are stored as a count, their offsets and the end's, then the text."""
    count = int.from_bytes(data[:4], "little")
    offsets = np.frombuffer(span(data, 4, 4 * (count + 1)), np.int32).tolist() if count else []
    if offsets != sorted(offsets) or not all(0 <= offset <= len(data) for offset in offsets):
        raise DamageError("the strings of a tensor overlap, or lie outside its data")
    texts = [str(data[start:end], "utf-8", "surrogateescape") for start, end in pairwise(offsets)]
    return np.array(texts, STRING)
