"""Tell what kind of data a file holds, and read the kinds that describe themselves.

The first bytes decide, since a pipe has no suffix and a file may have the wrong one. The suffix
counts for the kinds that have no magic number, such as raw bytes and protobuf.
"""

import os
import re
from pathlib import Path

import numpy as np

from .._reading import opened, read_bytes
from ..runtime.network import InputError
from .contents import HEAD_BYTES, Content, Drawn, Encoded, Listed
from .folders import test_data_files

_NPY_MAGIC = b"\x93NUMPY"
_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_RAW_SUFFIXES = (".bin", ".raw")
_TEXT_SUFFIXES = (".json", ".txt", ".csv", ".tsv")
_SOUND_MAGIC = rb"(?s).{8}WAVE|FORM.{4}AIF|fLaC[\x00\x80]"
_MEDIA_MAGIC = b"(?s)" + b"|".join(
    [
        rb"OggS\x00",
        rb"ID3[\x02-\x04]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",  # MP3, with tags and without.
        rb"\xff[\xf1\xf9]|#!AMR|caff\x00",  # AAC, AMR and Apple's CAF.
        rb"\x00.{3}(ftyp(?!avi[fs]|hei[cx]|mif1)|moov|mdat|wide)",  # MP4, M4A and QuickTime.
        rb"\x1a\x45\xdf\xa3",  # Matroska and WebM.
        rb"RIFF.{4}AVI |FLV\x01|\x30\x26\xb2\x75",  # AVI, Flash and Windows Media.
        rb"\x00\x00\x01\xba|(.{4})?G\x40[\x00\x11]",  # MPEG's program and transport streams.
    ]
)
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?inf|nan|true|false"
_KINDS = "an image, a sound, a video, .npy, .npz, .pb, JSON, text, or raw bytes named .bin or .raw"


def read_file(path: Path, role: str = "input") -> Content | dict[str, Content]:
    """Return one tensor's data, or several by name. The file may be a pipe.

    Of a folder in ONNX's test layout, `role` picks the input or the output files.
    """
    if members := test_data_files(path, role):
        from .stored_arrays import read_tensor_proto

        # They are in the model's order, whatever names they hold, as numpy.savez's arrays are.
        arrays = (read_tensor_proto(file, read_bytes(file))[1] for file in members)
        return {f"arr_{index}": array for index, array in enumerate(arrays)}
    if not os.path.lexists(path) and (typed := _typed_values(path)) is not None:
        return typed
    return identify(open_file(path))


def identify(file: Encoded) -> Content | dict[str, Content]:
    """Return a file's data. If the file is whole in memory, its path is only a name."""
    path, suffix = file.path, file.path.suffix.lower()
    if suffix in _RAW_SUFFIXES:
        return file._replace(kind="raw")
    if file.head.startswith((_NPY_MAGIC, *_ZIP_MAGIC)):
        from .stored_arrays import read_npy, read_npz

        return (read_npy if file.head.startswith(_NPY_MAGIC) else read_npz)(path, file.read())
    if re.match(_SOUND_MAGIC, file.head):
        return file._replace(kind="sound")
    if re.match(_MEDIA_MAGIC, file.head):
        return file._replace(kind="media")
    if suffix == ".pb":
        from .stored_arrays import read_tensor_proto

        return dict([read_tensor_proto(path, file.read())])
    if suffix not in _TEXT_SUFFIXES:
        from .pictures import is_image

        if is_image(file):
            return file._replace(kind="image")
    return _text(file)


def open_file(path: Path) -> Encoded:
    """Read the start of a regular file, or the whole of a pipe, which cannot be read twice."""
    if not os.path.isfile(path) or not os.path.getsize(path):
        return Encoded("text", path, read_bytes(path), is_whole=True)
    with opened(path) as file:
        head = file.read(HEAD_BYTES)
    return Encoded("text", path, head, is_whole=len(head) < HEAD_BYTES)


def _typed_values(path: Path) -> Content | dict[str, Content] | None:
    """Read numbers, a JSON list or the word "random", typed where a file's name would be."""
    text = str(path).strip()
    if text == "random":
        return Drawn()
    if text.startswith("[") and text.endswith("]"):
        from .json_arrays import read_json

        return read_json(path, text)
    cells = re.split(r"\s*,\s*|\s+", text)
    if all(re.fullmatch(_NUMBER, cell, re.IGNORECASE) for cell in cells):
        from .numbers import as_number

        return Listed(np.array(list(map(as_number, cells))))
    return None


def _text(file: Encoded) -> Content | dict[str, Content]:
    try:
        start = file.start()
        if "\0" in start:
            raise InputError(f"'{file.path}' is not text")
    except InputError as error:
        raise InputError(f"{error}, and nncli reads {_KINDS}") from None
    is_named_json = file.path.suffix.lower() == ".json"
    if is_named_json or start.lstrip().startswith(("[", "{")):
        from .json_arrays import NotJsonError, read_json

        try:
            return read_json(file.path, file.text())
        except NotJsonError:
            if is_named_json:  # Any other file may be as NumPy prints or as C declares.
                raise
    return file
