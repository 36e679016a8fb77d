"""Says which dtypes the kernels take, and converts values to their storage form.

Byte dot-product instructions want an unsigned input. So the backend stores int8 with its top bit
flipped, which adds 128 to each value and to the zero point, and one kernel serves int8 and uint8
alike.
"""

from collections.abc import Iterable

import numpy as np

from ....network import Array, Bounds, Tensor
from ....network.types import is_16_bit_float
from ... import element_types


def _is_quantized_int16(tensor: Tensor) -> bool:
    quantization = tensor.quantization
    if quantization is None or not quantization.per_tensor or tensor.dtype != np.int16:
        return False
    return bool(0 < quantization.scale < np.inf and abs(quantization.zero_point) <= 2**15)


def has_kernel_dtype(tensor: Tensor) -> bool:
    """Return whether the tensor's dtype is one of the kernels' `Type`s."""
    dtype = tensor.dtype
    return is_16_bit_float(dtype) or (
        dtype.kind in "biuf" and dtype.isbuiltin == 1 and dtype.itemsize <= 8
    )


def float_refusal(tensors: Iterable[Tensor | None]) -> str | None:
    """Return why a float32 kernel cannot serve these tensors, or None if it can.

    Besides what every backend converts, this one converts 16-bit floats and quantized int16.
    """
    others = (
        t for t in tensors if t and not _is_quantized_int16(t) and not is_16_bit_float(t.dtype)
    )
    return element_types.float_refusal(others)


def value_refusal(tensors: Iterable[Tensor | None]) -> str | None:
    """Return the refusal of a workload that takes every `Type`, and what converts to float32."""
    return float_refusal(t for t in tensors if t and (t.quantization or not has_kernel_dtype(t)))


def product_refusal(tensors: Iterable[Tensor | None]) -> str | None:
    """Return the refusal of a workload that takes integers, and what converts to float32."""
    return float_refusal(t for t in tensors if t and (t.quantization or t.dtype.kind not in "iu"))


def is_dequantized_on_read(tensor: Tensor) -> bool:
    """Return whether a kernel that can dequantize 8-bit values itself should do so here.

    It should not for a constant, which is dequantized once, at load.
    """
    return element_types.is_bytes(tensor) and tensor.value is None


def sign_offset(tensor: Tensor) -> int:
    """Return what the storage form adds to each of the tensor's values."""
    return 128 if tensor.dtype == np.int8 else 0


def storage_zero_point(tensor: Tensor) -> int:
    assert tensor.quantization is not None
    return int(tensor.quantization.zero_point) + sign_offset(tensor)


def storage_bounds(tensor: Tensor, clamp: Bounds) -> list[int]:
    """Return a clamp's bounds as quantized values in storage form. The upper bound prevails."""
    assert tensor.quantization is not None
    low, high = tensor.quantization.quantize(np.array(clamp), tensor.dtype).tolist()
    return [min(low, high) + sign_offset(tensor), high + sign_offset(tensor)]


def to_storage(array: Array) -> Array:
    """Return the array dense, aligned and in storage form."""
    array = np.require(array, None, ["C", "A"])
    return np.asarray(array ^ np.int8(-128)) if array.dtype == np.int8 else array


def fits_lookup_table(inputs: Iterable[Tensor], output: Tensor) -> bool:
    """Return whether an elementwise function of these tensors fits a table of 256 entries.

    It does if it maps one computed 8-bit tensor to another, and all its other inputs are constant
    scalars.
    """
    varied = {tensor for tensor in inputs if tensor.value is None or tensor.value.size != 1}
    alone = len(varied) == 1 and all(tensor.value is None for tensor in varied)
    return alone and all(map(element_types.is_bytes, (*varied, output)))
