"""Says what each of TFLite Micro's reference kernels asks of the arena, on a 64-bit host.

A kernel keeps some bytes for good, such as its options and a multiplier for each channel. It may
also ask for scratch buffers, which are planned with the tensors and live while it runs.
"""

from ...parsers.flatbuffer import DamageError
from .kernels import WEIGHTS
from .nodes import FileNode, byte_count, dtype_name, element_count, scale_count, size_along

ALIGNMENT = 16
# These are the bytes of a node's parsed options and of its kernel's record, where they exceed 16.
# fmt: off
_RECORD_BYTES = {
    32: "CALL_ONCE DEPTH_TO_SPACE DIV EQUAL GATHER GREATER GREATER_EQUAL HARD_SWISH LESS "
        "LESS_EQUAL LOGISTIC NOT_EQUAL SPACE_TO_DEPTH TANH VAR_HANDLE",
    48: "ABS EMBEDDING_LOOKUP IF LEAKY_RELU LOG_SOFTMAX MUL PRELU RELU RESHAPE RSQRT SQUEEZE WHILE",
    80: "ADD AVERAGE_POOL_2D BATCH_MATMUL DEQUANTIZE L2_POOL_2D MAX_POOL_2D MEAN MIRROR_PAD PAD "
        "PADV2 QUANTIZE REDUCE_ALL REDUCE_MAX REDUCE_MIN SUB SUM",
    112: "CONCATENATION FULLY_CONNECTED SOFTMAX SQUARED_DIFFERENCE STRIDED_SLICE SVDF",
    128: "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV TFLite_Detection_PostProcess",
    272: "ELU",
    752: "UNIDIRECTIONAL_SEQUENCE_LSTM",
}
# fmt: on
_RECORDS = {name: size for size, names in _RECORD_BYTES.items() for name in names.split()}
_SMALLEST_RECORD = 8
_SOFTMAX_TABLE_BYTES = 513 * 2
_REDUCTIONS = "MEAN", "REDUCE_ALL", "REDUCE_MAX", "REDUCE_MIN", "SUM"


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def is_counted(node: FileNode) -> bool:
    """Return whether the kernel's own memory is known here, as that of most custom ones is not."""
    return not node.entry.custom or node.entry.name in (*_RECORDS, "ethos-u")


def persistent_bytes(node: FileNode) -> int:
    record = _RECORDS.get(node.entry.name, _SMALLEST_RECORD)
    return record + sum(map(aligned, _persistent_buffers(node)))


def _persistent_buffers(node: FileNode) -> list[int]:
    match node.entry.name:
        # Each channel has a multiplier and a shift, even in float.
        case "CONV_2D" | "TRANSPOSE_CONV":
            return [4 * size_along(node.input(1), 0)] * 2
        case "DEPTHWISE_CONV_2D":
            return [4 * size_along(node.input(1), -1)] * 2
        case "FULLY_CONNECTED" if scale_count(node.input(1)) > 1:
            return [4 * scale_count(node.input(1))] * 2
        case "SOFTMAX" if dtype_name(node.input(0)) == "int16":
            return [_SOFTMAX_TABLE_BYTES] * 2
        case "BATCH_MATMUL":  # It keeps transposed copies of its operands.
            copied = [0] * node.option("adj_x") + [1] * (not node.option("adj_y"))
            return [48 + byte_count(node.input(position)) for position in copied]
    return []


def scratch_buffers(node: FileNode) -> list[int]:
    name = node.entry.name
    sizes = _working_buffers(node)
    if name in WEIGHTS and dtype_name(weights := node.input(WEIGHTS[name])) == "int4":
        sizes.append(element_count(weights))  # Each run unpacks them.
    return sizes


def _working_buffers(node: FileNode) -> list[int]:
    match name := node.entry.name:
        case "ADD_N":
            return [8 * len(node.entry.inputs)]
        case "MIRROR_PAD":
            return [4 * len(node.input(0).shape)] * 2
        case "TRANSPOSE_CONV":
            accumulator = {"int8": 4, "int16": 8}.get(dtype_name(node.output))
            return [accumulator * element_count(node.output)] if accumulator else []
        case "UNIDIRECTIONAL_SEQUENCE_LSTM":
            return [byte_count(node.input(19))] * 4
        case "SVDF":
            filters = 4 * size_along(node.input(0), 0) * size_along(node.input(1), 0)
            return [filters] + [4 * element_count(node.output)] * (
                dtype_name(node.output) == "int8"
            )
        case "TFLite_Detection_PostProcess":
            return _detection_buffers(node)
        case _ if name in _REDUCTIONS:
            sums = name in ("MEAN", "SUM") and dtype_name(node.output) != "float32"
            indices = [4 * len(node.input(0).shape), 4 * element_count(node.input(1))]
            return [4 * element_count(node.output)] * sums + indices
    return []


def _detection_buffers(node: FileNode) -> list[int]:
    boxes = size_along(node.input(0), 1)
    most, classes = node.option("max_detections"), node.option("num_classes")
    if not all(isinstance(count, int) and count >= 0 for count in (most, classes)):
        raise DamageError(f"the options of a {node.entry.name} cannot be read")
    # These are the numbers of 32 bits that each buffer has for a box.
    widths = 4, size_along(node.input(1), 2), 1, 1, most, most, 1, most, max(classes, most)
    return [boxes, *(4 * boxes * width for width in (*widths, min(boxes, most)))]
