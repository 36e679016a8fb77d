"""Reads an operator's options as keyword arguments for its converter.

A builtin's options are a flatbuffer table, which the generated classes of the `tflite` package
read. A custom operator's are a flexbuffer. An option that is set but that nothing reads is refused,
since dropping it could change the result.
"""

import re
import struct
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..flatbuffer import DamageError, FlatTable
from ..unsupported import UnsupportedFormError
from .generated import GeneratedTable, schema_class, table_layout
from .schema import CASE_OPTIONS, NEWER_OPTIONS, OperatorEntry

# Maps share their keys, so options may unpack to more than their size.
_MOST_SHARING = 16
# These are the numbers of a field of NodeDef, and of AttrValue's integer, flag and dtype.
_NODE_ATTRIBUTES, _INTEGER_VALUES = 5, (3, 5, 6)
# The tensors' own dtypes and counts say the same as these options.
_DTYPES = {"IdxOutType", "InDataType", "OutDataType", "OutType", "OutputType", "ValueDtype"}
_COUNTS = {"Num", "NumSplits", "ValuesCount"}
# A composite's subgraph says the same as these.
_COMPOSITE = {"CompositeAttributes", "CompositeAttributesFormat", "Name", "Version"}
# These only choose among a runtime's kernels.
_KERNEL_CHOICES = {
    "AsymmetricQuantizeInputs",
    "PotScaleInt16",
    "QuantizedBiasType",
    "ValidateIndices",
}
# These are promises about an operator's indices, which allow a quicker kernel.
_PROMISES = {"IndicesAreSorted", "UniqueIndices"}
# A hint changes no result, so it may be set although no converter reads it.
_HINTS = frozenset(_DTYPES | _COUNTS | _COMPOSITE | _KERNEL_CHOICES | _PROMISES)


def option_values(entry: OperatorEntry, names: Iterable[str]) -> dict[str, Any]:
    """Return the named options for a tool that only looks at the operator, and so refuses none."""
    try:
        return (
            custom_options(entry) if entry.custom else builtin_options(entry, names, strict=False)
        )
    except UnsupportedFormError:  # The table is of an unknown kind.
        return {}


def builtin_options(
    entry: OperatorEntry, names: Iterable[str], strict: bool = True
) -> dict[str, Any]:
    """Return those of the named options that the table has, and refuse any other that is set."""
    found = entry.options()
    if found is None:
        return {}
    kind, table = found
    if kind == CASE_OPTIONS:
        return {"branch_subgraph_indices": table.integers(0)}
    reader = schema_class(kind)()
    reader._tab = GeneratedTable(table)
    options = {}
    try:
        fields = {name.title().replace("_", ""): name for name in names}
        for unread in _set_fields(kind, table, reader) - fields.keys() - _HINTS if strict else ():
            spelled = re.sub("(?<!^)(?=[A-Z])", "_", unread).lower()
            raise UnsupportedFormError(f"nncli does not cover its option '{spelled}'")
        for field, name in fields.items():
            if hasattr(reader, field + "AsNumpy"):
                vector = getattr(reader, field + "AsNumpy")()
                options[name] = tuple(vector.tolist()) if isinstance(vector, np.ndarray) else None
            elif hasattr(reader, field):
                options[name] = getattr(reader, field)()
    except (struct.error, TypeError, ValueError, OverflowError):
        raise DamageError(f"the options of a {entry.name} cannot be read") from None
    return {name: value for name, value in options.items() if value is not None}


def _set_fields(kind: str, table: FlatTable, reader: Any) -> set[str]:
    """Return the names of the fields whose value is not their default."""
    (count, slots), present = table_layout(kind), table.fields
    found = set()
    for field, (number, default) in slots.items():
        read = getattr(reader, field + "Length", None) or getattr(reader, field)
        if number in present and (read() or 0) != default:
            found.add(field)
    for number in present:
        name = NEWER_OPTIONS.get((kind, number))
        if number >= count and (name is None or table.raw(number)):
            found.add(name or f"number {number}")
    return found


def check_custom_options(given: Iterable[str], names: Iterable[str]) -> None:
    """Refuse a custom option that the converter does not read.

    TensorFlow's converter adds the type `T`, and notes of its own that begin with a `_`. Those are
    let through.
    """
    for name in sorted(map(str, set(given) - {*names, "T", "options"})):
        if not name.startswith("_"):
            raise UnsupportedFormError(f"nncli does not cover its option '{name}'")


def custom_options(entry: OperatorEntry) -> dict[str, Any]:
    """Return a flexbuffer map's entries. Bytes of any other form are the one option `options`."""
    data = entry.custom_options()
    if not data:
        return {}
    from flatbuffers import flexbuffers

    try:
        root = flexbuffers.GetRoot(data)
        if root.IsMap:
            return dict(_plain(root, [_MOST_SHARING * len(data)]))
    except Exception:  # The library has no error of its own for other bytes.
        pass
    return {"options": data}


def flex_attributes(entry: OperatorEntry) -> dict[str, int | None]:
    """Return the attributes of a Flex operator: an integer, a flag or a dtype, or else None.

    Its options are a flexbuffer vector of its name and of TensorFlow's NodeDef, a protobuf message.
    """
    from flatbuffers import flexbuffers
    from google.protobuf import empty_pb2, unknown_fields  # type: ignore[import-untyped, unused-ignore]

    def fields(message: bytes, *numbers: int) -> list[Any]:
        found = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
        return [field.data for field in found if field.field_number in numbers]

    data, attributes = entry.custom_options(), {}
    try:
        node = flexbuffers.GetRoot(data).AsVector[1].AsStringBytes if data else b""
        for pair in fields(node, _NODE_ATTRIBUTES):
            key, value = (b"".join(fields(pair, number)) for number in (1, 2))
            numbers = (n - (n >> 63 << 64) for n in fields(value, *_INTEGER_VALUES))
            attributes[key.decode()] = next(numbers, None)
    except Exception:  # Neither library has an error of its own for all other bytes.
        raise DamageError(f"the options of a {entry.name} cannot be read") from None
    return attributes


def _plain(reference: Any, allowance: list[int]) -> Any:
    """Return a flexbuffer's value as Python objects, within an allowance.

    The library's own `Value` follows offsets to the same data any number of times.
    """

    def spend(size: int) -> None:
        allowance[0] -= size
        if allowance[0] < 0:
            raise DamageError("the options point to the same data over and over")

    if reference.IsMap:
        entries = reference.AsMap
        spend(len(entries))
        keys = entries.Keys
        return {
            _plain(keys[at], allowance): _plain(entries[at], allowance)
            for at in range(len(entries))
        }
    if reference.IsVector or reference.IsTypedVector:
        items = reference.AsVector if reference.IsVector else reference.AsTypedVector
        spend(len(items))
        return [_plain(items[at], allowance) for at in range(len(items))]
    value = reference.Value
    spend(len(value) if isinstance(value, str | bytes | bytearray) else 1)
    return value
