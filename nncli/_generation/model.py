"""A loaded language model: its networks, what its files say of decoding, and its scheduler.

The public Generator and the tasks that write text, such as transcription, are its callers.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from .._api import request_for
from .._cache import CacheFolder, entry_for
from .._card.decoders import decoder_ports, encoder_ports
from .._card.generation import read_generation
from .._model_folder import ModelFolder
from ..parsers import Request, parse, signature_names
from ..runtime.execution.loaded_network import LoadedNetwork
from ..runtime.generation.decoder import Decoder
from ..runtime.generation.decoding import Decoding
from ..runtime.generation.encoder import EncoderInput
from ..runtime.generation.loading import FIRST_ROOM, Decoders, ModelFile, load_encoder
from ..runtime.generation.ports import EncoderPorts
from ..runtime.generation.scheduler import Generation, Scheduler
from ..runtime.generation.search import BeamSearch, LogitsQuery, SingleSearch
from ..runtime.generation.signatures import SignatureDecoder
from ..runtime.network import Array, InputError, ModelError
from ..runtime.options import Options

# An encoder-decoder whose positions have no limit, as T5's have not, can write so many tokens.
_USUAL_ANSWER_ROOM = 1024


class ModelRequests(NamedTuple):
    """These say how to parse each of a language model's files."""

    decoder: Request
    encoder: Request | None = None
    # A split export computes the keys and values of cross attention in this.
    first_decoder: Request | None = None


def requests_in(folder: ModelFolder) -> ModelRequests:
    decoder = request_for(folder.model)
    if folder.encoder is None:
        return ModelRequests(decoder)
    first = request_for(folder.first_decoder) if folder.first_decoder else None
    return ModelRequests(decoder, request_for(folder.encoder), first)


class LanguageModel:
    """A language model is a decoder, perhaps with an encoder. Many threads may use it at once.

    With `requests`, only the settings are read from the folder.
    """

    def __init__(
        self,
        folder: ModelFolder,
        options: Options,
        cache: CacheFolder = None,
        requests: ModelRequests | None = None,
    ) -> None:
        self.requests = requests or requests_in(folder)
        self._settings = read_generation(folder, self.requests.encoder is not None)
        self.decoding = self._settings.decoding
        self.encoder: LoadedNetwork | None = None
        stated = self._settings.context.tokens if self._settings.context else None
        if self.requests.encoder:  # An encoder's results serve only the first decoder.
            stated = min(stated or _USUAL_ANSWER_ROOM, FIRST_ROOM)
        decoder_for = self._load(options, cache, stated)
        self._scheduler, decoder = Scheduler(decoder_for), decoder_for(1)
        self.vocabulary = decoder.vocabulary
        # This is the most tokens that the decoder can read.
        self.context_length = min(filter(None, (stated, decoder.room)), default=None)

    def _load(
        self, options: Options, cache: CacheFolder, context_length: int | None
    ) -> Callable[[int], Decoder]:
        """Load the networks, and return what gives the decoder for a text of some length."""
        decoder, encoder, first_decoder = self.requests

        def file(request: Request) -> ModelFile:
            return ModelFile(partial(parse, request), partial(entry_for, request, cache))

        if not encoder and (names := signature_names(decoder.path)):
            only = SignatureDecoder(names, lambda name: file(decoder.for_signature(name)), options)
            return lambda _: only
        read_ports = partial(decoder_ports, has_encoder=encoder is not None)
        decoders = Decoders(file(decoder), read_ports, options, context_length)
        if encoder:
            decoders.first.encoder = load_encoder(
                file(encoder),
                encoder_ports,
                file(first_decoder or decoder),
                read_ports,
                decoders.first,
            )
            self.encoder = decoders.first.encoder.network
        return decoders.for_length

    @property
    def prompt_limit(self) -> int | None:
        """Return the most tokens of a prompt, which the encoder reads if there is one."""
        limit = self._settings.encoder_context
        return (limit and limit.tokens) if self.encoder else self.context_length

    @property
    def start_token(self) -> int:
        """Return the token that an encoder-decoder's answer follows."""
        if (token := self._settings.start_token) is None:
            raise ModelError(
                "no file states the decoder_start_token_id; put the model's "
                "generation_config.json or config.json beside it"
            )
        return token

    @cached_property
    def _encoder_ports(self) -> EncoderPorts:
        assert self.encoder
        return encoder_ports(self.encoder.model)

    def source(self, feeds: Mapping[str, Any]) -> EncoderInput:
        """Return an input for the encoder, which is encoded once, when it is first used."""
        ids = self._encoder_ports.ids
        return EncoderInput(feeds, np.ravel(feeds[ids]).tolist() if ids else ())

    def text_source(self, tokens: list[int]) -> EncoderInput:
        ports = self._encoder_ports
        if ports.ids is None:
            raise InputError("this model's encoder takes no text; give `nncli run` its input")
        self._check(tokens, self.prompt_limit, None)
        mask = {ports.mask: np.ones((1, len(tokens)), np.int64)} if ports.mask else {}
        return self.source({ports.ids: np.array([tokens]), **mask})

    def start(
        self, tokens: Sequence[int], decoding: Decoding, source: EncoderInput | None = None
    ) -> Generation:
        """Return the generation that continues these tokens of the decoder."""
        if decoding.refusal:
            raise ModelError(decoding.refusal)
        self._check(tokens, self.context_length, self.vocabulary)
        search = BeamSearch if decoding.num_beams > 1 else SingleSearch
        return Generation(self._scheduler, search(tokens, decoding, source, self.context_length))

    def logits(self, tokens: Sequence[int], source: EncoderInput | None = None) -> Array:
        """Return the logits of the token that follows these, before any rule of decoding."""
        self._check(tokens, self.context_length, self.vocabulary)
        query = LogitsQuery(tokens, Decoding(), source, None)
        next(Generation(self._scheduler, query), None)
        return query.logits

    @staticmethod
    def _check(tokens: Sequence[int], length: int | None, size: int | None) -> None:
        if not tokens:
            raise InputError("the prompt is empty; it needs at least one token")
        if unknown := [token for token in tokens if not 0 <= token < (size or 2**31)]:
            raise InputError(
                f"the model has no token {unknown[0]}" + f"; it has {size}" * bool(size)
            )
        if length is not None and len(tokens) > length:
            raise InputError(
                f"the prompt has {len(tokens):,} tokens, but the context length is {length:,}"
            )
