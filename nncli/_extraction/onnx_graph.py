"""Lists an ONNX file's operators, and writes a model of some of them.

Nodes and initializers are copied as the `onnx` package's own messages, so they keep every field.
"""

from collections.abc import Iterator, Mapping

import onnx
from onnx import helper, numpy_helper

from ..parsers.files import ModelFiles
from ..parsers.onnx.file import LARGEST_FILE, read_whole, tensors_in
from ..parsers.onnx.tensors import to_array
from ..runtime.network import Array, InputError
from .cut import Cut, Operator


class OnnxGraph:
    def __init__(self, files: ModelFiles) -> None:
        self._files, self._model = files, read_whole(files)
        self.operators = [
            Operator(list(filter(None, names_read(node))), list(filter(None, node.output)))
            for node in self._model.graph.node
        ]

    def write(self, cut: Cut, values: Mapping[str, Array], is_whole: bool) -> bytes:
        source = self._model.graph
        read = {name for at in cut.operators for name in self.operators[at].inputs}
        stored = (read | set(cut.outputs)) - set(cut.inputs)
        declared = {one.name: one for one in (*source.value_info, *source.output, *source.input)}

        def port(name: str) -> onnx.ValueInfoProto:
            if name not in values:
                return declared.get(name) or helper.make_empty_tensor_value_info(name)
            kind = helper.np_dtype_to_tensor_dtype(values[name].dtype)
            return helper.make_tensor_value_info(name, kind, values[name].shape)

        model = onnx.ModelProto(ir_version=self._model.ir_version, producer_name="nncli")
        model.opset_import.extend(self._model.opset_import)
        model.functions.extend(self._model.functions)
        graph = model.graph
        graph.name = source.name or "extracted"
        graph.node.extend(source.node[at] for at in cut.operators)
        graph.initializer.extend(x for x in source.initializer if x.name in stored)
        graph.sparse_initializer.extend(
            x for x in source.sparse_initializer if x.values.name in stored
        )
        graph.input.extend(map(port, cut.inputs))
        if model.ir_version < 4:  # Such files list their weights as inputs too.
            graph.input.extend(x for x in source.input if x.name in stored)
        graph.output.extend(map(port, cut.outputs))
        if is_whole:
            take_in_weights(model, self._files)
        return bytes(model.SerializeToString())


def take_in_weights(model: onnx.ModelProto, files: ModelFiles) -> None:
    """Copy into the model each of its tensors that lies in another file."""
    outside = [x for x in tensors_in([model]) if x.data_location == onnx.TensorProto.EXTERNAL]
    arrays = [to_array(tensor, files) for tensor in outside]
    if model.ByteSize() + sum(array.nbytes for array in arrays) > LARGEST_FILE:
        raise InputError("these layers hold over 2 GiB, which no ONNX file can; cut out fewer")
    for tensor, array in zip(outside, arrays, strict=True):
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def names_read(node: onnx.NodeProto) -> Iterator[str]:
    """Yield a node's inputs, and what its branches or body use from outside."""
    yield from node.input
    for graph in (one for attribute in node.attribute for one in (attribute.g, *attribute.graphs)):
        local = {one.name for one in (*graph.input, *graph.initializer)}
        local.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in names_read(inner)]
        yield from (x for x in (*used, *(one.name for one in graph.output)) if x not in local)
