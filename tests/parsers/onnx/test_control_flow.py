"""If, Loop, Scan, sequences and functions."""

import numpy as np
import pytest

import nncli
from support.onnx_models import assert_agrees, normal, run, save

HEADER = '<ir_version: 10, opset_import: ["" : 18, "own" : 1]>\n'
X = normal(2, 3)

NESTED_IF = """
g (bool a, bool b, float[2, 3] x) => (float[?, ?] y) {
    twice = Add(x, x)
    y = If(a) <
        then_branch = outer () => (float[?, ?] t) {
            t = If(b) <
                then_branch = p () => (float[?, ?] u) { u = Concat <axis = 0> (twice, x) },
                else_branch = q () => (float[?, ?] v) { v = Identity(twice) }
            >
        },
        else_branch = other () => (float[?, ?] e) { e = Constant <value = float[1, 1] {7}> () }
    >
}"""
RANKS_DIFFER = """
g (bool a, float[2, 3] x) => (float[] y) {
    either = If(a) <
        then_branch = p () => (float[] u) <int64[1] at = {0}> { u = Unsqueeze(x, at) },
        else_branch = q () => (float[] v) { v = Neg(x) }
    >
    turned = Transpose(either)
    y = Hardmax(turned)
}"""
GROWING_LOOP = """
g (int64 turns, float[2, 3] x) => (float[?, 3] y, float[?] sums) <bool yes = {1}> {
    y, sums = Loop(turns, yes, x) <
        body = b (int64 i, bool c, float[?, 3] rows) => (bool d, float[?, 3] more, float sum) {
            more = Concat <axis = 0> (rows, x)
            size = Size(more)
            sum = Cast <to = 1> (size)
            limit = Constant <value_int = 20> ()
            d = Less(size, limit)
        }
    >
}"""
SCAN = """
g (float[2] start, float[2, 3] x) => (float[2] last, float[2, 3] y) {
    last, y = Scan(start, x) <
        num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
        scan_output_axes = [-1], scan_output_directions = [1],
        body = b (float[2] total, float[2] column) => (float[2] next, float[2] shown) {
            next = Add(total, column)
            shown = Mul(next, start)
        }
    >
}"""
SEQUENCES = """
g (float[2, 3] x) => (float[] y, int64 count) <int64 first = {0}, int64 last = {-1}> {
    columns = SplitToSequence <axis = 1, keepdims = 0> (x)
    moved = SequenceAt(columns, first)
    rest = SequenceErase(columns, first)
    all = SequenceInsert(rest, moved, last)
    y = ConcatFromSequence <axis = 0, new_axis = 1> (all)
    count = SequenceLength(rest)
}"""
FUNCTIONS = """
g (float[2, 3] x) => (float[2, 3] y, float[2, 3] z) {
    y = own.Outer <slope = 0.5> (x)
    z = own.Inner(y, x)
}
<domain: "own", opset_import: ["" : 18, "own" : 1]>
Outer <slope> (x) => (y) { y = own.Inner <leak: float = @slope> (x, x) }
<domain: "own", opset_import: ["" : 18]>
Inner <leak: float = 0.25> (a, b) => (y) {
    x = Add(a, b)
    y = LeakyRelu <alpha: float = @leak> (x)
}"""
TRUE, FALSE = np.array(True), np.array(False)


@pytest.mark.parametrize(
    ("text", "feeds"),
    [
        (NESTED_IF, {"a": TRUE, "b": TRUE}),
        (NESTED_IF, {"a": TRUE, "b": FALSE}),
        (NESTED_IF, {"a": FALSE, "b": TRUE}),
        (RANKS_DIFFER, {"a": TRUE}),
        (RANKS_DIFFER, {"a": FALSE}),
        (GROWING_LOOP, {"turns": np.array(0)}),
        (GROWING_LOOP, {"turns": np.array(2)}),
        (GROWING_LOOP, {"turns": np.array(9)}),
        (SCAN, {"start": normal(2)}),
        (SEQUENCES, {}),
        (FUNCTIONS, {}),
    ],
    ids=lambda value: "" if isinstance(value, str) else repr(list(value.values())),
)
def test_it_agrees_with_onnx_runtime(text, feeds, tmp_path):
    assert_agrees(HEADER + text, {**feeds, "x": X}, tmp_path)


def test_a_branch_for_other_shapes_fails_only_when_it_is_taken(tmp_path):
    text = """
    g (bool a, float[2, 3] x) => (float[] y) {
        y = If(a) <
            then_branch = p () => (float[] u) <int64[1] at = {0}> { u = Squeeze(x, at) },
            else_branch = q () => (float[] v) { v = Neg(x) }
        >
    }"""
    network = nncli.load(save(HEADER + text, tmp_path))
    np.testing.assert_array_equal(network.run({"a": FALSE, "x": X})["y"], -X)
    with pytest.raises(nncli.InputError, match=r"'u' \(Squeeze\).*size 2, not 1"):
        network.run({"a": TRUE, "x": X})


def test_a_constant_condition_leaves_the_other_branch_unread(tmp_path):
    text = """
    g (float[2, 3] x) => (float[] y) <bool no = {0}> {
        y = If(no) <
            then_branch = p () => (float[] u) { u = own.Unheard(x) },
            else_branch = q () => (float[] v) { v = Neg(x) }
        >
    }"""
    np.testing.assert_array_equal(run(HEADER + text, {"x": X}, tmp_path)[0], -X)


def test_a_function_that_calls_itself_is_refused(tmp_path):
    text = """
    g (float[2] x) => (float[2] y) { y = own.Again(x) }
    <domain: "own", opset_import: ["own" : 1]>
    Again (x) => (y) { y = own.Again(x) }"""
    with pytest.raises(nncli.ModelError, match="'Again' calls itself"):
        nncli.load(save(HEADER + text, tmp_path))


def test_an_empty_optional_has_no_element(tmp_path):
    text = "g (optional(float[2]) x) => (float[2] y) { y = OptionalGetElement(x) }"
    with pytest.raises(nncli.InputError, match="the optional is empty"):
        run(HEADER + text, {}, tmp_path)


@pytest.mark.parametrize("kind", ["complex64", "string"])
def test_a_count_of_turns_that_is_no_real_number_is_refused(tmp_path, kind):
    text = f"""g ({kind} n, float[2] x) => (float[2] y) {{
        y = Loop(n, "", x) <body = turn (int64 i, bool c, float[2] a)
            => (bool d, float[2] b) {{ d = Identity(c)  b = Neg(a) }}>
    }}"""
    with pytest.raises(nncli.ModelError, match="iteration count must be a real number"):
        nncli.load(save(HEADER + text, tmp_path))


@pytest.mark.parametrize("operator", ["Mean", "Neg", "Softmax"])
def test_a_sequence_in_place_of_a_tensor_is_refused_on_loading(tmp_path, operator):
    text = f"g (float16[2, 3] x) => (y) {{ s = SplitToSequence(x)  y = {operator}(s) }}"
    with pytest.raises(nncli.ModelError, match="an input is a sequence"):
        nncli.load(save(HEADER + text, tmp_path))
