# Serializes each step's Struct into the layout that the C++ compiler gave it. This file is part of
# executor.pyx.
#
# The offsets come from `offsetof`, through native/fields.h, so Python assumes nothing about
# padding. A traced size is not written but noted as a patch, which each plan fills in.

cdef extern from "native/fields.h" namespace "nncli":
    struct Field:
        const char* owner
        const char* name
        const char* target
        char letter
        int64_t owner_bytes, offset, bytes, outer, inner

    const Field* kFields


cdef dict _read_layouts():
    """Map each struct's name to its size, and to the index in kFields of each of its fields."""
    cdef dict layouts = {}
    cdef Py_ssize_t i = 0
    while kFields[i].owner:
        layout = layouts.setdefault(kFields[i].owner.decode(), (kFields[i].owner_bytes, {}))
        layout[1][intern(kFields[i].name.decode())] = i
        i += 1
    return layouts


cdef dict _LAYOUTS = _read_layouts()


def dtype_of(struct_type):
    """Return the NumPy dtype of a struct whose fields are all numbers and enums."""
    size, fields = _LAYOUTS[struct_type.__name__]
    formats = [chr(kFields[<int>i].letter).replace("e", "i") for i in fields.values()]
    offsets = [kFields[<int>i].offset for i in fields.values()]
    layout = {"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size}
    return np.dtype(layout, align=True)


# A patch is a field that each plan fills in. Its source is a slot of the tape or, for a pointer to
# a struct, an offset in `args`.
cdef struct Patch:
    int64_t offset, source
    char letter


cdef int _set(char* to, char letter, value) except -1:
    """Write a value to a field. A 64-bit one is added to, so an address can get an offset."""
    if letter == b"q":
        (<int64_t*>to)[0] += <int64_t>value
    elif letter == b"i" or letter == b"e":
        (<int32_t*>to)[0] = value._value_ if letter == b"e" else value
    elif letter == b"f":
        (<float*>to)[0] = value
    elif letter == b"d":
        (<double*>to)[0] = value
    elif letter == b"?":
        to[0] = bool(value)
    elif type(value) is Blob:  # An address gets into a step in no other way.
        (<int64_t*>to)[0] += <int64_t><uintptr_t>value.address
    else:
        raise TypeError(f"a step may point only at a Blob, not at a {type(value).__name__}")
    return 0


@cython.final
cdef class Steps:
    """These are a template's steps, complete but for the numbers that are traced."""

    cdef vector[Step] steps  # Their `args` are offsets into the vector below.
    cdef vector[char] args
    cdef vector[Patch] patches, tile_patches
    cdef list blobs  # This keeps alive what the steps point at, unless a tape does.
    cdef readonly list labels

    def __init__(self):
        self.blobs, self.labels = [], []

    def add(self, Machine machine, label, args, tiles):
        cdef const NamedKernel* entry = <const NamedKernel*><uintptr_t>machine.kernels[label.kernel]
        cdef Step step = Step(entry.kernel, <void*>self.write(-1, args, entry.args), 0, 0)
        if type(tiles) is Traced:
            self.tile_patches.push_back(Patch(self.steps.size(), tiles.slot, 0))
        else:
            step.tiles = tiles
        self.steps.push_back(step)
        self.labels.append(label)

    def set_jump_target(self, Py_ssize_t step, Py_ssize_t target):
        """Set the step at which the run goes on when this one jumps."""
        self.steps.at(step).target = target

    cdef int64_t write(self, int64_t at, args, const char* expected) except -1:
        """Write a struct at an offset in `args`, or at the end if that is negative.

        Return the offset.
        """
        cdef str name = type(args).__name__
        if strcmp(PyUnicode_AsUTF8(name), expected):
            raise TypeError(f"a kernel takes {expected.decode()}, not {name}")
        cdef tuple layout = _LAYOUTS[name]
        cdef dict fields = layout[1]
        cdef const Field* field
        if at < 0:
            at = self.args.size()
            self.args.resize(at + (<int64_t>layout[0] + 7 & ~7))
        for key, value in (<dict>args.__dict__).items():
            field = &kFields[<Py_ssize_t>fields[key]]
            self.put(at + field.offset, field, value, field.bytes, field.outer, field.inner)
        return at

    cdef int put(self, int64_t at, const Field* field, value, int64_t size, int64_t length,
                 int64_t inner) except -1:
        """Write one field, which is an array if it has a `length`, and of arrays with `inner`."""
        cdef int64_t offset
        if value is None:
            return 0
        if length:
            if len(value) > length:
                raise IndexError(f"{field.name.decode()} holds at most {length} items")
            for item in value:
                self.put(at, field, item, size // length, inner, 0)
                at += size // length
        elif field.letter == b"s":
            self.write(at, value, field.target)
        elif field.letter == b"I":
            offset = self.write(-1, value, field.target)
            self.patches.push_back(Patch(at, offset, b"I"))
        elif field.letter == b"r":
            self.write_ref(at, value)
        else:
            self.set(at, field.letter, value)
        return 0

    cdef int set(self, int64_t at, char letter, value) except -1:
        if type(value) is Traced:
            self.patches.push_back(Patch(at, value.slot, letter))
            return 0
        if letter == b"B":
            self.blobs.append(value)
        return _set(&self.args[at], letter, value)

    cdef int write_ref(self, int64_t at, view) except -1:
        """Write a view as a Ref, and keep its buffer alive until this step."""
        buffer = view.buffer
        self.set(at + sizeof(int64_t), b"q", view.base)
        if not buffer.slot:
            return self.set(at + sizeof(int64_t), b"B", buffer.block)
        buffer.last = self.steps.size()
        if buffer.first < 0:
            buffer.first = buffer.last
        return self.set(at, b"q", buffer.slot)
