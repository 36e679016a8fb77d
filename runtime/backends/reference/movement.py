"""These workloads move data, and return a view of their input where NumPy can make one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...network import Array, Node, constant, layers, require
from ...network.allocation import check_array
from ...options import Options
from .registry import check_indices, specialization, workload
from .reshaping import output_shape


@workload(layers.Transpose)
def transpose(layer: layers.Transpose, x: Array) -> Array:
    return x.transpose(layer.permutation)


@workload(layers.Concat)
def concat(layer: layers.Concat, *parts: Array) -> Array:
    return np.concatenate(parts, layer.axis)


@workload(layers.Split)
def split(layer: layers.Split, x: Array, sizes: Array | None = None) -> tuple[Array, ...]:
    ends = np.cumsum([shape[layer.axis] for shape in output_shape(layer, x, sizes)])
    return tuple(np.split(x, ends[:-1], layer.axis))


@workload(layers.Slice)
def slice_(layer: layers.Slice, x: Array, *bounds: Array | None) -> Array:
    tensors: Any = [None if bound is None else constant(bound) for bound in bounds]
    bounded: Any = layer.bounds(x.ndim, *tensors)
    cuts = {axis: layer.cut(x.shape[axis], *cut) for axis, *cut in bounded}
    return np.asarray(x[tuple(cuts.get(axis, slice(None)) for axis in range(x.ndim))], x.dtype)


@workload(layers.Pad)
def pad(layer: layers.Pad, x: Array, pads: Array, fill: Array | None = None) -> Array:
    pairs = pads.reshape(-1, 2).tolist()
    if not pairs:
        return x
    grown = np.maximum(pairs, 0)
    crop = tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in pairs)
    shape = [size + sum(pair) for size, pair in zip(x.shape, grown.tolist(), strict=True)]
    check_array(shape, x.dtype, "a padded tensor, uncropped,")
    if layer.mode is not layers.PadMode.CONSTANT:
        edges = zip(x[crop].shape, grown, strict=True)
        require(all(size or not pair.any() for size, pair in edges), "an empty axis has no edge")
        mode: Any = layer.mode.value
        # Cropping comes first, so that what is cropped is not repeated.
        return np.asarray(np.pad(x[crop], grown, mode))
    blank = "" if x.dtype == object else 0
    padded = np.full(shape, blank if fill is None else fill.reshape(()), x.dtype)
    padded[*(slice(p[0], p[0] + size) for p, size in zip(grown, x.shape, strict=True))] = x
    return padded[crop]


@specialization(layers.Pad)
def quantized_pad(node: Node, options: Options) -> Callable[..., Array] | None:
    """Pad stored integers with the zero point, which stands for a real zero."""
    layer, (x, *_), fill = node.layer, node.operands, node.input(2)
    if fill or not x.quantization or x.info.encoding != node.output.info.encoding:
        return None
    assert isinstance(layer, layers.Pad)
    zero = x.quantization.zero_point
    return lambda array, pads, *_: pad(layer, array, pads, zero)


@workload(layers.Tile)
def tile(layer: layers.Tile, x: Array, repeats: Array) -> Array:
    return np.tile(x, repeats.ravel().tolist())


@workload(layers.Broadcast)
def broadcast(layer: layers.Broadcast, x: Array, target: Array) -> Array:
    return np.broadcast_to(x, output_shape(layer, x, target))


@workload(layers.Gather)
def gather(layer: layers.Gather, x: Array, indices: Array) -> Array:
    axis, batch = layer.axis % x.ndim, layer.batch_dims
    check_indices(indices, x.shape[axis])
    if not batch:
        return np.asarray(x.take(indices.astype(np.intp), axis), x.dtype)
    result = np.empty(output_shape(layer, x, indices), x.dtype)
    for at in np.ndindex(x.shape[:batch]) if result.size else ():
        result[at] = x[at].take(indices[at].astype(np.intp), axis - batch)
    return result
