"""If and Loop as steps of one plan, and what happens where their shapes are not steady."""

import numpy as np
import pytest

import nncli
from nncli.runtime.backends import Call
from support.commands import write_model


def loop(body, carried="float[k]"):
    return f"""(float[k] x, int64 n) => (y) <int64[1] first = {{0}}, float one = {{1}}> {{
        y = Loop(n, , x) <body = turn (int64 i, bool c, {carried} a) => (bool d, {carried} b)
        {{ d = Identity(c)  {body} }}> }}"""


def run(folder, graph, **feeds):
    network, call = nncli.load(write_model(folder, graph), backends=["cpu"]), Call({}, [])
    result = network._loaded.run(feeds, call=call)["y"]
    return result.tolist(), any("next_iteration" in row.kernel for row in call.timings)


@pytest.mark.parametrize("turns", [-1, 0, 1, 1000])
def test_a_steady_loop_is_part_of_the_plan(tmp_path, turns):
    found = run(tmp_path, loop("b = Add(a, one)"), x=np.float32([1, 2]), n=turns)
    assert found == ([1 + max(turns, 0), 2 + max(turns, 0)], True)


def test_a_loop_whose_value_grows_runs_turn_by_turn(tmp_path):
    found = run(tmp_path, loop("b = Concat<axis=0>(a, x)"), x=np.float32([1, 2]), n=2)
    assert found == ([1, 2] * 3, False)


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
    "first": """y = Loop(once, c, x) <body = turn (int64 i, bool e, float[k] a)
                => (bool d, float[k] b) { d = Not(e)  b = Neg(a) }>""",
    "later": """y = Loop(once, yes, x) <body = turn (int64 i, bool e, float[k] a)
                => (d, float[k] b) { d = Identity(c)  b = Neg(a) }>""",
}


@pytest.mark.parametrize("place", ODD_CONDITIONS)
@pytest.mark.parametrize("kind", ["int4", "float8e4m3fn", "float"])
def test_a_condition_that_is_not_boolean_is_left_to_the_engine(tmp_path, place, kind):
    graph = f"""(float[k] x, {kind} c) => (y) <int64 once = {{1}}, bool yes = {{1}}>
        {{ {ODD_CONDITIONS[place]} }}"""
    network = nncli.load(write_model(tmp_path, graph))
    assert network.run({"x": np.float32([1, 2]), "c": 1})["y"].tolist() == [-1, -2]
