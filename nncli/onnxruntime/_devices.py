"""ONNX Runtime's descriptions of devices and allocators. The only device here is the processor.

nncli plans each run's memory itself, so an allocator's settings are accepted without effect.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Self

from ._environment import PROVIDER, __version__, ignore

__all__ = [
    "ArenaExtendStrategy",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtDeviceMemoryType",
    "OrtDeviceVendorId",
    "OrtEpDevice",
    "OrtExecutionProviderDevicePolicy",
    "OrtHardwareDevice",
    "OrtHardwareDeviceType",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtMemoryInfoDeviceType",
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "get_ep_devices",
    "get_hardware_devices",
]


class ArenaExtendStrategy(IntEnum):
    kNextPowerOfTwo, kSameAsRequested = 0, 1  # noqa: N815


class OrtAllocatorType(IntEnum):
    INVALID, ORT_DEVICE_ALLOCATOR, ORT_ARENA_ALLOCATOR = -1, 0, 1


class OrtMemType(IntEnum):
    CPU_INPUT, CPU_OUTPUT, CPU, DEFAULT = -2, -1, -1, 0


class OrtDeviceMemoryType(IntEnum):
    DEFAULT, HOST_ACCESSIBLE = 0, 5


class OrtMemoryInfoDeviceType(IntEnum):
    CPU, GPU, FPGA, NPU = 0, 1, 2, 3


class OrtHardwareDeviceType(IntEnum):
    CPU, GPU, NPU = 0, 1, 2


class OrtExecutionProviderDevicePolicy(IntEnum):
    DEFAULT, PREFER_CPU, PREFER_NPU, PREFER_GPU = 0, 1, 2, 3
    MAX_PERFORMANCE, MAX_EFFICIENCY, MIN_OVERALL_POWER = 4, 5, 6


class OrtDeviceVendorId(IntEnum):
    NONE, AMD, NVIDIA, ARM = 0, 0x1002, 0x10DE, 0x13B5
    MICROSOFT, HUAWEI, QUALCOMM, INTEL = 0x1414, 0x19E5, 0x5143, 0x8086


def check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise RuntimeError(f"nncli cannot hold a value on the device '{device_type}'")


_DEVICES = {
    "cpu": (OrtMemoryInfoDeviceType.CPU, OrtDeviceVendorId.NONE),
    "cann": (OrtMemoryInfoDeviceType.NPU, OrtDeviceVendorId.HUAWEI),
    "cuda": (OrtMemoryInfoDeviceType.GPU, OrtDeviceVendorId.NVIDIA),
    "dml": (OrtMemoryInfoDeviceType.GPU, OrtDeviceVendorId.MICROSOFT),
    "gpu": (OrtMemoryInfoDeviceType.GPU, OrtDeviceVendorId.NONE),
    "npu": (OrtMemoryInfoDeviceType.NPU, OrtDeviceVendorId.NONE),
}


@dataclass(frozen=True)
class OrtDevice:
    """A device is only a description, so one can be made for hardware that is not there."""

    _type: int
    _id: int
    _vendor: int

    @classmethod
    def make(cls, ort_device_name: str, device_id: int, vendor_id: int = -1) -> Self:
        if ort_device_name not in _DEVICES:
            raise RuntimeError(f"Unsupported device type: {ort_device_name}")
        kind, usual_vendor = _DEVICES[ort_device_name]
        return cls(kind, device_id, usual_vendor if vendor_id < 0 else vendor_id)

    def device_id(self) -> int:
        return self._id

    def device_type(self) -> int:
        return self._type

    def device_vendor_id(self) -> int:
        return self._vendor

    def device_mem_type(self) -> OrtDeviceMemoryType:
        return OrtDeviceMemoryType.DEFAULT


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str = "Cpu"
    allocator_type: OrtAllocatorType = OrtAllocatorType.ORT_ARENA_ALLOCATOR
    device_id: int = 0
    mem_type: OrtMemType = OrtMemType.DEFAULT
    device_mem_type: OrtDeviceMemoryType = OrtDeviceMemoryType.DEFAULT
    device_vendor_id: int = 0

    @classmethod
    def create_v2(
        cls,
        name: str,
        device_type: OrtMemoryInfoDeviceType,
        vendor_id: int,
        device_id: int,
        memory: OrtDeviceMemoryType,
        alignment: int,
        allocator: OrtAllocatorType,
    ) -> Self:
        check_device(device_type.name)
        return cls(name, allocator, device_id, OrtMemType.DEFAULT, memory, vendor_id)


class OrtArenaCfg:
    """An arena's settings are given as a dict, or as the first four in order."""

    _SETTINGS = (
        "max_mem",
        "arena_extend_strategy",
        "initial_chunk_size_bytes",
        "max_dead_bytes_per_chunk",
        "initial_growth_chunk_size_bytes",
        "max_power_of_two_extend_bytes",
    )

    def __init__(self, first: dict[str, int] | int, *rest: int) -> None:
        ordered = zip(self._SETTINGS, (first, *rest), strict=False)
        given: dict[str, Any] = first if isinstance(first, dict) else dict(ordered)
        for name in given.keys() - self._SETTINGS:
            raise RuntimeError(f"Invalid OrtArenaCfg option: {name}")
        vars(self).update(dict.fromkeys(self._SETTINGS, -1) | {"max_mem": 0} | given)


@dataclass(frozen=True)
class OrtHardwareDevice:
    type: OrtHardwareDeviceType = OrtHardwareDeviceType.CPU
    vendor: str = ""
    vendor_id: int = 0
    device_id: int = 0
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class OrtEpDevice:
    """This is a device together with the execution provider that serves it."""

    ep_name: str = PROVIDER
    ep_vendor: str = "nncli"
    ep_metadata: dict[str, str] = field(default_factory=lambda: {"version": __version__})
    ep_options: dict[str, str] = field(default_factory=dict)
    device: OrtHardwareDevice = field(default_factory=OrtHardwareDevice)

    def memory_info(self, memory_type: OrtDeviceMemoryType) -> None:
        """Return None, as for any provider that works in the process's ordinary memory."""


def get_ep_devices() -> list[OrtEpDevice]:
    return [OrtEpDevice()]


def get_hardware_devices() -> list[OrtHardwareDevice]:
    return [OrtHardwareDevice()]


create_and_register_allocator = create_and_register_allocator_v2 = ignore
