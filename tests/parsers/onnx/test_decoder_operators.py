"""Tests the operators of LFM2, Qwen3.5 and ONNX Runtime's Whisper export against that engine."""

import numpy as np
import onnx
import pytest

from support.commands import nncli_json
from support.onnx_models import (
    MICROSOFT,
    Fixed,
    assert_agrees,
    make_model,
    normal,
    save,
    single_node,
)


def case(operator, *inputs, **attributes):
    return pytest.param(operator, inputs, attributes, id=operator)


def draws(*shape, count=2):
    return list(normal(count, *shape) / 2)


def linear(rule, queries, keys, values, factors=1, rates=None, has_state=True):
    """Make a case with these numbers of heads, in which keys have 4 features and values 6."""
    heads = normal(2, 3, queries * 4), normal(2, 3, keys * 4)[::-1] / 2, normal(2, 3, values * 6)
    state = normal(2, values, 4, 6) if has_state else None
    decay = -abs(normal(2, 3, values * factors)) if "gated" in rule else None
    rate = abs(normal(2, 3, rates or values)) / 3 if "delta" in rule else None
    counts = {"q_num_heads": queries, "kv_num_heads": values, "outputs": 2}
    return case("LinearAttention", *heads, state, decay, rate, update_rule=rule, **counts)


TAPS, BIAS = Fixed(normal(5, 1, 3)), Fixed(normal(5))
TABLES = Fixed(np.cos(normal(9, 6))), Fixed(np.sin(normal(9, 6)))
PLACES = np.random.default_rng(0).integers(0, 9, (3, 2, 3))
# Two inputs have three beams each, which have filled four of seven positions.
STEP, CACHES, USED = draws(6, 1, 8, count=3), draws(6, 2, 7, 4), np.int32([4])
BEAMS = np.random.default_rng(0).integers(0, 3, (2, 3, 7), np.int32)
SCORES = {"num_heads": 2, "outputs": ["y", "", "", "scores"]}
MASK = np.int32([[1, 1, 0, 1, 1]] * 6)
ROPE = {"mrope_section": [3, 2, 1]}

CASES = [
    case("CausalConvWithState", normal(2, 5, 4), TAPS, BIAS, normal(2, 5, 2), outputs=2),
    case("CausalConvWithState", normal(2, 5, 1), TAPS, activation="silu", outputs=2),
    case(
        "CausalConvWithState", normal(2, 5, 3), TAPS, None, normal(2, 5, 4), dilation=2, outputs=2
    ),
    case("CausalConvWithState", normal(2, 5, 3), Fixed(normal(5, 1, 1)), outputs=2),
    case("CausalConvWithState", normal(2, 4, 1, 5), TAPS, BIAS, channels_last=1, outputs=2),
    linear("linear", 2, 2, 2, has_state=False),
    linear("gated", 4, 2, 2, factors=4),
    linear("delta", 2, 2, 2, rates=1),
    linear("gated_delta", 2, 2, 4),
    linear("gated_delta", 2, 4, 4, factors=4),
    case("LinearAttentionGate", normal(2, 3, 5) * 30, BIAS, Fixed(-abs(normal(5)))),
    case("LinearAttentionGate", normal(2, 3, 5), BIAS, BIAS, normal(2, 3, 5), outputs=2),
    case("GatedRMSNorm", normal(2, 3, 10), BIAS, draws(2, 3, 10)[0], epsilon=0.1),
    case("GatedRMSNorm", normal(3, 5), BIAS, draws(3, 5)[0], activation="sigmoid"),
    case("GatedAdd", *draws(2, 3, 5), normal(2, 3, 1)),
    case("MRotaryEmbedding", normal(2, 3, 24), PLACES, *TABLES, **ROPE, num_heads=2),
    case(
        "MRotaryEmbedding", normal(2, 2, 3, 12), PLACES, *TABLES, **ROPE, interleaved=1, scale=0.5
    ),
    case(
        "MRotaryEmbedding",
        *(normal(2, 3, 32), PLACES, *TABLES),
        **ROPE,
        mrope_layout=1,
        num_heads=2,
        rotary_embedding_dim=12,
    ),
    case("MultiHeadAttention", normal(6, 3, 8), *CACHES, **SCORES),
    case("MultiHeadAttention", STEP[0], *CACHES, *[None] * 5, USED, BEAMS, **SCORES),
    case("MultiHeadAttention", *draws(6, 5, 8, count=3), None, MASK, normal(1, 2, 5, 5), **SCORES),
    case("MultiHeadAttention", *draws(6, 5, 8, count=3), unidirectional=1, **SCORES),
    case("DecoderMaskedMultiHeadAttention", STEP[0], *CACHES, output_qk=1, **SCORES),
    case("DynamicTimeWarping", normal(7, 19)),
    case("DynamicTimeWarping", normal(1, 12, 9).round()),
    case("DynamicTimeWarping", normal(1, 4)),
]


@pytest.mark.parametrize(("operator", "inputs", "attributes"), CASES)
def test_an_operator_agrees_and_runs_on_cpu(operator, inputs, attributes, tmp_path):
    model, feeds = single_node(operator, *inputs, domain=MICROSOFT, **attributes)
    for declared in model.graph.input:
        declared.type.tensor_type.shape.dim[0].dim_param = f"{declared.name}_batch"
    for scores in (output for output in model.graph.output if output.name == "scores"):
        scores.type.tensor_type.elem_type = onnx.TensorProto.FLOAT  # The schema leaves it open.
    assert_agrees(model, feeds, tmp_path)
    assert nncli_json("validate-support", save(model, tmp_path), "--backend", "cpu")["supported"]


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes"),
    [
        case("MultiHeadAttention", *STEP, None, None, None, *CACHES, USED, BEAMS),
        case(
            "DecoderMaskedMultiHeadAttention",
            *(*STEP, MASK, None, *CACHES, USED, np.int32([3]), BEAMS, Fixed(normal(24))),
            past_present_share_buffer=1,
        ),
    ],
)
def test_beams_share_a_cache(operator, inputs, attributes, tmp_path):
    options = {"domain": MICROSOFT, "num_heads": 2, "outputs": 3} | attributes
    model, feeds = single_node(operator, *inputs, **options)
    del model.graph.output[1:]  # What lies past the used positions is not defined.
    assert_agrees(model, feeds, tmp_path)


def test_a_path_has_integers_even_where_the_costs_rank_is_unknown(tmp_path):
    nodes = [
        onnx.helper.make_node("DynamicTimeWarping", ["costs"], ["path"], domain=MICROSOFT),
        onnx.helper.make_node("Concat", ["path", "zeros"], ["padded"], axis=1),
    ]
    feeds, zeros = {"costs": normal(1, 4, 6)}, {"zeros": np.zeros((2, 1), np.int32)}
    assert_agrees(make_model(nodes, feeds, ["padded"], zeros, shapes="unranked"), feeds, tmp_path)
