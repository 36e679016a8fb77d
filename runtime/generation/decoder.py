"""The interface of a loaded decoder and a sequence's state, and the decoder that suits any graph.

A decoder holds the weights and the plans, and all of its sequences share it. A state only grows.
To go back, or to go two ways, is to fork it. Only one thread at a time may use either.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from typing import Any, Self, TypeAlias

import numpy as np

from ..execution.loaded_network import LoadedNetwork
from ..network import Array
from .encoder import Encoder, EncoderInput
from .ports import Cache, Companion
from .rewriting import DecoderModel

# Prefill reads so many tokens at a time, which bounds the memory of a run.
CHUNK = 256
# A piece is a state, and the tokens that it is to read next.
Piece: TypeAlias = tuple["DecoderState", Sequence[int]]


class DecoderState:
    """A decoder state is one sequence: the tokens that have been read, and their caches."""

    def __init__(self, decoder: Decoder, caches: dict[str, Array], encoded: Any = None) -> None:
        self.decoder, self.caches, self.encoded = decoder, caches, encoded
        self.tokens: list[int] = []
        # These score the token that follows. The caller may change them.
        self.logits: Array = np.zeros(0, np.float32)

    @property
    def cache_bytes(self) -> int:
        """Return the bytes of the caches that are in use, without any spare room."""
        return sum(cache.nbytes for cache in self.caches.values())

    def reusable(self, count: int) -> int:
        """Return how many tokens a fork can keep, of the first `count`."""
        if self.decoder.can_rewind:
            return min(count, len(self.tokens))
        return len(self.tokens) if count >= len(self.tokens) else 0

    def fork(self, count: int) -> Self:
        """Return a separate state that has read the first tokens, which must be reusable."""
        forked = copy(self)
        forked.tokens = self.tokens[:count]
        return forked

    def note(self, ids: Sequence[int], logits: Any) -> None:
        """Record that these tokens have been read."""
        self.logits = np.asarray(logits, np.float32).ravel()
        self.tokens += ids


class Decoder(ABC):
    """A decoder is a network that is loaded for generation."""

    # A piece should have at most this many tokens.
    chunk = CHUNK
    # This tells that the caches of a text hold those of each of its prefixes.
    can_rewind = False
    # It can read this many tokens of a sequence, if there is a limit apart from the settings'.
    room: int | None = None

    def __init__(self, network: LoadedNetwork, logits: str) -> None:
        self.network, model = network, network.model
        size = (model.graph.outputs[model.output_names.index(logits)].info.shape or (None,))[-1]
        self.vocabulary = size if isinstance(size, int) else None

    @abstractmethod
    def new_state(self, given: EncoderInput | None = None) -> DecoderState:
        """Start a sequence. The first that is given an encoder's input runs the encoder."""

    @abstractmethod
    def read(self, pieces: Sequence[Piece]) -> None:
        """Have each state read its tokens, and set its logits."""


class GraphDecoder(Decoder):
    """This is the base of the decoders that run one `DecoderModel`."""

    # If so, it is right only for texts of the length that it was loaded for.
    has_measured_masks = False

    def __init__(self, network: LoadedNetwork) -> None:
        assert isinstance(network.model, DecoderModel)
        self.ports, self.switches = network.model.ports, network.model.switches
        super().__init__(network, self.ports.logits)
        self.encoder: Encoder | None = None
        self._inputs = network.model.feedable
        self._takes_one_token = (self._inputs[self.ports.ids].shape or ())[1:] == (1,)

    @abstractmethod
    def feeds(self, piece: Piece) -> dict[str, Array]:
        """Return the inputs of a run that reads one piece."""

    def _empty_caches(self, caches: Sequence[Cache]) -> dict[str, Array]:
        return {x.past: np.zeros(x.shape, self._inputs[x.past].dtype) for x in caches}


class CopyingDecoder(GraphDecoder):
    """This decoder runs the graph as it is, for one sequence at a time, and feeds its caches back.

    It serves the graphs whose caches cannot be paged. Each token copies all the earlier ones.
    """

    def __init__(self, network: LoadedNetwork) -> None:
        super().__init__(network)
        # The branch with a past may have been traced on one token, and then has no causal mask. So
        # the other branch reads a whole prompt, and this one only ever gets a single token.
        self._is_merged = bool(self.ports.with_role(Companion.USES_CACHE))
        self._takes_one_token |= bool(self.ports.cross_inputs)
        if self._is_merged or not self.ports.caches:
            self.chunk = 2**31

    def new_state(self, given: EncoderInput | None = None) -> DecoderState:
        if given and self.encoder and given.results is None:
            encoded = self.encoder.encode(given)
            given.results = encoded, self.encoder.project(encoded)
        return DecoderState(self, self._empty_caches(self.ports.caches), given and given.results)

    def read(self, pieces: Sequence[Piece]) -> None:
        pasts = [cache.past for cache in self.ports.caches]
        for state, ids in pieces:
            is_stepwise = self._takes_one_token or (self._is_merged and state.tokens)
            for part in ([token] for token in ids) if is_stepwise else [ids]:
                logits, *presents = self.network.run(self.feeds((state, part))).values()
                state.caches = dict(zip(pasts, map(np.asarray, presents), strict=True))
                state.note(part, logits)

    def feeds(self, piece: Piece) -> dict[str, Array]:
        (state, ids), ports, length = piece, self.ports, 0
        # Without caches, each run reads the whole text.
        first, ids = (len(state.tokens), ids) if ports.caches else (0, [*state.tokens, *ids])
        feeds = state.caches | {ports.ids: np.array([ids], self._inputs[ports.ids].dtype)}
        if state.encoded:
            encoded, cross = state.encoded
            feeds |= cross | ({ports.encoded: encoded} if ports.encoded else {})
            length = encoded.shape[1]
        for name, companion in ports.companions.items():
            feeds[name] = companion.value_for(self._inputs[name], first, len(ids), length)
        return feeds
