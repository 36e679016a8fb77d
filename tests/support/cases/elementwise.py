"""Property cases for elementwise layers and conversions."""

import ml_dtypes
import numpy as np

from nncli.runtime.network import BOOL, INT64, Encoding, Quantization, constant, layers
from nncli.runtime.network.layers import Function, Op
from nncli.runtime.network.layers.conversion import Bitcast
from support.case_maker import case

from .values import FLOATS, INTEGERS, NUMBERS, numbers, typed


@case()
def binary(m):
    shape = m.shape()
    a, b = (m.view(tuple(m.pick(n, n, n, 1) for n in shape[m.pick(0, 0, 1) :])) for _ in "ab")
    op = m.pick(Op.ADD, Op.ADD, Op.SUB, Op.MUL, Op.MAX, Op.MIN, Op.SQUARED_DIFFERENCE, Op.PRELU)
    return m.add(layers.Binary(op, m.clamp()), a, b)


@case()
def unary(m):
    names = "ABS CLAMP ELU ERF GELU GELU_TANH HARD_SIGMOID HARD_SWISH LINEAR SIGMOID SILU TANH"
    return m.add(layers.Unary(Function[m.pick(*names.split())], 0.3, 1.5), m.view(m.shape()))


@case("float32")
def masks_and_casts(m):
    shape, (first, second) = m.shape(), m.rng.choice(["int32", "int64", "int8", "uint8", "bool"], 2)
    a, b = (m.given(m.rng.integers(-9, 9, size).astype(first)) for size in (shape, shape[-1:]))
    if first in ("int32", "int64"):
        a = m.add(layers.Binary(m.pick(Op.ADD, Op.SUB, Op.MUL, Op.MAX, Op.MIN, Op.XOR)), a, b)
    mask = m.add(layers.Binary(m.pick(*sorted(layers.COMPARISONS, key=str))), a, b)
    mask = m.pick(mask, m.add(layers.Unary(Function.NOT), mask))
    chosen = m.add(layers.Cast(np.dtype(second)), m.add(layers.Select(), mask, a, b))
    return [chosen, m.add(layers.Cast(np.dtype("float32")), chosen)]


@case("int8", "uint8")
def quantize(m):
    x = m.view(m.shape())
    real = m.add(layers.Dequantize(), x, keep=True)
    return [real, m.add(layers.Quantize(), real, reach=2), m.add(layers.Quantize(), x)]


@case("float32")
def sixteen_bits(m):
    encodings = [
        Encoding(np.dtype(np.int16), Quantization.of(scale, m.pick(0, -7)))
        for scale in (1e-4, 3e-4)
    ]
    x = m.net.add(layers.Quantize(), m.view(m.shape()), encoding=encodings[0])
    return [x, m.net.add(layers.Binary(Op.MUL), x, x, encoding=encodings[1])]


@case("float32")
def integer_arithmetic(m):
    dtype, shape, results = m.pick(*INTEGERS), m.shape(), []
    a, b = typed(m, shape, dtype), typed(m, m.pick(shape, shape[-1:]), dtype, m.pick(None, 70))
    divisor = m.net.add(layers.Binary(Op.OR), b, constant(1, dtype))
    for op in set(Op) - {Op.POW, Op.ATAN2}:
        divides = "DIV" in op.name or "MOD" in op.name
        clamp = m.clamp() if op not in layers.COMPARISONS else layers.Binary.clamp
        results.append(m.net.add(layers.Binary(op, clamp), a, divisor if divides else b))
    for name in ("ABS", "NEG", "NOT", "SIGN", "SQUARE", "CLAMP", "FLOOR"):
        results.append(m.net.add(layers.Unary(Function[name], -3.5, 1e3), a))
    exponent = m.given(m.rng.integers(0, 9, shape[-1:]).astype(m.pick(*INTEGERS)))
    return [*results, m.net.add(layers.Binary(Op.POW), a, exponent)]


@case("float32")
def float_arithmetic(m):
    dtype, shape = m.pick(*FLOATS), m.shape()
    a, b = typed(m, shape, dtype), typed(m, m.pick(shape, shape[-1:], ()), dtype)
    ops = [op for op in Op if "f" in layers.Binary(op).element_kinds() and op is not Op.POW]
    results = [m.net.add(layers.Binary(op), a, b) for op in ops]
    exponent = typed(m, shape[-1:], m.pick(dtype, INT64, np.dtype("uint8")), 2)
    functions = [one for one in Function if one is not Function.NOT] if dtype.itemsize > 4 else []
    results += [m.net.add(layers.Unary(function, 0.5, 2), a) for function in functions]
    return [*results, m.net.add(layers.Binary(Op.POW), a, exponent)]


@case("float32")
def casts(m):
    source = m.pick(BOOL, *NUMBERS)
    x = typed(m, m.shape(), source, 30 if source in FLOATS else None)
    x = m.net.add(layers.Unary(Function.ABS), x) if source in FLOATS else x
    targets = [t for t in (BOOL, *NUMBERS) if source.itemsize < 8 or t not in FLOATS[:2]]
    sized = [t for t in NUMBERS[:8] if t.itemsize <= source.itemsize]
    return [m.net.add(layers.Cast(t), x) for t in targets] + [
        m.net.add(Bitcast(t), x) for t in sized
    ]


@case("float32")
def casts_at_32_bits(m):
    """Let one number decide whether a block of int64 values fits in 32 bits."""
    numbers = m.rng.integers(-99, 99, m.pick(5, 70, 3000))
    numbers[m.rng.integers(len(numbers))] = m.pick(2**31, -(2**31), 2**32) - m.pick(0, 1)
    return m.net.add(layers.Cast(np.dtype(np.float32)), m.given(numbers))


@case("float32")
def elementwise_chain(m):
    """Build a chain that may span several blocks, with inputs that broadcast in every way."""
    shape = m.pick(m.shape(), (3, 2500), (70, 33), (40, 3, 5))
    values = [m.view(shape)]
    for _ in range(m.pick(2, 5, 24)):
        other = m.pick(*values, m.view(tuple(m.pick(n, 1) for n in shape)))
        op = m.pick(Op.ADD, Op.SUB, Op.MAX, Op.MIN, Op.LESS)
        y = m.add(layers.Binary(op), values[-1], other)
        y = m.add(layers.Select(), y, other, values[0]) if op is Op.LESS else y
        values.append(m.pick(y, m.add(layers.Unary(Function.ABS), y)))
    return values[-1]


@case("float32")
def complex_parts(m):
    x = m.given(m.normal((*m.shape(), 2)).view(np.complex64)[..., 0])
    return [m.add(layers.Unary(Function[name]), x) for name in ("ABS", "REAL", "IMAG")]


@case("float32")
def half_layers(m):
    dtype = m.pick(*FLOATS[:2])
    x, weights = typed(m, (2, 7, 9, 8), dtype), constant(numbers(m, (5, 3, 3, 8), dtype))
    conv = layers.Conv(layers.Window.plain(2))
    pool = layers.Pool(layers.Pooling.AVERAGE, (2, 2), layers.Window.plain(2))
    plain = (
        pool,
        layers.Softmax(beta=m.pick(1, -1)),
        layers.Normalize((-1,), 1e-3),
        layers.Unary(Function.GELU),
    )
    return [m.add(conv, x, weights), *(m.add(layer, x) for layer in plain)]


@case("float32")
def small_types(m):
    names = "float8_e4m3fn", "float8_e5m2fnuz", "float8_e8m0fnu", "float4_e2m1fn", "int4", "uint2"
    small, source = np.dtype(getattr(ml_dtypes, m.pick(*names))), m.pick(BOOL, *NUMBERS)
    x = typed(m, m.shape(), source, m.pick(3, 100) if "int" in small.name else m.pick(1, 500, None))
    y = m.net.add(layers.Cast(small, m.pick(True, False)), x)
    return m.net.add(layers.Cast(m.pick(*FLOATS, *INTEGERS[:4] * ("int" in small.name))), y)


@case("int8", "uint8")
def byte_table(m):
    x = m.view(m.shape())
    gated = m.add(layers.Binary(Op.MUL), x, m.add(layers.Unary(Function.SIGMOID), x, reach=1))
    real = m.net.times(m.net.add(layers.Dequantize(), gated), 0.3)
    return m.pick(gated, m.add(layers.Quantize(), m.net.unary(Function.TANH, real)))
