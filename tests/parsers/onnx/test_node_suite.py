"""ONNX's own cases for single operators."""

import copy
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

import nncli
from support.onnx_models import save

CASES = 2228
# Each pattern, and how many cases it matches. docs/reference/formats.md gives the reasons.
LEFT_OUT = {
    "adagrad.*|adam.*|.*momentum.*": 7,
    "training_dropout(_default)?(_mask)?": 4,
    "bernoulli.*": 6,
    "dequantizepacked_empty": 1,
    "logsoftmax_small_log_probability_float16_.*_expanded(_ver18)?": 6,
    "attention_4d_causal_fp16.*": 2,
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": 1,
}


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        return {case.name.removeprefix("test_"): case for case in load_model_tests(kind="node")}


def to_value(stored):
    if isinstance(stored, onnx.TensorProto):
        return onnx.numpy_helper.to_array(stored)
    return np.asarray(stored) if isinstance(stored, np.generic | int | float) else stored


def assert_same(got, wanted, case):
    if wanted is None:
        assert got is None
        return
    if isinstance(wanted, list):
        for item, wanted_item in zip(got, wanted, strict=True):
            assert_same(item, np.asarray(wanted_item), case)
        return
    assert got.shape == wanted.shape
    if wanted.dtype.kind in "OU":
        assert got.tolist() == wanted.tolist()
        return
    assert got.dtype == wanted.dtype
    if wanted.dtype.kind in "biu":
        np.testing.assert_array_equal(got, wanted)
        return
    rtol = 2**-6 if wanted.dtype.name == "bfloat16" else case.rtol  # the suite's own rule
    wide = np.complex128 if wanted.dtype.kind == "c" else np.float64
    np.testing.assert_allclose(got.astype(wide), wanted.astype(wide), rtol, max(case.atol, 1e-6))


def test_the_suite_is_whole(cases):
    assert len(cases) == CASES
    matches = {p: sum(bool(re.fullmatch(p, name)) for name in cases) for p in LEFT_OUT}
    assert matches == LEFT_OUT


def as_given(graph, feeds):
    pass


def with_constants(graph, feeds):
    """Real files have their weights, axes and scales as initializers, and the suite has none."""
    for declared in graph.input[1:]:
        if declared.type.HasField("tensor_type"):
            name = declared.name
            graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(name), name))


def with_free_sizes(graph, feeds):
    for declared in graph.input:
        for dimension in declared.type.tensor_type.shape.dim:
            dimension.dim_param = "free"


def without_ranks(graph, feeds):
    for declared in graph.input:
        if declared.type.HasField("tensor_type"):
            declared.type.tensor_type.ClearField("shape")


@pytest.mark.parametrize("vary", [as_given, with_constants, with_free_sizes, without_ranks])
def test_every_other_case_passes(cases, vary, tmp_path):
    failures = {}
    for name, case in cases.items():
        if re.fullmatch("|".join(LEFT_OUT), name):
            continue
        inputs, outputs = (map(to_value, values) for values in case.data_sets[0])
        feeds = {i.name: value for i, value in zip(case.model.graph.input, inputs, strict=True)}
        model = copy.deepcopy(case.model)
        vary(model.graph, feeds)
        try:
            results = nncli.load(save(model, tmp_path), threads=1).run(feeds)
            for got, wanted in zip(results.values(), outputs, strict=True):
                assert_same(got, wanted, case)
        except Exception as error:
            failures[name] = repr(error)[:200]
    assert not failures, "\n".join(map(": ".join, failures.items()))
