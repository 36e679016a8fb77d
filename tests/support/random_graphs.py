"""This module generates valid random graphs from a seed, with inputs for them.

    graph, inputs = random_graph(seed, "float")
    outputs = run(graph, inputs, backends=("cpu", "reference"))

The styles are "float"; "qdq", with ONNX's Quantize and Dequantize around float layers; and
"quantized", with TFLite's quantized tensors. One seed always gives the same graph.
"""

import numpy as np

from nncli.runtime import backends as all_backends
from nncli.runtime.backends import Call
from nncli.runtime.backends.reference import evaluate
from nncli.runtime.execution.compiled_graph import CompiledGraph
from nncli.runtime.network import (
    FLOAT32,
    Builder,
    Encoding,
    ModelError,
    Quantization,
    Symbol,
    TensorInfo,
    constant,
    ints,
    layers,
)
from nncli.runtime.network.layers import Function, Op, Pooling, Reduction, Same, Window
from nncli.runtime.options import Options

STYLES = ("float", "qdq", "quantized")
_LARGEST_TENSOR = 20_000
_ACTIVATIONS = (
    layers.Unary(Function.CLAMP, 0, np.inf),
    layers.Unary(Function.CLAMP, 0, 6),
    layers.Unary(Function.CLAMP, -1, 1),
    layers.Unary(Function.LEAKY_RELU, 0.1),
    layers.Unary(Function.LINEAR, -0.5, 0.25),
    layers.Unary(Function.HARD_SWISH),
    layers.Unary(Function.SIGMOID),
    layers.Unary(Function.TANH),
)


def run(graph, inputs, backends=("reference",), threads=1, exact=False):
    options = Options(threads, backends, exact=exact)
    program = CompiledGraph(graph, [all_backends.create(name, options) for name in backends])
    return [np.array(value) for value in program.run(inputs, Call({}))]


def random_graph(seed, style="float", steps=12):
    grower = _Grower(np.random.default_rng(seed), style)
    for _ in range(steps):
        grower.step()
    return grower.finish()


class _Grower:
    """A grower runs each layer as it is added, to learn its shape and the range to quantize to."""

    def __init__(self, rng, style):
        self.rng, self.style = rng, style
        self.net = Builder(evaluate)
        self.stored_dtype = np.dtype(self.pick([np.int8, np.uint8]))
        self.channels_first = style == "qdq" or (style == "float" and self.chance(0.6))
        sizes = [self.pick([1, 1, 2]), *rng.integers(3, 10, 3).tolist()]
        value = rng.standard_normal(sizes).astype(np.float32)
        free = (0, 2, 3) if self.channels_first else (0, 1, 2)
        free = free if self.chance(0.5) else ()
        shape = tuple(Symbol() if axis in free else size for axis, size in enumerate(sizes))
        x = self.net.input("x", TensorInfo(FLOAT32, shape))
        self.values = {x: value}
        if style == "quantized":
            x = self.add(layers.Quantize(), x, encoding=self.encoding_for(value))
        self.pool = [self.through_qdq(x) if style == "qdq" else x]

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability):
        return self.rng.random() < probability

    def sizes(self, x):
        return self.value(x).shape

    def value(self, x):
        return x and (self.values[x] if x.value is None else x.value)

    def real(self, x):
        return x.quantization.dequantize(self.value(x)) if x.quantization else self.value(x)

    def add_many(self, layer, *inputs, encoding=None):
        outputs = self.net.add_many(layer, *inputs, encodings=[encoding])
        if node := outputs[0].producer:
            resolved = [t and constant(self.value(t), None, t.quantization) for t in inputs]
            Builder(evaluate).add_many(layer, *resolved)  # Free sizes hide what does not fit.
            results = evaluate(node, [self.value(tensor) for tensor in inputs])
            self.values.update(zip(outputs, results, strict=True))
        return outputs

    def add(self, layer, *inputs, encoding=None):
        return self.add_many(layer, *inputs, encoding=encoding)[0]

    def encoding_for(self, values):
        low, high = values.min(initial=0), values.max(initial=0.01)
        scale = (high - low) / 255
        zero = round(-low / scale) + np.iinfo(self.stored_dtype).min
        return Encoding(self.stored_dtype, Quantization.of(scale, zero))

    def through_qdq(self, x):
        encoding = self.encoding_for(self.values[x])
        stored = self.add(layers.Reinterpret(), self.add(layers.Quantize(), x, encoding=encoding))
        quantized = self.add(layers.Reinterpret(), stored, encoding=encoding)
        return self.add(layers.Dequantize(), quantized)

    def compute(self, layer, *inputs):
        """Add a layer that makes new values. TFLite's style gives them an encoding."""
        result = self.add(layer, *inputs)
        if self.style != "quantized":
            return result
        self.net.nodes.pop()
        return self.add(layer, *inputs, encoding=self.encoding_for(self.real(result)))

    def stored(self, integers, quantization):
        tensor = constant(integers, None, quantization)
        return self.add(layers.Dequantize(), tensor) if self.style == "qdq" else tensor

    def parameter(self, values):
        values = np.asarray(values, np.float32)
        if self.style == "float":
            return constant(values)
        dtype, quantization = self.encoding_for(values)
        return self.stored(quantization.quantize(values, dtype), quantization)

    def weights_and_bias(self, x, shape):
        weights = (self.rng.standard_normal(shape) / np.prod(shape[1:]) ** 0.5).astype(np.float32)
        bias = self.rng.standard_normal(shape[0]).astype(np.float32) / 2
        if self.style == "float":
            return constant(weights), constant(bias) if self.chance(0.7) else None
        if self.stored_dtype == np.int8:
            peaks = np.abs(weights).reshape(len(weights), -1).max(1)
            quantization = Quantization.of(peaks / 127, 0, axis=0)
        else:
            quantization = self.encoding_for(weights).quantization
        while not x.quantization and x.producer:
            x = x.producer.operands[0]
        unit = Quantization.of(x.quantization.scale * quantization.scale, 0, axis=0)
        return (
            self.stored(quantization.quantize(weights, self.stored_dtype), quantization),
            self.stored(unit.quantize(bias, np.dtype(np.int32)), unit),
        )

    def step(self):
        x = self.pool[-1] if self.chance(0.75) else self.pick(self.pool)
        moves = [self.dense, self.activation, self.activation, self.affine, self.affine]
        moves += [self.combine, self.combine, self.concat, self.transpose, self.reshape]
        moves += [self.split, self.slice, self.pad, self.reduce, self.softmax]
        if self.style == "float":
            moves += [self.normalize, self.gate, self.product, self.attention]
        if len(self.sizes(x)) == 4:
            moves += [self.conv] * 6 + [self.separable] * 3
            moves += [self.pool_window, self.pool_window, self.resize]
        try:
            result = self.pick(moves)(x)
        except ModelError:  # The move does not fit this tensor.
            return
        values = self.real(result)
        if values.ndim and 0 < values.size <= _LARGEST_TENSOR and np.abs(values).max() < 100:
            self.pool.append(self.through_qdq(result) if self.style == "qdq" else result)

    def finish(self):
        outputs = dict.fromkeys([self.pool[-1], self.pick(self.pool[len(self.pool) // 2 :])])
        needed, nodes = set(outputs), []
        for node in reversed(self.net.nodes):
            if needed.intersection(node.outputs):
                needed.update(node.operands)
                nodes.append(node)
        self.net.nodes = nodes[::-1]
        return self.net.finish(list(outputs)), [self.values[x] for x in self.net.inputs]

    def spatial(self, x, make):
        if self.chance(0.25):
            pads = np.zeros((4, 2), int)
            pads[slice(2, 4) if self.channels_first else slice(1, 3)] = self.rng.integers(
                0, 3, (2, 2)
            )
            x = self.add(layers.Pad(), x, ints(pads))
        if not self.channels_first:
            return make(x)
        result = make(self.add(layers.Transpose((0, 2, 3, 1)), x))
        return self.add(layers.Transpose((0, 3, 1, 2)), result)

    def window(self, dilation=1):
        padding = self.pick([Same.UPPER, ((0, 0), (0, 0)), ((1, 1), (1, 1)), ((0, 1), (1, 0))])
        return Window((self.pick([1, 1, 2]),) * 2, (dilation,) * 2, padding)

    def conv(self, x):
        def make(image):
            channels, kernel = self.sizes(image)[-1], self.pick([1, 1, 2, 3, 3])
            groups = self.pick([1, 1, channels, 2 - channels % 2])
            filters = groups * self.pick([1, 1, 2] if groups > 2 else [1, 3, 8, 17])
            window = self.window(self.pick([1, 1, 1, 2])) if kernel > 1 else Window.plain(2)
            kind = layers.ConvTranspose if self.chance(0.1) else layers.Conv
            shape = (filters, kernel, kernel, channels // groups)
            return self.compute(kind(window, groups), image, *self.weights_and_bias(image, shape))

        result = self.spatial(x, make)
        return self.activation(result) if self.chance(0.4) else result

    def separable(self, x):
        """Add a block that cpu fuses. With free sizes, only a run shows that its sum broadcasts."""

        def convolve(image, filters, kernel=1, groups=1):
            shape = (filters, kernel, kernel, self.sizes(image)[-1] // groups)
            layer = layers.Conv(Window((1, 1), (1, 1), Same.UPPER), groups)
            result = self.compute(layer, image, *self.weights_and_bias(image, shape))
            return self.through_qdq(result) if self.style == "qdq" else result

        def make(image):
            wide = convolve(image, self.pick([16, 40])) if self.chance(0.6) else image
            channels = self.sizes(wide)[-1]
            result = convolve(convolve(wide, channels, 3, channels), self.sizes(image)[-1])
            if axes := self.pick([None, [1, 2], [1], [2]]):
                image = self.compute(layers.Reduce(Reduction.MEAN, True), image, ints(axes))
            return self.compute(layers.Binary(Op.ADD), result, image)

        return self.spatial(x, make)

    def attention(self, x):
        """Add attention. Some masks enlarge the batch, which the fused kernel does not take."""
        scores = self.product(x)
        if self.chance(0.6):
            leading = self.pick([(), (), (2,) + (1,) * len(self.sizes(scores))])
            mask = self.rng.standard_normal(leading or self.sizes(scores)[-1])
            scores = self.add(layers.Binary(Op.ADD), scores, self.parameter(mask))
        return self.add(layers.MatMul(), self.add(layers.Softmax(), scores), x)

    def pool_window(self, x):
        pooling, kernel = self.pick([Pooling.MAX, Pooling.AVERAGE]), (self.pick([2, 3]),) * 2
        layer = layers.Pool(pooling, kernel, self.window(), count_padding=self.chance(0.5))
        return self.spatial(x, lambda image: self.add(layer, image, encoding=image.info.encoding))

    def resize(self, x):
        interpolation = self.pick([layers.Interpolation.NEAREST, layers.Interpolation.LINEAR])
        axes = (2, 3) if self.channels_first else (1, 2)
        layer = layers.Resize(axes, interpolation, layers.Coordinates.HALF_PIXEL)
        return self.add(layer, x, constant([2, 2], FLOAT32), encoding=x.info.encoding)

    def dense(self, x):
        shape = (self.pick([1, 4, 9, 20]), self.sizes(x)[-1])
        weights, bias = self.weights_and_bias(x, shape)
        if self.style != "quantized" and self.chance(0.5):
            return self.compute(layers.MatMul(), x, self.add(layers.Transpose((1, 0)), weights))
        return self.compute(layers.FullyConnected(), x, weights, bias)

    def product(self, x):
        order = list(range(len(self.sizes(x))))
        order[-2:] = order[:-3:-1]
        scores = self.add(layers.MatMul(), x, self.add(layers.Transpose(tuple(order)), x))
        return self.add(layers.Binary(Op.MUL), scores, self.parameter(0.125))

    def activation(self, x):
        return self.compute(self.pick(_ACTIVATIONS), x)

    def gate(self, x):
        return self.add(layers.Binary(Op.MUL), x, self.add(layers.Unary(Function.SIGMOID), x))

    def affine(self, x):
        sizes = self.sizes(x)
        channel = self.pick([1 % len(sizes), len(sizes) - 1])
        along = (sizes[channel],) + (1,) * (len(sizes) - 1 - channel)
        shape = self.pick([(), (), along, along, sizes[-2:]])
        values = self.rng.uniform(0.5, 1.5, shape) * self.rng.choice([1, 1, -1], shape)
        op = self.pick([Op.ADD, Op.ADD, Op.MUL, Op.MUL, Op.SUB, Op.DIV, Op.MAX, Op.MIN, Op.PRELU])
        inputs = [x, self.parameter(values)]
        flipped = op not in (Op.DIV, Op.PRELU) and self.chance(0.3)
        return self.compute(layers.Binary(op), *(inputs[::-1] if flipped else inputs))

    def partner(self, x, fits):
        return self.pick([other for other in self.pool if fits(self.sizes(other))] or [x])

    def combine(self, x):
        x_sizes = self.sizes(x)

        def fits(sizes):
            return all(a in (1, b) for a, b in zip(sizes[::-1], x_sizes[::-1], strict=False))

        op = self.pick([Op.ADD, Op.ADD, Op.MUL, Op.SUB])
        return self.compute(layers.Binary(op), x, self.partner(x, fits))

    def axis(self, x):
        rank = len(self.sizes(x))
        return int(self.rng.integers(-rank, rank))

    def concat(self, x):
        axis, x_sizes = self.axis(x), self.sizes(x)

        def fits(sizes):
            return (
                len(sizes) == len(x_sizes)
                and (np.delete(sizes, axis) == np.delete(x_sizes, axis)).all()
            )

        return self.compute(layers.Concat(axis), x, self.partner(x, fits))

    def transpose(self, x):
        order = self.rng.permutation(len(self.sizes(x))).tolist()
        return self.add(layers.Transpose(tuple(order)), x)

    def reshape(self, x):
        sizes = list(self.sizes(x))
        at = self.axis(x) % len(sizes)
        if len(sizes) < 5 and self.chance(0.25):
            return self.add(layers.Unsqueeze(), x, ints([at]))
        if len(sizes) < 5 and sizes[at] % 2 == 0 and self.chance(0.5):
            target = [0] * at + [2, -1, *sizes[at + 1 :]]
        else:
            target = [0] * at + [-1, *sizes[at + self.pick([2, 3]) :]]
        return self.add(layers.Reshape(copy_zeros=True), x, ints(target))

    def split(self, x):
        return self.pick(self.add_many(layers.Split(self.axis(x), 2), x))

    def slice(self, x):
        start, end, step = self.pick([(1, 99, 1), (0, 2, 1), (0, 99, 2), (-1, -99, -1), (0, 99, 1)])
        return self.add(layers.Slice(), x, *(ints([n]) for n in (start, end, self.axis(x), step)))

    def pad(self, x):
        pads = self.rng.integers(0, 2, (len(self.sizes(x)), 2))
        return self.add(
            layers.Pad(self.pick([layers.PadMode.CONSTANT, layers.PadMode.EDGE])), x, ints(pads)
        )

    def reduce(self, x):
        axes = {self.axis(x) % len(self.sizes(x)) for _ in range(self.pick([1, 2]))}
        layer = layers.Reduce(self.pick([Reduction.MEAN, Reduction.MAX]), self.chance(0.7))
        return self.compute(layer, x, ints(sorted(axes)))

    def softmax(self, x):
        return self.compute(layers.Softmax(self.axis(x)), x)

    def normalize(self, x):
        scale = self.parameter(self.rng.uniform(0.5, 1.5, self.sizes(x)[-1]))
        return self.add(layers.Normalize((self.axis(x),), 1e-2, self.chance(0.7)), x, scale)
