"""Removes from an edited TFLite model all that its subgraphs do not use.

Tables refer to each other by index, so most of the work is to renumber the tensors, buffers,
operator codes and subgraphs that are kept.
"""

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

import numpy as np

from .editing import SchemaTable
from .schema import File, Subgraph, item

Key = TypeVar("Key", bound=Hashable)

_NO_DEBUG_METADATA = -1


def prune(file: File, model: SchemaTable, subgraphs: Iterable[int]) -> None:
    """Keep these subgraphs of a model that was read from `file`, and all that they need.

    Weights that lie in other files are taken in. The subgraphs must include each signature's.
    """
    _Pruner(file, model).keep_what_is_used_by(subgraphs)


class _Numbering(Generic[Key]):
    """A numbering gives new indices to old ones, in the order in which they are first asked for."""

    def __init__(self) -> None:
        # A loop over this list also meets what is numbered during the loop.
        self.kept: list[Key] = []
        self._indices: dict[Key, int] = {}

    def __call__(self, old: Key) -> int:
        if old not in self._indices:
            self._indices[old] = len(self.kept)
            self.kept.append(old)
        return self._indices[old]


class _Pruner:
    """A pruner removes from a model all that some subgraphs do not use, and renumbers the rest."""

    def __init__(self, file: File, model: SchemaTable) -> None:
        self._file, self._model = file, model
        self._subgraph_index, self._opcode_index = _Numbering[int](), _Numbering[int]()
        # By the schema's convention, buffer 0 is empty and serves every computed tensor.
        self._buffers = [SchemaTable("Buffer")]
        self._buffer_indices: dict[tuple[int, int], int] = {}

    def keep_what_is_used_by(self, subgraphs: Iterable[int]) -> None:
        model = self._model
        for index in subgraphs:
            self._subgraph_index(index)
        model.subgraphs = [self._subgraph(index) for index in self._subgraph_index.kept]
        model.operator_codes = [model.operator_codes[index] for index in self._opcode_index.kept]
        for entry in model.metadata or ():
            entry.buffer = self._add_buffer(item(model.buffers or (), entry.buffer, "buffer"))
        model.buffers = self._buffers
        model.metadata_buffer = None
        for signature in model.signature_defs or ():
            signature.subgraph_index = self._subgraph_index(signature.subgraph_index)
        model.external_buffers = model.external_buffer_groups = None

    def _subgraph(self, index: int) -> SchemaTable:
        # Reading it as a parse does checks its indices of operator codes.
        entries = self._file.subgraph(index)
        subgraph: SchemaTable = self._model.subgraphs[index]
        tensor_index = _Numbering[int]()
        subgraph.debug_metadata_index = _NO_DEBUG_METADATA
        _renumber_tensors(subgraph, ("inputs", "outputs"), tensor_index)
        for operator in subgraph.operators or ():
            operator.debug_metadata_index = _NO_DEBUG_METADATA
            operator.opcode_index = self._opcode_index(operator.opcode_index)
            _renumber_tensors(operator, ("inputs", "outputs", "intermediates"), tensor_index)
            self._renumber_calls(operator.builtin_options or operator.builtin_options2)
        for signature in self._model.signature_defs or ():
            ports = *(signature.inputs or ()), *(signature.outputs or ())
            for port in ports if signature.subgraph_index == index else ():
                port.tensor_index = tensor_index(port.tensor_index)
        tensors = []
        for old in tensor_index.kept:
            tensor = item(subgraph.tensors or (), old, "tensor")
            blocks = tensor.quantization and tensor.quantization.details
            if "block_size" in dir(blocks):  # Its scales and zero points are tensors too.
                blocks.scales = tensor_index(blocks.scales)
                blocks.zero_points = (
                    tensor_index(blocks.zero_points) if blocks.zero_points > 0 else -1
                )
            tensor.buffer, tensor.external_buffer = self._buffer_of(tensor, entries, old), 0
            tensors.append(tensor)
        subgraph.tensors = tensors
        return subgraph

    def _renumber_calls(self, options: SchemaTable | None) -> None:
        for name in dir(options) if options else ():
            if name.endswith("subgraph_index"):
                setattr(options, name, self._subgraph_index(getattr(options, name)))

    def _buffer_of(self, tensor: SchemaTable, entries: Subgraph, old: int) -> int:
        """Return the index of a buffer with the tensor's bytes, even if another file has them."""
        key = tensor.buffer, tensor.external_buffer
        if key not in self._buffer_indices:
            if old < len(entries.tensors):
                data = self._file.contents(entries.tensor(old))
            else:  # An edit has added this tensor.
                data = self._model.buffers[tensor.buffer].data if tensor.buffer else np.empty(0)
            index = self._add_buffer(SchemaTable("Buffer", data=data)) if len(data) else 0
            self._buffer_indices[key] = index
        return self._buffer_indices[key]

    def _add_buffer(self, buffer: SchemaTable) -> int:
        self._buffers.append(buffer)
        return len(self._buffers) - 1


def _renumber_tensors(table: SchemaTable, fields: Iterable[str], new: _Numbering[int]) -> None:
    """Renumber some vectors of tensor indices, in which -1 stands for an omitted input."""
    for field in fields:
        if (indices := getattr(table, field)) is not None:
            setattr(table, field, [new(int(old)) if old >= 0 else -1 for old in indices])
