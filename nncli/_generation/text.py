"""Between text and tokens: the model's tokenizer, and its chat template."""

import json
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

from .._inputs.tokenizer import NEEDS_EXTRA, checked_text, load_tokenizer
from .._model_folder import ModelFolder
from ..runtime.network import InputError, ModelError

# Unicode keeps these for a program's own use. They bracket a special token that a user has typed.
_OPEN, _CLOSE = "\ufdd0", "\ufdd1"


class Text:
    def __init__(self, folder: ModelFolder) -> None:
        path = folder.file("tokenizer.json")
        if path is None:
            raise ModelError(
                f"there is no tokenizer.json beside '{folder.model}'; copy the original's there"
            )
        self._tokenizer = load_tokenizer(path)
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._settings, self._source = folder.settings("tokenizer_config.json"), None
        if path := folder.file("chat_template.jinja"):
            self._source = path.read_text("utf-8-sig", errors="replace")
        elif isinstance(stated := self._settings.get("chat_template"), list):
            named = [
                one for one in stated if isinstance(one, dict) and one.get("name") == "default"
            ]
            self._source = named[0].get("template") if named else None
        else:
            self._source = stated

    @property
    def has_template(self) -> bool:
        return isinstance(self._source, str)

    @cached_property
    def _named_tokens(self) -> dict[str, str]:
        values = {
            key: value.get("content") if isinstance(value, dict) else value
            for key, value in self._settings.items()
            if key.endswith("_token")
        }
        return {key: value for key, value in values.items() if isinstance(value, str)}

    @property
    def end_tokens(self) -> list[int]:
        end = self._tokenizer.token_to_id(self._named_tokens.get("eos_token", ""))
        return [] if end is None else [end]

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self._tokenizer.encode(checked_text(text)).ids
        return ids

    def encode_chat(self, messages: list[dict[str, str]]) -> list[int]:
        """A special token within a message stays text, so that it cannot end the turn."""
        added = self._tokenizer.get_added_tokens_decoder().values()
        special = sorted((token.content for token in added if token.special), key=len, reverse=True)
        pattern = re.compile("|".join(map(re.escape, special)) or "(?!)")
        marked = [
            one
            | {
                "content": pattern.sub(
                    f"{_OPEN}\\g<0>{_CLOSE}",
                    re.sub(f"[{_OPEN}{_CLOSE}]", "", checked_text(one["content"])),
                )
            }
            for one in messages
        ]
        ids: list[int] = []
        for at, part in enumerate(re.split(f"[{_OPEN}{_CLOSE}]", self._rendered(marked))):
            self._tokenizer.encode_special_tokens = bool(at % 2)
            ids += self._tokenizer.encode(part, add_special_tokens=False).ids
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
            "messages": messages, "add_generation_prompt": True, "raise_exception": _refuse,
            "strftime_now": lambda form: datetime.now().strftime(form), **self._named_tokens,
        }  # fmt: skip
        # These tags mark the answers for training.
        source = re.sub(r"\{%(-?)\s*(?:end)?generation\s*(-?)%\}", r"{#\1 \2#}", str(self._source))
        try:
            return sandbox.from_string(source).render(values)
        except InputError:
            raise
        except Exception as error:  # it is the model's code, and may raise anything
            raise ModelError(f"the model's chat template failed: {error}") from None

    def stream(self, prompt: list[int], tokens: Iterable[int]) -> Iterator[str]:
        """Pieces of text. One comes as soon as its last character is whole."""
        from tokenizers.decoders import DecodeStream

        stream = DecodeStream(ids=prompt[-8:], skip_special_tokens=True)
        return filter(None, (stream.step(self._tokenizer, token) for token in tokens))


def _refuse(message: object) -> NoReturn:
    raise InputError(f"the model's chat template refuses this conversation: {message}")
