"""Save tensors in the forms that `--input` and `--expect` read back exactly."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from .._inputs.names import member_names
from .._results import in_numpy_type
from .._writing.files import writing
from .._writing.text import json_line
from ..runtime.network import Array, InputError

HOLD_SEVERAL = (".json", ".npz")
SUFFIXES = (*HOLD_SEVERAL, ".npy", ".txt", ".csv", ".bin", ".wav")


def check_room(path: Path, suffix: str, names: Collection[str]) -> None:
    if suffix not in HOLD_SEVERAL and len(names) != 1:
        listed = ", ".join(f"'{name}'" for name in list(names)[:10])
        raise InputError(
            f"'{path}' can hold one tensor, and there are {len(names)} ({listed}); "
            f"pick one with --output NAME={path}, or save them all in .npz or .json"
        )


def save(path: Path, suffix: str, arrays: Mapping[str, Array]) -> None:
    with writing(path) as file:
        if suffix == ".npz":
            _write_npz(file, arrays)
        elif suffix == ".json":
            document = {name: in_numpy_type(array) for name, array in arrays.items()}
            file.write(json_line(document).encode())
        else:
            _write_one(file, suffix, *arrays.values())


def _write_npz(file: BinaryIO, arrays: Mapping[str, Array]) -> None:
    """Write an .npz file. numpy.savez takes names as keywords, so it fails for the name "file"."""
    import zipfile

    with zipfile.ZipFile(file, "w") as archive:
        for name, member in member_names(arrays).items():
            with archive.open(f"{member}.npy", "w", force_zip64=True) as stream:
                np.save(stream, in_numpy_type(arrays[name]), allow_pickle=False)


def _write_one(file: BinaryIO, suffix: str, stored: Array) -> None:
    array = in_numpy_type(stored)
    if suffix == ".npy":
        np.save(file, array, allow_pickle=False)
    elif array.dtype.kind not in "biuf":
        raise InputError(f"a {suffix} file holds only real numbers; use .npz or .npy")
    elif suffix == ".bin":
        file.write(stored.tobytes())
    elif array.size:
        cells = _as_text(array)
        separator = "," if suffix == ".csv" else " "
        for row in cells.reshape(-1, array.shape[-1] if array.ndim else 1).tolist():
            file.write(f"{separator.join(row)}\n".encode())


def _as_text(array: Array) -> Array:
    """Return the shortest text that gives each value back, even if first read as a float64."""
    if array.dtype.kind != "f":
        return (array.astype(np.uint8) if array.dtype.kind == "b" else array).astype(str)
    cells = array.astype("U32")
    misread = cells.astype(np.float64).astype(array.dtype) != array
    cells[misread] = array[misread].astype(np.float64).astype(str)
    return cells
