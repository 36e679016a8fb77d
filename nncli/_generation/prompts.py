"""Reads a file of prompts: a text on each line, or JSON Lines.

The file is read as it is needed, so its size does not matter. A bad line spoils only its own row.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from .._inputs.files import open_file
from .._writing.text import Document
from ..runtime.network import InputError

Messages: TypeAlias = list[dict[str, str]]

_JSON_SUFFIXES = ".jsonl", ".ndjson", ".json"
_ROW_KEYS = "line", "text", "tokens", "stopped_by", "prompt_tokens", "cached_tokens", "error"
_WANTED = 'a string, or an object with "prompt" or "messages"'


@dataclass(frozen=True)
class Prompt:
    """A prompt is one line of a file. `row` has its number and its fields, for the answer's row."""

    row: Document
    fault: str | None = None

    def content(self) -> str | Messages:
        """Return the text or the chat's messages, or raise the line's fault."""
        prompt, messages = self.row.get("prompt"), self.row.get("messages")
        if isinstance(prompt, str) and messages is None:
            return prompt
        if prompt is not None or not isinstance(messages, list) or not messages:
            raise InputError(self.fault or f"the line must be {_WANTED}")
        if not all(map(_is_message, messages)):
            raise InputError('each message must be an object whose "role" and "content" are text')
        return messages


def _is_message(message: Any) -> bool:
    keys = "role", "content"
    return isinstance(message, dict) and all(isinstance(message.get(key), str) for key in keys)


def prompts_in(path: Path) -> Iterator[Prompt]:
    """Yield a prompt for each line that is not blank."""
    is_json, count = path.suffix.lower() in _JSON_SUFFIXES, 0
    for number, line in enumerate(open_file(path).lines(), 1):
        if line.strip():
            count += 1
            # A pipe has no suffix to go by.
            is_json |= count == 1 and not path.suffix and line.lstrip().startswith("{")
            yield (
                _parsed(number, line)
                if is_json
                else Prompt({"line": number, "prompt": line.strip()})
            )
    if not count:
        raise InputError(f"'{path}' holds no prompt")


def _parsed(number: int, line: str) -> Prompt:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError) as error:
        return Prompt({"line": number}, f"the line is not JSON ({error}); it must be {_WANTED}")
    fields = value if isinstance(value, dict) else {"prompt": value}
    if taken := [key for key in fields if key in _ROW_KEYS]:
        return Prompt({"line": number}, f'the answer needs the key "{taken[0]}"; rename that field')
    return Prompt({"line": number} | fields)
