"""The files that come with a model: its settings and its tokenizer."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

from ._hub import fetch_beside, is_address, local_path, model_in, read_settings
from .runtime.network import ModelError


class ModelFolder:
    """From a folder, a model's file, or the hf:// address of either."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self._location = location

    @cached_property
    def _address(self) -> str | None:
        if not is_address(self._location):
            return None
        address = str(self._location).rstrip("/")
        is_file = address.endswith((".onnx", ".tflite"))
        return address if is_file else f"{address}/{model_in(address)}"

    @cached_property
    def model(self) -> Path:
        path = local_path(self._address or self._location)
        if path.is_dir():
            raise ModelError(f"'{self._location}' has no model.onnx; name the model's file")
        return path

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
        return dict(read_settings(path)) if (path := self.file(name)) else {}

    def listed(self, name: str) -> list[Any]:
        """The same, for a file that holds a list."""
        return list(read_settings(path, list)) if (path := self.file(name)) else []
