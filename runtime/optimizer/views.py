"""These helpers add Transposes and Reshapes for the passes.

They add nothing for an identity, merge a Transpose with the one before it, and make a view of a
constant where NumPy can, so that weights are not copied.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..network import (
    Quantization,
    Shape,
    Source,
    Tensor,
    Unknown,
    constant,
    ints,
    is_static,
    layers,
)
from ..network.layers.traits import Permutation
from .editor import GraphEditor


def inverse(permutation: Permutation) -> Permutation:
    return tuple(map(permutation.index, range(len(permutation))))


def is_identity(permutation: Sequence[int]) -> bool:
    return list(permutation) == sorted(permutation)


def keeps_order(shape: Shape, permutation: Permutation) -> bool:
    """Return whether only axes of size 1 move, so that the elements stay in their order."""
    return is_identity([axis for axis in permutation if shape[axis] != 1])


def permutation_of(tensor: Tensor) -> Permutation | None:
    """Return the permutation of the Transpose that made the tensor, if one did and did no more."""
    node = tensor.producer
    if node and isinstance(node.layer, layers.Transpose) and keeps_encoding(tensor):
        return node.layer.permutation
    return None


def keeps_encoding(result: Tensor) -> bool:
    """Return whether a result is quantized as its producer's first input is, or neither is."""
    return result.info.encoding == source_of(result).info.encoding


def source_of(tensor: Tensor) -> Tensor:
    """Return the first input of the tensor's producer."""
    assert tensor.producer
    return tensor.producer.operands[0]


def transposed(
    editor: GraphEditor, x: Tensor, permutation: Permutation, sources: tuple[Source, ...] = ()
) -> Tensor:
    if earlier := permutation_of(x):
        x, permutation = source_of(x), tuple(earlier[axis] for axis in permutation)
    if is_identity(permutation):
        return x
    if x.value is not None:
        quantization = x.quantization and x.quantization.transposed(permutation)
        return constant(x.array.transpose(permutation), None, quantization)
    result = editor.add(layers.Transpose(permutation), x)
    editor.nodes[-1].sources = sources
    return result


def constant_target(source: Shape | None, shape: Shape) -> list[int] | None:
    """Return a target that reshapes `source` to `shape`, or None if no constant does.

    It has 0 for a size that is copied, and at most one -1.
    """
    source = source or ()
    target = [
        size if isinstance(size, int) else 0 if source[axis : axis + 1] == (size,) else -1
        for axis, size in enumerate(shape)
    ]
    return None if 0 in shape or target.count(-1) > 1 else target


def reshaped(editor: GraphEditor, x: Tensor, shape: Shape) -> Tensor:
    """Reshape x. Raise Unknown if no constant target, or no quantization, describes the result."""
    if x.info.shape == shape:
        return x
    target = constant_target(x.info.shape, shape)
    if target is None:
        raise Unknown
    if x.value is not None:
        if not is_static(shape):  # Only a run shows whether it fits.
            raise Unknown
        quantization = x.quantization and _reshaped_quantization(x.quantization, x.shape, target)
        return constant(x.array.reshape(target), None, quantization)
    if x.quantization and not x.quantization.per_tensor:
        raise Unknown
    result = editor.add(layers.Reshape(copy_zeros=0 in target), x, ints(target))
    result.info = result.info._replace(shape=shape)
    return result


def _reshaped_quantization(old: Quantization, source: Shape, target: list[int]) -> Quantization:
    if old.axis is None:
        return old
    before = np.prod(np.array(source[: old.axis], np.int64))
    for axis, size in enumerate(target):
        if not old.block and size == source[old.axis] and np.prod(target[:axis]) == before:
            return replace(old, axis=axis)
    raise Unknown
