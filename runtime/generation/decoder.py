"""A loaded decoder, and what it remembers of each sequence."""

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

# A prompt is read so many tokens at a time, which bounds the memory of a run.
CHUNK = 256
_LEAST_ROOM = 256


class DecoderState(ABC):
    """One sequence: the tokens that a decoder has read, and their caches."""

    def __init__(self) -> None:
        self.tokens: list[int] = []

    @abstractmethod
    def read(self, ids: Sequence[int]) -> Array:
        """The logits of the token that follows these."""

    def reserve(self, count: int) -> None:  # noqa: B027
        """Makes room for so many tokens, if the cache can grow."""

    def rewind_for(self, ids: Sequence[int]) -> list[int]:
        """Keeps what these tokens start with, and gives the rest: at least the last one."""
        pairs = enumerate(zip(self.tokens, ids[:-1], strict=False))
        most = min(len(self.tokens), len(ids) - 1)
        self._keep(next((at for at, (old, new) in pairs if old != new), most))
        return list(ids[len(self.tokens) :])

    def _keep(self, count: int) -> None:
        del self.tokens[count:]


class Decoder:
    """Any number of sequences may use it at once."""

    room: int | None = None  # the file sets no limit on the tokens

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
        """Those in use."""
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
        """The pages take no memory until they are written."""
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
        for start in range(0, len(ids), CHUNK):
            chunk = ids[start : start + CHUNK]
            logits, *presents = self.decoder.network.run(self.feeds(chunk)).values()
            pasts = (
                one.past
                for one in self.decoder.ports.caches
                if one.past not in self.decoder.in_place
            )
            self._feeds.update(zip(pasts if presents else (), presents, strict=True))  # type: ignore[arg-type]
            self.tokens += chunk
        return np.ravel(np.asarray(logits))

    def feeds(self, ids: Sequence[int]) -> dict[str, Array]:
        """For the run that reads these next."""
        inputs, first = self.decoder.inputs, len(self.tokens)
        places = range(first, first + len(ids))
        values: dict[str, Any] = {
            self.decoder.ports.ids: [ids], PAST_LENGTH: first, POSITIONS: [places],
            CACHE_POSITIONS: places, USES_CACHE: [first > 0],
        }  # fmt: skip
        for name in FIXED.keys() & inputs.keys():
            shape = (
                (1, len(ids)) if len(inputs[name].shape or ()) == 2 else inputs[name].shape or ()
            )
            values[name] = np.full([n if isinstance(n, int) else 1 for n in shape], FIXED[name])
        return self._feeds | {
            name: np.array(value, inputs[name].dtype)
            for name, value in values.items()
            if name in inputs
        }
