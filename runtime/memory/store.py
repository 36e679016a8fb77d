"""The one owner of a loaded network's constants and packed weights."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ..network import Array, Graph, Quantization, Tensor, layers
from ..network.file_weights import FileRegion, FileWeights
from ..network.limits import spend
from .layout import ALIGNMENT
from .owners import address_of, is_mapped, place_of

T = TypeVar("T")

_SAMPLES = 64
# Smaller weights stay in memory beside their packed form.
_LEAST_RELEASED = 1 << 16


class Blob(Generic[T]):
    """Dense elements of type T that a step may point at. A store makes one, or else a plan."""

    __slots__ = ("address", "array")

    def __init__(self, array: Array) -> None:
        assert array.flags.c_contiguous and array.flags.aligned
        self.array, self.address = array, address_of(array)


class Derived(NamedTuple):
    """A constant in a format, and the bytes of the blocks that making it added to the store."""

    constant: Array | None
    quantization: Quantization | None
    format: Hashable
    value: Any
    held_bytes: int


class WeightStore:
    """Layers, plans and variants that need the same bytes get the same memory.

    Threads that race may each make a value, but all of them get the one that is kept.
    """

    def __init__(self) -> None:
        self.held_bytes = 0  # in blocks
        self._from_files: dict[tuple[FileRegion, bool], Array] = {}
        self._constants, self._packed = _Distinct(), _Distinct()
        self._blocks: dict[int, Blob[Any]] = {}
        self._derived: dict[Hashable, Derived] = {}
        self._restored: dict[Hashable, Derived] = {}  # until a layer asks for them

    def adopt(self, graph: Graph) -> None:
        """Make equal constants one array, so that each format of it is made once."""
        seen: dict[Hashable, tuple[Array, Array]] = {}  # with the first, to keep its address taken
        weights = graph.weights_of(lambda node: isinstance(node.layer, layers.Weighted))
        for tensor in {tensor for node in graph.walk() for tensor in node.operands}:
            value = tensor.value
            if value is not None and (place := place_of(tensor)):
                is_releasable = tensor in weights and value.nbytes >= _LEAST_RELEASED
                tensor.value = self._from_file(value, place, is_releasable)
            elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
                key = address_of(value), value.shape, value.strides, value.dtype
                if key not in seen:
                    seen[key] = value, self._constants.first_like(value)
                tensor.value = seen[key][1]

    def _from_file(self, value: Array, place: FileRegion, is_releasable: bool) -> Array:
        """A constant is known by its place in the file, so a variant's need not be compared."""
        found = self._from_files.get((place, is_releasable))
        if found is not None:
            return found
        if isinstance(value, np.ndarray) and is_releasable:
            value = FileWeights(place, value).as_array()
        elif isinstance(value, np.ndarray):
            value = self._constants.first_like(value)
        return self._from_files.setdefault((place, is_releasable), value)

    def derive(self, constant: Tensor, format: Hashable, make: Callable[[], T]) -> T:
        """A constant in a format. `make` may depend on nothing else."""
        key = id(constant.value), constant.quantization, format
        found = self._derived.get(key)
        if found is None:
            before, found = self.held_bytes, self._restored.pop(key, None)
            if found:
                self.held_bytes += found.held_bytes
            else:
                found = Derived(constant.value, *key[1:], make(), self.held_bytes - before)
            found = self._derived.setdefault(key, found)
        if isinstance(constant.value, FileWeights):
            constant.value.release()
        result: T = found.value
        return result

    def derived_from(self, graph: Graph) -> list[Derived]:
        constants = {id(tensor.value) for node in graph.walk() for tensor in node.operands}
        return [one for one in self._derived.values() if id(one.constant) in constants]

    def restore(self, derived: Iterable[Derived]) -> None:
        """Take what `derived_from` gave in another process."""
        self._restored = {(id(one.constant), one.quantization, one.format): one for one in derived}

    def hold(self, array: Array) -> Blob[Any]:
        """Keep a dense array for steps to point at, unless an equal one is kept already."""
        first = self._packed.first_like(array, address_of(array) % ALIGNMENT == 0)
        if id(first) not in self._blocks:
            self._blocks[id(first)] = Blob(first)
            self.held_bytes += first.nbytes
        return self._blocks[id(first)]

    def pack(self, array: Array) -> Blob[Any]:
        """`hold`, for an array that the model's own constants do not account for."""
        before, block = self.held_bytes, self.hold(array)
        spend("arena_bytes", self.held_bytes - before, "packing the weights")
        return block


class _Distinct:
    """Arrays by their bytes. A few samples tell most apart; only the rest are read whole."""

    def __init__(self) -> None:
        self._by_samples: dict[Hashable, Array] = {}
        self._by_digest: dict[Hashable, dict[bytes, Array]] = {}

    def first_like(self, array: Array, kind: Hashable = None) -> Array:
        if is_mapped(array):  # a cache entry's are distinct, and sampling would page them in
            return array
        step = array.size // _SAMPLES + 1
        key = kind, array.dtype, array.shape, array.flat[::step].tobytes()
        first = self._by_samples.setdefault(key, array)
        if first is array or step == 1:
            return first
        if key not in self._by_digest:
            self._by_digest[key] = {_digest(first): first}
        return self._by_digest[key].setdefault(_digest(array), array)


def _digest(array: Array) -> bytes:
    from hashlib import sha256  # slow to import, and many models do without

    return sha256(np.ascontiguousarray(array).view(np.uint8).data).digest()
