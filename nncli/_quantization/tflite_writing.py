"""Writes a TFLite file with the edits, through the tables of the source file.

A quantized tensor is a new entry with the float one's name. QUANTIZE and DEQUANTIZE go wherever a
reader needs another form than the writer made, and what nothing uses is pruned at the end.
"""

from typing import Any

import numpy as np
from xxhash import xxh3_128_digest

from .._card.ports import EQUALIZED
from ..parsers.tflite.editing import SchemaTable, read_model, with_archive_of, write_model
from ..parsers.tflite.fields import union_number
from ..parsers.tflite.generated import schema_class
from ..parsers.tflite.pruning import prune
from ..runtime.network import Array, Encoding
from .edits import Edits, NewWeights
from .graph import FileOperator, Mode, WeightedLayer
from .ranges import whole_range
from .tflite_reading import FLOAT32_TYPE, LAYER_INPUTS, TfliteFile

# An operator's version tells an old runtime that it lacks the kernel. These are the versions for
# int8 and for int16, where they are not 2 and 3.
# fmt: off
_STATIC_VERSIONS = {
    "CONV_2D": (3, 4), "DEPTHWISE_CONV_2D": (3, 5), "FULLY_CONNECTED": (4, 7), "ADD": (2, 4),
    "MUL": (2, 4), "SUB": (2, 5), "SLICE": (2, 4), "SPLIT": (2, 4), "TRANSPOSE": (2, 5),
    **dict.fromkeys([
        "ELU", "EXPAND_DIMS", "HARD_SWISH", "PRELU", "RESHAPE", "SHAPE", "SQUEEZE",
    ], (1, 1)),
    "LEAKY_RELU": (1, 2), "STRIDED_SLICE": (2, 2),
}
# fmt: on
_HYBRID_VERSIONS = {"CONV_2D": 5, "FULLY_CONNECTED": 12}
_PER_CHANNEL_DEQUANTIZE = 5
_LARGEST_OLD_CODE = 127
# This entry of the metadata places tensors in TFLite Micro's arena, by their indices and sizes.
_ARENA_PLAN = b"OfflineMemoryAllocation"


def write_tflite(source: TfliteFile, name: str, edits: Edits) -> dict[str, bytes]:
    model = read_model(source.file.files.model)
    model.metadata = [entry for entry in model.metadata or () if entry.name != _ARENA_PLAN]
    tables = _Tables(model)
    for index in range(len(model.subgraphs)):
        _SubgraphWriter(source, edits, tables, index).write()
    prune(source.file, model, range(len(model.subgraphs)))
    return {name: with_archive_of(source.file.files.model, write_model(model))}


class _Tables:
    """These are the model's lists of buffers and operator codes, which hold nothing twice."""

    def __init__(self, model: SchemaTable) -> None:
        self.model = model
        self._indices: dict[object, int] = {}

    def _index(self, key: object, tables: list[SchemaTable], table: SchemaTable) -> int:
        if key not in self._indices:
            self._indices[key] = len(tables)
            tables.append(table)
        return self._indices[key]

    def buffer(self, array: Array) -> int:
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        table = SchemaTable("Buffer", data=data)
        return self._index(xxh3_128_digest(data.data), self.model.buffers, table)

    def code(self, kind: str, version: int) -> int:
        number = getattr(schema_class("BuiltinOperator"), kind)
        old = min(number, _LARGEST_OLD_CODE)
        table = SchemaTable(
            "OperatorCode", builtin_code=number, deprecated_builtin_code=old, version=version
        )
        return self._index((kind, version), self.model.operator_codes, table)


def _type_of(name: str) -> int:
    return int(getattr(schema_class("TensorType"), name.upper()))


def _quantization(scales: Any, zero_points: Any = 0, axis: int = 0) -> SchemaTable:
    scales = np.ravel(scales)
    zeros = np.broadcast_to(zero_points, scales.shape).astype(np.int64)
    fields = {"scale": scales, "zero_point": zeros, "quantized_dimension": axis}
    return SchemaTable("QuantizationParameters", **fields)


class _SubgraphWriter:
    def __init__(self, source: TfliteFile, edits: Edits, tables: _Tables, index: int) -> None:
        self._source, self._edits, self._tables, self._index = source, edits, tables, index
        self._subgraph = tables.model.subgraphs[index]
        self._operators: list[SchemaTable] = []
        # These are the quantized forms of each float tensor. The first is the one that is computed,
        # for the tensors whose float form is missing.
        self._forms: dict[int, dict[Encoding, int]] = {}
        self._missing: set[int] = set()
        self._scaled: dict[int, int] = {}

    def write(self) -> None:
        source, subgraph, is_main = self._source, self._subgraph, self._index == self._source.main
        static = {one.positions[0]: one for one in self._edits.bits} if is_main else {}
        for index, name in source.names.items() if is_main else ():
            if name in self._edits.equalized:
                subgraph.tensors[index].name = (name + EQUALIZED).encode()
        layers: dict[int, list[WeightedLayer]] = {}
        for layer, where in source.weight_inputs.items():
            if where.subgraph == self._index and layer in self._edits.weights:
                layers.setdefault(where.position, []).append(layer)
        for position, table in enumerate(subgraph.operators or ()):
            table.inputs = [] if table.inputs is None else table.inputs.tolist()
            if position in static:
                self._make_static(static[position], table)
            else:
                table.inputs = list(map(self._as_float, table.inputs))
                for layer in layers.get(position, ()):
                    self._replace_weights(layer, table)
            self._operators.append(table)
        if is_main and self._edits.quantizes_ports:
            self._quantize_ports()
        for index in subgraph.outputs:
            self._as_float(int(index))
        subgraph.operators = self._without_unread_expansions()

    def _without_unread_expansions(self) -> list[SchemaTable]:
        """Drop the operators that made float32 of weights which have been replaced."""
        entries = self._source.file.subgraph(self._index).operators
        expanded = {x.outputs[0] for x in entries if x.name in ("DEQUANTIZE", "DENSIFY")}
        read, kept = set(self._subgraph.outputs), []
        for table in reversed(self._operators):
            outputs = set(() if table.outputs is None else table.outputs)
            if not outputs or outputs & read or not outputs <= expanded:
                kept.append(table)
                read.update(table.inputs)
        return kept[::-1]

    def _add_tensor(self, **fields: Any) -> int:
        self._subgraph.tensors.append(SchemaTable("Tensor", **{"has_rank": True, **fields}))
        return len(self._subgraph.tensors) - 1

    def _add_like(self, index: int, suffix: bytes, **fields: Any) -> int:
        like = self._subgraph.tensors[index]
        shapes = {name: getattr(like, name) for name in ("shape", "shape_signature", "has_rank")}
        return self._add_tensor(name=(like.name or b"") + suffix, **shapes, **fields)

    def _add_constant(self, name: bytes, array: Array, quantization: SchemaTable | None) -> int:
        kind, buffer = _type_of(array.dtype.name), self._tables.buffer(array)
        return self._add_tensor(
            name=name, shape=array.shape, type=kind, buffer=buffer, quantization=quantization
        )

    def _add_operator(self, kind: str, version: int, inputs: list[int], output: int) -> None:
        code = self._tables.code(kind, version)
        table = SchemaTable("Operator", opcode_index=code, inputs=inputs, outputs=[output])
        if kind == "MUL":
            table.builtin_options = SchemaTable("MulOptions")
            table.builtin_options_type = union_number("BuiltinOptions", "MulOptions")
        self._operators.append(table)

    def _add_form(self, index: int, encoding: Encoding, suffix: bytes) -> int:
        quantization = _quantization(encoding.quantization.scale, encoding.quantization.zero_point)
        kind = _type_of(encoding.dtype.name)
        new = self._add_like(index, suffix, type=kind, quantization=quantization)
        return self._forms.setdefault(index, {}).setdefault(encoding, new)

    def _as_float(self, index: int) -> int:
        """Compute a tensor's float form if it is missing. A port keeps its name for that form."""
        if index in self._missing:
            self._missing.remove(index)
            encoding, stored = next(iter(self._forms[index].items()))
            self._subgraph.tensors[stored].name += b"_quantized"
            self._add_operator("DEQUANTIZE", 1 + encoding.dtype.itemsize, [stored], index)
        return index

    def _as_integers(self, index: int, encoding: Encoding) -> int:
        forms = self._forms.get(index, {})
        if encoding in forms:
            return forms[encoding]
        if not forms and self._edits.quantizes_ports and index in self._subgraph.inputs:
            self._missing.add(index)
            return self._add_form(index, encoding, b"")
        source = next(iter(forms.values())) if index in self._missing else index
        new = self._add_form(index, encoding, f"_{encoding.dtype.name}".encode())
        self._add_operator("QUANTIZE", 2, [source], new)
        return new

    def _quantize_ports(self) -> None:
        subgraph = self._subgraph
        new = {index: next(iter(self._forms[index].values())) for index in self._missing}
        subgraph.inputs = [new.get(index, index) for index in subgraph.inputs]
        subgraph.outputs = [new.get(index, index) for index in subgraph.outputs]
        for signature in self._tables.model.signature_defs or ():
            ports = *(signature.inputs or ()), *(signature.outputs or ())
            for port in ports if signature.subgraph_index == self._index else ():
                port.tensor_index = new.get(port.tensor_index, port.tensor_index)

    def _set_version(self, table: SchemaTable, kind: str, least: int) -> None:
        version = self._tables.model.operator_codes[table.opcode_index].version
        table.opcode_index = self._tables.code(kind, max(version, least))

    def _make_static(self, operator: FileOperator, table: SchemaTable) -> None:
        source, edits, bits = self._source, self._edits, self._edits.bits[operator]
        for at, index in enumerate(table.inputs):
            if (name := source.names.get(index)) in operator.data:
                table.inputs[at] = self._as_integers(index, edits.encoding(str(name), operator))
            elif source.is_float(index) and not operator.layer:
                table.inputs[at] = self._quantized_constant(index, operator)
        if operator.layer:
            new = edits.weights[operator.layer]
            table.inputs[1] = self._add_weights(operator.layer, new, table.inputs[1])
            bias, scales = new.stored_bias(edits.encoding(operator.data[0], operator))
            stored = self._add_constant(
                f"{operator.name}_bias".encode(), bias, _quantization(scales)
            )
            table.inputs[LAYER_INPUTS[operator.kind][1] :] = [stored]
        outputs = table.outputs = table.outputs.tolist()
        for at, index in enumerate(outputs):
            if source.is_float(index):
                outputs[at] = self._add_form(
                    index, edits.encoding(source.names[index], operator), b""
                )
                self._missing.add(index)
        if bits == 16 and "pot_scale_int16" in dir(table.builtin_options):
            table.builtin_options.pot_scale_int16 = False
        self._set_version(
            table, operator.kind, _STATIC_VERSIONS.get(operator.kind, (2, 3))[bits == 16]
        )

    def _quantized_constant(self, index: int, operator: FileOperator) -> int:
        array = self._source.constants.get(index)
        assert array is not None and operator.form
        if operator.form.shares_range:
            dtype, quantization = self._edits.encoding("", operator)
        else:
            own = whole_range(float(array.min(initial=0)), float(array.max(initial=0)))
            dtype, quantization = own.encoding(self._edits.bits[operator])
        parameters = _quantization(quantization.scale, quantization.zero_point)
        name = self._subgraph.tensors[index].name or b""
        return self._add_constant(name, quantization.quantize(array, dtype), parameters)

    def _add_weights(self, layer: WeightedLayer, new: NewWeights, old: int) -> int:
        tensor, axis = self._subgraph.tensors[old], self._source.weight_inputs[layer].axis
        values = np.moveaxis(new.values.reshape(layer.filters.shape), 0, axis).reshape(tensor.shape)
        name = tensor.name or b""
        if new.scales is None:
            return self._add_constant(name, values, None)
        if new.mode is not Mode.BLOCKS_4:
            return self._add_constant(
                name, values, _quantization(new.scales, 0, axis % values.ndim)
            )
        scales = self._add_constant(name + b"_scales", new.scales.astype(np.float16), None)
        kind = "BlockwiseQuantization"
        blocks = SchemaTable(kind, scales=scales, zero_points=-1, block_size=layer.block)
        number = union_number("QuantizationDetails", kind)
        quantization = SchemaTable("QuantizationParameters", details=blocks, details_type=number)
        buffer = self._tables.buffer(values[:, ::2] & 15 | values[:, 1::2] << 4)
        return self._add_tensor(
            name=name,
            shape=values.shape,
            type=_type_of("int4"),
            buffer=buffer,
            quantization=quantization,
        )

    def _replace_weights(self, layer: WeightedLayer, table: SchemaTable) -> None:
        """Give new weights to an operator whose input and output stay floats."""
        new, where = self._edits.weights[layer], self._source.weight_inputs[layer]
        kind = self._source.file.subgraph(self._index).operators[where.position].name
        weights = self._add_weights(layer, new, table.inputs[where.input])
        if new.mode is Mode.WEIGHTS_8:
            stored, weights = weights, self._add_like(weights, b"_real", type=FLOAT32_TYPE)
            self._add_operator("DEQUANTIZE", _PER_CHANNEL_DEQUANTIZE, [stored], weights)
        elif new.mode is not Mode.FLOAT:
            self._set_version(table, kind, _HYBRID_VERSIONS[kind])
            if kind == "FULLY_CONNECTED":
                table.builtin_options.asymmetric_quantize_inputs = True
        table.inputs[where.input] = weights
        if new.bias is not None:
            bias = self._add_constant(layer.name.encode() + b"_bias", new.bias, None)
            table.inputs[LAYER_INPUTS[kind][1] :] = [bias]
        if new.input_gains is not None:
            table.inputs[0] = self._times(table.inputs[0], new.input_gains)

    def _times(self, x: int, gains: Array) -> int:
        if x not in self._scaled:
            self._scaled[x] = self._add_like(x, EQUALIZED.encode(), type=FLOAT32_TYPE)
            name = self._subgraph.tensors[self._scaled[x]].name + b"_gains"
            self._add_operator(
                "MUL", 1, [x, self._add_constant(name, gains, None)], self._scaled[x]
            )
        return self._scaled[x]
