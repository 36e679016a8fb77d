"""This layer is linear attention, which keeps one matrix for each head in place of a KV cache."""

from collections.abc import Sequence

from ..errors import require
from ..graph import Tensor
from ..layer import Layer, with_parameters
from ..quantization import DType
from ..shapes import Dim, Shape, product
from .recurrent import expect


@with_parameters
class LinearAttention(Layer):
    """For each token, this layer updates a state S and then gives q S.

    Queries, keys and values are [batch, time, heads, size], and the state is [batch, value heads,
    key size, value size]. The update first multiplies the rows of S by `decay`, which has a factor
    for each value head or for each row. It then adds the outer product of k and v. With a `rate`
    for each value head, it adds that of k and rate * (v - k S), which is the delta rule.

    Neighbouring value heads may share a key head. They may share a query head too, or else
    neighbouring query heads may share a state. The outputs are the results and the last state.
    """

    data_inputs = slice(6)
    inexact = True
    importance = 4
    takes = "f"

    def dtype(
        self, query: Tensor, key: Tensor, value: Tensor, state: Tensor, *_: object
    ) -> list[DType]:
        return [query.real_dtype, state.real_dtype]

    def shape(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        state: Tensor,
        decay: Tensor | None,
        rate: Tensor | None,
    ) -> list[Shape]:
        given = query, key, value, state, decay, rate
        require(all(x.rank == 4 for x in given if x), "it needs inputs of rank 4")
        (batch, time, _, key_size), value_size = query.shape, value.shape[3]
        queries, keys, heads = (x.static_size(2) for x in (query, key, value))
        fewer, more = sorted((queries, heads))
        is_grouped = fewer and keys and more % fewer == 0 and heads % keys == 0
        require(
            is_grouped, f"{queries} query, {keys} key and {heads} value heads do not go together"
        )
        expect(key, (batch, time, keys, key_size), "keys")
        expect(value, (batch, time, heads, value_size), "values")
        expect(state, (batch, heads, key_size, value_size), "state")
        factors = 1 if decay and decay.shape[3] == 1 else key_size
        expect(decay, (batch, time, heads, factors), "decay")
        expect(rate, (batch, time, heads, 1), "rate")
        return [(batch, time, more, value_size), (batch, heads, key_size, value_size)]

    def mixed_axes(self, inputs: Sequence[Tensor]) -> tuple[int, ...]:
        return 1, 2, 3

    def macs(self, inputs: Sequence[Tensor], output: Shape) -> Dim:
        updates = product(inputs[2].shape) * (2 if inputs[5] else 1)
        return (product(output) + updates) * inputs[0].shape[3]
