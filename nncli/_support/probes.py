"""Build a small node of each common layer in each dtype, to put to the backends' support rules.

A rule answers for a node, and not for a kind of layer, so the table of support needs examples.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..runtime.network import Layer, Node, Quantization, Tensor, constant, ints, layers
from ..runtime.network.layers import Function, Op
from ..runtime.network.types import BOOL, FLOAT32, INT32, TensorInfo

# Integers narrower than 32 bits are quantized.
FLOATS = ("float32", "float16")
QUANTIZED = ("uint8", "int8", "int16")
REALS = (*FLOATS, *QUANTIZED)
TYPES = (*REALS, "int32")

_IMAGE = (1, 8, 8, 8)
_INTEGER_FUNCTIONS = {Function.ABS, Function.CLAMP, Function.NEG, Function.SIGN, Function.SQUARE}
_BITWISE = {Function.NOT, Op.AND, Op.OR, Op.XOR, Op.SHIFT_LEFT, Op.SHIFT_RIGHT}


@dataclass(frozen=True)
class _Weights:
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Probe:
    """A probe is an example of a layer. An input that is only a shape gets each dtype."""

    family: str
    layer: Layer
    inputs: Sequence[tuple[int, ...] | _Weights | Tensor | None] = (_IMAGE,)
    # These are the dtypes in which the layer has a meaning.
    types: Sequence[str] = TYPES
    detail: str = ""

    @property
    def name(self) -> str:
        return f"{self.node(self.types[0]).kind} {self.detail}".strip()

    def node(self, type_name: str) -> Node:
        dtype = np.dtype(type_name)
        zero_point = 128 if type_name == "uint8" else 0
        quantization = Quantization.of(1 / 16, zero_point) if type_name in QUANTIZED else None
        is_quantize = isinstance(self.layer, layers.Quantize)
        inputs: list[Tensor | None] = []
        for given in self.inputs:
            if isinstance(given, _Weights):
                stored = np.int8 if type_name == "int16" else dtype
                inputs.append(constant(np.ones(given.shape), stored, quantization))
            elif isinstance(given, tuple):
                info = TensorInfo(dtype, given, quantization)
                inputs.append(Tensor(TensorInfo(FLOAT32, given) if is_quantize else info))
            else:
                inputs.append(given)
        infos = self.layer.infer(*inputs)
        if quantization and not isinstance(self.layer, layers.Dequantize | layers.Cast):
            quantized = {info: TensorInfo(dtype, info.shape, quantization) for info in infos}
            infos = [quantized[info] if info.dtype == FLOAT32 else info for info in infos]
        node = Node(self.layer, inputs, list(map(Tensor, infos)))
        for output in node.outputs:
            output.producer = node
        return node


def probes() -> Iterator[Probe]:
    yield from _weighted()
    yield from _elementwise()
    yield from _reducing()
    yield from _moving()
    yield Probe("Types", layers.Cast(FLOAT32), types=("float16", "int32"), detail="to float32")
    yield Probe("Types", layers.Quantize(), types=QUANTIZED)
    yield Probe("Types", layers.Dequantize(), types=QUANTIZED)


def _weighted() -> Iterator[Probe]:
    for rank in (1, 2, 3):
        window, detail = layers.Window.plain(rank), f"{rank}D"
        x, kernel = (1, *[8] * rank, 8), (3,) * rank
        full, single = _Weights((8, *kernel, 8)), _Weights((8, *kernel, 1))
        yield Probe("Convolution", layers.Conv(window), (x, full), REALS, detail)
        yield Probe("Convolution", layers.Conv(window, 8), (x, single), REALS, detail)
        yield Probe("Convolution", layers.ConvTranspose(window), (x, full), REALS, detail)
        for pooling in layers.Pooling:
            yield Probe("Pooling", layers.Pool(pooling, kernel, window), (x,), REALS, detail)
    yield Probe("Matrix", layers.FullyConnected(), ((2, 8), _Weights((4, 8))))
    yield Probe("Matrix", layers.MatMul(), ((2, 4, 8), (2, 8, 4)))
    for cell in (layers.Rnn(), layers.Gru(), layers.Lstm()):
        weights = _Weights((cell.gates * 8, 8))
        yield Probe("Recurrent", cell, ((4, 1, 8), weights, weights), FLOATS)


def _elementwise() -> Iterator[Probe]:
    for function in Function:
        if function in (Function.REAL, Function.IMAG):  # These are for complex numbers only.
            continue
        types = TYPES if function in _INTEGER_FUNCTIONS else REALS
        layer = layers.Unary(function, 0.25, 0.5)
        yield Probe("Unary", layer, types=["int32"] if function in _BITWISE else types)
    for op in Op:
        types = REALS if op is Op.ATAN2 else TYPES
        operands = (_IMAGE, _IMAGE)
        yield Probe("Binary", layers.Binary(op), operands, ["int32"] if op in _BITWISE else types)
    yield Probe("Binary", layers.Select(), (Tensor(TensorInfo(BOOL, _IMAGE)), _IMAGE, _IMAGE))


def _reducing() -> Iterator[Probe]:
    for reduction in layers.Reduction:
        yield Probe("Reduction", layers.Reduce(reduction), (_IMAGE, ints([1, 2])))
    for largest in (True, False):
        yield Probe("Reduction", layers.ArgExtreme(largest, 3))
    for layer in (layers.Softmax(3), layers.Softmax(3, log=True), layers.Normalize((3,), 1e-5)):
        yield Probe("Normalization", layer, types=REALS)


def _moving() -> Iterator[Probe]:
    def moving(layer: Layer, *more: tuple[int, ...] | Tensor, detail: str = "") -> Probe:
        return Probe("Movement", layer, (_IMAGE, *more), detail=detail)

    yield moving(layers.Reshape(), ints([1, -1]))
    yield moving(layers.Transpose((0, 3, 1, 2)))
    yield moving(layers.Concat(3), _IMAGE)
    yield moving(layers.Split(3, 2))
    yield moving(layers.Slice(), ints([0, 1]), ints([1, 5]))
    yield moving(layers.Tile(), ints([1, 2, 1, 1]))
    yield moving(layers.Broadcast(), ints([2, 8, 8, 8]))
    yield moving(layers.Gather(1), Tensor(TensorInfo(INT32, (3,))))
    for mode in layers.PadMode:
        yield moving(layers.Pad(mode), ints([[0, 0], [1, 1], [1, 1], [0, 0]]), detail=mode.value)
    for interpolation in layers.Interpolation:
        layer = layers.Resize((1, 2), interpolation, layers.Coordinates.HALF_PIXEL)
        inputs = (_IMAGE, None, ints([16, 16]))
        yield Probe("Resize", layer, inputs, REALS, interpolation.name.lower())
