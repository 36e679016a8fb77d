"""Each test with `litert` runs on nncli's interface, and on LiteRT itself."""

import importlib

import numpy as np
import pytest
from ai_edge_litert import interpreter as peer
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from nncli import litert as ours
from support.commands import DIGITS_ONNX, DIGITS_TFLITE
from support.tflite_models import (
    Graph,
    Op,
    assemble,
    const,
    fed,
    handle,
    options,
    pack,
    result,
    state,
)

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(params=["nncli.litert", "ai_edge_litert.interpreter"])
def litert(request):
    return importlib.import_module(request.param)


def doubling(**more):
    """Its tensors are the input, a constant, an inner tensor and the output."""
    x = fed(X[:1], name="x", extra={"shapeSignature": [-1, 3]})
    double = Op("MUL", [x, const([2.0], name="two")], result(shape=(1, 3), name="double"))
    y = result(shape=(1, 3), name="y", extra={"shapeSignature": [-1, 3]})
    return pack(assemble(Graph(double, Op("NEG", double.outputs, y)), **more))


def allocated(litert, contents, **keywords):
    interpreter = litert.Interpreter(model_content=contents, **keywords)
    interpreter.allocate_tensors()
    return interpreter


@pytest.mark.parametrize("compress", [False, True])
def test_the_details_are_the_peers(compress):
    keywords = {"experimental_compress_quantization_zero_points": compress}
    mine, theirs = (module.Interpreter(str(DIGITS_TFLITE), **keywords) for module in (ours, peer))
    methods = "get_input_details", "get_output_details", "get_tensor_details", "_get_ops_details"
    for method in methods:
        assert_equal(getattr(mine, method)(), getattr(theirs, method)())


def test_a_run(litert):
    interpreter = allocated(litert, doubling(), num_threads=2)
    (x,), (y,) = interpreter.get_input_details(), interpreter.get_output_details()
    assert (x["name"], x["index"], x["dtype"], x["quantization"]) == ("x", 0, np.float32, (0.0, 0))
    assert (y["index"], y["shape"].tolist(), y["shape_signature"].tolist()) == (3, [1, 3], [-1, 3])
    given = X[1:].copy()
    interpreter.set_tensor(0, given)
    given[:] = 0
    interpreter.invoke()
    interpreter.get_tensor(3)[:] = 0
    assert_array_equal(interpreter.get_tensor(3), -2 * X[1:])
    assert interpreter.get_tensor(1).tolist() == [2]
    interpreter.tensor(0)()[0] = X[0]
    interpreter.invoke()
    assert_array_equal(interpreter.tensor(3)(), -2 * X[:1])


def test_resizing_changes_the_outputs_shape_before_a_run(litert):
    interpreter = allocated(litert, doubling())
    interpreter.resize_tensor_input(0, [2, 3], strict=True)
    with pytest.raises(RuntimeError, match="not ready"):
        interpreter.invoke()
    interpreter.allocate_tensors()
    assert interpreter.get_output_details()[0]["shape"].tolist() == [2, 3]
    with pytest.raises(RuntimeError, match="only allows mutating unknown dimensions"):
        interpreter.resize_tensor_input(0, [3, 2], strict=True)
    interpreter.resize_tensor_input(0, np.array([3, 2], np.int32))
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, X.T)
    interpreter.invoke()
    assert_array_equal(interpreter.get_tensor(3), -2 * X.T)


def test_a_size_that_cannot_work_fails_to_allocate(litert):
    interpreter = litert.Interpreter(model_path=str(DIGITS_TFLITE))
    interpreter.resize_tensor_input(0, [1, 2, 3, 4])
    with pytest.raises(RuntimeError, match="failed to prepare"):
        interpreter.allocate_tensors()


def test_wrong_calls(litert, tmp_path):
    interpreter = litert.Interpreter(model_content=doubling())
    with pytest.raises(ValueError, match="unallocated"):
        interpreter.set_tensor(0, X[:1])
    with pytest.raises(ValueError, match="Tensor data is null"):
        interpreter.get_tensor(3)
    interpreter.allocate_tensors()
    for index, value, text in [
        (0, X[:1].astype(float), "Got value of type FLOAT64 but expected type FLOAT32 for input 0"),
        (0, X[0], "Got 1 but expected 2 for input 0"),
        (0, X, "Got 2 but expected 1 for dimension 0 of input 0"),
        (99, X, "Invalid tensor index 99"),
    ]:
        with pytest.raises(ValueError, match=text):
            interpreter.set_tensor(index, value)
    for keywords in [
        {},
        {"model_path": str(DIGITS_ONNX)},
        {"model_content": b"this is not a model"},
        {"model_content": doubling(), "num_threads": 0},
    ]:
        with pytest.raises(ValueError):
            litert.Interpreter(**keywords)
    with pytest.raises(ValueError, match=r"Could not open '.*missing\.tflite'"):
        litert.Interpreter(str(tmp_path / "missing.tflite"))


def test_inner_tensors_can_be_kept(litert):
    interpreter = allocated(litert, doubling(), experimental_preserve_all_tensors=True)
    interpreter.set_tensor(0, X[1:])
    interpreter.invoke()
    assert_array_equal(interpreter.get_tensor(2), 2 * X[1:])


def test_a_signature_runner_resizes_by_itself(litert):
    contents = doubling(signatures={"main": (0, ["rows"], ["negated"])})
    interpreter = litert.Interpreter(model_content=contents)
    assert interpreter.get_signature_list() == {
        "main": {"inputs": ["rows"], "outputs": ["negated"]}
    }
    assert interpreter._get_full_signature_list() == {
        "main": {"inputs": {"rows": 0}, "outputs": {"negated": 3}}
    }
    runner = interpreter.get_signature_runner()
    assert runner.get_input_details()["rows"]["name"] == "x"
    assert_equal(runner(rows=X), {"negated": -2 * X})
    assert runner.get_output_details()["negated"]["shape"].tolist() == [2, 3]
    with pytest.raises(ValueError, match="Invalid Input name"):
        runner(other=X)
    with pytest.raises(ValueError, match="Invalid signature_key"):
        interpreter.get_signature_runner("other")


def test_signatures_share_their_variables_and_set_them_up_once(litert):
    def using(*make):
        variable = Op("VAR_HANDLE", [], handle(), options("VarHandle", shared_name="total"))
        return [variable, *(op(variable.outputs[0]) for op in make)]

    def adding(factor):
        old, new = result(shape=(1,)), result(shape=(1,))
        scaled = Op("MUL", [fed([0.0]), [factor]], result(shape=(1,)))
        ops = using(
            lambda v: Op("READ_VARIABLE", [v], old),
            lambda v: Op("ADD", [old, *scaled.outputs], new),
            lambda v: Op("ASSIGN_VARIABLE", [v, new], []),
        )
        once = Op("CALL_ONCE", [], [], options("CallOnce", init_subgraph_index=2))
        return Graph(once, scaled, *ops, outputs=[new])

    start = Graph(*using(lambda v: Op("ASSIGN_VARIABLE", [v, [100.0]], [])))
    signatures = {"add": (0, ["x"], ["total"]), "take": (1, ["x"], ["total"])}
    contents = pack(assemble(adding(1.0), adding(-1.0), start, signatures=signatures))
    interpreter = litert.Interpreter(model_content=contents)
    add, take = map(interpreter.get_signature_runner, signatures)
    totals = [run(x=np.float32([x]))["total"].item() for run, x in [(add, 5), (take, 2), (add, 1)]]
    assert totals == [105, 103, 104]
    interpreter.reset_all_variables()
    assert add(x=np.float32([1]))["total"].item() == 105
    (first,) = (one for one in interpreter.get_tensor_details(2) if one["dtype"] == np.float32)
    assert interpreter.get_tensor(first["index"], 2).item() == 100


def test_recurrent_state_lasts_until_it_is_reset(litert):
    one = np.ones((1, 1), np.float32)
    cell = Op(
        "RNN", [fed(one), one, one, [0.0], state((1, 1))], result(shape=(1, 1)), options("RNN")
    )
    interpreter, seen = allocated(litert, pack(assemble(Graph(cell)))), []
    for step in range(6):
        if step == 4:
            interpreter.reset_all_variables()
        interpreter.set_tensor(0, one)
        interpreter.invoke()
        seen.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).item())
    assert_allclose(seen, [1, 2, 3, 4, 1, 2])


def test_recurrent_state_can_be_read_and_set(litert):
    one = np.ones((1, 1), np.float32)
    cell = Op(
        "RNN", [fed(one), one, one, [0.0], state((1, 1))], result(shape=(1, 1)), options("RNN")
    )
    interpreter = allocated(litert, pack(assemble(Graph(cell))))
    index = interpreter._get_ops_details()[0]["inputs"][-1]

    def step():
        interpreter.set_tensor(0, one)
        interpreter.invoke()
        return interpreter.get_tensor(index).item()

    assert (interpreter.get_tensor(index).item(), step(), step()) == (0, 1, 2)
    interpreter.set_tensor(index, 10 * one)
    assert (interpreter.get_tensor(index).item(), step()) == (10, 11)
    interpreter.tensor(index)()[...] = 20
    assert step() == 21
    interpreter.set_tensor(index, one)
    interpreter.reset_all_variables()
    assert step() == 1


def test_the_reference_kernels_round_in_fixed_point():
    image = np.random.default_rng(0).integers(-128, 128, (1, 16, 16, 1), np.int8)

    def tensors(litert):
        interpreter = allocated(
            litert,
            DIGITS_TFLITE.read_bytes(),
            experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF,
            experimental_preserve_all_tensors=True,
        )
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image)
        interpreter.invoke()
        operators = [one for one in interpreter._get_ops_details() if one["op_name"] == "CONV_2D"]
        return [interpreter.get_tensor(one["outputs"][0]) for one in operators]

    expected = tensors(peer)
    assert len(expected) > 1
    assert_equal(tensors(ours), expected)


def test_strings_are_bytes(litert):
    words = fed(np.array(["", ""], object))
    flip = Op("GATHER", [words, [1, 0]], result(object, shape=(2,)), options("Gather"))
    interpreter = allocated(litert, pack(assemble(Graph(flip))))
    assert interpreter.get_input_details()[0]["dtype"] == np.bytes_
    interpreter.set_tensor(0, np.array([b"caf\xc3\xa9", b"\xff"]))
    interpreter.invoke()
    assert interpreter.get_tensor(2).tolist() == [b"\xff", b"caf\xc3\xa9"]


def test_nncli_refuses_what_it_cannot_honour():
    interpreter = allocated(ours, doubling())
    with pytest.raises(ValueError, match="only inputs"):
        interpreter.set_tensor(1, np.float32([3]))
    with pytest.raises(ValueError, match="experimental_preserve_all_tensors"):
        interpreter.get_tensor(2)
    with pytest.raises(ValueError, match="no delegates"):
        ours.load_delegate("libedgetpu.so.1")
