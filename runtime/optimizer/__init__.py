"""Rewrites that help every backend."""

import numpy as np

from ..network import Evaluator, Network, layers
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
from .graph import Graph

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


def optimize(
    network: Network, evaluate: Evaluator, options: Options, is_inner: bool = False
) -> Network:
    """Rewrite the network and its subnetworks in place. Its inputs stay the same tensors."""
    with np.errstate(all="ignore"):
        _run_passes(Graph(network, evaluate, options, is_inner))
    for node in network.nodes:
        for subnetwork in node.subnetworks:
            optimize(subnetwork, evaluate, options, is_inner=True)
    return network


def _run_passes(graph: Graph) -> None:
    if any(is_half(tensor.dtype) for node in graph.network.nodes for tensor in node.operands):
        graph.sweep(*activations.GELUS)  # while their constants show how they were rounded
        graph.sweep(*halves.RULES)
    graph.sweep(*dynamic_quantization.RULES)
    graph.sweep(*_QUANTIZE)
    graph.sweep(*_TIDY, duplicates.merger(), *_RECOGNIZE)
    graph.sweep(*reshapes.RULES, *rows.RULES)
    if any(isinstance(node.layer, layers.Transpose) for node in graph.network.nodes):
        layout.move_regions(graph)
        graph.sweep(*_TIDY, duplicates.merger(), *_SINK)
        layout.move_regions(graph)
    graph.sweep(*_TIDY, *_FUSE)
    graph.sweep(*_TIDY, duplicates.merger(), *_FINISH)
