"""Find a model's file, and the files that come with it, on the disk or on the hub.

The side files are read on demand and then kept. So a model on the hub downloads only what is used,
and a pickled pipeline can carry the same files in memory.
"""

import json
import os
import posixpath
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from ._hub import Repository, is_address
from ._reading import protect, protect_lazily, read_bytes
from .parsers import HOW_TO_EXPORT, weight_files
from .runtime.network import ModelError

_USUAL_FILES = "model.onnx", "onnx/model.onnx", "decoder_model_merged.onnx", "model.tflite"
_SUFFIXES = ".onnx", ".tflite"
_CHECKPOINTS = ".safetensors", ".gguf", ".bin", ".pt", ".pth"
_GENAI_SETTINGS = "genai_config.json"


class ModelFolder:
    """A model folder is located by its path, a model's file, or the hf:// address of either.

    Without a location, `contents` are all the files that there are.
    """

    def __init__(
        self, location: str | os.PathLike[str] | None, contents: Mapping[str, bytes] | None = None
    ) -> None:
        self._location = location
        self._repository = Repository(str(location)) if is_address(location) else None
        self._contents: dict[str, bytes | None] = dict(contents or {})

    @cached_property
    def model(self) -> Path:
        """Return the model's file. One on the hub is downloaded, with its weights."""
        assert self._location is not None
        if hub := self._repository:
            path, folder = hub.fetch(self._name_on_hub), posixpath.dirname(self._name_on_hub)
            for name in weight_files(path):
                hub.fetch(posixpath.normpath(posixpath.join(folder, name)))
        else:
            path = _on_disk(self._location)
        protect([path])
        protect_lazily(lambda: (path.parent / name for name in weight_files(path)))
        return path

    @cached_property
    def _name_on_hub(self) -> str:
        hub = self._repository
        assert hub
        if hub.path.endswith(_SUFFIXES):
            return hub.path
        if found := _usual_file(lambda name: hub.find(posixpath.join(hub.path, name))):
            return posixpath.join(hub.path, found)
        if hub.path and hub.find(hub.path):
            return hub.path
        raise ModelError(
            f"'{self._location}' has no model.onnx. Name the model's file, as in "
            f"hf://owner/repo/onnx/model.onnx, or {HOW_TO_EXPORT}"
        )

    def read(self, name: str) -> bytes | None:
        """Return a file beside the model or, as Optimum has it, beside its folder `onnx`."""
        if name not in self._contents:
            path = None if self._location is None else self._find(name)
            self._contents[name] = read_bytes(path) if path else None
        return self._contents[name]

    def _find(self, name: str) -> Path | None:
        hub = self._repository
        home = Path(self._name_on_hub if hub else self.model).parent
        for folder in (home, home.parent) if home.name == "onnx" else (home,):
            path = hub.find((folder / name).as_posix()) if hub else folder / name
            # A link whose file is gone is found, so that reading it reports that.
            if path and os.path.lexists(path):
                return path
        return None

    def substitute(self, name: str, path: Path) -> None:
        """Take a file that the user names instead of the folder's."""
        self._contents[name] = read_bytes(path / name if path.is_dir() else path)

    @property
    def contents(self) -> dict[str, bytes]:
        """Return the files that have been read, by name."""
        return {name: data for name, data in self._contents.copy().items() if data}


def parse_json(name: object, contents: bytes, kind: type) -> Any:
    try:
        parsed = json.loads(contents)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"cannot read '{name}': {error}") from None
    if not isinstance(parsed, kind):
        raise ModelError(f"'{name}' must hold a JSON {'object' if kind is dict else 'list'}")
    return parsed


def _on_disk(location: str | os.PathLike[str]) -> Path:
    path = Path(location).absolute()
    if not os.path.lexists(path):
        _refuse_address(str(location))
    if not os.path.isdir(path):
        return path
    if found := _usual_file(lambda name: path / name if (path / name).is_file() else None):
        return path / found
    files = sorted(x for folder in (path, path / "onnx") for x in folder.glob("[!.]*"))
    models = [file for file in files if file.suffix.lower() in _SUFFIXES]
    if len(models) == 1:
        return models[0]
    if models:
        names = ", ".join(f"'{file.relative_to(path)}'" for file in models[:8])
        raise ModelError(f"'{location}' has no model.onnx; name the model's file, among {names}")
    others = [f", only '{file.name}'" for file in files if file.suffix.lower() in _CHECKPOINTS]
    raise ModelError(
        f"'{location}' has no model.onnx{''.join(others[-1:])}; name the model's file, or "
        f"{HOW_TO_EXPORT}"
    )


def _refuse_address(text: str) -> None:
    """Explain a missing file whose name is rather an address."""
    if page := re.match(r"https?://(?:huggingface|hf)\.co/([^?#]+)", text):
        address = re.sub(r"/(?:blob|resolve|tree)/([^/]+)", r"@\1", page[1], count=1)
        raise ModelError(f"'{text}' is a web address; write hf://{address}")
    if re.match(r"https?://", text):
        raise ModelError(f"'{text}' is a web address; download the file, and give its path")
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", text) and not text.lower().endswith(_SUFFIXES):
        raise ModelError(f"there is no file '{text}'; for a model on the hub, write hf://{text}")


def _usual_file(find: Callable[[str], Path | None]) -> str | None:
    """Return the name of the model that a folder stands for."""
    path = find(_GENAI_SETTINGS)
    named = parse_json(path, read_bytes(path), dict) if path else None
    for key in ("model", "decoder", "filename"):
        named = named.get(key) if isinstance(named, dict) else None
    names = [named] if isinstance(named, str) and named == Path(named).name else _USUAL_FILES
    return next(filter(find, names), None)
