"""Read what a language model's files say about generating: context, stop tokens and template.

ONNX Runtime GenAI and transformers keep these in different files and keys, so all are searched.
"""

from typing import NamedTuple

from .._model_folder import ModelFolder
from .facts import read_settings
from .texts import Limit, stated_limit
from .tokenizer import named_tokens

_FILES = "genai_config.json", "generation_config.json", "config.json"
_CONTEXT_KEYS = "context_length", "max_position_embeddings", "n_positions", "max_seq_len"


class Generation(NamedTuple):
    context: Limit | None
    # Each token that ends an answer has the file that says so.
    stop_tokens: dict[int, str]


class Chat(NamedTuple):
    template: str | None
    source: str
    named_tokens: dict[str, str]


def read_generation(folder: ModelFolder) -> Generation:
    files = [read_settings(folder, name) for name in _FILES]
    parts = [part for one in files for part in (one, one.part("model"), one.part("text_config"))]
    limits = (stated_limit(part, key) for part in parts for key in _CONTEXT_KEYS)
    stops: dict[int, str] = {}
    for part in parts:
        ends = part.values.get("eos_token_id")
        for token in ends if isinstance(ends, list) else [ends]:
            if isinstance(token, int):
                stops.setdefault(token, part.source)
    return Generation(next(filter(None, limits), None), stops)


def read_chat(folder: ModelFolder) -> Chat:
    settings = read_settings(folder, "tokenizer_config.json")
    tokens = named_tokens(settings)
    if contents := folder.read("chat_template.jinja"):
        return Chat(contents.decode("utf-8-sig", "replace"), "chat_template.jinja", tokens)
    stated = settings.values.get("chat_template")
    if isinstance(stated, list):
        named = (one for one in stated if isinstance(one, dict) and one.get("name") == "default")
        stated = next(named, {}).get("template")
    return Chat(stated if isinstance(stated, str) else None, settings.source, tokens)
