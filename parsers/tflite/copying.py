"""Reads a TFLite file's tables as plain values, and writes such values as a new file.

A table is a dict by field number. In it, a NumPy scalar is a number, an array a vector, bytes a
string, a dict a table, and a list a vector of tables.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import flatbuffers
import numpy as np

from ...runtime.network import ModelError
from .flatbuffer import FlatTable
from .generated import enum_names, field_types
from .schema import NEWER_OPTIONS

Fields: TypeAlias = dict[int, Any]
# For each field: a NumPy type's code, "[" before one, "text", a layout, or a list of one. A union
# is a function from the field before it to a layout. None leaves the field out.
Layout: TypeAlias = Mapping[int, Any]

_ALIGNMENT = 16


def _options(union: str) -> Callable[[int], Layout]:
    def layout(number: int) -> Layout:
        if (kind := enum_names(union).get(number)) is None:
            return {}
        newer = {field: "[u1" for name, field in NEWER_OPTIONS if name == kind}
        return field_types(kind) | newer

    return layout


def _union(layouts: Mapping[int, Layout]) -> Callable[[int], Layout]:
    return lambda number: layouts.get(number, {})


_BLOCKS = {0: "i4", 1: "i4", 2: "i4", 3: "[i4"}
_DETAILS = _union({1: {0: "[u1"}, 2: _BLOCKS, 3: _BLOCKS})
_QUANTIZATION = {0: "[f4", 1: "[f4", 2: "[f4", 3: "[i8", 4: "u1", 5: _DETAILS, 6: "i4"}
_INDICES = _union({1: {0: "[i4"}, 2: {0: "[u2"}, 3: {0: "[u1"}})
_LEVEL = {0: "i1", 1: "i4", 2: "u1", 3: _INDICES, 4: "u1", 5: _INDICES}
TENSOR: Layout = {
    0: "[i4", 1: "i1", 2: None, 3: "text", 4: _QUANTIZATION, 5: "i1",
    6: {0: "[i4", 1: "[i4", 2: [_LEVEL]}, 7: "[i4", 8: "i1", 9: [{0: "[i4", 1: "i1", 2: "i1"}],
    10: None,
}  # fmt: skip
OPERATOR: Layout = {
    0: "u4", 1: "[i4", 2: "[i4", 3: "u1", 4: _options("BuiltinOptions"), 5: None, 6: "i1",
    7: "[i1", 8: "[i4", 9: None, 10: None, 11: "u1", 12: _options("BuiltinOptions2"), 13: None,
}  # fmt: skip
OPERATOR_CODE: Layout = {0: "i1", 1: "text", 2: "i4", 3: "i4"}


def read_fields(table: FlatTable, layout: Layout) -> Fields:
    fields: Fields = {}
    for number in table.fields:
        if number not in layout:
            raise ModelError("the file has a field that is newer than nncli, which cannot copy it")
        kind = layout[number]
        if callable(kind):
            kind = kind(table.integer(number - 1, "B"))
        if isinstance(kind, list):
            fields[number] = [read_fields(inner, kind[0]) for inner in table.tables(number)]
        elif isinstance(kind, Mapping):
            inner = table.table(number)
            assert inner
            fields[number] = read_fields(inner, kind)
        elif kind == "text":
            fields[number] = bytes(table.raw(number))
        elif kind is not None:
            is_vector = kind.startswith("[")
            fields[number] = (
                table.array(number, kind[1:]) if is_vector else table.scalar(number, kind)
            )
    return fields


def write_file(model: Fields) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(_write(builder, model), b"TFL3")
    return bytes(builder.Output())


def _write(builder: Any, value: Any) -> Any:
    """Its offset."""
    if isinstance(value, bytes):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        if value.itemsize == 1:  # weights, which kernels read in place
            builder.Prep(_ALIGNMENT, value.nbytes)
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        offsets = [_write(builder, item) for item in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    inner = {at: _write(builder, x) for at, x in value.items() if not isinstance(x, np.generic)}
    builder.StartObject(max(value, default=-1) + 1)
    for at, item in value.items():
        if at in inner:
            builder.PrependUOffsetTRelativeSlot(at, inner[at], 0)
        else:
            getattr(builder, f"Prepend{item.dtype.name.title()}Slot")(at, item.item(), None)
    return builder.EndObject()
