"""Gives each tensor in a corpus every dtype and several shapes, and omits each input.

Usage: python tests/fuzz/sweep_files.py CORPUS FINDINGS. It reaches the parsers' own checks, and
control flow, which sweep.py does not.
"""

import copy
import os
import re
import struct
import sys
import warnings
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Each of its threads takes address space.

import ml_dtypes
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from google.protobuf.message import DecodeError
from mutations import messages_in, pack_tflite, unpack_tflite
from survey import keep_finding
from sweep import TYPES, converted
from trial import cap_memory, try_model

TFLITE_TYPES = {name.lower(): n for name, n in vars(schema.TensorType).items() if name.isupper()}


def other_shapes(shape):
    shape = tuple(shape)
    others = {(), (0,), (1, *shape), (*shape, 2), shape[1:], (0, *shape[1:]), (*shape[:-1], 0)}
    return sorted(others - {shape})


def other_arrays(array):
    yield from (converted(array, dtype) for dtype in TYPES)
    yield from (np.resize(array, shape) for shape in other_shapes(array.shape))


def _edit_onnx(message):
    """Change the message in place, and yield after each change."""
    if isinstance(message, onnx.TensorProto) and message.data_location == message.DEFAULT:
        for array in other_arrays(onnx.numpy_helper.to_array(message)):
            yield message.CopyFrom(onnx.numpy_helper.from_array(array, message.name))
    elif isinstance(message, onnx.NodeProto):
        for at, name in enumerate(list(message.input)):
            message.input[at] = ""
            yield
            message.input[at] = name
    elif isinstance(message, onnx.AttributeProto) and re.search("^to$|type$", message.name):
        for dtype in TYPES:
            message.i = onnx.helper.np_dtype_to_tensor_dtype(dtype)
            yield
    elif isinstance(message, onnx.TypeProto.Tensor):
        declared = message.elem_type
        for dtype in TYPES:
            message.elem_type = onnx.helper.np_dtype_to_tensor_dtype(dtype)
            yield
        message.elem_type = declared
        for shape in other_shapes(dim.dim_value for dim in message.shape.dim):
            yield message.CopyFrom(onnx.helper.make_tensor_type_proto(declared, shape).tensor_type)


def onnx_variants(data):
    """Yield each variant with and without declared ranks.

    Without them, some checks are put off until the weights are packed.
    """
    declared, unranked = (onnx.ModelProto.FromString(data) for _ in range(2))
    for port in unranked.graph.input:
        if port.type.HasField("tensor_type"):
            port.type.tensor_type.ClearField("shape")
    for original in (declared, unranked):
        for at in range(len(list(messages_in(original)))):
            model = copy.deepcopy(original)
            for _ in _edit_onnx(list(messages_in(model))[at]):
                yield model.SerializeToString()


def _edit_tflite(model, tensor):
    shape = [] if tensor.shape is None else list(tensor.shape)
    buffer, declared = model.buffers[tensor.buffer], tensor.type
    if buffer.data is None:
        for tensor.type in TFLITE_TYPES.values():
            yield
        tensor.type, tensor.shapeSignature = declared, None
        for tensor.shape in other_shapes(shape):
            yield
        return
    name = next(name for name, number in TFLITE_TYPES.items() if number == declared)
    is_sparse = tensor.sparsity is not None
    if name in map(str, TYPES) and name != "int4" and not is_sparse:
        for array in other_arrays(np.frombuffer(bytes(buffer.data), name).reshape(shape)):
            if array.dtype.hasobject:
                continue
            tensor.type, tensor.shape = TFLITE_TYPES[str(array.dtype)], array.shape
            count = -(-array.size // 2) if array.dtype == ml_dtypes.int4 else array.nbytes
            buffer.data = np.frombuffer(array.tobytes()[:count], np.uint8)
            yield


def tflite_variants(data):
    original = unpack_tflite(data)
    for number, graph in enumerate(original.subgraphs):
        for at in range(len(graph.tensors)):
            model = copy.deepcopy(original)
            for _ in _edit_tflite(model, model.subgraphs[number].tensors[at]):
                yield pack_tflite(model)
        for operator in graph.operators or []:
            inputs = [] if operator.inputs is None else list(operator.inputs)
            for at in range(len(inputs)):
                operator.inputs = [*inputs[:at], -1, *inputs[at + 1 :]]
                yield pack_tflite(original)
            operator.inputs = inputs


def kind_of(data):
    """Return a model's operators and dtypes, since models that share them have similar variants."""
    if data[4:8] == b"TFL3":
        model = unpack_tflite(data)
        codes = {(code.builtinCode, code.customCode) for code in model.operatorCodes or []}
        return frozenset(codes), frozenset(t.type for g in model.subgraphs for t in g.tensors)
    graph = onnx.ModelProto.FromString(data).graph
    return frozenset((n.op_type, len(n.input)) for n in graph.node), len(graph.input)


def main(corpus, findings):
    warnings.simplefilter("ignore")
    cap_memory(4 * 2**30)
    findings.mkdir(parents=True, exist_ok=True)
    seen, count, failed = set(), 0, 0
    for data in sorted((path.read_bytes() for path in corpus.iterdir()), key=len):
        try:
            kind = kind_of(data)
        except (struct.error, ValueError, TypeError, DecodeError):  # The seed is damaged.
            continue
        if kind in seen or not try_model(data):
            continue
        seen.add(kind)
        for variant in (tflite_variants if data[4:8] == b"TFL3" else onnx_variants)(data):
            count += 1
            try:
                try_model(variant)
            except Exception as error:
                failed += 1
                keep_finding(findings, variant, error)
    print(f"{count} variants of {len(seen)} models, of which {failed} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
