"""Infers the block size of a model that ONNX Runtime saved in its NCHWc layout.

ONNX Runtime reorders such a model's weights in blocks of 8 or 16 channels, for the vectors of the
processor that saves it, and does not record which. The sizes of the tensors often allow only one.
Otherwise the weights tell: trained ones differ in magnitude from channel to channel, and the wrong
block size mixes the channels, which an analysis of variance shows. Random weights show nothing, so
they are read as ONNX Runtime would read them on this processor.
"""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import sqrt

import numpy as np
import onnx

from ...runtime.network import FLOAT32, Array, ModelError
from ..files import ModelFiles
from .schemas import qualified
from .tensors import to_array

NCHWC_DOMAIN = "com.microsoft.nchwc"
NCHWC = f"{NCHWC_DOMAIN}::"
_NARROW, _WIDE = 8, 16
# The two sizes' statistics must be this many standard deviations apart.
_SIGNIFICANT = 5.0


def unblocked(weights: Array, block: int) -> Array | None:
    """Return a convolution's weights as OIHW, or None if they cannot have this block size.

    They are stored as OIHWBiBo, or as OIHWBo if each output reads less than a block of channels.
    """
    if weights.ndim != 4 or not weights.size or weights.dtype != FLOAT32:
        return None
    outputs, inputs, height, width = weights.shape
    inner = block if inputs >= block else 1
    if outputs % block or inputs % inner:
        return None
    stored = weights.reshape(outputs // block, inputs // inner, height, width, inner, block)
    return stored.transpose(0, 5, 1, 4, 2, 3).reshape(weights.shape)


def resolve_layout(graph: onnx.GraphProto, weights: Mapping[str, Array], files: ModelFiles) -> None:
    """Give the nodes that depend on the block size an attribute `block`, if there are any."""
    graphs = list(_graphs_in(graph))
    nodes = [node for one in graphs for node in one.node]
    sized = [node for node in nodes if _name(node) in (NCHWC + "Conv", NCHWC + "ReorderInput")]
    if not sized:
        return
    constants = {x.name: to_array(x, files) for one in graphs for x in one.initializer} | {
        **weights
    }
    blocked = blocked_tensors(nodes)
    filters = {
        node.output[0]: constants[node.input[1]]
        for node in sized
        if node.output and len(node.input) > 1 and node.input[1] in constants
    }
    possible = [
        block
        for block in (_NARROW, _WIDE)
        if all(unblocked(one, block) is not None for one in filters.values())
        and all(_allows(node, block, blocked, filters, constants) for node in nodes)
    ]
    if not possible:
        raise ModelError(
            "the model's NCHWc operators fit no block size. If it has been edited, edit the model "
            "that ONNX Runtime optimized instead"
        )
    block = possible[0] if len(possible) == 1 else _likelier(list(filters.values()))
    for node in sized:
        kept = [attribute for attribute in node.attribute if attribute.name != "block"]
        del node.attribute[:]
        node.attribute.extend([*kept, onnx.helper.make_attribute("block", block)])
    # These only expose the blocks as an axis of their own, so that operands broadcast.
    for node in nodes:
        if _name(node) == "Reshape" and blocked.intersection(node.input[:1]):
            node.op_type = "Identity"
            del node.input[1:], node.attribute[:]


def _name(node: onnx.NodeProto) -> str:
    return qualified(node.domain, node.op_type)


def _graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs_in(attribute.g)


def blocked_tensors(nodes: Sequence[onnx.NodeProto]) -> set[str]:
    """Return the names of the tensors in the layout, which ordinary operators pass on too."""
    readers = defaultdict(list)
    for node in nodes:
        for name in node.input:
            readers[name].append(node)
    pending, blocked = [node for node in nodes if _name(node).startswith(NCHWC)], set[str]()
    while pending:
        node = pending.pop()
        if _name(node) != NCHWC + "ReorderOutput":
            for name in set(node.output) - blocked - {""}:
                blocked.add(name)
                pending += readers[name]
    return blocked


def _allows(
    node: onnx.NodeProto,
    block: int,
    blocked: set[str],
    filters: Mapping[str, Array],
    constants: Mapping[str, Array],
) -> bool:
    """Return whether ONNX Runtime could have written this node with this block size."""
    name = _name(node)
    numbers: dict[str, int] = {attribute.name: attribute.i for attribute in node.attribute}
    source, result = (next(iter(names), "") for names in (node.input, node.output))
    if name == NCHWC + "Conv" and result in filters:
        inputs: int = filters[result].shape[1]
        if numbers.get("group", 1) == 1:
            return (inputs >= block) == (source in blocked)
        return inputs == 1 or inputs >= block
    if name == NCHWC + "ReorderOutput" and source in filters:
        return len(filters[source]) - numbers.get("channels", 0) < block
    if name == "Reshape" and source in blocked and node.input[-1] in constants:
        shape = constants[node.input[-1]]
        return shape.shape != (5,) or bool(shape[-1] == block)
    return True


def _likelier(filters: list[Array]) -> int:
    """Return the block size that the weights speak for, where both are possible."""
    difference, freedom = 0.0, 0
    for weights in filters:
        magnitudes = np.abs(np.nan_to_num(weights, posinf=0, neginf=0))
        wide, narrow = (unblocked(magnitudes, block) for block in (_WIDE, _NARROW))
        assert wide is not None and narrow is not None
        if not np.array_equal(wide, narrow):
            spread = magnitudes.var(dtype=np.float64)
            difference += (_explained(wide) - _explained(narrow)) / spread
            freedom += sum(weights.shape) - weights.ndim
    # By chance, each of the two sums is chi-squared, with a variance of twice its freedom.
    if abs(difference) > _SIGNIFICANT * sqrt(4 * freedom):
        return _WIDE if difference > 0 else _NARROW
    block = _native_block()
    if freedom:
        warnings.warn(
            "the model is in ONNX Runtime's NCHWc layout, and does not show for which vector "
            f"width. It is read in this processor's blocks of {block} channels, as ONNX Runtime "
            "reads it. If another kind of processor saved it, save it at ORT_ENABLE_EXTENDED",
            stacklevel=2,
        )
    return block


def _explained(values: Array) -> float:
    """Return the sum of squares that the axes explain, each on its own."""
    others = (tuple(set(range(values.ndim)) - {axis}) for axis in range(values.ndim))
    return values.size * sum(float(values.mean(axes, np.float64).var()) for axes in others)


def _native_block() -> int:
    """Return ONNX Runtime's block size here, which is narrow only on x86 without AVX-512."""
    extensions = np.show_config("dicts")["SIMD Extensions"]
    names = [*extensions.get("baseline", ()), *extensions.get("found", ())]
    return (
        _WIDE if any(name.startswith(("AVX512", "X86_V4", "NEON")) for name in names) else _NARROW
    )
