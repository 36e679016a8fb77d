"""Writes a TFLite file that has some operators of another, with what they need."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...runtime.network import Array, ModelError
from ..stored import BufferedBytes
from .copying import OPERATOR, OPERATOR_CODE, TENSOR, Fields, read_fields, write_file
from .flatbuffer import FlatTable
from .generated import table_layout
from .schema import File, OperatorEntry, item

_VERSION = 3
_LARGEST_FILE = 2**31 - 2**24  # a flatbuffer's limit, less room for the tables


def _called_subgraphs(operator: OperatorEntry) -> dict[int, int]:
    """By the number of the option that names each."""
    kind, table = operator.options() or ("", None)
    slots = table_layout(kind)[1].items() if table else ()
    numbers = [slot.number for name, slot in slots if name.endswith("SubgraphIndex")]
    return {number: table.integer(number) for number in numbers if table}


def write_excerpt(
    file: File,
    subgraph: int,
    operators: Sequence[int],
    ports: tuple[Sequence[int], Sequence[int]],
    names: Mapping[int, str],
    shapes: Mapping[int, tuple[int, ...]],
) -> bytes:
    """`ports` are the inputs and the outputs. They, `names` and `shapes` go by tensor index."""
    writer = _Writer(file, subgraph)
    main, numbers = writer.subgraph(subgraph, operators, *ports)
    for index in (*ports[0], *ports[1]):
        tensor = main[0][numbers[index]]
        tensor[3] = names[index].encode()
        if index in shapes:
            tensor[0] = _ints(shapes[index])
            tensor.pop(7, None)  # the shape with its free sizes
    subgraphs = [main]
    while len(subgraphs) < len(writer.called):  # a copy may call further ones
        index = list(writer.called)[len(subgraphs)]
        whole = file.subgraph(index)
        everything = range(len(whole.operators))
        subgraphs.append(writer.subgraph(index, everything, whole.inputs, whole.outputs)[0])
    if sum(buffer[0].size for buffer in writer.buffers if buffer) > _LARGEST_FILE:
        raise ModelError("these layers hold over 2 GiB of weights; cut out fewer")
    tables = writer.root.tables(1)
    codes = [read_fields(tables[index], OPERATOR_CODE) for index in writer.codes]
    return write_file(
        {0: np.uint32(_VERSION), 1: codes, 2: subgraphs, 3: b"nncli", 4: writer.buffers}
    )


class _Writer:
    """Each dict has the new number of what has been copied, by its old one."""

    def __init__(self, file: File, main: int) -> None:
        self._file, self.root = file, FlatTable(BufferedBytes(file.files.model))
        self.called, self.codes = {main: 0}, dict[int, int]()
        self.buffers: list[Fields] = [{}]

    def subgraph(
        self, index: int, operators: Sequence[int], inputs: Sequence[int], outputs: Sequence[int]
    ) -> tuple[Fields, dict[int, int]]:
        source, table = self._file.subgraph(index), self.root.tables(2)[index]
        numbers: dict[int, int] = {}

        def renumbered(indices: Sequence[int] | Array) -> Array:
            return _ints([-1 if at < 0 else numbers.setdefault(at, len(numbers)) for at in indices])

        fields: Fields = {1: renumbered(inputs), 2: renumbered(outputs), 3: [], 0: []}
        tables = table.tables(3)
        for at in operators:
            operator = self._operator(source.operators[at], tables[at])
            fields[3].append(
                operator | {n: renumbered(operator[n]) for n in (1, 2, 8) if n in operator}
            )
        tables = table.tables(0)
        # Block scales are tensors too, so this list may grow.
        pending = list(numbers)
        for at in pending:
            tensor, entry = read_fields(item(tables, at, "tensor"), TENSOR), source.tensor(at)
            if blocks := entry.blocks():
                parts = blocks.scales, blocks.zero_points or -1
                pending += [part for part in parts if part >= 0 and part not in numbers]
                tensor[4][5] |= dict(enumerate(renumbered(parts)))
            if (data := self._file.contents(entry)).size:
                tensor[2] = np.uint32(len(self.buffers))
                self.buffers.append({0: data})
            fields[0].append(tensor)
        return fields, numbers

    def _operator(self, entry: OperatorEntry, table: FlatTable) -> Fields:
        fields = read_fields(table, OPERATOR)
        fields[0] = np.uint32(self.codes.setdefault(int(fields.get(0, 0)), len(self.codes)))
        if custom := entry.custom_options():
            fields[5] = np.frombuffer(custom, np.uint8)
        for option, index in _called_subgraphs(entry).items():
            options = fields[4 if fields.get(3) else 12]
            options[option] = np.int32(self.called.setdefault(index, len(self.called)))
        return fields


def _ints(numbers: Sequence[int]) -> Array:
    return np.array(numbers, np.int32)
