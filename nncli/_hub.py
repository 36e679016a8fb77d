"""Finds a model's file: in a folder, or on Hugging Face, as hf://owner/repo[@revision]/file."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .parsers import weight_files
from .runtime.network import ModelError

_USUAL_FILES = "model.onnx", "onnx/model.onnx", "decoder_model_merged.onnx", "model.tflite"
_GENAI_SETTINGS = "genai_config.json"


def is_address(model: object) -> bool:
    return isinstance(model, str) and model.startswith("hf://")


def local_path(model: str | os.PathLike[str]) -> Path:
    """The model's file, which is downloaded into the hub's cache with its weights if need be.

    A language model's folder stands for the model in it.
    """
    if is_address(model):
        path = _fetch(str(model))
        assert path
        for name in weight_files(path):
            _fetch(str(model), name)
        return path
    path = Path(model).absolute()
    if not os.path.isdir(path):
        return path
    found = _first_of(lambda name: path / name if (path / name).is_file() else None)
    return path / found if found else path


def model_in(address: str) -> str:
    """The name of the model's file, within a repository or a folder of one."""
    found = _first_of(lambda name: fetch_beside(f"{address}/{_GENAI_SETTINGS}", name))
    if found is None:
        raise ModelError(f"'{address}' has no model.onnx; name the model's file, or export one")
    return found


def _first_of(find: Callable[[str], Path | None]) -> str | None:
    named: Any = read_settings(path) if (path := find(_GENAI_SETTINGS)) else None
    for key in ("model", "decoder", "filename"):
        named = named.get(key) if isinstance(named, dict) else None
    names = [named] if isinstance(named, str) and named == Path(named).name else _USUAL_FILES
    return next(filter(find, names), None)


def read_settings(path: Path, kind: type = dict) -> Any:
    try:
        settings = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise ModelError(f"cannot read '{path}': {error}") from None
    if not isinstance(settings, kind):
        raise ModelError(f"'{path}' must hold a JSON {'object' if kind is dict else 'list'}")
    return settings


def fetch_beside(address: str, name: str) -> Path | None:
    """A file that may be missing. Its name may start with ../ where the address has a folder."""
    while name.startswith("../"):
        address, name = address.rpartition("/")[0], name.removeprefix("../")
    return _fetch(address, name, may_be_missing=True)


def _fetch(model: str, beside: str | None = None, may_be_missing: bool = False) -> Path | None:
    try:
        from huggingface_hub import hf_hub_download, parse_hf_uri
        from huggingface_hub.errors import EntryNotFoundError
    except ImportError:
        raise ModelError(
            "hf:// needs a package: pip install huggingface_hub, 2.0 or newer"
        ) from None
    wanted = f"'{model}' must name a file, as in hf://owner/repo/model.onnx"
    try:
        address = parse_hf_uri(model)
    except ValueError as error:
        raise ModelError(f"{wanted}: {error}") from None
    if not address.path_in_repo or address.is_bucket:
        raise ModelError(wanted)
    file = Path(address.path_in_repo)
    file = file if beside is None else file.parent / beside
    name = file.as_posix()
    if ".." in file.parts or file.is_absolute():
        raise ModelError(f"'{name}' is outside the folder of '{model}'")
    try:
        return Path(
            hf_hub_download(address.id, name, repo_type=address.type, revision=address.revision)
        )
    except Exception as error:  # the hub's client and its HTTP library each have their own
        if may_be_missing and isinstance(error, EntryNotFoundError):
            return None
        cause = " ".join(str(error).split())
        raise ModelError(f"cannot fetch '{name}' from {address.id}: {cause}") from None
