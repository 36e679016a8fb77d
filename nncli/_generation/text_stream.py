"""Decodes tokens to text as they come, and ends that text at a stop string.

A token's text depends on its neighbours: a character may span several, and a word's space is
dropped at the start of a text. So new tokens are decoded after a few earlier ones, and their text
is what they add. The earlier ones must begin at a character, since a byte-fallback decoder replaces
a whole run of bytes if any of it is not UTF-8.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from ..runtime.network import InputError

_REPLACEMENT = "\ufffd"
_LONGEST_CHARACTER = 4


class TextStream:
    """A text stream is the text of one answer. `TextCodec.stream` makes one."""

    def __init__(
        self,
        tokenizer: Any,
        special: Mapping[int, str],
        prompt: Sequence[int],
        stop_strings: Collection[str],
    ) -> None:
        if "" in stop_strings:
            raise InputError("a stop string must not be empty")
        self._decode, self._special, self._stop_strings = tokenizer.decode, special, stop_strings
        last = [token for token in prompt if token not in special][-_LONGEST_CHARACTER:]
        self._context = min(
            (last[start:] for start in range(len(last))),
            key=lambda tokens: self._decode(tokens).count(_REPLACEMENT),
            default=[],
        )
        # These tokens end within a character, and this text may be the start of a stop string.
        self._pending: list[int] = []
        self._withheld = ""
        # This is the stop string that has ended the text, if one has.
        self.stopped_at: str | None = None

    def pieces(self, tokens: Iterable[int]) -> Iterator[str]:
        """Yield the text in pieces, and take no more tokens once a stop string has ended it."""
        for token in tokens:
            if piece := self.push(token):
                yield piece
            if self.stopped_at:
                return
        if piece := self.finish():
            yield piece

    def push(self, token: int) -> str:
        """Take the next token, and return the text that no later one can change."""
        if token in self._special:
            if self._special[token] not in self._stop_strings:
                return ""
            rest = self.finish()
            self.stopped_at = self.stopped_at or self._special[token]
            return rest
        self._pending.append(token)
        text = self._pending_text()
        if text.endswith(_REPLACEMENT):
            return ""
        self._context, self._pending = self._pending, []
        return self._before_stop(text)

    def finish(self) -> str:
        """Return the rest of the text. A character that was cut short is U+FFFD."""
        text = self._before_stop(self._pending_text()) + self._withheld
        self._pending, self._withheld = [], ""
        return text

    def _pending_text(self) -> str:
        before, whole = self._decode(self._context), self._decode(self._context + self._pending)
        # Bad bytes also spoil the characters before them, which have been given out already.
        text: str = (
            whole[len(before) :] if whole.startswith(before) else self._decode(self._pending)
        )
        return text

    def _before_stop(self, new: str) -> str:
        """Return the text that is neither in a stop string nor may come to be."""
        if self.stopped_at:
            return ""
        text, stops = self._withheld + new, self._stop_strings
        # The one that is complete first counts, so that the split into tokens does not matter.
        found = [(at + len(stop), at, stop) for stop in stops if (at := text.find(stop)) >= 0]
        if found:
            _, end, self.stopped_at = min(found)
            self._withheld = ""
        else:
            starts = (at for at in range(len(text)) if any(x.startswith(text[at:]) for x in stops))
            end = next(starts, len(text))
            self._withheld = text[end:]
        return text[:end]
