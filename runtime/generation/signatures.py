"""Runs a decoder of fixed sizes, as litert-torch writes it, through its signatures.

Such a file has a `decode` signature for one token, and `prefill` signatures for fixed numbers of
them. A prompt is padded to a prefill's length, or is decoded token by token if that costs less.
"""

import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ..execution.loaded_network import LoadedNetwork
from ..network import Array
from .decoder import CHUNK, DecoderState
from .ports import NoDecoderError

_TOKENS, _POSITIONS, _MASK, _LOGITS = "tokens", "input_pos", "mask", "logits"
_CACHE = re.compile("kv_cache_[kv]_[0-9]+")
# A prefill run costs about as much as decoding this share of its tokens one by one.
_LEAST_SHARE = 1 / 8


class _Signature:
    def __init__(self, name: str, network: LoadedNetwork) -> None:
        self.network, model = network, network.model
        self.inputs = {key: model.feedable[key] for key in model.input_names}
        self.caches = list(filter(_CACHE.fullmatch, self.inputs))
        if unknown := self.inputs.keys() - {_TOKENS, _POSITIONS, _MASK, *self.caches}:
            raise NoDecoderError(f"nncli cannot fill the input '{min(unknown)}' of '{name}'")
        has_all = self.caches and {_TOKENS, _POSITIONS} <= self.inputs.keys()
        if not has_all or not set(self.caches) <= set(model.output_names):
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


class SignatureDecoder:
    """A signature decoder loads `decode` and one prefill, since each packs its own weights."""

    def __init__(self, names: Sequence[str], load: Callable[[str], LoadedNetwork]) -> None:
        if "decode" not in names:
            raise NoDecoderError("it needs a signature named 'decode'")
        self.decode = _Signature("decode", load("decode"))
        model = self.decode.network.model
        if _LOGITS not in model.output_names or self.decode.length != 1:
            raise NoDecoderError(f"'decode' must take one token, and give '{_LOGITS}'")
        size = model.graph.outputs[model.output_names.index(_LOGITS)].shape[-1]
        self.vocabulary, self.room = size if isinstance(size, int) else None, self.decode.room
        found = filter(None, (re.fullmatch("prefill_?([0-9]{0,9})", name) for name in names))
        best = min(found, key=lambda name: abs(int(name[1] or 0) - CHUNK), default=None)
        self.prefill = _Signature(best[0], load(best[0])) if best else self.decode

    def new_context(self) -> DecoderState:
        return _SignatureContext(self)


class _SignatureContext(DecoderState):
    def __init__(self, decoder: SignatureDecoder) -> None:
        super().__init__()
        self._decoder, decode = decoder, decoder.decode
        self._caches = {
            name: np.zeros(decode.shapes[name], decode.inputs[name].dtype) for name in decode.caches
        }

    def read(self, ids: Sequence[int]) -> Array:
        prefill, end = self._decoder.prefill, len(self.tokens) + len(ids)
        while (left := end - len(self.tokens)) > 1:
            fits = len(self.tokens) + prefill.length <= prefill.room
            pays = left - 1 >= _LEAST_SHARE * prefill.length
            self._run(prefill if fits and pays else self._decoder.decode, ids[-left:-1])
        return np.ravel(self._run(self._decoder.decode, ids[-1:]))

    def _run(self, signature: _Signature, ids: Sequence[int]) -> Array:
        ids = ids[: signature.length]
        results = signature.network.run(self._caches | signature.feeds(ids, len(self.tokens)))
        self._caches = {name: np.asarray(results[name]) for name in self._caches}
        self.tokens += ids
        return np.asarray(results.get(_LOGITS))
