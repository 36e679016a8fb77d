"""Tests the reader of flatbuffer tables, whose fields may lie across two chunks of a file."""

import flatbuffers
import pytest

from nncli.parsers.flatbuffer import DamageError, FlatTable
from nncli.parsers.stored import CHUNK_BYTES, BufferedBytes, InMemory

WIDE, NAME, SIZES = 2**40 + 5, "conv", (3, -1, 7)


def small_table():
    builder = flatbuffers.Builder()
    name = builder.CreateString(NAME)
    builder.StartVector(4, len(SIZES), 4)
    for size in reversed(SIZES):
        builder.PrependInt32(size)
    sizes = builder.EndVector()
    builder.StartObject(3)
    builder.PrependUint64Slot(0, WIDE, 0)
    builder.PrependUOffsetTRelativeSlot(1, name, 0)
    builder.PrependUOffsetTRelativeSlot(2, sizes, 0)
    builder.Finish(builder.EndObject())
    return bytes(builder.Output())


def read(data, pointer=0):
    table = FlatTable(BufferedBytes(InMemory(data)), pointer)
    return table.integer(0, "Q"), table.text(1), table.integers(2), table.integer(3)


def test_a_chunk_may_end_at_any_byte_of_a_table():
    data = small_table()
    for start in range(CHUNK_BYTES - len(data), CHUNK_BYTES + 1):
        assert read(bytes(start) + data, start) == (WIDE, NAME, SIZES, 0)


@pytest.mark.parametrize("distance", [64, CHUNK_BYTES, 2**31 - 1, -CHUNK_BYTES, -(2**31)])
def test_a_vtable_outside_the_file_is_damage(distance):
    data = bytearray(small_table())
    position = int.from_bytes(data[:4], "little")
    data[position : position + 4] = distance.to_bytes(4, "little", signed=True)
    with pytest.raises(DamageError, match="past its own end"):
        read(bytes(data))


def test_a_vector_that_is_longer_than_the_file_is_damage():
    data = bytearray(small_table())
    start, _ = FlatTable(BufferedBytes(InMemory(bytes(data)))).vector(2)
    for count in (100, 2**32 - 1):
        data[start - 4 : start] = count.to_bytes(4, "little")
        with pytest.raises(DamageError, match="past its own end"):
            read(bytes(data))
