"""The public Generator, which continues a list of token ids.

It picks the kind of decoder by the file, and reads the stop tokens and the context length from the
settings beside it.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from numbers import Integral
from pathlib import Path

from .._api import load_network, options_for, request_for
from .._cache import CacheFolder, entry_for
from .._card.generation import read_generation
from .._model_folder import ModelFolder
from ..parsers import parse, signature_names
from ..runtime.generation.decoder import Decoder, DecoderState
from ..runtime.generation.sampling import Sampler, check_count
from ..runtime.generation.signatures import SignatureDecoder
from ..runtime.network import InputError
from ..runtime.options import Options

# The cache starts with room for so many new tokens, and doubles when it is full.
_USUAL_ANSWER = 1024


class Generator:
    """A generator is a loaded language model. `nncli.load_generator` makes one.

    Any number of generations may run at once. They share the weights, and nothing else.
    """

    __module__ = "nncli"

    def __init__(self, folder: ModelFolder, options: Options, cache: CacheFolder = None) -> None:
        self._decoder = _decoder_in(folder.model, options, cache)
        context, stops = read_generation(folder)
        stated, self._stop_tokens = context.tokens if context else None, tuple(stops)
        self._context_length = min(filter(None, (stated, self._decoder.room)), default=None)

    @property
    def context_length(self) -> int | None:
        """Return the most tokens that the model can read, if its settings say."""
        return self._context_length

    def generate(
        self,
        ids: Iterable[int],
        *,
        max_tokens: int | None = None,
        stop_tokens: Iterable[int] | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
        top_k: int | None = None,
        seed: int | None = None,
    ) -> Iterator[int]:
        """Yield the tokens that follow `ids`, as they come. By default each is the likeliest one.

        It ends before one of `stop_tokens`, which are the model's own by default, after
        `max_tokens`, or when the context is full.
        """
        sampler = Sampler(temperature, top_p, top_k, seed)
        return self._continue(self._decoder.new_context(), ids, sampler, max_tokens, stop_tokens)

    def _continue(
        self,
        context: DecoderState,
        ids: Iterable[int],
        sampler: Sampler,
        max_tokens: int | None = None,
        stop_tokens: Iterable[int] | None = None,
    ) -> Iterator[int]:
        """Check the arguments and start generating. What the context has read is not read again."""
        prompt, size = _tokens("the prompt", ids), self._decoder.vocabulary
        stops = set(
            self._stop_tokens if stop_tokens is None else _tokens("stop_tokens", stop_tokens)
        )
        check_count("max_tokens", max_tokens, 0)
        if not prompt:
            raise InputError("the prompt is empty; it needs at least one token")
        if unknown := [token for token in prompt if not 0 <= token < (size or 2**31)]:
            raise InputError(
                f"the model has no token {unknown[0]}" + f"; it has {size}" * bool(size)
            )
        count = 2**62 if max_tokens is None else int(max_tokens)
        if (length := self._context_length) is not None:
            if len(prompt) > length:
                raise InputError(
                    f"the prompt has {len(prompt):,} tokens, but the context length is {length:,}"
                )
            count = min(count, length - len(prompt) + 1)
        return _generate(context, prompt, sampler, count, stops)


def _decoder_in(path: Path, options: Options, cache: CacheFolder) -> Decoder | SignatureDecoder:
    request = request_for(path)
    if names := signature_names(path):
        return SignatureDecoder(
            names, lambda name: load_network(request.for_signature(name), options, cache)
        )
    return Decoder(partial(parse, request), options, entry_for(request, cache, "generate"))


def _generate(
    context: DecoderState, prompt: list[int], sampler: Sampler, count: int, stops: set[int]
) -> Iterator[int]:
    unread = context.rewind_for(prompt)
    context.reserve(len(prompt) + min(count, _USUAL_ANSWER))
    for _ in range(count):
        token = sampler.choose(context.read(unread))
        if token in stops:
            return
        yield token
        unread = [token]


def _tokens(what: str, ids: Iterable[int]) -> list[int]:
    is_list = (
        isinstance(ids, Iterable)
        and not isinstance(ids, str | bytes)
        and getattr(ids, "ndim", 1) == 1
    )
    tokens = list(ids) if is_list else []
    if not is_list or not all(isinstance(token, Integral) for token in tokens):
        raise InputError(f"{what} must be a flat list of token ids, which are whole numbers")
    return list(map(int, tokens))


def load_generator(
    path: str | os.PathLike[str],
    *,
    threads: int | None = None,
    backends: Sequence[str] | None = None,
    limits: Mapping[str, int] | None = None,
    precision: str = "float32",
    cache: str | os.PathLike[str] | None = None,
) -> Generator:
    """Read a decoder-only model, from its folder, its file, or the hf:// address of either.

    The options are those of `load`.
    """
    options = options_for(threads, backends, limits=limits, precision=precision)
    return Generator(ModelFolder(path), options, cache)
