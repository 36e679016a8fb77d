"""Read what a language model's files say about generating: its limits, decoding and template.

ONNX Runtime GenAI and transformers keep these in different files and keys, so all are searched.
"""

from collections.abc import Iterator, Sequence
from math import inf
from typing import Any, NamedTuple

from .._model_folder import ModelFolder
from ..runtime.generation.decoding import Decoding
from ..runtime.network import InputError
from .facts import Fact, Settings, read_settings
from .texts import Limit, stated_limit

_FILES = "genai_config.json", "generation_config.json", "config.json"
_CONTEXT_KEYS = "context_length", "max_position_embeddings", "n_positions", "max_seq_len"
# T5's n_positions is not among these, since its positions are relative and have no limit.
_DECODER_KEYS = "max_target_positions", "max_decoder_position_embeddings", "max_position_embeddings"
_ENCODER_KEYS = "max_encoder_position_embeddings", "max_position_embeddings"

# Each key sets this field of a Decoding.
_TRUNCATIONS = "top_k", "top_p", "min_p", "typical_p", "epsilon_cutoff", "eta_cutoff"
_SAMPLING = {key: key for key in ("temperature", *_TRUNCATIONS)}
_NUMBERS = {
    "max_new_tokens": "max_tokens",
    "min_new_tokens": "min_tokens",
    "min_length": "min_length",
    "num_beams": "num_beams",
    "length_penalty": "length_penalty",
    "repetition_penalty": "repetition_penalty",
    "encoder_repetition_penalty": "encoder_repetition_penalty",
    "no_repeat_ngram_size": "no_repeat_ngram_size",
    "encoder_no_repeat_ngram_size": "encoder_no_repeat_ngram_size",
    "early_stopping": "early_stopping",
    "renormalize_logits": "renormalizes",
}
_TOKEN_LISTS = {
    "suppress_tokens": "suppress_tokens",
    "begin_suppress_tokens": "begin_suppress_tokens",
    "forced_eos_token_id": "forced_last_tokens",
}
# Each of these would change the answer in a way that nncli lacks, unless it is empty or has this.
_UNSUPPORTED = {
    "num_beam_groups": 1,
    "guidance_scale": 1,
    "penalty_alpha": 0,
    "dola_layers": None,
    "top_h": None,
    "constraints": None,
    "force_words_ids": None,
    "exponential_decay_length_penalty": None,
    "token_healing": None,
    "watermarking_config": None,
    "max_time": None,
}
# transformers samples so where its settings say no more, and writes this length into any config.
_USUAL_SAMPLING, _UNSTATED_LENGTH = {"temperature": 1.0, "top_k": 50}, 20


class GenerationSettings(NamedTuple):
    # These limit the tokens of the decoder, and those of a text's encoder.
    context: Limit | None
    encoder_context: Limit | None
    # An encoder-decoder's answer follows this token.
    start_token: int | None
    decoding: Decoding
    facts: list[Fact]


class Chat(NamedTuple):
    template: str | None
    source: str


def read_generation(folder: ModelFolder, has_encoder: bool = False) -> GenerationSettings:
    genai, generation, config = (read_settings(folder, name) for name in _FILES)
    inner = "model", "text_config", "decoder"
    parts = [part for one in (genai, generation, config) for part in (one, *map(one.part, inner))]
    context = _first_limit(parts, _DECODER_KEYS if has_encoder else _CONTEXT_KEYS)
    encoder_context = _first_limit([config.part("encoder"), config], _ENCODER_KEYS)
    stops: dict[int, str] = {}
    for part in parts:
        ends = part.values.get("eos_token_id")
        for token in ends if isinstance(ends, list) else [ends]:
            if isinstance(token, int):
                stops.setdefault(token, part.source)
    starts = (
        x.values.get(key) for key in ("decoder_start_token_id", "bos_token_id") for x in parts
    )
    # As in transformers, config.json has a say in decoding only if it is the only file.
    reader = _DecodingReader([genai.part("search"), generation or config], tuple(stops))
    reader.read(has_encoder)
    facts = [Fact(None, "context", f"{x.tokens} tokens", x.source) for x in [context] if x]
    facts += (Fact(None, "stop token", str(token), source) for token, source in stops.items())
    return GenerationSettings(
        context,
        encoder_context if has_encoder else None,
        next((token for token in starts if type(token) is int and token >= 0), None),
        Decoding(**reader.fields),
        facts + reader.facts,
    )


def _first_limit(parts: Sequence[Settings], keys: Sequence[str]) -> Limit | None:
    return next(filter(None, (stated_limit(part, key) for part in parts for key in keys)), None)


class _DecodingReader:
    """This gathers the fields of a Decoding. The first of the settings that has a key decides."""

    def __init__(self, settings: Sequence[Settings], stop_tokens: tuple[int, ...]) -> None:
        self._holders = {key: one for one in reversed(settings) for key in one.values}
        self.fields: dict[str, Any] = {"stop_tokens": stop_tokens}
        self.facts: list[Fact] = []

    def read(self, has_encoder: bool) -> None:
        # A decoder-only model's max_length stands for its context, and does not cut an answer.
        length = self._value("max_length")
        if has_encoder and type(length) is int and length != _UNSTATED_LENGTH:
            self._set("max_length", "max_tokens", length - 1)
        samples = self._value("do_sample") is True
        if samples:
            self.fields |= _USUAL_SAMPLING
            self.facts.append(Fact(None, "do_sample", "true", self._holders["do_sample"].source))
            if self._value("random_seed") not in (None, -1):  # GenAI's -1 asks for a fresh one.
                self._set("random_seed", "seed", self._value("random_seed"))
        for key, name in (_NUMBERS | _SAMPLING if samples else _NUMBERS).items():
            if (value := self._value(key)) is not None:
                self._set(
                    key, name, {"top_k": None, "top_p": 1}.get(key, 0) if value == 0 else value
                )
        if "min_tokens" in self.fields:  # As in transformers, the newer key takes over.
            self.fields["min_length"] = 0
        for key, name in _TOKEN_LISTS.items():
            if (value := self._value(key)) is not None:
                self._set(key, name, self._tokens(key, value))
        self._read_forced_tokens()
        self._read_biases()
        self._read_unsupported(samples)

    def _read_unsupported(self, samples: bool) -> None:
        """Keep a refusal for later, since a caller who says how to decode outranks the files."""
        idle = ("penalty_alpha", "num_beam_groups") if samples else ("top_h",)
        for key, neutral in _UNSUPPORTED.items():
            if key not in idle and (value := self._value(key)) and value != neutral:
                remedy = "remove it, or choose the decoding with --temperature or --num-beams"
                self.fields["refusal"] = str(self._holders[key].refusal(key, remedy))
                self.facts.append(Fact(None, key, "not supported", self._holders[key].source))

    def _read_forced_tokens(self) -> None:
        forced: dict[int, int] = {}
        if (first := self._value(key := "forced_bos_token_id")) is not None:
            forced[1] = self._tokens(key, [first])[0]
            self._set(key, "forced_tokens", forced)
        for pair in self._pairs(key := "forced_decoder_ids"):
            if pair[1] is not None:  # Whisper leaves the language open in this way.
                position, token = self._tokens(key, pair)
                forced[position] = token
        if key in self._holders:
            self._set(key, "forced_tokens", forced)

    def _read_biases(self) -> None:
        biases: list[tuple[tuple[int, ...], float]] = []
        for tokens, bias in self._pairs(key := "sequence_bias"):
            if not tokens or type(bias) not in (int, float):
                raise self._holders[key].refusal(key)
            biases.append((self._tokens(key, tokens), bias))
        for word in self._list(key := "bad_words_ids"):
            tokens = self._tokens(key, word)
            if len(tokens) > 1 or (tokens and tokens[0] not in self.fields["stop_tokens"]):
                biases.append((tokens, -inf))
        for key in self._holders.keys() & {"sequence_bias", "bad_words_ids"}:
            self._set(key, "biases", tuple(biases))

    def _value(self, key: str) -> Any:
        return self._holders[key].values[key] if key in self._holders else None

    def _list(self, key: str) -> list[Any]:
        return self._holders[key].get(key, []) if key in self._holders else []

    def _pairs(self, key: str) -> Iterator[list[Any]]:
        for pair in self._list(key):
            if not isinstance(pair, list) or len(pair) != 2:
                raise self._holders[key].refusal(key)
            yield pair

    def _tokens(self, key: str, value: Any) -> tuple[int, ...]:
        tokens = tuple(value) if isinstance(value, list) else (value,)
        if not all(type(token) is int and 0 <= token < 2**31 for token in tokens):
            raise self._holders[key].refusal(key)
        return tokens

    def _set(self, key: str, name: str, value: Any) -> None:
        try:
            is_usual = Decoding(**{name: value}) == Decoding()
        except InputError as error:
            raise self._holders[key].refusal(key, str(error)) from None
        self.fields[name] = value
        if not is_usual:
            stated = self._value(key)
            shown = f"a list of {len(stated)}" if isinstance(stated, list) else str(stated).lower()
            self.facts.append(Fact(None, key, shown, self._holders[key].source))


def read_stop_strings(folder: ModelFolder) -> list[str]:
    settings, key = read_settings(folder, "generation_config.json"), "stop_strings"
    stated = settings.values.get(key, [])
    texts = stated if isinstance(stated, list) else [stated]
    if not all(isinstance(text, str) and text for text in texts):
        raise settings.refusal(key)
    return texts


def read_chat(folder: ModelFolder) -> Chat:
    if contents := folder.read("chat_template.jinja"):
        return Chat(contents.decode("utf-8-sig", "replace"), "chat_template.jinja")
    settings = read_settings(folder, "tokenizer_config.json")
    stated = settings.values.get("chat_template")
    if isinstance(stated, list):
        named = (one for one in stated if isinstance(one, dict) and one.get("name") == "default")
        stated = next(named, {}).get("template")
    return Chat(stated if isinstance(stated, str) else None, settings.source)
