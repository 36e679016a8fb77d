"""Tells what kind of data a file holds, and reads the kinds that describe themselves."""

import os
import re
from pathlib import Path

import numpy as np

from ..runtime.network import InputError
from .contents import Content, Encoded, Flat, decode, read_bytes
from .folders import test_data_files

_NPY_MAGIC = b"\x93NUMPY"
_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_RAW_SUFFIXES = (".bin", ".raw")
_TEXT_SUFFIXES = (".json", ".txt", ".csv", ".tsv")
# WAV, AIFF, FLAC, Ogg, MP3 with tags and without; then M4A and AAC, to be refused as sounds.
_SOUND_MAGIC = (
    rb"(?s).{8}WAVE|FORM.{4}AIF|fLaC[\x00\x80]|OggS\x00|ID3[\x02-\x04]"
    rb"|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]|.{4}ftyp(M4A|mp4|isom|3gp)|\xff[\xf1\xf9]"
)
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?inf|nan|true|false"
_KINDS = "an image, a sound, .npy, .npz, .pb, JSON, text, or raw bytes named .bin or .raw"


def read_file(path: Path, role: str = "input") -> Content | dict[str, Content]:
    """One tensor's data, or several by name. The file is read once, so it may be a pipe.

    Of a folder in ONNX's test layout, `role` picks the input or the output files.
    """
    if members := test_data_files(path, role):
        from .stored_arrays import read_tensor_proto

        # They are in the model's order, whatever names they hold, as numpy.savez's arrays are.
        arrays = (read_tensor_proto(file, read_bytes(file))[1] for file in members)
        return {f"arr_{index}": array for index, array in enumerate(arrays)}
    if not os.path.lexists(path) and (typed := _typed_values(path)) is not None:
        return typed
    contents, suffix = read_bytes(path), path.suffix.lower()
    if suffix in _RAW_SUFFIXES:
        return Encoded("raw", contents)
    if contents.startswith((_NPY_MAGIC, *_ZIP_MAGIC)):
        from .stored_arrays import read_npy, read_npz

        return (read_npy if contents.startswith(_NPY_MAGIC) else read_npz)(path, contents)
    if re.match(_SOUND_MAGIC, contents):
        return Encoded("sound", contents)
    if suffix == ".pb":
        from .stored_arrays import read_tensor_proto

        return dict([read_tensor_proto(path, contents)])
    if suffix not in _TEXT_SUFFIXES:
        from .pictures import is_image

        if is_image(contents):
            return Encoded("image", contents)
    return _text(path, contents)


def _typed_values(path: Path) -> Content | dict[str, Content] | None:
    """Numbers or a JSON list, typed where a file's name would be."""
    text = str(path).strip()
    if text.startswith("[") and text.endswith("]"):
        from .json_arrays import read_json

        return read_json(path, text)
    cells = re.split(r"\s*,\s*|\s+", text)
    if all(re.fullmatch(_NUMBER, cell, re.IGNORECASE) for cell in cells):
        from .numbers import as_number

        return Flat(np.array(list(map(as_number, cells))))
    return None


def _text(path: Path, contents: bytes) -> Content | dict[str, Content]:
    try:
        text = decode(path, contents)
        if "\0" in text:
            raise InputError(f"'{path}' is not text")
    except InputError as error:
        raise InputError(f"{error}, and nncli reads {_KINDS}") from None
    is_named_json = path.suffix.lower() == ".json"
    if is_named_json or text.lstrip().startswith(("[", "{")):
        from .json_arrays import NotJsonError, read_json

        try:
            return read_json(path, text)
        except NotJsonError:
            if is_named_json:  # otherwise, it may be as NumPy prints or as C declares
                raise
    return Encoded("text", contents)
