"""Pad fusion folds a Pad into the window of the convolution or pool that reads it.

The window's own padding then does the work, and the padded tensor is never an output of a node.
"""

from dataclasses import replace

import numpy as np

from ..network import Node, Shape, Tensor, is_static, layers
from ..network.layers import Pads, Pooling, Same, Window
from .editor import GraphEditor, Replacement, rule
from .operands import scalar
from .views import keeps_encoding, source_of


def may_pad(window: Window, kernel: Shape) -> bool:
    """Return whether the window can reach beyond an input of some size."""
    if isinstance(window.padding, Same):
        return set(kernel) != {1}
    return window.ceil or any(map(any, window.padding))


def _spatial_padding(x: Tensor) -> tuple[Pads, float | None] | None:
    """Return the pads and the fill, if x comes from a Pad that only grows the spatial axes."""
    node = x.producer
    if node is None or node.layer != layers.Pad() or not keeps_encoding(x):
        return None
    amounts, fill = node.operands[1].ints, node.input(2)
    if min(amounts) < 0 or any(amounts[:2] + amounts[-2:]):
        return None
    if fill is not None and fill.info.encoding != x.info.encoding:
        return None
    pads = tuple(zip(amounts[2:-2:2], amounts[3:-2:2], strict=True))
    return pads, 0 if fill is None else scalar(fill)


def _widened(window: Window, x: Tensor, kernel: Shape, extra: Pads) -> Window | None:
    """Return the window with the extra padding added to its own, or None if it cannot be."""
    padding, sizes = window.padding, x.shape[1:-1]
    extents = tuple(size for size in kernel if isinstance(size, int))
    if window.ceil or len(extents) != len(extra):
        return None
    if isinstance(padding, Same):
        if not is_static(sizes):
            return None
        padding = window.pads(sizes, extents)
    pads = tuple((a + c, b + d) for (a, b), (c, d) in zip(padding, extra, strict=True))
    return replace(window, padding=pads)


@rule(layers.Conv)
def fold_into_conv(editor: GraphEditor, node: Node, layer: layers.Conv) -> Replacement:
    x, weights, *_ = node.operands
    padding = _spatial_padding(x)
    if padding is None or padding[1] != 0:
        return None
    window = _widened(layer.window, x, weights.shape[1:-1], padding[0])
    if window is None:
        return None
    return editor.repeat(node, [source_of(x), *node.inputs[1:]], replace(layer, window=window))


def _is_never_below(x: Tensor, fill: float) -> bool:
    layer = x.producer and x.producer.layer
    if isinstance(layer, layers.Unary) and layer.function is layers.Function.CLAMP:
        return fill <= min(layer.alpha, layer.beta)
    return fill <= (min(layer.clamp) if layer else -np.inf)


@rule(layers.Pool)
def fold_into_pool(editor: GraphEditor, node: Node, layer: layers.Pool) -> Replacement:
    """Fold a Pad whose fill the pool's own padding can stand for.

    That padding is no value at all, unless an average counts it as zeros. So a max pool takes only
    a fill that never wins.
    """
    x = node.operands[0]
    padding = _spatial_padding(x)
    if padding is None or padding[1] is None or editor.must_keep_rounding(x):
        return None
    window = _widened(layer.window, x, layer.kernel, padding[0])
    if window is None or isinstance(window.padding, Same):
        return None
    if layer.pooling is Pooling.MAX:
        pairs = zip(window.padding, layer.kernel, strict=True)
        always_sees_data = max(window.dilations) == 1 and all(max(p) < k for p, k in pairs)
        if not always_sees_data or not _is_never_below(source_of(x), padding[1]):
            return None
    elif padding[1] == 0 and (layer.count_padding or not may_pad(layer.window, layer.kernel)):
        layer = replace(layer, count_padding=True)
    else:
        return None
    return editor.repeat(node, [source_of(x)], replace(layer, window=window))


RULES = (fold_into_conv, fold_into_pool)
