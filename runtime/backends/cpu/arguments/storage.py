"""The types that the kernels take, and 8-bit codes as they hold them: always unsigned."""

from collections.abc import Iterable

import numpy as np

from ....network import Array, Bounds, Tensor
from ....network.types import is_half
from ... import element_types


def _is_shorts(tensor: Tensor) -> bool:
    quantization = tensor.quantization
    if quantization is None or not quantization.per_tensor or tensor.dtype != np.int16:
        return False
    return bool(0 < quantization.scale < np.inf and abs(quantization.zero_point) <= 2**15)


def has_type(tensor: Tensor) -> bool:
    """Whether its elements are among the kernels' `Type`s."""
    dtype = tensor.dtype
    return is_half(dtype) or (dtype.kind in "biuf" and dtype.isbuiltin == 1 and dtype.itemsize <= 8)


def float_refusal(tensors: Iterable[Tensor | None]) -> str | None:
    """This backend also decodes and encodes 16-bit tensors."""
    wide = (t for t in tensors if t and not _is_shorts(t) and not is_half(t.dtype))
    return element_types.float_refusal(wide)


def value_refusal(tensors: Iterable[Tensor | None]) -> str | None:
    """For a workload that takes every `Type` besides."""
    return float_refusal(t for t in tensors if t and (t.quantization or not has_type(t)))


def product_refusal(tensors: Iterable[Tensor | None]) -> str | None:
    """For one that takes integers besides."""
    return float_refusal(t for t in tensors if t and (t.quantization or t.dtype.kind not in "iu"))


def is_dequantized_on_read(tensor: Tensor) -> bool:
    """For kernels that can decode bytes themselves. A constant is decoded once, at load."""
    return element_types.is_bytes(tensor) and tensor.value is None


def sign_offset(tensor: Tensor) -> int:
    return 128 if tensor.dtype == np.int8 else 0


def storage_zero_point(tensor: Tensor) -> int:
    assert tensor.quantization is not None
    return int(tensor.quantization.zero_point) + sign_offset(tensor)


def storage_bounds(tensor: Tensor, clamp: Bounds) -> list[int]:
    assert tensor.quantization is not None
    codes = tensor.quantization.quantize(np.array(clamp), tensor.dtype).tolist()
    return [min(code, codes[1]) + sign_offset(tensor) for code in codes]


def to_storage(array: Array) -> Array:
    array = np.require(array, None, ["C", "A"])
    return np.asarray(array ^ np.int8(-128)) if array.dtype == np.int8 else array


def is_table(inputs: Iterable[Tensor], output: Tensor) -> bool:
    """For elementwise layers: whether they map one tensor's bytes to bytes."""
    varied = {tensor for tensor in inputs if tensor.value is None or tensor.value.size != 1}
    alone = len(varied) == 1 and all(tensor.value is None for tensor in varied)
    return alone and all(map(element_types.is_bytes, (*varied, output)))
