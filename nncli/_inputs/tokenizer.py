"""A model's tokenizer.json, through the `tokenizers` package."""

import re
from pathlib import Path
from typing import Any

from ..runtime.network import InputError, ModelError

NEEDS_EXTRA = "text needs nncli's `text` extra: pip install jinja2 'tokenizers>=0.22,<1'"
NEEDS_TOKENIZER = "put the model's tokenizer.json beside it, or name that with --tokenizer"


def load_tokenizer(path: Path) -> Any:
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise ModelError(NEEDS_EXTRA) from None
    try:
        return Tokenizer.from_str(path.read_text("utf-8-sig"))
    except Exception as error:  # the library raises nothing narrower
        raise ModelError(f"cannot read '{path}': {error}") from None


def checked_text(text: str) -> str:
    if re.search("[\ud800-\udfff]", text):
        raise InputError("the text holds bytes that are not characters in this terminal's encoding")
    return text
