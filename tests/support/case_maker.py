"""Builds seeded small graphs for the property tests, and keeps the list of the cases that use it.

A case is written once and made in each dtype: the maker adds the quantization that int8 needs.
"""

import numpy as np

from nncli.runtime.backends.reference import evaluate
from nncli.runtime.network import (
    UNBOUNDED,
    Builder,
    Encoding,
    Quantization,
    Symbol,
    TensorInfo,
    constant,
    ints,
    layers,
)
from nncli.runtime.network.layers import Function, Op, Same, Window

CHANNELS = (1, 2, 3, 5, 8, 13, 16, 17, 24, 33, 48, 64, 70, 96, 131)
ALL_TYPES = ("float32", "int8", "uint8")
CASES = {}


def case(*types):
    def register(function):
        CASES[function.__name__] = function, types or ALL_TYPES
        return function

    return register


class Maker:
    """A maker draws one graph and its inputs. Real values are around -4 to 4 in every dtype."""

    def __init__(self, seed, dtype):
        self.rng, self.dtype = np.random.default_rng(seed), np.dtype(dtype)
        self.quantized = self.dtype.itemsize == 1
        self.net, self.feeds = Builder(evaluate), []

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def sizes(self, count, low=1, high=9):
        return tuple(self.rng.integers(low, high, count, endpoint=True).tolist())

    def shape(self, least_rank=1):
        return (*self.sizes(self.rng.integers(least_rank - 1, 4), 1, 6), self.pick(*CHANNELS))

    def axis(self, x):
        return int(self.rng.integers(-x.rank, x.rank))

    def encoding(self, reach=4.0):
        if not self.quantized:
            return None
        zero_point = self.rng.integers(90, 170) + np.iinfo(self.dtype).min
        scale = reach / 128 * self.rng.uniform(0.8, 1.3)
        return Encoding(self.dtype, Quantization.of(scale, zero_point))

    def codes(self, shape):
        limits = np.iinfo(self.dtype)
        return self.rng.integers(limits.min, limits.max, shape, self.dtype, endpoint=True)

    def normal(self, shape, spread=1.0):
        return np.asarray(self.rng.normal(0, spread, shape), np.float32)

    def given(self, array, quantization=None, free=()):
        shape = tuple(Symbol() if i in free else n for i, n in enumerate(array.shape))
        self.feeds.append(array)
        return self.net.input(f"x{len(self.feeds)}", TensorInfo(array.dtype, shape, quantization))

    def input(self, shape, encoding=None, free=()):
        if not self.quantized:
            return self.given(self.normal(shape, 1.5), free=free)
        return self.given(self.codes(shape), (encoding or self.encoding()).quantization, free)

    def view(self, shape):
        """Return an input that may reach its reader transposed, or as a slice of a larger one."""
        match self.pick("dense", "dense", "transposed", "sliced") if shape else "dense":
            case "transposed":
                order = self.rng.permutation(len(shape))
                x = self.input(tuple(shape[i] for i in order))
                return self.add(layers.Transpose(tuple(np.argsort(order).tolist())), x, keep=True)
            case "sliced":
                x = self.input((*shape[:-1], shape[-1] + 3))
                return self.add(layers.Slice(), x, ints([2]), ints([-1]), ints([-1]), keep=True)
        return self.input(shape)

    def add(self, layer, *inputs, keep=False, reach=4.0):
        return self.net.add(layer, *inputs, encoding=None if keep else self.encoding(reach))

    def clamp(self):
        return self.pick(UNBOUNDED, UNBOUNDED, (0.0, np.inf), (-1.0, 2.5))

    def filters(self, x, shape):
        """Return weights and a bias that keep the values' spread."""
        spread = np.prod(shape[1:]) ** -0.5
        if not self.quantized:
            return constant(self.normal(shape, spread)), self.pick(
                None, constant(self.normal(shape[0]))
            )
        per_channel = self.dtype == np.int8 and self.pick(True, True, False)
        scales = spread / 100 * self.rng.uniform(0.5, 1, shape[0] if per_channel else ())
        zero_point = self.pick(128, 101, 150, 255) if self.dtype == np.uint8 else 0
        stored = self.codes(shape)
        if self.pick(True, False):  # as after training, few are far from zero
            near = (stored.astype(int) - zero_point) // 5 + zero_point
            stored = np.where(self.rng.random(shape) < 0.03, stored, near).astype(self.dtype)
        weights = constant(stored, None, Quantization.of(scales, zero_point, 0))
        unit = Quantization.of(weights.quantization.scale * x.quantization.scale, 0, 0)
        return weights, self.pick(
            None, constant(self.rng.integers(-900, 900, shape[0]), np.int32, unit)
        )

    def window(self, kernel, ceil=False):
        """Return a window, and input sizes that it fits into."""
        rank = len(kernel)
        strides = self.pick((1,) * rank, (2,) * rank, self.sizes(rank, 1, 3))
        dilations = self.pick((1,) * rank, (1,) * rank, self.sizes(rank, 1, 3))
        pads = tuple(self.sizes(2, 0, k - 1) for k in kernel)
        padding = self.pick(Same.UPPER, Same.LOWER, ((0, 0),) * rank, pads)
        window = Window(strides, dilations, padding, ceil)
        least = [
            1 if isinstance(padding, Same) else window.span(i, k) for i, k in enumerate(kernel)
        ]
        return window, tuple(
            n + extra for n, extra in zip(least, self.sizes(rank, 0, 19), strict=True)
        )

    def kernel(self):
        return self.pick((1, 1), (3, 3), (3, 3), (5, 5), self.sizes(2, 1, 7), self.sizes(1, 1, 7))

    def convolve(self, kernel, depth, columns, groups=1, window=None):
        window, sizes = window or self.window(kernel)
        x = self.view((self.pick(1, 1, 2), *sizes, depth * groups))
        layer = layers.Conv(window, groups, self.clamp())
        return self.add(layer, x, *self.filters(x, (columns * groups, *kernel, depth)))

    def epilogue(self, y):
        """Add layers that the backend may fuse into a GEMM."""
        if self.pick(True, False):
            y = self.add(layers.Binary(Op.ADD, self.clamp()), y, self.view(y.shape), reach=8)
        if not self.quantized and self.pick(True, False, False):
            y = self.add(layers.Binary(Op.PRELU), y, constant(self.normal(y.shape[-1])))
        for _ in range(0 if self.quantized else self.pick(0, 0, 1, 4)):
            function = self.pick(
                Function.HARD_SWISH, Function.LINEAR, Function.CLAMP, Function.LEAKY_RELU
            )
            y = self.add(layers.Unary(function, -0.5, 3.0), y)
        return y


def make_case(name, dtype, seed):
    """Return the graph, and inputs for it."""
    maker = Maker(seed, dtype)
    outputs = CASES[name][0](maker)
    return maker.net.finish(outputs if isinstance(outputs, list) else [outputs]), maker.feeds
