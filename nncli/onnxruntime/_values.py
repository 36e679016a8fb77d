"""ONNX Runtime's OrtValue. There is no device memory here, so each wraps NumPy's arrays."""

import ctypes
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, Self

import numpy as np
import onnx

from ..runtime.network import Array, DType
from ._declarations import element_code, tensor_type
from ._devices import OrtMemoryInfo, check_device
from ._environment import ignore

__all__ = ["OrtValue", "OrtValueVector", "copy_tensors"]


def dtype_of(element_type: Any) -> DType:
    """Return the dtype for a NumPy type, or for ONNX's number for one."""
    is_code = isinstance(element_type, int)
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element_type) if is_code else element_type)


def array_at(address: int, element_type: Any, shape: Sequence[int]) -> Array:
    """Return an array over the caller's own memory, which the caller must keep alive."""
    dtype = dtype_of(element_type)
    size = prod(shape) * dtype.itemsize
    if dtype.hasobject or (size and not address):
        raise RuntimeError("only a tensor of numbers can be bound, and it needs an address")
    memory: Any = (ctypes.c_char * size).from_address(address) if size else bytearray()
    return np.frombuffer(memory, dtype).reshape(shape)


class _Capsule:
    """This gives a bare DLPack capsule the protocol that NumPy asks for."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **keywords: object) -> object:
        return self._capsule


class OrtValue:
    """A value is an array, a sequence or an empty optional. It shares its source's memory."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        check_device(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, onnx_element_type: int) -> Self:
        return cls(np.asarray(data, order="C").view(dtype_of(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> Self:
        check_device(memory_info.name if memory_info else device_type)
        return cls(np.zeros(shape, dtype_of(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, is_bool_tensor: bool = False) -> Self:
        source: Any = data if hasattr(data, "__dlpack__") else _Capsule(data)
        array = np.from_dlpack(source)
        return cls(array.view(bool) if is_bool_tensor else array)

    def to_dlpack(self) -> Any:
        return self.__dlpack__()

    # Programs reach through these to ONNX Runtime's compiled value, which is the same object here.
    def _get_c_value(self) -> Self:
        return self

    _ortvalue = property(_get_c_value)

    def __dlpack__(self, **keywords: Any) -> Any:
        return self.numpy().__dlpack__(**keywords)

    def __dlpack_device__(self) -> Any:
        return self.numpy().__dlpack_device__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def numpy(self) -> Array:
        if not isinstance(self._value, np.ndarray):
            raise RuntimeError("Only OrtValues that are Tensors are convertible to Numpy objects")
        return self._value

    def update_inplace(self, data: "Array | OrtValue") -> None:
        source, target = np.asarray(data), self.numpy()
        if source.size != target.size or source.dtype != target.dtype:
            raise RuntimeError("The input size or type does not match that of the OrtValue.")
        target[...] = source.reshape(target.shape)

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        if self.is_tensor_sequence() and self._value:
            return f"seq({tensor_type(self._value[0].dtype)})"
        return tensor_type(self.numpy().dtype)

    def element_type(self) -> int:
        return element_code(self.numpy().dtype)

    def data_ptr(self) -> int:
        return int(self.numpy().ctypes.data)

    def tensor_size_in_bytes(self) -> int:
        return int(self.numpy().nbytes)

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        is_list = isinstance(self._value, list)
        return is_list and all(isinstance(item, np.ndarray) for item in self._value)


class OrtValueVector(list[OrtValue]):
    def push_back(self, value: Any, is_bool_tensor: bool = False) -> None:
        is_value = isinstance(value, OrtValue)
        self.append(value if is_value else OrtValue.from_dlpack(value, is_bool_tensor))

    def element_type_at(self, index: int) -> int:
        return self[index].element_type()

    def dlpack_at(self, index: int) -> Any:
        return self[index].to_dlpack()

    def to_dlpacks(self, to_tensor: Callable[[Any], Any] | None) -> list[Any]:
        capsules = [value.to_dlpack() for value in self]
        return list(map(to_tensor, capsules)) if to_tensor else capsules

    reserve = shrink_to_fit = ignore


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)
