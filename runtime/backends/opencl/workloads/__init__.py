"""Which workload runs which layer."""

from ....network import layers
from ....network.layers import attention
from ...movement import VIEWS
from . import elementwise, indexed, movement, products, rows, spatial
from .base import Workload

__all__ = ["WORKLOADS", "Workload"]

WORKLOADS: dict[type, type[Workload]] = {
    layers.Conv: products.Conv,
    layers.ConvTranspose: products.ConvTranspose,
    layers.FullyConnected: products.Filtered,
    layers.MatMul: products.MatMul,
    layers.Unary: elementwise.Unary,
    layers.Binary: elementwise.Binary,
    layers.Cast: elementwise.Cast,
    layers.Select: elementwise.Select,
    layers.Gather: indexed.Gather,
    attention.Append: indexed.Append,
    attention.CausalAttention: rows.CausalAttention,
    layers.Quantize: elementwise.Recode,
    layers.Dequantize: elementwise.Recode,
    layers.Reinterpret: movement.Reinterpret,
    **dict.fromkeys(VIEWS, movement.Viewing),
    layers.Split: movement.Split,
    layers.Concat: movement.Concat,
    layers.Pad: movement.Pad,
    layers.Reduce: rows.Reduce,
    layers.Softmax: rows.Softmax,
    layers.Normalize: rows.Normalize,
    layers.Pool: spatial.Pool,
    layers.Resize: spatial.Resize,
}
