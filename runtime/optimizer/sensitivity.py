"""Finds where a change in a tensor's last bit would grow into more than a rounding."""

from collections.abc import Callable

import numpy as np

from ..network import Array, Node, Tensor, layers
from .editor import GraphEditor

_SAMPLED_ROWS = 64
# A factor beyond this, or below its reciprocal, could make a rewrite overflow or underflow.
_LARGEST_FACTOR = 2.0**24


def is_moderate(factors: Array) -> bool:
    """Some may be tiny beside the largest, as those of dead channels are."""
    return bool(1 / _LARGEST_FACTOR <= np.abs(factors).max(initial=0) <= _LARGEST_FACTOR)


def may_sum_exactly(product: Node) -> bool:
    """With ordinary weights, a sum's last bits depend on its order, which no format specifies."""
    weights = product.operands[1]
    if weights.value is None or not weights.value.size or not weights.rank:
        return True
    values, quantization = weights.value[:_SAMPLED_ROWS], weights.quantization
    values = quantization.first_rows(len(values)).dequantize(values) if quantization else values
    rows = values.astype(np.float32).reshape(len(values), -1)
    terms = np.count_nonzero(rows, axis=1)
    is_short = (rows.view(np.uint32) & 0xFFFF == 0) | (rows == np.rint(rows))
    return bool(((terms == 1) | (terms > 1) & is_short.all(1)).any())


def _is_step(reader: Node, tensor: Tensor) -> bool:
    layer = reader.layer
    sizes = tensor in map(reader.input, layer.sizing_inputs)
    encodes = isinstance(layer, layers.Quantize | layers.DynamicQuantize)
    return layer.is_discontinuous or sizes or encodes or bool(reader.subgraphs)


def _is_step_or_singular(reader: Node, tensor: Tensor) -> bool:
    return _is_step(reader, tensor) or tensor in map(reader.input, reader.layer.singular_inputs)


def feeds_a_step(editor: GraphEditor, tensor: Tensor) -> bool:
    """Whether its last bit can reach a floor, a comparison or their like."""
    return _reaches(editor, tensor, _is_step)


def is_sensitive(editor: GraphEditor, tensor: Tensor) -> bool:
    """Whether its last bit can reach a step, or else a root, a logarithm or a divisor."""
    return _reaches(editor, tensor, _is_step_or_singular)


def may_rework(editor: GraphEditor, product: Node, result: Tensor) -> bool:
    """Whether a rewrite may change how a product, which leads to `result`, rounds."""
    return not (is_sensitive(editor, result) and may_sum_exactly(product))


def _reaches(editor: GraphEditor, start: Tensor, test: Callable[[Node, Tensor], bool]) -> bool:
    known, pending = editor.findings[test], [start]
    while pending:
        tensor = pending.pop()
        if tensor in known:
            continue
        readers = editor.readers(tensor)
        # What the network around a subgraph does with its results is not known here.
        if (editor.is_inner and editor.is_output(tensor)) or any(test(r, tensor) for r in readers):
            known[tensor] = True
            continue
        later = [(r, y) for r in readers if not r.layer.inexact for y in r.outputs if _is_real(y)]
        if unknown := [y for _, y in later if y not in known]:
            pending += [tensor, *unknown]
        else:
            known[tensor] = any(known[y] and _keeps_last_bits(reader) for reader, y in later)
    return bool(known[start])


def _is_real(tensor: Tensor) -> bool:
    return tensor.dtype.kind not in "biu"


def _keeps_last_bits(node: Node) -> bool:
    return not isinstance(node.layer, layers.Product) or may_sum_exactly(node)
