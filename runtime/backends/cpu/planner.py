"""What workloads build a plan with: views of tensors, new buffers, and steps.

Every int8 tensor is held with its top bit flipped, since byte dot products want unsigned inputs.
"""

from collections.abc import Hashable, Sequence
from math import prod
from typing import Any

import numpy as np

from ...memory.layout import ALIGNMENT, lay_out
from ...memory.store import Block, WeightStore
from ...network import FLOAT32, INT64, UNBOUNDED, Array, DType, Node, Tensor
from ...network.layers.fused import Fused, plain_nodes
from ...network.limits import spend
from ..element_types import is_bytes
from ..views import Buffer, Sizes, View, dense_strides, merge_axes
from .arguments import Codes, ElementwiseArgs, Loops, MapArgs, Struct
from .batches import Parts
from .executor import Machine, Plan
from .held import as_held, held_zero_point

# Tiles beyond one for each thread even out delays, if each holds this much work.
_CYCLES_FOR_SPARE_TILE = 100_000
_MOST_TILES_A_THREAD = 4
# Ctrl-C is heard between tiles, in plans that take long enough for that to matter.
_MOST_CYCLES_A_TILE, _CYCLES_OF_LONG_PLAN = 4e7, 1e7
_MOST_SLICES = 1 << 14

_INT8 = np.dtype(np.int8)


class Planner:
    """`actual` maps each tensor of unknown shape to what it is in this plan."""

    node: Node  # the one that the next steps are put down to

    def __init__(
        self,
        machine: Machine,
        store: WeightStore,
        inputs: Sequence[Tensor],
        actual: dict[Tensor, Tensor],
    ) -> None:
        self.machine, self.actual, self._store = machine, actual, store
        # Lets a workload reuse what another has computed.
        self.shared: dict[Hashable, Any] = {}
        self._plan, self._cycles, self._scratch = Plan(), 0.0, 0
        self._views: dict[Tensor, View] = {}
        self._inputs: dict[Tensor, View | None] = dict.fromkeys(inputs)
        self._row_counts: dict[Tensor, View] = {}
        self._buffers = [Buffer(0, 0, True)]

    def begin(self, node: Node) -> None:
        """The next steps are this node's. If it is fused, errors name the first in its body."""
        self.node = plain_nodes([node])[0] if isinstance(node.layer, Fused) else node
        self._plan.rows.append(node)

    def step(self, kernel: str, args: Struct, tiles: int = 1, scratch: int = 0) -> None:
        """`scratch` is the bytes that each tile may use for itself."""
        self._plan.add_step(self.machine, self.node, kernel, args, tiles)
        if scratch:
            self._scratch = max(self._scratch, (scratch + 255) & ~127)

    def slices(self, cycles: float, units: int) -> int:
        """The fewest pieces of this work that can be interrupted promptly."""
        self._cycles += cycles
        if cycles < _MOST_CYCLES_A_TILE:
            return 1
        return max(int(min(cycles / _MOST_CYCLES_A_TILE, units, _MOST_SLICES)), 1)

    def tiles(self, cycles: float, units: int) -> int:
        """For work that can be cut into at most `units`."""
        threads, slices = self.machine.threads, self.slices(cycles, units)
        if slices > (_MOST_TILES_A_THREAD * threads if threads > 1 else 1):
            return slices // threads * threads
        if threads == 1 or cycles < self.machine.cycles_to_share:
            return 1
        each = min(cycles / (threads * _CYCLES_FOR_SPARE_TILE), _MOST_TILES_A_THREAD)
        rounds = max(min(int(each), units // (4 * threads)), 1)
        return max(int(min(threads * rounds, units, 2 * cycles / self.machine.cycles_to_share)), 1)

    def elementwise(self, kernel: str, views: Sequence[View], cost: float, **fields: Any) -> None:
        """A step over views of one shape, the output first, at `cost` cycles an element."""
        sizes, layouts = merge_axes(views[0].shape, [view.strides for view in views])
        if kernel == "copy":
            _order_for_copy(sizes, layouts)
        size, loops, width = prod(sizes), Loops.of(sizes, layouts, 2), views[0].dtype.itemsize
        args = ElementwiseArgs(operands=views, loops=loops, element_bytes=width, **fields)
        self.step(kernel, args, self.tiles(size * cost, size))

    def map(self, kernel: str, x: View, y: View, cost: float, **fields: Any) -> View:
        """A step from each element to one of y, which is dense and is returned."""
        x, size = self.dense(x), x.size
        self.step(kernel, MapArgs(x=x, y=y, size=size, **fields), self.tiles(size * cost, size))
        return y

    def sized(self, tensor: Tensor) -> Tensor:
        """With its sizes in this plan, and its value if the plan knows that."""
        return self.actual.get(tensor, tensor)

    def shape(self, tensor: Tensor) -> Sizes:
        return self.actual.get(tensor, tensor).info.shape  # type: ignore[return-value]

    def reserve(self, size: int) -> None:
        """Count the bytes of a table that the plan will keep, before it is made."""
        spend("arena_bytes", size, f"the plan, up to node '{self.node.name}',")

    def table(self, array: Array) -> Block[Any]:
        """Numbers that belong to this plan alone."""
        return Block(np.require(array, None, ["C", "A"]))

    def constant(self, array: Array) -> View:
        """A view of such a table."""
        return _view_of(self.table(array))

    def new(self, shape: Sizes, dtype: DType = FLOAT32) -> View:
        buffer = Buffer(len(self._buffers), prod(shape) * dtype.itemsize)
        self._buffers.append(buffer)
        return View(buffer, 0, dtype, shape, dense_strides(shape))

    def view(self, tensor: Tensor) -> View:
        """The tensor as it is held, in whatever layout it has."""
        view = self._views.get(tensor)
        if view is not None:
            return view
        if (value := tensor.value) is not None:
            store = self._store
            view = store.derive(tensor, "held", lambda: _view_of(store.hold(as_held(value))))
        elif tensor in self._inputs:
            view = self._inputs[tensor] = self.new(self.shape(tensor), tensor.dtype)
            view.buffer.external = True
            if tensor.dtype == _INT8:
                view = self.map("flip_sign", view, self.new(view.shape, _INT8), 0.03)
        else:
            view = self.constant(as_held(np.asarray(self.actual[tensor].value)))
        self._views[tensor] = view
        return view

    def real(self, tensor: Tensor) -> View:
        """The tensor as float32, decoded if it is quantized."""
        quantization, store, key = tensor.quantization, self._store, (tensor, FLOAT32)
        if quantization is None:
            return self.view(tensor)
        if tensor.value is not None:
            return store.derive(
                tensor, "real", lambda: _view_of(store.hold(as_held(tensor.real_value())))
            )
        if key not in self.shared:
            kernel = "dequantize" if is_bytes(tensor) else "dequantize_shorts"
            x, y = self.view(tensor), self.new(self.shape(tensor))
            codes = Codes(zero_point=held_zero_point(tensor))
            self.shared[key] = self.map(kernel, x, y, 0.15, scale=quantization.scale, codes=codes)
        view: View = self.shared[key]
        return view

    def output(self, tensor: Tensor) -> View:
        """New, dense memory for a tensor."""
        view = self._views[tensor] = self.new(self.shape(tensor), tensor.dtype)
        return view

    def output_rows(self, tensor: Tensor, room: Sizes) -> tuple[View, View]:
        """For a layer that is `sized_by_data`: room for its output, and an int64 for the number of
        rows that it fills.
        """
        self._views[tensor] = self.new(room, tensor.dtype)
        self._row_counts[tensor] = self.new((), INT64)
        return self._views[tensor], self._row_counts[tensor]

    def store(self, tensor: Tensor, view: View) -> None:
        """Make the view the tensor, encoding it first if it holds real values for codes."""
        if view.dtype == tensor.dtype:
            self._views[tensor] = view
            return
        assert tensor.quantization
        kernel = "quantize" if is_bytes(tensor) else "quantize_shorts"
        scale, codes = tensor.quantization.scale, Codes.of(tensor, UNBOUNDED)
        self.map(kernel, view, self.output(tensor), 0.3, scale=scale, codes=codes)

    def copy(self, source: View, target: View) -> None:
        if 0 in target.shape:
            return
        views = [target, source.broadcast(target.shape)]
        sizes, layouts = merge_axes(target.shape, [view.strides for view in views])
        run = sizes[-1] * target.dtype.itemsize if len(sizes) > 1 else 0
        if run in (2, 4, 8) and all(_has_whole_runs(layout, sizes[-1]) for layout in layouts):
            # A short run that lies whole on both sides moves as one larger element.
            for at, (buffer, base, *_) in enumerate(views):
                strides = tuple(stride // sizes[-1] for stride in layouts[at][:-1])
                views[at] = View(buffer, base, np.dtype(f"u{run}"), tuple(sizes[:-1]), strides)
        self.elementwise("copy", views, 0.06 * views[0].dtype.itemsize)

    def dense(self, view: View) -> View:
        if view.is_dense:
            return view
        if view not in self.shared:
            self.shared[view] = self.new(view.shape, view.dtype)
            self.copy(view, self.shared[view])
        copied: View = self.shared[view]
        return copied

    def reshape(self, view: View, shape: Sizes) -> View:
        """It is copied only if no strides can say it."""
        if view.shape == shape:
            return view
        return view.reshaped(shape) or self.dense(view).with_layout(shape, dense_strides(shape))

    def finish(self, outputs: Sequence[Tensor], parts: Parts | None = None) -> Plan:
        """Steps write straight into the caller's arrays where they can; the rest is laid out.

        With `parts`, the steps so far are for one part of the batch.
        """
        plan = self._plan
        plan.outputs = list(map(self._export, outputs))
        plan.input_slots = [view.buffer.slot if view else 0 for view in self._inputs.values()]
        for tensor in self._row_counts.keys() & outputs:
            count = self._row_counts[tensor].buffer
            count.last = len(plan.labels)
            plan.row_counts.append((outputs.index(tensor), count.slot))
        self._lay_out_arena()
        plan.part_starts = [0]
        if parts:
            self._repeat(outputs, parts)
        plan.is_long = self._cycles * len(plan.part_starts) > _CYCLES_OF_LONG_PLAN
        computed = [output for output in plan.outputs if isinstance(output, tuple)]
        size = sum(prod(shape) * dtype.itemsize for _, shape, dtype in computed)
        spend("arena_bytes", size, "the memory of a run")
        return plan

    def _lay_out_arena(self) -> None:
        plan = self._plan
        inside = [buffer for buffer in self._buffers if not buffer.external and buffer.first >= 0]
        offsets, size = lay_out(inside)
        spend("arena_bytes", size + self._scratch * self.machine.threads, "the memory of a run")
        plan.arena_bytes = size + ALIGNMENT  # byte kernels read a little past a tensor's end
        plan.scratch_bytes = self._scratch
        by_buffer = dict(zip(inside, offsets, strict=True))
        plan.offsets = [by_buffer.get(buffer, 0) for buffer in self._buffers]
        holders = {view.buffer: tensor for tensor, view in reversed(self._views.items())}
        plan.buffers = {buffer: holders.get(buffer) for buffer in inside}

    def _repeat(self, outputs: Sequence[Tensor], parts: Parts) -> None:
        plan, item_bytes = self._plan, [0] * len(self._buffers)
        slots = [
            view.buffer.slot for t, view in self._inputs.items() if view and t in parts.batched
        ]
        for index, (tensor, output) in enumerate(zip(outputs, plan.outputs, strict=True)):
            if tensor in parts.batched and isinstance(output, tuple):
                slot, shape, dtype = output
                plan.outputs[index] = slot, (parts.starts[-1] + parts.size, *shape[1:]), dtype
                slots.append(slot)
        for slot in slots:
            item_bytes[slot] = self._buffers[slot].size // parts.size
        plan.part_starts, plan.item_bytes = parts.starts, item_bytes

    def _export(self, tensor: Tensor) -> tuple[int, Sizes, DType] | Array:
        value = self.sized(tensor).value
        if value is not None:
            return value
        self.node = tensor.producer or self.node
        view = result = self.view(tensor)
        size = view.size * view.dtype.itemsize
        whole = view.is_dense and not view.base and size == view.buffer.size
        if view.dtype == _INT8:
            result = self.map("flip_sign", view, self.new(view.shape, _INT8), 0.03)
        elif view.buffer.external or not whole or view.buffer.overread:
            result = self.new(view.shape, view.dtype)
            self.copy(view, result)
        result.buffer.external = True
        return result.buffer.slot, view.shape, tensor.dtype


def _view_of(block: Block[Any]) -> View:
    shape = block.array.shape
    return View(Buffer(0, 0, True, block), 0, block.array.dtype, shape, dense_strides(shape))


def _has_whole_runs(strides: list[int], length: int) -> bool:
    return strides[-1] == 1 and not any(stride % length for stride in strides[:-1])


def _order_for_copy(sizes: list[int], layouts: list[list[int]]) -> None:
    """Make the last two loops those that suit the copy kernel."""
    last, source = len(sizes) - 1, layouts[1]
    if last < 1:
        return
    if source[last] not in (0, 1) and 1 in source:  # a transposition
        moved, place = source.index(1), last - 1
    elif sizes[last] < 4 and sizes[last - 1] < 4:
        moved, place = sizes.index(max(sizes)), last
    else:
        return
    for values in (sizes, *layouts):
        values.insert(place, values.pop(moved))
