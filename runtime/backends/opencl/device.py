"""Finds OpenCL devices, and owns a device's queue, arena and compiled kernels.

A device is opened once in a process, since compiling its programs is slow. Only this module
touches pyopencl, and it reports that library's errors as nncli's own.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from threading import Lock
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...network import Array, Error, InputError
from .programs import GROUP, source

Memory: TypeAlias = Any  # a pyopencl.Buffer
Event: TypeAlias = Any  # a pyopencl.Event

# Every buffer has this much room after its contents, so that a vector load of a constant may start
# at its last element.
_SLACK_BYTES = 64
_NO_DRIVER = (
    "there is no OpenCL device. Install the OpenCL driver of your GPU's maker, or PoCL to run on "
    "the processor (on Debian or Ubuntu: apt install pocl-opencl-icd)"
)

_opening = Lock()
_opened: dict[int, Device] = {}
_driver_process: int | None = None


class Kernel(NamedTuple):
    compiled: Any  # a pyopencl.Kernel
    group: int  # Each work group has this many work items, a power of two.


def _pyopencl() -> Any:
    global _driver_process
    try:
        cl = import_module("pyopencl")
    except ImportError as error:
        raise InputError(
            f"the opencl backend needs pyopencl ({error}). Install it: pip install pyopencl"
        ) from None
    _driver_process = _driver_process or os.getpid()
    if _driver_process != os.getpid():  # The driver's threads are gone, so a run would hang.
        raise Error("OpenCL drivers do not survive a fork. Start the process with 'spawn' instead")
    return cl


def _find(cl: Any) -> list[Any]:
    """Return every platform's devices, the GPUs first."""
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        platforms = []
    devices = []
    for platform in platforms:
        try:
            devices += platform.get_devices()
        except cl.Error:  # The driver's hardware is absent.
            continue
    if not devices:
        raise InputError(_NO_DRIVER)
    return sorted(devices, key=lambda device: not device.type & cl.device_type.GPU)


def _describe(device: Any) -> str:
    return f"{device.name.strip()} ({device.platform.name.strip()})"


def list_devices() -> list[str]:
    return list(map(_describe, _find(_pyopencl())))


def choose(names: Sequence[str], choice: int | str | None) -> int:
    """Return the index of the device that an index, or a part of a name, stands for."""
    text = str(choice or 0).casefold()
    indices = [str(index) for index in range(len(names))]
    if text in indices:
        return int(text)
    # A short number is a wrong index rather than a part of a name, as 4090 is.
    if not (text.isdigit() and len(text) < 3):
        for index, name in enumerate(names):
            if text in name.casefold():
                return index
    listed = "; ".join(f"{index}: {name}" for index, name in enumerate(names))
    raise InputError(f"there is no OpenCL device '{choice}'; choose from {listed}")


def open_device(choice: int | str | None) -> Device:
    """Return the chosen device. All networks of a process share it, and its compiled programs."""
    cl = _pyopencl()
    with _opening:
        devices = _find(cl)
        index = choose(list(map(_describe, devices)), choice)
        if index not in _opened:
            _opened[index] = Device(cl, devices[index])
        return _opened[index]


class Device:
    """A device's queue is in order, so runs that enqueue one at a time can share one arena."""

    def __init__(self, cl: Any, device: Any) -> None:
        self._cl, self._device, self.name = cl, device, _describe(device)
        self._lock = Lock()
        self._programs: dict[str, Any] = {}
        self._kernels: dict[tuple[str, str], Kernel] = {}
        self._arena: Memory = None
        with self._reporting():
            # A GPU has local memory. A processor's driver only imitates it, in the ordinary cache.
            self.has_local_memory = device.local_mem_type == cl.device_local_mem_type.LOCAL
            self._context = cl.Context([device])
            timed = cl.command_queue_properties.PROFILING_ENABLE
            self._queue = cl.CommandQueue(self._context, properties=timed)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        _pyopencl()
        try:
            yield
        except self._cl.Error as error:
            raise Error(f"the OpenCL device {self.name} failed: {error}") from None

    def _allocate(self, size: int) -> Memory:
        limit = self._device.max_mem_alloc_size - _SLACK_BYTES
        if size > limit:
            raise InputError(f"{self.name} holds {limit} bytes in a buffer, but {size} are needed")
        return self._cl.Buffer(self._context, self._cl.mem_flags.READ_WRITE, size + _SLACK_BYTES)

    def store(self, array: Array) -> Memory:
        """Copy a dense array to a buffer of its own."""
        with self._reporting():
            memory = self._allocate(array.nbytes)
            if array.size:
                self._cl.enqueue_copy(self._queue, memory, array)
            return memory

    def kernel(self, program: str, name: str) -> Kernel:
        with self._reporting(), self._lock:
            if program not in self._programs:
                self._programs[program] = self._build(program)
            if (program, name) not in self._kernels:
                compiled = self._cl.Kernel(self._programs[program], name)
                self._kernels[program, name] = Kernel(compiled, self._group_of(compiled))
            return self._kernels[program, name]

    def _group_of(self, compiled: Any) -> int:
        asked = self._cl.kernel_work_group_info.WORK_GROUP_SIZE
        allowed = compiled.get_work_group_info(asked, self._device)
        most: int = min(GROUP, allowed, self._device.max_work_item_sizes[0])
        return 1 << most.bit_length() - 1

    def _build(self, program: str) -> Any:
        """Compile a program. pyopencl keeps the binary on disk, unless the driver does so."""
        cl = self._cl
        exact = self._device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        options = ["-w", *(["-cl-fp32-correctly-rounded-divide-sqrt"] if exact else [])]
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            return cl.Program(self._context, source(program)).build(options)

    @contextmanager
    def enqueuing(self, arena_bytes: int) -> Iterator[None]:
        """Hold the exclusive right to `launch`, `upload` and `download`, none of which waits."""
        with self._reporting(), self._lock:
            if self._arena is None or self._arena.size < arena_bytes + _SLACK_BYTES:
                self._arena = self._allocate(arena_bytes)
            yield
            self._queue.flush()

    def launch(self, kernel: Kernel, count: int, arguments: Sequence[Any]) -> Event:
        """Enqueue a kernel for `count` work items. None among the arguments is the arena."""
        compiled, group = kernel
        for index, argument in enumerate(arguments):
            compiled.set_arg(index, self._arena if argument is None else argument)
        work_items = -(-count // group) * group
        return self._cl.enqueue_nd_range_kernel(self._queue, compiled, (work_items,), (group,))

    def upload(self, array: Array, offset: int) -> Event:
        copy, data = self._cl.enqueue_copy, array.reshape(-1).view(np.uint8)
        return copy(self._queue, self._arena, data, dst_offset=offset, is_blocking=False)

    def download(self, array: Array, memory: Memory | None, offset: int) -> Event:
        source_memory = self._arena if memory is None else memory
        data = array.reshape(-1).view(np.uint8)
        return self._cl.enqueue_copy(
            self._queue, data, source_memory, src_offset=offset, is_blocking=False
        )

    def wait(self, events: Sequence[Event]) -> None:
        with self._reporting():
            if events:
                self._cl.wait_for_events(events)
