"""Read how a model takes a text, with its limit and padding, and a speech model's alphabet.

transformers spreads these settings over several files, which are reconciled here.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._model_folder import ModelFolder
from ..runtime.network import InputError, ModelError
from .facts import Fact, Settings, read_settings
from .tokenizer import NEEDS_TOKENIZER, load_tokenizer, named_tokens, tokenizer_source

_PAD_TOKENS = "[PAD]", "<pad>"
# A tokenizer without a limit states a vast one.
_LONGEST_LIMIT = 10**8
# These models count positions from 2, so their tables hold two tokens fewer than they say.
_SKIP_POSITIONS = "roberta", "xlm-roberta", "camembert", "mpnet", "longformer", "data2vec-text"


class Limit(NamedTuple):
    tokens: int
    source: str


@dataclass(frozen=True)
class TextInput:
    port: str
    # The tokenizer neither pads nor truncates, so threads can share it.
    tokenizer: Any
    source: str
    # These are the most tokens that the tokenizer is meant for, and that have a position.
    usual: Limit | None
    positions: Limit | None
    pad: int | None
    pads_left: bool
    cuts_left: bool

    @property
    def limit(self) -> Limit | None:
        return min(filter(None, (self.usual, self.positions)), default=None)

    def facts(self) -> Iterator[Fact]:
        words = f"{self.tokenizer.get_vocab_size():,} tokens"
        yield Fact(self.port, "tokenizer", words, self.source)
        if self.limit:
            yield Fact(self.port, "longest text", f"{self.limit.tokens} tokens", self.limit.source)


def read_text_input(
    port: str, folder: ModelFolder, config: Settings, packed: Sequence[str]
) -> TextInput:
    if (source := tokenizer_source(folder, packed)) is None:
        raise InputError(f"text needs a tokenizer; {NEEDS_TOKENIZER}")
    tokenizer = load_tokenizer(folder, source, packed)
    settings = read_settings(folder, "tokenizer_config.json")
    skipped = 2 if config.get("model_type", "") in _SKIP_POSITIONS else 0
    positions = stated_limit(config, "max_position_embeddings", skipped)
    positions = positions or stated_limit(config, "n_positions")
    usual = stated_limit(settings, "model_max_length")
    if not (usual or positions):
        usual = stated_limit(Settings(source, tokenizer.truncation or {}), "max_length")
    padding = tokenizer.padding or {}
    names = filter(None, (named_tokens(settings).get("pad_token"), *_PAD_TOKENS))
    # A classifier that is built on a decoder finds a text's end by the config's id.
    pads = (
        config.values.get("pad_token_id"),
        padding.get("pad_id"),
        *map(tokenizer.token_to_id, names),
    )
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return TextInput(
        port,
        tokenizer,
        source,
        usual,
        positions,
        next((pad for pad in pads if type(pad) is int and pad >= 0), None),
        settings.get("padding_side", padding.get("direction", "right")) == "left",
        settings.get("truncation_side", "right") == "left",
    )


def stated_limit(settings: Settings, key: str, less: int = 0) -> Limit | None:
    count = settings.values.get(key)
    is_limit = isinstance(count, int) and less < count < _LONGEST_LIMIT
    return Limit(int(count or 0) - less, settings.source) if is_limit else None


class Alphabet(NamedTuple):
    """An alphabet has the characters that a CTC model writes, by class. The blank is empty."""

    characters: list[str]
    source: str


def read_alphabet(folder: ModelFolder) -> Alphabet:
    vocabulary = read_settings(folder, "vocab.json")
    settings = read_settings(folder, "tokenizer_config.json")
    if language := settings.get("target_lang", ""):
        vocabulary = vocabulary.part(language)
    if not vocabulary:
        raise ModelError("speech needs the model's alphabet; put its vocab.json beside it")
    indices = vocabulary.values | read_settings(folder, "added_tokens.json").values
    for key, index in indices.items():
        if type(index) is not int or not 0 <= index < 2 * len(indices):
            raise vocabulary.refusal(key)
    named = {"pad_token": "<pad>", "word_delimiter_token": "|"} | named_tokens(settings)
    # A model that writes phonemes has a space between any two of them.
    gap = " " if "Phoneme" in settings.get("tokenizer_class", "") else ""
    spelled = {named["word_delimiter_token"]: " ", named["pad_token"]: ""}
    characters = [""] * (max(indices.values()) + 1)
    for token, index in indices.items():
        text = spelled.get(token, token + gap)
        characters[index] = text.lower() if settings.get("do_lower_case", False) else text
    return Alphabet(characters, vocabulary.source)
