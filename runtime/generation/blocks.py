"""Allocates the blocks of a paged KV cache.

A block holds the keys and values of a few consecutive tokens, for every layer. Python's reference
counts tell who has it: states share a block by sharing the object, and it is free when the last of
them is dropped. A full block is never written again, so sharing it needs no copy.
"""

from collections.abc import Mapping
from math import prod

from ..memory.owners import aligned_zeros
from ..network import Array, TensorInfo, check_limit
from ..network.layers.attention import BLOCK_TOKENS
from ..network.limits import Limits, enforcing

_FEWEST_BLOCKS = 16


def blocks_for(tokens: int) -> int:
    return -(-tokens // BLOCK_TOKENS)


class CacheBlock:
    __slots__ = ("_free", "index")

    def __init__(self, free: list[int]) -> None:
        self._free, self.index = free, free.pop()

    def __del__(self) -> None:
        self._free.append(self.index)


class BlockPool:
    """A pool has an array for each cache, whose second axis counts the blocks.

    The arrays double when they are full. Their new pages take no memory until they are written.
    """

    def __init__(self, infos: Mapping[str, TensorInfo], limits: Limits) -> None:
        self.infos, self._limits = infos, limits
        self.arrays: dict[str, Array] = {}
        self._size, self._free = 0, list[int]()
        sizes = (prod(_shape(info, 1)) * info.dtype.itemsize for info in infos.values())
        self.token_bytes = sum(sizes) // BLOCK_TOKENS

    def take(self, count: int) -> list[CacheBlock]:
        if (missing := count - len(self._free)) > 0:
            self._grow(max(self._size + missing, 2 * self._size, _FEWEST_BLOCKS))
        # Taking the lowest first keeps a sequence's blocks in order, and the highest untouched.
        self._free.sort(reverse=True)
        return [CacheBlock(self._free) for _ in range(count)]

    def copy(self, block: CacheBlock) -> CacheBlock:
        (copied,) = self.take(1)
        for array in self.arrays.values():
            array[:, copied.index] = array[:, block.index]
        return copied

    def _grow(self, size: int) -> None:
        grown: dict[str, Array] = {}
        for name, info in self.infos.items():
            count = prod(shape := _shape(info, size))
            with enforcing(self._limits):
                check_limit("tensor_bytes", count * info.dtype.itemsize, f"the cache '{name}'")
            grown[name] = aligned_zeros(count, info.dtype).reshape(shape)
        for name in grown:  # Each old array is freed before the next is copied.
            if self._size:
                grown[name][:, : self._size] = self.arrays[name][:, : self._size]
            self.arrays[name] = grown[name]
        self._free += range(self._size, size)
        self._size = size


def _shape(info: TensorInfo, blocks: int) -> list[int]:
    return [size if isinstance(size, int) else blocks for size in info.shape or ()]
