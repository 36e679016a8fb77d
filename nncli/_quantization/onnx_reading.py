"""Finds the layers of an ONNX file, and the operators that can run on quantized tensors.

A batch normalization, a bias or a ReLU after a layer is folded into it, so that the tensor which is
rounded is the one that an integer kernel writes.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper

from .._extraction.onnx_graph import names_read, take_in_weights
from ..parsers.files import ModelFiles
from ..parsers.onnx.blocked_layout import blocked_tensors
from ..parsers.onnx.file import read_model
from ..parsers.onnx.operators.convolution import window
from ..parsers.onnx.scope import opsets_of
from ..parsers.onnx.tensors import to_array, to_dtype
from ..runtime.network import UNBOUNDED, Array, Bounds, DType, Model, UnsupportedError
from .graph import (
    Channels,
    EditableGraph,
    FileOperator,
    IntegerForm,
    Mode,
    WeightedLayer,
    WeightUse,
)
from .onnx_opsets import PER_CHANNEL_OPSET, upgrade

_MOVES = IntegerForm(shares_range=True, rounds=False)
_RESHAPES = _MOVES._replace(channels=Channels.RESHAPED)
# ONNX Runtime runs these on integers where they lie between DequantizeLinear and QuantizeLinear.
_INTEGER_FORMS = {
    **dict.fromkeys(["Add", "AveragePool", "GlobalAveragePool"], IntegerForm(Channels.KEPT)),
    **dict.fromkeys(["Clip", "LeakyRelu", "Relu"], IntegerForm(Channels.KEPT)),
    **dict.fromkeys(["Mul", "Sigmoid"], IntegerForm()),
    **dict.fromkeys(["Concat", "Slice", "Split", "Transpose"], _MOVES),
    **dict.fromkeys(["Flatten", "Reshape", "Squeeze", "Unsqueeze"], _RESHAPES),
    "MaxPool": _MOVES._replace(channels=Channels.KEPT),
    "Resize": IntegerForm(Channels.KEPT, shares_range=True),
}
_FOLDED = "Cast", "Identity", "Reshape", "Transpose"
_ALL_INPUTS_ARE_DATA = "Add", "Concat", "Mul"
# These inputs are weights, each with the axis that gets the scales.
_WEIGHT_INPUTS = {
    **dict.fromkeys(["Attention", "FusedMatMul", "MatMul"], ((1, -1),)),
    **dict.fromkeys(["Conv", "ConvTranspose", "Gemm"], ((1, 0),)),
    **dict.fromkeys(["GRU", "LSTM", "RNN"], ((1, 1), (2, 1))),
    "EmbedLayerNormalization": ((2, 0), (3, 0)),
    "Gather": ((0, 0),),
}
_FLOATS = np.dtype(np.float32), np.dtype(np.float16)
_FEWEST_WEIGHTS = 1024
# A layer takes the first of these that divides its K. With 64, a scale costs half a bit a weight.
# It must be stored as float32: without constant folding, ONNX Runtime misreads one that is cast.
_BLOCKS = 64, 32


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    values = {one.name: helper.get_attribute_value(one) for one in node.attribute}
    return {name: x.decode() if name == "auto_pad" else x for name, x in values.items()}


def _kind(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}::{node.op_type}"


class OnnxFile(EditableGraph):
    """An ONNX file is its model without the initializers, and those as `weights`."""

    may_saturate = has_negative_block_scales = True
    block_scale_bytes = 4

    def __init__(self, files: ModelFiles, parsed: Model, may_upgrade: bool) -> None:
        files = files.for_parsing(may_map=True)
        self.model, self.weights = read_model(files)
        if blocked_tensors(self.model.graph.node[:]):
            raise UnsupportedError(
                f"'{files.path}' is in ONNX Runtime's NCHWc layout, which has no quantized form. "
                "Quantize the model that it was optimized from"
            )
        take_in_weights(self.model, files)
        if may_upgrade:
            upgrade(self.model, self.weights)
        self.opset, self.nodes = opsets_of(self.model).get("", 0), list(self.model.graph.node)
        self._constants = dict(self.weights)
        # A Cast of a constant changes its entry here, and leaves the stored array.
        self._dtypes = {name: array.dtype for name, array in self.weights.items()}
        self._readers: dict[str, list[int]] = defaultdict(list)
        for position, node in enumerate(self.nodes):
            self._fold(node, files)
            for name in names_read(node):
                self._readers[name].append(position)
        self._output_names = set(parsed.output_names)
        # These have the dtype in which each layer computes, and the constant and axis of others.
        self.dtypes: dict[WeightedLayer, DType] = {}
        self.constants: dict[WeightedLayer, tuple[str, int]] = {}
        operators, folded = [], set[int]()
        for position, node in enumerate(self.nodes):
            if position not in folded and not self._constants.keys() >= set(node.output):
                operators.append(self._operator(position))
                folded.update(operators[-1].positions)
        layers = [layer for one in operators for layer in self._layers_of(one)]
        super().__init__(parsed, operators, layers)

    def _fold(self, node: onnx.NodeProto, files: ModelFiles) -> None:
        """Note the value of a node that only states a constant, or casts or rearranges one."""
        kind, source = _kind(node), node.input[0] if node.input else ""
        if kind == "Constant" and node.attribute[0].name == "value":
            array = to_array(node.attribute[0].t, files)
            dtype = array.dtype
        elif kind in _FOLDED and self._constants.keys() >= set(node.input):
            array, dtype = self._constants[source], self._dtypes[source]
            if kind == "Transpose":
                array = array.transpose(_attributes(node).get("perm"))
            elif kind == "Reshape":
                sizes = self._constants[node.input[-1]]
                if len(node.input) != 2 or not sizes.all():  # A zero may stand for another size.
                    return
                array = array.reshape(sizes)
            elif kind == "Cast":
                dtype = to_dtype(_attributes(node)["to"])
                if dtype not in _FLOATS or array.dtype not in _FLOATS:
                    return
        else:
            return
        self._constants[node.output[0]], self._dtypes[node.output[0]] = array, dtype

    def _floats(self, name: str) -> Array | None:
        array = self._constants.get(name)
        return array if array is not None and array.dtype in _FLOATS and array.size else None

    def _operator(self, position: int) -> FileOperator:
        node, kind = self.nodes[position], _kind(self.nodes[position])
        reads = [name for name in names_read(node) if name and name not in self._constants]
        outputs = list(filter(None, node.output))
        data = list(node.input if kind in _ALL_INPUTS_ARE_DATA else node.input[:1])
        operator = FileOperator(node.name or outputs[0], kind, [position], reads, data, outputs)
        if layer := self._layer(operator, node):
            operator.layer, self.dtypes[layer] = layer, self._dtypes[node.input[kind != "Gather"]]
            operator.data = [layer.input] if layer.input else []
            while layer.is_product and self._fold_affine(operator, layer):
                pass
        elif self.opset >= PER_CHANNEL_OPSET and (kind == "Split" or len(outputs) == 1):
            operator.form = _INTEGER_FORMS.get(kind)
            if kind in ("Clip", "Relu"):
                operator.clamp = self._clamp(node) or UNBOUNDED
                operator.form = operator.form if self._clamp(node) else None
        takes_clamp = layer.is_product if layer else operator.form and kind == "Add"
        following = self._only_reader(operator) if takes_clamp else None
        if following and (clamp := self._clamp(following)):
            operator.clamp = clamp
            self._absorb(operator, following)
        if layer:
            layer.output = operator.outputs[0]
        return operator

    def _layer(self, operator: FileOperator, node: onnx.NodeProto) -> WeightedLayer | None:
        kind = operator.kind
        if kind not in ("Conv", "Gather", "Gemm", "MatMul"):
            return None
        constant, varying = node.input[:2] if kind == "Gather" else node.input[1::-1]
        weights = self._floats(constant)
        if weights is None or operator.reads != [varying]:
            return None
        stated = _attributes(node)
        layer = _layer_of(operator.name, kind, weights, stated)
        if layer is None or kind == "Gather":
            return layer
        layer.input, rows = varying, len(layer.filters)
        if kind != "MatMul":
            bias = self._constants[node.input[2]] if any(node.input[2:]) else np.zeros(1)
            if bias.size not in (1, rows) or bias.shape[-1:] not in ((), (bias.size,)):
                return None
            layer.bias = np.resize(bias, rows).astype(np.float32) * stated.get("beta", 1)
            layer.channel_axis = 1
            if stated.get("alpha", 1) != 1:
                layer.factors = np.full(rows, stated["alpha"], np.float32)
        if self.opset < PER_CHANNEL_OPSET:
            layer.limitation = f"the file stays at opset {self.opset}, and integers need 13"
            return layer
        if kind != "MatMul":  # QLinearMatMul has no bias.
            layer.modes.append(Mode.STATIC_8)
        if kind != "Conv":  # ConvInteger is slower than a float convolution.
            layer.modes += [Mode.DYNAMIC_8, Mode.ROWS_8]
        return layer

    def _only_reader(self, operator: FileOperator) -> onnx.NodeProto | None:
        readers = self._readers[operator.outputs[0]]
        is_private = len(readers) == 1 and operator.outputs[0] not in self._output_names
        return self.nodes[readers[0]] if is_private else None

    def _absorb(self, operator: FileOperator, node: onnx.NodeProto) -> None:
        operator.positions += self._readers[operator.outputs[0]]
        operator.outputs = [node.output[0]]

    def _fold_affine(self, operator: FileOperator, layer: WeightedLayer) -> bool:
        """Fold in a following scale or shift of each channel, and return whether there was one."""
        node = self._only_reader(operator)
        if node is None or len(list(filter(None, node.output))) != 1:
            return False
        kind, rows = _kind(node), len(layer.filters)
        others = [self._floats(name) for name in node.input if name != operator.outputs[0]]
        arrays = [x.astype(np.float32) for x in others if x is not None]
        # An operand may not raise the rank. That of a MatMul's output is not known, but at least 1.
        rank = 1 if operator.kind == "MatMul" else layer.filters.ndim
        by_channel = (rows,) + (1,) * (rank - 2)
        if len(arrays) != len(others) or not arrays or arrays[0].ndim > rank:
            return False
        if kind == "BatchNormalization" and layer.channel_axis == 1 and arrays[0].shape == (rows,):
            gamma, beta, mean, variance = arrays
            factor = gamma / np.sqrt(variance + _attributes(node).get("epsilon", 1e-5))
            shift = beta - mean * factor
        elif kind not in ("Add", "Mul") or arrays[0].shape not in (by_channel, (1, *by_channel)):
            return False
        elif kind == "Add":
            factor, shift = None, arrays[0].ravel()
        else:
            factor, shift = arrays[0].ravel(), None
        if factor is not None:
            layer.factors = factor * (1 if layer.factors is None else layer.factors)
            layer.bias = None if layer.bias is None else layer.bias * factor
        if shift is not None:
            layer.bias = shift + (0 if layer.bias is None else layer.bias)
        self._absorb(operator, node)
        return True

    def _clamp(self, node: onnx.NodeProto) -> Bounds | None:
        """Return the bounds of a Relu, or of a Clip that has constant ones around zero."""
        if _kind(node) == "Relu":
            return 0, np.inf
        if _kind(node) != "Clip" or self.opset < PER_CHANNEL_OPSET:
            return None
        names = [*node.input[1:], "", ""]
        if not all(self._floats(name) is not None for name in filter(None, names)):
            return None
        pairs = zip(names, UNBOUNDED, strict=False)
        low, high = (self._constants[name].item() if name else bound for name, bound in pairs)
        return (low, high) if low <= 0 < high else None

    def _layers_of(self, operator: FileOperator) -> Iterator[WeightedLayer]:
        """Yield the operator's layer, or else one for each constant that it uses as weights."""
        if operator.layer:
            yield operator.layer
            return
        main = self.nodes[operator.positions[0]]
        for node in _with_inner_nodes(main):
            for index, axis in _WEIGHT_INPUTS.get(node.op_type, ()):
                name = node.input[index] if index < len(node.input) else ""
                weights = self._floats(name)
                if weights is None or weights.ndim < 2 or weights.size < _FEWEST_WEIGHTS:
                    continue
                if (name, axis) not in self.constants.values():
                    modes = [Mode.WEIGHTS_8, Mode.FLOAT]
                    layer = WeightedLayer(
                        name, WeightUse.OTHER, np.moveaxis(weights, axis, 0), modes
                    )
                    layer.output = operator.outputs[0] if node is main else None
                    what = f"this {node.op_type}" if node is main else "a layer in a subgraph"
                    layer.limitation = f"nncli writes no integer form of {what}"
                    self.dtypes[layer], self.constants[layer] = self._dtypes[name], (name, axis)
                    yield layer


def _layer_of(name: str, kind: str, weights: Array, stated: dict[str, Any]) -> WeightedLayer | None:
    """Return a layer with the modes that change only its weights, if its form is a usual one."""
    modes = [Mode.WEIGHTS_8, Mode.FLOAT]
    if kind == "Conv":
        layer = WeightedLayer(name, WeightUse.CONVOLUTION, np.moveaxis(weights, 1, -1), modes)
        geometry = stated.keys() & {"auto_pad", "pads", "strides", "dilations"}
        layer.window = window(weights.ndim - 2, **{key: stated[key] for key in geometry})
        layer.groups = stated.get("group", 1)
        return layer
    if weights.ndim != 2 or stated.get("transA") or stated.get("axis"):
        return None
    if kind == "Gather" and weights.size < _FEWEST_WEIGHTS:
        return None
    use = WeightUse.LOOKUP if kind == "Gather" else WeightUse.MATMUL
    filters = weights if kind == "Gather" or stated.get("transB") else weights.T
    block = next((size for size in _BLOCKS if filters.shape[1] % size == 0), 0)
    modes += [Mode.BLOCKS_4, Mode.BLOCKS_8] if block else []
    return WeightedLayer(name, use, filters, modes, block=block)


def _with_inner_nodes(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    yield node
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _with_inner_nodes(inner)
