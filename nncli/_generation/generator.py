"""The public Generator, which answers lists of token ids.

It checks each call's arguments at once, and lays them over the decoding that the model's files ask
for. The work is done when an answer is first asked for a token.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from math import inf
from numbers import Integral, Real
from typing import Any, TypedDict, Unpack

from .._api import options_for
from .._cache import CacheFolder
from .._model_folder import ModelFolder
from ..runtime.generation.decoding import Decoding
from ..runtime.generation.scheduler import Generation, running_together
from ..runtime.network import InputError
from ..runtime.options import Options
from .model import LanguageModel


class DecodingOptions(TypedDict, total=False):
    """These keywords outrank the model's files. None leaves the choice to those."""

    max_tokens: int | None
    min_tokens: int | None
    stop_tokens: Iterable[int] | None
    first_token: int | None
    temperature: float | None
    top_p: float | None
    top_k: int | None
    min_p: float | None
    seed: int | None
    num_beams: int | None
    length_penalty: float | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    no_repeat_ngram_size: int | None
    logit_bias: Mapping[int, float] | None


class Generator:
    """A generator is a loaded language model. `nncli.load_generator` makes one.

    Any number of generations may run at once, on any threads. They share the model's steps.
    """

    __module__ = "nncli"

    def __init__(self, folder: ModelFolder, options: Options, cache: CacheFolder = None) -> None:
        self._model = LanguageModel(folder, options, cache)

    @classmethod
    def _sharing(cls, model: LanguageModel) -> "Generator":
        """Return a generator for a model that a pipeline has loaded already."""
        generator = cls.__new__(cls)
        generator._model = model
        return generator

    @property
    def context_length(self) -> int | None:
        """Return the most tokens that a prompt may have, if there is a known limit."""
        return self._model.prompt_limit

    @property
    def is_encoder_decoder(self) -> bool:
        """Return whether an encoder reads the prompt, so that the answer does not continue it."""
        return self._model.encoder is not None

    @property
    def stop_tokens(self) -> tuple[int, ...]:
        """Return the tokens that end an answer, by the model's files."""
        return tuple(self._model.decoding.stop_tokens)

    @property
    def max_tokens(self) -> int | None:
        """Return the length that the model's files limit an answer to, if they do."""
        return self._model.decoding.max_tokens

    def generate(self, ids: Iterable[int], **options: Unpack[DecodingOptions]) -> Generation:
        """Return an iterator of the answer's tokens, which are chosen as the model's files say.

        It ends before one of `stop_tokens`, after `max_tokens`, or when the context is full.
        """
        model, prompt, source = self._model, _tokens("the prompt", ids), None
        if model.encoder:
            prompt, source = [model.start_token], model.text_source(prompt)
        return model.start(prompt, self._decoding(len(prompt), options), source)

    def generate_many(
        self, prompts: Iterable[Iterable[int]], **options: Unpack[DecodingOptions]
    ) -> list[list[int]]:
        """Return what `generate` gives for each prompt, computed together."""
        if not isinstance(prompts, Iterable) or isinstance(prompts, str | bytes):
            raise InputError("the prompts must be a list of lists of token ids")
        if options.get("stop_tokens") is not None:  # An iterator must serve every prompt.
            options["stop_tokens"] = _tokens("stop_tokens", options["stop_tokens"])
        generations = [self.generate(ids, **options) for ids in prompts]
        return list(map(list, running_together(generations)))

    def _decoding(self, start: int, options: DecodingOptions) -> Decoding:
        """Return the decoding for an answer that begins at this position."""
        for name in options.keys() - DecodingOptions.__annotations__.keys():
            raise TypeError(f"generate() got an unexpected keyword argument '{name}'")
        usual = self._model.decoding
        given: dict[str, Any] = {name: x for name, x in options.items() if x is not None}
        if given.keys() & {"temperature", "top_k", "top_p", "min_p"}:
            given = {"temperature": usual.temperature or 1.0, "num_beams": 1} | given
        if "num_beams" in given:
            given["refusal"] = None
        if "min_tokens" in given:
            given["min_length"] = 0
        if "stop_tokens" in given:
            given["stop_tokens"] = _tokens("stop_tokens", given["stop_tokens"])
        if (first := given.pop("first_token", None)) is not None:
            given["forced_tokens"] = {
                **usual.forced_tokens,
                start: self._known("first_token", first),
            }
        if (biases := given.pop("logit_bias", None)) is not None:
            given["biases"] = [*usual.biases, *self._biases(biases)]
        return replace(usual, **given)

    def _biases(self, biases: Mapping[int, float]) -> list[tuple[list[int], float]]:
        is_valid = isinstance(biases, Mapping) and all(
            isinstance(x, Real) and (x == -inf or abs(float(x)) < 1e30) for x in biases.values()
        )
        if not is_valid:
            raise InputError("logit_bias must be a dict from a token id to a number")
        return [([self._known("logit_bias", token)], bias) for token, bias in biases.items()]

    def _known(self, what: str, token: object) -> int:
        if not (
            isinstance(token, Integral) and 0 <= int(token) < (self._model.vocabulary or 2**31)
        ):
            raise InputError(f"{what} has {token!r}, which is no token id of the model")
        return int(token)


def _tokens(what: str, ids: Any) -> list[int]:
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
    variant: str | None = None,
    threads: int | None = None,
    backends: Sequence[str] | None = None,
    limits: Mapping[str, int] | None = None,
    precision: str = "float32",
    cache: str | os.PathLike[str] | None = None,
) -> Generator:
    """Read a language model, from its folder, its decoder's file, or the hf:// address of either.

    `variant` picks a folder's files by the end of their names, as "quantized" picks
    decoder_model_merged_quantized.onnx. The other options are those of `load`.
    """
    options = options_for(threads, backends, limits=limits, precision=precision)
    return Generator(ModelFolder(path, variant=variant), options, cache)
