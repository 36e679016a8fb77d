"""Draw seeded random inputs that a model can run on.

Uniform noise would not do for every input, so the graph and the inputs' roles decide the range:
indices stay within their table, and masks hide nothing.
"""

from math import prod

import numpy as np

from .._card import ModelCard, Role
from ..runtime.network import STRING, Array, InputError, integer_range

_MASKS = Role.ATTENTION_MASK, Role.PIXEL_MASK, Role.OTHER_MASK


class RandomData:
    def __init__(self, card: ModelCard) -> None:
        self._card, self._rng = card, np.random.default_rng(card.flags.seed)

    def draw(self, name: str, shape: tuple[int, ...]) -> tuple[Array, str]:
        """Return the array, and a few words on what is in it."""
        try:
            values, contents = self._values(name, shape)
            return np.asarray(values).astype(self._card.inputs[name].dtype, copy=False), contents
        except ValueError as error:  # There are too many elements, or too many axes.
            raise InputError(f"the input '{name}' cannot be {list(shape)}: {error}") from None

    def _values(self, name: str, shape: tuple[int, ...]) -> tuple[Array, str]:
        card = self._card
        tensor, role, graph = card.inputs[name], card.roles.get(name), card.graph
        dtype = tensor.dtype
        if dtype == STRING:
            return np.asarray(self._rng.integers(0, 100, shape)).astype(str), "numbers as text"
        if tensor.quantization is not None:
            return self._integers(*integer_range(dtype), shape)
        if role in _MASKS:
            return _filled(int(card.flags.mask_marks != "padding"), shape)
        if dtype.kind == "b":
            return self._integers(0, 1, shape)
        if "int" not in dtype.name:
            if role is Role.STATE:
                return _filled(0, shape)
            return self._rng.random(shape, np.float32), "from 0 to 1"
        low, high = integer_range(dtype)
        if rows := graph.table_rows(tensor):
            return self._integers(0, min(rows - 1, high), shape)
        if prod(shape) == 1 and (tested := graph.tested_value(tensor)) is not None:
            return _filled(tested, shape)
        if dtype.itemsize <= 2 and graph.becomes_float(tensor):
            return self._integers(low, high, shape)
        return _filled(1, shape)  # A 1 is safe as a size, a divisor, a mask, and nearly any index.

    def _integers(self, low: int, high: int, shape: tuple[int, ...]) -> tuple[Array, str]:
        return self._rng.integers(low, high, shape, endpoint=True), f"from {low} to {high}"


def _filled(value: int, shape: tuple[int, ...]) -> tuple[Array, str]:
    return np.full(shape, value), f"all {value}"
