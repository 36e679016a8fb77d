"""Grows seeded float models of both formats, for the quantizer, and runs them on their runtimes.

Their channels differ widely in size, and some are dead, as in trained networks.
"""

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert.interpreter import Interpreter
from onnx import helper

from . import tflite_models as tflite
from .onnx_models import make_model

SIDE, CHANNELS = 6, 4


def save_samples(folder, shape, count=16, dtype=np.float32):
    """Save seeded inputs in a new folder, and return it with the first of them."""
    (data := folder / "data").mkdir()
    arrays = np.random.default_rng(1).standard_normal((count, *shape)).astype(dtype)
    for index, array in enumerate(arrays):
        np.save(data / f"{index}.npy", array)
    return data, arrays[0]


def run_on_own_runtime(path, x):
    """Return the real outputs, with the runtime's default settings."""
    if path.suffix == ".onnx":
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, options)
        return session.run(None, {session.get_inputs()[0].name: x})
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    (port,) = interpreter.get_input_details()
    interpreter.set_tensor(port["index"], stored(x, port["dtype"], *port["quantization"]))
    interpreter.invoke()
    ports = interpreter.get_output_details()
    return [real(interpreter.get_tensor(one["index"]), *one["quantization"]) for one in ports]


def stored(x, dtype, scale, zero_point):
    if not scale:
        return x
    limits = np.iinfo(dtype)
    return np.clip(np.rint(x / scale) + zero_point, limits.min, limits.max).astype(dtype)


def real(y, scale, zero_point):
    return (y.astype(np.float32) - zero_point) * scale if scale else y


def distance(found, expected):
    pairs = zip(found, expected, strict=True)
    return max(np.linalg.norm(np.float64(a) - b) / np.linalg.norm(np.float64(b)) for a, b in pairs)


class _Grower:
    """Each step takes an image of `self.channels` channels, and keeps its height and width."""

    def __init__(self, seed):
        self.rng, self.channels = np.random.default_rng(seed), CHANNELS

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def weights(self, *shape):
        gains = self.rng.choice([1, 1, 1, 0.2, 3, 0], shape[0], p=[0.3, 0.3, 0.2, 0.1, 0.05, 0.05])
        values = self.rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        return (values.T * gains).T.astype(np.float32)

    def vector(self, size, low=-0.1, high=0.5):
        return self.rng.uniform(low, high, size).astype(np.float32)

    def grow(self, x):
        """Return the outputs: an image, and scores."""
        x = self.conv(x, 8)
        for _ in range(3):
            x = self.pick(self.conv, self.depthwise, self.residual, self.branches, self.other)(x)
        return [x, self.dense(self.dense(self.pooled(self.conv(x, 32)), 32), 5)]

    def depthwise(self, x):
        return self.conv(x, self.channels * self.pick(1, 1, 2), self.channels)

    def residual(self, x):
        channels = self.channels
        return self.add(x, self.conv(self.conv(x), channels))

    def branches(self, x):
        channels, first = self.channels, self.conv(x, 3)
        self.channels = channels
        second = self.conv(x, 5)
        self.channels = 8
        return self.join(first, second)


class _OnnxGrower(_Grower):
    def __init__(self, seed, dtype):
        super().__init__(seed)
        self.dtype, self.nodes, self.constants = dtype, [], {}

    def op(self, kind, *inputs, **attributes):
        names = []
        for value in inputs:
            if not isinstance(value, str):
                array, value = np.asarray(value), f"c{len(self.constants)}"
                self.constants[value] = array.astype(self.dtype if array.dtype.kind == "f" else int)
            names.append(value)
        self.nodes.append(helper.make_node(kind, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def clamped(self, x):
        kind = self.pick(None, "Relu", "Relu", "Clip")
        return self.op(kind, x, *[0.0, 2.0] * (kind == "Clip")) if kind else x

    def conv(self, x, filters=None, groups=1):
        filters, taps, dilation = filters or self.pick(3, 8, 12), self.pick(1, 3), self.pick(1, 2)
        weights = self.weights(filters, self.channels // groups, taps, taps)
        window = {"pads": [taps // 2 * dilation] * 4, "dilations": [dilation] * 2}
        bias = [self.vector(filters)] * self.pick(0, 1)
        y, self.channels = self.op("Conv", x, weights, *bias, group=groups, **window), filters
        if self.pick(False, True):
            gamma, variance = self.vector((2, filters), 0.5, 2)
            y = self.op("BatchNormalization", y, gamma, *self.vector((2, filters)), variance)
        return self.clamped(y)

    def add(self, a, b):
        return self.clamped(self.op("Add", a, b))

    def join(self, a, b):
        return self.op("Concat", a, b, axis=1)

    def other(self, x):
        kind = self.pick("MaxPool", "AveragePool", "LeakyRelu", "Identity", "Tanh", "Sigmoid")
        window = {"kernel_shape": [3, 3], "pads": [1] * 4} if "Pool" in kind else {}
        y = self.op(kind, x, **window)
        return self.op("Mul", x, y) if kind == "Sigmoid" else y

    def pooled(self, x):
        return self.op("Flatten", self.op("GlobalAveragePool", x))

    def dense(self, x, units):
        weights, bias = self.weights(units, self.channels), self.vector(units)
        self.channels = units
        if self.pick(False, True):
            return self.op("Add", self.op("MatMul", x, weights.T), bias)
        return self.op("Gemm", x, weights * 2, bias, transB=1, alpha=0.5)


def save_random_onnx(folder, seed, dtype=np.float32):
    """Save a model, and return its path and its input's shape."""
    grower, shape = _OnnxGrower(seed, dtype), (1, CHANNELS, SIDE, SIDE)
    outputs = grower.grow("x")
    feeds, opset = {"x": np.zeros(shape, dtype)}, grower.pick(11, 13, 17, 21)
    model = make_model(grower.nodes, feeds, outputs, grower.constants, opset)
    onnx.save(onnx.shape_inference.infer_shapes(model), folder / "model.onnx")
    return folder / "model.onnx", shape


class _TfliteGrower(_Grower):
    def __init__(self, seed):
        super().__init__(seed)
        self.ops = []

    def op(self, name, inputs, kind=None, is_image=True, **fields):
        result = tflite.result(shape=(1, *[SIDE, SIDE] * is_image, self.channels))
        self.ops.append(tflite.Op(name, inputs, result, kind and tflite.options(kind, **fields)))
        return result

    def clamp(self):
        return {"fused_activation_function": self.pick(0, tflite.RELU, tflite.RELU6)}

    def stored(self, weights):
        """Return float32 weights, which the file may hold as float16."""
        if self.pick(False, False, True):
            expanded = tflite.result(shape=weights.shape)
            self.ops.append(tflite.Op("DEQUANTIZE", [weights.astype(np.float16)], expanded))
            return expanded
        return weights

    def conv(self, x, filters=None, groups=1):
        filters, taps = filters or self.pick(3, 8, 12), self.pick(1, 3)
        weights = self.weights(filters, taps, taps, self.channels // groups)
        fields = {
            "stride_h": 1,
            "stride_w": 1,
            "dilation_h_factor": self.pick(1, 2),
            **self.clamp(),
        }
        self.channels, bias = filters, self.vector(filters)
        if groups == 1:
            return self.op("CONV_2D", [x, self.stored(weights), bias], "Conv2D", **fields)
        inputs, times = [x, self.stored(weights.transpose(3, 1, 2, 0)), bias], filters // groups
        return self.op(
            "DEPTHWISE_CONV_2D", inputs, "DepthwiseConv2D", depth_multiplier=times, **fields
        )

    def add(self, a, b):
        return self.op("ADD", [a, b], "Add", **self.clamp())

    def join(self, a, b):
        return self.op("CONCATENATION", [a, b], "Concatenation", axis=3)

    def other(self, x):
        name = self.pick("MAX_POOL_2D", "AVERAGE_POOL_2D", "HARD_SWISH", "TANH", "LOGISTIC", "MUL")
        if "POOL" in name:
            return self.op(
                name, [x], "Pool2D", stride_h=1, stride_w=1, filter_height=3, filter_width=2
            )
        if name == "MUL":
            return self.op(name, [x, self.vector(self.channels, 0.5, 2)], "Mul")
        y = self.op(name, [x])
        return self.op("MUL", [x, y], "Mul") if name == "LOGISTIC" else y

    def pooled(self, x):
        return self.op("MEAN", [x, [1, 2]], "Reducer", is_image=False)

    def dense(self, x, units):
        weights, bias = self.weights(units, self.channels), self.pick(None, self.vector(units))
        self.channels = units
        return self.op("FULLY_CONNECTED", [x, self.stored(weights), bias], "FullyConnected", False)


def random_tflite_graph(seed):
    grower, x = _TfliteGrower(seed), tflite.fed(np.zeros((1, SIDE, SIDE, CHANNELS), np.float32))
    outputs = grower.grow(x)
    return tflite.Graph(*grower.ops, outputs=outputs)


def save_random_tflite(folder, seed):
    """Save a model, and return its path and its input's shape."""
    signatures = {"serve": (0, ["image"], ["features", "scores"])}
    model = tflite.assemble(random_tflite_graph(seed), signatures=signatures)
    (folder / "model.tflite").write_bytes(tflite.pack(model))
    return folder / "model.tflite", (1, SIDE, SIDE, CHANNELS)
