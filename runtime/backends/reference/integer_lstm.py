"""This workload computes an integer LSTM in fixed point, as LiteRT or TFLite Micro does.

A rounding error is fed back at every time step, so each rounding and saturation follows theirs.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ...network import Array, Node, Quantization
from ...network.layers.integer_lstm import IntegerLstm
from ...options import Options, Rounding
from . import fixed_point, micro_tables
from .fixed_point import QuantizedMultiplier, divide, saturate, shift_right
from .matrix import product
from .registry import specialization

_INPUT, _FORGET, _CELL, _OUTPUT = range(4)
_GATE_INTEGER_BITS = 3
_INT16_MAX = 2**15 - 1
_MICRO_GATE_SCALE = float(np.float32(3.051757e-5))  # This is 2**-15, as TFLite Micro rounds it.


@cache
def _table(function: Callable[[Array, int, int], Array], integer_bits: int) -> Array:
    """Tabulate a function for every int16 value. Negative values index from the end."""
    return function(np.arange(2**16).astype(np.int16).astype(np.int64), integer_bits, 16)


def _layer_norm(x: Array, weights: Array, bias: Array, scale: Array) -> Array:
    units = x.shape[1]
    mean = divide(x.sum(1, keepdims=True) * 1024, units)
    variance = divide((x * x).sum(1, keepdims=True) * (2**20 // units) - mean * mean, 2**20)
    variance = np.where(variance < 1, max(1, int(10000 * scale)), variance)
    normalized = fixed_point.inverse_root(variance).apply(1024 * x - mean)
    weighted = shift_right(normalized * weights + bias, 10)
    return saturate(QuantizedMultiplier.of(scale * 2**12).apply(weighted), 16)


class Cell:
    """A cell has the multipliers of one node. Calling it runs a sequence."""

    # The recurrent matmul saturates at this width before it is added to a gate's pre-activation.
    _recurrent_bits = 32

    def __init__(self, node: Node, layer: IntegerLstm) -> None:
        self._layer, self._outputs = layer, node.operands[2].static_size(-1)
        inputs = _quantizations(node)
        x, weights, recurrent, _, hidden, _, cell, peepholes, norms, projection, _ = inputs
        self._x_zero, self._hidden_zero = x.zero_point, hidden.zero_point
        gate_scales = np.array(layer.gate_scales, np.float32)
        by_row = np.repeat(gate_scales, node.operands[1].static_size(0) // 4)
        self.from_x = QuantizedMultiplier.of(weights.scale * x.scale / by_row)
        self.from_hidden = QuantizedMultiplier.of(recurrent.scale * hidden.scale / by_row)
        self.cell_exponent = round(float(np.log2(cell.scale)))
        peeping = peepholes.scale * 2.0**self.cell_exponent / np.delete(gate_scales, _CELL)
        self.from_cell = list(map(QuantizedMultiplier.of, peeping))
        self.norm_scales = np.resize(norms.scale, 4)
        self.to_hidden = QuantizedMultiplier.of(np.float32(2**-30 / float(layer.hidden.scale)))
        # Before a projection, LiteRT negates this zero point, which moves where values saturate.
        self.inner_zero = layer.hidden.zero_point * (-1 if node.input(9) else 1)
        self.projected = QuantizedMultiplier.of(
            projection.scale * layer.hidden.scale / hidden.scale
        )
        self.cell_limit = _limit(layer.cell_clip, cell, 16)
        self.output_limit = _limit(layer.projection_clip, hidden, 8)

    def tables(self) -> list[Array]:
        """Return the lookup tables of the gates' sigmoid and tanh, and of the cell's tanh."""
        gates = [_table(f, _GATE_INTEGER_BITS) for f in (fixed_point.sigmoid, fixed_point.tanh)]
        return [*gates, _table(fixed_point.tanh, 15 + self.cell_exponent)]

    def __call__(self, *arrays: Array | None) -> tuple[Array, ...]:
        wide: list[Any] = [None if array is None else array.astype(np.int64) for array in arrays]
        x, weights, recurrent, bias, hidden, _, cell, peepholes, norms, *projection = wide
        bias = np.zeros(len(weights), np.int64) if bias is None else bias
        from_x = product(x - self._x_zero, weights.T) + (bias if norms is None else 0)
        from_x = saturate(self.from_x.apply(from_x), 16)
        sequence = np.empty((len(x), *hidden.shape), np.int8)
        for time in reversed(range(len(x))) if self._layer.reverse else range(len(x)):
            from_hidden = self.from_hidden.apply(product(hidden - self._hidden_zero, recurrent.T))
            sums = saturate(from_x[time] + saturate(from_hidden, self._recurrent_bits), 16)
            hidden, cell = self._step(np.split(sums, 4, 1), cell, peepholes, norms, bias)
            sequence[time] = hidden = self._project(hidden, *projection)
        return sequence, hidden.astype(np.int8), cell.astype(np.int16)

    def _step(
        self,
        sums: list[Array],
        cell: Array,
        peepholes: Array | None,
        norms: Array | None,
        bias: Array,
    ) -> tuple[Array, Array]:
        def gate(index: int, seen: Array) -> Array:
            total, peephole = sums[index], min(index, 2)
            if peepholes is not None and index != _CELL:
                peeped = self._peeped(seen, peepholes[peephole])
                total = saturate(total + self.from_cell[peephole].apply(peeped), 16)
            if norms is not None:
                shift = bias.reshape(4, -1)[index]
                total = _layer_norm(total, norms[index], shift, self.norm_scales[index])
            function = fixed_point.tanh if index == _CELL else fixed_point.sigmoid
            return np.asarray(_table(function, _GATE_INTEGER_BITS)[total])

        forget = gate(_FORGET, cell)
        input_gate = _INT16_MAX - forget if self._layer.coupled else gate(_INPUT, cell)
        added = shift_right(input_gate * gate(_CELL, cell), 30 + self.cell_exponent)
        cell = saturate(shift_right(forget * cell, 15) + added, 16)
        cell = cell.clip(-self.cell_limit, self.cell_limit)
        squashed = _table(fixed_point.tanh, 15 + self.cell_exponent)[cell]
        hidden = self.to_hidden.apply(gate(_OUTPUT, cell) * squashed) + self.inner_zero
        return saturate(hidden, 8), cell

    def _peeped(self, cell: Array, weights: Array) -> Array:
        """Multiply the cell state by its peephole weights, as LiteRT does.

        It takes a row to be as long as the output, even after a narrower projection.
        """
        width = min(self._outputs, cell.shape[1])
        products = np.zeros_like(cell.ravel())
        count = len(cell) * width
        products[:count] = cell.ravel()[:count] * np.tile(weights[:width], len(cell))
        return products.reshape(cell.shape)

    def _project(self, hidden: Array, weights: Array | None, bias: Array | None) -> Array:
        if weights is None:
            return hidden
        total = product(hidden - self.inner_zero, weights.T)
        stored = self.projected.apply(total if bias is None else total + bias) + self._hidden_zero
        return saturate(stored, 8).clip(-self.output_limit, self.output_limit)


class _MicroCell(Cell):
    """TFLite Micro builds a plain cell from its general 16-bit kernels."""

    _recurrent_bits = 16

    def __init__(self, node: Node, layer: IntegerLstm) -> None:
        super().__init__(node, layer)
        x, weights, recurrent, _, hidden, _, cell, *_ = _quantizations(node)
        self.from_x, self.from_hidden = (
            QuantizedMultiplier.of(
                (matrix.scale * source.scale).astype(np.float64) / layer.gate_scales[0]
            )
            for matrix, source in ((weights, x), (recurrent, hidden))
        )
        self._cell_scale = 2.0**self.cell_exponent
        self._kept = QuantizedMultiplier.of(_MICRO_GATE_SCALE)
        self._added = QuantizedMultiplier.of(_MICRO_GATE_SCALE**2 / float(cell.scale))
        self.to_hidden = QuantizedMultiplier.of(_MICRO_GATE_SCALE**2 / float(hidden.scale))

    def _step(self, sums: list[Array], cell: Array, *_: Array | None) -> tuple[Array, Array]:
        scale = self._layer.gate_scales[0]
        input_gate, forget, output_gate = (
            micro_tables.sigmoid(sums[at], scale) for at in (_INPUT, _FORGET, _OUTPUT)
        )
        added = saturate(self._added.apply(input_gate * micro_tables.tanh(sums[_CELL], scale)), 16)
        cell = saturate(self._kept.apply(forget * cell) + added, 16)
        cell = cell.clip(-self.cell_limit, self.cell_limit)
        hidden = self.to_hidden.apply(output_gate * micro_tables.tanh(cell, self._cell_scale))
        return saturate(hidden + self._hidden_zero, 8), cell


def _quantizations(node: Node) -> list[Quantization]:
    absent = Quantization.of(1)
    return [(tensor and tensor.quantization) or absent for tensor in node.inputs]


def _limit(clip: float, quantization: Quantization, bits: int) -> int:
    """Return the largest stored integer that a clip leaves. A clip below one step is no clip."""
    unclipped: int = 1 << bits
    if clip == np.inf:
        return unclipped
    return int(saturate(np.float32(clip) / quantization.scale, bits)) or unclipped


@specialization(IntegerLstm)
def integer_lstm(node: Node, options: Options) -> Callable[..., tuple[Array, ...]]:
    assert isinstance(node.layer, IntegerLstm)
    plain = not (node.layer.coupled or any(node.inputs[7:]))
    micro = plain and options.rounding is Rounding.TFLITE_MICRO
    return (_MicroCell if micro else Cell)(node, node.layer)
