"""Tests `validate-support --target tflite-micro` against TFLite Micro's Python build."""

import re
from contextlib import nullcontext

import numpy as np
import pytest

from support.commands import DIGITS_ONNX, DIGITS_TFLITE, nncli, nncli_json, refusal
from support.tflite_models import (
    VALID,
    Graph,
    Op,
    codes,
    const,
    fed,
    floats,
    handle,
    options,
    result,
    save,
)

TARGET = "--target", "tflite-micro"


@pytest.fixture
def micro():
    return pytest.importorskip("tflite_micro.python.tflite_micro.runtime").Interpreter


def target(path, *more, code=0):
    return nncli_json("validate-support", path, *TARGET, *more, code=code)["target"]


def real(*shape):
    return result(shape=shape)


def ones(dtype, *shape, scale=None):
    return fed(np.ones(shape, dtype), scale)


def branching():
    x, wide, kept, mean = fed(floats(4, 30)), real(8, 30), real(4, 30), real(30)
    return [
        Graph(
            Op("CONCATENATION", [x, x], wide, options("Concatenation")),
            Op("TANH", [x], kept),
            Op("MEAN", [wide, [0]], mean, options("Reducer")),
            Op("ADD", [kept, mean], real(4, 30), options("Add")),
        )
    ]


def with_scratch():
    x, wide = fed(codes(1, 5, 5, 8), 0.1), result(np.int8, 0.2, shape=(1, 10, 10, 40))
    settings = options("TransposeConv", padding=VALID, stride_h=2, stride_w=2)
    rows = result(np.int8, 0.2, shape=(1, 10, 10, 30))
    return [
        Graph(
            Op("TRANSPOSE_CONV", [wide.shape, const(codes(40, 2, 2, 8), 0.1), x], wide, settings),
            Op("BATCH_MATMUL", [wide, const(codes(40, 30), 0.1)], rows, options("BatchMatMul")),
        )
    ]


def with_state_and_branches():
    x, state, old, y = fed(floats(300)), handle(), real(300), real(300)
    main = Graph(
        Op("VAR_HANDLE", [], state, options("VarHandle", container="", shared_name="state")),
        Op("ASSIGN_VARIABLE", [state, x], []),
        Op("READ_VARIABLE", [state], old),
        Op(
            "IF", [fed([True]), old], y, options("If", then_subgraph_index=1, else_subgraph_index=2)
        ),
    )
    return [main, *(Graph(Op(name, [fed(floats(300))], real(300))) for name in ("ABS", "NEG"))]


def detector():
    settings = dict.fromkeys(["x_scale", "y_scale", "h_scale", "w_scale"], 5.0)
    settings |= {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.5, "max_detections": 4}
    settings |= {"num_classes": 6, "max_classes_per_detection": 1}
    inputs = [fed(floats(1, 50, 4)), fed(floats(1, 50, 7)), np.abs(floats(50, 4))]
    outputs = [real(1, 4, 4), real(1, 4), real(1, 4), real(1)]
    return [Graph(Op("TFLite_Detection_PostProcess", inputs, outputs, settings))]


def planned_offline():
    x, inner = fed(floats(100)), real(100)
    graph = Graph(Op("ABS", [x], inner), Op("NEG", [inner], real(100)))
    plan = np.int32([0, 1, 3, 2000, -1, 800]).tobytes()
    return save(graph, metadata={"OfflineMemoryAllocation": plan})


@pytest.mark.parametrize(
    "make", [None, branching, with_scratch, with_state_and_branches, detector, planned_offline]
)
def test_the_arena_is_tflite_micros(make, micro, capfd):
    model = make() if make else DIGITS_TFLITE
    path = save(*model) if isinstance(model, list) else model
    found = target(path)
    # It must also be able to start in what is reported.
    micro.from_file(str(path), arena_size=found["startup_bytes"]).print_allocations()
    total, head = map(int, re.findall(r"(?:total|head) (\d+) bytes", capfd.readouterr().err))
    assert found["tensor_bytes"] == head
    assert found["arena_bytes"] == pytest.approx(total, rel=0.03)
    assert found["flash_bytes"] == path.stat().st_size


def test_the_report_has_the_resolver_and_the_peak():
    path = save(*with_scratch())
    text = nncli("validate-support", path, *TARGET, "--ram", "1MiB").stdout
    assert text.splitlines()[:3] == [
        "tflite::MicroMutableOpResolver<2> resolver;",
        "resolver.AddBatchMatMul();",
        "resolver.AddTransposeConv();",
    ]
    assert re.search(r"Peak +20,208 bytes .* \(TRANSPOSE_CONV\)", text)
    assert "Supported on TFLite Micro, with" in text


def test_the_exit_code_says_whether_the_arena_fits():
    needed = target(DIGITS_TFLITE)["startup_bytes"]
    assert target(DIGITS_TFLITE, "--ram", needed)["fits"] is True
    assert target(DIGITS_TFLITE, "--ram", needed - 1, code=1)["fits"] is False
    text = nncli("validate-support", DIGITS_TFLITE, *TARGET, "--ram", "1K", code=1).stdout
    assert f"needs {needed - 1024:,} bytes more" in text


def dense(x, weights, y):
    return Op("FULLY_CONNECTED", [x, weights, None], y, options("FullyConnected"))


def concatenation(count):
    return Op("CONCATENATION", [fed(floats(1))] * count, real(count), options("Concatenation"))


def strided_slice(rank):
    shape, bounds = (1,) * rank, ([0] * rank, [1] * rank, [1] * rank)
    inputs = [fed(floats(*shape)), *bounds]
    return Op("STRIDED_SLICE", inputs, real(*shape), options("StridedSlice"))


def gather(dtype):
    return Op("GATHER", [fed(floats(3)), ones(dtype, 2)], real(2), options("Gather"))


def arg_max(dtype):
    return Op("ARG_MAX", [fed(floats(3)), 0], result(dtype), options("ArgMax"))


def quantize(dtype):
    return Op("QUANTIZE", [fed(floats(2))], result(dtype, 0.1, shape=(2,)))


WEIGHTS = const(codes(2, 4), 0.1)
FORMS = [
    (dense(ones(np.int16, 1, 4, scale=0.1), WEIGHTS, result(np.int16, 1, shape=(1, 2))), None),
    (dense(fed(floats(1, 4)), WEIGHTS, real(1, 2)), "dynamic range"),
    (Op("DEQUANTIZE", [np.ones(2, np.float16)], real(2)), "not float16"),
    (Op("GELU", [fed(floats(2))], real(2)), "no kernel"),
    (Op("EXP", [ones(np.int8, 2, scale=0.1)], result(np.int8, 0.1, shape=(2,))), "not int8"),
    (Op("PAD", [fed(floats(2)), [[1, 1]]], real(4)), None),
    (Op("PAD", [fed(floats(2)), fed([[1, 1]])], real(4)), "pads must be a constant"),
    (concatenation(10), None),
    (concatenation(11), "at most 10 inputs"),
    (strided_slice(4), None),
    (strided_slice(5), "at most 4 axes"),
    (gather(np.int32), None),
    (gather(np.int64), "indices must be int32"),
    (arg_max(np.int32), None),
    (arg_max(np.int64), "gives int32"),
    (Op("REVERSE_V2", [fed(floats(2, 2, 2)), [2, 1]], real(2, 2, 2)), None),
    (Op("REVERSE_V2", [fed(floats(2, 2, 2)), [0, 2]], real(2, 2, 2)), "adjacent"),
    (Op("LOGISTIC", [ones(np.int8, scale=0.1)], result(np.int8, 2**-8, -128)), None),
    (Op("LOGISTIC", [ones(np.int8, scale=0.1)], result(np.int8, 2**-8)), "must be -128"),
    (quantize(np.int8), None),
    (quantize(np.uint8), "not uint8"),
]


@pytest.mark.parametrize(("op", "cause"), FORMS, ids=lambda x: getattr(x, "name", x))
def test_what_is_refused_is_what_tflite_micro_refuses(op, cause, micro):
    graph = Graph(op)
    path = save(graph)
    reasons = [one["reason"] for one in target(path, code=int(bool(cause)))["refusals"]]
    assert [cause in reason for reason in reasons] == [True] * bool(cause)
    with pytest.raises(RuntimeError) if cause else nullcontext():
        interpreter = micro.from_file(str(path), arena_size=2**16)
        for index, value in enumerate(graph.feeds.values()):
            interpreter.set_input(value, index)
        interpreter.invoke()


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ([DIGITS_ONNX, *TARGET], 1, "runs only TFLite files"),
        ([DIGITS_TFLITE, "--ram", "1K"], 2, "--ram needs --target"),
        ([DIGITS_TFLITE, *TARGET, "--ram", "much"], 2, "as in 500 or 64M"),
        ([DIGITS_TFLITE, DIGITS_TFLITE, *TARGET], 2, "one MODEL"),
    ],
)
def test_bad_usage(arguments, code, cause):
    assert cause in refusal("validate-support", *arguments, code=code)
