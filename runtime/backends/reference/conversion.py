"""These workloads change a tensor's dtype or its quantization."""

import numpy as np

from ...network import STRING, Array, DType, Layer, LayerError, layers
from ...network.allocation import check_array
from ...network.layers.conversion import Bitcast, DynamicQuantize, PowerRounding
from .registry import is_narrow_float, workload
from .reshaping import output_shape

# float8_e8m0fnu holds the exponents from minus this to this.
_LARGEST_EXPONENT = 127
_BYTES_A_STRING = 64


@workload(layers.Quantize, layers.Dequantize)
def convert(layer: Layer, x: Array) -> Array:
    """Return the real values as they are, since the registry's wrapper does the conversion."""
    return x


@workload(layers.Reinterpret, stored=True)
def reinterpret(layer: Layer, x: Array) -> Array:
    return x


@workload(layers.Cast)
def cast(layer: layers.Cast, x: Array) -> Array:
    to = layer.to
    if to == STRING:
        check_array((x.size, _BYTES_A_STRING), np.uint8, "the numbers as text")
        return np.array([_to_text(number) for number in x.ravel()], STRING).reshape(x.shape)
    if x.dtype == STRING:
        x = _from_text(x, to)
    if is_narrow_float(to) and to.itemsize == 1:
        return _to_small_float(layer, x.astype(np.float32))
    if to.kind == "V" and not is_narrow_float(to):
        x = x.astype(np.int64)
    return x.astype(to)


def _to_text(number: np.generic) -> str:
    text = str(int(number)) if isinstance(number, np.bool_) else str(number)
    return {"nan": "NaN", "inf": "INF", "-inf": "-INF"}.get(text, text)


def _from_text(x: Array, to: DType) -> Array:
    """Parse strings as numbers. Integers skip float64, which would round the large ones."""
    try:
        if to.kind in "iu" and all(text.lstrip("+-").isdigit() for text in x.flat):
            return np.array([int(text) % 2**64 for text in x.flat], np.uint64).reshape(x.shape)
        return x.astype(np.float64)
    except ValueError as error:
        raise LayerError(str(error)) from None


def _to_small_float(layer: layers.Cast, x: Array) -> Array:
    import ml_dtypes  # It is slow to import, and rarely needed.

    limits = ml_dtypes.finfo(layer.to)
    if not limits.nmant:
        fraction, exponent = np.frexp(np.abs(x))
        threshold = {PowerRounding.UP: np.nextafter(0.5, 1), PowerRounding.NEAREST: 0.75}
        exponent = exponent - (fraction.astype(np.float64) < threshold.get(layer.rounding, 1))
        powers = np.where(np.isfinite(x) & (x != 0), np.ldexp(1.0, exponent), np.abs(x))
        inside = np.clip(powers, 2.0**-_LARGEST_EXPONENT, 2.0**_LARGEST_EXPONENT)
        x = inside if layer.saturate else np.where(inside == powers, powers, np.nan)
    elif layer.saturate:
        x = np.clip(x, float(limits.min), float(limits.max))
    return x.astype(layer.to)


@workload(Bitcast, stored=True)
def bitcast(layer: Bitcast, x: Array) -> Array:
    return np.ascontiguousarray(x).ravel().view(layer.to).reshape(output_shape(layer, x))


@workload(DynamicQuantize)
def dynamic_quantize(layer: DynamicQuantize, x: Array) -> tuple[Array, ...]:
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.float32(1) if high == low else (high - low) / np.float32(255)
    zero_point = np.rint(np.clip(-low / scale, 0, 255))
    return np.clip(np.rint(x / scale) + zero_point, 0, 255), np.asarray(scale), zero_point
