"""Tokenize texts, and pack the ids into a batch with its mask, segments and positions.

Truncation, windows and padding are done here and not by the tokenizer. So it has no settings to
change, threads can share it, and each token keeps its index in the whole text's encoding.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._card import ModelCard, Role
from ..runtime.network import INT64, Array, InputError
from .arrays import check_size
from .contents import Text

# A long text is first tried with this many characters for each token that is wanted.
_CHARACTERS_A_TOKEN = 6
_MOST_CHARACTERS_A_TOKEN = 256
# Cutting a text changes the tokens near the cut, so this many more are read than are used.
_SPARE_TOKENS = 64
_LONGEST_TEXT = 100_000


def checked_text(text: str) -> str:
    if re.search("[\ud800-\udfff]", text):
        raise InputError("the text holds bytes that are not characters in this terminal's encoding")
    return text


def enough_of(tokenizer: Any, text: str, most: int | None, from_end: bool = False) -> str:
    """Return the text, or else a start of it that is already well over `most` tokens.

    A tokenizer takes over a hundred bytes for each character, so it must not see all of a book.
    """
    if most is None:
        return checked_text(text)
    wanted = most + _SPARE_TOKENS
    length = wanted * _CHARACTERS_A_TOKEN
    while length < len(text):
        part = checked_text(text[-length:] if from_end else text[:length])
        if len(encode(tokenizer, part)) > wanted:
            return part
        if length > wanted * _MOST_CHARACTERS_A_TOKEN:
            raise InputError(f"the text has {len(text):,} characters, and hardly any words")
        length *= 2
    return checked_text(text)


def encode(tokenizer: Any, text: str, pair: str | None = None, **options: bool) -> Any:
    try:
        return tokenizer.encode(text, pair, **options)
    except Exception as error:  # The library raises nothing narrower.
        raise InputError(f"the tokenizer cannot read the text: {error}") from None


class Tokens(NamedTuple):
    """These are some or all of a text's tokens, given by their `indices` in the encoding."""

    text: Text
    encoding: Any
    indices: Sequence[int]

    def _of_text(self, sequence: int) -> list[int]:
        """Return the indices of the first or the second text, without special tokens."""
        return [at for at, owner in enumerate(self.encoding.sequence_ids) if owner == sequence]

    def cut_to(self, most: int, from_left: bool) -> "Tokens":
        """Drop tokens from the end of the longer text, and keep the special ones."""
        parts = [self._of_text(0), self._of_text(1)]
        excess = len(self.indices) - most
        if excess >= sum(map(len, parts)):
            raise InputError(f"the model has room for {most} tokens, and so for no text")
        dropped = set()
        for _ in range(excess):
            dropped.add(max(reversed(parts), key=len).pop(0 if from_left else -1))
        return self._replace(indices=[at for at in self.indices if at not in dropped])

    def windows(self, most: int, overlap: int) -> Iterator["Tokens"]:
        """Slide over the last text. Each window has the special tokens, and a pair's first text."""
        text_indices = self._of_text(int(self.text.pair is not None))
        if len(self.indices) <= most:
            yield self
            return
        room = most - (len(self.indices) - len(text_indices))
        if room < 2:
            raise InputError(f"the model takes {most} tokens, which leaves no room for this text")
        overlap = overlap if overlap < room else room // 2
        before, after = range(text_indices[0]), range(text_indices[-1] + 1, len(self.indices))
        for start in range(0, len(text_indices) - overlap, room - overlap):
            yield self._replace(indices=[*before, *text_indices[start : start + room], *after])


def tokenize(card: ModelCard, text: Text, most: int | None) -> Tokens:
    """Tokenize a text. If it has over `most` tokens so does the result, which may lack the rest."""
    tokenizer, from_end = card.text.tokenizer, card.text.cuts_left
    parts = [enough_of(tokenizer, part, most, from_end) for part in text if part is not None]
    encoding = encode(tokenizer, *parts)
    if not len(encoding):
        raise InputError("the text has no tokens")
    return Tokens(text, encoding, range(len(encoding)))


def tokenize_long(card: ModelCard, text: Text) -> Tokens:
    """Tokenize a text that will be read in windows."""
    tokens = tokenize(card, text, _LONGEST_TEXT)
    if len(tokens.indices) > _LONGEST_TEXT:
        raise InputError(f"the text has over {_LONGEST_TEXT:,} tokens; split it")
    return tokens


def batch_shape(card: ModelCard) -> tuple[int | None, int | None]:
    """Return the texts in a batch and the tokens in each, where those are fixed."""
    assert card.ids
    count, width = (1, *(card.known(card.ids) or (None, None)))[-2:]
    return count, width


def batch_of(card: ModelCard, texts: Sequence[Tokens]) -> tuple[dict[str, Array], list[slice]]:
    """Return the arrays by input, and where in its row each text lies."""
    spec, (count, width) = card.text, batch_shape(card)
    shape = count or len(texts), width or max(len(one.indices) for one in texts)
    check_size(f"the input '{spec.port}'", shape, INT64)
    ids, mask, segments = (np.full(shape, fill, INT64) for fill in (spec.pad or 0, 0, 0))
    positions, spans = np.indices(shape)[1], []
    for row in range(shape[0]):
        # A fixed batch is filled up with copies of the last text.
        _, encoding, indices = texts[min(row, len(texts) - 1)]
        start = shape[1] - len(indices) if spec.pads_left else 0
        spans.append(slice(start, start + len(indices)))
        chosen = slice(None) if len(indices) == len(encoding) else list(indices)
        ids[row, spans[-1]], mask[row, spans[-1]] = np.array(encoding.ids)[chosen], 1
        segments[row, spans[-1]] = np.array(encoding.type_ids)[chosen]
        positions[row] = (positions[row] - start).clip(min=0)
    by_role = {Role.TOKEN_IDS: ids, Role.SEGMENTS: segments, Role.POSITIONS: positions}
    arrays = {name: by_role[role] for name, role in card.roles.items() if role in by_role}
    for name in card.with_role(Role.ATTENTION_MASK):
        arrays[name] = mask if card.token_mark(name) else 1 - mask
    rank = len(card.known(spec.port) or shape)
    return {name: array.reshape(shape[-rank:]) for name, array in arrays.items()}, spans
