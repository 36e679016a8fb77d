"""Converts ONNX Runtime's fused form of BERT's first layer.

It is taken apart into gathers of the token, position and segment embeddings, their sum, and a layer
normalization.
"""

from typing import Any

from ....runtime.network import INT32, Builder, Tensor, constant, layers, require
from ....runtime.network.layers import Reduction
from ..registry import MICROSOFT, covered, operator
from .quantization import dequantize_linear


@operator(MICROSOFT + "EmbedLayerNormalization")
def embed_layer_normalization(
    net: Builder,
    tokens: Tensor,
    segments: Tensor | None,
    token_table: Tensor,
    position_table: Tensor,
    segment_table: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Tensor]:
    covered(mask_index_type in (0, 1), f"the mask_index_type {mask_index_type}")
    positions = positions or net.count_up(net.size_of(tokens, 1))
    total = net.plus(net.take(token_table, tokens), net.take(position_table, positions))
    if segments is not None and segment_table is not None:
        total = net.plus(total, net.take(segment_table, segments))
    if mask is None:
        lengths = net.expand(constant(0, INT32), net.size_of(tokens, 0))
    else:
        lengths = net.reduce(Reduction.SUM, mask, [1], keep=False)
    return [net.add(layers.Normalize((2,), epsilon), total, scale, shift), lengths, total]


@operator(MICROSOFT + "QEmbedLayerNormalization")
def quantized_embed_layer_normalization(
    net: Builder, tokens: Tensor, segments: Tensor | None, *rest: Any, epsilon: float = 1e-12
) -> list[Tensor]:
    """Dequantize the five weights, and convert the float operator.

    `rest` has the five weights, the mask, each weight's scale, and then each one's zero point.
    """
    require(len(rest) == 16, "it needs five weights, a mask, and scales and zero points")
    needed = (rest[at + part] for at in range(5) for part in (0, 6) if at != 2 or rest[2])
    require(all(needed), "a weight or its scale is missing")
    triples = zip(rest[:5], rest[6:11], rest[11:], strict=True)
    real = [
        values and dequantize_linear(net, values, scale, zero) for values, scale, zero in triples
    ]
    inputs: list[Any] = [*real, rest[5]]
    return embed_layer_normalization(net, tokens, segments, *inputs, epsilon=epsilon)
