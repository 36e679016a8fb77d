"""Prompts and their answers, with one cache that is kept between them."""

from collections.abc import Callable, Iterator
from time import perf_counter

from .._writing.text import Document
from ..runtime.generation.sampling import Sampler
from .generator import Generator
from .text import TextCodec


class Conversation:
    """Without `messages`, a prompt is continued as it is."""

    def __init__(
        self,
        generator: Generator,
        text: TextCodec,
        sampler: Sampler,
        max_tokens: int,
        messages: list[dict[str, str]] | None,
    ) -> None:
        self._generator, self._text, self._sampler = generator, text, sampler
        self._max_tokens, self._messages = max_tokens, messages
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
        read, tokens, stamps, pieces = (
            len(context.rewind_for(ids)),
            list[int](),
            [perf_counter()],
            [],
        )

        def timed() -> Iterator[int]:
            for token in source:
                stamps.append(perf_counter())
                tokens.append(token)
                yield token

        for piece in text.stream(ids, timed()):
            show(piece)
            pieces.append(piece)
        first = stamps[1] if tokens else perf_counter()
        if asked:
            self._messages = [*asked, {"role": "assistant", "content": "".join(pieces)}]
        is_full = len(ids) + len(tokens) - 1 == generator.context_length
        return {
            "text": "".join(pieces),
            "tokens": tokens,
            "stopped_by": "max_tokens"
            if len(tokens) == self._max_tokens
            else "context_length"
            if is_full
            else "stop_token",
            "prompt_tokens": len(ids),
            "cached_tokens": len(ids) - read,
            "prompt_tokens_per_second": read / (first - stamps[0]),
            "tokens_per_second": (len(tokens) - 1) / (stamps[-1] - first) if tokens[1:] else None,
        }
