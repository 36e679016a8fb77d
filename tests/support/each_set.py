"""Runs a graph on each instruction set of this machine, with guards on its memory.

Small test graphs would never be shared between threads, chained or split into parts of a batch, so
the thresholds for those are lowered here.
"""

import ctypes
import mmap
import os
import re
import sys

import numpy as np
import pytest

from nncli.runtime.backends import Call, create
from nncli.runtime.backends.cpu.executor import instruction_sets
from nncli.runtime.execution.compiled_graph import CompiledGraph
from nncli.runtime.options import Options

from .freed_memory import overwriting_freed_memory

SETS = [os.environ["NNCLI_ISA"]] if os.environ.get("NNCLI_ISA") else instruction_sets()


def forbid_page(address):
    if sys.platform != "win32":
        return ctypes.CDLL(None).mprotect(address, mmap.PAGESIZE, 0) == 0
    no_access, before = 1, ctypes.byref(ctypes.c_uint32())
    return ctypes.windll.kernel32.VirtualProtect(address, mmap.PAGESIZE, no_access, before)


def before_guard_page(array):
    """Return a copy that ends where an unreadable page begins, so that reading past it crashes."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    guard = ctypes.c_void_p(memory.ctypes.data + size)
    if not os.environ.get("NNCLI_TEST_NO_GUARD_PAGE"):  # qemu's AVX2 masked loads would hit it
        assert forbid_page(guard)
    copy = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def kernels_of(graph, inputs, backend):
    """Run the graph, and return the names of kernels and candidates that `profile` would show."""
    call = Call({}, [])
    CompiledGraph(graph, [backend]).run(inputs, call)
    return {name for row in call.timings for name in re.split("[+:]", row.kernel.split()[0])}


@pytest.fixture
def on_cpu(monkeypatch):
    """Return a function that yields (label, outputs) for each set, on one thread and on three."""
    backends = {}
    for isa in SETS:
        monkeypatch.setenv("NNCLI_ISA", isa)
        for threads in (1, 3):
            backends[isa, threads] = create("cpu", Options(threads))
            backends[isa, threads].machine.cycles_to_share = 1
            backends[isa, threads].machine.bytes_to_chain = 1
        backends[isa, 1].machine.separates_buffers = True
        backends[isa, 3].machine.bytes_to_split = 1

    def results(graph, inputs):
        guarded = list(map(before_guard_page, inputs))
        for label, backend in backends.items():
            yield label, CompiledGraph(graph, [backend]).run(guarded, Call({}))

    with overwriting_freed_memory():
        yield results
