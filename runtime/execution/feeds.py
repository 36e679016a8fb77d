"""Checks a caller's inputs against a model's, and converts them to its dtypes.

A conversion may lose float precision and nothing else, so a list of numbers serves as any input
that can hold them, and a value that does not fit is an error.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..network import STRING, Array, InputError, Model, TensorInfo, Value
from ..network.shapes import differ, show


def ordered_inputs(model: Model, feeds: Mapping[str, Any]) -> list[Value]:
    """Return the feeds in the model's order and dtypes, with defaults for those left out."""
    if not isinstance(feeds, Mapping):
        raise InputError(f"the inputs must be a dict from name to array; {_expected(model)}")
    given: dict[str, Any] = {}
    for name, value in feeds.items():
        if name in model.overridable:
            continue
        known = name if name in model.input_names else model.input_aliases.get(name)
        if known is None:
            raise InputError(f"the model has no input '{name}'; {_expected(model)}")
        if known in given:
            raise InputError(f"the input '{known}' is given twice, under two of its names")
        given[known] = value
    values: list[Value] = []
    for name, tensor in zip(model.input_names, model.graph.inputs, strict=True):
        value = given.get(name)
        if value is None and name not in model.defaults:
            raise InputError(f"the input '{name}' is missing; {_expected(model)}")
        if value is None:
            values.append(model.defaults[name])
        elif tensor.info.sequence:
            if not np.iterable(value):
                raise InputError(f"the input '{name}' must be a list of arrays")
            values.append([_as_array(name, item, tensor.info) for item in value])
        else:
            values.append(_as_array(name, value, tensor.info))
    return values


def overrides(model: Model, feeds: Mapping[str, Any]) -> dict[str, Array]:
    """Return the feeds that replace constants, in the model's order and dtypes."""
    fed = {name: info for name, info in model.overridable.items() if feeds.get(name) is not None}
    return {name: _as_array(name, feeds[name], info) for name, info in fed.items()}


def contradicts(value: Array, declared: TensorInfo) -> bool:
    shape = declared.shape
    if shape is None or shape == value.shape:
        return False
    return len(shape) != value.ndim or any(map(differ, shape, value.shape))


def contradictions(model: Model, feeds: Mapping[str, Any]) -> list[str]:
    """Return a sentence for each feed whose shape is not the declared one."""
    values = dict(zip(model.input_names, ordered_inputs(model, feeds), strict=True))
    infos = model.feedable
    return [
        f"the input '{name}' is {show(x.shape)} where the model declares {show(infos[name].shape)}"
        for name, x in (values | overrides(model, feeds)).items()
        if isinstance(x, np.ndarray) and contradicts(x, infos[name])
    ]


def _expected(model: Model) -> str:
    pairs = zip(model.input_names, model.graph.inputs, strict=True)
    return "it takes " + (", ".join(f"'{name}' {tensor.info}" for name, tensor in pairs) or "none")


def _as_strings(name: str, array: Array) -> Array:
    """Check an array of objects, which may hold anything, and decode those that are bytes."""
    kinds = set(map(type, array.flat))
    for kind in kinds:
        if not issubclass(kind, str | bytes | Mapping):  # An ONNX map has this dtype too.
            raise InputError(f"the input '{name}' takes strings, but it holds a {kind.__name__}")
    if not any(issubclass(kind, bytes) for kind in kinds):
        return array
    try:
        texts = [item.decode() if isinstance(item, bytes) else item for item in array.flat]
    except UnicodeDecodeError:
        raise InputError(f"the input '{name}' holds bytes that are not UTF-8") from None
    return np.array(texts, STRING).reshape(array.shape)


def _as_array(name: str, value: Any, info: TensorInfo) -> Array:
    """Convert a value to an input's dtype, if that loses nothing but float precision."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"the input '{name}' is not an array: {error}") from None
    if info.dtype == STRING and array.dtype.kind in "OSU":
        return _as_strings(name, array.astype(STRING, copy=False))
    if array.dtype == info.dtype:
        return array
    if info.dtype != STRING and array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = array.astype(info.dtype)
        if "float" in info.dtype.name:
            return converted
        # Floats for a quantized input could be real values or stored integers.
        ambiguous = info.quantization and array.dtype.kind == "f"
        if not ambiguous and np.array_equal(converted, array):
            return converted
    wanted = f"quantized {info.dtype}" if info.quantization else info.dtype
    raise InputError(
        f"the input '{name}' must be {wanted}, which cannot hold these {array.dtype} values"
    )
