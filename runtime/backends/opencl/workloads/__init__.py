"""The table of the workload that runs each layer. The backend refuses any other layer."""

from ....network import layers
from ....network.layers import attention
from ...movement import VIEWS
from . import elementwise, indexed, movement, products, rows, spatial
from .base import ClWorkload

__all__ = ["WORKLOADS", "ClWorkload"]

WORKLOADS: dict[type, type[ClWorkload]] = {
    layers.Conv: products.ClConvWorkload,
    layers.ConvTranspose: products.ClConvTransposeWorkload,
    layers.FullyConnected: products.ClFilteredWorkload,
    layers.MatMul: products.ClMatMulWorkload,
    layers.Unary: elementwise.ClUnaryWorkload,
    layers.Binary: elementwise.ClBinaryWorkload,
    layers.Cast: elementwise.ClCastWorkload,
    layers.Select: elementwise.ClSelectWorkload,
    layers.Gather: indexed.ClGatherWorkload,
    attention.Append: indexed.ClAppendWorkload,
    attention.CausalAttention: rows.ClCausalAttentionWorkload,
    layers.Quantize: elementwise.ClQuantizeConversionWorkload,
    layers.Dequantize: elementwise.ClQuantizeConversionWorkload,
    layers.Reinterpret: movement.ClReinterpretWorkload,
    **dict.fromkeys(VIEWS, movement.ClViewingWorkload),
    layers.Split: movement.ClSplitWorkload,
    layers.Concat: movement.ClConcatWorkload,
    layers.Pad: movement.ClPadWorkload,
    layers.Reduce: rows.ClReduceWorkload,
    layers.Softmax: rows.ClSoftmaxWorkload,
    layers.Normalize: rows.ClNormalizeWorkload,
    layers.Pool: spatial.ClPoolWorkload,
    layers.Resize: spatial.ClResizeWorkload,
}
