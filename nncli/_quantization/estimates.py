"""Estimates what each mode of each layer costs in loss, bytes and time.

Times come from a fixed model of a processor and never from a clock, so the same inputs give the
same file on a busy machine too. Only their ratios matter.
"""

from typing import NamedTuple

import numpy as np

from ..runtime.network import Array
from .calibration import Calibrated
from .graph import EditableGraph, Mode, WeightedLayer, WeightUse
from .noise import relative_noise
from .rounding import grid_of
from .sensitivity import Sensitivity

MODES = list(Mode)


class _Speed(NamedTuple):
    """A speed has multiply-adds a nanosecond, and the nanoseconds that an element takes."""

    dense: float
    depthwise: float
    per_input: float
    per_output: float


_FLOAT_SPEED = _Speed(45, 8, 0, 0.15)
_SPEEDS = {
    Mode.STATIC_8: _Speed(150, 10, 0, 0.15),
    Mode.DYNAMIC_8: _Speed(150, 10, 0.3, 0.2),
    Mode.ROWS_8: _Speed(150, 10, 0.7, 0.3),
    Mode.STATIC_16: _Speed(40, 5, 0, 0.4),
    Mode.BLOCKS_4: _Speed(90, 8, 0.3, 0.15),
    Mode.BLOCKS_8: _Speed(60, 8, 0.3, 0.15),
}
# These are nanoseconds: to read a byte of weights, to convert an element between floats and
# integers, and to start any layer.
_PER_BYTE, _PER_CONVERSION, _PER_LAYER = 0.04, 0.4, 300
# Attention, normalization and activations take about this long for each result of a matmul.
_AFTER_A_MATMUL = 1.5
# A file may keep a scale and a zero point for each channel, beside the weights and the bias.
_BYTES_A_CHANNEL = 8


class Estimates(NamedTuple):
    """Estimates are arrays of [layers, modes], in which a mode that a layer lacks is infinite."""

    loss: Array
    size: Array
    time: Array
    # A static layer adds this loss if it has to quantize its input itself.
    entry_loss: Array
    # These are by layer: the time to convert its input, and whether integers can reach it.
    conversion_time: Array
    is_linked: Array


def estimate(graph: EditableGraph, found: Calibrated, is_decoder: bool) -> Estimates:
    shape = len(graph.layers), len(MODES)
    loss, size, time, entry_loss = np.full(shape, np.inf), *np.zeros((3, *shape))
    rounding = _rounding_losses(found)
    for row, layer in enumerate(graph.layers):
        for mode, (own, entry) in _losses(graph, layer, found).items():
            at = row, MODES.index(mode)
            loss[at] = own + rounding.get(layer, 0) * (mode is Mode.STATIC_8)
            entry_loss[at], size[at] = entry, _size(graph, layer, mode)
            time[at] = sum(
                _time(x, mode, size[at], found, is_decoder) for x in (layer, *layer.twins)
            )
    written = {name for operator in found.operators for name in operator.outputs}
    conversions = [found.size_of(layer.input) * _PER_CONVERSION for layer in graph.layers]
    is_linked = [layer.input in written for layer in graph.layers]
    return Estimates(loss, size, time, entry_loss, np.array(conversions), np.array(is_linked))


def _size(graph: EditableGraph, layer: WeightedLayer, mode: Mode) -> float:
    count = int(layer.filters.size)
    if mode is Mode.FLOAT:
        return layer.filters.nbytes
    if mode.has_blocks:
        return count * (
            (0.5 if mode is Mode.BLOCKS_4 else 1) + graph.block_scale_bytes / layer.block
        )
    return count + layer.shape[0] * _BYTES_A_CHANNEL


def _time(
    layer: WeightedLayer, mode: Mode, size: float, found: Calibrated, is_decoder: bool
) -> float:
    """Return the time of a run, or for a language model that of one new token."""
    if not layer.input:
        return _PER_LAYER
    # A runtime expands weights that have no kernel of their own when it loads the model.
    read = size if mode in _SPEEDS else 4 * layer.filters.size
    if is_decoder:
        return _PER_LAYER + read * _PER_BYTE
    speed = _SPEEDS.get(mode, _FLOAT_SPEED)
    work = found.multiply_adds(layer) / (speed.depthwise if layer.is_depthwise else speed.dense)
    moving = found.size_of(layer.input) * speed.per_input
    after = _AFTER_A_MATMUL * (layer.use is WeightUse.MATMUL)
    moving += found.size_of(layer.output) * (speed.per_output + after)
    return _PER_LAYER + max(work, read * _PER_BYTE * bool(work)) + moving


def _rounding_losses(found: Calibrated) -> dict[WeightedLayer, float]:
    """Return the loss from rounding each layer's output, and those of the operators after it."""
    losses: dict[WeightedLayer, float] = {}
    sources: dict[str, tuple[int, WeightedLayer]] = {}
    for position, operator in enumerate(found.operators):
        earlier = [sources[name] for name in operator.data if name in sources]
        if layer := operator.layer or (max(earlier, key=lambda x: x[0])[1] if earlier else None):
            sources |= dict.fromkeys(operator.outputs, (position, layer))
            if measured := found.sensitivities.get(operator.outputs[0]):
                losses[layer] = losses.get(layer, 0) + measured.loss
    return losses


def _losses(
    graph: EditableGraph, layer: WeightedLayer, found: Calibrated
) -> dict[Mode, tuple[float, float]]:
    """Return each mode's loss within the layer, and that from quantizing its input statically."""
    measured = found.sensitivities.get(str(layer.output), Sensitivity(0, 0))
    model = found.noise.of(layer) if layer in found.statistics.moments and measured.loss else None
    unmodelled = [*layer.twins, *[layer] * (model is None)]
    # The loss is this many times the relative noise of weights whose input is not known.
    exposure = sum(_exposure(one, found) for one in unmodelled)
    losses = {}
    for mode in layer.modes:
        grid, noise, entry = grid_of(graph, layer, mode), 0.0, 0.0
        if model and mode is not Mode.FLOAT:
            gains = found.input_gains.get(layer) if mode.is_dynamic else None
            gains = found.tensor_gains.get(str(layer.input)) if mode.activation_bits else gains
            values = gains.values if gains else None
            noise = model.of_weights(grid, values)
            if mode.is_dynamic:
                noise += model.of_input(model.dynamic_step(mode, values), values)
            elif mode is Mode.STATIC_8:
                step = found.ranges[str(layer.input)].encoding(8).quantization.scale
                entry = model.of_input(float(step), values)
        other = exposure * relative_noise(layer, grid) if exposure and mode is not Mode.FLOAT else 0
        losses[mode] = measured.per_noise * noise + other, measured.per_noise * entry
    return losses


def _exposure(layer: WeightedLayer, found: Calibrated) -> float:
    """Return the loss that an error as strong as the layer's whole output would cause."""
    if layer.output is None or layer.output not in found.sensitivities:
        return 1
    return (
        found.sensitivities[layer.output].per_noise * found.statistics.tensors[layer.output].power
    )
