"""`nncli compare`."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from support.commands import (
    DIGITS_ONNX,
    DIGITS_TFLITE,
    SEVEN,
    nncli,
    nncli_json,
    refusal,
    write_model,
)
from support.decoders import save_decoder
from support.onnx_models import make_model, normal
from support.parses import record_parses


def verdicts(report):
    return {row["name"]: row["verdict"] for row in report["layers"]}


def saved(folder, name, graph):
    return write_model(folder, graph).rename(folder / name)


def spoiled_digits(folder, layer, spoil, *, renamed=False):
    model = onnx.load(DIGITS_ONNX)
    node = next(node for node in model.graph.node if node.output[0] == layer)
    weights = next(tensor for tensor in model.graph.initializer if tensor.name == node.input[1])
    weights.CopyFrom(numpy_helper.from_array(spoil(numpy_helper.to_array(weights)), weights.name))
    if renamed:
        model = onnx.compose.add_prefix(model, "new_")
    onnx.save(model, folder / "spoiled.onnx")
    return folder / "spoiled.onnx"


@pytest.mark.parametrize("renamed", [False, True], ids=["same names", "renamed"])
@pytest.mark.parametrize("layer", ["conv1", "conv2", "logits"])
@pytest.mark.parametrize(
    "spoil",
    [lambda w: w * np.float32(1.05), lambda w: normal(*w.shape)],
    ids=["scaled", "replaced"],
)
def test_it_finds_the_spoiled_layer_and_no_other(tmp_path, layer, spoil, renamed):
    other = spoiled_digits(tmp_path, layer, spoil, renamed=renamed)
    report = nncli_json("compare", DIGITS_ONNX, other, code=1)
    expected = "new_" * renamed + layer
    assert (report["match"], report["first_divergence"]) == (False, expected)
    assert [name for name, verdict in verdicts(report).items() if verdict == "damage"] == [expected]


def test_own_error_is_told_from_inherited_error(tmp_path):
    other = spoiled_digits(tmp_path, "conv1", lambda weights: -weights)
    rows = {row["name"]: row for row in nncli_json("compare", DIGITS_ONNX, other, code=1)["layers"]}
    assert rows["conv1"]["own_error"] == rows["conv1"]["error"] > 1
    assert rows["conv2"]["own_error"] < 1e-5 < 0.1 < rows["conv2"]["error"]
    assert rows["conv2"]["verdict"] == "inherited"


def test_a_layer_inside_a_branch_is_found(tmp_path):
    graph = """(float[8] x, bool c) => (float[8] y) { y = If(c) <
        then_branch = yes () => (float[8] p) { a = Exp(x) b = %s(a) p = Neg(b) },
        else_branch = no () => (float[8] q) { q = Abs(x) }> }"""
    a, b = (saved(tmp_path, f"{operator}.onnx", graph % operator) for operator in ("Sin", "Cos"))
    np.save(tmp_path / "c.npy", True)
    report = nncli_json("compare", a, b, "-i", f"c={tmp_path / 'c.npy'}", "-i", "x=random", code=1)
    assert verdicts(report) == {"a": "equal", "b": "damage", "p": "inherited", "y": "inherited"}


def test_the_spoiled_channel_is_named(tmp_path):
    other = spoiled_digits(
        tmp_path, "conv2", lambda w: w * np.float32(np.arange(32) != 5).reshape(-1, 1, 1, 1)
    )
    report = nncli_json("compare", DIGITS_ONNX, other, "--channels", code=1)
    row = next(row for row in report["layers"] if row["name"] == "conv2")
    assert (row["channel_axis"], row["worst_channel"]["index"]) == (1, 5)
    assert np.flatnonzero(np.array(row["channel_errors"]) > 1e-4).tolist() == [5]


def test_onnx_pairs_with_tflite_across_layout_fusion_and_quantization():
    report = nncli_json("compare", DIGITS_ONNX, DIGITS_TFLITE, "-i", SEVEN)
    pairs = {row["tensor"]: row["baseline_tensor"] for row in report["layers"]}
    assert (pairs["conv1"], pairs["conv2"], pairs["pool2"]) == ("relu1", "relu2", "pool2")
    assert set(verdicts(report).values()) == {"noise"}
    assert (report["match"], report["first_divergence"]) == (True, None)
    assert 0.001 < report["layers"][0]["error"] < 0.03


def test_a_spoiled_layer_is_found_across_formats(tmp_path):
    other = spoiled_digits(tmp_path, "conv2", lambda weights: normal(*weights.shape), renamed=True)
    assert nncli_json("compare", DIGITS_TFLITE, other, code=1)["first_divergence"] == "new_conv2"


def test_a_tolerance_overrides_what_rounding_explains():
    arguments = "compare", DIGITS_ONNX, DIGITS_TFLITE, "-i", SEVEN, "--tolerance", 0.001
    assert nncli_json(*arguments, code=1)["first_divergence"] == "conv1"


@pytest.mark.parametrize(
    ("model", "flags", "baseline", "tested"),
    [
        (DIGITS_ONNX, [], ["reference"], ["cpu"]),
        (DIGITS_ONNX, ["--backend", "reference"], ["cpu"], ["reference"]),
        (DIGITS_ONNX, ["--against", "unoptimized"], ["cpu", "unoptimized"], ["cpu"]),
        (DIGITS_ONNX, ["--against", "onnxruntime"], ["onnxruntime"], ["cpu"]),
        (DIGITS_ONNX, ["--precision", "float16"], ["cpu"], ["cpu", "float16"]),
        (DIGITS_TFLITE, ["--against", "litert"], ["litert"], ["cpu"]),
        (DIGITS_TFLITE, ["--rounding", "tflite-micro"], ["cpu"], ["cpu", "tflite-micro rounding"]),
    ],
)
def test_one_model_under_two_settings(model, flags, baseline, tested):
    report = nncli_json("compare", model, "-i", SEVEN, *flags)
    assert (report["baseline"]["settings"], report["tested"]["settings"]) == (baseline, tested)
    assert list(verdicts(report)) == ["conv1", "pool1", "conv2", "pool2", "logits", "scores"]


def test_float16_shows_its_rounding_and_its_overflow(tmp_path):
    errors = [
        r["own_error"]
        for r in nncli_json("compare", DIGITS_ONNX, "--precision", "float16")["layers"]
    ]
    assert 1e-5 < min(errors) < max(errors) < 2e-3
    graph = """(float[8] x) => (float[8] y) <float k = {20}> {
        a = Mul(x, k) big = Exp(a) y = Log(big) }"""
    report = nncli_json("compare", write_model(tmp_path, graph), "--precision", "float16", code=1)
    assert (report["first_divergence"], "infinity" in report["cause"]) == ("big", True)


@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize("joined_inside", [True, False], ids=["concatenated", "given whole"])
def test_scores_that_are_quantized_beside_boxes_are_reported_lost(tmp_path, axis, joined_inside):
    random = np.random.default_rng(0)
    boxes, scores = random.uniform(0, 640, (1, 100, 4)), random.uniform(0, 1, (1, 100, 3))
    parts = [np.moveaxis(part, 2, axis).astype(np.float32) for part in (boxes, scores)]
    feeds, nodes = {"boxes": parts[0], "scores": parts[1]}, []
    if joined_inside:
        nodes.append(helper.make_node("Concat", list(feeds), ["all"], "join", axis=axis))
    else:
        feeds = {"x": np.moveaxis(np.concatenate(parts, axis), axis, 2)}
        nodes.append(helper.make_node("Abs", ["x"], ["all"], "join"))
    rounding = [
        helper.make_node("QuantizeLinear", ["all", "scale"], ["stored"]),
        helper.make_node("DequantizeLinear", ["stored", "scale"], ["y"]),
    ]
    onnx.save(make_model(nodes, feeds, ["all"]), tmp_path / "a.onnx")
    scale = {"scale": np.float32(640 / 255)}
    onnx.save(make_model(nodes + rounding, feeds, ["y"], scale), tmp_path / "b.onnx")
    np.savez(tmp_path / "in.npz", **feeds)
    arguments = "compare", tmp_path / "a.onnx", tmp_path / "b.onnx", "-i", tmp_path / "in.npz"
    report = nncli_json(*arguments, code=1)
    (output,) = report["outputs"]
    assert output["cosine"] > 0.9999
    assert (output["lost_channels"], report["first_divergence"]) == ([4, 5, 6], "join")
    assert "channels 4-6" in nncli(*arguments, code=1).stdout


def test_a_range_that_is_too_small_is_the_cause(tmp_path):
    head = "(float[64] x) => (float[64] y) <float s = {0.001}> { e = Exp(x)"
    a = saved(tmp_path, "a.onnx", f"{head} y = Neg(e) }}")
    b = saved(
        tmp_path,
        "b.onnx",
        f"{head} q = QuantizeLinear(e, s) d = DequantizeLinear(q, s) y = Neg(d) }}",
    )
    report = nncli_json("compare", a, b, code=1)
    assert verdicts(report) == {"e": "damage", "y": "inherited"}
    assert "quantization range" in report["cause"]


def test_outputs_pair_in_any_order_and_integers_count(tmp_path):
    body = "{ p = Neg(x) q = Exp(x) n = ArgMax(x) }"
    a = saved(tmp_path, "a.onnx", f"(float[9] x) => (float[9] p, float[9] q, int64[1] n) {body}")
    body = "{ u = Exp(z) v = Neg(z) m = ArgMin(z) }"
    graph = f"(float[9] z) => (float[9] u, float[9] v, int64[1] m) {body}"
    report = nncli_json("compare", a, saved(tmp_path, "b.onnx", graph), code=1)
    found = [(row["tensor"], row["baseline_tensor"], row["verdict"]) for row in report["outputs"]]
    assert found == [("u", "q", "equal"), ("v", "p", "equal"), ("m", "n", "damage")]
    assert report["first_divergence"] == "m"


@pytest.mark.parametrize("flags", [[], ["--against", "onnxruntime"], ["--precision", "float16"]])
def test_scalars_strings_sequences_and_empty_tensors(tmp_path, flags):
    graph = """(float[3] x, float[0] e, string[2] t)
        => (float s, seq(float[3]) q, float[0] n, string[2] u) {
        s = ReduceSum <keepdims = 0> (x) q = SequenceConstruct(x, x) n = Neg(e) u = Identity(t)
    }"""
    assert len(nncli_json("compare", write_model(tmp_path, graph), *flags)["outputs"]) == 4


def test_the_table_fits_80_columns_and_names_the_layer(tmp_path):
    other = spoiled_digits(tmp_path, "conv2", lambda weights: -weights)
    text = nncli("compare", DIGITS_ONNX, other, "--channels", code=1, columns=80).stdout
    assert max(map(len, text.splitlines())) <= 80
    assert "starting at the layer 'conv2'." in text


def test_refusals(tmp_path, monkeypatch):
    other = write_model(tmp_path, "(float[7] x) => (float[7] y) { y = Neg(x) }")
    assert "different inputs" in refusal("compare", DIGITS_ONNX, other)
    assert "runs tflite files" in refusal("compare", DIGITS_ONNX, "--against", "litert")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install onnxruntime" in refusal("compare", other, "--against", "onnxruntime")


def test_a_random_layer_is_not_blamed_but_a_wrong_one_after_it_is(tmp_path):
    graph = """(float[64] x, float[1] scale) => (float[64] y) {{
        noise = RandomNormalLike(x) scaled = Mul(noise, scale) y = {}(x, scaled) }}"""
    first = write_model(tmp_path, graph.format("Add")).rename(tmp_path / "first.onnx")
    for scale, verdict in ((0, "equal"), (1, "random")):
        report = nncli_json("compare", first, first, "-i", f"scale={scale}", "-i", "x=random")
        assert (report["layers"][0]["verdict"], report["outputs"][0]["verdict"]) == (
            "random",
            verdict,
        )
    wrong = write_model(tmp_path, graph.format("Sub"))
    assert (
        nncli_json("compare", first, wrong, "-i", "scale=1", "-i", "x=random", code=1)[
            "first_divergence"
        ]
        == "y"
    )


@pytest.mark.parametrize(
    "arguments",
    [
        [DIGITS_ONNX],
        [DIGITS_ONNX, DIGITS_ONNX],
        [DIGITS_ONNX, DIGITS_TFLITE],
        [DIGITS_ONNX, "--precision", "float16"],
        [DIGITS_ONNX, "--against", "onnxruntime"],
        [DIGITS_TFLITE, "--against", "unoptimized"],
        [DIGITS_TFLITE, "--rounding", "tflite-micro"],
    ],
)
def test_each_file_is_parsed_once(monkeypatch, arguments):
    parsed_files = record_parses(monkeypatch)
    nncli("compare", *arguments, "-i", SEVEN)
    assert parsed_files == list(dict.fromkeys(x.name for x in arguments if isinstance(x, Path)))


def test_a_language_model_is_parsed_once_though_it_also_writes_the_text(monkeypatch, tmp_path):
    parsed_files = record_parses(monkeypatch)
    save_decoder(tmp_path)
    assert "writes itself" in nncli("compare", tmp_path / "model.onnx").stderr
    assert parsed_files == ["model.onnx"]
