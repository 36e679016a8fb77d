"""Loads a session's model as its options ask, with the weights that they supply.

An added initializer becomes external data that lies in memory. So the parser needs nothing new, and
protobuf's limit of 2 GiB does not apply to it.
"""

import json
import os
from pathlib import Path

import onnx
from onnx import numpy_helper

from .._api import IN_MEMORY, Network, load
from .._interfaces.internals import format_of, load_contents
from ..parsers.files import ModelFiles
from ..parsers.onnx.file import onnx_weight_files, read_outline, read_whole
from ..runtime.network import Array, Error
from ..runtime.network.errors import UnreadableError
from . import _environment, _errors
from ._options import WEIGHTS_FOLDER, ExecutionMode, GraphOptimizationLevel, SessionOptions

# A model's `ort_config` may set these options.
_CONFIGURABLE = {
    "enable_profiling": bool,
    "execution_mode": ExecutionMode,
    "graph_optimization_level": GraphOptimizationLevel,
    "inter_op_num_threads": int,
    "intra_op_num_threads": int,
}


def apply_model_config(source: str | bytes, options: SessionOptions) -> None:
    """Set the options that the model's metadata asks for, under the key `ort_config`."""
    path = Path(IN_MEMORY if isinstance(source, bytes) else source)
    try:
        metadata = read_outline(_files(source, path)).metadata_props
        config = json.loads(next((x.value for x in metadata if x.key == "ort_config"), "{}"))
        for name, value in config.get("session_options", {}).items():
            if name in _CONFIGURABLE:
                setattr(options, name, _CONFIGURABLE[name](value))
    except (Error, AttributeError, TypeError, ValueError) as error:
        raise _errors.Fail.of(f"cannot read the model's ort_config: {error}") from error


def _files(source: str | bytes, path: Path) -> ModelFiles:
    return ModelFiles(path, {path.name: source} if isinstance(source, bytes) else None)


def load_model(source: str | bytes, options: SessionOptions) -> Network:
    if isinstance(source, str) and not os.path.isfile(source):
        raise _errors.NoSuchFile.of(f"Load model from {source} failed. File doesn't exist")
    keywords = options._keywords()
    keywords.update(strict=False, seed=_environment.seed)
    folder = options._entries.get(WEIGHTS_FOLDER)
    try:
        if folder or options._initializers or options._weight_files:
            path = Path(folder or "", IN_MEMORY) if isinstance(source, bytes) else Path(source)
            contents = _contents(source, path, options)
            network = load_contents(
                path, contents, bool(folder) or isinstance(source, str), keywords
            )
        else:
            network = load(source, **keywords)
    except UnreadableError as error:
        raise _errors.InvalidProtobuf.of(error) from error
    except Error as error:
        raise _errors.translated(error) from error
    if format_of(network) != "onnx":
        raise _errors.InvalidProtobuf.of("the model is a TFLite file, not an ONNX one")
    return network


def _contents(source: str | bytes, path: Path, options: SessionOptions) -> dict[str, bytes]:
    """Return the model and the weight files that the options supply, by the model's names."""
    files = _files(source, path)
    contents = {
        name: options._weight_files[key]
        for name in onnx_weight_files(files)
        if (key := os.path.normpath(name)) in options._weight_files
    }
    if not options._initializers:
        return contents | {path.name: files.model.whole()}
    model = read_whole(files)
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    for name, (value, must_exist) in options._initializers.items():
        if name in tensors:
            contents |= _replace(tensors[name], value)
        elif must_exist:
            raise _errors.Fail.of(f"Failed to find existing initializer with name {name}.")
    return contents | {path.name: model.SerializeToString()}


def _replace(tensor: onnx.TensorProto, value: Array) -> dict[str, bytes]:
    """Give a tensor a new value, and return the file that it then refers to."""
    new = numpy_helper.from_array(value, tensor.name)
    if (new.data_type, new.dims) != (tensor.data_type, tensor.dims):
        raise _errors.Fail.of(f"the value for '{tensor.name}' differs from it in type or shape")
    if not new.HasField("raw_data"):
        tensor.CopyFrom(new)
        return {}
    location = f"<{tensor.name}>"
    tensor.CopyFrom(external_tensor(new, location, 0))
    return {location: new.raw_data}


def external_tensor(tensor: onnx.TensorProto, location: str, offset: int) -> onnx.TensorProto:
    """Return a tensor that finds this one's raw data in a file."""
    moved = onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
    moved.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {
        "location": location,
        "offset": offset,
        "length": len(tensor.raw_data),
    }.items():
        moved.external_data.add(key=key, value=str(value))
    return moved
