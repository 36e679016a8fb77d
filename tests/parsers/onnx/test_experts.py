"""Tests MoE and QMoE against ONNX Runtime."""

import numpy as np
import pytest

from support.onnx_models import (
    MICROSOFT,
    Fixed,
    assert_agrees,
    codes,
    normal,
    run,
    run_peer,
    single_node,
)

EXPERTS, WIDTH, INNER = 4, 32, 64
FUSED = {"activation_type": "swiglu", "swiglu_fusion": 1}
CLAMPED = FUSED | {"swiglu_limit": 0.7, "activation_alpha": 1.702, "activation_beta": 1.0}


def mixture(operator, tokens, weights, **attributes):
    votes = normal(tokens, EXPERTS)
    votes[:, 0] += 1  # One expert then takes several iterations.
    inputs = normal(1, tokens, WIDTH), votes, *weights
    model, feeds = single_node(operator, *inputs, domain=MICROSOFT, **attributes)
    for declared in model.graph.input:
        declared.type.tensor_type.shape.dim[-2].dim_param = "tokens"
    return model, feeds


@pytest.mark.parametrize("tokens", [1, 40])
@pytest.mark.parametrize("normalizes", [0, 1])
@pytest.mark.parametrize(
    "activation",
    [*({"activation_type": kind} for kind in ("relu", "gelu", "silu", "identity")), FUSED, CLAMPED],
    ids=lambda attributes: "-".join(map(str, attributes.values())),
)
def test_float_experts(activation, normalizes, tokens, tmp_path):
    units = INNER * (1 + ("swiglu_fusion" in activation))
    shapes = (units, WIDTH), (units,), (WIDTH, INNER), (WIDTH,)
    weights = [Fixed(normal(EXPERTS, *shape) / 6) for shape in shapes]
    options = {"k": 2, "normalize_routing_weights": normalizes} | activation
    assert_agrees(*mixture("MoE", tokens, weights, **options), tmp_path)


@pytest.mark.parametrize("tokens", [1, 40])
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(("block", "has_zeros"), [(0, False), (16, False), (16, True)])
def test_quantized_experts(block, has_zeros, bits, tokens, tmp_path):
    weights, zeros, reals = [], [], []
    for units, depth in ((2 * INNER, WIDTH), (WIDTH, INNER)):
        blocks = (depth // block,) if block else ()
        scales = (np.abs(normal(EXPERTS, units, *blocks)) + 1) / 2 ** (bits + 2)
        packed, bias = codes(np.uint8, EXPERTS, units, depth * bits // 8), normal(EXPERTS, units)
        weights += map(Fixed, (packed, scales, bias))
        zeros.append(codes(np.uint8, EXPERTS, units, *(n * bits // 8 for n in blocks)))
        if bits == 8 and block:
            steps = packed - (zeros[-1].repeat(block, 2) if has_zeros else 128) * np.float32(1)
            reals += Fixed(steps * scales.repeat(block, 2)), Fixed(bias)
    weights += [None, None, None, *map(Fixed, zeros)] * has_zeros
    options = {"k": 2, "normalize_routing_weights": 1} | CLAMPED
    case = mixture("QMoE", tokens, weights, expert_weight_bits=bits, block_size=block, **options)
    # With such weights ONNX Runtime rounds the input too, so it gets them as floats.
    expected = run_peer(*(mixture("MoE", tokens, reals, **options) if reals else case))
    np.testing.assert_allclose(run(*case, tmp_path), expected, atol=1e-4)
