"""Sensitivity analysis finds where a change in a tensor's last bit would grow beyond a rounding.

A rewrite that moves a rounding asks first: x * (1 / 41) could floor one short of x / 41. The
analysis follows the tensor forward through its readers, and stops at a layer whose last bits differ
between backends anyway. "Product" covers convolutions, fully connected layers and matmuls.
"""

from collections.abc import Callable

import numpy as np

from ..network import Array, Node, Tensor, layers
from .editor import GraphEditor

_SAMPLED_ROWS = 64
# A factor beyond this, or below its reciprocal, could make a rewrite overflow or underflow.
_LARGEST_FACTOR = 2.0**24


def is_moderate(factors: Array) -> bool:
    """Return whether the largest factor is safe to fold. A dead channel's may be tiny beside it."""
    return bool(1 / _LARGEST_FACTOR <= np.abs(factors).max(initial=0) <= _LARGEST_FACTOR)


def may_sum_exactly(product: Node) -> bool:
    """Return whether a product's result could be exact, judging by its first rows of weights.

    That takes a row with one term, or one of integers and bfloat16 values. With ordinary weights, a
    sum's last bits depend on its order, which no format specifies.
    """
    weights = product.operands[1]
    if weights.value is None or not weights.value.size or not weights.rank:
        return True
    values, quantization = weights.first_rows(_SAMPLED_ROWS), weights.quantization
    values = quantization.first_rows(len(values)).dequantize(values) if quantization else values
    rows = values.astype(np.float32).reshape(len(values), -1)
    terms = np.count_nonzero(rows, axis=1)
    has_few_bits = (rows.view(np.uint32) & 0xFFFF == 0) | (rows == np.rint(rows))
    return bool(((terms == 1) | (terms > 1) & has_few_bits.all(1)).any())


def _is_discontinuity(reader: Node, tensor: Tensor) -> bool:
    layer = reader.layer
    sizes = tensor in map(reader.input, layer.sizing_inputs)
    quantizes = isinstance(layer, layers.Quantize | layers.DynamicQuantize)
    return layer.is_discontinuous or sizes or quantizes or bool(reader.subgraphs)


def _is_discontinuity_or_singularity(reader: Node, tensor: Tensor) -> bool:
    return _is_discontinuity(reader, tensor) or tensor in map(
        reader.input, reader.layer.singular_inputs
    )


def feeds_a_discontinuity(editor: GraphEditor, tensor: Tensor) -> bool:
    """Return whether the tensor's last bit can reach a floor, a comparison or their like."""
    return _reaches(editor, tensor, _is_discontinuity)


def is_sensitive(editor: GraphEditor, tensor: Tensor) -> bool:
    """Return whether the last bit can reach a discontinuity, a root, a logarithm or a divisor."""
    return _reaches(editor, tensor, _is_discontinuity_or_singularity)


def may_rework(editor: GraphEditor, product: Node, result: Tensor) -> bool:
    """Return whether a rewrite may change the rounding of a product that leads to `result`."""
    return not (is_sensitive(editor, result) and may_sum_exactly(product))


def _reaches(editor: GraphEditor, start: Tensor, test: Callable[[Node, Tensor], bool]) -> bool:
    """Return whether the last bit of `start` can reach a reader that passes the test.

    The search is depth-first with its own stack, and its findings are kept for the sweep.
    """
    known, pending = editor.findings[test], [start]
    while pending:
        tensor = pending.pop()
        if tensor in known:
            continue
        readers = editor.readers(tensor)
        # What the graph around a subgraph does with its results is not known here.
        if (editor.is_inner and editor.is_output(tensor)) or any(test(r, tensor) for r in readers):
            known[tensor] = True
            continue
        later = [(r, y) for r in readers if not r.layer.inexact for y in r.outputs if is_real(y)]
        if unknown := [y for _, y in later if y not in known]:
            pending += [tensor, *unknown]
        else:
            known[tensor] = any(known[y] and _keeps_last_bits(reader) for reader, y in later)
    return bool(known[start])


def is_real(tensor: Tensor) -> bool:
    return tensor.dtype.kind not in "biu"


def _keeps_last_bits(node: Node) -> bool:
    return not isinstance(node.layer, layers.Product) or may_sum_exactly(node)
