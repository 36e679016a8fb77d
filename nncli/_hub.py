"""Models on the Hugging Face Hub, named as hf://owner/repo[@revision]/file."""

import os
from pathlib import Path

from .parsers import weight_files
from .runtime.network import ModelError


def local_path(model: str | os.PathLike[str]) -> Path:
    """The model's file, which is downloaded into the hub's cache with its weights if need be."""
    if not (isinstance(model, str) and model.startswith("hf://")):
        return Path(model).absolute()
    try:
        from huggingface_hub import hf_hub_download, parse_hf_uri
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

    def fetch(file: str) -> Path:
        if ".." in Path(file).parts or Path(file).is_absolute():
            raise ModelError(f"'{file}' is outside the folder of '{model}'")
        try:
            return Path(
                hf_hub_download(address.id, file, repo_type=address.type, revision=address.revision)
            )
        except Exception as error:  # the hub's client and its HTTP library each have their own
            cause = " ".join(str(error).split())
            raise ModelError(f"cannot fetch '{file}' from {address.id}: {cause}") from None

    path = fetch(address.path_in_repo)
    for name in weight_files(path):
        fetch((Path(address.path_in_repo).parent / name).as_posix())
    return path
