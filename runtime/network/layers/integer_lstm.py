"""This layer is the LSTM of fully quantized models.

It rounds and saturates inside each time step, so it does not mean dequantize, compute, quantize, as
other layers on quantized tensors do.
"""

from dataclasses import KW_ONLY
from math import frexp

from ..errors import require
from ..graph import Tensor
from ..layer import with_parameters
from ..quantization import DType, Quantization
from ..types import FLOAT32
from .recurrent import Lstm


@with_parameters
class IntegerLstm(Lstm):
    """This is an Lstm in fixed point, with 8-bit data and a 16-bit cell. Its gates saturate.

    The weights are symmetric, and each bias has the scale of the accumulator that it is added to.
    """

    _: KW_ONLY
    # These are the scales of the gates' 16-bit pre-activations.
    gate_scales: tuple[float, ...]
    # This quantizes the 8-bit hidden state before its projection.
    hidden: Quantization

    def dtype(self, x: Tensor, *rest: Tensor | None) -> list[DType]:
        weights, recurrent, _, hidden, _, cell, peepholes, norms, projection, _ = rest
        optional = filter(None, (peepholes, norms, projection))
        require(
            all(t and t.quantization for t in (x, weights, recurrent, hidden, cell, *optional)),
            "its input, weights and states must all be quantized",
        )
        states = [t.quantization for t in (x, hidden, cell) if t and t.quantization]
        require(all(state.per_tensor for state in states), "a state needs a single scale")
        fraction, exponent = frexp(states[2].scale)
        require(
            abs(2 * fraction - round(2 * fraction)) < 1e-3 and -15 <= exponent <= -8,
            "the cell's scale must be a power of two from 2^-15 to 2^-9",
        )
        return [FLOAT32] * 3
