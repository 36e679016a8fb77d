# Writes a Struct of arguments.py as the compiler has laid it out. Part of executor.pyx.

cdef extern from "native/fields.h" namespace "nncli":
    struct Field:
        const char* owner
        const char* name
        const char* target
        char letter
        int64_t owner_bytes, offset, bytes, outer, inner

    const Field* kFields


cdef dict _read_layouts():
    """For each struct's name: its size, and the index in kFields of each of its fields."""
    cdef dict layouts = {}
    cdef Py_ssize_t i = 0
    while kFields[i].owner:
        layout = layouts.setdefault(kFields[i].owner.decode(), (kFields[i].owner_bytes, {}))
        layout[1][intern(kFields[i].name.decode())] = i
        i += 1
    return layouts


cdef dict _LAYOUTS = _read_layouts()


def dtype_of(struct_type):
    """For an array of structs whose fields are numbers."""
    size, fields = _LAYOUTS[struct_type.__name__]
    formats = [chr(kFields[<int>i].letter) for i in fields.values()]
    offsets = [kFields[<int>i].offset for i in fields.values()]
    layout = {"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size}
    return np.dtype(layout, align=True)


cdef char* _write(Plan plan, char* to, args, const char* expected) except NULL:
    """Without a place to write `to`, the plan gives one."""
    cdef str name = type(args).__name__
    if strcmp(PyUnicode_AsUTF8(name), expected):
        raise TypeError(f"a kernel takes {expected.decode()}, not {name}")
    cdef tuple layout = _LAYOUTS[name]
    cdef dict fields = layout[1]
    cdef const Field* field
    if not to:
        plan.owned.append(bytearray(layout[0]))
        to = PyByteArray_AS_STRING(plan.owned[-1])
    for key, value in (<dict>args.__dict__).items():
        field = &kFields[<Py_ssize_t>fields[key]]
        _put(plan, to + field.offset, field, value, field.bytes, field.outer, field.inner)
    return to


cdef int _put(Plan plan, char* to, const Field* field, value, int64_t size, int64_t length,
              int64_t inner) except -1:
    cdef char letter = field.letter
    if value is None:
        return 0
    if length:
        if len(value) > length:
            raise IndexError(f"{field.name.decode()} holds at most {length} items")
        for item in value:
            _put(plan, to, field, item, size // length, inner, 0)
            to += size // length
    elif letter == b"q":
        (<int64_t*>to)[0] = value
    elif letter == b"i" or letter == b"e":
        (<int32_t*>to)[0] = value._value_ if letter == b"e" else value
    elif letter == b"f":
        (<float*>to)[0] = value
    elif letter == b"?":
        to[0] = bool(value)
    elif letter == b"s":
        _write(plan, to, value, field.target)
    elif letter == b"I":
        (<char**>to)[0] = _write(plan, NULL, value, field.target)
    elif letter == b"B":
        (<uintptr_t*>to)[0] = _address(plan, value)
    else:
        (<Ref*>to)[0] = _refer(plan, value)
    return 0


cdef uintptr_t _address(Plan plan, block) except? 0:
    """The only way in which an address gets into a step. The plan then keeps the block alive."""
    if type(block) is not Block:
        raise TypeError(f"a step may point only at a Block, not at a {type(block).__name__}")
    plan.owned.append(block)
    return block.address


cdef Ref _refer(Plan plan, view) except *:
    """The step that is being added uses this view."""
    buffer = view.buffer
    if not buffer.slot:
        return Ref(0, <int64_t>_address(plan, buffer.block) + <int64_t>view.base)
    buffer.last = plan.steps.size()
    if buffer.first < 0:
        buffer.first = buffer.last
    return Ref(buffer.slot, view.base)
