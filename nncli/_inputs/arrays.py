"""Give a file's values the shape and dtype of a tensor.

Text, raw bytes and flat JSON have no shape, so they take the tensor's. A conversion that would
change a value, or move it into another item of the batch, is refused.
"""

from collections.abc import Sequence
from itertools import accumulate
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .._card.ports import holds_reals
from .._card.sizes import Known
from ..runtime.network import BOOL, STRING, Array, DType, InputError, TensorInfo, integer_range
from ..runtime.network.limits import check_limit
from ..runtime.network.shapes import fits
from .contents import Content, Drawn, Encoded, Listed, TableColumn

if TYPE_CHECKING:
    from .numbers import Rows


def check_size(what: str, shape: Sequence[int], dtype: DType) -> None:
    """Refuse an array that would exceed the limits, before it is made."""
    check_limit("rank", len(shape), what)
    check_limit("tensor_bytes", prod(shape) * dtype.itemsize, what)


def to_array(
    path: Path, content: Content, info: TensorInfo, shape: Known
) -> tuple[Array, list[str]]:
    """Return the values, in `shape` if they have no shape, and the steps that were taken."""
    if isinstance(content, Listed) and not content.is_flat:
        content = content.values
    if isinstance(content, np.ndarray):
        declared = info.shape
        if declared and len(declared) > content.ndim and fits((1, *content.shape), declared):
            return content[None], ["added a batch axis"]
        return content, []
    if isinstance(content, Listed):
        return _shaped(path, content.values, shape), []
    if isinstance(content, TableColumn):
        from .columns import column_values

        values, steps = column_values(path, content, info.dtype)
        return values.reshape(-1, 1) if len(info.shape or ()) == 2 else values, steps
    if isinstance(content, Drawn):
        raise InputError("only an input can be random")
    values, rows, steps = _decoded(path, content, info, shape)
    array = _shaped(path, values, shape)
    if rows:
        _check_rows(path, rows, array.shape)
    return array, [*steps, f"read {'raw ' * (content.kind == 'raw')}values as {list(array.shape)}"]


def _decoded(
    path: Path, content: Encoded, info: TensorInfo, shape: Known
) -> tuple[Array, "Rows | None", list[str]]:
    if content.kind == "text" and info.dtype == STRING:
        return np.array(content.text().splitlines(), object), None, []
    if content.kind == "text":
        from .numbers import read_numbers

        text = content.text()
        return read_numbers(path, text, holds_reals(info), lambda count: _takes_count(shape, count))
    if content.kind != "raw" or info.dtype == STRING:
        raise InputError(f"'{path}' is {content.kind} data, which cannot stand for {info}")
    data = content.read()
    count, spare = divmod(len(data), info.dtype.itemsize)
    if spare or not _takes_count(shape, count):
        needed = _needed(shape, info.dtype.itemsize)
        raise InputError(f"'{path}' has {len(data)} bytes, but {info} takes {needed}")
    stored = np.frombuffer(data, np.uint8 if info.dtype == BOOL else info.dtype)
    return stored.copy(), None, []


def _check_rows(path: Path, rows: "Rows", shape: tuple[int, ...]) -> None:
    """Refuse to reflow a table's rows into other items. A plain list of numbers may be reflowed."""
    lengths, widths = rows.lengths, set(rows.lengths)
    is_list = (len(lengths) == 1 or widths == {1}) and not rows.has_header
    if is_list or len(shape) < 2 or shape[0] < 2:
        return
    item = prod(shape[1:])
    if len(widths) == 1:
        lines_up = lengths[0] in {prod(shape[axis:]) for axis in range(1, len(shape))}
    else:  # These may be long rows that were wrapped.
        lines_up = set(range(item, prod(shape), item)) <= set(accumulate(lengths))
    if not lines_up:
        found = " or ".join(map(str, sorted(widths)[:3]))
        raise InputError(
            f"the rows of '{path}' have {found} values, but each item of {list(shape)} has {item}"
        )


def _fixed_count(shape: Known) -> int:
    return prod(size for size in shape or () if size is not None)


def _takes_count(shape: Known, count: int) -> bool:
    fixed = _fixed_count(shape)
    return count == fixed or bool(fixed and (shape is None or None in shape) and not count % fixed)


def _needed(shape: Known, unit: int = 1) -> str:
    return f"{'a multiple of ' * (shape is None or None in shape)}{_fixed_count(shape) * unit}"


def _shaped(path: Path, values: Array, shape: Known) -> Array:
    """Reshape values. A table keeps its rows if they fit, or else a free axis takes the rest."""
    if shape is None:
        return values
    listed = f"[{', '.join('?' if size is None else str(size) for size in shape)}]"
    if not _takes_count(shape, values.size):
        raise InputError(f"'{path}' has {values.size} values, but {listed} takes {_needed(shape)}")
    padded = (1,) * (len(shape) - values.ndim) + values.shape
    pairs = zip(shape, padded, strict=False)
    fits_as_it_is = len(padded) == len(shape) and all(size in (None, has) for size, has in pairs)
    if fits_as_it_is and shape[1:].count(None) <= values.ndim:
        return values.reshape(padded)
    free = [axis for axis, size in enumerate(shape) if size is None]
    if shape[1:].count(None) > 1:
        raise InputError(f"the values in '{path}' fit {listed} in several ways; give --shape")
    sizes = [1 if size is None else size for size in shape]
    if free:
        sizes[free[-1]] = values.size // (_fixed_count(shape) or 1)
    return values.reshape(sizes)


def to_type(
    path: Path, array: Array, info: TensorInfo, is_real: bool | None = None
) -> tuple[Array, list[str]]:
    """Convert an array to a tensor's dtype, and return it with the steps that were taken.

    Real values are quantized. Otherwise, nothing but float precision may be lost. By default,
    floats are real values and integers are stored integers.
    """
    dtype = info.dtype
    if (array.dtype == dtype and not (is_real and info.quantization)) or dtype == STRING:
        return array, []
    check_size(f"'{path}' as {dtype}", array.shape, dtype)
    array = as_numbers(path, array)
    if array.dtype.kind == "c" and dtype.kind != "c":
        raise InputError(f"'{path}' holds complex numbers, and the input is {dtype}")
    if array.dtype == BOOL:  # NumPy cannot compare booleans with every integer.
        array = array.view(np.uint8)
    if info.quantization is not None and (array.dtype.kind == "f" if is_real is None else is_real):
        stored, clipped = _quantized(array, info)
        if is_real and clipped > array.size / 2:
            raise InputError(
                f"{clipped} of the {array.size} real values in '{path}' are beyond the input's "
                "range; if they are its stored integers, add --stored-integers"
            )
        remark = f", which clips {clipped} of {array.size}" if clipped else ""
        return stored, [f"quantized the real values to {dtype}{remark}"]
    if "float" in dtype.name or dtype.kind == "c":
        wrong = np.isfinite(array) & ~np.isfinite(array.astype(dtype))
        rule = f"is too large for {dtype}"
    else:
        low, high = (0, 1) if dtype == BOOL else integer_range(dtype)
        wrong = ~((array >= low) & (array < high + 1) & (array % 1 == 0))
        rule = f"does not fit {dtype}, which holds whole numbers from {low} to {high}"
    if wrong.any():
        index = int(wrong.argmax())
        raise InputError(f"value {index + 1} of '{path}', {array.flat[index]}, {rule}")
    return array.astype(dtype), []


def as_numbers(path: Path, array: Array) -> Array:
    """Convert an array to one of NumPy's numeric dtypes. JSON writers may put numbers in quotes."""
    if array.dtype.kind in "biufc":
        return array
    is_text = array.dtype.kind in "US" or isinstance(next(array.flat, None), str)
    for dtype in (np.int64, np.float64) if is_text else (np.float64,):
        try:
            return array.astype(dtype)
        except (ValueError, TypeError, OverflowError) as error:
            cause = str(error).replace("np.str_", "")
    raise InputError(f"'{path}' holds something other than numbers: {cause}")


def _quantized(real: Array, info: TensorInfo) -> tuple[Array, int]:
    """Return the stored integers, and the number of values that they cannot hold."""
    quantization = info.quantization
    assert quantization is not None
    if not quantization.per_tensor and real.shape != info.shape:
        raise InputError(f"an input with a scale for each channel must be {info}")
    stored = quantization.quantize(real, info.dtype)
    scale, _ = quantization.spread(real.shape)
    lost = np.count_nonzero(
        ~(np.abs(quantization.dequantize(stored) - real) <= 1.5 * np.abs(scale))
    )
    return stored, int(lost)
