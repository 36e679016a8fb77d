"""Reads the tables of a TFLite file by the field numbers of its schema.fbs.

The classes that `flatc` generates are slow and check no offsets, so the few tables that every load
reads have small readers here. Subgraphs and buffers are read only when they are needed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from ...runtime.network import Array, ModelError, check_limit
from ..expansion import Growth
from ..files import ModelFiles
from ..flatbuffer import DamageError, FlatTable, check_span, span
from ..stored import BufferedBytes, Stored
from ..unsupported import UnsupportedFormError
from .generated import enum_names

T = TypeVar("T")

_BLOCKWISE, _MULTI_AXIS = 2, 3
_INDEX_TYPES = {1: np.int32, 2: np.uint16, 3: np.uint8}
# These builtins are newer than the `tflite` package.
_NEWER_BUILTINS = {207: "STABLEHLO_SHIFT_LEFT", 208: "STABLEHLO_CBRT", 209: "STABLEHLO_CASE"}
# These options are newer too, and are listed by table and field number. Each is a vector.
NEWER_OPTIONS = {("FullyConnectedOptions", 5): "quant_spec"}
# This table of options is newer as a whole. Its one field is a vector.
CASE_OPTIONS, _CASE_OPTIONS_KIND = "StablehloCaseOptions", ("BuiltinOptions2", 23)


def item(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise DamageError(f"it refers to {what} {index}, but has {len(items)}")
    return items[index]


class Blocks(NamedTuple):
    """Blockwise quantization has tensors for scales and zero points. The index -1 means none."""

    scales: int
    zero_points: int
    size: int
    shape: tuple[int, ...]
    axes: tuple[int, ...]


class Level(NamedTuple):
    """A level is one axis of a sparse tensor: dense with a size, or compressed as in CSR."""

    size: int
    segments: Array | None
    indices: Array | None


class Sparsity(NamedTuple):
    order: tuple[int, ...]
    block_axes: tuple[int, ...]
    levels: list[Level]


class TensorEntry:
    def __init__(self, table: FlatTable) -> None:
        self._table = table
        self._quantization = table.table(4)
        self.shape = table.integers(0)
        self.type = table.integer(1, "b")
        self.buffer = table.integer(2, "I")
        self.name = table.text(3)
        self.is_variable = bool(table.integer(5, "b"))
        self.signature = table.integers(7)
        self.has_rank = bool(self.shape or table.integer(8, "b"))
        self.external_buffer = table.integer(10, "I")
        check_limit("rank", len(self.shape), f"the tensor '{self.name}'")

    def scales(self) -> tuple[Array, Array, int] | None:
        """Return the scales, the zero points, and the axis that they lie along."""
        table = self._quantization
        if table is None:
            return None
        return table.array(2, np.float32), table.array(3, np.int64), table.integer(6)

    def blocks(self) -> Blocks | None:
        kind = self._quantization and self._quantization.integer(4, "B")
        details = self._quantization and self._quantization.table(5)
        if details is None or kind not in (_BLOCKWISE, _MULTI_AXIS):
            return None
        shape, axes = (details.integers(3), ()) if kind == _BLOCKWISE else ((), details.integers(3))
        return Blocks(details.integer(0), details.integer(1), details.integer(2), shape, axes)

    def sparsity(self) -> Sparsity | None:
        table = self._table.table(6)
        if table is None:
            return None
        levels = [
            Level(0, _index_vector(level, 2), _index_vector(level, 4))
            if level.integer(0, "b")
            else Level(level.integer(1), None, None)
            for level in table.tables(2)
        ]
        return Sparsity(table.integers(0), table.integers(1), levels)


def _index_vector(level: FlatTable, field: int) -> Array:
    dtype, vector = _INDEX_TYPES.get(level.integer(field, "B")), level.table(field + 1)
    if dtype is None or vector is None:
        raise DamageError("a sparse tensor lacks its indices")
    return vector.array(0, dtype).astype(np.int64)


class OperatorCode(NamedTuple):
    name: str
    custom: bool


def _operator_code(table: FlatTable) -> OperatorCode:
    number = max(table.integer(0, "b"), table.integer(3))
    name = enum_names("BuiltinOperator").get(number) or _NEWER_BUILTINS.get(number)
    if name == "CUSTOM":
        return OperatorCode(table.text(1) or name, True)
    return OperatorCode(name or f"builtin {number}", False)


class OperatorEntry:
    def __init__(self, table: FlatTable, codes: list[OperatorCode]) -> None:
        self._table = table
        self.name, self.custom = item(codes, table.integer(0, "I"), "operator code")
        self.inputs = table.integers(1)
        self.outputs = table.integers(2)
        self.intermediates = table.integers(8)

    def options(self) -> tuple[str, FlatTable] | None:
        """Return the name of the options' table, and the table."""
        for union, field in (("BuiltinOptions", 3), ("BuiltinOptions2", 11)):
            kind, table = self._table.integer(field, "B"), self._table.table(field + 1)
            if kind and table and kind in enum_names(union):
                return enum_names(union)[kind], table
            if table and (union, kind) == _CASE_OPTIONS_KIND:
                return CASE_OPTIONS, table
            if kind and table and table.fields:
                raise UnsupportedFormError(
                    f"nncli does not know its kind of options, number {kind}"
                )
        return None

    def custom_options(self) -> bytes:
        table = self._table
        start = table.integer(9, "Q")
        return bytes(span(table.data, start, table.integer(10, "Q")) if start > 1 else table.raw(5))


class Subgraph:
    def __init__(self, table: FlatTable, codes: list[OperatorCode]) -> None:
        self.tensors = [TensorEntry(tensor) for tensor in table.tables(0)]
        self.inputs = table.integers(1)
        self.outputs = table.integers(2)
        self.operators = [OperatorEntry(operator, codes) for operator in table.tables(3)]

    def tensor(self, index: int) -> TensorEntry:
        return item(self.tensors, index, "tensor")


class Signature(NamedTuple):
    subgraph: int
    # These give tensor indices by the user's names.
    inputs: dict[str, int]
    outputs: dict[str, int]


def _tensor_map(tables: list[FlatTable]) -> dict[str, int]:
    return {table.text(0): table.integer(1, "I") for table in tables}


class File:
    """A file has a model's tables, and reads them as they are asked for."""

    def __init__(self, files: ModelFiles) -> None:
        self.files, self.growth = files, Growth()
        self._root = root = FlatTable(BufferedBytes(files.model))
        self._codes = [_operator_code(table) for table in root.tables(1)]
        self._subgraphs = root.tables(2)
        self._read_subgraphs: dict[int, Subgraph] = {}
        # These are the constants of 2 or 4 bits that are in use, by their buffer and type.
        self.unpacked = WeakValueDictionary[tuple[int, int, int], Array]()
        self._buffers = root.tables(4)
        self.weight_files = [table.text(0) for table in root.tables(8)]
        self._external_buffers = {table.integer(0, "I"): table for table in root.tables(9)[::-1]}
        self.description = root.text(3)
        self.signatures = {
            table.text(2): Signature(
                table.integer(4, "I"), _tensor_map(table.tables(0)), _tensor_map(table.tables(1))
            )
            for table in root.tables(7)
        }

    def subgraph(self, index: int) -> Subgraph:
        if index not in self._read_subgraphs:
            table = item(self._subgraphs, index, "subgraph")
            self._read_subgraphs[index] = Subgraph(table, self._codes)
        return self._read_subgraphs[index]

    @property
    def subgraphs(self) -> list[Subgraph]:
        return list(map(self.subgraph, range(self.subgraph_count)))

    @property
    def subgraph_count(self) -> int:
        return len(self._subgraphs)

    def variable_name(self, subgraph: int, index: int) -> str:
        return f"{self.subgraph(subgraph).tensor(index).name} ({subgraph}:{index})"

    def metadata(self, name: str) -> memoryview | None:
        entries = {table.text(0): table.integer(1, "I") for table in self._root.tables(6)}
        return span(self._root.data, *self._buffer(entries[name])) if name in entries else None

    def contents(self, tensor: TensorEntry) -> Array:
        """Return a tensor's stored bytes, which are empty unless it is a constant."""
        if tensor.external_buffer:
            return self.files.constant(tensor.name, *self._external_buffer(tensor.external_buffer))
        start, size = self._buffer(tensor.buffer) if tensor.buffer else (0, 0)
        if not size:
            return np.empty(0, np.uint8)
        return self.files.constant(tensor.name, self.files.model, start, size)

    def is_constant(self, tensor: TensorEntry) -> bool:
        """Return whether the file holds a tensor's value, without reading it."""
        return bool(tensor.external_buffer or (tensor.buffer and self._buffer(tensor.buffer)[1]))

    def is_inside_flatbuffer(self, tensor: TensorEntry) -> bool:
        """Return whether a tensor's bytes, if it has any, are not after the tables or elsewhere."""
        follows = tensor.buffer and item(self._buffers, tensor.buffer, "buffer").integer(1, "Q") > 1
        return not (follows or tensor.external_buffer)

    def _buffer(self, index: int) -> tuple[int, int]:
        """Return where a buffer's bytes start, and their number."""
        table = item(self._buffers, index, "buffer")
        start = table.integer(1, "Q")
        start, size = (start, table.integer(2, "Q")) if start > 1 else table.vector(0)
        check_span(table.data, start, size)
        return start, size

    def _external_buffer(self, number: int) -> tuple[Stored, int, int]:
        table = self._external_buffers.get(number)
        if table is None:
            raise DamageError(f"it lacks external buffer {number}")
        name = item(self.weight_files, table.integer(1, "I"), "buffer group")
        stored = self.files.weights(name)
        start, size = table.integer(2, "Q"), table.integer(3, "Q")
        if start + size > stored.size:
            raise ModelError(f"the weights file '{name}' is cut short")
        return stored, start, size
