"""Converts mixtures of experts (MoE).

A router picks the top k experts for each token. Each expert becomes a Loop over the tokens that
chose it, a fixed number at a time. So no shape depends on the routing, and an idle expert's weights
are not read.
"""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ....runtime.network import (
    BOOL,
    FLOAT32,
    INT64,
    Builder,
    Graph,
    Tensor,
    TensorInfo,
    constant,
    ints,
    layers,
    require,
)
from ....runtime.network.graph import like
from ....runtime.network.layers import Function, Op, Reduction, indexing
from ..registry import MICROSOFT, covered, operator
from .quantization import UINT8
from .weight_only import INT8_ACCURACY, in_blocks, quantized_values

# An expert's weights are read once for this many tokens.
_TOKENS_AT_ONCE = 16
_FUNCTIONS = {
    "relu": layers.Unary(Function.CLAMP, 0, inf),
    "gelu": layers.Unary(Function.GELU_TANH),
    "silu": layers.Unary(Function.SILU),
    "identity": layers.Unary(Function.LINEAR, 1, 0),
}

_Activation: TypeAlias = Callable[[Builder, Tensor, Tensor | None], Tensor]


class _Projection(NamedTuple):
    """A projection has one weight matrix for each expert, and all of their biases."""

    weights: Sequence[Tensor]
    biases: Tensor | None
    dynamic: layers.Dynamic | None = None

    def apply(self, net: Builder, x: Tensor, expert: int) -> Tensor:
        require(
            not self.biases or self.biases.shape[:1] == (len(self.weights),),
            "it needs a bias for each expert",
        )
        bias = self.biases and constant(self.biases.numbers[expert], FLOAT32)
        return net.add(layers.FullyConnected(dynamic=self.dynamic), x, self.weights[expert], bias)


def _activation(
    *,
    activation_type: str = "relu",
    swiglu_fusion: int = 0,
    swiglu_limit: float = inf,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_limit_after_activation: int = 0,
) -> _Activation:
    """Return the function that activates the first projection, and gates the third by it."""
    covered(activation_type in (*_FUNCTIONS, "swiglu"), f"the activation '{activation_type}'")
    covered(not swiglu_limit_after_activation, "a limit after the activation")
    require(swiglu_fusion in (0, 1, 2), "its swiglu_fusion must be 0, 1 or 2")

    def plain(net: Builder, x: Tensor, up: Tensor | None) -> Tensor:
        return net.times(net.add(_FUNCTIONS[activation_type], x), up or 1)

    def swiglu(net: Builder, gate: Tensor, up: Tensor | None) -> Tensor:
        require(
            bool(up) != bool(swiglu_fusion), "SwiGLU needs either a third projection or a fused one"
        )
        if up is None and swiglu_fusion == 1:
            gate, up = (net.cut(gate, 1, start, step=2) for start in (0, 1))
        elif up is None:
            gate, up = net.split(gate, 1, 2)
        gate = net.unary(Function.CLAMP, gate, -inf, swiglu_limit)
        up = net.plus(net.unary(Function.CLAMP, up, -swiglu_limit, swiglu_limit), activation_beta)
        return net.times(
            net.times(gate, net.unary(Function.SIGMOID, net.times(gate, activation_alpha))), up
        )

    return swiglu if activation_type == "swiglu" else plain


def _mixture(
    net: Builder,
    x: Tensor,
    router_logits: Tensor,
    projections: Sequence[_Projection | None],
    mixing: Tensor | None = None,
    *,
    k: int = 1,
    normalize_routing_weights: int = 0,
    use_sparse_mixer: int = 0,
    **activation: Any,
) -> Tensor:
    covered(not use_sparse_mixer, "the sparse mixer")
    (first, last, third), activate = projections, _activation(**activation)
    assert first and last
    count, rows = len(first.weights), net.reshape(net.widened(x), -1, x.static_size(-1))
    require(
        all(len(one.weights) == count for one in (last, third) if one),
        "its projections differ in their experts",
    )
    require(
        router_logits.rank == 2 and router_logits.static_size(1) == count and 0 < k <= count,
        "its router does not fit its experts",
    )
    router_logits = net.widened(router_logits)
    _, chosen = net.add_many(indexing.TopK(1, True), router_logits, ints([k]))
    shares = net.widened(mixing) if mixing else net.add(layers.Softmax(), router_logits)
    # From here on, the routing has the shape [experts, tokens].
    matches = net.binary(
        Op.EQUAL, net.unsqueeze(chosen, 0), ints(np.arange(count).reshape(-1, 1, 1))
    )
    is_routed = net.reduce(Reduction.SUM, net.cast(matches, INT64), [2], keep=False)
    shares = net.where(net.cast(is_routed, BOOL), net.swap_last(shares), 0)
    if normalize_routing_weights:
        shares = net.divide(shares, net.reduce(Reduction.SUM, shares, [0]))
    tokens = net.size_of(rows, 0)
    _, orders = net.add_many(indexing.TopK(1, True), is_routed, net.sizes(tokens))
    counts = net.reduce(Reduction.SUM, is_routed, [1], keep=False)
    iterations = net.divide(net.plus(counts, _TOKENS_AT_ONCE - 1), _TOKENS_AT_ONCE)
    total = net.expand(like(rows, 0), net.shape_of(rows))

    def feed_forward(net: Builder, x: Tensor, expert: int) -> Tensor:
        inner = activate(net, first.apply(net, x, expert), third and third.apply(net, x, expert))
        return last.apply(net, inner, expert)

    for expert in range(count):
        inputs = [total, rows, orders, shares, counts]
        layer = layers.Loop(
            _expert_body(net.nested(), net.sources, inputs, expert, feed_forward), 1
        )
        total = net.add(layer, net.take(iterations, expert), None, *inputs)
    return net.narrowed(net.reshape_like(total, x), x.dtype)


def _expert_body(
    net: Builder,
    sources: Any,
    outer: list[Tensor],
    expert: int,
    feed_forward: Callable[..., Tensor],
) -> Graph:
    """Build the body of an expert's Loop, which adds its share for its next few tokens."""
    net.sources = sources
    iteration, going = net.input("", TensorInfo(INT64, ())), net.input("", TensorInfo(BOOL, ()))
    total, rows, orders, shares, counts = (net.input("", tensor.info) for tensor in outer)
    ranks = net.count_up(net.binary(Op.MIN, net.size_of(rows, 0), _TOKENS_AT_ONCE))
    ranks = net.plus(ranks, net.times(iteration, _TOKENS_AT_ONCE))
    is_routed = net.binary(Op.LESS, ranks, net.take(counts, expert))
    tokens = net.take(net.take(orders, expert), net.where(is_routed, ranks, 0))
    weights = net.unsqueeze(net.take(net.take(shares, expert), tokens), 1)
    results = net.times(feed_forward(net, net.take(rows, tokens), expert), weights)
    results = net.where(net.unsqueeze(is_routed, 1), results, 0)
    total = net.add(
        indexing.ScatterNd(indexing.Combine.ADD), total, net.unsqueeze(tokens, 1), results
    )
    return net.finish([going, total])


@operator(MICROSOFT + "MoE", shares=(_mixture, _activation))
def mixture_of_experts(
    net: Builder,
    x: Tensor,
    router_logits: Tensor,
    first: Tensor,
    first_bias: Tensor | None,
    last: Tensor,
    last_bias: Tensor | None = None,
    third: Tensor | None = None,
    third_bias: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    def projection(weights: Tensor | None, biases: Tensor | None) -> _Projection | None:
        require(not weights or weights.rank == 3, "it needs a matrix for each expert")
        matrices = [constant(one, FLOAT32) for one in weights.numbers] if weights else []
        return _Projection(matrices, biases) if weights else None

    projections = list(map(projection, (first, last, third), (first_bias, last_bias, third_bias)))
    return _mixture(net, x, router_logits, projections, **attributes)


@operator(MICROSOFT + "QMoE", shares=(_mixture, _activation))
def quantized_mixture_of_experts(
    net: Builder,
    x: Tensor,
    router_logits: Tensor,
    first: Tensor,
    first_scales: Tensor,
    first_bias: Tensor | None,
    last: Tensor,
    last_scales: Tensor,
    last_bias: Tensor | None = None,
    third: Tensor | None = None,
    third_scales: Tensor | None = None,
    third_bias: Tensor | None = None,
    first_zeros: Tensor | None = None,
    last_zeros: Tensor | None = None,
    third_zeros: Tensor | None = None,
    mixing: Tensor | None = None,
    *,
    expert_weight_bits: int = 4,
    block_size: int = 0,
    accuracy_level: int = 0,
    quant_type: str = "int",
    weights_prepacked: int = -1,
    **attributes: Any,
) -> Tensor:
    bits = expert_weight_bits
    covered(
        quant_type == "int" and bits in (2, 4, 8),
        f"experts of {bits} bits and the type '{quant_type}'",
    )
    covered(weights_prepacked != 1, "weights that are packed for one kind of processor")
    dynamic = (
        layers.Dynamic.PER_BLOCK
        if accuracy_level == INT8_ACCURACY and bits <= 4 and block_size
        else None
    )

    def projection(
        packed: Tensor | None, scales: Tensor | None, biases: Tensor | None, zeros: Tensor | None
    ) -> _Projection | None:
        if packed is None:
            return None
        require(
            packed.rank == 3 and packed.dtype == UINT8 and packed.numbers.size,
            "it needs a matrix of bytes for each expert",
        )
        count, units, width = packed.static_shape
        depth = width * 8 // bits
        blocks = scales.static_size(2) if scales and scales.rank == 3 else 1
        fits = scales and scales.numbers.size == count * units * blocks > 0 and depth % blocks == 0
        require(fits and block_size in (0, depth // blocks), "its scales do not fit its weights")
        assert scales
        factors, matrices = scales.numbers.reshape(count, units, blocks), []
        for expert, rows in enumerate(packed.numbers):
            zero = _zero_points(zeros, expert, bits, units, blocks) if zeros else 2 ** (bits - 1)
            matrices.append(
                in_blocks(
                    quantized_values(rows, bits, depth), factors[expert], zero, depth // blocks
                )
            )
        return _Projection(matrices, biases, dynamic)

    projections = [
        projection(first, first_scales, first_bias, first_zeros),
        projection(last, last_scales, last_bias, last_zeros),
        projection(third, third_scales, third_bias, third_zeros),
    ]
    return _mixture(net, x, router_logits, projections, mixing, **attributes)


def _zero_points(zeros: Tensor, expert: int, bits: int, units: int, blocks: int) -> Any:
    """Return one expert's zero points, which the file packs along their last axis."""
    require(
        zeros.rank in (2, 3) and expert < zeros.static_size(0),
        "it needs zero points for each expert",
    )
    rows = np.atleast_2d(zeros.numbers[expert])
    found = np.asarray(quantized_values(rows, bits, blocks if zeros.rank == 3 else units))
    require(found.size == units * blocks, "its zero points do not fit its scales")
    return found.reshape(units, blocks)
