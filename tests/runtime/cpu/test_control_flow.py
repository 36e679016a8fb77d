"""If and Loop as steps of one plan, and what happens where their shapes vary."""

import numpy as np
import pytest

import nncli
from nncli.runtime.backends import Call
from nncli.runtime.execution.loaded_network import LoadedNetwork
from nncli.runtime.options import Options
from support.commands import write_model


def loop(body, carried="float[k]"):
    return f"""(float[k] x, int64 n) => (y) <int64[1] first = {{0}}, float one = {{1}}> {{
        y = Loop(n, , x) <body = step (int64 i, bool c, {carried} a) => (bool d, {carried} b)
        {{ d = Identity(c)  {body} }}> }}"""


def run(folder, graph, **feeds):
    network, call = nncli.load(write_model(folder, graph), backends=["cpu"]), Call({}, [])
    result = network._loaded.run(feeds, call=call)["y"]
    return result.tolist(), any("next_iteration" in row.kernel for row in call.timings)


@pytest.mark.parametrize("iterations", [-1, 0, 1, 1000])
def test_a_loop_of_constant_shapes_is_part_of_the_plan(tmp_path, iterations):
    found = run(tmp_path, loop("b = Add(a, one)"), x=np.float32([1, 2]), n=iterations)
    assert found == ([1 + max(iterations, 0), 2 + max(iterations, 0)], True)


def test_a_loop_whose_value_grows_is_run_by_the_engine(tmp_path):
    found = run(tmp_path, loop("b = Concat<axis=0>(a, a)"), x=np.float32([1, 2]), n=2)
    assert found == ([1, 2] * 4, False)


@pytest.mark.parametrize(("taken", "wanted"), [(False, [-1, -2, -3]), (True, "does not fit")])
def test_a_branch_that_does_not_fit_fails_only_if_it_is_taken(tmp_path, taken, wanted):
    graph = """(float[k] x, float t) => (y) <int64[1] pair = {2}> { c = Cast<to=9>(t)
        y = If(c) <then_branch = a () => (p) { p = Reshape(x, pair) },
                   else_branch = b () => (q) { q = Neg(x) }> }"""
    feeds = {"x": np.float32([1, 2, 3]), "t": np.float32(taken)}
    if taken:
        with pytest.raises(nncli.InputError, match=wanted):
            run(tmp_path, graph, **feeds)
    else:
        assert run(tmp_path, graph, **feeds)[0] == wanted


ODD_CONDITIONS = {
    "branch": """y = If(c) <then_branch = a () => (p) { p = Neg(x) },
                            else_branch = b () => (q) { q = Abs(x) }>""",
    "first": """y = Loop(once, c, x) <body = step (int64 i, bool e, float[k] a)
                => (bool d, float[k] b) { d = Not(e)  b = Neg(a) }>""",
    "later": """y = Loop(once, yes, x) <body = step (int64 i, bool e, float[k] a)
                => (d, float[k] b) { d = Identity(c)  b = Neg(a) }>""",
}


@pytest.mark.parametrize("place", ODD_CONDITIONS)
@pytest.mark.parametrize("kind", ["int4", "float8e4m3fn", "float"])
def test_a_condition_that_is_not_boolean_is_left_to_the_engine(tmp_path, place, kind):
    graph = f"""(float[k] x, {kind} c) => (y) <int64 once = {{1}}, bool yes = {{1}}>
        {{ {ODD_CONDITIONS[place]} }}"""
    network = nncli.load(write_model(tmp_path, graph))
    assert network.run({"x": np.float32([1, 2]), "c": 1})["y"].tolist() == [-1, -2]


def body_graph(body, *, initial="", carried="", results="", finish="", outputs="y"):
    """A loop over `x`, with a state `h` and perhaps a further carried value."""
    return f"""(float[t, 2] x, float[1, 2] h0, int64 n) => ({outputs}) <int64[1] zero = {{0}},
        int64[1] one = {{1}}, int64[1] two = {{2}}, bool yes = {{1}}> {{
        {initial}
        h, last = Loop(n, yes, h0, first) <body = step (int64 i, bool c, a, {carried})
            => (bool d, b, {results}) {{ d = Identity(c)  at = Unsqueeze(i, zero)  {body} }}>
        {finish} }}"""


def as_parsed(path):
    options = Options(backends=("reference",), optimize=False)
    return LoadedNetwork(nncli.load(path)._loaded.parse, options)


def against_the_file(folder, graph, rows, n):
    """Check the outputs against the unoptimized graph's, and return whether the loop was native."""
    path, call = write_model(folder, graph), Call({}, [])
    x = np.random.default_rng(rows).normal(size=(rows, 2)).astype(np.float32)
    feeds = {"x": x, "h0": np.float32([[1, 2]]), "n": n}
    wanted = as_parsed(path).run(feeds)
    found = nncli.load(path)._loaded.run(feeds, call=call)
    for name, value in wanted.items():
        np.testing.assert_allclose(found[name], value, rtol=1e-5, atol=1e-6, strict=True)
    return any("next_iteration" in row.kernel for row in call.timings)


# Each gives a window's bounds, and the fewest rows that hold every window of four iterations.
WINDOWS = {
    "row": ("s = Identity(at)  e = Add(s, one)", 4),
    "sliding": ("s = Add(at, one)  e = Add(two, s)", 6),
    "chunk": ("s = Mul(at, two)  j = Add(at, one)  e = Mul(two, j)", 8),
    "backwards": ("m = Unsqueeze(n, zero)  e = Sub(m, at)  s = Sub(e, one)", 4),
}


@pytest.mark.parametrize("spare", [-3, -1, 0, 5])
@pytest.mark.parametrize("window", WINDOWS)
def test_a_loop_over_windows_is_native_unless_one_is_cut_short(tmp_path, window, spare):
    bounds, rows = WINDOWS[window]
    body = f"{bounds}  w = Slice(x, s, e, zero)  u = ReduceSum(w, zero)  v = Add(a, u)  b = Tanh(v)"
    graph = body_graph(
        body + "  q = Identity(p)",
        initial="first = Neg(h0)",
        carried="p",
        results="q",
        finish="y = Add(h, last)",
    )
    assert against_the_file(tmp_path, graph, rows + spare, 4) == (spare >= 0)


def test_a_window_that_starts_before_the_axis_counts_from_its_end(tmp_path):
    body = "s = Sub(at, two)  e = Add(s, one)  w = Slice(x, s, e, zero)  b = Neg(a)"
    graph = body_graph(
        body + "  q = Concat<axis=0>(p, w)",
        initial="first = Neg(h0)",
        carried="p",
        results="q",
        finish="y = Identity(last)",
    )
    assert not against_the_file(tmp_path, graph, 5, 4)


ROW = "e = Add(at, one)  w = Slice(x, at, e, zero)  b = Add(a, w)"
ACCUMULATORS = {
    "append": ("first = Neg(x)", "q = Concat<axis=0>(p, b)", "y = Identity(last)"),
    "prepend": ("first = Neg(h0)", "q = Concat<axis=0>(b, p)", "y = Identity(last)"),
    "columns": ("first = Neg(h0)", "q = Concat<axis=-1>(p, b)", "y = Identity(last)"),
    "list": ("first = SequenceEmpty()", "q = SequenceInsert(p, b)", "y = SequenceAt(last, nil)"),
    **{
        f"join {axis} {new}": (
            "first = SequenceEmpty()",
            "q = SequenceInsert(p, b)",
            f"y = ConcatFromSequence<axis={axis}, new_axis={new}>(last)",
        )
        for axis, new in [(0, 0), (-1, 0), (0, 1), (1, 1), (-1, 1)]
    },
}


@pytest.mark.parametrize("accumulator", ACCUMULATORS)
def test_collected_rows_become_a_scan_output(tmp_path, accumulator):
    initial, append, finish = ACCUMULATORS[accumulator]
    initial += "  nil = Squeeze(zero)"
    graph = body_graph(
        f"{ROW}  {append}", initial=initial, carried="p", results="q", finish=finish, outputs="y, h"
    )
    assert against_the_file(tmp_path, graph, 5, 5)
    assert against_the_file(tmp_path, graph, 5, 1)
    if "Sequence" not in initial:
        against_the_file(tmp_path, graph, 5, 0)


@pytest.mark.parametrize(
    "body",
    [
        "e = Add(at, one)  w = Slice(x, zero, e, zero)  b = Neg(a)  q = Concat<axis=0>(p, w)",
        "b = ReduceSum(p, zero)  q = Concat<axis=0>(p, a)",
    ],
    ids=["rows of changing size", "a value that is read"],
)
def test_other_growing_values_are_carried(tmp_path, body):
    graph = body_graph(
        body, initial="first = Neg(h0)", carried="p", results="q", finish="y = Add(last, h)"
    )
    assert not against_the_file(tmp_path, graph, 5, 3)


def test_weights_that_a_loop_carries_unchanged_are_constants(tmp_path):
    graph = body_graph(
        "b = MatMul(a, p)  q = Identity(p)",
        initial="first = Constant<value = float[2, 2] {1, 2, 3, 4}>()",
        carried="p",
        results="q",
        finish="y = MatMul(h, last)",
    )
    assert against_the_file(tmp_path, graph, 1, 3)
    loaded = nncli.load(write_model(tmp_path, graph))._loaded
    assert [node.kind for node in loaded.model.graph.walk()] == ["Loop", *["FullyConnected"] * 2]


@pytest.mark.parametrize(
    ("inputs", "scales"),
    [("", "s = Shape<start=2>(x)  c = Cast<to=1>(s)  f = Div(side, c)"), (", float[2] f", "")],
    ids=["computed", "fed"],
)
def test_new_scales_of_a_resize_reuse_the_template(tmp_path, inputs, scales):
    graph = f"""(float[1, 2, h, w] x {inputs}) => (y) <float[2] ones = {{1, 1}},
        float[2] side = {{13.5, 11.5}}> {{ {scales}
        all = Concat<axis=0>(ones, f)  y = Resize<mode="linear">(x, , all) }}"""
    path = write_model(tmp_path, graph)
    network, plain = nncli.load(path), as_parsed(path)
    for size in range(5, 12):
        feeds = {"x": np.random.default_rng(size).random((1, 2, size, size + 9), np.float32)}
        feeds |= {"f": np.float32([1.3, 0.7]) + np.float32(size / 50)} if inputs else {}
        np.testing.assert_allclose(network.run(feeds)["y"], plain.run(feeds)["y"], atol=1e-6)
    assert len(network._loaded.program.sole_executable._templates) == 1
