"""Rewrites that help every backend."""

import numpy as np

from ..network import Evaluator, Graph, layers
from ..network.types import is_half
from ..options import Options
from . import (
    activations,
    affine,
    clamps,
    constants,
    control_flow,
    duplicates,
    dynamic_quantization,
    halves,
    identities,
    layout,
    masks,
    matrices,
    normalization,
    padding,
    quantization,
    reshapes,
    rows,
    scales,
    slices,
    upsampling,
)
from .editor import GraphEditor

_ALWAYS = (control_flow.inline_known_branch, *identities.RULES)
_TIDY = (constants.fold, *_ALWAYS, *reshapes.RULES)
_QUANTIZE = (constants.fold_except_dequantize, *_ALWAYS, *quantization.RULES)
_RECOGNIZE = (
    *clamps.RULES,
    *activations.RULES,
    *normalization.RULES,
    *masks.RULES,
    matrices.constant_product,
)
_SINK = (layout.sink_transpose, reshapes.sink_transpose, reshapes.raise_transpose)
_FUSE = (*clamps.RULES, *padding.RULES, *matrices.RULES, *affine.RULES, *scales.RULES, *rows.RULES)
_FINISH = (
    reshapes.transpose_to_reshape,
    matrices.join_siblings,
    *upsampling.RULES,
    *slices.RULES,
    control_flow.bind_constants,
)


def optimize(graph: Graph, evaluate: Evaluator, options: Options, is_inner: bool = False) -> Graph:
    """Rewrite the network and its subgraphs in place. Its inputs stay the same tensors."""
    with np.errstate(all="ignore"):
        _run_passes(GraphEditor(graph, evaluate, options, is_inner))
    for node in graph.nodes:
        for subgraph in node.subgraphs:
            optimize(subgraph, evaluate, options, is_inner=True)
    return graph


def _run_passes(editor: GraphEditor) -> None:
    if any(is_half(tensor.dtype) for node in editor.graph.nodes for tensor in node.operands):
        editor.sweep(*activations.GELUS)  # while their constants show how they were rounded
        editor.sweep(*halves.RULES)
    editor.sweep(*dynamic_quantization.RULES)
    editor.sweep(*_QUANTIZE)
    editor.sweep(*_TIDY, duplicates.merger(), *_RECOGNIZE)
    editor.sweep(*reshapes.RULES, *rows.RULES)
    if any(isinstance(node.layer, layers.Transpose) for node in editor.graph.nodes):
        layout.move_regions(editor)
        editor.sweep(*_TIDY, duplicates.merger(), *_SINK)
        layout.move_regions(editor)
    editor.sweep(*_TIDY, *_FUSE)
    editor.sweep(*_TIDY, duplicates.merger(), *_FINISH)
