"""What workloads build a plan with: views of tensors, new buffers, and steps.

Views are lazy. A tensor is copied, cast or dequantized only when a workload asks for it in that
form, and a dense or dequantized copy is shared with later readers.

The storage form of int8 has its top bit flipped, since 8-bit dot products want unsigned inputs.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any

import numpy as np

from ....memory.store import Blob, WeightStore
from ....network import FLOAT32, INT64, UNBOUNDED, Array, DType, Node, Tensor
from ....network.layers.fused import Fused, plain_nodes
from ....network.limits import limit
from ....network.tape import exceeds, recorded, same_sizes
from ....network.types import is_16_bit_float
from ...element_types import is_bytes
from ...planning import BasePlanner
from ...shape_arithmetic import is_traced
from ...sizing import ResolvedTensors
from ...views import Buffer, Sizes, View, dense_strides, merge_axes
from ..arguments.elementwise_program import ElementwiseProgram
from ..arguments.storage import storage_zero_point, to_storage
from ..arguments.structs import MAX_RANK, ElementwiseArgs, Loops, MapArgs, QuantizedRange, Struct
from ..executor import Machine, Steps
from .template import PlannedNode, StepLabel
from .tiling import Tiling

_INT8 = np.dtype(np.int8)
# A copy with more loops than a step has is made in parts.
_MOST_COPIES = 256
_SMALL_SHEET, _MANY_SHEETS = 100, 32


class Planner(BasePlanner):
    """A planner collects the steps and the buffers of one plan.

    Sizes may be traced, so a workload follows docs/development/adding-an-operator.md.
    """

    resolved: ResolvedTensors

    def __init__(
        self,
        machine: Machine,
        store: WeightStore,
        inputs: Sequence[Tensor],
        resolved: ResolvedTensors,
    ) -> None:
        super().__init__(resolved)
        self.machine, self._store = machine, store
        self.tiling = Tiling(machine.threads, machine.cycles_to_share)
        # Through this, a workload reuses what another has computed.
        self.shared: dict[Hashable, Any] = {}
        self.steps, self.rows, self.loops = Steps(), list[PlannedNode](), list[Node]()
        self.buffers = [Buffer(0, 0, True)]
        self.views: dict[Tensor, View] = {}
        self.inputs: dict[Tensor, View | None] = dict.fromkeys(inputs)
        # Each tensor that the data sizes has an axis here, and the int64 that holds its size.
        self.counted: dict[Tensor, tuple[int, View]] = {}
        self.cycles, self.scratch = [0.0], [0]
        # Such a tensor may have more room than the limit tensor_bytes lets it fill.
        self.may_exceed_limit = False

    def begin(self, node: Node) -> None:
        """Attribute the next steps to a node. If it is fused, errors name the first in its body."""
        self.node = plain_nodes([node])[0] if isinstance(node.layer, Fused) else node
        self.rows.append(PlannedNode(node, self.resolved, self.position))

    @property
    def position(self) -> int:
        """Return the index of the next step."""
        return len(self.steps.labels)

    def step(
        self, kernel: str, args: Struct, tiles: int = 1, scratch: int = 0, fault: str = ""
    ) -> None:
        """Add a step that calls a kernel once for each tile.

        `scratch` is the bytes that each tile may use. `fault` says what it means if a tile fails,
        with {} for the number that it reports.
        """
        self.steps.add(self.machine, StepLabel(self.node, kernel, fault), args, tiles)
        self.scratch.append(scratch)

    def slices(self, cycles: float, units: int) -> int:
        """Return the fewest pieces of this work that can be interrupted promptly."""
        self.cycles.append(cycles)
        return _slices(self.tiling, cycles, units)

    def tiles(self, cycles: float, units: int) -> int:
        """Return the number of tiles for work that can be cut into at most `units`."""
        self.cycles.append(cycles)
        return _tiles(self.tiling, cycles, units)

    def elementwise(self, kernel: str, views: Sequence[View], cost: float, **fields: Any) -> None:
        """Add a step over views of one shape, the output first, at `cost` cycles an element."""
        sizes, layouts = merge_axes(views[0].shape, [view.strides for view in views])
        if kernel == "copy":
            _order_for_copy(sizes, layouts)
        size, loops, width = prod(sizes), Loops.of(sizes, layouts, 2), views[0].dtype.itemsize
        args = ElementwiseArgs(operands=views, loops=loops, element_bytes=width, **fields)
        self.step(kernel, args, self.tiles(size * cost, size))

    def compute(self, program: ElementwiseProgram, inputs: Sequence[View], shape: Sizes) -> View:
        """Add a step that runs an elementwise program on inputs that broadcast to the shape."""
        y = self.new(shape, program.result.dtype)
        if 0 in shape:
            return y
        views = [y, *(self._contiguous_or_constant(view).broadcast(shape) for view in inputs)]
        sizes, layouts = merge_axes(shape, [view.strides for view in views])
        if _has_many_small_sheets(sizes):
            # The program would start anew for each sheet, which costs more than these copies.
            views = [self.dense(view) if any(view.strides) else view for view in views]
            sizes, layouts = merge_axes(shape, [view.strides for view in views])
        args = program.arguments(views, Loops.of(sizes, layouts, 2))
        tiles = self.tiles(y.size * program.cost, y.size)
        self.step("elementwise", args, tiles, program.scratch, "an integer is divided by zero")
        return y

    def _contiguous_or_constant(self, view: View) -> View:
        strides = [step for size, step in zip(view.shape, view.strides, strict=True) if size > 1]
        return view if strides[-1:] in ([], [0], [1]) else self.dense(view)

    def cast(self, x: View, dtype: DType) -> View:
        return (
            x
            if x.dtype == dtype
            else self.compute(ElementwiseProgram.cast(x.dtype, dtype), [x], x.shape)
        )

    def map(self, kernel: str, x: View, y: View, cost: float, **fields: Any) -> View:
        """Add a step from each element of x to one of y, which must be dense, and return y."""
        x, size = self.dense(x), x.size
        self.step(kernel, MapArgs(x=x, y=y, size=size, **fields), self.tiles(size * cost, size))
        return y

    def has(self, tensor: Tensor) -> bool:
        """Return whether `view` can give a tensor that is no input of the present node."""
        return tensor in self.views or tensor in self.inputs or self.sized(tensor).value is not None

    def table(self, make: Callable[..., Array], *numbers: Any) -> Blob[Any]:
        """Return a blob that belongs to this plan. `make` is a pure function of the numbers."""
        return _table(make, *numbers)

    def constant(
        self, dtype: DType, shape: Sizes, make: Callable[..., Array], *numbers: Any
    ) -> View:
        """Return a view of a table that `make`, a pure function, computes from the numbers."""
        blob = self.table(make, *numbers)
        return View(Buffer(0, 0, True, blob), 0, dtype, shape, dense_strides(shape))

    def number(self, value: float, dtype: DType) -> View:
        """Return a view of one number, which must already be in its storage form."""
        return self.constant(dtype, (), np.array, value, dtype)

    def zero(self, dtype: DType) -> View:
        return self.constant(dtype, (), _in_storage_form, 0, dtype)

    def new(self, shape: Sizes, dtype: DType = FLOAT32) -> View:
        buffer = Buffer(len(self.buffers), prod(shape) * dtype.itemsize)
        self.buffers.append(buffer)
        return View(buffer, 0, dtype, shape, dense_strides(shape))

    def view(self, tensor: Tensor) -> View:
        """Return the tensor in its storage form, in whatever layout it has."""
        view = self.views.get(tensor)
        if view is not None:
            return view
        if tensor.value is not None:
            store = self._store
            view = store.derive(
                tensor, "storage form", lambda: view_of(store.hold(to_storage(tensor.array)))
            )
        elif tensor in self.inputs:
            view = self.inputs[tensor] = self.new(self.shape(tensor), tensor.dtype)
            view.buffer.external = True
            if tensor.dtype == _INT8:
                view = self.map("flip_sign", view, self.new(view.shape, _INT8), 0.03)
        else:
            known = self.resolved[tensor].array
            numbers = tuple(known.flat) if is_traced(self.resolved[tensor]) else known
            view = self.constant(tensor.dtype, known.shape, _in_storage_form, numbers, tensor.dtype)
        self.views[tensor] = view
        return view

    def real(self, tensor: Tensor) -> View:
        """Return the tensor as float32 if it is quantized or a 16-bit float, or else as it is."""
        quantization, store, key = tensor.quantization, self._store, (tensor, FLOAT32)
        if quantization is None and not is_16_bit_float(tensor.dtype):
            return self.view(tensor)
        if tensor.value is not None:
            return store.derive(tensor, "real", lambda: view_of(store.hold(_real_value(tensor))))
        if quantization is None:
            return self.cast(self.view(tensor), FLOAT32)
        if key not in self.shared:
            kernel = "dequantize" if is_bytes(tensor) else "dequantize_shorts"
            x, y = self.view(tensor), self.new(self.shape(tensor))
            bounds = QuantizedRange(zero_point=storage_zero_point(tensor))
            self.shared[key] = self.map(
                kernel, x, y, 0.15, scale=quantization.scale, quantized=bounds
            )
        view: View = self.shared[key]
        return view

    def output(self, tensor: Tensor) -> View:
        """Give the tensor new, dense memory, and return a view of that."""
        view = self.views[tensor] = self.new(self.shape(tensor), tensor.dtype)
        return view

    def output_counted(self, tensor: Tensor, room: Sizes, axis: int = 0) -> tuple[View, View]:
        """Return room for an output that the data sizes, and an int64 for the size of its axis.

        The kernel fills the room densely from the start. The room counts against the limit
        arena_bytes, and only the output itself against tensor_bytes.
        """
        self.may_exceed_limit |= prod(room) * tensor.dtype.itemsize > limit("tensor_bytes")
        self.views[tensor] = self.new(room, tensor.dtype)
        self.counted[tensor] = axis, self.new((), INT64)
        return self.views[tensor], self.counted[tensor][1]

    def store(self, tensor: Tensor, view: View) -> None:
        """Make the view the tensor, quantizing or casting it first if it has another dtype."""
        if view.dtype == tensor.dtype or not tensor.quantization:
            self.views[tensor] = self.cast(view, tensor.dtype)
            return
        kernel = "quantize" if is_bytes(tensor) else "quantize_shorts"
        scale, bounds = tensor.quantization.scale, QuantizedRange.of(tensor, UNBOUNDED)
        self.map(
            kernel,
            self.cast(view, FLOAT32),
            self.output(tensor),
            0.3,
            scale=scale,
            quantized=bounds,
        )

    def copy(self, source: View, target: View) -> None:
        if 0 in target.shape:
            return
        views = [target, source.broadcast(target.shape)]
        sizes, layouts = merge_axes(target.shape, [view.strides for view in views])
        if len(sizes) > MAX_RANK and prod(sorted(sizes)[:-MAX_RANK]) <= _MOST_COPIES:
            axis = sizes.index(min(sizes))
            views = [
                view.with_layout(tuple(sizes), tuple(layout))
                for view, layout in zip(views, layouts, strict=True)
            ]
            for at in range(sizes[axis]):
                self.copy(*(view.sliced(axis, at, 1) for view in reversed(views)))
            return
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
        if (key := view.key) not in self.shared:
            self.shared[key] = self.new(view.shape, view.dtype)
            self.copy(view, self.shared[key])
        copied: View = self.shared[key]
        return copied

    def reshape(self, view: View, shape: Sizes) -> View:
        """Return the view in another shape. It is copied only if no strides can express that."""
        if same_sizes(view.shape, shape):
            return view
        return view.reshaped(shape) or self.dense(view).with_layout(shape, dense_strides(shape))

    def close_loop(self, start: int) -> None:
        """Make the last step jump back to `start`, and keep alive what the loop reads."""
        self.steps.set_jump_target(self.position - 1, start)
        self.loops.append(self.node)
        for buffer in self.buffers:
            if buffer.first < start <= buffer.last:
                buffer.last = self.position - 1

    @contextmanager
    def within(self, resolved: ResolvedTensors, views: dict[Tensor, View]) -> Iterator[None]:
        """Plan nodes other than the segment's. What their steps compute is unknown outside."""
        outer = self.resolved, self.views, self.inputs, self.shared, self.node
        self.resolved, self.views, self.inputs, self.shared = resolved, views, {}, {}
        yield
        self.resolved, self.views, self.inputs, self.shared, self.node = outer


_slices, _tiles = recorded(Tiling.slices), recorded(Tiling.tiles)


@recorded
def _table(make: Callable[..., Array], *numbers: Any) -> Blob[Any]:
    return Blob(np.require(make(*numbers), None, ["C", "A"]))


def _in_storage_form(numbers: Any, dtype: DType) -> Array:
    return to_storage(np.asarray(numbers, dtype))


def _real_value(tensor: Tensor) -> Array:
    return np.require(tensor.real_value(), FLOAT32, ["C", "A"])


def view_of(blob: Blob[Any]) -> View:
    shape = blob.array.shape
    return View(Buffer(0, 0, True, blob), 0, blob.array.dtype, shape, dense_strides(shape))


def _has_many_small_sheets(sizes: list[int]) -> bool:
    """Return whether the last two loops cover few elements, and the others repeat them often."""
    if len(sizes) < 3 or exceeds(sizes[-2] * sizes[-1], _SMALL_SHEET):
        return False
    return exceeds(prod(sizes[:-2]), _MANY_SHEETS)


def _has_whole_runs(strides: list[int], length: int) -> bool:
    return strides[-1] == 1 and not any(stride % length for stride in strides[:-1])


def _order_for_copy(sizes: list[int], layouts: list[list[int]]) -> None:
    """Make the last two loops those that suit the copy kernel."""
    last, source = len(sizes) - 1, layouts[1]
    if last < 1:
        return
    if source[last] not in (0, 1) and 1 in source:  # This is a transposition.
        moved, position = source.index(1), last - 1
    elif sizes[last] < 4 and sizes[last - 1] < 4:
        moved, position = sizes.index(max(sizes)), last
    else:
        return
    for values in (sizes, *layouts):
        values.insert(position, values.pop(moved))
