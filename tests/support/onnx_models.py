"""Builds small ONNX models, and runs them on nncli and on ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from nncli._api import parser_for
from nncli.runtime.execution.loaded_network import LoadedNetwork
from nncli.runtime.options import Options

MICROSOFT = "com.microsoft"


class Fixed:
    """A fixed input of `single_node` becomes an initializer."""

    def __init__(self, value, dtype=None):
        self.value = np.asarray(value, dtype)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def codes(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape).astype(dtype)


def declare(name, array, shapes="static"):
    """Declare an input. `shapes` is "static", "free" for unknown sizes, or "unranked"."""
    shape = {"static": array.shape, "free": [None] * array.ndim, "unranked": None}[shapes]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)


def make_model(nodes, feeds, outputs, constants=None, opset=21, shapes="static", **fields):
    graph = helper.make_graph(
        nodes,
        "graph",
        [declare(name, array, shapes) for name, array in feeds.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(v), name) for name, v in (constants or {}).items()],
    )
    domains = {node.domain for node in nodes} - {""}
    imports = [helper.make_opsetid("", opset), *(helper.make_opsetid(d, 1) for d in domains)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10, **fields)


def single_node(operator, *inputs, version=21, outputs=1, shapes="static", **attributes):
    """Return a model and its feeds. An input is an array, Fixed, or None for an omitted one."""
    names = ["" if value is None else f"in{index}" for index, value in enumerate(inputs)]
    given = dict(zip(names, inputs, strict=True))
    feeds = {name: v for name, v in given.items() if isinstance(v, np.ndarray)}
    constants = {name: v.value for name, v in given.items() if isinstance(v, Fixed)}
    results = [f"out{index}" for index in range(outputs)] if isinstance(outputs, int) else outputs
    node = helper.make_node(operator, names, results, **attributes)
    return make_model([node], feeds, list(filter(None, results)), constants, version, shapes), feeds


def save(model, folder):
    """Save a model, which may be in ONNX's text syntax, and return its path."""
    path = folder / "model.onnx"
    onnx.save(onnx.parser.parse_model(model) if isinstance(model, str) else model, path)
    return path


def run(model, feeds, folder, optimize=True):
    network = LoadedNetwork(parser_for(save(model, folder)), Options(optimize=optimize))
    return list(network.run(feeds).values())


def run_peer(model, feeds):
    return peer_session(model).run(None, feeds)


def peer_session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    # Without this, its int8 GEMMs saturate on processors that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    model = onnx.parser.parse_model(model) if isinstance(model, str) else model
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def assert_agrees(model, feeds, folder, atol=1e-5):
    """Assert that nncli agrees with ONNX Runtime, with the optimizer off and on."""
    expected = run_peer(model, feeds)
    for optimize in (False, True):
        for got, wanted in zip(run(model, feeds, folder, optimize), expected, strict=True):
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
            if wanted.dtype == object:
                assert got.tolist() == wanted.tolist()
            else:
                np.testing.assert_allclose(got.astype(float), wanted, rtol=1e-4, atol=atol)
