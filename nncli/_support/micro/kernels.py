"""Lists TFLite Micro's kernels: how each is registered, and which forms it refuses."""

from collections.abc import Iterator

from ...parsers.accelerators import accelerator_of
from ...parsers.tflite.schema import TensorEntry
from ...parsers.tflite.tensors import TensorParser
from .nodes import FileNode, dtype_name, element_count, scale_count

# These are the kernels by the dtypes of the data that they take. "any" stands for no restriction.
# fmt: off
_BY_DTYPES = {
    "float32": "CEIL COS EXP FLOOR FLOOR_DIV FLOOR_MOD L2_POOL_2D LOG NEG ROUND SIN SQRT SQUARE "
               "TFLite_Detection_PostProcess",
    "float32 int8": "ADD_N ARG_MAX ARG_MIN BATCH_TO_SPACE_ND CUMSUM DEPTH_TO_SPACE ELU "
                    "EMBEDDING_LOOKUP GATHER GATHER_ND HARD_SWISH L2_NORMALIZATION LOG_SOFTMAX "
                    "MIRROR_PAD PRELU REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR SPACE_TO_BATCH_ND "
                    "SPACE_TO_DEPTH SVDF",
    "float32 int8 int16": "ABS AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D EXPAND_DIMS "
                          "FULLY_CONNECTED LEAKY_RELU LOGISTIC MAX_POOL_2D MEAN RELU RELU6 "
                          "RESIZE_NEAREST_NEIGHBOR RSQRT SELECT_V2 SOFTMAX SUM TANH TRANSPOSE "
                          "TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM",
    "float32 int8 int32": "DIV FILL",
    "float32 int8 int16 int32": "ADD DYNAMIC_UPDATE_SLICE MUL PAD PADV2 SPLIT SPLIT_V "
                                "SQUARED_DIFFERENCE SUB UNPACK",
    "float32 int8 int16 int32 bool": "SLICE STRIDED_SLICE",
    "float32 int8 int16 int32 int64": "GREATER MAXIMUM MINIMUM PACK",
    "float32 int8 int16 int32 int64 bool": "CONCATENATION",
    "float32 int8 int16 int32 int64 uint8 bool": "REVERSE_V2",
    "float32 int8 int16 int32 uint32 bool": "CAST",
    "float32 int8 int16 int32 uint8": "QUANTIZE",
    "float32 int8 int32 int64": "GREATER_EQUAL LESS LESS_EQUAL ZEROS_LIKE",
    "float32 int8 int32 int64 bool": "EQUAL NOT_EQUAL",
    "int8 int16 uint8": "DEQUANTIZE",
    "int8": "CIRCULAR_BUFFER",
    "bool": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL",
    "any": "ASSIGN_VARIABLE BROADCAST_ARGS BROADCAST_TO CALL_ONCE IF READ_VARIABLE RESHAPE SHAPE "
           "SQUEEZE VAR_HANDLE WHILE BasicClassifier TFLM_DECODE ethos-u SignalDelay SignalEnergy "
           "SignalFftAutoScale SignalFilterBank SignalFilterBankLog SignalFilterBankSquareRoot "
           "SignalFilterBankSpectralSubtraction SignalFramer SignalIrfft SignalOverlapAdd "
           "SignalPCAN SignalRfft SignalStacker SignalWindow",
}
# Each other method of MicroMutableOpResolver spells its operator's name in camel case.
_METHODS = {
    "BATCH_MATMUL": "BatchMatMul", "CUMSUM": "CumSum", "PADV2": "PadV2", "TFLM_DECODE": "Decode",
    "TFLite_Detection_PostProcess": "DetectionPostprocess", "ethos-u": "EthosU",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
}
# These tables have the position of an input: the data, where that is not the first, or the weights.
_DATA = {"EMBEDDING_LOOKUP": 1, "FILL": 1, "SELECT_V2": 1, "SPLIT": 1, "TRANSPOSE_CONV": 2}
WEIGHTS = {
    "BATCH_MATMUL": 1, "CONV_2D": 1, "DEPTHWISE_CONV_2D": 1, "FULLY_CONNECTED": 1, "SVDF": 1,
    "TRANSPOSE_CONV": 1, "UNIDIRECTIONAL_SEQUENCE_LSTM": 2,
}
_CONSTANT_INPUTS = {
    "BROADCAST_TO": {1: "shape"}, "EXPAND_DIMS": {1: "axis"}, "FILL": {0: "shape"},
    "PAD": {1: "pads"}, "PADV2": {1: "pads"}, "RESIZE_BILINEAR": {1: "size"},
    "RESIZE_NEAREST_NEIGHBOR": {1: "size"}, "SPLIT": {0: "axis"}, "SPLIT_V": {2: "axis"},
    "STRIDED_SLICE": {1: "starts", 2: "ends", 3: "strides"}, "TRANSPOSE": {1: "permutation"},
}
_INT32_INPUTS = {
    "GATHER": "indices", "GATHER_ND": "indices", "PAD": "pads", "PADV2": "pads",
    "REVERSE_V2": "axes",
}
_MOST_AXES = {
    "BATCH_MATMUL": 5, "BROADCAST_TO": 5, "PAD": 5, "PADV2": 5, "SLICE": 5, "STRIDED_SLICE": 4,
    "TRANSPOSE": 5,
}
_WEIGHT_DTYPES = {"float32": ["float32"], "int8": ["int8", "int4"], "int16": ["int8"]}
# These are the dtypes that QUANTIZE gives, by the one that it takes.
_QUANTIZATIONS = {
    "float32": "int8 int16", "int8": "int8 int16 int32 uint8", "int16": "int8 int16 int32",
    "int32": "int8 int16", "uint8": "int8",
}
_LSTM_EXTRAS = {9: "peepholes", 10: "peepholes", 16: "a projection", 21: "layer normalization"}
# fmt: on
_DTYPES = {name: dtypes.split() for dtypes, names in _BY_DTYPES.items() for name in names.split()}
_MOST_CONCATENATED = 10


def resolver_method(operator: str) -> str | None:
    """Return the method of MicroMutableOpResolver that registers an operator, if it has one."""
    if operator not in _DTYPES:
        return None
    words = operator.title().replace("_", "") if operator.isupper() else operator
    return "Add" + _METHODS.get(operator, words.removeprefix("Signal"))


def refusal(node: FileNode) -> str | None:
    """Return why TFLite Micro would fail to prepare the node or to run it."""
    name = node.entry.name
    if name in _DTYPES:
        return next(_faults(node), None)
    if accelerator := accelerator_of(name):
        return f"it was compiled for {accelerator}, and needs that maker's kernel"
    return "TFLite Micro has no kernel for it"


def _faults(node: FileNode) -> Iterator[str]:
    name = node.entry.name
    yield from _dtype_faults(node)
    for position, what in _CONSTANT_INPUTS.get(name, {}).items():
        if not node.file.is_constant(node.input(position)):
            yield f"its {what} must be a constant"
    if (
        name in _MOST_AXES
        and max(len(node.input(0).shape), len(node.output.shape)) > _MOST_AXES[name]
    ):
        yield f"it takes at most {_MOST_AXES[name]} axes"
    for tensor in node.operands:
        if tensor.sparsity() or tensor.blocks():
            yield "it takes no sparse or blockwise weights"
        if not node.file.is_inside_flatbuffer(tensor):
            yield "its weights lie outside the flatbuffer"
    if name in WEIGHTS:
        yield from _weight_faults(node)
    yield from _quantization_faults(node)
    yield from _form_faults(node)


def _data_dtype(node: FileNode) -> str:
    return dtype_name(node.input(_DATA.get(node.entry.name, 0)))


def _dtype_faults(node: FileNode) -> Iterator[str]:
    name, allowed = node.entry.name, _DTYPES[node.entry.name]
    if allowed == ["any"]:
        return
    data, output = _data_dtype(node), dtype_name(node.output)
    if data not in allowed:
        yield f"it takes {_either(allowed)}, and not {data}"
    gives = {"ARG_MAX": ["int32"], "ARG_MIN": ["int32"], "CAST": allowed}.get(name)
    if name == "QUANTIZE":
        gives = _QUANTIZATIONS[data].split()
    elif name in WEIGHTS:
        gives = [data]
    if gives and output not in gives:
        yield f"it gives {_either(gives)}, and not {output}"
    if name in _INT32_INPUTS and dtype_name(node.input(1)) != "int32":
        yield f"its {_INT32_INPUTS[name]} must be int32"


def _weight_faults(node: FileNode) -> Iterator[str]:
    name, data = node.entry.name, _data_dtype(node)
    weights = node.input(WEIGHTS[name])
    dtype = dtype_name(weights)
    if dtype not in ([data] if name == "BATCH_MATMUL" else _WEIGHT_DTYPES[data]):
        advice = " (dynamic range); quantize the activations too" * (data == "float32")
        yield f"it takes no {dtype} weights with {data} activations{advice}"
    if name == "FULLY_CONNECTED" and dtype == "int4" and scale_count(weights) > 1:
        yield "its int4 weights must have one scale"


def _quantization_faults(node: FileNode) -> Iterator[str]:
    def encoding(tensor: TensorEntry) -> list[list[float]]:
        stated = tensor.scales()
        return [stated[0].tolist(), stated[1].tolist()] if stated else [[], []]

    match node.entry.name:
        case "CONCATENATION" | "REDUCE_MAX" | "REDUCE_MIN" as name if scale_count(node.output):
            data = node.operands if name == "CONCATENATION" else node.operands[:1]
            if any(encoding(tensor) != encoding(node.output) for tensor in data):
                yield "its inputs and its output must have one scale and zero point"
        case "LOGISTIC" | "SOFTMAX" if dtype_name(node.output) == "int8":
            if encoding(node.output)[1] != [-128]:
                yield "its output's zero point must be -128"


def _form_faults(node: FileNode) -> Iterator[str]:
    match node.entry.name:
        case "CONCATENATION":
            if len(node.entry.inputs) > _MOST_CONCATENATED:
                yield f"it takes at most {_MOST_CONCATENATED} inputs"
            if node.option("fused_activation_function"):
                yield "it takes no activation"
        case "RESHAPE" if element_count(node.input(0)) != element_count(node.output):
            yield "its shape must be fixed in the file"
        case "REVERSE_V2":
            axes = TensorParser(node.file, node.subgraph).stored(node.entry.inputs[-1])
            rank = max(len(node.output.shape), 1)
            chosen = {axis % rank for axis in axes.array.flat} if axes else set()
            if chosen and max(chosen) - min(chosen) >= len(chosen):
                yield "its axes must be adjacent"
        case "STRIDED_SLICE":
            if node.option("ellipsis_mask") or node.option("new_axis_mask"):
                yield "it takes no ellipsis and no new axis"
        case "UNIDIRECTIONAL_SEQUENCE_LSTM":
            if not node.has_input(1):
                yield "it needs an input gate"
            for position in filter(node.has_input, _LSTM_EXTRAS):
                yield f"it takes no LSTM with {_LSTM_EXTRAS[position]}"
        # A size that is free although the inputs are fixed changes between iterations.
        case "WHILE" if _has_free_size(node, node.entry.outputs):
            if not _has_free_size(node, node.subgraph.inputs):
                yield "its tensors must keep their shapes in every iteration"


def _has_free_size(node: FileNode, indices: tuple[int, ...]) -> bool:
    return any(-1 in node.subgraph.tensor(index).signature for index in indices)


def _either(names: list[str]) -> str:
    return " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
