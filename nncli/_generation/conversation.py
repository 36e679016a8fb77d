"""Answers a series of prompts, and keeps one KV cache between them.

A chat template may rewrite earlier turns, so the whole chat is tokenized again for each prompt. The
cache is kept up to the first token that differs.
"""

from collections.abc import Callable, Collection, Iterator
from time import perf_counter

from .._writing.text import Document
from ..runtime.generation.sampling import Sampler
from .generator import Generator
from .text import TextCodec


class Conversation:
    """A conversation is a chat, or without `messages`, plain continuations of prompts."""

    def __init__(
        self,
        generator: Generator,
        text: TextCodec,
        sampler: Sampler,
        max_tokens: int,
        messages: list[dict[str, str]] | None,
        stop_strings: Collection[str] = (),
    ) -> None:
        self._generator, self._text, self._sampler = generator, text, sampler
        self._max_tokens, self._messages, self._stop_strings = max_tokens, messages, stop_strings
        self._context = generator._decoder.new_context()

    def answer(self, prompt: str, show: Callable[[str], None]) -> Document:
        generator, text, context = self._generator, self._text, self._context
        asked = (
            None
            if self._messages is None
            else [*self._messages, {"role": "user", "content": prompt}]
        )
        ids = text.encode_chat(asked) if asked else text.encode(prompt)
        stops = [*generator._stop_tokens, *text.end_tokens]
        source = generator._continue(context, ids, self._sampler, self._max_tokens, stops)
        read = len(context.rewind_for(ids))
        tokens, pieces, stamps = list[int](), list[str](), [perf_counter()]

        def timed() -> Iterator[int]:
            for token in source:
                stamps.append(perf_counter())
                tokens.append(token)
                yield token

        stream = text.stream(ids, self._stop_strings)
        for piece in stream.pieces(timed()):
            show(piece)
            pieces.append(piece)
        first = stamps[1] if tokens else perf_counter()
        if asked:
            self._messages = [*asked, {"role": "assistant", "content": "".join(pieces)}]
        if stream.stopped_at:
            stopped_by = "stop_string"
        elif len(tokens) == self._max_tokens:
            stopped_by = "max_tokens"
        elif len(ids) + len(tokens) - 1 == generator.context_length:
            stopped_by = "context_length"
        else:
            stopped_by = "stop_token"
        return {
            "text": "".join(pieces),
            "tokens": tokens,
            "stopped_by": stopped_by,
            "prompt_tokens": len(ids),
            "cached_tokens": len(ids) - read,
            "prompt_tokens_per_second": read / (first - stamps[0]),
            "tokens_per_second": (len(tokens) - 1) / (stamps[-1] - first) if tokens[1:] else None,
        }
