"""Describes a file's tensors and operators in LiteRT's terms.

It reads them from the file, since LiteRT lists tensors that nncli's graph does not have.
"""

from typing import Any

import numpy as np

from ..parsers.tflite.schema import Subgraph, TensorEntry
from ..parsers.tflite.tensors import element_type
from ..runtime.network import Array

_STRING = 5
_decoded = np.frompyfunc(
    lambda s: s if isinstance(s, str) else s.decode(errors="surrogateescape"), 1, 1
)
_encoded = np.frompyfunc(lambda s: s.encode(errors="surrogateescape"), 1, 1)


def describe(entry: TensorEntry, index: int, shape: tuple[int, ...] | None) -> dict[str, Any]:
    """Return a tensor's details. `shape` is its present one, if that may not be the file's."""
    shape = entry.shape if shape is None else shape
    scales, zero_points, axis = entry.scales() or (np.zeros(0), np.zeros(0), 0)
    if not len(scales):
        zero_points, axis = np.zeros(0), 0
    is_per_tensor = len(scales) == len(zero_points) == 1
    blocks = entry.blocks()
    return {
        "name": entry.name,
        "index": index,
        "shape": np.array(shape, np.int32),
        "shape_signature": np.array(entry.signature or shape, np.int32),
        "dtype": _scalar_type(entry),
        "quantization": (float(scales[0]), int(zero_points[0])) if is_per_tensor else (0.0, 0),
        "quantization_parameters": {
            "scales": np.array(scales, np.float32),
            "zero_points": np.array(zero_points, np.int32),
            "quantized_dimension": axis,
            "block_size": blocks.size if blocks else 0,
        },
        "sparsity_parameters": _sparsity(entry),
    }


def _sparsity(entry: TensorEntry) -> dict[str, Any]:
    if (sparsity := entry.sparsity()) is None:
        return {}
    levels = [
        {"format": 0, "dense_size": size}
        if segments is None
        else {
            "format": 1,
            "array_segments": np.array(segments, np.int32),
            "array_indices": np.array(indices, np.int32),
        }
        for size, segments, indices in sparsity.levels
    ]
    result = {"traversal_order": np.array(sparsity.order, np.int32), "dim_metadata": levels}
    if sparsity.block_axes:
        result["block_map"] = np.array(sparsity.block_axes, np.int32)
    return result


def describe_operator(graph: Subgraph, index: int) -> dict[str, Any]:
    operator = graph.operators[index]

    def types(indices: tuple[int, ...]) -> list[type]:
        return [_scalar_type(graph.tensor(at)) for at in indices if at != -1]

    return {
        "index": index,
        "op_name": operator.name,
        "inputs": np.array(operator.inputs, np.int32),
        "outputs": np.array(operator.outputs, np.int32),
        "operand_types": types(operator.inputs),
        "result_types": types(operator.outputs),
    }


def _scalar_type(entry: TensorEntry) -> type:
    return np.bytes_ if entry.type == _STRING else element_type(entry).type


def blank(entry: TensorEntry, shape: tuple[int, ...]) -> Array:
    dtype = element_type(entry)
    return np.full(shape, b"", dtype) if dtype.hasobject else np.zeros(shape, dtype)


def to_text(array: Array) -> Array:
    """Decode an array of strings, which are bytes in LiteRT and text in nncli."""
    return np.asarray(_decoded(array), object) if array.dtype.hasobject else array


def from_text(array: Array) -> Array:
    return np.asarray(_encoded(array), object) if array.dtype.hasobject else array
