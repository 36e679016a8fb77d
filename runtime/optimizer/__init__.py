"""The optimizer: rewrites of the graph that help every backend.

Each module holds the rules of one kind of rewrite. A sweep offers every node to a list of rules,
and `_run_passes` gives the order of the sweeps: quantization first, while its operators are still
as the file has them, then the recognition of formulas, then layout, and then fusion.
"""

import numpy as np

from ..network import Evaluator, Graph, layers
from ..network.types import is_16_bit_float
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
    loop_windows,
    loops,
    masks,
    matrices,
    normalization,
    padding,
    quantization,
    reshapes,
    resizes,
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
    resizes.drop_unit_scales,
    *loops.RULES,
    loop_windows.gather_windows,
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
    """Rewrite the graph and its subgraphs in place. Its inputs stay the same tensors."""
    with np.errstate(all="ignore"):
        _run_passes(GraphEditor(graph, evaluate, options, is_inner))
    for node in graph.nodes:
        for subgraph in node.subgraphs:
            optimize(subgraph, evaluate, options, is_inner=True)
    return graph


def _run_passes(editor: GraphEditor) -> None:
    if any(
        is_16_bit_float(tensor.dtype) for node in editor.graph.nodes for tensor in node.operands
    ):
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
