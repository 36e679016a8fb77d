"""Holds a caller's inputs to ONNX Runtime's rules, which are stricter than nncli's."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..runtime.network import Array, DType
from ._declarations import Declarations, NodeArg, tensor_type
from ._errors import InvalidArgument
from ._values import OrtValue

_ADVICE = "Please fix either the inputs/outputs or the model."


class FeedChecker:
    def __init__(self, declarations: Declarations) -> None:
        self._declared = declarations
        self._required = {a.name for a in declarations.inputs if not a.type.startswith("optional")}
        # Each input last passed the checks with this dtype and shape.
        self._passed: dict[str, tuple[DType, tuple[int, ...]]] = {}

    def __call__(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        if not self._required <= feeds.keys():
            missing = [a.name for a in self._declared.inputs if a.name in self._required - {*feeds}]
            raise ValueError(
                f"Required inputs ({missing}) are missing from input feed ({list(feeds)})."
            )
        checked = dict(feeds)
        for name, x in feeds.items():
            if type(x) is not np.ndarray or (x.dtype, x.shape) != self._passed.get(name):
                checked[name] = self._checked(name, x._value if isinstance(x, OrtValue) else x)
        return checked

    def _checked(self, name: str, value: Any) -> Any:
        declared = self._declared.feedable.get(name)
        if declared is None:
            raise InvalidArgument.of(f"Invalid input name: {name}")
        dtype = self._declared.dtypes[name]
        if value is None:
            return None
        if "map(" in declared.type:
            return value[0] if np.shape(value) == (1,) else value
        if "seq(" in declared.type:
            return [_typed(item, dtype) for item in value]
        array = _typed(value, dtype)
        _check_shape(declared, array.shape)
        if not dtype.hasobject:
            self._passed[name] = array.dtype, array.shape
        return array


def _typed(value: Any, dtype: DType) -> Array:
    """Return the value as an array. A list takes the model's dtype, and an array must have it."""
    if isinstance(value, list):
        return np.array(value, dtype)
    if not isinstance(value, np.ndarray):
        raise RuntimeError(f"Unable to handle object of type {type(value)}")
    if dtype.hasobject and value.dtype.type is np.void:
        value = value.view(f"S{value.itemsize}")
    actual = np.dtype(object) if value.dtype.kind in "US" else value.dtype
    if actual != dtype:
        try:
            name = tensor_type(actual)
        except ValueError:
            raise RuntimeError(f"Unable to handle an array of type {actual}") from None
        raise InvalidArgument.of(
            f"Unexpected input data type. Actual: ({name}) , expected: ({tensor_type(dtype)})"
        )
    if value.dtype.hasobject:
        return np.array([str(item) for item in value.flat], object).reshape(value.shape)
    return np.asarray(value)


def _check_shape(declared: NodeArg, shape: tuple[int, ...]) -> None:
    """Check an input's shape. One that is declared a scalar may have any."""
    name, sizes = declared.name, declared.shape
    if sizes and len(sizes) != len(shape):
        raise InvalidArgument.of(
            f"Invalid rank for input: {name} Got: {len(shape)} Expected: {len(sizes)} {_ADVICE}"
        )
    wrong = "".join(
        f" index: {axis} Got: {shape[axis]} Expected: {size}\n"
        for axis, size in enumerate(sizes)
        if isinstance(size, int) and size != shape[axis]
    )
    if wrong:
        raise InvalidArgument.of(
            f"Got invalid dimensions for input: {name} for the following indices\n{wrong} {_ADVICE}"
        )
