"""These layers run an RNN, GRU or LSTM cell over a whole sequence, in one direction.

Sequences are time-major: [steps, batch, features]. The weights of all gates are stacked, so that
one matmul serves them all.
"""

from collections.abc import Sequence
from math import inf

from ..errors import require
from ..graph import Tensor
from ..layer import Layer, with_parameters
from ..quantization import DType
from ..shapes import Dim, Shape, fits, product
from .convolution import with_rank
from .elementwise import Function, Unary

SIGMOID, TANH = Unary(Function.SIGMOID), Unary(Function.TANH)


@with_parameters
class Recurrent(Layer):
    """A recurrent layer takes these inputs, which are optional from the bias on.

    They are x, weights [gates * units, features], recurrent weights [gates * units, outputs], bias
    [gates * units], the first hidden state [batch, outputs], and each sequence's length. It gives
    every step's hidden state (zeros past a sequence's length), then the last states.
    """

    reverse: bool = False
    # This bounds each gate's pre-activation.
    gate_clip: float = inf

    @property
    def gates(self) -> int:
        return 1

    def dtype(self, x: Tensor, *_: Tensor | None) -> list[DType]:
        return [x.real_dtype] * 2

    def shape(
        self, x: Tensor, weights: Tensor, recurrent: Tensor, *rest: Tensor | None
    ) -> list[Shape]:
        x, weights, recurrent = with_rank(x, 3), with_rank(weights, 2), with_rank(recurrent, 2)
        require(x.rank == 3 and weights.rank == recurrent.rank == 2, "an input has the wrong rank")
        steps, batch, features = x.shape
        rows, outputs = recurrent.shape
        bias, hidden, lengths = (*rest, None, None, None)[:3]
        expect(weights, (rows, features), "weights")
        expect(recurrent, (rows // self.gates * self.gates, outputs), "recurrent weights")
        expect(bias, (rows,), "bias")
        expect(hidden, (batch, outputs), "hidden state")
        expect(lengths, (batch,), "lengths")
        return [(steps, batch, outputs), (batch, outputs)]

    def macs(self, inputs: Sequence[Tensor], output: Shape) -> Dim:
        return product(output[:2]) * (product(inputs[1].shape) + product(inputs[2].shape))


def expect(tensor: Tensor | None, shape: Shape, role: str) -> None:
    """Require this shape of an input, unless it is omitted. `role` names it in the message."""
    if tensor is not None and not fits(shape, tensor.info.shape):
        require(False, f"the {role} should be {list(shape)}, not {list(tensor.shape)}")


@with_parameters
class Rnn(Recurrent):
    activation: Unary = TANH

    def shape(
        self, x: Tensor, weights: Tensor, recurrent: Tensor, *rest: Tensor | None
    ) -> list[Shape]:
        shapes = super().shape(x, weights, recurrent, *rest)
        expect(recurrent, recurrent.shape[:1] * 2, "recurrent weights")
        return shapes


@with_parameters
class Gru(Recurrent):
    """A GRU has its gates in the order update, reset, candidate.

    A seventh input is the candidate's recurrent bias [units]. With `reset_after`, the reset gate
    scales the sum of the recurrent matmul and that bias. Otherwise it scales the hidden state
    before the matmul.
    """

    reset_after: bool = False
    activations: tuple[Unary, Unary] = (SIGMOID, TANH)

    @property
    def gates(self) -> int:
        return 3

    def shape(
        self, x: Tensor, weights: Tensor, recurrent: Tensor, *rest: Tensor | None
    ) -> list[Shape]:
        shapes = super().shape(x, weights, recurrent, *rest)
        units = recurrent.shape[0] // 3
        expect(recurrent, (recurrent.shape[0], units), "recurrent weights")
        expect(rest[3] if rest[3:] else None, (units,), "candidate's bias")
        return shapes


@with_parameters
class Lstm(Recurrent):
    """An LSTM has its gates in the order input, forget, cell, output. Its last output is the cell.

    Its further optional inputs are the first cell state [batch, units], peepholes [3, units] for
    the input, forget and output gates, layer-norm scales [4, units] (the bias then applies after
    the norm), projection weights [outputs, units], and the projection's bias.
    """

    # With this (CIFG), the input gate is one minus the forget gate, and its weights are ignored.
    coupled: bool = False
    cell_clip: float = inf
    projection_clip: float = inf
    activations: tuple[Unary, Unary, Unary] = (SIGMOID, TANH, TANH)

    @property
    def gates(self) -> int:
        return 4

    def dtype(self, x: Tensor, *_: Tensor | None) -> list[DType]:
        return [x.real_dtype] * 3

    def shape(
        self, x: Tensor, weights: Tensor, recurrent: Tensor, *rest: Tensor | None
    ) -> list[Shape]:
        sequence, (batch, outputs) = super().shape(x, weights, recurrent, *rest)
        units = recurrent.shape[0] // 4
        cell, peepholes, norms, projection, projection_bias = (*rest, *[None] * 8)[3:8]
        expect(cell, (batch, units), "cell state")
        expect(peepholes, (3, units), "peepholes")
        expect(norms, (4, units), "layer-norm scales")
        expect(projection, (outputs, units), "projection")
        expect(projection_bias, (outputs,), "projection bias")
        if projection is None:
            expect(recurrent, (recurrent.shape[0], units), "recurrent weights")
        return [sequence, (batch, outputs), (batch, units)]
