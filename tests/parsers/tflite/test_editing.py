"""Editing TFLite files by the schema's names. LiteRT's own object API is the oracle."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from nncli import ModelError
from nncli.parsers.stored import InMemory
from nncli.parsers.tflite.editing import SchemaTable, read_model, write_model
from nncli.parsers.tflite.fields import FieldKind, table_type, union_member
from nncli.parsers.tflite.generated import enum_names
from support.commands import DIGITS_TFLITE
from support.tflite_models import pack
from support.tflite_objects import plain, unpack


def camel_case(name):
    first, *rest = name.split("_")
    return first + "".join(map(str.capitalize, rest))


def filled(name, rng, members):
    """Return LiteRT's object for a table, with a value other than the default in every field."""
    table, fields = getattr(schema, f"{name}T")(), table_type(name).fields
    assert vars(table).keys() == set(map(camel_case, fields)), name
    for key, field in fields.items():
        match field.kind:
            case FieldKind.SCALAR:
                value = not field.default if field.type == "bool" else int(rng.integers(2, 100))
            case FieldKind.VECTOR:
                value = rng.integers(0, 100, 3).astype(field.type).tolist()
            case FieldKind.STRING:
                value = key
            case FieldKind.TABLE:
                value = filled(field.type, rng, members)
            case FieldKind.TABLES:
                value = [filled(field.type, rng, members) for _ in range(2)]
            case FieldKind.UNION:
                number = members[field.type].pop() if members[field.type] else 1
                setattr(table, camel_case(f"{key}_type"), number)
                value = filled(union_member(field.type, number), rng, members)
        setattr(table, camel_case(key), value)
    if name == "Buffer":
        table.offset = table.size = 0
    if name == "Operator":
        table.largeCustomOptionsOffset = table.largeCustomOptionsSize = 0
    if name == "OperatorCode":
        table.deprecatedBuiltinCode = table.builtinCode
    return table


def test_every_field_of_every_table_survives():
    unions = "BuiltinOptions", "BuiltinOptions2", "SparseIndexVector"
    members = {union: [number for number in enum_names(union) if number] for union in unions}
    members["QuantizationDetails"] = [1, 2, 3]
    rng = np.random.default_rng(0)
    while any(members.values()):
        data = pack(filled("Model", rng, members))
        assert plain(unpack(write_model(read_model(InMemory(data))))) == plain(unpack(data))


def test_an_edit_changes_nothing_else():
    data = DIGITS_TFLITE.read_bytes()
    model, expected = read_model(InMemory(data)), unpack(data)
    model.subgraphs[0].tensors[1].name = expected.subgraphs[0].tensors[1].name = b"renamed"
    model.buffers.append(SchemaTable("Buffer", data=[1, 2, 3]))
    expected.buffers.append(schema.BufferT(data=[1, 2, 3]))
    written = unpack(contents := write_model(model))
    assert plain(written) == plain(expected)
    start = np.frombuffer(contents, np.uint8).ctypes.data
    assert all(
        (x.data.ctypes.data - start) % 16 == 0 for x in written.buffers if x.data is not None
    )


def test_weights_after_the_flatbuffer_are_taken_in():
    data = pack(schema.ModelT(buffers=[schema.BufferT(offset=1001, size=3)])).ljust(1001) + b"abc"
    (buffer,) = unpack(write_model(read_model(InMemory(data)))).buffers
    assert (bytes(buffer.data), buffer.offset, buffer.size) == (b"abc", 0, 0)


def test_a_field_that_is_newer_than_nncli_is_not_dropped_in_silence():
    class NewerBuffer:
        def Pack(self, builder):  # noqa: N802
            builder.StartObject(4)
            builder.PrependInt32Slot(3, 7, 0)
            return builder.EndObject()

    with pytest.raises(ModelError, match="newer than nncli"):
        write_model(read_model(InMemory(pack(schema.ModelT(buffers=[NewerBuffer()])))))


def test_a_misspelled_field_is_an_error():
    with pytest.raises(AttributeError, match="'shapes'"):
        SchemaTable("Tensor").shapes = [1]
