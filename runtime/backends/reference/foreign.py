"""This workload calls the function that a user supplied for an operator.

Later nodes rely on the dtypes and shapes that the file declares, so the results are checked.
"""

from typing import Any

import numpy as np

from ...network import STRING, Array, LayerError, TensorInfo, Value, layers, require
from ...network.shapes import differ, show
from .registry import workload


@workload(layers.Custom, stored=True)
def custom(layer: layers.Custom, *inputs: Value) -> tuple[Value, ...]:
    try:
        result = layer.function(*map(_read_only, inputs))
    except Exception as error:  # It is the user's code, so anything may happen.
        raise LayerError(f"its function raised {type(error).__name__}: {error}") from error
    count = len(layer.outputs)
    several = isinstance(result, tuple) or (isinstance(result, list) and count > 1)
    results = result if several else () if result is None else (result,)
    require(len(results) == count, f"its function returned {len(results)} outputs, not {count}")
    return tuple(
        [_checked(item, info) for item in value] if info.sequence else _checked(value, info)
        for value, info in zip(results, layer.outputs, strict=True)
    )


def _read_only(value: Value) -> Value:
    """Return a read-only view, since other layers and the caller may still need the input."""
    if not isinstance(value, np.ndarray):
        return value
    view = value.view()
    view.flags.writeable = False
    return view


def _checked(value: Any, info: TensorInfo) -> Array:
    """Return a copy in the declared dtype, since the function may keep its result and change it."""
    array = np.asarray(value)
    if info.dtype == STRING:
        convertible = array.dtype.kind in "OSU"
    else:
        integers = array.dtype.kind in "iu" and info.dtype.kind in "iu"
        convertible = integers or np.can_cast(array.dtype, info.dtype, "same_kind")
    fits = info.shape is None or (
        len(info.shape) == array.ndim and not any(map(differ, info.shape, array.shape))
    )
    require(
        convertible and fits,
        f"its function returned {array.dtype}{show(array.shape)} where the model declares {info}",
    )
    return array.astype(info.dtype)
