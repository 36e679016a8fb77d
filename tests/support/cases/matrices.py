"""Property cases for fully connected layers and matmuls, in each format of weights."""

import numpy as np

from nncli.runtime.network import INT32, Quantization, constant, ints, layers
from nncli.runtime.network.layers import Same, Window, algebra
from support.case_maker import CHANNELS, case

from .values import FLOATS, INTEGERS, numbers, typed

EQUATIONS = [
    "ij,jk->ik",
    "bqhd,bkhd->bhqk",
    "ii->i",
    "ij->",
    "i,j->ji",
    "bij,bij->b",
    "ab,bc,cd->da",
    "abc,cd,e->be",
    "iij,jk->ki",
    "ij->ji",
]


@case()
def fully_connected(m):
    x = m.view((*m.shape()[:-1], m.pick(*CHANNELS, 1100)))
    y = m.add(
        layers.FullyConnected(m.clamp()), x, *m.filters(x, (m.pick(*CHANNELS, 300), x.shape[-1]))
    )
    return m.epilogue(m.pick(y, m.add(layers.Reshape(), y, ints([-1]), keep=True)))


@case("float32")
def weight_only(m):
    """Make enough weights to stay quantized. Some ranges and zero points must become floats."""
    depth, block = m.pick(256, 264, 520), m.pick(0, 8, 32, 32, 1024, 20)
    units = 2**17 // depth + m.pick(*CHANNELS)
    low, high, zero = m.pick((-8, 8, 0), (0, 16, 8), (0, 16, None), (-128, 128, 0), (0, 256, 101))
    scaled = (units, -(-depth // block)) if block else m.pick((), (units,))
    zero = m.rng.integers(low, high, scaled) if zero is None else zero
    scales = m.rng.uniform(0.5, 1, scaled) / (high - low) / 8
    stored = m.rng.integers(low, high, (units, depth)).astype(np.int8 if low else np.uint8)
    rows, bias = m.pick(1, 1, 2, 3, 4, 5, 23), m.pick(None, constant(m.normal(units)))
    if not block and m.pick(True, False):
        weights = constant(stored[:, None, None], None, Quantization.of(scales, zero, 0))
        layer, x = layers.Conv(Window.plain(2), 1, m.clamp()), m.view((rows, 1, 1, depth))
    else:
        weights = constant(stored, None, Quantization.of(scales, zero, int(block > 0), block))
        layer = layers.FullyConnected(m.clamp(), m.pick(None, None, layers.Dynamic.PER_ROW))
        x = m.view((rows, depth))
    return m.epilogue(m.add(layer, x, weights, bias))


@case("float32")
def bfloat16_weights(m):
    """Make weights that bfloat16 holds, all of them or all but the last."""
    depth = m.pick(256, 258, 521)
    weights = m.normal((2**17 // depth + m.pick(*CHANNELS), depth)).astype(np.float32) / 16
    weights.view(np.uint32).ravel()[: m.pick(None, None, -1)] &= 0xFFFF0000
    x, bias = m.view((m.pick(1, 1, 2, 3, 5, 11, 37), depth)), constant(m.normal(len(weights)))
    return m.epilogue(m.add(layers.FullyConnected(m.clamp()), x, constant(weights), bias))


@case("float32")
def compact_weights_with_a_stride(m):
    """Make a convolution of one output pixel, whose stride keeps it from being a plain GEMM."""
    shape, window = (512 + m.pick(*CHANNELS), 1, 1, 256), Window((2, 2), (1, 1), Same.UPPER)
    quantized = constant(m.rng.integers(-128, 128, shape), np.int8, Quantization.of(2.0**-11))
    weights = m.pick(quantized, constant(quantized.real_value()))  # which bfloat16 holds
    x = m.view((m.pick(1, 2, 7), *m.sizes(2, 1, 2), 256))
    return m.epilogue(m.add(layers.Conv(window, 1, m.clamp()), x, weights))


@case("float32")
def dynamic_fully_connected(m):
    x, units = m.view(m.shape()), m.pick(*CHANNELS)
    dtype, zero_points = m.pick((np.int8, 0), (np.uint8, m.rng.integers(100, 150, units)))
    quantization = Quantization.of(m.rng.uniform(0.001, 0.002, units), zero_points, 0)
    weights = constant(
        m.rng.integers(0, 256, (units, x.shape[-1])).astype(dtype), None, quantization
    )
    weights = m.pick(weights, weights, constant(weights.real_value()))
    layer = layers.FullyConnected(m.clamp(), m.pick(*layers.Dynamic))
    return m.epilogue(m.add(layer, x, weights, constant(m.normal(units))))


@case()
def matmul(m):
    rows, depth, columns = (m.pick(*CHANNELS) for _ in range(3))
    left, right = m.pick(((), ()), ((3,), (3,)), ((2, 1), (3,)), ((2,), ()))
    a, b = m.pick((*left, rows, depth), (depth,)), m.pick((*right, depth, columns), (depth,))
    return m.add(layers.MatMul(), m.view(a), m.view(b), reach=20 * depth**0.5)


@case("float32")
def float16_weights(m):
    """Make weights that float16 holds, subnormal ones too, or all of them but the last."""
    depth = m.pick(256, 258, 521)
    shape = 2**17 // depth + m.pick(1, 8, 17, 50), depth
    weights = (m.normal(shape) * m.pick(1 / 16, 1e-5)).astype(np.float16).astype(np.float32)
    weights[-1, -1] = m.pick(0, 0, 0, 2.0**-25, 2.0**16, 1 + 2.0**-11)
    if m.pick(True, False):
        x = m.view((m.pick(1, 1, 2, 3, 5, 11, 37), depth))
        return m.add(layers.FullyConnected(), x, constant(weights))
    # Its stride keeps this convolution of one output pixel from being a plain GEMM.
    layer = layers.Conv(layers.Window((2, 2), (1, 1), layers.Same.UPPER))
    return m.add(layer, m.view((m.pick(1, 7), 2, 1, depth)), constant(weights[:, None, None]))


@case("float32")
def matmul_of_a_vector(m):
    depth, other, batch = m.pick(1, 7, 16, 45), m.pick(1, 15, 33, 130, 3100), m.pick((), (3,))
    rows, columns = m.pick((1, other), (other, 1))
    a, b = m.view((*batch, rows, depth)), m.view((*m.pick(batch, ()), depth, columns))
    return m.add(layers.MatMul(), a, b)


@case("float32")
def four_bit_weights(m):
    depth, block = m.pick(8, 37, 64, 200), m.pick(0, 8, 16, 32, 32, 128, 20)
    units = m.pick(*CHANNELS)
    low, high, zero = m.pick((-8, 8, 0), (0, 16, 8), (0, 16, None), (0, 4, 2), (-8, 8, None))
    scaled = (units, -(-depth // block)) if block else m.pick((), (units,))
    zero = m.rng.integers(low, high, scaled) if zero is None else zero
    scales = (m.rng.uniform(-1, 1, scaled) / np.array(32)).astype(m.pick(*FLOATS[1:3]))
    quantization = Quantization.of(scales, zero, int(block > 0), block)
    stored = m.rng.integers(low, high, (units, depth)).astype(np.int8 if low else np.uint8)
    layer = layers.FullyConnected(
        m.clamp(), m.pick(layers.Dynamic.PER_BLOCK, layers.Dynamic.PER_ROW)
    )
    x, bias = m.view((m.pick(1, 2, 3, 4, 5, 23), depth)), m.pick(None, constant(m.normal(units)))
    return m.epilogue(m.add(layer, x, constant(stored, None, quantization), bias))


@case("float32")
def integer_products(m):
    dtype, (rows, depth, columns) = m.pick(*INTEGERS), (m.pick(*CHANNELS[:10]) for _ in range(3))
    a, b = typed(m, (2, rows, depth), dtype), typed(m, (columns, depth), dtype)
    window = layers.Window((2,), (1,), ((1, 2),))
    return [
        m.net.add(layers.MatMul(), a, m.net.add(layers.Transpose((1, 0)), b)),
        m.net.add(layers.FullyConnected(), a, b, typed(m, (columns,), dtype)),
        m.net.add(layers.Conv(window), a, constant(numbers(m, (columns, 3, depth), dtype))),
    ]


@case("float32")
def products_of_bytes(m):
    dtype, depth, units = np.dtype(m.pick("int8", "uint8")), m.pick(*CHANNELS), m.pick(*CHANNELS)
    window, sizes = m.window(kernel := m.kernel())
    stored = m.given(numbers(m, (2, depth, *sizes), dtype))
    zero = m.pick(None, constant(numbers(m, (), dtype)), m.given(numbers(m, (), dtype)))
    x = m.net.minus(m.net.cast(stored, INT32), zero and m.net.cast(zero, INT32))
    x = m.net.add(layers.Transpose((0, *range(2, 2 + len(sizes)), 1)), x)
    low = m.pick(-128, 0, -255, -100, -300)
    filters = m.rng.integers(low, 256 + max(low, -255), (units, *kernel, depth), np.int32)
    matrix = constant(filters.reshape(-1, depth)[:units].T)
    return [
        m.net.add(layers.Conv(window), x, constant(filters)),
        m.net.add(layers.MatMul(), x, matrix),
    ]


@case("float32")
def einsum(m):
    terms, result = m.pick(*EQUATIONS).split("->")
    sizes = dict(zip("abcdehijkq", m.sizes(10, 1, 9), strict=True))
    dtype = m.pick(FLOATS[2], *INTEGERS[2:4])
    inputs = [typed(m, [sizes[k] for k in term], dtype, 2) for term in terms.split(",")]
    return m.net.add(algebra.Einsum(tuple(terms.split(",")), result), *inputs)


@case("float32")
def determinant(m):
    return m.add(algebra.Determinant(), m.view((m.pick(1, 7), *m.sizes(1, 1, 6) * 2)))
