from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from .args cimport Kernel


cdef extern from "native/pool.h" namespace "nncli" nogil:
    struct Step:
        Kernel kernel
        const void* args
        int64_t tiles

    cppclass Interrupt:
        int (*poll)() noexcept nogil
        bint raised

    struct Workspace:
        char** slots
        char* scratch
        int64_t scratch_bytes

    cppclass Pool:
        Pool(int threads)
        int64_t run(
            const Step* steps, int64_t count, const Workspace&, double* seconds, Interrupt&
        ) except +


cdef class Machine:
    cdef Pool* pool
    cdef readonly dict kernels
    cdef readonly str isa
    cdef readonly int threads, lanes, byte_terms, byte_shift
    cdef public double cycles_to_share, bytes_to_chain, bytes_to_split
    cdef readonly bint wide_weights
    cdef public bint separates_buffers
    cdef readonly tuple float_rows, byte_rows


cdef class Plan:
    cdef vector[Step] steps
    cdef vector[int64_t] offsets, part_starts, item_bytes
    cdef list kept
    cdef public list input_slots, outputs, labels
    cdef public int64_t arena_bytes, scratch_bytes
    cdef bint is_long
    cdef public dict tensors, buffers

    cdef void* allocate(self, size_t size) except NULL
