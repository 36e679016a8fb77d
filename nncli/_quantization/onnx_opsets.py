"""Brings an old ONNX model up to opset 13, the first with a scale for each channel.

The `onnx` package's converter does the work. It copies the model through protobuf, so it sees the
large weights only as inputs.
"""

from collections.abc import Mapping

import onnx
from onnx import helper, numpy_helper, version_converter

from ..parsers.onnx.scope import opsets_of
from ..runtime.network import Array

PER_CHANNEL_OPSET = 13
# From this version on, a file need not list its weights as inputs, and may have opset 13.
LEAST_IR_VERSION = 7
_LARGEST_COPIED = 1024


def upgrade(model: onnx.ModelProto, weights: dict[str, Array]) -> None:
    """Convert a model that comes without its initializers, or leave it if that cannot be done."""
    opset = opsets_of(model).get("", PER_CHANNEL_OPSET)
    if opset >= PER_CHANNEL_OPSET or model.functions:
        return
    try:
        converted = version_converter.convert_version(_outline(model, weights), PER_CHANNEL_OPSET)
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError):
        return
    if [one.name for one in converted.graph.output] != [one.name for one in model.graph.output]:
        return
    added = (one for one in converted.graph.initializer if one.name not in weights)
    weights |= {one.name: numpy_helper.to_array(one) for one in added}
    del model.graph.node[:]
    model.graph.node.extend(converted.graph.node)
    for entry in model.opset_import:
        entry.version = PER_CHANNEL_OPSET if entry.domain in ("", "ai.onnx") else entry.version


def _outline(model: onnx.ModelProto, weights: Mapping[str, Array]) -> onnx.ModelProto:
    outline = onnx.ModelProto()
    outline.CopyFrom(model)
    outline.ir_version, graph = max(model.ir_version, LEAST_IR_VERSION), outline.graph
    fed = [port for port in model.graph.input if port.name not in weights]
    del graph.input[:]
    graph.input.extend(fed)
    for name, array in weights.items():
        if array.size <= _LARGEST_COPIED:
            graph.initializer.append(numpy_helper.from_array(array, name))
        else:
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            graph.input.append(helper.make_tensor_value_info(name, kind, array.shape))
    return outline
