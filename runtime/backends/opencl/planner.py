"""What workloads build a plan with: operands, new buffers and kernel launches.

The copies to and from the device are steps like any other. An input goes there just before its
first reader, so it takes room in the arena for no longer than it must.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple, TypeAlias

from ...memory.layout import lay_out
from ...network import FLOAT32, INT64, Array, DType, InputError, Node, Tensor, require
from ...network.limits import spend
from ..element_types import LONGEST_REACH, is_bytes
from ..planning import BasePlanner
from ..views import Sizes, View, dense_strides, merge_axes
from .device import Kernel
from .operands import Constants, DeviceBuffer, Operand, floats
from .programs import RANK

# A tuple is a vector, or a struct, of ints.
Argument: TypeAlias = Operand | int | float | Sizes

# The kernels index with ints, to which they add a window's pads, stride and span.
_MOST_ELEMENTS = 2**31 - 4 * LONGEST_REACH
# One layer may take this many, where Python loops over what a kernel cannot.
MOST_LAUNCHES = 2**14
_CHECKING_ITEMS = 256


class Launch(NamedTuple):
    node: Node
    label: str
    kernel: Kernel
    work_items: int
    arguments: list[Any]


class Transfer(NamedTuple):
    """A transfer copies the segment's input or output whose index is `port`."""

    node: Node
    label: str
    port: int
    operand: Operand


class RangeCheck(NamedTuple):
    """A check reads back numbers that must lie in a range. `complaint` has {} for a wrong one."""

    node: Node
    label: str
    operand: Operand
    allowed: range
    complaint: str

    def verify(self, numbers: Array) -> None:
        for number in (int(numbers.min()), int(numbers.max())) if numbers.size else ():
            if number not in self.allowed:
                raise InputError(self.node.explain(self.complaint.format(number)))


Step: TypeAlias = Launch | Transfer | RangeCheck


class ClPlan(NamedTuple):
    steps: list[Step]
    arena_bytes: int
    buffers: list[DeviceBuffer]
    tensors: dict[Tensor, Tensor]


class ClPlanner(BasePlanner):
    def __init__(
        self, constants: Constants, uploads: Sequence[Node], resolved: dict[Tensor, Tensor]
    ) -> None:
        super().__init__(resolved)
        self.constants = constants
        self._uploads = {node.output: (port, node) for port, node in enumerate(uploads)}
        self._views: dict[Tensor, View] = {}
        self._buffers: list[DeviceBuffer] = []
        self._steps: list[Step] = []

    def new(self, shape: Sizes, dtype: DType = FLOAT32, name: str = "") -> Operand:
        require(prod(shape) < _MOST_ELEMENTS, "the opencl backend cannot index so many elements")
        buffer = DeviceBuffer(prod(shape) * dtype.itemsize, name or self.node.name)
        self._buffers.append(buffer)
        return Operand(View(buffer, 0, dtype, shape, dense_strides(shape)))

    def constant(self, array: Array) -> Operand:
        return Operand(self.constants.store(array))

    def stored(self, tensor: Tensor) -> Operand:
        """Return the tensor as it is stored, after copying it to the device if need be."""
        if tensor not in self._views:
            resolved = self.sized(tensor)
            if resolved.value is None:
                port, node = self._uploads[tensor]
                target = self.output(tensor)
                self._add(Transfer(node, "write", port, target), target.view.size, [target])
            elif tensor.value is None:
                self._views[tensor] = self.constants.store(resolved.array)
            else:
                self._views[tensor] = self.constants.keep(tensor, "stored", lambda: tensor.array)
        return Operand(self._views[tensor], tensor.quantization)

    def real(self, tensor: Tensor) -> Operand:
        """Return the tensor in a dtype whose real values the kernels can load."""
        if tensor.value is not None and tensor.quantization and not is_bytes(tensor):
            return Operand(self.constants.keep(tensor, "real", tensor.real_value))
        return self.stored(tensor)

    def output(self, tensor: Tensor) -> Operand:
        """Give the tensor new, dense memory, and return that."""
        view = self._views[tensor] = self.new(self.shape(tensor), tensor.dtype, tensor.name).view
        return Operand(view, tensor.quantization)

    def result(self, node: Node) -> Operand:
        """Return new memory for the node's output, which kernels write within its clamp."""
        return self.output(node.output)._replace(clamp=node.layer.clamp)

    def bind(self, tensor: Tensor, x: Operand) -> None:
        """Make `x` the tensor, without a copy if it has the same dtype and quantization."""
        if (x.view.dtype, x.quantization) == (tensor.dtype, tensor.quantization):
            self._views[tensor] = x.view
        else:
            self.copy(x, self.output(tensor))

    def dense(self, x: Operand) -> Operand:
        if x.view.is_dense:
            return x.seen_as(x.view.with_layout(x.view.shape, dense_strides(x.view.shape)))
        y = x.seen_as(self.new(x.view.shape, x.view.dtype).view)
        self.copy(x, y)
        return y

    def dequantized(self, x: Operand) -> Operand:
        if x.quantization is None:
            return x
        y = self.new(x.view.shape)
        self.copy(x, y)
        return y

    def reshape(self, x: Operand, shape: Sizes) -> Operand:
        view = x.view if x.view.shape == shape else x.view.reshaped(shape)
        return x.seen_as(view) if view else self.reshape(self.dense(x), shape)

    def copy(self, x: Operand, y: Operand) -> None:
        if (x.view.dtype, x.quantization) == (y.view.dtype, y.quantization):
            self.elementwise("copy", [y, x], y.view.dtype.itemsize)
        else:
            self.elementwise("convert", [y, x])

    def elementwise(self, kernel: str, operands: list[Operand], *arguments: Argument) -> None:
        """Launch an elementwise kernel. The output comes first, and the others broadcast to it."""
        shape = operands[0].view.shape
        sizes, layouts = merge_axes(shape, [x.view.broadcast(shape).strides for x in operands])
        merged = [
            x.seen_as(x.view.with_layout(tuple(sizes), tuple(strides)))
            for x, strides in zip(operands, layouts, strict=True)
        ]
        if len(sizes) <= RANK:
            loops = (len(sizes), *sizes, *[1] * (RANK - len(sizes)))
            self.launch("elementwise", kernel, prod(sizes), loops, *merged, *arguments)
            return
        require(prod(sizes[:-RANK]) <= MOST_LAUNCHES, "it has too many axes for the opencl backend")
        for index in range(sizes[0]):
            parts = [x.seen_as(x.view.sliced(0, index, 1)) for x in merged]
            self.elementwise(kernel, parts, *arguments)

    def checked(self, tensor: Tensor, allowed: range, complaint: str) -> Operand:
        """Return dense integers, and have the run refused if one lies outside the range.

        The refusal comes after the run, so kernels must clamp them.
        """
        x = self.dense(self.stored(tensor))
        count = min(x.view.size, _CHECKING_ITEMS)
        found = self.new((count,), INT64)
        self.launch(
            "indexed", "find_outside", count, found, x, x.view.size, allowed.start, allowed.stop
        )
        self._add(RangeCheck(self.node, "check", found, allowed, complaint), count, [found])
        return x

    def group(self, program: str, kernel: str) -> int:
        return self.constants.device.kernel(program, kernel).group

    def launch(
        self, program: str, kernel: str, count: int, *arguments: Argument, label: str = ""
    ) -> None:
        """Add a launch of `count` work items. That number is also the kernel's first argument."""
        require(count < _MOST_ELEMENTS, "the opencl backend cannot index so many elements")
        fitting = all(abs(number) < _MOST_ELEMENTS for one in arguments for number in _ints(one))
        require(fitting, "a size, stride or pad needs more than 32 bits")
        compiled = self.constants.device.kernel(program, kernel)
        step = Launch(self.node, label or kernel, compiled, count, [count, *arguments])
        self._add(step, count, [x for x in arguments if isinstance(x, Operand)])

    def _add(self, step: Step, count: int, operands: list[Operand]) -> None:
        if not count:
            return
        for buffer in (x.buffer for x in operands if x.buffer.memory is None):
            buffer.last = len(self._steps)
            if buffer.first < 0:
                buffer.first = buffer.last
        self._steps.append(step)

    def finish(self, downloads: Sequence[Node]) -> ClPlan:
        """Copy back the outputs whose values the plan does not know, and lay out the arena."""
        for port, self.node in enumerate(downloads):
            if self.sized(self.node.output).value is None:
                x = self.dense(self.stored(self.node.output))
                self._add(Transfer(self.node, "read", port, x), x.view.size, [x])
        buffers = [buffer for buffer in self._buffers if buffer.first >= 0]
        offsets, arena_bytes = lay_out(buffers)
        spend("arena_bytes", self.reserved + arena_bytes, "the memory of a run")
        for buffer, offset in zip(buffers, offsets, strict=True):
            buffer.offset = offset
        for step in self._steps:
            if isinstance(step, Launch):
                step.arguments[:] = [part for one in step.arguments for part in _packed(one)]
        return ClPlan(self._steps, arena_bytes, buffers, self.resolved)


def _ints(argument: Argument) -> Sizes:
    """Return the numbers that a kernel holds in ints, or reaches by adding them."""
    if isinstance(argument, Operand):
        view = argument.view
        return *view.strides, *view.shape, argument.buffer.size // view.dtype.itemsize
    if isinstance(argument, int):
        return (argument,)
    return () if isinstance(argument, float) else argument


def _packed(argument: Argument) -> list[Any]:
    if isinstance(argument, Operand):
        return [argument.buffer.memory, argument.packed()]
    if isinstance(argument, float):
        return [floats(argument).tobytes()]
    numbers = argument if isinstance(argument, tuple) else (argument,)
    return [struct.pack(f"={len(numbers)}i", *numbers)]
