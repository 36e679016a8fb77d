"""Predicts how much rounding will add to a layer's output, without rounding anything.

Rounding to a step is taken for uniform noise, whose variance is a twelfth of the step squared. Each
result is the mean square of the error in one element of the output.
"""

from functools import cached_property

import numpy as np

from ..runtime.network import Array
from .graph import Mode, WeightedLayer
from .rounding import Grid, factorize, widest_scales
from .statistics import InputMoments

# A weight's error is the same at every position of an image, so later windows add it up where they
# would average independent noise away.
_COHERENCE = 3


class NoiseModel:
    """A noise model holds a copy of one layer's weights, and so should not be kept."""

    def __init__(self, layer: WeightedLayer, moments: InputMoments, pivots: Array) -> None:
        self._layer, self._moments, self._pivots = layer, moments, pivots
        self.weights = layer.by_group(layer.matrix())

    def _along_k(self, gains: Array | None) -> Array:
        return np.ones_like(self._pivots) if gains is None else self._layer.along_k(gains)

    @cached_property
    def _column_powers(self) -> Array:
        return np.asarray(np.einsum("grk,grk->gk", self.weights, self.weights), float)

    def of_weights(self, grid: Grid, gains: Array | None = None) -> float:
        factors = self._along_k(gains)
        steps = widest_scales(self.weights / factors[:, None], grid).astype(float)
        costs = (self._pivots * factors**2).reshape(len(steps), steps.shape[2], -1).sum(2)
        coherence = _COHERENCE if self._layer.window else 1
        return float((steps**2 * costs[:, None]).sum(2).mean() / 12 * coherence)

    def of_input(self, step: float, gains: Array | None = None) -> float:
        """Return the error of rounding the input, in which zeros stay exact."""
        steps, moments = step / self._along_k(gains).astype(float), self._moments
        # A weak channel cannot lose more than it holds.
        noise = np.minimum(steps**2 / 12 * moments.densities, moments.powers)
        return float((noise * self._column_powers).sum() / self._layer.shape[0])

    def output_deviations(self) -> Array:
        """Return the standard deviation of each output channel, before any clamp."""
        moments = self._moments
        parts = moments.in_parts(self.weights)
        variances = moments.whole(parts @ moments.hessian(is_centred=True) * parts).sum(2)
        return np.asarray(np.sqrt(np.abs(variances)).ravel())

    def dynamic_step(self, mode: Mode, gains: Array | None = None) -> float:
        """Return the root mean square of the steps that dynamic quantization will choose."""
        moments, factors = self._moments, 1 if gains is None else gains
        if mode is Mode.ROWS_8:
            spans = 2 * np.abs(np.concatenate(moments.some_rows) * factors).max(1)
        else:
            spans = np.ptp(np.array(moments.extremes) * factors, (1, 2))
        return float(np.sqrt(np.mean(spans.astype(float) ** 2)) / 255)


class NoiseModels:
    """Noise models are made on demand, and each Hessian is factorized only once for them."""

    def __init__(self, moments: dict[WeightedLayer, InputMoments]) -> None:
        self._moments = moments
        self._pivots: dict[tuple[InputMoments, bool, bool], Array] = {}

    def of(self, layer: WeightedLayer) -> NoiseModel:
        moments = self._moments[layer]
        key = moments, layer.bias is None, not layer.twins
        if key not in self._pivots:
            self._pivots[key] = factorize(layer, moments, None).pivots
        return NoiseModel(layer, moments, self._pivots[key])


def relative_noise(layer: WeightedLayer, grid: Grid) -> float:
    """Return the power of the weights' rounding error, as a share of the weights' own."""
    matrix = layer.matrix()
    noise = np.mean(widest_scales(matrix, grid).astype(float) ** 2) / 12
    return float(noise * matrix.size / (float(np.vdot(matrix, matrix)) or 1))
