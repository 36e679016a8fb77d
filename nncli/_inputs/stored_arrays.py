"""Read arrays from .npy, .npz and ONNX's .pb files.

The files may be hostile, so a header's sizes are checked against the data and the limits before
anything is allocated, and pickles are refused.
"""

import io
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from .._reading import quietly
from ..runtime.network import Array, Error, InputError
from ..runtime.network.limits import check_limit
from .contents import Content


def read_npy(path: Path, contents: bytes) -> Array:
    with _reading(path, "a NumPy file"):
        return _array(io.BytesIO(contents), len(contents), f"'{path}'")


def read_npz(path: Path, contents: bytes) -> dict[str, Content]:
    import zipfile

    arrays: dict[str, Content] = {}
    with _reading(path, "a NumPy file"), zipfile.ZipFile(io.BytesIO(contents)) as archive:
        members = [one for one in archive.infolist() if one.filename.endswith(".npy")]
        if not members:
            raise ValueError("it is a zip archive without .npy files")
        check_limit("tensor_bytes", sum(one.file_size for one in members), f"unpacking '{path}'")
        for member in members:
            name = member.filename.removesuffix(".npy")
            # zipfile unpacks the other methods in one piece, whatever size the archive states.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError(f"'{name}' is not compressed as numpy.savez_compressed does it")
            with archive.open(member) as file:
                arrays[name] = _array(file, member.file_size, f"'{name}' in '{path}'")
    return arrays


def read_tensor_proto(path: Path, contents: bytes) -> tuple[str, Array]:
    import onnx.numpy_helper  # It is slow to import.

    with _reading(path, "an ONNX tensor"):
        tensor = onnx.TensorProto.FromString(contents)
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise ValueError("its data is in another file")
        _check_shape(tensor.dims, 8 * len(contents), f"'{path}'")  # No dtype is under one bit.
        return str(tensor.name), _valid(onnx.numpy_helper.to_array(tensor))


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        with quietly():
            yield
    except Error:
        raise
    except Exception as error:  # NumPy, zipfile, zlib, protobuf and onnx share no error type.
        cause = str(error).partition("\n")[0] or "it is damaged"
        raise InputError(f"cannot read '{path}' as {kind}: {cause}") from None


def _array(file: IO[bytes], size: int, where: str) -> Array:
    is_old = npy.read_magic(file) == (1, 0)
    if not is_old and int.from_bytes(file.read(4), "little") >= 2**16:
        raise ValueError("its header is too long")
    file.seek(npy.MAGIC_LEN)
    shape, _, dtype = (npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which could run code; save numbers or strings")
    if dtype.kind not in "biufcUS" or not dtype.itemsize:
        raise ValueError(f"it holds {dtype}, and not numbers or strings")
    _check_shape(shape, (size - file.tell()) // dtype.itemsize, where)
    file.seek(0)
    return _valid(npy.read_array(file, allow_pickle=False))


def _check_shape(shape: Sequence[int], room: int, where: str) -> None:
    check_limit("rank", len(shape), where)
    if min(shape, default=0) < 0 or prod(shape) > room:
        raise ValueError(f"its header says {list(shape)}, which its data does not fill")
    check_limit("tensor_bytes", prod(filter(None, shape)), where)  # An empty array may be vast.


def _valid(array: Array) -> Array:
    """Make sure that booleans and strings are valid, since NumPy takes any bytes for them."""
    if array.dtype.kind == "b":
        return np.asarray(array.view(np.uint8) != 0)
    if array.dtype.kind == "S":
        return np.asarray(np.char.decode(array, "utf-8"))
    if array.dtype.kind == "U":
        code_points = array.view(np.dtype((f"{array.dtype.str[0]}u4", array.itemsize // 4)))
        if code_points.max(initial=0) > sys.maxunicode:
            raise ValueError("its strings are damaged")
    return array
