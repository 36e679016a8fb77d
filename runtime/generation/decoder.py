"""A loaded decoder whose KV caches grow, and the state of each sequence that it reads.

The decoder holds only weights and plans, so sequences can share it. A sequence's caches are arrays
with spare room, which each run writes into. Their room doubles when it runs out, so the cost of
copying them is amortized.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..execution.loaded_network import CacheEntry, LoadedNetwork
from ..loading.preparation import Parse
from ..network import Array, check_limit
from ..options import Options
from .ports import CACHE_POSITIONS, FIXED, POSITIONS, USES_CACHE
from .rewriting import PAST_LENGTH, GrowCachesInPlace, Rewritten

# Prefill reads so many tokens at a time, which bounds the memory of a run.
CHUNK = 256
_LEAST_ROOM = 256


class DecoderState(ABC):
    """A decoder state is one sequence: the tokens that have been read, and their caches."""

    def __init__(self) -> None:
        self.tokens: list[int] = []

    @abstractmethod
    def read(self, ids: Sequence[int]) -> Array:
        """Read more tokens, and return the logits of the token that follows them."""

    def reserve(self, count: int) -> None:  # noqa: B027
        """Make room for so many tokens, if the cache can grow."""

    def rewind_for(self, ids: Sequence[int]) -> list[int]:
        """Keep the prefix that the state shares with these tokens, and return the rest.

        The last token is always returned, since reading it gives the next logits.
        """
        pairs = enumerate(zip(self.tokens, ids[:-1], strict=False))
        most = min(len(self.tokens), len(ids) - 1)
        self._keep(next((at for at, (old, new) in pairs if old != new), most))
        return list(ids[len(self.tokens) :])

    def _keep(self, count: int) -> None:
        del self.tokens[count:]


class Decoder:
    """A decoder is a network loaded for generation. Many sequences may use it at once."""

    room: int | None = None  # The file sets no limit on the number of tokens.

    def __init__(self, parse: Parse, options: Options, entry: CacheEntry | None = None) -> None:
        transforms = [GrowCachesInPlace(options)]
        self.network = LoadedNetwork(parse, options, entry=entry, transforms=transforms)
        assert isinstance(self.network.model, Rewritten)
        self.ports, self.in_place = self.network.model.ports, self.network.model.in_place
        self.inputs = self.network.model.feedable
        size = (self.network.model.graph.outputs[0].info.shape or (None,))[-1]
        self.vocabulary = size if isinstance(size, int) else None

    def new_context(self) -> "GrowingContext":
        return GrowingContext(self)


class GrowingContext(DecoderState):
    """A growing context is the state of one sequence that a `Decoder` reads."""

    def __init__(self, decoder: Decoder) -> None:
        super().__init__()
        self.decoder = decoder
        self._clear()

    def _clear(self) -> None:
        inputs, self._room = self.decoder.inputs, 0
        self._feeds = {
            one.past: np.zeros(one.shape, inputs[one.past].dtype)
            for one in self.decoder.ports.caches
        }
        self.tokens.clear()

    @property
    def cache_bytes(self) -> int:
        """Return the bytes of the caches that are in use, without their spare room."""
        inputs, count = self.decoder.inputs, len(self.tokens)
        return sum(
            int(np.prod(one.holding(count))) * inputs[one.past].dtype.itemsize
            for one in self.decoder.ports.caches
        )

    def _keep(self, count: int) -> None:
        if count < len(self.tokens) and len(self.decoder.in_place) < len(self.decoder.ports.caches):
            self._clear()
        super()._keep(count)

    def reserve(self, count: int) -> None:
        """Make room for so many tokens. The new pages take no memory until they are written."""
        if count <= self._room:
            return
        room, used = max(count, 2 * self._room, _LEAST_ROOM), len(self.tokens)
        for cache in self.decoder.ports.caches:
            if cache.past in self.decoder.in_place:
                old, shape = self._feeds[cache.past], cache.holding(room)
                check_limit(
                    "tensor_bytes", int(np.prod(shape)) * old.itemsize, f"the cache '{cache.past}'"
                )
                new = np.zeros(shape, old.dtype)
                new[:, :, :used] = old[:, :, :used]
                self._feeds[cache.past] = new
        self._room = room

    def read(self, ids: Sequence[int]) -> Array:
        self.reserve(len(self.tokens) + len(ids))
        caches, in_place = self.decoder.ports.caches, self.decoder.in_place
        fed_back = [cache.past for cache in caches if cache.past not in in_place]
        for start in range(0, len(ids), CHUNK):
            chunk = ids[start : start + CHUNK]
            logits, *presents = self.decoder.network.run(self.feeds(chunk)).values()
            self._feeds.update(zip(fed_back, map(np.asarray, presents), strict=True))
            self.tokens += chunk
        return np.ravel(np.asarray(logits))

    def feeds(self, ids: Sequence[int]) -> dict[str, Array]:
        """Return the inputs of the run that reads these tokens next."""
        inputs, first = self.decoder.inputs, len(self.tokens)
        positions = range(first, first + len(ids))
        values: dict[str, Any] = {
            self.decoder.ports.ids: [ids],
            PAST_LENGTH: first,
            POSITIONS: [positions],
            CACHE_POSITIONS: positions,
            USES_CACHE: [first > 0],
        }
        for name in FIXED.keys() & inputs.keys():
            declared = inputs[name].shape or ()
            shape = (1, len(ids)) if len(declared) == 2 else declared
            values[name] = np.full([n if isinstance(n, int) else 1 for n in shape], FIXED[name])
        return self._feeds | {
            name: np.array(value, inputs[name].dtype)
            for name, value in values.items()
            if name in inputs
        }
