"""Converts between text and tokens, with the model's tokenizer and chat template.

The template is code that comes with the model, so it runs in Jinja's sandbox.
"""

import json
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, NoReturn

from .._card.generation import read_chat
from .._card.tokenizer import NEEDS_EXTRA, load_tokenizer
from .._inputs.tokens import checked_text, encode, enough_of
from .._model_folder import ModelFolder
from ..runtime.network import InputError, ModelError

# Unicode keeps these for a program's own use. They bracket a special token that a user has typed.
_OPEN, _CLOSE = "\ufdd0", "\ufdd1"


class TextCodec:
    def __init__(self, folder: ModelFolder, context_length: int | None) -> None:
        if folder.read("tokenizer.json") is None:
            raise ModelError(
                f"there is no tokenizer.json beside '{folder.model}'; copy the original's there"
            )
        self._tokenizer, self._room = load_tokenizer(folder, "tokenizer.json"), context_length
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._source, _, self._named_tokens = read_chat(folder)

    @property
    def has_template(self) -> bool:
        return self._source is not None

    @property
    def end_tokens(self) -> list[int]:
        end = self._tokenizer.token_to_id(self._named_tokens.get("eos_token", ""))
        return [] if end is None else [end]

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        if len(enough_of(self._tokenizer, text, self._room)) < len(text):
            raise InputError(
                f"the prompt has {len(text):,} characters, which is far past the context length "
                f"of {self._room:,} tokens"
            )
        ids: list[int] = encode(self._tokenizer, text, add_special_tokens=add_special_tokens).ids
        return ids

    def encode_chat(self, messages: list[dict[str, str]]) -> list[int]:
        """Return a chat's tokens. A special token in a message stays text, so it ends no turn."""
        added = self._tokenizer.get_added_tokens_decoder().values()
        special = sorted((token.content for token in added if token.special), key=len, reverse=True)
        pattern = re.compile("|".join(map(re.escape, special)) or "(?!)")

        def bracketed(content: str) -> str:
            plain = re.sub(f"[{_OPEN}{_CLOSE}]", "", checked_text(content))
            return pattern.sub(f"{_OPEN}\\g<0>{_CLOSE}", plain)

        marked = [message | {"content": bracketed(message["content"])} for message in messages]
        ids: list[int] = []
        for at, part in enumerate(re.split(f"[{_OPEN}{_CLOSE}]", self._rendered(marked))):
            self._tokenizer.encode_special_tokens = bool(at % 2)
            ids += self.encode(part, add_special_tokens=False)
        return ids

    def _rendered(self, messages: list[dict[str, str]]) -> str:
        try:
            from jinja2.sandbox import ImmutableSandboxedEnvironment
        except ImportError:
            raise ModelError(NEEDS_EXTRA) from None
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = lambda value, **style: json.dumps(
            value, **{"ensure_ascii": False} | style
        )
        values: dict[str, Any] = {
            "messages": messages,
            "add_generation_prompt": True,
            "raise_exception": _refuse,
            "strftime_now": lambda form: datetime.now().strftime(form),
            **self._named_tokens,
        }
        # These tags mark the answers for training.
        source = re.sub(r"\{%(-?)\s*(?:end)?generation\s*(-?)%\}", r"{#\1 \2#}", str(self._source))
        try:
            return sandbox.from_string(source).render(values)
        except InputError:
            raise
        except Exception as error:  # It is the model's code, and may raise anything.
            raise ModelError(f"the model's chat template failed: {error}") from None

    def stream(self, prompt: list[int], tokens: Iterable[int]) -> Iterator[str]:
        """Yield pieces of text, each as soon as its last character is whole."""
        from tokenizers.decoders import DecodeStream

        stream = DecodeStream(ids=prompt[-8:], skip_special_tokens=True)
        return filter(None, (stream.step(self._tokenizer, token) for token in tokens))


def _refuse(message: object) -> NoReturn:
    raise InputError(f"the model's chat template refuses this conversation: {message}")
