"""Tests the operators of ONNX Runtime's quantizer and optimizer against ONNX Runtime."""

import numpy as np
import pytest

from support.commands import nncli_json
from support.onnx_models import (
    MICROSOFT,
    Fixed,
    assert_agrees,
    codes,
    normal,
    run,
    run_peer,
    save,
    single_node,
)


def case(operator, *inputs, atol=1e-5, domain=MICROSOFT, **attributes):
    return pytest.param(operator, inputs, {"domain": domain, **attributes}, atol, id=operator)


def weights(*shape):
    return Fixed(normal(*shape) / 2)


def scales(*shape):
    return Fixed((np.abs(normal(*shape)) + 0.5) / 100)


def packed(*shape):
    return Fixed(codes(np.uint8, *shape))


def encoding(scale, zero):
    return Fixed(scale, np.float32), Fixed(zero, np.uint8)


def cache(*shape):
    return normal(*shape), normal(*shape)[::-1].copy()


ROWS, OTHER_ROWS, WIDE = normal(2, 3, 8), normal(6, 8).reshape(2, 3, 8), normal(2, 3, 64)
IMAGE, MATRIX = codes(np.uint8, 2, 4, 5, 6), codes(np.uint8, 5, 8)
A, B, OUT = encoding(0.051, 120), encoding(0.013, 7), encoding(0.093, 99)
SHARES = encoding(1 / 256, 0)
MASK, TOKENS = np.int32([[1, 1, 1], [1, 1, 0]]), np.int32([[1, 4, 2], [0, 3, 3]])
ANGLES = Fixed(np.cos(normal(9, 8))), Fixed(np.sin(normal(9, 8)))
KEYS = cache(2, 3, 32)
PROMPT = (WIDE, *KEYS, None, None, np.int32([2, 2]), np.int32(3).reshape(1))
STEP = (normal(2, 1, 64), *cache(2, 1, 32))
GROUPS = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}
BLOCKS = {"K": 64, "N": 5, "block_size": 16}

# A quantized value may be one step off where two engines round a tie in different ways.
CASES = [
    case("QLinearAdd", IMAGE, *A, codes(np.uint8, 4, 1, 1), *B, *OUT, atol=1),
    case("QLinearMul", IMAGE, *A, packed(6), *B, *OUT, atol=1),
    case("QLinearSigmoid", IMAGE, *A, *SHARES, atol=1),
    case("QLinearLeakyRelu", IMAGE, *A, *OUT, alpha=0.2, atol=1),
    case("QLinearSoftmax", IMAGE, *A, *SHARES, axis=1, opset=13, atol=1),
    case("QLinearSoftmax", IMAGE, *A, *SHARES, axis=2, opset=11, atol=1),
    case("QLinearConcat", *OUT, IMAGE, *A, IMAGE, *B, axis=1, atol=1),
    case("QLinearWhere", IMAGE > 99, IMAGE, *A, IMAGE, *B, *OUT, atol=1),
    case("QLinearAveragePool", IMAGE, *A, *OUT, kernel_shape=[2, 3], pads=[1] * 4, atol=1),
    case("QLinearGlobalAveragePool", IMAGE, *A, *OUT, atol=1),
    case("QLinearGlobalAveragePool", IMAGE, *A, *OUT, channels_last=1, atol=1),
    case("QLinearConv", IMAGE, *B, packed(3, 6, 2, 2), *B, *OUT, channels_last=1, atol=1),
    case(
        "QGemm", MATRIX, *A, packed(3, 8), *B, Fixed([5, -99, 7], np.int32), *OUT, transB=1, atol=1
    ),
    case("QGemm", MATRIX, *A, packed(8, 3), scales(3), packed(3), alpha=0.5),
    case("DynamicQuantizeMatMul", ROWS, packed(8, 5), scales(5), packed(5), weights(5)),
    case(
        "MatMulIntegerToFloat", MATRIX, packed(8, 5), A[0], scales(5), A[1], packed(5), weights(5)
    ),
    case("MatMulNBits", WIDE, packed(5, 4, 8), scales(5, 4), **BLOCKS),
    case("MatMulNBits", WIDE, packed(5, 4, 8), scales(20), packed(10), None, weights(5), **BLOCKS),
    case("MatMulNBits", WIDE, packed(5, 4, 8), scales(5, 4), weights(5, 4), **BLOCKS),
    case("MatMulNBits", WIDE, packed(5, 4, 16), scales(5, 4), bits=8, **BLOCKS),
    case(
        "MatMulNBits",
        normal(2, 40),
        packed(5, 3, 8),
        scales(5, 3),
        packed(5, 2),
        K=40,
        N=5,
        block_size=16,
    ),
    case("GatherBlockQuantized", packed(5, 16), TOKENS, scales(5, 2), block_size=16),
    case("GatherBlockQuantized", packed(5, 16), TOKENS, scales(5, 2), packed(5, 1), block_size=16),
    case("MatMulBnb4", WIDE, packed(160), weights(20), quant_type=0, **BLOCKS),
    case("MatMulBnb4", WIDE, packed(160), weights(20), quant_type=1, **BLOCKS),
    case(
        "QEmbedLayerNormalization",
        *(TOKENS, MASK, packed(5, 8), packed(4, 8), packed(2, 8), packed(8), packed(8), MASK),
        *(A[0], B[0], OUT[0], B[0], A[0], A[1], B[1], OUT[1], A[1], B[1]),
        outputs=2,
    ),
    case("Gelu", ROWS),
    case("BiasGelu", ROWS, weights(8)),
    case("FastGelu", ROWS, weights(8)),
    case("QuickGelu", ROWS),
    case("SimplifiedLayerNormalization", ROWS, weights(8), domain=""),
    case(
        "SkipLayerNormalization",
        ROWS,
        OTHER_ROWS,
        weights(8),
        scales(8),
        weights(8),
        outputs=["y", "", "", "sum"],
    ),
    case(
        "SkipSimplifiedLayerNormalization",
        ROWS,
        OTHER_ROWS,
        weights(8),
        outputs=["y", "", "", "sum"],
    ),
    case(
        "EmbedLayerNormalization",
        *(TOKENS, MASK, weights(5, 8), weights(4, 8), weights(2, 8), weights(8), scales(8), MASK),
        outputs=3,
    ),
    case(
        "FusedConv",
        *(normal(1, 2, 5, 5), weights(3, 2, 3, 3), weights(3), normal(1, 3, 3, 3)),
        activation="Clip",
        activation_params=[-0.5, 1.0],
    ),
    case(
        "FusedGemm",
        normal(2, 8),
        weights(8, 3),
        weights(3),
        activation="LeakyRelu",
        activation_alpha=0.3,
    ),
    case("FusedMatMul", ROWS, OTHER_ROWS, transB=1, alpha=0.25),
    case("FusedMatMul", ROWS, normal(3, 2, 4), transBatchA=1, transA=1),
    case("Attention", ROWS, weights(8, 24), weights(24), MASK, num_heads=2),
    case("Attention", ROWS, weights(8, 24), weights(24), np.int32([3, 2]), num_heads=2, scale=0.3),
    case("Attention", ROWS, weights(8, 24), weights(24), np.int32([3, 2, 1, 0]), num_heads=2),
    case("Attention", ROWS, weights(8, 20), weights(20), num_heads=2, qkv_hidden_sizes=[4, 4, 12]),
    case(
        "Attention",
        *(ROWS, weights(8, 24), weights(24), None, normal(2, 2, 2, 5, 4)),
        num_heads=2,
        unidirectional=1,
        outputs=2,
    ),
    case(
        "QAttention",
        *(codes(np.uint8, 2, 3, 8), packed(8, 24), weights(24), B[0], scales(1), MASK, A[1], A[1]),
        num_heads=2,
    ),
    case(
        "MultiHeadAttention",
        ROWS,
        *cache(2, 3, 8),
        weights(24),
        MASK,
        normal(1, 2, 3, 3),
        num_heads=2,
    ),
    case("MultiHeadAttention", ROWS, *cache(2, 2, 5, 4), num_heads=2),
    case(
        "MultiHeadAttention",
        *(ROWS, *cache(2, 3, 8), None, None, None, *cache(2, 2, 5, 4)),
        num_heads=2,
        unidirectional=1,
        outputs=3,
    ),
    case("RotaryEmbedding", WIDE, TOKENS.astype(np.int64), *ANGLES),
    case("RotaryEmbedding", normal(2, 2, 3, 16), np.int64([4]), *ANGLES, interleaved=1),
    case("RotaryEmbedding", WIDE, np.int64([1]), *ANGLES, num_heads=2, rotary_embedding_dim=16),
    case("GroupQueryAttention", *PROMPT, **GROUPS),
    case("GroupQueryAttention", *PROMPT, *ANGLES, do_rotary=1, softcap=2.0, **GROUPS),
    case("GroupQueryAttention", *PROMPT, local_window_size=2, smooth_softmax=1, **GROUPS),
    case(
        "GroupQueryAttention", *PROMPT, None, None, None, normal(2, 1, 3, 3), weights(4), **GROUPS
    ),
    case("GroupQueryAttention", normal(2, 3, 128), None, None, *PROMPT[3:], **GROUPS),
    case(
        "GroupQueryAttention",
        *(*STEP, *cache(2, 2, 5, 16), np.int32([5, 3]), np.int32([6]), *ANGLES),
        do_rotary=1,
        rotary_interleaved=1,
        **GROUPS,
    ),
    case(
        "GroupQueryAttention", *STEP, *cache(2, 2, 8, 16), np.int32([4, 2]), np.int32([5]), **GROUPS
    ),
    # ONNX Runtime also quantizes the activations in each step, and nncli keeps them float.
    case(
        "DynamicQuantizeLSTM",
        *(ROWS, packed(1, 8, 16), packed(1, 4, 16), weights(1, 32), None, None, None, None),
        *(scales(1), Fixed([128], np.uint8)) * 2,
        hidden_size=4,
        atol=0.02,
    ),
]


@pytest.mark.parametrize("shapes", ["static", "free"])
@pytest.mark.parametrize(("operator", "inputs", "attributes", "atol"), CASES)
def test_it_agrees_with_onnx_runtime(operator, inputs, attributes, atol, shapes, tmp_path):
    model, feeds = single_node(operator, *inputs, shapes=shapes, **attributes)
    assert_agrees(model, feeds, tmp_path, atol)


@pytest.mark.parametrize("free_axes", [slice(0), slice(-1)], ids=["static", "free"])
@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "atol"),
    [one for one in CASES if "Attention" in one.id or "Rotary" in one.id],
)
def test_attention_and_rotation_are_one_layer_each(
    operator, inputs, attributes, atol, free_axes, tmp_path
):
    model, feeds = single_node(operator, *inputs, **attributes)
    for declared in model.graph.input:
        for size in declared.type.tensor_type.shape.dim[free_axes]:
            size.dim_param = "n"
    assert_agrees(model, feeds, tmp_path, atol)
    rows = nncli_json("inspect", save(model, tmp_path), "--layers", "fused")["layers"]
    types, rotates = [row["type"] for row in rows], operator == "RotaryEmbedding"
    assert types.count("Attention") == (not rotates)
    assert types.count("RotaryEmbedding") == rotates + 2 * attributes.get("do_rotary", 0)


@pytest.mark.parametrize("length", [3, 6, 7, 12])
def test_a_cache_that_holds_one_window(length, tmp_path):
    inputs = *STEP, *cache(2, 2, 6, 16), np.int32([length - 1] * 2), np.int32([length])
    options = {"local_window_size": 4, "sliding_window_cache": 1} | GROUPS | {"outputs": 3}
    model, feeds = single_node("GroupQueryAttention", *inputs, domain=MICROSOFT, **options)
    del model.graph.output[1:]  # What lies past the kept positions is not defined.
    assert_agrees(model, feeds, tmp_path)


def test_heads_are_normalized_before_they_are_rotated(tmp_path):
    """ONNX Runtime has no such form on the CPU, so it gets heads that are normalized already."""
    factors, normed = (normal(16), normal(1, 16)[0] + 1), []
    for x, factor in zip(PROMPT, factors, strict=False):
        heads = x.reshape(-1, 16)
        sizes = np.sqrt(np.square(heads).mean(1, keepdims=True) + 1e-6)
        normed.append((heads / sizes * factor).reshape(x.shape))
    options = {"domain": MICROSOFT, "do_rotary": 1} | GROUPS
    inputs = *PROMPT, *ANGLES, *[None] * 5, *map(Fixed, factors)
    found = run(*single_node("GroupQueryAttention", *inputs, **options), tmp_path)
    plain = single_node("GroupQueryAttention", *normed, *PROMPT[2:], *ANGLES, **options)
    np.testing.assert_allclose(found[0], run_peer(*plain)[0], atol=1e-5)
