"""Tests small files that ask for a great deal, or contradict themselves."""

import itertools
import os
import re

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import nncli
from nncli.runtime.backends.reference.patterns import Pattern
from nncli.runtime.network import LayerError, LimitError
from support.onnx_models import Fixed, make_model, normal, save, single_node

HEADER = '<ir_version: 10, opset_import: ["" : 18, "own" : 1]>\n'
FUNCTION = '<domain: "own", opset_import: ["" : 18, "own" : 1]>\n'
X = normal(2)
IMAGE = normal(1, 1, 4, 4)
BIG = 2**30


def run(model, feeds, folder, **limits):
    return nncli.load(save(model, folder), limits=limits).run(feeds)


def chain_of_functions(depth, calls, last="Neg"):
    text = HEADER + "g (float[2] x) => (float[2] y) { y = own.F0(x) }\n"
    for level in range(depth):
        inner = f"own.F{level + 1}" if level + 1 < depth else last
        body = f"y = {inner}(x)" if calls == 1 else f"t = {inner}(x) y = {inner}(t)"
        text += FUNCTION + f"F{level} (x) => (y) {{ {body} }}\n"
    return text


def test_functions_that_call_each_other_are_refused(tmp_path):
    with pytest.raises(nncli.ModelError, match="'F1' calls itself"):
        run(chain_of_functions(4, 1, last="own.F1"), {}, tmp_path)


def test_functions_that_double_at_each_level_are_refused(tmp_path):
    with pytest.raises(LimitError, match="limit layers"):
        run(chain_of_functions(30, 2), {}, tmp_path)


def test_the_limit_on_nesting_can_be_raised(tmp_path):
    model = chain_of_functions(33, 1)
    with pytest.raises(LimitError, match="limit nesting is 32"):
        run(model, {}, tmp_path)
    assert run(model, {"x": X}, tmp_path, nesting=33)["y"].tolist() == (-X).tolist()


def test_nesting_beyond_python_is_refused(tmp_path):
    with pytest.raises(nncli.ModelError, match="nested more deeply"):
        run(chain_of_functions(1500, 1), {}, tmp_path, nesting=2000)


def nested_branches(depth):
    """Return nested Ifs in which each `then` is converted again, after its `else` has failed."""
    body = "y = Neg(x)"
    for _ in range(depth):
        body = f"""y = If(c) <then_branch = a () => (float[2] y) {{ {body} }},
            else_branch = b () => (float[2] y) {{ y = Concat <axis = 5> (x, x) }}>"""
    return HEADER + f"g (bool c, float[2] x) => (float[2] y) {{ {body} }}"


def test_branches_that_are_converted_again_count_each_time(tmp_path):
    assert run(nested_branches(3), {"c": np.array(True), "x": X}, tmp_path, layers=200)
    with pytest.raises(LimitError, match="limit layers"):
        run(nested_branches(25), {}, tmp_path, layers=200)


def with_sparse_constants(count, shape, indices=(0,)):
    names = [f"s{index}" for index in range(count)]
    model = make_model([helper.make_node("Sum", ["x", *names], ["y"])], {"x": X[:1]}, ["y"])
    for name in names:
        values = numpy_helper.from_array(X[:1], name)
        positions = numpy_helper.from_array(np.array(indices))
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, positions, shape))
    return model


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (with_sparse_constants(1, [BIG, BIG]), "'s0'.* needs .* limit tensor_bytes"),
        (with_sparse_constants(5, [1000]), "up to 's2', needs .* limit folded_bytes"),
        (with_sparse_constants(1, [1] * 17), "limit rank"),
        (with_sparse_constants(1, [4], [-1]), "negative"),
        (with_sparse_constants(1, [4], [4]), "'s0' cannot be read"),
        (with_sparse_constants(1, [4, 4], [[1]]), "do not match its axes"),
    ],
)
def test_sparse_constants_are_checked(model, cause, tmp_path):
    with pytest.raises(nncli.ModelError, match=cause):
        run(model, {}, tmp_path, folded_bytes=10_000)


@pytest.mark.parametrize("name", ["pipe", "loop", "nul\0", "x" * 5000, "."], ids=lambda n: n[:3])
def test_weights_must_be_in_a_plain_file(name, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    model, _ = single_node("Add", X, Fixed(X))
    tensor = model.graph.initializer[0]
    onnx.external_data_helper.set_external_data(tensor, name)
    tensor.ClearField("raw_data")
    with pytest.raises(nncli.ModelError, match="is missing"):
        run(model, {}, tmp_path)


def test_tensors_that_overlap_in_their_file_each_count(tmp_path):
    (tmp_path / "weights").write_bytes(bytes(40_160))
    model, _ = single_node("Sum", X[:1], *[Fixed(normal(10_000))] * 40)
    for at, tensor in enumerate(model.graph.initializer):
        onnx.external_data_helper.set_external_data(tensor, "weights", offset=4 * at)
        tensor.ClearField("raw_data")
    with pytest.raises(LimitError, match="decoding constants"):
        run(model, {}, tmp_path, folded_bytes=2**20)


def ints(*values):
    return Fixed(values, np.int64)


WIDE, REGION = IMAGE.astype(np.float64), np.float32([[0, 0, 3, 3]])
ALL_PAIRS = ",".join(map("".join, itertools.combinations("abcdefgh", 2)))
GREEDY = {
    "padded window": single_node(
        "MaxPool", WIDE, kernel_shape=[1, 1], pads=[BIG] * 4, strides=[BIG] * 2
    ),
    "taps": single_node("MaxPool", WIDE, kernel_shape=[900, 900], auto_pad="SAME_UPPER"),
    "uncropped canvas": single_node(
        "ConvTranspose", WIDE[..., :1, :1], WIDE[..., :1, :1], strides=[BIG] * 2
    ),
    "uncropped pad": single_node("Pad", WIDE, ints(0, 0, BIG, BIG, 0, 0, -BIG, -BIG)),
    "partly resized": single_node(
        "Resize", np.ones((1, 2**10)), None, None, ints(2**20, 1), mode="linear"
    ),
    "samples": single_node("RoiAlign", IMAGE, REGION, ints(0), sampling_ratio=BIG),
    "window of ones": single_node("LpPool", IMAGE, kernel_shape=[BIG, BIG]),
    "columns": single_node("Col2Im", normal(1, 4, 4), ints(BIG, BIG), ints(2, 2)),
    "no columns": single_node("Col2Im", normal(1, 4, 4), ints(2**30, 0), ints(2, 2)),
    "all pairs": single_node("Einsum", *[normal(50, 50)] * 28, equation=f"{ALL_PAIRS}->"),
    "mel": single_node("MelWeightMatrix", Fixed(BIG), Fixed(BIG), Fixed(8), Fixed(0.0), Fixed(1.0)),
    "empty items": single_node("SplitToSequence", np.empty((2**24, 0), np.float32)),
}


@pytest.mark.parametrize("case", GREEDY)
def test_a_temporary_is_held_to_the_limits(case, tmp_path):
    model, feeds = GREEDY[case]
    with pytest.raises(LimitError, match="Raise it with --limit"):
        nncli.load(save(model, tmp_path), backends=["reference"]).run(feeds)


@pytest.mark.parametrize(
    "case",
    [
        single_node("NonZero", np.ones((10, 10, 10), bool)),
        single_node("Cast", normal(1000), to=onnx.TensorProto.STRING),
    ],
)
def test_an_output_that_no_shape_rule_can_size_is_held_to_the_limit(case, tmp_path):
    with pytest.raises(LimitError, match="limit tensor_bytes"):
        run(*case, tmp_path, tensor_bytes=10_000)


def test_the_reference_backend_counts_the_tensors_that_are_alive(tmp_path):
    def run_on_reference(nodes):
        feeds = {"t0": normal(1000)}
        path = save(make_model(nodes, feeds, [nodes[-1].output[0]]), tmp_path)
        return nncli.load(path, backends=["reference"], limits={"arena_bytes": 20_000}).run(feeds)

    chain = [helper.make_node("Sin", [f"t{i}"], [f"t{i + 1}"]) for i in range(20)]
    assert run_on_reference(chain)
    with pytest.raises(LimitError, match="limit arena_bytes"):
        run_on_reference([*chain, helper.make_node("Sum", [n.output[0] for n in chain], ["y"])])


def test_the_constants_of_a_function_count_in_each_call(tmp_path):
    table = f"Pow(x, p) p = Constant <value = float[1000, 1] {{{', '.join(['1'] * 1000)}}}> "
    model = chain_of_functions(8, 2, last="own.Table")
    model += FUNCTION + f"Table (x) => (y) {{ y = {table}() }}"
    with pytest.raises(LimitError, match=r"functions needs .* limit folded_bytes"):
        run(model, {}, tmp_path, folded_bytes=100_000)


def test_strings_cannot_double_without_limit(tmp_path):
    nodes = [helper.make_node("StringConcat", [f"t{i}"] * 2, [f"t{i + 1}"]) for i in range(60)]
    feeds = {"t0": np.array(["ab"], object)}
    with pytest.raises(LimitError, match="limit tensor_bytes"):
        run(make_model(nodes, feeds, ["t60"]), feeds, tmp_path, tensor_bytes=2**16)


WORDS = np.array([["a", "b"]], object)
UNIGRAMS = {"mode": "TF", "min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0}
HUGE_OFFSET = UNIGRAMS | {"ngram_counts": [0, 2**40], "ngram_indexes": [0], "pool_int64s": [1]}
MALFORMED = [
    (single_node("MatMul", WORDS, np.full((2, 1), 2**40)), "types differ"),
    (single_node("ReduceSum", WORDS), "does not take strings"),
    (single_node("Range", ints(0, 1), ints(5), ints(1)), "three single numbers"),
    (single_node("Relu", X, version=2**40), "no opset"),
    (single_node("MaxPool", IMAGE, kernel_shape=[1, 1], strides=[2**40, 1]), "31 bits"),
    (single_node("ConvTranspose", IMAGE, IMAGE, output_padding=[-1, 0]), "output padding"),
    (single_node("Split", X, num_outputs=2**40), "limit layers"),
    (single_node("LayerNormalization", X, X, axis=-(2**40), shapes="unranked"), "limit rank"),
    (single_node("RandomNormal", shape=[-2]), "negative"),
    (single_node("RandomNormalLike", WORDS), "cannot draw strings"),
    (single_node("RandomUniform", shape=[2], dtype=onnx.TensorProto.STRING), "cannot draw strings"),
    (single_node("LSTM", X, X, Fixed(normal(1, 8, 2, 2)), shapes="unranked"), "wrong rank"),
    (single_node("Gather", X, np.array([2])), "(?i)index"),
    (single_node("GatherElements", X, np.array([-3])), "index -3"),
    (single_node("GatherND", X, np.array([[2**40]])), "index"),
    (single_node("ScatterND", X, np.array([[2]]), X[:1]), "index 2"),
    (single_node("ScatterElements", X, np.array([2]), X[:1], reduction="add"), "index 2"),
    (single_node("TfIdfVectorizer", np.array([1]), **HUGE_OFFSET), "offsets into the pool"),
]


@pytest.mark.parametrize("item", ["Optional<type=float[2]>()", "SequenceConstruct(x)"])
@pytest.mark.parametrize("node", ["SequenceConstruct(a)", "SequenceInsert(e, a)"])
def test_a_sequence_holds_only_tensors(item, node, tmp_path):
    body = f"e = SequenceEmpty()\n a = {item}\n y = {node}"
    model = onnx.parser.parse_model(f"{HEADER} g (float[2] x) => (y) {{ {body} }}")
    with pytest.raises(nncli.Error, match="Sequence"):
        run(model, {"x": X}, tmp_path)


def test_a_constant_that_no_free_size_can_fit_is_left_for_the_run(tmp_path):
    constants = "<float[6] c = {1, 2, 3, 4, 5, 6}, int64[1] four = {4}>"
    body = "s = Shape(x)\n t = Concat<axis=0>(s, four)\n r = Reshape(c, t)\n y = Sin(r)"
    model = onnx.parser.parse_model(f"{HEADER} g (float[n] x) => (y) {constants} {{ {body} }}")
    with pytest.raises(nncli.Error, match="does not fit"):
        run(model, {"x": X}, tmp_path)


def test_sizes_that_are_booleans_count_as_numbers(tmp_path):
    case = single_node("Resize", IMAGE, None, None, Fixed([True] * 4, bool))
    (y,) = nncli.load(save(case[0], tmp_path)).run(case[1]).values()
    assert y.shape == (1, 1, 1, 1)


@pytest.mark.parametrize(("case", "cause"), MALFORMED)
def test_a_malformed_node_gets_its_cause(case, cause, tmp_path):
    with pytest.raises(nncli.Error, match=cause):
        run(*case, tmp_path)


@pytest.mark.parametrize(
    ("operator", "weights", "cause"),
    [
        ("LSTM", [normal(1, 8, 2), normal(1, 8, 2, 2)], "wrong rank"),
        ("GRU", [normal(1, 6, 2), normal(1, 6, 5)], "recurrent weights should be"),
        ("Conv", [normal(2, 1, 3), normal(5)], "bias is"),
    ],
)
def test_weights_are_checked_before_the_input_has_a_rank(operator, weights, cause, tmp_path):
    model, _ = single_node(operator, X, *map(Fixed, weights), shapes="unranked")
    with pytest.raises(nncli.ModelError, match=cause):
        nncli.load(save(model, tmp_path))


def test_a_pattern_does_not_backtrack(tmp_path):
    strings = np.array(["a" * 200, "a" * 200 + "b"], object)
    outputs = run(*single_node("RegexFullMatch", strings, pattern="(a+)+b"), tmp_path)
    assert outputs["out0"].tolist() == [False, True]


@pytest.mark.parametrize(
    "text",
    ["", "a*b?", "(a|ab)(b|)", "(a*)*B", "[^a]{2,3}", r"^\w+\b.?$", "(?i)ab+?", "(?s:.)a|.{3,}"],
)
def test_a_pattern_matches_what_re_matches(text):
    pattern = Pattern(text)
    for length in range(5):
        for string in map("".join, itertools.product("abB \n", repeat=length)):
            assert pattern.matches(string) == bool(re.fullmatch(text, string)), string


@pytest.mark.parametrize(
    ("text", "cause"),
    [(r"(a)\1", "back-reference"), ("((){999}){999}", "too large"), ("(", "cannot be read")],
)
def test_a_pattern_that_is_not_regular_or_small_is_refused(text, cause):
    with pytest.raises(LayerError, match=cause):
        Pattern(text)


@pytest.mark.parametrize("backends", [["cpu", "reference"], ["reference"], ["cpu"]], ids=" ".join)
@pytest.mark.parametrize("kept", ["0, 0, 0", "1, 1, 0"])
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = Less(k, x)", "do not broadcast"),
        ("y = Concat<axis=1>(k, x)", "differ on axis 0"),
        ("y = MatMul(x, k)", "has 3 columns"),
        ("s = Add(k, x)  t = Tanh(s)  y = Mul(t, x)", "do not broadcast"),
    ],
)
def test_a_mismatch_that_only_the_optimizer_finds_is_reported(
    body, cause, kept, backends, tmp_path
):
    graph = f"<bool[3] c = {{{kept}}}> {{ k = Compress<axis=0>(x, c)  {body} }}"
    path = save(f"{HEADER} g (float[3, 3] x) => (y) {graph}", tmp_path)
    with pytest.raises(nncli.Error, match=cause):
        nncli.load(path, backends=backends).run({"x": normal(3, 3)})


def test_a_bias_that_folds_to_the_wrong_length_is_not_packed(tmp_path):
    constants = "<float[2, 1, 1, 1] w = {1, 2}, float[2] all = {1, 2}, bool[2] c = {1, 0}>"
    body = "b = Compress(all, c)  y = Conv<group=2>(x, w, b)"
    path = save(f"{HEADER} g (float[1, 2, 3, 3] x) => (y) {constants} {{ {body} }}", tmp_path)
    network = nncli.load(path)
    with pytest.raises(nncli.InputError, match=r"\(Conv\) cannot run: .*bias"):
        network.run({"x": normal(1, 2, 3, 3)})
