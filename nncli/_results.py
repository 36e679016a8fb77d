"""Pairs each array of a run with what the file says about it, for those who report or save it.

A quantized output is only integers without its scale, and a sequence is not an array at all. Here
both become plain named arrays that can give their real values.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from ._inputs.names import unused_name
from .runtime.network import STRING, Array, InputError, TensorInfo, Value, check_limit


class Result(NamedTuple):
    stored: Array
    info: TensorInfo
    # If it was joined from parts of different sizes, these are their shapes.
    parts: Sequence[tuple[int, ...]] = ()

    @property
    def is_padding(self) -> Array:
        """Return a mask of the elements that only fill up a smaller part."""
        found, start = np.full(self.stored.shape, bool(self.parts)), 0
        for shape in self.parts:
            found[start:][tuple(map(slice, shape))] = False
            start += shape[0]
        return found

    @property
    def real(self) -> Array:
        quantization = self.info.quantization
        return quantization.dequantize(self.stored) if quantization else in_numpy_type(self.stored)


def results_of(tensors: Iterable[tuple[str, Value, TensorInfo]]) -> dict[str, Result]:
    """Return a result for each array. If a sequence's item has a tensor's name, it is renamed."""
    listed = list(tensors)
    taken = {name for name, _, _ in listed}
    results: dict[str, Result] = {}
    for name, value, info in listed:
        for key, array in named_arrays({name: value}):
            unique = key if key == name else unused_name(key, taken)
            taken.add(unique)
            results[unique] = Result(array, info)
    return results


def named_arrays(values: Mapping[str, Value]) -> Iterator[tuple[str, Array]]:
    """Yield each array, naming a sequence's items NAME.0, NAME.1 and so on. Skip each None."""
    for name, value in values.items():
        if isinstance(value, list):
            yield from named_arrays({f"{name}.{index}": item for index, item in enumerate(value)})
        elif value is not None:
            yield name, value


def in_numpy_type(array: Array) -> Array:
    """Return the same values in a dtype of NumPy's own, which bfloat16 and int4 are not."""
    if array.dtype == STRING:
        return array.astype(str)
    if array.dtype.type.__module__ == "numpy":
        return array
    return array.astype(np.float32 if "float" in array.dtype.name else np.int8)


def stacked(name: str, results: Sequence[Result]) -> Result:
    """Join results along their first axis. Zeros fill up those that are smaller on the others."""
    arrays = [np.atleast_1d(result.stored) for result in results]
    if len(arrays) == 1:
        return results[0]
    if len({array.ndim for array in arrays}) > 1:
        raise InputError(f"'{name}' changes its rank from run to run, so it cannot be joined")
    sizes = np.max([array.shape for array in arrays], axis=0).tolist()
    shape = sum(map(len, arrays)), *sizes[1:]
    check_limit("tensor_bytes", prod(shape) * arrays[0].itemsize, f"the output '{name}'")
    whole, start = np.zeros(shape, arrays[0].dtype), 0
    for array in arrays:
        whole[start:][tuple(map(slice, array.shape))] = array
        start += len(array)
    is_padded = whole.size > sum(array.size for array in arrays)
    return Result(whole, results[0].info, [array.shape for array in arrays] * is_padded)


def score_rows(real: Array) -> Array | None:
    """Return [items, classes], if an output can be read so. Axes of size 1 do not count."""
    sizes = real.shape[1:] or real.shape
    if not real.size or sum(size > 1 for size in sizes) > 1:
        return None
    return real.reshape(-1, max(sizes, default=1))
