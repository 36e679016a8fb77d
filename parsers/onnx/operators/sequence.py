"""Converts the operators on sequences and optionals.

An optional that holds a value is just that tensor, so only an empty one needs a layer.
"""

from ....runtime.network import Builder, LayerError, Tensor, TensorInfo, constant, require
from ....runtime.network.layers import sequence
from ..registry import operator
from ..tensors import to_dtype


@operator("SequenceEmpty")
def empty(net: Builder, *, dtype: int = 1) -> Tensor:
    return net.add(sequence.MakeSequence(to_dtype(dtype)))


@operator("SequenceConstruct")
def construct(net: Builder, first: Tensor, *rest: Tensor) -> Tensor:
    return net.add(sequence.MakeSequence(first.dtype), first, *rest)


def _checked(items: Tensor) -> Tensor:
    require(items.info.sequence, "its first input must be a sequence")
    return items


@operator("SequenceInsert")
def insert(net: Builder, items: Tensor, item: Tensor, position: Tensor | None = None) -> Tensor:
    return net.add(sequence.SequenceInsert(), _checked(items), item, position)


@operator("SequenceErase")
def erase(net: Builder, items: Tensor, position: Tensor | None = None) -> Tensor:
    return net.add(sequence.SequenceErase(), _checked(items), position)


@operator("SequenceAt")
def item_at(net: Builder, items: Tensor, position: Tensor) -> Tensor:
    return net.add(sequence.SequenceAt(), _checked(items), position)


@operator("SequenceLength")
def length(net: Builder, items: Tensor) -> Tensor:
    return net.add(sequence.SequenceLength(), _checked(items))


@operator("SplitToSequence")
def split(
    net: Builder, x: Tensor, sizes: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> Tensor:
    return net.add(sequence.SplitToSequence(axis, bool(keepdims)), x, sizes)


@operator("ConcatFromSequence")
def join(net: Builder, items: Tensor, *, axis: int, new_axis: int = 0) -> Tensor:
    return net.add(sequence.JoinSequence(axis, bool(new_axis)), _checked(items))


@operator("Optional")
def optional(net: Builder, x: Tensor | None = None, *, type: TensorInfo | None = None) -> Tensor:
    if x is not None:
        return x
    if type is None:
        raise LayerError("it needs an input or a type")
    return net.add(sequence.Absent(type))


@operator("OptionalHasElement")
def has_element(net: Builder, x: Tensor | None = None) -> Tensor:
    return constant(False) if x is None else net.add(sequence.IsPresent(), x)


@operator("OptionalGetElement")
def get_element(net: Builder, x: Tensor) -> Tensor:
    return net.add(sequence.Unwrap(), x)
