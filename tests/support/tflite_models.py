"""Builds TFLite models in memory, and runs them on nncli and on LiteRT."""

import tempfile
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from flatbuffers import flexbuffers

from nncli._api import parser_for
from nncli.runtime.execution.loaded_network import LoadedNetwork
from nncli.runtime.options import Options, Rounding

SAME, VALID = 0, 1
RELU, RELU6, TANH = 1, 3, 4

_FOLDER = tempfile.TemporaryDirectory()
_FILE_NUMBERS = count()
_RANDOM = np.random.default_rng(0)


@dataclass(eq=False)
class Tensor:
    role: str
    dtype: np.dtype
    shape: tuple
    value: np.ndarray | None = None
    scale: object = None
    zero: object = 0
    axis: int = 0
    name: str | None = None
    # These are further fields of the schema's tensor, and blockwise quantization as (scales, block
    # size).
    extra: dict = field(default_factory=dict)
    blocks: tuple | None = None


def _array(value):
    """Return a value as an array, in which Python's numbers become 32-bit."""
    array = np.asarray(value)
    if isinstance(value, np.ndarray | np.generic) or array.dtype.kind not in "if":
        return array
    return array.astype(np.float32 if array.dtype.kind == "f" else np.int32)


def fed(value, scale=None, zero=0, **more):
    value = _array(value)
    return Tensor("input", value.dtype, value.shape, value, scale, zero, **more)


def const(value, scale=None, zero=0, **more):
    value = _array(value)
    return Tensor(
        "constant", value.dtype, more.pop("shape", value.shape), value, scale, zero, **more
    )


def result(dtype=np.float32, scale=None, zero=0, shape=(), **more):
    return Tensor("result", np.dtype(dtype), shape, None, scale, zero, **more)


def state(shape, dtype=np.float32, scale=None, zero=0):
    return Tensor("state", np.dtype(dtype), shape, None, scale, zero, extra={"isVariable": True})


def handle():
    return result(np.int32, extra={"type": schema.TensorType.RESOURCE})


def reseed():
    _RANDOM.bit_generator.state = np.random.PCG64(0).state


def floats(*shape):
    return _RANDOM.standard_normal(shape).astype(np.float32)


def codes(*shape, dtype=np.int8):
    limits = np.iinfo(dtype)
    return _RANDOM.integers(limits.min + (limits.min < 0), limits.max, shape, dtype, True)


def options(kind, **fields):
    """Return a table of options, whose fields are named as in the schema."""
    table = getattr(schema, f"{kind}OptionsT")()
    for name, value in fields.items():
        first, *rest = name.split("_")
        attribute = first + "".join(map(str.title, rest))
        assert hasattr(table, attribute), attribute
        setattr(table, attribute, value)
    return table


class Op:
    """An op is one operator, and any of its inputs that is no Tensor becomes a constant.

    The `settings` of a custom operator are a dict or bytes.
    """

    def __init__(self, name, inputs, outputs=None, settings=None, intermediates=()):
        self.name, self.settings, self.intermediates = name, settings, intermediates
        self.inputs = [x if x is None or isinstance(x, Tensor) else const(x) for x in inputs]
        outputs = result() if outputs is None else outputs
        self.outputs = [outputs] if isinstance(outputs, Tensor) else outputs


class Graph:
    """A graph by default takes the tensors that are fed, and gives its last operator's outputs."""

    def __init__(self, *ops, inputs=None, outputs=None):
        self.ops = ops
        used = [t for op in ops for t in (*op.inputs, *op.outputs, *op.intermediates) if t]
        self.inputs = (
            [t for t in dict.fromkeys(used) if t.role == "input"] if inputs is None else inputs
        )
        self.outputs = ops[-1].outputs if outputs is None else outputs
        self.tensors = list(dict.fromkeys([*self.inputs, *used, *self.outputs]))
        self.tensors += [t.blocks[0] for t in self.tensors if t.blocks]

    def index(self, tensor):
        return -1 if tensor is None else self.tensors.index(tensor)

    def name(self, tensor):
        return f"t{self.index(tensor)}" if tensor.name is None else tensor.name

    @property
    def feeds(self):
        return {self.name(tensor): tensor.value for tensor in self.inputs}


def _filled(table, **fields):
    vars(table).update(fields)
    return table


def _add_buffer(model, data):
    model.buffers.append(_filled(schema.BufferT(), data=np.frombuffer(data, np.uint8)))
    return len(model.buffers) - 1


def _stored_bytes(value):
    if not value.dtype.hasobject:
        return value.tobytes()
    texts = [text.encode() for text in value.flat]
    ends = 4 * (len(texts) + 2) + np.cumsum([0, *map(len, texts)])
    return np.int32([len(texts), *ends]).tobytes() + b"".join(texts)


def _tensor(model, graph, tensor):
    type_name = "STRING" if tensor.dtype.hasobject else tensor.dtype.name.upper()
    entry = _filled(schema.TensorT(), name=graph.name(tensor), shape=list(tensor.shape))
    entry.type = getattr(schema.TensorType, type_name)
    if tensor.role == "constant":
        entry.buffer = _add_buffer(model, _stored_bytes(tensor.value))
    if tensor.scale is not None:
        scale, zero = np.broadcast_arrays(np.ravel(tensor.scale), tensor.zero)
        entry.quantization = _filled(
            schema.QuantizationParametersT(),
            scale=scale.tolist(),
            zeroPoint=zero.tolist(),
            quantizedDimension=tensor.axis,
        )
    if tensor.blocks:
        scales, size = graph.index(tensor.blocks[0]), tensor.blocks[1]
        details = _filled(
            schema.BlockwiseQuantizationT(), scales=scales, zeroPoints=-1, blockSize=size
        )
        entry.quantization = _filled(schema.QuantizationParametersT(), details=details)
        entry.quantization.detailsType = schema.QuantizationDetails.BlockwiseQuantization
    return _filled(entry, **tensor.extra)


def _operator(model, graph, op):
    number = getattr(schema.BuiltinOperator, op.name, schema.BuiltinOperator.CUSTOM)
    code = _filled(
        schema.OperatorCodeT(), builtinCode=number, deprecatedBuiltinCode=min(number, 127)
    )
    code.version = 2 if op.name == "BROADCAST_TO" else 1  # LiteRT has no version 1 of it.
    model.operatorCodes.append(code)
    entry = _filled(schema.OperatorT(), opcodeIndex=len(model.operatorCodes) - 1)
    for role in ("inputs", "outputs", "intermediates"):
        setattr(entry, role, list(map(graph.index, getattr(op, role))))
    kind, settings = type(op.settings).__name__[:-1], op.settings
    if number == schema.BuiltinOperator.CUSTOM:
        code.customCode = op.name
        data = flexbuffers.Dumps(settings) if isinstance(settings, dict) else settings
        entry.customOptions = data and list(data)
    elif hasattr(schema.BuiltinOptions, kind):
        entry.builtinOptionsType, entry.builtinOptions = (
            getattr(schema.BuiltinOptions, kind),
            settings,
        )
    elif settings:
        entry.builtinOptions2Type = getattr(schema.BuiltinOptions2, kind)
        entry.builtinOptions2 = settings
    return entry


def _signature(key, index, graph, input_names, output_names):
    def entries(names, tensors):
        pairs = zip(names, tensors, strict=True)
        return [_filled(schema.TensorMapT(), name=n, tensorIndex=graph.index(t)) for n, t in pairs]

    return _filled(
        schema.SignatureDefT(),
        signatureKey=key,
        subgraphIndex=index,
        inputs=entries(input_names, graph.inputs),
        outputs=entries(output_names, graph.outputs),
    )


def assemble(*graphs, signatures=None, metadata=None):
    """Return a model. `signatures` maps a key to (subgraph index, input names, output names)."""
    model = _filled(schema.ModelT(), version=3, buffers=[schema.BufferT()], operatorCodes=[])
    model.subgraphs = [
        _filled(
            schema.SubGraphT(),
            tensors=[_tensor(model, graph, tensor) for tensor in graph.tensors],
            inputs=list(map(graph.index, graph.inputs)),
            outputs=list(map(graph.index, graph.outputs)),
            operators=[_operator(model, graph, op) for op in graph.ops],
        )
        for graph in graphs
    ]
    model.signatureDefs = [
        _signature(key, index, graphs[index], *names)
        for key, (index, *names) in (signatures or {}).items()
    ]
    model.metadata = [
        _filled(schema.MetadataT(), name=name, buffer=_add_buffer(model, data))
        for name, data in (metadata or {}).items()
    ]
    return model


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def write(data):
    path = Path(_FOLDER.name) / f"model{next(_FILE_NUMBERS)}.tflite"
    path.write_bytes(data)
    return path


def save(*graphs, **more):
    return write(pack(assemble(*graphs, **more)))


def load(path, optimize=True, micro=False, backends=Options.backends):
    rounding = Rounding.TFLITE_MICRO if micro else Rounding.FLOAT
    return LoadedNetwork(parser_for(path), Options(1, backends, rounding, optimize))


def run(*graphs, **how):
    return list(load(save(*graphs), **how).run(graphs[0].feeds).values())


def _output(interpreter, port):
    if 0 in port["shape"]:
        return np.empty(port["shape"], object if port["dtype"] is np.bytes_ else port["dtype"])
    value = interpreter.get_tensor(port["index"])
    return np.char.decode(value.astype(bytes)).astype(object) if value.dtype.kind in "OS" else value


def litert(path, feeds, kernels=OpResolverType.BUILTIN_REF):
    """Return LiteRT's outputs of one run after another, for a list of feeds."""
    interpreter = Interpreter(str(path), experimental_op_resolver_type=kernels)
    inputs = {port["name"]: port["index"] for port in interpreter.get_input_details()}
    for name, value in feeds[0].items():
        interpreter.resize_tensor_input(inputs[name], value.shape)
    interpreter.allocate_tensors()
    runs = []
    for one in feeds:
        for name, value in one.items():
            interpreter.set_tensor(inputs[name], value)
        interpreter.invoke()
        ports = interpreter.get_output_details()
        runs.append([_output(interpreter, port) for port in ports])
    return runs


def assert_same(got, expected, steps=0):
    """Assert that the outputs agree, where integers may differ by `steps`."""
    for one, wanted in zip(got, expected, strict=True):
        assert (one.dtype, one.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind in "fc":
            np.testing.assert_allclose(one, wanted, rtol=1e-4, atol=2e-5)
        elif not steps:
            np.testing.assert_array_equal(one, wanted)
        else:
            np.testing.assert_allclose(one.astype(np.int64), wanted, rtol=0, atol=steps)


def check(*graphs, feeds=None, steps=0, kernels=OpResolverType.BUILTIN_REF, **how):
    """Assert that nncli agrees with LiteRT over two runs, both as parsed and optimized.

    The parsed graph runs on the reference backend, and the optimized one on the default ones.
    """
    path, feeds = save(*graphs), feeds or [graphs[0].feeds] * 2
    expected = litert(path, feeds, kernels)
    for network in (load(path, False, backends=("reference",), **how), load(path, **how)):
        for one, wanted in zip(feeds, expected, strict=True):
            assert_same(network.run(one).values(), wanted, steps)


def check_against_tflite_micro(graph):
    """Compare with TFLite Micro, or skip, since its Python build exists for few platforms."""
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    (got,) = run(graph, micro=True)
    graph.outputs[0].shape = got.shape  # TFLite Micro infers no shapes.
    interpreter = runtime.Interpreter.from_file(str(save(graph)), arena_size=2**20)
    for index, value in enumerate(graph.feeds.values()):
        interpreter.set_input(value, index)
    interpreter.invoke()
    assert_same([got], [interpreter.get_output(0)])
