"""Reads an ONNX file without passing its weights through protobuf, which would copy them twice.

It walks protobuf's wire format just far enough to cut the raw data out of the main graph's
large initializers. The library parses the rest. A .ort file is translated to the same parts.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message  # type: ignore[import-untyped, unused-ignore]

from ...runtime.network import Array
from ...runtime.network.errors import UnreadableError
from ..files import ModelFiles
from ..magic import ORT_MAGIC, head_of
from ..stored import CHUNK_BYTES, BufferedBytes, OnDisk, Stored
from .tensors import to_array

LARGEST_FILE = 2**31 - 2**20  # This is protobuf's limit, less room for the nodes.
_VARINT, _LENGTH_PREFIXED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
_LONGEST_VARINT = 10


class _WireField(NamedTuple):
    """A wire field says where one protobuf field, and its payload, lie in the file."""

    start: int
    payload: int
    end: int


# These are a model without its initializers, and each of them with where its raw data was cut out.
_Parts = tuple[onnx.ModelProto, list[tuple[onnx.TensorProto, range | None]]]


def read_model(files: ModelFiles) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """Return the model without its main graph's initializers, and those as arrays by name."""
    model, tensors = _read(files)
    weights = {}
    for tensor, span in tensors:
        raw = None if span is None else _raw_data(files.model, span.start, len(span))
        weights[tensor.name] = to_array(tensor, files, raw)
    return model, weights


def _raw_data(stored: Stored, start: int, size: int) -> Array:
    """Return an aligned copy. One from a disk knows its place there, and so need not be kept."""
    if isinstance(stored, OnDisk):
        return np.asarray(stored.read(start, size))
    return stored.copy(start, size)


def read_outline(files: ModelFiles) -> onnx.ModelProto:
    """Return the model without its main graph's initializers."""
    return _read(files)[0]


def read_whole(files: ModelFiles) -> onnx.ModelProto:
    """Return the model as one message, for a tool that edits it. External data stays outside."""
    model, tensors = _read(files)
    for tensor, span in tensors:
        model.graph.initializer.append(tensor)
        if span is not None:
            model.graph.initializer[-1].raw_data = files.model.copy(span.start, len(span)).tobytes()
    return model


def onnx_weight_files(files: ModelFiles) -> list[str]:
    """Return the files that any tensor names, in a graph, an attribute or a function."""
    model, tensors = _read(files)
    everywhere = tensors_in([model, *(tensor for tensor, _ in tensors)])
    outside = (x for x in everywhere if x.data_location == onnx.TensorProto.EXTERNAL)
    return sorted({str(e.value) for x in outside for e in x.external_data if e.key == "location"})


def tensors_in(messages: Iterable[Message]) -> Iterator[onnx.TensorProto]:
    pending = list(messages)
    while pending:
        message = pending.pop()
        if isinstance(message, onnx.TensorProto):
            yield message
            continue
        for field, value in message.ListFields():
            if field.message_type:
                pending += [value] if isinstance(value, Message) else value


def is_ort_format(files: ModelFiles) -> bool:
    return head_of(files.model).startswith(ORT_MAGIC, 4)


def _read(files: ModelFiles) -> _Parts:
    if is_ort_format(files):
        from .ort_format import read_ort_format

        return read_ort_format(files)
    try:
        return _split(BufferedBytes(files.model))
    except DecodeError:
        raise UnreadableError(
            f"'{files.path}' is neither a TFLite nor an ONNX model, or it is damaged or cut short"
        ) from None


def _split(data: BufferedBytes) -> _Parts:
    rest, graphs = _without(data, 0, len(data), onnx.ModelProto.GRAPH_FIELD_NUMBER)
    model = onnx.ModelProto.FromString(rest)
    tensors = []
    for graph in graphs:
        number = onnx.GraphProto.INITIALIZER_FIELD_NUMBER
        rest, initializers = _without(data, graph.payload, graph.end, number)
        model.graph.MergeFromString(rest)
        tensors += [_initializer(data, field) for field in initializers]
    if not model.graph.output:
        raise DecodeError("there is no graph")
    return model, tensors


def _initializer(data: BufferedBytes, field: _WireField) -> tuple[onnx.TensorProto, range | None]:
    if field.end - field.payload < CHUNK_BYTES:
        return onnx.TensorProto.FromString(bytes(data[field.payload : field.end])), None
    rest, raw = _without(data, field.payload, field.end, onnx.TensorProto.RAW_DATA_FIELD_NUMBER)
    return onnx.TensorProto.FromString(rest), range(raw[-1].payload, raw[-1].end) if raw else None


def _without(
    data: BufferedBytes, start: int, end: int, number: int
) -> tuple[bytes, list[_WireField]]:
    """Return a message's bytes without one of its fields, and each occurrence of that field."""
    found = list(_fields(data, start, end, number))
    edges = [start, *(at for field in found for at in (field.start, field.end)), end]
    gaps = zip(edges[::2], edges[1::2], strict=True)
    return b"".join(data[first:last] for first, last in gaps if first < last), found


def _fields(data: BufferedBytes, start: int, end: int, wanted: int) -> Iterator[_WireField]:
    while start < end:
        head = data[start : start + 2 * _LONGEST_VARINT]
        tag, payload = _varint(head, 0)
        number, wire_type = divmod(tag, 8)
        if wire_type == _LENGTH_PREFIXED:
            length, payload = _varint(head, payload)
            size = payload + length
        elif wire_type == _VARINT:
            size = _varint(head, payload)[1]
        else:
            size = payload + _FIXED_WIDTHS.get(wire_type, end)
        if not number or start + size > end:
            raise DecodeError("a field runs past its message")
        if number == wanted:
            yield _WireField(start, start + payload, start + size)
        start += size


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    """Return the varint at this offset, and the offset of its end."""
    value = 0
    for index, byte in enumerate(data[at : at + _LONGEST_VARINT]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise DecodeError("a number has no end")
