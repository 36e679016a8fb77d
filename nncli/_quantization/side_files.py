"""Works out which of a model's side files, such as its tokenizer, the new model needs copies of.

Copies serve other programs too, which a pointer in the model's metadata would not.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from .._model_folder import GENAI_SETTINGS, parse_json, side_folders
from .._reading import read_bytes
from ..runtime.network import InputError


def missing_side_files(contents: Mapping[str, bytes], target: Path) -> dict[Path, bytes]:
    """Return the files to write beside the target. Refuse if one would replace a different file."""
    missing = {}
    for name, data in contents.items():
        # A name can come from another side file, which is not trusted.
        if Path(name).is_absolute() or ".." in Path(name).parts:
            continue
        places = (folder / name for folder in side_folders(target.absolute().parent))
        found = next(filter(os.path.lexists, places), None)
        if name == GENAI_SETTINGS and found is None:
            missing[target.parent / name] = _naming(data, target.name)
        elif found is None:
            missing[target.parent / name] = data
        elif (there := read_bytes(found)) != data and not (
            name == GENAI_SETTINGS and _naming(there, "") == _naming(data, "")
        ):
            raise InputError(
                f"the new model needs its own '{name}', and '{found}' is a different file; write "
                "the model to another folder"
            )
    return missing


def _naming(settings: bytes, model: str) -> bytes:
    """Return ONNX Runtime GenAI's settings with another name for the model's file."""
    part = whole = parse_json(GENAI_SETTINGS, settings, dict)
    for key in ("model", "decoder"):
        part = part.get(key) if isinstance(part, dict) else None
    if isinstance(part, dict):
        part["filename"] = model
    return json.dumps(whole, indent=4).encode()
