"""The registry maps each layer to its reference workload.

A workload is written once, on real values. A wrapper dequantizes its inputs and quantizes its
results, so that one function serves every dtype. Where that would round differently from what the
format specifies, a specialization works on the stored integers instead.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ...network import UNBOUNDED, Array, DType, Layer, Node, Tensor, Value, require
from ...options import Options, Rounding
from .strings import check_strings

Workload: TypeAlias = Callable[[Sequence[Any]], list[Value]]
Specialization: TypeAlias = Callable[[Node, Options], Callable[..., Any] | None]
F = TypeVar("F", bound=Callable[..., Any])

_FUNCTIONS: dict[type[Layer], tuple[Callable[..., Any], bool]] = {}
_SPECIALIZATIONS: dict[type[Layer], list[Specialization]] = {}


def workload(*layers: type[Layer], stored: bool = False) -> Callable[[F], F]:
    """Register `function(layer, *arrays)`, which returns an array, or a tuple of outputs.

    It gets real values: quantized inputs are dequantized, and narrow floats widened to float32.
    Its results are clamped, if the layer has a `clamp`, and converted to the outputs' dtypes. A
    `stored` function, and one for a layer that only moves data, gets the arrays as they are.
    It must not write to them.
    """

    def register(function: F) -> F:
        _FUNCTIONS.update(dict.fromkeys(layers, (function, stored)))
        return function

    return register


def specialization(*layers: type[Layer]) -> Callable[[Specialization], Specialization]:
    """Register `choose(node, options)`, for arithmetic that is not dequantize, compute, quantize.

    It returns a function from stored arrays to stored arrays, or None to pass. The one
    registered last is asked first.
    """

    def register(choose: Specialization) -> Specialization:
        for layer in layers:
            _SPECIALIZATIONS.setdefault(layer, []).insert(0, choose)
        return choose

    return register


def has_workload(layer: type[Layer]) -> bool:
    """Return whether a layer has a workload, after importing its family's module.

    That is the module here with the same name as the layer's own.
    """
    family = f"{__package__}.{layer.__module__.rpartition('.')[2]}"
    if family in sys.modules or find_spec(family):
        import_module(family)  # This waits if another thread is still importing it.
    return layer in _FUNCTIONS or layer in _SPECIALIZATIONS


def check_indices(indices: Array, size: int) -> None:
    """Require every index to lie within an axis of this size. Negative ones count from the end."""
    for index in (int(indices.min()), int(indices.max())) if indices.size else ():
        require(-size <= index < size, f"the index {index} is out of range for a size of {size}")


def create_workload(node: Node, options: Options) -> Workload:
    """Return a function from the node's stored inputs to its stored outputs."""
    layer = node.layer
    require(has_workload(type(layer)), "no backend implements this type of layer")
    if options.rounding is Rounding.TFLITE_MICRO:  # Most runs do without that module.
        import_module(f"{__package__}.micro")
    for choose in _SPECIALIZATIONS.get(type(layer), ()):
        if special := choose(node, options):
            return _on_stored(special)
    function, stored = _FUNCTIONS[type(layer)]
    if stored or (layer.moves_data and _keeps_encoding(node)):
        return _on_stored(lambda *arrays: function(layer, *arrays))
    low, high = clamp = layer.clamp
    has_text = any(tensor.dtype.hasobject for tensor in node.operands)

    def run(inputs: Sequence[Any]) -> list[Value]:
        if has_text:
            check_strings(layer, inputs)
        results = _as_list(function(layer, *map(_to_real, node.inputs, inputs)))
        if clamp != UNBOUNDED:
            results = [clamped(results[0], low, high)]
        return list(map(to_stored, node.outputs, results))

    return run


def clamped(x: Array, low: float, high: float) -> Array:
    """Clamp x, keeping its dtype and any NaN. `high` wins where the bounds cross."""
    if x.dtype.kind in "iu":
        require(low == low and high == high, "an integer cannot be clamped to NaN")
        limits = np.iinfo(x.dtype)
        low, high = (int(min(max(bound, limits.min), limits.max)) for bound in (low, high))
    return np.asarray(np.minimum(np.maximum(x, low), high))


def is_narrow_float(dtype: DType) -> bool:
    return dtype.itemsize < 4 and "float" in dtype.name


def to_stored(tensor: Tensor, real: Any) -> Value:
    """Convert real values to the tensor's dtype, quantizing them if it is quantized."""
    if real is None or isinstance(real, list):
        return real
    if tensor.quantization is not None:
        return tensor.quantization.quantize(np.asarray(real), tensor.dtype)
    return np.asarray(real).astype(tensor.dtype, copy=False)


def _to_real(tensor: Tensor | None, stored: Any) -> Any:
    if tensor is None or not isinstance(stored, np.ndarray):
        return stored
    if tensor.quantization is not None:
        return tensor.quantization.dequantize(stored)
    if is_narrow_float(stored.dtype):
        return stored.astype(np.float32)
    # Integers of 2 or 4 bits have NumPy's kind V.
    return stored.astype(np.int8) if stored.dtype.kind == "V" else stored


def _keeps_encoding(node: Node) -> bool:
    """Return whether the first input, other quantized inputs and all outputs share one encoding."""
    encodings = {t.info.encoding for t in node.operands[1:] if t.quantization}
    return len(encodings | {t.info.encoding for t in (node.operands[0], *node.outputs)}) == 1


def _on_stored(function: Callable[..., Any]) -> Workload:
    return lambda inputs: _as_list(function(*inputs))


def _as_list(result: Any) -> list[Any]:
    results = result if isinstance(result, tuple) else (result,)
    return [np.asarray(one) if isinstance(one, np.generic) else one for one in results]
