"""The dtypes and the random values that several families of cases draw from."""

import ml_dtypes
import numpy as np

from nncli.runtime.network import BOOL, layers

INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = list(map(np.dtype, ("float16", ml_dtypes.bfloat16, "float32", "float64")))
NUMBERS = [*INTEGERS, *FLOATS]


def numbers(m, shape, dtype, reach=None):
    """Return random values. Integers span their dtype's range, unless `reach` bounds them."""
    if dtype == BOOL:
        return m.rng.random(shape) < 0.5
    if dtype not in INTEGERS:
        return m.normal(shape, reach or 2).astype(dtype)
    limits = np.iinfo(dtype)
    low, high = max(limits.min, -(reach or 2**64)), min(limits.max, reach or 2**64)
    values = np.asarray(m.rng.integers(low, high, shape, dtype, endpoint=True))
    values[m.rng.random(shape) < 0.1] = m.pick(low, high)
    return values


def typed(m, shape, dtype, reach=None):
    """Return an input of this dtype, which may reach its reader as a transposed view."""
    order = m.pick(np.arange(len(shape)), m.rng.permutation(len(shape)))
    x = m.given(numbers(m, tuple(shape[axis] for axis in order), dtype, reach))
    return m.net.add(layers.Transpose(tuple(np.argsort(order).tolist())), x)


def indices(m, shape, limits):
    values = m.rng.integers(-np.asarray(limits), limits, shape)
    return m.given(values.astype(m.pick("int32", "int64", "int16")))


def any_filters(m, x, shape):
    """Return weights and a bias that are constant or, for floats, perhaps computed."""
    filters = m.filters(x, shape)
    is_constant = m.quantized or m.pick(True, False)
    return filters if is_constant else [t and m.given(t.value) for t in filters]
