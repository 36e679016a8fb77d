"""The dtypes and sizes that compiled kernels take, as parts of a backend's support rule.

A refusal is a reason that `validate-support` shows, or None for a node that can run. The cpu and
opencl backends share these, so that they refuse the same thing in the same words.
"""

from collections.abc import Iterable
from itertools import chain
from typing import Any, cast

import numpy as np

from ..network import Node, Tensor, integer_range, layers
from ..network.layers.deferred import Rejected
from ..options import Options, Rounding
from .backend import NOT_IMPLEMENTED

_MOVABLE_KINDS = "biufcV"
# With this bound on a window, positions along an axis fit 32 bits whenever its size does.
LONGEST_REACH = 2**24


def is_bytes(tensor: Tensor) -> bool:
    """Return whether a tensor is quantized to 8 bits with one positive scale."""
    quantization = tensor.quantization
    if not (quantization and quantization.per_tensor and tensor.dtype in (np.uint8, np.int8)):
        return False
    low, high = integer_range(tensor.dtype)
    return 0 < float(quantization.scale) < np.inf and low <= int(quantization.zero_point) <= high


def is_dequantizable(tensor: Tensor) -> bool:
    """Return whether a float kernel can use a tensor, dequantized or quantized if need be."""
    is_quantized_constant = tensor.value is not None and tensor.quantization is not None
    return tensor.is_float32 or is_bytes(tensor) or is_quantized_constant


def is_movable(tensor: Tensor) -> bool:
    dtype = tensor.dtype
    return dtype.kind in _MOVABLE_KINDS and dtype.itemsize <= 8


def type_refusal(tensor: Tensor) -> str:
    quantization = tensor.quantization
    if quantization is None:
        return f"it has no {tensor.dtype} kernel for this layer"
    if tensor.dtype in (np.uint8, np.int8) and not is_bytes(tensor):
        return "it needs one positive scale for a quantized tensor"
    return f"it has no quantized {tensor.dtype} kernel for this layer"


def float_refusal(tensors: Iterable[Tensor | None]) -> str | None:
    return next(
        (type_refusal(t) for t in tensors if t is not None and not is_dequantizable(t)), None
    )


def _reach(node: Node) -> int:
    """Return the largest of a window's strides, dilations, spans and pads."""
    layer = node.layer
    if not isinstance(layer, layers.Windowed):
        return 0
    window = layer.window
    taps = zip(layer.taps(node.inputs), window.dilations, strict=False)
    spans = [(size - 1) * step for size, step in taps if isinstance(size, int)]
    pads = window.padding if isinstance(window.padding, tuple) else ()
    return max(map(abs, chain(window.strides, window.dilations, spans, *pads)), default=0)


def _quantizes_integers(node: Node) -> bool:
    """Return whether a node quantizes a boolean or an integer result.

    The kernels take a quantized output as a sign that the layer computes in floats.
    """
    layer = node.layer
    if layer.moves_data or isinstance(layer, layers.Reinterpret):
        return False
    if not node.outputs or not node.output.quantization:
        return False
    result = layer.dtype(*node.inputs)
    return not isinstance(result, list) and result.kind in "biu"


def compiled_refusal(node: Node, options: Options, workload: Any) -> str | None:
    """Return why a node cannot run: a reason that holds for every workload, or else its own.

    `workload` is the backend's class for the layer, or None if it has none.
    """
    if isinstance(node.layer, layers.Unsupported):
        return node.layer.reason
    if isinstance(node.layer, Rejected):
        return node.layer.cause
    if workload is None:
        return NOT_IMPLEMENTED
    if _reach(node) > LONGEST_REACH:
        return f"it takes no stride, dilation, window or pad beyond {LONGEST_REACH:,}"
    tensors = (*node.operands, *node.outputs)
    if any(tensor.info.sequence for tensor in tensors):
        return "it does not hold sequences"
    if _quantizes_integers(node):
        return "it does not quantize a result that is boolean or an integer"
    if options.rounding is not Rounding.FLOAT:
        encodings = {tensor.info.encoding for tensor in tensors if tensor.quantization}
        if encodings and (len(encodings) > 1 or not node.layer.moves_data):
            return f"it does not compute with {options.rounding.value} rounding"
    return cast(str | None, workload.refusal(node))
