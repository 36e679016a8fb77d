"""Writes an ONNX file with the edits, in the forms that runtimes turn into integer kernels.

Static layers are in QDQ form, with uint8 activations and int8 weights. Dynamic ones use
DynamicQuantizeLinear and MatMulInteger, and blocks use ONNX Runtime's MatMulNBits. Every tensor
that a changed operator computed is still defined under its name, so the other nodes stay as they
are. What nothing reads is dropped at the end.
"""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from xxhash import xxh3_128_digest

from .._card.ports import EQUALIZED
from .._extraction.onnx_graph import names_read
from ..parsers.onnx.file import LARGEST_FILE, tensors_in
from ..runtime.network import FLOAT32, UNBOUNDED, Array, Bounds, DType, Encoding
from .edits import Edits, NewWeights
from .graph import FileOperator, Mode, WeightedLayer, WeightUse
from .onnx_opsets import LEAST_IR_VERSION
from .onnx_reading import OnnxFile

_MICROSOFT = "com.microsoft"
# This level of MatMulNBits lets a runtime round each block of the input to int8.
_INT8_ACCURACY = 4
_PAGE = 4096
_AXES_AS_INPUT = 18  # This is an opset.
_LEAST_PEAK = 1e-20


def write_onnx(source: OnnxFile, name: str, edits: Edits) -> dict[str, bytes]:
    """Return the new files by name: the model, and its weights if one file cannot hold them."""
    writer = _OnnxWriter(source, edits)
    nodes, needed = _without_unused(writer.nodes, source.outputs)
    arrays = {key: array for key, array in writer.arrays.items() if key in needed}
    model = onnx.ModelProto()
    model.CopyFrom(source.model)
    graph = model.graph
    defined = {*arrays, *(output for node in nodes for output in node.output)}
    # A weight that is listed as an input may be fed, which older files had no way to rule out.
    feedable = arrays if model.ir_version >= 4 else ()
    ports = [
        x for x in source.model.graph.input if x.name not in source.weights or x.name in feedable
    ]
    described = [x for x in source.model.graph.value_info if x.name in defined]
    for field, values in ((graph.node, nodes), (graph.input, ports), (graph.value_info, described)):
        del field[:]
        field.extend(values)
    model.ir_version = max(model.ir_version, LEAST_IR_VERSION)
    if _MICROSOFT in {x.domain for x in nodes} - {x.domain for x in model.opset_import}:
        model.opset_import.append(helper.make_opsetid(_MICROSOFT, 1))
    is_large = model.ByteSize() + sum(array.nbytes for array in arrays.values()) > LARGEST_FILE
    chunks: list[bytes] = []
    offset = 0
    for key, array in arrays.items():
        tensor = numpy_helper.from_array(array, key)
        if is_large and array.nbytes >= _PAGE and tensor.HasField("raw_data"):
            data = tensor.raw_data
            onnx.external_data_helper.set_external_data(tensor, f"{name}.data", offset, len(data))
            tensor.ClearField("raw_data")
            chunks += [data, bytes(-len(data) % _PAGE)]
            offset += len(data) + len(chunks[-1])
        graph.initializer.append(tensor)
    return {name: model.SerializeToString()} | (
        {f"{name}.data": b"".join(chunks)} if chunks else {}
    )


def _without_unused(
    nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]
) -> tuple[list[onnx.NodeProto], set[str]]:
    """Return the nodes that the outputs depend on, and the names of all that those read."""
    writers = {name: at for at, node in enumerate(nodes) for name in node.output if name}
    needed, kept, pending = set[str](), set[int](), list(outputs)
    while pending:
        needed.add(name := pending.pop())
        if name in writers and writers[name] not in kept:
            kept.add(writers[name])
            pending += names_read(nodes[writers[name]])
    return [nodes[at] for at in sorted(kept)], needed


class _OnnxWriter:
    """A writer makes the new list of nodes, and has the arrays that they may read."""

    def __init__(self, source: OnnxFile, edits: Edits) -> None:
        self._source, self._edits = source, edits
        self.nodes: list[onnx.NodeProto] = []
        self.arrays = dict(source.weights)
        self._taken = {*source.weights, *source.tensors, *_names_in(source.model)}
        self._stem = ""
        # These are the constants and the nodes that have been added, so that none comes twice.
        self._made: dict[object, Any] = {}
        self._stored: dict[str, tuple[str, Encoding]] = {}
        replaced = self._replace_constants()
        changed = [x for x in source.operators if x in edits.bits or x.layer in edits.weights]
        starts = {operator.positions[0]: operator for operator in changed}
        skipped = {position for operator in changed for position in operator.positions}
        for position, node in enumerate(source.nodes):
            if operator := starts.get(position):
                self._stem = self._shown(operator.outputs[0])
                self._add_operator(operator, node)
            elif position not in skipped and replaced.isdisjoint(node.output):
                self.nodes.append(copy(node))
        for node in self.nodes:
            for names in (node.input, node.output):
                names[:] = list(map(self._shown, names))

    def _shown(self, name: str) -> str:
        """Return the name that one of the file's tensors gets in the new file."""
        return name + EQUALIZED if name in self._edits.equalized else name

    def _new_name(self, role: str) -> str:
        name, count = f"{self._stem}_{role}", 1
        while name in self._taken:
            name, count = f"{self._stem}_{role}{count}", count + 1
        self._taken.add(name)
        return name

    def _constant(self, array: Array, role: str) -> str:
        array = np.asarray(array, order="C")
        key = array.dtype, array.shape, xxh3_128_digest(array.reshape(-1).view(np.uint8).data)
        if key not in self._made:
            self._made[key] = self._new_name(role)
            self.arrays[self._made[key]] = array
        return str(self._made[key])

    def _node(self, kind: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        """Add a node with one output, unless there is one like it, and return that output."""
        if (key := (kind, inputs, name, *attributes.items())) not in self._made:
            self._made[key] = self._new_name(kind.lower())
            self.nodes.append(helper.make_node(kind, inputs, [self._made[key]], name, **attributes))
        return str(self._made[key])

    def _copy(self, node: onnx.NodeProto, inputs: Sequence[str], count: int = 1) -> list[str]:
        """Add a node like one of the file's, on other inputs, and return its outputs."""
        outputs = [self._new_name("real") for _ in range(count)]
        self.nodes.append(helper.make_node(node.op_type, inputs, outputs, node.name))
        self.nodes[-1].attribute.extend(node.attribute)
        return outputs

    def _cast(self, x: str, dtype: DType) -> str:
        return self._node("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))

    def _define(self, name: str, value: str, dtype: DType) -> None:
        """Give a tensor of the file the float32 value that was just computed."""
        if dtype != FLOAT32:
            value = self._cast(value, dtype)
        if list(self.nodes[-1].output) != [value]:
            self.nodes.append(helper.make_node("Identity", [value], [name]))
            return
        self.nodes[-1].output[0] = name
        self._made = {key: name if made == value else made for key, made in self._made.items()}

    def _widened(self, name: str, dtype: DType) -> str:
        return name if dtype == FLOAT32 else self._cast(name, FLOAT32)

    def _replace_constants(self) -> set[str]:
        """Define the weights of the operators that stay as they are, and return their names."""
        replaced = set()
        for layer, (name, axis) in self._source.constants.items():
            new = self._edits.weights.get(layer)
            if new and name not in replaced:
                self._stem = name
                real = self._expanded(
                    new, np.moveaxis(new.values.reshape(layer.filters.shape), 0, axis), axis
                )
                self._define(name, real, self._source.dtypes[layer])
                self.arrays.pop(name, None)
                replaced.add(name)
        return replaced

    def _expanded(self, new: NewWeights, values: Array, axis: int = 0) -> str:
        """Return float weights. Runtimes fold a Cast and a Mul at load, but no DequantizeLinear."""
        stored = self._constant(values, "weights")
        if new.scales is None:
            return stored
        scales = new.scales.reshape(-1, *[1] * (values.ndim - 1 - axis % values.ndim))
        return self._node("Mul", self._cast(stored, FLOAT32), self._constant(scales, "scales"))

    def _add_operator(self, operator: FileOperator, node: onnx.NodeProto) -> None:
        layer = operator.layer
        if operator in self._edits.bits:
            self._add_static(operator, node)
        elif layer:
            new, dtype = self._edits.weights[layer], self._source.dtypes[layer]
            if layer.use is WeightUse.LOOKUP:
                y = self._lookup(node, layer, new)
            else:
                y = self._product(node, layer, new, self._widened(node.input[0], dtype))
            self._define(operator.outputs[0], self._clamped(y, operator.clamp), dtype)

    def _clamped(self, x: str, clamp: Bounds) -> str:
        if clamp in (UNBOUNDED, (0, np.inf)):
            return x if clamp == UNBOUNDED else self._node("Relu", x)
        return self._node(
            "Clip", x, *(self._constant(np.array(b, FLOAT32), "bound") for b in clamp)
        )

    def _product(self, node: onnx.NodeProto, layer: WeightedLayer, new: NewWeights, x: str) -> str:
        bias = None if new.bias is None else self._constant(new.bias, "bias")
        if layer.use is WeightUse.CONVOLUTION:
            weights = self._expanded(new, _filters(layer, new))
            return self._copy(node, [x, weights, *filter(None, [bias])])[0]
        if new.mode.is_dynamic:
            y = self._dynamic_matmul(node, new, x)
        elif new.mode.has_blocks:
            (n, k), bits = layer.shape, _bits(new)
            sizes = {"K": k, "N": n, "bits": bits, "block_size": layer.block}
            inputs = x, *self._blocks(new)
            y = self._node(
                "MatMulNBits",
                *inputs,
                name=node.name,
                domain=_MICROSOFT,
                accuracy_level=_INT8_ACCURACY,
                **sizes,
            )
        else:
            weights = self._node("Transpose", self._expanded(new, new.values), perm=(1, 0))
            y = self._node("MatMul", x, weights, name=node.name)
        return self._node("Add", y, bias) if bias else y

    def _dynamic_matmul(self, node: onnx.NodeProto, new: NewWeights, x: str) -> str:
        assert new.scales is not None
        if new.input_gains is not None:
            x = self._node("Mul", x, self._constant(new.input_gains, "gains"))
        # DynamicQuantizeLinear has one scale, so each row is divided by its own peak around it.
        if peaks := self._row_peaks(x) if new.mode is Mode.ROWS_8 else None:
            x = self._node("Mul", x, self._node("Reciprocal", peaks))
        if (key := ("DynamicQuantizeLinear", x)) not in self._made:
            self._made[key] = tuple(map(self._new_name, ("input", "input_scale", "input_zero")))
            self.nodes.append(helper.make_node(key[0], [x], self._made[key]))
        stored, scale, zero_point = self._made[key]
        weights = self._constant(new.values.T, "weights")
        zeros = self._constant(np.zeros((), np.int8), "zero")
        sums = self._node("MatMulInteger", stored, weights, zero_point, zeros, name=node.name)
        scales = self._node("Mul", scale, self._constant(new.scales[:, 0], "scales"))
        y = self._node("Mul", self._cast(sums, FLOAT32), scales)
        return self._node("Mul", y, peaks) if peaks else y

    def _row_peaks(self, x: str) -> str:
        sizes = self._node("Abs", x)
        if self._source.opset < _AXES_AS_INPUT:
            peaks = self._node("ReduceMax", sizes, axes=(-1,))
        else:
            peaks = self._node("ReduceMax", sizes, self._constant(np.array([-1], np.int64), "axes"))
        return self._node("Max", peaks, self._constant(np.array(_LEAST_PEAK, FLOAT32), "least"))

    def _blocks(self, new: NewWeights) -> tuple[str, str]:
        """Return bytes of [rows, blocks, bytes], around the default zero point, and scales."""
        assert new.scales is not None
        stored: Array = new.values.view(np.uint8) + np.uint8(2 ** (_bits(new) - 1))
        stored = stored[:, ::2] | stored[:, 1::2] << 4 if _bits(new) == 4 else stored
        weights = self._constant(stored.reshape(*new.scales.shape, -1), "weights")
        return weights, self._constant(new.scales, "scales")

    def _lookup(self, node: onnx.NodeProto, layer: WeightedLayer, new: NewWeights) -> str:
        """Gather stored integers, so that only the chosen rows are dequantized."""
        assert new.scales is not None
        indices = node.input[1]
        if new.mode.has_blocks:
            weights, scales = self._blocks(new)
            shape = self._constant(np.array([len(new.values), -1], np.int64), "shape")
            inputs = self._node("Reshape", weights, shape), indices, scales
            sizes = {
                "bits": _bits(new),
                "block_size": layer.block,
                "gather_axis": 0,
                "quantize_axis": 1,
            }
            return self._node(
                "GatherBlockQuantized", *inputs, name=node.name, domain=_MICROSOFT, **sizes
            )
        rows = self._node("Gather", self._constant(new.values, "weights"), indices, name=node.name)
        scales = self._node("Gather", self._constant(new.scales, "scales"), indices)
        return self._node("Mul", self._cast(rows, FLOAT32), scales)

    def _parameters(self, encoding: Encoding) -> tuple[str, str]:
        """Return the scale and the zero point for uint8, which is what x86's kernels take."""
        scale, zero_point = encoding.quantization.scale, encoding.quantization.zero_point + 128
        return self._constant(scale, "scale"), self._constant(zero_point.astype(np.uint8), "zero")

    def _dequantized(self, stored: str, encoding: Encoding) -> str:
        """Add a DequantizeLinear. Each reader needs its own, to be fused with it."""
        inputs, output = [stored, *self._parameters(encoding)], self._new_name("dequantized")
        self.nodes.append(helper.make_node("DequantizeLinear", inputs, [output]))
        return output

    def _read(self, name: str, operator: FileOperator) -> str:
        self._stem = self._shown(name)
        if name not in self._stored:
            encoding = self._edits.encoding(name, operator)
            real = self._widened(name, self._source.tensors[name].info.dtype)
            stored = self._node("QuantizeLinear", real, *self._parameters(encoding))
            self._stored[name] = stored, encoding
        return self._dequantized(*self._stored[name])

    def _add_static(self, operator: FileOperator, node: onnx.NodeProto) -> None:
        inputs = [self._read(name, operator) for name in operator.data]
        self._stem = self._shown(operator.outputs[0])
        if operator.layer:
            results = [self._static_product(operator, operator.layer, node, inputs[0])]
        elif operator.kind in ("Clip", "Relu"):
            results = [self._clamped(inputs[0], operator.clamp)]
        else:
            results = self._copy(node, [*inputs, *node.input[len(inputs) :]], len(operator.outputs))
        for name, real in zip(operator.outputs, results, strict=True):
            encoding = self._edits.encoding(name, operator)
            if not _clamps_as_well(encoding, operator.clamp):
                real = self._clamped(real, operator.clamp)
            stored = self._node("QuantizeLinear", real, *self._parameters(encoding))
            self._stored[name] = stored, encoding
            real = self._dequantized(stored, encoding)
            # ONNX Runtime takes a float layer between a DequantizeLinear and a QuantizeLinear for
            # one that it should quantize itself, with one scale. A Sum of one tensor prevents that.
            self._define(name, self._node("Sum", real), self._source.tensors[name].info.dtype)

    def _static_product(
        self, operator: FileOperator, layer: WeightedLayer, node: onnx.NodeProto, x: str
    ) -> str:
        new = self._edits.weights[layer]
        assert new.scales is not None

        def dequantized(values: Array, scales: Array, role: str) -> str:
            zeros = self._constant(np.zeros(len(scales), values.dtype), "zeros")
            inputs = self._constant(values, role), self._constant(scales, "scales"), zeros
            return self._node("DequantizeLinear", *inputs, axis=0)

        weights = dequantized(_filters(layer, new), new.scales[:, 0], "weights")
        bias = dequantized(*new.stored_bias(self._stored[operator.data[0]][1]), "bias")
        if layer.use is WeightUse.CONVOLUTION:
            return self._copy(node, [x, weights, bias])[0]
        return self._node("Gemm", x, weights, bias, name=node.name, transB=1)


def _names_in(model: onnx.ModelProto) -> set[str]:
    names = {tensor.name for tensor in tensors_in([model])}
    graphs = [model.graph]
    for graph in graphs:
        names.update(port.name for port in graph.input)
        names.update(name for node in graph.node for name in node.output)
        graphs += [one.g for node in graph.node for one in node.attribute if one.HasField("g")]
    return names


def _bits(new: NewWeights) -> int:
    return 4 if new.mode is Mode.BLOCKS_4 else 8


def _filters(layer: WeightedLayer, new: NewWeights) -> Array:
    return np.moveaxis(new.values.reshape(layer.filters.shape), -1, 1)


def _clamps_as_well(encoding: Encoding, clamp: Bounds) -> bool:
    """Return whether quantizing saturates at the bounds or within them."""
    ends = encoding.quantization.quantize(np.array(clamp), encoding.dtype)
    return bool(ends.tolist() == [-128, 127])
