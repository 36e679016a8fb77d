# Makes a plan from a template and one set of sizes. This file is part of executor.pyx.
#
# A new input shape runs no shape rule or workload. The template's tape is replayed, and the results
# are patched into a copy of its steps.

def replay(tape, list inputs):
    """Return the value of each of the tape's slots for these inputs, or None if a guard fails."""
    cdef list values = (<list>tape.values).copy()
    cdef tuple slots
    cdef Py_ssize_t i, target
    for i, target in enumerate(<list>tape.inputs):
        values[target] = inputs[i]
    for function, slots, target in <list>tape.entries:
        if len(slots) == 2:
            result = function(values[<Py_ssize_t>slots[0]], values[<Py_ssize_t>slots[1]])
        else:
            result = function(*[values[i] for i in slots])
        if target >= 0:
            values[target] = result
        elif not result:
            return None
    return values


@cython.final
cdef class Plan:
    """A plan is the steps for one set of input shapes. It never changes once it is built."""

    cdef vector[Step] steps
    cdef vector[char] args
    cdef vector[int64_t] offsets, item_bytes
    cdef list input_slots, outputs, counted
    cdef int64_t batch, part_size, max_iterations
    cdef bint is_long
    cdef readonly object template
    cdef readonly list values
    cdef readonly int64_t arena_bytes, scratch_bytes, other_bytes, held_bytes

    def __init__(self, template, list values):
        self.template, self.values = template, values
        self.fill_in(template.steps)
        self.input_slots, self.counted = template.input_slots, template.counted
        self.max_iterations = template.max_iterations
        summary = values[template.summary]
        self.scratch_bytes, self.other_bytes, self.is_long, parts, outputs = summary
        self.batch, self.part_size, item_bytes = parts
        self.item_bytes, self.outputs = item_bytes, list(outputs)
        self.offsets.resize(template.slot_count)
        self.lay_out(template.arena, template.offsets if values is template.tape.values else None)
        self.held_bytes += sum([out.nbytes for out in outputs if type(out) is not tuple])

    cdef int fill_in(self, Steps steps) except -1:
        """Copy the template's steps, and patch this plan's sizes and addresses into them."""
        cdef Patch patch
        cdef size_t i
        self.steps, self.args = steps.steps, steps.args
        cdef char* args = self.args.data()
        cdef set tables = set()
        for patch in steps.patches:
            if patch.letter == b"I":
                (<char**>(args + patch.offset))[0] = args + patch.source
                continue
            _set(args + patch.offset, patch.letter, self.values[patch.source])
            if patch.letter == b"B":
                tables.add(self.values[patch.source])
        for patch in steps.tile_patches:
            self.steps[patch.offset].tiles = self.values[patch.source]
        for i in range(self.steps.size()):
            self.steps[i].args = args + <int64_t>self.steps[i].args
        self.held_bytes = self.args.size() + 32 * len(self.values)
        self.held_bytes += sum([table.array.nbytes for table in tables])
        return 0

    cdef int lay_out(self, list arena, list known) except -1:
        """Give each buffer its offset in the arena, unless the offsets are `known` already.

        In the template's order, each buffer is stacked on those that are alive with it.
        """
        cdef vector[int64_t] tops = vector[int64_t](self.steps.size() + 1)
        cdef int64_t i, slot, size, first, last, step, offset, end
        for i, (slot, size, first, last) in enumerate(arena):
            offset = 0
            if known is not None:
                offset = known[i]
            else:
                for step in range(first, last + 1):
                    offset = max(offset, tops[step])
            end = offset + (<int64_t>self.values[size] + 63 & ~63)
            if known is None:
                for step in range(first, last + 1):
                    tops[step] = end
            self.offsets[slot] = offset
            self.arena_bytes = max(self.arena_bytes, end)
        self.arena_bytes += 64  # The 8-bit kernels read a little past a tensor's end.
        return 0
