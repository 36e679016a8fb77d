"""Tests corners of operators: 16-bit floats, ends of ranges, and attributes easy to drop."""

import ast
import inspect
import textwrap
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node

import nncli
from nncli.parsers.onnx.registry import CONVERTERS
from support.commands import nncli_json, refusal, write_model
from support.onnx_models import (
    MICROSOFT,
    Fixed,
    assert_agrees,
    codes,
    make_model,
    normal,
    run,
    run_peer,
    save,
    single_node,
)

F = np.float32


def contrib(operator, *inputs, **attributes):
    return single_node(operator, *inputs, domain=MICROSOFT, **attributes)


def large(*shape, centre=40):
    return centre + normal(*shape)


# Each has an inner step that float16 cannot hold, or that loses most of its digits there.
WIDE_INSIDE = {
    "Gemm": lambda h: single_node("Gemm", h(large(2, 64)), Fixed(h(large(64, 3))), alpha=1 / 64),
    "FusedMatMul": lambda h: contrib("FusedMatMul", h(large(2, 64)), h(large(64, 3)), alpha=0.01),
    "BatchNormalization": lambda h: single_node(
        "BatchNormalization",
        h(large(4, 1, centre=1000)),
        *(Fixed(h([n])) for n in (1, 0, 1000, 1e-4)),
    ),
    "Mean": lambda h: single_node("Mean", h([6e4]), h([5e4]), h([4e4])),
    "Sum": lambda h: single_node("Sum", h([6e4]), h([5e4]), h([-6e4])),
    "MeanVarianceNormalization": lambda h: single_node(
        "MeanVarianceNormalization", h(large(2, 2, 3, 3, centre=30) * 10)
    ),
    "Attention": lambda h: single_node(
        "Attention", *[h(large(1, 1, 4, 64))] * 2, h(normal(1, 1, 4, 8)), version=23
    ),
    "MultiHeadAttention": lambda h: contrib(
        "MultiHeadAttention", *[h(large(1, 4, 64))] * 2, h(normal(1, 4, 64)), num_heads=1
    ),
    "SkipLayerNormalization": lambda h: contrib(
        "SkipLayerNormalization", *[h(large(1, 2, 8) * 1000)] * 2, Fixed(h(normal(8)))
    ),
}


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("name", WIDE_INSIDE)
def test_a_16_bit_operator_rounds_once(name, half, tmp_path):
    (wide,) = run(*WIDE_INSIDE[name](lambda x: np.array(x, half).astype(F)), tmp_path)
    (got,) = run(*WIDE_INSIDE[name](lambda x: np.array(x, half)), tmp_path)
    assert got.dtype == half and np.isfinite(wide).all()
    np.testing.assert_allclose(
        got.astype(F), wide, rtol=float(ml_dtypes.finfo(half).eps), atol=1e-6
    )


@pytest.mark.parametrize(("precision", "wanted"), [("float32", 6e4), ("exact", np.inf)])
def test_only_exact_precision_rounds_between_16_bit_operators(precision, wanted, tmp_path):
    nodes = [make_node("Add", ["x", "x"], ["s"]), make_node("Sub", ["s", "x"], ["y"])]
    feeds = {"x": np.float16([6e4])}
    network = nncli.load(save(make_model(nodes, feeds, ["y"]), tmp_path), precision=precision)
    assert network.run(feeds)["y"].tolist() == [wanted]


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("s = Add(x, d)\n y = Floor(s)", 1024),
        ("s = Add(x, d)\n y = Cast<to=6>(s)", 1024),
        ("s = Add(x, d)\n y = Less(s, top)", False),
        ("h = Cast<to=10>(f)\n y = Cast<to=1>(h)", 1024),
    ],
)
def test_a_16_bit_rounding_stays_where_it_shows(body, wanted, tmp_path):
    graph = f"(float16 x, float16 d, float16 top, float f) => (y) {{ {body} }}"
    feeds = {"x": 1023.0, "d": 0.9, "top": 1024.0, "f": 1023.9}
    assert nncli.load(write_model(tmp_path, graph)).run(feeds)["y"].item() == wanted


@pytest.mark.parametrize("size", [30, 32, 47])
@pytest.mark.parametrize("ratio", ["1/5", "2/5", "1/3", "4/3", "8/5", "3/10"])
def test_nearest_resizing_reads_the_pixels_that_the_ratio_names(ratio, size, tmp_path):
    x, ratio = np.arange(size, dtype=F), Fraction(ratio)
    modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    (got,) = run(*single_node("Resize", x, None, Fixed([float(ratio)], F), **modes), tmp_path)
    assert got.tolist() == [int(at / ratio) for at in range(int(size * ratio))]


def grouped(steps=4, new=4, past=0, rest=(), batch=1, outputs=3, **attributes):
    total = past + new
    caches = [normal(batch, 1, past, 16), normal(batch, past, 1, 16).swapaxes(1, 2).copy()]
    fresh = normal(batch, steps, 32), normal(batch, new, 16), -normal(batch, new, 16)
    lengths = np.int32([total - 1] * batch), np.array(total, np.int32)
    inputs = *fresh, *(caches if past else [None, None]), *lengths, *rest
    return contrib(
        "GroupQueryAttention", *inputs, outputs=outputs, num_heads=2, kv_num_heads=1, **attributes
    )


TABLES = Fixed(np.cos(normal(16, 8))), Fixed(np.sin(normal(16, 8)))
INFINITIES = F([-np.inf, 1, np.inf])
NIBBLES = Fixed((codes(np.int8, 32, 32) // 16).astype(ml_dtypes.int4))


def gather_blocks(scales, **axes):
    indices = np.int64([[1, 20], [-1, 15]])
    return contrib("GatherBlockQuantized", NIBBLES, indices, Fixed(scales), block_size=16, **axes)


def causal(queries, keys, past):
    caches = [None, None, None, normal(1, 2, past, 8), -normal(1, 2, past, 8)] if past else []
    inputs = normal(1, queries, 16), normal(1, keys, 16) / 2, -normal(1, keys, 16), *caches
    return contrib(
        "MultiHeadAttention", *inputs, outputs=3 if past else 1, num_heads=2, unidirectional=1
    )


AS_ON_THE_PEER = {
    "Slice from before the axis": single_node(
        "Slice", normal(3), *(Fixed([n]) for n in (-9, -99, 0, -1))
    ),
    "Slice with fed bounds": single_node(
        "Slice", normal(3), *(np.int64([n]) for n in (-9, -99, 0, -2))
    ),
    "Clip without a maximum": single_node("Clip", INFINITIES, Fixed(0, F)),
    "Clip without a minimum": single_node("Clip", INFINITIES, None, np.array(2, F)),
    "Clip without bounds": single_node("Clip", INFINITIES, version=7),
    "Pow by an odd number": single_node("Pow", F([-1, -1, -2]), np.int64([2**24 + 1, 2, -3])),
    "a shared cache, one token": grouped(steps=1, new=0, past=5),
    "a shared cache, rotated": grouped(steps=5, new=0, past=5, rest=TABLES, do_rotary=1),
    "a first prompt's positions": grouped(
        batch=2, rest=(*TABLES, np.int64([[2, 2, 9, 1]] * 2)), do_rotary=1
    ),
    "a later step's positions": grouped(
        past=3, rest=(*TABLES, np.int64([[2, 2, 9, 1]])), do_rotary=1
    ),
    "both ways": grouped(past=2, causal=0),
    "defaults spelled out": grouped(
        k_quant_type="NONE", sliding_window_cache=0, qk_norm_epsilon=1e-6
    ),
    "scores before the softmax": grouped(past=2, outputs=4, qk_output=1),
    "scores after the softmax": grouped(past=2, outputs=4, qk_output=2),
    **{f"causal {sizes}": causal(*sizes) for sizes in [(3, 5, 0), (3, 5, 2), (5, 2, 0), (1, 4, 0)]},
    **{
        f"FusedGemm {name}": contrib(
            "FusedGemm", normal(2, 4), Fixed(normal(4, 3)), activation=name, **given
        )
        for name, given in {
            "Softsign": {},
            "ThresholdedRelu": {"activation_alpha": 0.5},
            "Selu": {"activation_alpha": 1.5, "activation_gamma": 2.0},
            "ScaledTanh": {"activation_alpha": 1.5, "activation_beta": 0.5},
            "ParametricSoftplus": {"activation_alpha": 1.5, "activation_beta": 0.5},
        }.items()
    },
    **{
        f"Skip{kind}": contrib(
            f"Skip{kind}", normal(1, 3, 8), normal(3, 8), Fixed(normal(8)), outputs=4
        )
        for kind in ("LayerNormalization", "SimplifiedLayerNormalization")
    },
    "blocks along the gathered axis": gather_blocks(normal(2, 32), gather_axis=0, quantize_axis=0),
    "blocks before the gathered axis": gather_blocks(normal(2, 32), gather_axis=1, quantize_axis=0),
}


@pytest.mark.parametrize("name", AS_ON_THE_PEER)
def test_a_corner_is_as_on_onnx_runtime(name, tmp_path):
    assert_agrees(*AS_ON_THE_PEER[name], tmp_path)


@pytest.mark.parametrize(("version", "slopes"), [(6, (3, 1)), (7, (3,))])
def test_prelu_before_opset_7_has_a_slope_for_each_channel(version, slopes, tmp_path):
    x, slope = -np.ones((1, 3, 3), F), F([1, 2, 3])
    (got,) = run(*single_node("PRelu", x, Fixed(slope), version=version), tmp_path)
    np.testing.assert_array_equal(got, x * slope.reshape(slopes))


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (single_node("Mish", normal(2), gain=2.0), "attribute 'gain'"),
        (grouped(k_quant_type="PER_TENSOR"), "a quantized cache"),
        (grouped(sliding_window_cache=1), "needs a window"),
        (grouped(do_rotary=1), "needs cosines"),
        (single_node("Conv", normal(1, 1, 4), normal(1, 1, 3), kernel_shape=[2]), "kernel_shape"),
        (single_node("QuantizeLinear", normal(2), F([1]), np.complex64([0])), "be complex64"),
        (single_node("QuantizeLinear", normal(2), F([1]), np.bool_([0])), "be bool"),
        (single_node("DequantizeLinear", np.complex64([1]), F([1])), "be complex64"),
    ],
)
def test_what_is_not_understood_is_refused(case, cause, tmp_path):
    with pytest.raises(nncli.Error, match=cause):
        run(*case, tmp_path)


def test_a_transposed_convolution_of_no_channels_is_zero(tmp_path):
    (got,) = run(*single_node("ConvTranspose", normal(1, 0, 2), Fixed(normal(0, 1, 3))), tmp_path)
    assert got.tolist() == [[[0] * 4]]


def test_no_converter_takes_an_attribute_or_input_that_it_does_not_read():
    converters = [one for versions in CONVERTERS.values() for one in versions.values()]
    unread = {}
    for function in {f for one in converters for f in (one.function, *one.shares)}:
        (tree,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
        read = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        if names := {a.arg for a in (*tree.args.args[1:], *tree.args.kwonlyargs)} - read:
            unread[function.__name__] = names
    # That function only declares the attributes that a Constant reads.
    assert list(unread) == ["_forms"]


@pytest.fixture
def with_default(tmp_path):
    feeds = {"x": F([2, 4]), "t": F([2])}
    return make_model([make_node("Div", ["x", "t"], ["y"])], feeds, ["y"], {"t": F([2])})


def test_an_initializer_that_is_an_input_may_be_fed(with_default, tmp_path):
    network, x = nncli.load(save(with_default, tmp_path), strict=False), {"x": F([2, 4])}
    assert [port.name for port in network.inputs] == ["x"]
    runs = [x, x, x | {"t": [4]}, x | {"t": F([8])}, x | {"t": [1, 2]}, x]
    results = [network.run(feeds)["y"].tolist() for feeds in runs]
    assert results == [[1, 2], [1, 2], [0.5, 1], [0.25, 0.5], [2, 2], [1, 2]]
    assert run_peer(with_default, runs[3])[0].tolist() == results[3]
    assert network.trace(runs[3], lambda *_: None)["y"].tolist() == results[3]


def test_the_command_feeds_it_only_by_name(with_default, tmp_path):
    path, x, t = save(with_default, tmp_path), tmp_path / "x.txt", tmp_path / "t.txt"
    x.write_text("2 4")
    t.write_text("4")
    assert nncli_json("run", path, "-i", x)["outputs"][0]["first"] == [1, 2]
    assert nncli_json("run", path, "-i", f"t={t}", "-i", x)["outputs"][0]["first"] == [0.5, 1]
    assert (
        nncli_json("profile", path, "-i", f"t={t}", "-i", x, "--runs", 1)["layers"][0]["type"]
        == "Div"
    )
    assert "no input is left" in refusal("run", path, "-i", x, "-i", t)
    assert "is a constant" in refusal("compare", path, "-i", f"t={t}", "-i", x)


def test_before_version_4_it_may_not(with_default, tmp_path):
    with_default.ir_version = 3
    with pytest.raises(nncli.InputError, match="no input 't'"):
        nncli.load(save(with_default, tmp_path)).run({"x": [2, 4], "t": [1]})


@pytest.mark.parametrize("to", ["INT32", "INT64"])
def test_arithmetic_on_a_known_size_wraps_as_a_run_would(tmp_path, to):
    graph = f"""(float[n, 3] x) => (y) <int32 large = {{1000000000}}, int64 last = {{1}}> {{
        shape = Shape(x)
        narrow = Cast <to = {TensorProto.INT32}> (shape)
        product = Mul(narrow, large)
        wide = Cast <to = {getattr(TensorProto, to)}> (product)
        y = Gather(wide, last)
    }}"""
    y = nncli.load(write_model(tmp_path, graph)).run({"x": normal(2, 3)})["y"]
    assert y == 3_000_000_000 - 2**32


def test_a_range_of_unsigned_numbers_reaches_their_end(tmp_path):
    bounds = (np.array(n, np.uint64) for n in (1, 2**64 - 1, 2**63 + 1))
    (y,) = run(*single_node("Range", *bounds), tmp_path)
    assert y.tolist() == [1, 2**63 + 2]
