"""Files in ONNX Runtime's own format, which ONNX Runtime writes for each test."""

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import nncli
from support.commands import DIGITS_ONNX, nncli_json
from support.commands import nncli as command
from support.onnx_models import normal, run, run_peer, single_node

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


def converted(model, path):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.optimized_model_filepath = 4, str(path)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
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


def test_a_layout_for_one_processor_is_named(tmp_path):
    model, feeds = single_node("GlobalMaxPool", normal(1, 16, 2, 2), domain="com.microsoft.nchwc")
    with pytest.raises(nncli.UnsupportedError, match="compiled for one processor's vector width"):
        run(model, feeds, tmp_path)
