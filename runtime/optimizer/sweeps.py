"""This module gives the rules of each sweep, and the order of the sweeps.

Quantization comes first, while its operators are still as the file has them, then the recognition
of formulas, then layout, and then fusion.
"""

from ..network import layers
from ..network.types import is_16_bit_float
from . import (
    activations,
    affine,
    clamps,
    constants,
    control_flow,
    denormals,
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


def run_sweeps(editor: GraphEditor) -> None:
    if any(
        is_16_bit_float(tensor.dtype) for node in editor.graph.nodes for tensor in node.operands
    ):
        editor.sweep(*activations.GELUS)  # while their constants show how they were rounded
        editor.sweep(*halves.RULES)
    editor.sweep(*dynamic_quantization.RULES)
    editor.sweep(*_QUANTIZE, denormals.keep_epsilon)
    editor.sweep(*_TIDY, duplicates.merger(), *_RECOGNIZE)
    editor.sweep(*reshapes.RULES, *rows.RULES)
    if any(isinstance(node.layer, layers.Transpose) for node in editor.graph.nodes):
        layout.move_regions(editor)
        editor.sweep(*_TIDY, duplicates.merger(), *_SINK)
        layout.move_regions(editor)
    editor.sweep(*_TIDY, *_FUSE)
    editor.sweep(*_TIDY, duplicates.merger(), *_FINISH)
