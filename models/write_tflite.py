"""Quantizes the digit classifier to int8, and writes it as TFLite with its labels packed in."""

import io
import zipfile
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from train_digits import Array, Parameters

_LABEL_FILE = "labels.txt"
# These are members of enumerations in the metadata schema.
_NORMALIZATION_OPTIONS = 1
_TENSOR_AXIS_LABELS = 2


def _table(kind: Any, **fields: Any) -> Any:
    table = kind()
    vars(table).update(fields)
    return table


class _Graph:
    def __init__(self) -> None:
        self.tensors: list[Any] = []
        self.operators: list[Any] = []
        self.codes: list[int] = []
        self.buffers = [schema.BufferT()]

    def buffer(self, data: bytes) -> int:
        self.buffers.append(_table(schema.BufferT, data=np.frombuffer(data, np.uint8)))
        return len(self.buffers) - 1

    def tensor(self, name: str, shape: tuple[int, ...], **fields: Any) -> int:
        fields.setdefault("type", schema.TensorType.INT8)
        self.tensors.append(_table(schema.TensorT, name=name, shape=list(shape), **fields))
        return len(self.tensors) - 1

    def activation(self, name: str, seen: Array) -> int:
        """Add a tensor whose quantized values span the real ones that were seen in it."""
        low, high = min(float(seen.min()), 0), float(seen.max())
        scale = (high - low) / 255
        quantization = _quantization([scale], [round(-128 - low / scale)])
        return self.tensor(name, (1, *seen.shape[1:]), quantization=quantization)

    def constant(self, name: str, real: Array, scales: Array, dtype: str) -> int:
        """Add a quantized constant, with a scale for each index of its first axis."""
        quantized = np.rint(real.T / scales).T.astype(dtype)
        return self.tensor(
            name,
            real.shape,
            type=getattr(schema.TensorType, dtype.upper()),
            buffer=self.buffer(quantized.tobytes()),
            quantization=_quantization(scales.tolist(), [0] * len(scales)),
        )

    def operands(self, name: str, x: int, weights: Array, bias: Array) -> list[int]:
        scales = np.abs(weights).reshape(len(weights), -1).max(axis=1) / 127
        input_scale = self.tensors[x].quantization.scale[0]
        return [
            x,
            self.constant(f"{name}/weights", weights, scales, "int8"),
            self.constant(f"{name}/bias", bias, scales * input_scale, "int32"),
        ]

    def add(self, operator: str, inputs: list[int], output: int, options: str, **given: Any) -> int:
        code = getattr(schema.BuiltinOperator, operator)
        if code not in self.codes:
            self.codes.append(code)
        self.operators.append(
            _table(
                schema.OperatorT,
                opcodeIndex=self.codes.index(code),
                inputs=inputs,
                outputs=[output],
                builtinOptionsType=getattr(schema.BuiltinOptions, options),
                builtinOptions=_table(getattr(schema, f"{options}T"), **given),
            )
        )
        return output


def _quantization(scales: list[float], zero_points: list[int]) -> Any:
    return _table(schema.QuantizationParametersT, scale=scales, zeroPoint=zero_points)


def _metadata() -> bytes:
    """Return metadata by which pixels are divided by 255, and the packed file names the classes."""
    builder = flatbuffers.Builder()

    def table(offsets: dict[int, int], enumerations: dict[int, int] | None = None) -> int:
        builder.StartObject(8)
        for slot, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        for slot, member in (enumerations or {}).items():
            builder.PrependUint8Slot(slot, member, 0)
        return int(builder.EndObject())

    def list_of(offset: int) -> int:
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(offset)
        return int(builder.EndVector())

    mean, std = (builder.CreateNumpyVector(np.array([n], np.float32)) for n in (0, 255))
    normalization = table({1: table({0: mean, 1: std})}, {0: _NORMALIZATION_OPTIONS})
    image = table({0: builder.CreateString("image"), 4: list_of(normalization)})
    labels = table({0: builder.CreateString(_LABEL_FILE)}, {2: _TENSOR_AXIS_LABELS})
    scores = table({0: builder.CreateString("scores"), 6: list_of(labels)})
    subgraph = table({2: list_of(image), 3: list_of(scores)})
    builder.Finish(table({0: builder.CreateString("digits"), 3: list_of(subgraph)}), b"M001")
    return bytes(builder.Output())


def tflite_file(parameters: Parameters, seen: list[Array], labels: list[str]) -> bytes:
    """Return the int8 model, calibrated on `seen`: what `forward` gave on typical inputs."""
    graph = _Graph()
    x = image = graph.activation("image", seen[0])
    for number, (weights, bias) in enumerate(parameters[:-1], 1):
        active, pooled = seen[2 * number - 1 : 2 * number + 1]
        x = graph.add(
            "CONV_2D",
            graph.operands(f"conv{number}", x, weights, bias),
            graph.activation(f"conv{number}", active),
            "Conv2DOptions",
            strideW=1,
            strideH=1,
            fusedActivationFunction=schema.ActivationFunctionType.RELU,
        )
        output = graph.tensor(
            f"pool{number}", (1, *pooled.shape[1:]), quantization=graph.tensors[x].quantization
        )
        window = dict.fromkeys(["strideW", "strideH", "filterWidth", "filterHeight"], 2)
        x = graph.add("MAX_POOL_2D", [x], output, "Pool2DOptions", **window)
    inputs = graph.operands("logits", x, *parameters[-1])
    x = graph.add(
        "FULLY_CONNECTED", inputs, graph.activation("logits", seen[-1]), "FullyConnectedOptions"
    )
    scores = graph.tensor("scores", (1, len(labels)), quantization=_quantization([1 / 256], [-128]))
    graph.add("SOFTMAX", [x], scores, "SoftmaxOptions", beta=1.0)

    subgraph = _table(
        schema.SubGraphT,
        tensors=graph.tensors,
        operators=graph.operators,
        inputs=[image],
        outputs=[scores],
    )
    codes = [
        _table(schema.OperatorCodeT, builtinCode=code, deprecatedBuiltinCode=code)
        for code in graph.codes
    ]
    metadata = _table(schema.MetadataT, name="TFLITE_METADATA", buffer=graph.buffer(_metadata()))
    model = _table(
        schema.ModelT,
        version=3,
        operatorCodes=codes,
        subgraphs=[subgraph],
        buffers=graph.buffers,
        metadata=[metadata],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    file = io.BytesIO(builder.Output())
    with zipfile.ZipFile(file, "a") as archive:  # A ZipInfo has a fixed date.
        archive.writestr(zipfile.ZipInfo(_LABEL_FILE), "\n".join(labels) + "\n")
    return file.getvalue()
