"""Runs a decoder of fixed sizes, as litert-torch writes it, through its signatures.

Such a file has a `decode` signature for one token, and `prefill` signatures for fixed numbers of
them. A prompt is padded to a prefill's length, or is decoded token by token if that costs less.
The signatures share one weight store, and write into the same caches.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Self

import numpy as np

from ..execution.loaded_network import LoadedNetwork
from ..memory.store import WeightStore
from ..network import Array, Builder, Model
from ..network.layers.indexing import ScatterNd, ScatterNdInPlace
from ..network.types import is_float
from ..options import Options
from .decoder import CHUNK, Decoder, DecoderState, Piece
from .encoder import EncoderInput
from .loading import ModelFile
from .ports import NoDecoderError
from .rewriting import keep_outputs

_TOKENS, _POSITIONS, _MASK, _LOGITS = "tokens", "input_pos", "mask", "logits"
_CACHE = re.compile("kv_cache_[kv]_[0-9]+")
# A prefill run costs about as much as decoding this share of its tokens one by one.
_LEAST_SHARE = 1 / 8


def _update_caches_in_place(model: Model, net: Builder) -> Model:
    """Have each cache that is only updated written where it is, and drop its output."""
    graph, kept = model.graph, list(model.output_names)
    outputs = dict(zip(model.output_names, graph.outputs, strict=True))
    for name, cache in zip(model.input_names, graph.inputs, strict=True):
        if not _CACHE.fullmatch(name):
            continue
        if name not in outputs:
            raise NoDecoderError(f"its cache '{name}' needs an output of the same name")
        update, readers = outputs[name].producer, [x for x in graph.nodes if cache in x.inputs]
        is_only_reader = update and readers == [update] and update.inputs[0] is cache
        if update and is_only_reader and update.layer == ScatterNd() and is_float(cache.dtype):
            update.layer = ScatterNdInPlace()
            kept.remove(name)
    keep_outputs(model, kept)
    return model


class _Signature:
    def __init__(self, name: str, network: LoadedNetwork) -> None:
        self.network, model = network, network.model
        self.inputs = {key: model.feedable[key] for key in model.input_names}
        self.caches = list(filter(_CACHE.fullmatch, self.inputs))
        if unknown := self.inputs.keys() - {_TOKENS, _POSITIONS, _MASK, *self.caches}:
            raise NoDecoderError(f"nncli cannot fill the input '{min(unknown)}' of '{name}'")
        if not (self.caches and {_TOKENS, _POSITIONS} <= self.inputs.keys()):
            raise NoDecoderError(f"'{name}' needs {_TOKENS}, {_POSITIONS} and a cache")
        self.shapes = {key: _fixed(key, info.shape) for key, info in self.inputs.items()}
        self.length = self.shapes[_TOKENS][-1]
        if self.shapes[_TOKENS] != (1, self.length) or self.shapes[_POSITIONS] != (self.length,):
            raise NoDecoderError(f"'{name}' needs one row of tokens, with a position for each")
        keys, values = (self.shapes[pick(self.caches)] for pick in (min, max))
        # Without a mask, time follows the batch unless the values are transposed.
        self.room = self.shapes[_MASK][-1] if _MASK in self.shapes else keys[1 + (keys != values)]
        if any(self.room not in self.shapes[cache] for cache in self.caches):
            raise NoDecoderError(f"every cache of '{name}' must hold {self.room} tokens")

    def feeds(self, ids: Sequence[int], first: int) -> dict[str, Array]:
        """Return the inputs, without the caches, that read these tokens from position `first`.

        Padding is written to the cache, but is overwritten before any token can see it.
        """
        positions = np.arange(first, first + self.length)
        values = {_TOKENS: np.pad(ids, (0, self.length - len(ids))), _POSITIONS: positions}
        if mask := self.inputs.get(_MASK):
            visible = np.arange(self.room) <= positions[:, None]
            values[_MASK] = visible if mask.dtype == bool else np.where(visible, 0, -np.inf)
        return {
            key: value.astype(self.inputs[key].dtype).reshape(self.shapes[key])
            for key, value in values.items()
        }


def _fixed(name: str, shape: Iterable[object] | None) -> tuple[int, ...]:
    given = list(shape or ())
    sizes = tuple(size for size in given if isinstance(size, int) and size)
    if not sizes or len(sizes) < len(given) or (_CACHE.fullmatch(name) and len(sizes) != 4):
        raise NoDecoderError(f"its input '{name}' needs a fixed shape, of rank 4 for a cache")
    return sizes


class _SignatureState(DecoderState):
    def fork(self, count: int) -> Self:
        forked = super().fork(count)
        forked.caches = {name: cache.copy() for name, cache in self.caches.items()}
        return forked


class SignatureDecoder(Decoder):
    """A signature decoder loads `decode` and one prefill, and reads one sequence at a time."""

    can_rewind = True

    def __init__(
        self, names: Sequence[str], file_for: Callable[[str], ModelFile], options: Options
    ) -> None:
        store = WeightStore()

        def load(name: str) -> _Signature:
            network = file_for(name).load("generate", options, store, _update_caches_in_place)
            return _Signature(name, network)

        if "decode" not in names:
            raise NoDecoderError("it needs a signature named 'decode'")
        self.decode = load("decode")
        if _LOGITS not in self.decode.network.model.output_names or self.decode.length != 1:
            raise NoDecoderError(f"'decode' must take one token, and give '{_LOGITS}'")
        super().__init__(self.decode.network, _LOGITS)
        found = filter(None, (re.fullmatch("prefill_?([0-9]{0,9})", name) for name in names))
        best = min(found, key=lambda name: abs(int(name[1] or 0) - CHUNK), default=None)
        self.prefill = load(best[0]) if best else self.decode
        # The signatures know how to cut a prompt, and a piece would end in a decode step.
        self.room = self.chunk = self.decode.room

    def new_state(self, given: EncoderInput | None = None) -> DecoderState:
        decode = self.decode
        caches = {x: np.zeros(decode.shapes[x], decode.inputs[x].dtype) for x in decode.caches}
        return _SignatureState(self, caches)

    def read(self, pieces: Sequence[Piece]) -> None:
        for state, ids in pieces:
            prefill, end = self.prefill, len(state.tokens) + len(ids)
            while (left := end - len(state.tokens)) > 1:
                fits = len(state.tokens) + prefill.length <= prefill.room
                pays = left - 1 >= _LEAST_SHARE * prefill.length
                _run(prefill if fits and pays else self.decode, state, ids[-left:-1])
            _run(self.decode, state, ids[-1:])


def _run(signature: _Signature, state: DecoderState, ids: Sequence[int]) -> None:
    ids = ids[: signature.length]
    results = signature.network.run(state.caches | signature.feeds(ids, len(state.tokens)))
    state.caches = {name: np.asarray(results.get(name, x)) for name, x in state.caches.items()}
    state.note(ids, results.get(_LOGITS, ()))
