"""Converts the operators that make constants or change a dtype.

A Constant, or a Cast to the same dtype, adds no layer.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from ....runtime.network import Array, Builder, DType, Tensor, constant, layers
from ....runtime.network.errors import require
from ....runtime.network.layers.conversion import Bitcast, PowerRounding
from ....runtime.network.types import FLOAT32, INT64, STRING
from ..registry import choice, operator
from ..tensors import to_dtype

_CONSTANT_TYPES = {"value_float": FLOAT32, "value_int": INT64, "value_string": STRING}


def _forms(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float = 0,
    value_floats: Sequence[float] = (),
    value_int: int = 0,
    value_ints: Sequence[int] = (),
    value_string: str = "",
    value_strings: Sequence[str] = (),
) -> None:
    """Declare the attributes that can hold a Constant's value."""


@operator("Constant", shares=(_forms,))
def literal(net: Builder, **attributes: Any) -> Tensor:
    require(len(attributes) == 1, "it needs exactly one value")
    ((name, value),) = attributes.items()
    return constant(value, _CONSTANT_TYPES.get(name.removesuffix("s")))


@operator("ConstantOfShape")
def constant_of_shape(net: Builder, shape: Tensor, *, value: Array | None = None) -> Tensor:
    require(value is None or value.size == 1, "its value must be one element")
    fill = np.zeros((), FLOAT32) if value is None else value.reshape(())
    return net.add(layers.Broadcast(), constant(fill), shape)


def _convert(net: Builder, x: Tensor, dtype: DType, saturate: int, round_mode: str) -> Tensor:
    if x.dtype == dtype:
        return x
    return net.add(layers.Cast(dtype, bool(saturate), choice(PowerRounding, round_mode)), x)


@operator("Cast")
def cast(
    net: Builder, x: Tensor, *, to: int | str, saturate: int = 1, round_mode: str = "up"
) -> Tensor:
    code = choice(dict(onnx.TensorProto.DataType.items()), to) if isinstance(to, str) else to
    return _convert(net, x, to_dtype(code), saturate, round_mode)


@operator("CastLike")
def cast_like(
    net: Builder, x: Tensor, model: Tensor, *, saturate: int = 1, round_mode: str = "up"
) -> Tensor:
    return _convert(net, x, model.dtype, saturate, round_mode)


@operator("BitCast")
def bit_cast(net: Builder, x: Tensor, *, to: int) -> Tensor:
    return net.add(Bitcast(to_dtype(to)), x)
