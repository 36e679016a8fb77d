"""The optimizer's tests build small graphs with this, and check that it keeps their results."""

import numpy as np

from nncli.runtime.backends.reference import evaluate
from nncli.runtime.network import (
    FLOAT32,
    Builder,
    Encoding,
    Quantization,
    Source,
    Symbol,
    Tensor,
    TensorInfo,
    constant,
    ints,
    layers,
)
from nncli.runtime.network.layers import Function, Op, Reduction, Window
from nncli.runtime.optimizer import optimize
from nncli.runtime.options import Options
from support.random_graphs import run

TO_LAST, TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


def encoding(scale, zero_point=0, dtype=np.int8, axis=None):
    return Encoding(np.dtype(dtype), Quantization.of(scale, zero_point, axis))


def window(pad=0, stride=1):
    return Window((stride, stride), (1, 1), ((pad, pad), (pad, pad)))


class Sketch(Builder):
    """A sketch builds a graph together with random inputs for it."""

    def __init__(self):
        super().__init__(evaluate)
        self.rng = np.random.default_rng(0)
        self.feeds = []
        self.optimized = None

    def random(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def feed(self, *shape, free=()):
        return self.feed_array(self.random(*shape), free)

    def feed_array(self, value, free=()):
        shape = tuple(Symbol() if axis in free else n for axis, n in enumerate(value.shape))
        self.feeds.append(value)
        return self.input(f"input{len(self.feeds)}", TensorInfo(value.dtype, shape))

    def named(self, name):
        """Name the source of the layers that follow."""
        self.sources = (Source(name, "Test"),)
        return self

    def binary(self, op, a, b):
        a, b = (side if isinstance(side, Tensor) else constant(side, FLOAT32) for side in (a, b))
        return self.add(layers.Binary(op), a, b)

    def plus(self, a, b):
        return self.binary(Op.ADD, a, b)

    def minus(self, a, b):
        return self.binary(Op.SUB, a, b)

    def times(self, a, b):
        return self.binary(Op.MUL, a, b)

    def over(self, a, b):
        return self.binary(Op.DIV, a, b)

    def unary(self, function, x, *parameters):
        return self.add(layers.Unary(function, *parameters), x)

    def relu(self, x, top=np.inf):
        return self.unary(Function.CLAMP, x, 0, top)

    def mean(self, x, *axes, keep=True):
        return self.add(layers.Reduce(Reduction.MEAN, keep), x, ints(axes))

    def transpose(self, x, permutation):
        return self.add(layers.Transpose(tuple(permutation)), x)

    def reshape(self, x, *target):
        return self.add(layers.Reshape(copy_zeros=True), x, ints(target))

    def slice(self, x, axis, start, end, step=1):
        return self.add(layers.Slice(), x, *(ints([n]) for n in (start, end, axis, step)))

    def pad_image(self, x, amount, fill=None):
        pads = ints([[0, 0], [amount, amount], [amount, amount], [0, 0]])
        return self.add(layers.Pad(), x, pads, None if fill is None else constant(fill, FLOAT32))

    def conv(self, x, filters=4, kernel=3, pad=0, groups=1):
        weights = self.random(filters, kernel, kernel, x.shape[-1] // groups) / kernel
        layer = layers.Conv(window(pad), groups)
        return self.add(layer, x, constant(weights), constant(self.random(filters)))

    def conv_first(self, x, **options):
        """Convolve a channels-first image, wrapped in Transposes as the ONNX parser does it."""
        return self.transpose(self.conv(self.transpose(x, TO_LAST), **options), TO_FIRST)

    def dense(self, x, units=6):
        weights, bias = self.random(units, x.shape[-1]) / 2, self.random(units)
        return self.add(layers.FullyConnected(), x, constant(weights), constant(bias))

    def dequantize(self, stored, how):
        return self.add(layers.Dequantize(), self.add(layers.Reinterpret(), stored, encoding=how))

    def through_qdq(self, x, how):
        """Apply ONNX's QuantizeLinear, then its DequantizeLinear."""
        stored = self.add(layers.Reinterpret(), self.add(layers.Quantize(), x, encoding=how))
        return self.dequantize(stored, how)

    def optimize(self, *outputs, options=None):
        self.optimized = optimize(self.finish(outputs), evaluate, options or Options())
        return [node.kind for node in self.optimized.nodes]

    def check(self, *outputs, tolerance=2e-5, options=None):
        """Optimize, hold the results to those from before, and return the remaining kinds."""
        expected = run(self.finish(outputs), self.feeds)
        kinds = self.optimize(*outputs, options=options)
        self.results = run(self.optimized, self.feeds)
        for result, wanted in zip(self.results, expected, strict=True):
            np.testing.assert_allclose(result, wanted, rtol=2e-5, atol=tolerance, strict=True)
        return kinds

    def node(self, kind):
        (found,) = (node for node in self.optimized.walk() if node.kind == kind)
        return found
