"""A model that asks for too much is refused before it gets it."""

import pickle
import re
import subprocess
import sys

import numpy as np
import pytest
from onnx.helper import make_node

import nncli
from nncli.runtime.network import LimitError
from support.commands import DIGITS_ONNX, refusal, write_identity, write_model
from support.onnx_models import make_model, normal, save

HUGE = 2**40
ON_EACH = pytest.mark.parametrize("backends", [["cpu", "reference"], ["reference"]])
RELU = "(float[n] x) => (float[n] y) { y = Relu(x) }"


def refused(name):
    return pytest.raises(LimitError, match=rf"the limit {name} is .*--limit {name}=N")


def load(folder, graph, backends=None, **limits):
    return nncli.load(write_model(folder, graph), backends=backends, limits=limits)


def floats(count):
    return {"x": np.ones(count, np.float32)}


GROWERS = [
    "s = Squeeze(n)\n z = Sub(s, s)\n o = Div(s, s)\n r = Range(z, s, o)\n y = Cast<to=1>(r)",
    "y = Tile(x, n)",
    "y = Expand(x, n)",
    "y = ConstantOfShape(n)",
    "v = Concat<axis=0>(x, x)\n y = OneHot(n, n, v)",
    "p = Concat<axis=0>(n, n)\n y = Pad(x, p)",
    'p = Concat<axis=0>(n, n)\n y = Pad<mode="edge">(x, p)',
    "y = Resize(x, , , n)",
]


def too_much_for(body):
    """A larger pad is malformed, whatever the limits."""
    return 2**31 - 1 if "Pad" in body else HUGE


@ON_EACH
@pytest.mark.parametrize("body", GROWERS)
def test_a_size_from_data_is_checked_in_each_run(tmp_path, body, backends):
    network = load(tmp_path, f"(float[1] x, int64[1] n) => (y) {{ {body} }}", backends)
    network.run({**floats(1), "n": [3]})
    with refused("tensor_bytes"):
        network.run({**floats(1), "n": [too_much_for(body)]})
    network.run({**floats(1), "n": [4]})


@pytest.mark.parametrize("body", GROWERS)
def test_a_size_in_the_file_is_checked(tmp_path, body):
    with refused("tensor_bytes"):
        graph = f"(float[1] x) => (y) <int64[1] n = {{{too_much_for(body)}}}> {{ {body} }}"
        load(tmp_path, graph).run(floats(1))


@pytest.mark.parametrize("shape", [f"{HUGE}", f"0, {HUGE}", f"n, {2**62}, {2**62}"])
def test_a_declared_input_is_checked_before_random_data_is_made(tmp_path, shape):
    message = refusal("run", write_identity(tmp_path, f"float[{shape}]"))
    assert "the input 'x'" in message and "--limit tensor_bytes=N" in message


@ON_EACH
def test_rank(tmp_path, backends):
    graph = "(float[1] x, int64[k] n) => (y) { y = Reshape(x, n) }"
    feeds = {**floats(1), "n": [1] * 17}
    with refused("rank"):
        load(tmp_path, graph, backends).run(feeds)
    assert load(tmp_path, graph, backends, rank=17).run(feeds)["y"].ndim == 17


def test_a_long_shape_makes_no_symbols(tmp_path):
    network = load(tmp_path, f"(float[1] x, int64[{2**28}] n) => (y) {{ y = Reshape(x, n) }}")
    assert network.outputs[0].shape is None


def test_layers(tmp_path):
    with refused("layers"):
        nncli.load(DIGITS_ONNX, limits={"layers": 3})


def test_the_arena_and_the_outputs_count_together(tmp_path):
    graph = "(float[n] x) => (y) { a = Softmax(x)\n b = LogSoftmax(x)\n y = Add(a, b) }"
    network = load(tmp_path, graph, arena_bytes=3_000_000)
    network.run(floats(200_000))
    with refused("arena_bytes"):
        network.run(floats(300_000))


@ON_EACH
def test_tensors_between_segments_count_together(tmp_path, backends):
    graph = "(double[n] x) => (a, b, c) { a = Sin(x)\n b = Softmax(x)\n c = Cos(b) }"
    network = load(tmp_path, graph, backends, arena_bytes=3_000_000)
    network.run(floats(100_000))
    with refused("arena_bytes"):
        network.run(floats(150_000))


def test_each_thread_has_scratch_memory(tmp_path):
    x, weights = normal(1, 1, 4, 4), normal(1, 1, 2, 2)
    conv = make_node("Conv", ["x", "w"], ["y"], dilations=[1, 60_000], pads=[0, 30_000] * 2)
    path = save(make_model([conv], {"x": x}, ["y"], {"w": weights}), tmp_path)
    nncli.load(path, threads=1, limits={"arena_bytes": 2**21}).run({"x": x})
    with refused("arena_bytes"):
        nncli.load(path, threads=4, limits={"arena_bytes": 2**21}).run({"x": x})


def test_packed_weights_count_where_the_file_does_not_explain_them(tmp_path, monkeypatch):
    monkeypatch.setenv("NNCLI_FORCE", "subpixel")  # It spreads the weights out by their dilation.

    def spread(dilation):
        node = make_node("ConvTranspose", ["x", "w"], ["y"], dilations=[dilation] * 2)
        model = make_model([node], {"x": normal(1, 16, 2, 2)}, ["y"], {"w": normal(16, 16, 2, 2)})
        return save(model, tmp_path)

    nncli.load(spread(1), limits={"arena_bytes": 0})
    with refused("arena_bytes"):
        nncli.load(spread(9), limits={"arena_bytes": 50_000})


def test_folded_weights_count_where_the_file_does_not_explain_them(tmp_path):
    def chain(shared):
        nodes, constants = [], {}
        for i in range(12):
            constants |= {f"w{0 if shared else i}": normal(64, 64), f"s{i}": np.float32(2 + i)}
            nodes.append(make_node("MatMul", [f"x{i}", f"w{0 if shared else i}"], [f"m{i}"]))
            nodes.append(make_node("Mul", [f"m{i}", f"s{i}"], [f"p{i}"]))
            nodes.append(make_node("Sin", [f"p{i}"], [f"x{i + 1}"]))
        return save(make_model(nodes, {"x0": normal(1, 64)}, ["x12"], constants), tmp_path)

    nncli.load(chain(shared=False), limits={"folded_bytes": 0})
    with refused("folded_bytes"):
        nncli.load(chain(shared=True), limits={"folded_bytes": 50_000})


def test_constants_that_double(tmp_path):
    body = "\n".join(f"c{i + 1} = Concat<axis=0>(c{i}, c{i})" for i in range(25))
    graph = f"(float[1] x) => (y) <float[1] c0 = {{1}}> {{ {body}\n y = Add(x, c25) }}"
    with refused("folded_bytes"):
        load(tmp_path, graph, folded_bytes=2**20)


def test_constants_that_a_plan_computes(tmp_path):
    body = """s = Shape(x)\n c = ConstantOfShape<value=int64[1] {1}>(s)\n t = ReduceSum(c)
        y = Tile(x, t)"""
    graph = f"(float[n] x) => (y) {{ {body} }}"
    with refused("folded_bytes"):
        load(tmp_path, graph, folded_bytes=1000).run(floats(1000))


def loop(body, outputs="float[k] b", turns="n", going="", results="y", first="x"):
    kind = outputs.split()[0]
    return f"""{results} = Loop({turns}, {going}, {first}) <body = turn (int64 i, bool c, {kind} a)
        => (bool d, {outputs}) {{ d = Identity(c)\n {body} }}>"""


def run_loop(folder, nodes, turns, **limits):
    network = load(folder, f"(float[k] x, int64 n, bool t) => (y) {{ {nodes} }}", **limits)
    for _ in range(2):  # each run starts from nothing
        network.run({**floats(100), "n": turns, "t": True})


@pytest.mark.parametrize("going", ["", "t"])
def test_loop_turns(tmp_path, going):
    run_loop(tmp_path, loop("b = Sin(a)", going=going), 50, loop_turns=50)
    with refused("loop_turns"):
        run_loop(tmp_path, loop("b = Sin(a)", going=going), 51, loop_turns=50)


def test_a_loop_without_an_end(tmp_path):
    with refused("loop_turns"):
        run_loop(tmp_path, loop("b = Sin(a)", turns="", going="t"), 0, loop_turns=50)


def test_nested_loops_share_their_turns(tmp_path):
    inner = re.sub(r"\b([a-di])\b", r"\g<1>2", loop("b = Sin(a)", results="Y", first="X"))
    nested = loop(inner.replace("Y", "b").replace("X", "a"))
    run_loop(tmp_path, nested, 7, loop_turns=56)
    with refused("loop_turns"):
        run_loop(tmp_path, nested, 7, loop_turns=55)


GATHERING = "e = SequenceEmpty()\n {}\n y = SequenceLength(s)".format(
    loop("b = SequenceInsert(a, x)", "seq(float[k]) b", results="s", first="e")
)


@pytest.mark.parametrize(
    "nodes",
    [
        loop("b = Concat<axis=0>(a, a)"),
        loop("b = Sin(a)\n s = Cos(a)", "float[k] b, float[k] s", results="z, y"),
        GATHERING,
    ],
)
def test_what_grows_in_a_loop(tmp_path, nodes):
    run_loop(tmp_path, nodes, 4, tensor_bytes=10_000)
    with refused("tensor_bytes"):
        run_loop(tmp_path, nodes, 1000, tensor_bytes=10_000)


def test_a_long_sequence_makes_a_turn_count_for_more(tmp_path):
    with refused("loop_turns"):
        run_loop(tmp_path, GATHERING, 600, loop_turns=600)


def test_limits_go_wherever_the_network_goes(tmp_path):
    network = load(tmp_path, RELU, tensor_bytes=40)
    copy = pickle.loads(pickle.dumps(network))
    for run in (copy.run, network.trace, lambda feeds: network.run_async(feeds).result()):
        run(floats(10))
        with refused("tensor_bytes"):
            run(floats(11))
    load(tmp_path, RELU).run(floats(11))


def test_limits_hold_for_sizes_that_contradict_the_file(tmp_path):
    path = write_model(tmp_path, RELU.replace("[n]", "[2]"))
    network = nncli.load(path, limits={"tensor_bytes": 40}, strict=False)
    with refused("tensor_bytes"):
        network.run(floats(11))


@pytest.mark.parametrize("command", ["inspect", "run", "profile", "compare", "validate-support"])
def test_each_command_takes_limits(command):
    assert "tensor_bytes is 1,024." in refusal(command, DIGITS_ONNX, "--limit", "tensor_bytes=1k")


@pytest.mark.parametrize("text", ["rank", "rank=", "rank=-1", "rank=65", "rank=1.5", "ranks=1"])
def test_a_bad_limit_on_the_command_line(text):
    assert "rank" in refusal("run", DIGITS_ONNX, "--limit", text)


@pytest.mark.parametrize(
    "options",
    [{"limits": [1]}, {"limits": {"rank": "1"}}, {"limits": {"layers": 2**64}}, {"threads": 2**31}],
)
def test_bad_options(options):
    with pytest.raises(nncli.InputError, match="must be"):
        nncli.load(DIGITS_ONNX, **options)


_SHORT_OF_MEMORY = """
import os, resource, sys, numpy, nncli
network, x = nncli.load(sys.argv[1], threads=1), numpy.ones(2**13, "float32")
network.run({"x": x})
used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGESIZE")
resource.setrlimit(resource.RLIMIT_AS, (used + 2**24, resource.RLIM_INFINITY))
for feed in (x, x[1:]):
    try:
        network.run({"x": feed})
    except nncli.Error as error:
        print(isinstance(error, MemoryError), str(error)[:26])
print(network.run({"x": x[:1]})["y"].shape)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_lack_of_memory_is_an_error(tmp_path):
    graph = "(float[n] x) => (y) <int64[2] s = {2048, 1}> { y = Expand(x, s) }"
    command = [sys.executable, "-c", _SHORT_OF_MEMORY, write_model(tmp_path, graph)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert lines == ["True there is not enough memory"] * 2 + ["(2048, 1)"]
