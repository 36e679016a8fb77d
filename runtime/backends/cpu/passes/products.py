"""Fuses epilogues into products, and chains the convolutions around a depthwise one.

A product here is a convolution or a fully connected layer with packed weights. Its epilogue works
on the accumulators, which saves a pass over the output. A chain runs a band of rows at a time, so
that the wide tensors of an inverted residual block stay in the cache.
"""

from dataclasses import replace

import numpy as np

from ....network import UNBOUNDED, Array, Node, Tensor, layers
from ....network.layers import Function, Op
from ....network.layers.fused import DepthwiseChain, FusedProduct, body_of
from ....network.shapes import fits
from ..arguments.structs import MAX_ACTIVATIONS, QuantizedAdd
from ..formats import Int8
from ..formats.filters import is_depthwise, is_packed
from .readers import Readers


def match_epilogue(node: Node, readers: Readers) -> FusedProduct | None:
    """Return the product with the longest epilogue that the kernels can apply, if it has one."""
    if not isinstance(node.layer, layers.Weighted) or not is_packed(node):
        return None
    fused = FusedProduct.of(node)
    while True:
        nodes = [*fused.body.nodes, *readers.reshapes_after(fused.body.outputs[0])]
        following = readers.only_reader(nodes[-1].output)
        longer = following and _extended(fused, nodes, following)
        if not following or not longer:
            return fused if len(fused.body.nodes) > 1 else None
        fused = replace(longer, body=body_of([*nodes, following]))


def _extended(fused: FusedProduct, before: list[Node], node: Node) -> FusedProduct | None:
    """Return the fused layer with this node added to its epilogue, if the order allows it.

    The kernels apply the residual, the PReLU slopes, the clamp and the activations, in that order.
    """
    layer, result, product = node.layer, before[-1].output, fused.product
    is_gemm = not is_depthwise(product) and not isinstance(product.layer, layers.ConvTranspose)
    if isinstance(layer, layers.Binary) and layer.op is Op.ADD:
        takes_residual = is_gemm and len(fused.body.nodes) == 1
        return _with_residual(fused, result, node) if takes_residual else None
    if not (result.is_float32 and node.output.is_float32):
        return None
    in_registers = fused.bounds == UNBOUNDED and not fused.activations
    takes_slopes = in_registers and is_gemm and fused.slopes is None and not _has_reshape(before)
    if takes_slopes and (slopes := _slopes(node, result)) is not None:
        return replace(fused, slopes=slopes, bounds=layer.clamp)
    if not isinstance(layer, layers.Unary) or len(fused.activations) == MAX_ACTIVATIONS:
        return None
    if in_registers and layer.function is Function.CLAMP:
        return replace(fused, bounds=(layer.alpha, layer.beta))
    return replace(fused, activations=(*fused.activations, layer))


def _with_residual(fused: FusedProduct, result: Tensor, add: Node) -> FusedProduct | None:
    (other,) = (tensor for tensor in add.operands if tensor is not result)
    if None in (result.info.shape, other.info.shape) or not fits(result.shape, other.shape):
        return None
    tensors = *add.operands, add.output
    if QuantizedAdd.suits(result, other, add.output) and Int8.takes(fused.product):
        return replace(fused, addition=add, residual=other)
    if all(t.is_float32 for t in tensors) and fused.bounds == UNBOUNDED:
        return replace(fused, addition=add, residual=other, bounds=add.layer.clamp)
    return None


def _slopes(node: Node, x: Tensor) -> Array | None:
    """Return the slope of each channel, if the node is a leaky or parametric ReLU of x."""
    layer = node.layer
    if isinstance(layer, layers.Unary) and layer.function is Function.LEAKY_RELU:
        return np.array([layer.alpha], np.float32)
    if not isinstance(layer, layers.Binary) or layer.op is not Op.PRELU or x.info.shape is None:
        return None
    slope = node.operands[1]
    if slope.value is None or slope.rank > x.rank or slope.value.size not in (1, x.shape[-1]):
        return None
    return slope.real_value().ravel() if set(slope.shape[:-1]) <= {1} else None


def _has_reshape(nodes: list[Node]) -> bool:
    return any(isinstance(node.layer, layers.Reshaping) for node in nodes)


def match_chain(node: Node, readers: Readers) -> DepthwiseChain | None:
    """Return the chain of expanding, depthwise and projecting convolutions that starts here.

    Either the first or the last of the three may be missing.
    """
    if not _is_convolution(node):
        return None
    chain = [node]
    while (following := readers.only_reader(chain[-1].output)) and _is_convolution(following):
        last, product = FusedProduct.of(chain[-1]), FusedProduct.of(following).product
        if (len(chain) > 1 and is_depthwise(product)) or not _can_feed(last, product):
            break
        chain.append(following)
    return DepthwiseChain(body_of(chain)) if len(chain) > 1 else None


def _is_convolution(node: Node) -> bool:
    product = node.layer.product if isinstance(node.layer, FusedProduct) else node
    return (
        isinstance(product.layer, layers.Conv) and is_packed(product) and not product.layer.dynamic
    )


def _can_feed(first: FusedProduct, node: Node) -> bool:
    """Return whether the two can be chained: ordinary into depthwise, or that into pointwise."""
    layer, before, (x, weights, *_) = node.layer, first.product.layer, node.operands
    assert isinstance(layer, layers.Conv) and isinstance(before, layers.Conv)
    tensors = first.product.operands[0], x, node.output
    on_bytes = Int8.takes(first.product) and Int8.takes(node)
    same_dtypes = on_bytes or all(t.is_float32 for t in tensors)
    if x is not first.body.outputs[0] or not same_dtypes:
        return False
    if weights.rank != 4 or _has_reshape(first.body.nodes):
        return False
    if is_depthwise(node):
        alone = before.groups == 1 and not first.residual
        return alone and weights.shape[0] == layer.groups and layer.window.dilations[0] == 1
    return (
        is_depthwise(first.product)
        and layer.groups == 1
        and weights.shape[1:-1] == layer.window.strides == (1, 1)
        and layer.window.pads((1, 1), (1, 1)) == ((0, 0), (0, 0))
    )
