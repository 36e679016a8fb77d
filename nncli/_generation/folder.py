"""A language model's files: the network, and the settings and tokenizer beside it."""

import os
from pathlib import Path
from typing import Any

from .._hub import fetch_beside, is_address, local_path, model_in, read_settings
from ..runtime.network import ModelError

_CONTEXT_KEYS = "context_length", "max_position_embeddings", "n_positions", "max_seq_len"


class Folder:
    """From a folder, a model's file, or the hf:// address of either."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self._address = str(location).rstrip("/") if is_address(location) else None
        if self._address and not self._address.endswith((".onnx", ".tflite")):
            self._address += "/" + model_in(self._address)
        self.model = local_path(self._address or location)
        if self.model.is_dir():
            raise ModelError(f"'{location}' has no model.onnx; name the model's file")

    def file(self, name: str) -> Path | None:
        """Beside the model or, as Optimum has it, beside the model's folder `onnx`."""
        for place in [name, *[f"../{name}"] * (self.model.parent.name == "onnx")]:
            path = (
                fetch_beside(self._address, place) if self._address else self.model.parent / place
            )
            if path and path.is_file():
                return path
        return None

    def settings(self, name: str) -> dict[str, Any]:
        """Empty if there is no such file."""
        path = self.file(name)
        return read_settings(path) if path else {}

    def limits(self) -> tuple[int | None, tuple[int, ...]]:
        """The context length, and the tokens that end an answer."""
        sources = [
            self.settings(name)
            for name in ("genai_config.json", "generation_config.json", "config.json")
        ]
        sources = [
            part
            for one in sources
            for part in (one, one.get("model"), one.get("text_config"))
            if isinstance(part, dict)
        ]
        lengths = (source.get(key) for source in sources for key in _CONTEXT_KEYS)
        ends = (source.get("eos_token_id") for source in sources)
        tokens = (token for end in ends for token in (end if isinstance(end, list) else [end]))
        length = next((n for n in lengths if isinstance(n, int) and n > 0), None)
        return length, tuple(dict.fromkeys(token for token in tokens if isinstance(token, int)))
