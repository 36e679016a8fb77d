"""Find a model's file, and the files that come with it, on the disk or on the hub.

The side files are read on demand and then kept. So a model on the hub downloads only what is used,
and a pickled pipeline can carry the same files in memory.

An encoder-decoder is several files. Its decoder counts as the model, and the others are found by
that one's name, so that they are of the same variant. A container, such as a ZIP, is searched
before the folder that it lies in.
"""

import json
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from ._hub import Repository, is_address
from ._reading import protect, protect_lazily, read_bytes
from .parsers import HOW_TO_EXPORT, weight_files
from .parsers.files import ModelFiles, split_path
from .parsers.magic import BUNDLE_SUFFIXES, CONTAINER_SUFFIXES, MODEL_SUFFIXES
from .runtime.network import InputError, ModelError

# These are Optimum's names for a model's file, the best first. A variant adds to them.
_MERGED, _WITH_PAST = "decoder_model_merged", "decoder_with_past_model"
_FIRST_DECODER = "decoder_model"
_STEMS = "model", _MERGED, _WITH_PAST, _FIRST_DECODER
_DECODER = re.compile(rf"({_MERGED}|{_WITH_PAST}|{_FIRST_DECODER})(_\w+)?\.onnx")
_SUFFIXES = *MODEL_SUFFIXES, *BUNDLE_SUFFIXES
_PACKED = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, CONTAINER_SUFFIXES))}))(?:/(.*))?")
_CHECKPOINTS = ".safetensors", ".gguf", ".bin", ".pt", ".pth"
GENAI_SETTINGS = "genai_config.json"


class ModelFolder:
    """A model folder is located by its path, a model's file, or the hf:// address of either.

    A `variant` is the end of the files' names, as in model_quantized.onnx. Without a location,
    `contents` are all the files that there are.
    """

    def __init__(
        self,
        location: str | os.PathLike[str] | None,
        contents: Mapping[str, bytes] | None = None,
        variant: str | None = None,
    ) -> None:
        self._location, self._variant = location, variant
        self._repository = Repository(str(location)) if is_address(location) else None
        self._contents: dict[str, bytes | None] = dict(contents or {})
        if variant is not None and not (isinstance(variant, str) and re.fullmatch(r"\w+", variant)):
            raise InputError(f"the variant must be a word, such as quantized, not {variant!r}")
        if variant and self.names_a_file:
            raise InputError(f"a variant is chosen among a folder's files, but '{location}' is one")

    @property
    def names_a_file(self) -> bool:
        """Return whether the location is one file, and not a folder or a repository."""
        if hub := self._repository:
            return hub.path.endswith(_SUFFIXES) or bool(_PACKED.fullmatch(hub.path))
        return self._location is not None and os.path.isfile(split_path(Path(self._location))[0])

    @cached_property
    def model(self) -> Path:
        """Return the model's file. One on the hub is downloaded, with its weights."""
        assert self._location is not None
        if self._repository:
            return self._with_weights(self._name_on_hub)
        return self._with_weights(_on_disk(self._location, self._variant))

    @cached_property
    def encoder(self) -> Path | None:
        """Return the encoder's file, if the model is the decoder of an encoder-decoder."""
        return self._other_part("encoder_model")

    @cached_property
    def first_decoder(self) -> Path | None:
        """Return the file for an answer's first token, if the model's is only for later ones."""
        if not self.model.name.startswith(_WITH_PAST):
            return None
        if (path := self._other_part(_FIRST_DECODER)) is None:
            raise ModelError(
                f"'{self.model}' needs the {_FIRST_DECODER}.onnx of its export beside it"
            )
        return path

    @property
    def is_encoder_decoder(self) -> bool:
        """Return whether this stands for all parts of one. A part that is named stands alone."""
        if self.names_a_file and not _PACKED.fullmatch(str(self._location)):
            return False
        is_named = _DECODER.fullmatch(Path(str(self._location)).name)
        return not is_named and self.encoder is not None

    @property
    def first_model(self) -> Path:
        """Return the file of the model that takes the user's data."""
        return self.encoder if self.encoder and self.is_encoder_decoder else self.model

    def _other_part(self, stem: str) -> Path | None:
        """Return another file of a decoder's export, of the same variant or else of none."""
        if self._location is None or not (decoder := _DECODER.fullmatch(self.model.name)):
            return None
        for name in dict.fromkeys([f"{stem}{decoder[2] or ''}.onnx", f"{stem}.onnx"]):
            if files := self._container:
                member = posixpath.join(posixpath.dirname(files.member), name)
                if member in files.members:
                    return split_path(self.model)[0] / member
            elif hub := self._repository:
                name_on_hub = posixpath.join(posixpath.dirname(self._name_on_hub), name)
                if hub.find(name_on_hub):
                    return self._with_weights(name_on_hub)
            elif os.path.lexists(path := self.model.with_name(name)):
                return self._with_weights(path)
        return None

    def _with_weights(self, file: Path | str) -> Path:
        """Return a model's file, given its path or its name on the hub, and protect its weights."""
        if isinstance(file, str) and (packed := _PACKED.fullmatch(file)):
            assert self._repository
            path = self._repository.fetch(packed[1]) / (packed[2] or "")
        elif isinstance(file, str):
            assert self._repository
            path = self._repository.fetch(file)
            for name in weight_files(path):
                beside = posixpath.join(posixpath.dirname(file), name)
                self._repository.fetch(posixpath.normpath(beside))
        else:
            path = file
        path = _packed_decoder(path) or path
        on_disk = split_path(path)[0]
        protect([on_disk])
        protect_lazily(lambda: (on_disk.parent / name for name in weight_files(path)))
        return path

    @cached_property
    def _container(self) -> ModelFiles | None:
        """Return the model's files, if it is packed. A plain one on the hub is not downloaded."""
        if self._repository and not _PACKED.fullmatch(self._repository.path):
            return None
        files = ModelFiles(self.model)
        return files if files.member else None

    @cached_property
    def _name_on_hub(self) -> str:
        hub = self._repository
        assert hub
        if self.names_a_file:
            return hub.path
        if found := _usual_file(lambda x: hub.find(posixpath.join(hub.path, x)), self._variant):
            return posixpath.join(hub.path, found)
        if self._variant:
            raise _no_variant(self._location, self._variant, hub.listing())
        if hub.path and hub.find(hub.path):
            return hub.path
        raise ModelError(
            f"'{self._location}' has no model.onnx. Name the model's file, as in "
            f"hf://owner/repo/onnx/model.onnx, or {HOW_TO_EXPORT}"
        )

    def read(self, name: str) -> bytes | None:
        """Return a file beside the model or, as Optimum has it, beside its folder `onnx`."""
        if name not in self._contents:
            self._contents[name] = None if self._location is None else self._read(name)
        return self._contents[name]

    def _read(self, name: str) -> bytes | None:
        if files := self._container:
            is_nested = Path(files.member).parent.name == "onnx"
            if stored := files.packed(name) or (files.packed(f"../{name}") if is_nested else None):
                return stored.whole()
        path = self._find(name)
        return read_bytes(path) if path else None

    def _find(self, name: str) -> Path | None:
        hub = self._repository
        if hub:
            packed = _PACKED.fullmatch(self._name_on_hub)
            home = Path(packed[1] if packed else self._name_on_hub).parent
        else:
            home = split_path(self.model)[0].parent
        for folder in side_folders(home):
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


def side_folders(home: Path) -> list[Path]:
    """Return where the side files of a model in this folder are looked for, in order."""
    return [home, home.parent] if home.name == "onnx" else [home]


def parse_json(name: object, contents: bytes, kind: type) -> Any:
    try:
        parsed = json.loads(contents)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"cannot read '{name}': {error}") from None
    if not isinstance(parsed, kind):
        raise ModelError(f"'{name}' must hold a JSON {'object' if kind is dict else 'list'}")
    return parsed


def _on_disk(location: str | os.PathLike[str], variant: str | None) -> Path:
    path = Path(location).absolute()
    if not os.path.lexists(split_path(path)[0]):
        _refuse_address(str(location))
    if not os.path.isdir(path):
        return path
    if found := _usual_file(lambda x: path / x if (path / x).is_file() else None, variant):
        return path / found
    files = sorted(x for folder in (path, path / "onnx") for x in folder.glob("[!.]*"))
    models = [file for file in files if file.suffix.lower() in _SUFFIXES]
    # A file of another kind is mostly a copy of the plain model beside it.
    models = [file for file in models if file.suffix.lower() in (".onnx", ".tflite")] or models
    names = [file.name for file in models]
    if variant:
        raise _no_variant(location, variant, names)
    if len(variants := _variants_among(names)) == 1 and any(map(_DECODER.fullmatch, names)):
        return _on_disk(location, variants[0])
    if len(models) == 1:
        return models[0]
    if models:
        shown = ", ".join(f"'{file.relative_to(path)}'" for file in models[:8])
        raise ModelError(f"'{location}' has no model.onnx; name the model's file, among {shown}")
    others = [f", only '{file.name}'" for file in files if file.suffix.lower() in _CHECKPOINTS]
    raise ModelError(
        f"'{location}' has no model.onnx{''.join(others[-1:])}; name the model's file, or "
        f"{HOW_TO_EXPORT}"
    )


def _packed_decoder(path: Path) -> Path | None:
    """Return the decoder's file, if this is an archive of one folder with an encoder-decoder."""
    if not (path.name.lower().endswith(CONTAINER_SUFFIXES) and path.is_file()):
        return None
    members = ModelFiles(path).choices
    folders = {posixpath.dirname(member) for member in members}
    names = {posixpath.basename(member): member for member in members}
    if len(folders) != 1 or not any(name.startswith("encoder_model") for name in names):
        return None
    variants = _variants_among(names)
    for ending in ["", *(f"_{one}" for one in variants if len(variants) == 1)]:
        for stem in (_MERGED, _WITH_PAST, _FIRST_DECODER):
            if member := names.get(f"{stem}{ending}.onnx"):
                return path / member
    return None


def _refuse_address(text: str) -> None:
    """Explain a missing file whose name is rather an address."""
    if page := re.match(r"https?://(?:huggingface|hf)\.co/([^?#]+)", text):
        address = re.sub(r"/(?:blob|resolve|tree)/([^/]+)", r"@\1", page[1], count=1)
        raise ModelError(f"'{text}' is a web address; write hf://{address}")
    if re.match(r"https?://", text):
        raise ModelError(f"'{text}' is a web address; download the file, and give its path")
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", text) and not text.lower().endswith(_SUFFIXES):
        raise ModelError(f"there is no file '{text}'; for a model on the hub, write hf://{text}")


def _variants_among(names: Iterable[str]) -> list[str]:
    pattern = rf"(?:onnx/)?(?:{'|'.join(_STEMS)})(?:_(\w+))?\.onnx"
    matches = filter(None, (re.fullmatch(pattern, name) for name in names))
    return sorted({match[1] for match in matches if match[1]})


def _no_variant(location: object, variant: str, names: Iterable[str]) -> ModelError:
    others = ", ".join(_variants_among(names))
    remedy = (
        f"choose from {others}, or leave the variant out" if others else "leave the variant out"
    )
    return ModelError(f"'{location}' has no model whose name ends in _{variant}.onnx; {remedy}")


def _usual_file(find: Callable[[str], Path | None], variant: str | None) -> str | None:
    """Return the name of the model that a folder stands for."""
    ending = f"_{variant}.onnx" if variant else ".onnx"
    usual = [f"{folder}{stem}{ending}" for stem in _STEMS for folder in ("", "onnx/")]
    if variant:
        return next(filter(find, usual), None)
    path = find(GENAI_SETTINGS)
    named = parse_json(path, read_bytes(path), dict) if path else None
    for key in ("model", "decoder", "filename"):
        named = named.get(key) if isinstance(named, dict) else None
    names = [named] if isinstance(named, str) and named == Path(named).name else []
    return next(filter(find, names or [*usual, "model.tflite"]), None)
