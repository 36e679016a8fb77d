"""Reads ONNX Runtime's own .ort format into ONNX's messages.

Such a file is a flatbuffer with the same parts as an ONNX model, after ONNX Runtime's optimizer has
run. So it is translated, and the ONNX parser does the rest. Fields are read by their numbers in
`ort.fbs`. Its lists of edges and kernels, and the rewrites that it saves for later, are not needed.
"""

from typing import TypeVar

import numpy as np
import onnx
from onnx import AttributeProto

from ...runtime.network import ModelError, check_limit
from ...runtime.network.errors import UnreadableError
from ..files import ModelFiles
from ..flatbuffer import DamageError, FlatTable, check_span
from ..stored import BufferedBytes

M = TypeVar("M", onnx.NodeProto, AttributeProto, onnx.TensorProto, onnx.ValueInfoProto)

_TENSOR_TYPE, _SEQUENCE_TYPE, _MAP_TYPE = 1, 2, 3
_FIXED_SIZE, _NAMED_SIZE = 1, 2
# Tables may be shared, but the messages may take only this many times the file's size.
_MOST_SHARING = 16
# Protobuf reads no deeper, and each subgraph takes three of its levels.
_MOST_NESTING = 30


def read_ort_format(
    files: ModelFiles,
) -> tuple[onnx.ModelProto, list[tuple[onnx.TensorProto, range | None]]]:
    """Return the model without its initializers, and each of them with where its raw data lies."""
    try:
        source = _required(FlatTable(BufferedBytes(files.model)), 1, "model")
        graph, reader = _required(source, 7, "graph"), _Translator(files.model.size)
        model = onnx.ModelProto(
            ir_version=source.integer(0, "q"),
            opset_import=[
                onnx.OperatorSetIdProto(domain=entry.text(0), version=entry.integer(1, "q"))
                for entry in source.tables(1)
            ],
            producer_name=source.text(2),
            producer_version=source.text(3),
            domain=source.text(4),
            model_version=source.integer(5, "q"),
            doc_string=source.text(6),
            graph=reader.outline(graph, depth=0),
        )
        model.graph.doc_string = source.text(8)
        for entry in source.tables(9):
            model.metadata_props.add(key=entry.text(0), value=entry.text(1))
        if not model.graph.output:
            raise DamageError("its graph has no outputs")
        return model, list(map(reader.tensor_in_place, graph.tables(0)))
    except DamageError as error:
        raise UnreadableError(f"the .ort file '{files.path}' is damaged: {error}") from None


def _required(table: FlatTable, field: int, what: str) -> FlatTable:
    found = table.table(field)
    if found is None:
        raise DamageError(f"it lacks a {what}")
    return found


def _names(table: FlatTable, field: int) -> list[str]:
    return [name.decode(errors="replace") for name in table.strings(field)]


def _check_depth(depth: int) -> None:
    if depth > _MOST_NESTING:
        raise ModelError(f"the model nests graphs or types more than {_MOST_NESTING} deep")


def _type(table: FlatTable | None, depth: int = 0) -> onnx.TypeProto:
    _check_depth(depth)
    result, value = onnx.TypeProto(), table and table.table(2)
    kind = table.integer(1, "B") if table else 0
    if value and kind == _SEQUENCE_TYPE:
        result.sequence_type.elem_type.CopyFrom(_type(value.table(0), depth + 1))
    elif value and kind == _MAP_TYPE:
        result.map_type.key_type = value.integer(0)
        result.map_type.value_type.CopyFrom(_type(value.table(1), depth + 1))
    elif value and kind == _TENSOR_TYPE:
        result.tensor_type.elem_type = value.integer(0)
        if shape := value.table(1):
            check_limit("rank", shape.vector(0)[1], "a declared type")
            result.tensor_type.shape.SetInParent()
            result.tensor_type.shape.dim.extend(map(_dimension, shape.tables(0)))
    return result


def _dimension(table: FlatTable) -> onnx.TensorShapeProto.Dimension:
    result, size = onnx.TensorShapeProto.Dimension(denotation=table.text(1)), table.table(0)
    if size and size.integer(0, "b") == _FIXED_SIZE:
        result.dim_value = size.integer(1, "q")
    elif size and size.integer(0, "b") == _NAMED_SIZE:
        result.dim_param = size.text(2)
    return result


class _Translator:
    """A translator converts the tables of one file, and bounds the size of what it makes."""

    def __init__(self, file_size: int) -> None:
        self._allowance = _MOST_SHARING * file_size

    def _counted(self, message: M) -> M:
        self._allowance -= 16 + message.ByteSize()
        if self._allowance < 0:
            raise DamageError("its tables point to the same data over and over")
        return message

    def outline(self, table: FlatTable, depth: int) -> onnx.GraphProto:
        """Return a graph without its dense initializers."""
        _check_depth(depth)
        declared = {value.name: value for value in map(self._value, table.tables(1))}

        def port(name: str) -> onnx.ValueInfoProto:
            return self._counted(declared.get(name) or onnx.ValueInfoProto(name=name))

        inputs, outputs = _names(table, 5), _names(table, 6)
        outside = {"", *inputs, *outputs}
        return onnx.GraphProto(
            name="graph",
            node=[self._node(node, depth) for node in table.tables(2)],
            input=list(map(port, inputs)),
            output=list(map(port, outputs)),
            value_info=[value for name, value in declared.items() if name not in outside],
            sparse_initializer=list(map(self._sparse_tensor, table.tables(7))),
        )

    def _value(self, table: FlatTable) -> onnx.ValueInfoProto:
        return self._counted(onnx.ValueInfoProto(name=table.text(0), type=_type(table.table(2))))

    def _node(self, table: FlatTable, depth: int) -> onnx.NodeProto:
        node = onnx.NodeProto(
            name=table.text(0),
            domain=table.text(2),
            op_type=table.text(5),
            input=_names(table, 8),
            output=_names(table, 9),
        )
        self._counted(node).attribute.extend(self._attribute(a, depth) for a in table.tables(10))
        return node

    def _attribute(self, table: FlatTable, depth: int) -> AttributeProto:
        result = AttributeProto(name=table.text(0))
        match kind := table.integer(2):
            case AttributeProto.FLOAT:
                result.f = table.scalar(3, np.float32) if table.place(3) else 0.0
            case AttributeProto.INT:
                result.i = table.integer(4, "q")
            case AttributeProto.STRING:
                result.s = bytes(table.raw(5))
            case AttributeProto.TENSOR:
                result.t.CopyFrom(self._tensor(_required(table, 6, "tensor")))
            case AttributeProto.GRAPH:
                graph = _required(table, 7, "subgraph")
                result.g.CopyFrom(self.outline(graph, depth + 1))
                result.g.initializer.extend(map(self._tensor, graph.tables(0)))
            case AttributeProto.FLOATS:
                result.floats.extend(table.array(8, np.float32).tolist())
            case AttributeProto.INTS:
                result.ints.extend(table.array(9, np.int64).tolist())
            case AttributeProto.STRINGS:
                result.strings.extend(table.strings(10))
            case AttributeProto.TENSORS:
                result.tensors.extend(map(self._tensor, table.tables(11)))
            case _:
                raise DamageError(f"the attribute '{result.name}' has the unknown type {kind}")
        result.type = kind  # type: ignore[assignment]
        # A subgraph has been counted part by part.
        return result if kind == AttributeProto.GRAPH else self._counted(result)

    def tensor_in_place(self, table: FlatTable) -> tuple[onnx.TensorProto, range | None]:
        """Return a tensor without its raw data, and where in the file that lies."""
        tensor = onnx.TensorProto(
            name=table.text(0),
            dims=table.array(2, np.int64).tolist(),
            data_type=table.integer(3),
            string_data=table.strings(5),
        )
        start, size = table.vector(4)
        check_span(table.data, start, size)
        return self._counted(tensor), range(start, start + size) if size else None

    def _tensor(self, table: FlatTable) -> onnx.TensorProto:
        tensor, data = self.tensor_in_place(table)
        if data:
            tensor.raw_data = bytes(table.raw(4))
        return self._counted(tensor)

    def _sparse_tensor(self, table: FlatTable) -> onnx.SparseTensorProto:
        values, indices = (self._tensor(_required(table, field, "tensor")) for field in (0, 1))
        dims = table.array(2, np.int64)
        check_limit("rank", len(dims), f"the tensor '{values.name}'")
        return onnx.SparseTensorProto(values=values, indices=indices, dims=dims.tolist())
