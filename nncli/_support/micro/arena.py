"""Lays out the arena as TFLite Micro does.

The arena's head holds the tensors and scratch buffers. A greedy planner places the largest first,
each at the lowest offset that is free for its lifetime. The tail holds what stays for good: a
record of each tensor and node, the kernels' own data, and the variables.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...parsers.tflite.calls import called_subgraphs
from ...parsers.tflite.schema import File
from ...runtime.network import check_limit
from .kernel_memory import aligned, persistent_bytes, scratch_buffers
from .nodes import FileNode, byte_count, nodes_of, scale_count

# These are the sizes of TFLite Micro's records on a 64-bit host. On a 32-bit one they are smaller.
_INTERPRETER, _SUBGRAPH, _TENSOR, _NODE, _RESOURCE = 480, 16, 24, 64, 48
_PORT, _PORT_QUANTIZATION = 72, 32
# Planning itself borrows this much of the head, for each tensor and for each buffer that it places.
_LIFETIME_RECORD, _PLANNER_RECORD, _PLANNING = 32, 40, 256
_NEVER = -1


@dataclass
class _PlannedBuffer:
    size: int
    # A compiler such as Vela may have chosen this. Otherwise it is negative until it is planned.
    offset: int = -1
    first: int = _NEVER
    last: int = _NEVER

    def use(self, time: int) -> None:
        self.first, self.last = time if self.first == _NEVER else self.first, time


class MicroArena(NamedTuple):
    head: int
    tail: int
    # The arena must be this large while the tensors are being allocated.
    at_startup: int
    # This node runs while the most bytes are in use.
    peak: FileNode | None
    peak_bytes: int


def plan_arena(file: File) -> MicroArena:
    lifetimes = _Lifetimes(file)
    lifetimes.mark(0)
    buffers = [*lifetimes.tensors.values(), *lifetimes.scratch]
    head = _place(buffers)
    tail = aligned(_tail_bytes(file) + lifetimes.variable_bytes + 8 * len(lifetimes.scratch))
    records = sum(len(subgraph.tensors) for subgraph in file.subgraphs) + len(lifetimes.scratch)
    planning = aligned(_PLANNING + records * _LIFETIME_RECORD + len(buffers) * _PLANNER_RECORD)
    changes = np.zeros(lifetimes.time + 2, np.int64)
    for buffer in (buffer for buffer in buffers if buffer.first != _NEVER):
        changes[buffer.first] += buffer.size
        changes[buffer.last + 1] -= buffer.size
    live = changes.cumsum()
    time = max(lifetimes.nodes, key=live.__getitem__, default=0)
    # A compiler's plan may let tensors overlap, so their sum can exceed the head.
    peak_bytes = min(int(live[time]), head)
    return MicroArena(head, tail, tail + max(head, planning), lifetimes.nodes.get(time), peak_bytes)


class _Lifetimes:
    """Lifetimes are counted in steps: one for each node, and one for entering a subgraph."""

    def __init__(self, file: File) -> None:
        self._file, self.time, self.variable_bytes = file, 0, 0
        self.tensors: dict[tuple[int, int], _PlannedBuffer] = {}
        self.scratch: list[_PlannedBuffer] = []
        self.nodes: dict[int, FileNode] = {}
        offsets = iter(_offline_offsets(file))
        for number, subgraph in enumerate(file.subgraphs):
            for index, tensor in enumerate(subgraph.tensors):
                size, offset = aligned(byte_count(tensor)), next(offsets, -1)
                check_limit("tensor_bytes", size, f"the tensor '{tensor.name}'")
                if tensor.is_variable and offset < 0:
                    self.variable_bytes += size
                elif size and not file.is_constant(tensor):
                    self.tensors[number, index] = _PlannedBuffer(size, offset)

    def mark(self, number: int) -> None:
        """Walk a subgraph, and those that it calls."""
        subgraph = self._file.subgraph(number)
        self._use(number, subgraph.inputs)
        for node in nodes_of(self._file, subgraph):
            start = self.time = self.time + 1
            self.nodes[start] = node
            self._use(number, node.entry.outputs)
            for called in dict.fromkeys(called_subgraphs(node.entry)):
                self.time += 1
                self.mark(called)
            self._use(number, (*node.entry.inputs, *node.entry.outputs))
            for size in scratch_buffers(node):
                check_limit("tensor_bytes", size, f"the scratch memory of '{node.name}'")
                self.scratch.append(_PlannedBuffer(aligned(size), first=start, last=self.time))
        self._use(number, subgraph.outputs)

    def _use(self, subgraph: int, indices: tuple[int, ...]) -> None:
        for buffer in filter(None, (self.tensors.get((subgraph, index)) for index in indices)):
            buffer.use(self.time)


def _offline_offsets(file: File) -> list[int]:
    """Return the offsets that a compiler chose for all the file's tensors, with -1 for none."""
    data = file.metadata("OfflineMemoryAllocation") or b""
    # They follow a version, a number of subgraphs and their own count.
    return list(map(int, np.frombuffer(data[: len(data) // 4 * 4], np.int32)[3:]))


def _place(buffers: list[_PlannedBuffer]) -> int:
    """Give each buffer an offset, and return the end of the last."""
    fixed = [buffer for buffer in buffers if buffer.offset >= 0]
    # Of buffers of one size, the later is placed first.
    free = sorted((x for x in reversed(buffers) if x.offset < 0), key=lambda x: -x.size)
    placed = np.zeros((len(buffers), 4), np.int64)
    for count, buffer in enumerate([*fixed, *free]):
        if buffer.offset < 0:
            firsts, lasts = placed[:count, 2:].T
            rivals = placed[:count][(firsts <= buffer.last) & (lasts >= buffer.first), :2]
            buffer.offset = 0
            for start, end in sorted(rivals.tolist()):
                if start - buffer.offset >= buffer.size:
                    break
                buffer.offset = max(buffer.offset, end)
        placed[count] = buffer.offset, buffer.offset + buffer.size, buffer.first, buffer.last
    return int(placed[:, 1].max(initial=0))


def _tail_bytes(file: File) -> int:
    main = file.subgraph(0)
    total = _INTERPRETER
    for port in map(main.tensor, (*main.inputs, *main.outputs)):
        total += _PORT + _PORT_QUANTIZATION * bool(scale_count(port))
    resources: dict[object, int] = {}
    for subgraph in file.subgraphs:
        total += _SUBGRAPH + _TENSOR * len(subgraph.tensors)
        names = {}
        for node in nodes_of(file, subgraph):
            total += _NODE + persistent_bytes(node)
            if node.entry.name == "VAR_HANDLE":
                names[node.entry.outputs[:1]] = node.option("container"), node.option("shared_name")
            elif node.entry.name == "ASSIGN_VARIABLE":
                name = names.get(node.entry.inputs[:1], node.name)
                resources[name] = _RESOURCE + aligned(byte_count(node.input(1)))
    return total + sum(resources.values())
