"""Edits a TFLite file as a tree of objects that have the schema's names, and writes it again.

It serves as flatc's object API does, which the `tflite` package lacks:

    model = read_model(files.model)
    model.subgraphs[0].tensors[3].name = b"features"
    contents = write_model(model)

Every field is written back by its generated function, so all that an edit does not touch survives.
A field is read when it is first used, so cutting a few layers from a large model reads little.
What lies after the flatbuffer and is not pointed to, such as a ZIP archive of labels, is not kept,
unless `with_archive_of` appends it again.
"""

from __future__ import annotations

import io
import zipfile
import zlib
from copy import copy
from typing import Any

import flatbuffers
import numpy as np

from ...runtime.network import ModelError, check_limit
from ..flatbuffer import FlatTable, span
from ..magic import TFLITE_MAGIC
from ..stored import BufferedBytes, Stored, StoredReader
from .fields import Field, FieldKind, table_type, union_member

# LiteRT's kernels read weights where they lie in the file.
_WEIGHT_ALIGNMENT = 16
# A large model keeps these vectors after its flatbuffer, at an offset that a new file would break.
# For each table, this names the vector, and the fields with that offset and size.
_APPENDED = {
    "Buffer": ("data", "offset", "size"),
    "Operator": ("custom_options", "large_custom_options_offset", "large_custom_options_size"),
}


class SchemaTable:
    """A schema table has an attribute for each field of one of the schema's tables.

    A scalar is a number, a vector an array, a string bytes, and a vector of tables a list. An
    absent scalar has its default, and any other absent field is None. A vector may be set to any
    sequence of numbers.
    """

    _name: str
    _source: FlatTable | None

    def __init__(self, name: str, source: FlatTable | None = None, /, **fields: Any) -> None:
        vars(self).update(_name=name, _source=source)
        if source and name in _APPENDED:
            self._take_in(source, *_APPENDED[name])
        for field, value in fields.items():
            setattr(self, field, value)

    def __dir__(self) -> list[str]:
        return list(table_type(self._name).fields)

    def __getattr__(self, name: str) -> Any:
        field, source = self._field(name), self._source
        is_present = source and source.place(field.number)
        value = self._read(name, field, source) if source and is_present else field.default
        return vars(self).setdefault(name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        self._field(name)
        vars(self)[name] = value

    def _field(self, name: str) -> Field:
        if name.startswith("_") or name not in table_type(self._name).fields:
            raise AttributeError(f"the schema has no field '{name}' in this table")
        return table_type(self._name).fields[name]

    def _take_in(self, source: FlatTable, vector: str, offset: str, size: str) -> None:
        if getattr(self, offset) > 1:  # A converter writes 1 until it knows the offset.
            data = span(source.data, getattr(self, offset), getattr(self, size))
            vars(self).update({vector: np.frombuffer(data, np.uint8), offset: 0, size: 0})

    def _read(self, name: str, field: Field, source: FlatTable) -> Any:
        match field.kind:
            case FieldKind.SCALAR:
                return source.scalar(field.number, field.type).item()
            case FieldKind.VECTOR:
                return source.array(field.number, field.type)
            case FieldKind.STRING:
                return bytes(source.raw(field.number))
            case FieldKind.TABLE:
                return SchemaTable(field.type, source.table(field.number))
            case FieldKind.TABLES:
                return [SchemaTable(field.type, table) for table in source.tables(field.number)]
            case FieldKind.UNION:
                number = getattr(self, f"{name}_type")
                member = union_member(field.type, number)
                return SchemaTable(member, source.table(field.number)) if number else None


def read_model(file: Stored) -> SchemaTable:
    """Return the file's Model table. Using it raises DamageError where the file is damaged."""
    return SchemaTable("Model", FlatTable(BufferedBytes(file)))


def write_model(model: SchemaTable) -> bytes:
    """Return the bytes of a TFLite file that holds the Model table."""
    builder = flatbuffers.Builder()
    try:
        builder.Finish(_write_table(builder, model), TFLITE_MAGIC)
    except flatbuffers.builder.BuilderSizeError:
        raise ModelError("the new model would be over 2 GiB, which no flatbuffer can be") from None
    return bytes(builder.Output())


def with_archive_of(source: Stored, contents: bytes) -> bytes:
    """Append the files that the source has in a ZIP archive, such as its labels, if it has any.

    The archive's offsets count from the start of the whole file, so it is written anew.
    """
    if not zipfile.is_zipfile(StoredReader(source)):
        return contents
    result = io.BytesIO()
    result.write(contents)
    try:
        with zipfile.ZipFile(StoredReader(source)) as old, zipfile.ZipFile(result, "w") as new:
            check_limit(
                "tensor_bytes", sum(x.file_size for x in old.infolist()), "the packed files"
            )
            for entry in old.infolist():
                # The other methods unpack all at once, whatever size the entry claims.
                if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise ModelError(f"the packed file '{entry.filename}' cannot be read")
                with old.open(entry) as file:
                    new.writestr(copy(entry), file.read(entry.file_size))
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, ValueError) as error:
        raise ModelError(
            f"the files that are packed in the model cannot be read: {error}"
        ) from None
    return result.getvalue()


def _write_table(builder: Any, table: SchemaTable) -> Any:
    """Write a table after all that it points to, and return its offset."""
    fields, slot_count = table_type(table._name)
    if table._source and any(number >= slot_count for number in table._source.fields):
        raise ModelError("the file has a field that is newer than nncli, which cannot copy it")
    present = [
        (field, _write_value(builder, field, value))
        for name, field in fields.items()
        if (value := getattr(table, name)) is not None
    ]
    builder.StartObject(slot_count)
    for field, value in present:
        field.add(builder, value)
    return builder.EndObject()


def _write_value(builder: Any, field: Field, value: Any) -> Any:
    """Return what goes in the field's slot: a scalar itself, or the offset of what is written."""
    match field.kind:
        case FieldKind.SCALAR:
            return value
        case FieldKind.VECTOR:
            vector = np.asarray(value, field.type)
            if vector.itemsize == 1:
                builder.Prep(_WEIGHT_ALIGNMENT, vector.nbytes)
            return builder.CreateNumpyVector(vector)
        case FieldKind.STRING:
            return builder.CreateString(value)
        case FieldKind.TABLE | FieldKind.UNION:
            return _write_table(builder, value)
        case FieldKind.TABLES:
            offsets = [_write_table(builder, table) for table in value]
            builder.StartVector(4, len(offsets), 4)
            for offset in reversed(offsets):
                builder.PrependUOffsetTRelative(offset)
            return builder.EndVector()
