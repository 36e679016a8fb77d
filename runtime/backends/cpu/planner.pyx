"""What workloads build a plan with: views of tensors, new buffers, and steps.

Every int8 tensor is held with its top bit flipped, since byte dot products want unsigned inputs.
"""

from math import prod

import numpy as np

from ...memory.layout import ALIGNMENT, lay_out
from ...network import FLOAT32, UNBOUNDED, LayerError
from ...network.limits import spend
from .held import held_bounds, held_zero_point, is_bytes
from ..views import Buffer, View, dense_strides, merge_axes

cimport numpy as cnp
from libc.stdint cimport uintptr_t

from .args cimport Kernel, kMaxRank
from .executor cimport Step

cnp.import_array()

# Tiles beyond one for each thread even out delays, if each holds this much work.
cdef double _CYCLES_FOR_SPARE_TILE = 100000
cdef int _MOST_TILES_A_THREAD = 4
# Ctrl-C is heard between tiles, in plans that take long enough for that to matter.
cdef double _MOST_CYCLES_A_TILE = 4e7, _CYCLES_OF_LONG_PLAN = 1e7
cdef int64_t _MOST_SLICES = 1 << 14

_CONSTANTS = Buffer(0, 0, True)
_INT8 = np.dtype(np.int8)


cdef void* address(array) except? NULL:
    return NULL if array is None else cnp.PyArray_DATA(<cnp.ndarray?>array)


cdef Codes codes_of(tensor, clamp) except *:
    low, high = held_bounds(tensor, clamp)
    return Codes(held_zero_point(tensor), low, high)


cdef class Planner:
    """`actual` maps each tensor of unknown shape to what it is in this plan. Steps are put down
    to the current `node`. `shared` lets workloads reuse what another has computed.
    """

    def __init__(self, Machine machine, dict constants, inputs, dict actual):
        self.machine, self.constants, self.actual = machine, constants, actual
        self.plan = Plan()
        self.views, self.shared, self.buffers = {}, {}, [_CONSTANTS]
        self.input_views = dict.fromkeys(inputs)

    cdef void* step(self, str kernel, size_t size, int64_t tiles) except NULL:
        """Append a step, and return its zeroed arguments."""
        cdef Step step
        step.kernel = <Kernel><uintptr_t>self.machine.kernels[kernel]
        step.args, step.tiles = self.plan.allocate(size), tiles
        self.plan.steps.push_back(step)
        self.plan.labels.append((self.node, kernel))
        return <void*>step.args

    cdef Ref ref(self, view) except *:
        """The newest step uses this view."""
        buffer = view.buffer
        buffer.last = self.plan.steps.size() - 1
        if buffer.first < 0:
            buffer.first = buffer.last
        return Ref(buffer.slot, view.base)

    cdef void* keep(self, array) except NULL:
        self.plan.kept.append(array)
        return address(array)

    cdef int need_scratch(self, int64_t size) except -1:
        self.plan.scratch_bytes = max(self.plan.scratch_bytes, (size + 255) & ~127)

    cdef int64_t slices(self, double cycles, int64_t units) noexcept:
        """The fewest pieces of this work that can be interrupted promptly."""
        self.cycles += cycles
        return max(<int64_t>min(cycles / _MOST_CYCLES_A_TILE, min(units, _MOST_SLICES)), 1)

    cdef int64_t tiles(self, double cycles, int64_t units) noexcept:
        cdef int threads = self.machine.threads
        cdef int64_t slices = self.slices(cycles, units)
        if slices > (_MOST_TILES_A_THREAD * threads if threads > 1 else 1):
            return slices // threads * threads
        if threads == 1 or cycles < self.machine.cycles_to_share:
            return 1
        cdef double each = min(cycles / (threads * _CYCLES_FOR_SPARE_TILE), _MOST_TILES_A_THREAD)
        cdef int64_t rounds = max(min(<int64_t>each, units // (4 * threads)), 1)
        return max(
            <int64_t>min(min(threads * rounds, units), 2 * cycles / self.machine.cycles_to_share), 1
        )

    cdef int fill_loops(self, Loops* loops, sizes, layouts, int least_rank) except -1:
        cdef int axis, operand, extra = max(least_rank - len(sizes), 0)
        if len(sizes) > kMaxRank:
            raise LayerError(
                f"it needs more than {kMaxRank} nested loops; use the reference backend"
            )
        loops.rank = len(sizes) + extra
        for axis in range(loops.rank):
            loops.sizes[axis] = 1 if axis < extra else sizes[axis - extra]
            for operand in range(len(layouts) if axis >= extra else 0):
                loops.strides[operand][axis] = layouts[operand][axis - extra]

    cdef ElementwiseArgs* elementwise(self, str kernel, views, double cost) except NULL:
        """A step over views of one shape, the output first, at `cost` cycles an element."""
        sizes, layouts = merge_axes(views[0].shape, [view.strides for view in views])
        if kernel == "copy":
            _order_for_copy(sizes, layouts)
        cdef int64_t size = prod(sizes)
        cdef int64_t tiles = self.tiles(size * cost, size)
        cdef ElementwiseArgs* args = <ElementwiseArgs*>self.step(
            kernel, sizeof(ElementwiseArgs), tiles
        )
        self.fill_loops(&args.loops, sizes, layouts, 2)
        for index, view in enumerate(views):
            args.operands[index] = self.ref(view)
        args.element_bytes = views[0].dtype.itemsize
        return args

    cdef MapArgs* map(self, str kernel, x, y, double cost) except NULL:
        x = self.dense(x)
        cdef int64_t size = x.size
        cdef MapArgs* args = <MapArgs*>self.step(
            kernel, sizeof(MapArgs), self.tiles(size * cost, size)
        )
        args.x, args.y, args.size = self.ref(x), self.ref(y), size
        return args

    cpdef tuple shape(self, tensor):
        return self.actual.get(tensor, tensor).info.shape

    cpdef reserve(self, size):
        """Count the bytes of a table that the plan will keep, before it is made."""
        spend("arena_bytes", size, f"the plan, up to node '{self.node.name}',")

    cpdef view(self, tensor):
        """The tensor as it is held, in whatever layout it has."""
        view = self.views.get(tensor)
        if view is not None:
            return view
        if tensor.value is not None:
            if tensor not in self.constants:
                self.constants[tensor] = _held(tensor.value)
            view = self.constant(self.constants[tensor])
        elif tensor in self.input_views:
            view = self.input_views[tensor] = self.new(self.shape(tensor), tensor.dtype)
            view.buffer.external = True
            if tensor.dtype == _INT8:
                given, view = view, self.new(view.shape, _INT8)
                self.map("flip_sign", given, view, 0.03)
        else:
            view = self.constant(_held(self.actual[tensor].value))
        self.views[tensor] = view
        return view

    cpdef constant(self, array):
        """A view of a dense array."""
        base = <uintptr_t>self.keep(array)
        return View(_CONSTANTS, base, array.dtype, array.shape, dense_strides(array.shape))

    cpdef new(self, tuple shape, dtype):
        buffer = Buffer(len(self.buffers), prod(shape) * dtype.itemsize)
        self.buffers.append(buffer)
        return View(buffer, 0, dtype, shape, dense_strides(shape))

    cpdef output(self, tensor):
        """New, dense memory for a tensor."""
        view = self.views[tensor] = self.new(self.shape(tensor), tensor.dtype)
        return view

    cpdef bind(self, tensor, view):
        self.views[tensor] = view

    cpdef copy(self, source, target):
        if 0 in target.shape:
            return
        source = source.broadcast(target.shape)
        sizes, layouts = merge_axes(target.shape, [target.strides, source.strides])
        run = sizes[-1] * target.dtype.itemsize if sizes else 0
        if len(sizes) > 1 and run in (2, 4, 8) and layouts[0][-1] == layouts[1][-1] == 1:
            # A short run that lies whole on both sides moves as one larger element.
            if not any([stride % sizes[-1] for layout in layouts for stride in layout[:-1]]):
                target, source = [
                    View(view.buffer, view.base, np.dtype(f"u{run}"), tuple(sizes[:-1]),
                         tuple([stride // sizes[-1] for stride in layout[:-1]]))
                    for view, layout in zip((target, source), layouts)
                ]
        self.elementwise("copy", (target, source), 0.06 * target.dtype.itemsize)

    cpdef dense(self, view):
        if view.is_dense:
            return view
        copied = self.shared.get(view)
        if copied is None:
            copied = self.shared[view] = self.new(view.shape, view.dtype)
            self.copy(view, copied)
        return copied

    cpdef reshape(self, view, tuple shape):
        return view.reshaped(shape) or self.dense(view).reshaped(shape)

    cpdef real(self, tensor):
        """The tensor as float32, decoded if it is quantized."""
        cdef MapArgs* args
        if tensor.quantization is None:
            return self.view(tensor)
        key = tensor, FLOAT32
        if tensor.value is not None:
            if key not in self.constants:
                self.constants[key] = _held(tensor.real_value())
            return self.constant(self.constants[key])
        if key not in self.shared:
            self.shared[key] = self.new(self.shape(tensor), FLOAT32)
            kernel = "dequantize" if is_bytes(tensor) else "dequantize_shorts"
            args = self.map(kernel, self.view(tensor), self.shared[key], 0.15)
            args.scale, args.codes.zero_point = tensor.quantization.scale, held_zero_point(tensor)
        return self.shared[key]

    cpdef store(self, tensor, view):
        """Make the view the tensor, encoding it first if it holds real values for codes."""
        if view.dtype == tensor.dtype:
            return self.bind(tensor, view)
        kernel = "quantize" if is_bytes(tensor) else "quantize_shorts"
        cdef MapArgs* args = self.map(kernel, view, self.output(tensor), 0.3)
        args.scale, args.codes = tensor.quantization.scale, codes_of(tensor, UNBOUNDED)

    def finish(self, outputs, parts=None):
        """Steps write straight into the caller's arrays where they can; the rest is laid out.

        With `parts`, the steps so far are for one part of the batch.
        """
        cdef Plan plan = self.plan
        plan.outputs = [self._export(tensor) for tensor in outputs]
        plan.input_slots = [view.buffer.slot if view else 0 for view in self.input_views.values()]
        inside = [buffer for buffer in self.buffers if not buffer.external and buffer.first >= 0]
        offsets, size = lay_out(inside)
        scratch = <object>plan.scratch_bytes * <object>self.machine.threads
        spend("arena_bytes", size + scratch, "the memory of a run")
        plan.is_long = self.cycles * (len(parts.starts) if parts else 1) > _CYCLES_OF_LONG_PLAN
        plan.arena_bytes = size + ALIGNMENT  # byte kernels read a little past a tensor's end
        plan.offsets.resize(len(self.buffers))
        for buffer, offset in zip(inside, offsets):
            plan.offsets[buffer.slot] = offset
        holders = {view.buffer: tensor for tensor, view in reversed(self.views.items())}
        plan.buffers = {buffer: holders.get(buffer) for buffer in inside}
        plan.part_starts = [0]
        if parts:
            self._repeat(outputs, parts)
        results = [output for output in plan.outputs if type(output) is tuple]
        size = sum([prod(shape) * dtype.itemsize for _, shape, dtype in results])
        spend("arena_bytes", size, "the memory of a run")
        return plan

    def _repeat(self, outputs, parts):
        cdef Plan plan = self.plan
        slots = {slot: tensor for slot, tensor in zip(plan.input_slots, self.input_views) if slot}
        for index, tensor in enumerate(outputs):
            if tensor in parts.batched:
                slot, shape, dtype = plan.outputs[index]
                plan.outputs[index] = slot, (parts.starts[-1] + parts.size, *shape[1:]), dtype
                slots[slot] = tensor
        plan.part_starts = parts.starts
        plan.item_bytes.resize(len(self.buffers))
        for slot, tensor in slots.items():
            if tensor in parts.batched:
                plan.item_bytes[slot] = self.buffers[slot].size // parts.size

    def _export(self, tensor):
        value = self.actual.get(tensor, tensor).value
        if value is not None:
            return value
        self.node = tensor.producer
        view = result = self.view(tensor)
        whole = (
            view.is_dense and not view.base and view.size * view.dtype.itemsize == view.buffer.size
        )
        if view.dtype == _INT8:
            result = self.new(view.shape, _INT8)
            self.map("flip_sign", view, result, 0.03)
        elif view.buffer.external or not whole or view.buffer.overread:
            result = self.new(view.shape, view.dtype)
            self.copy(view, result)
        result.buffer.external = True
        return result.buffer.slot, view.shape, tensor.dtype


cdef _held(array):
    array = np.require(array, requirements="CA")
    return np.asarray(array ^ np.int8(-128)) if array.dtype == _INT8 else array


cdef _order_for_copy(list sizes, list layouts):
    """Make the last two loops those that suit the copy kernel."""
    cdef int last = len(sizes) - 1
    if last < 1:
        return
    source = layouts[1]
    if source[last] not in (0, 1) and 1 in source:  # a transposition
        moved, place = source.index(1), last - 1
    elif sizes[last] < 4 and sizes[last - 1] < 4:
        moved, place = sizes.index(max(sizes)), last
    else:
        return
    for values in (sizes, *layouts):
        values.insert(place, values.pop(moved))
