"""The cpu backend's support rule, and its way from a segment to an executable."""

import warnings

from ...network import Node
from ...network.errors import PrecisionWarning
from ...options import Options
from ..backend import Backend, Executable, Segment
from ..element_types import compiled_refusal
from .executor import Machine, Runner
from .passes import fuse
from .segment import NativeSegment
from .workloads import workload_for


class CpuBackend(Backend):
    name = "cpu"
    plans = runs_control = True

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.machine = Machine(options.threads)
        self.machine.is_exact = options.exact
        self.machine.uses_bfloats = options.bfloat16 and self.machine.bfloat_terms > 0
        if options.bfloat16 and not self.machine.uses_bfloats:
            cause = f"the {self.machine.isa} kernels have no bfloat16 products on this processor"
            warnings.warn(f"{cause}, so they compute in float32", PrecisionWarning, stacklevel=2)
        self.weight_layout = self.machine.isa + " bfloat16" * self.machine.uses_bfloats
        self._runner = Runner(self.machine)  # segments run in turn, so they share arenas

    def refusal(self, node: Node) -> str | None:
        return compiled_refusal(node, self.options, workload_for(type(node.layer)))

    def devices(self) -> list[str]:
        return [f"the processor, with the {self.machine.isa} kernels"]

    def peak_macs_per_second(self) -> dict[str, float]:
        """One core's measured peak for "float32" and for "int8"."""
        from .profiling.peak import peak_macs_per_second

        return peak_macs_per_second(self.machine)

    def fuse(self, segment: Segment) -> None:
        fuse(segment, self.options.exact)

    def compile(self, segment: Segment) -> Executable:
        return NativeSegment(segment, self._runner, self.options)
