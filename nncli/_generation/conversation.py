"""Answers prompts that are text: one after another as a chat, or many at once.

A chat template may rewrite earlier turns, so the whole chat is tokenized again for each prompt. The
scheduler reuses the cache up to the first token that differs.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing
from time import perf_counter
from typing import Unpack

from .._writing.text import Document
from ..runtime.generation.scheduler import Generation, running_together
from ..runtime.network import Error, InputError
from .generator import DecodingOptions, Generator
from .prompts import Messages, Prompt
from .text import TextCodec


class Conversation:
    """A conversation is a chat that begins with `messages`, or without those, plain prompts."""

    def __init__(
        self,
        generator: Generator,
        text: TextCodec,
        messages: Messages | None,
        stop_strings: Collection[str] = (),
        **options: Unpack[DecodingOptions],
    ) -> None:
        self._generator, self._text, self._messages = generator, text, messages
        self._stop_strings = stop_strings or text.stop_strings
        self._options = options | {"stop_tokens": [*generator.stop_tokens, *text.end_tokens]}

    def answer(self, prompt: str, show: Callable[[str], None]) -> Document:
        """Show the answer's text as it comes, and add it to the chat."""
        asked = self._asked(prompt)
        ids, stamps = self._encode(asked), [perf_counter()]
        generation = self._generator.generate(ids, **self._options)
        answer = self._written(ids, generation, show, lambda: stamps.append(perf_counter()))
        if not isinstance(asked, str):
            self._messages = [*asked, {"role": "assistant", "content": answer["text"]}]
        first, count = stamps[1] if stamps[1:] else perf_counter(), len(stamps) - 1
        reading = (len(ids) - generation.cached_tokens) / (first - stamps[0])
        writing = (count - 1) / (stamps[-1] - first) if count > 1 else None
        if not generation.is_streamed:  # The time of the prompt cannot be told apart.
            return answer | _rates(None, count / (first - stamps[0]))
        return answer | _rates(reading, writing)

    def answer_each(self, prompts: Iterable[Prompt]) -> Iterator[Document]:
        """Answer each prompt apart from the others, and yield a row for each in their order."""
        started = deque[tuple[Prompt, list[int] | Error]]()

        def start_each() -> Iterator[Generation]:
            for prompt in prompts:
                try:
                    ids = self._encode(self._asked(prompt.content()))
                    generation = self._generator.generate(ids, **self._options)
                except Error as error:
                    started.append((prompt, error))
                else:
                    started.append((prompt, ids))
                    yield generation

        def refused() -> Iterator[Document]:
            while started and isinstance(error := started[0][1], Error):
                yield started.popleft()[0].row | {"error": str(error)}

        for generation in running_together(start_each()):
            yield from refused()
            prompt, ids = started.popleft()
            assert isinstance(ids, list)
            try:
                yield prompt.row | self._written(ids, generation, lambda _: None, lambda: None)
            except Error as error:
                yield prompt.row | {"error": str(error)}
        yield from refused()

    def _asked(self, prompt: str | Messages) -> str | Messages:
        if self._messages is None:
            if not isinstance(prompt, str):
                raise InputError('"messages" need a chat template, and none is in use')
            return prompt
        new = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        return [*self._messages, *new]

    def _encode(self, asked: str | Messages) -> list[int]:
        return self._text.encode(asked) if isinstance(asked, str) else self._text.encode_chat(asked)

    def _written(
        self,
        ids: list[int],
        generation: Generation,
        show: Callable[[str], None],
        on_token: Callable[[], None],
    ) -> Document:
        tokens, pieces = list[int](), list[str]()

        def noted() -> Iterator[int]:
            for token in generation:
                on_token()
                tokens.append(token)
                yield token

        continued = () if self._generator.is_encoder_decoder else ids
        stream = self._text.stream(continued, self._stop_strings)
        with closing(generation):
            for piece in stream.pieces(noted()):
                show(piece)
                pieces.append(piece)
        return {
            "text": "".join(pieces),
            "tokens": tokens,
            "stopped_by": "stop_string" if stream.stopped_at else generation.stopped_by,
            "prompt_tokens": len(ids),
            "cached_tokens": generation.cached_tokens,
        }


def _rates(reading: float | None, writing: float | None) -> Document:
    return {"prompt_tokens_per_second": reading, "tokens_per_second": writing}
