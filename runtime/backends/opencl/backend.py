"""The opencl backend's support rule, and its way from a segment to an executable.

The rule needs no device, so that `validate-support` works on a machine without one.
"""

from ...network import Node
from ..backend import Backend, Executable, Segment
from ..element_types import compiled_refusal
from .device import list_devices, open_device
from .segment import DeviceSegment
from .workloads import WORKLOADS


class OpenClBackend(Backend):
    name = "opencl"
    plans = True

    def refusal(self, node: Node) -> str | None:
        return compiled_refusal(node, self.options, WORKLOADS.get(type(node.layer)))

    def devices(self) -> list[str]:
        return list_devices()

    def compile(self, segment: Segment) -> Executable:
        return DeviceSegment(segment, open_device(self.options.device), self.options)
