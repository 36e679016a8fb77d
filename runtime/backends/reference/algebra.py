"""These workloads compute the rarer linear algebra and Fourier transforms with NumPy's routines."""

from collections.abc import Sequence
from math import prod

import numpy as np

from ...network import Array
from ...network.allocation import check_array
from ...network.layers.algebra import Determinant, Dft, Einsum, Inverse
from .registry import workload


@workload(Einsum)
def einsum(layer: Einsum, *inputs: Array) -> Array:
    equation = f"{','.join(layer.terms)}->{layer.result}"
    if len(inputs) < 3:
        return np.asarray(np.einsum(equation, *inputs, optimize=True))
    # To save memory NumPy would take many operands in one step, which can last for years.
    path = np.einsum_path(equation, *inputs, optimize=("greedy", 2**62))[0]
    _check_steps(layer, inputs, path[1:])
    return np.asarray(np.einsum(equation, *inputs, optimize=path))


def _check_steps(layer: Einsum, inputs: Sequence[Array], steps: list[tuple[int, ...]]) -> None:
    """Check each intermediate result of a contraction path against the limits."""
    sizes: dict[str, int] = {}
    for term, x in zip(layer.terms, inputs, strict=True):
        sizes.update((k, max(n, sizes.get(k, 1))) for k, n in zip(term, x.shape, strict=True))
    terms = list(layer.terms)
    for step in steps:
        letters = set("".join(terms.pop(at) for at in sorted(step, reverse=True)))
        kept = letters.intersection("".join(terms) + layer.result)
        spanned = kept if len(step) < 3 else letters
        check_array([prod(map(sizes.__getitem__, spanned))], inputs[0].dtype, "a step of an Einsum")
        terms.append("".join(kept))


@workload(Determinant)
def determinant(layer: Determinant, x: Array) -> Array:
    return np.asarray(np.linalg.det(x))


@workload(Inverse)
def inverse(layer: Inverse, x: Array) -> Array:
    singular = np.linalg.slogdet(x).sign[..., None, None] == 0
    return np.where(singular, np.nan, np.linalg.inv(np.where(singular, np.eye(x.shape[-1]), x)))


@workload(Dft)
def dft(layer: Dft, x: Array, length: Array | None = None) -> Array:
    axis, size = layer.axis % x.ndim, None if length is None else length.item()
    wide = x.astype(np.float64)
    signal = wide[..., 0] + 1j * wide[..., 1] if x.shape[-1] == 2 else wide[..., 0]
    if layer.inverse and layer.one_sided:
        return np.fft.irfft(signal, size, axis)[..., None]
    if layer.inverse:
        spectrum = np.fft.ifft(signal, size, axis)
    else:
        spectrum = _forward_dft(signal, size, axis, layer.one_sided)
        norm = np.abs(wide[(slice(None),) * axis + (slice(size),)]).sum(-1).sum(axis, keepdims=True)
        direction = np.where(spectrum == 0, 1, 1j)
        is_on_cut = (spectrum.imag == 0) & (spectrum.real <= 0)
        spectrum = np.where(is_on_cut, spectrum + direction * norm * 2.0**-53, spectrum)
    return np.stack([spectrum.real, spectrum.imag], -1)


def _forward_dft(signal: Array, size: int | None, axis: int, one_sided: bool) -> Array:
    if one_sided and signal.dtype.kind == "f":
        return np.fft.rfft(signal, size, axis)
    spectrum = np.fft.fft(signal, size, axis)
    return spectrum.take(np.arange(spectrum.shape[axis] // 2 + 1), axis) if one_sided else spectrum
