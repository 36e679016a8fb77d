"""Finds the layers of a TFLite file, and the operators that can run on quantized tensors.

The table of integer forms follows TensorFlow Lite's specification of 8-bit quantization.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._extraction.tflite_graph import tensor_names
from ..parsers import Request
from ..parsers.tflite.editing import SchemaTable, read_model
from ..parsers.tflite.operators.convolution import window
from ..parsers.tflite.schema import File, OperatorEntry
from ..parsers.tflite.tensors import TensorParser
from ..runtime.network import UNBOUNDED, Array, Bounds, Model
from .graph import (
    Channels,
    EditableGraph,
    FileOperator,
    IntegerForm,
    Mode,
    WeightedLayer,
    WeightUse,
)

FLOAT32_TYPE = 0

_COMPUTES = IntegerForm(has_int16=True)
_MOVES = IntegerForm(shares_range=True, rounds=False, has_int16=True)
_HOMOGENEOUS = _COMPUTES._replace(channels=Channels.KEPT)
_MOVES_PIXELS = _MOVES._replace(channels=Channels.KEPT)
_RESHAPES = _MOVES._replace(channels=Channels.RESHAPED)
_AVERAGES = IntegerForm(Channels.KEPT, shares_range=True)
_LAST_RESORT = IntegerForm(is_last_resort=True)
# fmt: off
_INTEGER_FORMS = {
    **dict.fromkeys(["ADD", "SUB", "LEAKY_RELU", "RELU"], _HOMOGENEOUS),
    **dict.fromkeys(["MEAN", "MUL"], _COMPUTES),
    **dict.fromkeys(["CONCATENATION", "SLICE", "SPLIT", "STRIDED_SLICE", "TRANSPOSE"], _MOVES),
    **dict.fromkeys(["EXPAND_DIMS", "RESHAPE", "SQUEEZE"], _RESHAPES),
    **dict.fromkeys(["MAX_POOL_2D", "PAD", "RESIZE_NEAREST_NEIGHBOR"], _MOVES_PIXELS),
    **dict.fromkeys([
        "BATCH_TO_SPACE_ND", "DEPTH_TO_SPACE", "GATHER", "MAXIMUM", "MINIMUM", "MIRROR_PAD", "PACK",
        "PADV2", "REDUCE_MAX", "SPACE_TO_BATCH_ND", "SPACE_TO_DEPTH", "SPLIT_V", "UNPACK",
    ], _MOVES._replace(has_int16=False)),
    **dict.fromkeys([
        "ABS", "ARG_MAX", "ARG_MIN", "BATCH_MATMUL", "ELU", "PRELU", "RSQRT", "SHAPE",
        "SQUARED_DIFFERENCE", "SUM",
    ], _LAST_RESORT),
    "AVERAGE_POOL_2D": _AVERAGES._replace(has_int16=True),
    "HARD_SWISH": IntegerForm(),
    "RESIZE_BILINEAR": _AVERAGES,
    "RELU6": _AVERAGES,
    "LOGISTIC": _COMPUTES._replace(fixed_range=(0, 1)),
    "TANH": _COMPUTES._replace(fixed_range=(-1, 1)),
    "SOFTMAX": _LAST_RESORT._replace(fixed_range=(0, 1), has_int16=True),
    "LOG_SOFTMAX": _LAST_RESORT._replace(fixed_range=(-16, 0)),
    "L2_NORMALIZATION": _LAST_RESORT._replace(fixed_range=(-1, 1)),
}
# fmt: on
# These inputs are weights, each with the axis that gets the scales.
_WEIGHT_INPUTS = {
    **dict.fromkeys(
        ["CONV_2D", "EMBEDDING_LOOKUP", "FULLY_CONNECTED", "TRANSPOSE_CONV"], ((1, 0),)
    ),
    **dict.fromkeys(["LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"], tuple((x, 0) for x in range(1, 9))),
    **dict.fromkeys(["BATCH_MATMUL", "DEPTHWISE_CONV_2D"], ((1, -1),)),
    "GATHER": ((0, 0),),
}
# These are the inputs of the data and of the bias, for the layers that have a static form.
LAYER_INPUTS = {
    **dict.fromkeys(["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"], (0, 2)),
    "TRANSPOSE_CONV": (2, 3),
}
# The keys are those of ActivationFunctionType. Integer kernels fuse no others.
_CLAMPS: dict[int, Bounds] = {0: UNBOUNDED, 1: (0, np.inf), 2: (-1, 1), 3: (0, 6)}
_CLAMPING = {"RELU": 1, "RELU6": 3}
_FEWEST_WEIGHTS = 1024
_BLOCK = 32


class WeightInput(NamedTuple):
    """This says which input of which operator a layer's weights are, and the axis of its rows."""

    subgraph: int
    position: int
    input: int
    axis: int


class _Constants:
    """Constants are a subgraph's stored tensors, and those that it only expands from one."""

    def __init__(self, file: File, index: int) -> None:
        subgraph = file.subgraph(index)
        self._parser = TensorParser(file, subgraph)
        self._sources = {
            entry.outputs[0]: entry.inputs[0]
            for entry in subgraph.operators
            if entry.name in ("DEQUANTIZE", "DENSIFY")
        }
        self._computed = {*subgraph.inputs, *(x for one in subgraph.operators for x in one.outputs)}

    def get(self, index: int) -> Array | None:
        """Return a constant's stored elements, or None for any other tensor."""
        while index in self._sources:
            index = self._sources[index]
        stored = None if index < 0 or index in self._computed else self._parser.stored(index)
        return None if stored is None else stored.array

    def floats(self, index: int) -> Array | None:
        array = self.get(index)
        return array if array is not None and array.dtype.kind == "f" and array.size else None


class TfliteFile(EditableGraph):
    """A TFLite file's main graph is the subgraph of the chosen signature."""

    def __init__(self, request: Request, parsed: Model) -> None:
        self.file = file = File(request.files.for_parsing(may_map=True))
        self.main = file.signatures[request.signature].subgraph if request.signature else 0
        self._subgraph, self.constants = file.subgraph(self.main), _Constants(file, self.main)
        self.names = tensor_names(file, self.main, parsed)
        self.weight_inputs: dict[WeightedLayer, WeightInput] = {}
        tables = read_model(file.files.model).subgraphs[self.main].operators or ()
        operators, layers = [], []
        for position, (entry, table) in enumerate(
            zip(self._subgraph.operators, tables, strict=True)
        ):
            if entry.outputs and self.constants.get(entry.outputs[0]) is not None:
                continue
            operators.append(operator := self._operator(position, entry, table.builtin_options))
            others = self._others(self.main, position, self.constants)
            found = [operator.layer] if operator.layer else others
            for layer in found:
                layer.output = operator.outputs[0]
                layers.append(layer)
        for index in (index for index in range(file.subgraph_count) if index != self.main):
            constants = _Constants(file, index)
            for position in range(len(file.subgraph(index).operators)):
                layers += self._others(index, position, constants)
        super().__init__(parsed, operators, layers)

    def is_float(self, index: int) -> bool:
        return index >= 0 and self._subgraph.tensor(index).type == FLOAT32_TYPE

    def _operator(
        self, position: int, entry: OperatorEntry, options: SchemaTable | None
    ) -> FileOperator:
        varying = [x for x in entry.inputs if x >= 0 and self.constants.get(x) is None]
        reads = [self.names.get(index, "") for index in varying]
        data = [name for index, name in zip(varying, reads, strict=True) if self.is_float(index)]
        outputs = [self.names[index] for index in entry.outputs if self.is_float(index)]
        name = self.names[entry.outputs[0]] if entry.outputs else entry.name
        operator = FileOperator(name, entry.name, [position], reads, data, outputs)
        activation = getattr(options, "fused_activation_function", _CLAMPING.get(entry.name, 0))
        if entry.custom or activation not in _CLAMPS:
            return operator
        operator.clamp = _CLAMPS[activation]
        if entry.name in LAYER_INPUTS:
            operator.layer = self._layer(operator, entry, options) if outputs and options else None
        elif form := _INTEGER_FORMS.get(entry.name):
            if entry.name == "MEAN":
                form = form._replace(channels=self._channels_of_mean(entry))
            elif any(self.is_float(x) and x not in varying for x in entry.inputs):
                form = form._replace(channels=Channels.MIXED)
            operator.form = form
        return operator

    def _channels_of_mean(self, entry: OperatorEntry) -> Channels:
        axes, rank = (
            self.constants.get(entry.inputs[1]),
            len(self._subgraph.tensor(entry.inputs[0]).shape),
        )
        keeps_last = axes is not None and not np.isin(axes, (-1, rank - 1)).any()
        return Channels.RESHAPED if keeps_last else Channels.MIXED

    def _layer(
        self, operator: FileOperator, entry: OperatorEntry, options: SchemaTable
    ) -> WeightedLayer | None:
        (x_at, bias_at), kind = LAYER_INPUTS[entry.name], entry.name
        weights, x = self.constants.floats(entry.inputs[1]), entry.inputs[x_at]
        if weights is None or operator.data != [self.names.get(x)]:
            return None
        filters = weights.transpose(3, 1, 2, 0) if kind == "DEPTHWISE_CONV_2D" else weights
        modes = [Mode.STATIC_8, Mode.STATIC_16, Mode.WEIGHTS_8, Mode.FLOAT]
        layer = WeightedLayer(operator.name, WeightUse.OTHER, filters, modes, operator.data[0])
        bias = self.constants.floats(entry.inputs[bias_at]) if entry.inputs[bias_at:] else None
        layer.bias = (
            np.zeros(len(filters), np.float32) if bias is None else bias.astype("f").ravel()
        )
        if kind == "FULLY_CONNECTED":
            layer.use, layer.block = WeightUse.MATMUL, _BLOCK
            modes += [Mode.ROWS_8, *[Mode.BLOCKS_4] * (filters.shape[1] % _BLOCK == 0)]
        elif kind != "TRANSPOSE_CONV":
            strides = options.stride_h, options.stride_w
            dilations = options.dilation_h_factor, options.dilation_w_factor
            layer.use, layer.window = (
                WeightUse.CONVOLUTION,
                window(options.padding, strides, dilations),
            )
            channels = self._subgraph.tensor(x).shape[-1:] or (0,)
            if not (groups := channels[0] // filters.shape[-1]) or len(filters) % groups:
                return None
            layer.groups = groups
            modes += [Mode.DYNAMIC_8] * (kind == "CONV_2D" and groups == 1)
        axis = _WEIGHT_INPUTS[kind][0][1]
        self.weight_inputs[layer] = WeightInput(self.main, operator.positions[0], 1, axis)
        return layer

    def _others(
        self, subgraph: int, position: int, constants: _Constants
    ) -> Iterator[WeightedLayer]:
        """Yield a layer for each constant that any other operator uses as weights."""
        tables = self.file.subgraph(subgraph)
        entry, is_main = tables.operators[position], subgraph == self.main
        for index, axis in _WEIGHT_INPUTS.get(entry.name, ()):
            weights = constants.floats(entry.inputs[index]) if index < len(entry.inputs) else None
            if weights is None or weights.ndim < 2 or weights.size < _FEWEST_WEIGHTS:
                continue
            if tables.tensor(entry.inputs[index]).type == FLOAT32_TYPE:
                name = tables.tensor(entry.inputs[index]).name or f"{entry.name}_{position}"
                is_lookup = entry.name in ("EMBEDDING_LOOKUP", "GATHER")
                use = WeightUse.LOOKUP if is_lookup else WeightUse.OTHER
                filters = np.moveaxis(weights, axis, 0)
                layer = WeightedLayer(name, use, filters, [Mode.WEIGHTS_8, Mode.FLOAT])
                what = f"this {entry.name}" if is_main else "a layer in another subgraph"
                layer.limitation = f"nncli writes no integer form of {what}"
                self.weight_inputs[layer] = WeightInput(subgraph, position, index, axis)
                yield layer
