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
        self.can_rewind, self.has_measured_masks = not model.carried, model.has_measured_masks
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
            blocks, table = self.cross_pool.take(blocks_for(length)), _BlockTable(CROSS)
            table.add(blocks, [length])
            self.encoder.project(encoded, table.feeds() | self.cross_pool.arrays)
            given.results = _Encoded(blocks, length)
        carried = self._empty_caches(self._model.carried)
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
        model, own, cross = self._model, _BlockTable(SELF), _BlockTable(CROSS)
        tokens, wanted = list[int](), list[int]()
        for state, ids in pieces:
            assert isinstance(state, PagedState)
            # An item is one token if the graph is flat, and otherwise the whole piece.
            end, items = len(state.tokens) + len(ids), len(ids) if model.is_flat else 1
            own.add(state.blocks_with_room(len(ids)), range(end - items + 1, end + 1))
            if state.encoded:
                cross.add(state.encoded.blocks, [state.encoded.length] * items)
            tokens += ids
            wanted.append(len(own.lengths) - 1)
        feeds = self.pool.arrays | self.cross_pool.arrays | own.feeds()
        every_id = np.array(tokens, self._inputs[self.ports.ids].dtype)
        feeds[self.ports.ids] = every_id.reshape(len(own.lengths), -1)
        feeds[WANTED] = np.array(wanted, INT64)
        if self.ports.cross_inputs:
            feeds |= cross.feeds()
        if self._positional:
            rows = [self._rows_at(length - 1) for length in own.lengths]
            for name, column in zip(self._positional, zip(*rows, strict=True), strict=True):
                shape = cast(tuple[int, ...], self._inputs[name].shape)
                feeds[name] = np.array(column).reshape(-1, *shape[1:])
        for carried in model.carried:
            parts = [state.caches[carried.past] for state, _ in pieces]
            feeds[carried.past] = (
                np.concatenate(parts, carried.batch_axis) if parts[1:] else parts[0]
            )
        return feeds


class _BlockTable:
    """A block table gathers the blocks that the items of one run read."""

    def __init__(self, names: PagingInputs) -> None:
        self._names, self.lengths = names, list[int]()
        self._offsets, self._indices = list[int](), list[int]()
        self._known: dict[int, int] = {}

    def add(self, blocks: list[CacheBlock], lengths: Sequence[int]) -> None:
        """Add an item for each length. Items with the same blocks are read together."""
        if id(blocks) not in self._known:
            self._known[id(blocks)] = len(self._indices)
            self._indices += [block.index for block in blocks]
        self._offsets += [self._known[id(blocks)]] * len(lengths)
        self.lengths += lengths

    def feeds(self) -> dict[str, Array]:
        # The table's size is a power of two, since each new size takes a new plan.
        count, (lengths, offsets, table) = len(self._indices), self._names
        padding = [0] * (max(1 << (count - 1).bit_length(), _SHORTEST_TABLE) - count)
        return {
            lengths: np.array(self.lengths, INT64),
            offsets: np.array(self._offsets, INT64),
            table: np.array(self._indices + padding, INT64),
        }
