"""Empties each axis of each layer case, and holds the backends that plan to the reference one."""

import os
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import nncli
from nncli.runtime.backends import Call, create, reference
from nncli.runtime.execution.compiled_graph import CompiledGraph
from nncli.runtime.network import (
    Error,
    Graph,
    LayerError,
    Tensor,
    UnsupportedError,
    constant,
    layers,
)
from nncli.runtime.network.errors import LimitError
from nncli.runtime.network.layers.attention import CausalAttention
from nncli.runtime.network.layers.tabular import Trees
from nncli.runtime.network.shapes import unknown_sizes
from nncli.runtime.options import Options
from support import cases  # noqa: F401 - it adds to CASES
from support.case_maker import CASES, Maker, make_case
from support.commands import write_model
from support.devices import skip_without_device
from support.each_set import before_guard_page
from support.random_graphs import run

SEEDS = range(max(int(os.environ.get("NNCLI_TEST_SEEDS", "30")) // 10, 1))
# No file holds a paged layer. Generation makes them, and takes no step without a token or a block.
TYPED_CASES = [
    (name, dtype)
    for name, (_, types) in CASES.items()
    for dtype in types
    if name != "paged_attention"
]
REFERENCE_FOLDER = os.path.dirname(reference.__file__)


@pytest.fixture(params=["cpu", "opencl"])
def backend(request):
    skip_without_device(request.param)
    return _backend(request.param)


@cache
def _backend(name):
    return create(name, Options(2))


def run_without_reference(program, inputs):
    """Run twice. Planning may fold constants with the reference backend, but no run may call it."""
    program.run(inputs, Call({}))
    files, call = set(), Call({}, [])
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        results = program.run(inputs, call)
    finally:
        sys.setprofile(None)
    assert not [file for file in files if file.startswith(REFERENCE_FOLDER)]
    assert "reference" not in {row.backend for row in call.timings}
    return results


def assert_like_reference(program, graph, inputs):
    """Require the reference backend's values, or an error where it gives one."""
    label = f"{[x.shape for x in inputs]}\n{graph}"
    guarded = [before_guard_page(x) if x.size else x for x in inputs]
    try:
        expected = run(graph, inputs)
    except Error as error:
        with pytest.raises(Error):
            program.run(guarded, Call({}))
            pytest.fail(f"it accepts what the reference backend refuses: {error}\n{label}")
        return
    if any(tensor.rank != y.ndim for tensor, y in zip(graph.outputs, expected, strict=True)):
        return  # GatherNd's rank depends on a size, so the graph has declared a wrong one.
    results = run_without_reference(program, guarded)
    # Kernels that compute on elements round in their own way, as they do with no empty axis.
    has_elements = any(x.size for x in inputs)
    for tensor, got, wanted in zip(graph.outputs, results, expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), label
        if "float" in got.dtype.name:
            got, wanted = got.astype(float), wanted.astype(float)
            limit = 1e-5 * np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(got, wanted, 0, limit, err_msg=label)
        elif tensor.quantization and has_elements:
            assert np.abs(got.astype(int) - wanted).max(initial=0) <= 1, label
        else:
            np.testing.assert_array_equal(got, wanted, label)


def emptied(shapes):
    """Return the shapes with each axis emptied alone, and with all axes of one size emptied."""
    choices = [{(at, axis)} for at, shape in enumerate(shapes) for axis in range(len(shape))]
    for size in {size for shape in shapes for size in shape}:
        choices.append(
            {(at, k) for at, s in enumerate(shapes) for k, n in enumerate(s) if n == size}
        )
        # The axis that a layer reduces is most often the last of each operand that has it.
        choices.append({(at, len(s) - 1) for at, s in enumerate(shapes) if s[-1:] == (size,)})
    return dict.fromkeys(
        tuple(
            tuple(0 if (at, axis) in chosen else size for axis, size in enumerate(shape))
            for at, shape in enumerate(shapes)
        )
        for chosen in filter(None, choices)
    )


def cut_to(array, shape):
    return np.ascontiguousarray(array[tuple(map(slice, shape))]) if shape else array


def with_free_sizes(graph):
    for tensor in (*graph.inputs, *(t for node in graph.nodes for t in node.outputs)):
        if tensor.info.shape is not None:
            tensor.info = tensor.info._replace(shape=unknown_sizes(tensor.rank))
    for node in graph.nodes:
        for body in node.subgraphs:
            with_free_sizes(body)
    return graph


def compiled(graph, backend):
    """Return None for a graph that opencl's support rule refuses. The cpu backend takes all."""
    try:
        return CompiledGraph(graph, [backend])
    except UnsupportedError:
        assert backend.name == "opencl", graph
        return None


@pytest.mark.parametrize(("name", "dtype"), TYPED_CASES)
def test_an_empty_axis_of_an_input_gives_what_reference_gives(name, dtype, backend):
    """These graphs have fused layers, and one program meets all the shapes."""
    for seed in SEEDS:
        graph, inputs = make_case(name, dtype, seed)
        program = compiled(with_free_sizes(graph), backend)
        for shapes in emptied([x.shape for x in inputs]) if program else ():
            assert_like_reference(program, graph, list(map(cut_to, inputs, shapes)))


def alone(node, values, shapes):
    """Return a graph of one node whose operands have these shapes, and inputs for it.

    Constants stay constants. Return None if the shapes do not fit the layer or a quantization.
    """
    tensors, inputs, feeds = {None: None}, [], []
    for tensor, shape in zip(dict.fromkeys(node.operands), shapes, strict=True):
        value, quantization = cut_to(np.asarray(values[tensor]), shape), tensor.quantization
        has_many_scales = quantization and not quantization.per_tensor
        if has_many_scales and 0 in (shape if quantization.block else [shape[quantization.axis]]):
            return None
        if tensor.value is not None or tensor in map(node.input, node.layer.sizing_inputs):
            tensors[tensor] = constant(value, None, quantization)
        else:
            tensors[tensor] = Tensor(tensor.info._replace(shape=shape))
            inputs.append(tensors[tensor])
            feeds.append(value)
    operands = [tensors[tensor] for tensor in node.inputs]
    try:
        infos = node.layer.infer(*operands)
    except LayerError:
        return None
    pairs = zip(node.outputs, infos, strict=True)
    outputs = [Tensor(tensor.info._replace(shape=info.shape)) for tensor, info in pairs]
    return Graph(inputs, outputs, [replace(node, inputs=operands, outputs=outputs)]), feeds


@pytest.mark.parametrize(("name", "dtype"), TYPED_CASES)
def test_an_empty_axis_of_any_operand_gives_what_reference_gives(name, dtype, backend):
    """Each node runs alone, so that weights and inner tensors can be emptied too."""
    for seed in SEEDS:
        graph, inputs = make_case(name, dtype, seed)
        computed = [tensor for node in graph.nodes for tensor in node.outputs]
        values = run(Graph(graph.inputs, computed, graph.nodes), inputs)
        values = dict(zip([*graph.inputs, *computed], [*inputs, *values], strict=True))
        # One node of each kind is enough, and some cases have dozens.
        for node in {node.kind: node for node in graph.nodes if not node.subgraphs}.values():
            values |= {t: t.value for t in node.operands if t.value is not None}
            for shapes in emptied([values[t].shape for t in dict.fromkeys(node.operands)]):
                if isinstance(node.layer, Trees) and any(0 in shape for shape in shapes[1:]):
                    continue  # The links would lead to what is cut off.
                case = alone(node, values, shapes)
                if case and case[1] and (program := compiled(case[0], backend)):
                    assert_like_reference(program, *case)


def _recurrent(layer, steps, features, units, outputs):
    """Every optional input is given, and an LSTM has a projection."""

    def build(m):
        rows = layer.gates * units
        shapes = [(steps, 2, features), (rows, features), (rows, outputs), (rows,), (2, outputs)]
        more = {1: [], 3: [(units,)]}.get(layer.gates)
        if more is None:
            more = [(2, units), (3, units), (4, units), (outputs, units), (outputs,)]
        lengths = m.given(np.array([steps, min(steps, 1)]))
        return m.net.add_many(layer, *map(m.input, shapes), lengths, *map(m.input, more))

    return build


def _attention(steps, room, depth, length):
    def build(m):
        heads = map(m.input, [(1, 4, steps, depth), (1, 2, room, depth), (1, 2, room, 3)])
        return [m.add(CausalAttention(1.0), *heads, m.given(np.array([length])), m.input((4,)))]

    return build


def _gather(shape, index):
    return lambda m: [m.add(layers.Gather(), m.input(shape), m.given(np.array([index])))]


def _padded_pool(pooling):
    layer = layers.Pool(pooling, (2,), layers.Window((1,), (1,), ((2, 1),)), clamp=(-3.0, 5.0))
    return lambda m: [m.add(layer, m.input((1, 0, 3)))]


RARE_CASES = {
    "no steps": _recurrent(layers.Lstm(), 0, 3, 4, 5),
    "no features": _recurrent(layers.Gru(), 3, 0, 4, 4),
    "no units": _recurrent(layers.Lstm(), 3, 2, 0, 5),
    "no projected outputs": _recurrent(layers.Lstm(), 3, 2, 4, 0),
    "no keys": _attention(2, 0, 8, length=0),
    "a length beyond no keys": _attention(2, 0, 8, length=1),
    "keys of no depth": _attention(2, 5, 0, length=4),
    "a wrong length with no queries": _attention(0, 5, 8, length=6),
    "an index into nothing": _gather((0, 3), 0),
    "a valid index of empty rows": _gather((4, 0), -4),
    "a wrong index of empty rows": _gather((4, 0), 4),
    "computed bias": lambda m: [
        m.add(layers.FullyConnected((0.0, 1.0)), *map(m.input, [(2, 0), (9, 0), (9,)]))
    ],
    **{f"{pooling.value} of padding": _padded_pool(pooling) for pooling in layers.Pooling},
}


@pytest.mark.filterwarnings("ignore:Mean of empty slice", "ignore:Degrees of freedom")
@pytest.mark.parametrize("name", RARE_CASES)
def test_a_rare_empty_axis_gives_what_reference_gives(name, backend):
    maker = Maker(0, "float32")
    graph = maker.net.finish(RARE_CASES[name](maker))
    if not (program := compiled(graph, backend)):
        pytest.skip("the support rule of opencl refuses it")
    assert_like_reference(program, graph, maker.feeds)


def test_a_result_that_fits_the_limit_needs_no_room_for_the_largest_within_it(tmp_path):
    path = write_model(tmp_path, "(bool[40, 40] x) => (y) { y = NonZero(x) }")
    network = nncli.load(path, backends=["cpu"], limits={"tensor_bytes": 2000})
    for _ in range(3):  # A repeated call would take a quicker way.
        found = network.run({"x": np.eye(40, dtype=bool)})["y"]
        np.testing.assert_array_equal(found, [np.arange(40)] * 2)
    with pytest.raises(LimitError, match="limit tensor_bytes"):
        network.run({"x": np.ones((40, 40), bool)})
