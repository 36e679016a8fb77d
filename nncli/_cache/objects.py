"""Converts graphs and packed weights to bytes and back.

The bytes are a pickle, with the arrays' memory out of band so that it can be mapped. An entry must
not be able to run code, so the pickle may name nothing but nncli's own records and the few
functions here.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable, Sequence
from dataclasses import is_dataclass
from enum import Enum
from importlib import import_module
from typing import Any

import numpy as np

from ..parsers.stored import OnDisk, Stored
from ..runtime.backends.cpu.arguments.structs import Struct
from ..runtime.backends.views import Buffer
from ..runtime.memory.owners import address_of, owner_of
from ..runtime.memory.store import Blob
from ..runtime.network import Array, DType, Layer, Node, Origin, Source, Symbol, Tensor, TensorInfo
from ..runtime.network.file_weights import FileWeights
from ..runtime.network.packed import PackedInt4
from ..runtime.network.shapes import relations, restore_relations

_RUNTIME = "nncli.runtime."


def dump(value: object) -> list[Array]:
    """Return arrays of bytes: the pickle, and then each piece of memory that arrays lie in."""
    file, memories = io.BytesIO(), list[pickle.PickleBuffer]()
    pickler = _Pickler(file, memories)
    pickler.dump(value)
    # The symbols' relations are saved apart, since their chains would outgrow Python's stack.
    pickler.dump(relations(pickler.symbols))
    return [
        np.frombuffer(part, np.uint8) for part in (file.getbuffer(), *(m.raw() for m in memories))
    ]


def load(parts: Sequence[Array], file_named: Callable[[str], Stored]) -> Any:
    """Return what `dump` saved, with arrays that are views of the parts.

    Raise UnpicklingError if the pickle names any code that is not allowed.
    """
    unpickler = _Unpickler(parts, file_named)
    value = unpickler.load()
    restore_relations(unpickler.load())
    return value


class _Memory:
    """A memory is what one array owns. Its views share it again once they are loaded."""

    def __init__(self, elements: Array) -> None:
        self.bytes = elements.view(np.uint8)


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, memories: list[pickle.PickleBuffer]) -> None:
        super().__init__(file, 5, buffer_callback=memories.append)
        self.symbols: list[Symbol] = []
        self._memories: dict[int, tuple[Array, _Memory]] = {}

    def persistent_id(self, value: Any) -> str | None:
        return value.name if type(value) is OnDisk else None

    def reducer_override(self, value: Any) -> Any:
        match value:
            case Tensor():  # Its node sets its producer, or the chain would outgrow the stack.
                return _tensor, (value.info, value.name, value.value, value.sizes, value.origin)
            case Node():
                return _node, (value.layer, value.inputs, value.outputs, value.sources)
            case Symbol():
                self.symbols.append(value)
                return Symbol, (value.label, value.typical)
            case np.ndarray():
                return self._reduce_array(value)
            case _Memory():
                return _memory, (pickle.PickleBuffer(value.bytes.data),)
            case np.generic():
                return _scalar, (np.asarray(value),)
            case np.dtype():
                is_added = value.type.__module__ == "ml_dtypes"
                return _dtype, (value.name if is_added else value.str, is_added)
            case Enum():
                return _member, (type(value), value.name)
            case Blob():
                return Blob, (value.array,)
            case FileWeights(is_packed=True):  # Runs do not read them, so they stay in the file.
                return FileWeights, (value.region, None, value.facts)
            case FileWeights():
                return self._reduce_array(value.array())
            case PackedInt4():
                return _packed_int4, (value.words(slice(None)), value.shape, bool(value.shift))
        if _is_allowed(value) or _is_allowed(type(value)):
            return NotImplemented
        raise pickle.PicklingError(f"an entry cannot hold {value!r}")

    def _reduce_array(self, array: Array) -> Any:
        if array.dtype.hasobject or not array.size:
            return _filled, (array.ravel().tolist(), array.shape, array.dtype)
        owner = owner_of(array)
        if id(owner) not in self._memories:
            elements = owner.ravel("K")
            if address_of(elements) != address_of(owner):  # It has gaps or repeats.
                return self._reduce_array(array.copy())
            self._memories[id(owner)] = owner, _Memory(elements)
        offset = address_of(array) - address_of(owner)
        memory = self._memories[id(owner)][1]
        return _view, (memory, offset, array.shape, array.strides, array.dtype)


class _Unpickler(pickle.Unpickler):
    def __init__(self, parts: Sequence[Array], file_named: Callable[[str], Stored]) -> None:
        super().__init__(io.BytesIO(parts[0].data), buffers=parts[1:])
        self._file_named = file_named

    def persistent_load(self, name: str) -> Stored:
        return self._file_named(name)

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith(_RUNTIME) or module in (__name__, "builtins"):
            found = vars(import_module(module)).get(name)
            if _is_allowed(found):
                return found
        raise pickle.UnpicklingError(f"an entry cannot hold {module}.{name}")


def _is_allowed(value: object) -> bool:
    """Return whether an entry may name the value. Calling any of these only makes a record."""
    if any(value is one for one in (*_FUNCTIONS, *_CLASSES)):
        return True
    if not isinstance(value, type) or not value.__module__.startswith(_RUNTIME):
        return False
    return is_dataclass(value) or issubclass(value, (tuple, Enum, Struct))


def _tensor(
    info: TensorInfo, name: str, value: Array | None, sizes: Array | None, origin: Origin | None
) -> Tensor:
    tensor = Tensor(info, name, value)
    tensor.sizes, tensor.origin = sizes, origin
    return tensor


def _node(
    layer: Layer, inputs: list[Tensor | None], outputs: list[Tensor], sources: tuple[Source, ...]
) -> Node:
    node = Node(layer, inputs, outputs, sources)
    for tensor in outputs:
        tensor.producer = node
    return node


def _memory(part: Array) -> Array:
    return part


def _view(
    memory: Array, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType
) -> Array:
    if dtype.hasobject:
        raise pickle.UnpicklingError("an entry cannot hold addresses")
    return np.ndarray(shape, dtype, memory, offset, strides)


def _filled(items: list[object], shape: tuple[int, ...], dtype: DType) -> Array:
    return np.fromiter(items, dtype).reshape(shape)


def _scalar(array: Array) -> Any:
    return array[()]


def _dtype(name: str, is_added: bool) -> DType:
    if is_added:
        import_module("ml_dtypes")  # It tells NumPy the names.
    return np.dtype(name)


def _member(kind: type[Enum], name: str) -> Enum:
    return kind[name]


def _packed_int4(words: Array, shape: tuple[int, int], signed: bool) -> PackedInt4:
    return PackedInt4(words.__getitem__, shape, signed)


_FUNCTIONS = _tensor, _node, _memory, _view, _filled, _scalar, _dtype, _member, _packed_int4
_CLASSES = Symbol, Blob, Buffer, FileWeights, complex, range, slice
