"""Runs one entry point of a model, and holds the tensors that LiteRT keeps between calls.

LiteRT's callers set tensors, invoke, and get tensors, while an nncli network takes feeds and
returns outputs. This bridges the two, and follows LiteRT's rules for resizing and allocating.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._api import Network, Port
from .._interfaces.internals import get_variable, reset_variables, set_variable
from .._interfaces.observers import observed
from ..parsers.tflite.schema import File, TensorEntry
from ..parsers.tflite.tensors import TensorParser
from ..runtime.network import Array, Error
from ._details import blank, from_text, to_text

_UNALLOCATED = "Tensor data is null. Run allocate_tensors() first"


class SubgraphRunner:
    def __init__(self, network: Network, file: File, number: int, keeps_all: bool) -> None:
        self._network, self._run, self._keeps_all = network, observed(network), keeps_all
        graph = file.subgraph(number)
        self._entries, self._tensors = graph.tensors, TensorParser(file, graph)
        self.inputs, self.outputs = graph.inputs, graph.outputs
        self._names = dict(zip(self.inputs, (port.name for port in network.inputs), strict=True))
        self._output_names = [port.name for port in network.outputs]
        self._shapes = {index: self._entries[index].shape for index in self.inputs}
        self._values: dict[int, Array] = {}
        self._variables = {
            index: file.variable_name(number, index)
            for index, entry in enumerate(self._entries)
            if entry.is_variable and index not in self.inputs
        }
        # These variables have been handed to the caller, who may write to them until the next run.
        self._lent: dict[int, Array] = {}
        self._is_allocated = False
        # This is set while the outputs' shapes may differ from the file's or the last run's.
        self._is_resized = False
        self._tried: set[tuple[bool, ...]] = set()

    def shape(self, index: int) -> tuple[int, ...]:
        if index in self.outputs and self._is_resized and self._is_allocated:
            self._size_outputs()
        return self._shapes.get(index, self._values.get(index, self._entries[index]).shape)

    def resize(self, index: int, sizes: Sequence[int], strict: bool) -> None:
        self._check_input(index)
        shape = tuple(map(int, sizes))
        if min(shape, default=0) < 0:
            raise ValueError(f"Cannot resize tensor {index} to {list(shape)}")
        if strict and self._contradicts(index, shape):
            raise RuntimeError(
                f"Attempting to resize tensor {index} to {list(shape)}. "
                "ResizeInputTensorStrict only allows mutating unknown dimensions identified by -1."
            )
        if shape != self._shapes[index]:
            self._shapes[index], self._is_allocated, self._is_resized = shape, False, True

    def _contradicts(self, index: int, shape: tuple[int, ...]) -> bool:
        declared = self._entries[index].signature or self._entries[index].shape
        pairs = zip(declared, shape, strict=False)
        return len(declared) != len(shape) or any(size not in (-1, new) for size, new in pairs)

    def allocate(self) -> None:
        if self._is_allocated:
            return
        values = self._values = {i: x for i, x in self._values.items() if i in self.inputs}
        for index, shape in self._shapes.items():
            if index not in values or values[index].shape != shape:
                values[index] = blank(self._entries[index], shape)
        # Finding out costs a run, so only the first resize of its kind is tried here.
        kind = tuple(self._contradicts(*pair) for pair in self._shapes.items())
        if any(kind) and kind not in self._tried:
            self._size_outputs(must_run=True)
            self._tried.add(kind)
        self.reset()
        self._is_allocated = True

    def _size_outputs(self, must_run: bool = False) -> None:
        try:
            outputs = self._network.run(self._feeds(), state=self._network.new_state())
        except Error as error:
            if must_run:
                raise RuntimeError(f"The model failed to prepare: {error}") from error
            return  # The shapes depend on values that are not set yet.
        for index, value in zip(self.outputs, outputs.values(), strict=True):
            self._values.setdefault(index, blank(self._entries[index], value.shape))
        self._is_resized = False

    def reset(self) -> None:
        """Reset the variable tensors. As in LiteRT, resource variables are left alone."""
        self._lent.clear()
        reset_variables(self._network, set(self._variables.values()))

    def set(self, index: int, value: Any) -> None:
        if index not in self._variables:
            self._check_input(index)
        if not self._is_allocated:
            raise ValueError(
                "Cannot set tensor: Tensor is unallocated. Try calling allocate_tensors() first"
            )
        given, target = np.asarray(value), self.view(index)
        name = self._entries[index].name
        if given.dtype != target.dtype and not (
            target.dtype.hasobject and given.dtype.kind in "SU"
        ):
            raise ValueError(
                f"Cannot set tensor: Got value of type {given.dtype.name.upper()} but expected "
                f"type {target.dtype.name.upper()} for input {index}, name: {name} "
            )
        if given.shape != target.shape:
            raise ValueError(
                f"Cannot set tensor: Dimension mismatch. {_mismatch(given, target)} input {index}."
            )
        target[...] = given

    def invoke(self) -> None:
        if not self._is_allocated:
            raise RuntimeError("Invoke called on model that is not ready.")
        while self._lent:
            index, value = self._lent.popitem()
            set_variable(self._network, self._variables[index], value.copy())
        try:
            run = self._trace if self._keeps_all else self._run
            outputs = run(self._feeds())
        except Error as error:
            raise RuntimeError(str(error)) from error
        for index, name in zip(self.outputs, self._output_names, strict=True):
            self._values[index] = from_text(outputs[name])
        self._is_resized = False

    def _feeds(self) -> dict[str, Array]:
        return {name: to_text(self._values[index]) for index, name in self._names.items()}

    def _trace(self, feeds: dict[str, Array]) -> dict[str, Any]:
        indices: dict[str, list[int]] = {}
        for index, entry in enumerate(self._entries):
            indices.setdefault(entry.name, []).append(index)

        def keep(port: Port, value: Array) -> None:
            if len(found := indices.get(port.name, [])) == 1 and found[0] not in self.inputs:
                self._values[found[0]] = from_text(np.array(value))

        return self._network.trace(feeds, keep)

    def view(self, index: int) -> Array:
        check_index(index, self._entries)
        if self._is_allocated and index in self._variables:
            return self._lend(index)
        if self._is_allocated and index in self.outputs and index not in self._values:
            self._values[index] = blank(self._entries[index], self.shape(index))
        if self._is_allocated and index in self._values:
            return self._values[index]
        if stored := self._tensors.stored(index):
            return from_text(stored.array)
        inner = ". An inner tensor needs experimental_preserve_all_tensors, and a name of its own"
        raise ValueError(_UNALLOCATED + inner * self._is_allocated)

    def _lend(self, index: int) -> Array:
        if index not in self._lent:
            value = get_variable(self._network, self._variables[index])
            self._lent[index] = np.array(
                self._tensors.blank(index).array if value is None else value
            )
        return self._lent[index]

    def _check_input(self, index: int) -> None:
        if index not in self._names:
            check_index(index, self._entries)
            raise ValueError(
                f"nncli resizes only inputs, and sets only those and variables, not tensor {index}"
            )


def check_index(index: int, entries: Sequence[TensorEntry]) -> None:
    if not 0 <= index < len(entries):
        raise ValueError(f"Invalid tensor index {index} exceeds max tensor index {len(entries)}")


def _mismatch(given: Array, target: Array) -> str:
    if given.ndim != target.ndim:
        return f"Got {given.ndim} but expected {target.ndim} for"
    axis = int(np.argmax(np.not_equal(given.shape, target.shape)))
    return f"Got {given.shape[axis]} but expected {target.shape[axis]} for dimension {axis} of"
