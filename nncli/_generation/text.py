"""Converts between text and tokens, with the model's tokenizer and chat template.

The template is code that comes with the model, so it runs in Jinja's sandbox.
"""

import json
import re
from collections.abc import Collection, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

from .._card.generation import read_chat, read_stop_strings
from .._card.tokenizer import NEEDS_EXTRA, load_tokenizer, special_tokens, tidies_spaces
from .._inputs.tokens import checked_text, encode, enough_of
from .._model_folder import ModelFolder
from ..runtime.host.locks import Lock
from ..runtime.network import Error, InputError, ModelError
from .text_stream import TextStream

# Unicode keeps these for a program's own use. They bracket a special token that a user has typed.
_OPEN, _CLOSE = "\ufdd0", "\ufdd1"
_LOOSE_SPACES = r" (?=[.?!,]|' |n't|'m|'s|'ve|'re)|(?<= ') "


class TextCodec:
    """A text codec has one model's tokenizer and chat template. Threads may share it."""

    def __init__(self, folder: ModelFolder, context_length: int | None) -> None:
        if folder.read("tokenizer.json") is None:
            raise ModelError(
                f"there is no tokenizer.json beside '{folder.model}'; copy the original's there"
            )
        self._tokenizer, self._room = load_tokenizer(folder, "tokenizer.json"), context_length
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._source, self._named_tokens = read_chat(folder).template, special_tokens(folder)
        self._is_tidied = tidies_spaces(folder)
        # These end an answer, by the model's files.
        self.stop_strings = read_stop_strings(folder)
        added = self._tokenizer.get_added_tokens_decoder()
        self._special = {index: token.content for index, token in added.items() if token.special}
        # Whether special tokens are recognized is a setting of the tokenizer, and not of a call.
        self._encoding = Lock()

    @property
    def has_template(self) -> bool:
        return self._source is not None

    @property
    def end_tokens(self) -> list[int]:
        end = self._tokenizer.token_to_id(self._named_tokens.get("eos_token", ""))
        return [] if end is None else [end]

    def token_named(self, name: str) -> int:
        if (token := self._tokenizer.token_to_id(checked_text(name))) is None:
            raise InputError(f"the model's tokenizer has no token '{name}'")
        return int(token)

    def encode(self, text: str) -> list[int]:
        return self._encode(text, add_special_tokens=True, is_literal=False)

    def _encode(self, text: str, add_special_tokens: bool, is_literal: bool) -> list[int]:
        with self._encoding.mutex:
            self._tokenizer.encode_special_tokens = is_literal
            if len(enough_of(self._tokenizer, text, self._room)) < len(text):
                raise InputError(
                    f"the prompt has {len(text):,} characters, which is far past the context "
                    f"length of {self._room:,} tokens"
                )
            return list(encode(self._tokenizer, text, add_special_tokens=add_special_tokens).ids)

    def encode_chat(self, messages: list[dict[str, str]]) -> list[int]:
        """Return a chat's tokens. A special token in a message stays text, so it ends no turn."""
        special = sorted(self._special.values(), key=len, reverse=True)
        pattern = re.compile("|".join(map(re.escape, special)) or "(?!)")

        def bracketed(content: str) -> str:
            plain = re.sub(f"[{_OPEN}{_CLOSE}]", "", checked_text(content))
            return pattern.sub(f"{_OPEN}\\g<0>{_CLOSE}", plain)

        marked = [message | {"content": bracketed(message["content"])} for message in messages]
        ids: list[int] = []
        for at, part in enumerate(re.split(f"[{_OPEN}{_CLOSE}]", self._rendered(marked))):
            ids += self._encode(part, add_special_tokens=False, is_literal=bool(at % 2))
        return ids

    @cached_property
    def _template(self) -> Any:
        try:
            from jinja2.sandbox import ImmutableSandboxedEnvironment
        except ImportError:
            raise ModelError(NEEDS_EXTRA) from None
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = lambda value, ensure_ascii=False, **style: json.dumps(
            value, ensure_ascii=ensure_ascii, **style
        )
        # These tags mark the answers for training.
        source = re.sub(r"\{%(-?)\s*(?:end)?generation\s*(-?)%\}", r"{#\1 \2#}", str(self._source))
        return sandbox.from_string(source)

    def _rendered(self, messages: list[dict[str, str]]) -> str:
        """Render the template with the names that transformers gives it."""
        values: dict[str, Any] = {
            "messages": messages,
            "tools": None,
            "documents": None,
            "add_generation_prompt": True,
            "raise_exception": _refuse,
            "strftime_now": lambda form: datetime.now().strftime(form),
        }
        try:
            return str(self._template.render(self._named_tokens | values))
        except Error:
            raise
        except Exception as error:  # It is the model's code, and may raise anything.
            raise ModelError(f"the model's chat template failed: {error}") from None

    def decode(self, tokens: Sequence[int]) -> str:
        """Return a whole text, tidied as transformers does where the settings ask for that."""
        text: str = self._tokenizer.decode(tokens)
        return re.sub(_LOOSE_SPACES, "", text) if self._is_tidied else text

    def stream(self, prompt: Sequence[int] = (), stop_strings: Collection[str] = ()) -> TextStream:
        """Start the text that continues a prompt. Without a prompt, it has no leading space."""
        return TextStream(self._tokenizer, self._special, prompt, stop_strings)


def _refuse(message: object) -> NoReturn:
    raise InputError(f"the model's chat template refuses this conversation: {message}")
