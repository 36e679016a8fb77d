"""The weight store is the one owner of a loaded network's constants and packed weights.

It deduplicates constants by content, and memoizes each packed form by constant and format. So a
matrix that many layers, plans or variants read is packed once and stored once.
"""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ..network import Array, Graph, Quantization, Tensor, layers
from ..network.file_weights import FileRegion, FileWeights
from ..network.lazy import Constant
from ..network.limits import spend
from .layout import ALIGNMENT
from .owners import address_of, file_region_of, is_mapped

T = TypeVar("T")

_SAMPLES = 64
# Smaller weights stay in memory beside their packed form.
_LEAST_RELEASED = 1 << 16


class Blob(Generic[T]):
    """A blob is dense memory of elements T that a step may point at. A store or a plan owns it."""

    __slots__ = ("address", "array")

    def __init__(self, array: Array) -> None:
        assert array.flags.c_contiguous and array.flags.aligned
        self.array, self.address = array, address_of(array)


class Derived(NamedTuple):
    """This is a constant in one format, with the bytes of the blobs that making it added."""

    constant: Constant | None
    quantization: Quantization | None
    format: Hashable
    value: Any
    held_bytes: int


class WeightStore:
    """A store gives the same memory to all layers, plans and variants that need the same bytes.

    Threads that race may each make a value, but all of them get the one that is kept.
    """

    def __init__(self) -> None:
        self.held_bytes = 0  # This counts only the blobs.
        self._from_files: dict[tuple[FileRegion, bool], Constant] = {}
        self._constants, self._packed = _InternTable(), _InternTable()
        self._blobs: dict[int, Blob[Any]] = {}
        self._derived: dict[Hashable, Derived] = {}
        # An entry stays here until a layer asks for it.
        self._restored: dict[Hashable, Derived] = {}

    def adopt(self, graph: Graph) -> None:
        """Make equal constants one array, so that each format of it is made once."""
        # Each entry keeps the original array alive, so that no other array gets its address.
        seen: dict[Hashable, tuple[Array, Array]] = {}
        weights = graph.weights_of(lambda node: isinstance(node.layer, layers.Weighted))
        for tensor in {tensor for node in graph.walk() for tensor in node.operands}:
            value = tensor.value
            if value is not None and (region := file_region_of(tensor)):
                is_releasable = tensor in weights and value.nbytes >= _LEAST_RELEASED
                tensor.value = self._from_file(value, region, is_releasable)
            elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
                key = address_of(value), value.shape, value.strides, value.dtype
                if key not in seen:
                    seen[key] = value, self._constants.intern(value)
                tensor.value = seen[key][1]

    def _from_file(self, value: Constant, region: FileRegion, is_releasable: bool) -> Constant:
        """Return the store's array for a file region, which identifies it without a comparison."""
        found = self._from_files.get((region, is_releasable))
        if found is not None:
            return found
        if isinstance(value, np.ndarray) and is_releasable:
            value = FileWeights(region, value)
        elif isinstance(value, np.ndarray):
            value = self._constants.intern(value)
        return self._from_files.setdefault((region, is_releasable), value)

    def derive(self, constant: Tensor, format: Hashable, make: Callable[[], T]) -> T:
        """Return a constant in a format, and call `make` only if the store lacks it.

        `make` may depend on nothing but the constant and the format.
        """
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
        """Return all that was derived from this graph's constants, for the cache to save."""
        constants = {id(tensor.value) for node in graph.walk() for tensor in node.operands}
        return [one for one in self._derived.values() if id(one.constant) in constants]

    def restore(self, derived: Iterable[Derived]) -> None:
        """Take what `derived_from` gave in another process."""
        self._restored = {(id(one.constant), one.quantization, one.format): one for one in derived}

    def hold(self, array: Array) -> Blob[Any]:
        """Keep a dense array for steps to point at, unless an equal one is kept already."""
        first = self._packed.intern(array, address_of(array) % ALIGNMENT == 0)
        if id(first) not in self._blobs:
            self._blobs[id(first)] = Blob(first)
            self.held_bytes += first.nbytes
        return self._blobs[id(first)]

    def pack(self, array: Array) -> Blob[Any]:
        """Keep an array as `hold` does, and charge what it adds to the limit `arena_bytes`.

        This is for an array that the model's own constants do not account for.
        """
        before, blob = self.held_bytes, self.hold(array)
        spend("arena_bytes", self.held_bytes - before, "packing the weights")
        return blob


class _InternTable:
    """This table maps arrays with equal bytes to the first of them.

    A few sampled elements tell most arrays apart. Only those whose samples collide are hashed
    whole.
    """

    def __init__(self) -> None:
        self._by_samples: dict[Hashable, Array] = {}
        self._by_digest: dict[Hashable, dict[bytes, Array]] = {}

    def intern(self, array: Array, kind: Hashable = None) -> Array:
        # A cache entry's arrays are distinct already, and sampling would page them in.
        if is_mapped(array):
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
    from hashlib import sha256  # It is slow to import, and many models do without.

    return sha256(np.ascontiguousarray(array).view(np.uint8).data).digest()
