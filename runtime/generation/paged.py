"""The decoder that reads the pieces of many sequences in one run, so that the weights stream once.

paging.py makes its graph, and says what the inputs mean.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple, Self, cast

import numpy as np

from ..execution.loaded_network import LoadedNetwork
from ..network import INT64, Array
from ..network.layers.attention import BLOCK_TOKENS
from .blocks import BlockPool, CacheBlock, blocks_for
from .decoder import DecoderState, GraphDecoder, Piece
from .encoder import EncoderInput
from .paging import CROSS, SELF, WANTED, PagedModel, PagingInputs

_SHORTEST_TABLE = 8


class _Encoded(NamedTuple):
    blocks: list[CacheBlock]
    length: int


class PagedState(DecoderState):
    """A paged state has blocks for its keys and values. Its `caches` are only the carried ones."""

    def __init__(self, decoder: "PagedDecoder", caches: dict[str, Array], encoded: Any) -> None:
        super().__init__(decoder, caches, encoded)
        self._pool, self._blocks = decoder.pool, list[CacheBlock]()

    @property
    def cache_bytes(self) -> int:
        return super().cache_bytes + len(self.tokens) * self._pool.token_bytes

    def blocks_with_room(self, more: int) -> list[CacheBlock]:
        """Return the blocks, after adding any that are needed for so many more tokens."""
        if (missing := blocks_for(len(self.tokens) + more) - len(self._blocks)) > 0:
            self._blocks += self._pool.take(missing)
        return self._blocks

    def fork(self, count: int) -> Self:
        forked, (full, rest) = super().fork(count), divmod(count, BLOCK_TOKENS)
        forked._blocks = self._blocks[:full] + (
            [self._pool.copy(self._blocks[full])] if rest else []
        )
        return forked


class PagedDecoder(GraphDecoder):
    def __init__(self, network: LoadedNetwork) -> None:
        super().__init__(network)
        assert isinstance(network.model, PagedModel)
        model = self._model = network.model
        self.can_rewind, self.room = not model.carried, model.room
        self.pool, self.cross_pool = (
            BlockPool({name: self._inputs[name] for name in names}, network.options.limits)
            for names in (model.pools, model.cross_pools)
        )
        count = len(model.by_position.graph.outputs)
        self._positional = model.input_names[len(model.input_names) - count :]
        self._rows_at = cache(model.by_position.compiled())

    def new_state(self, given: EncoderInput | None = None) -> PagedState:
        if given and self.encoder and given.results is None:
            encoded = self.encoder.encode(given)
            length = encoded.shape[1]
            blocks = self.cross_pool.take(blocks_for(length))
            paging = _paging_feeds(CROSS, [(blocks, [length])])
            self.encoder.project(encoded, paging | self.cross_pool.arrays)
            given.results = _Encoded(blocks, length)
        carried = {
            x.past: np.zeros(x.shape, self._inputs[x.past].dtype) for x in self._model.carried
        }
        return PagedState(self, carried, given and given.results)

    def read(self, pieces: Sequence[Piece]) -> None:
        for batch in self._batches(pieces):
            logits, *presents = map(np.asarray, self.network.run(self.feeds(*batch)).values())
            for at, (state, ids) in enumerate(batch):
                state.caches = {
                    cache.past: present.take([at], cache.batch_axis) if batch[1:] else present
                    for cache, present in zip(self._model.carried, presents, strict=True)
                }
                state.note(ids, logits[at])

    def _batches(self, pieces: Sequence[Piece]) -> Iterator[Sequence[Piece]]:
        """Group the pieces into runs. Unless the graph is flat, only lone tokens can share one."""
        shared: list[Piece] = []
        for state, ids in pieces:
            if self._model.is_flat or (self._model.is_batched and len(ids) == 1):
                shared.append((state, ids))
            else:
                parts = ([token] for token in ids) if self._takes_one_token else [ids]
                yield from ([(state, part)] for part in parts)
        if shared:
            yield shared

    def feeds(self, *pieces: Piece) -> dict[str, Array]:
        model, ids = self._model, self.ports.ids
        states = [cast(PagedState, state) for state, _ in pieces]
        # Each piece has the length of its sequence after each of its items.
        lengths = [range(len(s.tokens) + 1, len(s.tokens) + len(new) + 1) for s, new in pieces]
        blocks = [s.blocks_with_room(len(new)) for s, new in zip(states, lengths, strict=True)]
        if not model.is_flat:
            lengths = [one[-1:] for one in lengths]
        tokens = np.array([token for _, new in pieces for token in new], self._inputs[ids].dtype)
        feeds = {ids: tokens.reshape(sum(map(len, lengths)), -1), **self.pool.arrays}
        feeds |= _paging_feeds(SELF, list(zip(blocks, lengths, strict=True)))
        if model.is_flat:
            feeds[WANTED] = np.cumsum([len(one) for one in lengths], dtype=INT64) - 1
        if self.ports.cross_inputs:
            pairs = zip((state.encoded for state in states), lengths, strict=True)
            feeds |= _paging_feeds(CROSS, [(x.blocks, [x.length] * len(n)) for x, n in pairs])
            feeds |= self.cross_pool.arrays
        if self._positional:
            rows = [self._rows_at(length - 1) for one in lengths for length in one]
            for name, column in zip(self._positional, zip(*rows, strict=True), strict=True):
                shape = cast(tuple[int, ...], self._inputs[name].shape)
                feeds[name] = np.array(column).reshape(-1, *shape[1:])
        for one in model.carried:
            parts = [state.caches[one.past] for state in states]
            feeds[one.past] = np.concatenate(parts, one.batch_axis) if parts[1:] else parts[0]
        return feeds


def _paging_feeds(
    names: PagingInputs, sequences: Sequence[tuple[list[CacheBlock], Sequence[int]]]
) -> dict[str, Array]:
    """Return the inputs for sequences that each have blocks, and a length for each of its items."""
    table: list[int] = []
    offsets: list[int] = []
    # Sequences with the same blocks get one offset, so that the kernel reads those once for all.
    known: dict[int, int] = {}
    for blocks, lengths in sequences:
        if id(blocks) not in known:
            known[id(blocks)] = len(table)
            table += [block.index for block in blocks]
        offsets += [known[id(blocks)]] * len(lengths)
    # The table's size is a power of two, since each new size takes a new plan.
    table += [0] * (max(1 << (len(table) - 1).bit_length(), _SHORTEST_TABLE) - len(table))
    every_length = [length for _, lengths in sequences for length in lengths]
    return {
        name: np.array(values, INT64)
        for name, values in zip(names, (every_length, offsets, table), strict=True)
    }
