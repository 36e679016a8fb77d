"""Gives one model's inputs to another, which may name, lay out and quantize them differently.

Converters do all three, so inputs are matched and converted by their real values.
"""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from ..runtime.network import STRING, Array, InputError, Model, TensorInfo, integer_range, is_static
from ..runtime.network.shapes import fits
from .layouts import channel_orders


def translate(
    feeds: Mapping[str, Any], source: Model, target: Model
) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the target's feeds, and for each the name of the source's input.

    Inputs are matched by name, and the rest by shape and then by order.
    """
    for name in source.overridable.keys() & feeds.keys():
        raise InputError(f"compare takes '{name}' from the model, where it is a constant")
    given = dict(zip(source.input_names, source.graph.inputs, strict=True))
    wanted = dict(zip(target.input_names, target.graph.inputs, strict=True))
    origins: dict[str, str] = {}
    for name in feeds:
        for alias in (name, *(a for a, known in source.input_aliases.items() if known == name)):
            if (found := target.input_aliases.get(alias, alias)) in wanted:
                origins.setdefault(found, name)
    translated = {}
    for name, tensor in wanted.items():
        unused = [other for other in feeds if other not in origins.values()]
        for other in [origins[name]] if name in origins else unused:
            value = _converted(feeds[other], given[other].info, tensor.info)
            if value is not None:
                translated[name], origins[name] = value, other
                break
        if name not in translated and name not in target.defaults:
            offered = ", ".join(f"'{other}' {list(np.shape(feeds[other]))}" for other in feeds)
            raise InputError(
                f"the models take different inputs: nothing fits '{name}' {tensor.info} "
                f"among {offered or 'none'}"
            )
    return translated, origins


def _converted(value: Any, given: TensorInfo, wanted: TensorInfo) -> Any:
    if not isinstance(value, np.ndarray):
        return value if given.sequence == wanted.sequence else None
    array = _laid_out(value, wanted)
    if array is None or (array.dtype == STRING) != (wanted.dtype == STRING):
        return None
    if (given.dtype, given.quantization) == (wanted.dtype, wanted.quantization):
        return array
    if given.quantization:
        array = _laid_out(given.quantization.dequantize(value), wanted)
        assert array is not None
    if wanted.quantization:
        return wanted.quantization.quantize(array, wanted.dtype)
    if wanted.dtype.kind in "iu" and array.dtype.kind == "f":
        array = np.clip(np.rint(array), *integer_range(wanted.dtype))
    return array.astype(wanted.dtype)


def _laid_out(array: Array, wanted: TensorInfo) -> Array | None:
    for order in channel_orders(array.ndim):
        if fits(array.transpose(order).shape, wanted.shape):
            return array.transpose(order)
    if is_static(wanted.shape) and prod(wanted.shape) == array.size:
        return array.reshape(wanted.shape)
    return None
