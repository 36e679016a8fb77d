"""Converts ONNX's types and stored tensors to NumPy's.

Sizes and offsets are checked first, because the file is not trusted. Raw data is viewed where it
lies, unless it is packed or not aligned.
"""

from functools import cache
from math import prod

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ...runtime.network import Array, DType, Symbol, TensorInfo, check_limit
from ...runtime.network.allocation import check_array
from ...runtime.network.errors import LayerError, ModelError, require
from ..expansion import check_constant
from ..files import ModelFiles

# These dtypes take less than a byte. The file packs them, and NumPy does not.
_PACKED = ("int2", "int4", "uint2", "uint4", "float4", "float6")


def check_names(*names: str | bytes) -> None:
    """Refuse a name that is not UTF-8, for which protobuf hands over bytes."""
    for name in names:
        if isinstance(name, bytes):
            raise ModelError(f"the model is damaged: the name {name!r} is not text")


def as_text(value: str | bytes) -> str:
    """Return a string that only describes the model, and so need not be valid UTF-8."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value


@cache
def _is_packed(dtype: DType) -> bool:
    return dtype.name.startswith(_PACKED)


@cache
def to_dtype(code: int) -> DType:
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise LayerError(f"{code} is not the number of a tensor type") from None


def to_info(declared: onnx.TypeProto) -> TensorInfo:
    """Return a declared type, with a new Symbol for each free size.

    Sizes of one name often differ in real files, so a name does not make them equal.
    """
    match declared.WhichOneof("value"):
        case "optional_type":
            return to_info(declared.optional_type.elem_type)
        case "sequence_type":
            return TensorInfo(to_info(declared.sequence_type.elem_type).dtype, None, sequence=True)
        case "tensor_type":
            tensor = declared.tensor_type
            check_limit("rank", len(tensor.shape.dim), "a declared type")
            shape = tuple(map(_to_size, tensor.shape.dim)) if tensor.HasField("shape") else None
            return TensorInfo(to_dtype(tensor.elem_type), shape)
        case "map_type":  # A map is an object scalar that holds a dict.
            values = to_info(declared.map_type.value_type).dtype
            return TensorInfo(np.dtype(object, metadata={"values": values}), ())
    raise LayerError("it is not a tensor, a sequence, a map or an optional")


def map_value_type(dtype: DType) -> DType:
    if dtype.metadata is None:
        raise LayerError("it needs one of the model's inputs that is a map")
    values: DType = dtype.metadata["values"]
    return values


def _to_size(dimension: onnx.TensorShapeProto.Dimension) -> int | Symbol:
    if dimension.HasField("dim_value") and dimension.dim_value >= 0:
        return int(dimension.dim_value)
    check_names(dimension.dim_param)
    return Symbol(dimension.dim_param or "?")


def to_type(info: TensorInfo) -> onnx.TypeProto:
    shape = None if info.shape is None else [n if isinstance(n, int) else None for n in info.shape]
    tensor = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(info.dtype), shape)
    return helper.make_sequence_type_proto(tensor) if info.sequence else tensor


def to_array(tensor: onnx.TensorProto, model: ModelFiles, raw: Array | None = None) -> Array:
    """Return a tensor's value. If `raw` is given, it stands in for the tensor's raw data."""
    try:
        dtype, shape = to_dtype(tensor.data_type), tuple(tensor.dims[:])
        require(min(shape, default=0) >= 0, "a size is negative")
        check_limit("rank", len(shape), f"the tensor '{tensor.name}'")
        count = prod(shape)
        if not count:  # The other sizes cost the file nothing, so they could be huge.
            check_array(shape, np.uint8, f"the tensor '{tensor.name}'")
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raw = _external(tensor, model, count * dtype.itemsize)
        elif raw is None and tensor.HasField("raw_data") and not _is_packed(dtype):
            raw = np.frombuffer(tensor.raw_data, np.uint8)
        if raw is None:
            return _decoded(tensor)
        if _is_packed(dtype):
            model.count_decoding(tensor.name, raw.size, count)
            stored = {"data_type": tensor.data_type, "dims": tensor.dims, "raw_data": raw.tobytes()}
            return _decoded(onnx.TensorProto(**stored))
        require(not dtype.hasobject, "strings cannot be raw data")
        needed = count * dtype.itemsize
        require(raw.size == needed, f"it has {raw.size} bytes where its shape needs {needed}")
    except LayerError as error:
        raise ModelError(f"the tensor '{tensor.name}' cannot be read: {error}") from None
    array = raw.view(dtype).reshape(shape)
    if array.flags.aligned:
        return array
    model.count_decoding(tensor.name, raw.size, raw.size)
    return array.copy()


def _decoded(tensor: onnx.TensorProto) -> Array:
    try:
        return numpy_helper.to_array(tensor)
    # onnx rejects a tensor's data with these.
    except (ValueError, TypeError, OverflowError) as error:
        raise LayerError(str(error)) from None


def to_dense(sparse: onnx.SparseTensorProto, model: ModelFiles) -> Array:
    values, indices = to_array(sparse.values, model), to_array(sparse.indices, model)
    name, shape = sparse.values.name, tuple(sparse.dims)
    check_constant(name, shape, values.dtype)
    try:
        require(min(shape, default=-1) >= 0, "it has no axes, or a negative size")
        paired = indices.dtype.kind == "i" and indices.shape[:1] == values.shape != ()
        require(paired, "it needs an index for each value")
        require(indices.shape[1:] in ((), (len(shape),)), "its indices do not match its axes")
        ends = prod(shape) if indices.ndim == 1 else shape
        require(((indices >= 0) & (indices < ends)).all(), "an index is negative or out of range")
    except LayerError as error:
        raise ModelError(f"the tensor '{name}' cannot be read: {error}") from None
    dense = np.full(shape, "", object) if values.dtype.hasobject else np.zeros(shape, values.dtype)
    if indices.ndim == 1:
        dense.flat[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return dense


def _external(tensor: onnx.TensorProto, model: ModelFiles, most_bytes: int) -> Array:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    check_names(*entries.values())
    location = entries.get("location", "")
    stored = model.weights(location)
    try:
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", min(stored.size - offset, most_bytes)))
    except ValueError:
        raise LayerError("its offset or length is not a number") from None
    inside = offset >= 0 and 0 <= length <= stored.size - offset
    require(inside, f"its data lies past the end of '{location}'")
    return model.constant(tensor.name, stored, offset, length)
