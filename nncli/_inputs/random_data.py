"""Seeded random inputs that a network can run on: indices stay in range, and masks hide nothing."""

from collections.abc import Iterator
from math import prod

import numpy as np

from ..runtime.network import STRING, Array, InputError, Network, Node, Tensor, code_range, layers
from .names import is_recurrent_state, text_role

_KEEP_VALUES = (layers.Cast, layers.Reshaping, layers.Movement)


class RandomData:
    def __init__(self, network: Network, seed: int, beside_files: bool = False) -> None:
        self._beside_files = beside_files
        self._rng = np.random.default_rng(seed)
        self._readers: dict[Tensor, list[Node]] = {}
        for node in network.nodes:
            for tensor in node.operands:
                self._readers.setdefault(tensor, []).append(node)

    def draw(self, name: str, tensor: Tensor, shape: tuple[int, ...]) -> tuple[Array, str]:
        """The array, and a few words on what is in it."""
        try:
            values, contents = self._values(name, tensor, shape)
            return np.asarray(values).astype(tensor.dtype, copy=False), contents
        except ValueError as error:  # too many elements, or too many axes
            raise InputError(f"the input '{name}' cannot be {list(shape)}: {error}") from None

    def _values(self, name: str, tensor: Tensor, shape: tuple[int, ...]) -> tuple[Array, str]:
        dtype = tensor.dtype
        if dtype == STRING:
            return np.asarray(self._rng.integers(0, 100, shape)).astype(str), "numbers as text"
        if tensor.quantization is not None:
            return self._integers(*code_range(dtype), shape)
        # A true in a padding mask hides its position. In other masks it keeps it.
        if "mask" in name.lower():
            return _filled(int("pad" not in name.lower()), shape)
        if dtype.kind == "b":
            return self._integers(0, 1, shape)
        if "int" not in dtype.name:
            if is_recurrent_state(name, len(shape)):
                return _filled(0, shape)
            return self._rng.random(shape, np.float32), "from 0 to 1"
        if self._beside_files and (usual := _as_tokenized(name, shape)):
            return usual
        low, high = code_range(dtype)
        uses = list(self._uses(tensor))
        if rows := [count for use in uses if (count := _rows_looked_up(*use))]:
            return self._integers(0, min(min(rows) - 1, high), shape)
        if prod(shape) == 1 and (tested := self.tested_value(tensor)) is not None:
            return _filled(tested, shape)
        if dtype.itemsize <= 2 and uses and all(_is_to_float(node) for node, _ in uses):
            return self._integers(low, high, shape)  # pixels or samples
        return _filled(1, shape)  # safe as a size, a divisor, a mask, and nearly any index

    def tested_value(self, tensor: Tensor) -> int | None:
        """A constant that the graph compares a switch with, such as a sample rate."""
        tested = (_tested_value(node) for node, _ in self._uses(tensor))
        return next((value for value in tested if value is not None), None)

    def _integers(self, low: int, high: int, shape: tuple[int, ...]) -> tuple[Array, str]:
        return self._rng.integers(low, high, shape, endpoint=True), f"from {low} to {high}"

    def _uses(self, tensor: Tensor) -> Iterator[tuple[Node, Tensor]]:
        """The nodes that act on the tensor's values, past those that only move or widen them."""
        pending, seen = [tensor], {tensor}
        while pending:
            current = pending.pop()
            for node in self._readers.get(current, ()):
                passes_on = isinstance(node.layer, _KEEP_VALUES) and node.inputs[0] is current
                if passes_on and not _is_to_float(node):
                    pending.extend(output for output in node.outputs if output not in seen)
                    seen.update(node.outputs)
                elif not isinstance(node.layer, layers.ShapeOf):
                    yield node, current


def _as_tokenized(name: str, shape: tuple[int, ...]) -> tuple[Array, str] | None:
    """What goes with the real ids of one sentence. Random values would spoil its result."""
    if text_role(name) == "segments":
        return _filled(0, shape)
    if text_role(name) == "positions" and shape:
        return np.broadcast_to(np.arange(shape[-1]), shape).copy(), "counting up from 0"
    return None


def _filled(value: int, shape: tuple[int, ...]) -> tuple[Array, str]:
    return np.full(shape, value), f"all {value}"


def _is_to_float(node: Node) -> bool:
    if isinstance(node.layer, layers.Cast):
        return "float" in node.layer.to.name
    return isinstance(node.layer, layers.Reinterpret)


def _rows_looked_up(node: Node, indices: Tensor) -> int | None:
    """How many entries the table has, if the node looks these indices up in one."""
    if not isinstance(node.layer, layers.Gather) or node.inputs[1] is not indices:
        return None
    shape = node.operands[0].info.shape
    size = shape[node.layer.axis] if shape else None
    return size if isinstance(size, int) else 1


def _tested_value(node: Node) -> int | None:
    if node.layer == layers.Binary(layers.Op.EQUAL):
        for operand in node.operands:
            if operand.value is not None and operand.value.size == 1:
                return int(operand.value.item())
    return None
