"""`nncli profile` reports figures that add up, in every format. No test depends on a real time."""

import csv
import json
from html.parser import HTMLParser
from itertools import pairwise

import pytest

from nncli.runtime.backends.cpu.executor import instruction_sets
from support.commands import DIGITS_ONNX, DIGITS_TFLITE, nncli, nncli_json, refusal, write_model
from support.onnx_models import Fixed, normal, save, single_node

DIGIT_MACS = [16 * 16 * 16 * 9, 8 * 8 * 32 * 9 * 16, 512 * 10]


@pytest.mark.parametrize("backends", ["cpu,reference", "reference"])
@pytest.mark.parametrize("model", [DIGITS_TFLITE, DIGITS_ONNX], ids=["tflite", "onnx"])
def test_the_figures_add_up(model, backends):
    profile = nncli_json("profile", model, "--runs", 3, "--threads", 1, "--backend", backends)
    layers = profile["layers"]
    weighted = [layer for layer in layers if layer["macs"]]
    assert [layer["name"] for layer in weighted] == ["conv1", "conv2", "logits"]
    assert [layer["type"] for layer in weighted] == ["Conv", "Conv", "FullyConnected"]
    assert [layer["macs"] for layer in weighted] == DIGIT_MACS
    assert all(layer["time_ms"] > 0 for layer in weighted)
    assert {layer["backend"] for layer in weighted} == {backends.partition(",")[0]}
    assert profile["macs"] == sum(DIGIT_MACS)
    for key in ("time_ms", "macs"):
        by_type = sum(row[key] for row in profile["types"])
        assert by_type == pytest.approx(sum(layer[key] for layer in layers))
    latency = list(profile["latency_ms"].values())
    assert latency == sorted(latency)
    assert (profile["runs"], profile["threads"]) == (3, 1)
    assert min(latency[0], profile["load_ms"]) > 0
    assert profile["weight_bytes"] > 9000


@pytest.mark.parametrize(("model", "dtype"), [(DIGITS_TFLITE, "int8"), (DIGITS_ONNX, "float32")])
def test_a_kernel_is_named_by_algorithm_and_format(model, dtype, monkeypatch):
    def kernels():
        layers = nncli_json("profile", model, "--runs", 1)["layers"]
        return [row["kernel"].split()[0].split("+")[-1] for row in layers if row["macs"]]

    first, _, last = kernels()
    assert (first, last) == (f"implicit_gemm_{dtype}", f"gemm_{dtype}")
    monkeypatch.setenv("NNCLI_FORCE", "implicit_gemm")
    assert kernels()[1] == f"implicit_gemm_{dtype}"


def test_macs_follow_the_batch_size():
    profile = nncli_json("profile", DIGITS_ONNX, "--dim", "batch=3", "--runs", 1)
    assert profile["macs"] == 3 * sum(DIGIT_MACS)


def test_a_layer_in_a_loop_is_one_row(tmp_path):
    graph = """(float[2, 2] x) => (float[2, 2] y) <int64 count = {3}> {
        y = Loop(count, "", x) <body = step (int64 i, bool go, float[2, 2] a)
            => (bool more, float[2, 2] b) { more = Identity(go) b = MatMul(a, a) }>
    }"""
    layers = nncli_json("profile", write_model(tmp_path, graph), "--runs", 2)["layers"]
    assert [(row["calls"], row["macs"]) for row in layers if row["type"] == "MatMul"] == [(3, 24)]


def test_a_model_without_layers(tmp_path):
    model = write_model(tmp_path, "(float[2] x) => (float[2] x) { }")
    assert "Median" in nncli("profile", model).stdout


def test_long_names_fit_80_columns_with_the_figures_whole(tmp_path):
    name = "start/" + "middle/" * 40 + "end"
    graph = "(float[10, 10] x) => (float[10, 10] y) { y = MatMul(x, x) }"
    model = write_model(tmp_path, graph, {"y": name})
    lines = nncli("profile", model, "--runs", 1, columns=80).stdout.splitlines()
    assert max(map(len, lines)) <= 80
    shown, kind, _, share, _, *macs = next(x for x in lines if "MatMul" in x).split()
    assert shown.startswith("start")
    assert shown.endswith("/end")
    assert (kind, share, macs[:2]) == ("MatMul", "100.0%", ["1", "k"])


def test_bytes_memory_and_the_share_of_the_peak():
    profile = nncli_json("profile", DIGITS_ONNX, "--runs", 3, "--threads", 1)
    conv = next(row for row in profile["layers"] if row["type"] == "Conv")
    assert conv["bytes"] == 4 * (16 * 16 + 16 * 9 + 16 + 16 * 16 * 16)
    rate = conv["macs"] / conv["time_ms"] * 1e3
    assert conv["peak_share"] == pytest.approx(rate / profile["peak_macs_per_second"]["float32"])
    peak = profile["memory_peak"]
    assert 4 * 16**3 <= peak["bytes"] <= profile["arena_bytes"]
    assert sum(tensor["bytes"] for tensor in peak["tensors"]) == peak["bytes"]
    quantized = nncli_json("profile", DIGITS_TFLITE, "--runs", 1)["layers"]
    assert {row["arithmetic"] for row in quantized if row["macs"]} == {"int8"}


def test_sorting_and_top_leave_the_totals_whole():
    profile = nncli_json("profile", DIGITS_ONNX, "--runs", 1, "--sort", "macs", "--top", 2)
    assert [row["name"] for row in profile["layers"]] == ["conv2", "conv1"]
    assert profile["macs"] == sum(DIGIT_MACS)
    text = nncli("profile", DIGITS_ONNX, "--runs", 1, "--sort", "macs", "--details").stdout
    assert "conv2 (Conv), relu2 (Relu)" in next(x for x in text.splitlines() if "Nodes" in x)


@pytest.mark.parametrize(
    ("kind", "body", "affected", "words"),
    [
        (
            "fallback",
            "d = Cast <to = 11> (x) m = Softmax(d) y = Cast <to = 1> (m)",
            ["m"],
            "fell back to reference",
        ),
        ("transposes", "t = Transpose(x) y = MatMul(t, x)", ["t"], "1 transpose"),
        ("denormals", "w = Cast <to = 1> (tiny) y = Div(w, x)", ["y"], "in 2 weights"),
        (
            "quantization",
            """a = QuantizeLinear(x, s) b = DequantizeLinear(a, s) c = CumSum(b, axis)
            d = QuantizeLinear(c, s) y = DequantizeLinear(d, s)""",
            ["b", "d"],
            "float layers between",
        ),
    ],
)
def test_findings(tmp_path, kind, body, affected, words):
    constants = "float s = {0.1}, int64 axis = {0}, double[3] tiny = {1e-40, 0, -1e-42}"
    model = write_model(tmp_path, f"(float[3, 3] x) => (float[] y) <{constants}> {{ {body} }}")
    findings = nncli_json("profile", model, "--runs", 1)["findings"]
    (finding,) = (finding for finding in findings if finding["kind"] == kind)
    assert finding["layers"] == affected
    assert words in finding["text"]


@pytest.mark.parametrize("model", [DIGITS_TFLITE, DIGITS_ONNX], ids=["tflite", "onnx"])
def test_a_sound_model_has_no_findings(model):
    assert nncli_json("profile", model, "--runs", 1)["findings"] == []


def test_the_trace_has_the_layers_end_to_end(tmp_path):
    profile = nncli_json("profile", DIGITS_ONNX, "--runs", 1, "--trace", tmp_path / "t.json")
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    assert [span["name"] for span in spans] == [row["name"] for row in profile["layers"]]
    assert all(b["ts"] == pytest.approx(a["ts"] + a["dur"]) for a, b in pairwise(spans))
    sizes = [event["args"]["bytes"] for event in events if event["ph"] == "C"]
    assert max(sizes) == profile["memory_peak"]["bytes"]


def test_names_stay_text_in_html_and_csv(tmp_path):
    name = '=1+1</summary><img src="x">$rows'
    graph = "(float[9, 9] x) => (float[9, 9] z) { y = MatMul(x, x) z = MatMul(y, y) }"
    model, page = write_model(tmp_path, graph, {"y": name}), tmp_path / "report.html"
    result = nncli("profile", model, "--runs", 1, "--html", page, "--format", "csv")
    rows = list(csv.DictReader(result.stdout.splitlines()))
    assert [(row["name"], row["macs"]) for row in rows] == [(f"'{name}", "729"), ("z", "729")]
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.handle_data = texts.append
    parser.feed(page.read_text("utf-8"))
    assert [tags.count(tag) for tag in ("svg", "circle", "img", "link")] == [2, 2, 0, 0]
    assert name in texts
    assert "http:" not in page.read_text("utf-8")


def test_the_summary_comes_first_and_free_layers_only_on_request(tmp_path):
    graph = """(float[8, 8] x) => (float[64] y) <int64[1] flat = {64}> {
        product = MatMul(x, x) view = Reshape(product, flat) y = Softmax(view) }"""
    profile = "profile", write_model(tmp_path, graph), "--runs", 1
    text = nncli(*profile).stdout
    assert text.index("Median") < text.index("product  ")
    assert "Reshape" not in text
    assert "Reshape" in nncli(*profile, "--all").stdout
    assert [row["name"] for row in nncli_json(*profile)["layers"]] == ["product", "view", "y"]


def write_baseline(path, profile, factor):
    """Scale the times by a factor far beyond any noise, so that no real time is compared."""
    for row in profile["layers"]:
        row["time_ms"] *= factor
    profile["layers_ms"] *= factor
    profile["latency_ms"]["median"] *= factor
    path.write_text(json.dumps(profile), "utf-16")  # as PowerShell saves it
    return path


def test_a_baseline_gates_and_names_the_layers_that_changed(tmp_path):
    profile = "profile", DIGITS_ONNX, "--runs", 1
    old = nncli_json(*profile)
    for row in old["layers"]:
        row["name"] = row["name"].replace("conv1", "renamed")
    gate = *profile, "--max-slowdown", "10%", "--baseline", tmp_path / "old.json"
    write_baseline(tmp_path / "old.json", old, 1e-6)
    found = nncli_json(*gate, "--top", 1, code=1)["baseline"]
    changes = {row["name"]: row["change"] for row in found["layers"]}
    assert [changes[name] for name in ("conv2", "conv1", "renamed")] == ["slower", "new", "gone"]
    assert (found["passed"], found["max_slowdown"]) == (False, 0.1)
    assert "Failed" in nncli(*gate, "--format", "csv", code=1).stderr
    write_baseline(tmp_path / "old.json", old, 1e12)
    result = nncli(*gate, "--dim", "batch=2")
    assert "Passed" in result.stdout
    assert "the baseline's input shapes were [[1, 1, 16, 16]]" in result.stderr


@pytest.mark.parametrize(
    "text", ["{", "[]", '{"layers": [], "latency_ms": {"median": 0}}', '{"layers": [1]}']
)
def test_a_baseline_must_be_a_profile(tmp_path, text):
    (tmp_path / "old.json").write_text(text)
    assert "old.json' is not" in refusal(
        "profile", DIGITS_ONNX, "--baseline", tmp_path / "old.json"
    )


@pytest.mark.skipif("avx2" not in instruction_sets(), reason="int16 needs AVX2")
def test_it_says_when_int16_would_pay(tmp_path, monkeypatch):
    monkeypatch.setenv("NNCLI_ISA", "avx2")
    path = save(single_node("MatMul", normal(64, 512), Fixed(normal(512, 512)))[0], tmp_path)

    def kinds(*options):
        profile = nncli_json("profile", path, "--runs", 3, *options)
        return [finding["kind"] for finding in profile["findings"]]

    assert (kinds(), kinds("--precision", "int16")) == (["precision"], [])
