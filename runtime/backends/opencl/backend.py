"""The opencl backend's support rule, which needs no device, and its way to an executable."""

from ...network import Node
from ..backend import Backend, Executable, Segment
from ..element_types import common_refusal
from .device import list_devices, open_device
from .segment import DeviceSegment
from .workloads import WORKLOADS


class OpenClBackend(Backend):
    name = "opencl"
    plans = True

    def refusal(self, node: Node) -> str | None:
        workload = WORKLOADS.get(type(node.layer))
        reason = common_refusal(node, self.options, has_workload=workload is not None)
        return reason or (workload.refusal(node) if workload else None)

    def devices(self) -> list[str]:
        return list_devices()

    def compile(self, segment: Segment) -> Executable:
        return DeviceSegment(segment, open_device(self.options.device), self.options)
