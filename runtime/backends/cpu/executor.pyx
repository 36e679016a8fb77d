"""Runs a plan: binds the caller's arrays, releases the GIL once, and walks the steps.

This is the only bridge from Python to the kernels. It is compiled because a small model runs in
microseconds, so that binding arrays and filling in a template would otherwise cost more than the
layers. native/steps.pxi writes the steps, and native/plan.pxi makes a plan of them.
"""

import os
from sys import intern
from threading import get_ident, main_thread

import numpy as np

from ...memory.store import Blob
from ...network import InputError
from ...network.limits import spend
from ...network.tape import Traced

cimport cython
cimport numpy as cnp
from cpython.unicode cimport PyUnicode_AsUTF8
from libc.stdint cimport int32_t, int64_t, uintptr_t
from libc.string cimport memcmp, strcmp
from libcpp.vector cimport vector

cnp.import_array()


cdef extern from "native/pool.h" namespace "nncli" nogil:
    ctypedef void* Kernel

    struct NamedKernel:
        const char* name
        const char* args
        Kernel kernel

    struct InstructionSet:
        const char* name
        int lanes, bfloat_terms
        bint wide_weights, has_safe_quads
        int byte_terms, byte_shift, nibble_rows, nibble_vectors
        int[5] float_rows
        int[5] byte_rows
        const NamedKernel* kernels

    struct Step:
        Kernel kernel
        const void* args
        int64_t tiles, target

    struct Tally:
        double seconds
        int64_t calls

    cppclass Interrupt:
        int (*poll)() noexcept nogil
        bint raised

    struct Workspace:
        char** slots
        char* scratch
        int64_t scratch_bytes

    struct Outcome:
        int64_t iterations_left, failed, number

    cppclass ThreadPool:
        ThreadPool(int threads)
        void run(const Step*, int64_t, const Workspace&, Tally*, Interrupt&, Outcome&) except +


cdef extern from "native/detect.h" namespace "nncli":
    vector[const InstructionSet*] usable_instruction_sets()
    bint has_bfloats()
    bint has_spare_adders()


cdef extern from "native/signals.h" namespace "nncli":
    int run_signal_handlers() noexcept nogil


cdef extern from "Python.h":
    # Cython passes on the exception that is set.
    void reraise "(void)PyErr_Occurred"() except *


# An arena smaller than this is not worth freeing.
cdef int64_t _SMALL_ARENA = 32 << 20


def instruction_sets():
    """Return the names of the instruction sets that this processor runs, fastest first."""
    cdef vector[const InstructionSet*] usable = usable_instruction_sets()
    return [usable[i].name.decode() for i in range(usable.size())]


cdef class Machine:
    """A machine is one instruction set's kernels, with the threads that run them."""

    cdef ThreadPool* pool
    cdef readonly dict kernels
    cdef readonly str isa
    cdef readonly int threads, lanes, byte_terms, byte_shift, nibble_rows, nibble_vectors
    cdef readonly int bfloat_terms
    cdef public double cycles_to_share, bytes_to_chain, bytes_to_split
    cdef readonly bint wide_weights, has_safe_quads, has_spare_adders
    cdef public bint separates_buffers, is_exact, uses_bfloats, uses_int16
    cdef readonly set sensitive_tensors
    cdef readonly tuple float_rows, byte_rows

    def __init__(self, int threads):
        names = instruction_sets()
        self.isa = os.environ.get("NNCLI_ISA", "").strip().lower() or names[0]
        if self.isa not in names:
            raise InputError(
                f"NNCLI_ISA is '{self.isa}', but this processor runs only {', '.join(names)}"
            )
        cdef const InstructionSet* chosen = usable_instruction_sets()[names.index(self.isa)]
        self.lanes, self.wide_weights = chosen.lanes, chosen.wide_weights
        self.has_safe_quads = chosen.has_safe_quads
        self.has_spare_adders = has_spare_adders()
        self.byte_terms, self.byte_shift = chosen.byte_terms, chosen.byte_shift
        self.nibble_rows, self.nibble_vectors = chosen.nibble_rows, chosen.nibble_vectors
        self.bfloat_terms = chosen.bfloat_terms * has_bfloats()
        self.float_rows = tuple([chosen.float_rows[i] for i in range(5)])
        self.byte_rows = tuple([chosen.byte_rows[i] for i in range(5)])
        self.kernels, self.sensitive_tensors = {}, set()
        cdef const NamedKernel* entry = chosen.kernels
        while entry.name:
            self.kernels[entry.name.decode()] = <uintptr_t>entry
            entry += 1
        self.threads = threads
        self.cycles_to_share = 12000  # A shorter step is done before another thread sees it.
        self.bytes_to_chain = 512 * 1024  # A smaller tensor stays in a core's cache anyway.
        self.bytes_to_split = 256 * 1024  # A batch with larger tensors runs in parts.
        self.pool = new ThreadPool(threads)

    def __dealloc__(self):
        del self.pool


include "native/steps.pxi"
include "native/plan.pxi"


@cython.final
cdef class Runner:
    """A runner gives each concurrent caller its own arena, and keeps it for the next call."""

    cdef readonly Machine machine
    cdef list arenas
    cdef dict needs  # This maps a segment to the bytes that its latest large run took.

    def __init__(self, Machine machine):
        self.machine, self.arenas, self.needs = machine, [], {}

    def run(self, Plan plan, list inputs, cnp.ndarray tallies=None, list targets=None):
        """Run the plan on dense arrays of the planned dtypes and shapes, and return its outputs.

        `targets` has an array or None for each output. One that does not suit is passed over.
        `tallies` gets each step's time and its number of calls.
        """
        cdef Outcome outcome
        cdef Tally* counts = NULL
        if tallies is not None:
            counts = <Tally*>tallies.data
        results = self.attempt(plan, inputs, counts, targets, outcome)
        failed, iterations = outcome.failed, plan.max_iterations - outcome.iterations_left
        if iterations:
            is_over = iterations > plan.max_iterations
            loop = plan.template.steps.labels[failed].node if is_over else None
            what = f"the loop '{(loop or plan.template.first_loop).name}'"
            spend("loop_turns", iterations, f"{what}, with the run's other loops,")
        if failed >= 0:
            label = plan.template.steps.labels[failed]
            raise InputError(label.node.explain(label.fault.replace("{}", str(outcome.number))))
        return results

    cdef cnp.ndarray take_arena(self, Plan plan, int64_t needed):
        """Return an arena of at least `needed` bytes, reusing an idle one if it can.

        One that an earlier input has grown far beyond what runs now need is freed.
        """
        cdef cnp.ndarray arena = self.arenas.pop() if self.arenas else None
        cdef int64_t size = 0 if arena is None else arena.shape[0]
        if max(size, needed) > _SMALL_ARENA:
            self.needs[plan.template.segment] = needed
        if size < needed or (size > _SMALL_ARENA and size > 4 * max(self.needs.values())):
            arena = None  # The old arena is freed before the new one is allocated.
            arena = np.empty(needed, np.uint8)
        return arena

    cdef list attempt(self, Plan plan, list inputs, Tally* tallies, list targets, Outcome& outcome):
        """Run the plan, and report a kernel's fault in `outcome` instead of raising it."""
        cdef Py_ssize_t i, slot, count = plan.offsets.size()
        cdef int64_t scratch_bytes = plan.scratch_bytes * self.machine.threads
        cdef int64_t needed = 64 + plan.arena_bytes + scratch_bytes + count * sizeof(char*)
        cdef cnp.ndarray arena = self.take_arena(plan, needed)
        cdef char* start = <char*>((<uintptr_t>arena.data + 63) & ~<uintptr_t>63)
        cdef Workspace memory
        cdef char** slots = <char**>(start + plan.arena_bytes + scratch_bytes)
        memory.slots, memory.scratch = slots, start + plan.arena_bytes
        memory.scratch_bytes = plan.scratch_bytes
        for i in range(count):
            slots[i] = start + plan.offsets[i]
        for i in range(len(plan.input_slots)):
            slot = plan.input_slots[i]
            if slot:
                slots[slot] = (<cnp.ndarray?>inputs[i]).data
        slots[0] = NULL
        if self.machine.separates_buffers:
            _allocations = _allocate_separately(plan, slots, &memory.scratch, scratch_bytes)
        cdef list results = _bind_outputs(plan, slots, targets)
        cdef int64_t item = 0, advance
        outcome.iterations_left = plan.max_iterations
        cdef Interrupt interrupt
        # Python handles signals on the main thread only.
        if plan.is_long and get_ident() == main_thread().ident:
            interrupt.poll = run_signal_handlers
        with nogil:
            while True:
                self.machine.pool.run(
                    plan.steps.data(), plan.steps.size(), memory, tallies, interrupt, outcome
                )
                # The last part may overlap the one before it, so that one plan serves them all.
                advance = min(plan.part_size, plan.batch - plan.part_size - item)
                if outcome.failed >= 0 or advance <= 0:
                    break
                item += advance
                for i in range(count):
                    slots[i] += advance * plan.item_bytes[i]
        for i in range(len(plan.counted) if outcome.failed < 0 else 0):
            index, axis, slot = plan.counted[i]
            shape = list(results[index].shape)
            shape[axis] = (<int64_t*>slots[slot])[0]
            results[index].resize(shape, refcheck=False)
        self.arenas.append(arena)
        if interrupt.raised:
            reraise()
        return results


cdef list _bind_outputs(Plan plan, char** slots, list targets):
    """Return the output arrays, with the slots of the computed ones pointed at them."""
    cdef list results = []
    for output in plan.outputs:
        if type(output) is tuple:
            shape, dtype = (<tuple>output)[1], (<tuple>output)[2]
            result = None if targets is None or plan.counted else targets[len(results)]
            if result is None or not _suits(result, shape, dtype):
                result = _empty(shape, dtype)
            slots[<Py_ssize_t>(<tuple>output)[0]] = (<cnp.ndarray>result).data
        else:
            result = output.copy()
        results.append(result)
    return results


cdef list _allocate_separately(Plan plan, char** slots, char** scratch, int64_t scratch_bytes):
    """Allocate each buffer by itself, since a sanitizer sees no borders within the arena."""
    cdef list allocations = [np.empty(scratch_bytes, np.uint8)]
    scratch[0] = (<cnp.ndarray>allocations[0]).data
    for (slot, size, _, _), buffer in zip(plan.template.arena, plan.template.holders):
        allocations.append(np.empty(plan.values[size] + 64 * buffer.overread, np.uint8))
        slots[<Py_ssize_t>slot] = (<cnp.ndarray>allocations[-1]).data
    return allocations


cdef object _empty(tuple shape, cnp.dtype dtype):
    cdef cnp.npy_intp[64] sizes
    cdef int axis, rank = len(shape)
    for axis in range(rank):
        sizes[axis] = shape[axis]
    return cnp.PyArray_SimpleNew(rank, sizes, dtype.type_num)


cdef bint _is_like(value, tuple shape, cnp.dtype dtype) except -1:
    """Return whether the value is a dense, aligned array of this shape and dtype."""
    if not isinstance(value, cnp.ndarray):
        return False
    cdef cnp.ndarray array = <cnp.ndarray>value
    cdef int axis
    if not cnp.PyArray_ISCARRAY_RO(array) or array.ndim != len(shape):
        return False
    for axis in range(array.ndim):
        if array.shape[axis] != <Py_ssize_t>shape[axis]:
            return False
    return array.descr is dtype or cnp.PyArray_EquivTypes(array.descr, dtype)


cdef bint _suits(target, tuple shape, cnp.dtype dtype) except -1:
    return _is_like(target, shape, dtype) and cnp.PyArray_ISWRITEABLE(<cnp.ndarray>target)


cdef bint _has_bytes(cnp.ndarray array, bytes data) noexcept:
    return not memcmp(array.data, <const char*>data, len(data))


cdef bint _overlaps(cnp.ndarray array, list others) except -1:
    """Return whether a dense array shares memory with any of the others, each dense or None."""
    cdef cnp.ndarray other
    for other in others:
        if other is not None and array.data < other.data + cnp.PyArray_NBYTES(other):
            if other.data < array.data + cnp.PyArray_NBYTES(array):
                return True
    return False


@cython.final
cdef class BoundPlan:
    """A bound plan knows the names of its inputs and outputs, and serves calls like an earlier one.

    Small models take microseconds, so the general checks would cost more than their layers.
    The plan's inputs end with the variables in `reads`, and its outputs with those in `writes`.
    """

    cdef Runner runner
    cdef Plan plan
    cdef list input_names, output_names, reads, writes, shapes, dtypes, keys

    def __init__(self, Runner runner, Plan plan, inputs, keyed, names):
        self.runner, self.plan = runner, plan
        self.input_names, self.output_names, self.reads, self.writes = names
        self.shapes = [array.shape for array in inputs]
        self.dtypes = [array.dtype for array in inputs]
        self.keys = [array.tobytes() if flag else None for array, flag in zip(inputs, keyed)]

    @cython.binding(False)  # Python calls a builtin method faster
    def run(self, feeds, out, dict variables, /):
        """Return the outputs by name, or None if the call is unlike the earlier one or fails."""
        if type(feeds) is not dict or len(<dict>feeds) != len(self.input_names):
            return None
        # The variables have yet to be initialized.
        if (self.reads or self.writes) and not variables:
            return None
        cdef Py_ssize_t i, count = len(self.output_names)
        cdef list inputs = [(<dict>feeds).get(name) for name in self.input_names]
        for name in self.reads:
            inputs.append(variables.get(name))
        for i in range(len(inputs)):
            if not _is_like(inputs[i], self.shapes[i], self.dtypes[i]):
                return None
            if self.keys[i] is not None and not _has_bytes(inputs[i], self.keys[i]):
                return None
        cdef list targets = None
        if out is not None:
            targets = self.targets(out, inputs)
            if targets is None:
                return None
        cdef Outcome outcome
        cdef list results = self.runner.attempt(self.plan, inputs, NULL, targets, outcome)
        if outcome.failed >= 0:
            return None
        for i in range(len(self.writes)):
            variables[self.writes[i]] = results[count + i]
        return {self.output_names[i]: results[i] for i in range(count)}

    cdef list targets(self, out, list inputs):
        """Return an array or None for each output, or None unless all of `out` can be written."""
        if type(out) is not dict or self.plan.counted:
            return None
        cdef list targets = []
        cdef Py_ssize_t found = 0
        for name in self.output_names:
            target, output = (<dict>out).get(name), self.plan.outputs[len(targets)]
            if target is not None:
                if type(output) is not tuple or not _suits(target, output[1], output[2]):
                    return None
                if _overlaps(target, inputs) or _overlaps(target, targets):
                    return None
                found += 1
            targets.append(target)
        return targets + [None] * len(self.writes) if found == len(<dict>out) else None
