"""Files in ONNX Runtime's own format, which ONNX Runtime writes for each test."""

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import nncli
from support.commands import DIGITS_ONNX, nncli_json, refusal
from support.commands import nncli as command
from support.onnx_models import normal, run_peer

MIXED = """
<ir_version: 8, opset_import: ["": 18, "ai.onnx.ml": 3], producer_name: "p",
 metadata_props: ["rate": "16000"]>
mixed (float[N, 3] x, bool c, string[2] words, seq(float[3]) rows)
    => (float[N, 3] y, int64[2] ids, float[?, 3] stacked, seq(map(int64, float)) maps)
    <string[2] ending = {"é", ""}, float[0] nothing = {}> {
    y = If (c) <
        then_branch = a () => (float[N, 3] t) <float[3] w = {1, 2, 3}> { t = Mul(x, w) },
        else_branch = b () => (float[N, 3] e) { e = LeakyRelu<alpha = 0.0>(x) }>
    all = Concat<axis = 0>(words, ending)
    found = ai.onnx.ml.LabelEncoder<keys_strings = ["é", "b"], values_int64s = [5, 7]>(all)
    ids, more = Split<num_outputs = 2>(found)
    joined = ConcatFromSequence<axis = 0, new_axis = 1>(rows)
    size = Shape(joined)
    fill = ConstantOfShape<value = float[1] {2.5}>(size)
    stacked = Add(joined, fill)
    maps = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 5, 6]>(y)
}"""


def converted(model, path, level="ORT_ENABLE_EXTENDED"):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.optimized_model_filepath = 4, str(path)
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return path


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    return converted(onnx.load(DIGITS_ONNX), tmp_path_factory.mktemp("ort") / "digits.ort")


def test_a_model_with_fused_operators_gives_its_sources_results(digits):
    feeds, source = {"image": normal(3, 1, 16, 16)}, nncli.load(DIGITS_ONNX)
    for network in (nncli.load(digits), nncli.load(digits.read_bytes())):
        assert [port.shape for port in network.inputs] == [port.shape for port in source.inputs]
        assert_allclose(*(list(one.run(feeds).values()) for one in (network, source)), atol=1e-5)


@pytest.mark.parametrize("branch", [True, False])
def test_subgraphs_strings_sequences_and_maps(tmp_path, branch):
    model = onnx.parser.parse_model(MIXED)
    network = nncli.load(converted(model, tmp_path / "mixed.ort"))
    feeds = {"x": normal(2, 3), "c": np.array(branch), "words": np.array(["b", "é"], object)}
    feeds["rows"] = list(normal(4, 3))
    np.testing.assert_equal(list(network.run(feeds).values()), run_peer(model, feeds))
    assert network.metadata["rate"] == "16000"


def test_the_commands_take_it(digits, tmp_path):
    assert nncli_json("inspect", digits)["inputs"][0]["name"] == "image"
    command("compare", digits, "--against", "onnxruntime")
    (output,) = nncli.load(digits).outputs
    command("extract", digits, "--to", output.name, "-o", tmp_path / "part.onnx")
    feeds = {"image": normal(1, 1, 16, 16)}
    results = (
        nncli.load(path).run(feeds)[output.name] for path in (digits, tmp_path / "part.onnx")
    )
    assert_allclose(*results, atol=1e-5)


def test_damage_gives_an_error_of_nncli(tmp_path):
    whole = converted(onnx.parser.parse_model(MIXED), tmp_path / "mixed.ort").read_bytes()
    with pytest.raises(nncli.ModelError, match="is damaged"):
        nncli.load(whole[: len(whole) // 2])
    rng, refused = np.random.default_rng(0), 0
    for _ in range(60):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[rng.integers(8, len(whole), 4)] = rng.integers(0, 256, 4)
        try:
            nncli.load(damaged.tobytes())
        except nncli.Error:
            refused += 1
    assert 0 < refused < 60


BLOCKED = """
<ir_version: 8, opset_import: ["": 18]> blocked (float[1, 6, 8, 20] x) => (float[] y, float[] z)
    <float[4] twice = {1, 1, 2, 2}, float low = {0}, float high = {6}> {
    first = Transpose<perm = [0, 3, 1, 2]>(x)
    a = Conv<pads = [1, 1, 1, 1]>(first, wide)
    b = Conv<group = 32, pads = [1, 1, 1, 1]>(a, depthwise)
    clipped = Clip(b, low, high)
    mean = GlobalAveragePool(clipped)
    gate = Sigmoid(mean)
    gated = Mul(clipped, gate)
    shifted = Add(gated, mean)
    c = Conv<group = 2>(shifted, grouped)
    sum = Add(c, a)
    pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(sum)
    large = Resize<mode = "linear">(pooled, , twice)
    both = Concat<axis = 1>(large, a)
    y = Conv(both, narrow)
    z = Transpose<perm = [0, 2, 3, 1]>(pooled)
}"""


@pytest.mark.parametrize("suffix", [".ort", ".onnx"])
def test_a_model_in_the_blocked_layout_gives_its_sources_results(tmp_path, suffix):
    model, feeds = onnx.parser.parse_model(BLOCKED), {"x": normal(1, 6, 8, 20)}
    shapes = {"wide": (32, 20, 3, 3), "depthwise": (32, 1, 3, 3), "grouped": (32, 16, 1, 1)}
    for name, shape in (shapes | {"narrow": (5, 64, 1, 1)}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(normal(*shape) / 8, name))
    network = nncli.load(converted(model, tmp_path / f"blocked{suffix}", "ORT_ENABLE_ALL"))
    for got, expected in zip(network.run(feeds).values(), run_peer(model, feeds), strict=True):
        assert_allclose(got, expected, atol=1e-5)


def test_the_commands_know_the_blocked_layout(tmp_path):
    path = converted(onnx.load(DIGITS_ONNX), tmp_path / "digits.ort", "ORT_ENABLE_ALL")
    command("compare", path, "--against", "onnxruntime")
    (tmp_path / "one.onnx").write_bytes(in_blocks(normal(64, 32) * np.exp(normal(64, 1)), 8))
    np.save(tmp_path / "x.npy", normal(1, 32, 1, 1))
    arguments = tmp_path / "one.onnx", "--input", tmp_path / "x.npy", "-o", tmp_path / "q.onnx"
    assert "NCHWc layout" in refusal("quantize", *arguments, code=1)


def test_a_part_that_begins_inside_the_blocked_layout_is_refused():
    model = onnx.load_from_string(in_blocks(normal(64, 32), 8))
    model.graph.input[0].name = model.graph.node.pop(0).output[0]
    with pytest.raises(nncli.ModelError, match="fit no block size"):
        nncli.load(model.SerializeToString())


def in_blocks(weights, block):
    """Return a model of one convolution as ONNX Runtime saves it for this block size."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 18, "com.microsoft.nchwc": 1]>
        one (float[1, 32, 1, 1] x) => (float[] y) {
            a = com.microsoft.nchwc.ReorderInput(x)
            b = com.microsoft.nchwc.Conv(a, w)
            y = com.microsoft.nchwc.ReorderOutput<channels = 64>(b)
        }""")
    stored = weights.reshape(-1, block, 32 // block, block).transpose(0, 2, 3, 1)
    model.graph.initializer.append(onnx.numpy_helper.from_array(stored.reshape(64, 32, 1, 1), "w"))
    return model.SerializeToString()


@pytest.mark.parametrize("block", [8, 16])
def test_trained_weights_show_their_block_size(block):
    weights, x = normal(64, 32) * np.exp(normal(64, 1) / 2), normal(1, 32, 1, 1)
    got = nncli.load(in_blocks(weights, block)).run({"x": x})["y"]
    assert_allclose(got.ravel(), weights @ x.ravel(), atol=1e-4)


def test_a_block_size_that_nothing_shows_is_warned_of():
    with pytest.warns(UserWarning, match="does not show for which vector width"):
        nncli.load(in_blocks(normal(64, 32), 8))
