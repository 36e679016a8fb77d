"""Answer /v1/chat/completions and /v1/completions with a generator, whole or as a stream.

Each request only pulls its own tokens. The generator lets all that do so at once share its steps.
"""

from collections import deque
from collections.abc import Generator, Sequence
from contextlib import closing
from itertools import product
from time import time
from typing import Annotated, Any, ClassVar, Literal, NamedTuple
from uuid import uuid4

from pydantic import Field

from .._writing.text import Document
from .call import ApiCall
from .events import Events
from .models import Catalog, ServedGenerator, ServedModel
from .parameters import Neutral, Parameters
from .replies import RequestError, too_large

# This bounds the prompt and the answer together, for a model whose files state no context length.
USUAL_CONTEXT = 8192
_MOST_CHOICES = 128
_Count = Annotated[int, Field(ge=0)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_Stop = Annotated[str, Field(min_length=1, max_length=256)]
_TokenId = Annotated[str, Field(pattern="^[0-9]{1,9}$")]
_NOT_EMPTY = Field(min_length=1, fail_fast=True)


class StreamOptions(Parameters):
    without_effect = ("include_obfuscation",)

    include_usage: bool = False


class DecodingParameters(Parameters):
    """These are passed to the generator as they are. OpenAI's API lacks the last three."""

    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    presence_penalty: _Penalty | None = None
    frequency_penalty: _Penalty | None = None
    top_k: int | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None


class GenerationRequest(DecodingParameters):
    model: str
    max_tokens: _Count | None = None
    n: Annotated[int, Field(ge=1)] = 1
    seed: int | None = None
    stop: _Stop | Annotated[list[_Stop], Field(max_length=16)] | None = None
    logit_bias: dict[_TokenId, Annotated[float, Field(ge=-100, le=100)]] | None = None
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()

    def options(self, choice: int) -> dict[str, Any]:
        """Return the generator's keywords for one of a prompt's choices."""
        options = self.model_dump(include=set(DecodingParameters.model_fields))
        if self.top_p == 0:  # The likeliest token is always kept.
            options |= {"top_p": None, "temperature": 0}
        if self.seed is not None:
            options["seed"] = (self.seed + choice) % 2**64
        if self.logit_bias:
            options["logit_bias"] = {int(token): x for token, x in self.logit_bias.items()}
        return options


class TextPart(Parameters):
    type: Literal["text"]
    text: str


class ChatMessage(Parameters):
    neutral: ClassVar[Neutral] = {"annotations": ([],), "tool_calls": ([],)}

    role: Literal["system", "developer", "user", "assistant"]
    content: str | Annotated[list[TextPart], Field(fail_fast=True)]
    name: Annotated[str, Field(pattern=r"^[\w -]{1,64}$")] | None = None

    def for_template(self) -> dict[str, str]:
        content = self.content
        return {
            "role": "system" if self.role == "developer" else self.role,
            "content": content if isinstance(content, str) else "\n".join(x.text for x in content),
            **({"name": self.name} if self.name else {}),
        }


class ChatRequest(GenerationRequest):
    # fmt: off
    without_effect = (
        "user", "metadata", "safety_identifier", "service_tier", "parallel_tool_calls",
        "prediction", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention",
    )
    neutral: ClassVar = {
        "tools": ([],), "tool_choice": ("none", "auto"), "functions": ([],),
        "function_call": ("none", "auto"), "logprobs": (False,), "top_logprobs": (0,),
        "response_format": ({"type": "text"},), "modalities": (["text"],), "store": (False,),
    }
    # fmt: on

    messages: Annotated[list[ChatMessage], _NOT_EMPTY]
    max_completion_tokens: _Count | None = None


class CompletionRequest(GenerationRequest):
    without_effect = ("user",)
    neutral: ClassVar = {"best_of": (1,), "suffix": ("",)}

    prompt: (
        str
        | Annotated[list[str], _NOT_EMPTY]
        | Annotated[list[int], _NOT_EMPTY]
        | Annotated[list[list[int]], _NOT_EMPTY]
    )
    max_tokens: _Count = 16
    echo: bool = False


class _Piece(NamedTuple):
    """A piece is some text of one choice. Its last piece says why it ended."""

    choice: int
    text: str
    finish_reason: str | None = None


class _Choices:
    """These are a request's answers, `n` for each prompt. Making them checks all, and runs none."""

    def __init__(
        self,
        model: ServedModel,
        asked: GenerationRequest,
        prompts: Sequence[list[int]],
        call: ApiCall,
        continues: bool,
    ) -> None:
        assert model.language
        self._model, self._call, (generator, codec) = model, call, model.language
        self._read, self._written = sum(map(len, prompts)), 0
        context = generator.context_length or USUAL_CONTEXT
        stop_strings = [asked.stop] if isinstance(asked.stop, str) else asked.stop or []
        stop_tokens = [*generator.stop_tokens, *codec.end_tokens]
        self._generations, self._texts, self._n = [], [], asked.n
        for ids, choice in product(prompts, range(asked.n)):
            if len(ids) > context:
                message = (
                    f"the prompt has {len(ids):,} tokens, and the context length is {context:,}"
                )
                raise RequestError(400, message, code="context_length_exceeded")
            most = generator.max_tokens if asked.max_tokens is None else asked.max_tokens
            if not (generator.context_length or generator.is_encoder_decoder):
                room = context - len(ids)
                most = room if most is None else min(most, room)
            options = asked.options(choice)
            options.update(max_tokens=most, stop_tokens=stop_tokens)
            self._generations.append(generator.generate(ids, **options))
            is_continued = continues and not generator.is_encoder_decoder
            self._texts.append(
                codec.stream(ids if is_continued else (), stop_strings or codec.stop_strings)
            )
        self.count = len(self._generations)

    def pieces(self) -> Generator[_Piece, None, None]:
        """Take a token of each choice in rotation, so that they are generated together."""
        live = deque(range(self.count))
        try:
            while live:
                self._call.stop_if_left()
                choice = live.popleft()
                generation, stream = self._generations[choice], self._texts[choice]
                if (token := next(generation, None)) is not None:
                    self._written += 1
                text = stream.finish() if token is None else stream.push(token)
                if text:
                    yield _Piece(choice, text)
                if token is not None and not stream.stopped_at:
                    live.append(choice)
                    continue
                is_complete = stream.stopped_at or generation.stopped_by == "stop_token"
                generation.close()
                yield _Piece(choice, "", "stop" if is_complete else "length")
        finally:
            for generation in self._generations:
                generation.close()
            for kind, count in (("prompt", self._read), ("generated", self._written)):
                self._call.metrics.tokens.labels(self._model.name, kind).inc(count)

    def whole(self) -> list[_Piece]:
        texts, reasons = [list[str]() for _ in range(self.count)], {}
        for choice, text, reason in self.pieces():
            texts[choice].append(text)
            reasons[choice] = reason
        return [_Piece(at, "".join(pieces), reasons[at]) for at, pieces in enumerate(texts)]

    def usage(self) -> Document:
        cached = sum(generation.cached_tokens for generation in self._generations[:: self._n])
        return {
            "prompt_tokens": self._read,
            "completion_tokens": self._written,
            "total_tokens": self._read + self._written,
            "prompt_tokens_details": {"cached_tokens": cached},
        }


def chat(catalog: Catalog, call: ApiCall) -> Document | Events:
    asked = ChatRequest.of_body(call)
    model = catalog.find(asked.model)
    codec = _language_of(model, asked, 1).codec
    if not codec.has_template:
        raise model.cannot("chat, since it has no chat template; use /v1/completions")
    limits = [x for x in (asked.max_tokens, asked.max_completion_tokens) if x is not None]
    asked.max_tokens = min(limits, default=None)
    messages = [message.for_template() for message in asked.messages]
    call.check_prompt(sum(len(x) for one in messages for x in one.values()), "messages")
    choices = _Choices(model, asked, [codec.encode_chat(messages)], call, continues=False)
    if not asked.stream:
        answers = [
            _entry(x, message={"role": "assistant", "content": x.text}) for x in choices.whole()
        ]
        head = _head("chatcmpl", "chat.completion", model)
        return head | {"choices": answers, "usage": choices.usage()}

    def entries() -> Generator[Document, None, None]:
        for choice in range(choices.count):
            yield _entry(_Piece(choice, ""), delta={"role": "assistant", "content": ""})
        for piece in choices.pieces():
            yield _entry(piece, delta={"content": piece.text} if piece.text else {})

    return _events(_head("chatcmpl", "chat.completion.chunk", model), entries(), choices, asked)


def complete(catalog: Catalog, call: ApiCall) -> Document | Events:
    asked = CompletionRequest.of_body(call)
    given: Any = asked.prompt
    prompts = [given] if isinstance(given, str) or isinstance(given[0], int) else given
    model = catalog.find(asked.model)
    codec = _language_of(model, asked, len(prompts)).codec
    call.check_prompt(sum(map(len, prompts)), "prompt")
    ids = [codec.encode(prompt) if isinstance(prompt, str) else prompt for prompt in prompts]
    choices = _Choices(model, asked, ids, call, continues=True)
    echoes = [""] * choices.count
    if asked.echo:
        texts = (x if isinstance(x, str) else "".join(codec.stream().pieces(x)) for x in prompts)
        echoes = [text for text in texts for _ in range(asked.n)]
    head = _head("cmpl", "text_completion", model)
    if not asked.stream:
        answers = [_entry(x, text=echoes[x.choice] + x.text) for x in choices.whole()]
        return head | {"choices": answers, "usage": choices.usage()}

    def entries() -> Generator[Document, None, None]:
        yield from (_entry(_Piece(at, x), text=x) for at, x in enumerate(echoes) if x)
        yield from (_entry(piece, text=piece.text) for piece in choices.pieces())

    return _events(head, entries(), choices, asked)


def _language_of(model: ServedModel, asked: GenerationRequest, prompts: int) -> ServedGenerator:
    if model.language is None:
        raise model.cannot("generate text: it is no language model, or has no tokenizer.json")
    if prompts * asked.n > _MOST_CHOICES:
        raise too_large("the request is for over {} choices", _MOST_CHOICES, "limit", "n")
    return model.language


def _head(prefix: str, kind: str, model: ServedModel) -> Document:
    identity = f"{prefix}-{uuid4().hex}"
    return {"id": identity, "object": kind, "created": int(time()), "model": model.name}


def _entry(piece: _Piece, **content: object) -> Document:
    ending = {"logprobs": None, "finish_reason": piece.finish_reason}
    return {"index": piece.choice, **content, **ending}


def _events(
    head: Document,
    entries: Generator[Document, None, None],
    choices: _Choices,
    asked: GenerationRequest,
) -> Events:
    has_usage = asked.stream_options.include_usage
    with closing(entries):
        for entry in entries:
            yield head | {"choices": [entry]} | ({"usage": None} if has_usage else {})
    if has_usage:
        yield head | {"choices": [], "usage": choices.usage()}
    yield "[DONE]"
