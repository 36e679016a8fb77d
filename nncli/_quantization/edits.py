"""Works out the numbers that a choice of modes needs, for a format's writer to put in the file."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._writing.progress import with_progress
from ..runtime.network import Array, Encoding
from .calibration import Calibrated
from .equalization import Gains
from .graph import EditableGraph, FileOperator, Mode, WeightedLayer
from .ranges import TensorRange
from .rounding import Grid, Rounded, grid_of, round_weights

# A bias may fill this much of an int32 accumulator.
_LARGEST_BIAS = 2.0**30
# Kernels refuse to requantize by much less than this factor.
_SMALLEST_MULTIPLIER = 2.0**-30


class NewWeights(NamedTuple):
    """New weights are a matrix of [output channels, K], which has no scales if it stays float."""

    mode: Mode
    values: Array
    scales: Array | None
    bias: Array | None
    # A dynamic layer first multiplies each channel of its input by these.
    input_gains: Array | None = None

    def stored_bias(self, x: Encoding) -> tuple[Array, Array]:
        """Return a static layer's bias as integers, and their scales."""
        assert self.scales is not None and self.bias is not None
        scales = self.scales[:, 0] * x.quantization.scale
        dtype = np.int32 if x.dtype.itemsize == 1 else np.int64
        return np.rint(self.bias.astype(float) / scales).astype(dtype), scales


@dataclass
class Edits:
    """Edits have new weights for the layers that change, and the operators that use integers."""

    weights: dict[WeightedLayer, NewWeights]
    bits: dict[FileOperator, int]
    ranges: Mapping[str, TensorRange]
    # The model's inputs and outputs become integers too.
    quantizes_ports: bool
    # These tensors have gains. Their names must say so, or `compare` would take that for damage.
    equalized: Collection[str]

    def encoding(self, name: str, operator: FileOperator) -> Encoding:
        """Return the encoding in which an integer operator reads or writes a tensor."""
        is_shared = operator.form and operator.form.shares_range
        return self.ranges[operator.outputs[0] if is_shared else name].encoding(self.bits[operator])


class Editor:
    """An editor remembers the weights that it has rounded, since most choices share them."""

    def __init__(self, graph: EditableGraph, found: Calibrated, everywhere: bool) -> None:
        self._graph, self._found, self._everywhere = graph, found, everywhere
        self._rounded: dict[tuple[WeightedLayer, Grid, bool], tuple[Rounded, Array | None]] = {}

    def edits(self, modes: Mapping[WeightedLayer, Mode]) -> Edits:
        found, bits = self._found, self._graph.integer_operators(modes, self._everywhere)
        rounded = {name for operator in bits for name in operator.data + operator.outputs}
        rounded.update(str(layer.input) for layer, mode in modes.items() if mode.rounds_input)
        # A group of tensors has its gains only if one of them is rounded.
        groups = {gains.group for name, gains in found.tensor_gains.items() if name in rounded}
        applied = {name: x for name, x in found.tensor_gains.items() if x.group in groups}
        edits = Edits({}, bits, found.ranges, self._everywhere, applied)
        for layer, mode in with_progress(modes.items(), len(modes), "Rounding weights"):
            before, after = applied.get(str(layer.input)), applied.get(str(layer.output))
            if mode is Mode.FLOAT and not (before or after):
                continue
            new = self._new_weights(layer, mode, before)
            new = _with_output_gains(new, after.values) if after else new
            edits.weights[layer] = self._fitted(layer, new) if mode.activation_bits else new
            edits.weights |= {twin: new._replace(bias=twin.bias) for twin in layer.twins}
        return edits

    def _new_weights(self, layer: WeightedLayer, mode: Mode, applied: Gains | None) -> NewWeights:
        gains = applied or (self._found.input_gains.get(layer) if mode.is_dynamic else None)
        values = gains.values if gains else None
        if mode is Mode.FLOAT:
            return NewWeights(mode, layer.matrix(values), None, layer.bias)
        grid = grid_of(self._graph, layer, mode)
        if (key := (layer, grid, gains is None)) not in self._rounded:
            self._rounded[key] = self._round(layer, grid, values)
        rounded, bias = self._rounded[key]
        return NewWeights(mode, *rounded, bias, None if applied else values)

    def _round(
        self, layer: WeightedLayer, grid: Grid, gains: Array | None
    ) -> tuple[Rounded, Array | None]:
        """Return the rounded weights, and a bias that makes up for their mean error."""
        moments = self._found.statistics.moments.get(layer)
        rounded = round_weights(layer, grid, moments, gains)
        if moments is None or layer.bias is None:
            return rounded, layer.bias
        means = moments.means * (1 if gains is None else layer.along_k(gains))
        errors = layer.by_group(layer.matrix(gains) - rounded.real())
        return rounded, layer.bias + (errors @ means[..., None]).ravel()

    def _fitted(self, layer: WeightedLayer, new: NewWeights) -> NewWeights:
        """Widen the scale of a nearly dead channel until integer kernels can take it."""
        assert new.scales is not None and new.bias is not None
        x, y = (
            self._found.ranges[str(name)].encoding(new.mode.activation_bits).quantization.scale
            for name in (layer.input, layer.output)
        )
        least = np.maximum(np.abs(new.bias) / _LARGEST_BIAS, y * _SMALLEST_MULTIPLIER) / x
        scales = np.maximum(new.scales, least[:, None]).astype(np.float32)
        if np.array_equal(scales, new.scales):
            return new
        values = np.rint(new.values * (new.scales / scales)).astype(np.int8)
        return new._replace(values=values, scales=scales)


def _with_output_gains(new: NewWeights, gains: Array) -> NewWeights:
    bias = None if new.bias is None else new.bias * gains
    if new.scales is None:
        return new._replace(values=new.values * gains[:, None], bias=bias)
    return new._replace(scales=new.scales * gains[:, None], bias=bias)
