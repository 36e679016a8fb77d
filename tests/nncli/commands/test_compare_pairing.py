"""Pairing finds the right tensors, with work in proportion to the models. Nothing is timed."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from nncli._comparison.pairing import Pairing, pair_outputs
from nncli._comparison.points import LONGEST_WALK, Point
from nncli.runtime.network import Source
from support.commands import nncli, nncli_json
from support.work import lines_run


def residual(prefix, count):
    x = "x"
    for at in range(count):
        product, bent, total = (f"{prefix}{at}/{part}" for part in ("product", "tanh", "sum"))
        yield "MatMul", [x, f"{product}/w"], product
        yield "Tanh", [product], bent
        yield "Add", [bent, x], total
        x = total


def heads(prefix, count):
    for at in range(count):
        yield "MatMul", ["x", f"{prefix}{at}/w"], f"{prefix}{at}"


def saved(folder, graph, prefix, count, error=0.0):
    """The outputs are the tensors that nothing reads. Those of "b" are shuffled."""
    steps, random = list(graph(prefix, count)), np.random.default_rng(0)
    read = dict.fromkeys(name for _, inputs, _ in steps for name in inputs)
    weights = [
        numpy_helper.from_array(np.float32(random.normal(0, 0.1, (16, 16)) + error), name)
        for name in read
        if name.endswith("/w")
    ]
    outputs = [name for *_, name in steps if name not in read]
    if prefix == "b":
        random.shuffle(outputs)
    ports = [[helper.make_tensor_value_info(n, 1, [1, 16]) for n in x] for x in (["x"], outputs)]
    nodes = [helper.make_node(kind, inputs, [name], name) for kind, inputs, name in steps]
    opsets = [helper.make_opsetid("", 18)]
    path = folder / f"{prefix} {count} {error}.onnx"
    onnx.save(
        helper.make_model(helper.make_graph(nodes, "g", *ports, weights), opset_imports=opsets),
        path,
    )
    return path


@pytest.mark.parametrize(
    ("graph", "count", "prefix", "error"),
    [(residual, 20, "b", 1.0), (heads, 40, "a", 0.002), (heads, 130, "b", 0.002)],
)
def test_the_work_of_a_whole_comparison_is_linear(tmp_path, graph, count, prefix, error):
    def compare(size):
        models = saved(tmp_path, graph, "a", size), saved(tmp_path, graph, prefix, size, error)
        return lines_run(lambda: nncli("compare", *models, "--threads", 1, code=1))

    compare(2)  # it only imports
    assert compare(2 * count) < 2.15 * compare(count)


@pytest.mark.parametrize(("graph", "count", "error"), [(residual, 60, 1.0), (heads, 300, 0.002)])
def test_renamed_tensors_with_wrong_weights_find_their_counterparts(tmp_path, graph, count, error):
    models = saved(tmp_path, graph, "a", count), saved(tmp_path, graph, "b", count, error)
    report = nncli_json("compare", *models, code=1)
    assert report["unpaired"] == {"baseline": [], "tested": []}
    rows = report["layers"] + report["outputs"]
    assert [row["baseline_tensor"] for row in rows] == ["a" + row["tensor"][1:] for row in rows]


def named(prefix, values, order=None):
    return {Point([f"{prefix}{at}"]): values[at] for at in order or range(len(values))}


def names_of(pairs):
    return {point.name: (other.name, by) for point, (other, by) in pairs.items()}


@pytest.mark.parametrize("noise", [0, 0.3])
def test_two_thousand_shuffled_outputs_are_paired_by_their_values(noise):
    random = np.random.default_rng(0)
    values, errors = random.normal(size=(2, 2000, 64))
    tested = named("b", values + noise * errors, random.permutation(2000).tolist())
    pairs = pair_outputs(named("a", values), tested)
    assert names_of(pairs) == {f"b{at}": (f"a{at}", "values") for at in range(2000)}


@pytest.mark.parametrize("value", [np.ones(4), np.zeros(4), np.array(["text"], object)], ids=str)
def test_outputs_that_values_cannot_tell_apart_are_paired_in_order(value):
    pairs = pair_outputs(named("a", [value] * 500), named("b", [value] * 500))
    assert names_of(pairs) == {f"b{at}": (f"a{at}", "values") for at in range(500)}


def test_a_name_outranks_values_and_other_sizes_pair_only_among_equally_many():
    one, two, long = np.ones(2), np.full(2, 2.0), np.ones(3)
    baseline = named("a", [one, two, one[:1]])
    tested = {Point(["b"]): long, Point(["c"]): one, Point(["a0"]): two}
    expected = {"c": ("a1", "values"), "a0": ("a0", "name")}
    assert names_of(pair_outputs(baseline, tested)) == expected | {"b": ("a2", "values")}
    assert names_of(pair_outputs(baseline | named("more", [np.ones(9)]), tested)) == expected


def chain(prefix, kinds):
    points = [Point(["x"])]
    for at, kind in enumerate(kinds):
        name = f"{prefix}{at}"
        points.append(Point([name], parents=points[-1:], work={Source(name, kind): 0}, ends=kind))
    return points


def test_a_place_is_found_across_layers_that_one_side_lacks():
    baseline, tested = chain("a", ["Conv", "Pad", "Conv", "Conv"]), chain("b", ["Conv"] * 3)
    pairing = Pairing(*(dict.fromkeys(side[1:], np.ones(4)) for side in (baseline, tested)))
    pairing.by_place({tested[0]: baseline[0]})
    found = {point.name: pair.baseline.name for point, pair in pairing.pairs.items()}
    assert found == {"b0": "a0", "b1": "a2", "b2": "a3"}


def test_a_long_way_back_is_cut_and_says_so():
    points = chain("a", ["Add"] * 2 * LONGEST_WALK)
    near, far = points[9].since({points[0]}), points[-1].since({points[0]})
    assert (near.borders, len(near.work), near.is_whole) == ({points[0]}, 9, True)
    assert (far.borders, len(far.work), far.is_whole) == (set(), LONGEST_WALK + 1, False)
