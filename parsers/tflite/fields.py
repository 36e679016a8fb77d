"""Describes each table of the TFLite schema by the names and types of its fields.

The `tflite` package has flatc's readers and writing functions, but not its object API, nor the
schema itself. So a field is described by calling its generated code on stand-ins for a builder and
a table, and noting what that code asks of them. Only what is newer than the package is listed here.
"""

import re
from collections.abc import Callable
from enum import Enum, auto
from functools import cache
from typing import Any, NamedTuple

from .generated import BuilderRecorder, enum_names, generated_module, schema_class, table_layout


class FieldKind(Enum):
    SCALAR = auto()
    VECTOR = auto()
    STRING = auto()
    TABLE = auto()
    TABLES = auto()
    UNION = auto()


class Field(NamedTuple):
    """A field is one member of a table of the schema."""

    number: int
    kind: FieldKind
    # This is the dtype of a scalar or a vector, or the name of a table or a union.
    type: str
    # `add(builder, value)` writes a scalar, or the offset of anything else.
    add: Callable[[Any, Any], None]
    default: Any = None


class TableType(NamedTuple):
    """A table type has its fields by their names in schema.fbs."""

    fields: dict[str, Field]
    # This also counts the deprecated fields, which have no generated code.
    slot_count: int


# The generated code does not say which union a field holds.
_UNIONS = {
    "builtin_options": "BuiltinOptions",
    "builtin_options2": "BuiltinOptions2",
    "details": "QuantizationDetails",
    "array_segments": "SparseIndexVector",
    "array_indices": "SparseIndexVector",
}

_INT, _UINT, _ULONG = ((FieldKind.SCALAR, dtype) for dtype in ("int32", "uint32", "uint64"))
_INTS, _STRING = (FieldKind.VECTOR, "int32"), (FieldKind.STRING, "")
_BLOCKS = {"scales": _INT, "zero_points": _INT, "block_size": _INT}
# These fields follow the last one that version 2.18 of the package has for each table.
_NEWER_FIELDS = {
    "FullyConnectedOptions": {"quant_spec": (FieldKind.VECTOR, "uint8")},
    "Model": {
        "external_buffer_groups": (FieldKind.TABLES, "ExternalBufferGroup"),
        "external_buffers": (FieldKind.TABLES, "ExternalBuffer"),
    },
    "Tensor": {"external_buffer": _UINT},
}
_NEWER_TABLES = {
    "BlockwiseQuantization": _BLOCKS | {"block_shape": _INTS},
    "MultiAxisQuantization": _BLOCKS | {"quantized_dimensions": _INTS},
    "ExternalBufferGroup": {"name": _STRING},
    "ExternalBuffer": {
        "id": _UINT,
        "group": _UINT,
        "offset": _ULONG,
        "length": _ULONG,
        "packing": _STRING,
    },
    # It stands for a union's member that nncli does not know, which can be copied if it is empty.
    "Unknown": {},
}
_NEWER_MEMBERS = {"QuantizationDetails": {2: "BlockwiseQuantization", 3: "MultiAxisQuantization"}}


@cache
def table_type(name: str) -> TableType:
    """Describe the schema's table of this name."""
    fields: dict[str, Field] = {}
    count, slots = (0, {}) if name in _NEWER_TABLES else table_layout(name)
    for accessor, slot in slots.items():
        add = getattr(generated_module(name), f"{name}Add{accessor}")
        kind, type_name = _scalar_type(add) or _offset_type(name, accessor)
        default = slot.default if kind is FieldKind.SCALAR else None
        fields[_snake_case(accessor)] = Field(slot.number, kind, type_name, add, default)
    for field, (kind, type_name) in (_NEWER_TABLES | _NEWER_FIELDS).get(name, {}).items():
        if field not in fields:
            fields[field] = _newer_field(count, kind, type_name)
            count += 1
    return TableType(fields, count)


def union_member(union: str, number: int) -> str:
    """Return the name of the table that a union holds when its type field has this number."""
    return (_NEWER_MEMBERS.get(union, {}) | enum_names(union)).get(number, "Unknown")


def union_number(union: str, member: str) -> int:
    """Return what a union's type field must be when the union holds a table of this name."""
    members = _NEWER_MEMBERS.get(union, {}) | enum_names(union)
    return next(number for number, name in members.items() if name == member)


def _snake_case(accessor: str) -> str:
    return re.sub("(?<!^)(?=[A-Z])", "_", accessor).lower()


def _scalar_type(add: Callable[[Any, Any], None]) -> tuple[FieldKind, str] | None:
    """Tell a scalar's dtype from the builder's method that writes it, as in PrependInt8Slot."""
    add(recorder := BuilderRecorder(), 0)
    dtype = recorder.method.removeprefix("Prepend").removesuffix("Slot").lower()
    return None if dtype == "uoffsettrelative" else (FieldKind.SCALAR, dtype)


class _Probe:
    """A probe stands in for a flatbuffers Table in which every field is present."""

    Bytes, Pos = b"", 0

    def __getattr__(self, method: str) -> Callable[..., int]:
        return lambda *_: 1

    def String(self, offset: int) -> str:  # noqa: N802
        return ""

    def GetVectorAsNumpy(self, flags: Any, offset: int) -> str:  # noqa: N802
        return str(flags.name)


def _offset_type(table: str, accessor: str) -> tuple[FieldKind, str]:
    """Tell what a field points to from what the generated reader returns for it."""
    reader = schema_class(table)()
    reader._tab = _Probe()
    if union := _UNIONS.get(_snake_case(accessor)):
        return FieldKind.UNION, union
    if hasattr(reader, f"{accessor}AsNumpy"):
        return FieldKind.VECTOR, getattr(reader, f"{accessor}AsNumpy")()
    if hasattr(reader, f"{accessor}Length"):
        return FieldKind.TABLES, type(getattr(reader, accessor)(0)).__name__
    value = getattr(reader, accessor)()
    return _STRING if isinstance(value, str) else (FieldKind.TABLE, type(value).__name__)


def _newer_field(number: int, kind: FieldKind, type_name: str) -> Field:
    is_scalar = kind is FieldKind.SCALAR
    method = f"Prepend{type_name.title() if is_scalar else 'UOffsetTRelative'}Slot"

    def add(builder: Any, value: Any) -> None:
        getattr(builder, method)(number, value, 0)

    return Field(number, kind, type_name, add, 0 if is_scalar else None)
