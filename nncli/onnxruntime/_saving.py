"""Writes the model that `optimized_model_filepath` asks for.

nncli's optimized graph has no ONNX form, so this is the session's model as it was given, with the
weights that the session uses. It does not refer to the original's files, so it may lie anywhere.
"""

from pathlib import Path

import onnx
from onnx import numpy_helper

from .._writing.files import writing
from ..parsers.files import ModelFiles
from ..parsers.onnx.file import LARGEST_FILE, is_ort_format, read_whole, tensors_in
from ..parsers.onnx.tensors import to_array
from ._errors import refuse
from ._loading import external_tensor
from ._options import SessionOptions

_FORMAT = "session.save_model_format"
_DATA_FILE = "session.optimized_model_external_initializers_file_name"
_LEAST_EXTERNAL = "session.optimized_model_external_initializers_min_size_in_bytes"


def save_model(files: ModelFiles, options: SessionOptions) -> None:
    path, entries = Path(options.optimized_model_filepath), options._entries
    if entries.get(_FORMAT, path.suffix[1:].upper()) != "ORT":
        contents = _as_onnx(files, path, entries)
    elif is_ort_format(files):
        contents = files.model.whole()
    else:
        refuse("writing the .ort format; give optimized_model_filepath a name that ends in .onnx")
    with writing(path) as file:
        file.write(contents)


def _as_onnx(files: ModelFiles, path: Path, entries: dict[str, str]) -> bytes:
    """Return the model's bytes. Write its weights beside it if that is asked for, or needed."""
    model = read_whole(files)
    tensors = list(tensors_in([model]))
    for tensor in tensors:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            tensor.CopyFrom(numpy_helper.from_array(to_array(tensor, files), tensor.name))
    location = entries.get(_DATA_FILE)
    if not location and sum(stored.size for stored in files.opened.values()) > LARGEST_FILE:
        location = f"{path.name}.data"
    if location:
        least, offset = max(int(entries.get(_LEAST_EXTERNAL, 1024)), 1), 0
        with writing(path.parent / location) as file:
            for tensor in tensors:
                if len(data := tensor.raw_data) >= least:
                    tensor.CopyFrom(external_tensor(tensor, location, offset))
                    offset += file.write(data + bytes(-len(data) % 64))
    return bytes(model.SerializeToString())
