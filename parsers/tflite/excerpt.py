"""Writes a TFLite file that has some operators of another, with all that they need.

It edits the source's own tables, so each kept operator, tensor and subgraph keeps every field,
whether or not nncli understands it. Tables refer to each other by index, so most of the work is to
renumber the tensors, buffers, operator codes and subgraphs that are kept.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Generic, TypeVar

from ...runtime.network import ModelError
from .editing import SchemaTable, read_model, write_model
from .schema import File, TensorEntry, item

Key = TypeVar("Key", bound=Hashable)

# This is a flatbuffer's limit, less room for the tables.
_MOST_WEIGHT_BYTES = 2**31 - 2**24
# These entries hold for any part of a model. Others may describe its ports, or number its tensors.
_KEPT_METADATA = (
    b"CONVERSION_METADATA",
    b"keep_stablehlo_constant",
    b"min_runtime_version",
    b"reduced_precision_support",
)
_NO_DEBUG_METADATA = -1


def write_excerpt(
    file: File,
    subgraph: int,
    operators: Sequence[int],
    ports: tuple[Sequence[int], Sequence[int]],
    names: Mapping[int, str],
    shapes: Mapping[int, tuple[int, ...]],
) -> bytes:
    """Return a model whose main subgraph has these operators of the file's `subgraph`.

    `ports` has its inputs and its outputs. They, `names` and `shapes` go by the tensors' indices
    in the file. Signatures are left out, since they name ports that the excerpt lacks.
    """
    model = read_model(file.files.model)
    main = item(model.subgraphs, subgraph, "subgraph")
    main.operators = [main.operators[index] for index in operators]
    main.inputs, main.outputs = ports
    for index in (*main.inputs, *main.outputs):
        tensor = item(main.tensors, index, "tensor")
        tensor.name = names[index].encode()
        if index in shapes:
            tensor.shape, tensor.shape_signature = shapes[index], None
    _Pruner(file, model).keep_what_is_used_by(subgraph)
    if sum(len(x.data) for x in model.buffers if x.data is not None) > _MOST_WEIGHT_BYTES:
        raise ModelError("these layers hold over 2 GiB of weights; cut out fewer")
    return write_model(model)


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
    """A pruner removes from a model all that one subgraph does not use, and renumbers the rest."""

    def __init__(self, file: File, model: SchemaTable) -> None:
        self._file, self._model = file, model
        self._subgraph_index, self._opcode_index = _Numbering[int](), _Numbering[int]()
        # By the schema's convention, buffer 0 is empty and serves every computed tensor.
        self._buffers = [SchemaTable("Buffer")]
        self._buffer_indices: dict[tuple[int, int], int] = {}

    def keep_what_is_used_by(self, main: int) -> None:
        model = self._model
        self._subgraph_index(main)
        model.subgraphs = [self._subgraph(index) for index in self._subgraph_index.kept]
        model.operator_codes = [model.operator_codes[index] for index in self._opcode_index.kept]
        model.metadata = [entry for entry in model.metadata or () if entry.name in _KEPT_METADATA]
        for entry in model.metadata:
            entry.buffer = self._add_buffer(item(model.buffers or (), entry.buffer, "buffer"))
        model.buffers = self._buffers
        model.signature_defs = model.metadata_buffer = None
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
        tensors = []
        for old in tensor_index.kept:
            entry, tensor = entries.tensor(old), subgraph.tensors[old]
            if entry.blocks():  # Its scales and zero points are tensors too.
                blocks = tensor.quantization.details
                blocks.scales = tensor_index(blocks.scales)
                blocks.zero_points = (
                    tensor_index(blocks.zero_points) if blocks.zero_points > 0 else -1
                )
            tensor.buffer, tensor.external_buffer = self._buffer_of(entry), 0
            tensors.append(tensor)
        subgraph.tensors = tensors
        return subgraph

    def _renumber_calls(self, options: SchemaTable | None) -> None:
        for name in dir(options) if options else ():
            if name.endswith("subgraph_index"):
                setattr(options, name, self._subgraph_index(getattr(options, name)))

    def _buffer_of(self, tensor: TensorEntry) -> int:
        """Return the index of a buffer with the tensor's bytes, even if another file has them."""
        key = tensor.buffer, tensor.external_buffer
        if key not in self._buffer_indices:
            data = self._file.contents(tensor)
            index = self._add_buffer(SchemaTable("Buffer", data=data)) if data.size else 0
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
