"""Pairs each operator of a file with its tensors, which is all that a kernel looks at."""

from math import prod
from typing import Any, NamedTuple

from ...parsers.flatbuffer import DamageError
from ...parsers.tflite.generated import enum_names
from ...parsers.tflite.options import option_values
from ...parsers.tflite.schema import File, OperatorEntry, Subgraph, TensorEntry
from ...parsers.tflite.tensors import element_type


class FileNode(NamedTuple):
    """A file node is an operator in its subgraph."""

    file: File
    subgraph: Subgraph
    entry: OperatorEntry

    @property
    def name(self) -> str:
        """Return the name of the first output, by which other commands know the layer too."""
        return (self.output.name if self.entry.outputs else "") or self.entry.name

    @property
    def output(self) -> TensorEntry:
        return self.subgraph.tensor(self.entry.outputs[0] if self.entry.outputs else -1)

    @property
    def operands(self) -> list[TensorEntry]:
        """Return the inputs that are not omitted."""
        return [self.subgraph.tensor(index) for index in self.entry.inputs if index != -1]

    def has_input(self, position: int) -> bool:
        return position < len(self.entry.inputs) and self.entry.inputs[position] != -1

    def input(self, position: int) -> TensorEntry:
        if not self.has_input(position):
            raise DamageError(f"a {self.entry.name} lacks its input {position}")
        return self.subgraph.tensor(self.entry.inputs[position])

    def option(self, name: str) -> Any:
        """Return an option's value, which is 0 if it is left out."""
        return option_values(self.entry, [name]).get(name, 0)


def nodes_of(file: File, subgraph: Subgraph) -> list[FileNode]:
    return [FileNode(file, subgraph, entry) for entry in subgraph.operators]


def dtype_name(tensor: TensorEntry) -> str:
    return (enum_names("TensorType").get(tensor.type) or f"type {tensor.type}").lower()


def element_count(tensor: TensorEntry) -> int:
    return prod(max(size, 0) for size in tensor.shape)


def byte_count(tensor: TensorEntry) -> int:
    """Return the bytes that a tensor takes. A resource's handle lies in its kernel's record."""
    is_handle = dtype_name(tensor) == "resource"
    return 0 if is_handle else element_count(tensor) * element_type(tensor).itemsize


def scale_count(tensor: TensorEntry) -> int:
    stated = tensor.scales()
    return len(stated[0]) if stated else 0


def size_along(tensor: TensorEntry, axis: int) -> int:
    if not -len(tensor.shape) <= axis < len(tensor.shape):
        raise DamageError(f"the tensor '{tensor.name}' has too few axes")
    return max(tensor.shape[axis], 0)
